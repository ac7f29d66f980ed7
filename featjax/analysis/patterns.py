"""Large representations on the host, worked through in float64 blocks."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from featjax.analysis import moments
from featjax.base import checks
from featjax.labelled.values import Labelled
from featjax.sweeps import worker

POLICIES = ("error", "uncorrelated")

BLOCK_VALUES = 2**24
_TILE_SIDE = 2048
# A squared distance below this share of the two squared norms has lost digits to cancellation.
_NEAR = 1e-4


def is_constant(data: Any, metric: str) -> Any:
    """Which patterns have no direction, so that their angle to any other is undefined."""
    low = data.min(axis=1)
    high = data.max(axis=1)
    return (low == high) & ((metric == "correlation") | (high == 0))


def constant_message(name: str, metric: str, stimuli: Sequence[object]) -> str:
    return (
        f"In {name}, {len(stimuli):,} of the patterns (stimulus {checks.listing(stimuli)}) "
        f"{'are constant' if metric == 'correlation' else 'are all zero'}, and so have no {metric} "
        "distance. Drop them, use a Euclidean metric, or set constant=uncorrelated."
    )


def standardized(source: Labelled) -> Labelled:
    """Each unit with a mean of 0 and an SD of 1 over the stimuli, or 0 if it is constant."""
    if source.is_rdm:
        return source
    x = source.values - source.values[..., :1, :].astype(np.float64)
    x -= x.mean(axis=-2, keepdims=True)
    spread = x.std(axis=-2, keepdims=True)
    return dataclasses.replace(source, values=x / np.where(spread == 0, 1, spread))


def blocks(count: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def _strips(stimuli: int, units: int) -> list[slice]:
    """Blocks for a single pass: long enough for fast products, and otherwise small."""
    return blocks(stimuli, min(_TILE_SIDE, BLOCK_VALUES // units))


class Patterns:
    """Stimuli as points around the origin whose squared distances give the RDM.

    For an angular metric each pattern is scaled to length 1/√2. Centring over stimuli changes no
    distance, and keeps the digits in which nearly equal patterns differ.

    Attributes:
      norms: each point's squared length.
      unit: what a distance of 1 between points stands for.
    """

    def __init__(self, name: str, values: object, metric: str, constant: str = "error") -> None:
        self.name = name
        self.metric = metric
        self._data = data = checks.patterns(name, values)
        self.stimuli = len(data)
        self._angular = metric in moments.ANGULAR
        self._constant = is_constant(data, metric) & self._angular
        if constant == "error" and self._constant.any():
            stimuli = np.flatnonzero(self._constant).tolist()
            raise checks.InputError(constant_message(name, metric, stimuli))
        # Constant patterns get an axis of their own, at right angles to every other pattern.
        self.units = data.shape[1] + bool(self._constant.any())
        # A power of two scales exactly, and keeps fourth powers within range.
        self._scale = 2.0 ** np.frexp(max(abs(float(data.min())), abs(float(data.max()))))[1]
        self.unit = 1.0 if self._angular else self._scale

        small = self.stimuli * self.units <= BLOCK_VALUES
        parts = [slice(None)] if small else _strips(self.stimuli, self.units)
        # The centre is found relative to the first pattern, so that equal patterns give exactly 0.
        self._centre = self._raw_points(slice(0, 1))[0]
        self._whole = None
        total = np.zeros(self.units)
        for part in parts:
            points = self.points(part)
            total += points.sum(axis=0)
        self._centre = self._centre + total / self.stimuli
        if small:
            self._whole = np.subtract(points, total / self.stimuli, out=points)
        self.norms = np.concatenate([_squares(self.points(part)) for part in parts])

    def _raw_points(self, rows: slice) -> np.ndarray:
        x = np.multiply(self._data[rows], 1 / self._scale, dtype=np.float64, order="C")
        if not self._angular:
            return x
        if self.metric == "correlation":
            x -= x.mean(axis=1, keepdims=True)
        if self.units > x.shape[1]:
            constant = self._constant[rows, None]
            x = np.hstack([x * ~constant, constant])
        x *= (2 * _squares(x)[:, None]) ** -0.5
        return x

    def points(self, rows: slice) -> np.ndarray:
        if self._whole is not None:
            return self._whole[rows]
        x = self._raw_points(rows)
        x -= self._centre
        return x

    def _pair(self, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        a = self.points(rows)
        return a, a if rows == columns else self.points(columns)  # NumPy halves a @ a.T.

    def gram(self, rows: slice, columns: slice) -> np.ndarray:
        a, b = self._pair(rows, columns)
        return a @ b.T

    def distances(self, rows: slice, columns: slice) -> np.ndarray:
        """A tile of the RDM, in multiples of `unit` (squared, for a squared metric)."""
        a, b = self._pair(rows, columns)
        squared = _squared_distances(a, b, self.norms[rows], self.norms[columns])
        if self._angular:
            squared[squared < 1e-28] = 0  # Patterns that differ only in scale.
        return np.sqrt(squared, out=squared) if self.metric == "euclidean" else squared

    def rdm(self) -> np.ndarray:
        """The condensed RDM, in the order of `scipy.spatial.distance.pdist`."""
        n = self.stimuli
        condensed = np.empty(n * (n - 1) // 2)
        for rows, columns in tiles([self]):
            for i, row in enumerate(self.distances(rows, columns), start=rows.start):
                first = max(i + 1, columns.start)
                before = i * (2 * n - i - 3) // 2 - 1
                condensed[before + first : before + columns.stop] = row[first - columns.start :]
        condensed *= self.unit ** (2 if self.metric == "sqeuclidean" else 1)
        return condensed

    def share_between(self, codes: np.ndarray) -> float:
        """The share of the variance that lies between these classes; NaN if there is none."""
        members = scipy.sparse.csc_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        parts = _strips(self.stimuli, self.units)
        sums: Any = sum(members[:, part] @ self.points(part) for part in parts)
        between = _squares(sums) @ (1 / np.bincount(codes))
        total = self.norms.sum()
        return float(between / total) if total else np.nan


def _squares(x: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", x, x)


def _squared_distances(
    a: np.ndarray, b: np.ndarray, norms_a: np.ndarray, norms_b: np.ndarray
) -> np.ndarray:
    """Squared distances by the Gram matrix, except for near pairs, which are subtracted."""
    scale = norms_a[:, None] + norms_b
    squared = a @ b.T
    squared *= -2
    squared += scale
    scale *= _NEAR
    near = squared < scale
    if a is b:
        np.fill_diagonal(squared, 0)
        np.fill_diagonal(near, False)
    for i in np.flatnonzero(near.any(axis=1)):
        if not (columns := np.flatnonzero(near[i])).size:
            continue
        # The points near this one are a cluster, which is handled at once around its own origin.
        rows = np.flatnonzero(near[:, columns[0]])
        c = a[rows] - a[i]
        d = b[columns] - a[i]
        cluster = np.ix_(rows, columns)
        squared[cluster] = _squared_distances(c, d, _squares(c), _squares(d))
        near[cluster] = False
    return squared


def tiles(representations: Sequence[Patterns]) -> Iterator[tuple[slice, slice]]:
    """The upper triangle of the stimuli, in tiles small enough to hold one of each at once."""
    widest = max(source.units for source in representations)
    side = min(
        _TILE_SIDE, BLOCK_VALUES // widest, int((BLOCK_VALUES / len(representations)) ** 0.5)
    )
    for tile in itertools.combinations_with_replacement(
        blocks(representations[0].stimuli, side), 2
    ):
        worker.check()
        yield tile


def gram_products(representations: Sequence[Patterns]) -> np.ndarray:
    """⟨Kᵃ, Kᵇ⟩ for every pair, summed over units or over stimuli, whichever costs less."""
    stimuli = representations[0].stimuli
    widths = [source.units for source in representations]
    products = np.zeros((len(widths), len(widths)))
    if sum(widths) > stimuli or max(widths) ** 2 > 2 * BLOCK_VALUES:
        for rows, columns in tiles(representations):
            grams = np.stack([source.gram(rows, columns).ravel() for source in representations])
            products += (1 if rows == columns else 2) * (grams @ grams.T)
        return products
    for (i, a), (j, b) in itertools.combinations_with_replacement(enumerate(representations), 2):
        cross = np.zeros((a.units, b.units))
        for part in _strips(stimuli, max(widths)):
            points = a.points(part)
            cross += points.T @ (points if i == j else b.points(part))
        products[i, j] = products[j, i] = np.vdot(cross, cross)
    return products


def correlate(representations: Sequence[Patterns], method: str) -> np.ndarray:
    """Pearson RSA or CKA between every two. No RDM is ever held whole."""
    if representations[0].metric != "euclidean":
        norms = np.stack([source.norms for source in representations])
        return moments.from_products(np, method, gram_products(representations), norms)
    # Sums are taken around the root mean square distance, which is close to the mean.
    stimuli = representations[0].stimuli
    typical = np.sqrt([2 * source.norms.sum() / (stimuli - 1) for source in representations])
    sums = 0 * typical
    products = np.zeros((len(typical), len(typical)))
    for rows, columns in tiles(representations):
        upper: Any = np.triu_indices(rows.stop - rows.start, 1) if rows == columns else ...
        values = np.stack(
            [source.distances(rows, columns)[upper].ravel() for source in representations]
        )
        values -= typical[:, None]
        sums += values.sum(axis=1)
        products += values @ values.T
    pairs = stimuli * (stimuli - 1) / 2
    covariance = (products - np.outer(sums, sums) / pairs) / pairs
    return moments.correlations(np, covariance, (1e-11 * typical) ** 2)
