"""Measures of a network as it learns. Each is a function of its state, as a user's is."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, PyTree

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.families.backprop import gradient
from featjax.families.interface import Batch, identity
from featjax.models.stack import Layers, feedforward, layers_of
from featjax.training import core, optimizers
from featjax.training.core import State
from featjax.training.trainer import Moment, Records

Measure = Callable[..., Array]
# The activities that are held at once, while all items are scored.
_BLOCK_VALUES = 2**22


class ModeReaders(NamedTuple):
    """The matrices that read the modes' strengths from the outputs on the training items."""

    left: Float[np.ndarray, "item mode"]
    right: Float[np.ndarray, "output mode"]


class Extras(NamedTuple):
    """What the measures use besides the training items."""

    val: tuple[Batch, ...] = ()
    stimuli: Array | None = None
    kernel_inputs: Array | None = None
    modes: ModeReaders | None = None


class Update(NamedTuple):
    """The update that a state would make next.

    Attributes:
      after: the state that it would lead to.
      proposed: what the rule would give the optimiser.
      gradient: that of the feedforward network's loss.
    """

    after: State
    proposed: Layers
    gradient: Layers


def next_update(state: State, batch: Batch) -> Update:
    batch = core.at_step(state, batch.replace(objective=state.loss))
    after, proposed, _ = core.learn(state, batch)
    stepping = layers_of(state.model, optimizers.to_stepping(state.params, state.optimizer_state))
    # With the same dropout and batch statistics, or backprop would not have an angle of 0.
    with core.training(state, batch):
        return Update(after, proposed, gradient(stepping, batch))


def update_angle(state: State, batch: Batch, update: Update | None = None) -> Array:
    """The degrees, by layer, between what the rule gives the optimiser and the gradient."""
    update = update or next_update(state, batch)
    return jnp.array(list(map(_angle, update.proposed, update.gradient)))


def step_angle(state: State, batch: Batch, update: Update | None = None) -> Array:
    """The degrees, by layer, between the gradient and the whole step, with the optimiser and any
    Hebbian term."""
    update = update or next_update(state, batch)
    descent = optax.tree.sub(state.layers, update.after.layers)
    return jnp.array(list(map(_angle, descent, update.gradient)))


def target_alignment(state: State, batch: Batch, update: Update | None = None) -> Array:
    """The cosine between y − ŷ and the change that an update makes in ŷ."""
    update = update or next_update(state, batch)
    before = _answers(state, outputs_of(state, batch.x))
    after = _answers(state, outputs_of(update.after, batch.x))
    degrees = _angle(batch.masked(batch.y - before), batch.masked(after - before))
    return jnp.cos(jnp.radians(degrees))


def mode_strength(state: State, outputs: Array, modes: ModeReaders) -> Array:
    """The strength of each of the task's modes, in the linear map nearest to the network."""
    return jnp.sum(modes.left * jnp.dot(_answers(state, outputs), modes.right), axis=0)


def kernel_distance(state: State, first_params: PyTree, kernel_inputs: Array) -> Array:
    """1 − the cosine between the tangent kernel, J Jᵀ over (item, output), and the first one."""

    def unit_kernel(params: PyTree) -> Array:
        def jacobian(item: Array) -> PyTree:
            outputs = jax.jacrev(lambda layers: feedforward(layers, item[None])[-1].ravel())
            return outputs(layers_of(state.model, params))

        by_weight = jax.tree.leaves(jax.vmap(jacobian)(kernel_inputs))
        parts = [j.reshape(len(kernel_inputs) * j.shape[1], -1) for j in by_weight]
        # Tiny weights would vanish once they were squared twice.
        largest = jnp.max(jnp.array([jnp.abs(j).max() for j in parts]))
        kernel = sum((j / largest) @ (j / largest).T for j in parts)
        return kernel / jnp.linalg.norm(kernel)

    with core.evaluating(state):
        return jnp.sum((unit_kernel(first_params) - unit_kernel(state.params)) ** 2) / 2


def weight_norm(state: State) -> Array:
    """The norm of each layer's parameters."""
    squares = [sum(jnp.sum(x**2) for x in jax.tree.leaves(layer)) for layer in state.layers]
    return jnp.sqrt(jnp.array(squares))


