"""The back end for any device: `jit` and `vmap`, with a chunk sharded over the local devices."""

import functools
import itertools

import jax
import numpy as np

from featjax.rules.linear.backends.interface import Networks, Problem, RuleParameters, Stops
from featjax.rules.linear.backends.trajectory import Shared, Trajectory
from featjax.sweeps import engine
from featjax.sweeps.programs import Program

_program = functools.lru_cache(maxsize=64)(Program)


class Portable:
    """γ, η, λ, the weights and the stops are arguments, so only a new shape compiles again."""

    name = "portable"

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._x64 = problem.settings.dtype == np.float64

    def chunk_size(self, cells: int, largest: int) -> int:
        return engine.even_chunk(cells, largest)

    def prepare(self, networks: int, stops: int) -> None:
        problem, settings = self._problem, self._problem.settings
        self._size, self._stops = networks, 1 << max(stops - 1, 15).bit_length()
        real = functools.partial(np.asarray, dtype=settings.dtype)
        fast = problem.diagonal and settings.dynamics == "one_step"
        x, y = (None, None) if fast else map(real, problem.items)
        values = x, y, real(settings.task.modes.s), problem.pushes, real(settings.dt)
        with jax.enable_x64(self._x64), jax.ensure_compile_time_eval():
            self._shared = Shared(*jax.device_put([*values, np.int32(settings.euler_updates)]))
        trajectory = Trajectory(settings.dynamics, problem.diagonal, problem.wide, problem.record)
        self._program = _program(trajectory, self._x64)
        weights = [real(np.zeros((1, b, a))) for a, b in itertools.pairwise(problem.widths)]
        example = Networks(weights, RuleParameters(*real(np.zeros((3, 1)))))
        self._program.compiled(example, self._arguments(Stops([], [])), networks)

    def _arguments(self, stops: Stops) -> tuple[Shared, Stops, np.int32]:
        padding = 0, self._stops - len(stops.gaps)
        gaps = np.pad(np.asarray(stops.gaps, np.int32), padding)
        nudges = np.pad(np.asarray(stops.nudges, self._problem.settings.dtype), padding)
        return self._shared, Stops(gaps, nudges), np.int32(len(stops.gaps))

    def advance(
        self, networks: Networks, stops: Stops
    ) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        weights, records = self._program(networks, self._arguments(stops), self._size)
        return weights, {name: values[:, : len(stops.gaps)] for name, values in records.items()}
