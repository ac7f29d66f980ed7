"""Learning from noise in the units or in the weights, with no feedback but the loss."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import PyTree

from featjax.base import checks
from featjax.families.interface import Batch, Numbers, Rule, require_no_collections, standard_normal
from featjax.models.stack import Layer, Layers, feedforward


class NodePerturbation(Rule):
    differences = ("sigma",)
    sigma: float | Array

    def update(self, layers: Layers, state: PyTree, batch: Batch) -> tuple[Layers, PyTree]:
        z = feedforward(layers, batch.x)
        noise = standard_normal(batch.key, list(map(Layer.drive, layers, z)))
        noisy = batch.x
        for layer, xi in zip(layers, noise, strict=True):
            noisy = layer.activate(layer.drive(noisy) + self.sigma * xi)
        change = (batch.losses(noisy) - batch.losses(z[-1])) / self.sigma

        def credit(layers: Layers) -> Array:
            terms = map(jnp.multiply, noise, map(Layer.drive, layers, z))
            return jnp.mean(change * sum(term.reshape(len(change), -1).sum(1) for term in terms))

        return jax.grad(credit)(layers), state

    def check(self, layers: Layers, batch: Batch) -> None:
        reason = "each item's loss must depend on its own noise alone"
        require_no_collections("node_perturbation", layers, reason)


def node_perturbation(sigma: Numbers = 0.01) -> Rule:
    """Node perturbation (Werfel, Xie & Seung 2005): noise ξ of SD σ joins every unit's drive.

        δ_l = ξ_l · (loss with the noise − loss without) / σ²          for each item on its own

    Its mean is the gradient, to order σ².

    >>> import featjax, optax
    >>> model, task = featjax.models.dense_stack((16, 15)), featjax.datasets.hierarchy()
    >>> curves = featjax.fit(model, task, node_perturbation(), optax.adam(0.01), steps=500)
    >>> bool(curves.error[..., -1].max() < curves.error[..., 0].min() / 4)
    True
    """
    return NodePerturbation(checks.each(checks.positive, "sigma", sigma))


class WeightPerturbation(Rule):
    needs_layers = False
    differences = ("sigma",)
    sigma: float | Array

    def update(self, layers: Layers, state: PyTree, batch: Batch) -> tuple[Layers, PyTree]:
        noise = standard_normal(batch.key, layers)
        noisy = jax.tree.map(lambda w, xi: w + self.sigma * xi, layers, noise)
        before, after = (
            batch.losses(feedforward(network, batch.x)[-1]) for network in (layers, noisy)
        )
        return optax.tree.scale(jnp.mean(after - before) / self.sigma, noise), state


def weight_perturbation(sigma: Numbers = 0.001) -> Rule:
    """Weight perturbation (Jabri & Flower 1992): noise ξ of SD σ joins every parameter.

        ξ · (loss with the noise − loss without) / σ²          one draw for the whole batch

    Its mean is the gradient, to order σ².

    >>> import featjax, optax
    >>> model, task = featjax.models.dense_stack((16, 15)), featjax.datasets.hierarchy()
    >>> curves = featjax.fit(model, task, weight_perturbation(), optax.adam(0.01), steps=500)
    >>> bool(curves.error[..., -1].max() < curves.error[..., 0].min() / 4)
    True
    """
    return WeightPerturbation(checks.each(checks.positive, "sigma", sigma))
