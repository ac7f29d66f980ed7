"""The geometry of hidden codes. Patterns are (..., item, unit), and leading axes are kept."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from featjax.analysis import over_axes, traced
from featjax.analysis.patterns import Patterns
from featjax.base import checks
from featjax.base.shapes import Activity, Labels, Rows
from featjax.labelled import conversion
from featjax.labelled.conversion import activations, labels_for
from featjax.labelled.matching import align
from featjax.labelled.names import is_stimulus_axis
from featjax.labelled.values import Labelled

# Similarities that vary by less than this share of the largest are constant but for rounding.
_FLAT = 1e-12


def similarity_matrix(patterns: Activity) -> np.ndarray:
    """The dot product of every pair of items, (..., item, item)."""
    patterns = patterns_of("patterns", patterns)
    return patterns @ patterns.swapaxes(-1, -2)


def behaviour_correlation(hidden: Activity | Labelled, targets: Rows | Labelled) -> np.ndarray:
    """The neural-behaviour correlation: Pearson's r between the two similarity matrices.

    It uses the off-diagonal entries, and is NaN where either set of them is constant.
    """
    if _is_labelled(hidden) and _is_labelled(targets):
        both = conversion.activations("hidden", hidden), conversion.activations("targets", targets)
        hidden, targets = align(both)
    hidden = patterns_of("hidden", hidden)
    targets = checks.array("targets", patterns_of("targets", targets), 2)
    if hidden.shape[-2] != len(targets):
        raise checks.InputError(
            f"hidden has {hidden.shape[-2]} items and targets has {len(targets)}; they must match."
        )
    pairs = np.triu_indices(len(targets), k=1)

    def standardised(patterns: np.ndarray) -> np.ndarray:
        scale = np.abs(patterns).max()
        if not scale > 0 or len(targets) < 3:
            return np.full(max(len(pairs[0]), 1), np.nan)
        matrix = (patterns / scale) @ (patterns / scale).T
        centred = matrix[pairs] - matrix[pairs].mean()
        flat = np.abs(centred).max() <= _FLAT * matrix.max()
        return centred / (np.nan if flat else np.linalg.norm(centred))

    behaviour = standardised(targets)
    r = [standardised(hidden[index]) @ behaviour for index in np.ndindex(hidden.shape[:-2])]
    return np.clip(np.reshape(r, hidden.shape[:-2]), -1, 1)


def inductive_projection(patterns: Activity) -> np.ndarray:
    """How far something new about item i extends to item j: hⱼ·hᵢ / ‖hᵢ‖², (..., i, j).

    Give the rows of the last layer's weights to project between properties instead.
    """
    similarity = similarity_matrix(patterns)
    lengths = np.diagonal(similarity, axis1=-2, axis2=-1)[..., None]
    return similarity / np.where(lengths > 0, lengths, np.nan)


def patterns_of(name: str, value: object) -> np.ndarray:
    """Reads patterns as (..., item, unit).

    A labelled value's items are found by name, and a bare one's by place.
    """
    if _is_labelled(value):
        value = conversion.activations(name, value).values
    patterns = checks.array(name, value, missing=True)
    if patterns.ndim < 2:
        raise checks.InputError(f"{name} must be (..., item, unit), not {patterns.shape}.")
    return patterns


def _is_labelled(value: object) -> bool:
    if isinstance(value, xr.DataArray):  # Weights have no items, and are taken as they lie.
        return any(is_stimulus_axis(str(dim)) for dim in value.dims)
    return isinstance(value, pd.DataFrame | Labelled)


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
    first, second = align(both, checks.flag("shared", shared))

    def measure(i: over_axes.Index, j: over_axes.Index) -> float:
        x = _shape("a", first.at(i))
        y = _shape("b", second.at(j))
        return float(np.arccos(min(np.linalg.svd(x.T @ y, compute_uv=False).sum(), 1)))

    return over_axes.for_each_cell(measure, [first, second])


def _shape(name: str, values: np.ndarray) -> np.ndarray:
    x = checks.patterns(name, values).astype(np.float64)
    x = x - x[0]  # So that equal patterns give exactly 0.
    if not x.any():
        raise checks.InputError(f"All stimuli of {name} have the same pattern, so it has no shape.")
    x = (x - x.mean(axis=0)) / np.abs(x).max()
    x = np.transpose(np.linalg.qr(x.T, mode="r")) if x.shape[1] > len(x) else x  # Fewer units.
    return x / np.linalg.norm(x)


def _classes(labels: Labels, stimuli: int) -> tuple[np.ndarray, np.ndarray]:
    names, codes = checks.classes("labels", labels, stimuli)
    most: float = stimuli - 1
    if names.dtype.kind == "f" and (names % 1).any():
        most = stimuli / 2
    elif names.dtype.kind in "iuf" and stimuli >= 20:
        most = 0.75 * stimuli
    if len(names) > max(most, 2):
        raise checks.InputError(
            f"labels has {len(names):,} values for {stimuli:,} stimuli, so it looks continuous, "
            "and would explain nearly everything. It must name classes: bin it first."
        )
    return names, codes


def variance_explained(a: ArrayLike | Labelled, labels: Labels) -> Any:
    """The share of a representation's variance, summed over units, that lies between classes.

    This is η². Labels unrelated to the patterns give (classes − 1) / (stimuli − 1) on average.

    Args:
      a: (stimulus, unit).
      labels: a feature's value for each stimulus.

    >>> variance_explained([[0, 0], [0, 2], [4, 0], [4, 2]], ["x", "x", "y", "y"])
    0.8
    """
    if isinstance(labels, jax.core.Tracer):
        a = jnp.asarray(a)
        labels = jnp.asarray(labels)
        if labels.shape != (len(a),):
            raise checks.InputError(f"labels must have shape ({len(a)},), not {labels.shape}.")
        # A class is numbered by its first member, since the count of classes cannot be known.
        first = (labels[:, None] == labels).argmax(axis=1)
        share = traced.variance_explained(a, jax.nn.one_hot(first, len(labels)))
        continuous = (first == jnp.arange(len(labels))).sum() > max(len(labels) / 2, 2)
        return jnp.where(
            continuous & ((labels % 1).any() | (first == jnp.arange(len(labels))).all()),
            jnp.nan,
            share,
        )
    if isinstance(a, jax.core.Tracer):
        names, codes = _classes(labels, a.shape[0])
        return traced.variance_explained(a, jax.nn.one_hot(codes, len(names)))
    source = activations("a", a)
    codes = _classes(labels_for(source, "labels", labels), source.count or 0)[1]

    def measure(index: over_axes.Index) -> float:
        share = Patterns("a", source.at(index), "sqeuclidean").share_between(codes)
        if np.isnan(share):
            raise checks.InputError("Every stimulus has the same pattern in a: it has no variance.")
        return share

    return over_axes.for_each_cell(measure, [source])
