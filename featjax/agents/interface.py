"""What an agent is, and what it is shown."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import flax.struct
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PyTree

from featjax.base import checks
from featjax.base.checks import InputError

Params = Mapping[str, Array]


@dataclass(frozen=True)
class Free:
    """A parameter that is fitted, and of which each subject has their own value.

    It is fitted on an unbounded scale: as it is, as the logarithm of its distance from one limit,
    or as the logit of its place between two.

    Attributes:
      guess: a typical value. The fit starts here, and may go far from it.
      low, high: hard limits, if there are any.
      spread: how unsure the guess is, as an SD on the unbounded scale. By default it is 1.5 with
        two limits, 1 with one, and with none the size of the guess, but at least 1.
    """

    guess: float
    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    spread: float | None = None

    def __post_init__(self) -> None:
        guess = checks.number("guess", self.guess)
        low = -math.inf if self.low is None else checks.number("low", self.low)
        high = math.inf if self.high is None else checks.number("high", self.high)
        if not low < guess < high:
            raise InputError(
                f"guess must lie strictly between low and high, but it is {guess:g}, with limits "
                f"of {low:g} and {high:g}. To fix a parameter, give a plain number in place of a "
                "Free."
            )
        if self.spread is not None:
            checks.positive("spread", self.spread)

    @property
    def scale(self) -> str:
        """The name of the unbounded scale."""
        return ("plain", "log", "logit")[(self.low is not None) + (self.high is not None)]

    @property
    def unbounded_spread(self) -> float:
        """The `spread`, or its default."""
        return self.spread or {"plain": max(abs(self.guess), 1), "log": 1, "logit": 1.5}[self.scale]

    def value(self, z: Any) -> Any:
        """The value that lies z spreads from the guess, for NumPy's arrays or JAX's."""
        exp = jnp.exp if isinstance(z, Array) else np.exp
        shift = self.unbounded_spread * z
        if self.low is not None and self.high is not None:
            odds_against = (self.high - self.guess) / (self.guess - self.low)
            share = 1 / (1 + odds_against * exp(-shift))
            return self.low + (self.high - self.low) * share
        if self.low is not None:
            return self.low + (self.guess - self.low) * exp(shift)
        if self.high is not None:
            return self.high - (self.high - self.guess) * exp(-shift)
        return self.guess + shift


class Design(flax.struct.PyTreeNode):
    """What is known of a sequence before it starts. It is a pytree, so a state may keep it.

    Attributes:
      inputs: the size of x.
      choices: the size of the evidence. Each question has a number for each choice, a cosine and a
        sine for an angle, or one for a number.
      questions: how many there are. A trial asks one of them.
      kind: "choices", "accept", "angles" or "numbers".
      rewarded: whether the feedback is a reward for the chosen option, and not the right answer.
      columns: for each column of the table, how many inputs it takes.
      spans: for each column, the distance between its furthest values, summed over its inputs.
      stimuli: the sequence's different stimuli, sorted; of over 256, those that come first.
      present: which rows of `stimuli` are real. The others pad all sequences to one size.
    """

    inputs: int = flax.struct.field(False)
    choices: int = flax.struct.field(False)
    questions: int = flax.struct.field(False)
    kind: str = flax.struct.field(False)
    rewarded: bool = flax.struct.field(False)
    columns: tuple[int, ...] = flax.struct.field(False)
    spans: tuple[float, ...] = flax.struct.field(False)
    stimuli: Float[Array, "stimulus input"]
    present: Bool[Array, " stimulus"]

    def which(self, x: Array) -> Float[Array, " stimulus"]:
        """1 for the row of `stimuli` that is x, and 0 for the others."""
        return ((self.stimuli == x).all(axis=1) & self.present).astype(x.dtype)

    def distances(self, x: Array) -> Float[Array, "stimulus column"]:
        """From x to each stimulus. A column of numbers spans 0 to 1, and categories are 1 apart."""
        by_column = jnp.split(jnp.abs(self.stimuli - x), np.cumsum(self.columns)[:-1], axis=1)
        return jnp.stack([part.sum(axis=1) for part in by_column], 1) * (1 / np.array(self.spans))


class Trial(NamedTuple):
    """A finished trial. All but `x` and `key` have an entry for each entry of the evidence.

    Attributes:
      target: 1 for the right choice and 0 for the others; or the reward, at the chosen option; or
        the right angle's cosine and sine, or the right number. It is 0 where there is no feedback.
      feedback: which entries of `target` the subject was shown.
      response: the subject's own, written as a right answer is. It is 0 if they gave none.
      responded: which entries of `response` belong to a question that they answered.
      key: for any noise in the update.
    """

    x: Float[Array, " input"]
    target: Float[Array, " choice"]
    feedback: Bool[Array, " choice"]
    response: Float[Array, " choice"]
    responded: Bool[Array, " choice"]
    key: Array


class Agent:
    """Anything that goes through trials: a state, its evidence for each answer, and an update.

    The methods are pure functions of arrays, and are traced, so use `jnp.where` and not `if`.
    `params` maps each parameter's name to one subject's value. Only `update` sees a trial's target
    and response, after that trial has been predicted.

    Example:
      >>> from featjax import Free
      >>> class Delta(Agent):
      ...     parameters = {"rate": Free(0.2, low=0, high=1)}
      ...
      ...     def init(self, params, key, design):
      ...         return jnp.zeros((design.inputs, design.choices))
      ...
      ...     def evidence(self, params, state, x):
      ...         return x @ state
      ...
      ...     def update(self, params, state, trial):
      ...         error = trial.feedback * (trial.target - trial.x @ state)
      ...         return state + params["rate"] * jnp.outer(trial.x, error)
    """

    # By default x, rewards and numbers are as in the table. If this is set, numeric inputs and
    # targets have a mean of 0 and an SD of about 1, and the largest reward has a size of 1.
    standardised: ClassVar[bool] = False

    @property
    def parameters(self) -> Mapping[str, Free | float]:
        """A `Free` for each one that is fitted, and a number for each that is fixed.

        An entry for one of the response's own, such as `lapse`, sets that one.
        """
        return vars(self).get("parameters", {})

    @parameters.setter
    def parameters(self, parameters: Mapping[str, Free | float]) -> None:
        vars(self)["parameters"] = parameters

    def init(self, params: Params, key: Array, design: Design) -> PyTree:
        """The state at the start of each sequence. Whatever is drawn with `key` is summed over."""
        raise NotImplementedError(f"{type(self).__name__} must define init.")

    def evidence(self, params: Params, state: PyTree, x: Array) -> Float[Array, " choice"]:
        """`design.choices` numbers: the support for each choice, or the answer that it expects."""
        raise NotImplementedError(f"{type(self).__name__} must define evidence.")

    def update(self, params: Params, state: PyTree, trial: Trial) -> PyTree:
        """The state after a trial."""
        raise NotImplementedError(f"{type(self).__name__} must define update.")

    def activities(self, params: Params, state: PyTree, x: Array) -> dict[str, Array]:
        """Any hidden activities for a stimulus, by name, for `Comparison.states`."""
        return {}
