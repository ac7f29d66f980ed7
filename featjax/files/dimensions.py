"""A DataArray as a `Labelled`: which dimensions are the stimuli, the units, and the rest."""

import itertools
import re
from typing import Any

import numpy as np
import xarray as xr

from featjax.base import checks
from featjax.files import matrices
from featjax.files.labelled import KINDS, Labelled, Names, is_numbering, named_twice, texts, unclear

# The names of dimensions. Of several that could be the stimuli, the earlier wins.
_STIMULI = (
    r"stimul(us|i)(_id)?|stims?",
    r"items?|images?|concepts?|objects?|exemplars?|words?|presentations?",
    r"cond(ition)?s?|trials?|obs(ervations?)?|samples?",
)
_UNITS = re.compile(
    r"(?i)(unit|neuron|neuroid|cell|voxel|channel|sensor|electrode|feature|input|pixel|component)s?"
    r"|vert(ex|ices)|propert(y|ies)|hidden_\d+|[xyzhwc]|height|width|depth|rows?|col(umn)?s?|rgb"
)
_KEPT = re.compile(
    r"(?i)(subject|participant|rater|session|scan|run|layer|region|roi|model|time|time_bin|epoch"
    r"|step|snapshot|seed|split)s?|gamma|eta|learning_rate|init_scale"
)


def is_stimulus_axis(name: str) -> bool:
    return any(re.fullmatch(pattern, name, re.IGNORECASE) for pattern in _STIMULI)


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
        found = [d for p in _STIMULI for d in dims if re.fullmatch(p, str(d), re.IGNORECASE)]
    if not found:
        others = [dim for dim in dims if not _UNITS.fullmatch(str(dim))]
        found = [dim for dim in others if not _KEPT.fullmatch(str(dim))]
        if len(dims) <= 2 or all(str(dim).startswith("dim_") for dim in dims):
            found = [*others, *dims][:1]
        if len(found) != 1:
            raise checks.InputError(
                f"Which of the dimensions of {name} ({checks.listing(dims, 9)}) holds the stimuli? "
                "Rename it 'stimulus', or name it in featjax.label(…, axis=)."
            )
    stimulus = found[0]
    rest = [dim for dim in dims if dim != stimulus]
    units = [dim for dim in rest if _UNITS.fullmatch(str(dim))]
    later = [dim for dim in dims[dims.index(stimulus) + 1 :] if not _KEPT.fullmatch(str(dim))]
    return stimulus, units or later or rest[-1:]


def own_kind(array: xr.DataArray) -> str | None:
    """What `analysis.rdm` noted on it."""
    kind = array.attrs.get("kind")
    return kind if isinstance(kind, str) and kind in KINDS else None


def from_xarray(
    name: str, array: xr.DataArray, kind: str | None, axis: int | str | None
) -> Labelled:
    checks.numbers(name, array)
    if kind != "activations" and axis is None and (square := _as_square(array)) is not None:
        if kind or matrices.appearance(square.values) == "distances":
            rdms = [
                matrices.condensed(name, x) for x in square.values.reshape(-1, *square.shape[-2:])
            ]
            stimuli = coordinate(square, square.dims[-2]) or coordinate(square, square.dims[-1])
            return _labelled(
                name,
                kind or "distances",
                square,
                np.reshape(rdms, (*square.shape[:-2], -1)),
                stimuli,
            )
        if named_twice(*(coordinate(square, dim) for dim in square.dims[-2:])):
            raise unclear(name)
    if kind in (None, "activations"):
        stimulus, units = roles(name, array, axis)
        array = array.transpose(..., stimulus, *units)
        values = array.values.reshape(*array.shape[: array.ndim - len(units)], -1)
        return _labelled(name, "activations", array, values, coordinate(array, stimulus))
    if axis is None:
        axis = "pair" if "pair" in array.dims else matrices.pair_axis(name, array.shape)
    array = array.transpose(..., roles(name, array, axis)[0])
    values = matrices.condensed_stack(name, array.values, -1)
    return _labelled(name, kind or "distances", array, values, array.attrs.get("stimuli"))


def _labelled(
    name: str, kind: str, array: xr.DataArray, values: np.ndarray, stimuli: Any
) -> Labelled:
    """`values` keep the array's first dimensions."""
    kept = array.dims[: values.ndim - (2 if kind == "activations" else 1)]
    return Labelled(name, kind, values, stimuli, {str(d): array[d].values.tolist() for d in kept})


def _as_square(array: xr.DataArray) -> xr.DataArray | None:
    """With two dimensions of the same stimuli, as (item, other_item), last and in one order."""
    for second, first in itertools.combinations(array.dims[::-1], 2):
        if "pair" in array.dims or not 2 < array.sizes[first] == array.sizes[second]:
            continue
        rows, columns = coordinate(array, first), coordinate(array, second)
        if not rows or not columns or (is_numbering(rows) and is_numbering(columns)):
            if (first, second) == array.dims[-2:]:
                return array
        elif rows == columns or (set(rows) == set(columns) and len(set(rows)) == len(rows)):
            order = slice(None) if rows == columns else [columns.index(row) for row in rows]
            return array.isel({second: order}).transpose(..., first, second)
    return None
