"""From a learner's outputs to the probability of a response.

A response model has two numbers: how sharply responses follow the outputs, and the share that are
guesses. Trials lie along the last axis, so that a CPU's vectors run over them.
"""

import functools
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats
from jaxtyping import Float

from featjax.datasets import Trials

LAPSES = np.array([0.003, 0.03, 0.1, 0.25, 0.5, 0.9])
Outputs = Float[Array, "width seed setting trial"]


@dataclass(frozen=True)
class ResponseModel:
    """Equal ones share their compiled programs.

    Attributes:
      width: how many outputs a learner needs for one question.
      centre, unit: responses become (x − centre) / unit.
    """

    width: int
    centre: float = 0
    unit: float = 1

    # The name and the values of the sharpness, and the name of what `score` measures.
    sharpness: ClassVar[str]
    levels: ClassVar[np.ndarray]
    measure: ClassVar[str]
    discrete: ClassVar[bool] = False

    @property
    def axes(self) -> dict[str, np.ndarray]:
        return {self.sharpness: self.levels, "lapse": LAPSES}

    def code(self, answers: np.ndarray) -> Float[np.ndarray, "trial width"]:
        """The outputs that stand for these right answers; zeros for one that is unknown."""
        raise NotImplementedError

    def density(self, outputs: Outputs, response: Array) -> Float[Array, "setting level trial"]:
        """Of each trial's response, without lapses, and averaged over the seeds."""
        raise NotImplementedError

    def guess(self, response: Array) -> Array:
        """The density of a guess."""
        raise NotImplementedError

    def features(self, response: np.ndarray) -> Float[np.ndarray, "trial feature"]:
        """The functions of a response whose means a learner predicts."""
        raise NotImplementedError

    def means(self, outputs: Outputs) -> tuple[Float[Array, "feature setting level trial"], Array]:
        """Of the features: without lapses, and in a guess."""
        raise NotImplementedError

    def score(self, features: np.ndarray, correct: np.ndarray) -> Float[np.ndarray, "... trial"]:
        """How good a response with these mean features is; NaN if no answer is known to be
        right."""
        return np.where(np.isnan(correct), np.nan, np.sum(features * self.code(correct), axis=-1))

    def predictions(self, features: np.ndarray) -> np.ndarray:
        """What the user is given: the probability of each choice, or the mean response."""
        return features

    def draw(
        self, rng: np.random.Generator, outputs: np.ndarray, level: np.ndarray, lapsed: np.ndarray
    ) -> Float[np.ndarray, " trial"]:
        """Responses to one network's (trial, width) outputs."""
        raise NotImplementedError

    def log_density(
        self, outputs: Outputs, response: Array
    ) -> Float[Array, "setting level lapse trial"]:
        lapse = jnp.asarray(LAPSES, outputs.dtype)[:, None]
        followed = self.density(outputs, response)[:, :, None]
        return jnp.log((1 - lapse) * followed + lapse * self.guess(response))

    def log_likelihoods(
        self, outputs: Outputs, responses: Float[Array, "study trial"], scored: Array
    ) -> Float[Array, "study cell"]:
        return jax.lax.map(lambda x: (self.log_density(outputs, x) @ scored).ravel(), responses)

    def _by_level(self, outputs: Outputs) -> tuple[Array, Array]:
        """The outputs and the levels, to broadcast as (width, seed, setting, level, trial)."""
        return outputs[..., None, :], jnp.asarray(self.levels, outputs.dtype)[:, None]


