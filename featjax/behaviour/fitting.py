"""Fits an agent to subjects, and scores each by a population that was fitted without them.

The subjects are split in halves. Each half's population is fitted by stochastic EM, and then scores
the other half. That is repeated with other draws. The repeats are independent, so their spread
shows the error of having made only so many draws.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from featjax.behaviour import population
from featjax.behaviour.particles import Forecasts, Particles
from featjax.behaviour.population import Populations
from featjax.behaviour.runner import Runner
from featjax.behaviour.store import Store
from featjax.behaviour.tables import REAL, Cohort
from featjax.kernels.online import LANES
from featjax.sweeps import engine
from featjax.sweeps.engine import Arrays

Pool = Float[np.ndarray, "draw parameter"]

DRAWS = 256
# EM's rounds at the usual number of draws. In each, every subject's chains make one move.
_ROUNDS = 30
_CHAINS = LANES
_MOVES = 2
_MOST_COMPONENTS = 3
_SUBJECTS_A_COMPONENT = 15
# The posterior draws that are kept of each repeat.
_KEPT = 64


class Effort(NamedTuple):
    """How hard to fit: the draws for each subject, the repeats of the whole fit, and their seed."""

    draws: int
    repeats: int
    seed: int


class Request(NamedTuple):
    """One agent, to be fitted to a cohort.

    Attributes:
      study: that each subject is in, from 0. Each study has populations of its own.
      in_full: whether to keep more than the subjects' likelihoods.
    """

    runner: Runner
    cohort: Cohort
    study: Int[np.ndarray, " subject"]
    in_full: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """An agent's fit to one study.

    Attributes:
      log_likelihoods: each repeat's estimates.
      z: draws from each subject's posterior.
      likeliest_z, likeliest_seeds: the draw with the highest posterior density.
      population: the mixture of all that were fitted.
    """

    log_likelihoods: Float[np.ndarray, "repeat subject"]
    forecasts: Forecasts
    z: Float[np.ndarray, "repeat subject parameter draw"]
    likeliest_z: Float[np.ndarray, "subject parameter"]
    likeliest_seeds: Int[np.ndarray, "subject stretch"]
    population: Populations

    @property
    def pool(self) -> Pool:
        """All subjects' posterior draws together, from which new subjects are simulated.

        They are one more step of EM, on every subject and with no assumed shape. The Gaussians are
        wider than that, to be safe on a stranger, and their subjects would learn too badly.
        """
        return np.concatenate(np.concatenate(list(self.z.mT)))


def loss_of(
    log_likelihoods: Float[np.ndarray, "... repeat subject"],
) -> Float[np.ndarray, "... subject"]:
    """The repeats' draws are pooled, so their likelihoods are averaged."""
    return np.log(log_likelihoods.shape[-2]) - logsumexp(log_likelihoods, axis=-2)


