"""The images that a probe shows, and how they are divided to decode their features."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from featjax.analysis.folds import FEWEST, folds_of
from featjax.base import checks, machine
from featjax.datasets import ImageFolder, Images, Navon, Trifeature
from featjax.files.pictures import read_picture
from featjax.probes.viewers import Viewer


class Stimuli(NamedTuple):
    """Each is shown once, however many splits there are.

    Attributes:
      names: of the images.
      labels: each feature's value in each image.
      splits: for each, by feature, the rows that train and validate, and perhaps those that test.
      images: `images(viewer, rows)` gives uint8 (image, height, width, RGB).
    """

    names: list[str]
    labels: Mapping[str, np.ndarray]
    splits: list[dict[str, tuple[np.ndarray, ...]]]
    images: Callable[[Viewer, slice], np.ndarray]


def generated(dataset: Trifeature | Navon, splits: int, renders: int | None) -> Stimuli:
    """The paper's splits, which validate on values of the other features that training lacks."""
    size: Any = {} if renders is None else {"renders": renders}
    parts = [
        {x: dataset.split(x, number, **size) for x in dataset.features} for number in range(splits)
    ]
    items = [each.items for part in parts for split in part.values() for each in split[:2]]
    pool = Images(dataset, np.unique(np.concatenate(items), axis=0))
    places = {tuple(item): row for row, item in enumerate(pool.items.tolist())}

    def rows(images: Images) -> np.ndarray:
        return np.array([places[tuple(item)] for item in images.items.tolist()])

    def images(viewer: Viewer, chosen: slice) -> np.ndarray:
        if viewer.size is None or viewer.size == dataset.size:
            return pool[chosen]
        # They are never cropped, which would cut the shapes.
        sides = viewer.size, viewer.size
        return np.array([Image.fromarray(x).resize(sides) for x in pool[chosen]])

    columns = zip(*pool.labels.values(), pool.items[:, -1], strict=True)
    return Stimuli(
        ["_".join(map(str, row)) for row in columns],
        pool.labels,
        [{x: (rows(own.train), rows(own.val)) for x, own in part.items()} for part in parts],
        images,
    )


def from_folder(folder: ImageFolder, splits: int, size: int, seed: int) -> Stimuli:
    """Cross-validation: each fold tests once, while the next one selects the decoder."""
    count = checks.integer("With a folder of images, splits", splits, minimum=FEWEST)
    folds = {x: folds_of(x, labels, None, count, seed) for x, labels in folder.labels.items()}

    def images(viewer: Viewer, chosen: slice) -> np.ndarray:
        cut = viewer.cut or (lambda image: np.asarray(ImageOps.fit(image, (size, size))))
        with ThreadPoolExecutor(machine.cores()) as pool:
            return np.stack(list(pool.map(lambda x: cut(read_picture(x)), folder.paths[chosen])))

    parts: Any = [
        {x: tuple(map(np.flatnonzero, own)) for x, own in zip(folds, fold, strict=True)}
        for fold in zip(*folds.values(), strict=True)
    ]
    return Stimuli(folder.names, {x: np.array(y) for x, y in folder.labels.items()}, parts, images)
