"""A dense network that learns by any rule, as an agent."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import PyTree

from featjax.agents.interface import Agent, Design, Free, Params, Trial
from featjax.base import checks
from featjax.families import numbers
from featjax.families.interface import Batch, Numbers, Rule, standard_normal
from featjax.models.stack import Function, dense_stack
from featjax.training import core
from featjax.training.core import State
from featjax.training.optimizers import Optimizer

_HIDDEN_RATE = Free(0.15, low=0, spread=1.2)
_READOUT_RATE = Free(0.03, low=0, spread=1.2)
_HIDDEN_SCALE = Free(0.4, low=0)
_READOUT_SCALE = Free(0.1, low=0)
_THRESHOLD = Free(0.3, spread=0.4)


class Wiring(flax.struct.PyTreeNode):
    """A `Learner`'s state.

    Attributes:
      paired: whether one output serves two choices, as the evidence for the second over the first.
    """

    network: State
    paired: bool = flax.struct.field(False)

    def as_evidence(self, outputs: Array) -> Array:
        return jnp.stack([jnp.zeros_like(outputs), outputs], 1).ravel() if self.paired else outputs

    def lesson(self, trial: Trial) -> tuple[Array, Array]:
        """Each output's target, and whether it has one."""
        if self.paired:
            return trial.target[1::2] - trial.target[::2], trial.feedback[1::2]
        return trial.target, trial.feedback


