"""Figures 1 to 3, A.1, A.2 and B.1."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from featjax.report import style
from featjax.studies.vision import plots
from featjax.studies.vision.setup import UNTRAINED

CAPTIONS = {
    "decoding": (
        "Each feature decoded from each layer (Figs. 2, 3, A.1 and A.2): the best validation "
        "accuracy, as means over splits with 95% intervals. Ticks mark the untrained network."
    ),
    "scaling": (
        "The untrained network, decoded from raw activations and after centring and scaling them. "
        "What scaling restores was lost only to the activations' small size."
    ),
    "training": plots.TRAINING_CAPTION,
    "examples": "Training images (Fig. 1).",
    "features": "Every value of every feature (Fig. B.1).",
}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    drawn = {"decoding": plots.decoding(data)}
    untrained = data.accuracy.sel(trained_on=UNTRAINED)
    if untrained.notnull().any(["split", "layer", "feature"]).all():
        panels = {f"untrained, {name}": untrained.sel(scaling=name) for name in data.scaling.values}
        drawn["scaling"] = plots.bars(data, panels)[0]
    if data.sizes["trained_on"] > 1:
        drawn["training"] = plots.training(data)
    return drawn | {"examples": _examples(data), "features": _features(data)}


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
