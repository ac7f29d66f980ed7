"""Figures 8, A.13 and A.14."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.spatial.distance import squareform

from featjax.analysis import bootstrap_runs
from featjax.report import plots, style

CAPTIONS = {
    "similarity": (
        "RSA between the last hidden layers of runs with different seeds (Fig. 8), with 95% "
        "intervals over seeds. On the right, how much of each representation a feature explains."
    ),
    "other_measures": "Mean similarity between runs, by other measures (Fig. A.13).",
    "xor": "Two ways in which two hidden units can compute XOR, and their RDMs (Fig. A.14).",
}
_TITLES = {"euclidean": "Euclidean RSA", "cka": "Linear CKA", "spearman": "Spearman RSA"}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {"similarity": _similarity(data), "other_measures": _others(data), "xor": _xor(data)}


def _names(data: xr.Dataset) -> list[str]:
    easy = (f"easy {data.attrs[f'easy_{key}']:g}" for key in ("unpredictive", "predictive"))
    return ["untrained", *easy, "multi-task"]


def _estimates(data: xr.Dataset, measure: str) -> np.ndarray:
    """(value and interval, condition, other condition)."""
    pairs = data.similarity.sel(measure=measure).transpose("condition", "other_condition", ...)
    return np.array([list(map(bootstrap_runs, row)) for row in pairs.values]).transpose(2, 0, 1)


def _similarity(data: xr.Dataset) -> Figure:
    figure, ((pairs, shares),) = style.panels(1, 2, (4.1, 2.7), width_ratios=(3, 2.2))
    names = _names(data)
    colours = dict(zip(names, ["#999", *np.take(style.COLOURS, [1, 0, 4])], strict=False))
    plots.grouped_bars(pairs, _estimates(data, "correlation"), names, colours)
    pairs.set(title="Similarity to the runs of each kind", ylabel="correlation between RDMs")
    features = {"easy feature": style.COLOURS[2], "hard feature": style.COLOURS[3]}
    plots.grouped_bars(shares, plots.intervals(data.variance_explained, "seed"), names, features)
    shares.set(title="Variance that each feature explains", ylabel="share")
    return figure


def _others(data: xr.Dataset) -> Figure:
    figure, (axes,) = style.panels(1, len(_TITLES), (2.7, 2.3))
    for panel, (measure, title) in zip(axes, _TITLES.items(), strict=True):
        image = plots.similarity_matrix(panel, _estimates(data, measure)[0], *[_names(data)] * 2)
        panel.set_title(title)
    figure.colorbar(image, ax=axes, label="similarity", shrink=0.8)
    return figure


def _xor(data: xr.Dataset) -> Figure:
    figure, axes = style.panels(2, 2, (2.3, 2.0))
    inputs = data.xor_input.values
    for (code, distances), name in zip(axes, data.xor_solution.values, strict=True):
        own = data.sel(xor_solution=name)
        plots.labelled_matrix(code, own.xor_code.values.T, name.split(", "), inputs, limit=1.5)
        code.set(title="Hidden units (dark is on)", xlabel="input x₁x₂")
        matrix = squareform(own.xor_rdm.values)
        image = plots.labelled_matrix(distances, matrix, inputs, inputs, limit=1.5)
        distances.set_title("RDM")
    bar = figure.colorbar(image, ax=axes, label="Euclidean distance", shrink=0.6)
    bar.ax.set_ylim(0, 1.5)
    figure.suptitle(f"The RDMs correlate at {style.signed(round(data.xor_similarity.item(), 3))}")
    return figure
