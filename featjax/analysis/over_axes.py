"""Applies a measure to each cell of its arguments' other axes, such as subject, layer or γ."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.labelled.values import Labelled

Index = tuple[int, ...]


def for_each_cell(measure: Callable[..., Any], sources: Sequence[Labelled], **inner: Any) -> Any:
    """Calls `measure` with an index into each source, for every cell.

    The result is a DataArray if the sources have other axes.

    Axes with the same name are paired by their labels, and others are crossed. A cell with no value
    is NaN: silently if its network diverged, and otherwise with a warning. `inner` names the
    result's own dimensions, with their labels or None.
    """
    if not any(source.axes for source in sources):
        return measure(*[()] * len(sources))
    places = [x.over_axes(np.arange(np.prod(x.shape, dtype=int)).reshape(x.shape)) for x in sources]
    for i, first in enumerate(sources):
        for second in sources[:i]:
            for axis in set(first.axes) & set(second.axes):
                a = list(first.axes[axis])
                b = list(second.axes[axis])
                if a != b and (set(a) != set(b) or len(set(a)) < max(len(a), len(b))):
                    raise InputError(
                        f"{second.name} and {first.name} both have an axis {axis!r}, with "
                        "different labels. Select the same ones, or rename one to cross the two."
                    )
    places = list(xr.broadcast(*xr.align(*places, join="left")))
    by_cell = {}
    failures = []
    for cell in np.ndindex(places[0].shape):
        indices = [
            tuple(map(int, np.unravel_index(place.values[cell], source.shape)))
            for place, source in zip(places, sources, strict=True)
        ]
        if any(np.isnan(x.values[i]).all() for x, i in zip(sources, indices, strict=True)):
            continue
        try:
            by_cell[cell] = measure(*indices)
        except InputError as error:
            failures.append(error)
    if not by_cell:
        raise (failures or [InputError(f"{checks.listing(x.name for x in sources)}: all is NaN.")])[
            0
        ]
    if failures:
        warnings.warn(
            f"{len(failures):,} of {places[0].size:,} cells are NaN. {failures[0]}",
            stacklevel=3,
        )
    values = np.full((*places[0].shape, *np.shape(next(iter(by_cell.values())))), np.nan)
    for cell, value in by_cell.items():
        values[cell] = value
    labels = {dim: list(x) for dim, x in inner.items() if x is not None}
    return xr.DataArray(values, {**places[0].coords, **labels}, (*places[0].dims, *inner))
