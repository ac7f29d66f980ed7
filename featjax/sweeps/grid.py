"""The full product of named axes, addressed by flat cell number."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from featjax.base import checks

# The values along each named axis.
Axes = Mapping[str, Sequence[float] | Sequence[str] | np.ndarray]


def axis(name: str, values: object) -> np.ndarray:
    """Distinct float64 coordinates, from a number or a sequence.

    A value within rounding of a short decimal becomes that decimal, so that `.sel(gamma=0.3)`
    finds `linspace`'s 0.30000000000000004. Any other value is kept as it is.
    """
    data = np.atleast_1d(checks.array(name, values))
    if data.ndim != 1:
        raise checks.InputError(f"{name} must be a number or a flat sequence of numbers.")
    single = getattr(values, "dtype", None) == np.float32
    rounding, digits = (3e-7, 4) if single else (1e-14, 9)
    noise = rounding * np.abs(data)
    steps = np.diff(data)
    if len(steps) > 1 and np.allclose(steps, steps[0], rtol=1e-3, atol=0):
        # An evenly spaced axis carries the rounding of its ends, even next to zero.
        noise = np.full_like(data, noise.max())
    short = np.array([float(f"{value:.{digits}g}") for value in data])
    data = np.where(
        np.abs(data) <= noise, 0.0, np.where(np.abs(short - data) <= noise, short, data)
    )
    checks.distinct(name, data.tolist())
    return data


@dataclass(frozen=True)
class Grid:
    """Named axes, the last varying fastest. Cells are made on demand, so a grid may be huge."""

    axes: Axes

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.axes.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def cells(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """The value of each axis in cells `start` to `stop` − 1."""
        return self.cells_at(np.arange(start, stop))

    def cells_at(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        indices = np.unravel_index(numbers, self.shape)
        return {
            name: np.array([values[i] for i in index.tolist()])
            for (name, values), index in zip(self.axes.items(), indices, strict=True)
        }
