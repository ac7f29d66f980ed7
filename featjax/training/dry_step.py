"""One step and one record, traced and not run. It finds every shape, and refuses what cannot be
trained before any long work."""

import functools
import hashlib
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from jaxtyping import PyTree

from featjax.families.interface import Rule
from featjax.models import bridge, stack
from featjax.training import core, losses, snapshots, suitability, tracing
from featjax.training.core import State
from featjax.training.examples import Examples, Reader
from featjax.training.measures import Extras, Recorder
from featjax.training.rule_grid import RuleGrid
from featjax.training.trainer import Records, Shared, Trainee, Trainer, Untrained


class Shapes(NamedTuple):
    """The shapes of one network's arrays.

    Attributes:
      records: of each of the trainer's measures.
      learned: of `snapshots.learned`.
      activities: of one batch, from the inputs to the outputs.
    """

    state: State
    records: list[Records]
    learned: Records
    activities: list[Array]


def shapes_and_digest(trainer: Trainer, network: Untrained, shared: Shared) -> tuple[Shapes, str]:
    """The digest is of what the step computes, if that involves any code of the user's."""
    recorders = [measure for measure in trainer.measures if isinstance(measure, Recorder)]
    code = network.model, type(network.rule), trainer.optimizer, shared.items.objective.function
    if tracing.is_fixed((*code, *recorders)):
        return _remembered.eval_shape(trainer, network, shared), ""
    return tracing.shapes_and_digest(functools.partial(_step, trainer), network, shared)


def _step(trainer: Trainer, network: Untrained, shared: Shared) -> PyTree:
    state = trainer.start_one(network, shared.items)
    batch = core.at_step(state, trainer.first_batch(shared.items))
    after, *_ = core.learn(state, batch)
    moment = trainer.moment(Trainee(state, first_params=state.params), shared)
    with core.evaluating(state):
        records = [measure(moment) for measure in trainer.measures]
        activities = stack.feedforward(state.layers, batch.x)
    return Shapes(after, records, snapshots.learned(state), activities)


_remembered = jax.jit(_step, static_argnums=0)


def check_rule(
    model: bridge.Model,
    batch: Examples,
    rule: Rule,
    loss: Callable[[Array, Array], Array] | None = None,
) -> str:
    """Refuses a rule by which `fit` could not train this model on such a batch. It trains nothing.

    It returns a digest of the rule's numbers and of what it computes, for a `Plan`. That changes
    with any edit that could change a result, in imported code too.
    """
    model = suitability.model_for(rule, bridge.as_linen(model))
    reader = Reader(model, np.dtype("float32"))
    reader.learn_classes([batch])
    items = reader.batch("batch", batch)
    items = items.replace(objective=losses.for_targets(loss, items.y))
    grid = RuleGrid(rule, {"learning_rate": 1.0}, [0], reader.real)
    step = jax.jit(functools.partial(_step, Trainer(optax.sgd, (Recorder(),))))
    traced = tracing.traced_digest(
        step, grid.first_network(reader.initial), Shared(items, Extras())
    )
    numbers = {name: np.asarray(values).tolist() for name, values in grid.axes.items()}
    return hashlib.sha256(f"{traced}{numbers}".encode()).hexdigest()
