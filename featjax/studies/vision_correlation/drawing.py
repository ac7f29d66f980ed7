"""Figures 5, A.3, A.4 and A.5."""

import xarray as xr
from matplotlib.figure import Figure

from featjax.report import plots, style
from featjax.studies.vision.plots import COLOURS, entitle

CAPTIONS = {
    "change": (
        "Decoding accuracy less the untrained network's (Figs. 5 and A.3), for the target (solid) "
        "and the feature that is correlated with it (dashed). Means over splits, with 95% "
        "intervals. Yellow is enhancement, and red is suppression."
    ),
    "accuracy": "The accuracies themselves (Figs. A.4 and A.5). Dotted lines are untrained levels.",
    "training": "How well each task is learned: the validation accuracy of the epoch that is kept.",
}
_MATCH = "probability of a match"


def figures(data: xr.Dataset) -> dict[str, Figure]:
    data = data.sel(scaling=data.attrs["scaling"])
    return {
        "change": _curves(data, change=True),
        "accuracy": _curves(data, change=False),
        "training": _training(data),
    }


def _curves(data: xr.Dataset, change: bool) -> Figure:
    shape = data.sizes["layer"], data.sizes["task"]
    figure, axes = style.panels(*shape, (2.3, 1.7), sharex=True, sharey=True)
    keys = {}
    for row, layer in zip(axes, data.layer.values, strict=True):
        for panel, task in zip(row, data.task.values, strict=True):
            own = data.sel(layer=layer, task=task)
            values = own.accuracy - own.untrained_accuracy if change else own.accuracy
            for feature, dashes in ((own.target.item(), "-"), (own.correlate.item(), "--")):
                line = {"color": COLOURS[feature], "linestyle": dashes, "marker": "o", "ms": 3}
                plots.mean_curve(panel, values.sel(feature=feature), "match", "split", **line)
                (keys[feature],) = panel.plot([], [], color=COLOURS[feature], label=feature)
                if not change:
                    level = own.untrained_accuracy.sel(feature=feature).mean().item()
                    panel.axhline(level, color=COLOURS[feature], linestyle=":", linewidth=1)
            if change:
                panel.axhspan(0, 1, color="#F0E442", alpha=0.13, linewidth=0)
                panel.axhspan(-1, 0, color="#D55E00", alpha=0.08, linewidth=0)
            level = (0, "untrained") if change else (1 / data.attrs["classes"], "chance")
            baseline = plots.baseline(panel, *level)
        row[0].set_ylabel(f"{style.literal(layer)}\n{'change in ' * change}accuracy")
    axes[0, 0].set_ylim((-0.9, 0.9) if change else (0, 1.04))
    for top, bottom, task in zip(axes[0], axes[-1], data.task, strict=True):
        top.set_title(f"target {task.target.item()}, with {task.correlate.item()}")
        bottom.set_xlabel(_MATCH)
    plots.legend(figure, [*keys.values(), baseline])
    entitle(figure, data)
    return figure


def _training(data: xr.Dataset) -> Figure:
    figure, ((axes,),) = style.panels(1, 1, (5.6, 2.2))
    best = data.val_accuracy.max("epoch")
    for task in data.task.values:
        plots.mean_curve(axes, best.sel(task=task), "match", "split", marker="o", ms=3, label=task)
    plots.baseline(axes, 1 / data.attrs["classes"], "chance")
    axes.set(xlabel=_MATCH, ylabel="validation accuracy", ylim=(0, 1.04))
    figure.legend(loc="outside right center")
    return figure
