"""Figures and tables of decoding and training, by (trained_on, split)."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from featjax.plots import charts, style
from featjax.studies.vision.networks import UNTRAINED

COLOURS = {"shape": style.COLOURS[0], "texture": style.COLOURS[1], "color": style.COLOURS[2]}
TRAINING_CAPTION = "Each split's training. The network that is decoded is the one at the dot."


def entitle(figure: Figure, data: xr.Dataset) -> None:
    values = {**data.attrs, "architecture": style.literal(data.attrs["architecture"], 40)}
    title = "{architecture} on {dataset} at {image_size} px, {scaling} activations"
    figure.suptitle(title.format(**values), fontsize=9.5)


def _places(data: xr.Dataset) -> tuple[np.ndarray, float]:
    """Each bar's centre, (feature, layer), and its width."""
    count = data.sizes["feature"]
    offsets = (np.arange(count)[:, None] - (count - 1) / 2) * 0.8 / count
    return np.arange(data.sizes["layer"]) + offsets, 0.8 / count


def bars(
    data: xr.Dataset, panels: dict[str, xr.DataArray], change: bool = False
) -> tuple[Figure, Any]:
    """A panel for each array of accuracies, or of their `change` from the untrained network."""
    figure, (axes,) = style.panels(1, len(panels), (max(2.1, 4.4 / len(panels)), 2.4), sharey=True)
    places, width = _places(data)
    for panel, (title, accuracy) in zip(axes, panels.items(), strict=True):
        keys = [
            charts.bars(
                panel,
                centres,
                charts.intervals(accuracy.sel(feature=feature), "split"),
                width=width,
                color=COLOURS[feature],
                label=feature,
            )
            for centres, feature in zip(places, data.feature.values, strict=True)
        ]
        level = (0, UNTRAINED) if change else (1 / data.attrs["classes"], "chance")
        keys.append(charts.baseline(panel, *level))
        panel.set_xticks(range(data.sizes["layer"]), map(style.literal, data.layer.values))
        panel.set(title=title, ylim=(-1, 1) if change else (0, 1.02))
    axes[0].set_ylabel("change in accuracy" if change else "decoding accuracy")
    charts.legend(figure, keys)
    return figure, axes


def decoding(data: xr.Dataset) -> Figure:
    accuracy = data.accuracy.sel(scaling=data.attrs["scaling"])
    figure, axes = bars(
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
    entitle(figure, data)
    return figure


def training(data: xr.Dataset) -> Figure:
    targets = data.trained_on.values[1:]
    figure, (axes,) = style.panels(
        1, len(targets), (max(2.4, 4.4 / len(targets)), 2.2), sharey=True
    )
    for panel, target in zip(axes, targets, strict=True):
        own = data.sel(trained_on=target).transpose("epoch", ...)
        val, colour = own.val_accuracy.values, style.COLOURS[3]
        keys = [
            panel.plot(data.epoch, own.train_accuracy, color="#aaa", label="training")[0],
            panel.plot(data.epoch, val, color=colour, label="validation")[0],
            charts.baseline(panel, 1 / data.attrs["classes"], "chance"),
        ]
        best = np.nan_to_num(val).argmax(axis=0)
        panel.plot(best + 1, val[best, range(len(best))], "o", color=colour, markersize=4)
        panel.set(title=f"trained on {target}", xlabel="epoch", ylim=(0, 1.03))
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    axes[0].set_ylabel("accuracy")
    charts.legend(figure, keys)
    return figure


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    """How well each trained network does its own task."""
    if "val_accuracy_by_held_out" not in data:  # A run of version 0.1.
        return {}
    new = data.val_accuracy_by_held_out.to_dataset("feature")
    columns = new.rename({name: f"new {name}" for name in new}).assign(
        all=data.val_accuracy.max("epoch")
    )
    rows = (
        columns.reset_coords(drop=True).to_dataframe().dropna(how="all").dropna(how="all", axis=1)
    )
    rows = rows.map(lambda x: "" if np.isnan(x) else f"{100 * x:.0f}").reset_index()
    heading = "Validation accuracy in %, by which feature alone has a value that training lacks"
    return {heading: rows} if len(rows) else {}
