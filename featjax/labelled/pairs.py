"""Matrices over pairs of stimuli: telling one from activations, and condensing it."""

import math
from collections.abc import Sequence

import numpy as np

from featjax.base import checks

# Shares of the largest entry. Float32 leaves up to 5e-4 on the diagonal of 1 − correlation.
_ASYMMETRY = 1e-4
_ROUNDING = 2e-3


def stimuli_in(pairs: int) -> int | None:
    """The n with n(n − 1)/2 pairs, if there is one."""
    n = (1 + math.isqrt(1 + 8 * pairs)) // 2
    return n if n * (n - 1) // 2 == pairs else None


def pairs_of(rows: Sequence[int], stimuli: int) -> np.ndarray:
    """Where the pairs of these stimuli lie in a condensed RDM of them all."""
    order = np.asarray(rows)
    pieces = [np.zeros(0, int)]
    for place, row in enumerate(order[:-1]):
        low = np.minimum(row, order[place + 1 :])
        high = np.maximum(row, order[place + 1 :])
        pieces.append(low * (2 * stimuli - low - 3) // 2 + high - 1)
    return np.concatenate(pieces)


def appearance(x: np.ndarray) -> str | None:
    """What the square matrices in the last two axes look like; None for activations.

    It is "distances" if they are symmetric or triangular with an empty diagonal, "similarities" if
    the diagonal is each row's largest entry instead, and "unclear" for any other symmetric matrix,
    or one in which only the diagonal is empty.
    """
    if x.ndim < 2 or not 2 < x.shape[-1] == x.shape[-2] or x.dtype.kind not in "biuf":
        return None
    # The corner of the first matrix rules out most activations, which may be large.
    corner = x[(0,) * (x.ndim - 2)][:64, :64]
    if corner.size < x.size and np.nan_to_num(corner).any() and not _appearance(corner, 0.05):
        return None
    return _appearance(x, _ROUNDING)


def _appearance(x: np.ndarray, rounding: float) -> str | None:
    x = np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0)
    small = rounding * np.abs(x).max()
    diagonal = np.diagonal(x, axis1=-2, axis2=-1)
    upper = np.abs(np.triu(x, 1)).max()
    lower = np.abs(np.tril(x, -1)).max()
    if max(upper, lower) <= small:
        return None
    symmetric = np.abs(x - x.mT).max() <= small
    hollow = np.abs(diagonal).max() <= small
    if symmetric or min(upper, lower) == 0:
        if hollow:
            return "distances"
        return (
            "similarities"
            if (diagonal >= x.max(axis=-1)).all()
            else "unclear"
            if symmetric
            else None
        )
    only_the_diagonal = not diagonal.any() and np.count_nonzero(x) > 0.9 * (x.size - diagonal.size)
    return "unclear" if only_the_diagonal else None


def condense(name: str, value: object, kind: str = "distances") -> np.ndarray:
    """A square or condensed RDM as a float64 vector, in which NaN marks a missing entry."""
    data = checks.array(name, value, missing=True)
    if np.isinf(data).any():
        raise checks.InputError(f"{name} holds infinity. Mark a missing entry with NaN.")
    if data.size == max(data.shape, default=0):
        return data.ravel()
    if data.ndim != 2 or data.shape[0] != data.shape[1]:
        raise checks.InputError(
            f"{name} has shape {data.shape}, but an RDM is a square matrix or a vector."
        )
    above = ~np.tri(len(data), dtype=bool)
    upper = data[above]
    lower = data.T[above]
    for kept, blank in ((upper, lower), (lower, upper)):  # Only one triangle may be filled in.
        if np.isnan(blank).all() or (np.nan_to_num(kept).any() and not np.nan_to_num(blank).any()):
            _refuse_shifted_triangle(name, np.diagonal(data), kept, kind)
            return kept
    gaps = np.nan_to_num(np.abs(upper - lower))
    if gaps.max() > _ASYMMETRY * np.abs(np.nan_to_num(upper)).max():
        i, j = (index[gaps.argmax()] for index in np.nonzero(above))
        raise checks.InputError(
            f"{name} is not symmetric, as an RDM must be: entry [{i}, {j}] is {data[i, j]:g} and "
            f"[{j}, {i}] is {data[j, i]:g}. If it holds activations, read it as those."
        )
    return np.where(np.isnan(upper), lower, upper)


def _refuse_shifted_triangle(name: str, diagonal: np.ndarray, rest: np.ndarray, kind: str) -> None:
    """Programs often leave the diagonal out, so that n − 1 rows stand for n stimuli."""
    diagonal = np.nan_to_num(diagonal)
    rest = np.nan_to_num(rest)
    varies = np.ptp(diagonal) > _ROUNDING * np.abs(rest).max()
    if varies and not (kind == "similarities" and diagonal.min() >= rest.max()):
        raise checks.InputError(
            f"{name} is a triangle whose diagonal holds values like the rest, so its "
            f"{len(diagonal)} rows may be of {len(diagonal) + 1} stimuli. Name its rows and "
            "columns, or add the empty diagonal."
        )


def condensed_stack(name: str, x: np.ndarray, axis: int | None, kind: str) -> np.ndarray:
    """Gives (..., pair), from square matrices or condensed ones in any number of axes."""
    if axis is None or appearance(x) == "distances":
        x = np.atleast_1d(x.squeeze())
        square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
        if x.ndim > 2 and x.shape[0] == x.shape[1] and not appearance(x):  # As MATLAB stacks them.
            only_reading = not square and not stimuli_in(x.shape[-1])
            if only_reading or appearance(x.T):
                x = np.moveaxis(x, (0, 1), (-2, -1))
                square = True
        if square:
            rdms = [condense(name, x[index], kind) for index in np.ndindex(x.shape[:-2])]
            return np.reshape(rdms, (*x.shape[:-2], -1)) if x.ndim > 2 else rdms[0]
        axis = pair_axis(name, x.shape)
    values = checks.array(name, np.moveaxis(x, axis, -1), missing=True)
    if np.isinf(values).any():
        raise checks.InputError(f"{name} holds infinity. Mark a missing entry with NaN.")
    return values


def pair_axis(name: str, shape: tuple[int, ...]) -> int:
    possible = [i for i, size in enumerate(shape) if size > 1 and stimuli_in(size)]
    longest = max(possible, key=lambda i: (shape[i], i), default=None)
    if len(shape) == 1 or longest == len(shape) - 1:
        return -1
    if longest is None:
        raise checks.InputError(
            f"{name} has shape {shape}, which is neither a square RDM nor the n(n − 1)/2 entries "
            "of a condensed one. If it holds activations, give its kind as that."
        )
    if others := [i for i in possible if i != longest and shape[i] > 3]:
        counts = (f"{stimuli_in(shape[i])} stimuli (axis={i})" for i in (longest, *others))
        raise checks.InputError(
            f"{name} has shape {shape}, so it could hold RDMs of {' or of '.join(counts)}. Give "
            "the axis of the pairs."
        )
    return longest
