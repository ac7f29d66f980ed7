"""An Optax optimiser as a pytree, so that a state can carry its rate through `vmap` and `grad`."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.extend.core import jaxpr_as_fun
from jaxtyping import PyTree
from optax.contrib import SAMState, ScheduleFreeState

from featjax.base import checks
from featjax.base.checks import InputError

# What a user gives: an optimiser, or a function from a learning rate to one.
Given: TypeAlias = optax.GradientTransformation | Callable[[Any], optax.GradientTransformation]
# A module that marks AlexNet or a ResNet, and its last layer.
_IMAGE_MODELS = ("conv5", "fc8"), ("layer1_0", "fc")


class Optimizer(flax.struct.PyTreeNode):
    """An Optax optimiser, with its numbers apart from its code.

    A schedule-free optimiser (Defazio et al. 2024) takes its gradients at y = (1 − β) z + β x, and
    its network is x. A state always holds x, and `to_stepping` and `from_stepping` convert.

    Attributes:
      code: the optimiser itself, or a function from `numbers` to it.
      numbers: its learning rate, or the traced values that it was made from.
    """

    code: Given = flax.struct.field(False)
    numbers: PyTree = None

    @property
    def _transformation(self) -> optax.GradientTransformation:
        if not callable(self.code):
            return self.code
        return self.code(jax.tree.map(jnp.asarray, self.numbers))

    def init(self, params: PyTree) -> PyTree:
        state = self._transformation.init(params)
        _require_recoverable(state, params)
        return state

    def update(
        self, gradients: PyTree, state: PyTree, params: PyTree, loss: Callable[[PyTree], Array]
    ) -> tuple[PyTree, PyTree]:
        update = self._transformation.update
        try:
            return update(gradients, state, params)
        except TypeError:  # A line search, or Polyak's step, needs the loss itself.
            return update(
                gradients, state, params, value=loss(params), grad=gradients, value_fn=loss
            )

    def without_tracers(self, params: PyTree) -> "Optimizer":
        """Moves any traced values that the optimiser's code has closed over into `numbers`.

        `optax.sgd(rate)` hides its rate in a function, which could not leave `jit` or `vmap`.
        """
        if callable(self.code):
            return self
        state = jax.eval_shape(functools.partial(self.code.init), params)
        try:
            trace = jax.make_jaxpr(functools.partial(self.code.update), return_shape=True)
            traced, shapes = trace(params, state, params)
        except TypeError:  # It needs the loss.
            return self
        if not any(isinstance(value, jax.core.Tracer) for value in traced.consts):
            return self
        # From JAX 0.12 a trace holds its constants, so a second one takes them as arguments.
        run = functools.partial(jax.core.eval_jaxpr, traced.jaxpr)
        program = jax.make_jaxpr(run)(traced.consts, *jax.tree.leaves((params, state, params)))
        return Optimizer(_Traced(program, jax.tree.structure(shapes)), list(traced.consts))


@dataclass(frozen=True, eq=False)
class _Traced:
    """An optimiser's update as a traced program, which is a function of its constants."""

    program: Any
    results: jax.tree_util.PyTreeDef

    def __call__(self, constants: list[Array]) -> optax.GradientTransformation:
        def init(params: PyTree) -> PyTree:
            raise InputError("This optimiser belongs to one state. Give a new one.")

        def update(*arguments: PyTree) -> PyTree:
            leaves = jaxpr_as_fun(self.program)(*constants, *jax.tree.leaves(arguments))
            return jax.tree.unflatten(self.results, leaves)

        return optax.GradientTransformation(init, update)


def checked(optimizer: Any, learning_rate: Any) -> Optimizer:
    """A user's optimiser, with any schedule built in. Its numbers are any `learning_rate`."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        checks.instance("optimizer", optimizer, Callable, "one of Optax's")
    if callable(optimizer) == (learning_rate is None):
        raise InputError(
            "Give an optimizer such as optax.adam(1e-3); or optax.adam, and a learning_rate."
        )
    if callable(optimizer) and callable(learning_rate):
        optimizer = optimizer(learning_rate)
    if callable(optimizer):
        return Optimizer(
            optimizer, checks.each(checks.not_negative, "learning_rate", learning_rate)
        )
    return Optimizer(optax.GradientTransformation(optimizer.init, optimizer.update))


def last_layer_only(
    kind: Callable[..., optax.GradientTransformation],
) -> Callable[..., optax.GradientTransformation]:
    """An optimiser such as `optax.sgd`, changed to train only the last layer of a stack, an
    AlexNet or a ResNet."""
    checks.instance("kind", kind, Callable, "a function of the rate, such as optax.sgd")
    return _last_layer_only(kind)


@functools.cache  # So that every call shares one compiled program.
def _last_layer_only(
    kind: Callable[..., optax.GradientTransformation],
) -> Callable[..., optax.GradientTransformation]:
    def optimizer(rate: Array) -> optax.GradientTransformation:
        return optax.chain(kind(rate), optax.masked(optax.set_to_zero(), _hidden_layers))

    return optimizer


def _hidden_layers(params: dict[str, object]) -> dict[str, bool]:
    for first, head in _IMAGE_MODELS:
        if first in params and head in params:
            return {name: name != head for name in params}
    if not all(re.fullmatch(r"layers_\d+|hidden\d+|output", name) for name in params):
        raise InputError(
            f"last_layer_only cannot tell which of {checks.listing(params)} is last. Freeze the "
            "others with optax.selective_transform."
        )
    last = max(params, key=lambda name: (name == "output", len(name), name))
    return {name: name != last for name in params}


def _states_of_kind(kind: type, state: PyTree) -> list[Any]:
    leaves = jax.tree.leaves(state, lambda x: isinstance(x, kind))
    return [leaf for leaf in leaves if isinstance(leaf, kind)]


def _require_recoverable(state: PyTree, params: PyTree) -> None:
    """Refuses an optimiser, by its state, if the network that it trains cannot be recovered."""
    if _states_of_kind(optax.LookaheadState, state):
        raise InputError(
            "optax.lookahead keeps two sets of weights in the model's place, so it cannot be used."
        )
    if _states_of_kind(SAMState, state):
        raise InputError(
            "optax.contrib.sam leaves the weights perturbed between its steps, and those would be "
            "scored. Write its two gradients as the update of a Rule."
        )
    covered = [jax.tree.structure(x.z) for x in _states_of_kind(ScheduleFreeState, state)]
    if covered not in ([], [jax.tree.structure(params)]):
        raise InputError("A schedule-free optimiser must be the only one, and train all weights.")


def to_stepping(params: PyTree, state: PyTree) -> PyTree:
    """The weights at which an optimiser with this state takes its gradient."""
    return _mixed(params, state, lambda x, z, beta: (1 - beta) * z + beta * x)


def from_stepping(params: PyTree, state: PyTree) -> PyTree:
    """The inverse of `to_stepping`."""
    return _mixed(params, state, lambda y, z, beta: (y - (1 - beta) * z) / beta)


def _mixed(params: PyTree, state: PyTree, mix: Callable[..., Array]) -> PyTree:
    if not (schedule_free := _states_of_kind(ScheduleFreeState, state)):
        return params
    beta = schedule_free[0].b1
    return jax.tree.map(lambda w, z: mix(w, z, beta).astype(w.dtype), params, schedule_free[0].z)
