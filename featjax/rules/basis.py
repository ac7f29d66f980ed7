"""A task in its singular basis, where the simulator works.

Rotating the inputs by V and the outputs by U changes no rule here, since each sees the data only
through YXᵀ, XXᵀ and YYᵀ. It gives every mode its own row of W₂ and column of W₁, so that rounding
in a learned mode cannot seed one that is still near 1e-10. The rotation itself is in float64.
"""

from dataclasses import dataclass

import numpy as np

from featjax.datasets import Task


@dataclass(frozen=True)
class Basis:
    """The rotations, and stand-in items with the task's three correlations.

    Attributes:
      u: (property, property); its first columns are the modes'.
      v: (input, input), likewise.
      x: (stand-in, input). There are never more stand-ins than inputs plus properties.
      y: (stand-in, property).
      diagonal: whether the inputs are square and orthonormal. Then x = I and y = diag(s) exactly.
    """

    u: np.ndarray
    v: np.ndarray
    x: np.ndarray
    y: np.ndarray
    diagonal: bool

    @classmethod
    def of(cls, task: Task) -> "Basis":
        u, v, s = _completed(task.modes.u), _completed(task.modes.v), task.modes.s
        if task.orthonormal:
            y = np.zeros(task.targets.shape)
            y[: len(s), : len(s)] = np.diag(s)
            return cls(u, v, np.eye(len(v)), y, diagonal=True)
        items = np.hstack([task.inputs @ v, task.targets @ u])
        if len(items) > items.shape[1]:
            items = np.asarray(np.linalg.qr(items, mode="r"))
        return cls(u, v, items[:, : len(v)], items[:, len(v) :], diagonal=False)

    def enter(self, weights: list[np.ndarray]) -> list[np.ndarray]:
        """Weights of shape (..., out, in), rotated into this basis."""
        return [weights[0] @ self.v, *weights[1:-1], self.u.T @ weights[-1]]

    def leave(self, weights: list[np.ndarray]) -> list[np.ndarray]:
        """The inverse of `enter`."""
        return [weights[0] @ self.v.T, *weights[1:-1], self.u @ weights[-1]]


def _completed(columns: np.ndarray) -> np.ndarray:
    """An orthogonal matrix that starts with these orthonormal columns."""
    rest = np.linalg.qr(columns, mode="complete").Q[:, columns.shape[1] :]
    return np.hstack([columns, rest])
