"""Online learning in the C kernel: a `Trainer`'s back end for batches of one item."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from featjax import kernels
from featjax.base import devices
from featjax.families.interface import Batch
from featjax.kernels import online
from featjax.kernels.graph import UntranslatableError
from featjax.kernels.online import LANES, Inputs, Loop, Tables
from featjax.sweeps import engine
from featjax.sweeps.loops import scan_first
from featjax.sweeps.programs import Program, is_key, pad_cells
from featjax.training import core
from featjax.training.core import State
from featjax.training.trainer import (
    LEARNED,
    Advanced,
    ChunkInTraining,
    Schedule,
    Shared,
    Trainee,
    Trainer,
    learned_of,
    size_of,
)

# The values that one call hands back to be measured.
_KEPT_VALUES = 2**20
# JAX is as fast on larger networks.
_MOST_PARAMETERS = 1_000


def _constant_part(state: State) -> State:
    return state.replace(step=None, **dict.fromkeys(LEARNED))


def choose(
    trainer: Trainer, state: State, taught: Sequence[Batch], networks: int
) -> "Kernel | None":
    """The kernel, if it can compute this step, and is faster for so many networks.

    `taught` has the items of every phase. Of those and of the state, it needs only the shapes.
    """
    size = size_of(state.params)
    suits = trainer.batch_size == 1 and size <= _MOST_PARAMETERS and kernels.allowed()
    if not (suits and devices.host_is_faster(networks, 6 * size)):
        return None
    if any(map(is_key, jax.tree.leaves(state))):
        return None

    def step(inputs: Inputs) -> PyTree:
        state = inputs.fixed.replace(step=inputs.number, **inputs.state)
        batch = core.at_step(state, inputs.row)
        outputs = core.predict(state, batch.x) if trainer.outputs else None
        return learned_of(core.learn(state, batch)[0]), outputs

    real = np.dtype("f8" if trainer.x64 else "f4")
    loops = {}
    for structure, items in {jax.tree.structure(items): items for items in taught}.items():
        row = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype), items)
        like = Inputs(_constant_part(state), learned_of(state), row)
        with jax.enable_x64(trainer.x64):
            traced, (_, outputs) = jax.make_jaxpr(step, return_shape=True)(like)
        try:
            loops[structure] = Loop(like, traced, real)
        except UntranslatableError:
            return None
    return Kernel(loops, learned_of(state), outputs, real)


@dataclass(frozen=True, eq=False)
class Kernel:
    """It trains in C, and hands what it has at each stop to JAX to measure.

    Attributes:
      loops: by the structure of the items, since only some phases may have a mask.
      learned, outputs: the shapes of what one network learns, and of any outputs on one trial.
    """

    loops: Mapping[object, Loop]
    learned: PyTree
    outputs: PyTree
    real: np.dtype

    @property
    def name(self) -> str:
        return f"compiled ({kernels.instruction_sets()[0]})"

    def sizes(self, networks: int, values: int) -> tuple[int, int]:
        """A chunk size that fills whole vectors, and how many records a call may make, if measuring
        a network takes so many values."""
        most = max(min(_KEPT_VALUES // (8 * values), 128) // LANES, 1)
        size = min(LANES * engine.even_chunk(math.ceil(networks / LANES), most), networks)
        return size, max(_KEPT_VALUES // (size * values), 1)

    def __call__(
        self, trainer: Trainer, trainees: Trainee, shared: Shared, size: int
    ) -> ChunkInTraining:
        count = len(trainees.state.key)
        lanes = LANES * math.ceil(count / LANES)

        def by_lane(tree: PyTree) -> np.ndarray:
            return pad_cells(online.packed(tree, count, self.real), lanes).T[None].copy()

        fixed = by_lane(_constant_part(trainees.state))
        state = by_lane(learned_of(trainees.state))
        # The kernel sees one table, which holds each network's own items in turn.
        length = len(shared.items.x)
        tasks = 1 if trainees.items is None else count
        tables = Tables(online.packed(trainees.items or shared.items, tasks * length, self.real))
        loop = self.loops[jax.tree.structure(shared.items)]
        program = _measure_program(trainer)

        def advance(rows: Any, schedule: Schedule) -> Advanced:
            rows = rows[..., 0] if tasks == 1 else rows[..., 0] + length * np.arange(count)[:, None]
            rows = (pad_cells(rows, lanes).T if rows.ndim == 2 else rows)[None]
            kept = np.zeros((trainer.max_records, state.shape[1], count), state.dtype)
            answers = []
            stops = np.asarray(schedule.stops)
            for i in range(schedule.reached):
                between = rows[:, stops[i] - stops[0] : stops[i + 1] - stops[0]]
                answers.append(
                    loop(fixed, state, tables, between, stops[i], report=trainer.outputs)
                )
                kept[i] = state[0, :, :count]
            records = outputs = None
            if schedule.due.any():
                at_stops = online.unpacked(kept.transpose(2, 0, 1), self.learned)
                records = program((trainees, at_stops), (shared, schedule), size)
            if trainer.outputs:
                words = np.hstack(answers)[0, ..., :count]  # type: ignore[arg-type]
                outputs = online.unpacked(words.transpose(2, 0, 1), self.outputs)
            return Advanced(records, outputs)

        def finish() -> State:
            return trainees.state.replace(**online.unpacked(state[0, :, :count].T, self.learned))

        return ChunkInTraining(advance, finish)


@functools.lru_cache(maxsize=64)
def _measure_program(trainer: Trainer) -> Program:
    def measure(network: tuple[Trainee, PyTree], common: tuple[Shared, Schedule]) -> PyTree:
        trainee, at_stops = network
        shared, schedule = common

        def at_stop(_: None, i: Array) -> tuple[None, PyTree]:
            learned = jax.tree.map(lambda x: x[i], at_stops)
            state = trainee.state.replace(step=schedule.stops[i + 1], **learned)
            moment = trainer.moment(trainee._replace(state=state), shared)
            return None, trainer.measure(moment, schedule.due[:, i])

        return scan_first(at_stop, None, jnp.asarray(schedule.reached), trainer.max_records)[1]

    return Program(measure, trainer.x64)
