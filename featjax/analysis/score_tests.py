"""From models' scores to `evaluate`'s table: intervals, tests and their corrections."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from featjax.analysis import clusters, uncertainty
from featjax.analysis.resampling import Sampling, Scores
from featjax.analysis.uncertainty import Estimate

MOST_PAIRED = 200
_CONTROL = "untrained"
_TESTS = ("p_zero", "p_ceiling", "p_chance", "p_untrained", "p_unique")
# What a cluster test needs is kept under the name of its p, with these endings, until it is made.
_SCORES = ":scores"
_SHIFTS = ":shifts"
Results = dict[str, ArrayLike]
# The dimensions that results have after the models' own.
_LAST_DIMS = {
    **{name: ["subject"] for name in ("score", "chance", "unique_score")},
    "response_score": ["subject", "response"],
}
_OF_PAIRS = ("difference", "p_uncorrected")
_OF_THE_DATA = ("ceiling_lower", "ceiling_upper", "reliability", "total_variance")


class Tests(NamedTuple):
    """How some models are tested, in one cell of the data's axes.

    Attributes:
      rows: each model's row in the stack of RDMs, by the models' own axes; -1 where it has none.
      paired: whether every two models are compared.
      for_clusters: whether to keep what a cluster test needs.
    """

    rows: xr.DataArray
    sampling: Sampling
    paired: bool
    for_clusters: bool

    def above_zero(self, name: str, scores: Scores, estimate: Estimate | None = None) -> Results:
        estimate = estimate or self.sampling.estimate(scores)
        return {name: estimate.p_above_zero()} | self._kept(name, scores)

    def _kept(self, name: str, scores: Scores) -> Results:
        if not self.for_clusters:
            return {}
        if self.sampling.over == "subjects":
            return {name + _SCORES: scores.values}
        return {name + _SCORES: scores.values, name + _SHIFTS: self.sampling.shifts(scores)}

    def of_scores(self, scores: Scores) -> Results:
        estimate = self.sampling.estimate(scores)
        results: Results = {
            "score": scores.values,
            "mean_score": estimate.mean,
            "standard_error": estimate.error,
            "low": estimate.mean - estimate.margin(),
            "high": estimate.mean + estimate.margin(),
        }
        results |= self.above_zero("p_zero", scores, estimate)
        if "state" in self.rows.dims and _CONTROL in self.rows.state:
            results |= self._over_untrained(scores)
        return results | self._of_pairs(scores) if self.paired else results

    def _over_untrained(self, scores: Scores) -> Results:
        place = list(self.rows.state).index(_CONTROL)
        gains = scores.minus(scores.take(place, self.rows.get_axis_num("state")))
        gains.values[~gains.values.any(axis=-1)] = np.nan  # The control against itself.
        gain = self.sampling.estimate(gains)
        return {"over_untrained": gain.mean} | self.above_zero("p_untrained", gains, gain)

    def _of_pairs(self, scores: Scores) -> Results:
        by_other = []
        for other in range(len(scores.values)):
            gaps = scores.minus(scores.take(other, 0))
            gap = self.sampling.estimate(gaps)
            p = gap.p_two_sided()
            p[other] = np.nan
            tested: Results = {"difference": gap.mean, "p_uncorrected": p}
            by_other.append(tested | self._kept("p_uncorrected", gaps))
        return {
            name: np.array([pair_results[name] for pair_results in by_other])
            for name in by_other[0]
        }


def _first_dims(name: str) -> list[str]:
    return ["other_model"] if name.startswith(_OF_PAIRS) else []


def _last_dims(name: str, reweighted: str | None) -> list[str]:
    if name.endswith((_SCORES, _SHIFTS)):
        return ["subject" if name.endswith(_SCORES) else "<resample>"]
    return [str(reweighted)] if name == "weights" else _LAST_DIMS.get(name, [])


def joined(blocks: list[Results], axis: int) -> Results:
    """The results of blocks of models, along that one of the models' axes."""
    return {
        name: first
        if name in _OF_THE_DATA
        else np.concatenate([block[name] for block in blocks], axis + len(_first_dims(name)))
        for name, first in blocks[0].items()
    }


def table_of(
    cells: list[Results], outer: xr.DataArray, inner: list[str], reweighted: str | None
) -> xr.Dataset:
    """Joins the cells' results into a Dataset.

    `outer` has the data's own axes, and `inner` the models'.
    """
    variables = {}
    for name, first in cells[0].items():
        inner_dims = [*_first_dims(name), *inner, *_last_dims(name, reweighted)]
        dims = [*outer.dims, *([] if name in _OF_THE_DATA else inner_dims)]
        values = np.reshape([cell[name] for cell in cells], (*outer.shape, *np.shape(first)))
        variables[name] = dims, values
    return xr.Dataset(variables)


def with_corrections(
    table: xr.Dataset, correction: str, time: str | None, flips: int, seed: int
) -> xr.Dataset:
    """Each kind of test is corrected over all its cells."""

    def corrected(tests: xr.Dataset, name: str, sides: int) -> xr.Variable:
        p = tests[name].variable
        # Subjects share the pools of their ceilings, so the signs of those gaps cannot be flipped.
        if name + _SCORES not in tests:
            method = correction.replace("cluster", "holm")
            return p.copy(data=uncertainty.corrected(p.values, method))
        labels = tests[time].values
        order = np.argsort(labels) if labels.dtype.kind in "iuf" else np.arange(len(labels))
        dims = [*(dim for dim in p.dims if dim != time), time]
        scores, shifts = (
            tests[key].transpose(*dims, ...).values[..., order, :] if key in tests else None
            for key in (name + _SCORES, name + _SHIFTS)
        )
        assert scores is not None
        p_values = clusters.cluster_p(scores, shifts, sides, flips, seed)[..., np.argsort(order)]
        return xr.Variable(dims, p_values).transpose(*p.dims).where(p.notnull())

    for name in filter(table.__contains__, _TESTS):
        table[f"{name}_corrected"] = corrected(table, name, 1)
    if "difference" in table:
        a, b = np.triu_indices(table.sizes["model"], 1)
        pairs = table.isel(other_model=xr.Variable("<pair>", a), model=xr.Variable("<pair>", b))
        p = table.p_uncorrected.transpose("other_model", "model", ...).copy()
        adjusted = corrected(pairs, "p_uncorrected", 2).transpose("<pair>", *p.dims[2:])
        p.values[a, b] = p.values[b, a] = adjusted.values
        table = table.assign(p_difference=p).assign_coords(other_model=table.model.values)
    return table.drop_vars([name for name in table if str(name).endswith((_SCORES, _SHIFTS))])
