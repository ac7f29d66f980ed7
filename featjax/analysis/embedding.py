"""Non-metric multidimensional scaling."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from featjax import checks

_MOST_POINTS = 5_000


class Embedding(NamedTuple):
    """Points, (..., item, dimension), and their Kruskal stress-1."""

    points: np.ndarray
    stress: float


def mds(patterns: Any, dimensions: int = 2, starts: int = 10, seed: int = 0) -> Embedding:
    """Embeds patterns so that their Euclidean distances keep their order as well as possible.

    Leading axes are stacked into one embedding: give (time, item, unit) to get trajectories that
    share a space. The points are centred, on their principal axes, and scaled to the patterns.

    Args:
      patterns: (..., item, unit).
      dimensions: of the embedding.
      starts: the first is the patterns' principal components, and the others are random. The one
        with the least stress is kept.
      seed: draws the random starts.
    """
    # Slow to import, and nothing else needs them.
    from sklearn.isotonic import IsotonicRegression
    from sklearn.manifold import smacof

    patterns = checks.array("patterns", patterns)
    dimensions, starts = checks.integer("dimensions", dimensions), checks.integer("starts", starts)
    rng = np.random.default_rng(checks.integer("seed", seed, minimum=0))
    if patterns.ndim < 2:
        raise checks.InputError(f"patterns must be (..., item, unit), not {patterns.shape}.")
    stacked, shape = patterns.reshape(-1, patterns.shape[-1]), (*patterns.shape[:-1], dimensions)
    if len(stacked) > _MOST_POINTS:
        raise checks.InputError(
            f"MDS takes up to {_MOST_POINTS:,} points, not {len(stacked):,}. "
            "Give fewer items or time points."
        )
    distances = pdist(stacked)
    if not distances.any():
        return Embedding(np.zeros(shape), 0.0)
    # scikit-learn takes a zero for a missing distance. Adding a constant keeps the order.
    ordered = distances / distances.max() + 1e-9

    def fitted(start: np.ndarray) -> Embedding:
        points, _ = smacof(squareform(ordered), metric=False, init=start, n_init=1)
        found = pdist(points)
        disparities = IsotonicRegression(out_of_bounds="clip").fit_transform(ordered, found)
        stress = np.linalg.norm(found - disparities) / np.linalg.norm(found)
        return Embedding(points * np.linalg.norm(distances) / np.linalg.norm(found), float(stress))

    first = _principal(stacked, dimensions) / distances.max()
    others = rng.standard_normal((starts - 1, *first.shape))
    best = min(map(fitted, [first, *others]), key=lambda embedding: embedding.stress)
    return Embedding(_principal(best.points, dimensions).reshape(shape), best.stress)


def _principal(points: np.ndarray, dimensions: int) -> np.ndarray:
    """Scores on the first principal axes, each pointing at its farthest point."""
    u, s, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    scores = (u * s)[:, :dimensions]
    scores *= np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(scores.shape[1])])
    return np.pad(scores, ((0, 0), (0, dimensions - scores.shape[1])))
