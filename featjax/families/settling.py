"""The solvers that rules with dynamics share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from featjax.families.interface import Batch
from featjax.families.numbers import Bounded

# The share of its first speed that a network may have left, and yet count as settled.
SETTLED = 0.05


def settle(
    velocity: Callable[[PyTree], PyTree], start: PyTree, dt: ArrayLike, steps: ArrayLike | Bounded
) -> PyTree:
    """Forward Euler on dz/dt = velocity(z). All of z moves together."""

    def step(number: Array, z: PyTree) -> PyTree:
        after = jax.tree.map(lambda z, v: z + dt * v, z, velocity(z))
        if isinstance(steps, Bounded):
            return optax.tree.where(number < steps.count, after, z)
        return after

    return lax.fori_loop(0, steps.most if isinstance(steps, Bounded) else steps, step, start)


def speed_left(
    velocity: Callable[[PyTree], PyTree], start: PyTree, end: PyTree
) -> Float[Array, ""]:
    """The speed at the `end` of settling, as a share of that at its `start`."""
    before, after, size = map(optax.tree.norm, (velocity(start), velocity(end), end))
    # A network that has learned starts at rest but for rounding.
    floor = 1e3 * jnp.finfo(size.dtype).eps * size + jnp.finfo(size.dtype).tiny
    return after / jnp.maximum(before, floor)


def first_items(batch: Batch, items: int = 32) -> Batch:
    """Evenly spaced items, on which to test the settling."""
    return batch.take(slice(None, None, -(-len(batch.x) // items)))


def solve_positive(k: Float[Array, "n n"], right: Float[Array, "n m"]) -> Float[Array, "n m"]:
    """K⁻¹ right for a symmetric K, or NaN if K is not positive definite.

    Gauss-Jordan elimination, whose pivots are all positive exactly then. LAPACK would cost more
    in calls than in arithmetic at this size.
    """
    size = len(k)

    def eliminate(i: Array, table: Array) -> Array:
        row = table[i]
        column = table[:, i]
        row = row / jnp.where(row[i] > 0, row[i], jnp.nan)
        return jnp.where((jnp.arange(size) == i)[:, None], row, table - column[:, None] * row)

    return lax.fori_loop(0, size, eliminate, jnp.hstack([k, right]))[:, size:]
