"""One Dataset from those of a grid's cells. It has NaN where a cell lacks a label or variable."""

import functools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def stack(cells: Sequence[xr.Dataset], axes: Mapping[str, np.ndarray]) -> xr.Dataset:
    """The cells are in the order of the product of `axes`, which become the first dimensions."""
    shared_attrs = {
        name: value
        for name, value in cells[0].attrs.items()
        if all(name in x.attrs and _same(x.attrs[name], value) for x in cells)
    }
    cells = _labelled_alike(cells)
    taken = {name for x in cells for name in (*x.variables, *x.sizes)}
    dims = {f"sweep_{key}" if key in taken else key: labels for key, labels in axes.items()}
    indexes = {dim: _union(cells, dim) for dim in dict.fromkeys(d for x in cells for d in x.sizes)}
    coords: dict[Any, Any] = dict(dims)
    variables: dict[Hashable, object] = {}
    for name in dict.fromkeys(name for x in cells for name in x.variables):
        having = [x for x in cells if name in x.variables]
        first = having[0].variables[name]
        if name in indexes:
            coords[name] = xr.Variable(name, _plain(indexes[name]), first.attrs)
        elif name in having[0].coords and _is_shared(name, cells, indexes):
            coords[name] = first.copy()
        else:
            stacked = _stacked(name, cells, dims, indexes)
            (coords if name in having[0].coords else variables)[name] = stacked
    data = xr.Dataset(variables, coords, shared_attrs).drop_encoding()
    return data.assign_coords(_differing_attrs(cells, dims, shared_attrs, {*taken, *dims}))


def _same(a: object, b: object) -> bool:
    return xr.Variable("x", np.ravel(a)).equals(xr.Variable("x", np.ravel(b)))  # type: ignore[call-overload]


def _labelled_alike(cells: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Where the cells cannot be matched by a dimension's labels, they are matched by position, and
    the labels become a coordinate beside it."""
    cells = list(cells)
    for dim in {dim for x in cells for dim in x.sizes}:
        found = [x.indexes.get(dim) for x in cells if dim in x.sizes or dim in x.variables]
        if all(index is not None for index in found):
            indexes = [index for index in found if index is not None]
            is_text = {index.dtype.kind not in "biuf" for index in indexes}
            can_match = all(index.is_unique for index in indexes) and len(is_text) == 1
            if can_match or all(index.equals(indexes[0]) for index in indexes):
                continue
        cells = [
            x.drop_indexes(dim, errors="ignore").rename_vars({dim: f"{dim}_label"})
            if dim in x.variables
            else x
            for x in cells
        ]
    return cells


def _union(cells: Sequence[xr.Dataset], dim: Hashable) -> pd.Index:
    """All of a dimension's labels, or else all of its positions."""
    indexes = [x.get_index(dim) for x in cells if dim in x.sizes]
    if all(index.equals(indexes[0]) for index in indexes):
        return indexes[0]
    union = indexes[0].append(indexes[1:]).unique()
    ordered = union.dtype.kind in "iuf" and all(x.is_monotonic_increasing for x in indexes)
    return union.sort_values() if ordered else union


def _plain(index: pd.Index) -> np.ndarray:
    return np.array(index.tolist()) if index.dtype.kind == "O" else index.to_numpy()


def _is_shared(
    name: Hashable, cells: Sequence[xr.Dataset], indexes: Mapping[Hashable, pd.Index]
) -> bool:
    if not all(name in x.variables for x in cells):
        return False
    first = cells[0].variables[name]
    in_place = all(x.get_index(d).equals(indexes[d]) for x in cells for d in x[name].dims)
    return in_place and all(x.variables[name].equals(first) for x in cells)


def _stacked(
    name: Hashable,
    cells: Sequence[xr.Dataset],
    swept: Mapping[str, np.ndarray],
    indexes: Mapping[Hashable, pd.Index],
) -> xr.Variable:
    found = {i: x.variables[name] for i, x in enumerate(cells) if name in x.variables}
    sizes = {dim: len(indexes[dim]) for variable in found.values() for dim in variable.dims}
    is_full = len(found) == len(cells) and all(
        size == sizes[dim] for variable in found.values() for dim, size in variable.sizes.items()
    )
    arrays = {i: x.astype(str) if x.dtype.kind == "O" else x for i, x in found.items()}
    dtype = functools.reduce(np.promote_types, (x.dtype for x in arrays.values()))
    shape = len(cells), *sizes.values()
    if is_full or dtype.kind == "U":
        values = np.zeros(shape, dtype)
    else:
        values = np.full(shape, np.nan, np.promote_types(dtype, np.float32))
    for i, variable in arrays.items():
        places = [_places(cells[i], dim, indexes[dim], variable) for dim in sizes]
        whole = variable.set_dims(dict(zip(sizes, map(len, places), strict=True)))
        values[i, ...][np.ix_(*places)] = whole.values
    values = values.reshape(*map(len, swept.values()), *sizes.values())
    return xr.Variable((*swept, *sizes), values, next(iter(found.values())).attrs)


def _places(cell: xr.Dataset, dim: Hashable, index: pd.Index, variable: xr.Variable) -> np.ndarray:
    """Where a cell's values go along a dimension. If they lack it, they hold all along it."""
    if dim not in variable.dims or cell.get_index(dim).equals(index):
        return np.arange(len(index))
    return index.get_indexer(cell.get_index(dim))


def _differing_attrs(
    cells: Sequence[xr.Dataset],
    swept: Mapping[str, np.ndarray],
    shared: Collection[Hashable],
    taken: Collection[Hashable],
) -> dict[str, xr.Variable]:
    """The attributes that differ between the cells, as coordinates."""
    shape = [len(labels) for labels in swept.values()]
    grids = dict(zip(swept, np.meshgrid(*swept.values(), indexing="ij"), strict=True))
    coords = {}
    for name in dict.fromkeys(name for x in cells for name in x.attrs if name not in shared):
        values = [x.attrs.get(name) for x in cells]
        if all(isinstance(value, int | float | np.number | None) for value in values):
            array = np.array([np.nan if value is None else value for value in values])
        else:
            array = np.array(["" if value is None else str(value) for value in values])
        if name not in swept or not _same(array, grids[name]):
            coords[f"{name}_used" if name in taken else name] = xr.Variable(
                list(swept), array.reshape(shape)
            )
    return coords
