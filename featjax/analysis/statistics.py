"""Uncertainty. Every interval is a 95% percentile bootstrap."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.files.labelling import names_of

_RESAMPLES = 4000
_FEWEST = 3


class Interval(NamedTuple):
    """An estimate and its 95% interval, whose ends are NaN if there is too little to resample."""

    value: float
    low: float
    high: float


def percentiles(value: float, resampled: np.ndarray) -> Interval:
    resampled = resampled[~np.isnan(resampled)]
    low, high = np.percentile(resampled, [2.5, 97.5]) if len(resampled) else (np.nan, np.nan)
    return Interval(float(value), float(low), float(high))


def draws(rng: np.random.Generator, items: int, resamples: int) -> np.ndarray:
    """How often each item is drawn in each resample, (resample, item)."""
    return rng.multinomial(items, np.full(items, 1 / items), resamples).astype(np.float64)


def exactly(value: np.ndarray) -> Interval:
    """A result that involves no chance."""
    return Interval(*[value.item()] * 3)


def of_samples(samples: np.ndarray) -> Interval:
    """The mean of independent samples, leaving out NaN."""
    samples = samples[~np.isnan(samples)]
    if len(samples) < _FEWEST:
        return percentiles(samples.mean() if len(samples) else np.nan, np.empty(0))
    rng = np.random.default_rng(0)
    block = max(1, 1_000_000 // len(samples))  # Resamples at once, to bound the memory.
    sizes = np.diff([*range(0, _RESAMPLES, block), _RESAMPLES])
    means = np.concatenate([rng.choice(samples, (n, len(samples))).mean(axis=1) for n in sizes])
    return percentiles(samples.mean(), means)


def bootstrap_runs(similarities: ArrayLike, *, same_runs: bool = True, seed: int = 0) -> Interval:
    """The mean similarity between runs, with an interval that resamples runs rather than pairs.

    Pairs that share a run are not independent, and resampling them gives too narrow an interval.

    Args:
      similarities: (run, run). NaN entries are left out.
      same_runs: whether row i and column i are the same run, or share a seed. They are then drawn
        together, and the diagonal is left out. Otherwise rows and columns are drawn apart.
      seed: draws the resamples.
    """
    values = checks.array("similarities", similarities, ndim=2, missing=True)
    if checks.flag("same_runs", same_runs) and values.shape[0] != values.shape[1]:
        raise checks.InputError(
            f"similarities has shape {values.shape}, so its rows and columns are not the same "
            "runs. Pass same_runs=False."
        )
    if same_runs and hasattr(similarities, "T") and (names := names_of(similarities)):
        across: list[str] = names_of(similarities.T) or []
        if set(across) == set(names) and len(set(names)) == len(names):
            values = values[:, [across.index(name) for name in names]]
    used = ~np.isnan(values) & ~np.eye(len(values), dtype=bool) if same_runs else ~np.isnan(values)
    mean = values[used].mean() if used.any() else np.nan
    if max(used.any(axis=0).sum(), used.any(axis=1).sum()) < _FEWEST:
        return percentiles(mean, np.empty(0))
    rng = np.random.default_rng(checks.integer("seed", seed, minimum=0))
    rows = draws(rng, values.shape[0], _RESAMPLES)
    columns = rows if same_runs else draws(rng, values.shape[1], _RESAMPLES)
    total, pairs = (((rows @ part) * columns).sum(1) for part in (np.where(used, values, 0), used))
    return percentiles(mean, total[pairs > 0] / pairs[pairs > 0])
