"""Answers `one_step.py`, a line at a time. It uses only what every version of featjax has."""

import functools
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from featjax.datasets import Task, hierarchy
from featjax.rules import simulate

MAGNITUDES = np.geomspace(1e-5, 0.8, 80)
GAMMA = np.union1d(np.linspace(-1.5, 1.5, 76).round(2), [0])
ETA = np.concatenate([-MAGNITUDES[::-1], [0], MAGNITUDES])
NORMS = ("error", "mode_strength", "weight_norm", "update_norm")
DEEP = {"hidden": (32, 32), "init_scale": 0.02, "dt": 0.5}


def norms(items: int, properties: int) -> Task:
    """Random, since the time depends on the size alone."""
    targets = np.random.default_rng(0).random((items, properties)) < 0.1
    return Task(np.eye(items), targets * 15**0.5 / np.linalg.norm(1.0 * targets, 2))


@functools.cache
def cases() -> dict[str, tuple[Task, Any, Any, int, dict[str, Any]]]:
    """The task, γ, η, the epochs and any other arguments."""
    tree, some = hierarchy(), np.linspace(-0.1, 0.1, 16)
    correlated = Task(0.8 * np.eye(8) + 0.05, tree.targets)
    return {
        "The paper's grid": (tree, GAMMA[::3], ETA[::6], 10_000, {}),
        "Leuven's size, 129 x 764": (norms(129, 764), some, 1e-3, 1000, {}),
        "McRae's size, 541 x 2,526": (norms(541, 2526), some[::4], 1e-3, 1000, {}),
        "The paper's grid, with update norms": (
            tree,
            GAMMA[::6],
            ETA[::6],
            10_000,
            {"record": NORMS},
        ),
        "The paper's grid, in float64": (tree, GAMMA[::6], ETA[::12], 10_000, {"dtype": "float64"}),
        "One network": (tree, 0.1, 1e-3, 300_000, {}),
        "One network of 4 hidden units": (tree, 0.1, 1e-3, 300_000, {"hidden": (4,)}),
        "512 hidden units": (tree, some, 1e-3, 2000, {"hidden": (512,)}),
        "Correlated inputs": (correlated, some, 1e-3, 10_000, {}),
        "`euler`, two hidden layers": (tree, some[::4], 1e-3, 500, {"dynamics": "euler", **DEEP}),
        "`steady`, two hidden layers": (tree, some, 1e-3, 1000, {"dynamics": "steady", **DEEP}),
    }


def microseconds(case: str) -> float:
    task, gamma, eta, epochs, options = cases()[case]
    began = time.perf_counter()
    simulate(task, gamma, eta, epochs=epochs, **options)
    return 1e6 * (time.perf_counter() - began) / (np.size(gamma) * np.size(eta) * epochs)


def peak_megabytes(properties: int) -> float:
    """Of a fresh process that trains 16 networks on 100 items."""
    return float(subprocess.check_output([sys.executable, __file__, str(properties)]))


def train(properties: int) -> None:
    simulate(norms(100, properties), np.linspace(-1, 1, 8), seeds=2, epochs=100)
    # Linux's own figure, since `getrusage` starts from the parent's peak.
    status = Path("/proc/self/status").read_text()
    print(int(status.partition("VmHWM:")[2].split()[0]) / 1e3)


if __name__ == "__main__":
    for line in () if sys.argv[1:] else map(str.strip, sys.stdin):
        if line == "memory":
            print(round(peak_megabytes(10_000) - peak_megabytes(100)), flush=True)
        else:
            print("|".join(cases()) if line == "cases" else microseconds(line), flush=True)
    for size in sys.argv[1:]:
        train(int(size))
