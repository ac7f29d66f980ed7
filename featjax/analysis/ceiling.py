"""The noise ceiling: how well the subjects predict each other, if they agree enough to have one."""

from typing import NamedTuple

import numpy as np

from featjax.analysis import scoring, uncertainty
from featjax.analysis.moments import UNCENTRED_METHODS, WHITENED_METHODS
from featjax.analysis.scoring import Measure
from featjax.analysis.uncertainty import Estimate

# Below this reliability, the lower bound is under half of what the true model would score, and the
# upper bound is mostly each subject's correlation with their own noise.
LEAST_RELIABILITY = 0.25


class Agreement(NamedTuple):
    """How far some subjects agree.

    Attributes:
      lower, upper: each subject's score against the pool of the others, and of everyone.
      influence, excess: from `dependence`.
      reliability: of the subjects' mean RDM. It is the ratio of the bounds, as correlations.
      suffices: whether the agreement is beyond chance, and is enough for a ceiling.
    """

    lower: np.ndarray
    upper: np.ndarray
    influence: np.ndarray
    excess: float
    reliability: float
    suffices: bool

    @classmethod
    def of(cls, data: np.ndarray, measure: Measure) -> "Agreement":
        """Measures the agreement of subjects whose RDMs are (subject, pair)."""
        pools = scoring.pools(data, measure.method)
        lower, upper = (scoring.own_scores(pool, data, measure)[0] for pool in pools)
        agreement = cls(lower, upper, *dependence(data, measure), np.nan, False)
        if measure.method in UNCENTRED_METHODS:  # A cosine is high even between unrelated RDMs.
            centred = cls.of(data, measure.as_correlation())
            return agreement._replace(reliability=centred.reliability, suffices=centred.suffices)
        others = agreement.over_subjects(lower)
        everyone = uncertainty.over_units(upper)
        reliability = float(others.mean / np.maximum(everyone.mean, 1e-12))
        # Two subjects are too few for this test, and its p is then NaN.
        by_chance = others.p_above_zero() >= 0.05
        suffices = reliability >= LEAST_RELIABILITY and not by_chance
        return agreement._replace(reliability=reliability, suffices=suffices)

    def bounds(self) -> tuple[float, float]:
        """The lower and the upper bound, which are NaN if there is no ceiling."""
        if not self.suffices:
            return np.nan, np.nan
        lower, upper = (uncertainty.over_units(x).mean for x in (self.lower, self.upper))
        return float(lower), float(upper)

    def over_subjects(self, gaps: np.ndarray) -> Estimate:
        """The mean of (..., subject), each a subject's lower bound less a score.

        Chance agreement between subjects is skewed upward, which a one-sided test must allow for.
        So only half of the jackknife's excess is taken off.
        """
        plain = uncertainty.over_units(gaps)
        jackknife = uncertainty.over_units(gaps + self.influence)
        variance = np.maximum(jackknife.error**2 - self.excess / 2, plain.error**2)
        return plain._replace(error=np.sqrt(variance))


def dependence(data: np.ndarray, measure: Measure) -> tuple[np.ndarray, float]:
    """A subject moves the lower ceiling by their own score, and again through the others' pools.

    Returns that second influence, by the jackknife over subjects; and the variance by which a
    jackknife overstates the noise of each pair of subjects. Both come from the subjects' products.
    """
    z = scoring.pooled_scores(data, measure.method)
    kept = ~np.isnan(data).all(axis=0)
    if measure.terms is not None or measure.method in WHITENED_METHODS:
        filled = z.any(axis=1, keepdims=True)
        z = scoring.vectors(z[:, kept], measure, kept)[0] * filled
    present = z.any(axis=1)
    gram = z[present] @ z[present].T
    influence = np.full(len(data), np.nan)
    if (n := len(gram)) < uncertainty.FEWEST_UNITS:
        return influence, np.nan
    squares = np.diagonal(gram)
    sums = gram.sum(axis=1)
    pool = sums.sum() - 2 * sums + squares  # The squared length of the pool without each subject.
    # Subject i's score, by row, against the pool that lacks subject j too, by column.
    without = np.maximum(pool[:, None] - 2 * (sums - gram) + squares, 1e-12 * squares)
    again = ((sums - squares)[:, None] - gram) / np.sqrt(squares[:, None] * without)
    pool = np.maximum(pool, 1e-12 * squares)
    moves = ((sums - squares) / np.sqrt(squares * pool))[:, None] - again
    # Kendall's τ is about that share of Spearman's ρ.
    scale = 2 / 3 if measure.method == "tau_a" else 1
    influence[present] = scale * (moves.sum(axis=0) - np.diagonal(moves))
    pairs = scale * (n - 1) * gram / np.sqrt(squares[:, None] * pool)
    return influence, uncertainty.pair_noise(pairs) * 2 / (n * (n - 1))
