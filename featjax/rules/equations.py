"""The learning rules, as Cao, Summerfield & Saxe (2020, supplement) write them.

Items are rows here, so the paper's W h is `h @ w.T`. Weights are (out, in), and an update is
summed over items. Layer 0 is the input and layer D the output.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

Layers = Sequence[Array]


class Rule(NamedTuple):
    """A point in the space of rules, and its step size."""

    gamma: Array
    eta: Array
    learning_rate: Array


class Phases(NamedTuple):
    """The activity of layers 1 to D in the free phase, and how clamping the output changes it.

    Equation 11 divides the change by γ^(D−i). Carrying the scaled contrast
    δᵢ = γ^(i−D) (hᵢᶜ − hᵢᶠ) instead is exact, and finite at γ = 0, where it is backpropagation.
    """

    free: Layers
    contrast: Layers

    def clamped(self, gamma: Array) -> list[Array]:
        depth = len(self.free)
        return [
            h + gamma ** (depth - i) * delta
            for i, (h, delta) in enumerate(zip(self.free, self.contrast, strict=True), start=1)
        ]


class Updates(NamedTuple):
    """The two terms of each layer's update. The last layer has no Hebbian term."""

    contrastive: Layers
    hebbian: Layers

    def total(self) -> list[Array]:
        hidden = zip(self.contrastive, self.hebbian, strict=False)
        return [*(a + b for a, b in hidden), self.contrastive[-1]]


def feedforward(weights: Layers, x: Array) -> list[Array]:
    """The activity of layers 1 to D without feedback."""
    activity = [x]
    for w in weights:
        activity.append(activity[-1] @ w.T)
    return activity[1:]


def one_step(weights: Layers, x: Array, y: Array, gamma: Array) -> Phases:
    """One forward and one backward sweep: hᶠ = h + γ W₂ᵀ ŷ and hᶜ = h + γ W₂ᵀ y."""
    h, y_hat = feedforward(weights, x)
    w2 = weights[1]
    return Phases(free=(h + gamma * y_hat @ w2, y_hat), contrast=((y - y_hat) @ w2, y - y_hat))


def contrastive(phases: Phases, x: Array, rule: Rule) -> list[Array]:
    """Equation 11, in terms of the scaled contrast: ΔWᵢ / λ = δᵢ (hᵢ₋₁ᶜ)ᵀ + γ hᵢᶠ δᵢ₋₁ᵀ."""
    free, delta, clamped = phases.free, phases.contrast, phases.clamped(rule.gamma)
    updates = [delta[0].T @ x]
    for i in range(1, len(free)):
        updates.append(delta[i].T @ clamped[i - 1] + rule.gamma * free[i].T @ delta[i - 1])
    return [rule.learning_rate * update for update in updates]


def hebbian(w: Array, pre: Array, post: Array, eta: Array) -> Array:
    """Equation 12: Oja's rule for η > 0, and a normalised anti-Hebbian rule otherwise.

    The learning rate does not scale it.
    """
    correlation = post.T @ pre
    oja = correlation - jnp.sum(post**2, axis=0)[:, None] * w
    normalised = correlation / (1 + jnp.sum(w**2, axis=1, keepdims=True))
    return eta * jnp.where(eta > 0, oja, normalised)


def updates(
    weights: Layers, x: Array, phases: Phases, rule: Rule, activity: Layers | None = None
) -> Updates:
    """One epoch's change to every layer. A nonlinear network gives its feedforward `activity`."""
    activity = activity or [x, *feedforward(weights[:-1], x)]
    return Updates(
        contrastive(phases, x, rule),
        [hebbian(w, activity[i], activity[i + 1], rule.eta) for i, w in enumerate(weights[:-1])],
    )
