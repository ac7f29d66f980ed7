"""A model of one subject: an agent, with the biases and the noise that every agent is given."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PyTree

from featjax.agents.interface import Agent, Design, Free, Params, Trial
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.behaviour.responses import ResponseModel
from featjax.behaviour.tables import Row

# The parameters of any kind of response, which an agent may set but is not given.
_OF_THE_RESPONSE = re.compile(
    r"inverse_temperature|concentration|gain|noise|lapse|side_bias(_\d+)?|(co)?sine_bias"
    r"|repetition|(trace|habit)(_rate)?"
)
# Evidence beyond this has diverged, and its square would soon overflow.
_DIVERGED = 1e12


class Mind(NamedTuple):
    """An agent's state, and the subject's past responses in this sequence.

    Attributes:
      last: the latest response to each question.
      trace: a running mean of the responses.
      habit: a running mean of the responses to each stimulus; None if it is left out.
    """

    agent: PyTree
    last: Float[Array, "question width"]
    trace: Float[Array, "question width"]
    habit: Float[Array, "stimulus question width"] | None


class SubjectModel:
    """Its drive is the sum of the agent's scaled evidence, a bias, and the past responses.

    Attributes:
      free: the parameters that are fitted, in the order of their unbounded values z.
    """

    def __init__(self, agent: Agent, responses: ResponseModel, design: Design, habit: bool) -> None:
        self.agent = agent
        self.responses = responses
        self._questions = design.questions
        self._rewarded = design.rewarded
        self._has_habit = habit
        usual = self._usual_parameters()
        declared = checks.instance("parameters", agent.parameters, Mapping, "a dict by name")
        for name, value in declared.items():
            checks.instance("A parameter's name", name, str, "text")
            checks.instance(f"parameters[{name!r}]", value, Free | Real, "a Free or a number")
        self._agents_own = [name for name in declared if not _OF_THE_RESPONSE.fullmatch(name)]
        self._parameters = {name: declared[name] for name in self._agents_own}
        self._parameters |= {name: declared.get(name, value) for name, value in usual.items()}
        self.free = {name: x for name, x in self._parameters.items() if isinstance(x, Free)}

    def _usual_parameters(self) -> dict[str, Free]:
        # A number's drive is the response itself, so its terms are smaller than a logit's.
        size = 0.3 if self.responses.kind == "numbers" else 1
        usual = self.responses.parameters(self.agent.standardised)
        usual["lapse"] = Free(0.03, low=0, high=1)
        usual |= {name: Free(0, spread=0.4) for name in self.responses.biases() if name}
        usual["repetition"] = Free(0, spread=0.3 * size)
        usual["trace"] = Free(0, spread=size)
        usual["trace_rate"] = Free(0.1, low=0, high=1)
        if self._has_habit:
            usual["habit"] = Free(0.5 * size, spread=size)
            usual["habit_rate"] = Free(0.3, low=0, high=1)
        return usual

    def params(self, z: Float[Array, " parameter"]) -> dict[str, Array]:
        fixed = {
            name: jnp.float32(x) for name, x in self._parameters.items() if name not in self.free
        }
        return fixed | {name: free.value(z[i]) for i, (name, free) in enumerate(self.free.items())}

    def for_agent(self, params: Params) -> Params:
        return _AgentParams({name: params[name] for name in self._agents_own})

    def open(self, params: Params, key: Array, design: Design) -> Mind:
        """The mind at the start of a sequence."""
        nothing = jnp.zeros((self._questions, self.responses.width))
        habit = jnp.zeros((len(design.stimuli), *nothing.shape)) if self._has_habit else None
        state = self.agent.init(self.for_agent(params), key, design)
        return Mind(jax.tree.map(jnp.asarray, state), nothing, nothing, habit)

    def drive(
        self, params: Params, mind: Mind, x: Array, question: Array, stimulus: Array
    ) -> tuple[Float[Array, " width"], Array]:
        """The drive, and whether the agent has diverged, and so has no evidence."""
        responses = self.responses
        evidence = jnp.asarray(self.agent.evidence(self.for_agent(params), mind.agent, x), float)
        if evidence.shape != (mind.last.size,):
            raise InputError(
                f"evidence must give design.choices numbers, which is {mind.last.size} here, but "
                f"its shape is {evidence.shape}. Give one for each choice, even if there are two."
            )
        if responses.kind == "numbers" and not self.agent.standardised:
            evidence = (evidence - responses.centre) / responses.unit
        sound = jnp.all(jnp.abs(evidence) < _DIVERGED)
        drive = params[responses.sharpness] * jnp.where(sound, evidence, 0).reshape(mind.last.shape)
        drive += params["repetition"] * mind.last + params["trace"] * mind.trace
        if mind.habit is not None:
            drive += params["habit"] * jnp.tensordot(
                _one_hot(stimulus, len(mind.habit)), mind.habit, 1
            )
        bias = jnp.stack([params[name] if name else jnp.float32(0) for name in responses.biases()])
        return _one_hot(question, self._questions) @ drive + bias, ~sound

    def learn(self, params: Params, mind: Mind, row: Row, key: Array) -> Mind:
        """The mind after a trial."""
        responses = self.responses
        asked = _one_hot(row.question, self._questions)[:, None] > 0
        responded = jnp.broadcast_to(asked & row.answered, mind.last.shape)
        feedback = jnp.broadcast_to(asked & row.taught, mind.last.shape)
        if self._rewarded:
            feedback &= row.response > 0
        target = row.target
        response = row.response
        if not self.agent.standardised and responses.kind != "angles":
            target = responses.centre + responses.unit * target
            if responses.kind == "numbers":
                response = responses.centre + responses.unit * response
        trial = Trial(
            x=row.x,
            target=jnp.where(feedback, target, 0).ravel(),
            feedback=feedback.ravel(),
            response=jnp.where(responded, response, 0).ravel(),
            responded=responded.ravel(),
            key=key,
        )
        state = self.agent.update(self.for_agent(params), mind.agent, trial)
        habit = mind.habit
        if habit is not None:
            shown = _one_hot(row.stimulus, len(habit))
            change = (
                params["habit_rate"] * responded * (row.response - jnp.tensordot(shown, habit, 1))
            )
            habit += shown[:, None, None] * change
        return Mind(
            agent=jax.tree.map(jnp.asarray, state),
            last=jnp.where(responded, row.response, mind.last),
            trace=mind.trace + params["trace_rate"] * responded * (row.response - mind.trace),
            habit=habit,
        )


def _one_hot(index: Array, size: int) -> Array:
    return jnp.ones(1) if size == 1 else (jnp.arange(size) == index).astype(float)


class _AgentParams(dict[str, Array]):
    """An agent's own parameters. Asking for another says why it is not there."""

    def __missing__(self, name: str) -> Array:
        if _OF_THE_RESPONSE.fullmatch(name):
            raise InputError(
                f"{name!r} is a parameter of the response, which featjax applies to every agent. "
                "Leave it out of the agent's methods, or give yours another name."
            )
        raise InputError(f"Its parameters have no {name!r}. {checks.suggestion(name, list(self))}")


# As a pytree it is a plain dict, so an agent may pass it to `jit` or `grad`.
jax.tree_util.register_pytree_node(
    _AgentParams,
    lambda params: ((dict(params),), None),
    lambda _, children: _AgentParams(*children),
)
