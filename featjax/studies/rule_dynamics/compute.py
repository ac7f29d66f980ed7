"""The named rules under three conditions, and the paper's smaller demonstrations."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from ml_collections import ConfigDict

from featjax import Job, Plan
from featjax.analysis import coupling, mode_weights, onsets
from featjax.base import checks
from featjax.datasets import Task
from featjax.datasets.trees import orthonormal
from featjax.rules import gradient_descent_curves, initial_weights
from featjax.rules.linear import theory
from featjax.rules.linear.simulator import Cells, Simulator
from featjax.studies import Arrays, Sweep, prefixed
from featjax.studies.linear import nulls, tasks
from featjax.studies.linear import simulations as linear
from featjax.studies.linear.simulations import RULES, TRAINED, Simulation
from featjax.sweeps.grid import axis

_SHOWN_MODES, _SHOWN_UNITS = 8, 32
# The snapshots of Figure S2, as multiples of the run's epochs.
_MOMENTS = (0, 0.1, 0.2, 0.4, 0.8, 1.6)
_FEEDBACK_RULES = ["gradient descent", "contrastive Hebbian", "quasi-predictive coding"]

Work = tuple[Job, Simulator]


def plan(config: ConfigDict) -> Plan:
    linear.one_hidden_layer(config)
    seeds = checks.seeds(config["seeds"])
    grids = {
        group: {
            key: np.sort(axis(f"{group}.{key}", config[group][key])) for key in ("gamma", "eta")
        }
        for group in ("decoupling", "update_norms")
    }
    feedback = max(1.0, *(np.abs(grid["gamma"]).max() for grid in grids.values()))
    simulation = Simulation.of(config, feedback)
    task = simulation.task
    large = checks.positive("large_init_scale", config["large_init_scale"])
    conditions = {
        "standard": simulation,
        "orthonormal": simulation.on(tasks.with_orthonormal_code(task)),
        "large": dataclasses.replace(simulation, init_scale=large),
    }
    norms = grids["update_norms"]
    work = {name: _named_rules(each, seeds) for name, each in conditions.items()} | {
        "theory": _theory(simulation, seeds),
        "illusions": _illusions(simulation, seeds),
        "decoupling": _decoupling(simulation, {**grids["decoupling"], "seed": seeds}),
        "gamma_norms": _update_norms(simulation, {"gamma": norms["gamma"], "seed": [0]}),
        "eta_norms": _update_norms(simulation, {"eta": norms["eta"], "seed": seeds}),
        "autoencoder": _autoencoder(simulation, seeds),
    }
    jobs = {name: job for name, (job, _) in work.items()}
    if simulation.null_tables:
        jobs["null"] = nulls.job(simulation, lambda *own: _named_rules(*own)[0], [*nulls.STORED])

    def compute(sweep: Sweep) -> xr.Dataset:
        done = {name: sweep(name, job) for name, job in jobs.items()}
        named = xr.concat([done[name] for name in conditions], "condition")
        parts = [
            named.assign_coords(condition=list(conditions)),
            prefixed(done["theory"], "theory"),
            prefixed(done["illusions"], "illusion", "rule").assign_coords(
                probe=simulation.hallmarks.probes()
            ),
            prefixed(done["decoupling"], "decoupling", "gamma", "eta"),
            done["gamma_norms"].isel(seed=0, drop=True).rename(update_norm="update_norm_by_gamma"),
            done["eta_norms"].rename(update_norm="update_norm_by_eta"),
            prefixed(done["autoencoder"], "autoencoder", "rule"),
            _decomposition(task),
            *([prefixed(done["null"], "null")] if "null" in done else []),
        ]
        merged = xr.merge(parts, join="exact", compat="equals", combine_attrs="drop")
        return simulation.labelled(merged).assign_attrs(large_init_scale=large)

    networks = sum(job.grid.size for job, _ in work.values())
    # No network keeps more than two curves for each shown mode, in float64 at most.
    size = networks * work["standard"][1].settings.records * 16 * _SHOWN_MODES
    return Plan(
        summary=f"{networks:,} networks, most of {simulation.epochs:,} epochs{simulation.summary}",
        result_bytes=size,
        memory_bytes=2 * size
        + max(each.memory_bytes(job.grid.size) for job, each in work.values()),
        digest=simulation.digest,
        compute=compute,
        jobs=jobs,
    )


def _named_rules(simulation: Simulation, seeds: Any) -> Work:
    """Figures S4 and S6."""
    job = simulation.hallmarks_job({"rule": list(RULES), "seed": seeds}, curves=True)
    return job, simulation.simulator(TRAINED)


def _theory(simulation: Simulation, seeds: Any) -> Work:
    """The closed form from each seed's own weights; missing where it does not apply."""
    simulator, modes = simulation.simulator(TRAINED), simulation.hallmarks.modes
    whitened = functools.cache(lambda: theory.is_whitened(simulation.task))

    def predicted(seed: int) -> np.ndarray:
        weights = initial_weights(
            simulation.task, seed, hidden=simulation.hidden, init_scale=simulation.init_scale
        )
        if not (whitened() and theory.applies(simulation.task, weights)):
            return np.full((len(simulator.epochs), len(modes)), np.nan)
        curves = gradient_descent_curves(
            simulation.task, weights, simulator.epochs, simulation.learning_rate
        )
        return curves.mode_strength.values[:, modes]

    def measure(cells: Cells) -> Arrays:
        strength = np.stack([predicted(seed) for seed in cells.seed])
        onset = onsets(strength, simulation.hallmarks.learned[modes], simulator.epochs)
        return {"level_strength": strength, "onset": onset}

    return simulation.job(simulator, {"seed": seeds}, measure, runs=0), simulator


