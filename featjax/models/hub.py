"""A pretrained model by name: where its files are, how it wants its images, and its weights."""

import functools
import glob
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree
from PIL import Image

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.models import pytorch

_PLAIN_RESNET = re.compile(r"resnet(18|34|50|101|152)")
_PLAIN_OPTIONS = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
# No code, and no pickles.
_HUB_FILES = [
    "config.json",
    "*processor_config.json",
    _WEIGHTS,
    _INDEX,
    "tokenizer*.json",
    "special_tokens_map.json",
    "vocab.*",
    "merges.txt",
    "spiece.model",
]
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+(@\S+)?")
_TIMM_KEYS = {"input_size", "crop_pct", "interpolation", "mean", "std"}


@dataclass(frozen=True)
class Preprocessing:
    """How pictures are made ready for a model. The defaults are torchvision's for ImageNet.

    Attributes:
      size: the side of the square that is cut from the middle.
      resize: what the short side is first brought to; by default `size` / 0.875.
      resampling: "bilinear", "bicubic", or another of Pillow's filters.
      mean, std: of each channel, after dividing by 255.
      floors: whether an odd margin is rounded down, as in transformers, or to even, as in timm.
    """

    size: int = 224
    resize: int | None = None
    resampling: str = "bilinear"
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    floors: bool = False

    def __post_init__(self) -> None:
        size = checks.integer("size", self.size, 1, 4096)
        resize = round(size / 0.875) if self.resize is None else self.resize
        vars(self).update(size=size, resize=checks.integer("resize", resize, size, 8192))
        checks.choice("resampling", self.resampling, [x.name.lower() for x in Image.Resampling])
        checks.flag("floors", self.floors)
        for name in "mean", "std":
            values = checks.array(name, getattr(self, name)).ravel()
            if len(values) not in (1, 3) or (name == "std" and values.min() <= 0):
                raise InputError(f"{name} takes one number or three, and an SD is above 0.")
            vars(self)[name] = tuple(np.resize(values, 3).tolist())

    def cut(self, image: Image.Image) -> np.ndarray:
        """uint8, (height, width, RGB)."""
        sides = [int((self.resize or 0) * side / min(image.size)) for side in image.size]
        left, top = ((math.floor if self.floors else round)((x - self.size) / 2) for x in sides)
        resized = image.resize((sides[0], sides[1]), Image.Resampling[self.resampling.upper()])
        return np.asarray(resized.crop((left, top, left + self.size, top + self.size)))

    def __str__(self) -> str:
        return (
            f"short side to {self.resize} px ({self.resampling}), the middle {self.size} px, "
            f"mean {self.mean}, SD {self.std}"
        )


class Files(NamedTuple):
    """A model's folder, its `config.json` if it has one, and its file of weights."""

    folder: Path
    config: Json
    weights: Path

    @property
    def commit(self) -> str:
        """The hub's, if the folder is one of its snapshots."""
        return self.folder.name if re.fullmatch(r"[0-9a-f]{40}", self.folder.name) else ""

    @property
    def is_timm(self) -> bool:
        """timm once kept its settings at the top of the file."""
        flat = "architecture" in self.config and bool(_TIMM_KEYS & set(self.config))
        return flat or "pretrained_cfg" in self.config


def _is_hub_name(name: str) -> bool:
    ending = Path(name).suffix.lower() in (".safetensors", ".pt", ".pth", ".bin", ".py")
    return not ending and _HUB_NAME.fullmatch(name) is not None


def locate(name: str) -> Files:
    """A file of weights, a folder, or `owner/name` or `owner/name@revision` on Hugging Face."""
    path = Path(name).expanduser()
    folder = path.parent if path.is_file() else path if path.is_dir() else _download(name)
    weights = path if path.is_file() else folder / _WEIGHTS
    return Files(folder, _read_json(folder / "config.json"), weights)


def _download(name: str) -> Path:
    import huggingface_hub  # Slow to import.

    if not _is_hub_name(name):
        raise InputError(
            f"Unknown model {name!r}. Give a hub name such as timm/resnet18.a1_in1k, a file of "
            "weights that exists, or FILE.py:NAME."
        )
    repository, _, revision = name.partition("@")
    download = functools.partial(
        huggingface_hub.snapshot_download, repository, revision=revision or None
    )
    try:
        folder = Path(download(allow_patterns=_HUB_FILES))
        listed = set(_read_json(folder / _INDEX).get("weight_map", {}).values())
        if shards := sorted(glob.escape(x) for x in listed if x.endswith(".safetensors")):
            folder = Path(download(allow_patterns=[*_HUB_FILES, *shards]))
    except Exception as error:  # The hub's client has its own errors, and those of its transport.
        raise InputError(
            f"Cannot get the model {name!r} from Hugging Face, and it is no file here. "
            f"{type(error).__name__}: {' '.join(str(error).split())}"
        ) from None
    if not any(folder.rglob("*.safetensors")):
        raise InputError(
            f"{name} has no safetensors weights. Load it yourself, and give the module."
        )
    return folder


def _read_json(path: Path) -> Json:
    """Empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a model's configuration: {error}.") from None


def in_flax(files: Files) -> tuple[nn.Module, PyTree, Preprocessing] | None:
    """The model, its variables and its preprocessing; None if featjax lacks any of them."""
    config = files.config
    if files.is_timm:
        plain = _PLAIN_RESNET.fullmatch(config.get("architecture", "")) is not None
        plain &= not config.get("model_args") and config.get("global_pool", "avg") == "avg"
    elif "model_type" in config:
        plain = config.get("architectures") == ["ResNetForImageClassification"]
        plain &= all(config.get(key, value) == value for key, value in _PLAIN_OPTIONS.items())
    else:  # A file of weights may lie beside any config.json at all.
        plain = not re.match(r"resnet(?!\d+$)", str(config.get("architecture")))
    sharded = config and not files.weights.exists()
    if not plain or sharded or not (preprocessing := _preprocessing(files)):
        return None
    tensors = pytorch.read_tensors(files.weights)
    model = pytorch.model_for(tensors, files.weights)
    variables = pytorch.variables_from(model, tensors, files.weights, preprocessing.size)
    return model, variables, preprocessing


def _preprocessing(files: Files) -> Preprocessing | None:
    """Reads the preprocessing from timm's or transformers' files.

    It is None if they ask for more than a resize and a crop.
    """
    if files.is_timm:
        settings = files.config.get("pretrained_cfg", files.config)
        if not set(settings) >= _TIMM_KEYS or settings.get("crop_mode", "center") != "center":
            return None
        _, height, width = settings["input_size"]
        resize = math.floor(height / settings["crop_pct"])
        if height != width or resize < height:
            return None
        return Preprocessing(
            height, resize, settings["interpolation"], settings["mean"], settings["std"]
        )
    if settings := _read_json(files.folder / "preprocessor_config.json"):
        kind = settings.get("image_processor_type") or settings.get("feature_extractor_type", "")
        size = settings.get("size", {})
        size = size.get("shortest_edge", 384) if isinstance(size, dict) else size
        usual = all(settings.get(f"do_{step}", True) for step in ("resize", "rescale", "normalize"))
        # From 384 px, that processor squashes instead.
        if not kind.startswith("ConvNext") or size >= 384 or not usual:
            return None
        resize = int(size / (settings.get("crop_pct") or 0.875))
        resampling = Image.Resampling(settings.get("resample", 2)).name.lower()
        return Preprocessing(
            size, resize, resampling, settings["image_mean"], settings["image_std"], True
        )
    return None if "model_type" in files.config else Preprocessing()
