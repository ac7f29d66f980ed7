"""An image classifier's epoch: the core's step, fed uint8 images from the host.

An epoch depends on the last alone, so that training can resume from a checkpoint.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree

from featjax.base import devices
from featjax.families.backprop import backprop
from featjax.families.interface import SOFTMAX, Batch, Rule
from featjax.families.settling import first_items
from featjax.models import AlexNet, ResNet50, modes
from featjax.models.stack import is_stack
from featjax.models.traced import numbers_apart, with_numbers
from featjax.sweeps import programs, worker
from featjax.training import core, losses, store, suitability, tracing
from featjax.training.core import State
from featjax.training.initial import key_words
from featjax.training.network import Network, has_own_activities, normalise
from featjax.training.optimizers import Optimizer
from featjax.training.recipe import Recipe, optimizer_at

HISTORY = ("train_loss", "train_accuracy", "val_accuracy")
UNSETTLED = "unsettled"
_MOST_STEPS = 11


class ImageSet(NamedTuple):
    """uint8 images, and their class numbers."""

    images: np.ndarray
    labels: np.ndarray


class _Learner(NamedTuple):
    """What a state takes from a recipe."""

    rule: Rule
    optimizer: Optimizer
    key: jax.Array

    @classmethod
    def of(cls, recipe: Recipe) -> "_Learner":
        return cls(recipe.rule or backprop(), optimizer_at(recipe, 0), key_words([recipe.seed])[0])


def _start(model: nn.Module, learner: _Learner, variables: PyTree, x: jax.Array) -> State:
    rule = suitability.as_real(learner.rule, jnp.float32)
    model = suitability.model_for(rule, model)
    targets = jnp.zeros_like(jax.eval_shape(lambda: modes.apply(model, variables, x).outputs))
    batch = Batch(x, targets, SOFTMAX)
    return core.start(model, variables, rule, learner.optimizer, learner.key, batch)


@functools.partial(jax.jit, static_argnums=0)
def _shared_start(
    model: nn.Module, numbers: dict[str, float], learner: _Learner, variables: PyTree, x: jax.Array
) -> State:
    """One program for all of a model's numbers, a rule's, and seeds."""
    state = _start(with_numbers(model, numbers), learner, variables, x)
    return core.with_model(state, suitability.model_for(learner.rule, model))


def initial_state(model: nn.Module, variables: PyTree, recipe: Recipe, x: Any) -> State:
    """The state before the first step, in NumPy. `x` is a normalised batch, for a rule's `init`."""
    learner = _Learner.of(recipe)
    start = functools.partial(_start, model, learner)
    if not (recipe.rule or recipe.optimizer):
        # Adam's moments start at zero. Making those on a device would compile once for each shape.
        shapes = jax.eval_shape(start, variables, jax.ShapeDtypeStruct(x.shape, jnp.float32))
        state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        state = state.replace(optimizer=learner.optimizer, key=learner.key)
        return with_variables(state, copied(variables))
    x = np.asarray(x, np.float32)
    if not tracing.is_fixed((model, type(learner.rule), recipe.optimizer)):
        return copied(jax.jit(start)(variables, x))
    state = copied(_shared_start(*numbers_apart(model), learner, variables, x))
    return core.with_model(state, suitability.model_for(learner.rule, model))


def with_variables(state: State, variables: PyTree) -> State:
    return state.replace(params=variables["params"], collections=modes.collections_of(variables))


def copied(arrays: PyTree) -> PyTree:
    """Training updates its arrays in place."""
    return jax.tree.map(lambda x: x if programs.is_key(x) else np.array(x), arrays)


def _items(state: State, batch: ImageSet, statistics: PyTree) -> Batch:
    x = normalise(jnp.asarray(batch.images), *statistics)
    logits = jax.eval_shape(lambda: core.predict(state, x))
    targets = losses.targets_like(logits, jnp.asarray(batch.labels))
    return core.at_step(state, Batch(x, targets, state.loss))


