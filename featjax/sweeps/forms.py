"""Equivalent ways to write small array operations, for plain XLA and for a single CPU kernel.

In a kernel, LLVM vectorises a loop along the last axis only if its body is long enough not to be
unrolled, and never vectorises a sum along that axis. The kernel forms keep to what it does well.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

_MOST_UNROLLED = 16
_TERMS = 8


class Forms:
    """The plain forms."""

    kernel = False

    def product(self, left: Array, right: Array) -> Array:
        return left @ right

    def long_product(self, left: Array, right: Array) -> Array:
        """`product`, for an inner dimension of a few dozen."""
        return left @ right

    def column_squares(self, matrix: Array) -> Array:
        """The sum of squares down each column."""
        return jnp.sum(matrix * matrix, axis=0)

    def apart(self, function: Callable[..., Array]) -> Callable[..., Array]:
        """`function`, sharing no intermediate array with the code around it."""
        return function


class KernelForms(Forms):
    """The forms for a single CPU kernel."""

    kernel = True

    def product(self, left: Array, right: Array) -> Array:
        return jnp.sum(left[:, :, None] * right[None], axis=1)

    def long_product(self, left: Array, right: Array) -> Array:
        # Each addition in a sum waits for the last, so take a few terms at a time.
        def add(terms: slice, left: Array, right: Array, *total: Array) -> Array:
            return sum(total, self.product(left[:, terms], right[terms]))

        total: list[Array] = []
        for start in range(0, len(right), _TERMS):
            add_next = functools.partial(add, slice(start, start + _TERMS))
            total = [self.apart(add_next)(left, right, *total)]
        return total[0]

    def column_squares(self, matrix: Array) -> Array:
        if len(matrix) > _MOST_UNROLLED:
            return super().column_squares(matrix)
        return functools.reduce(jnp.add, [row * row for row in matrix])

    def apart(self, function: Callable[..., Array]) -> Callable[..., Array]:
        return lambda *arrays: set_xla_metadata(jax.jit(function)(*arrays), inlineable="false")
