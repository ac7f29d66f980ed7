"""`one_step` for orthonormal inputs in the singular basis: three matrix products an epoch.

With a = (W₁V)ᵀ, b = UᵀW₂ and S the diagonal matrix of singular values, P = b aᵀ and G = Pᵀ b,

    Δa = λ (Sᵀb − G) + Hebb          Δb = λ (S (a + γ Sᵀb) − P (a + γ G))

and equation 12 only rescales each hidden unit's weights. A wide task never forms P. With A = aᵀa
and B = bᵀb, it has G = a B and P (a + γ G) = b (A + γ A B).
"""

import jax.numpy as jnp
from jax import Array

from featjax.rules.linear.backends.interface import RuleParameters


def epoch(
    weights: list[Array], s: Array, rule: RuleParameters, wide: bool
) -> tuple[list[Array], Array]:
    """The next (a, b), and the norms of a's contrastive, Hebbian and total update and of b's."""
    a, b = weights
    gamma, eta, learning_rate = rule
    s, modes = s[:, None], len(s)
    if wide:
        aa, bb = a.T @ a, b.T @ b
        g, predicted = a @ bb, b @ (aa + gamma * aa @ bb)
    else:
        p = b @ a.T
        g = p.T @ b
        predicted = p @ (a + gamma * g)

    squared = jnp.sum(a * a, axis=0)
    growth = jnp.maximum(eta, 0) * (1 - squared) + jnp.minimum(eta, 0) / (1 + squared)
    contrastive, hebbian = learning_rate * (_padded(s * b[:modes], len(a)) - g), growth * a
    wanted = _padded(s * (a[:modes] + gamma * (s * b[:modes])), len(b))
    first, last = contrastive + hebbian, learning_rate * (wanted - predicted)
    norms = jnp.stack([jnp.linalg.norm(term) for term in (contrastive, hebbian, first, last)])
    return [a + first, b + last], norms


def fit(a: Array, b: Array, s: Array, wide: bool) -> dict[str, Array]:
    """The error and mode strengths of the map b aᵀ.

    A wide task's error is Σs² − 2 Σ s·strength + ⟨A, B⟩, but float32 loses that difference. So the
    rows and columns of the strongest modes, one for each hidden unit, are subtracted entry by
    entry. That leaves the formula only modes whose Σs² is the least error of any such network.
    """
    strength = jnp.sum(a[: len(s)] * b[: len(s)], axis=1)
    if not wide:
        return {"error": _residual(b, a, s), "mode_strength": strength}
    top = a.shape[1]
    rest = s[top:] @ (s[top:] - 2 * strength[top:])
    rest += jnp.sum((a[top:].T @ a[top:]) * (b[top:].T @ b[top:]))
    error = _residual(a, b[:top], s[:top]) + _residual(b[top:], a[:top], s[:0]) + rest
    return {"error": error, "mode_strength": strength}


def _residual(left: Array, right: Array, s: Array) -> Array:
    """‖left rightᵀ − diag(s)‖²."""
    diagonal = jnp.eye(len(left), len(right), dtype=s.dtype) * _padded(s[:, None], len(left))
    return jnp.sum((left @ right.T - diagonal) ** 2)


def _padded(matrix: Array, rows: int) -> Array:
    return jnp.pad(matrix, ((0, rows - len(matrix)), (0, 0)))
