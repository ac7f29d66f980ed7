"""A study's trials, ready for any agent; and simulated subjects on those trials, or on others."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from featjax.agents.interface import Agent, Design
from featjax.behaviour.fitting import Pool
from featjax.behaviour.responses import response_model
from featjax.behaviour.runner import Runner, Sample
from featjax.behaviour.subject import SubjectModel
from featjax.behaviour.tables import REAL, Coder, Cohort, Row, cohort_of
from featjax.datasets import Trials
from featjax.kernels import online


class Simulated(NamedTuple):
    """Subjects who were drawn from a population, and made their own responses.

    Attributes:
      means: of each response's features, over all the draws.
      responses, z: those of the first draw, which serves as a simulated subject.
    """

    means: Float[np.ndarray, "trial feature"]
    responses: Float[np.ndarray, "trial width"]
    z: Float[np.ndarray, "subject parameter"]


class Study:
    """Trials, their model of responses, and whether subjects have a habit for each stimulus."""

    def __init__(self, trials: Trials, habit: bool) -> None:
        self.trials = trials
        self.habit = habit
        self.responses = response_model(trials)
        self.scored = np.bincount(trials.subject, ~np.isnan(trials.response)).astype(int)
        self._written: dict[bool, tuple[Row, Design, Cohort]] = {}

    def coder(self, agent: Agent) -> Coder:
        return Coder(self.trials, self.responses, agent.standardised)

    def written(self, agent: Agent) -> tuple[Row, Design, Cohort]:
        """The trials in the agent's units. With rewards, each row has every choice's `payoffs`,
        of which an agent is shown only that of the response."""
        if agent.standardised not in self._written:
            rows, design = self.coder(agent).rows(self.trials, self.payoffs)
            self._written[agent.standardised] = rows, design, cohort_of(self.trials, rows, design)
        return self._written[agent.standardised]

    def part(
        self, agent: Agent, subjects: np.ndarray, responses: Sequence[np.ndarray] = ()
    ) -> Cohort:
        """These subjects' trials; or a copy of them for each set of other `responses`."""
        every_row, _, whole = self.written(agent)
        chosen = np.flatnonzero(np.isin(self.trials.subject, subjects))
        copies = len(responses) or 1
        rows = Row(*(field[np.tile(chosen, copies)] for field in every_row))
        if responses:
            rows = rows._replace(response=np.concatenate(responses))
        opens = np.tile(np.asarray(whole.tables.opens)[chosen], copies)
        tables = whole.tables._replace(trials=online.packed(rows, len(opens), REAL), opens=opens)
        return Cohort(tables, np.r_[0, np.cumsum(np.tile(whole.lengths[subjects], copies))])

    def runner(self, agent: Agent, simulating: bool = False) -> Runner:
        rows, design, _ = self.written(agent)
        return self.runner_for(agent, rows, design, simulating)

    def runner_for(self, agent: Agent, rows: Row, design: Design, simulating: bool) -> Runner:
        return Runner(
            SubjectModel(agent, self.responses, design, self.habit), rows, design, simulating
        )

    @functools.cached_property
    def rewards_by_accuracy(self) -> tuple[float, float] | None:
        """What a wrong and a right choice earn, if that settles every reward of the study."""
        trials = self.trials
        if trials.reward is None:
            return None
        paid = ~np.isnan(trials.reward)
        if np.isnan(trials.correct[paid]).any():
            return None
        right = trials.response == trials.correct
        wrong_pays, right_pays = (
            np.unique(trials.reward[paid & (right == x)]) for x in (False, True)
        )
        if len(wrong_pays) == len(right_pays) == 1:
            return wrong_pays[0], right_pays[0]
        return None

    def known_payoffs(self, trials: Trials) -> Float[np.ndarray, "trial choice"] | None:
        """What each choice would earn on these trials, if their right answers settle that."""
        if self.rewards_by_accuracy is None:
            return None
        right = self.responses.code(trials.correct).astype(int)
        earned = np.take(self.rewards_by_accuracy, right)
        return np.where(np.isnan(trials.correct)[:, None], np.nan, earned)

    @functools.cached_property
    def payoffs(self) -> Float[np.ndarray, "trial choice"] | None:
        """What each choice would have earned. A table has only what the response did earn.

        If the others' rewards are unknown, each stands in with what that choice earned at the
        nearest time in that sequence, for that stimulus; or else with the sequence's least reward.
        """
        trials = self.trials
        if trials.reward is None:
            return None
        payoffs = self.known_payoffs(trials)
        if payoffs is None:
            rewards = pd.Series(trials.reward)
            times = pd.Series(np.arange(len(trials)))
            least = rewards.groupby(trials.sequence).transform("min")
            series = trials.series
            columns = []
            for choice in range(self.responses.width):
                seen = times.where((trials.response == choice) & rewards.notna()).groupby(series)
                before = seen.ffill()
                after = seen.bfill()
                nearest = after.where(before.isna() | (after - times < times - before), before)
                columns.append(nearest.map(rewards).fillna(least))
            payoffs = np.column_stack(columns)
        return np.where(np.isnan(trials.reward)[:, None], np.nan, payoffs)


def simulate(
    runner: Runner, cohort: Cohort, population: Pool, draws: int, rng: np.random.Generator
) -> Simulated:
    """Takes so many draws from a population through each subject's trials, with new seeds."""
    means = np.zeros((cohort.starts[-1], runner.features), REAL)
    responses = np.zeros((cohort.starts[-1], runner.model.responses.width), REAL)
    one_stretch = np.zeros(cohort.lengths.max(), int)
    first_z = []
    for subjects in runner.chunks(len(cohort.lengths), draws):
        z = rng.choice(population, (len(subjects), draws)).mT
        sample = Sample(z, rng.integers(2**32, size=(len(subjects), 1, draws), dtype=np.uint32))
        state = runner.blank(len(subjects), draws)
        for piece in runner.pieces(range(cohort.lengths[subjects].max()), state):
            report = runner.run(sample, state, cohort, subjects, one_stretch, piece, report=True)
            rows = cohort.rows(subjects, piece)
            means[rows[rows >= 0]] = report.means.mean(axis=-1)[rows >= 0]
            responses[rows[rows >= 0]] = report.response[..., 0][rows >= 0]
        first_z.append(z[..., 0])
    return Simulated(means, responses, np.concatenate(first_z))
