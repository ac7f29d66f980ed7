"""`featjax.sweep`: any pure JAX function over any named grid."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from featjax import checks, machine
from featjax.sweeps import devices, engine
from featjax.sweeps.grid import Grid, axis
from featjax.sweeps.programs import padded


def sweep(
    function: Callable[..., Any],
    grid: Mapping[str, Any],
    *,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    chunk_size: int | None = None,
    progress: bool = False,
) -> xr.Dataset:
    """Evaluates `function` on the full product of the axes in `grid`, with `jit` and `vmap`.

    Args:
      function: takes one scalar per axis, by keyword. Returns a dict of arrays, or one array,
        which is then named `value`.
      grid: the numbers along each named axis.
      dims: names for each output's own dimensions; by default `<output>_dim_0` and so on.
      coords: labels for those dimensions.
      chunk_size: cells evaluated at once; by default what suits the device.
      progress: whether to show a progress bar.

    Returns:
      One variable per output, over the grid's dimensions and then its own.

    Example:
      >>> table = sweep(lambda a, b: {"sum": a + b}, {"a": [1, 2], "b": [0.5, 1.5]})
      >>> float(table["sum"].sel(a=2, b=0.5))
      2.5
    """
    if not isinstance(grid, Mapping) or not grid:
        raise checks.InputError("grid must name at least one axis, as in {'gamma': [0, 1]}.")
    checks.instance("function", function, Callable, "a function")
    checks.instance("dims", dims, Mapping | None, "a dict from outputs to their dimensions")
    checks.instance("coords", coords, Mapping | None, "a dict from dimensions to their labels")
    checks.flag("progress", progress)
    cells = Grid({name: _axis(name, values) for name, values in grid.items()})

    def named(cell: dict[str, jax.Array]) -> dict[str, jax.Array]:
        result = function(**cell)
        outputs = result if isinstance(result, Mapping) else {"value": result}
        return {name: jax.numpy.asarray(value) for name, value in outputs.items()}

    shapes = jax.eval_shape(jax.vmap(named), cells.cells(0, 1))
    names = _dimensions(shapes, cells, dims or {}, coords or {})
    cell_bytes = sum(math.prod(s.shape) * s.dtype.itemsize for s in shapes.values())
    machine.require_memory(
        cells.size * cell_bytes, f"A sweep of {cells.size:,} cells", "Use a smaller grid."
    )
    if chunk_size is None:
        size = engine.even_chunk(cells.size, engine.largest_chunk(cell_bytes))
    else:
        size = min(checks.integer("chunk_size", chunk_size), cells.size)
    batched, rows = (
        devices.sharded(lambda chunk, _: jax.vmap(named)(chunk)),
        devices.rounded_up(size),
    )
    program = batched.lower(padded(cells.cells(0, 1), rows), None).compile()
    x64 = jax.config.read("jax_enable_x64")

    def work(chunk: engine.Arrays) -> engine.Arrays:
        count = len(next(iter(chunk.values())))
        with jax.enable_x64(x64):  # The caller's setting does not reach other threads by itself.
            return {
                key: np.asarray(a)[:count] for key, a in program(padded(chunk, rows), None).items()
            }

    job = engine.Job(cells, work, size, names, coords or {})
    return engine.execute(job, label="sweep" if progress else None)


def _axis(name: str, values: Any) -> np.ndarray:
    checked = axis(name, values)
    given = np.atleast_1d(values)
    if given.dtype.kind not in "iub":
        return checked
    if not np.array_equal(given.astype(jax.dtypes.canonicalize_dtype(given.dtype)), given):
        raise checks.InputError(f"{name} does not fit in 32 bits; sweep inside jax.enable_x64().")
    return given


def _dimensions(
    shapes: Mapping[str, Any],
    grid: Grid,
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any],
) -> dict[str, tuple[str, ...]]:
    """Each output's own dimensions, checked now because xarray would object only at the end."""
    for name in dims:
        checks.choice("output", name, shapes)
    names = {}
    sizes = {dim: len(labels) for dim, labels in coords.items()}
    for name, output in shapes.items():
        shape = output.shape[1:]
        given = dims.get(name, [f"{name}_dim_{i}" for i in range(len(shape))])
        names[name] = (given,) if isinstance(given, str) else tuple(given)
        if len(names[name]) != len(shape) or any(
            sizes.setdefault(dim, size) != size
            for dim, size in zip(names[name], shape, strict=True)
        ):
            raise checks.InputError(
                f"Output {name!r} has shape {shape}, which does not fit dims {names[name]}."
            )
    checks.distinct("The list of axes, outputs and dims", [*grid.axes, *shapes, *sizes])
    return names
