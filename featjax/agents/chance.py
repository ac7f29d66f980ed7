"""The agent that learns nothing."""

import jax.numpy as jnp
from jax import Array

from featjax.agents.interface import Agent, Design, Params, Trial


class Chance(Agent):
    """It has no evidence. Like every agent, it has a bias and a trace of its past responses."""

    standardised = True
    # With no evidence to scale, these could not be fitted.
    parameters = {"inverse_temperature": 1.0, "concentration": 1.0, "gain": 1.0}

    def init(self, params: Params, key: Array, design: Design) -> Array:
        return jnp.zeros(design.choices)

    def evidence(self, params: Params, state: Array, x: Array) -> Array:
        return state

    def update(self, params: Params, state: Array, trial: Trial) -> Array:
        return state
