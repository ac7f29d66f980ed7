"""The modes of a task: the singular value decomposition of its input-output correlation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.base.shapes import Rows, Weights
from featjax.labelled.conversion import align_rows

# Singular values closer than this share of the largest are equal, or zero.
_TIE = 1e-11


class Modes(NamedTuple):
    """Σ = targetsᵀ inputs = u diag(s) vᵀ, strongest mode first and without null modes.

    Attributes:
      u: (property, mode).
      s: (mode,).
      v: (input, mode).
    """

    u: np.ndarray
    s: np.ndarray
    v: np.ndarray

    @property
    def levels(self) -> list[range]:
        """The groups of modes with equal singular values: in a tree, its levels."""
        return _ties(self.s)


def decompose(inputs: Rows, targets: Rows) -> Modes:
    """The modes of a task whose rows are items.

    Where singular values repeat, an SVD routine returns an arbitrary basis. Here each mode of such
    a group points at the first item that the earlier ones leave unexplained. For a tree this is
    the canonical basis, in which each mode contrasts the children of one node.

    Example:
      >>> decompose(np.eye(2), [[1, 1, 0], [1, 0, 1]]).s ** 2
      array([3., 1.])
    """
    inputs, targets = align_rows("inputs", inputs, "targets", targets)
    u, s, vt = np.linalg.svd(targets.T @ inputs, full_matrices=False)
    rank = int(np.sum(s > _TIE * s[0]))
    u = u[:, :rank]
    s = s[:rank]
    v = vt[:rank].T
    loadings = inputs @ v
    for group in _ties(s):
        turn = _towards_first_items(loadings[:, group])
        u[:, group] = u[:, group] @ turn
        v[:, group] = v[:, group] @ turn
        s[group] = s[group].mean()
    return Modes(u, s, v)


def mode_weights(
    first: Weights, last: Weights, modes: Modes, rotation: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Rotates both layers into the modes' basis: W̄₁ = Rᵀ W₁ V and W̄₂ = Uᵀ W₂ R (equations 3 and
    4).

    Args:
      first: W₁, (..., hidden, input).
      last: W₂, (..., property, hidden).
      modes: the task's.
      rotation: the orthogonal matrix R, (hidden, hidden); by default the identity. The product
        W̄₂ W̄₁ does not depend on it, and has the mode strengths on its diagonal.
    """
    checks.instance("modes", modes, Modes, "a task's Modes")
    first = checks.array("first", first, missing=True)
    last = checks.array("last", last, missing=True)
    width = last.shape[-1] if last.ndim else 0
    rotation = np.eye(width) if rotation is None else checks.array("rotation", rotation)
    shapes = first.shape[-2:], last.shape[-2:], rotation.shape[-2:]
    if shapes != (wanted := ((width, len(modes.v)), (len(modes.u), width), (width, width))):
        raise checks.InputError(f"first, last and rotation end in {shapes}, not {wanted}.")
    return rotation.mT @ first @ modes.v, modes.u.T @ last @ rotation


def coupling(matrix: ArrayLike) -> np.ndarray:
    """The share of a matrix's squared norm that is off its diagonal: 0 if modes are decoupled."""
    squares = checks.array("matrix", matrix, missing=True) ** 2
    if squares.ndim < 2:
        raise checks.InputError(f"matrix must have at least 2 dimensions, not {squares.shape}.")
    total = squares.sum(axis=(-2, -1))
    off_diagonal = np.sum(squares * (1 - np.eye(*squares.shape[-2:])), axis=(-2, -1))
    return off_diagonal / np.where(total > 0, total, np.nan)


def _ties(s: np.ndarray) -> list[range]:
    if not len(s):
        return []
    ends = (np.flatnonzero(-np.diff(s) > _TIE * s[0]) + 1).tolist()
    return [range(start, stop) for start, stop in zip([0, *ends], [*ends, len(s)], strict=True)]


def _towards_first_items(loadings: np.ndarray) -> np.ndarray:
    """The rotation that Gram-Schmidt makes of the items' loadings, skipping dependent items."""
    size = loadings.shape[1]
    basis = np.zeros((size, size))
    smallest = 1e-6 * np.abs(loadings).max()
    count = 0
    for row in loadings:
        for _ in range(2):  # Once leaves the basis measurably short of orthogonal.
            row = row - (basis[:count] @ row) @ basis[:count]
        if (length := np.linalg.norm(row)) > smallest:
            basis[count] = row / length
            count += 1
            if count == size:
                return basis.T
    return np.eye(size)  # The items barely span these modes, so they cannot orient them.
