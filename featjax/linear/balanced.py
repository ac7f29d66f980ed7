"""λ-balanced starts, and gradient flow from them in closed form.

After Braun et al. (2022) and Dominé et al. (2025). With whitened inputs and one hidden layer, the
flow keeps W₂ᵀW₂ − W₁W₁ᵀ = λI. For Q = [W₁ᵀ; W₂] and F = [[−λ/2 I, Σᵀ], [Σ, λ/2 I]],

    QQᵀ(t) = e^{Ft} Q₀ [I + Q₀ᵀ (e^{2Ft} − I) / (2F) Q₀]⁻¹ Q₀ᵀ e^{Ft}
"""

import warnings
from collections.abc import Sequence

import numpy as np
import xarray as xr
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import exprel

from featjax.base import checks, machine
from featjax.base.checks import InputError
from featjax.base.shapes import Epochs, Weights
from featjax.datasets import Task
from featjax.linear import settings

# How far from balance a start may be, beside the size of the weights or the strongest mode.
_TOLERANCE = 1e-6


def balance(first: np.ndarray, last: np.ndarray, imbalance: ArrayLike) -> list[np.ndarray]:
    """Does what `balanced` does, for networks along a first axis that each have an imbalance."""
    _, hidden, inputs = first.shape
    outputs = last.shape[1]
    rank = min(hidden, max(inputs, outputs))
    lam = np.reshape(imbalance, (-1, 1))
    u, s, vh = np.linalg.svd(last @ first)

    def to_rank(x: np.ndarray) -> np.ndarray:
        x = x[..., :rank]
        return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, rank - x.shape[-1])])

    u, s, v = map(to_rank, (u, s, vh.mT))
    # The sizes in the two layers multiply to s, and their squares differ by λ.
    larger = np.sqrt(np.hypot(lam / 2, s) + np.abs(lam) / 2)
    smaller = s / np.where(larger > 0, larger, 1)
    lower = np.where(lam > 0, smaller, larger)
    upper = np.where(lam > 0, larger, smaller)
    # Each mode gets the direction among the hidden units that is nearest to the one that it had.
    left, _, right = np.linalg.svd(first @ v + last.mT @ u, full_matrices=False)
    basis = left @ right
    return [(basis * lower[:, None]) @ v.mT, (u * upper[:, None]) @ basis.mT]


def balanced(weights: Sequence[Weights], imbalance: float = 0.0) -> list[np.ndarray]:
    """Two layers with the same product W₂W₁, split so that W₂ᵀW₂ − W₁W₁ᵀ = λI.

    For λ > 0 that can hold in only as many hidden directions as there are outputs, and for λ < 0
    in as many as there are inputs. A wider hidden layer is left without weights in the others.

    Args:
      weights: W₁ and W₂, each (out, in).
      imbalance: λ. Above 0 the last layer is the larger, and below 0 the first.

    Example:
      >>> first, last = balanced([[[2.0]], [[3.0]]], 5)
      >>> round(first.item(), 9), round(last.item(), 9)
      (2.0, 3.0)
    """
    checks.instance("weights", weights, list | tuple, "a list of two (out, in) arrays")
    matrices = [checks.array(f"weights[{i}]", w, 2) for i, w in enumerate(weights)]
    if len(matrices) != 2 or len(matrices[0]) != matrices[1].shape[1]:
        raise InputError("weights must be W₁ (hidden, input) and W₂ (output, hidden).")
    return [
        w[0]
        for w in balance(
            matrices[0][None], matrices[1][None], checks.number("imbalance", imbalance)
        )
    ]


def imbalance_of(first: np.ndarray, last: np.ndarray, unit: float = 0) -> float | None:
    """λ, if the weights are balanced in the hidden directions that they use. Differences far below
    `unit` do not count."""
    q = np.vstack([first.T, last])
    gap = last.T @ last - first @ first.T
    gram = q.T @ q
    size = float(np.linalg.norm(gram, 2))
    if not size:
        return 0.0
    lam = np.sum(gap * gram) / np.trace(gram)
    wrong = np.linalg.norm(q @ gap - lam * q, 2) / np.sqrt(size)
    return float(lam) if wrong <= _TOLERANCE * max(size, unit) else None


