"""Random numbers for the rules that need them."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree


def standard_normal(key: Array, like: PyTree) -> PyTree:
    """With the shapes of `like`, and the same in float32 and float64.

    It is one draw, since each takes a second to compile.
    """
    flat, unravel = ravel_pytree(like)
    return unravel(jax.random.normal(key, flat.shape, jnp.float32).astype(flat.dtype))
