"""How far a similarity would move with other stimuli: the one estimator over stimuli.

Stimuli are resampled, without the pairs of a stimulus with itself. That counts whatever is
particular to a pair three times, since a pair's count is a product of two counts, and it would make
a 5% test reject almost nothing. So pairs are resampled too, and the excess is taken off.
With subjects as well, the stimuli add only what subjects share, as in Schütt et al. (2023).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from featjax.analysis import moments, over_axes, patterns, similarity
from featjax.analysis.resampled_scores import Resamples, own_moves
from featjax.analysis.scoring import Measure
from featjax.analysis.uncertainty import Estimate, Interval, over_units
from featjax.base import checks
from featjax.labelled.matching import in_order_of_names
from featjax.labelled.values import Labelled

RESAMPLED = ("subjects", "stimuli", "both")
FEWEST_STIMULI = 8
# The stimuli whose pairs stand for all, where CKA holds no matrix of pairs.
_SAMPLE = 1000


class Scores(NamedTuple):
    """Each subject's scores, (..., subject), and how far they move in each resample of the stimuli.

    `moves` is (resample, ..., subject), and is empty if the stimuli are not resampled.
    """

    values: np.ndarray
    moves: np.ndarray

    def _moves_beside(self, other: "Scores") -> np.ndarray:
        """Axes are matched from the right, as in broadcasting."""
        return np.expand_dims(self.moves, tuple(range(1, 1 + other.values.ndim - self.values.ndim)))

    def minus(self, other: "Scores") -> "Scores":
        moves = self._moves_beside(other) - other._moves_beside(self)
        return Scores(self.values - other.values, moves)

    def times(self, other: "Scores") -> "Scores":
        after = (self.values + self._moves_beside(other)) * (
            other.values + other._moves_beside(self)
        )
        before = self.values * other.values
        return Scores(before, (after - before).astype(np.float32))

    def take(self, index: int, axis: int) -> "Scores":
        """One cell of an axis, which stays."""
        return Scores(self.values.take([index], axis), self.moves.take([index], axis + 1))


class Sampling(NamedTuple):
    """What a test generalises over.

    Attributes:
      over: one of `RESAMPLED`.
      stimuli: how many are independent.
      resamples: how many of the `moves` are of the stimuli. Any others are of the pairs.
    """

    over: str
    stimuli: int
    resamples: int

    def estimate(self, scores: Scores, of_subjects: Estimate | None = None) -> Estimate:
        """The mean score and its error. `of_subjects` stands in for a t-test over the subjects."""
        subjects = of_subjects or over_units(scores.values)
        if self.over == "subjects":
            return subjects
        stimuli = self.of_stimuli(scores)
        if self.over == "stimuli":
            return stimuli
        variance = subjects.error**2 + stimuli.error**2
        share = subjects.error**2 / np.maximum(variance, np.finfo(float).tiny)
        # Satterthwaite's degrees of freedom.
        freedom = 1 / (share**2 / subjects.freedom + (1 - share) ** 2 / stimuli.freedom)
        return Estimate(subjects.mean, np.sqrt(variance), freedom)

    def of_stimuli(self, scores: Scores) -> Estimate:
        """The error from the choice of stimuli. Over both, it is only what the subjects share."""
        mean, _, freedom = over_units(scores.values)
        count = np.sum(~np.isnan(scores.values), axis=-1)
        count = np.where(count > 0, count, np.nan)

        def variance(moves: np.ndarray) -> np.ndarray:
            centred, times = _centred(moves)
            total = np.sum(centred.sum(axis=-1) ** 2, axis=0, dtype=float)
            if self.over == "stimuli":
                return total / count**2 / (times - 1)
            squares = np.einsum("r...s,r...s->...", centred, centred)
            return (total - squares) / (count * freedom) / (times - 1)

        of_stimuli, of_pairs = np.split(scores.moves, [self.resamples])
        if len(of_pairs):
            return over_stimuli(mean, variance(of_stimuli), variance(of_pairs), self.stimuli)
        error = np.sqrt(np.maximum(variance(of_stimuli), 0))
        return Estimate(mean, error, np.full(mean.shape, self.stimuli - 1))

    def shifts(self, scores: Scores) -> np.ndarray:
        """What other stimuli might add to every subject's score, as (..., resample)."""
        moves = _centred(scores.moves[: self.resamples])[0].sum(axis=-1)
        spread = np.maximum(moves.std(axis=0), np.finfo(np.float32).tiny)
        return np.moveaxis(
            (moves / spread * self.of_stimuli(scores).error).astype(np.float32), 0, -1
        )


