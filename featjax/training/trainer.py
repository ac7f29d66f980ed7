"""The one training loop: a rule and an optimiser, on a chunk of networks at once."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jaxtyping import PyTree

from featjax.base import checks, devices
from featjax.base.checks import InputError
from featjax.families.interface import Batch, Rule, identity
from featjax.models import dropout
from featjax.models.stack import Layers, layers_of, parameters
from featjax.sweeps import engine, loops, programs, worker
from featjax.sweeps.engine import Arrays
from featjax.sweeps.programs import Program
from featjax.training import optimizers, tracing

Optimizer: TypeAlias = (
    optax.GradientTransformation | Callable[[Array], optax.GradientTransformation]
)
Records = dict[str, Array]
Steps = Sequence[int] | np.ndarray

# A call of the compiled loop has at most so many trials, steps that show some, and seconds. Ctrl-C
# waits for it.
_TRIALS, _STEPS, _SECONDS = 2**16, 2**11, 0.4
# On a CPU, `vmap` pays while all of a chunk's weights and activities stay in a core's cache.
_CACHED_VALUES = 2**18


class Trainee(NamedTuple):
    """A network in training. In a chunk, every array has a leading axis of networks.

    Attributes:
      seed: its two 32-bit halves.
      learning_rate: for an optimiser that is a function of it.
      items: its own training set, if it does not use the one that is shared.
      first_layers: as they were before training, if a measure needs them.
      known_outputs: on its training items and on each validation set, if a back end has them.
    """

    rule: Rule
    seed: Array
    layers: Layers
    learning_rate: Array | np.ndarray | None = None
    items: Batch | None = None
    rule_state: PyTree = ()
    optimizer_state: PyTree = ()
    first_layers: Layers | None = None
    known_outputs: list[Array] | None = None

    @property
    def key(self) -> Array:
        return _key(self.seed)

    def scored(self) -> "Trainee":
        """The same with the weights that predict, which an optimiser may not step from."""
        return self._replace(layers=optimizers.scored_layers(self.layers, self.optimizer_state))


def seed_halves(seeds: Sequence[int] | np.ndarray) -> PyTree:
    return np.array(seeds, ">u8").view(">u4").reshape(-1, 2).astype(np.uint32)


def _key(seed: Array) -> Array:
    """`jax.random.key(seed)`, for any seed of 64 bits."""
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


def size_of(*trees: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(trees))


def count_leaves(tree: PyTree) -> int:
    return len(jax.tree.leaves(tree))


def largest_chunk(values: float, buffered: float = 0) -> int:
    """How many networks to train at once, if one has so many parameters and activities, and a call
    sets aside room for so many `buffered` values."""
    if not devices.on_cpu():
        return engine.largest_chunk(64 * values + 16 * buffered)
    return int(np.clip(_CACHED_VALUES // values, 1, engine.largest_chunk(64 * values)))


def with_own_answers(learner: Trainee, batch: Batch) -> Batch:
    """The batch as a rule sees it, with the network's answer in place of each masked target."""
    if batch.feedback is None:
        return batch
    outputs = learner.rule.activities(learner.layers, batch.x, batch.objective)[-1]
    answers = (batch.objective.link or identity)(outputs)
    return batch.replace(y=jnp.where(batch.feedback, batch.y, answers))


def step(learner: Trainee, optimizer: Optimizer, batch: Batch) -> tuple[Trainee, Layers]:
    """The learner after one update, and what its rule gave the optimiser."""
    rule, layers = learner.rule, learner.layers
    masks = None if batch.key is None else jax.random.fold_in(batch.key, 2**31 - 1)

    def loss(params: PyTree) -> Array:
        own = [layer.replace(params=params[layer.name]) for layer in layers]
        return batch.loss(rule.activities(own, batch.x, batch.objective)[-1])

    with dropout.training(masks):
        batch = with_own_answers(learner, batch)
        gradients, state = rule.update(layers, learner.rule_state, batch)
        if jax.tree.map(np.shape, list(gradients)) != jax.tree.map(np.shape, layers):
            raise InputError("The rule's update must give a list with the shapes of the layers.")
        update, params = _optimizer_of(optimizer, learner).update, parameters(layers)
        arguments = parameters(gradients), learner.optimizer_state, params
        try:
            changes, moments = update(*arguments)
        except TypeError:  # A line search, or Polyak's step, needs the loss itself.
            changes, moments = update(
                *arguments, value=loss(params), grad=arguments[0], value_fn=loss
            )
    updates = [layer.replace(params=changes[layer.name]) for layer in layers]
    layers, state = rule.apply(layers, state, batch, updates)
    state, moments = jax.tree.map(jnp.asarray, (state, moments))
    return learner._replace(layers=layers, rule_state=state, optimizer_state=moments), gradients


