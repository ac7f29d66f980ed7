"""How far a mean score would move with other subjects, other stimuli or both; and tests.

The variance over subjects is the sample's own, which is the limit of resampling them. Stimuli are
resampled, without the pairs of a stimulus with itself. That counts whatever is particular to a
pair three times, since a pair's count is a product of two counts, and it would make a 5% test
reject almost nothing. So pairs are resampled too, and twice their variance is taken off. With
both, the stimuli add only what different subjects share, as in Schütt et al. (2023).
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from featjax.analysis.statistics import draws

RESAMPLED = ("subjects", "stimuli", "both")
CORRECTIONS = ("holm", "bonferroni", "fdr", "none")


def counts(stimuli: int, resamples: int, seed: int) -> np.ndarray:
    """(weighting, pair): `resamples` of the stimuli, and then a quarter as many of the pairs."""
    rng, (rows, columns) = np.random.default_rng(seed), np.triu_indices(stimuli, 1)
    drawn = draws(rng, stimuli, resamples).astype(np.uint8)
    pairs = rng.poisson(size=(max(resamples // 4, 2), len(rows))).astype(np.uint8)
    return np.vstack([drawn[:, rows] * drawn[:, columns], pairs])


class Estimate(NamedTuple):
    mean: np.ndarray
    error: np.ndarray
    freedom: np.ndarray

    def margin(self) -> np.ndarray:
        """Of the 95% interval."""
        return scipy.special.stdtrit(self.freedom, 0.975) * self.error

    def p_above_zero(self) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            t = np.where(np.abs(self.mean) < 1e-12, 0 * self.error, self.mean / self.error)
        return scipy.special.stdtr(self.freedom, -t)

    def p_two_sided(self) -> np.ndarray:
        return 2 * self._replace(mean=np.abs(self.mean)).p_above_zero()


def estimate(values: np.ndarray, resample: str, stimuli: int, resamples: int) -> Estimate:
    """From (weighting, ..., subject): the scores as they are, and then under each of `counts`."""
    present = ~np.isnan(values[0])
    n = np.where(present.any(axis=-1), present.sum(axis=-1), np.nan)
    mean = np.nansum(values[0], axis=-1) / n
    several = np.where(n > 1, n - 1, np.nan)
    by_subject = np.nansum((values[0] - mean[..., None]) ** 2, axis=-1) / (several * n)
    if resample == "subjects":
        return Estimate(mean, np.sqrt(by_subject), several)

    def variance(resampled: np.ndarray) -> np.ndarray:
        # A resample in which an RDM is constant says nothing.
        valid = ~np.isnan(resampled)
        times = np.maximum(valid.sum(axis=0), 2)
        moves = np.where(valid, resampled - np.nansum(resampled, axis=0) / times, 0)
        total, own = (moves.sum(axis=-1) ** 2).sum(axis=0), (moves**2).sum(axis=(0, -1))
        whole = total / n**2 if resample == "stimuli" else (total - own) / (n * several)
        return whole / (times.max(axis=-1) - 1)

    of_stimuli, of_pairs = map(variance, np.split(values[1:], [resamples]))
    bessel = stimuli * (stimuli - 1) / ((stimuli - 2) * (stimuli - 3))  # For a statistic of pairs.
    by_stimulus = np.maximum(bessel * (of_stimuli - 2 * of_pairs), np.maximum(of_pairs, 0))
    # A few outlying stimuli decide much of an RDM. In simulations, this variance is as uncertain
    # as that of a normal sample a quarter of the size.
    freedom = stimuli / 4
    if resample == "stimuli":
        return Estimate(mean, np.sqrt(by_stimulus), np.full_like(mean, freedom))
    return Estimate(mean, np.sqrt(by_subject + by_stimulus), np.minimum(several, freedom))


def corrected(p: np.ndarray, correction: str) -> np.ndarray:
    """For the number of tests in the vector `p`, leaving out NaN."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    ordered, left = p[order], np.arange(len(order), 0, -1)
    found = np.array(p, float)
    found[order] = {
        "holm": np.maximum.accumulate(ordered * left),
        "bonferroni": ordered * len(order),
        "fdr": np.minimum.accumulate(ordered[::-1] * len(order) / left)[::-1],
        "none": ordered,
    }[correction]
    return np.minimum(found, 1)
