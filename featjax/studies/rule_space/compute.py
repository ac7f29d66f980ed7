"""Simulates the grid and the named rules, reducing each chunk to its measures."""

import copy
import functools
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from ml_collections import ConfigDict

from featjax import Plan, get_config
from featjax.analysis import behaviour_correlation
from featjax.analysis.curves import balance
from featjax.base import checks
from featjax.rules.linear.simulator import Cells, Simulator
from featjax.studies import Arrays, Sweep, counted, prefixed
from featjax.studies.linear import nulls, tasks
from featjax.studies.linear.simulations import RULES, TRAINED, Simulation
from featjax.sweeps.grid import axis

_NAMED = [name for name in RULES if name != "strong anti-Hebbian"]
_LONGEST_AXIS = 100_000
# A cell is chaotic if its twin's error ever differs by this share of the targets' size.
_CHAOS = 1e-3
# The first layer has hardly moved if its path is shorter than this share of a learned layer.
_STILL = 1e-3
# About a minute and a half of two cores.
_QUICK_OPERATIONS = 2e13
_THINNER = ({"seeds": 1}, {"gamma.step": 0.1875, "eta.count": 10})
_DESCRIPTIONS = {
    "onset": "first epoch at which a level's mode has 5% of its learned strength",
    "lag": "mean gap between the onsets of successive levels, in epochs",
    "relative_lag": "lag divided by the last onset",
    "plateaus": "number of plateaus in the error, as the authors count them",
    "stages": "number of nearly flat stretches between lasting drops of the error",
    "illusion": "area under the illusory property's activation, in activation x epochs",
    "learning_time": "first epoch at which the error is at most converged_error",
    "final_error": "summed squared error at the last epoch",
    "update_balance": "(contrastive - Hebbian) / total, of the first layer's summed update norms",
    "weight_balance": "(first - last) / (first + last), of the layers' summed weight norms",
    "behaviour_correlation": "Pearson r of hidden and target similarities at the last epoch",
    "diverged": "whether the network blew up",
    "chaotic": "whether rounding-sized nudges change the error curve",
}


def plan(config: ConfigDict) -> Plan:
    axes = _axes(config)
    named_axes = {"rule": _NAMED, "seed": checks.seeds(config["named_seeds"], "named_seeds")}
    simulation = Simulation.of(config, feedback=max(1.0, np.abs(axes["gamma"]).max()))
    record = [*TRAINED, "weight_norm", "update_norm"]
    if simulation.dynamics != "one_step":
        record.append("free_activity")
    simulator = simulation.simulator(record, snapshots=[simulation.epochs])
    twins, has_null = config["find_chaos"], simulation.null_tables > 0
    copies = 1 + twins + has_null
    if config["thin_grid"] and not tasks.is_the_papers(simulation.task):
        axes = _thinned(config, copies * simulator.problem.operations * simulation.epochs)
    cells, named_cells = (math.prod(map(len, a.values())) for a in (axes, named_axes))
    measure = functools.partial(_measure, simulation, simulator, twins)
    jobs = {
        "named": simulation.job(
            simulator, named_axes, functools.partial(measure, True), runs=1 + twins
        ),
        "grid": simulation.job(simulator, axes, functools.partial(measure, False), runs=1 + twins),
    }
    if has_null:
        jobs["null"] = nulls.job(
            simulation,
            lambda own, seeds: own.hallmarks_job({"rule": _NAMED, "seed": seeds}),
            [*nulls.STORED],
        )
        jobs["shuffled_grid"] = simulation.shuffled(0).hallmarks_job(axes)

    def compute(sweep: Sweep) -> xr.Dataset:
        done = {name: sweep(name, job) for name, job in jobs.items()}
        data = done["grid"]
        for name, variable in data.data_vars.items():
            variable.attrs["long_name"] = _DESCRIPTIONS[str(name)]
        data = data.merge(prefixed(done["named"], "named", "seed"))
        if has_null:
            shuffled = done["shuffled_grid"][[*nulls.STORED, "final_error", "diverged"]]
            data = data.merge(prefixed(done["null"], "null")).merge(prefixed(shuffled, "shuffled"))
        return simulation.labelled(data)

    levels = len(simulation.hallmarks.modes)
    curves = named_cells * simulator.settings.records * (1 + levels)
    size = 4 * (cells * (11 + levels) * (1 + has_null) + curves)
    networks = cells * copies + named_cells * (1 + twins) + len(_NAMED) * simulation.null_tables
    return Plan(
        summary=(
            f"{len(axes['gamma'])} gamma x {len(axes['eta'])} eta x "
            f"{counted(len(axes['seed']), 'seed')} and {len(_NAMED)} named rules: {networks:,} "
            f"networks{', twins included,' * twins} of {simulation.epochs:,} epochs"
            f"{simulation.summary}"
        ),
        result_bytes=size,
        memory_bytes=1.5 * size + (1 + twins) * simulator.memory_bytes(max(cells, named_cells)),
        digest=simulation.digest,
        compute=compute,
        jobs=jobs,
    )