def _flow(
    rates: Float[np.ndarray, " n"], start: Float[np.ndarray, "n rank"], t: float
) -> Float[np.ndarray, "n rank"]:
    """A factor of QQᵀ(t), where F is diagonal with these `rates`.

    The bracket in the formula is MᵀM, for M = [I; diag(w) Q₀] with w² = (e^{2ft} − 1) / (2f). The
    rows of M differ in size by more than floats can hold. So its columns are combined, which leaves
    QQᵀ the same, until each has its largest entry in a row where the later ones have none. Each is
    then divided by that entry, in logarithms, which leaves a well-conditioned matrix.
    """
    if not t:
        return start
    rank = start.shape[1]
    # A row's weight is exp(growth × t + rest). Differences of growth are taken first, to be exact.
    growth = np.append(np.zeros(rank), np.maximum(rates, 0))
    rest = np.append(np.zeros(rank), np.log(t * exprel(-2 * np.abs(rates) * t)) / 2)
    columns = np.vstack([np.eye(rank), start])
    pivots = np.zeros(rank, int)
    with np.errstate(divide="ignore"):
        for j in range(rank):
            left = np.abs(columns[:, j:])
            behind = growth - growth[left.any(axis=1)].max()
            sizes = (behind * t + rest)[:, None] + np.log(left)
            row, column = np.unravel_index(sizes.argmax(), sizes.shape)
            columns[:, [j, j + column]] = columns[:, [j + column, j]]
            columns[:, j + 1 :] -= np.outer(columns[:, j], columns[row, j + 1 :] / columns[row, j])
            columns[row, j + 1 :] = 0
            pivots[j] = row
        ratios = columns / columns[pivots, range(rank)]
        logs = np.log(np.abs(ratios)) - rest[pivots]
    scaled = np.sign(ratios) * np.exp((growth[:, None] - growth[pivots]) * t + rest[:, None] + logs)
    grown = np.sign(ratios[rank:]) * np.exp((rates[:, None] - growth[pivots]) * t + logs[rank:])
    return np.linalg.solve(np.linalg.qr(scaled).R.T, grown.T).T


def _kernel_distance(a: np.ndarray, b: np.ndarray, a0: np.ndarray, b0: np.ndarray) -> float:
    """The distance of the kernel I ⊗ a + b ⊗ I from the first one, where a = W₁ᵀW₁ and b =
    W₂W₂ᵀ."""

    def squared_norm(a: np.ndarray, b: np.ndarray) -> float:
        return len(b) * np.sum(a**2) + len(a) * np.sum(b**2) + 2 * np.trace(a) * np.trace(b)

    now, first = (np.sqrt(squared_norm(*pair)) or np.nan for pair in ((a, b), (a0, b0)))
    return max(squared_norm(a / now - a0 / first, b / now - b0 / first) / 2, 0)


