"""A folder of labelled images, as a dataset."""

import os
from pathlib import Path

import numpy as np
from PIL import ImageOps

from featjax.base.checks import InputError
from featjax.datasets.drawn import checked_features
from featjax.datasets.folder import ImageFolder
from featjax.datasets.splits import Combinations, FeatureDataset
from featjax.files import outputs
from featjax.files.pictures import read_picture
from featjax.labelled.names import natural

Files = dict[tuple[int, ...], list[int]]


class Filed(FeatureDataset):
    """The exemplars of a combination are its files, cropped to a square. With groups, half of the
    groups have the even exemplars, so that none both trains and tests."""

    def __init__(self, folder: ImageFolder, size: int, seed: int, training_images: int) -> None:
        self._name = name = Path(os.path.commonpath([x.absolute() for x in folder.paths])).name
        if not folder.labels:
            raise InputError(
                f"{name} has no labels. Add a labels.csv, with a column for each feature."
            )
        values = {key: sorted(set(labels), key=natural) for key, labels in folder.labels.items()}
        self.features = checked_features(name, values)
        self.size = size
        self.seed = seed
        self.training_images = training_images
        self.shared_exemplars = folder.groups is not None
        self._paths: list[Path] = folder.paths
        self._white = folder.white
        rng = np.random.default_rng(seed)
        self._files = self._by_combination(folder, rng)
        if folder.groups is not None:
            self._files = _alternating(self._files, folder.groups, rng)
        self._counts = np.zeros([len(x) for x in self.features.values()], int)
        for combination, files in self._files.items():
            self._counts[combination] = len(files)

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"{self.name}, at {self.size} px"

    def draw(self, item: tuple[int, ...], image: np.ndarray) -> None:
        path = self._paths[self._files[item[:-1]][item[-1]]]
        image[:] = ImageOps.fit(read_picture(path, self._white), (self.size, self.size))

    def _available(self, rows: Combinations) -> np.ndarray:
        return self._counts[tuple(rows.T)]

    def _by_combination(self, folder: ImageFolder, rng: np.random.Generator) -> Files:
        """Each combination's files, shuffled. A copy of a file would pass for a new image."""
        places = [{x: i for i, x in enumerate(values)} for values in self.features.values()]
        labels = list(zip(*folder.labels.values(), strict=True))
        distinct: dict[tuple[int, ...], dict[str, int]] = {}
        for file in rng.permutation(len(labels)).tolist():
            combination = tuple(of[x] for of, x in zip(places, labels[file], strict=True))
            distinct.setdefault(combination, {}).setdefault(
                outputs.digest(folder.paths[file]), file
            )
        return {combination: list(files.values()) for combination, files in distinct.items()}


def _alternating(files: Files, groups: list[str], rng: np.random.Generator) -> Files:
    """Each combination's files from one half of the groups and the other in turn, while both last.

    Each group joins the half that has had fewer images of its combinations.
    """
    by_group: dict[str, list[tuple[tuple[int, ...], int]]] = {}
    for combination, numbers in files.items():
        for file in numbers:
            by_group.setdefault(groups[file], []).append((combination, file))
    halves: list[Files] = [{combination: [] for combination in files} for _ in range(2)]
    for group in rng.permutation(sorted(by_group)).tolist():
        members = by_group[group]
        half = min(halves, key=lambda half: sum(len(half[key]) for key, _ in members))
        for combination, file in members:
            half[combination].append(file)
    return {
        key: [file for pair in zip(halves[0][key], halves[1][key], strict=False) for file in pair]
        for key in files
    }
