"""Sums over a subject's parameters, initial weights and noise, by sequential Monte Carlo.

Draws from the population go through the trials, and are weighted by the responses so far. When a
few carry the weight they are resampled, and now and then all are moved by Metropolis's rule (Chopin
2002). So each response is predicted from earlier ones alone, and the product of those predictions
estimates the subject's likelihood.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from featjax.behaviour.population import Populations, log_sum_exp
from featjax.behaviour.runner import Report, Runner, Sample, log_likelihood
from featjax.behaviour.tables import REAL, Cohort

# A move runs all earlier trials again. Spacing the moves by a ratio keeps their cost linear.
_RATIO = 1.5
_FIRST_STRETCH = 8
_STRETCHES = 40
# The share of moves that draw new initial weights and noise, and the share of the others to accept.
_REDRAWN = 0.4
_ACCEPTED = 0.25
# A subject's draws give the shape of the moves, as if so many more had the population's.
_POPULATION_COUNT = 8


class Stretches(NamedTuple):
    """A division of each subject's trials. The draws may be resampled between its parts.

    Attributes:
      ends: 0, and the end of each stretch.
      of_trial: the stretch that each trial is in.
    """

    ends: list[int]
    of_trial: Int[np.ndarray, " trial"]

    @classmethod
    def up_to(cls, trials: int) -> "Stretches":
        """Short at first, when each response tells most."""
        longest = max(2 * _FIRST_STRETCH, trials // _STRETCHES)
        ends = [0, _FIRST_STRETCH]
        while ends[-1] < trials:
            ends.append(min(int(_RATIO * ends[-1]), ends[-1] + longest))
        return cls(ends, np.repeat(np.arange(len(ends) - 1), np.diff(ends)))


class Forecasts(NamedTuple):
    """What was predicted of each response from the earlier ones.

    Attributes:
      loss: its negative log-likelihood; 0 if it was missed.
      diverged: the weight of the draws that had no finite evidence.
      means: of its features.
    """

    loss: Float[np.ndarray, " trial"]
    diverged: Float[np.ndarray, " trial"]
    means: Float[np.ndarray, "trial feature"]


class Particles:
    """Draws for some subjects, which start as draws from each one's `populations`.

    No subject's responses change which random numbers another subject gets.

    Attributes:
      log_likelihood: of each draw, on the trials that it has been through.
    """

    def __init__(
        self,
        runner: Runner,
        cohort: Cohort,
        subjects: Int[np.ndarray, " run"],
        populations: Populations,
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        self._runner = runner
        self._cohort = cohort
        self._subjects = subjects
        self._stretches = Stretches.up_to(int(cohort.lengths.max()))
        self._rng = rng
        self._step = np.ones(len(subjects), REAL)
        self.populations = populations
        self.z = populations.draw(rng, draws)
        self.seeds = self._new_seeds((len(subjects), len(self._stretches.ends) - 1, draws))
        self.log_likelihood = np.zeros((len(subjects), draws), REAL)

    def _new_seeds(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._rng.integers(2**32, size=shape, dtype=np.uint32)

    def filter(self, moves: int, forecasts: Forecasts | None = None) -> Float[np.ndarray, " run"]:
        """Goes through all the trials, and gives each subject's log-likelihood.

        It fills in their rows of any `forecasts`. The draws then follow the posterior, unweighted.
        """
        runs, _, draws = self.z.shape
        lengths = self._cohort.lengths[self._subjects]
        state = self._runner.blank(runs, draws)
        evidence = np.zeros(runs)
        # The log-likelihoods when the draws last had equal weights.
        base = np.zeros((runs, draws), REAL)
        moved_at = _FIRST_STRETCH
        for stretch, stop in enumerate(self._stretches.ends[1:]):
            trials = range(self._stretches.ends[stretch], stop)
            self._advance(state, trials, base, forecasts)
            log_weights = log_likelihood(state) - base
            total = log_sum_exp(log_weights, axis=1)
            weights = np.exp(log_weights - total[:, None])
            going_on = lengths > stop
            moving = going_on & (stop >= _RATIO * moved_at)
            uneven = draws * np.sum(weights**2, axis=1) > 2
            resampled = moving | (going_on & uneven) | ~going_on.any()
            evidence[resampled] += total[resampled] - np.log(draws)
            places = (self._rng.random((runs, 1)) + np.arange(draws)) / draws
            for run in np.flatnonzero(resampled):
                parents = np.searchsorted(np.cumsum(weights[run, :-1], dtype=float), places[run])
                for array in self.z[run], self.seeds[run, : stretch + 1], state[run]:
                    array[:] = array.take(parents, axis=1)
            self.log_likelihood = log_likelihood(state).copy()
            if not going_on.any():
                break
            if moving.any():
                moved_at = stop
                for _ in range(moves):
                    self.move(stop, np.flatnonzero(moving), state)
            base[resampled] = self.log_likelihood[resampled]
        return evidence

    def _advance(
        self, state: np.ndarray, trials: range, base: np.ndarray, forecasts: Forecasts | None
    ) -> None:
        given = (
            Sample(self.z, self.seeds),
            state,
            self._cohort,
            self._subjects,
            self._stretches.of_trial,
        )
        if forecasts is None:
            self._runner.run(*given, trials)
            return
        for piece in self._runner.pieces(trials, state):
            before = log_likelihood(state) - base
            report = self._runner.run(*given, piece, report=True)
            rows = self._cohort.rows(self._subjects, piece)
            for whole, part in zip(forecasts, _forecasts(before, report), strict=True):
                whole[rows[rows >= 0]] = part[rows >= 0]

    def move(
        self,
        stop: int | None = None,
        runs: np.ndarray | None = None,
        state: np.ndarray | None = None,
    ) -> None:
        """One Metropolis step, towards the posterior given the trials before `stop`.

        Each proposal is a step of an autoregression about a Gaussian that fits the subject's draws.
        Any `state` is kept in step.
        """
        runs = np.arange(len(self.z)) if runs is None else runs
        rng = self._rng
        z = self.z[runs]
        populations = self.populations.take(runs)
        centre, root = _gaussian(z, self.log_likelihood[runs], populations)
        white = np.linalg.inv(root) @ (z - centre)
        shape = len(runs), 1, z.shape[2]
        step = np.minimum(
            self._step[runs, None, None] * np.exp(rng.standard_normal(shape, REAL) / 2), 1
        )
        new_white = np.sqrt(1 - step**2) * white + step * rng.standard_normal(z.shape, REAL)
        redrawn = rng.random(shape) < _REDRAWN
        seeds = self.seeds[runs]
        proposed = Sample(
            centre + root @ new_white, np.where(redrawn, self._new_seeds(seeds.shape), seeds)
        )
        new_state = self._runner.blank(len(runs), z.shape[2])
        trials = range(stop or self._stretches.ends[-1])
        subjects = self._subjects[runs]
        self._runner.run(
            proposed, new_state, self._cohort, subjects, self._stretches.of_trial, trials
        )

        gain = log_likelihood(new_state) - self.log_likelihood[runs]
        gain += populations.log_density(proposed.z) - populations.log_density(z)
        gain += np.sum(new_white**2 - white**2, axis=1) / 2
        accepted: Bool[np.ndarray, "run 1 draw"] = rng.exponential(size=shape) > -gain[:, None]
        self.z[runs] = np.where(accepted, proposed.z, z)
        self.seeds[runs] = np.where(accepted, proposed.seeds, seeds)
        self.log_likelihood[runs] = np.where(
            accepted[:, 0], log_likelihood(new_state), self.log_likelihood[runs]
        )
        if state is not None:
            state[runs] = np.where(accepted, new_state, state[runs])
        rate = np.sum(accepted & ~redrawn, axis=(1, 2)) / np.maximum(
            np.sum(~redrawn, axis=(1, 2)), 1
        )
        self._step[runs] = np.clip(self._step[runs] * np.exp(2 * (rate - _ACCEPTED)), 0.03, 1.5)


def _gaussian(
    z: np.ndarray, log_likelihood: np.ndarray, populations: Populations
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's mean, and the root of a covariance that is sound even if its draws are all one."""
    _, parameters, draws = z.shape
    distinct = 1 + np.count_nonzero(np.diff(np.sort(log_likelihood)), axis=1)[:, None, None]
    centre = z.mean(axis=2, keepdims=True)
    covariance = (z - centre) @ (z - centre).mT / draws
    covariance = covariance * np.where(np.eye(parameters), 1, distinct / (distinct + parameters))
    mixed = distinct * covariance + _POPULATION_COUNT * populations.covariance()
    return centre, np.linalg.cholesky(mixed / (distinct + _POPULATION_COUNT)).astype(REAL)


def _forecasts(before: Float[np.ndarray, "run draw"], report: Report) -> Forecasts:
    """By (run, trial), from the draws' log-weights `before` these trials."""
    log_weights = np.concatenate([before[:, None], report.log_density], axis=1).cumsum(axis=1)
    largest = log_weights.max(axis=2, keepdims=True)
    weights = np.exp(log_weights - largest)
    totals = weights.sum(axis=2, keepdims=True)
    weights = (weights / totals)[:, :-1]
    return Forecasts(
        loss=-np.diff(largest + np.log(totals), axis=1)[..., 0],
        diverged=np.einsum("rtn,rtn->rt", report.diverged, weights),
        means=np.einsum("rtfn,rtn->rtf", report.means, weights),
    )
