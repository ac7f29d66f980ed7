"""The pure core: `init`, `step`, `train` and `predict`, on a state that is a pytree.

They take arrays and give arrays, so `jit`, `vmap` and `grad` pass through them in any order. All
other training in featjax is a loop around `start` and `learn`.
"""

import contextlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from featjax.base import checks
from featjax.families import numbers
from featjax.families.backprop import Backprop
from featjax.families.interface import Batch, Loss, Rule, identity
from featjax.models import bridge, modes, stack
from featjax.models.stack import Layers, layers_of, parameters
from featjax.training import losses, optimizers, suitability, tracing
from featjax.training.optimizers import Optimizer

# Folded into a key to start another stream. No step has this number.
_NEW_STREAM = 2**31 - 1


class State(flax.struct.PyTreeNode):
    """A network in training. It is a pytree of arrays, and `replace` gives a changed copy.

    Attributes:
      params: the model's weights, as in Flax.
      collections: its other variables, such as `batch_stats`.
      rule: with its numbers as leaves.
      rule_state: what the rule keeps, such as feedback weights.
      optimizer: with any learning rate as a leaf.
      optimizer_state: what the optimiser keeps, such as Adam's moments.
      step: how many updates have been made.
      key: two 32-bit words. The noise of a step depends on these and on its number alone.
      model, loss: they are code, and so are no leaves.
    """

    params: PyTree
    collections: PyTree
    rule: Rule
    rule_state: PyTree
    optimizer: Optimizer
    optimizer_state: PyTree
    step: Array
    key: Array
    model: nn.Module = flax.struct.field(False)
    loss: Loss = flax.struct.field(False)

    @property
    def variables(self) -> PyTree:
        """What a linen model's `apply` takes."""
        return {"params": self.params, **self.collections}

    @property
    def layers(self) -> Layers:
        """The network as a rule sees it."""
        return layers_of(self.model, self.params)

    def activations(self, x: ArrayLike) -> dict[str, Array]:
        """A stack's `hidden1`, `hidden2` and so on, and whatever the model names or sows."""
        x = suitability.inputs(x)
        with evaluating(self):
            hidden = self.rule.activities(self.layers, x, self.loss)[1:-1]
            named = stack.run(self.layers, x).activations
        return {f"hidden{i}": z for i, z in enumerate(hidden, start=1)} | named

    def nnx_module(self) -> Any:
        """A new NNX module with these weights, if the model was one. It is in evaluation mode."""
        return bridge.nnx_module(self.model, self.variables, typed_key(self.key))


def init(
    model: bridge.Model,
    rule: Rule,
    optimizer: optimizers.Given,
    key: Array,
    x: ArrayLike,
    loss: Callable[[Array, Array], Array] | None = None,
    *,
    learning_rate: Any = None,
    params: PyTree = None,
) -> State:
    """The state of a network before its first update.

    Args:
      model: a linen module; an NNX module, which starts from its own weights; or a function from
        `nnx.Rngs` to an NNX module. Most rules need a stack of layers.
      rule: such as `rules.backprop()`, with one value for each of its numbers.
      optimizer: any of Optax's; or a function from `learning_rate` to one, such as `optax.adam`.
      key: draws the weights, as `model.init(key, x)` would, and all later noise.
      x: a batch of inputs, for their shape and type. With float64 inputs the weights are float64.
      loss: `loss(outputs, targets)`, as Optax's are. It is summed over each item's outputs and
        averaged over the batch. The default is ½‖y − ŷ‖².
      learning_rate: for an `optimizer` that is a function.
      params: initial weights instead of the model's own, laid out as `state.params` is.

    Example:
      >>> import featjax, jax, optax
      >>> model, rule = featjax.models.dense_stack((4, 1)), featjax.rules.random_feedback()
      >>> x, y = np.eye(2), np.array([[1.0], [-1.0]])
      >>> state = init(model, rule, optax.sgd(0.2), jax.random.key(0), x)
      >>> state, _ = featjax.train(state, (np.stack([x] * 99), np.stack([y] * 99)))
      >>> featjax.predict(state, x).round(2).tolist()
      [[1.0], [-1.0]]
    """
    model = suitability.model_for(rule, bridge.as_linen(model))
    x = suitability.inputs(x)
    key, key_words = suitability.key_and_words(key)
    real = suitability.real_type(x)
    variables = suitability.initial_variables(model, key, x, params, real)
    outputs = jax.eval_shape(lambda: modes.apply(model, variables, x).outputs)
    batch = Batch(x, jnp.zeros_like(outputs), losses.for_outputs(loss, outputs.shape[1:]))
    checked = optimizers.checked(optimizer, learning_rate)
    suitability.require_one_rate(checked)
    rule, checked = suitability.as_real((numbers.single(rule), checked), real)
    state = start(model, variables, rule, checked, key_words, batch)
    return state.replace(optimizer=checked.without_tracers(state.params))


