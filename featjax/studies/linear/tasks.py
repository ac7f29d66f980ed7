"""From a config's `task` group to a task, at the scale at which γ and η mean what they should."""

import hashlib
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from featjax import datasets
from featjax.base import checks
from featjax.datasets import Task

# At η = 0, (cY, γ/c, λ/c, √c W) has the dynamics of (Y, γ, λ, W). So γ means the same on two tasks
# only if their targets have the same scale.
_PAPERS_SCALE = math.sqrt(15)


def from_config(
    config: Mapping[str, Any], to_keep: str = "Set task.rescale_targets=False"
) -> tuple[Task, str, float]:
    """The task, a digest of it if it is from files, and what its targets were multiplied by."""
    task, digest = _as_given(config)
    if config["centre"]:
        centred = task.targets - task.targets.mean(axis=0)
        if not np.abs(centred).max() > 1e-12 * np.abs(task.targets).max():
            raise checks.InputError("Every item has the same properties: nothing to learn.")
        task = replaced(task, targets=centred)
    if config["path"] is None:
        return task, digest, 1.0
    if config["rescale_inputs"] and not task.orthonormal:
        # The Hebbian term grows with the square of the inputs, and no learning rate tames it.
        size = np.linalg.norm(task.inputs, 2)
        if size > 0 and abs(size - 1) > 1e-6:
            warnings.warn(
                f"Dividing the inputs by {size:.4g}, so that eta means what it does for one-hot "
                "inputs. Set task.rescale_inputs=False to keep them.",
                stacklevel=2,
            )
            task = replaced(task, inputs=task.inputs / size)
    top = np.linalg.norm(task.targets.T @ task.inputs, 2) if config["rescale_targets"] else 0
    if not top or abs(top / _PAPERS_SCALE - 1) < 1e-6:
        return task, digest, 1.0
    factor = float(_PAPERS_SCALE / top)
    warnings.warn(
        f"Multiplying the targets by {factor:.4g}, to the paper's top singular value of √15, so "
        f"that gamma means what it does there. {to_keep} to keep them.",
        stacklevel=2,
    )
    return replaced(task, targets=factor * task.targets), digest, factor


def _as_given(config: Mapping[str, Any]) -> tuple[Task, str]:
    if config["path"] is None:
        for key in ("inputs_path", "long", "select", "sheet", "columns"):
            if config[key] is not None:
                raise checks.InputError(f"task.{key} needs task.path, the table of targets.")
        return datasets.hierarchy(config["depth"], config["branching"], inputs=config["inputs"]), ""
    coded = checks.choice("task.inputs", config["inputs"], ("one_hot", "orthonormal")) != "one_hot"
    if coded and config["inputs_path"] is not None:
        raise checks.InputError("Give either task.inputs_path or task.inputs, not both.")
    task = datasets.read_task(
        config["path"],
        config["inputs_path"],
        long=config["long"],
        items=config["select"],
        names=False if config["names"] == "none" else config["names"],
        **{
            key: config[key]
            for key in ("header", "separator", "encoding", "sheet", "columns", "missing")
        },
    )
    digest = hashlib.sha256(repr((task.items, task.properties)).encode())
    digest.update(task.inputs.tobytes())
    digest.update(task.targets.tobytes())
    return with_orthonormal_code(task) if coded else task, digest.hexdigest()


def is_the_papers(task: Task) -> bool:
    """Whether it is the paper's tree, under any names and in any order."""
    paper = datasets.hierarchy()
    if task.targets.shape != paper.targets.shape or not task.orthonormal:
        return False
    binary = np.allclose(task.targets, task.targets > 0.5)
    same_modes = len(task.modes.s) == 8 and np.allclose(task.modes.s, paper.modes.s)
    return (
        binary
        and same_modes
        and np.allclose(np.sort(task.targets.sum(0)), np.sort(paper.targets.sum(0)))
    )


def with_orthonormal_code(task: Task) -> Task:
    """The task with its inputs randomly rotated: one-hot inputs become an orthonormal code."""
    return replaced(task, inputs=task.inputs @ datasets.trees.orthonormal(task.inputs.shape[1], 0))


def replaced(task: Task, **arrays: np.ndarray) -> Task:
    given: dict[str, Any] = {"inputs": task.inputs, "targets": task.targets} | arrays
    return Task(**given, items=task.items, properties=task.properties)
