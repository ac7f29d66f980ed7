"""Where everything becomes a `Labelled`: arrays, masked arrays, pandas and xarray."""

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.labelled import matching, pairs
from featjax.labelled.descriptors import unwrapped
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
from featjax.labelled.values import ROWS, Labelled, NamedRdm


def label(
    values: ArrayLike | Labelled,
    kind: str | None = None,
    *,
    stimuli: Sequence[str] | None = None,
    axis: int | str | None = None,
) -> Labelled:
    """Says what an array is. Every probe does this itself, so call it only to settle a doubt.

    Args:
      values: an array, masked array, DataFrame, DataArray or `Labelled`; or rsatoolbox's RDMs or
        Dataset.
      kind: "activations", "distances" or "similarities". By default a symmetric matrix with an
        empty diagonal holds distances, any other symmetric matrix is refused, and the rest are
        activations.
      stimuli: their names; by default a DataFrame's index, or a DataArray's coordinate. Rows with
        one name are repeats of one stimulus.
      axis: that of the stimuli, or of a condensed RDM's pairs. Axes before it are kept, and later
        axes of activations are units. By default it is found by its name, or else is the first.

    Example:
      >>> print(label(np.ones((5, 12, 30)), axis=1))
      5 arrays of 12 stimuli x 30 units, unnamed
    """
    kind = None if kind is None else checks.choice("kind", kind, KINDS)
    axis = axis if axis is None or isinstance(axis, str) else checks.integer("axis", axis, -32, 32)
    labelled = as_labelled("values", values, declared=kind, axis=axis)
    if stimuli is None:
        return labelled
    return dataclasses.replace(labelled, stimuli=Names(texts(checks.names("stimuli", stimuli))))


def as_labelled(
    name: str,
    value: Any,
    expected: str | None = "activations",
    *,
    declared: str | None = None,
    axis: int | str | None = None,
    pairs: int | None = None,
) -> Labelled:
    """Labels the argument called `name`, as `label` does.

    `kinds.kind_of` describes the other arguments.
    """
    if (inner := unwrapped(value)) is not value:
        value = inner.renamed(name)
    if isinstance(value, list | tuple) and value and isinstance(value[0], Labelled):
        if len(value) > 1:
            raise InputError(f"{name} is a list of {len(value)}. Choose one, or use pairwise.")
        value = value[0]
    if isinstance(value, NamedRdm) and value.stimuli:
        value = Labelled(name, "distances", np.asarray(value), value.stimuli)
    if isinstance(value, Labelled):
        if declared and (declared != "activations") != value.is_rdm:
            raise InputError(f"{name} holds {value.kind}, so its kind cannot be {declared!r}.")
        return dataclasses.replace(value, name=name, kind=declared or value.kind)
    if isinstance(value, xr.Dataset | dict | str):
        raise InputError(f"{name} must be one array, not a {type(value).__name__}.")
    evidence: Any = {"declared": declared, "expected": expected, "pairs": pairs}
    if isinstance(value, xr.DataArray):
        return from_xarray(name, value, axis, **evidence)
    if isinstance(value, pd.DataFrame):
        rows = _index(value.index)
        columns = _index(value.columns)
        labelled = from_table(name, _numbers_of(name, value), rows, columns, axis, **evidence)
    else:
        x = checks.array(name, value, missing=True) if np.ma.is_masked(value) else value
        kind = kind_of(name, x := checks.numbers(name, x), **evidence)
        if kind == "activations" and np.ma.is_masked(value) and x.ndim == 2:
            x = x[:, ~np.ma.getmaskarray(value).all(axis=0)]  # Units that are masked throughout.
        if kind != "activations" and x.shape[-1] == pairs:
            axis = -1
        labelled = from_array(name, x, kind, axis)
        if isinstance(value, pd.Series) and not labelled.is_rdm:
            labelled = dataclasses.replace(labelled, stimuli=_index(value.index))
    return _with_levels(labelled, getattr(value, "index", None))


