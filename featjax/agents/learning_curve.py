"""The agent that gets better with time, whatever the structure of the task."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from featjax.agents.interface import Agent, Design, Free, Params, Trial


class Tally(NamedTuple):
    """The sum and the number of each stimulus's targets, and the number of trials with feedback."""

    design: Design
    sums: Float[Array, "stimulus choice"]
    counts: Float[Array, "stimulus choice"]
    taught: Array


class LearningCurve(Agent):
    """It remembers each stimulus's mean target, and generalises to no other stimulus.

    After t trials with feedback, its evidence is 1 − exp(−t / τ) times that mean.
    """

    standardised = True
    parameters = {"time_constant": Free(50, low=0, spread=1.5)}

    def init(self, params: Params, key: Array, design: Design) -> Tally:
        nothing = jnp.zeros((len(design.stimuli), design.choices))
        return Tally(design, nothing, nothing, jnp.zeros(()))

    def evidence(self, params: Params, state: Tally, x: Array) -> Array:
        shown = state.design.which(x)
        mean = shown @ state.sums / jnp.maximum(shown @ state.counts, 1)
        return -jnp.expm1(-state.taught / params["time_constant"]) * mean

    def update(self, params: Params, state: Tally, trial: Trial) -> Tally:
        shown = state.design.which(trial.x)
        return state._replace(
            sums=state.sums + jnp.outer(shown, trial.target),
            counts=state.counts + jnp.outer(shown, trial.feedback),
            taught=state.taught + trial.feedback.any(),
        )
