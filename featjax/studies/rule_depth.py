"""One rule in a shallow and a deep network.

The supplement's statements about depth, on the settled output. Every interval is over seeds.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from ml_collections import ConfigDict

from featjax import Claim, Experiment, InputError, Job, Plan, analysis, claim, plots, require, rules
from featjax.studies.common import Results, charts, counted, linear, nulls, prefixed, spread
from featjax.studies.common.linear import TRAINED, Setup, by_network

# The Hebbian term speeds the deep network up, so it needs no margin over gradient descent.
_PACE = rules.Pace(learning_rate=0.01, init_scale=1e-3, epochs=20_000)
# When to keep similarity matrices, as shares of the run.
_MOMENTS = (0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.7, 1)
CAPTIONS = {
    **nulls.CAPTIONS,
    "curves": (
        "Error and mode strengths at each depth (Fig. S10), one line for each seed. The rule "
        "trains the settled output; the feedforward map, which the paper draws, need not fit."
    ),
    "similarity": (
        "Each layer's item-by-item similarity in the free phase over time (Fig. S11), for the "
        "first seed."
    ),
}


def plan(config: ConfigDict) -> Plan:
    require.choice("dynamics", config.dynamics, ("euler", "steady"))
    seeds = require.seeds("seeds", config.seeds)
    rule = {"gamma": config.gamma, "eta": config.eta}
    deep = Setup.of(ConfigDict({**config, **config.deep}), abs(config.gamma), usual=_PACE, margin=1)
    # The same rate and measures, so that only the depth and what goes with it differ.
    setups = {"shallow": deep.with_options(**config.shallow), "deep": deep}
    if len(deep.hidden) <= len(setups["shallow"].hidden):
        raise InputError("deep.hidden must have more layers than shallow.hidden.")
    items = spread(len(deep.task.items), require.integer("shown_items", config.shown_items, 2))
    jobs = {name: _job(setup, items, seeds=seeds, **rule) for name, setup in setups.items()}
    for name, setup in setups.items() if deep.null_tables else ():
        jobs[f"null_{name}"] = nulls.job(
            setup, lambda x, seeds: x.job(x.measure, seeds=seeds, **rule)
        )

    def join(done: Results) -> xr.Dataset:
        data = xr.concat([done[name] for name in setups], "network", join="outer")
        if deep.null_tables:
            null = xr.concat([done[f"null_{name}"] for name in setups], "network")
            data = data.merge(prefixed(null.transpose("table", ...), "null"))
        data = deep.describe(data).assign_coords(network=list(setups)).assign_attrs(rule)
        used = [setup.attrs for setup in setups.values()]
        for key in config.deep:  # These differ between the networks.
            data.coords[key] = "network", [attrs.get(key, np.nan) for attrs in used]
            data.attrs.pop(key, None)
        return data

    summary = f"2 depths x {counted(len(seeds), 'seed')} of {deep.epochs:,} epochs{deep.summary}"
    return Plan(jobs, join=join, summary=summary, digest=deep.digest)


def _job(setup: Setup, items: np.ndarray, **axes: object) -> Job:
    layers = [f"free_activity_{i + 1}" for i in range(len(setup.hidden) + 1)]
    labels = dict.fromkeys(("item", "other_item"), np.array(setup.task.items)[items])

    def measure(curves: xr.Dataset) -> xr.Dataset:
        matrices = [analysis.similarity_matrix(curves[x].values[:, :, items]) for x in layers]
        return (
            setup.measure_with_curves(curves)
            .assign(
                feedforward_error=curves.error.variable,
                feedforward_level_strength=setup.by_level(curves.mode_strength.variable),
                similarity=by_network(np.stack(matrices, 1), "layer", "snapshot", *labels),
            )
            .assign_coords(labels)
        )

    record = [*TRAINED, "error", "mode_strength", "free_activity"]
    moments = [round(moment * setup.epochs) for moment in _MOMENTS]
    return setup.job(measure, **axes, record=record, snapshots=moments, keep=layers)


def claims(data: xr.Dataset) -> list[Claim]:
    if not data.attrs["papers_task"]:
        return nulls.findings(
            data, data, {"shallow": "The shallow network", "deep": "The deep network"}
        )
    deep = data.sel(network="deep")
    bounds = linear.hallmark_bounds(data)
    epochs = data.attrs["epochs"]
    pair = ["deep", "shallow"]
    return [
        claim(
            "deeper_is_slower",
            "Fig. S10",
            "The deeper network learns more slowly",
            "its epochs to converge, minus the shallower one's,",
            linear.convergence_delay(data.learning_time, data.diverged, epochs, network=pair),
            above=0,
        ),
        claim(
            "depth_keeps_stages",
            "Fig. S10",
            "The deeper network keeps stage-like transitions",
            "its number of plateaus, as the authors count them,",
            deep.plateaus,
            above=bounds["stages"],
        ),
        claim(
            "depth_keeps_flat_stages",
            "Fig. S10",
            "It keeps them by the count that takes no oscillation for a stage",
            "its number of flat stages between lasting drops",
            deep.get("stages", []),  # Older runs did not measure them.
            above=bounds["stages"],
        ),
        claim(
            "depth_keeps_progressive_differentiation",
            "Fig. S10",
            "The deeper network keeps progressive differentiation",
            "its lag in epochs",
            deep.lag,
            above=bounds["lag"],
        ),
        claim(
            "depth_keeps_representations",
            "Fig. S11",
            "The deeper network keeps the form of the hidden representation",
            "the correlation of its final similarities with the shallower one's, in its least "
            "alike hidden layer,",
            _likeness_to_shallow(data.isel(snapshot=-1)),
            above=0.9,
        ),
    ]


def _likeness_to_shallow(data: xr.Dataset) -> xr.DataArray:
    """Correlates the deep network's code with the shallow one's over the pairs of items, as for the
    neural-behaviour correlation."""
    shallow, deep = (data.sel(network=name) for name in ("shallow", "deep"))
    pairs = xr.DataArray(~np.tri(data.sizes["item"], dtype=bool), dims=("item", "other_item"))
    reference = shallow.similarity.isel(layer=_hidden_layers(shallow) - 1, drop=True)
    hidden = deep.similarity.isel(layer=slice(_hidden_layers(deep)))
    r = xr.corr(hidden.astype(float).where(pairs), reference.astype(float), pairs.dims)
    return r.min("layer", skipna=False)


def _hidden_layers(network: xr.Dataset) -> int:
    return network.hidden.item().count(",") + 1


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    return nulls.table(data, data, nulls.HALLMARKS)


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {
        "curves": _curves(data),
        "similarity": _similarity(data),
        **nulls.figures(data, data, nulls.HALLMARKS),
    }


def _title(network: xr.Dataset) -> str:
    return f"{network.network.item()}: hidden = {network.hidden.item()}"


def _curves(data: xr.Dataset) -> Figure:
    figure, axes = plots.panels(3, 2, (3.8, 1.9), sharex=True, sharey="row")
    orange: dict[str, Any] = {"color": "#D55E00", "linewidth": 0.8}
    for (error, settled, feedforward), name in zip(axes.T, data.network.values, strict=True):
        network = data.sel(network=name)
        charts.error_curves(error, network.feedforward_error, **orange)
        charts.error_curves(error, network.error, linewidth=0.8)
        error.set_title(_title(network))
        charts.level_curves(settled, network.level_strength, linewidth=0.8)
        charts.level_curves(feedforward, network.feedforward_level_strength, linewidth=0.8)
        for panel in (settled, feedforward):
            charts.limit_strength(panel, data)
        charts.epoch_axis(feedforward, data.attrs["epochs"])
    labels = "summed squared error", "settled mode strength", "feedforward mode strength"
    for panel, label in zip(axes[:, 0], labels, strict=True):
        panel.set_ylabel(label)
    keys = [Line2D([], [], color="k"), Line2D([], [], color=orange["color"])]
    axes[0, 1].legend(keys, ["settled", "feedforward"], loc="upper right")
    plots.legend(figure, charts.level_handles(data))
    return figure


def _similarity(data: xr.Dataset) -> Figure:
    depths = [_hidden_layers(data.sel(network=name)) + 1 for name in data.network.values]
    figure, axes = plots.panels(2, 1, (7.6, 0.42 * sum(depths) + 0.4), height_ratios=depths)
    for panel, name, depth in zip(axes[:, 0], data.network.values, depths, strict=True):
        network = data.sel(network=name).isel(seed=0)
        rows = [*(f"hidden {i}" for i in range(1, depth)), "output"]
        image = charts.mosaic(panel, network.similarity.values[:depth], rows, data.snapshot.values)
        panel.set_title(_title(network))
    charts.mosaic_bar(figure, image, axes, "similarity")
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
