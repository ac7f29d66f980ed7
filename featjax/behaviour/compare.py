"""`compare_learners`: which learner best predicts each subject's responses, trial by trial."""

import math
import os
from collections.abc import Mapping

import numpy as np

from featjax.agents import catalogue
from featjax.agents.interface import Agent
from featjax.base import checks, machine
from featjax.base.checks import InputError
from featjax.behaviour import fitting
from featjax.behaviour.comparison import Comparison, Fitted, summarise
from featjax.behaviour.curve_check import CurveCheck
from featjax.behaviour.fitting import Effort, Request
from featjax.behaviour.recovery import Contender, RecoveryCheck
from featjax.behaviour.store import Store
from featjax.behaviour.study import Study, simulate
from featjax.datasets import Trials
from featjax.datasets.trials import Columns
from featjax.files import cache
from featjax.kernels.online import LANES
from featjax.sweeps import engine
from featjax.sweeps.progress import bar

# The simulated subjects behind a learner's curves: so many in all, and at least 32 for each real
# one.
_SIMULATED = 4096


def compare_learners(
    trials: Trials,
    learners: Mapping[str, Agent] | None = None,
    *,
    habit: bool = False,
    by: Columns = (),
    along: str | None = None,
    draws: int = fitting.DRAWS,
    seeds: int = 4,
    recovery: int | None = None,
    seed: int = 0,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Comparison:
    """Scores learners by the likelihood of held-out subjects' responses.

    Each learner goes through each subject's own trials. Subjects have their own initial weights,
    and their own parameters, from a population that is fitted to other subjects. The baselines are
    always added: "chance", "learning curve", "logistic", "ALCOVE", "no hidden layer", "frozen
    layer" and, with rewards, "Q-learning".

    Args:
      trials: from `datasets.read_trials`.
      learners: any `Agent`s, by name. By default, a `Learner` for each built-in family of rules,
        and a gated network.
      habit: whether every learner also tends to repeat its own past responses to each stimulus.
      by: the columns whose conditions have a curve each, in the check of fit.
      along: the column that the curves run along; by default the trial's place in its sequence.
      draws: of parameters and initial weights, for each subject in each repeat. It is rounded up to
        a multiple of 32. More draws take longer, and give a smaller `draw_error`.
      seeds: how many times the whole fit is repeated with other draws. It is at least 2.
      recovery: how many studies of this size to simulate from each learner, and fit again. By
        default there is one small study, of about 3,000 trials. 0 leaves the recovery out.
      seed: for all that is random.
      cache_dir: where finished fits are kept, so that a repeated call resumes.
      progress: whether to show a progress bar.
    """
    checks.instance("trials", trials, Trials, "the result of featjax.datasets.read_trials")
    effort = Effort(
        draws=LANES * math.ceil(checks.integer("draws", draws, 1, 2**16) / LANES),
        repeats=max(checks.integer("seeds", seeds, 1, 64), 2),
        seed=checks.integer("seed", seed, minimum=0),
    )
    studies = None if recovery is None else checks.integer("recovery", recovery, 0, 1000)
    checks.flag("progress", progress)
    study = Study(trials, checks.flag("habit", habit))
    check = CurveCheck(study, by, along)
    store = Store(cache.cache_folder(cache_dir))
    agents = _agents(learners, rewarded=trials.reward is not None)
    runners = {}
    simulators = {}
    for name, agent in agents.items():
        with checks.explained(f"The learner {name!r} cannot run on these trials"):
            runners[name] = study.runner(agent)
            simulators[name] = study.runner(agent, simulating=True)
            working = engine.workers() * runners[name].working_bytes(effort.draws)
            machine.require_memory(working, "Its draws", "Use fewer draws, or a smaller learner.")
    predictions = 4.0 * len(trials) * (study.responses.width + 3)
    kept = predictions * (2 * len(agents) + 3 * effort.repeats)
    machine.require_memory(
        kept, "Keeping each trial's predictions", "Use fewer learners or subjects."
    )

    one_study = np.zeros(len(trials.subjects), int)
    requests = [Request(runners[x], study.written(agents[x])[2], one_study, True) for x in agents]
    fitted = {}
    curves = {}
    simulated_draws = LANES * min(math.ceil(_SIMULATED / len(one_study) / LANES), 8)
    # Learners differ too much in cost for a forecast of the time.
    with bar("learners" if progress else None, len(agents) * effort.repeats, 0, "fits") as counter:
        results = fitting.run(requests, effort, store, counter)
        for name, request, repeats in zip(agents, requests, results, strict=True):
            fit = fitting.combined(repeats, request.cohort)
            fitted[name] = Fitted(agents[name], runners[name].model.free, fit)
            rng = np.random.default_rng(effort.seed)
            made = simulate(simulators[name], request.cohort, fit.pool, simulated_draws, rng)
            curves[name] = check.of_learner(fit.forecasts.means, made.means)
    recovered = None
    if studies != 0:
        contenders = {x: Contender(runners[x], simulators[x], fitted[x].fit.pool) for x in agents}
        recovered = RecoveryCheck(study, contenders, effort, store, progress).run(studies)
    store.trim()
    return summarise(study, fitted, check.dataset(curves), recovered, effort, store)


def _agents(learners: Mapping[str, Agent] | None, rewarded: bool) -> dict[str, Agent]:
    baselines = catalogue.baselines(rewarded)
    if learners is None:
        return baselines | catalogue.usual_learners()
    given = catalogue.checked_learners(learners, Agent)
    reserved = {name.casefold() for name in baselines}
    if taken := [name for name in given if name.strip().casefold() in reserved]:
        raise InputError(f"{taken[0]!r} is the name of a baseline. Give your learner another.")
    return baselines | given
