"""Compiles a function of one cell into a program for a chunk of them."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from featjax.sweeps import devices


def padded(cells: Any, size: int) -> Any:
    """Repeats the last cell up to `size`, so that a short chunk needs no program of its own."""

    def pad(array: np.ndarray) -> np.ndarray:
        return np.concatenate([array, np.repeat(array[-1:], size - len(array), axis=0)])

    return jax.tree.map(pad, cells)


class Program:
    """`function(cell, shared)`, vmapped over chunks and compiled once for each set of shapes."""

    def __init__(self, function: Callable[..., Any], x64: bool) -> None:
        self._function, self._x64 = jax.vmap(function, in_axes=(0, None)), x64
        self._compiled: dict[Any, Any] = {}
        self._lock = threading.Lock()

    def __call__(self, cells: Any, shared: Any, size: int) -> Any:
        """NumPy results for up to `size` cells."""
        count = len(jax.tree.leaves(cells)[0])
        arguments = padded(cells, devices.rounded_up(size)), shared
        with jax.enable_x64(self._x64):
            results = self._compile(arguments)(*arguments)
        return jax.tree.map(lambda result: np.asarray(result)[:count], results)

    def warm_up(self, cells: Any, shared: Any, size: int) -> None:
        with jax.enable_x64(self._x64):
            self._compile((padded(cells, devices.rounded_up(size)), shared))

    def _compile(self, arguments: tuple[Any, ...]) -> Any:
        key = tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(arguments))
        # GPUs and TPUs round the operands of a product unless told not to.
        with self._lock, jax.default_matmul_precision("highest"):
            if key not in self._compiled:
                self._compiled[key] = devices.sharded(self._function).lower(*arguments).compile()
            return self._compiled[key]
