"""Uncertainty."""

import numpy as np

_RESAMPLES = 4000
_FEWEST = 3


def bootstrap_mean(samples: np.ndarray) -> tuple[float, float] | None:
    """The 95% percentile bootstrap interval of the mean; None for fewer than three samples."""
    if len(samples) < _FEWEST:
        return None
    rng = np.random.default_rng(0)
    means = [rng.choice(samples, len(samples)).mean() for _ in range(_RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)
