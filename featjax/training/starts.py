"""The weights from which a grid's networks start: the model's own, given ones, or Gaussian ones."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.linear.balanced import balance
from featjax.linear.simulator import gaussian_weights
from featjax.models.stack import layers_of, parameters
from featjax.sweeps.engine import Arrays
from featjax.training.initial import Initial

# The axes of a grid that say how its networks started.
AXES = "init_scale", "imbalance"


def initial_variables(
    initial: Initial, weights: Any, x: Array, first: Arrays
) -> Callable[[Arrays, int], PyTree]:
    """A function from a chunk's cells and size to its variables. It is tried on the `first` cell.

    Their kernels are the model's own, unless there are `weights` or the cells have an `init_scale`.
    Any `imbalance` is applied to those.
    """
    like = layers_of(initial.model, initial.shapes["params"])
    kernels_like = [kernel for layer in like for kernel in layer.named("kernel")]
    wanted = [(kernel.shape[-1], math.prod(kernel.shape[:-1])) for kernel in kernels_like]
    scaled = "init_scale" in first
    balanced = "imbalance" in first
    replaced = scaled or weights is not None
    only_kernels = len(jax.tree.leaves(initial.shapes)) == len(kernels_like)
    if scaled and weights is not None:
        raise InputError("Give either weights or init_scale, not both.")
    if balanced and ([x.ndim for x in kernels_like] != [2, 2] or wanted[0][0] != wanted[1][1]):
        raise InputError("imbalance is between two dense layers, so it needs one hidden layer.")

    def kernels_of(seed: int) -> list[np.ndarray]:
        if scaled:
            return gaussian_weights(wanted, seed)
        given = weights(seed) if callable(weights) else weights
        checks.instance("weights", given, list | tuple, "a list of (out, in) arrays")
        kernels = [checks.array(f"weights[{i}]", w, 2) for i, w in enumerate(given)]
        if (shapes := [w.shape for w in kernels]) != wanted:
            raise InputError(f"weights have shapes {shapes}, but (out, in) here is {wanted}.")
        return kernels

    def variables(cells: Arrays, size: int) -> PyTree:
        drawn = initial.shapes if replaced and only_kernels else initial(cells["seed"], x, size)
        layers = layers_of(initial.model, drawn["params"])
        if replaced:
            seeds, networks = np.unique(cells["seed"], return_inverse=True)
            by_layer = zip(*map(kernels_of, seeds.tolist()), strict=True)
            kernels = [np.stack(by_seed)[networks] for by_seed in by_layer]
        elif balanced:
            kernels = [np.asarray(w, float).mT for layer in layers for w in layer.named("kernel")]
        else:
            return drawn
        if scaled:
            kernels = [w * cells["init_scale"][:, None, None] for w in kernels]
        if balanced:
            kernels = balance(kernels[0], kernels[1], cells["imbalance"])
        pairs = zip(kernels, kernels_like, strict=True)
        turned = (w.mT.reshape(-1, *like.shape).astype(like.dtype) for w, like in pairs)
        layers = [layer.map_kernels(lambda _: next(turned)) for layer in layers]
        return drawn | {"params": parameters(layers)}

    if weights is not None:
        kernels_of(first["seed"].item())
    return variables
