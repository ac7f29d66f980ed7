"""The compiled loop that takes a chunk of the core's states through their steps, and measures."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from featjax.base import devices
from featjax.families.interface import Batch, Rule
from featjax.models import traced
from featjax.sweeps import engine, loops, programs, worker
from featjax.sweeps.engine import Arrays
from featjax.sweeps.programs import Program
from featjax.training import core, optimizers
from featjax.training.core import State
from featjax.training.optimizers import Optimizer

Records = dict[str, Array]
Steps = Sequence[int] | np.ndarray

# The fields of a state that training changes, besides its step.
LEARNED = "params", "collections", "rule_state", "optimizer_state"
# Limits on one call of the compiled loop, for which Ctrl-C must wait.
_TRIALS = 2**16
_STEPS = 2**11
_SECONDS = 0.4
# On a CPU, `vmap` pays while all of a chunk's weights and activities stay in a core's cache.
_CACHED_VALUES = 2**18


class Untrained(flax.struct.PyTreeNode):
    """What `core.start` needs of each network. Every array has a leading axis of networks.

    Attributes:
      key: its two words.
      learning_rate: for an optimiser that is a function of it.
      items: its own training set, if it does not use the one that is shared.
    """

    model: nn.Module = flax.struct.field(False)
    variables: PyTree
    rule: Rule
    key: Array
    learning_rate: Array | np.ndarray | None = None
    items: Batch | None = None


class Trainee(NamedTuple):
    """A network's state, and what else is particular to it.

    Attributes:
      items: its own training set, if it does not use the one that is shared.
      first_params: as they were before training, if a measure needs them.
      kernel_inputs: if it has its own training set, and a measure needs them.
    """

    state: State
    items: Batch | None = None
    first_params: PyTree = None
    kernel_inputs: Array | np.ndarray | None = None

    def with_model(self, model: nn.Module) -> "Trainee":
        return self._replace(state=core.with_model(self.state, model))


class Shared(NamedTuple):
    """The training items, unless each network has its own, and what else the measures need."""

    items: Batch
    extras: PyTree = None


class Moment(NamedTuple):
    """What a measure is shown.

    Attributes:
      items: all of the training set, with the key and the number of the next step.
    """

    state: State
    items: Batch
    extras: PyTree
    first_params: PyTree = None


class Schedule(NamedTuple):
    """The work of one compiled call.

    Attributes:
      stops: the step at which it starts, and each later one at which it may measure.
      due: (measure, stop): whether that measure is taken there.
      reached: how many of the stops it reaches. The others are padding.
    """

    stops: Array | np.ndarray
    due: Array | np.ndarray
    reached: Array | np.int32


class Advanced(NamedTuple):
    """What one call gives.

    Attributes:
      records: of each measure, as (network, stop, ...). None if no measure was due.
      outputs: as (network, step, row, ...), if they are kept.
    """

    records: list[Records] | None
    outputs: np.ndarray | None


class ChunkInTraining(NamedTuple):
    """A chunk of networks, held by a back end.

    Attributes:
      advance: takes the rows of each step's batch, and a schedule.
      finish: gives the states as they now are.
    """

    advance: Callable[[np.ndarray | None, Schedule], Advanced]
    finish: Callable[[], State]


class ChunkBackend(Protocol):
    """Another way than JAX's to advance a chunk, for the networks that it suits."""

    def __call__(
        self, trainer: "Trainer", trainees: Trainee, shared: Shared, size: int
    ) -> ChunkInTraining: ...


def size_of(*trees: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(trees))


