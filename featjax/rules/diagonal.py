"""`one_step` for orthonormal inputs in the singular basis: three matrix products an epoch.

With a = (W₁V)ᵀ, b = UᵀW₂ and S the diagonal matrix of singular values, P = b aᵀ and G = Pᵀ b,

    Δa = λ (Sᵀb − G) + Hebb          Δb = λ (S (a + γ Sᵀb) − P (a + γ G))

and equation 12 only rescales each hidden unit's weights. Hidden units are the last axis of both
matrices, so that they fill a CPU's vector registers.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from featjax.rules.equations import Layers, Rule
from featjax.sweeps.forms import Forms


def epoch(weights: Layers, s: Array, rule: Rule, forms: Forms) -> tuple[Layers, Array]:
    """The next (a, b), and the norms of a's contrastive, Hebbian and total update and of b's."""
    a, b = weights
    gamma, eta, learning_rate = rule
    inputs, outputs, rank = len(a), len(b), len(s)
    s = s[:, None]

    if is_wide(weights, s):
        g = a @ (b.T @ b)
        predicted = b @ (a.T @ (a + gamma * g))
    else:
        p = b @ a.T
        g = forms.product(p.T, b)
        predicted = forms.product(p, a + gamma * g)

    def gradient(s: Array, b: Array, g: Array) -> Array:
        return _padded(s * b[:rank], inputs) - g

    squared = forms.column_squares(a)
    growth = jnp.maximum(eta, 0) * (1 - squared) + jnp.minimum(eta, 0) / (1 + squared)
    wanted = _padded(s * (a[:rank] + gamma * (s * b[:rank])), outputs)
    new_a = a + (learning_rate * gradient(s, b, g) + growth * a)
    new_b = b + learning_rate * (wanted - predicted)

    def norm(term: Callable[..., Array], *arrays: Array) -> Array:
        squares = forms.apart(lambda *arrays: forms.column_squares(term(*arrays)))(*arrays)
        return jnp.sqrt(jnp.sum(squares))

    norms = [
        learning_rate * norm(gradient, s, b, g),
        norm(jnp.multiply, growth, a),
        norm(jnp.subtract, new_a, a),
        norm(jnp.subtract, new_b, b),
    ]
    return [new_a, new_b], jnp.stack(norms)


def is_wide(weights: Layers, s: Array) -> bool:
    """Whether the task is so much wider than the network that P is better never formed."""
    (inputs, hidden), outputs = weights[0].shape, len(weights[1])
    return hidden < len(s) and 2 * hidden * (inputs + outputs) < 3 * inputs * outputs


def wide_fit(weights: Layers, s: Array) -> dict[str, Array]:
    """The error and mode strengths, through hidden x hidden matrices.

    The terms cancel, but with more modes than hidden units the error never nears zero.
    """
    a, b = weights
    strength = jnp.sum(a[: len(s)] * b[: len(s)], axis=1)
    gained = 2 * s @ strength - jnp.sum((a.T @ a) * (b.T @ b))
    return {"error": jnp.maximum(s @ s - gained, 0), "mode_strength": strength}


def _padded(matrix: Array, rows: int) -> Array:
    return jnp.pad(matrix, ((0, rows - len(matrix)), (0, 0)))
