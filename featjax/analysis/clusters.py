"""A cluster test over time, by flipping the signs of subjects (Maris & Oostenveld 2007)."""

import numpy as np
import scipy.special
from jaxtyping import Float

from featjax.analysis.patterns import blocks

# With fewer, no pattern of signs is rare enough for a two-sided test at 5%.
FEWEST_SUBJECTS = 6
_THRESHOLD = 0.05
_BLOCK_VALUES = 2**21


def cluster_p(
    values: Float[np.ndarray, "... time subject"],
    shifts: Float[np.ndarray, "... time flip"] | None,
    sides: int,
    flips: int,
    seed: int,
) -> Float[np.ndarray, "... time"]:
    """The p of the run of times that each time lies in; 1 outside any run, and NaN with no test.

    A run is of neighbouring times whose own t-test has p < 0.05, and its mass is the sum of their
    t. It is set against the largest mass anywhere in `values`, so p is corrected for all of them.

    If the stimuli are a sample too, `shifts` has what other stimuli might add to every subject's
    score. Each flip gets one, and their variance joins that of every t.
    """
    shape = values.shape[:-1]
    subjects = values.shape[-1]
    values = values.reshape(-1, *values.shape[-2:])
    if shifts is None and 2**subjects <= flips:
        signs = 1.0 - 2 * (np.arange(2**subjects)[:, None] >> np.arange(subjects) & 1)
    else:
        signs = np.random.default_rng(seed).choice([-1.0, 1.0], (flips + 1, subjects))
        signs[0] = 1
    largest = np.zeros(len(signs))
    masses = np.full(values.shape[:2], np.nan)
    rows = np.flatnonzero(~np.isnan(values).all(axis=(1, 2)))
    for part in blocks(len(rows), _BLOCK_VALUES // (len(signs) * shape[-1])):
        count = np.sum(~np.isnan(values[rows[part]]), axis=-1, keepdims=True)
        x = np.nan_to_num(values[rows[part]])
        freedom = np.where(count > 1, count - 1, np.nan)
        sums = x @ signs.T
        squares = np.sum(x**2, axis=-1, keepdims=True)
        # Of the sums, times the degrees of freedom.
        variance = np.maximum(count * squares - sums**2, 1e-12 * squares + 1e-24)
        if shifts is not None:
            added = count * np.nan_to_num(shifts.reshape(*values.shape[:2], -1)[rows[part]])
            variance += freedom * added.var(axis=-1, keepdims=True)
            sums[..., 1:] += added
        t = sums * np.sqrt(freedom / variance)
        least = scipy.special.stdtrit(freedom, 1 - _THRESHOLD / sides)
        p_values = np.zeros(t.shape[:2])
        for signed in (t, -t)[:sides]:
            above = np.where(signed > least, signed, 0)
            largest = np.maximum(largest, _so_far(above).max(axis=(0, 1)))
            seen = above[..., 0]
            p_values += _so_far(seen) + _so_far(seen[:, ::-1])[:, ::-1] - seen
        masses[rows[part]] = np.where(count[..., 0] > 1, p_values, np.nan)
    beaten = np.searchsorted(np.sort(largest), masses * (1 - 1e-9))
    return np.where(np.isnan(masses), np.nan, 1 - beaten / len(signs)).reshape(shape)


def _so_far(above: np.ndarray) -> np.ndarray:
    """The sum along the second axis since the last 0."""
    total = np.cumsum(above, axis=1)
    return total - np.maximum.accumulate(np.where(above == 0, total, 0), axis=1)
