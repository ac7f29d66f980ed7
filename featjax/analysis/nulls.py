"""A task's structure, against the same table with each property shuffled over the items."""

from typing import NamedTuple

import numpy as np

# Further modes are learned too late, or not at all, by any network that the experiments train.
_MOST_MODES = 256


class Spectrum(NamedTuple):
    """The strongest singular values of a centred task, (mode,), and of its shuffles.

    Centring removes the mode of the properties' means, which shuffling would keep.
    """

    s: np.ndarray
    shuffled: np.ndarray

    @property
    def threshold(self) -> np.ndarray:
        return np.percentile(self.shuffled, 95, axis=0)

    @property
    def modes_above(self) -> int:
        """How many leading modes exceed the 95th percentile of the shuffles."""
        above = self.s > self.threshold + 1e-6 * self.s[0]
        return int(np.logical_and.accumulate(above).sum())


def shuffled(targets: np.ndarray, seed: int) -> np.ndarray:
    """Each column of (item, property) in its own random order."""
    # The stream is not that of a network's weights with the same seed.
    return np.random.default_rng([seed, 1]).permuted(np.ascontiguousarray(targets.T), axis=1).T


def spectrum(inputs: np.ndarray | None, targets: np.ndarray, shuffles: int) -> Spectrum:
    """`inputs` are None if they are orthonormal."""

    def singular_values(y: np.ndarray) -> np.ndarray:
        sigma = y if inputs is None else inputs.T @ y
        gram = sigma @ sigma.T if len(sigma) < sigma.shape[1] else sigma.T @ sigma
        return np.sqrt(np.maximum(np.linalg.eigvalsh(gram)[::-1][:_MOST_MODES], 0))

    centred = np.asfortranarray(targets - targets.mean(axis=0))
    null = [singular_values(shuffled(centred, seed)) for seed in range(shuffles)]
    return Spectrum(singular_values(centred), np.array(null))
