"""Learning rates, initial scales and durations at which gradient descent learns a given task.

`layers` counts weight layers: one more than the hidden layers.
"""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from featjax.base import checks
from featjax.datasets import Task
from featjax.linear import settings

# From this scale, gradient descent teaches two hidden layers of 32 units the whole of the paper's
# task. From 1e-3 its last level takes over 20,000 epochs.
_DEEP_SCALE = 0.02
_DEEP_WIDTH = 32

# A run may grow to this many times its usual epochs before its rate rises instead.
_LONGEST = 5


class Pace(NamedTuple):
    """Three of `simulate`'s arguments. None leaves one for `pace` to choose."""

    learning_rate: float | None = None
    init_scale: float | None = None
    epochs: int | None = None


def pace(
    task: Task,
    hidden: Sequence[int] = (32,),
    given: Pace | None = None,
    *,
    mode: int | None = None,
    feedback: float = 0.0,
    usual: Pace | None = None,
    margin: float = 2.0,
) -> Pace:
    """The paper's rate, initial scale and length of run, changed only as far as a task needs.

    Args:
      task, hidden: as for `simulate`.
      given: values to keep as they are.
      mode: the weakest mode to learn, counted from 0; by default the last that the network holds.
      feedback: the largest size of γ at which learning must stay stable.
      usual: the values to prefer. By default they are a rate of 0.005, 10,000 epochs, and a scale
        that suits the depth.
      margin: the least multiple of gradient descent's predicted time to run for.

    Warns if the rate has to change.

    >>> from featjax.datasets import hierarchy
    >>> pace(hierarchy())
    Pace(learning_rate=0.005, init_scale=1e-10, epochs=10000)
    """
    settings.check_task(task)
    widths = settings.hidden_widths(hidden)
    given, usual = (
        checks.instance(name, x, Pace | None, "a Pace") or Pace()
        for name, x in {"given": given, "usual": usual}.items()
    )
    last = len(task.modes.s) - 1
    weakest = min(last, min(widths) - 1) if mode is None else checks.integer("mode", mode, 0, last)
    feedback = abs(checks.number("feedback", feedback))
    margin = checks.positive("margin", margin)
    usual_rate = usual.learning_rate or 0.005
    usual_epochs = usual.epochs or 10_000
    rate, scale = (
        None if value is None else checks.positive(name, value)
        for name, value in zip(Pace._fields, given[:2], strict=False)
    )
    layers = len(widths) + 1
    stable = rate or min(usual_rate, usable_rate(task, layers, feedback))

    def time(scale: float) -> float:
        return margin * time_to_learn(task, weakest, widths, scale)

    if scale is None:
        scale = usual.init_scale or small_scale(widths)
        # A deep network's wait is all in its start, so a larger one beats a faster rate.
        largest = largest_scale(task, weakest, widths) if layers > 2 else 0
        while time(scale) > stable * usual_epochs and 1.2 * scale < largest:
            scale = float(f"{1.2 * scale:.2g}")
    if rate is None:
        rate = stable
        needed = time(scale) / (_LONGEST * usual_epochs)
        if rate < needed:
            rate = min(round_down(2 * needed), usable_rate(task, layers))
        if rate != usual_rate:
            warnings.warn(
                f"The usual learning rate, {usual_rate:g}, is too "
                f"{'large' if rate < usual_rate else 'small'} for this task, whose top singular "
                f"value is {task.modes.s[0]:.3g}. Using learning_rate={rate:g}.",
                stacklevel=2,
            )
    epochs = usual_epochs * min(math.ceil(time(scale) / rate / usual_epochs), _LONGEST)
    return Pace(
        rate, scale, epochs if given.epochs is None else checks.integer("epochs", given.epochs)
    )


def usable_rate(task: Task, layers: int, feedback: float = 0.0) -> float:
    """A quarter of the rate at which learning turns unstable, for |γ| up to `feedback`."""
    return round_down(0.5 / (_curvature(task, layers) + _feedback_curvature(task, feedback)))


def warn_if_too_fast(task: Task, layers: int, learning_rate: float, feedback: float) -> None:
    """Warns if a step would overshoot the task's strongest mode."""
    descends = learning_rate * _curvature(task, layers) <= 1
    if descends and learning_rate * _feedback_curvature(task, feedback) <= 2:
        return
    plain = usable_rate(task, layers)
    with_feedback = usable_rate(task, layers, feedback)
    advice = f"Use learning_rate={with_feedback if descends else plain:g} or less"
    if with_feedback < plain and not descends:
        advice += f", and {with_feedback:g} for |gamma| up to {feedback:g}"
    harm = "gradient descent may oscillate or diverge"
    if descends:
        harm = f"at |gamma| = {feedback:g} networks may diverge, or learn nothing"
        advice += ", or scale the targets to the paper's top singular value, 3.87"
    warnings.warn(
        f"The learning rate is too large for this task, whose top singular value is "
        f"{task.modes.s[0]:.3g}: {harm}. {advice}.",
        stacklevel=3,
    )


def small_scale(hidden: tuple[int, ...]) -> float:
    """A small initial scale, from which a network of this depth still starts to learn."""
    if len(hidden) == 1:
        return 1e-10
    extra = len(hidden) - 1
    length = (_DEEP_SCALE * math.sqrt(_DEEP_WIDTH) / extra) ** (1 / extra)
    return float(f"{length / math.sqrt(np.mean(hidden)):.2g}")


def largest_scale(task: Task, mode: int, hidden: tuple[int, ...]) -> float:
    """The initial scale at which layers start with half the length that this mode needs."""
    return float(task.modes.s[mode] ** (1 / (len(hidden) + 1)) / 2 / math.sqrt(np.mean(hidden)))


def time_to_learn(task: Task, mode: int, hidden: tuple[int, ...], init_scale: float) -> float:
    """Roughly λ times the epochs that gradient descent takes to reach a mode, counted from 0."""
    s = task.modes.s[mode]
    length = init_scale * math.sqrt(np.mean(hidden))
    extra = len(hidden) - 1
    if not extra:
        return max(math.log(math.sqrt(2 * s) / length), 5.0) / s
    # The time from aligned layers of this length. Random layers must first align, which takes
    # longer the more there are, and the fewer hidden directions the stronger modes leave free.
    aligned = 1 / (extra * length**extra)
    crowding = min(max(mode / max(min(hidden) - mode, 1), 1), 6)
    return max(aligned * crowding * (1 + extra) / 2, 5.0) / s


def round_down(value: float) -> float:
    """Rounds down to one significant digit."""
    unit = 10.0 ** math.floor(math.log10(value))
    return float(f"{math.floor(value / unit + 1e-9) * unit:.1g}")


def _curvature(task: Task, layers: int) -> float:
    """The loss's largest curvature at a balanced solution. Descent is stable below 2 / this."""
    if task.orthonormal:
        return float(layers * task.modes.s[0] ** (2 - 2 / layers))
    gain = np.max(task.modes.s / np.sum((task.inputs @ task.modes.v) ** 2, axis=0))
    return float(layers * np.linalg.norm(task.inputs, 2) ** 2 * gain ** (2 - 2 / layers))


def _feedback_curvature(task: Task, feedback: float) -> float:
    """What feedback of this strength adds to `_curvature`."""
    if not feedback:
        return 0.0
    size = task.modes.s[0] if task.orthonormal else np.linalg.norm(task.targets, 2)
    return float(2 * feedback * size**2)
