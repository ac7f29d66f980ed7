"""A digest of the data that a function refers to, for noticing that it has changed."""

import contextlib
import functools
import hashlib
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

_DEEPEST = 6


def digest(function: Callable[..., Any]) -> str:
    """Of the arrays, numbers and text that it can reach by name, and of the code in its own module
    that it calls. It cannot see everything, so an equal digest proves nothing."""
    home = getattr(inspect.unwrap(getattr(function, "func", function)), "__module__", None)
    total = hashlib.sha256()
    for part in _parts(function, home, 0, {}):
        total.update(part)
    return total.hexdigest()


def _parts(value: Any, home: str | None, depth: int, seen: dict[int, Any]) -> Iterator[bytes]:
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        yield repr(value).encode()
    elif id(value) not in seen and depth <= _DEEPEST:
        seen[id(value)] = value  # Kept alive, so that nothing else gets its id.
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
            yield from (
                repr(value.shape).encode(),
                hashlib.sha256(np.ravel(value).view("u1").data).digest(),
            )
        else:
            for member in _members(value, home):
                yield from _parts(member, home, depth + 1, seen)


def _members(value: Any, home: str | None) -> list[Any]:
    if isinstance(value, Mapping | xr.Dataset):
        return [each for pair in value.items() for each in pair]
    if isinstance(value, pd.DataFrame):
        return [value.index, *(each for pair in value.items() for each in pair)]
    if isinstance(value, pd.Series | pd.Index | xr.DataArray):
        return [value.to_numpy(), getattr(value, "index", None)]
    if isinstance(value, list | tuple | np.ndarray):
        return list(value.flat if isinstance(value, np.ndarray) else value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if callable(value) and inspect.isfunction(inner := inspect.unwrap(value)):
        return _of_function(inner) if inner.__module__ == home else []
    if hasattr(value, "inputs") and hasattr(value, "targets"):  # A task.
        return [value.inputs, value.targets]
    own = getattr(value, "__module__", None) == home and not inspect.ismodule(value)
    return list(getattr(value, "__dict__", {}).values()) if own else []


def _of_function(function: types.FunctionType) -> list[Any]:
    codes = [function.__code__]
    for code in codes:  # It grows as it is read.
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    names = sorted({name for code in codes for name in code.co_names} & function.__globals__.keys())
    closed = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            closed.append(cell.cell_contents)
    return [codes[0], function.__defaults__, *closed, *map(function.__globals__.get, names)]
