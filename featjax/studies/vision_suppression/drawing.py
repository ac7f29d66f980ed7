"""Figures 1 to 3, A.1, A.2 and B.1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from featjax.report import plots, style
from featjax.studies.vision_suppression.compute import UNTRAINED

CAPTIONS = {
    "decoding": (
        "Each feature decoded from each layer (Figs. 2, 3, A.1 and A.2): the best validation "
        "accuracy, as means over splits with 95% intervals. Ticks mark the untrained network."
    ),
    "scaling": (
        "The untrained network, decoded from raw activations and after centring and scaling them. "
        "What scaling restores was lost only to the activations' small size."
    ),
    "training": "Each split's training. The network that is decoded is the one at the dot.",
    "examples": "Training images (Fig. 1).",
    "features": "Every value of every feature (Fig. B.1).",
}
_COLOURS = {"shape": style.COLOURS[0], "texture": style.COLOURS[1], "color": style.COLOURS[2]}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    drawn = {"decoding": _decoding(data)}
    untrained = data.accuracy.sel(trained_on=UNTRAINED)
    if untrained.notnull().any(["split", "layer", "feature"]).all():
        panels = {f"untrained, {name}": untrained.sel(scaling=name) for name in data.scaling.values}
        drawn["scaling"] = _bars(data, panels)[0]
    if data.sizes["trained_on"] > 1:
        drawn["training"] = _training(data)
    return drawn | {"examples": _examples(data), "features": _features(data)}


def _places(data: xr.Dataset) -> tuple[np.ndarray, float]:
    """Each bar's centre, (feature, layer), and its width."""
    count = data.sizes["feature"]
    offsets = (np.arange(count)[:, None] - (count - 1) / 2) * 0.8 / count
    return np.arange(data.sizes["layer"]) + offsets, 0.8 / count


def _bars(data: xr.Dataset, panels: dict[str, xr.DataArray]) -> tuple[Figure, Any]:
    figure, (axes,) = style.panels(1, len(panels), (max(2.1, 4.4 / len(panels)), 2.4), sharey=True)
    places, width = _places(data)
    for panel, (title, accuracy) in zip(axes, panels.items(), strict=True):
        keys = [
            plots.bars(
                panel,
                centres,
                plots.intervals(accuracy.sel(feature=feature), "split"),
                width=width,
                color=_COLOURS[feature],
                label=feature,
            )
            for centres, feature in zip(places, data.feature.values, strict=True)
        ]
        keys.append(plots.baseline(panel, 1 / data.attrs["classes"], "chance"))
        panel.set_xticks(range(data.sizes["layer"]), data.layer.values)
        panel.set(title=title, ylim=(0, 1.02))
    axes[0].set_ylabel("decoding accuracy")
    plots.legend(figure, keys)
    return figure, axes


def _decoding(data: xr.Dataset) -> Figure:
    accuracy = data.accuracy.sel(scaling=data.attrs["scaling"])
    figure, axes = _bars(
        data,
        {
            name if name == UNTRAINED else f"trained on {name}": accuracy.sel(trained_on=name)
            for name in data.trained_on.values
        },
    )
    before = accuracy.sel(trained_on=UNTRAINED).mean("split").transpose("feature", "layer").values
    places, width = _places(data)
    for panel in axes[1:]:
        ends = (places.ravel() + side * width / 2 for side in (-1, 1))
        panel.hlines(before.ravel(), *ends, color="#444", linewidth=1.1)
    title = "{architecture} on {dataset} at {image_size} px, {scaling} activations"
    figure.suptitle(title.format(**data.attrs), fontsize=9.5)
    return figure


def _training(data: xr.Dataset) -> Figure:
    targets = data.trained_on.values[1:]
    figure, (axes,) = style.panels(
        1, len(targets), (max(2.4, 4.4 / len(targets)), 2.2), sharey=True
    )
    for panel, target in zip(axes, targets, strict=True):
        own = data.sel(trained_on=target).transpose("epoch", ...)
        val, colour = own.val_accuracy.values, _COLOURS[target]
        keys = [
            panel.plot(data.epoch, own.train_accuracy, color="#aaa", label="training")[0],
            panel.plot(data.epoch, val, color=colour, label="validation (in colour)")[0],
            plots.baseline(panel, 1 / data.attrs["classes"], "chance"),
        ]
        best = np.nan_to_num(val).argmax(axis=0)
        panel.plot(best + 1, val[best, range(len(best))], "o", color=colour, markersize=4)
        panel.set(title=f"trained on {target}", xlabel="epoch", ylim=(0, 1.03))
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    axes[0].set_ylabel("accuracy")
    plots.legend(figure, keys)
    return figure


def _strip(axes: Axes, images: np.ndarray, names: Sequence[str]) -> None:
    """Images side by side in one panel, which lays out much faster than a panel for each."""
    framed = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=200)
    axes.imshow(np.hstack(list(framed)))
    axes.set_xticks((np.arange(len(images)) + 0.5) * framed.shape[2], names, fontsize=8)
    axes.set_yticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _examples(data: xr.Dataset) -> Figure:
    figure, ((axes,),) = style.panels(1, 1, (8.0, 1.4))
    _strip(axes, data.examples.values, ["\n".join(each) for each in data.example_labels.values.T])
    return figure


def _features(data: xr.Dataset) -> Figure:
    rows = [
        (feature, data.sel(feature=feature).isel(value=part))
        for feature in data.feature.values
        for part in np.array_split(range(data.sizes["value"]), -(-data.sizes["value"] // 13))
    ]
    figure, axes = style.panels(len(rows), 1, (1.05 * rows[0][1].sizes["value"], 1.2))
    for panel, (feature, row) in zip(axes[:, 0], rows, strict=True):
        _strip(panel, row.value_images.values, row.value_names.values.tolist())
        panel.set_ylabel(feature)
    return figure
