"""How a lab might have recorded the library's networks: when, from which neurons, with what
noise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from featjax.inference.library import ERRORS, READOUTS, TIMES, Library
from featjax.labelled.pairs import pairs_of, stimuli_in

METRICS = ("euclidean", "sqeuclidean", "correlation", "cosine")
# A network counts only if it has removed this share of ‖Y‖² by the last time. With units free,
# the first rounding-sized stirrings of any network could otherwise be blown up to fit.
LEAST_LEARNING = 0.05
# Ranges that are even in their logs: the last recording's share of a network's time; the neurons
# in a sample; and the noise's SD over the signal's, in what is recorded and in each neuron.
_END = 1 / 3, 1
_NEURONS = 16, 400
_NOISE = 0.01, 0.8
_NEURAL_NOISE = 0.05, 1
_MOST_CORRELATION = 0.95
Recorded = dict[str, Float[np.ndarray, "recording time value"]]


class Timetable(NamedTuple):
    """When one subject was recorded.

    Attributes:
      times: for each kind of recording that they have, as shares of their last time.
      trials: behind each accuracy; empty if unknown.
      end: their last time as a share of the library's horizon, if the learning rate is known.
    """

    times: tuple[tuple[str, tuple[float, ...]], ...]
    trials: tuple[int, ...] = ()
    end: float | None = None


class Setups(NamedTuple):
    """What is unknown of some recordings, with an entry for each in every array.

    Attributes:
      network: its row in the library.
      end: the last time, as a share of its horizon.
      readout: what the error is, and the accuracy.
      span: (recording, 2): the least accuracy and the most.
      neurons: how many mix the hidden units; 0 if the units themselves are recorded.
      resampled: whether each time has other neurons.
      biased: whether neural noise adds to every distance, as it does without cross-validation.
      noise: (recording, 3), in the error, the accuracy and the RDMs.
      correlation: of the noise at one time with that at the next.
    """

    network: np.ndarray
    end: np.ndarray
    readout: np.ndarray
    span: np.ndarray
    metric: np.ndarray
    neurons: np.ndarray
    resampled: np.ndarray
    biased: np.ndarray
    neural_noise: np.ndarray
    noise: np.ndarray
    correlation: np.ndarray

    def take(self, rows: np.ndarray | slice | list[int]) -> "Setups":
        return Setups(*(x[rows] for x in self))

    def clean(self) -> "Setups":
        quiet = {name: 0 * getattr(self, name) for name in ("neurons", "neural_noise", "noise")}
        return self._replace(**quiet)


@dataclass(frozen=True)
class Lab:
    """What the user knows of how the recordings were made.

    Attributes:
      pairs: those that the RDMs have, among the pairs of the library's items.
      metrics: those that the RDMs may be in.
      noise: its SD as a share of the signal's, if that is known.
    """

    pairs: tuple[int, ...] = ()
    metrics: tuple[str, ...] = METRICS[:3]
    noise: float | None = None

    def draw(
        self, library: Library, networks: np.ndarray, end: float | None, rng: np.random.Generator
    ) -> Setups:
        """A setup for each of these networks, unless it would not have learned by its end."""
        count = len(networks)

        def between(ends: tuple[float, float], *shape: int) -> np.ndarray:
            return np.exp(rng.uniform(np.log(ends[0]), np.log(ends[1]), (count, *shape)))

        def some(share: float) -> np.ndarray:
            return rng.random(count) < share

        known = self.noise is not None
        # What is called the error is often one less the accuracy.
        accuracies = rng.integers(ERRORS, READOUTS, (count, 2))
        setups = Setups(
            network=networks,
            end=between(_END) * lasting(library, networks) if end is None else np.full(count, end),
            readout=np.where(
                np.c_[some(0.4), some(1)], accuracies, rng.integers(ERRORS, size=(count, 1))
            ),
            span=rng.uniform((0.05, 0.75), (0.7, 1), (count, 2)),
            metric=rng.choice([METRICS.index(x) for x in self.metrics], count),
            neurons=between(_NEURONS) * some(0.5),
            resampled=some(0.25),
            biased=some(0.6),
            neural_noise=between(_NEURAL_NOISE) * some(0 if known else 0.6),
            noise=np.full((count, 3), self.noise) if known else between(_NOISE, 3),
            correlation=rng.uniform(0, _MOST_CORRELATION, count) * some(0.6),
        )
        return setups.take(learns(library, networks, setups.end))

    def record(
        self, library: Library, setups: Setups, design: Timetable, rng: np.random.Generator
    ) -> Recorded:
        recorded = {}
        for kind, times in design.times:
            places = np.interp(setups.end[:, None] * times, TIMES, np.arange(len(TIMES)))
            if kind == "rdms":
                values = self._rdms(library, setups, places, rng)
            else:
                every = _at(library.behaviour, setups.network, places)
                readout = setups.readout[:, int(kind == "accuracy"), None, None]
                values = np.take_along_axis(every, readout, axis=2)
            size = setups.noise[:, ("error", "accuracy", "rdms").index(kind)] * values.std((1, 2))
            values += size.astype("f4")[:, None, None] * _drift(
                values.shape, setups.correlation, rng
            )
            recorded[kind] = _counted(values, setups, design, rng) if kind == "accuracy" else values
        return recorded

    def _rdms(
        self, library: Library, setups: Setups, places: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        items = library.means.shape[-1]
        networks = setups.network
        entry = np.zeros((items, items), int)
        entry[np.triu_indices(items)] = entry.T[np.triu_indices(items)] = range(
            library.roots.shape[-1]
        )
        log_size = _at(library.log_size[..., None], networks, places)
        size = np.exp(np.maximum(log_size - _largest(library, setups), -30))
        patterns = (_at(library.roots, networks, places) * size).take(entry, axis=-1)
        gram = patterns @ patterns
        # A correlation centres each pattern. In a mixture of the units, the mean is about 0.
        is_centred = (setups.metric == METRICS.index("correlation")) & (setups.neurons == 0)
        means = _at(library.means, networks[is_centred], places[is_centred]) * size[is_centred]
        gram[is_centred] -= means[..., None] * means[..., None, :]
        mixed = setups.neurons > 0
        gram[mixed] = _sampled(patterns[mixed], setups.take(mixed), rng)

        i, j = (x[list(self.pairs)] for x in np.triu_indices(items, 1))
        lengths = np.diagonal(gram, axis1=-2, axis2=-1)
        products = gram.reshape(*places.shape, -1).take(i * items + j, axis=-1)
        distances = lengths.take(i, axis=-1) + lengths.take(j, axis=-1) - 2 * products
        plain = setups.metric == 0
        angular = setups.metric >= METRICS.index("correlation")
        distances[plain] = np.sqrt(np.maximum(distances[plain], 0))
        lengths = np.sqrt(np.maximum(lengths[angular], 1e-30))
        distances[angular] = np.clip(
            1 - products[angular] / lengths[..., i] / lengths[..., j], 0, 2
        )
        return distances


def lasting(library: Library, networks: np.ndarray) -> np.ndarray:
    """The share of its horizon up to which each network has learned, and not lost it or
    diverged."""
    error = library.behaviour[networks, :, 0].astype("f4")
    sound = (error[..., :1] - error > LEAST_LEARNING) & (
        np.arange(len(TIMES)) < library.alive[networks, None]
    )
    return np.max(sound * TIMES, axis=-1)


def usable(library: Library, end: float | None) -> np.ndarray:
    """Which networks have learned by this end; or by some, if it is unknown."""
    every = np.arange(len(library.kind))
    return lasting(library, every) > 0 if end is None else learns(library, every, end)


def learns(library: Library, networks: np.ndarray, end: np.ndarray | float) -> np.ndarray:
    last = np.searchsorted(TIMES, end)
    error = library.behaviour[..., 0]
    removed = error[networks, 0] - error[networks, last]
    return (last < library.alive[networks]) & (removed > LEAST_LEARNING)


def _at(values: np.ndarray, networks: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Interpolates between the library's records, and gives (network, time, value)."""
    before = np.minimum(places.astype(int), len(TIMES) - 2)
    first, second = (values[networks[:, None], before + i].astype("f4") for i in (0, 1))
    return first + (places - before).astype("f4")[..., None] * (second - first)