def activations(name: str, value: object) -> Labelled:
    """Labels a value, and refuses it if it is an RDM."""
    labelled = as_labelled(name, value)
    if labelled.is_rdm:
        raise InputError(
            f"{name} holds {labelled.kind}, but this needs activations. If it does hold those, say "
            "featjax.label(…, 'activations')."
        )
    return labelled


def from_array(name: str, x: np.ndarray, kind: str, axis: int | str | None) -> Labelled:
    """An array without names. Its other axes are numbered from 1, and called after it."""
    if isinstance(axis, str) or not (axis is None or -x.ndim <= axis < x.ndim):
        raise InputError(f"axis is {axis!r}, but {name} has {x.ndim} unnamed axes.")
    if kind == "activations":
        first = (axis or 0) % x.ndim
        if 0 < first == x.ndim - 1:  # Nothing follows the stimuli, so the units come before them.
            x = x.mT
            first = first - 1
        values = x.reshape(*x.shape[: first + 1], -1)
    else:
        values = pairs.condensed_stack(name, x, axis, kind)
    shape = values.shape[: -2 if kind == "activations" else -1]
    titles = [name] if len(shape) == 1 else [f"{name}_{i + 1}" for i in range(len(shape))]
    axes = {title: range(1, size + 1) for title, size in zip(titles, shape, strict=True)}
    return Labelled(name, kind, values, None, axes)


def from_table(
    name: str,
    x: np.ndarray,
    rows: list[str] | None,
    columns: list[str] | None,
    axis: int | str | None,
    **evidence: Any,
) -> Labelled:
    """A matrix whose rows and columns may have names. `evidence` is for `kind_of`."""
    same_names = matching.mostly_same(rows, columns) or None
    if order := matching.reordering(columns, rows):
        x = x[:, order]
        columns = rows
    kind = kind_of(name, x, same_names=same_names, **evidence)
    if kind == "activations":
        if axis in (1, -1, "columns"):
            x = x.T
            rows = columns
        return Labelled(name, kind, x, rows)  # type: ignore[arg-type]
    if rows and columns and not order and len(rows) == len(columns):
        x, rows, columns = _whole_triangle(name, x, rows, columns)
    if axis is None and x.shape[1] == evidence.get("pairs"):
        axis = -1
    labelled = from_array(name, x, kind, axis)
    if labelled.shape:  # A condensed RDM in each row, or in each column.
        by_row = axis in (1, -1) or (axis is None and labelled.shape[0] == len(x))
        titles = rows if by_row else columns
        return dataclasses.replace(labelled, axes={name: list(titles)}) if titles else labelled
    if len(x) != x.shape[1]:
        return labelled
    if columns and (not rows or is_numbering(rows)):
        rows = columns
    return dataclasses.replace(labelled, stimuli=rows)  # type: ignore[arg-type]


def _whole_triangle(
    name: str, x: np.ndarray, rows: list[str], columns: list[str]
) -> tuple[np.ndarray, list[str], list[str]]:
    """A triangle without its diagonal, as in rows b to j and columns a to i, made whole."""
    hollow = pairs.appearance(x) == "distances"  # Its two sides may just count from 0 and 1.
    for padding, names, shifted, blank in (
        (((1, 0), (0, 1)), [columns[0], *rows], rows[:-1] == columns[1:], np.triu(x, 1)),
        (((0, 1), (1, 0)), [rows[0], *columns], rows[1:] == columns[:-1], np.tril(x, -1)),
    ):
        if shifted and not hollow and not np.nan_to_num(blank).any():
            return np.pad(x, padding, constant_values=np.nan), names, names
    if matching.mostly_same(rows, columns):
        unmatched = checks.listing(map(repr, sorted(set(rows) ^ set(columns))))
        raise InputError(
            f"The rows and columns of {name} must name the same stimuli, once each"
            + (f", but only one side has {unmatched}." if unmatched else ".")
        )
    return x, rows, columns


