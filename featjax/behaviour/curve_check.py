"""Whether a learner's simulated curves are the subjects' own. The best learner may still be bad."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Float

from featjax.analysis import uncertainty
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.behaviour.accuracy import standard_of
from featjax.behaviour.study import Study
from featjax.datasets import Trials
from featjax.datasets.trial_order import numbered
from featjax.datasets.trials import Columns

_BINS = 8
_MOST_POINTS = 32
_MOST_CONDITIONS = 24
# A gap this small is no misfit, since the fit's own caution leaves the true learner that far off.
TOLERANCE = 0.03
# A learner fits only if every gap is surely within this.
MARGIN = 0.1
# Once this share of a condition's sequences has ended, those that go on are no fair sample.
_ENDED = 0.05
# A sequence that has ended is drawn at its mean score on so many last trials.
_LAST_TRIALS = 16


class LearnerCurves(NamedTuple):
    """A learner's mean score at each point, whether it surely differs there, and its verdict."""

    simulated: Float[np.ndarray, "condition point"]
    misfit: Bool[np.ndarray, "condition point"]
    verdict: str


class CurveCheck:
    """The subjects' curves, with a line for each condition of `by` and points `along` a column.

    Where training stopped at a criterion, only the slow learners reach the later trials. A learner
    is there compared by its predictions from each subject's earlier responses, which allow for
    that. So it is everywhere if what another choice would have earned is unknown.
    """

    def __init__(self, study: Study, by: Columns, along: str | None) -> None:
        trials = study.trials
        self._responses = study.responses
        self._correct, self._measure = standard_of(study)
        headings = [trials.table.heading("by", x) for x in checks.several(by)]
        checks.distinct("by", headings)
        condition, conditions = numbered(trials.table, headings)
        if len(conditions) > _MOST_CONDITIONS:
            raise InputError(
                f"by gives {len(conditions):,} conditions. The limit is {_MOST_CONDITIONS}."
            )
        along = None if along is None else trials.table.heading("along", along)
        for role in "response", "reward":
            for heading in {*headings, along}.intersection(trials.roles[role]):
                raise InputError(f"{heading!r} is the {role}, so the curves cannot be split by it.")
        point, points = _points(trials, along)
        self._coords = {"condition": conditions if headings else ["all"], "point": points}
        self._names = {"by": ", ".join(headings), "along": along or "trial"}
        self._shape = len(conditions), len(points), len(trials.subjects)
        features = self._responses.features(np.nan_to_num(trials.response))
        scores = self._responses.score(features, self._correct)
        self._counted = ~np.isnan(trials.response + scores)
        self._cell = np.ravel_multi_index((condition, point, trials.subject), self._shape)
        self._counts = self._sums(np.ones(len(trials)))
        self._people = self._sums(scores)

        lengths = np.repeat(trials.lengths, trials.lengths)
        by_sequence = pd.Series(lengths).groupby([condition, trials.sequence]).first()
        ended = by_sequence.groupby(level=0).quantile(_ENDED).to_numpy()
        self._informed = trials.position >= ended[condition]
        self._informed |= trials.reward is not None and study.rewards_by_accuracy is None
        self._carried, self._carried_counts = self._after_the_ends(trials, condition, point, scores)

    def _sums(self, values: np.ndarray) -> Float[np.ndarray, "condition point subject"]:
        counted = self._counted
        sums = np.bincount(self._cell[counted], values[counted], np.prod(self._shape))
        return sums.reshape(self._shape).astype(float)

    def _after_the_ends(
        self, trials: Trials, condition: np.ndarray, point: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sums and counts with which sequences that have ended stay in the curves as drawn.

        Without them, a group would seem to get worse as its best learners finished.
        """
        sums = np.zeros(self._shape)
        counts = np.zeros(self._shape)
        columns = {"condition": condition, "point": point, "sequence": trials.sequence}
        columns |= {"subject": trials.subject, "score": scores, "position": trials.position}
        rows = pd.DataFrame(columns)[self._counted]
        varied = rows.point.nunique() > 1 and rows.position.nunique() > 1
        if not varied or rows.point.corr(rows.position) < 0.5:  # The points do not run along time.
            return sums, counts
        keys = ["condition", "sequence"]
        ends = rows.groupby(keys).agg(last=("point", "max"), subject=("subject", "first"))
        ends["score"] = rows.groupby(keys).tail(_LAST_TRIALS).groupby(keys).score.mean()
        sizes = rows.groupby(["condition", "point", "sequence"]).size()
        usual = sizes.groupby(["condition", "point"]).max().rename("size").reset_index()
        later = ends.reset_index().merge(usual).query("point > last")
        cells = later.condition, later.point, later.subject
        np.add.at(sums, cells, later["size"] * later.score)
        np.add.at(counts, cells, later["size"])
        return sums, counts

    def _drawn(self, sums: np.ndarray) -> uncertainty.Estimate:
        return uncertainty.over_clusters(sums + self._carried, self._counts + self._carried_counts)

    def of_learner(self, informed: np.ndarray, simulated: np.ndarray) -> LearnerCurves:
        """From each response's mean features: given the subject's earlier ones, and given none."""
        expected = np.where(self._informed[:, None], informed, simulated)
        sums = self._sums(self._responses.score(expected, self._correct))
        # Both are averaged over trials, since how many a subject has may depend on their responses.
        gap = uncertainty.over_clusters(self._people - sums, self._counts)
        people = uncertainty.over_clusters(self._people, self._counts)
        # A learner that runs away in some sequences must not widen its own tolerance.
        error = np.minimum(gap.error, people.error)
        if self._responses.choices:
            # Subjects near the ceiling hardly differ, so their spread would understate the error.
            share = (people.mean + uncertainty.over_clusters(sums, self._counts).mean) / 2
            error = np.maximum(error, np.sqrt(share * (1 - share) / self._counts.sum(-1).clip(1)))
        tested = gap.freedom + 1 >= uncertainty.FEWEST_UNITS
        gap = gap._replace(mean=np.where(tested, np.abs(gap.mean), np.nan), error=error)

        beyond = 2 * gap._replace(mean=gap.mean - TOLERANCE).p_above_zero()
        misfit = uncertainty.corrected(beyond, "holm") < 0.05
        within = gap._replace(mean=MARGIN - gap.mean).p_above_zero() < 0.05
        # Where a few subjects go on after the rest, their trials are too few to decide anything.
        common = tested & (self._counts.sum(-1) >= self._counts.sum(-1).max(1, keepdims=True) / 4)
        doubtful = np.count_nonzero(gap.mean > gap.margin())
        fits = common.any() and within[common].all() and doubtful <= max(1, 0.1 * tested.sum())
        verdict = "misfits" if misfit.any() else "fits" if fits else "undecided"
        return LearnerCurves(self._drawn(sums).mean, misfit, verdict)

    def dataset(self, learners: dict[str, LearnerCurves]) -> xr.Dataset:
        people = self._drawn(self._people)
        dims = "condition", "point"
        subjects = np.count_nonzero(self._counts, axis=-1)
        margin = np.where(subjects >= uncertainty.FEWEST_UNITS, people.margin(), np.nan)
        simulated, misfit, verdict = zip(*learners.values(), strict=True)
        variables = {
            "people": (dims, people.mean),
            "low": (dims, np.clip(people.mean - margin, *self._responses.limits)),
            "high": (dims, np.clip(people.mean + margin, *self._responses.limits)),
            "subjects": (dims, subjects),
            "late": (dims, self._sums(self._informed).sum(axis=-1) > 0),
            "simulated": (("learner", *dims), np.array(simulated)),
            "misfit": (("learner", *dims), np.array(misfit)),
            "verdict": ("learner", list(verdict)),
        }
        least, most = self._responses.limits
        about = self._names | {"measure": self._measure, "least": least, "most": most}
        return xr.Dataset(variables, self._coords | {"learner": list(learners)}, about)


def _points(trials: Trials, along: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's point, and the points' labels. Many numbers are put in bins of equal counts, and
    names in the order in which they come."""
    if along is None:
        values = trials.position + 1.0
    else:
        point, names = numbered(trials.table, [along])
        if trials.table.share_of_numbers(along) < 1:
            if len(names) > _MOST_POINTS:
                raise InputError(
                    f"along has {len(names):,} different names. The limit is {_MOST_POINTS}."
                )
            order = np.argsort(np.bincount(point, trials.position) / np.bincount(point))
            return np.argsort(order)[point], np.array(names)[order]
        values = trials.table.numbers(along)
    distinct, point = np.unique(values, return_inverse=True)
    if len(distinct) <= (_MOST_POINTS if along else _BINS):
        return point, distinct
    edges = np.quantile(values, np.arange(1, _BINS) / _BINS)
    point = np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
    return point, np.bincount(point, values) / np.bincount(point)
