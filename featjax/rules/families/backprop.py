"""The gradient."""

import jax
from jaxtyping import PyTree

from featjax.models.stack import Layers, feedforward
from featjax.rules.families.interface import Batch, Rule


def gradient(layers: Layers, batch: Batch) -> Layers:
    return jax.grad(lambda layers: batch.loss(feedforward(layers, batch.x)[-1]))(layers)


class Backprop(Rule):
    needs_layers = False

    def update(self, layers: Layers, state: PyTree, batch: Batch) -> tuple[Layers, PyTree]:
        return gradient(layers, batch), state


def backprop() -> Rule:
    """Backpropagation (Rumelhart, Hinton & Williams 1986): ∂L/∂θ, for any Flax model."""
    return Backprop()
