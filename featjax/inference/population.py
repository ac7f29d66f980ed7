"""Individual differences: how a learner's parameters are spread over subjects.

The population is a histogram over the grid of parameters. A subject either keeps one draw from it
for all their sequences, or draws afresh for each. The histogram, and the share who keep theirs, are
fitted by EM, with a little smoothing after each step (Silverman, Jones, Wilson & Nychka 1990).
"""

from typing import NamedTuple

import numpy as np
import scipy.ndimage
from jaxtyping import Float, Int
from scipy.special import expit, logit, logsumexp, softmax

from featjax.sweeps.grid import Axes, Grid

_FOLDS, _STEPS = 5, 15
# As if this many more subjects could have had any parameters, so that no cell is ruled out.
_PSEUDO_COUNT = 1.0
# A likelihood this far below a subject's best counts for nothing, and would be slow to multiply.
_LEAST_LOG = -40
LogLikelihood = Float[np.ndarray, "sequence cell"]


class Edge(NamedTuple):
    """The "lowest" or "highest" `value` of a parameter, and the share of subjects that have it."""

    parameter: str
    end: str
    value: float
    share: float


class Sample(NamedTuple):
    """The subject of each sequence, in rising order, and the fold of each subject."""

    subject: Int[np.ndarray, " sequence"]
    fold: Int[np.ndarray, " subject"]

    @classmethod
    def of(cls, subject: np.ndarray, seed: int) -> "Sample":
        return cls(subject, np.random.default_rng(seed).permutation(subject[-1] + 1) % _FOLDS)

    def by_subject(self, values: np.ndarray) -> np.ndarray:
        """Sums over each subject's sequences, along the first axis."""
        return np.add.reduceat(values, np.searchsorted(self.subject, range(len(self.fold))))


class Population(NamedTuple):
    """A learner's fit to one study.

    Attributes:
      shares: of each cell, as fitted without each fold's subjects; and last, as fitted to all.
      steady: likewise, the share of subjects who keep their parameters between sequences.
      loss: each subject's negative log-likelihood, as fitted without their fold.
    """

    sample: Sample
    shares: Float[np.ndarray, "fold_and_all cell"]
    steady: Float[np.ndarray, " fold_and_all"]
    loss: Float[np.ndarray, " subject"]

    def priors(self, log_likelihood: LogLikelihood) -> Float[np.ndarray, "sequence cell"]:
        """At the start of each sequence, from other folds and the subject's earlier sequences."""
        folds = self.sample.fold[self.sample.subject]
        found = self.shares[folds]
        for i in np.flatnonzero(np.diff(self.sample.subject) == 0) + 1:
            first = np.searchsorted(self.sample.subject, self.sample.subject[i])
            steady, kept, _ = self._posterior(log_likelihood[first:i], folds[i])
            found[i] = steady * kept + (1 - steady) * found[i]
        return found

    def _posterior(self, own: LogLikelihood, fold: int) -> tuple[float, np.ndarray, np.ndarray]:
        """The probability that a subject is steady; their cell's if so; and each sequence's if
        not."""
        prior = np.log(self.shares[fold], dtype=float)
        kept, fresh = prior + own.sum(axis=0), prior + own
        odds = logit(self.steady[fold]) + logsumexp(kept) - logsumexp(fresh, axis=1).sum()
        return expit(odds), softmax(kept), softmax(fresh, axis=1)

    def parameters(self, axes: Axes, log_likelihood: LogLikelihood) -> dict[str, np.ndarray]:
        """Each subject's posterior means; geometric ones, for parameters that are positive."""
        each = np.split(log_likelihood, np.flatnonzero(np.diff(self.sample.subject)) + 1)
        posteriors = (self._posterior(own, -1) for own in each)
        weights = np.array([p * kept + (1 - p) * fresh.mean(0) for p, kept, fresh in posteriors])
        found = {}
        for name, values in Grid(axes).cells(0, weights.shape[1]).items():
            found[name] = np.exp(weights @ np.log(values)) if values.min() > 0 else weights @ values
        return found

    def edges(self, axes: Axes) -> list[Edge]:
        """The ends of ranges that have twice their even share, or over half of the subjects."""
        found = []
        for name, values in Grid(axes).cells(0, self.shares.shape[1]).items():
            for end, value in ("lowest", values.min()), ("highest", values.max()):
                share, count = float(self.shares[-1] @ (values == value)), len(axes[name])
                # Both of two values are ends, and there is nothing below never lapsing.
                if count > 2 and share > min(2 / count, 0.5) and (name, end) != ("lapse", "lowest"):
                    found.append(Edge(name, end, float(value), share))
        return found

    def draw(self, rng: np.random.Generator) -> Int[np.ndarray, " sequence"]:
        """The cells of a new set of subjects."""
        subject, shares = self.sample.subject, self.shares[-1].astype(float)
        cells = rng.choice(len(shares), len(subject), p=shares / shares.sum())
        steady = rng.random(len(self.sample.fold)) < self.steady[-1]
        return np.where(steady[subject], cells[np.searchsorted(subject, subject)], cells)


def fit_population(
    log_likelihood: LogLikelihood, shape: tuple[int, ...], sample: Sample
) -> Population:
    sequences, cells = log_likelihood.shape
    several = np.bincount(sample.subject) > 1
    # The rows that may be one draw: each sequence, and then each subject who has several.
    rows = np.vstack([log_likelihood, sample.by_subject(log_likelihood)[several]])
    best = rows.max(axis=1, keepdims=True)
    likelihood = np.exp(np.maximum(rows - best, _LEAST_LOG), dtype=np.float32)
    used = sample.fold[:, None] != np.arange(_FOLDS + 1)
    # Like a kernel's bandwidth, the share that each neighbour gets shrinks as subjects are added.
    spill = min(0.5 * sequences**-0.5, 0.25)
    shares = np.full((_FOLDS + 1, cells), 1 / cells, np.float32)
    steady = np.full(_FOLDS + 1, 0.5)
    for step in range(_STEPS + 1):
        evidence = likelihood @ shares.T
        logs = np.log(evidence, dtype=float) + best
        total = sample.by_subject(logs[:sequences])
        if_steady = np.log(steady) + logs[sequences:]
        total[several] = np.logaddexp(if_steady, np.log1p(-steady) + total[several])
        if step == _STEPS:
            break
        kept = np.zeros_like(total)
        kept[several] = np.exp(if_steady - total[several])
        weights = np.vstack([(used * (1 - kept))[sample.subject], (used * kept)[several]])
        counts = (shares * ((weights / evidence).astype("f4").T @ likelihood)).reshape(-1, *shape)
        for axis in np.flatnonzero(np.greater(shape, 1)):
            counts = scipy.ndimage.convolve1d(counts, [spill, 1 - 2 * spill, spill], axis + 1)
        shares = counts.reshape(len(shares), -1) + np.float32(_PSEUDO_COUNT / cells)
        shares /= shares.sum(axis=1, keepdims=True)
        steady = (np.sum(used * kept, axis=0) + _PSEUDO_COUNT / 2) / (
            used[several].sum(0) + _PSEUDO_COUNT
        )
    return Population(sample, shares, steady, -total[np.arange(len(total)), sample.fold])
