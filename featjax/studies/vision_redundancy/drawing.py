"""Figures 4, A.6, A.7 and A.8."""

import xarray as xr
from matplotlib.figure import Figure

from featjax.studies.vision import plots
from featjax.studies.vision.setup import UNTRAINED

CAPTIONS = {
    "decoding": (
        "Each feature decoded after training on two that both predict the label (Figs. 4 and A.6), "
        "as means over splits with 95% intervals. Ticks mark the untrained network."
    ),
    "change": (
        "The same, less the untrained network's accuracy on that split (Figs. A.7 and A.8). Below "
        "zero, a feature is suppressed."
    ),
    "training": plots.TRAINING_CAPTION,
}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    accuracy = data.accuracy.sel(scaling=data.attrs["scaling"])
    change = accuracy - accuracy.sel(trained_on=UNTRAINED, drop=True)
    panels = {
        f"trained on {pair}": change.sel(trained_on=pair) for pair in data.trained_on.values[1:]
    }
    figure, _ = plots.bars(data, panels, change=True)
    plots.entitle(figure, data)
    return {"decoding": plots.decoding(data), "change": figure, "training": plots.training(data)}
