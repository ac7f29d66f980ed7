"""All families against all measures, and each part's own figure."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from featjax.plots import charts, style
from featjax.studies.families import BACKPROP, FROZEN
from featjax.studies.rule_families import song
from featjax.studies.rule_families.verdicts import change_if_learned

CAPTIONS = {
    "families": (
        "Every family on every measure: means over seeds or splits, with 95% intervals. The blue "
        "line is backprop, and the grey row is the control, which trains only its last layer and "
        "on the tree starts from large weights. Binary Features are at the training accuracy of "
        "whichever of the family and backprop fits worse; × is the untrained network. A missing "
        "point diverged, did not learn or was not run. In the tables, 'unsettled' is the share of "
        "its first speed that a settling rule had left; above 0.05 it is short of its equilibrium."
    ),
    "song": (
        "Song et al. (2024), Fig. 3. Left: one update towards (0, 1) should leave output 2 "
        "alone. Right: target alignment against depth, with 95% intervals. Rings are published."
    ),
    "curves": "Each family's learning (black, a line for each seed) beside backprop's mean (blue).",
    "suppression": (
        "Each feature decoded from the convnet's last hidden layer, on held-out classes, before "
        "and after it learns the target. Means over splits, with 95% intervals."
    ),
}
_BLUE, _GREY = style.COLOURS[0], "#999"


def figures(data: xr.Dataset) -> dict[str, Figure]:
    drawn = {"families": _families(data), "song": _song(data), "curves": _curves(data)}
    return drawn | {"suppression": _suppression(data)}


def _families(data: xr.Dataset) -> Figure:
    tau, names = data.tree_time_constant, data.family.values.tolist()
    names += [name for name in data.vision_family.values.tolist() if name not in names]
    change = change_if_learned(data).rename(vision_family="family")
    untrained = [x for x in data.vision_feature.values if x != data.attrs["vision_target"]]
    measures = {
        "Digits\ntest accuracy": data.digits_accuracy.isel(digits_step=-1),
        "Digits\nangle to the gradient (°)": data.digits_update_angle,
        "Digits\ntarget alignment": data.digits_target_alignment,
        "Tree\nlag / τ": data.tree_lag / tau,
        "Tree\nflat stages": data.tree_stages,
        "Tree\nillusion / τ": data.tree_illusion / tau,
        "Binary Features\nfinal training accuracy": data.binary_final_accuracy,
        "Binary Features\nreliance on easy, less backprop's": data.binary_reliance
        - data.binary_reference_reliance,
        "Binary Features\ndecodability of easy, less backprop's": data.binary_decodability
        - data.binary_reference_decodability,
        "Binary Features\nRSA with backprop": data.binary_similarity,
        **{f"Trifeature\nchange in {x}": change.sel(vision_feature=x) for x in untrained},
    }
    figure, axes = style.panels(3, 4, (2.75, 0.2 * len(names) + 0.8), sharey=True)
    for ax, (title, values) in zip(axes.flat, measures.items(), strict=True):
        (over,) = (str(dim) for dim in values.dims if dim != "family")
        mean, low, high = charts.intervals(values.reindex(family=names), over)
        colours = [{BACKPROP: _BLUE, FROZEN: _GREY}.get(name, "k") for name in names]
        ax.hlines(range(len(names)), low, high, colours)
        ax.scatter(mean, range(len(names)), 16, colours, zorder=3)
        ax.axvline(mean[names.index(BACKPROP)], color=_BLUE, linewidth=0.7, zorder=0)
        ax.grid(axis="y", color="#eee")
        ax.set_title(title, fontsize=9)
        ax.locator_params("x", nbins=5)
    before = data.binary_untrained_similarity.mean("binary_seed")
    axes[2, 1].plot(before, range(len(before)), "x", color=_GREY, markersize=4)
    axes[0, 0].set_yticks(range(len(names)), names)
    axes[0, 0].set_ylim(len(names) - 0.5, -0.5)
    return figure


def _song(data: xr.Dataset) -> Figure:
    figure, ((left, right),) = style.panels(1, 2, (3.6, 2.8))
    ring: dict[str, Any] = {"marker": "o", "mfc": "none", "ms": 9, "ls": "", "color": "k"}
    for rule, colour in zip(song.RULES, style.COLOURS, strict=False):
        left.plot(
            *np.c_[[1, 1], data.song_output.loc[rule]], "-o", color=colour, markevery=[1], ms=4
        )
        left.plot(*song.PUBLISHED_OUTPUT[rule], **ring | {"color": colour})
        own = data.song_alignment.loc[rule]
        charts.mean_curve(
            right, own, "song_depth", "song_seed", color=colour, marker="o", ms=4, label=rule
        )
        published = song.PUBLISHED_ALIGNMENT.loc[rule]
        right.plot(published.song_depth, published, **ring | {"color": colour})
    left.plot([1, 0], [1, 1], ":", color=_GREY)
    left.plot(0, 1, "k*")
    left.annotate("target", (0.03, 1.01))
    left.set(xlabel="output 1", ylabel="output 2", ylim=(0.72, 1.08), title="Interference")
    right.set(xlabel="layers", ylabel="target alignment", ylim=(0, 1.05), title="Depth")
    charts.legend(
        figure, [*right.get_legend_handles_labels()[0], Line2D([], [], label="published", **ring)]
    )
    return figure


def _curves(data: xr.Dataset) -> Figure:
    names = data.family.values.tolist()
    columns = -(-len(names) // 2) if len(names) > 6 else len(names)
    half = -(-len(names) // columns)
    figure, axes = style.panels(2 * half, columns, (1.95, 1.55), sharey="row")
    parts = {"digits: test accuracy": data.digits_accuracy, "tree: error": data.tree_error}
    for block, (label, values) in zip(np.vsplit(axes, 2), parts.items(), strict=True):
        steps, usual = values[values.dims[-1]], values.loc[BACKPROP].mean(values.dims[1])
        for ax, name in zip(block.flat, names, strict=False):
            ax.plot(steps, usual, color=_BLUE, linewidth=1)
            ax.plot(steps, values.loc[name][:10].T, "k", linewidth=0.6, alpha=0.6)
            ax.set(title=name, xlabel="step", ylim=(0.6, 1) if "digits" in label else (0, 35))
            ax.locator_params("x", nbins=3)
        for ax in block[:, 0]:
            ax.set_ylabel(label)
        for ax in block.flat[len(names) :]:
            ax.remove()
    return figure


def _suppression(data: xr.Dataset) -> Figure:
    names = data.vision_family.values.tolist()
    before = data.vision_untrained[:1].assign_coords(vision_family=["untrained"])
    values = xr.concat([before, data.vision_decodability], "vision_family")
    figure, ((ax,),) = style.panels(1, 1, (6.4, 2.6))
    kinds = dict(zip(["untrained", *names], [_GREY, *style.COLOURS * 2], strict=False))
    features = [
        x + " (target)" * (x == data.attrs["vision_target"]) for x in data.vision_feature.values
    ]
    charts.grouped_bars(
        ax,
        charts.intervals(values.transpose("vision_feature", ...), "vision_split"),
        features,
        kinds,
    )
    ax.axhline(1 / 7, color="#777", linestyle="--", linewidth=0.9)
    ax.set_ylabel("decoding accuracy")
    return figure
