"""Whitened measures (Diedrichsen et al. 2021), without a matrix of pairs by pairs.

With independent noise, distances covary as V = 2I + BᵀB, where B says which stimuli each pair has.
By Woodbury's identity, 2 xᵀV⁻¹x is what a ridge regression of x on B leaves, with its penalty: an
effect is fitted for each stimulus. For a whole RDM that is the same as centring it twice.
"""

import functools
from types import ModuleType

import numpy as np
import scipy.sparse
from jaxtyping import Float

from featjax.analysis.moments import Values
from featjax.base.checks import InputError
from featjax.labelled.pairs import stimuli_in


@functools.lru_cache(maxsize=2)
def _ends(pairs: int) -> tuple[int, np.ndarray]:
    if (stimuli := stimuli_in(pairs)) is None:
        raise InputError(f"A whitened measure needs whole RDMs, and none has {pairs:,} entries.")
    return stimuli, np.array(np.triu_indices(stimuli, 1), np.int32)


def whitened(x: Float[np.ndarray, "rdm pair"], kept: np.ndarray) -> np.ndarray:
    """Vectors whose plain products are the whitened ones, with an entry for each pair and then for
    each stimulus. `kept` marks these pairs among all."""
    members = _members(kept)
    sums = members.T @ x.T
    stimuli = members.shape[1]
    if kept.all():  # The normal equations are then nI + 11ᵀ.
        effects = (sums - sums.mean(axis=0) / 2) / stimuli
    else:
        effects = np.linalg.solve((members.T @ members).toarray() + 2 * np.eye(stimuli), sums)
    return np.hstack([x - (members @ effects).T, 2**0.5 * effects.T])


def stimulus_weights(kept: np.ndarray) -> scipy.sparse.csr_array:
    """Weights for resampling the stimuli's entries, as (pair, stimulus).

    A stimulus has its pairs' mean weight.
    """
    members = _members(kept)
    return scipy.sparse.csr_array(members / np.maximum(members.sum(axis=0), 1), dtype=np.float32)


def _members(kept: np.ndarray) -> scipy.sparse.csr_array:
    """B, as (pair, stimulus)."""
    stimuli, ends = _ends(len(kept))
    columns = ends.T.compress(kept, axis=0).ravel()
    entries = np.ones(len(columns)), columns, np.arange(0, len(columns) + 1, 2)
    return scipy.sparse.csr_array(entries, (len(columns) // 2, stimuli))


def centred_twice(xp: ModuleType, rdm: Values) -> Values:
    """Whitens one whole RDM by centring it twice, in NumPy or JAX.

    The result is a flat square matrix.
    """
    stimuli, (i, j) = _ends(len(rdm))
    places = np.zeros((stimuli, stimuli), np.int32)
    places[i, j] = places[j, i] = np.arange(1, len(rdm) + 1)
    square = xp.pad(rdm, (1, 0))[places]
    square = square - square.mean(axis=0)
    return (square - square.mean(axis=1, keepdims=True)).ravel()