def names_of(value: object) -> Names | None:
    """The names along the rows of a pandas or xarray object."""
    if isinstance(value, xr.DataArray):
        return coordinate(value, value.dims[0]) if value.ndim else None
    return _index(value.index) if isinstance(value, pd.Series | pd.DataFrame) else None


def unit_names(value: object) -> Names | None:
    if isinstance(value, xr.DataArray) and value.ndim > 1:
        _, units = roles("values", value, None)
        return coordinate(value, units[0]) if len(units) == 1 else None
    return _index(value.columns) if isinstance(value, pd.DataFrame) else None


def labels_for(source: Labelled, name: str, labels: object) -> Any:
    """One set of labels in the order of the source's stimuli, if both name them."""
    if not source.stimuli or not (label_names := names_of(labels)):
        return labels
    values = np.asarray(labels)
    rows = matching.label_rows(name, label_names, values.tolist(), source.name, source.stimuli)
    return labels if rows is None else values[np.array(rows)]


def align_rows(name_a: str, a: object, name_b: str, b: object) -> tuple[np.ndarray, np.ndarray]:
    """Two finite matrices with a row for each item, in the order of `b` if both name them."""
    rows = matching.matching_rows(name_a, names_of(a), name_b, names_of(b))
    return checks.matching_rows(
        name_a, a if rows is None else np.asarray(a)[np.array(rows)], name_b, b
    )


@functools.lru_cache(maxsize=4)
def _row_numbers(rows: range) -> Names:
    return Names(map(str, rows))


def _index(index: pd.Index) -> Names | None:
    if isinstance(index, pd.RangeIndex):
        return _row_numbers(range(index.start, index.stop, index.step))
    if index.dtype.kind in "iu":
        return Names(map(str, index.tolist()))
    return Names(texts(index.to_flat_index().map(str) if index.nlevels > 1 else index.to_numpy()))


def _with_levels(source: Labelled, index: pd.Index) -> Labelled:
    """The named levels of a pandas index, such as (run, stimulus), describe its rows."""
    if not isinstance(index, pd.MultiIndex):
        return source
    axis = next(iter(source.axes), ROWS)
    if len(index) != (source.shape or (source.count,))[0]:
        return source
    levels = {str(x): texts(index.get_level_values(x)) for x in index.names if x is not None}
    return dataclasses.replace(source, descriptors={axis: levels})


def _numbers_of(name: str, table: pd.DataFrame) -> np.ndarray:
    if text := [
        str(k)
        for k, x in table.dtypes.items()
        if not pd.api.types.is_numeric_dtype(x) and table[k].map(type).eq(str).any(axis=None)
    ]:
        raise InputError(
            f"{name} has text in {checks.listing(text)}. If it names the stimuli, use set_index."
        )
    plain = all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in table.dtypes)
    return checks.numbers(name, table if plain else table.to_numpy(np.float64, na_value=np.nan))


def coordinate(array: xr.DataArray, dim: Hashable) -> Names | None:
    """The dimension's own labels; or, if those only count, any other coordinates that name it."""
    labels = (
        texts(array[dim].values)
        if dim in array.indexes and array.indexes[dim].nlevels == 1
        else None
    )
    if labels and not is_numbering(labels):
        return Names(labels)
    ways = {
        str(key): names
        for key, x in array.coords.items()
        if x.dims == (dim,) and key != dim and (x.dtype.kind in "OUT" or is_stimulus_axis(str(key)))
        if len(set(names := texts(x.values))) == len(names)
    }
    if ways:
        return Names(next(iter(ways.values())), ways)
    return Names(labels) if labels else None