class Choices(ResponseModel):
    """A softmax of the outputs. Two choices need one output: the evidence for the second."""

    sharpness, levels = "inverse_temperature", 2.0 ** np.linspace(-1, 5, 9)
    measure, discrete = "share correct", True

    @property
    def count(self) -> int:
        return max(self.width, 2)

    def code(self, answers: np.ndarray) -> np.ndarray:
        chosen = self.features(answers)
        return np.diff(chosen) if self.width == 1 else chosen

    def _probabilities(self, outputs: Outputs) -> Float[Array, "choice setting level trial"]:
        logits = jnp.multiply(*self._by_level(outputs))
        if self.width == 1:
            return jax.nn.sigmoid(jnp.concatenate([-logits, logits])).mean(axis=1)
        return jax.nn.softmax(logits, axis=0).mean(axis=1)

    def density(self, outputs: Outputs, response: Array) -> Array:
        chosen = jnp.arange(self.count)[:, None] == response
        return jnp.sum(self._probabilities(outputs) * chosen[:, None, None], axis=0)

    def guess(self, response: Array) -> Array:
        return jnp.full_like(response, 1 / self.count)

    def log_likelihoods(self, outputs: Outputs, responses: Array, scored: Array) -> Array:
        """One product serves every study, as each choice's logarithm is taken only once."""
        lapse = jnp.asarray(LAPSES, outputs.dtype)[:, None]
        table = jnp.log(
            (1 - lapse) * self._probabilities(outputs)[..., None, :] + lapse / self.count
        )
        chosen = (jnp.arange(self.count)[:, None, None] == responses) * scored
        return jnp.einsum("kst,kct->sc", chosen, table.reshape(self.count, -1, len(scored)))

    def features(self, response: np.ndarray) -> np.ndarray:
        return (response[:, None] == np.arange(self.count)).astype(float)

    def means(self, outputs: Outputs) -> tuple[Array, Array]:
        return self._probabilities(outputs), jnp.full(self.count, 1 / self.count)

    def score(self, features: np.ndarray, correct: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(correct), np.nan, np.sum(features * self.features(correct), -1))

    def draw(
        self, rng: np.random.Generator, outputs: np.ndarray, level: np.ndarray, lapsed: np.ndarray
    ) -> np.ndarray:
        logits = (
            np.pad(outputs, [(0, 0), (self.count - self.width, 0)]) * (level * ~lapsed)[:, None]
        )
        return np.argmax(logits + rng.gumbel(size=logits.shape), axis=1).astype(float)


class Acceptances(Choices):
    """The output learns the reward for accepting, as a share of the largest. It is right to accept
    a gain and to reject a loss."""

    def code(self, answers: np.ndarray) -> np.ndarray:
        return np.nan_to_num(answers)[:, None] / self.unit

    def score(self, features: np.ndarray, correct: np.ndarray) -> np.ndarray:
        return super().score(features, np.where(np.abs(correct) > 0, correct > 0, np.nan))


