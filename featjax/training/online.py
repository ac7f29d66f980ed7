"""Online SGD in the C kernel: which networks it can train, and the call of it."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.extend.core import Literal
from jaxtyping import PyTree

from featjax import kernels
from featjax.base import devices, machine
from featjax.families.backprop import Backprop
from featjax.families.contrastive_hebbian import ContrastiveHebbian
from featjax.families.interface import SIGMOID, SOFTMAX, SQUARED_ERROR, Batch, identity
from featjax.families.random_feedback import DirectFeedback, RandomFeedback
from featjax.models import stack
from featjax.models.stack import Layers, LeakyRectifier, layers_of
from featjax.sweeps import engine
from featjax.sweeps.loops import scan_first
from featjax.sweeps.programs import Program
from featjax.training.core import State
from featjax.training.optimizers import Optimizer
from featjax.training.trainer import (
    Advanced,
    ChunkInTraining,
    Schedule,
    Shared,
    Trainee,
    Trainer,
    size_of,
)

_LINKS = identity, jax.nn.sigmoid, jax.nn.softmax
_LINEAR, _RECTIFIER, _TANH, _LEAKY = range(4)
_PARAMETERS = (0, "kernel"), (0, "bias"), (1, "kernel"), (1, "bias")
# A vector of networks must stay in a core's second cache. JAX is as fast on larger ones.
_MOST_BYTES = 2**19
# The weights and outputs that one call hands back to be measured.
_KEPT_VALUES = 2**20


class _List(ctypes.Structure):
    """The struct `list` in `kernels/online.c`."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("length", "shared")),
        *((name, ctypes.c_void_p) for name in ("rows", "outputs")),
    )


class _Request(ctypes.Structure):
    """The struct `request` in `kernels/online.c`."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("inputs", "hidden", "outputs", "activation", "link")),
        *((name, ctypes.c_int64) for name in ("networks", "stops", "stop_slots")),
        ("negative_slope", ctypes.c_double),
        *((name, _List) for name in ("trials", "scored")),
        *((name, ctypes.c_void_p) for name in ("gaps", "due", "x", "y", "feedback", "rates")),
        *((name, ctypes.c_void_p) for name in ("gamma", "eta", "back")),
        *((name, ctypes.c_void_p * 4) for name in ("start", "kept")),
    )


def _activation(function: object) -> Mapping[str, float] | None:
    """The request's fields for a hidden layer's activation; None if the kernel lacks it."""
    if isinstance(function, LeakyRectifier):
        return {"activation": _LEAKY, "negative_slope": float(function.negative_slope)}
    known = (None, _LINEAR), (jax.nn.relu, _RECTIFIER), (jnp.tanh, _TANH)
    return next(({"activation": kind} for candidate, kind in known if function is candidate), None)


def _is_dense(layer: stack.Layer) -> bool:
    applied = layer.module
    if not isinstance(applied, stack.Applied):
        return applied is stack.affine
    if type(applied.module) is not nn.Dense or applied.before:
        return False
    starts = {name: getattr(applied.module, name) for name in ("kernel_init", "bias_init", "name")}
    return applied.module == nn.Dense(applied.module.features, applied.module.use_bias, **starts)


def _first_changes(optimizer: Optimizer, gradients: PyTree, params: PyTree) -> PyTree:
    def loss(params: PyTree) -> Array:
        raise TypeError("The kernel has no loss to give an optimiser.")

    return optimizer.update(gradients, optimizer.init(params), params, loss)


def is_sgd(optimizer: Optimizer, params: PyTree) -> bool:
    """Whether it keeps no state, and only multiplies each gradient by a constant.

    Optax's optimisers are closures, so this reads the operations that one performs.
    """
    try:
        traced = jax.make_jaxpr(functools.partial(_first_changes))(optimizer, params, params).jaxpr
    except TypeError:  # It needs the loss.
        return False
    inputs = traced.invars[len(jax.tree.leaves(optimizer)) :]
    # Whatever is computed from a gradient or a parameter may differ from one step to the next.
    varying = set(inputs)
    # Maps each traced value to the input that it scales, or to None if it is all zeros.
    scaled: dict[object, int | None] = {value: i for i, value in enumerate(inputs)}
    for step in traced.eqns:
        operation = step.primitive.name
        operands = step.invars
        variables = [x for x in operands if not isinstance(x, Literal)]
        if "callback" in operation or step.effects or varying.intersection(variables):
            varying.update(step.outvars)
        if operation == "broadcast_in_dim" and _is_zero(operands[0]):
            scaled[step.outvars[0]] = None
        elif operation == "mul":
            for array, factor in (operands, operands[::-1]):
                constant = isinstance(factor, Literal) or factor not in varying
                single = not getattr(factor.aval, "shape", ())
                if constant and single and array in variables and array in scaled:
                    scaled[step.outvars[0]] = scaled[array]
    if len(traced.outvars) != len(jax.tree.leaves(params)):  # It has a state.
        return False
    return all(
        not isinstance(change, Literal) and scaled.get(change, -1) in (i, None)
        for i, change in enumerate(traced.outvars)
    )


def _is_zero(operand: object) -> bool:
    return isinstance(operand, Literal) and not np.any(operand.val)


def _has_plain_error(items: Batch) -> bool:
    """Whether the loss is known to have the gradient ŷ − y on these targets.

    A user's loss may agree with a known one wherever it was tried, and differ elsewhere.
    """
    if items.objective != SOFTMAX:
        return items.objective in (SQUARED_ERROR, SIGMOID)
    totals = np.sum(items.y, axis=1)
    taught = totals if items.feedback is None else totals[items.feedback.any(axis=1)]
    return bool(np.all(np.abs(taught - 1) <= 4 * np.finfo(totals.dtype).eps))


def _rates(state: State, _: None) -> Array:
    """A network's rate for each of `_PARAMETERS`."""
    changes, _ = _first_changes(state.optimizer, optax.tree.ones_like(state.params), state.params)
    layers = layers_of(state.model, changes)
    return -jnp.array([jnp.ravel(layers[i].params.get(name, 0.0))[0] for i, name in _PARAMETERS])


