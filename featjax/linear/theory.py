"""Gradient descent in closed form (Saxe, McClelland & Ganguli 2019)."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from featjax.base import checks
from featjax.base.shapes import Epochs, Weights
from featjax.datasets import Task
from featjax.linear import settings
from featjax.linear.balanced import exact_dynamics

# A mode's initial strength, as a share of its last, up to which the other modes hardly matter.
_SMALL = 0.01


def is_whitened(task: Task) -> bool:
    """Whether the inputs have unit variance in every direction that they span."""
    if task.orthonormal:
        return True
    spread = np.linalg.svd(task.inputs, compute_uv=False)
    return bool(np.all(np.minimum(np.abs(spread - 1), spread) < 1e-6))


def is_small(task: Task, first: np.ndarray, last: np.ndarray) -> bool:
    """Whether the two layers start small beside every mode that fits."""
    u, s, v = task.modes
    modes = slice(len(first))
    squares = np.sum((first @ v) ** 2 + (last.T @ u) ** 2, axis=0) / 4
    return bool(np.all(squares[modes] <= _SMALL * s[modes]))


def gradient_descent_curves(
    task: Task, weights: Sequence[Weights], epochs: Epochs, learning_rate: float = 0.005
) -> xr.Dataset:
    """The learning curves that theory predicts for one hidden layer and whitened inputs.

    Each mode follows a(t) = s / (1 + (s/a₀ − 1) exp(−2 s λ t)), from a₀ = ‖W₁v + W₂ᵀu‖² / 4. That
    is exact from a decoupled, balanced start as λ → 0, and close from small random weights if the
    hidden layer is much wider than the number of modes. Modes past its width stay at zero. From
    weights that are not small, it gives `exact_dynamics`, which needs them to be balanced.

    Args:
      task: its inputs must be one-hot, orthonormal or otherwise whitened.
      weights: the initial W₁ and W₂, as from `initial_weights`.
      epochs: the times t.
      learning_rate: λ.

    Returns:
      `error` (epoch) and `mode_strength` (epoch, mode), labelled as `simulate` labels them.

    Example:
      >>> from featjax.datasets import hierarchy
      >>> from featjax.rules import initial_weights
      >>> task = hierarchy()
      >>> gradient_descent_curves(task, initial_weights(task), [0, 1450, 9000]).error.values.round()
      array([32., 17.,  0.])
    """
    settings.check_task(task)
    layers = settings.checked_weights(weights, task)
    if len(layers) != 2 or not is_whitened(task):
        raise checks.InputError(
            "The closed form needs one hidden layer and whitened inputs; use simulate otherwise."
        )
    if not is_small(task, *layers):
        return exact_dynamics(task, layers, epochs, learning_rate)[["error", "mode_strength"]]
    checks.array("epochs", epochs)
    times = np.atleast_1d(epochs)
    t = checks.array("epochs", times, ndim=1)[:, None] * checks.positive(
        "learning_rate", learning_rate
    )
    u, s, v = task.modes
    start = np.sum((layers[0] @ v + layers[1].T @ u) ** 2, axis=0) / 4
    start[len(layers[0]) :] = 0
    denominator = start + (s - start) * np.exp(-2 * s * t)
    strength = s * start / np.where(start > 0, denominator, 1)
    unreachable = max(np.sum(task.targets**2) - np.sum(s**2), 0)
    return xr.Dataset(
        {
            "error": ("epoch", np.sum((s - strength) ** 2, axis=1) + unreachable),
            "mode_strength": (("epoch", "mode"), strength),
        },
        {"epoch": times, "mode": np.arange(1, len(s) + 1)},
    )
