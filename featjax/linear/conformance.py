"""What every back end must pass: small simulations, held against the literal equations."""

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from featjax.datasets import Task, hierarchy
from featjax.families.contrastive_hebbian import NAMED
from featjax.linear import literal, settings
from featjax.linear.backend import Backend, Problem
from featjax.linear.simulator import Cells, Simulator, gaussian_weights

# Of a record's largest value.
TOLERANCES = {"float32": 2e-4, "float64": 1e-9}
_RULES = (*itertools.product((-0.6, 0.4), (-0.02, 0.03)), (0.2, 0.0))


@dataclass(frozen=True)
class Case:
    """A task, and `simulate`'s arguments. Each rule is run from two seeds."""

    task: Task
    hidden: tuple[int, ...]
    dtype: str = "float64"
    dynamics: str = "one_step"
    rules: tuple[tuple[float, float], ...] = _RULES
    epochs: int = 33
    learning_rate: float = 0.01
    init_scale: float = 0.1

    def mismatch(self, backend: Callable[[Problem], Backend]) -> float:
        """The largest difference from the literal equations, in units of the tolerance."""
        cells = self._cells
        simulator = Simulator(self._settings, backend=backend)
        simulator.warm_up(len(cells.seed))
        simulated = simulator(cells)
        worst = 0.0
        for index, expected in enumerate(self._expected):
            if simulated["diverged"][index] != (expected is None):
                return np.inf
            if expected is None:  # Its first record stands, and its last ones are missing.
                error = simulated["error"][index]
                weights = simulated["weights_1"][index]
                if np.isnan([error[0], error[-1], weights[-1].max()]).tolist() != [0, 1, 1]:
                    return np.inf
            for name, values in (expected or {}).items():
                got = simulated[name][index]
                got = got if len(got) == len(values) else got[-1:]
                gap = np.abs(got - values).max() / np.abs(values).max()
                worst = max(worst, np.nan_to_num(gap, nan=np.inf))
        return worst / TOLERANCES[self.dtype]

    @property
    def _cells(self) -> Cells:
        gamma, eta = np.repeat(self.rules, 2, axis=0).T
        shared = (np.full(len(gamma), x) for x in (self.learning_rate, self.init_scale))
        return Cells(gamma, eta, np.arange(len(gamma)) % 2, *shared)

    @functools.cached_property
    def _settings(self) -> settings.Settings:
        return settings.Settings(
            self.task,
            self.epochs,
            record_every=max(7, self.epochs // 20),
            hidden=self.hidden,
            weights=None,
            dynamics=self.dynamics,
            dt=0.3,
            euler_updates=12,
            dtype=np.dtype(self.dtype),
            record=tuple(settings.CURVES),
            snapshots=(0, 10, self.epochs),
            keep=tuple(f"weights_{i + 1}" for i in range(len(self.hidden) + 1)),
        )

    @functools.cached_property
    def _expected(self) -> list[Mapping[str, np.ndarray] | None]:
        """Each cell's records, or just the last of them; None if it diverges."""
        cells = zip(self._cells.gamma, self._cells.eta, self._cells.seed, strict=True)
        with np.errstate(all="ignore"):
            return [self._literal(*cell) for cell in cells]

    def _literal(self, gamma: float, eta: float, seed: int) -> Mapping[str, np.ndarray] | None:
        task = self.task
        settings = self._settings
        start = gaussian_weights(settings.shapes, seed, self.init_scale)
        train = functools.partial(literal.train, task, start, gamma, eta, self.learning_rate)
        early, run = (
            train(n, settings.dynamics, settings.dt, settings.euler_updates)
            for n in settings.snapshots[1:]
        )
        if not np.isfinite(run.error[-1]):
            return None
        recorded = settings.recorded_epochs
        mapping = functools.reduce(np.matmul, run.weights[::-1])
        snapshots = zip(start, early.weights, run.weights, strict=True)
        return {
            "error": run.error[recorded],
            "settled_error": run.settled_error[recorded],
            "mode_strength": np.diag(task.modes.u.T @ mapping @ task.modes.v)[None],
            "weight_norm": np.array([[np.linalg.norm(w) for w in run.weights]]),
            "update_norm": run.update_norm[None],
            **{f"weights_{i}": np.stack(layer) for i, layer in enumerate(snapshots, start=1)},
        }


def random_task(items: int, properties: int, inputs: int = 0, rank: int = 0) -> Task:
    """A random task. Its inputs are orthonormal, unless it is given a number of them."""
    rng = np.random.default_rng([items, properties])
    x = rng.normal(size=(items, inputs or items))
    x = x / np.linalg.norm(x, 2) if inputs else np.linalg.qr(x).Q
    y = rng.normal(size=(items, properties))
    y = rng.normal(size=(items, rank)) @ rng.normal(size=(rank, properties)) if rank else y
    return Task(x, 3 * y / np.linalg.norm(y, 2))


@functools.cache
def cases() -> dict[str, Case]:
    """The first few are the ones that `featjax check` has time for on any device."""
    tree = hierarchy()
    task = random_task
    papers: dict[str, Any] = {"epochs": 2000, "learning_rate": 0.005, "init_scale": 1e-10}
    named = tuple(x for name, x in NAMED.items() if "strong" not in name)
    return {
        "the paper's task": Case(tree, (32,), "float32", rules=named, **papers),
        "a wide task": Case(task(45, 130), (7,), "float32"),
        "divergence": Case(
            tree, (32,), "float32", rules=((0, 0), (1.5, -0.8)), epochs=300, learning_rate=0.1
        ),
        "correlated inputs": Case(task(30, 2, inputs=3), (5,)),
        "euler": Case(task(7, 9), (5, 6), dynamics="euler"),
        "steady": Case(task(6, 11, inputs=4), (5, 17, 4), dynamics="steady"),
        "one of everything": Case(task(1, 1), (1,)),
        "odd sizes": Case(task(13, 19), (67,), "float32"),
        "odd sizes in float64": Case(task(19, 13), (37,)),
        "few properties": Case(task(21, 3), (4,)),
        "low rank": Case(task(12, 30, rank=3), (5,)),
        "wide, of low rank": Case(task(70, 90, rank=40), (17,)),
        "more inputs and properties than items": Case(task(4, 25, inputs=19), (6,)),
        "more properties than inputs can reach": Case(task(9, 40, inputs=3), (3,)),
        "euler, thin output": Case(task(5, 2), (18,), dynamics="euler"),
        "euler, many items": Case(task(40, 60), (3, 9, 4), dynamics="euler"),
        "steady, one hidden layer": Case(task(40, 60, rank=9), (4,), dynamics="steady"),
    }
