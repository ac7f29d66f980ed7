"""The geometry of the hidden codes that the rules learn. Every interval is over seeds."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from ml_collections import ConfigDict

from featjax import Claim, Experiment, Job, Plan, analysis, claim, plots, require
from featjax.studies.common import (
    Chunk,
    Sweep,
    charts,
    counted,
    early_steps,
    linear,
    nulls,
    pooling,
    prefixed,
    spread,
)
from featjax.studies.common.charts import rule_text
from featjax.studies.common.linear import Setup, by_network

_MOST_POINTS = 2_000
_ROUNDING = 1e-4
_MDS_RECIPE = linear.RECIPE + 1
_ITEM_PAIRS = ("item", "other_item")
LEARNERS = ("gradient descent", "focus")
# The times at which a projection is followed, and how many new properties each item gains.
_MOMENTS = 101
_COPIES = 10
MEASURES = {"behaviour_correlation": "neural-behaviour correlation"}
CAPTIONS = {
    **nulls.CAPTIONS,
    "similarity": (
        "The hidden layer's item-by-item similarity over time (Figs. 3 and 4), for the first "
        "seed. Items run in the order of the projections below."
    ),
    "mds": (
        "Each item's hidden code over training (Figs. 3 and 4), ending at its marker. Each panel "
        "is one non-metric MDS of the first seed's time points, with its own scale. A rule "
        "that learned nothing shows only how its tiny initial weights drift. If a code grew and "
        "then faded, its end is small beside its path."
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


def plan(config: ConfigDict) -> Plan:
    linear.require_one_hidden_layer(config)
    point = {key: require.axis(key, config.focus[key]).item() for key in ("gamma", "eta")}
    grid = {key: np.union1d(require.axis(key, config[key]), [0.0, x]) for key, x in point.items()}
    seeds = require.seeds("seeds", config.seeds)
    setup = Setup.of(config, np.abs(grid["gamma"]).max())
    task = setup.task
    epochs = setup.epochs
    shown = require.integer("shown_items", config.shown_items, minimum=2)
    items, features = (spread(len(names), shown) for names in (task.items, task.properties))
    points = require.integer("time_points", config.time_points, 2, _MOST_POINTS // len(items))
    starts = require.integer("mds_starts", config.mds_starts)
    times = early_steps(points, epochs)
    names = {"item": np.array(task.items)[items], "property": np.array(task.properties)[features]}
    names |= {f"other_{dim}": labels for dim, labels in names.items()}

    def measure(curves: xr.Dataset) -> xr.Dataset:
        hidden = curves.activity_1.values
        last = curves.weights_2.values[:, -1, features]
        r = analysis.behaviour_correlation(hidden, task.targets)
        shown = hidden[:, :, items]
        measures = {
            "final_error": by_network(curves.error.values[:, -1]),
            "behaviour_correlation": by_network(r, "snapshot"),
            "hidden": by_network(shown, "snapshot", "item", "hidden_1"),
            "similarity": by_network(analysis.similarity_matrix(shown), "snapshot", *_ITEM_PAIRS),
            "item_projection": by_network(
                analysis.inductive_projection(shown[:, -1]), *_ITEM_PAIRS
            ),
            "property_projection": by_network(
                analysis.inductive_projection(last), "property", "other_property"
            ),
        }
        return xr.Dataset(measures | {"diverged": curves.diverged.variable}, names)

    kept = {"record": ["error"], "snapshots": times, "keep": ["activity_1", "weights_2"]}
    focus = point["gamma"], point["eta"]
    when = config.focus.epoch
    when = require.integer("focus.epoch", epochs // 2 if when is None else when, 0, epochs)
    learners = dict(zip(LEARNERS, [(0.0, 0.0), focus], strict=True))
    induction = functools.partial(_induction, learners=learners, epoch=when, shown=items)
    jobs = {
        "networks": setup.job(measure, **grid, seeds=seeds, **kept),
        "induction": induction(setup, seeds),
    }
    if setup.null_tables:
        jobs["null"] = nulls.job(setup, induction, ["behaviour_correlation"], learner=LEARNERS)

    @functools.cache
    def simulate_hidden(gamma: float, eta: float) -> np.ndarray:
        """What "networks" will have stored, so that a dry run can time an MDS."""
        return (
            setup.job(measure, gamma=gamma, eta=eta, seeds=seeds[:1], **kept).run().hidden.values[0]
        )

    def embedding(hidden: Callable[..., np.ndarray]) -> Job:
        return pooling(_embedding(grid, hidden, starts), seeds[0])

    def compute(sweep: Sweep) -> xr.Dataset:
        done = sweep(jobs)
        data = done["networks"].merge(done["induction"].drop_vars("behaviour_correlation"))
        if "null" in done:
            data = data.merge(prefixed(done["null"], "null"))
        hidden = data.hidden.isel(seed=0, drop=True)
        embedded = sweep("mds", embedding(lambda gamma, eta: hidden.loc[gamma, eta].values))
        behaviour = analysis.similarity_matrix(task.targets[items])
        data = data.drop_vars("hidden").assign(
            {**embedded.data_vars, "target_similarity": (_ITEM_PAIRS, behaviour)}
        )
        return setup.describe(data).assign_attrs(
            focus_gamma=focus[0], focus_eta=focus[1], focus_epoch=when
        )

    summary = (
        f"{len(grid['gamma']) * len(grid['eta'])} rules x {counted(len(seeds), 'seed')} of "
        f"{epochs:,} epochs, and an MDS of {len(times) * len(items)} points for each rule"
    )
    every_job = jobs | {"mds": embedding(simulate_hidden)}
    return Plan(every_job, compute, summary + setup.summary, digest=setup.digest)


def _induction(
    setup: Setup,
    seeds: Sequence[int],
    learners: Mapping[str, tuple[float, float]],
    epoch: int,
    shown: np.ndarray,
) -> Job:
    """Figure 5: what each learner infers from a new property.

    Every item takes part, and those that are `shown` are kept.
    """
    task = setup.task
    evenly = np.linspace(0, setup.epochs, _MOMENTS).round()
    moments = np.union1d(evenly.astype(int), [epoch])
    labels = {"moment": moments} | dict.fromkeys(_ITEM_PAIRS, np.array(task.items)[shown])

    def measure(curves: xr.Dataset) -> xr.Dataset:
        hidden = curves.activity_1.values
        then = curves.sel(snapshot=epoch)
        outputs = then.activity_1.values @ then.weights_2.values.mT.astype(np.float64)
        # Row i of the projection is a new property of item i, so each item gains its column.
        projected = analysis.inductive_projection(then.activity_1.values).mT
        old, new = map(analysis.similarity_matrix, (outputs, projected))
        joined = old + _COPIES * new
        joined /= joined.max(axis=(1, 2), keepdims=True)
        projection = analysis.inductive_projection(hidden[:, :, shown])[:, :, 0]
        measures = {
            "projection_over_time": by_network(projection, "moment", "other_item"),
            "joined_similarity": by_network(joined[:, shown][:, :, shown], *_ITEM_PAIRS),
            "behaviour_correlation": by_network(
                analysis.behaviour_correlation(hidden[:, -1], task.targets)
            ),
        }
        return xr.Dataset(measures, labels)

    kept = {"record": (), "snapshots": moments, "keep": ["activity_1", "weights_2"]}
    return setup.named_job(measure, learners, "learner", seeds=seeds, **kept)


def _embedding(
    grid: Mapping[str, np.ndarray], hidden: Callable[..., np.ndarray], starts: int
) -> Job:
    """One MDS for each rule, of all its time points up to any divergence."""

    def work(cells: Chunk) -> Chunk:
        patterns = hidden(cells["gamma"][0], cells["eta"][0])
        finite = np.isfinite(patterns).all(axis=(1, 2))
        points = np.full((*patterns.shape[:2], 2), np.nan)
        points[finite], stress = analysis.mds(patterns[finite], starts=starts)
        return {"embedding": points[None], "stress": np.array([stress])}

    def sample() -> float:
        patterns = hidden(0.0, 0.0)
        began = time.perf_counter()
        analysis.mds(patterns[np.isfinite(patterns).all(axis=(1, 2))], starts=1)
        return starts * (time.perf_counter() - began)

    dims = {"embedding": ("snapshot", "item", "dimension")}
    return Job(
        grid, work, 1, dims, {}, lambda _: hidden(0.0, 0.0), sample=sample, recipe=_MDS_RECIPE
    )


def claims(data: xr.Dataset) -> list[Claim]:
    if not data.attrs["papers_task"]:
        return nulls.findings(data, by_learner(data), {"gradient descent": "Gradient descent"})
    gamma = data.attrs["focus_gamma"]
    eta = data.attrs["focus_eta"]
    focus = {"gamma": gamma, "eta": eta}
    rule = rule_text(gamma, eta)
    final = data.behaviour_correlation.isel(snapshot=-1)
    descent = final.sel(gamma=0, eta=0)
    # From tiny weights, theory gives gradient descent's final similarities whatever the seed.
    exact = descent.size > 1 and np.ptp(descent.values) < _ROUNDING
    others = [
        claim(
            f"anticorrelated_at_gamma_{other:g}",
            "Fig. S8c, d",
            f"A variant ({rule_text(other, eta)}) has an anticorrelated code too",
            "the final neural-behaviour correlation",
            final.sel(gamma=other, eta=eta),
            below=0,
        )
        for other in data.gamma.values[::-1]
        if 0 < other != gamma
    ]
    return [
        claim(
            "gradient_descent_code_mirrors_behaviour",
            "Fig. S8a",
            "Gradient descent learns a hidden code that mirrors behaviour",
            "the final neural-behaviour correlation",
            descent.mean() if exact else descent,
            above=0.9,
            estimate=analysis.exactly if exact else analysis.mean_interval,
        ),
        claim(
            "anti_hebbian_feedback_solves_task",
            "Fig. 5",
            f"Feedback with weak anti-Hebbian learning ({rule}) solves the task",
            "the share of seeds that end with 99.9% of the removable error removed",
            data.final_error.sel(focus) <= data.attrs["converged_error"],
            above=0.5,
        ),
        claim(
            "anti_hebbian_feedback_code_is_anticorrelated",
            "Figs. 5 and S8b",
            "It does so with a hidden code that is anticorrelated with behaviour",
            "the final neural-behaviour correlation",
            final.sel(focus),
            below=0,
        ),
        *others,
    ]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    return nulls.table(data, by_learner(data), MEASURES)


def by_learner(data: xr.Dataset) -> xr.Dataset:
    """The final measures of gradient descent and the rule in focus, over (learner, seed)."""
    points = {key: ("learner", [0, data.attrs[f"focus_{key}"]]) for key in ("gamma", "eta")}
    final = data[list(MEASURES)].isel(snapshot=-1)
    return final.sel(dict(xr.Dataset(points, {"learner": list(LEARNERS)})))


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {
        "similarity": _similarity_figure(data),
        "mds": _mds_figure(data),
        "anticorrelation": _anticorrelation_figure(data),
        "projections": _projections_figure(data),
        **({"induction": _induction_figure(data)} if "joined_similarity" in data else {}),
        **nulls.figures(data, by_learner(data), MEASURES),
    }


def _over_time(data: xr.Dataset) -> xr.DataArray:
    return data.similarity.isel(seed=0, snapshot=spread(data.sizes["snapshot"], _PANELS))


def _similarity_figure(data: xr.Dataset) -> Figure:
    similarity = _over_time(data)
    rows = max(data.sizes["gamma"], data.sizes["eta"])
    figure, axes = plots.panels(1, 2, (4.8, 0.68 * rows + 0.3))
    sweeps = [("gamma", "γ", {"eta": 0}, "η = 0"), ("eta", "η", {"gamma": 0}, "γ = 0")]
    for panel, (dim, symbol, fixed, title) in zip(axes[0], sweeps, strict=True):
        matrices = similarity.sel(fixed).sortby(dim, ascending=False)
        names = [f"{symbol} = {plots.signed(value)}" for value in matrices[dim].values]
        image = charts.mosaic(panel, matrices.values, names, similarity.snapshot.values)
        panel.set_title(title)
    charts.mosaic_bar(figure, image, axes, "similarity")
    return figure


def _mds_figure(data: xr.Dataset) -> Figure:
    data = data.sortby("eta", ascending=False)
    size = (max(1.5, 6 / data.sizes["gamma"]), 1.45)
    figure, axes = plots.panels(data.sizes["eta"], data.sizes["gamma"], size)
    looks = _item_looks(data)
    for (row, column), panel in np.ndenumerate(axes):
        cell = data.isel(eta=row, gamma=column, seed=0)
        paths = cell.embedding.dropna("snapshot").values
        paths = paths / (np.abs(paths).max() or 1)
        for path, look in zip(paths.transpose(1, 2, 0), looks, strict=True):
            panel.plot(*path, **look, linewidth=0.8, markersize=4, markevery=[len(paths) - 1])
        note = f"stress {float(cell.stress):.2f}" + (", diverged" if cell.diverged else "")
        panel.text(0.03, 0.03, note, transform=panel.transAxes, fontsize=6.5, color="#555")
        panel.set(xticks=[], yticks=[], xlim=(-1.15, 1.15), ylim=(-1.25, 1.05), aspect="equal")
        panel.spines[:].set(visible=True, color="#bbb")
        panel.set_title(f"γ = {plots.signed(float(cell.gamma))}" if row == 0 else "")
        panel.set_ylabel(f"η = {plots.signed(float(cell.eta))}" if column == 0 else "")
    figure.supxlabel("MDS dimensions 1 (across) and 2 (up)", fontsize=9)
    _item_legend(figure, data, "outside right center")
    return figure


def _item_looks(data: xr.Dataset) -> list[dict[str, Any]]:
    """Neighbours in a tree get neighbouring colours, and markers tell them apart."""
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.92, data.sizes["item"]))
    return [{"color": c, "marker": _MARKERS[i % len(_MARKERS)]} for i, c in enumerate(colours)]


def _item_legend(figure: Figure, data: xr.Dataset, place: Any) -> None:
    handles = [Line2D([], [], **look) for look in _item_looks(data)]
    figure.legend(handles, [plots.literal(name, 18) for name in data["item"].values], loc=place)


def _anticorrelation_figure(data: xr.Dataset) -> Figure:
    eta = data.attrs["focus_eta"]
    points = [(0.0, 0.0), *((gamma, eta) for gamma in data.gamma.values[::-1] if gamma > 0)]
    similarity = _over_time(data)
    figure, axes = plots.panels(len(points), 2, (4.4, 1.2), width_ratios=(2.6, 1), sharex="col")
    for (left, right), (gamma, eta) in zip(axes, points, strict=True):
        cell = {"gamma": gamma, "eta": eta}
        name = charts.rule_text(gamma, eta).replace(", ", "\n")
        image = charts.mosaic(
            left, similarity.sel(cell).values[None], [name], similarity.snapshot.values
        )
        r = data.behaviour_correlation.sel(cell)
        right.axhline(0, color="#bbb", linewidth=0.6)
        right.plot(r.snapshot, r.values.T, color="k", linewidth=0.8, alpha=max(0.3, 1 / len(r)))
        right.set(ylim=(-1.08, 1.08), ylabel="Pearson r")
        charts.epoch_axis(right, data.attrs["epochs"])
    for panel in axes[:-1].flat:
        panel.set_xlabel("")
    axes[0, 0].set_title("Hidden similarity")
    axes[0, 1].set_title("Neural-behaviour correlation")
    charts.mosaic_bar(figure, image, axes, "similarity")
    return figure


def _projections_figure(data: xr.Dataset) -> Figure:
    points = [(0.0, 0.0), (data.attrs["focus_gamma"], data.attrs["focus_eta"])]
    figure, axes = plots.panels(2, 2, (4.2, 3.7))
    for (row, column), panel in np.ndenumerate(axes):
        gamma, eta = points[row]
        dim = ("item", "property")[column]
        matrix = data[f"{dim}_projection"].sel(gamma=gamma, eta=eta).isel(seed=0).values
        image = plots.matrix(panel, matrix, data[dim].values, data[dim].values, limit=1)
        panel.set(title=charts.rule_text(gamma, eta), ylabel=f"from {dim}", xlabel=f"to {dim}")
    figure.colorbar(image, ax=axes, label="inductive projection", shrink=0.5, extend="both")
    return figure


def _induction_figure(data: xr.Dataset) -> Figure:
    points = [(0.0, 0.0), (data.attrs["focus_gamma"], data.attrs["focus_eta"])]
    figure, axes = plots.panels(2, 2, (4.8, 3.5))
    names = data["item"].values
    epoch = data.attrs["focus_epoch"]
    for row, (left, right) in enumerate(axes):
        of_learner = data.isel(learner=row, seed=0)
        rule = charts.rule_text(*points[row])
        left.axhline(0, color="#bbb", linewidth=0.6)
        curves = of_learner.projection_over_time.values.T
        for i, (curve, look) in enumerate(zip(curves, _item_looks(data), strict=True)):
            left.plot(data.moment, curve, **look, linewidth=1, markersize=3.5, markevery=(i, 16))
        left.set(title=rule, ylabel=f"projection from {plots.literal(names[0], 18)}")
        charts.mark_if_diverged(left, curves)
        charts.epoch_axis(left, data.attrs["epochs"])
        image = plots.matrix(right, of_learner.joined_similarity.values, names, names, limit=1)
        right.set_title(f"With new properties, at epoch {epoch:,}")
    figure.colorbar(image, ax=axes[:, 1], label="similarity / largest", shrink=0.5)
    _item_legend(figure, data, "outside left center")
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
