"""An online regression of the subject's responses on the stimulus and on the trial before."""

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from featjax.agents.interface import Agent, Design, Free, Params, Trial


class Regression(flax.struct.PyTreeNode):
    """The weights of the regressors, and what happened on the last trial.

    Attributes:
      weights: of each input, and then of a constant.
      history_weights: of the last response and of the last target, which all choices share.
    """

    questions: int = flax.struct.field(False)
    softmax: bool = flax.struct.field(False)
    weights: Float[Array, "input_and_one choice"]
    history_weights: Float[Array, " 2"]
    history: Float[Array, "2 choice"]


class Logistic(Agent):
    """A logistic model whose weights follow the subject's own responses. It ignores what is right.

    Its regressors are the stimulus, a constant, and the last trial's response and target. After
    each trial it takes a step up the likelihood of the response. So it describes a subject's
    changing policy without explaining it, and a theory of learning should at least match it. For
    angles and numbers it is a linear model.
    """

    standardised = True
    parameters = {
        "stimulus_rate": Free(0.02, low=0),
        "bias_rate": Free(0.01, low=0),
        "history_rate": Free(0.005, low=0),
        "forgetting": Free(0.001, low=0, high=1),
        "inverse_temperature": Free(1, low=0, spread=0.5),
    }

    def init(self, params: Params, key: Array, design: Design) -> Regression:
        return Regression(
            questions=design.questions,
            softmax=design.kind in ("choices", "accept"),
            weights=jnp.zeros((design.inputs + 1, design.choices)),
            history_weights=jnp.zeros(2),
            history=jnp.zeros((2, design.choices)),
        )

    def evidence(self, params: Params, state: Regression, x: Array) -> Array:
        return jnp.append(x, 1) @ state.weights + state.history_weights @ state.history

    def update(self, params: Params, state: Regression, trial: Trial) -> Regression:
        expected = self.evidence(params, state, trial.x)
        if state.softmax:
            expected = jax.nn.softmax(expected.reshape(state.questions, -1)).ravel()
        error = trial.responded * (trial.response - expected)
        steps = jnp.append(params["stimulus_rate"] * trial.x, params["bias_rate"])
        return state.replace(
            weights=(1 - params["forgetting"]) * state.weights + jnp.outer(steps, error),
            history_weights=state.history_weights + params["history_rate"] * state.history @ error,
            history=jnp.stack([trial.response, trial.target]),
        )
