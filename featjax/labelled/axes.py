"""The leading, labelled axes of an array, whatever each of their cells holds."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import xarray as xr


class WithAxes:
    """The base of a dataclass with these fields, which `Labelled` describes."""

    name: str
    values: np.ndarray
    axes: Mapping[str, Sequence[Any]]
    descriptors: Mapping[str, Mapping[str, Sequence[Any]]]

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each of `axes`."""
        return tuple(map(len, self.axes.values()))

    def title(self, index: tuple[int, ...], axes: Sequence[str] | None = None) -> str:
        along = self.axes if axes is None else axes
        labels = [self.axes[axis][i] for axis, i in zip(along, index, strict=True)]
        if len(labels) == 1 and isinstance(labels[0], str):
            return labels[0]
        return " ".join([self.name, *map(str, labels)])

    def renamed(self, name: str, axes: Sequence[str] | None = None) -> Self:
        """A copy with another name. Unless `axes` names them, its unnamed axes take that name
        too."""
        if axes is None:
            axes = [
                name + axis.removeprefix(self.name) if self.is_unnamed(axis) else axis
                for axis in self.axes
            ]
        new = dict(zip(self.axes, axes, strict=True))
        return self.changed(
            name=name,
            axes={new[axis]: labels for axis, labels in self.axes.items()},
            descriptors={new.get(axis, axis): x for axis, x in self.descriptors.items()},
        )

    def is_unnamed(self, axis: str) -> bool:
        """Whether this axis has no name but the array's own, or one that a library made up."""
        return re.fullmatch(rf"({re.escape(self.name)}|values|dim)(_\d+)?", axis) is not None

    def unstacked(self, axes: Sequence[str] | None = None) -> list[Self]:
        """Splits it into one for each label along these axes, by default all.

        Each is named after its labels.
        """
        split = list(self.axes if axes is None else axes)
        rest = {axis: labels for axis, labels in self.axes.items() if axis not in split}
        values = np.moveaxis(
            self.values, list(map(list(self.axes).index, split)), range(len(split))
        )
        described = {axis: x for axis, x in self.descriptors.items() if axis not in split}
        return [
            self.changed(
                name=self.title(index, split),
                values=values[*index, ...],
                axes=rest,
                descriptors=described,
            )
            for index in np.ndindex(values.shape[: len(split)])
        ]

    def over_axes(self, values: object, *last_dims: str, **options: Any) -> xr.DataArray:
        """Results for each cell, followed by any `last_dims` of their own."""
        return xr.DataArray(
            values, {k: list(x) for k, x in self.axes.items()}, (*self.axes, *last_dims), **options
        )

    def changed(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
