"""The simulator's settings, checked."""

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import Weights
from featjax.datasets import Task
from featjax.families.contrastive_hebbian import DYNAMICS

# What can be recorded at every `record_every` epochs, and its own dimensions.
CURVES = {
    "error": (),
    "mode_strength": ("mode",),
    "weight_norm": ("layer",),
    "update_norm": ("layer", "term"),
    "settled_error": (),
    "settled_mode_strength": ("mode",),
}
# The settled error of a twin network, whose weights get a rounding-sized nudge at every record.
NUDGED = "nudged_error"
# What can be added to the snapshots.
ACTIVITIES = ("free_activity", "clamped_activity")


@dataclass(frozen=True)
class Settings:
    """All that the cells of one simulation share. `simulate` describes the fields.

    `weights` is a function from a seed to its initial weights, and `keep` names every variable of
    the snapshots.
    """

    task: Task
    epochs: int
    record_every: int | tuple[int, ...]
    hidden: tuple[int, ...]
    weights: Callable[[int], list[np.ndarray]] | None
    dynamics: str
    dt: float
    euler_updates: int
    dtype: np.dtype
    record: tuple[str, ...]
    snapshots: tuple[int, ...]
    keep: tuple[str, ...]

    @property
    def widths(self) -> tuple[int, ...]:
        return self.task.inputs.shape[1], *self.hidden, self.task.targets.shape[1]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return layer_shapes(self.task, self.hidden)

    @property
    def records(self) -> int:
        """How many epochs are recorded. It may be too many to list."""
        every = self.record_every
        return len(every) if isinstance(every, tuple) else -(-self.epochs // every) + 1

    @functools.cached_property
    def recorded_epochs(self) -> np.ndarray:
        if isinstance(self.record_every, tuple):
            return np.array(self.record_every)
        return np.minimum(np.arange(self.records) * self.record_every, self.epochs)


def checked_settings(
    task: Task,
    *,
    epochs: int,
    record_every: int | Sequence[int] | np.ndarray,
    learning_rate: Sequence[float] | np.ndarray,
    hidden: int | Sequence[int],
    init_scale: Sequence[float] | np.ndarray,
    record: Sequence[str],
    weights: Sequence[Weights] | Callable[[int], Sequence[Weights]] | None = None,
    first_seed: int = 0,
    dynamics: str = "one_step",
    dt: float = 0.05,
    euler_updates: int = 99,
    dtype: str = "auto",
    snapshots: Sequence[int] | np.ndarray = (),
    keep: Sequence[str] | None = None,
) -> Settings:
    """Settings from a user's arguments. The rates and scales only inform the choice of dtype."""
    check_task(task)
    for name, values in (("learning_rate", learning_rate), ("init_scale", init_scale)):
        if min(values) < 0:
            raise InputError(f"{name} must not be negative, but holds {min(values)}.")
    epochs = checks.integer("epochs", epochs, minimum=0)
    widths = hidden_widths(hidden)

    def start(seed: int) -> list[np.ndarray]:
        given = weights(seed) if callable(weights) else weights
        # The default width gives way to that of the weights.
        return checked_weights(given, task, None if widths == (32,) else widths)

    if weights is not None:
        first = start(first_seed)
        widths = tuple(len(w) for w in first[:-1])
        init_scale = [float(np.sqrt(np.mean(w**2))) for w in first]
    check_dynamics(dynamics, len(widths))
    known = (*CURVES, NUDGED, *ACTIVITIES)
    record = tuple(dict.fromkeys(checks.choice("record", x, known) for x in checks.several(record)))
    snapshots = _sorted_epochs("snapshots", snapshots, epochs)
    phases = [name for name in ACTIVITIES if name in record]
    if phases and not snapshots:
        raise InputError(
            f"{phases[0]} is kept at snapshots; give some, as in snapshots=[{epochs}]."
        )
    layers = range(1, len(widths) + 2) if snapshots else ()
    names = [f"{kind}_{i}" for i in layers for kind in ("weights", "activity", *phases)]
    if keep is not None:
        names = [checks.choice("variable in keep", x, names) for x in checks.several(keep)]
    listed = checks.array("record_every", record_every).ndim
    single_agrees = float32_agrees(task, widths, dynamics, min(learning_rate), min(init_scale))
    return Settings(
        task,
        epochs,
        _sorted_epochs("record_every", record_every, epochs)
        if listed
        else checks.integer("record_every", record_every),
        widths,
        None if weights is None else start,
        dynamics,
        checks.positive("dt", dt),
        checks.integer("euler_updates", euler_updates),
        _dtype(dtype, single_agrees),
        record,
        snapshots,
        tuple(names),
    )


def _sorted_epochs(name: str, given: object, last: int) -> tuple[int, ...]:
    return tuple(sorted(set(checks.integers(name, given, 0, last))))


def check_task(task: object) -> None:
    if not isinstance(task, Task):
        raise InputError(f"task must be a Task(inputs, targets), not {type(task).__name__}.")
    if not len(task.modes.s):
        raise InputError("The task's targets are uncorrelated with its inputs: nothing to learn.")


def check_dynamics(dynamics: str, hidden_layers: int) -> None:
    if checks.choice("dynamics", dynamics, DYNAMICS) == "one_step" and hidden_layers > 1:
        raise InputError(
            f"one_step dynamics have one hidden layer, not {hidden_layers}. "
            "Use dynamics='euler' or 'steady' for a deeper network."
        )


def hidden_widths(hidden: object) -> tuple[int, ...]:
    if not (widths := checks.integers("hidden", hidden)):
        raise InputError("hidden must give at least one layer's width, as in (32,).")
    return widths


def layer_shapes(task: Task, hidden: tuple[int, ...]) -> list[tuple[int, int]]:
    """The (out, in) shape of each layer's weights."""
    widths = task.inputs.shape[1], *hidden, task.targets.shape[1]
    return list(zip(widths[1:], widths[:-1], strict=True))


def checked_weights(
    given: object, task: Task, hidden: tuple[int, ...] | None = None
) -> list[np.ndarray]:
    if not isinstance(given, Sequence) or len(given) < 2:
        raise InputError(
            "weights must be a list of (out, in) arrays, one a layer and at least two."
        )
    weights = [checks.array(f"weights[{i}]", w, 2) for i, w in enumerate(given)]
    hidden = hidden or tuple(len(w) for w in weights[:-1])
    wanted = layer_shapes(task, hidden)
    if (shapes := [w.shape for w in weights]) != wanted:
        raise InputError(
            f"weights have shapes {shapes}, but a network from {wanted[0][1]} inputs to "
            f"{wanted[-1][0]} properties through hidden={hidden} needs (out, in) shapes {wanted}."
        )
    return weights


def float32_agrees(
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


def _dtype(given: object, single_agrees: bool) -> np.dtype:
    name = given if isinstance(given, str) else getattr(given, "__name__", str(given))
    if checks.choice("dtype", name, ("auto", "float32", "float64")) == "auto":
        name = "float32" if single_agrees else "float64"
    if name == "float32" and not single_agrees:
        warnings.warn(
            "float32 is not known to follow float64 in this simulation, and rounding can make "
            "weak modes appear early. dtype='auto' would use float64.",
            stacklevel=4,
        )
    return np.dtype(name)
