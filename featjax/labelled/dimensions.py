"""A DataArray as a `Labelled`: which dimensions are the stimuli, the units, and the rest."""

import itertools
from typing import Any

import numpy as np
import xarray as xr

from featjax.base import checks
from featjax.labelled import matching, pairs
from featjax.labelled.kinds import KINDS, kind_of
from featjax.labelled.names import (
    STIMULUS_AXES,
    UNITS,
    Names,
    is_numbering,
    is_outer_axis,
    is_stimulus_axis,
    texts,
)
from featjax.labelled.values import ROWS, Labelled


def coordinate(array: xr.DataArray, dim: Any) -> Names | None:
    """The dimension's own labels; or, if those only count, any other coordinates that name it."""
    own = (
        texts(array[dim].values)
        if dim in array.indexes and array.indexes[dim].nlevels == 1
        else None
    )
    if own and not is_numbering(own):
        return Names(own)
    ways = {
        str(key): names
        for key, x in array.coords.items()
        if x.dims == (dim,) and key != dim and (x.dtype.kind in "OUT" or is_stimulus_axis(str(key)))
        if len(set(names := texts(x.values))) == len(names)
    }
    if ways:
        return Names(next(iter(ways.values())), ways)
    return Names(own) if own else None


def roles(name: str, array: xr.DataArray, axis: int | str | None) -> tuple[Any, list[Any]]:
    """The dimension of the stimuli, and those of the units. The rest are kept."""
    dims = list(array.dims)
    if isinstance(axis, int) and -len(dims) <= axis < len(dims):
        found = [dims[axis]]
    elif axis is not None:
        found = [checks.choice("axis", axis, list(map(str, dims)))]
    else:
        found = [d for pattern in STIMULUS_AXES for d in dims if pattern.fullmatch(str(d))]
    if not found:
        others = [dim for dim in dims if not UNITS.fullmatch(str(dim))]
        found = [dim for dim in others if not is_outer_axis(str(dim))]
        if len(dims) <= 2 or all(str(dim).startswith("dim_") for dim in dims):
            found = [*others, *dims][:1]
        if len(found) != 1:
            raise checks.InputError(
                f"Which of the dimensions of {name} ({checks.listing(dims, 9)}) holds the stimuli? "
                "Rename it 'stimulus', or name it in featjax.label(…, axis=)."
            )
    stimulus = found[0]
    rest = [dim for dim in dims if dim != stimulus]
    units = [dim for dim in rest if UNITS.fullmatch(str(dim))]
    later = [dim for dim in dims[dims.index(stimulus) + 1 :] if not is_outer_axis(str(dim))]
    return stimulus, units or later or rest[-1:]


def from_xarray(
    name: str, array: xr.DataArray, axis: int | str | None, **evidence: Any
) -> Labelled:
    """`evidence` is for `kind_of`."""
    checks.numbers(name, array)
    noted = array.attrs.get("kind")  # By `analysis.rdm`.
    stated = noted if isinstance(noted, str) and noted in KINDS else None
    square = _as_square(array) if axis is None else None
    if square is None:
        same_names: bool | None = False
        if "pair" in array.dims:
            stated = stated or "distances"
        elif array.ndim > 1 and any(is_stimulus_axis(str(dim)) for dim in array.dims):
            stated = stated or "activations"
    else:
        rows, columns = (coordinate(square, dim) for dim in square.dims[-2:])
        same_names = matching.mostly_same(rows, columns) or None
    x = (array if square is None else square).values
    kind = kind_of(name, x, stated=stated, same_names=same_names, **evidence)
    if kind == "activations":
        stimulus, units = roles(name, array, axis)
        array = array.transpose(..., stimulus, *units)
        values = array.values.reshape(*array.shape[: array.ndim - len(units)], -1)
        return _labelled(name, kind, array, values, coordinate(array, stimulus))
    if square is not None:
        rdms = [pairs.condensed(name, each, kind) for each in x.reshape(-1, *x.shape[-2:])]
        return _labelled(name, kind, square, np.reshape(rdms, (*x.shape[:-2], -1)), rows or columns)
    if axis is None and "pair" in array.dims:
        axis = "pair"
    elif axis is None:
        axis = -1 if x.shape[-1] == evidence["pairs"] else pairs.pair_axis(name, x.shape)
    array = array.transpose(..., roles(name, array, axis)[0])
    values = pairs.condensed_stack(name, array.values, -1, kind)
    return _labelled(name, kind, array, values, array.attrs.get("stimuli"))


def _labelled(
    name: str, kind: str, array: xr.DataArray, values: np.ndarray, stimuli: Any
) -> Labelled:
    """`values` keep the array's first dimensions. Other coordinates become descriptors."""
    kept = array.dims[: values.ndim - (2 if kind == "activations" else 1)]
    keys = {dim: str(dim) for dim in kept}
    if kind == "activations":
        keys[array.dims[len(kept)]] = ROWS
    descriptors: dict[str, dict[str, list[Any]]] = {}
    for key, x in array.coords.items():
        if x.ndim == 1 and key != x.dims[0] and x.dims[0] in keys:
            descriptors.setdefault(keys[x.dims[0]], {})[str(key)] = x.values.tolist()
    axes = {str(dim): array[dim].values.tolist() for dim in kept}
    return Labelled(name, kind, values, stimuli, axes, descriptors)


def _as_square(array: xr.DataArray) -> xr.DataArray | None:
    """With two dimensions of the same stimuli, as (item, other_item), last and in one order."""
    for second, first in itertools.combinations(array.dims[::-1], 2):
        if "pair" in array.dims or not 2 < array.sizes[first] == array.sizes[second]:
            continue
        rows, columns = coordinate(array, first), coordinate(array, second)
        if not rows or not columns or (is_numbering(rows) and is_numbering(columns)):
            if (first, second) == array.dims[-2:]:
                return array
        elif order := matching.reordering(columns, rows):
            return array.isel({second: slice(None) if rows == columns else order}).transpose(
                ..., first, second
            )
    return None
