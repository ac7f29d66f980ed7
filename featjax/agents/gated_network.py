"""A network with gates on its inputs, and an exemplar memory beside it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from featjax.agents.alcove import Exemplars
from featjax.agents.interface import Agent, Design, Free, Params, Trial
from featjax.agents.learner import Learner, Wiring
from featjax.base import checks


class Gated(NamedTuple):
    """The network, and the memory, whose attention is also the network's gates."""

    wiring: Wiring
    memory: Exemplars

    def gated(self, x: Array) -> Array:
        gates = zip(self.memory.attention, self.memory.design.columns, strict=True)
        return x * jnp.concatenate([jnp.full(size, gate) for gate, size in gates])


@dataclass(frozen=True, eq=False)
class GatedNetwork(Agent):
    """Any `Learner`, with a gate on each column of the stimulus, and a memory like ALCOVE's.

        output = network(g · x) + Σ_j w_j exp(−c · mean_i g_i abs(h_ji − x_i))

    All parts learn from the error of that sum: the network by its own rule, the memory by the delta
    rule, and the gates g by gradient descent. The gates start at 1, and never fall below 0.

    Attributes:
      network: such as `Learner(rules.backprop())`.
    """

    network: Learner

    standardised = True

    def __post_init__(self) -> None:
        checks.instance("network", self.network, Learner, "a featjax.Learner")

    @property  # type: ignore[misc]
    def parameters(self) -> Mapping[str, Free | float]:
        return {
            **self.network.parameters,
            "attention_rate": Free(0.03, low=0, spread=1.5),
            "specificity": Free(10, low=0, spread=0.7),
            "memory_rate": Free(0.05, low=0, high=1),
        }

    def init(self, params: Params, key: Array, design: Design) -> Gated:
        wiring = self.network.init(params, key, design)
        outputs = design.questions if wiring.paired else design.choices
        weights = jnp.zeros((len(design.stimuli), outputs))
        return Gated(wiring, Exemplars(design, weights, jnp.ones(len(design.columns))))

    def _similarity(self, params: Params, state: Gated, x: Array) -> Array:
        return state.memory.similarity(params["specificity"] / len(state.memory.attention), x)

    def _outputs(self, params: Params, state: Gated, x: Array) -> Array:
        of_network = self.network.layer_activities(params, state.wiring, state.gated(x))[-1]
        return of_network + self._similarity(params, state, x) @ state.memory.weights

    def evidence(self, params: Params, state: Gated, x: Array) -> Array:
        return state.wiring.as_evidence(self._outputs(params, state, x))

    def update(self, params: Params, state: Gated, trial: Trial) -> Gated:
        wiring, memory = state
        y, feedback = wiring.lesson(trial)

        def with_gates(gates: Array) -> Array:
            return self._outputs(params, Gated(wiring, memory._replace(attention=gates)), trial.x)

        outputs, to_gates = jax.vjp(with_gates, memory.attention)
        error = feedback * (y - outputs)
        similarity = self._similarity(params, state, trial.x)
        unexplained = y - similarity @ memory.weights
        gates = memory.attention + params["attention_rate"] * to_gates(error)[0]
        weights = memory.weights + params["memory_rate"] * jnp.outer(similarity, error)
        return Gated(
            self.network.taught(
                params, wiring, state.gated(trial.x), unexplained, feedback, trial.key
            ),
            memory._replace(weights=weights, attention=jnp.maximum(gates, 0)),
        )

    def activities(self, params: Params, state: Gated, x: Array) -> dict[str, Array]:
        hidden = self.network.activities(params, state.wiring, state.gated(x))
        return hidden | {"exemplars": self._similarity(params, state, x)}
