"""Where everything becomes a `Labelled`: arrays, masked arrays, pandas and xarray."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files import dimensions, matrices
from featjax.files.labelled import (
    KINDS,
    Labelled,
    NamedRdm,
    Names,
    Representation,
    is_numbering,
    named_twice,
    texts,
    unclear,
)
from featjax.files.tables import tidy


def label(
    values: ArrayLike | Labelled,
    kind: str | None = None,
    *,
    stimuli: Sequence[str] | None = None,
    axis: int | str | None = None,
) -> Labelled:
    """Says what an array is. Every probe does this itself, so call it only to settle a doubt.

    Args:
      values: an array, masked array, DataFrame, DataArray, `Representation` or `Labelled`.
      kind: "activations", "distances" or "similarities". By default a symmetric matrix with an
        empty diagonal holds distances, and anything else activations.
      stimuli: their names; by default a DataFrame's index, or a DataArray's coordinate.
      axis: that of the stimuli, or of a condensed RDM's pairs. Axes before it are kept, and later
        axes of activations are units. By default it is found by its name, or else is the first.

    Example:
      >>> print(label(np.ones((5, 12, 30)), axis=1))
      5 arrays of 12 stimuli x 30 units, unnamed
    """
    kind = None if kind is None else checks.choice("kind", kind, KINDS)
    axis = axis if axis is None or isinstance(axis, str) else checks.integer("axis", axis, -32, 32)
    found = labelled("values", values, kind, axis, declared=True)
    if stimuli is None:
        return found
    return dataclasses.replace(found, stimuli=Names(map(tidy, checks.names("stimuli", stimuli))))


def labelled(
    name: str,
    value: Any,
    kind: str | None = None,
    axis: int | str | None = None,
    declared: bool = False,
) -> Labelled:
    """`label`, for the argument `name`.

    Unless `kind` was `declared` by the user, it is only what the caller expects of a bare array.
    """
    if (
        isinstance(value, list | tuple)
        and value
        and isinstance(value[0], Representation | Labelled)
    ):
        if len(value) > 1:
            raise InputError(f"{name} is a list of {len(value)}. Choose one, or use pairwise.")
        value = value[0]
    if isinstance(value, Representation):
        own = "distances" if value.is_rdm else "activations"
        value = Labelled(name, own, np.asarray(value.values), value.stimuli)  # type: ignore[arg-type]
    elif isinstance(value, NamedRdm) and value.stimuli:
        value = Labelled(name, "distances", np.asarray(value), value.stimuli)
    if isinstance(value, Labelled):
        if declared and kind and (kind != "activations") != value.is_rdm:
            raise InputError(f"{name} holds {value.kind}, so its kind cannot be {kind!r}.")
        return dataclasses.replace(value, name=name, kind=kind if declared and kind else value.kind)
    if isinstance(value, xr.Dataset | dict | str):
        raise InputError(f"{name} must be one array, not a {type(value).__name__}.")
    if isinstance(value, pd.Series | pd.DataFrame):
        found = _from_pandas(name, value, kind, axis)
    elif isinstance(value, xr.DataArray):
        kind = kind if declared and kind else dimensions.own_kind(value) or kind
        found = dimensions.from_xarray(name, value, kind, axis)
    else:
        found = from_array(name, _unmasked(name, value, kind), kind, axis)
    if found.kind == "distances" and not declared and np.ndim(value) == 2:
        warn_if_similarities(name, np.asarray(value), "featjax.label(…, 'similarities')")
    return found


def activations(name: str, value: Any) -> Labelled:
    """For a measure that cannot use an RDM."""
    found = labelled(name, value, "activations")
    if found.is_rdm:
        raise InputError(f"{name} holds {found.kind}, but this needs activations.")
    return found


def from_array(name: str, x: np.ndarray, kind: str | None, axis: int | str | None) -> Labelled:
    """An array without names. Its other axes are numbered from 1, and called after it."""
    if isinstance(axis, str) or not (axis is None or -x.ndim <= axis < x.ndim):
        raise InputError(f"axis is {axis!r}, but {name} has {x.ndim} unnamed axes.")
    if kind is None and axis is None:
        looks = {matrices.appearance(x), matrices.appearance(x.T) if x.ndim == 3 else None}
        kind = "distances" if "distances" in looks else None
    if kind in (None, "activations"):
        first = (axis or 0) % x.ndim
        if 0 < first == x.ndim - 1:  # Nothing follows the stimuli, so the units come before them.
            x, first = x.mT, first - 1
        values = x.reshape(*x.shape[: first + 1], -1)
    else:
        values = matrices.condensed_stack(name, x, axis)
    shape = values.shape[: -2 if kind in (None, "activations") else -1]
    titles = [name] if len(shape) == 1 else [f"{name}_{i + 1}" for i in range(len(shape))]
    axes = {title: range(1, size + 1) for title, size in zip(titles, shape, strict=True)}
    return Labelled(name, kind or "activations", values, None, axes)


def warn_if_similarities(name: str, x: np.ndarray, option: str) -> None:
    filled = x.ndim > 1 and np.diagonal(x, axis1=-2, axis2=-1).any()
    if filled and matrices.appearance(x) == "similarities":
        warnings.warn(
            f"{name} looks like a matrix of similarities, but is read as an RDM of distances. If "
            f"it holds similarities, every correlation has the wrong sign: say so with {option}.",
            stacklevel=4,
        )


def names_of(value: Any) -> Names | None:
    """The names along the rows of a pandas or xarray object."""
    if isinstance(value, xr.DataArray):
        return dimensions.coordinate(value, value.dims[0]) if value.ndim else None
    return _index(value.index) if isinstance(value, pd.Series | pd.DataFrame) else None


def unit_names(value: Any) -> Names | None:
    if isinstance(value, xr.DataArray) and value.ndim > 1:
        _, units = dimensions.roles("values", value, None)
        return dimensions.coordinate(value, units[0]) if len(units) == 1 else None
    return _index(value.columns) if isinstance(value, pd.DataFrame) else None


def _unmasked(name: str, value: Any, kind: str | None) -> np.ndarray:
    """Masked entries are missing, and a unit that is masked throughout is left out."""
    if np.ma.is_masked(value):
        filled = checks.array(name, value, missing=True)
        if kind in (None, "activations") and value.ndim == 2 and not matrices.appearance(filled):
            filled = filled[:, ~np.ma.getmaskarray(value).all(axis=0)]
        value = filled
    return checks.numbers(name, value)


@functools.lru_cache(maxsize=4)
def _numbers(rows: range) -> Names:
    return Names(map(str, rows))


def _index(index: pd.Index) -> Names | None:
    if isinstance(index, pd.RangeIndex):
        return _numbers(range(index.start, index.stop, index.step))
    if index.dtype.kind in "iu":
        return Names(map(str, index.tolist()))
    return Names(texts(index.to_flat_index().map(str) if index.nlevels > 1 else index.to_numpy()))


def _from_pandas(name: str, value: Any, kind: str | None, axis: int | str | None) -> Labelled:
    if isinstance(value, pd.Series):
        found = from_array(name, checks.numbers(name, value), kind, axis)
        return found if found.is_rdm else dataclasses.replace(found, stimuli=_index(value.index))
    value = value.T if axis in (1, -1, "columns") and kind in (None, "activations") else value
    rows, columns = _index(value.index), _index(value.columns)
    if text := [
        str(k)
        for k, x in value.dtypes.items()
        if not pd.api.types.is_numeric_dtype(x) and value[k].map(type).eq(str).any(axis=None)
    ]:
        raise InputError(
            f"{name} has text in {checks.listing(text)}. If it names the stimuli, use set_index."
        )
    plain = all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in value.dtypes)
    x = checks.numbers(name, value if plain else value.to_numpy(np.float64, na_value=np.nan))
    found = from_table(
        name, x, rows, columns, kind, None if kind in (None, "activations") else axis
    )
    if kind is None and not found.is_rdm and named_twice(rows, columns):
        raise unclear(name)
    return found


def from_table(
    name: str, x: np.ndarray, rows: Any, columns: Any, kind: str | None, axis: int | str | None
) -> Labelled:
    """A matrix whose rows and columns may have names."""
    square = len(x) == x.shape[1]
    if square and rows and columns and rows != columns and set(rows) == set(columns):
        checks.distinct(f"The header of {name}", columns)
        place = {column: j for j, column in enumerate(columns)}
        x, columns = x[:, [place[row] for row in rows]], rows
    found = from_array(name, x, kind, axis)
    if found.is_rdm and found.shape:  # A condensed RDM in each row, or in each column.
        by_row = axis in (1, -1) or (axis is None and found.shape[0] == len(x))
        titles = rows if by_row else columns
        return dataclasses.replace(found, axes={name: list(titles)}) if titles else found
    if found.is_rdm and not square:
        return found
    if found.is_rdm and columns and (not rows or is_numbering(rows)):
        rows = columns
    return dataclasses.replace(found, stimuli=rows)
