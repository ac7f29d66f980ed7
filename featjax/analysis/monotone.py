"""Isotonic regression on values that may tie, which MDS and the controls share."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import isotonic_regression


def rising_fit(distances: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The least-squares fit to any values that rises with `distances`, and keeps their ties.

    They are sorted once. scikit-learn's SMACOF sorts them at every step, which is nearly all of its
    time.
    """
    _, ranks, ties = np.unique(distances, return_inverse=True, return_counts=True)
    weights = ties.astype(np.float64)

    def fit(values: np.ndarray) -> np.ndarray:
        return isotonic_regression(np.bincount(ranks, values) / weights, weights=weights).x[ranks]

    return fit
