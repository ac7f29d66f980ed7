"""A folder of labelled images, as a dataset."""

import os
from pathlib import Path
from typing import NoReturn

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
    """The exemplars of a combination are its files, cropped to a square. Each split deals them
    afresh, and keeps any group on one side."""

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
        self._files = self._by_combination(folder)
        self._groups = folder.groups
        self._orders_by_split: dict[int, Files] = {}

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"{self.name}, at {self.size} px"

    def draw(self, item: tuple[int, ...], image: np.ndarray) -> None:
        path = self._paths[self._files[item[:-1]][item[-1]]]
        image[:] = ImageOps.fit(read_picture(path, self._white), (self.size, self.size))

    def _available(self, rows: Combinations, number: int | None = None) -> np.ndarray:
        files = self._files if number is None else self._order(number)
        return np.array([len(files.get(tuple(row), ())) for row in rows.tolist()])

    def _dealt(self, rows: Combinations, places: np.ndarray, number: int) -> np.ndarray:
        order = self._order(number)
        return np.array(
            [order[tuple(row)][i] for row, i in zip(rows.tolist(), places, strict=True)]
        )

    def _has_single_images(self) -> bool:
        return self._groups is None and super()._has_single_images()

    def _refuse(self, lacking: Combinations, count: int, number: int) -> NoReturn:
        try:
            super()._refuse(lacking, count, number)
        except InputError as error:
            groups = " The two must be of different groups." * (self._groups is not None)
            raise InputError(f"{error}{groups}") from None

    def _order(self, number: int) -> Files:
        """Each combination's exemplars, as a split deals them to training and testing in turn."""
        if number not in self._orders_by_split:
            rng = np.random.default_rng([self.seed, number])
            order = {key: rng.permutation(len(x)).tolist() for key, x in self._files.items()}
            if self._groups is not None:
                groups = {key: [self._groups[file] for file in x] for key, x in self._files.items()}
                order = _alternating(order, groups, rng)
            self._orders_by_split[number] = order
        return self._orders_by_split[number]

    def _by_combination(self, folder: ImageFolder) -> Files:
        """Each combination's files. A copy of a file would pass for a new image."""
        places = [{x: i for i, x in enumerate(values)} for values in self.features.values()]
        labels = list(zip(*folder.labels.values(), strict=True))
        distinct: dict[tuple[int, ...], dict[str, int]] = {}
        for file in range(len(labels)):
            combination = tuple(of[x] for of, x in zip(places, labels[file], strict=True))
            distinct.setdefault(combination, {}).setdefault(
                outputs.digest(folder.paths[file]), file
            )
        return {combination: list(files.values()) for combination, files in distinct.items()}


def _alternating(
    exemplars: Files, groups: dict[tuple[int, ...], list[str]], rng: np.random.Generator
) -> Files:
    """Each combination's exemplars from one half of the groups and the other in turn, while both
    last. Each group joins the half that has had fewer images of its combinations."""
    by_group: dict[str, list[tuple[tuple[int, ...], int]]] = {}
    for combination, numbers in exemplars.items():
        for number in numbers:
            by_group.setdefault(groups[combination][number], []).append((combination, number))
    halves: list[Files] = [{combination: [] for combination in exemplars} for _ in range(2)]
    for group in rng.permutation(sorted(by_group)).tolist():
        members = by_group[group]
        half = min(halves, key=lambda half: sum(len(half[key]) for key, _ in members))
        for combination, number in members:
            half[combination].append(number)
    return {
        key: [x for pair in zip(halves[0][key], halves[1][key], strict=False) for x in pair]
        for key in exemplars
    }
