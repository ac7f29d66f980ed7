"""Compiles a function of one cell into a program for a chunk of them.

An accelerator gets `vmap`. On a CPU, XLA runs each operation of a loop as a separate task, which
for a small network costs several times the arithmetic. There the whole function becomes a single
LLVM kernel instead, and cells take turns in it, each staying in the L1 cache from start to end.
"""

import functools
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from featjax.sweeps import devices
from featjax.sweeps.engine import on_cpu
from featjax.sweeps.forms import Forms, KernelForms

_NEWEST_TESTED_JAX = (0, 12)
# For this compilation only. A kernel can call no library and start no thread, so products are
# emitted inline and no loop is split; and LLVM leaves AVX-512 unused unless asked.
_KERNEL_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def kernels_available() -> bool:
    """Whether to build single kernels: on a CPU, with a JAX that they have been tested on.

    They lean on XLA internals, whose failures can abort the process. FEATJAX_CPU_KERNEL=1 or 0
    overrides the version check.
    """
    tested = "1" if jax.__version_info__[:2] <= _NEWEST_TESTED_JAX else "0"
    return on_cpu() and os.environ.get("FEATJAX_CPU_KERNEL", tested) == "1"


def padded(cells: Any, size: int) -> Any:
    """Repeats the last cell up to `size`, so that a short chunk needs no program of its own."""

    def pad(array: np.ndarray) -> np.ndarray:
        return np.concatenate([array, np.repeat(array[-1:], size - len(array), axis=0)])

    return jax.tree.map(pad, cells)


def _masked(cells: Any, size: int, count: int) -> tuple[Any, np.ndarray]:
    """A padded chunk that the devices share evenly, and which of its rows are real."""
    size = devices.rounded_up(size)
    return padded(cells, size), np.arange(size) < count


class Program:
    """`function(cell, shared, forms)` over chunks, compiled once for each set of shapes."""

    def __init__(self, function: Callable[..., Any], kernel: bool, x64: bool) -> None:
        self._function, self._kernel, self._x64 = function, kernel, x64
        self._compiled: dict[Any, Any] = {}
        self._lock = threading.Lock()

    def __call__(self, cells: Any, shared: Any, size: int) -> Any:
        """NumPy results for up to `size` cells."""
        count = len(jax.tree.leaves(cells)[0])
        arguments = _masked(cells, size, count), shared
        with jax.enable_x64(self._x64):
            results = self._compile(arguments)(*arguments)
        return jax.tree.map(lambda result: np.asarray(result)[:count], results)

    def warm_up(self, cells: Any, shared: Any, size: int) -> None:
        with jax.enable_x64(self._x64):
            self._compile((_masked(cells, size, 0), shared))

    def _compile(self, arguments: tuple[Any, ...]) -> Any:
        key = tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(arguments))
        # GPUs and TPUs round the operands of a product unless told not to.
        with self._lock, jax.default_matmul_precision("highest"):
            if key not in self._compiled and self._kernel:
                try:
                    lowered = devices.sharded(self._in_turn).lower(*arguments)
                    self._compiled[key] = lowered.compile(_KERNEL_OPTIONS)
                except jax.errors.JaxRuntimeError as error:
                    reason = str(error).splitlines()[0]
                    warnings.warn(
                        f"This JAX cannot build featjax's CPU kernel ({reason}). "
                        "Using the slower portable form.",
                        stacklevel=2,
                    )
            if key not in self._compiled:
                self._compiled[key] = devices.sharded(self._together).lower(*arguments).compile()
            return self._compiled[key]

    def _together(self, chunk: Any, shared: Any) -> Any:
        return jax.vmap(lambda cell: self._function(cell, shared, Forms()))(chunk[0])

    def _in_turn(self, chunk: Any, shared: Any) -> Any:
        cells, real = chunk

        def one(index: Any) -> Any:
            cell = jax.tree.map(lambda rows: rows[index], cells)
            return _as_kernel(functools.partial(self._function, forms=KernelForms()), cell, shared)

        def fill(index: jax.Array, results: Any) -> Any:
            return jax.tree.map(lambda rows, row: rows.at[index].set(row), results, one(index))

        size = len(real)
        empty = jax.tree.map(lambda s: jnp.zeros((size, *s.shape), s.dtype), jax.eval_shape(one, 0))
        return lax.fori_loop(0, real.sum(dtype=np.int32), fill, empty)


def _as_kernel(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, marked for XLA to emit as one kernel.

    jaxlib 0.10 aborts on a kernel with an unused operand, so the arguments travel as one array
    per dtype. `function` must use some value of each.
    """
    leaves, tree = jax.tree.flatten(arguments)
    dtypes = dict.fromkeys(leaf.dtype for leaf in leaves)
    packs = [jnp.concatenate([a.ravel() for a in leaves if a.dtype == dtype]) for dtype in dtypes]

    @jax.jit
    def kernel(*packs: jax.Array) -> Any:
        rest, unpacked = dict(zip(dtypes, packs, strict=True)), []
        for leaf in leaves:
            head, rest[leaf.dtype] = jnp.split(rest[leaf.dtype], [leaf.size])
            unpacked.append(head.reshape(leaf.shape))
        return function(*jax.tree.unflatten(tree, unpacked))

    outputs, structure = jax.tree.flatten(kernel(*packs))
    # Tagging an output tags the call that made it.
    outputs[0] = set_xla_metadata(outputs[0], xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(structure, outputs)
