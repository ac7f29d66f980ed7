"""Non-negative weights for a model's layers or units, fitted to other subjects and stimuli."""

import itertools

import numpy as np
import scipy.linalg
import scipy.optimize
from jaxtyping import Float

from featjax.analysis import scoring
from featjax.analysis.scoring import Measure

FOLDS = 5
FEWEST_STIMULI = 10
MOST_PARTS = 1024
# The folds fit each other's weights, so chance in one recurs in the others' scores. A resample of
# fixed predictions does not show that. It adds at most as much variance again.
VARIANCE_FACTOR = 2


def teachers(subjects: int) -> np.ndarray:
    """Whose data fit each subject's weights, as (subject, other).

    A lone subject has only their own.

    Two subjects who each fitted the other's weights would have correlated scores, which a t-test
    takes for independent. So each learns from the half that follow it around a circle.
    """
    ahead = (np.arange(subjects) - np.arange(subjects)[:, None]) % subjects
    if subjects < 3:
        return ahead == subjects - 1
    opposite = (2 * ahead == subjects) & (2 * np.arange(subjects) < subjects)[:, None]
    return ((ahead > 0) & (2 * ahead < subjects)) | opposite


def predictions(
    parts: Float[np.ndarray, "part pair"],
    data: Float[np.ndarray, "subject pair"],
    measure: Measure,
    folds: np.ndarray,
) -> tuple[Float[np.ndarray, "subject pair"], Float[np.ndarray, " part"]]:
    """An RDM for each subject, and each part's mean share of the weight.

    Each pair is predicted by weights that were fitted without the folds of its two stimuli. The fit
    is by least squares, to the pool that `measure`'s ceiling would use.
    """
    known = ~np.isnan(data)
    taught = teachers(len(data)).astype(float)
    present = known.any(axis=0)
    linear = measure.linear()
    x = scoring.pooled_scores(np.where(present, parts, np.nan), linear.method)
    total = taught @ scoring.pooled_scores(data, measure.method)
    seen = taught @ known
    usual = total.sum(axis=1, keepdims=True) / np.maximum(seen.sum(axis=1, keepdims=True), 1)
    both = np.vstack([x, np.where(seen > 0, total / np.maximum(seen, 1), usual)])
    overlap = x @ x.T
    ends = np.sort(folds[np.array(np.triu_indices(len(folds), 1))], axis=0)
    predicted = np.empty(data.shape)
    shares = []
    for block in itertools.combinations_with_replacement(range(FOLDS), 2):
        train = present & ((ends != block[0]) & (ends != block[1])).all(axis=0)
        weights = np.ones((len(data), len(x)))
        if train.any():
            z = scoring.vectors(both[:, train], linear, train)[0]
            weights = _non_negative(z[: len(x)], z[len(x) :])
        # With nothing to go on, the parts count equally.
        weights = np.where(weights.any(axis=1, keepdims=True), weights, 1) * x.any(axis=1)
        lengths = np.sqrt(np.einsum("sp,sp->s", weights @ overlap, weights))[:, None]
        tested = (ends[0] == block[0]) & (ends[1] == block[1])
        predicted[:, tested] = weights / np.where(lengths > 0, lengths, 1) @ x[:, tested]
        shares.append(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300))
    return predicted, np.mean(shares, axis=(0, 1))


def _non_negative(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Non-negative least squares, as (target, part).

    One factor of the parts' products serves every target.
    """
    products = x @ x.T
    ridge = 1e-10 * (np.trace(products) or 1) * np.eye(len(x))
    root = np.linalg.cholesky(products + ridge, upper=True)
    sides = scipy.linalg.solve_triangular(root, x @ targets.T, trans="T").T
    return np.array([scipy.optimize.nnls(root, side, maxiter=30 * len(x))[0] for side in sides])
