"""Images that are in memory, or drawn on demand, with their labels."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets import FeatureDataset, Images
from featjax.training.network import checked_images


@dataclass(frozen=True, eq=False, repr=False)
class ImageArray:
    """As an `ImageFolder`, for uint8 `pixels` of (image, height, width, RGB)."""

    pixels: Any
    names: list[str]
    labels: dict[str, list[str]]
    groups: list[str] | None = None

    def digests(self) -> list[str]:
        images = (np.ascontiguousarray(self.pixels[row]) for row in range(len(self.names)))
        return [hashlib.sha256(image.data).hexdigest() for image in images]

    def __repr__(self) -> str:
        labelled = f"labelled by {checks.listing(self.labels)}" if self.labels else "with no labels"
        return f"{len(self.names):,} images, {labelled}"


def is_pixels(value: object) -> bool:
    """Whether it is meant for images, and not for texts."""
    return len(getattr(value, "shape", ())) > 2


def image_array(pixels: Any, labels: Any = None, groups: Any = None, *others: object) -> ImageArray:
    """`Images` bring their own labels. Exemplars that may show one thing are a group."""
    if others:
        raise InputError("dataset must be (images, labels) or (images, labels, groups).")
    checked_images("The images of dataset", pixels)
    count, *_, channels = pixels.shape
    if count < 3 or channels != 3:
        raise InputError(f"dataset must be three RGB images or more, not {pixels.shape}.")
    if isinstance(pixels, Images):
        if labels is None:
            labels = {name: x for name, x in pixels.labels.items() if len(set(x)) > 1}
        shared = getattr(pixels.dataset, "shared_exemplars", FeatureDataset.shared_exemplars)
        if groups is None and shared and len(set(pixels.items[:, -1])) > 1:
            groups = pixels.items[:, -1]
    if labels is None:
        labels = {}
    elif not isinstance(labels, Mapping | pd.DataFrame):
        labels = {"label": labels}

    def texts(name: object, values: Any) -> list[str]:
        classes, codes = checks.classes(repr(name), values, count)
        if classes.dtype.kind == "f":
            checks.class_numbers({repr(name): (values, count)})  # It refuses continuous ones.
        return classes[codes].astype(str).tolist()

    return ImageArray(
        pixels,
        [str(row) for row in range(count)],
        {str(name): texts(name, values) for name, values in labels.items()},
        None if groups is None else texts("groups", groups),
    )