def _illusions(simulation: Simulation, seeds: Any) -> Work:
    """Figure S7: the activation of properties that the item lacks, and each level's share."""
    simulator, hallmarks = simulation.simulator(TRAINED), simulation.hallmarks
    loadings = np.stack([hallmarks.loadings(hallmarks.item, name) for name in hallmarks.probes()])
    groups = simulation.task.modes.levels[: len(hallmarks.modes)]

    def measure(cells: Cells) -> Arrays:
        strength = simulator(cells)[TRAINED[1]]
        shares = [strength[..., group] @ loadings[:, group].T for group in groups]
        return {
            "activation": (strength @ loadings.T).astype(np.float32),
            "share": np.stack(shares, axis=-1).astype(np.float32),
        }

    dims = {"activation": ("epoch", "probe"), "share": ("epoch", "probe", "level")}
    return simulation.job(
        simulator, {"rule": _FEEDBACK_RULES, "seed": seeds}, measure, dims
    ), simulator


def _decoupling(simulation: Simulation, axes: Mapping[str, Any]) -> Work:
    """Figure S2: W̄₁ and W̄₂ start diagonal, in a random basis R of the hidden layer."""
    (width,), modes = simulation.hidden, simulation.task.modes
    rank = min(width, len(modes.s))
    shown = min(rank, _SHOWN_MODES)
    moments = sorted({max(1, round(moment * simulation.epochs)) for moment in _MOMENTS})

    def draw(seed: int) -> list[np.ndarray]:
        hidden = orthonormal(width, seed)[:, :rank] * np.sqrt(width)  # As long as random weights.
        return [hidden @ modes.v[:, :rank].T, modes.u[:, :rank] @ hidden.T]

    # Weights that only decay leave float32's range, and their pattern is still drawn.
    longer = dataclasses.replace(simulation, epochs=moments[-1], dtype="float64")
    simulator = longer.simulator((), moments, draw, properties=True)

    def measure(cells: Cells) -> Arrays:
        records = simulator(cells)
        rotation = np.stack([orthonormal(width, seed) for seed in cells.seed])[:, None]
        layers = mode_weights(records["weights_1"], records["weights_2"], modes, rotation)
        return {
            "coupling": np.stack([coupling(layer[..., :rank, :rank]) for layer in layers], axis=-1),
            "drift": np.stack([coupling(layer) for layer in layers], axis=-1),
            "weights": np.stack([layer[..., :shown, :shown] for layer in layers], axis=2),
        }

    each = "snapshot", "layer"
    dims = {"coupling": each, "drift": each, "weights": (*each, "row", "column")}
    return longer.job(simulator, axes, measure, dims), simulator


def _update_norms(simulation: Simulation, axes: Mapping[str, Any]) -> Work:
    """Figure S9."""
    simulator = simulation.simulator(["update_norm"])

    def measure(cells: Cells) -> Arrays:
        return {"update_norm": simulator(cells)["update_norm"]}

    return simulation.job(simulator, axes, measure), simulator


def _autoencoder(simulation: Simulation, seeds: Any) -> Work:
    """Section 1.5: the share of an autoencoder's hidden activity that γ = −1 leaves.

    The argument needs zero error, so this is a one-hot task that the hidden layer can hold, trained
    in float64 at the paper's rate, whatever the run's own task is.
    """
    size = min(len(simulation.task.items), *simulation.hidden)
    epochs = 20_000
    identity = Task(np.eye(size), np.eye(size))
    own = dataclasses.replace(
        simulation.on(identity), learning_rate=0.005, epochs=epochs, dtype="float64"
    )
    simulator = own.simulator(["error"], [epochs], properties=True)

    def measure(cells: Cells) -> Arrays:
        records = simulator(cells)
        hidden, w2 = records["weights_1"][:, 0], records["weights_2"][:, 0]
        left, whole = (
            np.linalg.norm(h, axis=(1, 2)) for h in (hidden - w2.mT @ w2 @ hidden, hidden)
        )
        return {"residual": left / whole, "final_error": records["error"][:, -1]}

    rules = ["gradient descent", "quasi-predictive coding"]
    return own.job(simulator, {"rule": rules, "seed": seeds}, measure), simulator


def _decomposition(task: Task) -> xr.Dataset:
    """Figure S1, for as much of the task as can be drawn."""
    u, s, v = task.modes
    rows, columns = (linear.spread(len(side), _SHOWN_UNITS) for side in (u, v))
    modes = slice(2 * _SHOWN_MODES)
    one_hot = np.array_equal(task.inputs, np.eye(len(task.items)))
    return xr.Dataset(
        {
            "correlation": (
                ("property", "input"),
                task.targets[:, rows].T @ task.inputs[:, columns],
            ),
            "u": (("property", "mode"), u[rows, modes]),
            "s": ("mode", s[modes]),
            "v": (("input", "mode"), v[columns, modes]),
        },
        {
            "property": [task.properties[i] for i in rows],
            "input": [task.items[i] if one_hot else f"input {i + 1}" for i in columns],
            "mode": np.arange(1, len(s[modes]) + 1),
        },
    )
