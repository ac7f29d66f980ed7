"""The figure that sets a task beside its shuffled copies."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from featjax.plots import style
from featjax.plots.charts import legend

CAPTIONS = {
    "null": (
        "The task beside copies of it with each property shuffled over the items. First: the "
        "singular values after centring, and the range of the shuffles'. The others: one point for "
        "each seed on the task, and for each shuffled table. A missing point is a network that "
        "diverged, or learned too little to measure."
    )
}
_OWN, _NULL = style.COLOURS[0], "#999"
_SHOWN_MODES = 24


def figures(data: xr.Dataset, own: xr.Dataset, titles: Mapping[str, str]) -> dict[str, Figure]:
    """`own` holds the task's measures, over the null's dimension of learners and seed."""
    names = [name for name in titles if f"null_{name}" in data]
    if not names:
        return {}
    figure, axes = style.panels(1, 1 + len(names), (2.7 if len(names) > 1 else 3.6, 2.9))
    _spectrum(axes[0, 0], data)
    for panel, name in zip(axes[0, 1:], names, strict=True):
        null = data[f"null_{name}"]
        dim = null.dims[1]
        for values, offset, colour in ((own[name], -0.17, _OWN), (null, 0.17, _NULL)):
            points = values.sel({dim: null[dim]}).transpose(..., dim).values
            rows = (
                np.arange(null.sizes[dim]) + offset + np.linspace(-0.1, 0.1, len(points))[:, None]
            )
            panel.plot(points.ravel(), rows.ravel(), "o", color=colour, markersize=3, alpha=0.7)
        labels = [label if name == names[0] else "" for label in null[dim].values]
        panel.set_yticks(range(null.sizes[dim]), labels)
        panel.set(xlabel=titles[name], ylim=(null.sizes[dim] - 0.5, -0.5))
        counts = name == "stages"
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=counts, min_n_ticks=1))
    keys = {"this task": _OWN, "shuffled": _NULL}
    legend(figure, [Line2D([], [], color=c, marker="o", ls="", label=k) for k, c in keys.items()])
    return {"null": figure}


def _spectrum(ax: Axes, data: xr.Dataset) -> None:
    own, null = data.spectrum[:_SHOWN_MODES], data.null_spectrum[:, :_SHOWN_MODES]
    modes = np.arange(1, len(own) + 1)
    ax.fill_between(modes, null.min("shuffle"), null.max("shuffle"), color=_NULL, linewidth=0.8)
    ax.plot(modes, own, "o-", color=_OWN, markersize=3, linewidth=0.8)
    ax.set(xlabel="mode", ylabel="singular value, centred", ylim=(0, None))
    ax.set_title(f"Modes above the null: {data.attrs['modes_above_null']}")
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
