"""One rule in a shallow and a deep network."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from featjax import checks
from featjax.analysis import similarity_matrix
from featjax.rules.linear.simulator import Simulator
from featjax.studies import Plan, Sweep, counted, prefixed
from featjax.studies.linear import nulls
from featjax.studies.linear import setup as linear
from featjax.studies.linear.pace import Pace
from featjax.studies.linear.setup import TRAINED, Setup
from featjax.sweeps.engine import Arrays, Job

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


def plan(config: Mapping[str, Any], cache_dir: Path | None = None) -> Plan:
    checks.choice("dynamics", config["dynamics"], ("euler", "steady"))
    seeds = checks.seeds(config["seeds"])
    rule = {key: config[key] for key in ("gamma", "eta")}
    deep = Setup.of({**config, **config["deep"]}, abs(rule["gamma"]), _PACE)
    task = deep.task
    # The same rate and yardstick, so that only the depth and what goes with it differ.
    setups = {"shallow": deep.but(**config["shallow"]), "deep": deep}
    items = linear.spread(len(task.items), checks.integer("shown_items", config["shown_items"], 2))
    epochs = deep.options["epochs"]
    record = [*TRAINED, "error", "mode_strength", "free_activity"]
    moments = [round(moment * epochs) for moment in _MOMENTS]
    simulators = {name: setups[name].simulator(record, moments) for name in _NETWORKS}
    widths = {name: simulators[name].settings.hidden for name in _NETWORKS}
    if len(widths["deep"]) <= len(widths["shallow"]):
        raise checks.InputError("deep.hidden must have more layers than shallow.hidden.")
    jobs = {name: _job(setups[name], simulators[name], seeds, items, rule) for name in _NETWORKS}
    for name in _NETWORKS if deep.null_tables else ():
        jobs[f"null_{name}"] = nulls.job(
            setups[name],
            lambda own, seeds: own.hallmarks_job({"seed": seeds}, **rule),
            [*nulls.HALLMARKS],
        )

    def compute(sweep: Sweep) -> xr.Dataset:
        done = [sweep(name, job) for name, job in jobs.items()]
        data = xr.concat(done[:2], "network", join="outer")
        if deep.null_tables:
            data = data.merge(
                prefixed(xr.concat(done[2:], "network").transpose("table", ...), "null")
            )
        data = deep.labelled(data).assign_coords(network=list(_NETWORKS)).assign_attrs(rule)
        for key in config["deep"]:  # These differ between the networks.
            data.coords[key] = (
                "network",
                [setups[name].attrs.get(key, np.nan) for name in _NETWORKS],
            )
            data.attrs.pop(key, None)
        return data

    curves = simulators["deep"].settings.records * 2 * (1 + len(deep.yardstick.modes))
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
    setup: Setup, simulator: Simulator, seeds: Any, items: np.ndarray, rule: Mapping[str, Any]
) -> Job:
    def measure(cells: Arrays) -> Arrays:
        records = simulator(cells)
        layers = (records[f"free_activity_{i}"] for i in simulator.coords["layer"])
        return setup.measured(records, simulator.epochs) | {
            "feedforward_error": records["error"],
            "feedforward_level_strength": records["mode_strength"][..., setup.yardstick.modes],
            "similarity": np.stack([similarity_matrix(h[:, :, items]) for h in layers], axis=1),
            "diverged": records["diverged"],
        }

    job = setup.job(simulator, {"seed": seeds}, measure, _DIMS, **rule)
    names = np.array(setup.task.items)[items]
    return dataclasses.replace(job, coords={**job.coords, "item": names, "other_item": names})
