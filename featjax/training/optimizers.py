"""Optimisers whose weights for scoring are not those that they step from.

A schedule-free optimiser (Defazio et al. 2024) takes its gradients at y = (1 − β) z + β x, and its
network is x. Everything that is recorded is of x.
"""

from collections.abc import Callable
from typing import Any

import jax
import optax
from jaxtyping import PyTree
from optax.contrib import SAMState, ScheduleFreeState

from featjax.base.checks import InputError
from featjax.models.stack import Layers, parameters


def _states_of_kind(kind: type, state: PyTree) -> list[Any]:
    leaves = jax.tree.leaves(state, lambda x: isinstance(x, kind))
    return [leaf for leaf in leaves if isinstance(leaf, kind)]


def require_scorable(state: PyTree, layers: Layers) -> None:
    """Refuses an optimiser, by its state, if the network that it trains cannot be recovered."""
    if _states_of_kind(optax.LookaheadState, state):
        raise InputError(
            "optax.lookahead keeps two sets of weights in the model's place, so it cannot be used."
        )
    if _states_of_kind(SAMState, state):
        raise InputError(
            "optax.contrib.sam leaves the weights perturbed between its steps, and those would be "
            "scored. Write its two gradients as the update of a Rule."
        )
    whole = jax.tree.structure(parameters(layers))
    covered = [jax.tree.structure(x.z) for x in _states_of_kind(ScheduleFreeState, state)]
    if covered not in ([], [whole]):
        raise InputError("A schedule-free optimiser must be the only one, and train all weights.")


def scored_layers(layers: Layers, state: PyTree) -> Layers:
    """The network that an optimiser has trained, from the weights that it steps from."""
    return _mixed(layers, state, lambda y, z, beta: (y - (1 - beta) * z) / beta)


def stepped_layers(layers: Layers, state: PyTree) -> Layers:
    """The inverse of `scored_layers`."""
    return _mixed(layers, state, lambda x, z, beta: (1 - beta) * z + beta * x)


def _mixed(layers: Layers, state: PyTree, mix: Callable[..., PyTree]) -> Layers:
    """For one network, or for a chunk of them."""
    if not (found := _states_of_kind(ScheduleFreeState, state)):
        return layers
    (own,) = found

    def each(weights: PyTree, z: PyTree) -> PyTree:
        beta = own.b1.reshape(own.b1.shape + (1,) * (z.ndim - own.b1.ndim))
        return mix(weights, z, beta).astype(weights.dtype)

    mixed = jax.tree.map(each, parameters(layers), own.z)
    return [layer.replace(params=mixed[layer.name]) for layer in layers]