def last_layer_only(
    kind: Callable[..., optax.GradientTransformation],
) -> Callable[..., optax.GradientTransformation]:
    """An optimiser such as `optax.sgd`, changed to leave a stack's hidden layers as they are."""
    checks.instance("kind", kind, Callable, "a function of the rate, such as optax.sgd")
    return _last_layer_only(kind)


@functools.cache  # So that every call shares one compiled program.
def _last_layer_only(
    kind: Callable[..., optax.GradientTransformation],
) -> Callable[..., optax.GradientTransformation]:
    def hidden(params: dict[str, object]) -> dict[str, bool]:
        last = max(params, key=lambda name: (name == "output", len(name), name))
        return {name: name != last for name in params}

    def optimizer(rate: Array) -> optax.GradientTransformation:
        return optax.chain(kind(rate), optax.masked(optax.set_to_zero(), hidden))

    return optimizer


def _optimizer_of(optimizer: Optimizer, learner: Trainee) -> optax.GradientTransformation:
    return optimizer(jnp.asarray(learner.learning_rate)) if callable(optimizer) else optimizer


@dataclass(frozen=True)
class Initial:
    """A seed's layers, as `model.init(jax.random.key(seed), x)` draws them."""

    model: nn.Module

    def __call__(self, seed: Array, x: Array) -> Layers:
        params = dropout.call(self.model.init, self.model, _key(seed), x[:1]).get("params", {})
        return layers_of(self.model, jax.tree.map(lambda leaf: leaf.astype(x.dtype), params))


@tracing.cached_if_fixed
def initial(model: nn.Module, item: tuple[int, ...], dtype: np.dtype) -> Callable[..., Layers]:
    """A function from a chunk's seeds, an example and the chunk's size to its layers."""
    x64, draw = dtype == np.float64, Initial(model)
    example = seed_halves([0])[0], jax.ShapeDtypeStruct((1, *item), dtype)
    with jax.enable_x64(x64):
        traced = jax.make_jaxpr(functools.partial(draw))(*example)
        if not any(programs.operations(traced.jaxpr, "pure_callback")):
            code = tracing.static(draw, lambda: tracing.traced_digest(draw, *example))
            return _initial_program(code, x64)

    # The image models draw their weights in NumPy, which a compiled program would have to call.
    def on_host(seeds: np.ndarray, x: Array, size: int) -> Layers:
        with jax.enable_x64(x64):
            return jax.tree.map(lambda *each: np.stack(each), *(draw(seed, x) for seed in seeds))

    return on_host


@functools.lru_cache(maxsize=64)
def _initial_program(draw: tracing.Static[Initial], x64: bool) -> Program:
    return Program(draw.code, x64, run_once=True)


@tracing.cached_if_fixed
def layer_shapes(model: nn.Module, item: tuple[int, ...], dtype: np.dtype) -> Layers:
    with jax.enable_x64(dtype == np.float64):
        x = jax.ShapeDtypeStruct((1, *item), dtype)
        return jax.eval_shape(functools.partial(Initial(model)), seed_halves([0])[0], x)


class Shared(NamedTuple):
    """The training items, unless each network has its own, and what else the measures need."""

    items: Batch
    extras: PyTree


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
    """The result of one call: the networks, each measure as (network, stop, ...), and their
    outputs as (network, step, row, ...) if those are kept."""

    learners: Trainee
    records: list[Records]
    outputs: Array | None


Found = tuple[list[Records] | None, np.ndarray | None]


class ChunkInTraining(NamedTuple):
    """A chunk of networks, held by a back end.

    Attributes:
      advance: takes the rows of each step's batch and a schedule. It gives the records and the
        outputs of `Advanced`.
      finish: gives the networks as they now are.
    """

    advance: Callable[[np.ndarray | None, Schedule], Found]
    finish: Callable[[], Trainee]


class Backend(Protocol):
    """Another way than JAX's to advance a chunk, for the networks that it suits."""

    def __call__(
        self, training: "Trainer", learners: Trainee, shared: Shared, size: int
    ) -> ChunkInTraining: ...