def largest_chunk(values: float, buffered: float = 0) -> int:
    """How many networks to train at once, if one has so many parameters and activities, and a call
    sets aside room for so many `buffered` values."""
    if not devices.on_cpu():
        return engine.largest_chunk(64 * values + 16 * buffered)
    return int(np.clip(_CACHED_VALUES // values, 1, engine.largest_chunk(64 * values)))


@dataclass(frozen=True)
class Trainer:
    """The choices that shape the compiled loop. Equal ones share it.

    Attributes:
      measures: each is a function of a `Moment`, and is taken at its own steps.
      batch_size: None for the full batch.
      max_records: how many records one compiled call may make. Their memory is set aside in
        advance.
      outputs: whether to keep the output on each trial, from before its update.
      block: the steps that an accelerator makes without waiting, from `loops.block_length`.
      digest: of what any code of the user's computes, from `tracing`.
      traces_numbers: whether a model's numbers, such as an MLP's slope, are arguments of the
        programs. All their values then share those. Layers hold the numbers, and a user's code may
        hand them to `jit`, where a traced one must not go.
    """

    optimizer: optimizers.Given
    measures: tuple[Callable[[Moment], Records], ...]
    batch_size: int | None = None
    x64: bool = False
    max_records: int = 128
    outputs: bool = False
    backend: ChunkBackend | None = field(default=None, compare=False)
    block: int | None = None
    digest: str = ""
    traces_numbers: bool = False

    def start(self, networks: Untrained, items: Batch, size: int) -> State:
        """The first states of a chunk of up to `size`."""
        model, numbers = self._numbers_apart(networks.model)
        states = _start_program(self)(networks.replace(model=model), (items, numbers), size)
        return core.with_model(states, networks.model) if numbers else states

    def _numbers_apart(self, model: nn.Module) -> tuple[nn.Module, dict[str, np.ndarray]]:
        stand_in, numbers = traced.numbers_apart(model) if self.traces_numbers else (model, {})
        real = np.float64 if self.x64 else np.float32
        return stand_in, {name: np.array(number, real) for name, number in numbers.items()}

    def _start_with_numbers(self, network: Untrained, common: tuple[Batch, PyTree]) -> State:
        items, numbers = common
        model = traced.with_numbers(network.model, numbers)
        state = self.start_one(network.replace(model=model), items)
        return core.with_model(state, network.model) if numbers else state

    def start_one(self, network: Untrained, items: Batch) -> State:
        optimizer = Optimizer(self.optimizer, network.learning_rate)
        batch = self.first_batch(network.items or items)
        return core.start(
            network.model, network.variables, network.rule, optimizer, network.key, batch
        )

    def first_batch(self, items: Batch) -> Batch:
        return items.take(np.arange(self.batch_size) % len(items.x)) if self.batch_size else items

    def train(
        self,
        trainees: Trainee,
        shared: Shared,
        size: int,
        steps: range,
        times: Sequence[Steps],
        batches: Callable[[int], np.ndarray] | None = None,
    ) -> tuple[State, list[list[Arrays]], list[np.ndarray]]:
        """Takes a chunk of up to `size` through these steps. `batches(n)` gives the next n's rows.

        It returns the states; each measure at its `times`, in pieces of (network, step, ...); and
        any outputs, in pieces of (network, trial, output).
        """
        chunk = (self.backend or Trainer._in_jax)(self, trainees, shared, size)
        stops_left = np.unique(np.concatenate([*times, [steps.stop]])).astype(int)
        longest = self._longest_call(shared.items)

        def whole_blocks(steps: float) -> int:
            """A call that ended within a block would pay for all of it."""
            block = self.block or 1
            return min(math.ceil(max(steps, 8) / block) * block, longest)

        done = steps.start
        stretch = longest if self.backend else whole_blocks(0)
        records = [list[Arrays]() for _ in times]
        outputs = []
        while len(stops_left):
            worker.check()
            end = min(done + stretch, stops_left[: self.max_records][-1])
            reached, stops_left = np.split(stops_left, [np.searchsorted(stops_left, end, "right")])
            schedule = self._schedule(done, reached, end, times)
            rows = batches(end - done) if batches else None
            began = time.perf_counter()
            progress = chunk.advance(rows, schedule)
            # Where a call ends changes no result, so its length can follow the clock.
            steps_a_second = max(end - done, 1) / (time.perf_counter() - began)
            stretch = whole_blocks(_SECONDS * steps_a_second)
            for pieces, new, due in zip(
                records, progress.records or (), schedule.due, strict=False
            ):
                if due.any():
                    pieces.append({name: np.asarray(x)[:, due] for name, x in new.items()})
            if progress.outputs is not None:
                trials = np.array(progress.outputs[:, : end - done])
                outputs.append(trials.reshape(len(trials), -1, math.prod(trials.shape[3:])))
            done = end
        states = chunk.finish()
        return states.replace(step=np.full_like(states.step, steps.stop)), records, outputs

    def _schedule(
        self, start: int, reached: np.ndarray, end: int, times: Sequence[Steps]
    ) -> Schedule:
        slots = self.max_records
        stops = np.array([start, *reached, *[end] * (slots - len(reached))], np.int32)
        due = np.array([np.isin(stops[1:], steps) for steps in times], bool).reshape(-1, slots)
        due[:, len(reached) :] = False
        return Schedule(stops, due, np.int32(min(len(reached) + 1, slots)))

    def _longest_call(self, items: Batch) -> int:
        """The most steps in one call."""
        if self.batch_size is None and not self.outputs:
            return 2**30
        return int(np.clip(_TRIALS // (self.batch_size or len(items.x)), 1, _STEPS))

    def buffered(self, items: Batch, record_values: int = 0) -> int:
        """The values that a call sets aside for one network's records, batches and outputs."""
        trials = self._longest_call(items) * (self.batch_size or len(items.x))
        values_a_trial = bool(self.batch_size) + self.outputs * items.y[0].size
        return self.max_records * record_values + trials * values_a_trial

    def moment(self, trainee: Trainee, shared: Shared) -> Moment:
        items = core.at_step(trainee.state, trainee.items or shared.items)
        extras = shared.extras
        if trainee.kernel_inputs is not None:
            extras = extras._replace(kernel_inputs=trainee.kernel_inputs)
        return Moment(trainee.state, items, extras, trainee.first_params)

    def measure(self, moment: Moment, due: PyTree) -> list[Records]:
        """Each measure, or zeros where it is not due."""

        def taken(measure: Callable[[Moment], Records], due: Array) -> Records:
            take = functools.partial(measure, moment)
            return lax.cond(due, take, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(take)))

        with core.evaluating(moment.state):
            return list(map(taken, self.measures, due))

    def advance(
        self,
        network: tuple[Trainee, Array | None],
        common: tuple[Shared, Schedule, Array | None, PyTree],
    ) -> tuple[dict[str, PyTree], list[Records], Array | None]:
        """Takes one network through a schedule. It gives what was learned, the records and any
        outputs. The rows of each step's batch come with the network, or are common to all, as
        the model's numbers are."""
        trainee, own_rows = network
        shared, schedule, common_rows, numbers = common
        stand_in = trainee.state.model
        trainee = trainee.with_model(traced.with_numbers(stand_in, numbers))
        rows = common_rows if own_rows is None else own_rows
        items = trainee.items or shared.items
        stops = schedule.stops

        # The loop carries only what is learned. The step is then one number for a whole chunk.
        def state_at(number: Array, learned: dict[str, PyTree]) -> State:
            return trainee.state.replace(step=number, **learned)

        def one_step(number: Array, carry: PyTree, active: Array | bool) -> PyTree:
            learned, outputs = carry
            state = state_at(number, learned)
            batch = core.at_step(state, items)
            if rows is not None:
                batch = batch.take(rows[number - stops[0]])
            if self.outputs:  # What an idle step writes is overwritten, or lies past the end.
                answers = core.predict(state, batch.x)
                outputs = lax.dynamic_update_index_in_dim(outputs, answers, number - stops[0], 0)
            after, *_ = core.learn(state, batch)
            return loops.select(active, learned_of(after), learned), outputs

        def at_stop(carry: PyTree, i: Array, arrived: Array | bool) -> list[Records]:
            now = trainee._replace(state=state_at(stops[i + 1], carry[0]))
            return self.measure(self.moment(now, shared), schedule.due[:, i] & arrived)

        longest = self._longest_call(items)
        outputs = None
        if self.outputs:
            like = jax.eval_shape(lambda: core.predict(trainee.state, self.first_batch(items).x))
            outputs = jnp.zeros((longest + 1, *like.shape), like.dtype)
        first = learned_of(trainee.state), outputs
        block = self.block and min(self.block, longest)
        (learned, outputs), records = loops.through_stops(
            one_step, first, jnp.asarray(stops), schedule.reached, block, at_stop
        )
        after = core.with_model(trainee.state.replace(**learned), stand_in)
        return learned_of(after), records, outputs

    def _in_jax(self, trainees: Trainee, shared: Shared, size: int) -> ChunkInTraining:
        """The networks and their data go to the devices once, and stay there between calls."""
        program = _advance_program(self)
        count = len(trainees.state.key)
        model, numbers = self._numbers_apart(trainees.state.model)
        sent = trainees.with_model(model)
        placed, (shared, numbers) = program.upload(sent, (shared, numbers), size)

        def advance(rows: np.ndarray | None, schedule: Schedule) -> Advanced:
            nonlocal placed
            if rows is not None:
                missing = self._longest_call(shared.items) - rows.shape[-2]
                rows = np.pad(rows, [(0, 0)] * (rows.ndim - 2) + [(0, missing), (0, 0)])
            by_network = rows is not None and rows.ndim == 3
            network = placed, rows if by_network else None
            common = shared, schedule, None if by_network else rows, numbers
            learned, records, outputs = program.run(network, common, size)
            placed = placed._replace(state=placed.state.replace(**learned))
            jax.block_until_ready(learned)  # The caller times this call.
            progress = Advanced(records if schedule.due.any() else None, outputs)
            return programs.download(progress, count)

        def finish() -> State:
            after = sent.state.replace(**programs.download(learned_of(placed.state), count))
            return core.with_model(after, trainees.state.model)

        return ChunkInTraining(advance, finish)


def learned_of(state: State) -> dict[str, PyTree]:
    return {name: getattr(state, name) for name in LEARNED}


@functools.lru_cache(maxsize=64)
def _start_program(trainer: Trainer) -> Program:
    return Program(trainer._start_with_numbers, trainer.x64, run_once=True)


@functools.lru_cache(maxsize=64)
def _advance_program(trainer: Trainer) -> Program:
    return Program(trainer.advance, trainer.x64)