def _axes(config: Mapping[str, Any]) -> dict[str, Any]:
    gamma, eta = _gamma(config["gamma"]), _eta(config["eta"])
    return {"gamma": gamma, "eta": eta, "seed": checks.seeds(config["seeds"])}


def _shape(axes: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(map(len, axes.values()))


def _thinned(config: ConfigDict, cell_operations: float) -> dict[str, Any]:
    """The axes, with "quick"'s own values given up in turn until the grid is within the budget."""
    config, quick, axes = copy.deepcopy(config), get_config("rule_space", "quick"), _axes(config)
    asked = _shape(axes)
    for step in _THINNER:
        if math.prod(_shape(axes)) * cell_operations > _QUICK_OPERATIONS:
            config.update_from_flattened_dict(
                {k: x for k, x in step.items() if config[k] == quick[k]}
            )
            axes = _axes(config)
    if (shape := _shape(axes)) != asked:
        before, after = (" x ".join(map(str, each)) for each in (asked, shape))
        warnings.warn(
            f"This task is large, so the grid of gamma x eta x seeds is {after}, not {before}. "
            "Set thin_grid=False to keep it whole.",
            stacklevel=2,
        )
    return axes


def _gamma(config: Mapping[str, Any]) -> np.ndarray:
    if config["points"] is not None:
        return np.sort(axis("gamma.points", config["points"]))
    low, high, step = config["min"], config["max"], checks.positive("gamma.step", config["step"])
    if low > high:
        raise checks.InputError(
            f"The grid is empty: gamma.min ({low}) is above gamma.max ({high})."
        )
    if (steps := (high - low) / step) > _LONGEST_AXIS:
        raise checks.InputError(
            f"gamma would have {steps:,.0f} values, and the limit is {_LONGEST_AXIS:,}. "
            "Raise gamma.step."
        )
    values = axis("gamma", low + step * np.arange(math.floor(steps + 1e-9) + 1))
    return np.union1d(values, [0.0]) if low <= 0 <= high else values


def _eta(config: Mapping[str, Any]) -> np.ndarray:
    if config["points"] is not None:
        return np.sort(axis("eta.points", config["points"]))
    low, high = (checks.positive(f"The magnitude eta.{end}", config[end]) for end in ("min", "max"))
    count = checks.integer("eta.count", config["count"], maximum=_LONGEST_AXIS)
    if low > high:
        raise checks.InputError(f"The grid is empty: eta.min ({low}) is above eta.max ({high}).")
    magnitudes = axis("eta", np.geomspace(low, high, count if low < high else 1))
    return np.concatenate([-magnitudes[::-1], [0.0], magnitudes])


def _measure(
    simulation: Simulation, simulator: Simulator, twins: bool, curves: bool, cells: Cells
) -> Arrays:
    """A chunk's measures; with `curves`, its error and each level's strength too."""
    task, records = simulation.task, simulator(cells)
    measures = simulation.measured(records, simulator.epochs, curves)

    contrastive, hebbian, total = records["update_norm"][:, -1, 0].T
    still = _STILL * math.sqrt(simulation.hallmarks.learned[0])
    measures["update_balance"] = balance(contrastive, hebbian, total, still)
    first, *_, last = records["weight_norm"].sum(axis=1, dtype=np.float64).T
    measures["weight_balance"] = balance(first, last, first + last, 0)
    if simulation.dynamics == "one_step":
        hidden = task.inputs @ records["weights_1"][:, 0].mT
    else:
        hidden = records[f"free_activity_{len(simulation.hidden)}"][:, 0]
    r = behaviour_correlation(hidden, task.targets)
    # Where nothing was learned, the hidden activity is vanishing and its pattern means nothing.
    measures["behaviour_correlation"] = np.where(np.isnan(measures["plateaus"]), np.nan, r)

    measures = {name: values.astype(np.float32) for name, values in measures.items()}
    measures["diverged"] = records["diverged"]
    if twins:
        gap = np.abs(simulator(cells, twin=True)[TRAINED[0]] - records[TRAINED[0]]).max(axis=1)
        # NaN where only the twin diverged, which counts.
        measures["chaotic"] = ~records["diverged"] & ~(gap <= _CHAOS * np.sum(task.targets**2))
    return measures
