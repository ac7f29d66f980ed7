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
# A sequence that has ended is drawn at its mean score on its last quarter, of at most so many
# trials.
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
        self._scores = scores
        self._people = self._sums(scores)

        lengths = np.repeat(trials.lengths, trials.lengths)
        by_sequence = pd.Series(lengths).groupby([condition, trials.sequence]).first()
        ended = by_sequence.groupby(level=0).quantile(_ENDED).to_numpy()
        self._informed = trials.position >= ended[condition]
        self._informed |= trials.reward is not None and study.rewards_by_accuracy is None
        columns = {"condition": condition, "point": point, "subject": trials.subject}
        columns |= {"sequence": trials.sequence, "position": trials.position}
        self._endings = _endings(pd.DataFrame(columns)[self._counted])

    def _sums(self, values: np.ndarray) -> Float[np.ndarray, "condition point subject"]:
        counted = self._counted
        sums = np.bincount(self._cell[counted], values[counted], np.prod(self._shape))
        return sums.reshape(self._shape).astype(float)

    def _drawn(self, scores: np.ndarray) -> uncertainty.Estimate:
        """The curves of these scores, in which each sequence that has ended stays at its last.

        Without those, a group would seem to get worse as its best learners finished.
        """
        sums = self._sums(scores)
        counts = self._counts.copy()
        last, later = self._endings
        if len(later):
            means = pd.Series(scores[last.index]).groupby(last.ending.to_numpy()).mean()
            cells = later.condition, later.point, later.subject
            np.add.at(sums, cells, later["size"] * later.ending.map(means))
            np.add.at(counts, cells, later["size"])
        return uncertainty.over_clusters(sums, counts)

    def of_learner(self, informed: np.ndarray, simulated: np.ndarray) -> LearnerCurves:
        """From each response's mean features: given the subject's earlier ones, and given none."""
        expected = np.where(self._informed[:, None], informed, simulated)
        scores = self._responses.score(expected, self._correct)
        sums = self._sums(scores)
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
        return LearnerCurves(self._drawn(scores).mean, misfit, verdict)

    def dataset(self, learners: dict[str, LearnerCurves]) -> xr.Dataset:
        people = self._drawn(self._scores)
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


def _endings(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The last trials of each sequence in each condition; and each point after those, with the
    `size` that a sequence has there. `ending` numbers them alike in both."""
    varied = rows.point.nunique() > 1 and rows.position.nunique() > 1
    if not varied or rows.point.corr(rows.position) < 0.5:  # The points do not run along time.
        return rows[:0], rows[:0]
    rows = rows.assign(ending=rows.groupby(["condition", "sequence"]).ngroup())
    by_ending = rows.groupby("ending")
    kept = np.minimum(by_ending.point.transform("size") / 4, _LAST_TRIALS)
    ends = by_ending[["condition", "subject", "point"]].max().rename(columns={"point": "last"})
    sizes = rows.groupby(["condition", "point", "ending"]).size()
    usual = sizes.groupby(["condition", "point"]).max().rename("size").reset_index()
    later = ends.reset_index().merge(usual).query("point > last")
    return rows[by_ending.cumcount(ascending=False) < kept], later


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
