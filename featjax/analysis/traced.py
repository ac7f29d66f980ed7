"""The similarity measures as pure JAX functions, for `jit`, `vmap` and `grad`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from numpy.typing import ArrayLike

from featjax.analysis import moments, rdms, whitening
from featjax.analysis.patterns import is_constant

_BATCH_VALUES = 2**22


def is_traced(*values: object) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def _floats(values: ArrayLike) -> jax.Array:
    values = jnp.asarray(values)
    return values.astype(jnp.result_type(values.dtype, jnp.float32))


def _power_of_two(x: jax.Array, axis: int | None = None) -> jax.Array:
    """About the largest magnitude. Dividing by it is exact."""
    peak = lax.stop_gradient(jnp.abs(x).max(axis=axis, keepdims=axis is not None))
    return jnp.ldexp(jnp.ones_like(peak), jnp.frexp(peak)[1])


def _centre(x: jax.Array, axis: int) -> jax.Array:
    x = x - x.mean(axis=axis, keepdims=True)
    return x - x.mean(axis=axis, keepdims=True)  # What rounding left of a large offset.


def standardized(values: Any) -> jax.Array:
    x = _floats(values).reshape(len(values), -1)
    x = _centre(x - x[0], axis=0)
    variance = jnp.square(x).mean(axis=0)
    return x / jnp.sqrt(jnp.where(variance == 0, 1, variance))


def points(values: Any, metric: str, constant: str) -> jax.Array:
    """Patterns whose squared distances give the RDM, as in `patterns.Patterns`, but uncentred."""
    x = _floats(values).reshape(len(values), -1)
    if metric not in moments.ANGULAR:
        return x
    flat = is_constant(x, metric)[:, None]
    x = _centre(x, axis=1) if metric == "correlation" else x
    x = jnp.hstack([jnp.where(flat, 0, x / _power_of_two(x, axis=1)), flat])
    x = x / jnp.sqrt(2 * jnp.square(x).sum(axis=1, keepdims=True))
    if constant == "uncorrelated":
        return x
    return jnp.where(flat, jnp.nan, x)  # Compiled code cannot raise.


def rdm(x: jax.Array, metric: str) -> jax.Array:
    """The RDM by subtraction, since float32 has no digits to spare for the Gram-matrix shortcut."""
    unit = _power_of_two(x)
    x = x / unit
    batch = max(1, _BATCH_VALUES // x.size)
    square = lax.map(lambda row: jnp.square(x - row).sum(axis=1), x, batch_size=batch)
    squared = square[jnp.triu_indices(len(x), 1)]
    if metric != "euclidean":
        return squared * unit * unit
    zero = squared == 0  # Where the square root's gradient would be infinite.
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squared))) * unit


def similarity(a: jax.Array, b: jax.Array, metric: str, method: str) -> jax.Array:
    """RSA or CKA between two sets of `points`."""
    if method in moments.RDM_METHODS[1:] or metric == "euclidean":
        first, second = (rdm(x / _power_of_two(x), metric) for x in (a, b))
        if method in moments.RANK_METHODS:
            first = _restore_ties(first)
            second = _restore_ties(second)
        return compare(first, second, method)
    both = [x / _power_of_two(x) for x in (_centre(a, axis=0), _centre(b, axis=0))]
    with jax.default_matmul_precision("highest"):
        if a.shape[1] + b.shape[1] > len(a):
            grams = [x @ x.T for x in both]
            products = [[(k * m).sum() for k in grams] for m in grams]
        else:
            products = [[jnp.square(x.T @ y).sum() for x in both] for y in both]
        norms = jnp.stack([jnp.square(x).sum(axis=1) for x in both])
        return moments.from_products(jnp, method, jnp.array(products), norms)[0, 1]


def _restore_ties(values: jax.Array) -> jax.Array:
    """Makes equal again the distances that only rounding has set apart."""
    order = jnp.argsort(values)
    ordered = values[order]
    index = jnp.arange(len(values))
    rounding = 8 * jnp.finfo(values.dtype).eps * ordered
    starts = jnp.diff(ordered, prepend=-jnp.inf) > rounding
    first = ordered[lax.cummax(jnp.where(starts, index, 0))]
    return values.at[order].set(jnp.where(ordered - first <= 2 * rounding, first, ordered))


def _bounds(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """How many values are below each, and how many are not above it. Integers stay exact."""
    ordered = jnp.sort(values)
    return jnp.searchsorted(ordered, values, "left"), jnp.searchsorted(ordered, values, "right")


def compare(a: jax.Array, b: jax.Array, method: str) -> jax.Array:
    """Two condensed RDMs; NaN if either has a missing entry."""
    a = _floats(a)
    b = _floats(b)
    count = len(a)
    missing = jnp.isnan(a).any() | jnp.isnan(b).any()
    if method == "tau_a":
        return jnp.where(missing, jnp.nan, _tau_a(a, b))
    if method in moments.RANK_METHODS:
        x, y = (rdms.centred_ranks(jnp, v) for v in (a, b))
    else:
        x, y = (v / _power_of_two(v) for v in (a, b))
        x, y = (v if method in moments.UNCENTRED_METHODS else _centre(v, axis=0) for v in (x, y))
    if method in moments.WHITENED_METHODS:
        x, y = (whitening.centred_twice(jnp, v) for v in (x, y))
    products = jnp.array([[(first * second).mean() for first in (x, y)] for second in (x, y)])
    return jnp.where(missing, jnp.nan, rdms.all_correlations(jnp, products, count, method)[0, 1])


def _tau_a(a: jax.Array, b: jax.Array) -> jax.Array:
    """Kendall's τₐ, (concordant − discordant) / all pairs, by one stable sort for each bit of b's
    ranks."""
    count = len(a)
    index = jnp.arange(len(a))
    x, x_end = _bounds(a)
    y, y_end = _bounds(b)
    ties = (x_end - x - 1).astype(a.dtype).sum() / 2 + (y_end - y - 1).astype(a.dtype).sum() / 2
    x, y = lax.sort((x, y), num_keys=2)

    def run_start(*keys: jax.Array) -> jax.Array:
        changed = functools.reduce(jnp.logical_or, [jnp.diff(key, prepend=-1) != 0 for key in keys])
        return lax.cummax(jnp.where(changed, index, 0))

    def add_inversions(bit: jax.Array, total: jax.Array) -> jax.Array:
        # Among ranks that agree above this bit, each 1 that comes before a 0 is an inversion.
        group, digit = lax.sort((y >> bit + 1, y >> bit & 1), num_keys=1, is_stable=True)
        ones = jnp.cumsum(digit) - digit
        return total + ((ones - ones[run_start(group)]) * (1 - digit)).astype(a.dtype).sum()

    discordant = lax.fori_loop(0, count.bit_length(), add_inversions, jnp.zeros((), a.dtype))
    tied_in_both = (index - run_start(x, y)).astype(a.dtype).sum()
    return 1 - (ties - tied_in_both + 2 * discordant) / (count * (count - 1) / 2)


def variance_explained(values: Any, members: jax.Array) -> jax.Array:
    """The share of variance between classes. `members` is (stimulus, class), with 1 for a
    member."""
    x = _centre(_floats(values).reshape(len(values), -1), axis=0)
    x = x / _power_of_two(x)
    sums = jnp.matmul(members.T.astype(x.dtype), x, precision="highest")
    between = jnp.square(sums).sum(axis=1) / jnp.maximum(members.sum(axis=0), 1)
    return between.sum() / jnp.square(x).sum()
