"""One subject's fitted agent, trial by trial: its state, its evidence and its hidden activities."""

from typing import Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import PyTree

from featjax.agents.interface import Agent, Design, Params
from featjax.base import machine
from featjax.behaviour.fitting import Fit
from featjax.behaviour.particles import Stretches
from featjax.behaviour.study import Study
from featjax.behaviour.tables import MOST_STIMULI, Row
from featjax.datasets import Trials
from featjax.sweeps.programs import is_key
from featjax.training.trainer import size_of


def subject_states(study: Study, agent: Agent, fit: Fit, subject: int) -> xr.Dataset:
    trials = study.trials
    every_row, designs, cohort = study.written(agent)
    span = np.arange(*cohort.starts[subject : subject + 2])
    rows = jax.tree.map(lambda x: x[span], every_row)
    firsts = np.sort(np.unique(trials.stimulus[span], return_index=True)[1])[:MOST_STIMULI]
    firsts = firsts[np.argsort(trials.stimulus[span[firsts]])]

    def observe(params: Params, state: PyTree, row: Row) -> PyTree:
        leaves = jax.tree.leaves_with_path(state, lambda x: isinstance(x, Design))
        by_name = {
            "_".join(["state", *(jax.tree_util.keystr((x,), simple=True) for x in path)]): leaf
            for path, leaf in leaves
            if not isinstance(leaf, Design) and not is_key(leaf) and leaf.dtype != np.uint32
        }
        activities = jax.vmap(lambda x: agent.activities(params, state, x))(rows.x[firsts])
        return by_name, agent.evidence(params, state, row.x), activities

    def require_room(shapes: PyTree) -> None:
        size = 8.0 * size_of(shapes)
        machine.require_memory(size, "This subject's states", "Use a smaller agent.")

    runner = study.runner(agent)
    stretch = Stretches.up_to(int(cohort.lengths.max())).of_trial[: len(span)]
    z = fit.likeliest_z[subject]
    seeds = fit.likeliest_seeds[subject][stretch]
    by_name, evidence, activities = runner.replay(
        z, seeds, rows, designs, trials.sequence[span], observe, require_room
    )

    def dims(name: str, rank: int) -> list[str]:
        return [f"{name}_axis_{axis}" for axis in range(rank)]

    variables: dict[str, Any] = {
        name: (("trial", *dims(name, x.ndim - 1)), x) for name, x in by_name.items()
    }
    variables["evidence"] = ("trial", "choice"), evidence
    for name, x in activities.items():
        variables[name] = ("trial", "stimulus", f"{name}_unit"), x.reshape(*x.shape[:2], -1)
    coords = {
        "trial": np.arange(len(span)),
        "row": ("trial", trials.table.cells.index.get_level_values(1)[span].to_numpy()),
        "stimulus": _stimulus_names(trials, span[firsts]),
    }
    if len(trials.choices) == evidence.shape[1]:
        coords["choice"] = list(trials.choices)
    free = runner.model.free
    params = {name: float(free[name].value(x)) for name, x in zip(free, z, strict=True)}
    return xr.Dataset(variables, coords, params)


def _stimulus_names(trials: Trials, rows: np.ndarray) -> list[str]:
    """Each stimulus's values in the table, with commas between them."""
    table = trials.table.take(rows)
    columns = [table.names(heading) for heading in trials.input_names]
    return [",".join(values) for values in zip(*columns, strict=True)] or ["none"]