@tracing.jit_if_fixed
def step(state: State, batch: tuple[ArrayLike, ArrayLike]) -> tuple[State, Array]:
    """Makes one update. It returns the next state, and the outputs from before the update.

    Args:
      state: from `init`, or from an earlier step.
      batch: `(x, y)`, with items in rows. `y` has the outputs' shape, or holds class numbers.
    """
    x, y = suitability.pair(batch)
    outputs = predict(state, x)
    items = Batch(x, losses.targets_like(outputs, y), state.loss)
    return learn(state, at_step(state, items))[0], outputs


@tracing.jit_if_fixed
def train(
    state: State,
    batches: tuple[ArrayLike, ArrayLike],
    save: Callable[[State], PyTree] | None = None,
) -> tuple[State, PyTree]:
    """Makes a step for each batch. It returns the last state, and what was saved.

    `grad` keeps one state for each step, and computes the rest again. Through Adam it needs Optax's
    `eps_root`, or a weight whose gradient is exactly 0 gives NaN.

    Args:
      state: from `init`, or from earlier training.
      batches: `(xs, ys)`, each as (step, item, ...).
      save: called with the state after each step. Its results are stacked along a first axis.
    """

    def one_step(state: State, batch: tuple[Array, Array]) -> tuple[State, PyTree]:
        state, _ = step(state, batch)
        with evaluating(state):
            return state, save(state) if save else None

    checks.instance("save", save, Callable | None, "a function of the state")
    batches = suitability.batches(batches)
    return lax.scan(jax.checkpoint(one_step, prevent_cse=False), state, batches)


@tracing.jit_if_fixed
def predict(state: State, x: ArrayLike) -> Array:
    """The network's outputs, before any sigmoid or softmax of the loss.

    Dropout is off, and batch normalisation uses its running statistics. If the rule's network
    settles before it answers, these are the settled outputs.
    """
    with evaluating(state):
        return state.rule.activities(state.layers, suitability.inputs(x), state.loss)[-1]


def start(
    model: nn.Module, variables: PyTree, rule: Rule, optimizer: Optimizer, key: Array, batch: Batch
) -> State:
    """Makes the first state, from checked arguments and given weights. `key` is two words."""
    state = State(
        params=variables["params"],
        collections=modes.collections_of(variables),
        rule=rule,
        rule_state=(),
        optimizer=optimizer,
        optimizer_state=optimizer.init(variables["params"]),
        step=jnp.int32(0),
        key=key,
        model=bridge.without_source(model),
        loss=batch.objective,
    )
    batch = batch.replace(key=typed_key(key), step=state.step)
    with evaluating(state):
        rule.check(state.layers, batch)
        rule_state = rule.init(state.layers, with_own_answers(rule, state.layers, batch))
    return jax.tree.map(jnp.asarray, state.replace(rule_state=rule_state))


def with_model(state: State, model: nn.Module) -> State:
    """The state of a model that differs only in its numbers. A rule's copies of layers follow."""
    if model is state.model:
        return state

    def is_layer(node: object) -> bool:
        return isinstance(node, stack.Layer)

    def renewed(node: Any) -> Any:
        return layers[node.name].replace(params=node.params) if is_layer(node) else node

    layers = {layer.name: layer for layer in layers_of(model, state.params)}
    rule_state = jax.tree.map(renewed, state.rule_state, is_leaf=is_layer)
    return state.replace(model=model, rule_state=rule_state)