@dataclass(frozen=True)
class Trainer:
    """The choices that shape the compiled loop. Equal ones share it.

    Attributes:
      measures: each is `measure(learner, all training items, extras)`, and has its own steps.
      batch_size: None for the full batch.
      max_records: how many records one compiled call may make. Their memory is set aside in
        advance.
      outputs: whether to keep the output on each trial, from before its update.
      block: the steps that an accelerator makes without waiting, from `loops.block_length`.
      digest: of what any code of the user's computes, from `tracing`.
    """

    optimizer: Optimizer
    measures: tuple[Callable[[Trainee, Batch, PyTree], Records], ...]
    batch_size: int | None = None
    x64: bool = False
    max_records: int = 128
    outputs: bool = False
    backend: Backend | None = None
    block: int | None = None
    digest: str = ""

    def first_batch(self, learner: Trainee, shared: Shared) -> Batch:
        items = learner.items or shared.items
        rows = np.arange(self.batch_size) % len(items.x) if self.batch_size else slice(None)
        return with_own_answers(
            learner, items.take(rows).replace(key=learner.key, step=jnp.int32(0))
        )

    def first_states(self, learner: Trainee, shared: Shared) -> tuple[PyTree, PyTree]:
        """Those of its rule and its optimiser."""
        optimizer = _optimizer_of(self.optimizer, learner)
        state = learner.rule.init(learner.layers, self.first_batch(learner, shared))
        optimizer_state = optimizer.init(parameters(learner.layers))
        optimizers.require_scorable(optimizer_state, learner.layers)
        return jax.tree.map(jnp.asarray, (state, optimizer_state))

    def start(self, learners: Trainee, shared: Shared, size: int) -> Trainee:
        """A chunk of up to `size`, with its first states."""
        rule_state, optimizer_state = _programs(self)[0](learners, shared, size)
        return learners._replace(rule_state=rule_state, optimizer_state=optimizer_state)

    def measure(
        self, learner: Trainee, shared: Shared, number: PyTree, due: PyTree
    ) -> list[Records]:
        """Each measure after so many steps, or zeros where it is not due."""
        items = _at_step(learner, shared, number)

        def taken(measure: Callable[..., Records], due: Array) -> Records:
            take = functools.partial(measure, learner, items, shared.extras)
            return lax.cond(due, take, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(take)))

        return list(map(taken, self.measures, due))

    def _longest(self, items: Batch) -> int:
        """The most steps in one call."""
        if self.batch_size is None and not self.outputs:
            return 2**30
        return int(np.clip(_TRIALS // (self.batch_size or len(items.x)), 1, _STEPS))

    def buffered(self, items: Batch, record_values: int = 0) -> int:
        """The values that a call sets aside for one network's records, batches and outputs."""
        trials = self._longest(items) * (self.batch_size or len(items.x))
        each = bool(self.batch_size) + self.outputs * items.y[0].size
        return self.max_records * record_values + trials * each

    def advance(
        self, network: tuple[Trainee, Array | None], common: tuple[Shared, Schedule, Array | None]
    ) -> Advanced:
        """One network through a schedule. The rows of each step's batch come with the network, or
        are common to all."""
        (learner, rows), (shared, schedule, common_rows) = network, common
        rows, stops = common_rows if rows is None else rows, schedule.stops
        fixed = learner._replace(layers=[], rule_state=(), optimizer_state=())

        def whole(state: PyTree) -> Trainee:
            return fixed._replace(layers=state[0], rule_state=state[1], optimizer_state=state[2])

        def answer(learner: Trainee, batch: Batch) -> Array:
            return learner.rule.activities(learner.scored().layers, batch.x, batch.objective)[-1]

        def one_step(number: Array, state: PyTree, active: Array | bool) -> PyTree:
            learner, outputs = whole(state), state[3]
            batch = _at_step(learner, shared, number)
            if rows is not None:
                batch = batch.take(rows[number - stops[0]])
            if self.outputs:  # What an idle step writes is overwritten, or lies past the end.
                found = answer(learner, batch)
                outputs = lax.dynamic_update_index_in_dim(outputs, found, number - stops[0], 0)
            learner = step(learner, self.optimizer, batch)[0]
            after = learner.layers, learner.rule_state, learner.optimizer_state
            return *loops.select(active, after, state[:3]), outputs

        def at_stop(state: PyTree, i: Array, arrived: Array | bool) -> list[Records]:
            return self.measure(whole(state), shared, stops[i + 1], schedule.due[:, i] & arrived)

        outputs = None
        if self.outputs:
            like = jax.eval_shape(answer, learner, self.first_batch(learner, shared))
            outputs = jnp.zeros((self._longest(shared.items) + 1, *like.shape), like.dtype)
        state = learner.layers, learner.rule_state, learner.optimizer_state, outputs
        block = self.block and min(self.block, self._longest(shared.items))
        state, found = loops.through_stops(
            one_step, state, jnp.asarray(stops), schedule.reached, block, at_stop
        )
        return Advanced(whole(state)._replace(items=None, first_layers=None), found, state[3])

    def _in_jax(self, learners: Trainee, shared: Shared, size: int) -> ChunkInTraining:
        """The networks and their data go to the devices once, and stay there between calls."""
        program, count = _programs(self)[1], len(learners.seed)
        kept = {"items": learners.items, "first_layers": learners.first_layers}
        placed, shared = program.upload(learners, shared, size)

        def advance(rows: np.ndarray | None, schedule: Schedule) -> Found:
            nonlocal placed
            if rows is not None:
                missing = self._longest(shared.items) - rows.shape[-2]
                rows = np.pad(rows, [(0, 0)] * (rows.ndim - 2) + [(0, missing), (0, 0)])
            own, common = (rows, None) if rows is not None and rows.ndim == 3 else (None, rows)
            after, records, outputs = program.run((placed, own), (shared, schedule, common), size)
            placed = after._replace(items=placed.items, first_layers=placed.first_layers)
            jax.block_until_ready(placed.layers)  # The caller times this call.
            return programs.download((records if schedule.due.any() else None, outputs), count)

        def finish() -> Trainee:
            learned = placed._replace(**dict.fromkeys(kept))
            return programs.download(learned, count)._replace(**kept)

        return ChunkInTraining(advance, finish)

    def train(
        self,
        learners: Trainee,
        shared: Shared,
        size: int,
        steps: range,
        times: Sequence[Steps],
        batches: Callable[[int], np.ndarray] | None = None,
    ) -> tuple[Trainee, list[list[Arrays]], list[np.ndarray]]:
        """Takes a chunk of up to `size` through these steps. `batches(n)` gives the next n's rows.

        It returns the networks; each measure at its `times`, in pieces of (network, step, ...); and
        any outputs, in pieces of (network, trial, output).
        """
        chunk = (self.backend or Trainer._in_jax)(self, learners, shared, size)
        left = np.unique(np.concatenate([*times, [steps.stop]])).astype(int)
        longest, most, done = self._longest(shared.items), self.max_records, steps.start

        def whole_blocks(steps: float) -> int:
            """A call that ended within a block would pay for all of it."""
            block = self.block or 1
            return min(math.ceil(max(steps, 8) / block) * block, longest)

        stretch = longest if self.backend else whole_blocks(0)
        records, outputs = [list[Arrays]() for _ in times], []
        while len(left):
            worker.check()
            end = min(done + stretch, left[:most][-1])
            reached, left = np.split(left, [np.searchsorted(left, end, "right")])
            stops = np.array([done, *reached, *[end] * (most - len(reached))], np.int32)
            due = np.array([np.isin(stops[1:], own) for own in times], bool).reshape(-1, most)
            due[:, len(reached) :] = False
            schedule = Schedule(stops, due, np.int32(min(len(reached) + 1, most)))
            rows, began = batches(end - done) if batches else None, time.perf_counter()
            found, answers = chunk.advance(rows, schedule)
            # Where a call ends changes no result, so its length can follow the clock.
            pace = max(end - done, 1) / (time.perf_counter() - began)
            stretch = whole_blocks(_SECONDS * pace)
            for pieces, each, kept in zip(records, found or (), due, strict=False):
                pieces += [{key: np.asarray(x)[:, kept] for key, x in each.items()}] * bool(
                    kept.any()
                )
            if answers is not None:
                count, width = len(answers), math.prod(answers.shape[3:])
                outputs.append(np.array(answers[:, : end - done]).reshape(count, -1, width))
            done = end
        return chunk.finish(), records, outputs


def _at_step(learner: Trainee, shared: Shared, number: Array) -> Batch:
    """All of its items, with the random key of this step."""
    noise = jax.random.fold_in(learner.key, 2**31 - 1)
    return (learner.items or shared.items).replace(
        key=jax.random.fold_in(noise, number), step=number
    )


@functools.lru_cache(maxsize=64)
def _programs(trainer: Trainer) -> tuple[Program, Program]:
    start = Program(trainer.first_states, trainer.x64, run_once=True)
    return start, Program(trainer.advance, trainer.x64)
