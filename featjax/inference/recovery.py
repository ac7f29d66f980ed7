"""Tests `infer` on fresh learners of its prior, and on any others, faster than a call for each."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Hashable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.datasets import Task
from featjax.files.cache import cache_folder
from featjax.inference import estimator, library
from featjax.inference.estimator import LEVEL, Estimator, Pooled, levels
from featjax.inference.infer import items_and_pairs, metrics_of, pool
from featjax.inference.observation import (
    METRICS,
    SPOILERS,
    Lab,
    Recorded,
    Setups,
    Timetable,
    lasting,
    usable,
)
from featjax.inference.prior import prior_of
from featjax.inference.recordings import FEWEST_TIMES
from featjax.sweeps import worker
from featjax.sweeps.engine import Arrays

RECORDED = {"error": ("error",), "RDMs": ("rdms",), "both": ("error", "rdms")}
# Data that no rule made: by name, the kind of recording, and what is done to it.
CONTROLS = {
    "error run backward": ("error", "backward"),
    "RDMs run backward": ("rdms", "backward"),
    "noise for error": ("error", "noise"),
    "noise for RDMs": ("rdms", "noise"),
    "RDMs with items shuffled": ("rdms", "items"),
    "RDMs with entries shuffled": ("rdms", "entries"),
    "RDMs with times shuffled": ("rdms", "times"),
}
# Rules are drawn to spare, since some have learners that do not learn.
_SPARE = 1.6
_MOST_ROUNDS = 10
_MOST_DRAWS = 100


class RecordingDesign(NamedTuple):
    """The noise's SD as a share of the signal's, the times as shares of the last, and the number of
    subjects."""

    noise: float
    times: tuple[float, ...]
    subjects: int


class Recovery:
    """Tests `infer` on simulated learners of a task.

    Args:
      task, cache_dir, options: as for `infer`, whose library and estimators it shares.
      designs: each is (noise, times, subjects), with the times or a count of evenly spaced ones.
        The first is the usual design.
      trials, seed: how many rules to draw from the prior, and which.
      metric: of the learners' RDMs, which `infer` is not told.

    Attributes:
      coords: the labels of its results' dimensions.
      times: of the usual design, as shares of the last.
      networks, learning_rate, stored_bytes: of the library.
    """

    def __init__(
        self,
        task: Task,
        designs: Sequence[tuple[float, int | Sequence[float], int]],
        trials: int = 200,
        seed: int = 0,
        *,
        metric: str = "euclidean",
        cache_dir: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        kept, self._columns, pairs = items_and_pairs(task, np.arange(math.comb(len(task.items), 2)))
        self._prior = prior = prior_of(task, items=kept, **options)
        self._lab = Lab(pairs)
        self._cache = cache_folder(cache_dir)
        self._metric = METRICS.index(metrics_of(metric)[0])
        self._designs = [
            RecordingDesign(
                checks.positive("noise", noise),
                _shares(times),
                checks.integer("subjects", subjects, maximum=100),
            )
            for noise, times, subjects in designs
        ]
        self._trials = checks.integer("trials", trials)
        group = max(x.subjects for x in self._designs)
        plane = [x for x in prior.kinds if not x.family]
        plane = [
            dataclasses.replace(x, share=x.share * x.weight * len(x.learner.hidden)) for x in plane
        ]
        self._fresh = dataclasses.replace(
            prior,
            kinds=tuple(plane),
            networks=math.ceil(_SPARE * (trials + 10) * group / sum(x.share for x in plane)),
            stream=1 + _MOST_ROUNDS * checks.integer("seed", seed, 0),
            group=group,
        )
        self._estimators = {
            (times, name): Estimator(
                prior, self._lab_for(kinds), [_design(kinds, times)], self._cache, True
            )
            for times in dict.fromkeys(x.times for x in self._designs)
            for name, kinds in RECORDED.items()
        }
        self.coords: dict[str, Sized] = {
            "recorded": list(RECORDED),
            "control": list(CONTROLS),
            "learner": list(prior.families),
            **prior.space.coords,
        }
        self.times = np.array(self._designs[0].times)
        self.library_key: Hashable = prior
        self.networks = sum(prior.counts)
        self.learning_rate = prior.rate
        self.stored_bytes = library.stored_bytes(prior) + library.stored_bytes(self._fresh)

    def _lab_for(self, kinds: Sequence[str]) -> Lab:
        return self._lab if "rdms" in kinds else Lab()

    def missing(self) -> int:
        """How many of the library's networks are still to be simulated."""
        return library.missing(self._prior, self._cache)

    def library_seconds(self) -> float:
        """One worker's time for those networks. Runs with the same `library_key` share them."""
        return library.seconds([self._prior], self._cache)

    def seconds(self, with_library: bool = True) -> float:
        """One worker's time for what `load` still has to do, from a sample of the work."""
        left = sum(not x.is_stored for x in self._estimators.values())
        priors = [self._prior, self._fresh] if with_library else [self._fresh]
        simulating = library.seconds(priors, self._cache)
        return simulating + (left and left * estimator.seconds(self.networks))

    def load(self) -> None:
        """Makes or reads the library, the estimators and the fresh learners. Call it first."""
        for by_design in self._estimators.values():
            _ = by_design.weights
        parts = list[Arrays]()
        enough = False
        while not enough:
            if len(parts) == _MOST_ROUNDS:
                raise checks.InputError(
                    "Hardly any rule of this space learns the task. Choose others."
                )
            fresh = dataclasses.replace(self._fresh, stream=self._fresh.stream + len(parts))
            parts.append(library.load(fresh, self._cache, True)._asdict())
            self._learners = library.Library.joined(parts)
            rows = self._rows_by_rule()
            able = np.all(usable(self._learners, None)[rows], axis=1)
            enough = int(np.sum(able)) >= self._trials
        self._groups = np.random.default_rng(0).permutation(rows[able])
        self._draws = len(rows) / len(self._groups)

    def _rows_by_rule(self) -> np.ndarray:
        """The learners' rows, as (rule, subject).

        All of a rule's subjects have the same layer recorded.
        """
        learners = self._learners
        depth = np.array([len(x.learner.hidden) for x in self._fresh.kinds])[learners.kind]
        rule = np.unique(learners.place[:, 0], return_inverse=True)[1]
        rows = np.flatnonzero(learners.layer == rule % depth)
        return rows[np.argsort(rule[rows], kind="stable")].reshape(-1, self._fresh.group)

    def trial(self, number: int, rng: np.random.Generator) -> Arrays:
        """A rule from the prior whose learners all learn, and what is inferred of it.

        That is `true_gamma`, `true_eta` and the mean `draws` that it takes. By (design, recorded),
        it is the probability `level` at which the region first holds the rule, the 90% `region`'s
        share of the rules, and whether it was `flagged`. `prior_level` and `prior_flagged` are for
        neurons and noise from the prior too. By control, it is `control_flagged`.
        """
        group = self._groups[number]
        usual = self._designs[0]
        setups = [self._setup(network, rng) for network in group]
        place = self._learners.place[group[0]]

        @functools.cache
        def subject(number: int, noise: float, times: tuple[float, ...]) -> Arrays:
            clean = setups[number].clean()
            known = {"readout": clean.readout * [0, 1], "metric": np.array([self._metric])}
            plain = clean._replace(**known, noise=clean.noise + noise, correlation=np.zeros(1))
            return self._record(plain, times, rng)

        def scores(subjects: list[Arrays], times: tuple[float, ...], name: str) -> list[float]:
            pooled, fits = self._infer(subjects, times, name)
            cell_levels = levels(pooled.rules)
            return [
                cell_levels[*place.round().astype(int)],
                float(np.mean(cell_levels < LEVEL)),
                not fits,
            ]

        rows = [
            scores([subject(i, noise, times) for i in range(count)], times, name)
            for (noise, times, count), name in itertools.product(self._designs, RECORDED)
        ]
        level, size, flagged = np.array(rows).T.reshape(3, len(self._designs), len(RECORDED))
        any_way = [self._record(setups[0], usual.times, rng)]
        prior_level, _, prior_flagged = np.array(
            [scores(any_way, usual.times, x) for x in RECORDED]
        ).T
        gamma, eta = self._prior.space.rules(place[None])
        return {
            "level": level,
            "region": size,
            "flagged": flagged > 0,
            "prior_level": prior_level,
            "prior_flagged": prior_flagged > 0,
            "control_flagged": self._controls(subject(0, usual.noise, usual.times), rng),
            "true_gamma": gamma[0],
            "true_eta": eta[0],
            "draws": np.array(self._draws),
        }

    def infer(self, error: ArrayLike, rdms: ArrayLike, rng: np.random.Generator) -> Arrays:
        """Infers from recordings at the usual `times`, which are (subject, time) and (subject,
        time, pair).

        For each choice of what is recorded, it gives the `probability`, `plausible` and `learners`
        of `infer`, and whether it is `flagged`. It also gives the first subject's
        `control_flagged`.
        """
        pairs = zip(np.asarray(error)[..., None], np.asarray(rdms)[..., self._columns], strict=True)
        subjects = [
            dict(zip(RECORDED["both"], recorded_pair, strict=True)) for recorded_pair in pairs
        ]
        pooled, fits = zip(
            *(self._infer(subjects, self._designs[0].times, x) for x in RECORDED), strict=True
        )
        return {
            "probability": np.array([x.rules for x in pooled], "f4"),
            "plausible": np.array([levels(x.rules) < LEVEL for x in pooled]),
            "learners": np.array([x.families for x in pooled]),
            "flagged": ~np.array(fits),
            "control_flagged": self._controls(subjects[0], rng),
        }

    def _controls(self, recorded: Mapping[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
        flagged = []
        for kind, way in CONTROLS.values():
            spoiled = {kind: SPOILERS[way](recorded[kind], rng)}
            name = kind.replace("rdms", "RDMs")
            flagged.append(not self._infer([spoiled], self._designs[0].times, name)[1])
        return np.array(flagged)

    def _setup(self, network: int, rng: np.random.Generator) -> Setups:
        """Draws how a network is recorded.

        If it would not have learned by any end that is drawn, it is recorded for as long as it
        lasts.
        """
        for end in [None] * _MOST_DRAWS + [lasting(self._learners, np.array([network])).item()]:
            if len((setup := self._lab.draw(self._learners, np.array([network]), end, rng)).end):
                break
        return setup

    def _record(
        self, setup: Setups, times: tuple[float, ...], rng: np.random.Generator
    ) -> Recorded:
        recorded = self._lab.record(self._learners, setup, _design(RECORDED["both"], times), rng)
        return {kind: values[0] for kind, values in recorded.items()}

    def _infer(
        self, subjects: Sequence[Mapping[str, np.ndarray]], times: tuple[float, ...], name: str
    ) -> tuple[Pooled, bool]:
        worker.check()
        trained = self._estimators[times, name]
        kinds = RECORDED[name]
        answers = [
            trained.answer({k: x[k] for k in kinds}, _design(kinds, times)) for x in subjects
        ]
        return pool(trained, answers, [""] * len(answers))[:2]


def _design(kinds: Sequence[str], times: tuple[float, ...]) -> Timetable:
    return Timetable(tuple((kind, times) for kind in kinds))


def _shares(times: int | Sequence[float]) -> tuple[float, ...]:
    if np.ndim(times) == 0:
        times = list(range(1, 1 + checks.integer("times", times, FEWEST_TIMES, 1000)))
    values = checks.array("times", times, 1)
    if len(values) < FEWEST_TIMES or values[0] < 0 or (np.diff(values) <= 0).any():
        raise checks.InputError(f"times must be {FEWEST_TIMES} or more that rise from 0 or later.")
    return tuple(np.round(values / values[-1], 4).tolist())
