"""Feedback weights that learn to equal the forward ones."""

import jax.numpy as jnp
import optax
from jax import Array

from featjax.base import checks
from featjax.families.interface import Batch, Numbers, Rule, require_kernels
from featjax.families.random_feedback import carry_back, random_kernels
from featjax.models.stack import Layers


class KolenPollack(Rule):
    initial_only = ("scale",)

    decay: float | Array
    scale: float | Array

    def init(self, layers: Layers, batch: Batch) -> Layers:
        return random_kernels(layers, batch.key, self.scale)

    def update(self, layers: Layers, feedback: Layers, batch: Batch) -> tuple[Layers, Layers]:
        return carry_back(layers, feedback, batch), feedback

    def apply(
        self, layers: Layers, feedback: Layers, batch: Batch, updates: Layers
    ) -> tuple[Layers, Layers]:
        def moved(weights: Layers) -> Layers:
            decayed = [layer.map_kernels(lambda w: w - self.decay * w) for layer in weights]
            return optax.apply_updates(decayed, updates)

        return moved(layers), moved(feedback)

    def measures(self, layers: Layers, feedback: Layers, batch: Batch) -> dict[str, Array]:
        gaps = optax.tree.sub(layers, feedback)
        return {"feedback_distance": jnp.array([optax.tree.norm(gap) for gap in gaps])}

    def check(self, layers: Layers, batch: Batch) -> None:
        require_kernels("kolen_pollack", layers)


def kolen_pollack(decay: Numbers = 0.001, *, scale: Numbers = 1.0) -> Rule:
    """Kolen and Pollack's rule (Akrout et al. 2019): random feedback that gets the same update u.

        W ← (1 − decay) W + u          Bᵀ ← (1 − decay) Bᵀ + u

    So ‖W − Bᵀ‖, recorded as `feedback_distance`, shrinks by 1 − decay a step, under any optimiser.
    Biases do not decay. B starts as in `random_feedback`.

    >>> import featjax, optax
    >>> model, task = featjax.models.dense_stack((16, 15)), featjax.datasets.hierarchy()
    >>> curves = featjax.fit(model, task, kolen_pollack(0.01), optax.adam(0.01), steps=500)
    >>> round((curves.feedback_distance[0, 1, 1] / curves.feedback_distance[0, 0, 1]).item(), 3)
    0.951
    """
    decay = checks.each(_share, "decay", decay)
    return KolenPollack(decay, checks.each(checks.positive, "scale", scale))


def _share(name: str, value: float) -> None:
    if not 0 <= value < 1:
        raise checks.InputError(f"{name} must be at least 0 and below 1, not {value!r}.")
