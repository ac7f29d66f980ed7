"""Carrying the error back through other weights than the forward ones."""

import math

import jax
from jax import Array

from featjax.models.stack import Layer, Layers, feedforward
from featjax.rules.families.interface import (
    Batch,
)
from featjax.rules.families.noise import standard_normal


def carried_back(layers: Layers, feedback: Layers, batch: Batch) -> Layers:
    """δ_l = f′ · (B_{l+1} δ_{l+1}), and δ_l z_{l−1}ᵀ, where Bᵀ are the kernels of `feedback`."""
    z = feedforward(layers, batch.x)
    error, gradients = jax.grad(batch.loss)(z[-1]), list[Layer]()
    for layer, own, below in reversed(list(zip(layers, feedback, z, strict=False))):
        drive, to_params = jax.vjp(Layer.drive, layer, below)
        (delta,) = jax.vjp(layer.activate, drive)[1](error)
        gradients.insert(0, to_params(delta)[0])
        (error,) = jax.vjp(layer.map_kernels(lambda _, b: b, own).drive, below)[1](delta)
    return gradients


def glorot(shape: tuple[int, ...]) -> float:
    """The SD that keeps a signal's size in both directions through such a kernel."""
    return math.sqrt(2 / (math.prod(shape[:-2]) * sum(shape[-2:])))


def random_kernels(layers: Layers, key: Array, scale: Array | float) -> Layers:
    """`layers` with Gaussian kernels, of `scale` times Glorot's SD."""
    noise = standard_normal(key, layers)

    def kernel(w: Array, normal: Array) -> Array:
        return scale * glorot(w.shape) * normal

    return [layer.map_kernels(kernel, own) for layer, own in zip(layers, noise, strict=True)]
