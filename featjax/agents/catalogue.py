"""The agents that are compared by default, and those that a command names."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp

from featjax.agents.alcove import Alcove
from featjax.agents.chance import Chance
from featjax.agents.gated_network import GatedNetwork
from featjax.agents.interface import Agent, Free
from featjax.agents.learner import Learner
from featjax.agents.learning_curve import LearningCurve
from featjax.agents.logistic import Logistic
from featjax.agents.q_learning import QLearning
from featjax.base import checks, code
from featjax.families.backprop import backprop
from featjax.families.catalogue import FAMILIES, family_name
from featjax.families.interface import Rule

BASELINES = (
    *("chance", "learning curve", "logistic", "Q-learning", "ALCOVE"),
    *("no hidden layer", "frozen layer"),
)
_GATED = "gated network"
# A rule that settles takes few steps on each trial.
_NUMBERS: dict[str, dict[str, Any]] = {
    "predictive coding": {"steps": 20},
    "equilibrium propagation": {"beta": 0.1, "steps": 20, "dt": 0.2},
    "Hopfield propagation": {"beta": 0.1, "steps": 20, "dt": 0.3},
}
# A fit to subjects runs each trial thousands of times, so it takes fewer still. It has ranges for
# the numbers that change what a rule learns. The others only scale a layer's rate.
_FITTED_NUMBERS: dict[str, dict[str, Any]] = {
    "contrastive Hebbian": {"gamma": (-1, 1), "eta": (-0.02, 0.02)},
    "predictive coding": {"steps": 10, "dt": (0.01, 1)},
    "equilibrium propagation": {"beta": (0.01, 1), "steps": 10, "dt": 0.3},
    "Hopfield propagation": {"beta": (0.01, 1), "steps": 10, "dt": 0.5},
    "Kolen-Pollack": {"decay": (0.0001, 0.1)},
}
# The perturbation rules' noise grows with the network, so they need lower rates.
_RATES = {"node perturbation": Free(0.02, low=0), "weight perturbation": Free(0.005, low=0)}
# The frozen layer is a baseline. With one hidden layer, direct feedback is random feedback.
_NOT_BY_DEFAULT = "frozen layer", "direct feedback"


def _family(name: str, ranges: bool) -> Learner:
    make, frozen = FAMILIES[name]
    rule = make(**(_FITTED_NUMBERS if ranges else _NUMBERS).get(name, {}))
    if name == "Hopfield propagation":
        return Learner(rule, activation=jnp.tanh)
    return Learner(rule, frozen=frozen, learning_rate=_RATES.get(name) if ranges else None)


def baselines(rewarded: bool) -> dict[str, Agent]:
    agents = [Chance(), LearningCurve(), Logistic(), QLearning(), Alcove()]
    agents += [Learner(backprop(), hidden=()), Learner(backprop(), frozen=True)]
    by_name = dict(zip(BASELINES, agents, strict=True))
    return {name: agent for name, agent in by_name.items() if rewarded or name != "Q-learning"}


def usual_learners() -> dict[str, Agent]:
    """The learners that are compared unless others are named."""
    return named_learners([*(name for name in FAMILIES if name not in _NOT_BY_DEFAULT), _GATED])


def checked_learners(learners: Mapping[str, Any], kind: type[Agent]) -> dict[str, Any]:
    """A user's learners, which must all be of this kind."""
    checks.instance("learners", learners, Mapping, f"a dict from names to {kind.__name__}s")
    wanted = "a featjax.Learner" if kind is Learner else "a featjax.Learner, or any featjax.Agent"
    for name, learner in learners.items():
        checks.instance("A learner's name", name, str, "text")
        if isinstance(learner, type) and issubclass(learner, kind):
            raise checks.InputError(f"learners[{name!r}] is a class. Give {learner.__name__}().")
        checks.instance(f"learners[{name!r}]", learner, kind, wanted)
    return dict(learners)


def named_learners(names: Sequence[str], ranges: bool = True) -> dict[str, Any]:
    """Built-in learners, with or without `ranges` for their rules' numbers; and FILE.py:NAME of a
    rule, an agent, a dict of those, or a function or class that makes one from no arguments."""
    listed = list[tuple[str, object]]()
    for name in names:
        if name.casefold().replace("_", " ").replace("-", " ") == _GATED:
            listed.append((_GATED, GatedNetwork(Learner(backprop()))))
        elif ":" not in name:
            listed.append((family_name(name), _family(family_name(name), ranges)))
        else:
            made = code.imported(name, "learner")
            with checks.explained(f"{name} cannot be made without arguments"):
                made = made() if callable(made) else made
            checks.instance(
                name, made, Rule | Agent | Mapping, "a Rule, an Agent or a dict of those"
            )
            members = made if isinstance(made, Mapping) else {name.rpartition(":")[2]: made}
            listed += [
                (key, Learner(x) if isinstance(x, Rule) else x) for key, x in members.items()
            ]
    checks.distinct("The list of learners", [name for name, _ in listed])
    return dict(listed)
