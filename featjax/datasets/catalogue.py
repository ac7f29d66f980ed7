"""`image_dataset`: from whatever names a dataset of images to one that can be split."""

import inspect
import os
import re
from pathlib import Path
from typing import Any

from featjax.base import checks, code
from featjax.base.checks import InputError
from featjax.datasets.drawn import Drawn
from featjax.datasets.filed import Filed
from featjax.datasets.folder import ImageFolder, read_images
from featjax.datasets.navon import Navon
from featjax.datasets.splits import USUAL_IMAGES, FeatureDataset
from featjax.datasets.trifeature import Trifeature

BUILT_IN = {"trifeature": Trifeature, "navon": Navon}
_FOLDER_SIZE = 224


def names_code(source: object) -> bool:
    """Whether it is a text such as "digits.py:Digits"."""
    return isinstance(source, str) and bool(re.search(r"\.py:\w+$", source))


def image_dataset(
    source: Any, *, size: int | None = None, seed: int = 0, images: int = USUAL_IMAGES
) -> FeatureDataset:
    """Any dataset of images with controlled features, with the paper's splits and cue conflicts.

    Args:
      source: a class with `size`, `features` and `draw(item, image)`, or an instance of one, or
        "FILE.py:NAME"; "trifeature" or "navon"; or a folder of labelled images, or what
        `read_images` gives.
      size: the images' side. By default it is the class's own, or 224 for a folder.
      seed: draws the splits. A class that takes a `seed` is given it too.
      images: about how many train in a split of your own dataset, unless `renders` is given.

    >>> class Bars:
    ...     size = 8
    ...     features = {"row": range(4), "channel": tuple("rgb")}
    ...
    ...     def draw(self, item, image):
    ...         row, channel, exemplar = item
    ...         image[2 * row, exemplar % 8, channel] = 255
    >>> train, val, held_out = image_dataset(Bars).split("row", renders=4)
    >>> len(train), len(val), held_out
    (24, 12, {'row': ('3',), 'channel': ('b',)})
    """
    size = None if size is None else checks.integer("size", size, 8, 4096)
    seed = checks.integer("seed", seed, minimum=0)
    images = checks.integer("images", images, maximum=10**7)
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if source in BUILT_IN:
            source = BUILT_IN[str(source)]
        elif names_code(source):
            source = code.imported(str(source), "dataset")
        elif path.is_dir() and str(source):
            source = read_images(path)
        else:
            raise InputError(
                f"Unknown dataset {str(source)!r}. {checks.suggestion(source, BUILT_IN)} Name your "
                "own as file.py:Class, or give a folder of images."
            )
    if isinstance(source, ImageFolder):
        return Filed(source, size or _FOLDER_SIZE, seed, images)
    if not hasattr(source, "draw"):
        raise InputError(
            f"The source of a dataset must be a class with features and draw, a name or a folder, "
            f"not {getattr(source, '__name__', type(source).__name__)}."
        )
    if inspect.isclass(source):
        source = _made(source, size, seed)
    dataset = source if isinstance(source, FeatureDataset) else Drawn(source, seed, images)
    if size not in (None, dataset.size):
        raise InputError(f"{dataset.name} draws images of {dataset.size} px, so leave out size.")
    return dataset


def _made(kind: type, size: int | None, seed: int) -> Any:
    parameters = inspect.signature(kind).parameters
    given = {"size": size, "seed": seed}
    with checks.explained(f"The dataset {kind.__name__} cannot be made"):
        return kind(
            **{name: x for name, x in given.items() if name in parameters and x is not None}
        )
