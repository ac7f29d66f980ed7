"""From a drive to the probability of a response.

An agent's evidence, its bias and its past responses add up to the drive. A share of the responses,
the `lapse`, are guesses. Here a response is a vector: one-hot, a cosine and a sine, or one number.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from jaxtyping import Float

from featjax.agents.interface import Free, Params
from featjax.datasets import Trials

# Beyond so many choices, a bias for each would be too much to fit. The trace then stands in for it.
_MOST_BIASES = 8


@dataclass(frozen=True)
class ResponseModel:
    """How one kind of response is written, predicted, drawn and scored.

    Attributes:
      width: the size of a response's vector.
      centre, unit: a number or a reward is standardised as (x − centre) / unit. An angle's unit is
        that of the table, in radians.
      choices: their names.
    """

    width: int
    centre: float = 0
    unit: float = 1
    choices: tuple[str, ...] = ()

    kind: ClassVar[str]
    # The parameter that multiplies the evidence.
    sharpness: ClassVar[str]
    # What `score` measures, and its least and greatest values.
    measure: ClassVar[str]
    limits: ClassVar[tuple[float, float]]

    def parameters(self, standardised: bool) -> dict[str, Free]:
        """Its own, for an agent whose evidence is standardised, or else in the table's units."""
        raise NotImplementedError

    def biases(self) -> list[str | None]:
        """The parameter that is added to each entry of the drive."""
        raise NotImplementedError

    def code(self, responses: np.ndarray) -> Float[np.ndarray, "trial width"]:
        """Responses as vectors; zeros for one that is missing."""
        raise NotImplementedError

    def target_code(self, targets: np.ndarray) -> Float[np.ndarray, "trial width"]:
        return self.code(targets)

    def decode(self, vectors: np.ndarray) -> Float[np.ndarray, " trial"]:
        """The inverse of `code`."""
        raise NotImplementedError

    def density(self, params: Params, drive: Array, response: Array) -> Array:
        raise NotImplementedError

    def means(self, params: Params, drive: Array) -> Float[Array, " feature"]:
        """The means of a response's `features`."""
        raise NotImplementedError

    def draw(self, params: Params, drive: Array, key: Array) -> Float[Array, " width"]:
        raise NotImplementedError

    def features(self, responses: np.ndarray) -> Float[np.ndarray, "trial feature"]:
        """The functions of a response whose means are predicted."""
        return self.code(responses)

    def score(self, features: np.ndarray, correct: np.ndarray) -> Float[np.ndarray, "... trial"]:
        """How good a response with these mean features is; NaN if no answer is right."""
        return np.where(np.isnan(correct), np.nan, np.sum(features * self.code(correct), axis=-1))

    def predictions(self, features: np.ndarray) -> np.ndarray:
        """What the user is given: the probability of each choice, or the mean response."""
        return features


class Choices(ResponseModel):
    """A softmax of the drive."""

    kind = "choices"
    sharpness = "inverse_temperature"
    measure = "share correct"
    limits = 0, 1

    def parameters(self, standardised: bool) -> dict[str, Free]:
        return {self.sharpness: Free(4 if standardised else 4 / self.unit, low=0)}

    def biases(self) -> list[str | None]:
        if self.width == 2:
            return [None, "side_bias"]
        if self.width > _MOST_BIASES:
            return [None] * self.width
        return [None, *(f"side_bias_{number}" for number in range(2, self.width + 1))]

    def code(self, responses: np.ndarray) -> np.ndarray:
        return (responses[:, None] == np.arange(self.width)).astype(np.float32)

    def decode(self, vectors: np.ndarray) -> np.ndarray:
        return vectors.argmax(axis=-1).astype(float)

    def means(self, params: Params, drive: Array) -> Array:
        return (1 - params["lapse"]) * jax.nn.softmax(drive) + params["lapse"] / self.width

    def density(self, params: Params, drive: Array, response: Array) -> Array:
        return jnp.sum(self.means(params, drive) * response)

    def draw(self, params: Params, drive: Array, key: Array) -> Array:
        passed = jnp.cumsum(self.means(params, drive))[:-1] <= jax.random.uniform(key)
        return jnp.arange(self.width) == passed.astype(float).sum()


class Acceptances(Choices):
    """The target is the reward for accepting. It is right to accept a gain and to reject a loss."""

    kind = "accept"

    def target_code(self, targets: np.ndarray) -> np.ndarray:
        return np.nan_to_num(targets)[:, None] / self.unit * [0, 1]

    def score(self, features: np.ndarray, correct: np.ndarray) -> np.ndarray:
        return super().score(features, np.where(np.abs(correct) > 0, correct > 0, np.nan))


