"""Whether these trials could tell the learners apart: each makes responses, and all are fitted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Float

from featjax.analysis import uncertainty
from featjax.behaviour import differences, fitting
from featjax.behaviour.fitting import Effort, Pool, Request
from featjax.behaviour.runner import Runner
from featjax.behaviour.store import Store
from featjax.behaviour.study import Study, simulate
from featjax.kernels.online import LANES
from featjax.sweeps.progress import bar

# The usual check is one study of about so many trials, from at least so many subjects.
_TRIALS = 3_000
_FEWEST_SUBJECTS = 8
# A learner that loses there gets a second study, with so many times the trials.
_LARGER = 4
# The values in the tables of the studies that are fitted at once.
_BATCH_VALUES = 2**23
# A learner that loses its own study by less than this a trial has not been mistaken for another.
_TOLERANCE = 0.002


class Contender(NamedTuple):
    """A learner's programs to score responses and to make them, and its fitted population."""

    runner: Runner
    simulator: Runner
    population: Pool


@dataclass(frozen=True)
class RecoveryCheck:
    """Simulates and refits these learners on a study's trials."""

    study: Study
    contenders: Mapping[str, Contender]
    effort: Effort
    store: Store
    progress: bool

    def run(self, studies: int | None) -> xr.Dataset:
        """So many studies of the real size from each learner; or for None, one small study."""
        names = list(self.contenders)
        subjects = self._subjects(math.inf if studies else _TRIALS)
        scored = self.study.scored[subjects]
        shape = len(names), studies or 1
        responses = [self._responses(names[i], subjects, number) for i, number in np.ndindex(shape)]
        quick = Effort(LANES * math.ceil(self.effort.draws / 4 / LANES), 2, self.effort.seed)
        logs = self._refit(names, subjects, responses, quick, "recovery")
        logs = logs.reshape(*shape, *logs.shape[1:])
        verdicts = np.zeros(logs.shape[:3])
        for true, number in np.ndindex(shape):
            tested = differences.paired_differences(logs[true, number], scored)
            # The true learner was not picked after the fact, so only its own pairs count.
            significant = uncertainty.corrected(tested["p"][true], "holm") < 0.05
            verdicts[true, number] = np.sign(tested["difference"][true]) * significant

        losses = fitting.loss_of(logs)
        totals = losses.sum(axis=-1)
        least = totals == totals.min(axis=-1, keepdims=True)
        per_trial = totals.mean(axis=1) / scored.sum()
        less_true = per_trial - np.diag(per_trial)[:, None]
        recovered = [
            row.min() > -2 * _TOLERANCE
            or not self._surely_loses(true, names[row.argmin()], shape[1])
            for true, row in zip(names, less_true, strict=True)
        ]
        dims = "true", "fitted"
        variables = {
            "wins": (dims, np.mean(least / least.sum(axis=-1, keepdims=True), axis=1)),
            "beats_true": (dims, np.mean(verdicts > 0, axis=1)),
            "loses_to_true": (dims, np.mean(verdicts < 0, axis=1)),
            "less_true": (dims, less_true),
            "beaten": ("true", np.mean(np.any(verdicts > 0, axis=-1), axis=1)),
            "recovered": ("true", recovered),
            "loss": (("true", "study", "fitted", "subject"), losses),
        }
        subject_names = [self.study.trials.subjects[i] for i in subjects]
        return xr.Dataset(variables, dict.fromkeys(dims, names) | {"subject": subject_names})

    def _surely_loses(self, true: str, rival: str, number: int) -> bool:
        """Whether the rival wins on a new study from the true learner, fitted with the real effort.

        The excess from finite draws is no excuse here, since it is how a true learner comes to
        lose.
        """
        subjects = self._subjects(_LARGER * _TRIALS)
        responses = self._responses(true, subjects, number)
        (logs,) = self._refit(
            [true, rival], subjects, [responses], self.effort, f"recovery of {true}"
        )
        gap = differences.gaps(logs, self.study.scored[subjects])
        return bool(gap.mean[0, 1] > _TOLERANCE and gap.p_above_zero()[0, 1] < 0.05)

    def _subjects(self, trials: float) -> np.ndarray:
        """Enough to have about so many trials."""
        answered = np.flatnonzero(self.study.scored)
        count = max(trials / self.study.scored[answered].mean(), _FEWEST_SUBJECTS)
        shuffled = np.random.default_rng(self.effort.seed).permutation(answered)
        return np.sort(shuffled[: math.ceil(min(count, len(answered)))])

    def _responses(self, name: str, subjects: np.ndarray, number: int) -> np.ndarray:
        _, simulator, population = self.contenders[name]
        cohort = self.study.part(simulator.model.agent, subjects)
        rng = np.random.default_rng([self.effort.seed, number, int(simulator.digest[:12], 16)])
        return simulate(simulator, cohort, population, LANES, rng).responses

    def _refit(
        self,
        names: Sequence[str],
        subjects: np.ndarray,
        responses: Sequence[np.ndarray],
        effort: Effort,
        label: str,
    ) -> Float[np.ndarray, "study fitted repeat subject"]:
        """The log-likelihoods of these learners, in a study for each set of responses."""
        runners = [self.contenders[name].runner for name in names]
        agents = {runner.model.agent.standardised: runner.model.agent for runner in runners}
        trials, width = responses[0].shape
        size = max(
            _BATCH_VALUES // (trials * (self.study.trials.inputs.shape[1] + 2 * width + 4)), 1
        )
        total = math.ceil(len(responses) / size) * len(names) * effort.repeats
        batches = []
        with bar(label if self.progress else None, total, 0, "fits") as counter:
            for first in range(0, len(responses), size):
                batch = responses[first : first + size]
                cohorts = {key: self.study.part(x, subjects, batch) for key, x in agents.items()}
                numbers = np.repeat(np.arange(len(batch)), len(subjects))
                requests = [
                    Request(
                        runner, cohorts[runner.model.agent.standardised], numbers, in_full=False
                    )
                    for runner in runners
                ]
                results = fitting.run(requests, effort, self.store, counter)
                logs = np.array([[x["log_likelihood"] for x in repeats] for repeats in results])
                batches.append(logs.reshape(*logs.shape[:2], len(batch), -1).transpose(2, 0, 1, 3))
        return np.concatenate(batches)
