"""Models of timm and transformers from their files, and the preprocessing that goes with them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.models import Preprocessing
from featjax.models.hub import Files
from featjax.models.pytorch import require_safe_unpickling
from featjax.probes.torch_control import is_of_transformers

_GIVE = "Give it as preprocessing=, or as --mean, --std and --size."


class Preparation(NamedTuple):
    """A library's preprocessing, in two steps: `cut` gives uint8 RGB, which is then normalised.

    Attributes:
      channels: the order in which the model takes them.
    """

    cut: Callable[[Image.Image], np.ndarray]
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    words: str
    channels: tuple[int, ...] = (0, 1, 2)

    @classmethod
    def of(cls, preprocessing: Preprocessing) -> "Preparation":
        return cls(
            preprocessing.cut,
            preprocessing.size,
            tuple(preprocessing.mean),
            tuple(preprocessing.std),
            str(preprocessing),
        )

    def normalised(self, images: np.ndarray) -> torch.Tensor:
        mean, std = np.array([self.mean, self.std], np.float32)
        x = (images[..., self.channels] / np.float32(255) - mean) / std
        return torch.from_numpy(x).permute(0, 3, 1, 2)


@contextlib.contextmanager
def refusing(what: str) -> Iterator[None]:
    """The libraries fail in many ways on files that are not what they expect."""
    try:
        yield
    except (InputError, ImportError):
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{what} ({type(error).__name__}: {reason})") from None


def load(files: Files, kind: str | None = None) -> torch.nn.Module:
    """Loads a model.

    `kind` names the class of transformers; by default it is the one that wrote the files.
    """
    require_safe_unpickling(files.folder)
    if files.is_timm:
        import timm

        model = timm.create_model(f"local-dir:{files.folder}", pretrained=True)
    else:
        import transformers

        kind = kind or (files.config.get("architectures") or ["AutoModel"])[0]
        options = {"output_loading_info": True, "trust_remote_code": False}
        model, report = getattr(transformers, kind).from_pretrained(files.folder, **options)
        # What the file lacks is filled at random. Many lack a pooler, which no other layer needs.
        for name in report["missing_keys"]:
            owner, pooler, _ = f".{name}".partition(".pooler.")
            if not pooler:
                lacking = checks.listing(sorted(report["missing_keys"]), 3)
                raise InputError(f"The weights in {files.folder} lack {lacking}.")
            model.get_submodule(owner[1:]).pooler = None
    return model.float().to(_device_for(model))


def _device_for(model: torch.nn.Module) -> str:
    """The GPU, unless JAX or another program has left it too little room."""
    # The model and its untrained copy, and as much again for their activations.
    needed = 16 * sum(x.numel() for x in model.parameters()) + 1e9
    return "cuda" if torch.cuda.is_available() and torch.cuda.mem_get_info()[0] > needed else "cpu"


def preparation_of(model: torch.nn.Module, size: int) -> Preparation:
    """The preprocessing of the model's library, or of the first such model inside it; or else
    torchvision's."""
    for module in model.modules():
        if is_of_transformers(module):
            import transformers

            name = type(module).__name__
            source = module.name_or_path
            if not source:
                raise InputError(f"This {name} has no preprocessing on file. {_GIVE}")
            with refusing(f"{source} has no preprocessing for images. {_GIVE}"):
                load_processor = transformers.AutoImageProcessor.from_pretrained
                return _of_processor(load_processor(source, trust_remote_code=False))
        if hasattr(module, "pretrained_cfg"):
            import timm

            data = timm.data.resolve_model_data_config(module)
            words = f"timm's, {data['interpolation']}, keeping {data['crop_pct']:g} of the side"
            return _measured(timm.data.create_transform(**data), words)
    return Preparation.of(Preprocessing(size))


def _of_processor(processor: Any) -> Preparation:
    return _measured(lambda image: processor(image)["pixel_values"][0], type(processor).__name__)


def _measured(transform: Callable[[Image.Image], Any], words: str) -> Preparation:
    """Libraries scale the pixels in many ways, so the mean and SD are read off plain pictures."""

    def plain(colour: str, sides: tuple[int, int] = (64, 64)) -> np.ndarray:
        return np.asarray(transform(Image.new("RGB", sides, colour)), float)

    black, white, red = map(plain, ("black", "white", "red"))
    size = black.shape[-1]
    if not black.shape == plain("black", (96, 96)).shape == (3, size, size):
        raise InputError(f"{words} does not bring pictures to one square size. {_GIVE}")
    low, high, red = (x[:, size // 2, size // 2] for x in (black, white, red))
    std = 1 / (high - low)
    mean = -low / (high - low)
    channels = (2, 1, 0) if np.argmax(red * std + mean) == 2 else (0, 1, 2)
    keeps_shape = plain("black", (96, 64)).shape != black.shape

    def cut(image: Image.Image) -> np.ndarray:
        image = ImageOps.fit(image, (min(image.size),) * 2) if keeps_shape else image
        pixels = np.asarray(transform(image)).transpose(1, 2, 0) * std + mean
        return (255 * pixels[..., channels]).round().clip(0, 255).astype(np.uint8)

    statistics = tuple(tuple(np.round(x + 0.0, 6).tolist()) for x in (mean, std))
    words += (
        ", on the middle square" if keeps_shape else ""
    ) + f"; {size} px, mean {statistics[0]}, SD {statistics[1]}"
    return Preparation(cut, size, statistics[0], statistics[1], words, channels)
