"""Learns the answer for the user's design from simulated recordings, and calibrates it on others.

A fifth of the library's networks are held out of training. They set how sharp the probabilities may
be, and how odd a recording must be to be flagged, as in split conformal prediction.
"""

import functools
import hashlib
import time
import timeit
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import optimize
from scipy.special import log_softmax, softmax

from featjax.base.checks import InputError
from featjax.files import atomic
from featjax.files.cache import locked_entry
from featjax.inference import library, posterior
from featjax.inference.library import Library
from featjax.inference.observation import Lab, Recorded, Setups, Timetable, spoil, usable
from featjax.inference.posterior import Answers, Examples
from featjax.inference.prior import Prior
from featjax.inference.summaries import MOST_SLOTS, Summary, components, standardise
from featjax.sweeps import engine, worker
from featjax.sweeps.engine import Arrays
from featjax.sweeps.progress import bar

LEVEL = 0.9
# The shares of the prior's own recordings that each of `Answers.doubts` may flag.
_FLAGGED = 0.045, 0.005
# Groups of these sizes are calibrated. A larger one counts as the largest.
_SUBJECTS = 1, 2, 4, 8, 16
# Raise this whenever the same library and design would give another estimator.
_VERSION = 3
_MOST_DESIGNS = 32
_HELD_OUT = 5
_SPOILED = 0.2
_BATCH = 512
# For each network of a library: the recordings to train on, and how often each is used.
_RECORDINGS = 12
_PASSES = 6
_PRODUCTS_A_NETWORK = 1.5


class Pooled(NamedTuple):
    """The probability of each family, and of each (gamma, eta) if the family is the first."""

    families: Float[np.ndarray, " family"]
    rules: Float[np.ndarray, "gamma eta"]


def levels(probability: np.ndarray) -> np.ndarray:
    """For each cell, the probability of all the cells that are likelier than it."""
    order = np.argsort(-probability, axis=None, kind="stable")
    before = np.empty(probability.size)
    before[order] = np.cumsum(probability.flat[order]) - probability.flat[order]
    return before.reshape(probability.shape)


def seconds(networks: int) -> float:
    """One worker's time for an estimator. It is mostly products of matrices, so some are timed."""
    square = np.ones((_BATCH, _BATCH), "f4")
    fastest = min(timeit.repeat(lambda: square @ square, timer=time.process_time, number=4))
    return max(networks, 2048) * _PRODUCTS_A_NETWORK * fastest / 4


