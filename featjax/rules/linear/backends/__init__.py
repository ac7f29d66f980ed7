"""The ways to run the simulator, and the one place that chooses among them."""

import functools
import os
import warnings

from featjax.rules.linear.backends import compiled
from featjax.rules.linear.backends.interface import Backend, Problem
from featjax.rules.linear.backends.portable import Portable
from featjax.sweeps import engine

# An epoch past both of these leaves a core's cache, and gains from XLA's blocks and threads.
_WIDEST_HIDDEN, _MOST_OPERATIONS = 256, 5e7


def choose(problem: Problem) -> Backend:
    """The compiled kernel where it is the faster, and otherwise JAX."""
    if not engine.on_cpu() or os.environ.get("FEATJAX_CPU_KERNEL") == "0":
        return Portable(problem)
    if not compiled.instruction_sets():
        _warn_once()
        return Portable(problem)
    if max(problem.settings.hidden) > _WIDEST_HIDDEN and problem.operations > _MOST_OPERATIONS:
        return Portable(problem)
    return compiled.Compiled(problem)


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        f"The simulator is on its slower, portable path, because {compiled.why_missing()}. "
        "FEATJAX_CPU_KERNEL=0 silences this.",
        stacklevel=2,
    )