MEASURES: Mapping[str, Measure] = MappingProxyType(
    {
        measure.__name__: measure
        for measure in (
            kernel_distance,
            mode_strength,
            step_angle,
            target_alignment,
            update_angle,
            weight_norm,
        )
    }
)
# The dimension of each of those that gives more than one number.
_DIMENSIONS: dict[Measure, str] = {
    mode_strength: "mode",
    step_angle: "layer",
    update_angle: "layer",
    weight_norm: "layer",
}
# The arguments that a measure may name after its state.
_ARGUMENTS = "items", "outputs", "batch", "update", "first_params", "kernel_inputs", "modes"


def _answers(state: State, outputs: Array) -> Array:
    return (state.loss.link or identity)(outputs)


def _angle(a: PyTree, b: PyTree) -> Float[Array, ""]:
    """The angle in degrees, exact even where it is small. NaN if either is zero."""

    def direction(tree: PyTree) -> Array:
        vector = ravel_pytree(tree)[0]
        vector /= jnp.abs(vector).max(initial=0)
        return vector / jnp.linalg.norm(vector)

    a = direction(a)
    b = direction(b)
    return jnp.degrees(2 * jnp.arctan2(jnp.linalg.norm(a - b), jnp.linalg.norm(a + b)))


def outputs_of(state: State, x: Array) -> Array:
    """Predicts a block of items at a time, if all of them would take too much memory."""
    with core.evaluating(state):
        units = sum(z.size for z in jax.eval_shape(lambda: feedforward(state.layers, x[:1])))
    if len(x) * units <= _BLOCK_VALUES:
        return core.predict(state, x)
    block = max(_BLOCK_VALUES // units, 1)
    return lax.map(lambda item: core.predict(state, item[None])[0], x, batch_size=block)


def _taught(items: Batch) -> np.ndarray:
    return np.ones(items.y.shape, bool) if items.feedback is None else np.asarray(items.feedback)


def kind_of(sets: Sequence[Batch]) -> str:
    """Gives "classes" for one-hot targets, "binary" for other 0s and 1s, and otherwise "real"."""
    y = np.concatenate([items.y for items in sets])
    taught = np.concatenate(list(map(_taught, sets)))
    if y.ndim != 2 or not np.isin(y, (0, 1)).all():
        return "real"
    choices = taught.sum(axis=1)
    if ((choices == 0) | ((choices > 1) & (y.sum(axis=1) == 1))).all():
        return "classes"
    return "binary" if sets[0].objective.link else "real"


def commonest_share(items: Batch, kind: str) -> float:
    """The accuracy of always answering the commonest class; or always 0, or always 1."""
    y = np.asarray(items.y, float)
    taught = _taught(items)
    if not taught.any():
        return np.nan
    if kind != "classes":
        return float(max(y[taught].mean(), 1 - y[taught].mean()))
    # Items that offer different choices each have their own commonest one.
    _, offers = np.unique(taught, axis=0, return_inverse=True)
    right = sum(y[offers.ravel() == i].sum(axis=0).max() for i in range(offers.max() + 1))
    return float(right / taught.any(axis=1).sum())


def scores(outputs: Array, items: Batch, kind: str) -> Records:
    """The loss, the error and, unless the targets' `kind` is "real", the accuracy."""
    loss = items.loss(outputs)
    y_hat = (items.objective.link or identity)(outputs)
    records = {"loss": loss, "error": jnp.sum(items.masked(items.y - y_hat) ** 2)}
    if kind == "real":
        return records
    counted = items.feedback
    if kind == "classes":
        offered = outputs if counted is None else jnp.where(counted, outputs, -jnp.inf)
        right = offered.argmax(axis=1) == items.y.argmax(axis=1)
        counted = None if counted is None else counted.any(axis=1)
    else:
        right = (outputs > (0.5 if items.objective.link is identity else 0)) == items.y
    accuracy = jnp.where(jnp.isfinite(loss), right.mean(where=counted), jnp.nan)
    return records | {"accuracy": accuracy}


def arguments_of(measure: Measure) -> list[str]:
    """The arguments that a measure asks for, besides the state."""
    others = list(inspect.signature(measure).parameters.values())[1:]
    # One with a default, as in `lambda state, batch=mine: ...`, is the user's own.
    asked = [x for x in others if x.default is x.empty or x.default is None]
    return [parameter.name for parameter in asked if parameter.name in _ARGUMENTS]


def checked(record: Any) -> tuple[dict[str, Measure], set[str]]:
    """Reads `fit`'s `record`.

    It gives the functions by name, and which of "hallmarks" and "outputs" were asked for.
    """
    measures: dict[str, Measure] = {"weight_norm": weight_norm}
    switches = set[str]()
    entries = [record] if isinstance(record, Mapping) else checks.several(record)
    for entry in entries:
        named = entry
        if not isinstance(entry, Mapping):
            named = {getattr(entry, "__name__", str(entry)): entry}
        for name, measure in named.items():
            if not callable(measure):
                choice = checks.choice("record", measure, [*MEASURES, "hallmarks", "outputs"])
                if choice not in MEASURES:
                    switches.add(choice)
                if choice == "outputs":
                    continue
                if choice == "hallmarks":  # They are read from the modes' strengths.
                    name = choice = "mode_strength"
                measure = MEASURES[choice]
            if not isinstance(name, str) or not name.replace(" ", "_").isidentifier():
                raise InputError(
                    f"A record cannot be named {name!r}. Name it with letters, digits, spaces and "
                    "_, as in record={'rank': function}."
                )
            if measures.setdefault(name, measure) is not measure:
                raise InputError(f"A record cannot be named {name!r}, which is taken. Rename it.")
    return dict(sorted(measures.items())), switches


@dataclass(frozen=True)
class Recorder:
    """A `Trainer`'s measure: the scores, the chosen measures and the rule's own.

    Attributes:
      kind, val_kind: of the training targets and of all targets, from `kind_of`.
    """

    kind: str = "real"
    val_kind: str = "real"
    measures: tuple[tuple[str, Measure], ...] = (("weight_norm", weight_norm),)
    batch_size: int | None = None

    def __call__(self, moment: Moment) -> Records:
        state, items, extras, first_params = moment
        outputs, *val_outputs = (outputs_of(state, batch.x) for batch in (items, *extras.val))
        records = scores(outputs, items, self.kind)
        by_set = [
            scores(*pair, self.val_kind) for pair in zip(val_outputs, extras.val, strict=True)
        ]
        for name in by_set[0] if by_set else ():
            records[f"val_{name}"] = jnp.stack([scored[name] for scored in by_set])
        answered = core.with_own_answers(state.rule, state.layers, items)
        records |= state.rule.measures(state.layers, state.rule_state, answered)

        batch = _spread(items, self.batch_size)
        offers: dict[str, Callable[[], object]] = {
            "items": lambda: items,
            "outputs": lambda: outputs,
            "batch": lambda: batch,
            "update": functools.cache(lambda: next_update(state, batch)),
            "first_params": lambda: first_params,
            "kernel_inputs": lambda: extras.kernel_inputs,
            "modes": lambda: extras.modes,
        }
        for name, measure in self.measures:
            if name in records:
                raise InputError(f"A record cannot be named {name!r}, which is taken. Rename it.")
            arguments = {argument: offers[argument]() for argument in arguments_of(measure)}
            with checks.explained(f"The record {name!r} must give an array, by JAX's functions"):
                records[name] = jnp.asarray(measure(state, **arguments)).astype(items.y.dtype)
        return records

    def dimensions(self, records: Records) -> dict[str, tuple[str, ...]]:
        """Each record's dimensions."""
        measures = dict(self.measures)

        def besides_step(name: str, ndim: int) -> Sequence[str]:
            if name not in measures:
                is_score = name in ("val_loss", "val_error", "val_accuracy")
                return ["val" if is_score else "layer"] * ndim
            if measures[name] in _DIMENSIONS:
                return [_DIMENSIONS[measures[name]]]
            return [f"{name}_dim_{i}" for i in range(ndim)]

        return {name: ("step", *besides_step(name, x.ndim)) for name, x in records.items()}


def _spread(items: Batch, size: int | None) -> Batch:
    """A batch of evenly spaced items, which shift with the step."""
    if size is None:
        return items
    rows = (np.arange(size) * len(items.x) // size + items.step) % len(items.x)
    return items.take(rows)