def run(
    requests: Sequence[Request], effort: Effort, store: Store, counter: tqdm
) -> Iterator[list[Arrays]]:
    """Yields each request's repeats in turn. A repeat that is stored is not made again."""

    def work(span: engine.Span) -> Arrays:
        request = requests[span[0] // effort.repeats]
        repeat = span[0] % effort.repeats
        about = request.runner.digest, request.cohort.digest, request.in_full, effort.draws
        key = repr((*about, request.study.tolist(), effort.seed, repeat))
        return store.get(key, lambda: _repeat(request, effort, repeat))

    repeats = []
    with threadpool_limits(1, "blas"):
        for _, arrays in engine.in_order(work, len(requests) * effort.repeats):
            counter.update()
            repeats.append(arrays)
            if len(repeats) == effort.repeats:
                yield repeats
                repeats = []


def _repeat(request: Request, effort: Effort, repeat: int) -> Arrays:
    runner, cohort, study, in_full = request
    # Every agent and every repeat has the same halves, so that they differ in nothing else.
    order = pd.Series(np.random.default_rng(effort.seed).random(len(study)))
    group = 2 * study + order.groupby(study).rank().to_numpy(int) % 2
    rng = np.random.default_rng([effort.seed, repeat, int(runner.digest[:12], 16)])
    rounds = round(_ROUNDS * math.sqrt(effort.draws / DRAWS))
    populations = _populations(runner, cohort, group, rounds, rng)

    trials = cohort.starts[-1] if in_full else 0
    forecasts = Forecasts(
        *(np.zeros((trials, *shape), REAL) for shape in ((), (), (runner.features,)))
    )
    parts = []
    for subjects in runner.chunks(len(study), effort.draws):
        of_others = populations.take(group[subjects] ^ 1)
        particles = Particles(runner, cohort, subjects, of_others, effort.draws, rng)
        parts.append({"log_likelihood": particles.filter(_MOVES, forecasts if in_full else None)})
        if in_full:
            parts[-1] |= _posterior(particles)
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if in_full:
        arrays |= {f"forecast_{name}": x for name, x in forecasts._asdict().items()}
        arrays |= populations._asdict()
    return arrays


def _populations(
    runner: Runner, cohort: Cohort, group: np.ndarray, rounds: int, rng: np.random.Generator
) -> Populations:
    """Each group's own. Every subject has chains that follow their posterior as the fit goes on."""
    groups = 2 * (int(group.max()) // 2 + 1)
    guessed = Populations.guessed(groups, len(runner.model.free))
    chunks = runner.chunks(len(group), _CHAINS)
    chains = [Particles(runner, cohort, x, guessed.take(group[x]), _CHAINS, rng) for x in chunks]
    for particles in chains:
        particles.filter(moves=1)
    memberships = np.ones((len(group), 1, _CHAINS))
    for number in range(rounds + 1):
        if number == rounds // 4:
            # Subjects differ most in how well they can be predicted, so the components start so.
            components = min(
                1 + np.bincount(group).max() // _SUBJECTS_A_COMPONENT, _MOST_COMPONENTS
            )
            quality = (
                np.concatenate([x.log_likelihood.mean(axis=1) for x in chains]) / cohort.lengths
            )
            place = pd.Series(quality).groupby(group).rank(pct=True).to_numpy()
            memberships = np.eye(components)[np.ceil(place * components - 1e-9).astype(int) - 1]
            memberships = memberships[..., None].repeat(_CHAINS, axis=2)
        z = np.concatenate([particles.z for particles in chains])
        populations = population.fitted(z, memberships, group, groups)
        if number == rounds:
            break
        logs = []
        for subjects, particles in zip(chunks, chains, strict=True):
            particles.populations = populations.take(group[subjects])
            particles.move()
            logs.append(particles.populations.log_components(particles.z)[:, :-1])
        memberships = softmax(np.concatenate(logs), axis=1)
    return populations


def _posterior(particles: Particles) -> Arrays:
    density = particles.log_likelihood + particles.populations.log_density(particles.z)
    runs = np.arange(len(density))
    best = density.argmax(axis=1)
    kept = np.arange(_KEPT) * density.shape[1] // _KEPT
    return {
        "z": particles.z[..., kept].astype(np.float16),
        "density": density[runs, best],
        "likeliest_z": particles.z[runs, :, best],
        "likeliest_seeds": particles.seeds[runs, :, best],
    }


def combined(repeats: Sequence[Arrays], cohort: Cohort) -> Fit:
    """The repeats as one fit. On a trial, each counts by how well it predicted earlier ones."""

    def stacked(name: str) -> np.ndarray:
        return np.stack([arrays[name] for arrays in repeats])

    losses = stacked("forecast_loss").astype(float)
    subject = np.repeat(np.arange(len(cohort.lengths)), cohort.lengths)
    by_subject = pd.DataFrame(losses.T).groupby(subject)
    earlier = by_subject.shift(fill_value=0.0).groupby(subject).cumsum().to_numpy().T
    weights = softmax(-earlier, axis=0)
    forecasts = Forecasts(
        loss=(logsumexp(-earlier, axis=0) - logsumexp(-earlier - losses, axis=0)).astype(REAL),
        diverged=np.einsum("rt,rt->t", weights.astype(REAL), stacked("forecast_diverged")),
        means=np.einsum("rt,rtf->tf", weights.astype(REAL), stacked("forecast_means")),
    )
    best = stacked("density").argmax(axis=0), np.arange(len(cohort.lengths))
    populations = Populations(*(np.concatenate(stacked(name)) for name in Populations._fields))
    return Fit(
        log_likelihoods=stacked("log_likelihood"),
        forecasts=forecasts,
        z=stacked("z").astype(REAL),
        likeliest_z=stacked("likeliest_z")[best],
        likeliest_seeds=stacked("likeliest_seeds")[best],
        population=populations.pooled(),
    )
