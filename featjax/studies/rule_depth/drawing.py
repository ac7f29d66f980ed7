"""Figures S10 and S11."""

from typing import Any

import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from featjax.report import style
from featjax.report.plots import legend
from featjax.studies.linear import null_plots, nulls, plots

CAPTIONS = {
    **null_plots.CAPTIONS,
    "curves": (
        "Error and mode strengths at each depth (Fig. S10), one line for each seed. The rule "
        "trains the settled output; the feedforward map, which the paper draws, need not fit."
    ),
    "similarity": (
        "Each layer's item-by-item similarity in the free phase over time (Fig. S11), for the "
        "first seed."
    ),
}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {
        "curves": _curves(data),
        "similarity": _similarity(data),
        **null_plots.figures(data, data, nulls.HALLMARKS),
    }


def _title(network: xr.Dataset) -> str:
    return f"{network.network.item()}: hidden = {network.hidden.item()}"


def _curves(data: xr.Dataset) -> Figure:
    figure, axes = style.panels(3, 2, (3.8, 1.9), sharex=True, sharey="row")
    orange: dict[str, Any] = {"color": "#D55E00", "linewidth": 0.8}
    for (error, settled, feedforward), name in zip(axes.T, data.network.values, strict=True):
        network = data.sel(network=name)
        plots.error_curves(error, network.feedforward_error, **orange)
        plots.error_curves(error, network.error, linewidth=0.8)
        error.set_title(_title(network))
        plots.level_curves(settled, network.level_strength, linewidth=0.8)
        plots.level_curves(feedforward, network.feedforward_level_strength, linewidth=0.8)
        for panel in (settled, feedforward):
            plots.limit_strength(panel, data)
        plots.epoch_axis(feedforward, data.attrs["epochs"])
    labels = "summed squared error", "settled mode strength", "feedforward mode strength"
    for panel, label in zip(axes[:, 0], labels, strict=True):
        panel.set_ylabel(label)
    keys = [Line2D([], [], color="k"), Line2D([], [], color=orange["color"])]
    axes[0, 1].legend(keys, ["settled", "feedforward"], loc="upper right")
    legend(figure, plots.level_handles(data))
    return figure


def _similarity(data: xr.Dataset) -> Figure:
    depths = [hidden.count(",") + 2 for hidden in data.hidden.values]
    figure, axes = style.panels(2, 1, (7.6, 0.42 * sum(depths) + 0.4), height_ratios=depths)
    for panel, name, depth in zip(axes[:, 0], data.network.values, depths, strict=True):
        network = data.sel(network=name).isel(seed=0)
        rows = [*(f"hidden {i}" for i in range(1, depth)), "output"]
        image = plots.mosaic(panel, network.similarity.values[:depth], rows, data.snapshot.values)
        panel.set_title(_title(network))
    plots.mosaic_bar(figure, image, axes, "similarity")
    return figure
