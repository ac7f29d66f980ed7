"""How a model's makers cut and normalised their images."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from featjax.base.checks import InputError


class Preprocessing(NamedTuple):
    """The short side is brought to `resize`, and the middle `size` pixels are kept.

    The defaults are torchvision's for ImageNet. It rounds the margin, where transformers floors it.
    """

    size: int = 224
    resize: int = 256
    resampling: Image.Resampling = Image.Resampling.BILINEAR
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    floors: bool = False

    def cut(self, image: Image.Image) -> np.ndarray:
        """uint8, (height, width, RGB)."""
        sides = [int(self.resize * side / min(image.size)) for side in image.size]
        left, top = ((math.floor if self.floors else round)((x - self.size) / 2) for x in sides)
        resized = image.resize((sides[0], sides[1]), self.resampling)
        return np.asarray(resized.crop((left, top, left + self.size, top + self.size)))

    def __str__(self) -> str:
        return (
            f"short side to {self.resize} px ({self.resampling.name.lower()}), the middle "
            f"{self.size} px, mean {self.mean}, SD {self.std}"
        )


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a model's configuration: {error}.") from None


def of_folder(folder: Path) -> Preprocessing | None:
    """From timm's or transformers' files; None if they ask for more than a resize and a crop."""
    if own := read_json(folder / "config.json").get("pretrained_cfg"):
        _, height, width = own["input_size"]
        if height != width or own.get("crop_mode", "center") != "center":
            return None
        resize, resampling = math.floor(height / own["crop_pct"]), own["interpolation"].upper()
        return Preprocessing(height, resize, Image.Resampling[resampling], *_statistics(own, ""))
    if own := read_json(folder / "preprocessor_config.json"):
        kind = own.get("image_processor_type") or own.get("feature_extractor_type", "")
        size = (
            own["size"].get("shortest_edge", 384) if isinstance(own["size"], dict) else own["size"]
        )
        # From 384 px, that processor squashes instead.
        if not kind.startswith("ConvNext") or size >= 384 or not own.get("do_normalize", True):
            return None
        resize, resampling = int(size / (own.get("crop_pct") or 0.875)), own.get("resample", 2)
        return Preprocessing(
            size, resize, Image.Resampling(resampling), *_statistics(own, "image_"), True
        )
    return Preprocessing()


def _statistics(own: dict[str, Any], prefix: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    return tuple(own[f"{prefix}mean"]), tuple(own[f"{prefix}std"])
