"""Every interval and test in featjax: a mean, its standard error, and Student's t.

Each kind of independent unit has one estimator. `over_units` is for seeds, splits and subjects,
which give a value each. `over_runs` is for values of pairs of runs. `resampling.py` has stimuli.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.labelled import matching
from featjax.labelled.conversion import names_of

CORRECTIONS = ("holm", "bonferroni", "fdr", "none")
# Two values cannot show that they are anything like normal.
FEWEST_UNITS = 3
# Fewer values say too little of their own skew.
_FEWEST_FOR_SKEW = 8
# Values that differ by less than this share of their size differ only by rounding.
_ROUNDING = 1e-6
# A score is saturated if most units reach this share of its limit.
_SATURATED = 0.995


class Interval(NamedTuple):
    """An estimate and its 95% interval, whose ends are NaN if there are too few units."""

    value: float
    low: float
    high: float


class Estimate(NamedTuple):
    """A mean, its standard error, and that error's degrees of freedom."""

    mean: np.ndarray
    error: np.ndarray
    freedom: np.ndarray

    def margin(self) -> np.ndarray:
        """Half the width of the 95% interval."""
        return scipy.special.stdtrit(self.freedom, 0.975) * self.error

    def interval(self) -> Interval:
        """The mean with its 95% interval, by Student's t."""
        return Interval(
            *map(float, (self.mean, self.mean - self.margin(), self.mean + self.margin()))
        )

    def p_above_zero(self) -> np.ndarray:
        """The one-sided p-value for a mean above 0."""
        with np.errstate(invalid="ignore", divide="ignore"):
            t = np.where(np.abs(self.mean) < 1e-12, 0 * self.error, self.mean / self.error)
        return scipy.special.stdtr(self.freedom, -t)

    def p_two_sided(self) -> np.ndarray:
        """The p-value for a mean that differs from 0."""
        return 2 * self._replace(mean=np.abs(self.mean)).p_above_zero()


def over_units(values: np.ndarray) -> Estimate:
    """The mean of (..., unit) over its independent units, leaving out NaN."""
    values = np.asarray(values, np.float64)
    count = np.sum(~np.isnan(values), axis=-1)
    mean = np.nansum(values, axis=-1) / np.where(count > 0, count, np.nan)
    freedom = np.where(count > 1, count - 1, np.nan)
    with np.errstate(invalid="ignore"):  # Of infinite values.
        squares = np.nansum((values - mean[..., None]) ** 2, axis=-1)
    return Estimate(mean, np.sqrt(squares / (freedom * count)), freedom)


def over_clusters(sums: np.ndarray, counts: np.ndarray) -> Estimate:
    """The mean over all trials, from each independent unit's sum and count, along the last axis."""
    sums, counts = np.broadcast_arrays(np.where(counts > 0, sums, np.nan), counts)
    size = over_units(np.where(counts > 0, counts, np.nan)).mean[..., None]
    mean = over_units(sums).mean[..., None] / size
    return over_units(mean + (sums - mean * counts) / size)


def mean_interval(samples: ArrayLike) -> Interval:
    """The mean and its 95% interval, from one value for each independent unit. NaN is left out.

    It is Student's t, or Clopper and Pearson's for 0s and 1s. It is widened where t would be too
    sure: on the long side of skewed values; and for values that are all alike or saturated, since a
    few units that succeed do not show that none fails. For a result that involves no chance, use
    `exactly`.

    >>> np.round(mean_interval([1.0, 1.0, 1.0]), 2)
    array([1.  , 0.29, 1.  ])
    """
    mean, low, high = usual = usual_interval(samples)
    values = np.asarray(samples)
    values = values[~np.isnan(values)]
    if np.isnan(low) or _are_successes(values):
        return usual
    values = values.astype(np.float64)
    if limits := _limits_if_saturated(values):
        # So many of all units could lie elsewhere, and yet none be seen.
        unseen = share_interval(0, len(values)).high
        least, most = (mean + unseen * (limit - mean) for limit in limits)
        return Interval(mean, *np.clip([min(low, least), max(high, most)], *limits).tolist())
    # Twice Johnson's (1978) shift, since the samples on which t misses understate their skew.
    quantile = scipy.special.stdtrit(len(values) - 1, 0.975)
    shift = float(_skew(values) * values.std(ddof=1) * (2 * quantile**2 + 1) / (3 * len(values)))
    return Interval(mean, low + min(shift, 0), high + max(shift, 0))


