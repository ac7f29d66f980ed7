"""The score over the rule space, and beside its controls."""

import xarray as xr
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from featjax.plots import charts, style
from featjax.plots.rule_maps import RuleMap
from featjax.studies.rule_humans.verdicts import best_cell

CAPTIONS = {
    "held_out": (
        "Left: each model at the cell and stage that half of the raters and items chose, scored on "
        "the other halves, with 95% intervals over raters. Right: the mean score on all ratings of "
        "each rule at its best stage. Dots mark the rules that cannot be told from the best, by "
        "paired t-tests over raters with Holm's correction. A rule's RDM is its mean over seeds, "
        "and the other families may have fewer of those."
    ),
    "equal_epochs": "The mean score on all ratings, after equal numbers of epochs.",
    "equal_error": (
        "The same, once each network has removed an equal share of the error that the modes above "
        "the shuffled null account for."
    ),
}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    cell, named = best_cell(data), [("gradient descent", 0.0, 0.0)]
    named.append(("best on all ratings", cell.gamma.item(), cell.eta.item()))
    if "planted_gamma" in data.attrs:
        named.append(("the raters' rule", data.attrs["planted_gamma"], data.attrs["planted_eta"]))
    plane, split = RuleMap(data.diverged, None, named), data.attrs["equal_epochs"]
    mean = data.score.mean("rater").transpose("stage", "eta", "gamma")
    drawn = {
        "held_out": _held_out(data, plane, mean),
        "equal_epochs": _maps(data, plane, mean, slice(split)),
        "equal_error": _maps(data, plane, mean, slice(split, None)),
    }
    for figure in drawn.values() if "planted_gamma" in data.attrs else ():
        figure.suptitle("Simulated raters", fontsize=9.5)
    return drawn


def _held_out(data: xr.Dataset, plane: RuleMap, mean: xr.DataArray) -> Figure:
    figure, ((left, right),) = style.panels(1, 2, (4.8, 3.8))
    names = data.model.values.tolist()
    estimates = charts.intervals(data.held_out, "rater")
    colours = [style.COLOURS[0]] * 2 + ["#999"] * 2 + [style.COLOURS[1]] * (len(names) - 4)
    charts.bars(left, range(len(names)), estimates, color=colours, width=0.7)
    low, high = data.held_out_ceiling.mean("rater").values
    left.axhspan(low, high, color="#ccc", linewidth=0, zorder=0)
    left.text(len(names) - 0.6, high, "noise ceiling", ha="right", va="bottom", fontsize=8)
    left.use_sticky_edges = False
    left.margins(y=0.08)
    left.axhline(0, color="k", linewidth=0.6)
    left.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    left.set(title="On held-out raters and items", ylabel=data.attrs["method"])
    best = mean.max("stage")
    norm = Normalize(float(best.quantile(0.25)), float(best.max()))
    plane.draw(
        right, best.values, "At each rule's best stage", data.attrs["method"], norm, extend="min"
    )
    plane.dots(right, data.tied.transpose("eta", "gamma").values)
    plane.legend(figure, None)
    return figure


def _maps(data: xr.Dataset, plane: RuleMap, mean: xr.DataArray, stages: slice) -> Figure:
    norm, shown = Normalize(float(mean.quantile(0.15)), float(mean.max())), mean[stages]
    columns = min(len(shown), 3 if len(shown) in (5, 6) else 4)
    figure, axes = style.panels(-(-len(shown) // columns), columns, (3.3, 2.7))
    for ax, values in zip(axes.flat, shown, strict=False):
        plane.draw(ax, values.values, values.stage.item(), data.attrs["method"], norm, extend="min")
    for ax in axes.flat[len(shown) :]:
        ax.remove()
    plane.legend(figure, "never reached")
    return figure