def roles(
    name: str, array: xr.DataArray, axis: int | str | None
) -> tuple[Hashable, list[Hashable]]:
    """The dimension of the stimuli, and those of the units. The rest are kept."""
    dims = list(array.dims)
    if isinstance(axis, int) and -len(dims) <= axis < len(dims):
        stimulus_dims = [dims[axis]]
    elif axis is not None:
        stimulus_dims = [checks.choice("axis", axis, list(map(str, dims)))]
    else:
        stimulus_dims = [d for pattern in STIMULUS_AXES for d in dims if pattern.fullmatch(str(d))]
    if not stimulus_dims:
        others = [dim for dim in dims if not UNITS.fullmatch(str(dim))]
        stimulus_dims = [dim for dim in others if not is_outer_axis(str(dim))]
        if len(dims) <= 2 or all(str(dim).startswith("dim_") for dim in dims):
            stimulus_dims = [*others, *dims][:1]
        if len(stimulus_dims) != 1:
            raise checks.InputError(
                f"Which of the dimensions of {name} ({checks.listing(dims, 9)}) holds the stimuli? "
                "Rename it 'stimulus', or name it in featjax.label(…, axis=)."
            )
    stimulus = stimulus_dims[0]
    rest = [dim for dim in dims if dim != stimulus]
    units = [dim for dim in rest if UNITS.fullmatch(str(dim))]
    later = [dim for dim in dims[dims.index(stimulus) + 1 :] if not is_outer_axis(str(dim))]
    return stimulus, units or later or rest[-1:]


def from_xarray(
    name: str, array: xr.DataArray, axis: int | str | None, **evidence: Any
) -> Labelled:
    """Labels a DataArray by its dimensions. `evidence` is for `kind_of`."""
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
        return _from_roles(name, kind, array, values, coordinate(array, stimulus))
    if square is not None:
        rdms = [pairs.condense(name, matrix, kind) for matrix in x.reshape(-1, *x.shape[-2:])]
        return _from_roles(
            name, kind, square, np.reshape(rdms, (*x.shape[:-2], -1)), rows or columns
        )
    if axis is None and "pair" in array.dims:
        axis = "pair"
    elif axis is None:
        axis = -1 if x.shape[-1] == evidence["pairs"] else pairs.pair_axis(name, x.shape)
    array = array.transpose(..., roles(name, array, axis)[0])
    values = pairs.condensed_stack(name, array.values, -1, kind)
    return _from_roles(name, kind, array, values, array.attrs.get("stimuli"))


def _from_roles(
    name: str, kind: str, array: xr.DataArray, values: np.ndarray, stimuli: Names | None
) -> Labelled:
    """Labels values that keep the array's first dimensions. Other coordinates become
    descriptors."""
    kept = array.dims[: values.ndim - (2 if kind == "activations" else 1)]
    keys = {dim: str(dim) for dim in kept}
    if kind == "activations":
        keys[array.dims[len(kept)]] = ROWS
    descriptors: dict[str, dict[str, list[object]]] = {}
    for key, x in array.coords.items():
        if x.ndim == 1 and key != x.dims[0] and x.dims[0] in keys:
            descriptors.setdefault(keys[x.dims[0]], {})[str(key)] = x.values.tolist()
    axes = {str(dim): array[dim].values.tolist() for dim in kept}
    return Labelled(name, kind, values, stimuli, axes, descriptors)


def _as_square(array: xr.DataArray) -> xr.DataArray | None:
    """Moves two dimensions of the same stimuli, as (item, other_item), last and into one order."""
    for second, first in itertools.combinations(array.dims[::-1], 2):
        if "pair" in array.dims or not 2 < array.sizes[first] == array.sizes[second]:
            continue
        rows = coordinate(array, first)
        columns = coordinate(array, second)
        if not rows or not columns or (is_numbering(rows) and is_numbering(columns)):
            if (first, second) == array.dims[-2:]:
                return array
        elif order := matching.reordering(columns, rows):
            return array.isel({second: slice(None) if rows == columns else order}).transpose(
                ..., first, second
            )
    return None
