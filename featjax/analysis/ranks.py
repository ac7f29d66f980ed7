"""Ranks, and the correlations of centred scores. The host and traced code share both."""

from types import ModuleType
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax

Values = TypeVar("Values", np.ndarray, jax.Array)


def centred_ranks(xp: ModuleType, values: Values, tied: float = 0) -> Values:
    """Ranks less their mean. Values within a share `tied` of each other have their mean rank."""
    order, count = xp.argsort(values), len(values)
    ordered = values[order]
    rises = xp.diff(ordered) > tied * xp.abs(ordered[1:])
    del ordered
    index = xp.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
    running_max = np.maximum.accumulate if xp is np else lax.cummax
    # How many values are below each one, and how many are above it.
    below, above = (running_max(index * xp.pad(x, (1, 0))) for x in (rises, rises[::-1]))
    below -= above[::-1]
    if xp is not np:
        return xp.zeros_like(values).at[order].set(below.astype(values.dtype) / 2)
    ranks = xp.empty(count)
    ranks[order] = below
    ranks /= 2
    return ranks


def normalised(
    xp: ModuleType, products: Values, first: Values, second: Values, count: Any, method: str
) -> Values:
    """The correlation, from the mean product and the mean squares of centred scores, which for all
    but Pearson's are ranks.

    NaN for a constant RDM. "rho_a" gives no credit for ties, so its scale is that of no ties.
    """
    if method == "rho_a":
        return products * (12 / (count**2 - 1.0))
    first, second = (xp.sqrt(xp.where(x > 0, x, xp.nan)) for x in (first, second))
    return xp.clip(products / first / second, -1, 1)


def correlations(xp: ModuleType, products: Values, count: int, method: str) -> Values:
    """Of every two RDMs, from the matrix of their mean products."""
    own = xp.diagonal(products)
    return normalised(xp, products, own[:, None], own, count, method)
