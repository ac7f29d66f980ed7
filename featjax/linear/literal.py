"""The supplement's equations in float64 NumPy, with items as columns.

They are slow, and share no code with the simulator, so that they can be its check.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from featjax.datasets import Task


class Run(NamedTuple):
    """The errors are before each epoch and after the last; `update_norm` is (layer, term)."""

    error: np.ndarray
    settled_error: np.ndarray
    weights: Sequence[np.ndarray]
    update_norm: np.ndarray


def hebbian(w: np.ndarray, pre: np.ndarray, eta: float) -> np.ndarray:
    """Equation 12 for every (item, unit, input), then summed over items."""
    h = (w @ pre).T[:, :, None]
    x = pre.T[:, None, :]
    term = h * (x - h * w) if eta > 0 else h * x / (1 + (w**2).sum(axis=1, keepdims=True))
    return eta * term.sum(axis=0)


def one_step(
    weights: Sequence[np.ndarray], x: np.ndarray, y: np.ndarray, gamma: float
) -> list[np.ndarray]:
    """Each layer's contrastive update over λ, after one forward and one backward sweep."""
    w1, w2 = weights
    h = w1 @ x
    y_hat = w2 @ h
    clamped = h + gamma * w2.T @ y
    free = h + gamma * w2.T @ y_hat
    return [w2.T @ (y - y_hat) @ x.T, y @ clamped.T - y_hat @ free.T]


def settle(
    weights: Sequence[np.ndarray],
    x: np.ndarray,
    y: np.ndarray | None,
    gamma: float,
    dt: float,
    updates: int,
) -> list[np.ndarray]:
    """Equations 9 and 10: the activity of layers 0 to D, clamped to y unless it is None."""
    depth = len(weights)
    h = [x, *(np.zeros((len(w), x.shape[1])) for w in weights)]
    if y is not None:
        h[depth] = y
    for _ in range(updates):
        new = list(h)
        for i in range(1, depth + (y is None)):
            feedback = gamma * weights[i].T @ h[i + 1] if i < depth else 0
            new[i] = h[i] + dt * (-h[i] + weights[i - 1] @ h[i - 1] + feedback)
        h = new
    return h


def fixed_point(
    weights: Sequence[np.ndarray], x: np.ndarray, y: np.ndarray | None, gamma: float
) -> list[np.ndarray]:
    """Where `settle` ends, from one linear system for all the units that are not clamped."""
    free = weights if y is None else weights[:-1]
    ends = np.cumsum([0, *map(len, free)])
    layers = [slice(start, stop) for start, stop in itertools.pairwise(ends)]
    system = np.eye(ends[-1])
    drive = np.zeros((ends[-1], x.shape[1]))
    for below, above, w in zip(layers, layers[1:], free[1:], strict=False):
        system[above, below] = -w
        system[below, above] = -gamma * w.T
    drive[layers[0]] += weights[0] @ x
    if y is not None:
        drive[layers[-1]] += gamma * weights[-1].T @ y
    h = np.linalg.solve(system, drive)
    return [x, *(h[layer] for layer in layers), *([] if y is None else [y])]


def contrastive(
    free: Sequence[np.ndarray], clamped: Sequence[np.ndarray], gamma: float
) -> list[np.ndarray]:
    """Equation 11, over λ."""
    depth = len(free) - 1
    return [
        gamma ** (i - depth) * (clamped[i] @ clamped[i - 1].T - free[i] @ free[i - 1].T)
        for i in range(1, depth + 1)
    ]


def train(
    task: Task,
    weights: Sequence[np.ndarray],
    gamma: float,
    eta: float,
    learning_rate: float,
    epochs: int,
    dynamics: str = "one_step",
    dt: float = 0.05,
    euler_updates: int = 99,
) -> Run:
    """Settling dynamics divide by γ, so for them it cannot be 0."""
    x = task.inputs.T
    y = task.targets.T
    euler = functools.partial(settle, dt=dt, updates=euler_updates)
    phase = fixed_point if dynamics == "steady" else euler
    errors = np.zeros((2, epochs + 1))
    norms = np.zeros((len(weights), 3))
    for epoch in range(epochs + 1):
        activity = [x]
        for w in weights:
            activity.append(w @ activity[-1])
        free = activity if dynamics == "one_step" else phase(weights, x, None, gamma)
        errors[:, epoch] = [np.sum((y - h[-1]) ** 2) for h in (activity, free)]
        if epoch == epochs:
            break
        if dynamics == "one_step":
            first = one_step(weights, x, y, gamma)
        else:
            first = contrastive(free, phase(weights, x, y, gamma), gamma)
        second = [hebbian(w, pre, eta) for w, pre in zip(weights[:-1], activity, strict=False)]
        terms = [
            (learning_rate * a, b, learning_rate * a + b)
            for a, b in zip(first, [*second, np.zeros(1)], strict=True)
        ]
        norms += [[np.linalg.norm(term) for term in layer] for layer in terms]
        weights = [w + total for w, (_, _, total) in zip(weights, terms, strict=True)]
    return Run(errors[0], errors[1], weights, norms)
