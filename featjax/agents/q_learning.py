"""Q-learning with forgetting."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from featjax.agents.interface import Agent, Design, Free, Params, Trial


class Values(NamedTuple):
    """Q, less its initial value."""

    design: Design
    learned: Float[Array, "stimulus choice"]


class QLearning(Agent):
    """A value for each stimulus and choice, which moves towards the reward and is then forgotten.

        Q ← Q + rate · (reward − Q)          Q ← Q + forgetting · (initial_value − Q)

    The rate is `learning_rate` after a better outcome than Q, and `negative_rate` after a worse.
    Every value is forgotten on every trial. Values are shares of the largest reward.
    """

    standardised = True
    parameters = {
        "learning_rate": Free(0.3, low=0, high=1),
        "negative_rate": Free(0.2, low=0, high=1),
        "forgetting": Free(0.03, low=0, high=1),
        "initial_value": Free(0.3, spread=0.3),
    }

    def init(self, params: Params, key: Array, design: Design) -> Values:
        return Values(design, jnp.zeros((len(design.stimuli), design.choices)))

    def evidence(self, params: Params, state: Values, x: Array) -> Array:
        return params["initial_value"] + state.design.which(x) @ state.learned

    def update(self, params: Params, state: Values, trial: Trial) -> Values:
        error = trial.feedback * (trial.target - self.evidence(params, state, trial.x))
        rate = jnp.where(error > 0, params["learning_rate"], params["negative_rate"])
        learned = state.learned + jnp.outer(state.design.which(trial.x), rate * error)
        return state._replace(learned=(1 - params["forgetting"]) * learned)
