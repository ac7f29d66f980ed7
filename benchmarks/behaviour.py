"""Times agents against a plain `scan` of a `vmap`, and `compare_learners` as a study grows.

    taskset -c 0 python -m benchmarks.behaviour

The plain scan has the agent's own methods, a softmax with a lapse, and nothing else.
"""

import dataclasses
import os
import tempfile
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import featjax
from benchmarks.timing import Contender, race
from featjax import Agent, Free
from featjax.agents import Trial, catalogue
from featjax.behaviour.runner import Sample
from featjax.behaviour.study import Study
from featjax.datasets import Trials

DRAWS = 256
TRIALS = 256
SUBJECTS = 4
HIDDEN = 24


class Network(Agent):
    """A user's 3-24-1 network, written with matrix products."""

    parameters = {"rate": Free(0.03, low=0, spread=0.3)}

    def init(self, params: Any, key: Any, design: Any) -> Any:
        weights = 0.3 * jax.random.normal(key, (design.inputs + 1, HIDDEN))
        return weights[:-1], jnp.zeros(HIDDEN), weights[-1], jnp.zeros(())

    def evidence(self, params: Any, state: Any, x: Any) -> Any:
        w1, b1, w2, b2 = state
        return jnp.stack([0.0, jax.nn.relu(x @ w1 + b1) @ w2 + b2])

    def update(self, params: Any, state: Any, trial: Any) -> Any:
        w1, b1, w2, b2 = state
        h = jax.nn.relu(trial.x @ w1 + b1)
        step = params["rate"] * (trial.target[1] - trial.target[0] - h @ w2 - b2)
        delta = step * w2 * (h > 0)
        return w1 + jnp.outer(trial.x, delta), b1 + delta, w2 + step * h, b2 + step


def people(subjects: int, problems: int = 1, trials: int = TRIALS) -> Trials:
    rng = np.random.default_rng(0)
    names = ["d1", "d2", "d3"]
    table = pd.DataFrame(rng.integers(2, size=(subjects * problems * trials, 3)), columns=names)
    table["person"] = table.index // (problems * trials)
    table["problem"] = table.index // trials
    table["category"] = table.d1 ^ table.d2
    wrong = rng.random(len(table)) < np.exp(-(table.index % trials) / 30) / 2
    table["response"] = table.category ^ wrong
    roles: dict[str, Any] = {"subject": "person", "target": "category", "response": "response"}
    return featjax.datasets.read_trials(
        table, inputs=names, sequence="problem", **roles, quiet=True
    )


def in_featjax(study: Study, agent: Agent, kernel: bool = True) -> Contender:
    os.environ["FEATJAX_CPU_KERNEL"] = str(int(kernel))
    runner = study.runner(agent)
    state = runner.blank(SUBJECTS, DRAWS)
    del os.environ["FEATJAX_CPU_KERNEL"]
    rng = np.random.default_rng(0)
    z = rng.normal(0, 0.3, (SUBJECTS, len(runner.model.free), DRAWS))
    sample = Sample(z, rng.integers(2**32, size=(SUBJECTS, 1, DRAWS), dtype=np.uint32))
    given = study.written(agent)[2], np.arange(SUBJECTS), np.zeros(TRIALS, int), range(TRIALS)
    return Contender(lambda: runner.run(sample, state, *given), SUBJECTS * DRAWS * TRIALS)


def plain(study: Study, agent: Agent) -> Contender:
    rows, designs, _ = study.written(agent)
    design = jax.tree.map(lambda x: x[0], designs)
    z = np.random.default_rng(0).normal(0, 0.3, DRAWS).astype("f4")
    params = {name: free.value(z) for name, free in study.runner(agent).model.free.items()}
    every = np.ones(2, bool)

    def step(params: Any, state: Any, key: Any, row: Any) -> Any:
        x, target, response, number = row
        drive = params["inverse_temperature"] * agent.evidence(params, state, x)
        chosen = (1 - params["lapse"]) * jax.nn.softmax(drive) @ response + params["lapse"] / 2
        trial = Trial(x, target, every, response, every, jax.random.fold_in(key, number))  # type: ignore[arg-type]
        return agent.update(params, state, trial), jnp.log(chosen)

    @jax.jit
    def log_likelihoods(params: Any, keys: Any, trials: Any) -> Any:
        states = jax.vmap(agent.init, (0, 0, None))(params, keys, design)
        of_all = jax.vmap(step, (0, 0, 0, None))
        return jax.lax.scan(lambda x, row: of_all(params, x, keys, row), states, trials)[1].sum(0)

    keys = jax.random.split(jax.random.key(0), DRAWS)
    trials = rows.x[:TRIALS], rows.target[:TRIALS], rows.response[:TRIALS], np.arange(TRIALS)
    return Contender(lambda: log_likelihoods(params, keys, trials), DRAWS * TRIALS)


def seconds(trials: Trials) -> float:
    learners = {"backprop": featjax.Learner(featjax.rules.backprop())}
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        options: dict[str, Any] = {"draws": 32, "seeds": 2, "recovery": 0, "progress": False}
        featjax.compare_learners(trials, learners, cache_dir=cache, **options)
        return time.perf_counter() - start


def main() -> None:
    study = Study(people(SUBJECTS), habit=False)
    agents: dict[str, Agent] = {"a user's network": Network()}
    for name, agent in catalogue.usual_learners().items():
        if isinstance(agent, featjax.Learner):
            agents[name] = dataclasses.replace(agent, hidden=(HIDDEN,))
    contenders = {"a user's network, without the kernel": in_featjax(study, Network(), False)}
    for name, agent in agents.items():
        contenders[name] = in_featjax(study, agent)
        contenders[f"{name}, plain"] = plain(study, agent)
    times = race(contenders, 7, "µs for one draw and trial")
    print()
    for name in (x for x in contenders if not x.endswith("plain")):
        print(
            f"{name}: {times[name.partition(',')[0] + ', plain'] / times[name]:.1f} times as fast"
        )

    print()
    seconds(people(4))  # Python and JAX warm up.
    for what, sizes in {
        "subjects": (30, 1),
        "problems": (10, 30, 8),
        "trials": (10, 1, 256),
    }.items():
        place = ["subjects", "problems", "trials"].index(what)
        larger = [size * (10 if i == place else 1) for i, size in enumerate(sizes)]
        few = seconds(people(*sizes))
        many = seconds(people(*larger))
        print(
            f"{sizes[place]} {what}: {few:.1f} s. Ten times as many: {many:.1f} s "
            f"({many / few:.1f}×)"
        )


if __name__ == "__main__":
    main()
