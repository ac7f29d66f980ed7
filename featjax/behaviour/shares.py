"""How common each learner is among subjects, by random-effects Bayesian model selection.

The shares have a Dirichlet posterior, found by variational Bayes (Stephan et al. 2009). Exceedance
probabilities are protected against the chance that all shares are equal (Rigoux et al. 2014).
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

_GRID = 4_001
_MOST_STEPS = 10_000


class Shares(NamedTuple):
    """The posterior of the shares.

    Attributes:
      low, high: the ends of each one's 95% interval.
      exceedance: the probability that it is the largest.
      protected_exceedance: the same, allowing that the shares may all be equal.
      omnibus_risk: the probability that they are.
    """

    share: Float[np.ndarray, " learner"]
    low: Float[np.ndarray, " learner"]
    high: Float[np.ndarray, " learner"]
    exceedance: Float[np.ndarray, " learner"]
    protected_exceedance: Float[np.ndarray, " learner"]
    omnibus_risk: float


def shares_of(log_evidence: Float[np.ndarray, "learner subject"]) -> Shares:
    learners = len(log_evidence)
    counts = np.ones(learners)
    for _ in range(_MOST_STEPS):
        expected_logs = special.digamma(counts) - special.digamma(counts.sum())
        scores = log_evidence + expected_logs[:, None]
        before = counts
        counts = 1 + special.softmax(scores, axis=0).sum(axis=1)
        if np.abs(counts - before).max() < 1e-9:
            break
    divergence = (
        special.gammaln(counts.sum())
        - special.gammaln(counts).sum()
        - special.gammaln(learners)
        + (counts - 1) @ expected_logs
    )
    if_unequal = special.logsumexp(scores, axis=0).sum() - divergence
    if_equal = np.sum(special.logsumexp(log_evidence, axis=0) - np.log(learners))
    risk = float(special.expit(if_equal - if_unequal))

    # A Dirichlet draw is a set of gamma draws over their sum, so the largest of those decides.
    levels = special.gammaincinv(counts[:, None], (np.arange(_GRID) + 0.5) / _GRID)
    below = special.gammainc(counts[:, None, None], levels)
    below[np.diag_indices(learners)] = 1
    exceedance = below.prod(axis=0).mean(axis=1)
    exceedance /= exceedance.sum()
    ends = special.betaincinv(counts, counts.sum() - counts, [[0.025], [0.975]])
    low, high = ends if learners > 1 else np.ones((2, 1))
    protected = (1 - risk) * exceedance + risk / learners
    return Shares(counts / counts.sum(), low, high, exceedance, protected, risk)


def alike(
    log_likelihoods: Mapping[str, Float[np.ndarray, "repeat subject"]],
) -> dict[str, list[str]]:
    """Each learner that is unlike all before it, and the later ones that are like it.

    Two are alike if a subject's evidence differs between them by no more than a factor of e, and
    what it differs by between two repeats of the fit.
    """
    kin: dict[str, list[str]] = {}
    for name, logs in log_likelihoods.items():
        for first, others in kin.items():
            gaps = logs - log_likelihoods[first]
            if np.mean(gaps.mean(axis=0) ** 2) <= 1 + gaps.var(axis=0, ddof=1).mean():
                others.append(name)
                break
        else:
            kin[name] = []
    return kin


def cautious_shares(log_evidence: np.ndarray, shortfall: np.ndarray) -> Shares:
    """The shares, with whichever ends and probabilities claim less if the evidence is too low by
    its `shortfall` from finite draws."""
    plain = shares_of(log_evidence)
    raised = shares_of(log_evidence + shortfall)
    return Shares(
        share=plain.share,
        low=np.minimum(plain.low, raised.low),
        high=np.maximum(plain.high, raised.high),
        exceedance=np.minimum(plain.exceedance, raised.exceedance),
        protected_exceedance=np.minimum(plain.protected_exceedance, raised.protected_exceedance),
        omnibus_risk=max(plain.omnibus_risk, raised.omnibus_risk),
    )