def _centred(moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The moves about their mean, with 0 for a resample in which an RDM is constant; and how many
    resamples count."""
    valid = ~np.isnan(moves)
    times = np.maximum(valid.sum(axis=0, dtype=np.float32), 2)
    centred = np.where(valid, moves, 0)
    centred -= centred.sum(axis=0) / times
    centred *= valid
    return centred, times.max(axis=-1)


def over_stimuli(
    mean: np.ndarray, of_stimuli: np.ndarray, of_pairs: np.ndarray, stimuli: int
) -> Estimate:
    """A score's error, from its variances over resamples of the stimuli and of the pairs.

    The terms in 1 / stimuli correct for small samples, and were fitted in simulations. The pairs'
    variance is well estimated. That of the stimuli is not, as a few outlying ones decide much of
    an RDM, so its share sets the degrees of freedom.
    """
    of_pairs = np.maximum(of_pairs, 0)
    stimulus_variance = (1 + 12 / stimuli) * np.maximum(
        of_stimuli - _times_counted(stimuli) * of_pairs, 0
    )
    share = stimulus_variance / np.maximum(stimulus_variance + of_pairs, np.finfo(float).tiny)
    return Estimate(
        mean, np.sqrt(stimulus_variance + of_pairs), stimuli / (6 * share + (1 - share) / 3)
    )


def _times_counted(stimuli: int) -> float:
    """How many times the variance over resamples of the stimuli holds that of the pairs."""
    return 3 - 8 / stimuli


def require_distinct(source: Labelled) -> None:
    """Repeats of a stimulus are no further stimuli."""
    if source.stimuli and (count := len(set(source.stimuli))) < len(source.stimuli):
        raise checks.InputError(
            f"{source.name} has {len(source.stimuli):,} rows for {count:,} stimuli, and repeats "
            "cannot be resampled as if they were new. Average each stimulus's rows, or use "
            "analysis.crossnobis. evaluate can also test over subjects alone: resample='subjects'."
        )


def bootstrap_stimuli(
    a: ArrayLike | Labelled,
    b: ArrayLike | Labelled,
    metric: str = "correlation",
    method: str = "pearson",
    *,
    constant: str = "error",
    resamples: int = 1000,
    seed: int = 0,
    shared: bool = False,
    standardize: bool = False,
) -> Interval:
    """The similarity of two representations, with a 95% interval over samples of stimuli.

    For RSA it is the interval that `evaluate` gives for one subject. Copies of a stimulus would
    inflate CKA, so that draws half of the stimuli without replacement, which varies as much. Plain
    CKA is biased upward, so its interval is for samples of this size. With under 8 stimuli the ends
    are NaN.

    Args:
      a, b, metric, method, constant, shared, standardize: as for `pairwise`.
      resamples: how many samples of stimuli.
      seed: draws them.

    Returns:
      Three numbers; or three DataArrays, if `a` or `b` has other axes.
    """
    resamples = checks.integer("resamples", resamples, minimum=2)
    seed = checks.integer("seed", seed, minimum=0)
    similarity.checked_metric(metric, method, constant)
    sources = similarity.match_arguments(
        {"a": a, "b": b}, method, "activations", shared, standardize
    )
    first, second = in_order_of_names(sources)
    if first.count is None:
        raise checks.InputError(
            f"No number of stimuli has the {first.values.shape[-1]:,} pairs of a."
        )
    require_distinct(first)
    require_distinct(second)

    def measure(i: over_axes.Index, j: over_axes.Index) -> Interval:
        both = [("a", first, i), ("b", second, j)]
        return _interval(both, metric, method, constant, resamples, seed)

    intervals = over_axes.for_each_cell(measure, [first, second], part=Interval._fields)
    if isinstance(intervals, Interval):
        return intervals
    return Interval(*(intervals.sel(part=part, drop=True) for part in Interval._fields))


def _interval(
    both: list[tuple[str, Labelled, over_axes.Index]],
    metric: str,
    method: str,
    constant: str,
    resamples: int,
    seed: int,
) -> Interval:
    value = similarity.among_cells(both, metric, method, constant)[0, 1]
    stimuli = both[0][1].count or 0
    if stimuli < FEWEST_STIMULI:
        return Interval(value.item(), np.nan, np.nan)
    if method in moments.CKA_METHODS:
        values = {name: x.at(i) for name, x, i in both}
        points = [
            x.points(slice(None)) for x in similarity.prepare(values, metric, method, constant)
        ]
        rng = np.random.default_rng(seed)
        halves = [_cka_of_half(points, method, rng) for _ in range(resamples)]
        spreads = np.array(np.nanvar(halves, ddof=1)), _cka_over_pairs(points, method, rng)
        estimate = _cka_estimate(value, *spreads, stimuli, method)
    else:
        similarity.require_rdms(stimuli, 20 + resamples / 256)
        a, b = (similarity.distances(x, index, metric, constant) for _, x, index in both)
        moves = own_moves(a[None], b[None], Measure(method), Resamples.of(stimuli, resamples, seed))
        estimate = Sampling("stimuli", stimuli, resamples).estimate(Scores(value[None], moves))
    return Interval(*np.clip(estimate.interval(), -(method != "cka"), 1).tolist())


def _cka_estimate(
    value: np.ndarray, of_halves: np.ndarray, of_pairs: np.ndarray, stimuli: int, method: str
) -> Estimate:
    if method == "cka":  # How often halves count the pairs' variance depends on the bias.
        return Estimate(value, np.sqrt(np.maximum(of_halves, of_pairs)), np.array(stimuli / 3))
    # Halves count it this many times. They are scaled to count it as often as resamples do.
    half = stimuli // 2
    times = stimuli * (stimuli - 3) / (half * (half - 3)) - 1
    of_stimuli = of_halves * _times_counted(stimuli) / times
    return over_stimuli(value, of_stimuli, of_pairs * (1 + 3 / stimuli), stimuli)


def _cka_of_half(points: list[np.ndarray], method: str, rng: np.random.Generator) -> float:
    rows = rng.permutation(len(points[0]))[: len(points[0]) // 2]
    halves = [patterns.Patterns("a half", side[rows], "sqeuclidean") for side in points]
    return patterns.correlate(halves, method)[0, 1]


def _cka_over_pairs(points: list[np.ndarray], method: str, rng: np.random.Generator) -> np.ndarray:
    """The variance that resampling pairs would give: the sum of each pair's squared influence."""
    stimuli = len(points[0])
    rows = rng.permutation(stimuli)[:_SAMPLE]
    grams = []
    for x in points:
        gram = x[rows] @ x[rows].T
        if method == "cka_debiased":
            np.fill_diagonal(gram, 0)
            sums = gram.sum(axis=0) / (len(rows) - 2)
            gram += sums.sum() / (len(rows) - 1) - sums - sums[:, None]
            np.fill_diagonal(gram, 0)
        grams.append(gram / np.linalg.norm(gram))
    a, b = grams
    influence = np.triu(2 * a * b - np.vdot(a, b) * (a**2 + b**2), 1)
    return np.sum(influence**2) * (len(rows) / stimuli) ** 2
