"""Feedback alignment, layered and direct."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from featjax.base import checks
from featjax.models.stack import Layers, feedforward
from featjax.rules.families.feedback import carried_back, glorot, random_kernels
from featjax.rules.families.interface import Batch, Numbers, Rule, require_kernels
from featjax.rules.families.noise import standard_normal


class RandomFeedback(Rule):
    scale: float | Array

    def init(self, layers: Layers, batch: Batch) -> Layers:
        return random_kernels(layers, batch.key, self.scale)

    def update(self, layers: Layers, feedback: Layers, batch: Batch) -> tuple[Layers, Layers]:
        return carried_back(layers, feedback, batch), feedback

    def check(self, layers: Layers, batch: Batch) -> None:
        require_kernels("random_feedback", layers)


class DirectFeedback(Rule):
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
            layer.vjp(below, e.reshape(own.shape))[0] for layer, below, own, e in local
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
