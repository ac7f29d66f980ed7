"""The simulator's settings, checked."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets import Task
from featjax.rules.families.contrastive_hebbian import DYNAMICS

# What can be recorded at every `record_every` epochs, and its own dimensions.
CURVES = {
    "error": (),
    "mode_strength": ("mode",),
    "weight_norm": ("layer",),
    "update_norm": ("layer", "term"),
    "settled_error": (),
    "settled_mode_strength": ("mode",),
}
# What can be added to the snapshots.
ACTIVITIES = ("free_activity", "clamped_activity")


@dataclass(frozen=True)
class Settings:
    """All that the cells of one simulation share. `simulate` describes the fields.

    With `at_snapshots`, curves are recorded there instead, at most `record_every` epochs apart.
    """

    task: Task
    epochs: int
    record_every: int
    hidden: tuple[int, ...]
    weights: tuple[np.ndarray, ...] | None
    dynamics: str
    dt: float
    euler_updates: int
    dtype: np.dtype
    record: tuple[str, ...]
    snapshots: tuple[int, ...]
    at_snapshots: bool = False

    @property
    def widths(self) -> tuple[int, ...]:
        return self.task.inputs.shape[1], *self.hidden, self.task.targets.shape[1]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return layer_shapes(self.task, self.hidden)

    @property
    def records(self) -> int:
        """How many epochs are recorded: every `record_every`, and the last."""
        return (
            len(self.snapshots) if self.at_snapshots else -(-self.epochs // self.record_every) + 1
        )


def checked(
    task: Task,
    *,
    epochs: Any,
    record_every: Any,
    learning_rate: Sequence[float] | np.ndarray,
    hidden: Any,
    init_scale: Sequence[float] | np.ndarray,
    weights: Any = None,
    dynamics: Any,
    dt: Any,
    euler_updates: Any,
    dtype: Any,
    record: Any,
    snapshots: Any = (),
) -> Settings:
    """Settings from a user's arguments. The rates and scales only inform the choice of dtype."""
    check_task(task)
    for name, values in (("learning_rate", learning_rate), ("init_scale", init_scale)):
        if min(values) < 0:
            raise InputError(f"{name} must not be negative, but holds {min(values)}.")
    epochs = checks.integer("epochs", epochs, minimum=0)
    hidden = hidden_widths(hidden)
    if weights is not None:
        # The default width gives way to the weights' own.
        weights = checked_weights(weights, task, None if hidden == (32,) else hidden)
        hidden = tuple(len(w) for w in weights[:-1])
        init_scale = [float(np.sqrt(np.mean(w**2))) for w in weights]
    if checks.choice("dynamics", dynamics, DYNAMICS) == "one_step" and len(hidden) > 1:
        raise InputError(
            f"one_step dynamics have one hidden layer, not {len(hidden)}. "
            "Use dynamics='euler' or 'steady' for a deeper network."
        )
    names = checks.several(record)
    record = tuple(dict.fromkeys(checks.choice("record", n, (*CURVES, *ACTIVITIES)) for n in names))
    snapshots = tuple(sorted(set(checks.integers("snapshots", snapshots, 0, epochs))))
    if not snapshots and (asked := [name for name in ACTIVITIES if name in record]):
        raise InputError(f"{asked[0]} is kept at snapshots; give some, as in snapshots=[{epochs}].")
    single_agrees = _single_agrees(task, hidden, dynamics, min(learning_rate), min(init_scale))
    return Settings(
        task,
        epochs,
        checks.integer("record_every", record_every),
        hidden,
        weights,
        dynamics,
        checks.positive("dt", dt),
        checks.integer("euler_updates", euler_updates),
        _dtype(dtype, single_agrees),
        record,
        snapshots,
    )


def check_task(task: Any) -> None:
    if not isinstance(task, Task):
        raise InputError(f"task must be a Task(inputs, targets), not {type(task).__name__}.")
    if not len(task.modes.s):
        raise InputError("The task's targets are uncorrelated with its inputs: nothing to learn.")


def hidden_widths(hidden: Any) -> tuple[int, ...]:
    if not (widths := checks.integers("hidden", hidden)):
        raise InputError("hidden must give at least one layer's width, as in (32,).")
    return widths


def layer_shapes(task: Task, hidden: tuple[int, ...]) -> list[tuple[int, int]]:
    """The (out, in) shape of each layer's weights."""
    widths = task.inputs.shape[1], *hidden, task.targets.shape[1]
    return list(zip(widths[1:], widths[:-1], strict=True))


def checked_weights(
    given: Any, task: Task, hidden: tuple[int, ...] | None = None
) -> tuple[np.ndarray, ...]:
    if not isinstance(given, Sequence) or len(given) < 2:
        raise InputError(
            "weights must be a list of (out, in) arrays, one a layer and at least two."
        )
    weights = tuple(checks.array(f"weights[{i}]", w, 2) for i, w in enumerate(given))
    hidden = hidden or tuple(len(w) for w in weights[:-1])
    wanted = layer_shapes(task, hidden)
    if (shapes := [w.shape for w in weights]) != wanted:
        raise InputError(
            f"weights have shapes {shapes}, but a network from {wanted[0][1]} inputs to "
            f"{wanted[-1][0]} properties through hidden={hidden} needs (out, in) shapes {wanted}."
        )
    return weights


def _single_agrees(
    task: Task, hidden: tuple[int, ...], dynamics: str, learning_rate: float, init_scale: float
) -> bool:
    """Whether the tests show that float32 follows float64 in this kind of simulation."""
    s = task.modes.s[: min(hidden)]  # The others are never learned.
    return (
        dynamics == "one_step"
        and task.orthonormal  # Else the singular basis does not separate the modes.
        and learning_rate * s[-1] >= 1e-4  # Else a step is lost in the rounding of its weight.
        and init_scale >= 1e-15  # Else the product of two weights underflows.
        and s[-1] >= 1e-3
        and s[0] <= 1e6
    )


def _dtype(given: Any, single_agrees: bool) -> np.dtype:
    name = given if isinstance(given, str) else getattr(given, "__name__", str(given))
    if checks.choice("dtype", name, ("auto", "float32", "float64")) == "auto":
        name = "float32" if single_agrees else "float64"
    if name == "float64" and (platform := jax.default_backend().upper()) in ("TPU", "METAL"):
        warnings.warn(
            f"This simulation needs float64, which {platform} devices lack, so it will be "
            "emulated less exactly, or fail. Set JAX_PLATFORMS=cpu to run it on the host.",
            stacklevel=4,
        )
    if name == "float32" and not single_agrees:
        warnings.warn(
            "float32 is not known to follow float64 in this simulation, and rounding can make "
            "weak modes appear early. dtype='auto' would use float64.",
            stacklevel=4,
        )
    return np.dtype(name)
