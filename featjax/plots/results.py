"""The figure of what `probe` found."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from featjax.base import checks
from featjax.plots import style

_MOST_LABELS = 26


def by_layer(data: xr.Dataset) -> Figure:
    """Decodability, reliance and similarity through the layers, beside the untrained model's."""
    if "similarity" not in checks.instance("data", data, xr.Dataset, "a Dataset from probe"):
        raise checks.InputError("data must be a Dataset from featjax.probe.")
    labelled = "feature" in data.dims
    control = "untrained_similarity" in data
    with style.house_style():
        columns = 1 + (labelled or control) + ("reliance" in data)
        figure, axes = style.panels(1 + labelled, columns, (4.6, 3.4))
        panels = iter(axes.flat)
        if labelled:
            _features(ax := next(panels), data, "held_out_accuracy")
            ax.set(
                title="Decodability, with the range over splits\n(dotted: the commonest class)",
                ylabel="held-out accuracy",
                ylim=(0, 1.02),
            )
            for level, colour in zip(data.majority.values, style.COLOURS, strict=False):
                ax.axhline(level, color=colour, linestyle=":", linewidth=0.8)
            figure.legend(loc="outside upper center", ncols=min(data.sizes["feature"] + 1, 5))
            if "reliance" in data:
                _features(ax := next(panels), data.drop_vars("tested"), "reliance")
                title = "Reliance of a readout, where the features conflict\n(dotted: chance)"
                ax.set(title=title, ylabel="share of answers", ylim=(-0.02, 1.02))
                for chance, colour in zip(
                    _mean(data.reliance_chance).T, style.COLOURS, strict=False
                ):
                    ax.plot(chance, color=colour, linestyle=":", linewidth=0.8)
            _features(ax := next(panels), data, "feature_similarity")
            ax.set(title="How much each feature shapes the geometry", ylabel="RSA with the feature")
        ax = next(panels)
        figure.colorbar(ax.imshow(data.similarity, vmin=0, vmax=1, aspect="auto"), label="RSA")
        ax.set_title("Between layers")
        _name(ax, data, "xy")
        if control:
            ax = next(panels)
            ax.plot(data.similarity_to_untrained.values, "ko-", markersize=3)
            low = min(data.similarity_to_untrained.min().item(), 0)
            ax.set(title="Each layer against its untrained self", ylabel="RSA", ylim=(low, 1.02))
            _name(ax, data, "x")
        for ax in panels:
            ax.remove()
    return figure


def _features(ax: Axes, data: xr.Dataset, name: str) -> None:
    """Means over the splits, with their range."""
    places = np.arange(data.sizes["layer"])
    for i, feature in enumerate(data.feature.values):
        of_feature = data.sel(feature=feature)
        colour = style.COLOURS[i % len(style.COLOURS)]
        values = np.atleast_2d(of_feature[name])
        ax.plot(
            _mean(of_feature[name]), "o-", color=colour, markersize=3, label=style.literal(feature)
        )
        ax.fill_between(
            places,
            np.fmin.reduce(values),
            np.fmax.reduce(values),
            color=colour,
            alpha=0.15,
            linewidth=0,
        )
        if f"untrained_{name}" in of_feature:
            ax.plot(_mean(of_feature[f"untrained_{name}"]), "--", color=colour, linewidth=1)
    if f"untrained_{name}" in data:
        ax.plot([], [], "k--", linewidth=1, label="untrained")
    _name(ax, data, "x")


def _mean(values: xr.DataArray) -> np.ndarray:
    """The mean over any splits, each weighted by the number of images that it tests."""
    if "split" not in values.dims:
        return values.values
    sizes = values.coords.get("tested", xr.ones_like(values.split))
    return values.weighted(sizes).mean("split").values


def _name(ax: Axes, data: xr.Dataset, sides: str) -> None:
    places = range(0, data.sizes["layer"], -(-data.sizes["layer"] // _MOST_LABELS))
    names = [str(name) for name in data.layer.values[places]]
    names = [style.literal(x if len(x) <= 20 else f"…{x[-19:]}") for x in names]
    ax.set_xticks(places, names, rotation=60, ha="right", rotation_mode="anchor", fontsize=7)
    if "y" in sides:
        ax.set_yticks(places, names, fontsize=7)
