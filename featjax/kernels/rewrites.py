"""JAX's primitives that the kernel lacks, written in terms of those that it has."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array


def _log1p(x: Array) -> Array:
    """Scaling by x / (u − 1) undoes the rounding of u = 1 + x."""
    u = 1 + x
    return jnp.where(u == 1, x, jnp.log(u) * jnp.where(x > 1, 1, x / (u - 1)))


def _integer_pow(x: Array, y: int) -> Array:
    power = math.prod([x] * abs(y), start=jnp.ones_like(x))
    return power if y >= 0 else 1 / power


def _pow(x: Array, y: Array) -> Array:
    y = y.astype(x.dtype)
    size = jnp.where((y == 0) | (jnp.abs(x) == 1), 1, jnp.exp(y * jnp.log(jnp.abs(x))))
    sign = jnp.where(jnp.floor(y) == y, 1 - 2 * (y - 2 * jnp.floor(y / 2)), jnp.nan)
    return jnp.where(x < 0, sign * size, size)


def _bessel(order: int, x: Array) -> Array:
    """e⁻ˣ Iₙ(x) in single precision. Less its limits at 0 and ∞, it is smooth in x / (x + 4)."""

    def limits(x: Any) -> Any:
        return (x / (x + 4)) ** order / (x + 1) ** 0.5

    def smooth(t: Any) -> Any:
        x = 4 * (1 + t) / (1 - t)
        return scipy.special.ive(order, x) / limits(x)

    size = jnp.abs(x)
    t = (size - 4) / (size + 4)
    later = last = jnp.zeros_like(x)
    # Clenshaw's recurrence.
    for coefficient in np.polynomial.chebyshev.chebinterpolate(smooth, 23)[::-1].tolist():
        later, last = last, coefficient + 2 * t * last - later
    return (last - t * later) * (x / (size + 4)) ** order / jnp.sqrt(size + 1)


def _argmax(x: Array, axes: tuple[int], index_dtype: Any) -> Array:
    """The first of equal values wins, and NaN counts as the largest."""
    best, *others = jnp.moveaxis(x, axes[0], 0)
    place = jnp.zeros(best.shape, index_dtype)
    for i, value in enumerate(others, start=1):
        better = (value > best) | (jnp.isnan(value) & ~jnp.isnan(best))
        best = jnp.where(better, value, best)
        place = jnp.where(better, i, place)
    return place


# Primitives in terms of others, by the kind of their operands. Each takes those and the parameters.
_OF_ANY_KIND: dict[str, Any] = {
    "ne": lambda a, b: ~(a == b),
    "gt": lambda a, b: b < a,
    "ge": lambda a, b: b <= a,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "square": lambda x: x * x,
}
REWRITES: dict[str, dict[str, Any]] = {
    "f": _OF_ANY_KIND
    | {
        "neg": lambda x: -1 * x,
        "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x)),
        "is_finite": lambda x: jnp.abs(x) < jnp.inf,
        "one_minus_square": lambda x, **_: (1 + x) * (1 - x),
        "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
        "logistic": lambda x, **_: 1 / (1 + jnp.exp(-x)),
        "log1p": lambda x, **_: _log1p(x),
        "integer_pow": _integer_pow,
        "pow": _pow,
        "argmax": _argmax,
        "argmin": lambda x, **params: _argmax(-x, **params),
        "bessel_i0e": functools.partial(_bessel, 0),
        "bessel_i1e": functools.partial(_bessel, 1),
    },
    "i": _OF_ANY_KIND
    | {
        "le": lambda a, b: ~(b < a),
        "max": lambda a, b: jnp.where(a < b, b, a),
        "min": lambda a, b: jnp.where(a < b, a, b),
    },
    "u": _OF_ANY_KIND,
    "b": {"not": lambda x: x ^ True, "eq": lambda a, b: ~(a ^ b), "ne": lambda a, b: a ^ b},
}


@functools.lru_cache(maxsize=1024)
def rewritten(name: str, kind: str, forms: tuple[Any, ...], params: tuple[Any, ...]) -> Any:
    """The trace of a primitive's rewrite, for operands of this kind and these shapes."""
    function = functools.partial(REWRITES[kind][name], **dict(params))
    with jax.enable_x64(any(form.dtype.itemsize == 8 for form in forms)):
        return jax.make_jaxpr(function)(*forms)
