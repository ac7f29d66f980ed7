"""`featjax.sweep` and `featjax.job`: any function over any named grid."""

import dataclasses
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from featjax.base import checks, devices, machine
from featjax.base.shapes import InMemory
from featjax.sweeps import engine
from featjax.sweeps.grid import Grid, axis
from featjax.sweeps.programs import Program, suits_vmap


def sweep(
    function: Callable[..., PyTree],
    grid: Mapping[str, ArrayLike],
    *,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, ArrayLike] | None = None,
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
      chunk_size: cells evaluated at once; by default from the compiled program's memory.
      progress: whether to show a progress bar.

    Returns:
      One variable per output, over the grid's dimensions and then its own.

    Example:
      >>> table = sweep(lambda a, b: {"sum": a + b}, {"a": [1, 2], "b": [0.5, 1.5]})
      >>> float(table["sum"].sel(a=2, b=0.5))
      2.5
    """
    made = job(function, grid, jit=True, dims=dims, coords=coords, chunk_size=chunk_size)
    return made.run(checks.flag("progress", progress))


def job(
    function: Callable[..., PyTree],
    grid: Mapping[str, ArrayLike],
    *,
    jit: bool = False,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, ArrayLike] | None = None,
    chunk_size: int | None = None,
    batch: str | None = None,
) -> engine.Job:
    """A sweep for an `Experiment` to run, and to resume from its finished cells.

    Args:
      function, grid, dims, coords, chunk_size: as for `sweep`.
      jit: whether `function` is pure JAX, to be compiled and vmapped. Otherwise it is ordinary
        Python, called for one cell at a time on a thread for each core or device. Then an axis may
        hold text, and the result may be a Dataset, such as `fit`'s, which keeps its labels.
      batch: the last axis, such as "seed", if a plain `function` takes a list of its values at
        once. It returns a Dataset along that axis, in which no value depends on the others.
    """
    if not isinstance(grid, Mapping) or not grid:
        raise checks.InputError("grid must name at least one axis, as in {'gamma': [0, 1]}.")
    checks.instance("function", function, Callable, "a function")
    checks.instance("dims", dims, Mapping | None, "a dict from outputs to their dimensions")
    checks.instance("coords", coords, Mapping | None, "a dict from dimensions to their labels")
    size = None if chunk_size is None else checks.integer("chunk_size", chunk_size)
    cells = Grid({name: _axis(name, x, checks.flag("jit", jit)) for name, x in grid.items()})
    try:
        inspect.signature(function).bind(**grid)
    except TypeError as error:
        raise checks.InputError(f"function must take the axes of grid by name: {error}.") from None
    checks.instance("batch", batch, str | None, "the name of an axis")
    if batch is not None and (jit or batch != list(grid)[-1]):
        raise checks.InputError(f"batch must be the last axis of a job without jit, not {batch!r}.")
    arguments = function, cells, dims or {}, coords or {}, size
    made = _compiled_job(*arguments) if jit else _plain_job(*arguments, batch)
    return dataclasses.replace(made, function=function)


def _results_by_name(result: PyTree) -> Mapping[str, PyTree]:
    if isinstance(result, xr.Dataset):  # The states of a result of `fit` cannot be stored.
        held = [
            name for name, x in result.items() if x.size and isinstance(x.values.flat[0], InMemory)
        ]
        result = result.drop_vars(held)
    if isinstance(result, Mapping):
        if odd := [x for x in result if not _is_name(x)]:
            raise checks.InputError(f"A cell's result cannot be named {odd[0]!r}. Rename it.")
        return result
    return {getattr(result, "name", None) or "value": result}


def _is_name(name: object) -> bool:
    """Whether a result can be stored under it."""
    if not isinstance(name, str):
        return False
    return bool(name.strip(". ")) and name.isprintable() and not name.endswith(engine.RESERVED)


def _compiled_job(
    function: Callable[..., PyTree],
    cells: Grid,
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, ArrayLike],
    size: int | None,
) -> engine.Job:
    def named(cell: dict[str, jax.Array], _: None = None) -> dict[str, jax.Array]:
        return {
            name: jax.numpy.asarray(x) for name, x in _results_by_name(function(**cell)).items()
        }

    first = cells.cells(0, 1)
    shapes = jax.eval_shape(jax.vmap(named), first)
    names = _dimensions(shapes, cells, dims, coords)
    outputs = sum(math.prod(s.shape) * s.dtype.itemsize for s in shapes.values())
    what = f"A sweep of {cells.size:,} cells"
    machine.require_memory(cells.size * outputs, what, "Use a smaller grid.")
    # The caller's settings do not reach other threads by themselves.
    settings = jax.config.values
    x64 = settings["jax_enable_x64"]
    program = Program(named, x64, settings["jax_default_matmul_precision"])
    host = devices.needs_host(x64)
    with devices.on_host(host):
        if size is None:
            largest = None if suits_vmap(named, jax.tree.map(lambda x: x[0], first), None) else 1
            cell_bytes = functools.partial(program.cell_bytes, first, None)
            size, most = engine.fitted_chunk(cells.size, cell_bytes, largest)
        else:
            size = min(size, cells.size)
            most = engine.device_workers(size)

    def work(chunk: engine.Arrays) -> engine.Arrays:
        with devices.on_host(host):
            return program(chunk, None, size)

    return engine.Job(
        cells.axes,
        work,
        size,
        names,
        coords,
        most_workers=most,
        cell_bytes=outputs,
    )


def _plain_job(
    function: Callable[..., PyTree],
    cells: Grid,
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, ArrayLike],
    size: int | None,
    batch: str | None,
) -> engine.Job:
    def call(cell: dict[str, Any]) -> engine.Arrays:
        with jax.enable_x64(x64), devices.on_host(host):
            results = _results_by_name(function(**cell))
        if batch is None:
            arrays = {name: np.asarray(values)[None] for name, values in results.items()}
        else:
            by_cell = {name: _along(batch, cell[batch], name, x) for name, x in results.items()}
            arrays = {name: values.values for name, values in by_cell.items()}
            results = {name: values[0] for name, values in by_cell.items()}
        if odd := [name for name, values in arrays.items() if values.dtype.kind not in "biufU"]:
            raise checks.InputError(f"A cell's result {odd[0]!r} must be numbers or text.")
        labelled = {name: x for name, x in results.items() if isinstance(x, xr.DataArray)}
        labels = {
            f"{dim}{engine.LABELS}": np.array(x[dim].values.tolist())
            for x in labelled.values()
            for dim in x.indexes
        }
        names = _dimensions(
            arrays,
            cells,
            {**{key: tuple(map(str, x.dims)) for key, x in labelled.items()}, **dims},
            coords,
        )
        return arrays | labels | {key + engine.DIMS: np.array(x, str) for key, x in names.items()}

    def work(chunk: engine.Arrays) -> engine.Arrays:
        rows = zip(*(values.tolist() for values in chunk.values()), strict=True)
        cells_of_chunk = [dict(zip(chunk, row, strict=True)) for row in rows]
        if batch is None:
            return engine.joined([call(cell) for cell in cells_of_chunk])
        groups = itertools.groupby(cells_of_chunk, lambda cell: cell | {batch: None})
        return engine.joined(
            [call(rest | {batch: [x[batch] for x in group]}) for rest, group in groups]
        )

    if size not in (None, 1):
        raise checks.InputError("chunk_size needs jit=True; plain cells are stored one by one.")
    x64 = jax.config.read("jax_enable_x64")
    host = devices.needs_host(x64)
    return engine.Job(cells.axes, work, len(cells.axes[batch]) if batch else 1, coords=coords)


def _along(dim: str, labels: Sequence[object], name: str, result: object) -> xr.DataArray:
    """A result of a batch of cells, with a row for each."""
    if not isinstance(result, xr.DataArray):
        raise checks.InputError(f"With batch, a cell's result {name!r} must be a DataArray.")
    if dim not in result.dims:
        return result.drop_vars(dim, errors="ignore").expand_dims({dim: labels})
    if dim in result.indexes and set(result.indexes[dim]) == set(labels):
        return result.sel({dim: labels}).transpose(dim, ...)
    raise checks.InputError(f"A cell's result {name!r} must be labelled by the {dim} it was given.")


def _axis(name: str, values: ArrayLike, jit: bool) -> np.ndarray:
    if not jit and (words := checks.several(values)) and all(isinstance(x, str) for x in words):
        checks.distinct(name, words)
        return np.array(words)
    checked = axis(name, values)
    given = np.atleast_1d(values)
    if given.dtype.kind not in "iub":
        return checked
    if not np.array_equal(given.astype(jax.dtypes.canonicalize_dtype(given.dtype)), given):
        raise checks.InputError(f"{name} does not fit in 32 bits; sweep inside jax.enable_x64().")
    return given


def _dimensions(
    shapes: Mapping[str, PyTree],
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
