"""Hidden codes over time, for every rule of a small grid."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from featjax import analysis, checks
from featjax.studies import Plan, Sweep, counted, prefixed
from featjax.studies.linear import nulls
from featjax.studies.linear import setup as linear
from featjax.studies.linear.setup import RECIPE, Setup
from featjax.studies.rule_geometry import induction
from featjax.sweeps.engine import Arrays, Job
from featjax.sweeps.grid import Grid, axis

_MOST_POINTS = 2_000
_DIMS = {
    "behaviour_correlation": ("snapshot",),
    "similarity": ("snapshot", "item", "other_item"),
    "hidden": ("snapshot", "item", "hidden_1"),
    "item_projection": ("item", "other_item"),
    "property_projection": ("property", "other_property"),
}


def plan(config: Mapping[str, Any], cache_dir: Path | None = None) -> Plan:
    linear.one_hidden_layer(config)
    rules = {
        key: np.union1d(axis(key, config[key]), [0.0, config["focus"][key]])
        for key in ("gamma", "eta")
    }
    seeds = checks.seeds(config["seeds"])
    setup = Setup.of(config, np.abs(rules["gamma"]).max())
    task = setup.task
    shown = checks.integer("shown_items", config["shown_items"], minimum=2)
    items, features = (linear.spread(len(names), shown) for names in (task.items, task.properties))
    points = checks.integer("time_points", config["time_points"], 2, _MOST_POINTS // len(items))
    starts = checks.integer("mds_starts", config["mds_starts"])
    epochs = setup.options["epochs"]
    # Closer together early on, where the strong Hebbian rules do all their learning.
    times = np.unique((np.linspace(0, 1, points) ** 2 * epochs).round().astype(int))
    simulator = setup.simulator(["error"], times, properties=True)

    def measure(cells: Arrays) -> Arrays:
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

    job = setup.job(simulator, {**rules, "seed": seeds}, measure, _DIMS)
    names = {"item": np.array(task.items)[items], "property": np.array(task.properties)[features]}
    names |= {f"other_{dim}": labels for dim, labels in names.items()}
    job = dataclasses.replace(job, coords={**job.coords, **names})
    focus = dict(config["focus"])
    chosen = epochs // 2 if focus["epoch"] is None else focus["epoch"]
    focus["epoch"] = checks.integer("focus.epoch", chosen, 0, epochs)
    jobs = {"networks": job, "induction": induction.job(setup, seeds, focus, items)}
    if setup.null_tables:
        jobs["null"] = nulls.job(
            setup,
            lambda own, seeds: induction.job(own, seeds, focus, items),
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
        return setup.described(data).assign_attrs({f"focus_{k}": x for k, x in focus.items()})

    cells = len(rules["gamma"]) * len(rules["eta"])
    size = (
        8 * cells * len(seeds) * len(times) * len(items) * (len(items) + setup.options["hidden"][0])
    )
    size += 16 * len(seeds) * len(items) * (induction.MOMENTS + len(items))
    return Plan(
        summary=(
            f"{cells} rules x {counted(len(seeds), 'seed')} of {epochs:,} epochs, and an "
            f"MDS of {len(times) * len(items)} points for each rule{setup.summary}"
        ),
        result_bytes=size,
        memory_bytes=2 * size + simulator.memory_bytes(cells * len(seeds)),
        digest=setup.digest,
        compute=compute,
        jobs={**jobs, "mds": _embedding(rules, simulated, starts)},
    )


def _embedding(rules: Mapping[str, Any], hidden: Callable[..., np.ndarray], starts: int) -> Job:
    """One MDS for each rule, of all its time points up to any divergence."""

    def work(cells: Arrays) -> Arrays:
        patterns = hidden(cells["gamma"][0], cells["eta"][0])
        sound = np.isfinite(patterns).all(axis=(1, 2))
        points = np.full((*patterns.shape[:2], 2), np.nan)
        points[sound], stress = analysis.mds(patterns[sound], starts=starts)
        return {"embedding": points[None], "stress": np.array([stress])}

    def sample() -> float:
        patterns, began = hidden(0.0, 0.0), time.perf_counter()
        analysis.mds(patterns[np.isfinite(patterns).all(axis=(1, 2))], starts=1)
        return starts * (time.perf_counter() - began)

    dims = {"embedding": ("snapshot", "item", "dimension")}
    return Job(
        Grid(rules), work, 1, dims, {}, lambda _: hidden(0.0, 0.0), sample=sample, recipe=RECIPE
    )
