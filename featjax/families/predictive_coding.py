"""Predictive coding: activities settle first, and the weights follow."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from featjax.base import checks
from featjax.families.interface import Batch, Numbers, Rule
from featjax.families.numbers import count
from featjax.families.settling import first_items, settle, speed_left
from featjax.models.stack import Layers, feedforward


class PredictiveCoding(Rule):
    _settling_steps = ("steps",)
    steps: int
    dt: float | Array

    def dynamics(self, layers: Layers, batch: Batch) -> tuple[Callable[..., PyTree], list[Array]]:
        """−∂F/∂z of the hidden activities, and their start."""
        start = feedforward(layers, batch.x)[1:-1]
        # The first layer's prediction is its start, and never changes.
        return jax.grad(lambda z: -energy(layers, z, batch, start[:1])), start

    def update(self, layers: Layers, state: PyTree, batch: Batch) -> tuple[Layers, PyTree]:
        z = settle(*self.dynamics(layers, batch), self.dt, self.steps)
        return jax.grad(lambda layers: energy(layers, z, batch) / len(batch.x))(layers), state

    def measures(self, layers: Layers, state: PyTree, batch: Batch) -> dict[str, Array]:
        sample = first_items(batch)
        velocity, start = self.dynamics(layers, sample)
        z = settle(velocity, start, self.dt, self.steps)
        return {"unsettled": speed_left(velocity, start, z)}


def energy(layers: Layers, z: list[Array], batch: Batch, known: Sequence[Array] = ()) -> Array:
    """F, summed over items. `z` are the hidden activities, and `known` the first predictions."""
    rest = zip(layers[len(known) :], [batch.x, *z][len(known) :], strict=True)
    *predictions, output = *known, *(layer(below) for layer, below in rest)
    errors = (activity - prediction for activity, prediction in zip(z, predictions, strict=True))
    return sum(jnp.sum(error**2) / 2 for error in errors) + batch.losses(output).sum()


def predictive_coding(steps: int | Sequence[int] = 50, dt: Numbers = 0.1) -> Rule:
    """Predictive coding (Whittington & Bogacz 2017; Song et al. 2024).

        F = ½ Σ ‖z_l − f_l(z_{l−1})‖²          input and output clamped; the last term is the loss

    From the feedforward pass, each item's hidden z descend F for `steps` steps of size `dt`. The
    update is then ∂F/∂θ. `dt` must be below 2 / (1 + ‖W‖)².

    >>> import featjax, optax
    >>> model, task = featjax.models.dense_stack((16, 15)), featjax.datasets.hierarchy()
    >>> curves = featjax.fit(model, task, predictive_coding(), optax.adam(0.01), steps=500)
    >>> bool(curves.error[..., -1].max() < curves.error[..., 0].min() / 4)
    True
    """
    return PredictiveCoding(count("steps", steps), checks.each(checks.positive, "dt", dt))