def train_step(
    state: State, batch: ImageSet, statistics: tuple[np.ndarray, ...]
) -> tuple[State, jax.Array]:
    """The next state; and the batch's loss and accuracy, in training mode."""
    items = _items(state, batch, statistics)

    # Stored models were trained with this stream of dropout. An AlexNet has it under every rule.
    def dropout_key(layer: str) -> jax.Array:
        return jax.random.fold_in(core.typed_key(state.key), state.step)

    one_key = isinstance(state.model, AlexNet) or not is_stack(state.model)
    key_of = dropout_key if one_key else None
    after, _, logits = core.learn(state, items, key_of)
    if has_own_activities(state.rule):
        with core.training(state, items, key_of):
            logits = state.rule.activities(state.layers, items.x, state.loss)[-1]
    return after, jnp.stack([items.loss(logits), (logits.argmax(axis=1) == batch.labels).mean()])


def _rules_scores(state: State, batch: ImageSet, statistics: PyTree) -> list[jax.Array]:
    """How far the rule is from settling, if it says."""
    items = first_items(_items(state, batch, statistics))
    with core.evaluating(state):
        measured = state.rule.measures(state.layers, state.rule_state, items)
    return [jnp.max(measured[UNSETTLED])] if UNSETTLED in measured else []


class Program(NamedTuple):
    """What training computes.

    Attributes:
      model: as the rule trains it. Programs with equal keys are compiled once.
      digest: of a step, if that involves a rule of the user's or another optimiser.
      scores: the names of what is recorded after each epoch.
    """

    model: tracing.Static[nn.Module]
    digest: str = ""
    scores: tuple[str, ...] = HISTORY


@tracing.cached_if_fixed
def output_and_variables(model: nn.Module, shape: tuple[int, ...]) -> tuple[Any, PyTree]:
    """The shapes of a model's logits for one image of this `shape`, and of its variables."""
    image = jax.ShapeDtypeStruct((1, *shape), jnp.float32)
    start = functools.partial(modes.initialise, model.init_with_output, model)
    result, variables = jax.eval_shape(start, jax.random.key(0), image)
    return modes.split_result(result)[0], variables


@tracing.cached_if_fixed
def program_of(model: nn.Module, recipe: Recipe, shape: tuple[int, ...]) -> Program:
    """Refuses a rule or an optimiser that cannot train this model, on images of this `shape`."""
    if not (recipe.rule or recipe.optimizer):
        return Program(tracing.static(model, lambda: store.computation(model, shape)))

    def first_step(variables: PyTree, batch: ImageSet) -> PyTree:
        statistics = np.zeros(1, np.float32), np.ones(1, np.float32)
        x = normalise(jnp.asarray(batch.images), *statistics)
        state = _start(model, _Learner.of(recipe), variables, x)
        after, scores = train_step(state, batch, statistics)
        return after, scores, _rules_scores(after, batch, statistics)

    images: Any = jax.ShapeDtypeStruct((2, *shape), np.uint8)
    batch = ImageSet(images, np.zeros(2, np.int32))
    _, variables = output_and_variables(model, shape)
    (state, _, settles), digest = tracing.shapes_and_digest(first_step, variables, batch)
    is_ours = tracing.is_fixed(type(state.rule)) and recipe.optimizer is None
    # A state's rule and optimiser are known to `jit` by their identity, which an edit may keep.
    static = tracing.static(state.model, lambda: digest, type(state.rule), recipe.optimizer)
    return Program(static, "" if is_ours else digest, HISTORY + (UNSETTLED,) * len(settles))


@programs.tuned_jit(static_argnums=0, donate_argnums=1)
def _scanned_steps(
    model: tracing.Static[nn.Module],
    state: State,
    stack: ImageSet,
    statistics: PyTree,
    numbers: dict[str, float],
) -> tuple[State, jax.Array]:
    def one_step(state: State, batch: ImageSet) -> tuple[State, jax.Array]:
        state = core.with_model(state, with_numbers(model.code, numbers))
        state, scores = train_step(state, batch, statistics)
        return core.with_model(state, model.code), scores

    state = state.replace(model=model.code)
    state, scores = lax.scan(one_step, state, stack, unroll=len(stack.labels) == 1)
    return state.replace(model=None), scores


