"""The free and clamped phases of contrastive Hebbian learning, under its three dynamics.

Equations 8 to 10 of Cao, Summerfield & Saxe (2020), with activations as in Xie & Seung (2003):

    dhᵢ/dt = −hᵢ + f(Wᵢ hᵢ₋₁ + bᵢ + γ Wᵢ₊₁ᵀ hᵢ₊₁)          h₀ = x, and the output gets no feedback
    dδᵢ/dt = −δᵢ + f′ · (γ Wᵢ δᵢ₋₁ + Wᵢ₊₁ᵀ δᵢ₊₁)           δ₀ = 0, δ_D = y − h_D

The first line is the free phase. The second is its scaled contrast with the clamped phase,
δᵢ = γ^(i−D) (hᵢᶜ − hᵢᶠ), where f′ is the slope between the two phases. Carrying δ is exact, and
finite at γ = 0, where it is backpropagation's error.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from featjax.models.stack import Function, Layer, Layers, LeakyRectifier, feedforward
from featjax.rules.families.settling import solve_positive


class Phases(NamedTuple):
    """h and δ of layers 1 to D, each (item, unit)."""

    free: list[Array]
    contrast: list[Array]

    def clamped(self, gamma: ArrayLike) -> list[Array]:
        depth = len(self.free)
        pairs = enumerate(zip(self.free, self.contrast, strict=True), start=1)
        return [h + gamma ** (depth - i) * delta for i, (h, delta) in pairs]


def up(layer: Layer, below: Array, change: Array) -> Array:
    """W · change."""
    return jax.jvp(layer.drive, (below,), (change,))[1]


def down(layer: Layer, below: Array, above: Array) -> Array:
    """Wᵀ · above."""
    return jax.vjp(layer.drive, below)[1](above)[0]


def slope(f: Function | None, a: Array, b: Array) -> ArrayLike:
    """(f(b) − f(a)) / (b − a), even where a small γ leaves that difference to rounding."""
    if f is None:
        return 1
    if isinstance(f, LeakyRectifier):
        span = jnp.abs(a) + jnp.abs(b)
        rising = (jnp.maximum(a, 0) + jnp.maximum(b, 0)) / jnp.where(span > 0, span, 1)
        return f.negative_slope + (1 - f.negative_slope) * jnp.where(span > 0, rising, 1)
    far = jnp.abs(b - a) > jnp.finfo(a.dtype).eps ** (1 / 3) * jnp.abs(f(a))
    midway = jax.jvp(f, ((a + b) / 2,), (jnp.ones_like(a),))[1]
    return jnp.where(far, (f(b) - f(a)) / jnp.where(far, b - a, 1), midway)


def one_step(layers: Layers, x: Array, y: Array, link: Function, gamma: ArrayLike) -> Phases:
    """A sweep up and a sweep down: hᶠ = f(a + γ W₂ᵀ ŷ) and hᶜ = f(a + γ W₂ᵀ y), a = W₁x + b."""
    first, last = layers
    a, h = first.drive(x), first(x)
    y_hat = link(last(h))
    free, gap = a + gamma * down(last, h, y_hat), down(last, h, y - y_hat)
    contrast = gap * slope(first.activation, free, free + gamma * gap)
    return Phases([first.activate(free), y_hat], [contrast, y - y_hat])


def dynamics(
    layers: Layers, x: Array, y: Array, link: Function, gamma: ArrayLike
) -> tuple[Callable[[Phases], Phases], Phases]:
    """The velocity, with the output clamped throughout, and rest. Both leave out δ_D."""
    first, hidden = layers[0].drive(x), len(layers) - 1

    def velocity(state: Phases) -> Phases:
        h, delta = state.free, [*state.contrast, y - state.free[-1]]
        to_h, to_delta = [], []
        for i, (layer, above) in enumerate(itertools.pairwise(layers)):
            free = (layer.drive(h[i - 1]) if i else first) + gamma * down(above, h[i], h[i + 1])
            gap = down(above, h[i], delta[i + 1])
            if i:
                gap += gamma * up(layer, h[i - 1], delta[i - 1])
            to_h.append(layer.activate(free))
            to_delta.append(gap * slope(layer.activation, free, free + gamma ** (hidden - i) * gap))
        to_h.append(link(layers[-1](h[-2])))
        return jax.tree.map(jnp.subtract, Phases(to_h, to_delta), state)

    rest = [jnp.zeros_like(z) for z in feedforward(layers, x)[1:]]
    return velocity, Phases(rest, rest[:-1])


def steady(layers: Layers, x: Array, y: Array, gamma: ArrayLike) -> Phases:
    """A linear network's fixed point, by eliminating one layer at a time. NaN if it is unstable.

    From the top, hᵢ = Kᵢ⁻¹ Wᵢ hᵢ₋₁ with Kᵢ = I − γ Wᵢ₊₁ᵀ Kᵢ₊₁⁻¹ Wᵢ₊₁ and K_D = I. From the bottom,
    δᵢ = Lᵢ⁻¹ Wᵢ₊₁ᵀ δᵢ₊₁ with Lᵢ = I − γ Wᵢ Lᵢ₋₁⁻¹ Wᵢᵀ and L₁ = I. Rescaling the layers makes the
    coupling symmetric for γ > 0 and skew for γ < 0, so the fixed point is stable exactly when
    every K is positive definite.
    """

    def eliminated(weights: list[Array]) -> list[Array]:
        """Each matrix with the feedback of those before it folded in, K⁻¹W; the last first."""
        folded = [weights[0]]
        for previous, w in itertools.pairwise(weights):
            k = jnp.eye(len(w), dtype=w.dtype) - gamma * previous.T @ folded[-1]
            folded.append(solve_positive(k, w))
        return folded[::-1]

    kernels, h = [layer.params["kernel"] for layer in layers], [x]
    for w in eliminated([kernel.T for kernel in kernels[::-1]]):
        h.append(h[-1] @ w.T)
    delta = [y - h[-1]]
    for w in eliminated(kernels[1:]):
        delta.insert(0, delta[0] @ w.T)
    return Phases(h[1:], delta)
