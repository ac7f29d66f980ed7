"""What an experimenter could record of a simulated network: its error and its hidden RDM."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from featjax.datasets import Task
from featjax.rules.linear import settings
from featjax.rules.linear.simulator import Cells, Simulator
from featjax.sweeps import engine

# Snapshots are many, and each is a call of the back end, which a small chunk would not repay.
_CPU_CHUNK, _CHUNK_BYTES = 64, 4e8


def hidden_rdms(patterns: np.ndarray, metric: str) -> np.ndarray:
    """(..., pair), from (..., item, unit)."""
    if metric == "correlation":
        patterns = patterns - patterns.mean(axis=-1, keepdims=True)
    if metric in ("correlation", "cosine"):
        lengths = np.linalg.norm(patterns.astype(np.float64), axis=-1, keepdims=True)
        patterns = patterns / (math.sqrt(2) * np.where(lengths > 0, lengths, 1))
    else:  # What the items share would only add rounding.
        patterns = patterns - patterns.mean(axis=-2, keepdims=True)
    products, (i, j) = patterns @ patterns.mT, np.triu_indices(patterns.shape[-2], 1)
    own = np.diagonal(products, axis1=-2, axis2=-1)
    squares = np.maximum(own[..., i] + own[..., j] - 2 * products[..., i, j], 0)
    return np.sqrt(squares) if metric == "euclidean" else squares


class Observer:
    """Simulates networks with one hidden layer, and looks at them at these `epochs`.

    The least learning rate and initial scale decide the precision.
    """

    def __init__(
        self,
        task: Task,
        epochs: Sequence[int],
        hidden: int,
        least_rate: float,
        least_scale: float,
    ) -> None:
        checked = settings.checked(
            task,
            epochs=epochs[-1],
            record_every=np.diff(epochs, prepend=0).max(),
            learning_rate=[least_rate],
            hidden=hidden,
            init_scale=[least_scale],
            dynamics="one_step",
            dt=1,
            euler_updates=1,
            dtype="auto",
            record=["error"],
            snapshots=epochs,
        )
        checked = dataclasses.replace(checked, at_snapshots=True)
        self.simulator = Simulator(checked, feedforward=False, properties=False)
        self._inputs = task.inputs.astype(checked.dtype)
        fitting = max(int(_CHUNK_BYTES / self.simulator.working_bytes), 1)
        self.chunk_size = min(fitting, _CPU_CHUNK) if engine.on_cpu() else fitting

    def __call__(self, cells: Cells) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each network's error (epoch,) and patterns (epoch, item, unit); NaN once it has diverged.

        Warm the simulator up for `chunk_size` first.
        """
        for start in range(0, len(cells.gamma), self.chunk_size):
            found = self.simulator(Cells(*(x[start : start + self.chunk_size] for x in cells)))
            for error, weights in zip(found["error"], found["weights_1"], strict=True):
                yield error, self._inputs @ weights.mT
