"""Feedback alignment: the worked example of a rule for `simulate_rule`."""

from collections.abc import Sequence

import jax
from jax import Array


def feedback_alignment(
    weights: Sequence[Array],
    x: Array,
    y: Array,
    key: Array,
    learning_rate: float = 0.005,
    feedback_scale: float = 0.1,
) -> list[Array]:
    """Backpropagation through fixed random matrices instead of the weights (Lillicrap et al. 2016).

    `feedback_scale` is the SD of their entries.
    """
    activity = [x]
    for w in weights:
        activity.append(activity[-1] @ w.T)
    error, updates = y - activity[-1], []
    for layer, w in reversed(list(enumerate(weights))):
        updates.append(learning_rate * error.T @ activity[layer])
        # The key is the same at every epoch, and so is this matrix.
        feedback = jax.random.normal(jax.random.fold_in(key, layer), w.shape, "float32")
        error = feedback_scale * error @ feedback
    return updates[::-1]
