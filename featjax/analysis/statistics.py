"""Uncertainty."""

import numpy as np

_RESAMPLES = 4000
_FEWEST = 3


def bootstrap_mean(samples: np.ndarray) -> tuple[float, float] | None:
    """The 95% percentile bootstrap interval of the mean; None for fewer than three samples."""
    if len(samples) < _FEWEST:
        return None
    rng = np.random.default_rng(0)
    block = max(1, 1_000_000 // len(samples))  # Resamples at once, to bound the memory.
    sizes = np.diff([*range(0, _RESAMPLES, block), _RESAMPLES])
    means = np.concatenate([rng.choice(samples, (n, len(samples))).mean(axis=1) for n in sizes])
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)
