"""`trajectory`: the simulator's dynamics as one pure function, for `jit`, `vmap` and `grad`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets import Task
from featjax.families.contrastive_hebbian import contrastive_hebbian
from featjax.families.interface import Batch
from featjax.linear import settings
from featjax.linear.basis import Basis, Side
from featjax.linear.portable import as_layers

# From weights below this, float32's rounding in a learned mode would seed the weaker modes.
_TINY = 1e-5


class _Rotated(NamedTuple):
    """Items in some basis, and that basis for the inputs and the outputs. None is their own."""

    x: Any
    y: Any
    inputs: np.ndarray | None = None
    outputs: np.ndarray | None = None


def trajectory(
    task: Task | tuple[ArrayLike, ArrayLike],
    weights: Sequence[ArrayLike],
    gamma: ArrayLike = 0.0,
    eta: ArrayLike = 0.0,
    *,
    epochs: int,
    learning_rate: ArrayLike = 0.005,
    dynamics: str = "one_step",
    dt: ArrayLike = 0.05,
    euler_updates: int = 99,
) -> tuple[list[Array], Array]:
    """Trains one deep linear network as `simulate` does. Every array and number may be traced.

    The Hebbian term has one form above η = 0 and another below it, so the results have a kink
    there. At η = 0 exactly, `grad` gives the slope on the anti-Hebbian side. `grad` keeps one set
    of weights for each epoch, and computes the rest again.

    Args:
      task: a `Task`, or `(inputs, targets)` with items in rows.
      weights: the initial ones, one (out, in) array for each layer, as from `initial_weights`.
      gamma, eta, epochs, learning_rate, dynamics, dt, euler_updates: as for `simulate`, with one
        value each.

    Returns:
      The last weights; and the feedforward network's squared error before training and after each
      epoch, which is `epochs + 1` values. They are float64 only if JAX's `jax_enable_x64` is set.

    Example:
      >>> import featjax, jax
      >>> task = featjax.datasets.hierarchy()
      >>> start = featjax.rules.initial_weights(task, init_scale=0.01)
      >>> slope = jax.grad(lambda gamma: trajectory(task, start, gamma, epochs=200)[1][-1])
      >>> bool(slope(0.0) < 0)  # Feedback speeds early learning.
      True
    """
    epochs = checks.integer("epochs", epochs, minimum=0)
    numbers = {"gamma": gamma, "eta": eta, "learning_rate": learning_rate, "dt": dt}
    for name, value in numbers.items():
        if np.ndim(checks.each(checks.number, name, value)):
            raise InputError(f"{name} must be one number. Sweep it with jax.vmap, or by simulate.")
    task, weights = _checked(task, weights)
    settings.check_dynamics(dynamics, len(weights) - 1)
    checks.each(checks.not_negative, "learning_rate", learning_rate)
    options: dict[str, Any] = {"dynamics": dynamics, "dt": dt, "euler_updates": euler_updates}
    rule = contrastive_hebbian(gamma, eta, **options)  # type: ignore[arg-type]
    _require_precision(task, weights, dynamics, learning_rate)

    with jax.default_matmul_precision("highest"):
        x, y, inputs, outputs = _rotated(task)
        real = jnp.result_type(float)
        batch = Batch(jnp.asarray(x, real), jnp.asarray(y, real))

        def error(kernels: list[Array]) -> Array:
            return jnp.sum((batch.y - jnp.linalg.multi_dot([batch.x, *kernels])) ** 2)

        def epoch(kernels: list[Array], _: None) -> tuple[list[Array], Array]:
            contrastive, hebbian = rule.epoch_terms(as_layers(kernels), batch, learning_rate)  # type: ignore[attr-defined]
            terms = zip(kernels, contrastive, hebbian, strict=True)
            return [w + (a + b) for w, a, b in terms], error(kernels)

        first = [jnp.asarray(w.T, real) for w in _turned(weights, inputs, outputs)]
        last, errors = lax.scan(jax.checkpoint(epoch, prevent_cse=False), first, length=epochs)
        back = (None if basis is None else basis.T for basis in (inputs, outputs))
        return _turned([w.T for w in last], *back), jnp.append(errors, error(last))


def _is_traced(values: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def _checked(task: Any, weights: Any) -> tuple[Any, list[Any]]:
    """A `Task` unless the items are traced, and weights that fit it."""
    if not isinstance(task, Task):
        if not isinstance(task, tuple | list) or len(task) != 2:
            raise InputError("task must be a Task, or (inputs, targets).")
        with checks.explained("task cannot be used"):
            task = tuple(map(jnp.asarray, task)) if _is_traced(task) else Task(*task)
    x, y = (task.inputs, task.targets) if isinstance(task, Task) else task
    if np.ndim(x) != 2 or np.ndim(y) != 2 or len(x) != len(y):
        raise InputError("The inputs and the targets must be matrices with one row for each item.")
    if not isinstance(weights, Sequence) or len(weights) < 2:
        raise InputError(
            "weights must be a list of (out, in) arrays, one a layer and at least two."
        )
    weights = [
        jnp.asarray(w) if _is_traced(w) else checks.array(f"weights[{i}]", w, 2)
        for i, w in enumerate(weights)
    ]
    widths = [x.shape[1], *(len(w) for w in weights[:-1]), y.shape[1]]
    wanted = list(zip(widths[1:], widths, strict=False))
    if (shapes := [w.shape for w in weights]) != wanted:
        raise InputError(f"weights have shapes {shapes}, but this task needs (out, in) {wanted}.")
    return task, weights


def _require_precision(task: Any, weights: list[Any], dynamics: str, learning_rate: Any) -> None:
    """Refuses float32 where `simulate` would not use it, if the weights are known to be tiny."""
    if jnp.result_type(float) == np.float64 or _is_traced(weights):
        return
    scale = min(float(np.sqrt(np.mean(w**2))) for w in weights)
    hidden = tuple(len(w) for w in weights[:-1])
    rate = 1.0 if _is_traced(learning_rate) else float(learning_rate) or 1.0
    if not 0 < scale < _TINY or (
        isinstance(task, Task) and settings.float32_agrees(task, hidden, dynamics, rate, scale)
    ):
        return
    raise InputError(
        f"From weights of {scale:.0e}, float32's rounding would make weak modes appear early. Call "
        f"jax.config.update('jax_enable_x64', True), or start from weights above {_TINY:g}."
    )


def _rotated(task: Any) -> _Rotated:
    """A task with orthonormal inputs goes into its singular basis, where its modes cannot mix."""
    if not isinstance(task, Task):
        return _Rotated(*task)
    settings.check_task(task)
    if not task.orthonormal:
        return _Rotated(task.inputs, task.targets)
    u, _, v = task.modes
    # With more hidden units than inputs or outputs, a side is a whole, square basis.
    basis = Basis(Side.of(v, len(v)), Side.of(u, len(u)))
    return _Rotated(*basis.stand_ins(task), basis.inputs.span, basis.outputs.span)


def _turned(weights: list[Any], inputs: np.ndarray | None, outputs: np.ndarray | None) -> list[Any]:
    if inputs is None or outputs is None:
        return weights
    return [weights[0] @ inputs, *weights[1:-1], outputs.T @ weights[-1]]
