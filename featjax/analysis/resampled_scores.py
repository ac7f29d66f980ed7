"""How far the scores of RDMs move when their stimuli, or their pairs, are resampled.

Each RDM is ranked, whitened and freed of its controls once. A resample then only weights the
entries, so that all the sums of all resamples are one matrix product.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from featjax.analysis import patterns, scoring, whitening
from featjax.analysis.moments import UNCENTRED_METHODS, WHITENED_METHODS
from featjax.analysis.scoring import Measure

_BLOCK_VALUES = 2**21
_CACHED_VALUES = 2**17
# For so few sums, making each pair's count would be most of the work.
_FEW_SUMS = 12


class Resamples(NamedTuple):
    """Resamples of the stimuli, and then random halves of the pairs.

    Attributes:
      stimuli: (stimulus, resample), how often each is drawn.
      halves: (pair, byte), with a bit for each of `half_count` resamples that keeps the pair.
    """

    stimuli: np.ndarray
    halves: np.ndarray
    half_count: int

    @classmethod
    def of(cls, stimuli: int, resamples: int, seed: int) -> "Resamples":
        """Draws the resamples. The pairs get a quarter as many as the stimuli."""
        rng = np.random.default_rng(seed)
        pairs = stimuli * (stimuli - 1) // 2
        drawn = rng.multinomial(stimuli, np.full(stimuli, 1 / stimuli), resamples)
        count = max(resamples // 4, 2)
        halves = rng.integers(256, size=(pairs, -(-count // 8)), dtype=np.uint8)
        return cls(np.ascontiguousarray(drawn.T, np.float32), halves, count)

    @property
    def size(self) -> int:
        return self.stimuli.shape[1] + self.half_count

    def weights(self, kept: np.ndarray, most: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Yields up to `most` of the `kept` pairs at a time, with their counts as (pair,
        resample)."""
        first, second = np.triu_indices(len(self.stimuli), 1)
        pairs = np.flatnonzero(kept)
        split = self.stimuli.shape[1]
        for part in patterns.blocks(len(pairs), most):
            drawn = pairs[part]
            counts = np.empty((len(drawn), self.size), np.float32)
            np.multiply(self.stimuli[first[drawn]], self.stimuli[second[drawn]], counts[:, :split])
            counts[:, split:] = np.unpackbits(self.halves[drawn], axis=1, count=self.half_count)
            yield part, counts

    def totals(self, terms: Float[np.ndarray, "term pair"], kept: np.ndarray) -> np.ndarray:
        """The terms times the `weights`, as (term, resample), without making those. A pair's count
        is a product of two, so each sum over stimuli is a quadratic form."""
        count = len(self.stimuli)
        pairs = np.flatnonzero(kept)
        first, second = (ends[pairs] for ends in np.triu_indices(count, 1))
        matrix = np.zeros((count, count), np.float32)
        of_stimuli = []
        for term in terms:
            matrix[first, second] = term
            of_stimuli.append(np.einsum("sr,sr->r", matrix @ self.stimuli, self.stimuli))
        of_pairs = np.zeros((len(terms), self.half_count), np.float32)
        for part in patterns.blocks(len(pairs), _CACHED_VALUES // self.half_count):
            halves = np.unpackbits(self.halves[pairs[part]], axis=1, count=self.half_count)
            of_pairs += terms[:, part] @ halves.astype(np.float32)
        return np.hstack([of_stimuli, of_pairs])


def moves(
    models: np.ndarray, data: np.ndarray, measure: Measure, draws: Resamples
) -> Float[np.ndarray, "resample model subject"]:
    """Each resample's score less the score itself, for `scoring.scores`."""
    shifts = np.full((draws.size, len(models), len(data)), np.nan, np.float32)
    for members, kept in scoring.with_same_pairs(data):
        if len(rows := np.flatnonzero(np.isfinite(models[:, kept]).all(axis=1))):
            a, b = (_entries(x[:, kept], measure, kept) for x in (models[rows], data[members]))
            shifts[:, rows[:, None], members] = _moves(a[:, None], b[None], measure, kept, draws)
    return shifts


def own_moves(
    models: np.ndarray, data: np.ndarray, measure: Measure, draws: Resamples
) -> Float[np.ndarray, "resample subject"]:
    """Each resample's score less the score itself, for `scoring.own_scores`."""
    shifts = np.full((draws.size, len(data)), np.nan, np.float32)
    for members, kept in scoring.with_same_pairs(models + data):
        a, b = (_entries(x[members][:, kept], measure, kept) for x in (models, data))
        shifts[:, members] = _moves(a, b, measure, kept, draws)
    return shifts


def _entries(values: np.ndarray, measure: Measure, kept: np.ndarray) -> np.ndarray:
    """Vectors, as (rdm, entry), whose cosines are the scores.

    Their mean square is 1, or less by any ties that the measure gives no credit for.
    """
    z, squares = scoring.sized_vectors(
        scoring.scores_of_each(values, measure.method), measure, kept
    )
    pairs = values.shape[1]
    if measure.method in ("rho_a", "tau_a"):
        return (z * np.sqrt(12 / (pairs**2 - 1.0))).astype(np.float32)
    sizes = np.sqrt(np.where(squares > 1e-22, squares, np.nan) / pairs)
    return (z / sizes[:, None]).astype(np.float32)


def _moves(
    a: np.ndarray, b: np.ndarray, measure: Measure, kept: np.ndarray, draws: Resamples
) -> np.ndarray:
    """How far the score moves, as (resample, ...).

    `a` and `b` are (..., entry), and broadcast against each other.
    """
    method = measure.method
    pairs = int(kept.sum())
    shapes = [(), a.shape[:-1], b.shape[:-1], a.shape[:-1], b.shape[:-1]]
    shapes.append(np.broadcast_shapes(a.shape[:-1], b.shape[:-1]))
    sizes = [int(np.prod(shape)) for shape in shapes]

    def terms(part: slice) -> np.ndarray:
        x = a[..., part]
        y = b[..., part]
        products = np.ones(x.shape[-1], np.float32), x, y, x * x, y * y, x * y
        return np.vstack([term.reshape(-1, x.shape[-1]) for term in products])

    # The last column is for the entries as they are.
    sums = np.zeros((sum(sizes), draws.size + 1), np.float32)
    of_stimuli = whitening.stimulus_weights(kept) if method in WHITENED_METHODS else None
    stimulus_counts = np.zeros((a.shape[-1] - pairs, draws.size), np.float32)

    def add(part: slice, counts: np.ndarray) -> None:
        products = terms(part)
        sums[:, :-1] += products @ counts
        sums[:, -1] += products.sum(axis=1)

    if of_stimuli is None and len(sums) <= _FEW_SUMS:
        every = terms(slice(None))
        sums[:] = np.c_[draws.totals(every, kept), every.sum(axis=1)]
    else:
        for part, counts in draws.weights(kept, max(_BLOCK_VALUES // max(sums.shape), 256)):
            add(slice(part.start, part.start + len(counts)), counts)
            if of_stimuli is not None:
                stimulus_counts += of_stimuli[part].T @ counts
    if of_stimuli is not None:
        add(slice(pairs, None), stimulus_counts)

    with np.errstate(invalid="ignore", divide="ignore"):  # A resample may hold one distance only.
        sums /= sums[0].copy()
        _, x, y, xx, yy, xy = (
            piece.reshape(*shape, -1)
            for piece, shape in zip(np.split(sums, np.cumsum(sizes)[:-1]), shapes, strict=True)
        )
        if method not in (*UNCENTRED_METHODS, *WHITENED_METHODS):
            xx = xx - x * x
            yy = yy - y * y
            xy = xy - x * y
        for spread in xx, yy:
            xy /= np.sqrt(np.where(spread > 1e-5 * spread[..., -1:], spread, np.nan))
    if method in ("rho_a", "tau_a"):
        xy *= np.sqrt(xx[..., -1:] * yy[..., -1:])
    if method == "tau_a":  # Sorting every resample would be slow. This is τ given ρ, if normal.
        xy = 2 / np.pi * np.arcsin(np.clip(2 * np.sin(np.pi / 6 * xy), -1, 1))
    return np.moveaxis(xy[..., :-1] - xy[..., -1:], -1, 0)
