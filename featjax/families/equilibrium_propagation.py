"""Equilibrium propagation: the contrast between two nudged equilibria of one energy."""

from collections.abc import Callable, Sequence

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from featjax.base import checks
from featjax.families.interface import (
    Batch,
    Loss,
    Numbers,
    Rule,
    require_elementwise,
    require_no_collections,
)
from featjax.families.numbers import count
from featjax.families.settling import first_items, settle, speed_left
from featjax.models.stack import Layers, feedforward


class EquilibriumPropagation(Rule):
    differences = ("beta",)
    _settling_steps = ("steps",)
    beta: float | Array
    steps: int
    dt: float | Array
    hopfield: bool = flax.struct.field(False)

    def energy(self, layers: Layers, x: Array, z: list[Array]) -> Array | float:
        """The terms of E that hold parameters, summed over items. `z` includes the output."""
        terms = zip(layers, [x, *z], z, strict=False)
        if self.hopfield:
            return -sum(jnp.sum(activity * layer.drive(below)) for layer, below, activity in terms)
        return sum(jnp.sum((activity - layer(below)) ** 2) / 2 for layer, below, activity in terms)

    def velocity(self, layers: Layers, batch: Batch, beta: Array | float) -> Callable[..., PyTree]:
        def velocity(z: list[Array]) -> list[Array]:
            pull = jax.grad(
                lambda z: -self.energy(layers, batch.x, z) - beta * batch.losses(z[-1]).sum()
            )(z)
            if not self.hopfield:
                return pull
            return [
                layer.activate(a) - activity
                for layer, a, activity in zip(layers, pull, z, strict=True)
            ]

        return velocity

    def activities(self, layers: Layers, x: Array, loss: Loss) -> list[Array]:
        """The free equilibrium, which for prediction errors is the feedforward pass."""
        _, *z = feedforward(layers, x)
        if self.hopfield:
            rest = jax.tree.map(jnp.zeros_like, z)
            z = settle(self.velocity(layers, Batch(x, rest[-1]), 0), rest, self.dt, self.steps)
        return [x, *z]

    def update(self, layers: Layers, state: PyTree, batch: Batch) -> tuple[Layers, PyTree]:
        free = self.activities(layers, batch.x, batch.objective)[1:]

        def nudged(beta: Array | float) -> Layers:
            z = settle(self.velocity(layers, batch, beta), free, self.dt, self.steps)
            return jax.grad(self.energy)(layers, batch.x, z)

        scale = 2 * self.beta * len(batch.x)
        return jax.tree.map(
            lambda a, b: (a - b) / scale, nudged(self.beta), nudged(-self.beta)
        ), state

    def measures(self, layers: Layers, state: PyTree, batch: Batch) -> dict[str, Array]:
        sample = first_items(batch)
        free = self.activities(layers, sample.x, sample.objective)[1:]
        # The phase at −β is the slower, and starts from whatever the free phase left unsettled.
        velocity = self.velocity(layers, sample, -self.beta)
        return {
            "unsettled": speed_left(velocity, free, settle(velocity, free, self.dt, self.steps))
        }

    def check(self, layers: Layers, batch: Batch) -> None:
        if self.hopfield:
            reason = "it predicts by settling, and the statistics are of the feedforward pass"
            require_no_collections("The Hopfield energy", layers, reason)
            require_elementwise("The Hopfield energy", layers, batch.x)


def equilibrium_propagation(
    beta: Numbers = 0.02,
    steps: int | Sequence[int] = 300,
    dt: Numbers = 0.1,
    *,
    energy: str = "prediction_error",
) -> Rule:
    """Equilibrium propagation (Scellier & Bengio 2017), nudged both ways (Laborieux et al. 2021).

        (∂E/∂θ at the equilibrium of E + β·loss, less that at E − β·loss) / 2β

    It is the gradient of the settled network's loss, to order β². Each phase takes `steps` steps of
    size `dt`. `energy` is one of:

      "prediction_error": E = ½ Σ ‖z_l − f_l(z_{l−1})‖², which any stack has. It settles to the
        feedforward pass, so the rule tends to backpropagation as β → 0.
      "hopfield": those papers' network, z_l = f(W_l z_{l−1} + W_{l+1}ᵀ z_{l+1}), which predicts by
        settling. It needs bounded activations, or small weights.

    >>> import featjax, optax
    >>> model, task = featjax.models.dense_stack((16, 15)), featjax.datasets.hierarchy()
    >>> curves = featjax.fit(model, task, equilibrium_propagation(), optax.adam(0.01), steps=500)
    >>> bool(curves.error[..., -1].max() < curves.error[..., 0].min() / 4)
    True
    """
    return EquilibriumPropagation(
        checks.each(checks.positive, "beta", beta),
        count("steps", steps),
        checks.each(checks.positive, "dt", dt),
        checks.choice("energy", energy, ("prediction_error", "hopfield")) == "hopfield",
    )
