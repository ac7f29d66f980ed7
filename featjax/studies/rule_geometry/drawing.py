"""Similarity matrices, MDS trajectories and inductive projections."""

from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from featjax.plots import style
from featjax.plots.charts import labelled_matrix
from featjax.studies.linear import null_plots, plots
from featjax.studies.linear.simulations import spread
from featjax.studies.rule_geometry.verdicts import MEASURES, by_learner

CAPTIONS = {
    **null_plots.CAPTIONS,
    "similarity": (
        "The hidden layer's item-by-item similarity over time (Figs. 3 and 4), for the first "
        "seed. Items run in the order of the projections below."
    ),
    "mds": (
        "Each item's hidden code over training (Figs. 3 and 4), ending at its marker. Each panel "
        "is one non-metric MDS of the first seed's time points, with its own scale. A rule "
        "that learned nothing shows only how its tiny initial weights drift, and a stress near 0 "
        "with the items on one point is a degenerate solution, not a finding."
    ),
    "anticorrelation": (
        "Similarity over time, and its correlation with the targets' similarity for each seed "
        "(Fig. S8): gradient descent, and rules with positive γ and weak anti-Hebbian learning."
    ),
    "projections": (
        "How far something new about the row's item, or property, extends to the column's at the "
        "last epoch (Fig. 5), for the first seed."
    ),
    "induction": (
        "Left: how far something new about the first item extends to each item, over training. "
        "Right: the items' similarity once their outputs are joined with ten new properties of "
        "each item, extended in that way, divided by its maximum (Fig. 5). Both are for the first "
        "seed."
    ),
}
_PANELS = 6
_MARKERS = "o^sD"


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {
        "similarity": _similarity(data),
        "mds": _mds(data),
        "anticorrelation": _anticorrelation(data),
        "projections": _projections(data),
        **({"induction": _induction(data)} if "joined_similarity" in data else {}),
        **null_plots.figures(data, by_learner(data), MEASURES),
    }


def _over_time(data: xr.Dataset) -> xr.DataArray:
    return data.similarity.isel(seed=0, snapshot=spread(data.sizes["snapshot"], _PANELS))


def _similarity(data: xr.Dataset) -> Figure:
    similarity = _over_time(data)
    rows = max(data.sizes["gamma"], data.sizes["eta"])
    figure, axes = style.panels(1, 2, (4.8, 0.68 * rows + 0.3))
    sweeps = [("gamma", "γ", {"eta": 0}, "η = 0"), ("eta", "η", {"gamma": 0}, "γ = 0")]
    for panel, (dim, symbol, fixed, title) in zip(axes[0], sweeps, strict=True):
        matrices = similarity.sel(fixed).sortby(dim, ascending=False)
        names = [f"{symbol} = {style.signed(value)}" for value in matrices[dim].values]
        image = plots.mosaic(panel, matrices.values, names, similarity.snapshot.values)
        panel.set_title(title)
    plots.mosaic_bar(figure, image, axes, "similarity")
    return figure


def _mds(data: xr.Dataset) -> Figure:
    data = data.sortby("eta", ascending=False)
    size = (max(1.5, 6 / data.sizes["gamma"]), 1.45)
    figure, axes = style.panels(data.sizes["eta"], data.sizes["gamma"], size)
    looks = _item_looks(data)
    for (row, column), panel in np.ndenumerate(axes):
        cell = data.isel(eta=row, gamma=column, seed=0)
        paths = cell.embedding.dropna("snapshot").values
        paths = paths / (np.abs(paths).max() or 1)
        for path, look in zip(paths.transpose(1, 2, 0), looks, strict=True):
            panel.plot(*path, **look, linewidth=0.8, markersize=4, markevery=[len(paths) - 1])
        note = f"stress {float(cell.stress):.2f}" + ", diverged" * bool(cell.diverged)
        panel.text(0.03, 0.03, note, transform=panel.transAxes, fontsize=6.5, color="#555")
        panel.set(xticks=[], yticks=[], xlim=(-1.15, 1.15), ylim=(-1.25, 1.05), aspect="equal")
        panel.spines[:].set(visible=True, color="#bbb")
        panel.set_title(f"γ = {style.signed(float(cell.gamma))}" if row == 0 else "")
        panel.set_ylabel(f"η = {style.signed(float(cell.eta))}" if column == 0 else "")
    figure.supxlabel("MDS dimensions 1 (across) and 2 (up)", fontsize=9)
    _item_legend(figure, data, "outside right center")
    return figure