def exact_dynamics(
    task: Task, weights: Sequence[Weights], epochs: Epochs, learning_rate: float = 0.005
) -> xr.Dataset:
    """Gradient descent from a λ-balanced start, in the limit of a small learning rate.

    It holds for any widths and at any time. `simulate` differs from it in proportion to the rate.

    Args:
      task: its inputs must have one variance in every direction that they span, as one-hot ones do.
      weights: the initial W₁ and W₂, as from `balanced`. Tiny weights are balanced as they are.
      epochs: the times.
      learning_rate: as in `simulate`, which sums over the items.

    Returns:
      By `epoch`: `error`, `mode_strength` and `weight_norm`, as `simulate` has them; `network_map`,
      W₂W₁, which is also `["map"]`; `hidden_similarity`, the products of the items' hidden
      activities; `output_similarity`, W₂W₂ᵀ; and `kernel_distance`, as `fit` has it. `imbalance` is
      an attribute.

    Example:
      >>> from featjax.datasets import hierarchy
      >>> from featjax.rules import balanced, initial_weights
      >>> task = hierarchy()
      >>> start = balanced(initial_weights(task, init_scale=0.01), imbalance=2)
      >>> exact_dynamics(task, start, [0, 1e12]).error.values.round()
      array([32.,  0.])
    """
    settings.check_task(task)
    layers = settings.checked_weights(weights, task)
    _, spread, directions = np.linalg.svd(task.inputs, full_matrices=False)
    span = directions[spread > 1e-6 * spread[0]].T
    variance = spread[0] ** 2
    if len(layers) != 2 or spread[len(span.T) - 1] < (1 - _TOLERANCE) * spread[0]:
        raise InputError(
            "The closed form needs one hidden layer and whitened inputs; use simulate otherwise."
        )
    checks.array("epochs", epochs)
    times = np.atleast_1d(epochs)
    if checks.array("epochs", times, ndim=1).min() < 0:
        raise InputError("epochs must not be negative.")
    rate = checks.positive("learning_rate", learning_rate)
    x = task.inputs @ span
    # The first layer never changes in directions that no input has.
    first = layers[0] @ span
    last = layers[1]
    unused = layers[0] - layers[0] @ span @ span.T
    target = task.targets.T @ x / variance
    inputs, outputs = len(span.T), len(last)
    lam = imbalance_of(first, last, task.modes.s[-1] / variance)
    if lam is None:
        raise InputError(
            "The closed form needs W₂ᵀW₂ − W₁W₁ᵀ to be a multiple of I, in the directions that the "
            "inputs span. Start from rules.balanced(weights, imbalance), or use simulate."
        )
    values_an_epoch = len(x) ** 2 + outputs * (outputs + len(span))
    machine.require_memory(
        16 * len(times) * values_an_epoch, "The closed form", "Give fewer epochs."
    )
    f = np.block([[-lam / 2 * np.eye(inputs), target.T], [target, lam / 2 * np.eye(outputs)]])
    rates, basis = np.linalg.eigh(f)
    rates[np.abs(rates) < 1e-14 * np.abs(rates).max()] = 0
    q = np.vstack([first.T, last])
    _, sizes, used = np.linalg.svd(q, full_matrices=False)
    start = basis.T @ q @ used[sizes >= 1e-13 * sizes[0]].T
    rising = np.linalg.svd(start[rates > 0][-len(start.T) :], compute_uv=False)
    if rising[-1] < 1e-9 * rising[0]:
        warnings.warn(
            "This start leads to a saddle, at which a mode is not learned. Any error, such as a "
            "finite step, ends that stage, so the closed form cannot say when it ends. Half of all "
            "square, exactly balanced starts do this; an imbalance avoids it.",
            stacklevel=2,
        )
    similarities = first.T @ first, last @ last.T
    u, _, v = task.modes

    def at(epoch: float) -> dict[str, ArrayLike]:
        lower, upper = np.split(basis @ _flow(rates, start, epoch * rate * variance), [inputs])
        product = upper @ lower.T
        a = lower @ lower.T
        b = upper @ upper.T
        return {
            "error": np.sum((task.targets - x @ product.T) ** 2),
            "mode_strength": np.sum(u * (product @ span.T @ v), axis=0),
            "weight_norm": np.sqrt([np.trace(a) + np.sum(unused**2), np.trace(b)]),
            "network_map": product @ span.T,
            "hidden_similarity": x @ a @ x.T,
            "output_similarity": b,
            "kernel_distance": _kernel_distance(a, b, *similarities),
        }

    rows = list(map(at, times.astype(float)))
    dims = {
        "mode_strength": ("mode",),
        "weight_norm": ("layer",),
        "network_map": ("property", "input"),
        "hidden_similarity": ("item", "other_item"),
        "output_similarity": ("property", "other_property"),
    }
    coords = {"epoch": times, "mode": np.arange(1, len(u.T) + 1), "layer": [1, 2]}
    coords |= dict.fromkeys(("item", "other_item"), np.array(task.items))
    coords |= dict.fromkeys(("property", "other_property"), np.array(task.properties))
    variables = {
        key: (("epoch", *dims.get(key, ())), [row[key] for row in rows]) for key in rows[0]
    }
    # As an attribute, `map` is xarray's method.
    return xr.Dataset(variables | {"map": variables["network_map"]}, coords, {"imbalance": lam})
