"""The angle between two representations' shapes (Williams et al. 2021)."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from featjax.analysis import cells
from featjax.base import checks
from featjax.labelled import conversion
from featjax.labelled.matching import aligned
from featjax.labelled.values import Labelled


def procrustes(
    a: ArrayLike | Labelled, b: ArrayLike | Labelled, *, shared: bool = False
) -> float | xr.DataArray:
    """The Procrustes distance, arccos ‖XᵀY‖_*, for centred X and Y of unit Frobenius norm.

    It is a metric, in radians: 0 if a rotation and a scaling turn one into the other, and at most
    π/2. `a` and `b` are (stimulus, unit), and may differ in their units.

    >>> round(procrustes([[0, 0], [1, 0], [0, 1]], [[5, 5], [5, 3], [7, 5]]), 6)
    0.0
    """
    both = conversion.activations("a", a), conversion.activations("b", b)
    first, second = aligned(both, checks.flag("shared", shared))

    def measure(i: cells.Index, j: cells.Index) -> float:
        x, y = _shape("a", first.at(i)), _shape("b", second.at(j))
        return float(np.arccos(min(np.linalg.svd(x.T @ y, compute_uv=False).sum(), 1)))

    return cells.each(measure, [first, second])


def _shape(name: str, values: np.ndarray) -> np.ndarray:
    x = checks.patterns(name, values).astype(np.float64)
    x = x - x[0]  # So that equal patterns give exactly 0.
    if not x.any():
        raise checks.InputError(f"All stimuli of {name} have the same pattern, so it has no shape.")
    x = (x - x.mean(axis=0)) / np.abs(x).max()
    x = np.transpose(np.linalg.qr(x.T, mode="r")) if x.shape[1] > len(x) else x  # Fewer units.
    return x / np.linalg.norm(x)
