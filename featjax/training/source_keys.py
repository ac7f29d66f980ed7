"""The keys under which version 0.1 stored models, so that those are still found.

It hashed `repr` and source files. The hashes of its own files are frozen here; never change them.
"""

import functools
import hashlib
import inspect
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from featjax.datasets import Images
from featjax.training.descriptions import digest

_TRAINING_CODE = (
    "97cd0c25df7def9cf1c9098db99dbfce89c2d219a099ad6948dd13c2ddfdd98c",
    "f489405f7500dce06c10a15eac21ce020e136166d904e2dd8f0e36f586d1a3f5",
    "e027bbb6da22787af8e70f6444e7d73b200368b915ec240ac6c8d7a5fc197eb7",
    "b9089956a5662b515f2732b96418dab791f243c696a4f20dfdfb9ed27c05871e",
    "70a5dc43e5b6c3e79476fb23f85a3a9b45c00295209d1a842e09774abcc27fd4",
    "f43e880c49dffd8d09478531cb46e1171fd3042bde8ab1745a178fcf6224861c",
)
_RENDERING_CODE = (
    "18f706cfbaf87abfe5abecc3afe52a47afa95866a91a3e354eaf965e4b192bb7",
    "26a42330a0596b5bcb551f2f9b4433d3e3be5ebeedf1d97f979eef679f7c9f68",
)
_CLASSES = {
    "AlexNet": "9a65cdc9493a691f83f96f9a902a7e1387533f2d3afbc423f075b8bd67890047",
    "ResNet50": "704ed0dd6f94d3c87d8ac5b6c238c7fa036bd6b719e424e7f2c024fd922bd80c",
    "MLP": "61b71c08f045eac44bfeb5075c7b3b4be5a92622b9d19f4d9835b3c857510928",
    "Trifeature": "c655490bf93d0c291faafc0479593cdf9f656276b90df8543e63b6fb319bef93",
    "Navon": "c745e1ab81040f5519313a14fda7397adf0ae6147e65ae4289c2e0db66f5c0f2",
}


@functools.cache  # A class keeps its behaviour if its file is edited during a run.
def _source_digest(own: Any, helpers: tuple[str, ...]) -> str:
    """Of the files that define a class and its bases; empty if one cannot be read."""
    hashes = list(helpers)
    for kind in own.__mro__:
        package = kind.__module__.partition(".")[0]
        if package == "featjax":
            hashes.append(_CLASSES.get(kind.__name__, ""))
        elif package not in ("builtins", "flax", "typing"):
            try:
                source = inspect.getsource(sys.modules[kind.__module__])
            except (OSError, TypeError, KeyError):
                return ""
            hashes.append(hashlib.sha256(source.encode()).hexdigest())
    return hashlib.sha256(bytes.fromhex("".join(hashes))).hexdigest()


def model_digest(model: Any) -> str:
    """A run folder has it too, to notice an edit to the file of a user's model."""
    kind: Any = type(model)
    return _source_digest(kind, _TRAINING_CODE)


def _images(images: Any) -> dict[str, Any]:
    if not isinstance(images, Images):
        pixels = np.ascontiguousarray(images)
        return {"shape": pixels.shape, "pixels": digest(pixels)}
    kind: Any = type(images.dataset)
    return {
        "dataset": repr(images.dataset),
        "font": getattr(images.dataset, "font_digest", None),
        "source": _source_digest(kind, _RENDERING_CODE),
        "items": digest(np.ascontiguousarray(images.items, "<i8")),
    }


def describe(model: Any, recipe: Mapping[str, Any], train: Any, val: Any) -> dict[str, Any]:
    sets = {
        name: {**_images(images), "labels": digest(np.ascontiguousarray(labels, "<i8"))}
        for name, (images, labels) in {"train": train, "val": val}.items()
    }
    own = {key: value for key, value in recipe.items() if key != "precision"}
    return {"model": " ".join(repr(model).split()), "source": model_digest(model), **own, **sets}