class Angles(ResponseModel):
    """A von Mises density about the direction of two outputs, a cosine and a sine. As in a softmax,
    its concentration grows with their length, so an untrained learner guesses."""

    sharpness, levels = "concentration", 2.0 ** np.arange(-1, 8)
    measure = "cosine of the error"

    def code(self, answers: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.stack([np.cos(answers), np.sin(answers)], axis=-1))

    def density(self, outputs: Outputs, response: Array) -> Array:
        (x, y), level = self._by_level(outputs)
        length = jnp.hypot(x, y)
        along = x * jnp.cos(response) + y * jnp.sin(response) - length
        return jnp.mean(jnp.exp(level * along) * _peak(level * length), 0)

    def log_likelihoods(self, outputs: Outputs, responses: Array, scored: Array) -> Array:
        """The sum of `log_density`, with one logarithm for eight trials, whose product float32 can
        hold. Whatever is the same in all studies is worked out once."""
        (x, y), level = self._by_level(outputs)
        length, lapse = jnp.hypot(x, y), jnp.asarray(LAPSES, outputs.dtype)[:, None]
        peak = _peak(level * length) / len(x)
        followed, guessed = (1 - lapse) * scored, jnp.where(scored > 0, lapse * 0.5 / np.pi, 1)

        def of_study(angle: Array) -> Array:
            each = jnp.exp(level * (x * angle[0] + y * angle[1] - length)) * peak
            # Without the barrier, XLA computes this again for every lapse rate.
            density = jax.lax.optimization_barrier(functools.reduce(jnp.add, list(each)))
            mixed = (density[:, :, None] * followed + guessed).reshape(-1, 8, len(scored) // 8)
            return jnp.log(mixed.prod(axis=1)).sum(axis=-1)

        return jax.lax.map(of_study, jnp.stack([jnp.cos(responses), jnp.sin(responses)], axis=1))

    def guess(self, response: Array) -> Array:
        return jnp.full_like(response, 0.5 / np.pi)

    def features(self, response: np.ndarray) -> np.ndarray:
        return self.code(response)

    def means(self, outputs: Outputs) -> tuple[Array, Array]:
        vector, level = self._by_level(outputs)
        length = jnp.maximum(jnp.hypot(*vector), 1e-12)
        resultant = special.i1e(level * length) / special.i0e(level * length)
        return jnp.mean(vector / length * resultant, axis=1), jnp.zeros(2)

    def predictions(self, features: np.ndarray) -> np.ndarray:
        return np.arctan2(features[..., 1], features[..., 0]) % (2 * np.pi) / self.unit

    def draw(
        self, rng: np.random.Generator, outputs: np.ndarray, level: np.ndarray, lapsed: np.ndarray
    ) -> np.ndarray:
        x, y = outputs.T
        return rng.vonmises(np.arctan2(y, x), level * np.hypot(x, y) * ~lapsed)


def _peak(concentration: Array) -> Array:
    """A von Mises density at its mode."""
    return 0.5 / np.pi / special.i0e(concentration)


class Amounts(ResponseModel):
    """A Gaussian about the output, in SDs of the targets. A guess has the targets' mean and
    variance, and Student's tails, so that one wild response does not decide a comparison."""

    sharpness, levels = "noise", 2.0 ** np.arange(-5, 2.1, 0.5)
    measure = "squared error, over the targets' variance"
    _FREEDOM, _SCALE = 4, 0.5**0.5

    def code(self, answers: np.ndarray) -> np.ndarray:
        return np.nan_to_num((answers - self.centre) / self.unit)[:, None]

    def density(self, outputs: Outputs, response: Array) -> Array:
        (mean,), level = self._by_level(outputs)
        z = ((response - self.centre) / self.unit - mean) / level
        return jnp.mean(jnp.exp(-(z**2) / 2), axis=0) / (level * self.unit * (2 * np.pi) ** 0.5)

    def guess(self, response: Array) -> Array:
        return stats.t.pdf(response, self._FREEDOM, self.centre, self._SCALE * self.unit) + 1e-30

    def features(self, response: np.ndarray) -> np.ndarray:
        return self.code(response) ** [1, 2]

    def means(self, outputs: Outputs) -> tuple[Array, Array]:
        (mean,), level = self._by_level(outputs)
        both = jnp.stack(jnp.broadcast_arrays(mean, mean**2 + level**2))
        return both.mean(axis=1), jnp.array([0.0, 1.0])

    def score(self, features: np.ndarray, correct: np.ndarray) -> np.ndarray:
        right = (correct - self.centre) / self.unit
        return features[..., 1] - 2 * right * features[..., 0] + right**2

    def predictions(self, features: np.ndarray) -> np.ndarray:
        return self.centre + self.unit * features[..., 0]

    def draw(
        self, rng: np.random.Generator, outputs: np.ndarray, level: np.ndarray, lapsed: np.ndarray
    ) -> np.ndarray:
        guesses = self._SCALE * rng.standard_t(self._FREEDOM, len(outputs))
        return self.centre + self.unit * np.where(lapsed, guesses, rng.normal(outputs[:, 0], level))


def response_model(trials: Trials) -> ResponseModel:
    """It depends on the targets alone, so that no response informs its own prediction."""
    if trials.kind == "choices":
        return Choices(len(trials.choices) if len(trials.choices) > 2 else 1)
    if trials.kind == "accept":
        return Acceptances(1, unit=float(np.nanmax(np.abs(trials.target))))
    if trials.kind == "numbers":
        return Amounts(1, float(np.nanmean(trials.target)), float(np.nanstd(trials.target)) or 1.0)
    return Angles(2, unit=np.pi / 180 if trials.kind == "degrees" else 1)
