"""Non-metric multidimensional scaling."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from featjax.analysis.geometry import patterns_of
from featjax.analysis.monotone import rising_fit
from featjax.base import checks
from featjax.base.shapes import Activity
from featjax.labelled.kinds import kind_of
from featjax.labelled.values import Labelled

_MOST_POINTS = 5_000
_MOST_STEPS = 300
_SETTLED = 1e-6
# Order alone is kept perfectly by drawing each cluster as one point. So no pair is aimed at less
# than this share of its distance.
_LEAST_SHARE = 0.5


class Embedding(NamedTuple):
    """Points, (..., item, dimension), and their Kruskal stress-1."""

    points: np.ndarray
    stress: float


def mds(patterns: Activity, dimensions: int = 2, starts: int = 10, seed: int = 0) -> Embedding:
    """Embeds patterns so that their Euclidean distances keep their order as well as possible.

    Leading axes are stacked into one embedding: give (time, item, unit) to get trajectories that
    share a space. The points are centred, on their principal axes, and scaled to the patterns.
    The fit never aims to shrink a distance to under half, so that clusters do not collapse.

    Args:
      patterns: (..., item, unit).
      dimensions: of the embedding.
      starts: the first is the patterns' principal components, and the others are random. The one
        with the least stress is kept.
      seed: draws the random starts.
    """
    declared = "activations" if isinstance(patterns, Labelled) else None
    patterns = checks.array("patterns", patterns_of("patterns", patterns))
    if kind_of("patterns", patterns, expected="activations", declared=declared) != "activations":
        raise checks.InputError("patterns is an RDM, but mds needs (..., item, unit).")
    dimensions = checks.integer("dimensions", dimensions)
    starts = checks.integer("starts", starts)
    rng = np.random.default_rng(checks.integer("seed", seed, minimum=0))
    stacked = patterns.reshape(-1, patterns.shape[-1])
    shape = *patterns.shape[:-1], dimensions
    if len(stacked) > _MOST_POINTS:
        raise checks.InputError(
            f"MDS takes up to {_MOST_POINTS:,} points, not {len(stacked):,}. "
            "Give fewer items or time points."
        )
    distances = pdist(stacked)
    if not distances.any():
        return Embedding(np.zeros(shape), 0.0)
    disparities = rising_fit(distances)

    def fitted(start: np.ndarray) -> Embedding:
        points = _smacof(start, distances, disparities)
        between = pdist(points)
        stress = np.linalg.norm(between - disparities(between)) / np.linalg.norm(between)
        return Embedding(
            points * np.linalg.norm(distances) / np.linalg.norm(between), float(stress)
        )

    first = _principal(stacked, dimensions) / distances.max()
    others = rng.standard_normal((starts - 1, *first.shape))
    best = min(map(fitted, [first, *others]), key=lambda embedding: embedding.stress)
    return Embedding(_principal(best.points, dimensions).reshape(shape), best.stress)


def _smacof(
    points: np.ndarray, distances: np.ndarray, disparities: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Guttman transforms, until the stress settles. The first aims at the distances themselves."""
    target = distances
    current = pdist(points)
    previous = np.inf
    for _ in range(_MOST_STEPS):
        target = target * np.sqrt(len(target) / np.sum(target**2))
        pull = squareform(target / np.where(current > 0, current, np.inf))
        points = (pull.sum(axis=1)[:, None] * points - pull @ points) / len(points)
        current = pdist(points)
        stress = np.sum((current - target) ** 2)
        if previous - stress < _SETTLED * np.sum(current**2):
            break
        least = _LEAST_SHARE * distances * np.linalg.norm(current) / np.linalg.norm(distances)
        target = np.maximum(disparities(current), least)
        previous = stress
    return points


def _principal(points: np.ndarray, dimensions: int) -> np.ndarray:
    """Scores on the first principal axes, each pointing at its farthest point."""
    u, s, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    scores = (u * s)[:, :dimensions]
    scores *= np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(scores.shape[1])])
    return np.pad(scores, ((0, 0), (0, dimensions - scores.shape[1])))
