"""Individual differences: a mixture of Gaussians over a subject's unbounded parameters z.

Before any fit, z is standard normal. That is where each `Free`'s guess and spread put it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from featjax.behaviour.tables import REAL

Values = Float[np.ndarray, "run parameter draw"]
# The fit is made as if so many more subjects had the guesses' spread, or no correlations, or as if
# a component had so many more with the covariance of all components.
_SPREAD_COUNT = 1.0
_INDEPENDENT_COUNT = 10.0
_POOLED_COUNT = 5.0
# Likewise, the subjects who draw the mean towards the guesses, and a component's towards that mean.
_MEAN_COUNT = 0.3
# This share of subjects is expected to be unlike all those who were fitted.
_OUTLIERS = 0.03


def log_sum_exp(x: np.ndarray, axis: int) -> np.ndarray:
    """Of finite values. SciPy's takes five times as long."""
    largest = x.max(axis, keepdims=True)
    return (largest + np.log(np.exp(x - largest).sum(axis, keepdims=True))).squeeze(axis)


class Populations(NamedTuple):
    """Several populations, one for each group of subjects. The last component is for outliers.

    Attributes:
      roots: the Cholesky factors of the covariances.
      whiteners: their inverses.
    """

    weights: Float[np.ndarray, "group component"]
    means: Float[np.ndarray, "group component parameter"]
    roots: Float[np.ndarray, "group component parameter parameter"]
    whiteners: Float[np.ndarray, "group component parameter parameter"]

    @classmethod
    def of(cls, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> "Populations":
        roots = np.linalg.cholesky(covariances)
        return cls(*(x.astype(REAL) for x in (weights, means, roots, np.linalg.inv(roots))))

    @classmethod
    def guessed(cls, groups: int, parameters: int) -> "Populations":
        covariances = np.tile(np.eye(parameters), (groups, 2, 1, 1))
        return cls.of(np.full((groups, 2), 0.5), np.zeros((groups, 2, parameters)), covariances)

    def take(self, groups: np.ndarray) -> "Populations":
        return Populations(*(x[groups] for x in self))

    def pooled(self) -> "Populations":
        """One population, which is an even mixture of these."""
        joined = Populations(*(np.concatenate(list(x))[None] for x in self))
        return joined._replace(weights=joined.weights / len(self.weights))

    def mean(self) -> Float[np.ndarray, "group parameter"]:
        return np.einsum("gk,gkd->gd", self.weights, self.means)

    def covariance(self) -> Float[np.ndarray, "group parameter parameter"]:
        return _overall_covariance(self.weights, self.means, self.roots @ self.roots.mT)

    def log_components(self, z: Values) -> Float[np.ndarray, "run component draw"]:
        """Each component's weight times its density, up to a constant. Each run is a group."""
        white = self.whiteners @ (z[:, None] - self.means[..., None])
        heights = np.log(self.weights) - np.log(np.einsum("gkii->gki", self.roots)).sum(axis=-1)
        return heights[..., None] - np.einsum("gkdn,gkdn->gkn", white, white) / 2

    def log_density(self, z: Values) -> Float[np.ndarray, "run draw"]:
        return log_sum_exp(self.log_components(z), axis=1)

    def draw(self, rng: np.random.Generator, draws: int) -> Values:
        groups, _, parameters = self.means.shape
        ends = np.cumsum(self.weights, axis=1)[:, :-1, None]
        component = np.sum(ends <= rng.random((groups, 1, draws)), axis=1)
        noise = rng.standard_normal((groups, 1, parameters, draws), REAL)
        by_component = self.means[..., None] + self.roots @ noise
        return np.take_along_axis(by_component, component[:, None, None], axis=1)[:, 0]


def _overall_covariance(
    weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> np.ndarray:
    gaps = means - np.einsum("gk,gkd->gd", weights, means)[:, None]
    return np.einsum("gk,gkij->gij", weights, covariances + gaps[..., None] * gaps[..., None, :])


def fitted(
    z: Values,
    memberships: Float[np.ndarray, "run component draw"],
    group: Int[np.ndarray, " run"],
    groups: int,
) -> Populations:
    """EM's maximisation, from each subject's posterior draws and their shares in each component."""
    _, parameters, draws = z.shape

    def by_group(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((groups, *values.shape[1:]))
        np.add.at(sums, group, values)
        return sums / draws

    weighted = memberships[:, :, None] * z[:, None].astype(float)
    counts = by_group(memberships.sum(axis=-1))[..., None]
    sums = by_group(weighted.sum(axis=-1))
    products = by_group(weighted @ z[:, None].mT)
    total = counts.sum(axis=1, keepdims=True)

    centre = sums.sum(axis=1, keepdims=True) / (total + _MEAN_COUNT)
    means = (sums + _MEAN_COUNT * centre) / (counts + _MEAN_COUNT)
    crossed = sums[..., None] * means[..., None, :]
    scatters = products - crossed - crossed.mT + (counts * means)[..., None] * means[..., None, :]
    identity = np.eye(parameters)
    pooled = scatters.sum(axis=1, keepdims=True) + _SPREAD_COUNT * identity
    pooled /= total[..., None] + _SPREAD_COUNT
    covariances = (scatters + _POOLED_COUNT * pooled) / (counts[..., None] + _POOLED_COUNT)
    covariances *= np.where(identity, 1, (counts / (counts + _INDEPENDENT_COUNT))[..., None])
    weights = ((counts + 1) / (total + counts.shape[1]))[..., 0]

    wide = 2 * _overall_covariance(weights, means, covariances) + identity / 2
    return Populations.of(
        np.c_[(1 - _OUTLIERS) * weights, np.full(groups, _OUTLIERS)],
        np.concatenate([means, centre], axis=1),
        np.concatenate([covariances, wide[:, None]], axis=1),
    )
