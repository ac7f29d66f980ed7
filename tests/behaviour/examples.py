"""A user's agent, and short ways to read and to fit."""

import jax.numpy as jnp
import people
import pytest

import featjax
from featjax.agents import catalogue

QUICK = {"draws": 64, "seeds": 2, "recovery": 0, "progress": False}


class Delta(featjax.Agent):
    parameters = {"rate": featjax.Free(0.2, low=0, high=1)}

    def init(self, params, key, design):
        return jnp.zeros((design.inputs, design.choices))

    def evidence(self, params, state, x):
        return x @ state

    def update(self, params, state, trial):
        error = trial.feedback * (trial.target - trial.x @ state)
        return state + params["rate"] * jnp.outer(trial.x, error)


def delta(**parameters):
    agent = Delta()
    agent.parameters = Delta.parameters | parameters
    return agent


def read(table, **options):
    roles = people.BANDIT if "reward" in table else people.SORTING
    return featjax.datasets.read_trials(table, **roles | options, quiet=True)


def compare(trials, learners, baselines=("chance",), **options):
    """The public call, with only these of the baselines, which take most of its time."""
    every = catalogue.baselines(rewarded=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalogue, "baselines", lambda _: {name: every[name] for name in baselines})
        return featjax.compare_learners(trials, learners, **QUICK | options)
