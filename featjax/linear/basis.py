"""A task in its singular basis, where the simulator works.

Rotating the inputs by V and the outputs by U changes no rule here, since each sees the data only
through YXᵀ, XXᵀ and YYᵀ. It gives every mode its own row of W₂ and column of W₁, so that rounding
in a learned mode cannot seed one that is still near 1e-10. The rotation itself is in float64.

The rows of W₂ that have no target are only ever multiplied from the right, and reach the rest of
the network only through W₂ᵀW₂. So the triangle R of their QR decomposition can stand in for them,
however many there are. The same holds for the columns of W₁ that no item drives. An epoch's cost
then depends on neither the number of properties nor that of inputs.
"""

from dataclasses import dataclass

import numpy as np

from featjax.datasets import Task

# Directions in which the items vary by less than this share of their size are rounding.
_NEGLIGIBLE = 1e-13


@dataclass(frozen=True)
class Side:
    """The inputs' or the outputs' basis. Weights here are (unit on this side, hidden unit).

    Attributes:
      span: (unit, direction), orthonormal, with the modes first.
      spare: how many rows stand in for all other directions; 0 if `span` is square.
    """

    span: np.ndarray
    spare: int

    @classmethod
    def of(cls, modes: np.ndarray, hidden: int, items: np.ndarray | None = None) -> "Side":
        """The span holds the `modes`, and the rows of `items` too."""
        span = modes
        units = len(modes)
        if items is not None and units > span.shape[1] + hidden:
            outside = items.T - span @ (span.T @ items.T)
            u, s, _ = np.linalg.svd(outside, full_matrices=False)
            extra = u[:, s > _NEGLIGIBLE * np.linalg.norm(items)][:, : units - span.shape[1]]
            span = np.hstack([span, np.linalg.qr(extra - span @ (span.T @ extra)).Q])
        if units > span.shape[1] + hidden:
            return cls(span, hidden)
        rest = np.linalg.qr(span, mode="complete").Q[:, span.shape[1] :]
        return cls(np.hstack([span, rest]), 0)

    @property
    def width(self) -> int:
        return self.span.shape[1] + self.spare

    def coordinates(self, items: np.ndarray) -> np.ndarray:
        """The coordinates of rows that lie in the span."""
        return np.pad(items @ self.span, ((0, 0), (0, self.spare)))

    def enter(self, weights: np.ndarray) -> np.ndarray:
        inside = self.span.T @ weights
        if not self.spare:
            return inside
        return np.vstack([inside, np.linalg.qr(weights - self.span @ inside, mode="r")])

    def leave(self, weights: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The inverse of `enter`, for any number of later states of the weights `start`."""
        inside, outside = np.split(weights, [self.span.shape[1]], axis=-2)
        if not self.spare:
            return self.span @ inside
        q = np.linalg.qr(start - self.span @ (self.span.T @ start)).Q
        return self.span @ inside + q @ outside


@dataclass(frozen=True)
class Basis:
    """The bases of the inputs and of the outputs. Layers of weights are (..., out, in)."""

    inputs: Side
    outputs: Side

    @classmethod
    def of(cls, task: Task, hidden: tuple[int, ...]) -> "Basis":
        u, _, v = task.modes
        if task.orthonormal:  # Then the modes span the targets, and inputs are interchangeable.
            return cls(Side.of(v, hidden[0]), Side.of(u, hidden[-1]))
        return cls(Side.of(v, hidden[0], task.inputs), Side.of(u, hidden[-1], task.targets))

    def stand_ins(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and targets with the task's three correlations, and no more rows than columns."""
        inputs = self.inputs.width
        outputs = self.outputs.width
        if task.orthonormal:
            y = np.zeros((inputs, outputs))
            y[np.diag_indices(len(task.modes.s))] = task.modes.s
            return np.eye(inputs), y
        items = np.hstack(
            [self.inputs.coordinates(task.inputs), self.outputs.coordinates(task.targets)]
        )
        if len(items) > inputs + outputs:
            items = np.asarray(np.linalg.qr(items, mode="r"))
        return items[:, :inputs], items[:, inputs:]

    def enter(self, weights: list[np.ndarray]) -> list[np.ndarray]:
        return [self.inputs.enter(weights[0].T).T, *weights[1:-1], self.outputs.enter(weights[-1])]


def most_widths(task: Task, hidden: tuple[int, ...]) -> tuple[int, ...]:
    """A bound on each layer's width in the basis, known before that is built."""
    directions = len(task.modes.s) if task.orthonormal else len(task.items)
    inputs = min(task.inputs.shape[1], directions + hidden[0])
    return inputs, *hidden, min(task.targets.shape[1], directions + hidden[-1])
