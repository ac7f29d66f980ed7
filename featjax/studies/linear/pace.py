"""A run's rate, length and initial scale: the paper's, as far as the task allows."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from featjax.base import checks
from featjax.datasets import Task
from featjax.rules.linear import pacing

# A run may grow to this many times its usual epochs before its rate rises instead.
_LONGEST = 5


class Pace(NamedTuple):
    """An experiment's usual values.

    Attributes:
      rate: the learning rate.
      epochs: the length of a run.
      margin: the least multiple of gradient descent's predicted time to run for.
      scale: the initial scale, if the depth is not to decide it.
    """

    rate: float
    epochs: int
    margin: float
    scale: float | None = None

    def filled(
        self,
        task: Task,
        mode: int,
        hidden: tuple[int, ...],
        feedback: float,
        config: Mapping[str, Any],
    ) -> tuple[float, float, int]:
        """The rate, scale and epochs; by default, to reach `mode` for |γ| up to `feedback`."""
        layers = len(hidden) + 1
        rate, scale = (
            None if config[key] is None else checks.positive(key, config[key])
            for key in ("learning_rate", "init_scale")
        )
        stable = rate or min(self.rate, pacing.usable_rate(task, layers, feedback))

        def time(scale: float) -> float:
            return self.margin * pacing.time_to_learn(task, mode, hidden, scale)

        if scale is None:
            scale = self.scale or pacing.small_scale(hidden)
            # A deep network's wait is all in its start, so a larger one beats a faster rate.
            largest = pacing.largest_scale(task, mode, hidden) if layers > 2 else 0
            while time(scale) > stable * self.epochs and 1.2 * scale < largest:
                scale = float(f"{1.2 * scale:.2g}")
        if rate is None:
            rate, needed = stable, time(scale) / (_LONGEST * self.epochs)
            if rate < needed:
                rate = min(pacing.round_down(2 * needed), pacing.usable_rate(task, layers))
            if rate != self.rate:
                warnings.warn(
                    f"The usual learning rate, {self.rate:g}, is too "
                    f"{'large' if rate < self.rate else 'small'} for this task, whose top singular "
                    f"value is {task.modes.s[0]:.3g}. Using learning_rate={rate:g}.",
                    stacklevel=2,
                )
        pacing.warn_if_too_fast(task, layers, rate, feedback)
        epochs = config["epochs"]
        if epochs is None:
            epochs = self.epochs * min(math.ceil(time(scale) / rate / self.epochs), _LONGEST)
        return rate, scale, checks.integer("epochs", epochs)


USUAL = Pace(rate=0.005, epochs=10_000, margin=2)
