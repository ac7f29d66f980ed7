"""Compiles a function of one cell into a program for a chunk of them, with a CPU's best options."""

import contextlib
import functools
import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, subjaxprs
from jaxtyping import PyTree

from featjax.base import devices

# LLVM leaves AVX-512 unused unless asked.
_CPU_OPTIONS: dict[str, object] = {"xla_cpu_prefer_vector_width": 512}
if jax.__version_info__ < (0, 11):
    # These versions' newer emitters copy slices one value at a time, and compile slowly.
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False
# Optimising a random generator takes seconds, and running it a millisecond.
_RUN_ONCE = {"xla_backend_optimization_level": 0}
# A small network's take about 3 MB each.
_SPARE_PROGRAMS = 64
_programs: weakref.WeakSet["Program"] = weakref.WeakSet()


def pad_cells(cells: PyTree, size: int) -> PyTree:
    """Repeats the last cell up to `size`, so that a short chunk needs no program of its own."""

    def pad(array: np.ndarray) -> np.ndarray:
        missing = size - len(array)
        return array[np.minimum(np.arange(size), len(array) - 1)] if missing > 0 else array

    return jax.tree.map(pad, cells)


class Program:
    """Runs `function(cell, shared)` over chunks of cells. It compiles once for each set of shapes.

    GPUs and TPUs round the operands of a product unless they are told its `precision`. A program
    that is `run_once`, or whose work is mostly `elementwise`, gets the CPU's options for that.
    """

    def __init__(
        self,
        function: Callable[..., PyTree],
        x64: bool,
        precision: str | None = "highest",
        run_once: bool = False,
        elementwise: bool = False,
    ) -> None:
        self._cell = function
        self._x64 = x64
        self._precision = precision
        self._run_once = run_once
        self._tuned = run_once or elementwise
        self._compiled: dict[object, jax.stages.Compiled] = {}
        self._lock = threading.Lock()
        _programs.add(self)

    def _function(self, cells: PyTree, shared: PyTree) -> PyTree:
        """The one choice between a loop and `vmap`: the sweep is the loop, over chunks of one."""
        if len(jax.tree.leaves(cells)[0]) > 1:
            return jax.vmap(self._cell, in_axes=(0, None))(cells, shared)
        cell = jax.tree.map(lambda x: x[0], cells)
        return jax.tree.map(lambda x: jnp.asarray(x)[None], self._cell(cell, shared))

    def __call__(self, cells: PyTree, shared: PyTree, size: int) -> PyTree:
        """NumPy results for up to `size` cells."""
        return download(self.run(cells, shared, size), len(jax.tree.leaves(cells)[0]))

    def run(self, cells: PyTree, shared: PyTree, size: int) -> PyTree:
        """The results of a whole, padded chunk. They stay on the devices, for another call."""
        cells = pad_cells(cells, devices.rounded_up(size))
        with jax.enable_x64(self._x64):
            return self.compiled(cells, shared, size)(cells, shared)

    def upload(self, cells: PyTree, shared: PyTree, size: int) -> tuple[PyTree, PyTree]:
        """Puts on the devices the arguments that many calls will use."""
        with jax.enable_x64(self._x64):
            return devices.upload(pad_cells(cells, devices.rounded_up(size)), shared, size > 1)

    def compiled(self, cells: PyTree, shared: PyTree, size: int) -> jax.stages.Compiled:
        arguments = pad_cells(cells, devices.rounded_up(size)), shared
        leaves, tree = jax.tree.flatten(arguments)
        place = devices.platform(), devices.chosen() if size == 1 else None
        key = tree, place, *map(_kind, leaves)
        with self._lock, jax.enable_x64(self._x64), jax.default_matmul_precision(self._precision):
            if key not in self._compiled:
                program = devices.shard(self._function) if size > 1 else jax.jit(self._function)
                options = compiler_options(self._run_once) if self._tuned else None
                self._compiled[key] = program.lower(*arguments).compile(options)
            return self._compiled[key]

    def cell_bytes(self, cells: PyTree, shared: PyTree, size: int) -> float:
        """The working memory and the results of one cell, as XLA plans a chunk of this size."""
        plan = self.compiled(cells, shared, size).memory_analysis()
        total = plan.temp_size_in_bytes + plan.output_size_in_bytes if plan else 0
        # JAX 0.12 hands products to a library, whose working memory is in no plan. It holds at
        # least a result and an operand.
        with jax.enable_x64(self._x64):
            traced = jax.make_jaxpr(self._function)(pad_cells(cells, size), shared)
        products = operations(traced.jaxpr, "dot_general", "conv_general_dilated")
        results: list[Any] = [x.outvars[0].aval for x in products]
        largest = max((x.size * x.dtype.itemsize for x in results), default=0)
        return max(total / -(-size // devices.count()), 2 * largest / size)


class ProgramLimit:
    """Keeps compiled programs from piling up, over runs that each have their own shapes."""

    def __init__(self) -> None:
        self._most: int | None = None

    def after_run(self) -> None:
        """Forgets them all, once there are many more than one run left behind."""
        count = len(devices.local()[0].client.live_executables())
        self._most = self._most or count + _SPARE_PROGRAMS
        if count > self._most:
            for program in list(_programs):
                program._compiled.clear()
            jax.clear_caches()
            gc.collect()
            self._most = None


def operations(jaxpr: Any, *names: str) -> Iterator[JaxprEqn]:
    """The operations with these names in a traced program, at any depth."""
    yield from (x for x in jaxpr.eqns if x.primitive.name in names)
    for inner in subjaxprs(jaxpr):
        yield from operations(inner, *names)


def suits_vmap(function: Callable[..., PyTree], cell: PyTree, shared: PyTree) -> bool:
    """Whether to run `function(cell, shared)` on many cells at once. It needs only their shapes.

    If each cell has its own convolution, `vmap` makes one grouped convolution of them. GPUs are
    slow at those, so there the cells take turns.
    """
    if devices.on_cpu():
        return True
    two = jax.eval_shape(lambda cell: jax.tree.map(lambda x: jnp.stack([x, x]), cell), cell)
    traced = jax.make_jaxpr(jax.vmap(function, in_axes=(0, None)))(two, shared)
    convolutions = operations(traced.jaxpr, "conv_general_dilated")
    return all(x.params["feature_group_count"] == 1 for x in convolutions)


def is_key(array: Any) -> bool:
    """Whether it holds JAX's random keys."""
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def without_key(array: Any) -> Any:
    """Random keys as their words, which NumPy can hold. Any other array stays as it is."""
    return jax.random.key_data(array) if is_key(array) else array


def download(results: PyTree, count: int) -> PyTree:
    """The first `count` cells' results, in NumPy. That has no type for random keys, which a rule
    or an optimiser may keep in its state."""

    def each(array: Array) -> Array | np.ndarray:
        key = is_key(array)
        return (array if key else np.asarray(array))[:count]

    return jax.tree.map(each, results)


def _kind(leaf: Array) -> object:
    return getattr(leaf, "shape", ()), getattr(leaf, "dtype", type(leaf))


def compiler_options(run_once: bool = False) -> dict[str, Any]:
    """The options that tune a CPU's programs. An accelerator has none."""
    return _known_options(run_once) if devices.on_cpu() else {}


@functools.cache
def _known_options(run_once: bool) -> dict[str, Any]:
    """XLA may remove an option in any release. That should cost speed, and no more."""
    known = {}
    for name, value in (_RUN_ONCE if run_once else _CPU_OPTIONS).items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0).lower().compile({name: value})  # type: ignore[dict-item]
            known[name] = value
    return known


def tuned_jit(**options: Any) -> Callable[[Callable[..., PyTree]], Callable[..., PyTree]]:
    """A decorator for top-level functions. It looks at the device only when they are called."""

    def decorate(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        @functools.cache
        def compiled(platform: str) -> jax.stages.Wrapped:
            return jax.jit(function, compiler_options=compiler_options() or None, **options)

        return functools.wraps(function)(lambda *given: compiled(devices.platform())(*given))

    return decorate
