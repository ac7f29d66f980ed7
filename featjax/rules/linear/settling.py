"""Recurrent dynamics at any depth: equations 8 to 10 of Cao, Summerfield & Saxe (2020).

    dhᵢ/dt = −hᵢ + Wᵢ hᵢ₋₁ + γ Wᵢ₊₁ᵀ hᵢ₊₁          h₀ = x, and the output gets no feedback
    dδᵢ/dt = −δᵢ + γ Wᵢ δᵢ₋₁ + Wᵢ₊₁ᵀ δᵢ₊₁          δ₀ = 0, δ_D = y − h_D

The first line is the free phase, and the second its scaled contrast with the clamped phase.
"""

import itertools

import jax.numpy as jnp
from jax import Array, lax

from featjax.rules.equations import Layers, Phases


def euler(weights: Layers, x: Array, y: Array, gamma: Array, dt: Array, updates: Array) -> Phases:
    """Forward Euler from rest. All layers move together, and the output is clamped throughout."""
    drive = x @ weights[0].T
    up, down = [w.T for w in weights[1:]], weights[1:]

    def step(_: Array, state: tuple[Layers, Layers]) -> tuple[Layers, Layers]:
        h, delta = state[0], [*state[1], y - state[0][-1]]
        to_h = [drive, *(below @ w for below, w in zip(h, up, strict=False))]
        to_delta = []
        for i, w in enumerate(down):
            to_h[i] += gamma * (h[i + 1] @ w)
            to_delta.append(delta[i + 1] @ w)
            if i:
                to_delta[i] += gamma * (delta[i - 1] @ up[i - 1])
        return (
            [old + dt * (new - old) for old, new in zip(h, to_h, strict=True)],
            [old + dt * (new - old) for old, new in zip(delta, to_delta, strict=False)],
        )

    rest = [jnp.zeros((len(x), len(w)), x.dtype) for w in weights]
    h, delta = lax.fori_loop(0, updates, step, (rest, rest[:-1]))
    return Phases(h, [*delta, y - h[-1]])


def steady(weights: Layers, x: Array, y: Array, gamma: Array) -> Phases:
    """The fixed point, by eliminating one layer at a time. NaN where it is unstable.

    From the top, hᵢ = Kᵢ⁻¹ Wᵢ hᵢ₋₁ with Kᵢ = I − γ Wᵢ₊₁ᵀ Kᵢ₊₁⁻¹ Wᵢ₊₁ and K_D = I. From the bottom,
    δᵢ = Lᵢ⁻¹ Wᵢ₊₁ᵀ δᵢ₊₁ with Lᵢ = I − γ Wᵢ Lᵢ₋₁⁻¹ Wᵢᵀ and L₁ = I. Rescaling the layers makes the
    coupling symmetric for γ > 0 and skew for γ < 0, so the fixed point is stable exactly when
    every K is positive definite.
    """
    h = [x]
    for w in reversed(_eliminated(weights[::-1], gamma)):
        h.append(h[-1] @ w.T)
    delta = [y - h[-1]]
    for w in reversed(_eliminated([w.T for w in weights[1:]], gamma)):
        delta.insert(0, delta[0] @ w.T)
    return Phases(h[1:], delta)


def _eliminated(weights: Layers, gamma: Array) -> list[Array]:
    """Each matrix with the feedback of those before it folded in: K⁻¹W."""
    folded = [weights[0]]
    for previous, w in itertools.pairwise(weights):
        k = jnp.eye(len(w), dtype=w.dtype) - gamma * previous.T @ folded[-1]
        folded.append(_solve_positive(k, w))
    return folded


def _solve_positive(k: Array, right: Array) -> Array:
    """K⁻¹ right for a symmetric K, or NaN if K is not positive definite.

    Gauss-Jordan elimination, whose pivots are all positive exactly then. LAPACK would cost more
    in calls than in arithmetic at this size.
    """
    size = len(k)

    def eliminate(i: Array, table: Array) -> Array:
        row, column = table[i], table[:, i]
        row = row / jnp.where(row[i] > 0, row[i], jnp.nan)
        return jnp.where((jnp.arange(size) == i)[:, None], row, table - column[:, None] * row)

    return lax.fori_loop(0, size, eliminate, jnp.hstack([k, right]))[:, size:]