def choose(
    trainer: Trainer, state: State, taught: Sequence[Batch], networks: int
) -> "Kernel | None":
    """The kernel, if it computes what JAX would, and is faster for so many networks.

    `taught` has the items of every phase and seed. Of the state, it needs only the shapes.
    """
    rule = state.rule
    layers = state.layers
    faster = devices.host_is_faster(networks, 6 * size_of(layers))
    if not (trainer.batch_size == 1 and faster and kernels.allowed()):
        return None
    plain = type(rule) in (Backprop, RandomFeedback, DirectFeedback)
    suits = (
        (plain or (type(rule) is ContrastiveHebbian and not rule.settles(layers)))
        and len(layers) == taught[0].x.ndim == 2
        and all(map(_is_dense, layers))
        and _activation(layers[0].activation) is not None
        and layers[1].activation is None
        and all(map(_has_plain_error, taught))
    )
    if not suits or not (sets := kernels.instruction_sets()):
        return None
    if size_of(layers) * kernels.VECTOR_BYTES[sets[0]] > _MOST_BYTES:
        return None
    with jax.enable_x64(trainer.x64):
        return Kernel(sets[0]) if is_sgd(state.optimizer, state.params) else None


@dataclass(frozen=True)
class Kernel:
    """A `Trainer`'s back end. It trains in C, and hands what it has at each stop to JAX to measure.

    Attributes:
      instructions: one of `kernels.instruction_sets()`.
    """

    instructions: str

    @property
    def name(self) -> str:
        return f"compiled ({self.instructions})"

    def sizes(self, networks: int, values: int) -> tuple[int, int]:
        """A chunk size that fills whole vectors, and how many records a call may make, if each
        record of a network has so many parameters and outputs."""
        lanes = kernels.VECTOR_BYTES[self.instructions] // 4
        most = max(min(_KEPT_VALUES // (8 * values), 128) // lanes, 1)
        size = min(lanes * engine.even_chunk(-(-networks // lanes), most), networks)
        return size, max(_KEPT_VALUES // (size * values), 1)

    def __call__(
        self, trainer: Trainer, trainees: Trainee, shared: Shared, size: int
    ) -> ChunkInTraining:
        rates_program, measure_program = _programs(trainer)
        rates = rates_program(trainees.state, None, size)
        train = functools.partial(self._train, trainer, trainees.state.layers, rates, shared)

        def advance(rows: Any, schedule: Schedule) -> Advanced:
            nonlocal trainees
            kept, scored, outputs = train(trainees, rows, schedule)
            records = None
            if schedule.due.any():
                records = measure_program((trainees, kept, scored), (shared, schedule), size)
            params = jax.tree.map(lambda x: x[:, schedule.reached - 1].copy(), kept)
            trainees = trainees._replace(state=trainees.state.replace(params=params))
            return Advanced(records, outputs)

        return ChunkInTraining(advance, lambda: trainees.state)

    def _train(
        self,
        trainer: Trainer,
        layers: Layers,
        rates: np.ndarray,
        shared: Shared,
        trainees: Trainee,
        rows: np.ndarray,
        schedule: Schedule,
    ) -> tuple[PyTree, np.ndarray, np.ndarray | None]:
        """The parameters, and the outputs on the training and then the validation items, as
        (network, stop, ...); and any trials' outputs as (network, step, 1, output)."""
        state = trainees.state
        rule = state.rule
        items = trainees.items or shared.items
        length, inputs = items.x.shape[-2:]
        outputs = items.y.shape[-1]
        real = items.x.dtype
        count = len(rates)
        slots = trainer.max_records
        # The kernel sees one table: each network's items, and then the validation sets.
        x = np.vstack([items.x.reshape(-1, inputs), *(val.x for val in shared.extras.val)])
        trials = rows[..., 0]
        listed = np.append(np.arange(length), np.arange(items.x.size // inputs, len(x)))
        if trainees.items is not None:
            first = length * np.arange(count)[:, None]
            trials = trials + first
            listed = listed + first * (listed < length)
        kept = jax.tree.map(
            lambda w: machine.aligned_array((count, slots, *w.shape[1:]), real), state.params
        )
        scored = machine.aligned_array((count, slots, listed.shape[-1], outputs), real)
        answers = np.empty((count, trials.shape[-1], 1, outputs), real) if trainer.outputs else None
        alive = []

        def pointer(array: PyTree, dtype: np.dtype | type = real) -> int | None:
            if array is None:
                return None
            alive.append(np.ascontiguousarray(array, dtype))
            return alive[-1].ctypes.data

        def pointers(params: PyTree) -> tuple[int | None, ...]:
            return tuple(pointer(params[layers[i].name].get(key)) for i, key in _PARAMETERS)

        def list_of(rows: np.ndarray, outputs: np.ndarray | None) -> _List:
            return _List(rows.shape[-1], rows.ndim == 1, pointer(rows, np.int32), pointer(outputs))

        back = None
        if type(rule) is RandomFeedback:
            back = state.rule_state[1].params["kernel"]
        elif type(rule) is DirectFeedback:
            back = state.rule_state[0].mT
        arrays = {"x": x, "y": items.y, "feedback": items.feedback, "rates": rates, "back": back}
        arrays |= {name: getattr(rule, name, None) for name in ("gamma", "eta")}
        request = _Request(
            inputs=inputs,
            hidden=layers[0].params["kernel"].shape[-1],
            outputs=outputs,
            link=_LINKS.index(items.objective.link),
            networks=count,
            stops=schedule.reached,
            stop_slots=slots,
            trials=list_of(trials, answers),
            scored=list_of(listed, scored),
            gaps=pointer(np.diff(schedule.stops), np.int32),
            due=pointer(schedule.due[:1].any(axis=0), np.int32),
            start=pointers(state.params),
            kept=pointers(kept),
            **{name: pointer(array) for name, array in arrays.items()},
            **_activation(layers[0].activation) or {},
        )
        entry = f"featjax_{self.instructions}_{'double' if trainer.x64 else 'float'}_online"
        if getattr(kernels.library(), entry)(ctypes.byref(request)):
            raise MemoryError("The online kernel ran out of memory.")
        return kept, scored, answers


@functools.lru_cache(maxsize=64)
def _programs(trainer: Trainer) -> tuple[Program, Program]:
    def measure(network: tuple[Trainee, PyTree, Array], common: tuple[Shared, Schedule]) -> PyTree:
        trainee, *at_stops = network
        shared, schedule = common
        ends = np.cumsum([len(items.x) for items in (shared.items, *shared.extras.val)])

        def at_stop(_: None, i: Array) -> tuple[None, PyTree]:
            params, outputs = jax.tree.map(lambda x: x[i], at_stops)
            state = trainee.state.replace(params=params, step=schedule.stops[i + 1])
            moment = trainer.moment(trainee._replace(state=state), shared)
            moment = moment._replace(known_outputs=jnp.split(outputs, ends[:-1]))
            return None, trainer.measure(moment, schedule.due[:, i])

        return scan_first(at_stop, None, jnp.asarray(schedule.reached), trainer.max_records)[1]

    return Program(_rates, trainer.x64, run_once=True), Program(measure, trainer.x64)
