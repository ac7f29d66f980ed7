"""Simulated learners whose rule is hidden, and what an experimenter would record of them."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import optax
from ml_collections import ConfigDict

import featjax
from featjax import models, rules
from featjax.base import checks
from featjax.labelled.pairs import pairs_of, stimuli_in
from featjax.rules.linear import pacing
from featjax.rules.linear.inference.library import METRICS, Prior
from featjax.rules.linear.inference.matching import LEAST_LEARNING
from featjax.rules.linear.inference.observer import Observer, hidden_rdms
from featjax.rules.linear.simulator import Cells
from featjax.studies.families import Family

# A learner is followed for this share of the library's epochs: about 8,000 on the paper's task.
_LENGTH, _MOST_DRAWS = 0.4, 100
Recorded = dict[str, np.ndarray]
Generators = Sequence[np.random.Generator]


class Learner(NamedTuple):
    """`error` (time,) and `rdms` (time, pair), free of noise."""

    error: np.ndarray
    rdms: np.ndarray

    @property
    def learns(self) -> bool:
        """After the first time, which is 0."""
        return bool(self.error[1] - self.error[-1] > LEAST_LEARNING * self.error[0])

    def recorded(self, rows: np.ndarray, noise: float, rng: np.random.Generator) -> Recorded:
        clean = {"error": self.error[rows, None], "rdms": self.rdms[rows]}
        return {k: x + noise * x.std() * rng.standard_normal(x.shape) for k, x in clean.items()}


class Population:
    """Learners of a task, seen at time 0 and at every time of each count in `times`."""

    def __init__(self, prior: Prior, config: ConfigDict, times: Sequence[int]) -> None:
        self.prior, self._metric = prior, checks.choice("learners.metric", config.metric, METRICS)
        self._ranges = [_range(f"learners.{key}", config[key]) for key in ("init_scale", "speed")]
        self._shares = np.unique([i / count for count in times for i in range(count + 1)])
        self._epochs = np.round(self._shares * _LENGTH * prior.epochs * prior.step).astype(int)
        checks.distinct("The list of recorded epochs, from times,", self._epochs.tolist())
        scale, speed = (low for low, _ in self._ranges)
        self._observer = Observer(
            prior.task, self._epochs.tolist(), prior.hidden, prior.rate * speed, scale
        )

    def rows(self, times: int) -> np.ndarray:
        """Where this many evenly spaced times are among a learner's."""
        return np.searchsorted(self._shares, np.arange(1, times + 1) / times)

    def warm_up(self) -> None:
        self._observer.simulator.warm_up(self._observer.chunk_size)

    def of_rules(self, gamma: np.ndarray, eta: np.ndarray, rngs: Generators) -> list[Learner]:
        """One for each rule, with its own seed, speed and initial scale."""
        scale, speed = np.exp([[rng.uniform(*np.log(x)) for rng in rngs] for x in self._ranges])
        seeds = np.array([rng.integers(2**31) for rng in rngs])
        cells = Cells(gamma, eta * speed, seeds, self.prior.rate * speed, scale)
        return [Learner(error, hidden_rdms(x, self._metric)) for error, x in self._observer(cells)]

    def trials(
        self, rngs: Generators, subjects: int
    ) -> list[tuple[np.ndarray, list[Learner], int]]:
        """For each generator: a place in the space, its learners, and how many draws that took."""
        found: dict[int, tuple[np.ndarray, list[Learner], int]] = {}
        for draws in range(1, _MOST_DRAWS):
            left = [i for i in range(len(rngs)) if i not in found]
            if not left:
                return [found[i] for i in range(len(rngs))]
            places = self.prior.space.places(np.array([rngs[i].random(2) for i in left]))
            own = [rngs[i] for i in left for _ in range(subjects)]
            learners = self.of_rules(*self.prior.space.rules(places.repeat(subjects, 0)), own)
            for j, i in enumerate(left):
                group = learners[j * subjects : (j + 1) * subjects]
                if all(x.learns for x in group):
                    found[i] = places[j], group, draws
        raise checks.InputError("Hardly any rule of this space learns the task. Choose others.")

    def of_family(self, family: Family, scale: float, seeds: Sequence[int]) -> list[Learner]:
        """Followed for twice as long as gradient descent needs, at twice the library's rate."""
        task, hidden, rate = self.prior.task, (self.prior.hidden,), 2 * self.prior.rate
        steps = max(
            8 * pacing.time_to_learn(task, 0, hidden, scale) / rate, 1 / np.diff(self._shares).min()
        )
        moments = np.round(self._shares * steps).astype(int)
        curves = featjax.fit(
            models.dense_stack((*hidden, len(task.properties)), None, bias=False),
            task,
            family.rule,
            family.optimizer(optax.sgd),
            learning_rate=rate * len(task.items),
            steps=moments[-1],
            seeds=seeds,
            weights=functools.partial(rules.initial_weights, task, hidden=hidden, init_scale=scale),
            record_every=moments,
            snapshots=moments,
            stimuli=task.inputs,
        )
        pairs = zip(curves.error.values, curves.activity_1.values, strict=True)
        return [Learner(error, hidden_rdms(x, self._metric)) for error, x in pairs]


def _range(name: str, values: Sequence[float]) -> tuple[float, float]:
    if len(checks.each(checks.positive, name, values)) > 2:
        raise checks.InputError(f"{name} is one number, or the least and the most.")
    return min(values), max(values)


def _with_items_shuffled(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    items = stimuli_in(x.shape[1]) or 0
    return x[:, pairs_of(rng.permutation(items).tolist(), items)]


# Data that no rule made: by name, the kind of recording, and what is done to it.
CONTROLS: dict[str, tuple[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]]] = {
    "error run backward": ("error", lambda x, rng: x[::-1]),
    "RDMs run backward": ("rdms", lambda x, rng: x[::-1]),
    "noise for error": ("error", lambda x, rng: rng.standard_normal(x.shape)),
    "noise for RDMs": ("rdms", lambda x, rng: rng.standard_normal(x.shape)),
    "RDMs with items shuffled": ("rdms", _with_items_shuffled),
    "RDMs with entries shuffled": ("rdms", lambda x, rng: rng.permuted(x, axis=1)),
    "RDMs with times shuffled": ("rdms", lambda x, rng: rng.permutation(x)),
}
