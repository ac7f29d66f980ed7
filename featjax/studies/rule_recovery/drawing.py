"""Calibration, the region's size by design, and where named rules and other families land."""

import numpy as np
import xarray as xr
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from featjax.plots import charts, style
from featjax.plots.rule_maps import RuleMap
from featjax.rules.linear.inference.inferring import LEVEL
from featjax.studies.rule_recovery.compute import NAMED
from featjax.studies.rule_recovery.experimenter import Design
from featjax.studies.rule_recovery.verdicts import varying

CAPTIONS = {
    "designs": (
        "What each change to the usual design does. Top: the 90% region's share of the rules, as "
        "the median and quartiles over trials. Bottom: how often it holds the true rule. The grey "
        "band is 85% to 95%."
    ),
    "calibration": (
        "Left: how often a region of each probability holds the true rule, under the usual design. "
        "A region is made of whole cells, so a small one holds more than it says. Right: how often "
        "data are flagged as fitting no rule."
    ),
    "named": (
        "Rules that cannot be told apart: how often each cell is in the 90% region of a learner of "
        "the marked rule, under the usual design."
    ),
    "families": (
        "The same for learners of other families, among those that were not flagged. Backprop and "
        "contrastive Hebbian learning are in the space, and are the controls."
    ),
}
_LABELS = {
    "noise": "noise, as a share of the signal's SD",
    "times": "times",
    "subjects": "subjects",
}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    drawn = {"designs": _designs(data), "calibration": _calibration(data)}
    drawn["named"] = _maps(data.named_plausible, data.named_flagged, "rule")
    if "family" in data.dims:
        drawn["families"] = _maps(data.families_plausible, data.families_flagged, "family")
    return drawn


def _designs(data: xr.Dataset) -> Figure:
    figure, axes = style.panels(2, 3, (2.7, 2.1), sharex="col", sharey="row")
    for (top, bottom), key in zip(axes.T, Design._fields, strict=True):
        own, keys = varying(data, key), []
        for recorded, colour in zip(data.recorded.values, style.COLOURS, strict=False):
            one, line = own.sel(recorded=recorded), {"color": colour, "marker": "o", "ms": 3}
            low, middle, high = 100 * one.region.quantile([0.25, 0.5, 0.75], "trial")
            keys += top.plot(own[key], middle, label=recorded, **line)
            top.fill_between(own[key], low, high, color=colour, alpha=0.15, linewidth=0)
            bottom.plot(own[key], 100 * (one.level < LEVEL).mean("trial"), **line)
        bottom.axhspan(85, 95, color="#eee", zorder=0)
        top.set(xscale="log", yscale="log")
        top.set_yticks(*[[0.3, 1, 3, 10, 30, 100]] * 2)
        bottom.set_xticks(own[key].values, [f"{x:g}" for x in own[key].values])
        bottom.set_xlabel(_LABELS[key])
        top.minorticks_off()
    axes[0, 0].set_ylabel("90% region, % of rules")
    axes[1, 0].set(ylabel="holds the truth, %", ylim=(min(axes[1, 0].get_ylim()[0], 60), 101))
    charts.legend(figure, keys)
    return figure


def _calibration(data: xr.Dataset) -> Figure:
    figure, ((left, right),) = style.panels(1, 2, (3.9, 2.9))
    usual, levels = data.isel(design=0), np.linspace(0.01, 1, 100)
    left.plot([0, 1], [0, 1], color="#999", linewidth=0.8)
    for recorded in data.recorded.values:
        held = usual.level.sel(recorded=recorded).values[:, None] < levels
        left.plot(levels, held.mean(axis=0), label=recorded)
    left.set(xlabel="the region's probability", ylabel="share that holds the truth")
    left.legend()
    names = [*(f"members, from {x}" for x in data.recorded.values), *data.control.values]
    shares = [*usual.flagged.mean("trial").values, *data.control_flagged.mean("trial").values]
    colours = [style.COLOURS[0]] * data.sizes["recorded"] + ["#999"] * data.sizes["control"]
    right.bar_label(right.barh(names, shares, color=colours), fmt="{:.0%}", padding=2, fontsize=8)
    right.set(xlabel="share flagged", xlim=(0, 1.15))
    right.invert_yaxis()
    return figure


def _maps(plausible: xr.DataArray, flagged: xr.DataArray, dim: str) -> Figure:
    names, shown = plausible[dim].values.tolist(), ("error", "RDMs")
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    figure, axes = style.panels(len(shown) * rows, columns, (3.3, 2.4))
    blank = xr.zeros_like(plausible.isel({dim: 0, "recorded": 0}))
    for block, recorded in zip(np.split(axes, len(shown)), shown, strict=True):
        for ax, name in zip(block.flat, names, strict=False):
            cell = {dim: name, "recorded": recorded}
            plane = RuleMap(blank, None, [(name, *NAMED[name])] if dim == "rule" else [])
            share = plausible.sel(cell).where(~flagged.sel(cell)).mean("seed")
            title = f"{name}, from {recorded}\n{flagged.sel(cell).mean().item():.0%} flagged"
            plane.draw(
                ax, share.transpose("eta", "gamma").values, title, "", Normalize(0, 1), "Blues"
            )
        for ax in block.flat[len(names) :]:
            ax.remove()
    return figure