def learn(
    state: State, batch: Batch, key_of: Callable[[str], Array] | None = None
) -> tuple[State, Layers, Array]:
    """One update. It gives the next state, what the rule gave the optimiser, and the feedforward
    outputs in training mode. `key_of` gives each layer's key for dropout, by its name."""
    rule = state.rule
    params = optimizers.to_stepping(state.params, state.optimizer_state)
    layers = layers_of(state.model, params)
    suitability.require_batch_statistics(state.collections, batch.x)

    def loss(params: PyTree) -> Array:
        activities = rule.activities(layers_of(state.model, params), batch.x, state.loss)
        return batch.loss(activities[-1])

    with training(state, batch, key_of):
        batch = with_own_answers(rule, layers, batch)
        gradients, rule_state, forward = _propose(rule, layers, state.rule_state, batch)
        suitability.require_like_layers(gradients, layers)
        updates, optimizer_state = state.optimizer.update(
            parameters(gradients), state.optimizer_state, params, loss
        )
    with evaluating(state):
        layers, rule_state = rule.apply(layers, rule_state, batch, layers_of(state.model, updates))
    after = state.replace(
        params=optimizers.from_stepping(parameters(layers), optimizer_state),
        collections=forward.collections,
        rule_state=jax.tree.map(jnp.asarray, rule_state),
        optimizer_state=jax.tree.map(jnp.asarray, optimizer_state),
        step=state.step + 1,
    )
    suitability.require_same_form(state, after)
    return after, gradients, forward.outputs


def _propose(
    rule: Rule, layers: Layers, rule_state: PyTree, batch: Batch
) -> tuple[Layers, PyTree, modes.Pass]:
    """The rule's update, and the feedforward pass that moves the running statistics."""
    if type(rule) is not Backprop:
        return *rule.update(layers, rule_state, batch), stack.run(layers, batch.x)

    def loss(layers: Layers) -> tuple[Array, modes.Pass]:
        forward = stack.run(layers, batch.x)
        return batch.loss(forward.outputs), forward._replace(activations={})

    # One pass gives both, where XLA could not always merge two.
    gradients, forward = jax.grad(loss, has_aux=True)(layers)
    return gradients, rule_state, forward


def at_step(state: State, items: Batch) -> Batch:
    """The items, with the number and the random key of the state's next update."""
    noise_key = jax.random.fold_in(typed_key(state.key), _NEW_STREAM)
    return items.replace(key=jax.random.fold_in(noise_key, state.step), step=state.step)


def with_own_answers(rule: Rule, layers: Layers, batch: Batch) -> Batch:
    """The batch as a rule sees it, with the network's answer in place of each masked target."""
    if batch.feedback is None:
        return batch
    outputs = rule.activities(layers, batch.x, batch.objective)[-1]
    answers = (batch.objective.link or identity)(outputs)
    return batch.replace(y=jnp.where(batch.feedback, batch.y, answers))


def training(
    state: State, batch: Batch, key_of: Callable[[str], Array] | None = None
) -> contextlib.AbstractContextManager[None]:
    """Within it, the state's layers can be called, and are in training mode for this batch."""

    def usual_key(name: str) -> Array:
        dropout_key = jax.random.fold_in(batch.key, _NEW_STREAM)
        return jax.random.fold_in(dropout_key, zlib.crc32(name.encode()))

    return running(state.model, state.rule, modes.Mode(state.collections, key_of or usual_key))


def evaluating(state: State) -> contextlib.AbstractContextManager[None]:
    """Within it, the state's layers can be called, and are in evaluation mode."""
    return running(state.model, state.rule, modes.Mode(state.collections))


@contextlib.contextmanager
def running(model: nn.Module, rule: Rule, mode: modes.Mode) -> Iterator[None]:
    """Within it, the rule can call the model's layers, which are in this mode."""
    # GPUs and TPUs would round the operands of products. A user's own choice is kept.
    precision = jax.config.values["jax_default_matmul_precision"] or "highest"
    with (
        modes.using(mode),
        tracing.apart(rule, model, mode),
        jax.default_matmul_precision(precision),
    ):
        yield


def typed_key(key_words: Array) -> Array:
    """The random key that a state's two words stand for."""
    return jax.random.wrap_key_data(key_words, impl="threefry2x32")
