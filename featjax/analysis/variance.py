"""How much of a representation's variance a feature explains."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from featjax.analysis import cells, traced
from featjax.analysis.patterns import Patterns
from featjax.base import checks
from featjax.base.shapes import Labels
from featjax.labelled.conversion import activations, labels_for
from featjax.labelled.values import Labelled


def _classes(labels: Any, stimuli: int) -> tuple[np.ndarray, np.ndarray]:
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
        a, labels = jnp.asarray(a), jnp.asarray(labels)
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

    def measure(index: cells.Index) -> float:
        share = Patterns("a", source.at(index), "sqeuclidean").share_between(codes)
        if np.isnan(share):
            raise checks.InputError("Every stimulus has the same pattern in a: it has no variance.")
        return share

    return cells.each(measure, [source])
