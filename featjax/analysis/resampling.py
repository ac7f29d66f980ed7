"""How much a similarity depends on the stimuli that happened to be shown."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import squareform

from featjax.analysis import cells, moments, patterns, rdms, similarity
from featjax.analysis.statistics import Interval, draws, percentiles
from featjax.base import checks
from featjax.files.alignment import by_name
from featjax.files.labelled import Labelled

_FEWEST_STIMULI = 8


def bootstrap_stimuli(
    a: ArrayLike | Labelled,
    b: ArrayLike | Labelled,
    metric: str = "correlation",
    method: str = "pearson",
    *,
    are_rdms: bool = False,
    constant: str = "error",
    resamples: int = 1000,
    seed: int = 0,
    shared: bool = False,
) -> Interval:
    """The similarity of two representations, with a 95% interval over samples of stimuli.

    RSA draws stimuli with replacement, and leaves out the pairs of a stimulus with its own copy.
    Copies would inflate CKA, so it draws half of the stimuli without replacement, which varies as
    much, and centres those values on the estimate. With under 8 stimuli the ends are NaN.

    Args:
      a, b, metric, method, are_rdms, constant, shared: as for `pairwise`.
      resamples: how many samples of stimuli.
      seed: draws them.

    Returns:
      Three numbers; or three DataArrays, if `a` or `b` has other axes.
    """
    resamples = checks.integer("resamples", resamples, minimum=2)
    seed = checks.integer("seed", seed, minimum=0)
    similarity.checked_metric(metric, method, constant)
    first, second = similarity.matched({"a": a, "b": b}, method, are_rdms, shared)
    if (names := first.stimuli) and second.stimuli:
        first, second = first.taken(by_name(names)), second.taken(by_name(names))
    if first.count is None:
        raise checks.InputError(
            f"No number of stimuli has the {first.values.shape[-1]:,} pairs of a."
        )

    def measure(i: cells.Index, j: cells.Index) -> Interval:
        both = [("a", first, i), ("b", second, j)]
        return _interval(both, metric, method, constant, resamples, np.random.default_rng(seed))

    found = cells.each(measure, [first, second], part=Interval._fields)
    if isinstance(found, Interval):
        return found
    return Interval(*(found.sel(part=part, drop=True) for part in Interval._fields))


def _interval(
    both: list[tuple[str, Labelled, cells.Index]],
    metric: str,
    method: str,
    constant: str,
    resamples: int,
    rng: np.random.Generator,
) -> Interval:
    value, stimuli = similarity.among(both, metric, method, constant)[0, 1], both[0][1].count or 0
    if stimuli < _FEWEST_STIMULI:
        return percentiles(value.item(), np.empty(0))
    if method in moments.CKA_METHODS:
        prepared = similarity.prepare(
            {name: x.at(i) for name, x, i in both}, metric, method, constant
        )
        points = [each.points(slice(None)) for each in prepared]
        halves = np.array([_cka_of_half(points, method, rng) for _ in range(resamples)])
        return percentiles(value.item(), halves + (value.item() - np.nanmean(halves)))
    similarity.require_rdms(stimuli, 14)
    first, second = (similarity.distances(x, index, metric, constant) for _, x, index in both)
    counts = draws(rng, stimuli, resamples)
    if method == "pearson":
        return percentiles(value.item(), _weighted_pearson(first, second, counts))
    rows, columns = np.triu_indices(stimuli, 1)
    copies = (count[rows] * count[columns] for count in counts.astype(np.intp))
    values = [rdms.compare_pair(first.repeat(n), second.repeat(n), method) for n in copies]
    return percentiles(value.item(), np.array(values))


def _cka_of_half(points: list[np.ndarray], method: str, rng: np.random.Generator) -> float:
    rows = rng.permutation(len(points[0]))[: len(points[0]) // 2]
    halves = [patterns.Patterns("a half", each[rows], "sqeuclidean") for each in points]
    return patterns.correlate(halves, method)[0, 1]


def _weighted_pearson(a: np.ndarray, b: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A pair counts wᵢwⱼ times, so each sum is wᵀMw, for all resamples in one product."""
    present = ~(np.isnan(a) | np.isnan(b))
    a, b = (np.where(present, (x - x[present].mean()) / np.ptp(x[present]), 0) for x in (a, b))

    def total(values: np.ndarray) -> np.ndarray:
        return ((counts @ squareform(values)) * counts).sum(axis=1)

    with np.errstate(invalid="ignore", divide="ignore"):  # A resample may hold one distance only.
        pairs = total(present.astype(np.float64))
        mean_a, mean_b = total(a) / pairs, total(b) / pairs
        spread = (total(a * a) / pairs - mean_a**2) * (total(b * b) / pairs - mean_b**2)
        covariance = total(a * b) / pairs - mean_a * mean_b
        return np.where(spread > 1e-15, covariance / np.sqrt(spread), np.nan)
