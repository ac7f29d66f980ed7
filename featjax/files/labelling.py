"""Where everything becomes a `Labelled`: arrays, masked arrays, pandas and xarray."""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from featjax import checks
from featjax.checks import InputError
from featjax.files import matrices
from featjax.files.labelled import KINDS, Labelled, NamedRdm, Names, Representation
from featjax.files.tables import tidy

# The names of dimensions. Of several that could be the stimuli, the earlier wins.
_STIMULI = (
    r"stimul(us|i)(_id)?|stims?",
    r"items?|images?|concepts?|objects?|exemplars?|words?|presentations?",
    r"cond(ition)?s?|trials?|obs(ervations?)?|samples?",
)
_UNITS = re.compile(
    r"(?i)(unit|neuron|neuroid|cell|voxel|channel|sensor|electrode|feature|input|pixel|component)s?"
    r"|vert(ex|ices)|propert(y|ies)|hidden_\d+|[xyz]|height|width"
)
_KEPT = re.compile(
    r"(?i)(subject|participant|rater|session|scan|run|layer|region|roi|model|time|time_bin|epoch"
    r"|step|snapshot|seed|split)s?|gamma|eta|learning_rate|init_scale"
)


def label(
    values: Any,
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
        found = _from_xarray(name, value, kind if declared else value.attrs.get("kind", kind), axis)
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
        values = x.reshape(*x.shape[: first + 1], -1)
    else:
        values = _condensed_stack(name, x, axis)
    shape = values.shape[: -2 if kind in (None, "activations") else -1]
    titles = [name] if len(shape) == 1 else [f"{name}_{i + 1}" for i in range(len(shape))]
    axes = {title: range(1, size + 1) for title, size in zip(titles, shape, strict=True)}
    return Labelled(name, kind or "activations", values, None, axes)


def warn_if_similarities(name: str, x: np.ndarray, option: str) -> None:
    if matrices.appearance(x) == "similarities":
        warnings.warn(
            f"{name} looks like a matrix of similarities, but is read as an RDM of distances. If "
            f"it holds similarities, every correlation has the wrong sign: say so with {option}.",
            stacklevel=4,
        )


def names_of(value: Any) -> Names | None:
    """The names along the rows of a pandas or xarray object."""
    if isinstance(value, xr.DataArray):
        return _coordinate(value, value.dims[0]) if value.ndim else None
    return _index(value.index) if isinstance(value, pd.Series | pd.DataFrame) else None


def unit_names(value: Any) -> Names | None:
    if isinstance(value, xr.DataArray) and value.ndim > 1:
        _, units = _roles("values", value, None)
        return _coordinate(value, units[0]) if len(units) == 1 else None
    return _index(value.columns) if isinstance(value, pd.DataFrame) else None


def texts(values: Any) -> list[str]:
    """Names or labels as text, in which 3.0 is 3."""
    return [
        tidy(str(int(value) if isinstance(value, float) and value.is_integer() else value))
        for value in np.ravel(values).tolist()
    ]


def _unmasked(name: str, value: Any, kind: str | None) -> np.ndarray:
    """Masked entries are missing, and a unit that is masked throughout is left out."""
    if np.ma.is_masked(value):
        filled = checks.array(name, value, missing=True)
        if kind in (None, "activations") and value.ndim == 2 and not matrices.appearance(filled):
            filled = filled[:, ~np.ma.getmaskarray(value).all(axis=0)]
        value = filled
    return checks.numbers(name, value)


def _condensed_stack(name: str, x: np.ndarray, axis: int | None) -> np.ndarray:
    """(..., pair), from square matrices or condensed ones in any number of axes."""
    if axis is None:
        x = np.atleast_1d(x.squeeze())
        square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
        as_matlab = x.ndim > 2 and x.shape[0] == x.shape[1]
        if as_matlab and not (square and (matrices.appearance(x) or not matrices.appearance(x.T))):
            x, square = np.moveaxis(x, (0, 1), (-2, -1)), True
        if square:
            rdms = [matrices.condensed(name, x[index]) for index in np.ndindex(x.shape[:-2])]
            return np.reshape(rdms, (*x.shape[:-2], -1)) if x.ndim > 2 else rdms[0]
        axis = _pair_axis(name, x.shape)
    values = checks.array(name, np.moveaxis(x, axis, -1), missing=True)
    if np.isinf(values).any():
        raise InputError(f"{name} holds infinity. Mark a missing entry with NaN.")
    return values


def _pair_axis(name: str, shape: tuple[int, ...]) -> int:
    possible = [i for i, size in enumerate(shape) if size > 1 and matrices.stimuli_in(size)]
    longest = max(possible, key=lambda i: (shape[i], i), default=None)
    if len(shape) == 1 or longest == len(shape) - 1:
        return -1
    if longest is None:
        raise InputError(
            f"{name} has shape {shape}, which is neither a square RDM nor the n(n − 1)/2 entries "
            "of a condensed one. If it holds activations, give its kind as that."
        )
    if others := [i for i in possible if i != longest and shape[i] > 3]:
        counts = (f"{matrices.stimuli_in(shape[i])} stimuli (axis={i})" for i in (longest, *others))
        raise InputError(
            f"{name} has shape {shape}, so it could hold RDMs of {' or of '.join(counts)}. Give "
            "the axis of the pairs."
        )
    return longest


def _index(index: pd.Index) -> Names | None:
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
        raise _unclear(name)
    return found


def named_twice(rows: Sequence[str] | None, columns: Sequence[str] | None) -> bool:
    """Whether most of a table's columns bear the names of its rows, as pairs of stimuli do."""
    both = [name for name in set(rows or ()) & set(columns or ()) if not name.isdecimal()]
    return len(both) > max(2, len(columns or ()) / 2)


def _unclear(name: str) -> InputError:
    return InputError(
        f"{name} has the same names along two axes, but is not plainly an RDM. Say whether it "
        "holds distances, similarities or activations, with featjax.label(…, kind)."
    )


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


def is_numbering(names: Sequence[str]) -> bool:
    """Whether they are consecutive row numbers, as pandas and R write."""
    start = int(names[0]) if names[0].isdecimal() else None
    return start is not None and all(x == str(i) for i, x in enumerate(names, start))


def _coordinate(array: xr.DataArray, dim: Any) -> Names | None:
    if dim in array.indexes and array.indexes[dim].nlevels == 1:
        own = {str(dim): texts(array[dim].values)}
        if not is_numbering(own[str(dim)]):
            return Names(own[str(dim)])
    else:
        own = {}
    lists = {
        str(k): texts(x.values) for k, x in array.coords.items() if x.dims == (dim,) and k != dim
    }
    ways = {key: names for key, names in lists.items() if len(set(names)) == len(names)}
    ways = {
        k: x for k, x in ways.items() if array[k].dtype.kind in "OUT" or is_stimulus_axis(k)
    } or own
    return Names(next(iter(ways.values())), ways) if ways else None


def is_stimulus_axis(name: str) -> bool:
    return any(re.fullmatch(pattern, name, re.IGNORECASE) for pattern in _STIMULI)


def _roles(name: str, array: xr.DataArray, axis: int | str | None) -> tuple[Any, list[Any]]:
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
            raise InputError(
                f"Which of the dimensions of {name} ({checks.listing(dims, 9)}) holds the stimuli? "
                "Rename it 'stimulus', or name it in featjax.label(…, axis=)."
            )
    stimulus = found[0]
    rest = [dim for dim in dims if dim != stimulus]
    units = [dim for dim in rest if _UNITS.fullmatch(str(dim))]
    later = [d for d in dims[dims.index(stimulus) + 1 :] if not _KEPT.fullmatch(str(d))]
    units = [dim for dim in rest if dim in units or dim in later]
    return stimulus, units or rest[-1:]


def _from_xarray(
    name: str, array: xr.DataArray, kind: str | None, axis: int | str | None
) -> Labelled:
    checks.numbers(name, array)
    dims = list(array.dims)
    # Two dimensions with the same labels, as (item, other_item), make square matrices.
    twins = [
        [a, b]
        for i, a in enumerate(dims)
        for b in dims[i + 1 :]
        if array.sizes[a] == array.sizes[b] > 2 and _same_names(array, a, b)
    ]
    own: list[Any] = []
    if kind != "activations" and "pair" not in dims and axis is None and twins:
        own = twins[-1]
        if (names := _coordinate(array, own[0])) and (other := _coordinate(array, own[1])):
            array = (
                array.isel({own[1]: pd.Index(other).get_indexer_for(names)[: len(names)]})
                if names != other
                else array
            )
        looks = matrices.appearance(array.transpose(..., *own).values)
        if kind is None and looks != "distances" and named_twice(names, _coordinate(array, own[1])):
            raise _unclear(name)
        kind = kind or ("distances" if looks == "distances" else "activations")
    if kind in (None, "activations"):
        stimulus, units = _roles(name, array, axis)
        own, stimuli = [stimulus, *units], _coordinate(array, stimulus)
    elif own:
        stimuli = _coordinate(array, own[0]) or _coordinate(array, own[1])
    else:
        if "pair" in dims or axis is not None:
            own = ["pair" if axis is None else _roles(name, array, axis)[0]]
        else:
            own = [dims[_pair_axis(name, array.shape)]]
        stimuli = array.attrs.get("stimuli")
    array = array.transpose(..., *own)
    kept, x = array.dims[: array.ndim - len(own)], array.values
    if kind in (None, "activations"):
        x = x.reshape(*x.shape[: len(kept) + 1], -1)
    elif len(own) == 2:
        rdms = [matrices.condensed(name, x[index]) for index in np.ndindex(x.shape[:-2])]
        x = np.reshape(rdms, (*x.shape[:-2], -1))
    else:
        x = _condensed_stack(name, x, -1)
    axes = {str(dim): array[dim].values.tolist() for dim in kept}
    return Labelled(name, kind or "activations", x, stimuli, axes)


def _same_names(array: xr.DataArray, a: Any, b: Any) -> bool:
    first, second = _coordinate(array, a), _coordinate(array, b)
    if first and second and not (is_numbering(first) and is_numbering(second)):
        return set(first) == set(second)
    return (a, b) == array.dims[-2:]
