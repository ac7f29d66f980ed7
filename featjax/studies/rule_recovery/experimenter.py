"""Recording simulated learners under each design, and inferring their rule."""

import functools
import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from featjax.rules.linear.inference import posterior
from featjax.rules.linear.inference.inferring import LEVEL, Subject, judged, pooled
from featjax.rules.linear.inference.library import Library, Prior
from featjax.rules.linear.inference.matching import Matcher
from featjax.studies import Arrays
from featjax.studies.rule_recovery.learners import CONTROLS, Learner, Population, Recorded
from featjax.sweeps import worker

RECORDED = {"error": ("error",), "RDMs": ("rdms",), "both": ("error", "rdms")}


class Design(NamedTuple):
    noise: float
    times: int
    subjects: int


class Experimenter:
    """Records learners, and infers their rule as `rules.infer` does."""

    def __init__(self, found: Library, population: Population, designs: Sequence[Design]) -> None:
        self._population, self._designs, pairs = population, designs, np.arange(len(found.basis))
        self._matchers = {
            count: Matcher(found, np.arange(1.0, count + 1), pairs, known_rate=False)
            for count in {design.times for design in designs}
        }

    def _record(self, learner: Learner, design: Design, rng: np.random.Generator) -> Recorded:
        return learner.recorded(self._population.rows(design.times), design.noise, rng)

    def judge(self, recorded: Recorded) -> list[Subject]:
        """From each choice in `RECORDED` that these recordings allow."""
        worker.check()
        matcher = self._matchers[len(next(iter(recorded.values())))]
        match = matcher(recorded, None)
        choices = [kinds for kinds in RECORDED.values() if set(kinds) <= set(recorded)]
        return [judged(matcher, match.of(kinds), recorded, None) for kinds in choices]

    def trial(self, place: np.ndarray, learners: list[Learner], rng: np.random.Generator) -> Arrays:
        @functools.cache
        def subject(number: int, noise: float, times: int) -> dict[str, Subject]:
            recorded = self._record(learners[number], Design(noise, times, 1), rng)
            return dict(zip(RECORDED, self.judge(recorded), strict=True))

        truth, rows = tuple(np.round(place).astype(int)), []
        for (noise, times, count), name in itertools.product(self._designs, RECORDED):
            subjects = [subject(number, noise, times)[name] for number in range(count)]
            probability, fits, _ = pooled(subjects, [""] * count)
            levels = posterior.levels(probability)
            rows.append((levels[truth], np.mean(levels < LEVEL), not fits))
        level, size, flagged = np.array(rows, float).T.reshape(3, len(self._designs), len(RECORDED))
        recorded = self._record(learners[0], self._designs[0], rng)
        controls = [
            self.judge({kind: spoil(recorded[kind], rng)})[0].objection is not None
            for kind, spoil in CONTROLS.values()
        ]
        found = {"level": level, "region": size, "flagged": flagged > 0}
        return found | {"control_flagged": np.array(controls)}

    def maps(self, learner: Learner, rng: np.random.Generator) -> Arrays:
        """Under the usual design. A learner that diverged is flagged, and has no probability."""
        lost = not np.isfinite(learner.error[-1])
        recorded = self._record(Learner(*map(np.nan_to_num, learner)), self._designs[0], rng)
        subjects = self.judge(recorded)
        probability = np.array([posterior.probability([x.weighed.density]) for x in subjects])
        return {
            "probability": np.where(lost, np.nan, probability).astype("f4"),
            "plausible": np.array([posterior.levels(x) < LEVEL for x in probability]) & (not lost),
            "flagged": np.array([lost or x.objection is not None for x in subjects]),
        }


def unit_seconds(
    prior: Prior, population: Population, designs: Sequence[Design]
) -> tuple[float, float]:
    """To simulate a network, and to infer a rule, which is timed against random curves."""
    observer, rng = prior.observer(), np.random.default_rng(0)
    observer.simulator.warm_up(observer.chunk_size)
    shape, pairs = (
        (prior.networks, len(prior.times)),
        len(prior.task.items) * (len(prior.task.items) - 1) // 2,
    )
    error, basis = rng.random(shape, "f4"), np.linalg.qr(rng.random((pairs, 3), "f4")).Q
    blank = Library(prior, error, rng.random((*shape, 3), "f4"), basis, np.full(shape[0], shape[1]))
    experimenter = Experimenter(blank, population, designs[:1])
    recorded = {"rdms": rng.random((designs[0].times, pairs))}
    experimenter.judge(recorded)
    began = time.process_time()
    experimenter.judge(recorded)
    seconds = time.process_time() - began
    return observer.simulator.network_seconds(), seconds
