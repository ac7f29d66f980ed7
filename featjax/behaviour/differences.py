"""Differences between learners' losses, with the error over subjects and that of finite draws."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from featjax.analysis import uncertainty
from featjax.behaviour.fitting import loss_of

LogLikelihoods = Float[np.ndarray, "learner repeat subject"]


class DrawError(NamedTuple):
    """How far a loss may be from the one that endless draws would give.

    Attributes:
      excess: of each subject's loss. The logarithm of a mean over draws is too low on average.
      spread: the standard error of the summed loss, over repeats of the fit.
    """

    excess: Float[np.ndarray, "learner subject"]
    spread: Float[np.ndarray, " learner"]

    def total(self) -> Float[np.ndarray, " learner"]:
        return np.hypot(self.excess.sum(axis=-1), self.spread)


def draw_error(log_likelihoods: LogLikelihoods) -> DrawError:
    """By leaving out each repeat in turn.

    The jackknife would take the excess to fall as 1 / draws. While a few draws carry the weight it
    falls more slowly, so this takes 1 / √draws.
    """
    repeats = log_likelihoods.shape[1]
    without = np.stack([loss_of(np.delete(log_likelihoods, i, axis=1)) for i in range(repeats)])
    rise = without.mean(axis=0) - loss_of(log_likelihoods)
    excess = np.maximum(rise, 0) / (math.sqrt(repeats / (repeats - 1)) - 1)
    return DrawError(excess, without.sum(axis=-1).std(axis=0) * math.sqrt(repeats - 1))


def gaps(log_likelihoods: LogLikelihoods, trials: np.ndarray) -> uncertainty.Estimate:
    """Each learner's loss per trial less each other's, with its error over subjects and repeats."""
    loss = loss_of(log_likelihoods)
    spread = draw_error(log_likelihoods).spread / trials.sum()
    gap = uncertainty.over_clusters(loss[:, None] - loss, trials)
    of_repeats = np.hypot(spread[:, None], spread) * (1 - np.eye(len(loss)))
    gap = gap._replace(error=np.hypot(gap.error, of_repeats))
    if np.count_nonzero(trials) < uncertainty.FEWEST_UNITS:
        return gap._replace(freedom=np.nan * gap.mean)
    return gap


def paired_differences(
    log_likelihoods: LogLikelihoods, trials: np.ndarray
) -> dict[str, Float[np.ndarray, "learner other"]]:
    """A loss can only be too high by its excess. So that joins the error on one side: the learner's
    own towards the low end of a difference, and the other's towards the high end."""
    gap = gaps(log_likelihoods, trials)
    excess = draw_error(log_likelihoods).excess.sum(axis=-1) / trials.sum()
    of_learner = excess[:, None] * (1 - np.eye(len(excess)))
    below = gap._replace(error=np.hypot(gap.error, of_learner))
    above = gap._replace(error=np.hypot(gap.error, of_learner.T))
    p = np.where(gap.mean > 0, below.p_two_sided(), above.p_two_sided())
    np.fill_diagonal(p, np.nan)
    # The best is picked after the fact, so any pair could be the one that is reported.
    pairs = np.triu_indices(len(p), 1)
    holm = p.copy()
    holm[pairs] = holm.T[pairs] = uncertainty.corrected(p[pairs], "holm")
    low = gap.mean - below.margin()
    high = gap.mean + above.margin()
    return {"difference": gap.mean, "low": low, "high": high, "p": p, "p_holm": holm}
