"""What `simulate` is measured against."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from featjax.datasets import Task

Weights = list[np.ndarray]


def _hebbian(w: np.ndarray, x: np.ndarray, eta: float) -> np.ndarray:
    """Equation 12 for one item."""
    h = w @ x
    if eta > 0:
        return eta * (np.outer(h, x) - (h**2)[:, None] * w)
    return eta * np.outer(h, x) / (1 + np.sum(w**2, axis=1, keepdims=True))


def one_step_loop(
    task: Task, weights: Weights, gamma: float, eta: float, rate: float, epochs: int
) -> Weights:
    """A NumPy loop over items."""
    w1, w2 = weights
    for _ in range(epochs):
        d1, d2 = np.zeros_like(w1), np.zeros_like(w2)
        for x, y in zip(task.inputs, task.targets, strict=True):
            h = w1 @ x
            y_hat = w2 @ h
            clamped, free = h + gamma * (w2.T @ y), h + gamma * (w2.T @ y_hat)
            d1 += rate * np.outer(w2.T @ (y - y_hat), x) + _hebbian(w1, x, eta)
            d2 += rate * (np.outer(y, clamped) - np.outer(y_hat, free))
        w1, w2 = w1 + d1, w2 + d2
    return [w1, w2]


def euler_loop(
    task: Task, weights: Weights, gamma: float, eta: float, rate: float, epochs: int, dt: float
) -> Weights:
    """A NumPy loop over items, each settling both phases for 99 updates."""
    depth = len(weights)

    def settle(x: np.ndarray, y: np.ndarray | None) -> Weights:
        h = [x, *(np.zeros(len(w)) for w in weights)]
        if y is not None:
            h[depth] = y
        for _ in range(99):
            old = list(h)
            for i in range(1, depth + (y is None)):
                drive = weights[i - 1] @ old[i - 1]
                if i < depth:
                    drive += gamma * (weights[i].T @ old[i + 1])
                h[i] = old[i] + dt * (drive - old[i])
        return h

    for _ in range(epochs):
        changes = [np.zeros_like(w) for w in weights]
        for x, y in zip(task.inputs, task.targets, strict=True):
            free, clamped, pre = settle(x, None), settle(x, y), x
            for i, w in enumerate(weights):
                contrast = np.outer(clamped[i + 1], clamped[i]) - np.outer(free[i + 1], free[i])
                changes[i] += rate * gamma ** (i + 1 - depth) * contrast
                if i < depth - 1:
                    changes[i] += _hebbian(w, pre, eta)
                pre = w @ pre
        weights = [w + change for w, change in zip(weights, changes, strict=True)]
    return weights


def plain_vmap(
    task: Task, weights: Weights, gamma: np.ndarray, eta: np.ndarray, rate: float, epochs: int
) -> Callable[[], Any]:
    """The equations in float64, vmapped over all cells at once and compiled. Records nothing."""
    x, y = task.inputs.T, task.targets.T

    def train(gamma: jax.Array, eta: jax.Array) -> Any:
        def epoch(_: int, state: Any) -> Any:
            w1, w2 = state
            h = w1 @ x
            y_hat = w2 @ h
            clamped, free = h + gamma * w2.T @ y, h + gamma * w2.T @ y_hat
            oja = h @ x.T - jnp.sum(h**2, axis=1, keepdims=True) * w1
            anti = h @ x.T / (1 + jnp.sum(w1**2, axis=1, keepdims=True))
            d1 = rate * w2.T @ (y - y_hat) @ x.T + eta * jnp.where(eta > 0, oja, anti)
            return w1 + d1, w2 + rate * (y @ clamped.T - y_hat @ free.T)

        return jax.lax.fori_loop(0, epochs, epoch, tuple(weights))

    with jax.enable_x64(True):
        cells = jnp.asarray(gamma), jnp.asarray(eta)
        compiled = jax.jit(jax.vmap(train)).lower(*cells).compile()
    return lambda: compiled(*cells)
