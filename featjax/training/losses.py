"""A user's loss as a `Loss`, and targets in the form that rules take."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import PyTree

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.families.interface import SIGMOID, SOFTMAX, SQUARED_ERROR, Loss

_KNOWN = SQUARED_ERROR, SIGMOID, SOFTMAX
# How many of the targets' values a user's loss is tried on.
_TRIED_VALUES = 2**16
_FEWEST_TRIED_ITEMS = 16


def for_outputs(function: Any, shape: tuple[int, ...]) -> Loss:
    """Does what `for_targets` does, where only the shape of an item's outputs is known."""
    if known := _known(function):
        return known
    # Rows of probabilities suit every usual loss.
    targets = np.random.default_rng(1).uniform(0.1, 0.9, (_FEWEST_TRIED_ITEMS, *shape))
    if targets.ndim > 1 and targets.shape[-1] > 1:
        targets /= targets.sum(axis=-1, keepdims=True)
    try:
        with jax.core.eval_context():
            return for_targets(function, targets)
    except jax.errors.UnexpectedTracerError:  # The loss itself is being learned.
        return Loss(function)


def _known(function: Any) -> Loss | None:
    if function is None:
        return SQUARED_ERROR
    if isinstance(function, Loss):
        return function
    if function is optax.softmax_cross_entropy_with_integer_labels:
        return SOFTMAX
    checks.instance("loss", function, Callable, "a function of (outputs, targets)")
    return next((loss for loss in _KNOWN if loss.function is function), None)


def for_targets(function: Any, y: Any) -> Loss:
    """The loss, with the link of the squared error or a cross-entropy if it has their gradient."""
    if known := _known(function):
        return known
    count = max(min(len(y), _TRIED_VALUES // y[0].size), _FEWEST_TRIED_ITEMS)
    y = y[np.arange(count) * len(y) // count].astype(np.float32)
    outputs: Any = np.random.default_rng(0).normal(0, 4, y.shape).astype(np.float32)
    # Huber's loss and its kin are the squared error only until the error is large.
    far = 1e6 * outputs

    @jax.jit
    def gradients() -> PyTree:
        by_item = jax.grad(lambda outputs: Loss(function).each(outputs, y).sum())
        together = jax.grad(lambda outputs: function(outputs, y).sum())(outputs)
        expected = [loss.link(outputs) - y for loss in _KNOWN if loss.link]
        return by_item(outputs), by_item(far), together, expected

    try:
        near_gradient, far_gradient, batch_gradient, expected = gradients()
    except jax.errors.UnexpectedTracerError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"loss(outputs, targets) fails on rows of each, where classes are one-hot: {reason}"
        ) from error
    # The whole batch's gradient is that of its items one by one, times 1 or 1 / their number.
    tolerance = 1e-4 * np.abs(np.nan_to_num(near_gradient)).max()
    if not any(
        np.allclose(near_gradient, factor * batch_gradient, 1e-3, tolerance, equal_nan=True)
        for factor in (1, len(y))
    ):
        raise InputError(
            "loss couples the items of a batch, as a correlation or a contrastive loss does, but "
            "rules learn from each item's own loss. Give a sum or a mean over items."
        )
    matches = [np.allclose(near_gradient, gradient, atol=1e-5) for gradient in expected]
    matches[0] &= np.allclose(far_gradient, far - y, 1e-4)
    return Loss(function, _KNOWN[matches.index(True)].link if any(matches) else None)


def targets_like(outputs: Array, y: Array) -> Array:
    """Targets with the outputs' shape and type. Class numbers become one-hot, or NaN if the model
    has no such class."""
    if y.shape == outputs.shape:
        return y.astype(outputs.dtype)
    if (*y.shape, 1) == outputs.shape:
        return y[..., None].astype(outputs.dtype)
    if y.shape == outputs.shape[:-1] and jnp.issubdtype(y.dtype, jnp.integer):
        one_hot = jax.nn.one_hot(y, outputs.shape[-1], dtype=outputs.dtype)
        return jnp.where(one_hot.any(axis=-1, keepdims=True), one_hot, jnp.nan)
    raise InputError(
        f"The model gives outputs of shape {outputs.shape}, but y has shape {y.shape}. Give "
        "targets of that shape, or class numbers as integers."
    )
