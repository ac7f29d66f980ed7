"""Figures 7, A.11 and A.12."""

from collections.abc import Iterable

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from featjax.analysis import bootstrap_runs
from featjax.plots import charts, style
from featjax.studies.vision.networks import UNTRAINED
from featjax.studies.vision.plots import COLOURS
from featjax.studies.vision_similarity import contrasts
from featjax.studies.vision_similarity.contrasts import PAPER, pooled

_VIEWS = (
    "Left, by the kind of pair; right, for every two tasks, over all layers and architectures. "
    "Only different runs are compared, and the 95% intervals are over runs."
)
CAPTIONS = {
    "trifeature": f"Similarity between networks on Trifeature (Fig. 7). {_VIEWS}",
    "navon": f"Similarity between networks on Navon (Fig. A.11). {_VIEWS}",
    "paper": "Similarity between two runs of one Trifeature task, beside the paper's values.",
    "correlations": (
        "Similarity of one layer between runs, when both features of a pair match this often and "
        "either is the target (Fig. A.12)."
    ),
    "measures": "Mean similarity for every two tasks, by each measure.",
}
_MEASURES = {
    "correlation": "RSA",
    "euclidean": "Euclidean RSA",
    "spearman": "Spearman RSA",
    "cka": "linear CKA",
}
_COLOURS = {UNTRAINED: "#999", **COLOURS}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    first = data.isel(measure=0)
    drawn = {name: _views(first.sel(dataset=name)) for name in data.dataset.values.tolist()}
    if "trifeature" in drawn and "correlation" in data.measure:
        drawn["paper"] = _paper(data.similarity.sel(dataset="trifeature", measure="correlation"))
    if "match" in data.dims:
        drawn["correlations"] = _correlations(first.correlated_similarity)
    return drawn | {"measures": _measures(data.similarity)}


def _estimates(rows: Iterable[Iterable[xr.DataArray]]) -> np.ndarray:
    """(value and interval, row, column)."""
    return np.array([list(map(bootstrap_runs, row)) for row in rows]).transpose(2, 0, 1)


def _by_task(similarity: xr.DataArray) -> np.ndarray:
    tasks = contrasts.tasks_of(similarity)
    return _estimates((pooled(similarity.sel(task=a, other_task=b)) for b in tasks) for a in tasks)


def _views(data: xr.Dataset) -> Figure:
    figure, ((kinds, pairs),) = style.panels(1, 2, (4.4, 2.7), sharey=True)
    similarity, name = data.similarity, data.dataset.item()
    tasks, layers = contrasts.task_pairs(similarity), contrasts.layer_pairs(similarity)
    estimates = _estimates(
        (pooled(similarity, task & layer) for task in tasks.values()) for layer in layers.values()
    )
    colours = dict(zip(tasks, (style.COLOURS[4], "#999", style.COLOURS[3]), strict=True))
    names, by_task = contrasts.tasks_of(similarity), _by_task(similarity)
    charts.grouped_bars(pairs, by_task, names, {task: _COLOURS[task] for task in names})
    charts.grouped_bars(kinds, estimates, [x.replace(" ", "\n") for x in layers], colours)
    lowest = min(np.nanmin(each, initial=0) for each in (estimates, by_task))
    kinds.set(ylabel=_MEASURES[data.measure.item()], ylim=(1.2 * lowest, None))
    pairs.set_xlabel("one network's task; the colour is the other's")
    size, stimuli = (data.attrs[f"{name}_{key}"] for key in ("image_size", "stimuli"))
    figure.suptitle(f"{name.title()} at {size} px, on {stimuli:,} images", fontsize=9.5)
    return figure


def _paper(similarity: xr.DataArray) -> Figure:
    figure, ((axes,),) = style.panels(1, 1, (5.2, 2.5))
    masks = True, contrasts.layer_pairs(similarity)["same layer"]
    ours = _estimates((contrasts.within(similarity, task, m) for m in masks) for task in PAPER)
    estimates = np.dstack([np.transpose(list(PAPER.values())), ours])
    kinds = {
        "the paper": "#999",
        "here, all layers": style.COLOURS[0],
        "here, same layer": style.COLOURS[4],
    }
    drawn = charts.grouped_bars(axes, estimates, list(PAPER), kinds)
    for (task, kind), top in np.ndenumerate(np.fmax(estimates[0], estimates[2])):
        place, text = drawn[kind][task].get_center()[0], f"{estimates[0, task, kind]:.3f}"
        axes.text(place, np.nan_to_num(top) + 0.02, text, ha="center", fontsize=8)
    axes.set_ylabel("RSA")
    return figure


def _correlations(similarity: xr.DataArray) -> Figure:
    figure, ((axes,),) = style.panels(1, 1, (4.6, 2.5))
    first, second = similarity.target.values
    for a, b in ((first, first), (second, second), (first, second)):
        own = similarity.sel(target=a, other_target=b).transpose("match", ...)
        mean, low, high = _estimates([map(pooled, own)])[:, 0]
        colour, label = (COLOURS[a], f"both {a}") if a == b else (style.COLOURS[3], f"{a} and {b}")
        axes.plot(own.match, mean, "o-", color=colour, label=label, markersize=3)
        axes.vlines(own.match, low, high, color=colour, linewidth=0.9)
    axes.set(xlabel=f"probability that {first} and {second} match")
    axes.set_ylabel(_MEASURES[similarity.measure.item()])
    figure.legend(title="targets", loc="outside right center")
    return figure


def _measures(similarity: xr.DataArray) -> Figure:
    shape = similarity.sizes["dataset"], similarity.sizes["measure"]
    figure, axes = style.panels(*shape, (2.7, 2.4))
    for (row, column), panel in np.ndenumerate(axes):
        own = similarity.isel(dataset=row, measure=column)
        tasks = contrasts.tasks_of(own)
        image = charts.similarity_matrix(panel, _by_task(own)[0], tasks, tasks)
        panel.set_title(f"{own.dataset.item().title()}, {_MEASURES[own.measure.item()]}")
    figure.colorbar(image, ax=axes, label="similarity", shrink=0.7)
    return figure
