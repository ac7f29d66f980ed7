"""Figures 6, A.9 and A.10."""

from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from featjax.plots import charts, style

CAPTIONS = {
    "tradeoff": (
        "Reliance on each feature, and decoding from the last hidden layer (Fig. 6). Reliance is "
        "how often the answer follows a feature when the two are independent. Lines are means "
        "over seeds, with 95% intervals; dots are seeds. An easy input is off 75% of the time, so "
        "guessing reaches that."
    ),
    "dynamics": "The same measures during training, at one easy predictivity (Fig. A.9).",
    "nonlinear": "Decoding the hard feature from more items, with a hidden layer (Fig. A.10).",
}
_COLOURS = {"easy": style.COLOURS[2], "hard": style.COLOURS[3]}
_LINES = {"paper": "-", "converged": ":"}
_FEATURE_KEYS = {f"{name} feature": {"color": colour} for name, colour in _COLOURS.items()}
_DECODER_KEYS = {
    "the paper's decoder": {"color": "k", "linestyle": _LINES["paper"]},
    "converged decoder": {"color": "k", "linestyle": _LINES["converged"]},
}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {"tradeoff": _tradeoff(data), "dynamics": _dynamics(data), "nonlinear": _nonlinear(data)}


def _keys(figure: Figure, keys: dict[str, Any]) -> None:
    charts.legend(figure, [Line2D([], [], label=label, **line) for label, line in keys.items()])


def _both_decoders(ax: Axes, values: xr.DataArray, along: str, colour: str) -> None:
    for decoder, line in _LINES.items():
        own = values.sel(decoder=decoder)
        charts.mean_curve(ax, own, along, "seed", color=colour, linestyle=line)


def _measures(reliance: xr.DataArray, decodability: xr.DataArray, along: str) -> tuple[Figure, Any]:
    figure, (axes,) = style.panels(1, 3, (2.7, 2.5), sharex=True, sharey=True)
    for feature, colour in _COLOURS.items():
        charts.mean_curve(axes[0], reliance.sel(feature=feature), along, "seed", color=colour)
        _both_decoders(axes[1], decodability.sel(target=feature), along, colour)
        _both_decoders(axes[2], decodability.sel(target=f"{feature} input"), along, colour)
    titles = "Reliance on the feature", "Decoding the feature", "Decoding one of its inputs"
    for panel, title in zip(axes, titles, strict=True):
        panel.set(title=title, ylim=(0.35, 1.02))
        charts.baseline(panel, 0.5, "chance")
    axes[0].set_ylabel("accuracy")
    _keys(figure, _FEATURE_KEYS | _DECODER_KEYS | {"chance": {"color": "#777", "linestyle": "--"}})
    return figure, axes


def _tradeoff(data: xr.Dataset) -> Figure:
    figure, axes = _measures(data.reliance, data.decodability, "easy")
    for feature, colour in _COLOURS.items():
        seeds = data.reliance.sel(feature=feature).values[:, :32]
        axes[0].plot(data.easy, seeds, ".", color=colour, markersize=3, alpha=0.6)
    for panel in axes:
        panel.axvline(data.attrs["hard"], color=_COLOURS["hard"], linewidth=0.6, zorder=0)
    axes[1].set_xlabel(
        f"predictivity of the easy feature (the hard one's is {data.attrs['hard']:g})"
    )
    return figure


def _dynamics(data: xr.Dataset) -> Figure:
    figure, axes = _measures(data.dynamics_reliance, data.dynamics_decodability, "step")
    predictivities = f"easy {data.attrs['dynamics_easy']:g}, hard {data.attrs['hard']:g}"
    axes[1].set_xlabel(f"training step (predictivities: {predictivities})")
    axes[1].locator_params("x", nbins=4)
    return figure


def _nonlinear(data: xr.Dataset) -> Figure:
    figure, (axes,) = style.panels(1, 2, (3.2, 2.5))
    linear, nonlinear = (data.hard_decodability.sel(form=form) for form in ("linear", "nonlinear"))
    _both_decoders(axes[0], nonlinear, "easy", _COLOURS["hard"])
    _both_decoders(axes[1], nonlinear - linear, "easy", _COLOURS["hard"])
    axes[0].set(
        title="Nonlinear decoding of the hard feature", ylabel="accuracy", ylim=(0.35, 1.02)
    )
    axes[1].set(title="Advantage over a linear decoder", ylabel="difference in accuracy")
    for panel, level in zip(axes, (0.5, 0), strict=True):
        charts.baseline(panel, level, "")
        panel.set_xlabel("predictivity of the easy feature")
    _keys(figure, _DECODER_KEYS)
    return figure
