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
    (inputs, hidden), outputs, rank = a.shape, len(b), len(s)
    s = s[:, None]

    if 2 * hidden * (inputs + outputs) < 3 * inputs * outputs:
        # A task wider than the network: go through hidden x hidden matrices, and never form P.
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


def _padded(matrix: Array, rows: int) -> Array:
    return jnp.pad(matrix, ((0, rows - len(matrix)), (0, 0)))