class Estimator:
    """The estimator for subjects of these designs.

    It is read from the library's folder, or else made and kept.
    """

    def __init__(
        self, prior: Prior, lab: Lab, designs: Sequence[Timetable], cache: Path, progress: bool
    ) -> None:
        self._prior = prior
        self._lab = lab
        self._cache = cache
        self._progress = progress
        distinct = sorted(set(designs))
        chosen = np.linspace(0, len(distinct) - 1, min(len(distinct), _MOST_DESIGNS))
        self._designs = [distinct[round(i)] for i in chosen]
        # Each mix of kinds of recording must have been seen, however rare.
        mixes = {tuple(dict(x.times)): x for x in distinct}
        self._designs += [x for x in mixes.values() if x not in self._designs]
        self._slots: dict[str, int] = {}
        for kind, times in sorted(
            recorded for design in self._designs for recorded in design.times
        ):
            self._slots[kind] = min(max(self._slots.get(kind, 0), len(times)), MOST_SLOTS)
        key = hashlib.sha256(repr((_VERSION, lab, self._designs)).encode()).hexdigest()[:24]
        self._path = prior.folder(cache) / f"estimator-{key}" / "weights.npz"

    @property
    def is_stored(self) -> bool:
        return self._path.exists()

    @property
    def library(self) -> Library:
        return library.load(self._prior, self._cache, self._progress)

    @functools.cached_property
    def weights(self) -> Arrays:
        if stored := atomic.read_arrays(self._path):
            return stored
        networks = self.library
        with locked_entry(self._path.parent, {"slots": self._slots}, worker.check):
            if not (weights := atomic.read_arrays(self._path)):
                atomic.write_arrays(self._path, weights := self._learn(networks))
        return weights

    def answer(self, recorded: dict[str, np.ndarray], design: Timetable) -> Answers:
        """Applies the estimator to one subject's recordings, which are (time, value)."""
        batch = {kind: values[None] for kind, values in recorded.items()}
        summary = Summary(self._slots, self.weights["basis"])(
            batch, design, np.random.default_rng(0)
        )
        answered = posterior.answers(self.weights, summary, self._prior.space.shape)
        constant = not all(standardise(values).any() for values in batch.values())
        return Answers(
            answered.family[0],
            answered.cells[0],
            answered.doubts[0] + [np.inf if constant else 0, 0],
        )

    def objection(self, subject: Answers) -> str | None:
        spoiled, odd = subject.doubts > self.weights["thresholds"]
        if spoiled:
            return "the recordings look constant, random, reversed or shuffled"
        return "the recordings are unlike any that were simulated" if odd else None

    def pool(self, subjects: Sequence[Answers]) -> Pooled:
        """Subjects share the estimator's errors, and perhaps their networks. So their evidence is
        averaged, and then sharpened only as far as simulated groups of that size allow."""
        family, cells, _ = (np.mean(x, axis=0, dtype=float) for x in zip(*subjects, strict=True))
        size = np.log(len(subjects))
        known = np.log(_SUBJECTS)
        power, family_power, *offsets = (
            np.interp(size, known, x) for x in self.weights["powers"].T
        )
        rules = softmax(power * cells).reshape(self._prior.space.shape)
        # Only a family that was left out has a probability of 0.
        families = (softmax(family_power * family + offsets) + 1e-100) * self.weights["odds"]
        return Pooled(families / families.sum(), rules)

    def _learn(self, simulated: Library) -> Arrays:
        prior = self._prior
        count = len(simulated.kind)
        family = np.array([kind.family for kind in prior.kinds])[simulated.kind]
        network = np.unique(simulated.place[:, 0], return_inverse=True)[1]  # Of each layer's row.
        held_out = np.random.default_rng(0).permutation(network.max() + 1)[network] % _HELD_OUT == 0
        learners = usable(simulated, min(design.end or 0 for design in self._designs) or None)
        for number, name in enumerate(prior.families):
            if all(np.any(learners & (family == number) & (held_out == x)) for x in (0, 1)):
                continue
            learners &= family != number
            if not (prior.built_in and number):
                raise InputError(
                    f"Hardly any network of {name!r} learns this task in time. Use more networks, "
                    "or a larger init_scale; or leave learning_rate unknown."
                )
        # The plane has the most to learn. Calibration then gives each family its own odds.
        chance = learners * np.array([kind.weight for kind in prior.kinds])[simulated.kind]
        totals = np.bincount(family, chance)
        chance *= (
            np.where(family == 0, np.count_nonzero(totals), 1) / np.where(totals, totals, 1)[family]
        )
        cell = np.round(simulated.place).astype(np.int32)

        def setups(among: np.ndarray, design: Timetable, rng: np.random.Generator) -> Setups:
            drawn = rng.choice(count, 3 * _BATCH, p=chance * among / (chance @ among))
            return self._lab.draw(simulated, drawn, design.end, rng).take(slice(_BATCH))

        def recorded(drawn: Setups, design: Timetable, rng: np.random.Generator) -> Recorded:
            return self._lab.record(simulated, drawn, design, rng)

        rng = np.random.default_rng(0)
        basis = np.zeros((0, 0), "f4")
        if "rdms" in self._slots:
            design = next(x for x in self._designs if "rdms" in dict(x.times))
            basis = components(
                recorded(setups(~held_out, design, rng).clean(), design, rng)["rdms"]
            )
        summary = Summary(self._slots, basis)

        def to_train(span: engine.Span) -> Examples:
            rng = np.random.default_rng([1, span[0]])
            design = self._design(span[0])
            drawn = setups(~held_out, design, rng)
            values = recorded(drawn, design, rng)
            labels = family[drawn.network].astype(np.int32)
            spoil(values, rows := range(int(_SPOILED * len(labels))), rng)
            labels[rows] = -1
            return Examples(summary(values, design, rng), labels, cell[drawn.network])

        def to_calibrate(span: engine.Span) -> tuple[np.ndarray, Answers]:
            """Each group is one network in one setup: the case in which subjects add the least."""
            rng = np.random.default_rng([2, span[0]])
            members = []
            drawn = setups(held_out, max(self._designs, key=lambda x: x.end or 0), rng)
            for design in map(self._design, rng.integers(2**31, size=_SUBJECTS[-1])):
                timed = (
                    drawn._replace(end=np.full_like(drawn.end, design.end)) if design.end else drawn
                )
                features = summary(
                    recorded(timed, design, rng), design, np.random.default_rng(span)
                )
                members.append(posterior.answers(weights, features, prior.space.shape))
            # Of the cells, only the mean of each size of group is needed.
            means = np.cumsum([x.cells for x in members], axis=0)[np.subtract(_SUBJECTS, 1)]
            families, _, doubts = (np.stack(x, axis=1) for x in zip(*members, strict=True))
            return drawn.network, Answers(
                families, means.swapaxes(0, 1) / np.c_[list(_SUBJECTS)], doubts
            )

        # A narrow prior has few networks, but is learned no faster.
        size = max(count, prior.networks // 2)
        batches = max(_RECORDINGS * size // _BATCH, 2 * len(self._designs), 8)
        steps = batches * _BATCH * _PASSES // posterior.BATCH
        calls = max(steps // posterior.STEPS_A_CALL, min(size // 192, 12), 2)
        groups = int(np.clip(size // (2 * _BATCH), 1, 12))
        label = "estimator" if self._progress else None
        with bar(label, batches // 8 + calls + groups, unit="steps") as counter:
            pieces = []
            for (number, _), piece in engine.in_order(to_train, batches):
                pieces.append(piece)
                counter.update(number % 8 == 7)
            examples = Examples(*map(np.concatenate, zip(*pieces, strict=True)))
            del pieces
            weights = posterior.train(
                examples, len(prior.families), prior.space.shape, calls, counter.update
            )
            tested = [(x, counter.update())[0] for _, x in engine.in_order(to_calibrate, groups)]
        networks = np.concatenate([rows for rows, _ in tested])
        answers = Answers(*map(np.concatenate, zip(*(x for _, x in tested), strict=True)))
        true_cell = np.ravel_multi_index(cell[networks].T, prior.space.shape)
        calibration = _calibration(answers, family[networks], true_cell)
        return weights | calibration | {"basis": basis, "odds": prior.odds * (totals > 0)}

    def _design(self, number: int) -> Timetable:
        return self._designs[number % len(self._designs)]


def _calibration(groups: Answers, family: np.ndarray, cell: np.ndarray) -> Arrays:
    """Finds the powers and the thresholds that calibrate these answers.

    `groups` are by (group, member), but their cells by (group, size of group).
    """
    doubts = groups.doubts.reshape(-1, 2)
    plane = family == 0
    powers = []
    for i, size in enumerate(_SUBJECTS):
        power = _power(groups.cells[plane, i], cell[plane])
        powers.append([power, *_family_powers(groups.family[:, :size].mean(axis=1), family)])
    thresholds = [np.quantile(x, 1 - share) for x, share in zip(doubts.T, _FLAGGED, strict=True)]
    return {"powers": np.array(powers), "thresholds": np.array(thresholds)}


def _power(logs: Float[np.ndarray, "group cell"], truth: np.ndarray) -> float:
    """The power of the probabilities that predicts best; or less, until the region covers."""
    rows = np.arange(len(truth))
    logs = logs.astype("f4")
    likelier = logs > logs[rows, truth, None]

    def loss(log_power: float) -> float:
        return -log_softmax(np.float32(np.exp(log_power)) * logs, axis=1)[rows, truth].mean()

    power = float(np.exp(optimize.minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 0.02}).x))
    while (
        power > 0.01
        and np.mean(np.sum(softmax(power * logs, axis=1) * likelier, 1) < LEVEL) < LEVEL
    ):
        power *= 0.97
    return power


def _family_powers(logs: Float[np.ndarray, "group family"], truth: np.ndarray) -> np.ndarray:
    """The power, and each family's offset, that predict best if all families are equally common."""
    weights = 1 / np.bincount(truth)[truth]

    def loss(numbers: np.ndarray) -> float:
        of_truth = log_softmax(numbers[0] * logs + numbers[1:], axis=1)[
            np.arange(len(truth)), truth
        ]
        return 1e-3 * np.sum(numbers**2) - np.average(of_truth, weights=weights)

    return optimize.minimize(loss, np.eye(1 + logs.shape[1])[0]).x
