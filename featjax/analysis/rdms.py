"""Comparing RDMs: their ranks, missing entries and correlations. Traced code shares the
formulas."""

import itertools
import math
import warnings
from collections.abc import Iterable, Sequence
from types import ModuleType

import numpy as np
from jax import lax

from featjax.analysis import whitening
from featjax.analysis.moments import RANK_METHODS, UNCENTRED_METHODS, WHITENED_METHODS, Values
from featjax.base import checks
from featjax.labelled.pairs import stimuli_in

# Distances this close, relative to their size, are equal but for rounding.
_TIED = 1e-11
_BLOCK_VALUES = 2**20


def scores(values: np.ndarray, method: str) -> np.ndarray:
    """An RDM's centred values or ranks, which are all 0 if it is constant. A cosine's are only
    scaled."""
    if method in RANK_METHODS:
        return centred_ranks(np, values, _TIED)
    size = np.abs(values).max()
    if method in UNCENTRED_METHODS:
        return values / (size or 1)
    centred = (values - values.mean()) / (size or 1)
    return centred if np.ptp(centred) > _TIED else np.zeros_like(centred)


def correlate(vectors: Sequence[np.ndarray], method: str) -> np.ndarray:
    """Every two vectors of `scores`. They are read in blocks, so they may wait on disk."""
    count = len(vectors[0])
    products = np.zeros((len(vectors), len(vectors)))
    for start in range(0, count, step := max(_BLOCK_VALUES // len(vectors), 1)):
        block = np.stack([vector[start : start + step] for vector in vectors], dtype=np.float64)
        products += block @ block.T
    return all_correlations(np, products / count, count, method)


def _untied_share(ranked: np.ndarray) -> float:
    counts = np.unique(ranked, return_counts=True)[1].astype(np.float64)
    return 1 - float(counts @ (counts - 1)) / (len(ranked) * (len(ranked) - 1.0))


def _compare(a: np.ndarray, b: np.ndarray, method: str) -> float:
    return tau_a(a, b) if method == "tau_a" else correlate([a, b], method)[0, 1]


def tau_a(a: np.ndarray, b: np.ndarray) -> float:
    """Kendall's τₐ between two vectors of ranks, whose ties are exact."""
    if len(a) < 3:
        return np.nan
    if not (np.ptp(a) and np.ptp(b)):
        return 0.0
    if a is b:
        return _untied_share(a)
    from scipy.stats import kendalltau  # Slow to import.

    tau_b = kendalltau(a, b, method="asymptotic").statistic
    return tau_b * math.sqrt(_untied_share(a) * _untied_share(b))


def compare_pair(a: np.ndarray, b: np.ndarray, method: str) -> float:
    """Compares two RDMs on the entries that both have; NaN if those are too few."""
    both = ~(np.isnan(a) | np.isnan(b))
    if both.sum() < 3:
        return np.nan
    pair = np.array([scores(x[both], method) for x in (a, b)])
    if method in WHITENED_METHODS:
        pair = whitening.whitened(pair, both)
    return _compare(pair[0], pair[1], method)


def compare_all(names: Sequence[str], rdms: Iterable[np.ndarray], method: str) -> np.ndarray:
    """Every two condensed RDMs. Each is ranked once, and only its ranks are kept."""
    held: list[np.ndarray] = []
    gaps = []
    for name, values in zip(names, rdms, strict=True):
        if held and len(values) != len(held[0]):
            raise checks.InputError(
                f"{names[0]} has {_size(len(held[0]))} and {name} has {_size(len(values))}. "
                "RDMs must cover the same stimuli."
            )
        gaps.append(missing := int(np.isnan(values).sum()))
        if len(values) - missing < 3:
            raise checks.InputError(f"{name} has under 3 entries, too few to correlate.")
        held.append(values if missing else scores(values, method))
        del values
    if any(gaps):
        counts = (f"{name} lacks {gap:,}" for name, gap in zip(names, gaps, strict=True) if gap)
        warnings.warn(
            f"Of {len(held[0]):,} pairs of stimuli, {checks.listing(counts)} (NaN). Each "
            "comparison uses the pairs present in both RDMs.",
            stacklevel=3,
        )
    if method != "tau_a" and not any(gaps):
        for i in range(len(held)) if method in WHITENED_METHODS else ():
            held[i] = whitening.centred_twice(np, held[i])
        return correlate(held, method)
    matrix = np.empty((len(held), len(held)))
    for i, j in itertools.combinations_with_replacement(range(len(held)), 2):
        compare = compare_pair if gaps[i] or gaps[j] or method in WHITENED_METHODS else _compare
        matrix[i, j] = matrix[j, i] = compare(held[i], held[j], method)
    return matrix


def _size(pairs: int) -> str:
    stimuli = stimuli_in(pairs)
    return f"{pairs:,} entries" if stimuli is None else f"{stimuli:,} stimuli"


def centred_ranks(xp: ModuleType, values: Values, tied: float = 0) -> Values:
    """Ranks less their mean. Values within a share `tied` of each other have their mean rank."""
    order = xp.argsort(values)
    count = len(values)
    ordered = values[order]
    rises = xp.diff(ordered) > tied * xp.abs(ordered[1:])
    del ordered
    index = xp.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
    running_max = np.maximum.accumulate if xp is np else lax.cummax
    # How many values are below each one, and how many are above it.
    below, above = (running_max(index * xp.pad(x, (1, 0))) for x in (rises, rises[::-1]))
    below -= above[::-1]
    if xp is not np:
        return xp.zeros_like(values).at[order].set(below.astype(values.dtype) / 2)
    ranks = xp.empty(count)
    ranks[order] = below
    ranks /= 2
    return ranks


def correlation_of(
    xp: ModuleType,
    products: Values,
    first: Values,
    second: Values,
    count: int | np.ndarray,
    method: str,
) -> Values:
    """The correlation, from the mean product and the mean squares of centred scores, which may be
    ranks.

    NaN for a constant RDM. "rho_a" gives no credit for ties, so its scale is that of no ties.
    """
    if method == "rho_a":
        return products * (12 / (count**2 - 1.0))
    first, second = (xp.sqrt(xp.where(x > 0, x, xp.nan)) for x in (first, second))
    return xp.clip(products / first / second, -1, 1)


def all_correlations(xp: ModuleType, products: Values, count: int, method: str) -> Values:
    """The correlation of every two RDMs, from the matrix of their mean products."""
    squares = xp.diagonal(products)
    return correlation_of(xp, products, squares[:, None], squares, count, method)