def usual_interval(samples: ArrayLike) -> Interval:
    """The interval of `mean_interval` before any widening, which is what plots draw."""
    samples = np.asarray(samples)
    present = samples[~np.isnan(samples)]
    if len(present) < FEWEST_UNITS:
        return Interval(float(over_units(present).mean), np.nan, np.nan)
    if _are_successes(present):
        return share_interval(int(present.sum()), len(present))
    return over_units(present).interval()


def _are_successes(values: np.ndarray) -> bool:
    """Floats that are all 0, or all 1, may be any measure."""
    distinct = set(np.unique(values).tolist())
    return distinct == {0, 1} or (distinct <= {0, 1} and values.dtype.kind != "f")


def _limits_if_saturated(values: np.ndarray) -> tuple[float, float] | None:
    """Where a unit that failed might lie; None if the values spread as Student's t assumes."""
    least, middle, most = np.quantile(values, [0, 0.5, 1])
    alike = most - least <= _ROUNDING * abs(middle)
    if least == most == 0:  # They may be differences, of either sign.
        return -1, 1
    if least >= 0 and most <= 1 and (alike or middle == 0 or middle >= _SATURATED):
        return 0, 1
    if least >= 0 and most <= 100 and middle >= 100 * _SATURATED:  # Percentages.
        return 0, 100
    return (middle - abs(middle), middle + abs(middle)) if alike else None


def _skew(values: np.ndarray) -> float:
    """The skewness to allow for: the sample's own if that is marked, and otherwise 0.

    Positive values that spread widely must have a long upper tail, whether or not a small sample
    has met it. They get at least a log-normal's.
    """
    count = len(values)
    mean = values.mean()
    deviation = values.std(ddof=1)
    seen = np.sum(((values - mean) / deviation) ** 3) * count / ((count - 1) * (count - 2))
    skew = seen if count >= _FEWEST_FOR_SKEW and abs(seen) > 1 else 0
    if values.min() > 0 and seen > 0 and (variation := deviation / mean) > 0.5:
        skew = max(skew, 3 * variation + variation**3)
    return skew


@functools.lru_cache(maxsize=1024)
def share_interval(successes: int, trials: int) -> Interval:
    """Clopper and Pearson's, which covers at least 95% at any rate."""
    from scipy.stats import binomtest  # Slow to import.

    low, high = binomtest(successes, trials).proportion_ci(0.95, "exact")
    return Interval(successes / trials, float(low), float(high))


def median_interval(samples: np.ndarray) -> Interval:
    """The median, between the order statistics that hold it 95% of the time. It needs 6 units."""
    ordered = np.sort(samples[~np.isnan(samples)])
    outside = np.sum(scipy.special.bdtr(np.arange(len(ordered)), len(ordered), 0.5) <= 0.025)
    low, high = (ordered[outside - 1], ordered[-outside]) if outside else (np.nan, np.nan)
    return Interval(float(np.median(ordered)) if len(ordered) else np.nan, float(low), float(high))


def exactly(value: np.ndarray) -> Interval:
    """A result that involves no chance."""
    return Interval(*[value.item()] * 3)


def bootstrap_runs(similarities: ArrayLike, *, same_runs: bool = True) -> Interval:
    """The mean similarity between runs, with a 95% interval over runs rather than pairs.

    Pairs that share a run are not independent, so the interval is Student's t on the jackknife
    over runs. A bootstrap of so few runs would be too narrow. It needs three.

    Args:
      similarities: (run, run). NaN entries are left out.
      same_runs: whether row i and column i are the same run, or share a seed. They are then one
        unit, and the diagonal is left out. Otherwise rows and columns are two sets of runs.
    """
    values = checks.array("similarities", similarities, ndim=2, missing=True)
    if checks.flag("same_runs", same_runs) and values.shape[0] != values.shape[1]:
        raise checks.InputError(
            f"similarities has shape {values.shape}, so its rows and columns are not the same "
            "runs. Pass same_runs=False."
        )
    if same_runs and hasattr(similarities, "T"):
        order = matching.reordering(names_of(similarities.T), names_of(similarities))
        values = values[:, order] if order else values
    return over_runs(values, same_runs).interval()


