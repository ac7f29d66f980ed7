"""A user's class with `features` and `draw`, as a dataset."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets.images import Images
from featjax.datasets.splits import Combinations, FeatureDataset

_MOST_COMBINATIONS = 10**6
# Results and tables have these beside the features' names.
_TAKEN_NAMES = ("untrained", "file", "exemplar", "item")
_TRIED_COMBINATIONS = 8
_TRIED_EXEMPLARS = 4


def checked_features(owner: str, features: Any) -> dict[str, tuple[str, ...]]:
    """Each feature's values, as text."""
    if not isinstance(features, Mapping) or not features:
        raise InputError(f"{owner} needs features, a dict with each feature's list of values.")
    checked = {}
    for name, values in features.items():
        if not isinstance(name, str) or not name.strip() or name in _TAKEN_NAMES:
            raise InputError(f"A feature of {owner} cannot be named {name!r}. Rename it.")
        if isinstance(values, set | frozenset):
            raise InputError(f"The values of {name!r} are a set, which has no order. Give a tuple.")
        checked[name] = tuple(checks.names(f"The values of {name!r}", values))
        checks.distinct(f"The feature {name!r}", checked[name])
        if len(checked[name]) < 2:
            raise InputError(f"The feature {name!r} of {owner} needs two values or more.")
    if (count := math.prod(map(len, checked.values()))) > _MOST_COMBINATIONS:
        raise InputError(
            f"The features of {owner} have {count:,} combinations, and the limit is "
            f"{_MOST_COMBINATIONS:,}. Leave some features out, and let the exemplars vary in those."
        )
    return checked


class Drawn(FeatureDataset):
    """Making it tries the user's `draw`, and refuses one whose images could not be trusted."""

    def __init__(self, source: Any, seed: int, training_images: int) -> None:
        self._source = source
        if missing := [x for x in ("size", "features", "draw") if not hasattr(source, x)]:
            raise InputError(
                f"A dataset needs size, features and draw, but {self.name} lacks "
                f"{checks.listing(missing)}."
            )
        self.size = checks.integer(f"The size of {self.name}", source.size, 8, 4096)
        self.features = checked_features(self.name, source.features)
        self.seed = seed
        self.training_images = training_images
        self.shared_exemplars = checks.flag(
            "shared_exemplars", getattr(source, "shared_exemplars", True)
        )
        if (exemplars := getattr(source, "exemplars", None)) is not None:
            self.exemplars = checks.integer(f"The exemplars of {self.name}", exemplars)
        self._combinations = self._existing()
        self._try_drawing()

    @property
    def name(self) -> str:
        return type(self._source).__name__

    def __repr__(self) -> str:
        return f"{self.name}(size={self.size})"

    def combinations(self) -> Combinations:
        return self._combinations

    def draw(self, item: tuple[int, ...], image: np.ndarray) -> None:
        try:
            returned = self._source.draw(item, image)
        except Exception as error:
            advice = (
                " If there are only so many exemplars, give the class that number as exemplars."
            )
            raise InputError(
                f"{self.name}.draw fails on the item {item}. {type(error).__name__}: {error}."
                f"{advice * isinstance(error, IndexError)}"
            ) from error
        if returned is not None and returned is not image:
            raise InputError(
                f"{self.name}.draw must fill the image that it is given, as in image[:] = pixels, "
                "and return nothing."
            )

    def _existing(self) -> Combinations:
        every = super().combinations()
        exists = getattr(self._source, "exists", None)
        if exists is None:
            return every
        with checks.explained(f"{self.name}.exists fails"):
            rows = every[[bool(exists(tuple(row))) for row in every.tolist()]]
        for (name, values), column in zip(self.features.items(), rows.T, strict=True):
            if len(np.unique(column)) < len(values):
                raise InputError(f"By {self.name}.exists, some value of {name!r} is in no image.")
        return rows

    def _try_drawing(self) -> None:
        rows = np.random.default_rng(0).permutation(self._combinations)[:_TRIED_COMBINATIONS]
        count = min(self.exemplars or _TRIED_EXEMPLARS, _TRIED_EXEMPLARS)
        items = np.array([[[*row, exemplar] for exemplar in range(count)] for row in rows])
        images = Images(self, items)[:]
        backwards = Images(self, items[::-1, ::-1])[:]
        if not np.array_equal(images, backwards[::-1, ::-1]):
            raise InputError(
                f"{self.name}.draw gives two images for one item. Seed its random numbers by the "
                "item, as in rng = np.random.default_rng(item)."
            )
        if images.max() <= 1:
            raise InputError(
                f"{self.name}.draw leaves the image black. Fill it in place, as in image[:] = "
                "pixels, with values from 0 to 255."
            )
        if np.all(images == images[:, :1]):  # Other exemplars would pass for new images.
            self.exemplars = 1
