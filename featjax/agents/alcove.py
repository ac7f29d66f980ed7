"""Kruschke's (1992) exemplar model with learned attention."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from featjax.agents.interface import Agent, Design, Free, Params, Trial


class Exemplars(NamedTuple):
    """A node for each stimulus, its weights to the outputs, and the attention to each column."""

    design: Design
    weights: Float[Array, "stimulus output"]
    attention: Float[Array, " column"]

    def similarity(self, specificity: Array, x: Array) -> Float[Array, " stimulus"]:
        return (
            jnp.exp(-specificity * (self.design.distances(x) @ self.attention))
            * self.design.present
        )


class Alcove(Agent):
    """ALCOVE, by Kruschke's equations 1 to 6, and with his scale for every parameter.

        a_j = exp(−c Σ_i α_i abs(h_ji − x_i))          out_k = Σ_j w_kj a_j

    Each choice has an output, which is taught +1 if it is right and −1 if not. That teacher is
    humble: an output past its target has no error. Rewards, angles and numbers are taught as they
    are. His φ is the `inverse_temperature`.
    """

    standardised = True
    parameters = {
        "specificity": Free(6, low=0, spread=0.7),
        "learning_rate": Free(0.1, low=0, high=1),
        "attention_rate": Free(0.05, low=0, spread=1.5),
    }

    def init(self, params: Params, key: Array, design: Design) -> Exemplars:
        columns = len(design.columns)
        weights = jnp.zeros((len(design.stimuli), design.choices))
        return Exemplars(design, weights, jnp.full(columns, 1 / columns))

    def evidence(self, params: Params, state: Exemplars, x: Array) -> Array:
        return state.similarity(params["specificity"], x) @ state.weights

    def update(self, params: Params, state: Exemplars, trial: Trial) -> Exemplars:
        similarity = state.similarity(params["specificity"], trial.x)
        output = similarity @ state.weights
        teacher = trial.target
        if state.design.kind == "choices" and not state.design.rewarded:
            teacher = jnp.where(trial.target > 0, jnp.maximum(output, 1), jnp.minimum(output, -1))
        error = trial.feedback * (teacher - output)
        blame = (state.weights @ error * similarity) @ state.design.distances(trial.x)
        attention = state.attention - params["attention_rate"] * params["specificity"] * blame
        return state._replace(
            weights=state.weights + params["learning_rate"] * jnp.outer(similarity, error),
            attention=jnp.maximum(attention, 0),
        )

    def activities(self, params: Params, state: Exemplars, x: Array) -> dict[str, Array]:
        return {"exemplars": state.similarity(params["specificity"], x)}