@dataclass(frozen=True, eq=False)
class Learner(Agent):
    """A dense network that learns by a rule, with SGD on the squared error, one trial at a time.

    Each subject has their own initial weights, and their own rate and scale for each layer. A
    number that is given is fixed, and a sequence is a range to fit within. That holds for the
    rule's numbers too, as in `contrastive_hebbian(gamma=[-1, 1])`. A `Free` gives a guess as well.

    Attributes:
      rule: any `Rule`.
      hidden: the width of each hidden layer; none for a single linear layer.
      activation: of the hidden layers; None makes the network linear.
      learning_rate: of every layer. By default it has no limit.
      init_scale: the SD of every layer's initial weights. By default it has no limit.
      threshold: the hidden units' biases start this far below 0, which makes their code sparse.
      normalised: whether the readout's rate is divided by 1 + rate · ‖h‖², which keeps it stable.
      frozen: whether only the last layer learns.
      seed: learners with another one draw other initial weights.
    """

    rule: Rule
    hidden: Sequence[int] = (32,)
    activation: Function | None = jax.nn.relu
    _: KW_ONLY
    learning_rate: Numbers | Free | None = None
    init_scale: Numbers | Free | None = None
    threshold: Numbers | Free | None = None
    normalised: bool = True
    frozen: bool = False
    seed: int = 0

    standardised = True

    def __post_init__(self) -> None:
        checks.instance("rule", self.rule, Rule, "a rule, such as featjax.rules.backprop()")
        object.__setattr__(self, "hidden", checks.integers("hidden", self.hidden))
        dense_stack((1,), self.activation)
        for name in "learning_rate", "init_scale", "threshold":
            values = getattr(self, name)
            if isinstance(values, Free):
                if name != "threshold" and (values.low is None or values.low < 0):
                    raise checks.InputError(f"{name} cannot be negative. Give its Free low=0.")
            elif values is not None:
                checks.each(checks.number if name == "threshold" else checks.positive, name, values)
        checks.flag("normalised", self.normalised)
        checks.flag("frozen", self.frozen)
        checks.integer("seed", self.seed, minimum=0)

    def _names(self, first: str, last: str) -> list[str]:
        """The name of each layer's parameter."""
        middle = [f"{first}_{layer}" for layer in range(2, len(self.hidden) + 1)]
        return [first, *middle, last] if self.hidden else [first]

    def _rate_names(self) -> list[str | None]:
        if self.frozen:
            return [*[None] * len(self.hidden), "learning_rate"]
        return [*self._names("learning_rate", "readout_rate")]

    @property  # type: ignore[misc]
    def parameters(self) -> Mapping[str, Free | float]:
        depth = len(self.hidden)
        rates = zip(self._rate_names(), [*[_HIDDEN_RATE] * depth, _READOUT_RATE], strict=True)
        names = self._names("init_scale", "readout_scale")
        scales = zip(names, [*[_HIDDEN_SCALE] * depth, _READOUT_SCALE], strict=True)
        parameters = {name: ranged(self.learning_rate, usual) for name, usual in rates if name}
        parameters |= {name: ranged(self.init_scale, usual) for name, usual in scales}
        if self.hidden:
            parameters["threshold"] = ranged(self.threshold, _THRESHOLD)
        numbers.require_differences(self.rule)
        for name, values in numbers.numbers_of(self.rule).items():
            if name in parameters:
                raise checks.InputError(f"A rule's number cannot be named {name!r}. Rename it.")
            if np.ptp(values) > 0:
                parameters[name] = ranged(values, 0)
        return parameters

    def _rule(self, params: Params) -> Rule:
        """The rule with this subject's numbers."""
        counts = numbers.count_names(self.rule)
        values: dict[str, Any] = {}
        for name, given in numbers.numbers_of(self.rule).items():
            if np.ptp(given) > 0:
                values[name] = (
                    jnp.round(params[name]).astype(int) if name in counts else params[name]
                )
            else:
                only = np.ravel(given)[0]
                values[name] = numbers.Fixed(only) if name in counts else jnp.float32(only)
        return numbers.with_numbers(self.rule, values)

    def init(self, params: Params, key: Array, design: Design) -> Wiring:
        two_choices = (
            design.kind in ("choices", "accept") and design.choices == 2 * design.questions
        )
        paired = two_choices and not design.rewarded
        widths = *self.hidden, design.questions if paired else design.choices
        model = dense_stack(widths, self.activation)
        weights_key, rule_key = jax.random.split(jax.random.fold_in(key, self.seed))
        shapes = itertools.pairwise([design.inputs, *widths])
        kernels = standard_normal(weights_key, list(map(jnp.zeros, shapes)))
        scales = (params[name] for name in self._names("init_scale", "readout_scale"))
        biases = [-params["threshold"] for _ in self.hidden] + [0.0]
        # A stack names its layers by their places among its modules and activations.
        names = (f"layers_{i * (2 if self.activation else 1)}" for i in range(len(widths)))
        weights = {
            name: {"kernel": scale * kernel, "bias": jnp.full(kernel.shape[1], bias)}
            for name, kernel, scale, bias in zip(names, kernels, scales, biases, strict=True)
        }
        outputs = jnp.zeros((1, widths[-1]))
        batch = Batch(jnp.zeros((1, design.inputs)), outputs, feedback=outputs == 0)
        words = jax.random.key_data(rule_key)
        optimizer = Optimizer(_sgd_by_layer)
        network = core.start(
            model, {"params": weights}, self._rule(params), optimizer, words, batch
        )
        return Wiring(network, paired)

    def evidence(self, params: Params, state: Wiring, x: Array) -> Array:
        return state.as_evidence(self.layer_activities(params, state, x)[-1])

    def update(self, params: Params, state: Wiring, trial: Trial) -> Wiring:
        return self.taught(params, state, trial.x, *state.lesson(trial), trial.key)

    def activities(self, params: Params, state: Wiring, x: Array) -> dict[str, Array]:
        hidden = self.layer_activities(params, state, x)[1:-1]
        return {f"hidden{layer}": activity for layer, activity in enumerate(hidden, start=1)}

    def layer_activities(self, params: Params, state: Wiring, x: Array) -> list[Array]:
        """x, and then each layer's activity."""
        network = state.network
        with core.evaluating(network):
            batched = self._rule(params).activities(network.layers, x[None], network.loss)
        return [activity[0] for activity in batched]

    def taught(
        self, params: Params, state: Wiring, x: Array, y: Array, feedback: Array, key: Array
    ) -> Wiring:
        """The state after one update towards these targets."""
        network = state.network
        rates: list[Any] = [params[name] if name else None for name in self._rate_names()]
        if self.normalised:
            below = self.layer_activities(params, state, x)[-2]
            rates[-1] /= 1 + rates[-1] * jnp.sum(below**2)
        by_layer = dict(zip((layer.name for layer in network.layers), rates, strict=True))
        ready = network.replace(
            rule=self._rule(params), optimizer=Optimizer(_sgd_by_layer, by_layer)
        )
        batch = Batch(x[None], y[None], network.loss, key, network.step, feedback[None])
        after, *_ = core.learn(ready, batch)
        return state.replace(network=after.replace(optimizer=network.optimizer))


def ranged(values: Numbers | Free | None, usual: Free | float) -> Free | float:
    """A parameter from what the user gave: nothing, a `Free`, one value, or a range."""
    if values is None or isinstance(values, Free):
        return values or usual
    low = float(np.min(values))
    high = float(np.max(values))
    if low == high:
        return low
    return Free((low * high) ** 0.5 if low > 0 else (low + high) / 2, low, high)


def _sgd_by_layer(rates: Mapping[str, Array | None]) -> optax.GradientTransformation:
    """SGD with a rate for each layer, or None for one that is frozen."""

    def changes(gradients: PyTree, _: PyTree) -> PyTree:
        return {
            name: optax.tree.zeros_like(layer)
            if (rate := rates[name]) is None
            else optax.tree.scale(-rate, layer)
            for name, layer in gradients.items()
        }

    return optax.stateless(changes)