@programs.tuned_jit(static_argnums=0)
def _compiled_rules_scores(
    model: tracing.Static[nn.Module],
    state: State,
    batch: ImageSet,
    statistics: PyTree,
    numbers: dict[str, float],
) -> list[jax.Array]:
    state = state.replace(model=model.code)
    state = core.with_model(state, with_numbers(model.code, numbers))
    return _rules_scores(state, batch, statistics)


def _without_model(
    model: tracing.Static[nn.Module], state: State
) -> tuple[tracing.Static[nn.Module], State, dict[str, float]]:
    """A program is known by what the model computes, and not by the model in the state."""
    stand_in, numbers = tracing.without_numbers(model)
    state = core.with_model(state, stand_in.code) if numbers else state
    return stand_in, state.replace(model=None), numbers


def train_steps(
    model: tracing.Static[nn.Module], state: State, stack: ImageSet, statistics: PyTree
) -> tuple[State, jax.Array]:
    """Makes a `train_step` for each of a stack of batches. It updates the state's arrays in
    place."""
    stand_in, bare, numbers = _without_model(model, state)
    after, scores = _scanned_steps(stand_in, bare, stack, statistics, numbers)
    after = after.replace(model=stand_in.code if numbers else state.model)
    return core.with_model(after, state.model), scores


def _steps_at_once(model: nn.Module, count: int) -> int:
    """Several steps share one transfer, and one allocation of their working memory."""
    if devices.on_cpu() and not isinstance(model, AlexNet | ResNet50):
        return 1  # On a CPU, XLA's own convolution is ten times slower inside a loop.
    return max(n for n in range(1, _MOST_STEPS + 1) if count % n == 0)


def batch_rows(images: int, recipe: Recipe, epoch: int) -> np.ndarray:
    """An epoch's rows, as (step, row).

    The last batch is filled from the first, so that one program serves all.
    """
    order = np.random.default_rng([recipe.seed, epoch]).permutation(images)
    size = min(recipe.batch_size, images)
    return np.resize(order, (-(-images // size), size))


def run_epoch(
    program: Program,
    state: State,
    train: ImageSet,
    val: ImageSet,
    statistics: tuple[np.ndarray, ...],
    recipe: Recipe,
    epoch: int,
) -> tuple[State, list[float]]:
    """The next state, and the program's `scores`. `epoch` counts from 0."""
    model = program.model
    order = batch_rows(len(train.labels), recipe, epoch)
    state = state.replace(optimizer=optimizer_at(recipe, epoch), step=np.int32(epoch * len(order)))
    by_call = []
    for part in np.arange(len(order)).reshape(-1, _steps_at_once(model.code, len(order))):
        stack = ImageSet(train.images[order[part]], train.labels[order[part]])
        with jax.default_matmul_precision(recipe.precision):
            state, by_step = train_steps(model, state, stack, statistics)
        by_call.append(by_step)
        jax.block_until_ready(by_call[-2:-1])  # The host stays one call ahead, and can be stopped.
        worker.check()
    network = Network(model.code, state.variables, statistics[0], statistics[1], rule=recipe.rule)
    logits = network.logits(val.images)
    accuracy = (logits.argmax(axis=1) == val.labels).mean() if np.isfinite(logits).all() else np.nan
    scores = [*np.concatenate(by_call).mean(axis=0).tolist(), float(accuracy)]
    if UNSETTLED in program.scores:
        batch = ImageSet(train.images[order[0]], train.labels[order[0]])
        stand_in, bare, numbers = _without_model(model, state)
        scores += map(float, _compiled_rules_scores(stand_in, bare, batch, statistics, numbers))
    return state, scores
