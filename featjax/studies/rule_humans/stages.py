"""A network's RDM at each stage of learning, and its scores on every half of the items."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist

from featjax.analysis import scoring


def moments(steps: int, times: np.ndarray) -> np.ndarray:
    """Close enough together to follow the fastest rules, and the slowest rules' sudden drops."""
    both = np.geomspace(1, steps, 50), np.linspace(0, steps, 51), times
    return np.unique(np.round(np.concatenate(both)).astype(int))


def halves(items: int, splits: int, rng: np.random.Generator) -> np.ndarray:
    """(split, half, item), as booleans."""
    first = np.array([rng.permutation(items) < items // 2 for _ in range(splits)])
    return np.stack([first, ~first], axis=1)


@dataclass(frozen=True)
class Scorer:
    """Scores are (..., items, rater), where `items` are all of them, and then each half in turn.

    Attributes:
      ratings: (rater, pair).
      item_halves: as `halves` gives them.
      levels: the errors at which a network has made each share of its progress.
    """

    ratings: np.ndarray
    item_halves: np.ndarray
    levels: np.ndarray
    method: str
    metric: str

    @property
    def counts(self) -> np.ndarray:
        sets = self.item_halves.reshape(-1, self.item_halves.shape[-1])
        rows, columns = np.triu_indices(sets.shape[1], 1)
        return np.vstack([np.ones(len(rows)), sets[:, rows] & sets[:, columns]]).astype(np.uint8)

    def rdm(self, patterns: np.ndarray) -> np.ndarray:
        """NaN for a network that has diverged, or whose activity has died away."""
        with np.errstate(all="ignore"):
            return pdist(patterns / np.abs(patterns).max().astype(np.float64), self.metric)

    def __call__(self, rdms: np.ndarray) -> np.ndarray:
        found = scoring.scores(rdms, self.ratings, self.method, self.counts)
        return found.swapaxes(0, 1).astype(np.float32)

    def at_equal_error(self, hidden: np.ndarray, error: np.ndarray) -> list[np.ndarray]:
        """The RDM where `error` first reaches each level, between the snapshots on either side."""
        found = []
        for level in self.levels:
            after = int(np.argmax(error <= level))
            share = (
                np.nan
                if after == 0
                else (error[after - 1] - level) / (error[after - 1] - error[after])
            )
            found.append(self.rdm((1 - share) * hidden[after - 1] + share * hidden[after]))
        return found

    def ceiling(self) -> np.ndarray:
        """(bound, items, rater)."""
        pools = scoring.pools(self.ratings, self.method)
        return np.array(
            [scoring.own_scores(x, self.ratings, self.method, self.counts) for x in pools]
        )


def held_out(scores: np.ndarray, rater_halves: np.ndarray) -> np.ndarray:
    """Each rater's mean score on items and by a choice that owe nothing to those ratings.

    For each split, the best of (candidate, items, rater) on a half of the raters and a half of the
    items is scored on the other halves, in all four ways.
    """
    total, times = np.zeros((2, scores.shape[-1]))
    for split, raters in enumerate(rater_halves):
        for chosen, tested in (raters, raters[::-1]):
            for choosing, testing in np.array([(1, 2), (2, 1)]) + 2 * split:
                usable = chosen & ~np.isnan(scores[:, choosing]).all(axis=0)
                means = scores[:, choosing][:, usable].sum(axis=1)
                own = scores[np.nan_to_num(means, nan=-np.inf).argmax(), testing]
                counted = tested & ~np.isnan(own)
                total, times = total + np.where(counted, own, 0), times + counted
    return total / np.where(times > 0, times, np.nan)