def _item_looks(data: xr.Dataset) -> list[dict[str, Any]]:
    """Neighbours in a tree get neighbouring colours, and markers tell them apart."""
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.92, data.sizes["item"]))
    return [{"color": c, "marker": _MARKERS[i % len(_MARKERS)]} for i, c in enumerate(colours)]


def _item_legend(figure: Figure, data: xr.Dataset, place: Any) -> None:
    handles = [Line2D([], [], **look) for look in _item_looks(data)]
    figure.legend(handles, [style.literal(name, 18) for name in data["item"].values], loc=place)


def _anticorrelation(data: xr.Dataset) -> Figure:
    eta = data.attrs["focus_eta"]
    rules = [(0.0, 0.0), *((gamma, eta) for gamma in data.gamma.values[::-1] if gamma > 0)]
    similarity = _over_time(data)
    figure, axes = style.panels(len(rules), 2, (4.4, 1.2), width_ratios=(2.6, 1), sharex="col")
    for (left, right), (gamma, eta) in zip(axes, rules, strict=True):
        cell = {"gamma": gamma, "eta": eta}
        name = plots.rule_text(gamma, eta).replace(", ", "\n")
        image = plots.mosaic(
            left, similarity.sel(cell).values[None], [name], similarity.snapshot.values
        )
        r = data.behaviour_correlation.sel(cell)
        right.axhline(0, color="#bbb", linewidth=0.6)
        right.plot(r.snapshot, r.values.T, color="k", linewidth=0.8, alpha=max(0.3, 1 / len(r)))
        right.set(ylim=(-1.08, 1.08), ylabel="Pearson r")
        plots.epoch_axis(right, data.attrs["epochs"])
    for panel in axes[:-1].flat:
        panel.set_xlabel("")
    axes[0, 0].set_title("Hidden similarity")
    axes[0, 1].set_title("Neural-behaviour correlation")
    plots.mosaic_bar(figure, image, axes, "similarity")
    return figure


def _projections(data: xr.Dataset) -> Figure:
    rules = [(0.0, 0.0), (data.attrs["focus_gamma"], data.attrs["focus_eta"])]
    figure, axes = style.panels(2, 2, (4.2, 3.7))
    for (row, column), panel in np.ndenumerate(axes):
        (gamma, eta), dim = rules[row], ("item", "property")[column]
        matrix = data[f"{dim}_projection"].sel(gamma=gamma, eta=eta).isel(seed=0).values
        image = labelled_matrix(panel, matrix, data[dim].values, data[dim].values, limit=1)
        panel.set(title=plots.rule_text(gamma, eta), ylabel=f"from {dim}", xlabel=f"to {dim}")
    figure.colorbar(image, ax=axes, label="inductive projection", shrink=0.5, extend="both")
    return figure


def _induction(data: xr.Dataset) -> Figure:
    rules = [(0.0, 0.0), (data.attrs["focus_gamma"], data.attrs["focus_eta"])]
    figure, axes = style.panels(2, 2, (4.8, 3.5))
    names, epoch = data["item"].values, data.attrs["focus_epoch"]
    for row, (left, right) in enumerate(axes):
        own, rule = data.isel(learner=row, seed=0), plots.rule_text(*rules[row])
        left.axhline(0, color="#bbb", linewidth=0.6)
        curves = own.projection_over_time.values.T
        for i, (curve, look) in enumerate(zip(curves, _item_looks(data), strict=True)):
            left.plot(data.moment, curve, **look, linewidth=1, markersize=3.5, markevery=(i, 16))
        left.set(title=rule, ylabel=f"projection from {style.literal(names[0], 18)}")
        plots.mark_if_diverged(left, curves)
        plots.epoch_axis(left, data.attrs["epochs"])
        image = labelled_matrix(right, own.joined_similarity.values, names, names, limit=1)
        right.set_title(f"With new properties, at epoch {epoch:,}")
    figure.colorbar(image, ax=axes[:, 1], label="similarity / largest", shrink=0.5)
    _item_legend(figure, data, "outside left center")
    return figure
