"""The one division of rows for cross-validation. What belongs together stays on one side."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from featjax.analysis.patterns import blocks
from featjax.base import checks
from featjax.labelled.conversion import labels_for
from featjax.labelled.names import STIMULUS, by_name, grouping, texts
from featjax.labelled.values import Labelled

# Features with no more values than this are a code, which different stimuli may share.
_CODE_VALUES = 16
# Rows this near, as a share of the usual distance, differ only by rounding. Fewer units than there
# are directions could be as near by chance.
_ROUNDING = 1e-4
_DIRECTIONS = 8


class RowSplit(NamedTuple):
    """The rows that train, and those that test."""

    train: np.ndarray
    test: np.ndarray


class RowDesign(NamedTuple):
    """What the rows have in common, as whole numbers.

    Attributes:
      stimulus: rows with the same number are repeats of one stimulus.
      group: rows with the same number share noise, as those of a run do; None without groups.
      place: each row's place in time, with one group after another.
      neighbours: how many rows on either side resemble a row; 0 unless the rows are a series.
    """

    stimulus: np.ndarray
    group: np.ndarray | None = None
    place: np.ndarray | None = None
    neighbours: int = 0

    @property
    def numberings(self) -> list[np.ndarray]:
        """The stimuli, and any groups."""
        return [self.stimulus] if self.group is None else [self.stimulus, self.group]

    @property
    def stimuli(self) -> int:
        return len(np.unique(self.stimulus))

    @property
    def groups(self) -> int:
        return 0 if self.group is None else len(np.unique(self.group))

    @property
    def independent(self) -> bool:
        """Whether each row is a unit by itself."""
        rows = len(self.stimulus)
        return self.stimuli == rows and self.groups in (0, rows) and not self.neighbours

    def taken(self, rows: np.ndarray) -> "RowDesign":
        group, place = (None if x is None else x[rows] for x in (self.group, self.place))
        return RowDesign(self.stimulus[rows], group, place, self.neighbours)

    def for_classes(self, codes: np.ndarray) -> "RowDesign":
        """Where each class is one stimulus, the question is which stimulus was shown, and its
        repeats must be on both sides."""
        pairs = np.unique([self.stimulus, codes], axis=1).shape[1]
        identity = self.stimuli == pairs == len(np.unique(codes))
        return self._replace(stimulus=np.arange(len(codes))) if identity else self

    def folds(
        self, count: int, rng: np.random.Generator, classes: np.ndarray | None = None
    ) -> np.ndarray:
        """Each row's fold, of up to `count`, as (1, row). Each fold has its share of the `classes`.

        If stimuli recur across groups, no division keeps both whole. There are then two, (2, row):
        one of the stimuli, and one of the groups.
        """
        if self.group is not None and self.groups > 1:
            linked = link_rows(self.stimulus, self.group)
            sizes = np.bincount(linked)
            whole = len(sizes) >= count and 2 * sizes.max() <= len(linked)
            if whole or len(sizes) == self.groups:
                return _deal(linked, count, rng, classes)[None]
        if self.neighbours:
            first = self.stretches(count)
        else:
            first = _deal(self.stimulus, count, rng, classes)
        if self.group is None or self.groups < 2:
            return first[None]
        return np.stack([first, _deal(self.group, count, rng, classes)])

    def stretches(self, count: int) -> np.ndarray:
        """Each row's part, when every group is cut in time into `count` of equal length."""
        group = 0 * self.stimulus if self.group is None else self.group
        places = pd.Series(self.place).groupby(group)
        return ((places.rank() - 1) * count // places.transform("size")).to_numpy(int)

    def splits(self, folds: np.ndarray, every_row: bool = True) -> list[RowSplit]:
        """A row trains only if it shares no fold with the rows that test, and is not near them.

        Two divisions give a split for each pair of folds. Unless `every_row` must be tested, one
        pair is taken for each fold.
        """
        counts = folds.max(axis=1) + 1
        cells = np.ndindex(*counts) if every_row else (i % counts for i in range(counts.max()))
        row_splits = []
        for cell in cells:
            same = folds == np.reshape(cell, (-1, 1))
            if len(test := np.flatnonzero(same.all(axis=0))):
                row_splits.append(
                    RowSplit(np.flatnonzero(~same.any(axis=0) & ~self._near(test)), test)
                )
        return row_splits

    def _near(self, rows: np.ndarray) -> np.ndarray:
        """The neighbours of these rows in a series, and the repeats of either."""
        if self.place is None or not self.neighbours:
            return np.zeros(len(self.stimulus), bool)
        places = np.sort(self.place[rows])
        before = np.searchsorted(places, self.place - self.neighbours)
        near = np.searchsorted(places, self.place + self.neighbours, "right") > before
        if self.group is not None:
            near &= np.isin(self.group, self.group[rows])
        return np.isin(self.stimulus, self.stimulus[near])

    def __str__(self) -> str:
        trials = f"{len(self.stimulus):,} trials of " if self.stimuli < len(self.stimulus) else ""
        groups = f" in {self.groups:,} groups" if self.group is not None else ""
        series = f", as a series with {self.neighbours:,} neighbours" if self.neighbours else ""
        return f"{trials}{self.stimuli:,} stimuli{groups}{series}"


def _deal(
    units: np.ndarray, count: int, rng: np.random.Generator, classes: np.ndarray | None
) -> np.ndarray:
    """Each row's fold. Units are dealt to the folds like cards, one class after another."""
    _, first, places = np.unique(units, return_index=True, return_inverse=True)
    if classes is None:
        return (rng.permutation(len(first)) % count)[places]
    order = np.argsort(np.lexsort((rng.random(len(first)), classes[first])))
    return (order % count)[places]


def link_rows(*numberings: np.ndarray) -> np.ndarray:
    """A number for each set of rows that are linked, directly or not, by any of these."""
    first, *others = (np.unique_inverse(x).inverse_indices for x in numberings)
    for other in others:
        start = first.max() + 1
        first = _components(first, start + other, start + other.max() + 1)[first]
    return first


def _components(a: np.ndarray, b: np.ndarray, size: int) -> np.ndarray:
    """A number for each of `size` nodes, shared by those that the links from `a` to `b` connect."""
    links = scipy.sparse.coo_array((np.ones(len(a), bool), (a, b)), (size, size))
    return connected_components(links, directed=False)[1]


def number_names(names: Sequence[str]) -> np.ndarray:
    """A number for each distinct name, which does not depend on the order of the rows."""
    places: dict[str, int] = {}
    for row in by_name(names):
        places.setdefault(names[row], len(places))
    return np.array([places[name] for name in names])


def named_design(*sources: Labelled) -> RowDesign:
    """The repeats that the names and descriptors of aligned sources show."""
    names: list[list[str]] = [x.stimuli for x in sources if x.stimuli]
    names += [
        texts(x)
        for source in sources
        for k, x in source.row_descriptors.items()
        if STIMULUS.fullmatch(k)
    ]
    return RowDesign(
        link_rows(*map(number_names, names)) if names else np.arange(sources[0].count or 0)
    )


def design_of(sources: Sequence[Labelled], groups: object) -> RowDesign:
    """The design that the names give, in which copies among the first source's rows are repeats
    too.

    `groups` has each row's; or is False for none, or None for those of the descriptors.
    """
    first = sources[0]
    count = sources[0].count or 0
    described = {key: x for source in sources for key, x in source.row_descriptors.items()}
    repeats = [named_design(*sources).stimulus]
    if not is_code(first.values):
        repeats.append(_near_copies(first.values))
    if groups is None:
        groups = described.get(grouping(described) or "", False)
    if groups is False:
        return RowDesign(link_rows(*repeats))
    named = next((x for x in sources if x.stimuli), first)
    return RowDesign(
        link_rows(*repeats), checks.classes("groups", labels_for(named, "groups", groups), count)[1]
    )


def is_code(values: np.ndarray) -> bool:
    """Whether (..., row, unit) takes only a few values, as one-hot categories do."""
    sample = values[..., :: max(values.shape[-2] // 64, 1), :256]
    return len(np.unique(sample)) <= _CODE_VALUES and len(np.unique(values)) <= _CODE_VALUES


def copies(values: np.ndarray) -> np.ndarray:
    """A number for each distinct row of (..., row, unit)."""
    rows = np.moveaxis(values, -2, 0)
    # A few units tell most rows apart, and only the rest are read whole.
    few = np.nan_to_num(rows[..., :: max(rows.shape[-1] // 32, 1)]).reshape(len(rows), -1)
    _, numbers, sizes = np.unique(
        (few * np.sqrt(2 + np.arange(few.shape[1]))).sum(axis=1),
        return_inverse=True,
        return_counts=True,
    )
    seen: dict[bytes, int] = {}
    for i in np.flatnonzero(sizes[numbers] > 1):
        numbers[i] = len(sizes) + seen.setdefault(
            hashlib.sha1(rows[i].tobytes()).digest(), len(seen)
        )
    return numbers


def _near_copies(values: np.ndarray) -> np.ndarray:
    """Numbers the distinct rows, and joins those that differ only by rounding.

    One image's features in two batches can.
    """
    _, first, numbers = np.unique(copies(values), return_index=True, return_inverse=True)
    rows = values[(-1,) * (values.ndim - 2)]
    spread = rows[first[:: max(len(first) // 64, 1)]].std(axis=0, dtype=np.float64)
    if np.count_nonzero(spread > 0) < _DIRECTIONS or not np.isfinite(rows).all():
        return numbers
    directions = np.random.default_rng(0).normal(size=(len(spread), _DIRECTIONS))
    directions /= np.where(spread > 0, spread, spread.max())[:, None]
    points = np.vstack([rows[part] @ directions for part in blocks(len(rows), 64)])[first]
    radius = _ROUNDING * np.linalg.norm(points.std(axis=0))
    a, b = KDTree(points).query_pairs(radius, output_type="ndarray").T
    return _components(a, b, len(first))[numbers]
