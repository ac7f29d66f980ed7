"""Hidden codes over time, for every rule of a small grid."""

import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from ml_collections import ConfigDict

from featjax import Job, Plan, analysis
from featjax.base import checks
from featjax.rules.linear.simulator import Cells
from featjax.studies import Arrays, Sweep, counted, prefixed
from featjax.studies.linear import nulls
from featjax.studies.linear import simulations as linear
from featjax.studies.linear.simulations import RECIPE, RulePoint, Simulation
from featjax.studies.rule_geometry import induction
from featjax.sweeps.grid import axis

_MOST_POINTS = 2_000
_DIMS = {
    "behaviour_correlation": ("snapshot",),
    "similarity": ("snapshot", "item", "other_item"),
    "hidden": ("snapshot", "item", "hidden_1"),
    "item_projection": ("item", "other_item"),
    "property_projection": ("property", "other_property"),
}


def plan(config: ConfigDict) -> Plan:
    linear.one_hidden_layer(config)
    rules = {
        key: np.union1d(axis(key, config[key]), [0.0, config["focus"][key]])
        for key in ("gamma", "eta")
    }
    seeds = checks.seeds(config["seeds"])
    simulation = Simulation.of(config, np.abs(rules["gamma"]).max())
    task = simulation.task
    shown = checks.integer("shown_items", config["shown_items"], minimum=2)
    items, features = (linear.spread(len(names), shown) for names in (task.items, task.properties))
    points = checks.integer("time_points", config["time_points"], 2, _MOST_POINTS // len(items))
    starts = checks.integer("mds_starts", config["mds_starts"])
    epochs = simulation.epochs
    # Closer together early on, where the strong Hebbian rules do all their learning.
    times = np.unique((np.linspace(0, 1, points) ** 2 * epochs).round().astype(int))
    simulator = simulation.simulator(["error"], times, properties=True)

    def measure(cells: Cells) -> Arrays:
        records = simulator(cells)
        hidden = task.inputs @ records["weights_1"].mT
        measures = {
            "final_error": records["error"][:, -1],
            "behaviour_correlation": analysis.behaviour_correlation(hidden, task.targets),
            "hidden": hidden[:, :, items],
            "similarity": analysis.similarity_matrix(hidden[:, :, items]),
            "item_projection": analysis.inductive_projection(hidden[:, -1, items]),
            "property_projection": analysis.inductive_projection(
                records["weights_2"][:, -1, features]
            ),
        }
        return measures | {"diverged": records["diverged"]}

    names = {"item": np.array(task.items)[items], "property": np.array(task.properties)[features]}
    names |= {f"other_{dim}": labels for dim, labels in names.items()}
    job = simulation.job(simulator, {**rules, "seed": seeds}, measure, _DIMS, coords=names)
    focus, when = RulePoint(config.focus.gamma, config.focus.eta), config.focus.epoch
    when = checks.integer("focus.epoch", epochs // 2 if when is None else when, 0, epochs)
    jobs = {"networks": job, "induction": induction.job(simulation, seeds, focus, when, items)}
    if simulation.null_tables:
        jobs["null"] = nulls.job(
            simulation,
            lambda own, seeds: induction.job(own, seeds, focus, when, items),
            ["behaviour_correlation"],
        )

    @functools.cache
    def simulated(gamma: float, eta: float) -> np.ndarray:
        """What "networks" will have stored, so that a dry run can time an MDS."""
        cell = {"gamma": gamma, "eta": eta, "seed": seeds[0]}
        job.warm_up(1)
        return job.work({key: np.array([value]) for key, value in cell.items()})["hidden"][0]

    def compute(sweep: Sweep) -> xr.Dataset:
        done = {name: sweep(name, each) for name, each in jobs.items()}
        data = done["networks"].merge(done["induction"].drop_vars("behaviour_correlation"))
        if "null" in done:
            data = data.merge(prefixed(done["null"], "null"))
        hidden = data.hidden.isel(seed=0, drop=True)
        embedded = sweep("mds", _embedding(rules, lambda g, e: hidden.loc[g, e].values, starts))
        behaviour = analysis.similarity_matrix(task.targets[items])
        data = data.drop_vars("hidden").assign(
            {**embedded.data_vars, "target_similarity": (("item", "other_item"), behaviour)}
        )
        return simulation.described(data).assign_attrs(
            focus_gamma=focus.gamma, focus_eta=focus.eta, focus_epoch=when
        )

    cells = len(rules["gamma"]) * len(rules["eta"])
    size = 8 * cells * len(seeds) * len(times) * len(items) * (len(items) + simulation.hidden[0])
    size += 16 * len(seeds) * len(items) * (induction.MOMENTS + len(items))
    return Plan(
        summary=(
            f"{cells} rules x {counted(len(seeds), 'seed')} of {epochs:,} epochs, and an "
            f"MDS of {len(times) * len(items)} points for each rule{simulation.summary}"
        ),
        result_bytes=size,
        memory_bytes=2 * size + simulator.memory_bytes(cells * len(seeds)),
        digest=simulation.digest,
        compute=compute,
        jobs={**jobs, "mds": _embedding(rules, simulated, starts)},
    )


def _embedding(rules: Mapping[str, Any], hidden: Callable[..., np.ndarray], starts: int) -> Job:
    """One MDS for each rule, of all its time points up to any divergence."""

    def work(cells: Arrays) -> Arrays:
        patterns = hidden(cells["gamma"][0], cells["eta"][0])
        finite = np.isfinite(patterns).all(axis=(1, 2))
        points = np.full((*patterns.shape[:2], 2), np.nan)
        points[finite], stress = analysis.mds(patterns[finite], starts=starts)
        return {"embedding": points[None], "stress": np.array([stress])}

    def sample() -> float:
        patterns, began = hidden(0.0, 0.0), time.perf_counter()
        analysis.mds(patterns[np.isfinite(patterns).all(axis=(1, 2))], starts=1)
        return starts * (time.perf_counter() - began)

    dims = {"embedding": ("snapshot", "item", "dimension")}
    return Job(rules, work, 1, dims, {}, lambda _: hidden(0.0, 0.0), sample=sample, recipe=RECIPE)
