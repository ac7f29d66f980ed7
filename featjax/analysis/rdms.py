"""Comparing RDMs on the host: their ranks and missing entries."""

import itertools
import math
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from featjax import checks
from featjax.files.matrices import stimuli_in

# Distances this close, relative to their size, are equal but for rounding.
_TIED = 1e-11


def centred_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks less their mean. Ties share their mean rank."""
    order = np.argsort(values)
    ordered = values[order]
    steps = np.diff(ordered) / _TIED > np.abs(ordered[1:], out=ordered[1:])
    del ordered
    edges = np.flatnonzero(np.concatenate([[True], steps, [True]]))
    middles = (edges[1:] + edges[:-1] - len(values)) / 2
    counts = np.diff(edges)
    del edges
    ranks = np.empty(len(values))
    ranks[order] = np.repeat(middles, counts)
    return ranks


def _prepared(values: np.ndarray, method: str) -> np.ndarray:
    """Scores of mean 0, which are all 0 for a constant RDM."""
    if method != "pearson":
        return centred_ranks(values)
    size = np.abs(values).max()
    scores = (values - values.mean()) / (size or 1)
    return scores if np.ptp(scores) > _TIED else np.zeros_like(scores)


def _untied_share(ranks: np.ndarray) -> float:
    counts = np.unique(ranks, return_counts=True)[1].astype(np.float64)
    return 1 - float(counts @ (counts - 1)) / (len(ranks) * (len(ranks) - 1.0))


def _compared(a: np.ndarray, b: np.ndarray, method: str) -> float:
    if method == "rho_a":
        return 12 * (a @ b) / (len(a) ** 3 - len(a))
    lengths = math.sqrt((a @ a) * (b @ b))
    if method != "tau_a":
        return np.clip(a @ b / lengths, -1, 1) if lengths else np.nan
    if not lengths or a is b:
        return _untied_share(a) if lengths else 0.0
    from scipy.stats import kendalltau  # Slow to import.

    tau_b = kendalltau(a, b, method="asymptotic").statistic
    return tau_b * math.sqrt(_untied_share(a) * _untied_share(b))


def compare_pair(a: np.ndarray, b: np.ndarray, method: str) -> float:
    """Over the entries present in both; NaN if those are too few."""
    both = ~(np.isnan(a) | np.isnan(b))
    if both.sum() < 3:
        return np.nan
    return _compared(_prepared(a[both], method), _prepared(b[both], method), method)


def compare_all(names: Sequence[str], rdms: Iterable[np.ndarray], method: str) -> np.ndarray:
    """Every two condensed RDMs. Each is ranked once, and only its ranks are kept."""
    scores: list[np.ndarray] = []
    gaps = []
    for name, values in zip(names, rdms, strict=True):
        if scores and len(values) != len(scores[0]):
            raise checks.InputError(
                f"{names[0]} has {_size(len(scores[0]))} and {name} has {_size(len(values))}. "
                "RDMs must cover the same stimuli."
            )
        gaps.append(missing := int(np.isnan(values).sum()))
        if len(values) - missing < 3:
            raise checks.InputError(f"{name} has under 3 entries, too few to correlate.")
        scores.append(values if missing else _prepared(values, method))
        del values
    if any(gaps):
        counts = (f"{name} lacks {gap:,}" for name, gap in zip(names, gaps, strict=True) if gap)
        warnings.warn(
            f"Of {len(scores[0]):,} pairs of stimuli, {checks.listing(counts)} (NaN). Each "
            "comparison uses the pairs present in both RDMs.",
            stacklevel=3,
        )
    matrix = np.empty((len(scores), len(scores)))
    for i, j in itertools.combinations_with_replacement(range(len(scores)), 2):
        compare = compare_pair if gaps[i] or gaps[j] else _compared
        matrix[i, j] = matrix[j, i] = compare(scores[i], scores[j], method)
    return matrix


def _size(pairs: int) -> str:
    stimuli = stimuli_in(pairs)
    return f"{pairs:,} entries" if stimuli is None else f"{stimuli:,} stimuli"
