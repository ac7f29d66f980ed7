"""Learners for `rule_recovery` that `simulate` and `fit` make, and not `infer`'s own code."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import optax
from scipy.spatial.distance import pdist

import featjax
from featjax import datasets, models, rules
from featjax.studies.common.families import ChosenFamily


class Variant(NamedTuple):
    """How a learner, or the way in which it is recorded, differs from the plainest."""

    hidden: tuple[int, ...] = (32,)
    rectified: bool = False
    accuracy: bool = False
    neurons: int = 0
    subjects: int = 1


VARIANTS = {
    "32 linear units": Variant(),
    "1 − accuracy as the error": Variant(accuracy=True),
    "50 noisy neurons": Variant(neurons=50),
    "8 hidden units": Variant(hidden=(8,)),
    "two hidden layers": Variant(hidden=(32, 32)),
    "rectifiers": Variant(rectified=True),
    "30 subjects": Variant(subjects=30),
}
# On the paper's task a learner of the usual speed is followed for this many epochs.
_EPOCHS = 6000
_STRONGEST = 15**0.5
_PAPERS_RATE = 0.005
# Each neuron's noise as a share of the signal, and its correlation from one time to the next.
_NEURAL_NOISE = 0.5
_CORRELATION = 0.7
# Rectifiers and deep networks learn in time only from larger weights.
_LARGER_SCALES = 0.02, 0.2


class Recording(NamedTuple):
    """The `error` (subject, time) and `rdms` (subject, time, pair), and whether all learned."""

    error: np.ndarray
    rdms: np.ndarray
    learned: bool


@dataclass(frozen=True)
class LearnerRecorder:
    """Each learner has its own seed, speed and initial scale.

    Attributes:
      times: as shares of the last.
      rate: the usual learning rate, to which η refers.
      init_scale, speed: the least and the most. Speed multiplies both λ and η.
    """

    task: datasets.Task
    times: np.ndarray
    rate: float
    noise: float
    metric: str
    init_scale: Sequence[float]
    speed: Sequence[float]

    def _epochs(self, rng: np.random.Generator) -> np.ndarray:
        """A faster learner is recorded for longer, which comes to the same."""
        usual = _EPOCHS * _PAPERS_RATE * _STRONGEST / (self.rate * self.task.modes.s[0])
        return np.round(self.times * usual * _between(self.speed, rng)).astype(int)

    def of_point(
        self, gamma: float, eta: float, variant: Variant, rng: np.random.Generator
    ) -> Recording:
        if variant.rectified:
            rule = rules.contrastive_hebbian(gamma, eta * len(self.task.items))
            return self.of_family(ChosenFamily(rule), _between(_LARGER_SCALES, rng), rng, variant)
        deep = len(variant.hidden) > 1
        epochs = self._epochs(rng)
        scale = _between(_LARGER_SCALES if deep else self.init_scale, rng)
        measure = "settled_error" if deep else "error"
        run = functools.partial(
            rules.simulate,
            self.task,
            gamma,
            eta,
            rng.integers(2**31, size=variant.subjects).tolist(),
            learning_rate=self.rate,
            hidden=variant.hidden,
            init_scale=scale,
            dynamics="euler" if deep else "one_step",
            record=[measure],
        )
        if deep:  # Many learn and later diverge. They are recorded until their error is least.
            least = run(epochs=epochs[-1])[measure].fillna(np.inf).idxmin("epoch").item()
            epochs = np.round(self.times * max(least, 100)).astype(int)
        steps = np.unique([0, *epochs]).tolist()
        layers = len(variant.hidden)
        curves = run(epochs=steps[-1], snapshots=steps, record_every=steps).squeeze(
            ["gamma", "eta"]
        )
        names = measure, f"activity_{rng.integers(layers) + 1}", f"activity_{layers + 1}"
        error, hidden, outputs = (curves[name].values for name in names)
        return self._recorded(error, hidden, outputs, np.searchsorted(steps, epochs), variant, rng)

    def of_family(
        self,
        family: ChosenFamily,
        scale: float,
        rng: np.random.Generator,
        variant: Variant = VARIANTS["32 linear units"],
    ) -> Recording:
        widths = *variant.hidden, len(self.task.properties)
        epochs = self._epochs(rng)
        model = models.dense_stack(
            widths, jax.nn.relu if variant.rectified else None, variant.rectified
        )
        steps = np.unique([0, *epochs])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*had not settled")
            fitted = featjax.fit(
                model,
                self.task,
                family.rule,
                family.optimizer(optax.sgd),
                learning_rate=self.rate * len(self.task.items),
                steps=steps[-1],
                seeds=[int(rng.integers(2**31))],
                init_scale=scale,
                record_every=steps,
                snapshots=steps,
                stimuli=self.task.inputs,
            )
        curves = fitted.error.values, fitted.activity_1.values, fitted.activity_2.values
        return self._recorded(*curves, np.searchsorted(steps, epochs), variant, rng)

    def _recorded(
        self,
        error: np.ndarray,
        hidden: np.ndarray,
        outputs: np.ndarray,
        rows: np.ndarray,
        variant: Variant,
        rng: np.random.Generator,
    ) -> Recording:
        learned = bool(np.all(error[:, -1] < 0.95 * error[:, 0]))
        error, hidden, outputs = (np.nan_to_num(x[:, rows]) for x in (error, hidden, outputs))
        if variant.accuracy:
            middle = (self.task.targets.min() + self.task.targets.max()) / 2
            error = np.mean((outputs > middle) != (self.task.targets > middle), axis=(2, 3))
        if variant.neurons:
            hidden = hidden @ rng.normal(size=(hidden.shape[-1], variant.neurons))
            noise = rng.normal(size=hidden.shape)
            for time in range(1, len(rows)):
                noise[:, time] *= (1 - _CORRELATION**2) ** 0.5
                noise[:, time] += _CORRELATION * noise[:, time - 1]
            hidden += _NEURAL_NOISE * hidden.std() * noise
        rdms = np.nan_to_num([[pdist(x, self.metric) for x in subject] for subject in hidden])
        error, rdms = (x + self.noise * x.std() * rng.normal(size=x.shape) for x in (error, rdms))
        return Recording(error, rdms, learned)


def _between(ends: Sequence[float], rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(*np.log([min(ends), max(ends)]))))
