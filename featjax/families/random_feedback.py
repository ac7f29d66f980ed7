"""Feedback alignment, layered and direct: the error returns through other weights."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from featjax.base import checks
from featjax.families.interface import Batch, Numbers, Rule, require_kernels, standard_normal
from featjax.models.stack import Layer, Layers, feedforward


def carry_back(layers: Layers, feedback: Layers, batch: Batch) -> Layers:
    """δ_l = f′ · (B_{l+1} δ_{l+1}), and δ_l z_{l−1}ᵀ, where Bᵀ are the kernels of `feedback`."""
    z = feedforward(layers, batch.x)
    error = jax.grad(batch.loss)(z[-1])
    gradients = list[Layer]()
    for layer, backward, below in reversed(list(zip(layers, feedback, z, strict=False))):
        drive, to_params = jax.vjp(Layer.drive, layer, below)
        (delta,) = jax.vjp(layer.activate, drive)[1](error)
        gradients.insert(0, to_params(delta)[0])
        (error,) = jax.vjp(layer.map_kernels(lambda _, b: b, backward).drive, below)[1](delta)
    return gradients


def glorot(shape: tuple[int, ...]) -> float:
    """The SD that keeps a signal's size in both directions through such a kernel."""
    return math.sqrt(2 / (math.prod(shape[:-2]) * sum(shape[-2:])))


def random_kernels(layers: Layers, key: Array, scale: Array | float) -> Layers:
    """The same layers with Gaussian kernels, of `scale` times Glorot's SD."""
    noise = standard_normal(key, layers)

    def kernel(w: Array, normal: Array) -> Array:
        return scale * glorot(w.shape) * normal

    return [layer.map_kernels(kernel, normal) for layer, normal in zip(layers, noise, strict=True)]


class RandomFeedback(Rule):
    initial_only = ("scale",)

    scale: float | Array

    def init(self, layers: Layers, batch: Batch) -> Layers:
        return random_kernels(layers, batch.key, self.scale)

    def update(self, layers: Layers, feedback: Layers, batch: Batch) -> tuple[Layers, Layers]:
        return carry_back(layers, feedback, batch), feedback

    def check(self, layers: Layers, batch: Batch) -> None:
        require_kernels("random_feedback", layers)


class DirectFeedback(Rule):
    initial_only = ("scale",)

    scale: float | Array

    def init(self, layers: Layers, batch: Batch) -> list[Array]:
        """An (output, unit) matrix for each hidden layer."""
        _, *hidden, output = (z[0] for z in feedforward(layers, batch.x))
        like = [jnp.zeros((output.size, z.size), output.dtype) for z in hidden]
        return [self.scale * glorot(b.shape) * b for b in standard_normal(batch.key, like)]

    def update(self, layers: Layers, feedback: list[Array], batch: Batch) -> tuple[Layers, PyTree]:
        z = feedforward(layers, batch.x)
        error = jax.grad(batch.loss)(z[-1])
        sent = [error.reshape(len(error), -1) @ b for b in feedback]
        local = zip(layers, z, z[1:], [*sent, error], strict=False)
        return [
            layer.vjp(below, e.reshape(activity.shape))[0] for layer, below, activity, e in local
        ], feedback


def random_feedback(direct: bool = False, *, scale: Numbers = 1.0) -> Rule:
    """Fixed random matrices B carry the error back, where backpropagation has Wᵀ.

        δ_l = f′ · (B_{l+1} δ_{l+1})          layer by layer (Lillicrap et al. 2016)
        δ_l = f′ · (B_l δ_L)                  `direct` from the output (Nøkland 2016)

    B is Gaussian, with `scale` times Glorot's SD.

    >>> import featjax, optax
    >>> model, task = featjax.models.dense_stack((16, 15)), featjax.datasets.hierarchy()
    >>> curves = featjax.fit(model, task, random_feedback(), optax.adam(0.01), steps=500)
    >>> bool(curves.error[..., -1].max() < curves.error[..., 0].min() / 4)
    True
    """
    kind = DirectFeedback if checks.flag("direct", direct) else RandomFeedback
    return kind(checks.each(checks.positive, "scale", scale))
