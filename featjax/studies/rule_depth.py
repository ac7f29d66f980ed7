"""One rule in a shallow and a deep network.

The supplement's statements about depth, on the settled output. Every interval is over seeds.
"""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from ml_collections import ConfigDict

from featjax import Claim, Experiment, Job, Plan, claim
from featjax.analysis import similarity_matrix
from featjax.base import checks
from featjax.plots import style
from featjax.plots.charts import legend
from featjax.rules.linear.simulator import Cells, Simulator
from featjax.studies import Arrays, Sweep, counted, prefixed
from featjax.studies.linear import criteria, null_plots, nulls, plots
from featjax.studies.linear import simulations as linear
from featjax.studies.linear.pace import Pace
from featjax.studies.linear.simulations import TRAINED, RulePoint, Simulation

# The Hebbian term speeds the deep network up, so it needs no margin over gradient descent.
_PACE = Pace(rate=0.01, epochs=20_000, margin=1, scale=1e-3)
_NETWORKS = ("shallow", "deep")
# When to keep similarity matrices, as shares of the run.
_MOMENTS = (0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.7, 1)
_DIMS = {
    "feedforward_error": ("epoch",),
    "feedforward_level_strength": ("epoch", "level"),
    "similarity": ("layer", "snapshot", "item", "other_item"),
}
CAPTIONS = {
    **null_plots.CAPTIONS,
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
    checks.choice("dynamics", config["dynamics"], ("euler", "steady"))
    seeds = checks.seeds(config["seeds"])
    rule = RulePoint(config.gamma, config.eta)
    deep = Simulation.of({**config, **config["deep"]}, abs(rule.gamma), _PACE)
    task = deep.task
    # The same rate and measures, so that only the depth and what goes with it differ.
    simulations = {"shallow": dataclasses.replace(deep, **config.shallow), "deep": deep}
    items = linear.spread(len(task.items), checks.integer("shown_items", config["shown_items"], 2))
    epochs = deep.epochs
    record = [*TRAINED, "error", "mode_strength", "free_activity"]
    moments = [round(moment * epochs) for moment in _MOMENTS]
    simulators = {name: simulations[name].simulator(record, moments) for name in _NETWORKS}
    widths = {name: simulators[name].settings.hidden for name in _NETWORKS}
    if len(widths["deep"]) <= len(widths["shallow"]):
        raise checks.InputError("deep.hidden must have more layers than shallow.hidden.")
    jobs = {
        name: _job(simulations[name], simulators[name], seeds, items, rule) for name in _NETWORKS
    }
    for name in _NETWORKS if deep.null_tables else ():
        jobs[f"null_{name}"] = nulls.job(
            simulations[name],
            lambda own, seeds: own.hallmarks_job({"seed": seeds}, rule=rule),
            [*nulls.STORED],
        )

    def compute(sweep: Sweep) -> xr.Dataset:
        done = [sweep(name, job) for name, job in jobs.items()]
        data = xr.concat(done[:2], "network", join="outer")
        if deep.null_tables:
            data = data.merge(
                prefixed(xr.concat(done[2:], "network").transpose("table", ...), "null")
            )
        data = (
            deep.labelled(data).assign_coords(network=list(_NETWORKS)).assign_attrs(rule._asdict())
        )
        for key in config["deep"]:  # These differ between the networks.
            data.coords[key] = (
                "network",
                [simulations[name].attrs.get(key, np.nan) for name in _NETWORKS],
            )
            data.attrs.pop(key, None)
        return data

    curves = simulators["deep"].settings.records * 2 * (1 + len(deep.hallmarks.modes))
    size = 16 * len(seeds) * (curves + (len(widths["deep"]) + 1) * len(moments) * len(items) ** 2)
    return Plan(
        summary=f"2 depths x {counted(len(seeds), 'seed')} of {epochs:,} epochs{deep.summary}",
        result_bytes=size,
        memory_bytes=2 * size + max(each.memory_bytes(len(seeds)) for each in simulators.values()),
        digest=deep.digest,
        compute=compute,
        jobs=jobs,
    )


def _job(
    simulation: Simulation, simulator: Simulator, seeds: Any, items: np.ndarray, rule: RulePoint
) -> Job:
    def measure(cells: Cells) -> Arrays:
        records = simulator(cells)
        layers = (records[f"free_activity_{i}"] for i in simulator.coords["layer"])
        return simulation.measured(records, simulator.epochs) | {
            "feedforward_error": records["error"],
            "feedforward_level_strength": records["mode_strength"][..., simulation.hallmarks.modes],
            "similarity": np.stack([similarity_matrix(h[:, :, items]) for h in layers], axis=1),
            "diverged": records["diverged"],
        }

    names = dict.fromkeys(("item", "other_item"), np.array(simulation.task.items)[items])
    return simulation.job(simulator, {"seed": seeds}, measure, _DIMS, rule=rule, coords=names)


def claims(data: xr.Dataset) -> list[Claim]:
    if not nulls.on_papers_task(data):
        return nulls.findings(
            data, data, {"shallow": "The shallow network", "deep": "The deep network"}
        )
    deep, bounds = data.sel(network="deep"), criteria.bounds(data)
    epochs, pair = data.attrs["epochs"], ["deep", "shallow"]
    return [
        claim(
            "deeper_is_slower",
            "Fig. S10",
            "The deeper network learns more slowly",
            "its epochs to converge, less the shallower one's,",
            criteria.delay(data.learning_time, data.diverged, epochs, network=pair),
            above=0,
        ),
        claim(
            "depth_keeps_stages",
            "Fig. S10",
            "The deeper network keeps stage-like transitions",
            "its number of plateaus, as the authors count them,",
            deep.plateaus,
            above=bounds["plateaus"],
        ),
        claim(
            "depth_keeps_flat_stages",
            "Fig. S10",
            "It keeps them by the count that takes no oscillation for a stage",
            "its number of flat stages between lasting drops",
            deep.get("stages", []),  # Version 0.1 stored none.
            above=bounds["plateaus"],
        ),
        claim(
            "depth_keeps_progressive_differentiation",
            "Fig. S10",
            "The deeper network keeps progressive differentiation",
            "its lag in epochs",
            deep.lag,
            above=bounds["lag"],
        ),
    ]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    return nulls.table(data, data, nulls.HALLMARKS)


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {
        "curves": _curves(data),
        "similarity": _similarity(data),
        **null_plots.figures(data, data, nulls.HALLMARKS),
    }


def _title(network: xr.Dataset) -> str:
    return f"{network.network.item()}: hidden = {network.hidden.item()}"


def _curves(data: xr.Dataset) -> Figure:
    figure, axes = style.panels(3, 2, (3.8, 1.9), sharex=True, sharey="row")
    orange: dict[str, Any] = {"color": "#D55E00", "linewidth": 0.8}
    for (error, settled, feedforward), name in zip(axes.T, data.network.values, strict=True):
        network = data.sel(network=name)
        plots.error_curves(error, network.feedforward_error, **orange)
        plots.error_curves(error, network.error, linewidth=0.8)
        error.set_title(_title(network))
        plots.level_curves(settled, network.level_strength, linewidth=0.8)
        plots.level_curves(feedforward, network.feedforward_level_strength, linewidth=0.8)
        for panel in (settled, feedforward):
            plots.limit_strength(panel, data)
        plots.epoch_axis(feedforward, data.attrs["epochs"])
    labels = "summed squared error", "settled mode strength", "feedforward mode strength"
    for panel, label in zip(axes[:, 0], labels, strict=True):
        panel.set_ylabel(label)
    keys = [Line2D([], [], color="k"), Line2D([], [], color=orange["color"])]
    axes[0, 1].legend(keys, ["settled", "feedforward"], loc="upper right")
    legend(figure, plots.level_handles(data))
    return figure


def _similarity(data: xr.Dataset) -> Figure:
    depths = [hidden.count(",") + 2 for hidden in data.hidden.values]
    figure, axes = style.panels(2, 1, (7.6, 0.42 * sum(depths) + 0.4), height_ratios=depths)
    for panel, name, depth in zip(axes[:, 0], data.network.values, depths, strict=True):
        network = data.sel(network=name).isel(seed=0)
        rows = [*(f"hidden {i}" for i in range(1, depth)), "output"]
        image = plots.mosaic(panel, network.similarity.values[:depth], rows, data.snapshot.values)
        panel.set_title(_title(network))
    plots.mosaic_bar(figure, image, axes, "similarity")
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