class _Pairs(NamedTuple):
    """The values of pairs of runs, as the sum of two runs' effects and each pair's own noise.

    Attributes:
      values: of the pairs that are present.
      sets: which runs are rows, and which are columns; one set if those are the same.
      sums, counts: for each run, of its pairs' deviations from the mean.
      noise: the variance that the runs' effects leave. An estimate from few pairs is often too
        large, so it is shrunk, and is 0 for three runs.
    """

    values: np.ndarray
    sets: list[np.ndarray]
    sums: np.ndarray
    counts: np.ndarray
    noise: float

    @classmethod
    def of(cls, matrix: np.ndarray, same_runs: bool) -> "_Pairs":
        if same_runs:  # Both orders of a pair are one observation.
            matrix = over_units(np.stack([matrix, matrix.T], axis=-1)).mean
            matrix[np.tril_indices(len(matrix))] = np.nan
        rows, columns = np.nonzero(~np.isnan(matrix))
        values = matrix[rows, columns]
        runs, ends = np.unique_inverse([rows, columns + len(matrix) * (not same_runs)])
        sets = [runs >= 0] if same_runs else [runs < len(matrix), runs >= len(matrix)]
        centred = values - over_units(values).mean
        sums = np.bincount(ends.ravel(), np.tile(centred, 2))
        counts = np.bincount(ends.ravel())
        normal = np.diag(counts).astype(np.float64)
        normal[ends[0], ends[1]] = normal[ends[1], ends[0]] = 1
        effects, _, rank, _ = np.linalg.lstsq(normal, sums)
        squares = np.sum((centred - effects[ends].sum(axis=0)) ** 2)
        return cls(values, sets, sums, counts, squares / (len(values) - rank + 2))


def pair_noise(matrix: np.ndarray) -> float:
    """The variance in (run, run) that is particular to each pair."""
    return _Pairs.of(matrix, True).noise


def over_runs(matrix: np.ndarray, same_runs: bool = True) -> Estimate:
    """The mean of (run, run), with the jackknife's error. That counts each pair's noise twice, so
    the excess is taken off."""
    values, sets, sums, counts, noise = _Pairs.of(matrix, same_runs)
    plain = over_units(values)
    sizes = [int(members.sum()) for members in sets]
    if min(max(sizes), len(values)) < FEWEST_UNITS:
        return plain._replace(error=np.array(np.nan))
    if min(sizes) == 1:  # One run against several, which are then the units.
        return plain
    jackknives = []
    variance = noise / len(values)
    for in_set, size in zip(sets, sizes, strict=True):
        left = np.maximum(len(values) - counts[in_set], 1)
        jackknives.append((size - 1) * np.var(sums[in_set] / left))
        variance += max(
            jackknives[-1] - noise * (size - 1) * np.mean(1 / left - 1 / len(values)), 0
        )
    shares = np.divide(jackknives, sum(jackknives)) if sum(jackknives) else np.ones(1)
    freedom = 1 / np.sum(shares**2 / np.subtract(sizes, 1))  # Satterthwaite's.
    return Estimate(plain.mean, np.sqrt(variance), np.array(freedom))


def corrected(p: np.ndarray, correction: str) -> np.ndarray:
    """p-values corrected for the number of tests in `p`, along all its axes, leaving out NaN.

    `correction` is "holm", "bonferroni", "fdr" or "none".
    """
    adjusted = np.array(p, float).ravel()
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    ordered = adjusted[order]
    if correction == "holm":
        adjusted[order] = np.maximum.accumulate(ordered * np.arange(len(order), 0, -1))
    elif correction == "bonferroni":
        adjusted[order] = ordered * len(order)
    elif correction == "fdr":
        from scipy.stats import false_discovery_control  # Slow to import.

        adjusted[order] = false_discovery_control(np.minimum(ordered, 1))
    return np.minimum(adjusted, 1).reshape(np.shape(p))