class Angles(ResponseModel):
    """A von Mises density about the drive's direction. As in a softmax, its concentration is the
    drive's length, so an agent with no evidence guesses."""

    kind = "angles"
    sharpness = "concentration"
    measure = "cosine of the error"
    limits = -1, 1
    # Each is accepted two times in three at worst.
    _TRIES = 12

    def parameters(self, standardised: bool) -> dict[str, Free]:
        return {self.sharpness: Free(8, low=0)}

    def biases(self) -> list[str | None]:
        return ["cosine_bias", "sine_bias"]

    def code(self, responses: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.stack([np.cos(responses), np.sin(responses)], axis=-1))

    def decode(self, vectors: np.ndarray) -> np.ndarray:
        return np.arctan2(vectors[..., 1], vectors[..., 0]) % (2 * np.pi)

    def predictions(self, features: np.ndarray) -> np.ndarray:
        return self.decode(features) / self.unit

    def _polar(self, drive: Array) -> tuple[Array, Array]:
        """The drive's length and direction. The limit keeps rounding out of the density."""
        drive = drive + jnp.array([1e-6, 0])
        length = jnp.sqrt(jnp.sum(drive**2))
        return jnp.minimum(length, 1e4), drive / length

    def density(self, params: Params, drive: Array, response: Array) -> Array:
        length, direction = self._polar(drive)
        followed = jnp.exp(length * (direction @ response - 1)) / special.i0e(length)
        return ((1 - params["lapse"]) * followed + params["lapse"]) / (2 * np.pi)

    def means(self, params: Params, drive: Array) -> Array:
        length, direction = self._polar(drive)
        return (1 - params["lapse"]) * special.i1e(length) / special.i0e(length) * direction

    def draw(self, params: Params, drive: Array, key: Array) -> Array:
        """By Best and Fisher's (1979) rejection from a wrapped Cauchy density."""
        length, (x, y) = self._polar(drive)
        (lapsed, side), places, heights = jnp.split(
            jax.random.uniform(key, (2 * self._TRIES + 2,)), [2, 2 + self._TRIES]
        )
        length = jnp.where(lapsed < params["lapse"], 1e-6, length)
        # Their r − 1, in a form that rounding spoils at neither end.
        excess = (1 + 1 / (2 * length + jnp.sqrt(1 + 4 * length**2))) / (2 * length)
        uniform = jnp.cos(np.pi * places)
        falls = excess * (1 - uniform) / (1 + excess + uniform)
        c = length * (excess + falls)
        fall = falls[0]
        for tried, accepted in zip(falls, heights < c * jnp.exp(1 - c), strict=True):
            fall = jnp.where(accepted, tried, fall)
        cosine = 1 - fall
        sine = jnp.sqrt(jnp.maximum(fall * (2 - fall), 0)) * jnp.where(side < 0.5, -1.0, 1.0)
        return jnp.stack([x * cosine - y * sine, y * cosine + x * sine])


class Amounts(ResponseModel):
    """A Gaussian about the drive, in SDs of the targets. A guess has the targets' mean and
    variance, and the tails of Student's t with 4 degrees of freedom, so that no wild response
    decides a comparison."""

    kind = "numbers"
    sharpness = "gain"
    measure = "squared error, over the targets' variance"
    limits = 0, np.inf
    # A drive beyond this has run away, and would swamp the mean of any others.
    _FURTHEST = 20

    def parameters(self, standardised: bool) -> dict[str, Free]:
        return {self.sharpness: Free(1, low=0, spread=0.3), "noise": Free(0.5, low=0)}

    def biases(self) -> list[str | None]:
        return ["side_bias"]

    def code(self, responses: np.ndarray) -> np.ndarray:
        return np.nan_to_num((responses - self.centre) / self.unit)[:, None]

    def decode(self, vectors: np.ndarray) -> np.ndarray:
        return self.centre + self.unit * vectors[..., 0]

    def predictions(self, features: np.ndarray) -> np.ndarray:
        return self.decode(features)

    def features(self, responses: np.ndarray) -> np.ndarray:
        return self.code(responses) ** [1, 2]

    def score(self, features: np.ndarray, correct: np.ndarray) -> np.ndarray:
        right = (correct - self.centre) / self.unit
        return features[..., 1] - 2 * right * features[..., 0] + right**2

    def _mean(self, drive: Array) -> Array:
        return jnp.clip(drive[0], -self._FURTHEST, self._FURTHEST)

    def _noise(self, params: Params) -> Array:
        """It has a floor, or ratings on a coarse scale could have infinite densities."""
        return params["noise"] + 0.01

    def density(self, params: Params, drive: Array, response: Array) -> Array:
        z = (response[0] - self._mean(drive)) / self._noise(params)
        followed = jnp.exp(-(z**2) / 2) / (self._noise(params) * (2 * np.pi) ** 0.5)
        guessed = 3 / 8 * 2**0.5 / jnp.sqrt(1 + response[0] ** 2 / 2) ** 5
        return ((1 - params["lapse"]) * followed + params["lapse"] * guessed) / self.unit

    def means(self, params: Params, drive: Array) -> Array:
        mean = self._mean(drive)
        followed = jnp.stack([mean, mean**2 + self._noise(params) ** 2])
        return (1 - params["lapse"]) * followed + params["lapse"] * jnp.array([0.0, 1.0])

    def draw(self, params: Params, drive: Array, key: Array) -> Array:
        normal_key, uniform_key = jax.random.split(key)
        normal = jax.random.normal(normal_key)
        lapsed, first, second = jax.random.uniform(uniform_key, (3,), minval=1e-9)
        guess = normal / jnp.sqrt(-jnp.log(first * second))
        followed = self._mean(drive) + self._noise(params) * normal
        return jnp.where(lapsed < params["lapse"], guess, followed)[None]


def response_model(trials: Trials) -> ResponseModel:
    """It depends on the feedback's scale alone, so that no response informs its own prediction."""
    if trials.kind == "choices":
        largest = 1 if trials.reward is None else np.nanmax(np.abs(trials.reward))
        return Choices(len(trials.choices), 0, float(largest) or 1.0, trials.choices)
    if trials.kind == "accept":
        return Acceptances(2, 0, float(np.nanmax(np.abs(trials.target))), trials.choices)
    if trials.period:
        return Angles(2, 0, 2 * np.pi / trials.period)
    return Amounts(1, float(np.nanmean(trials.target)), float(np.nanstd(trials.target)) or 1.0)