def _largest(library: Library, setups: Setups) -> np.ndarray:
    """The log of a unit for the patterns, which does not depend on when they are recorded."""
    reached = np.arange(len(TIMES)) <= np.searchsorted(TIMES, setups.end)[:, None]
    return np.where(reached, library.log_size[setups.network], -np.inf).max(axis=1)[:, None, None]


def _drift(shape: tuple[int, ...], correlation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standard normal noise that is autoregressive over time, as (recording, time, ...)."""
    noise = rng.standard_normal(shape, "f4")
    kept = correlation.astype("f4").reshape(-1, *[1] * (len(shape) - 2))
    fresh = np.sqrt(1 - kept**2)
    for time in range(1, shape[1]):
        noise[:, time] = kept * noise[:, time - 1] + fresh * noise[:, time]
    return noise


def _sampled(patterns: np.ndarray, setups: Setups, rng: np.random.Generator) -> np.ndarray:
    """The Gram matrices of noisy neurons that mix the hidden units at random, to the first order
    in one over the root of their number. So many neurons cost no more than a few."""
    spread = (setups.neurons**-0.5).astype("f4")[:, None, None, None]
    power = np.mean(patterns**2, axis=(1, 2, 3), keepdims=True) * patterns.shape[-1]
    noise = setups.neural_noise.astype("f4")[:, None, None, None] * np.sqrt(power)
    identity = np.eye(patterns.shape[-1], dtype="f4")
    mixing = _drift(patterns.shape, 1.0 - setups.resampled, rng)
    mixed = patterns @ (identity + spread * 0.5**0.5 * mixing)
    independent, with_signal = (_drift(patterns.shape, setups.correlation, rng) for _ in range(2))
    half = spread * noise * (patterns @ with_signal + noise * 0.5**0.5 * independent)
    floor = setups.biased[:, None, None, None] * noise**2 * identity
    return mixed @ mixed.mT + half + half.mT + floor


def _counted(
    wrong: np.ndarray, setups: Setups, design: Timetable, rng: np.random.Generator
) -> np.ndarray:
    """The accuracy of a subject who guesses or lapses at some unknown rates."""
    if not design.trials:
        return -wrong
    extent = np.maximum(np.ptp(wrong, axis=1, keepdims=True), 1e-6)
    least, most = setups.span.T[..., None, None]
    chance = most - (most - least) * (wrong - wrong.min(axis=1, keepdims=True)) / extent
    trials = np.array(design.trials)[:, None]
    return (rng.binomial(trials, chance) / trials).astype("f4")


def _with_items_shuffled(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if not (items := stimuli_in(x.shape[1])):  # Some pairs are missing.
        return rng.permutation(x, axis=1)
    return x[:, pairs_of(rng.permutation(items).tolist(), items)]


def _noise(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal(x.shape, "f4")


# Ways to spoil one (time, value) recording so that no learner made it.
SPOILERS: Mapping[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "backward": lambda x, rng: x[::-1],
    "noise": _noise,
    "times": lambda x, rng: rng.permutation(x),
    "items": _with_items_shuffled,
    "entries": lambda x, rng: rng.permuted(x, axis=1),
    "pairs": lambda x, rng: rng.permutation(x, axis=1),
}


def spoil(recorded: Recorded, rows: range, rng: np.random.Generator) -> None:
    """Spoils one kind of each of these recordings, in place."""
    kinds = list(recorded.values())
    # Those that are harder to notice are shown more often.
    ways = ["backward", "backward", "noise", "times", *["items"] * 4, "entries", "pairs"]
    for row in rows:
        values = kinds[rng.integers(len(kinds))]
        way = ways[rng.integers(len(ways) if values.shape[2] > 1 else 4)]
        values[row] = SPOILERS[way](values[row], rng)
