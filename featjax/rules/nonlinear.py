"""The two phases in a network of leaky rectifiers, after Xie & Seung (2003).

With slope 1, no biases and a linear output, these are `equations.one_step` and `settling.euler`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from featjax.rules.equations import Layers, Phases


class Rectifiers(NamedTuple):
    """A network. Weights are (out, in), and `output` turns its logits into ŷ."""

    weights: Layers
    biases: Layers
    negative_slope: float
    output: Callable[[Array], Array]

    def f(self, z: Array) -> Array:
        return jax.nn.leaky_relu(z, self.negative_slope)

    def slope(self, a: Array, b: Array) -> Array:
        """(f(b) − f(a)) / (b − a), without subtracting, which a small γ leaves to rounding."""
        span = jnp.abs(a) + jnp.abs(b)
        rising = (jnp.maximum(a, 0) + jnp.maximum(b, 0)) / jnp.where(span > 0, span, 1)
        return self.negative_slope + (1 - self.negative_slope) * jnp.where(span > 0, rising, 1)

    def drive(self, layer: int, below: Array) -> Array:
        return below @ self.weights[layer].T + self.biases[layer]

    def feedforward(self, x: Array) -> list[Array]:
        """The activity of each hidden layer, without feedback."""
        activity = [x]
        for layer in range(len(self.weights) - 1):
            activity.append(self.f(self.drive(layer, activity[-1])))
        return activity[1:]


def one_step(network: Rectifiers, x: Array, y: Array, gamma: Array) -> Phases:
    """hᶠ = f(a + γ W₂ᵀ ŷ) and hᶜ = f(a + γ W₂ᵀ y), where a = W₁x + b."""
    a, w2 = network.drive(0, x), network.weights[1]
    y_hat = network.output(network.drive(1, network.f(a)))
    free, gap = a + gamma * _through(y_hat, w2), _through(y - y_hat, w2)
    contrast = gap * network.slope(free, free + gamma * gap)
    return Phases((network.f(free), y_hat), (contrast, y - y_hat))


def _through(above: Array, w: Array) -> Array:
    """`above @ w`. From one output it is a broadcast, which fuses with what follows."""
    return above * w if len(w) == 1 else above @ w


def euler(network: Rectifiers, x: Array, y: Array, gamma: Array, dt: float, updates: int) -> Phases:
    """dhᵢ/dt = −hᵢ + f(Wᵢhᵢ₋₁ + γ Wᵢ₊₁ᵀhᵢ₊₁ + bᵢ) from rest, and its scaled contrast."""
    weights, first = network.weights, network.drive(0, x)
    hidden = len(weights) - 1

    def step(_: Array, state: tuple[Layers, Layers]) -> tuple[Layers, Layers]:
        h, delta = state[0], [*state[1], y - state[0][-1]]
        to_h, to_delta = [], []
        for i in range(hidden):
            free = network.drive(i, h[i - 1]) if i else first
            free += gamma * _through(h[i + 1], weights[i + 1])
            gap = _through(delta[i + 1], weights[i + 1])
            if i:
                gap += gamma * delta[i - 1] @ weights[i].T
            to_h.append(network.f(free))
            to_delta.append(gap * network.slope(free, free + gamma ** (hidden - i) * gap))
        to_h.append(network.output(network.drive(hidden, h[-2])))
        return jax.tree.map(lambda old, new: old + dt * (new - old), state, (to_h, to_delta))

    rest = [jnp.zeros((len(x), len(w)), first.dtype) for w in weights]
    h, delta = lax.fori_loop(0, updates, step, (rest, rest[:-1]))
    return Phases(h, [*delta, y - h[-1]])
