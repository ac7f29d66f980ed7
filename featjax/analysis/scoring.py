"""Many model RDMs against many subjects', on all pairs of stimuli or within subsets of them."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from featjax.analysis import controls, patterns, rdms, whitening
from featjax.analysis.moments import RANK_METHODS, UNCENTRED_METHODS, WHITENED_METHODS
from featjax.analysis.rdms import correlation_of

_BLOCK_VALUES = 2**21
_CORRELATIONS = {"rho_a": "spearman", "cosine": "pearson", "cosine_cov": "corr_cov"}


class Measure(NamedTuple):
    """One of `RDM_METHODS`, and any (term, pair) values that are first regressed out of both sides.

    The terms are taken as they are, and are not ranked.
    """

    method: str
    terms: np.ndarray | None = None

    def as_correlation(self) -> "Measure":
        """The measure whose square is a share of variance, and whose partial form is 0 by
        chance."""
        return self._replace(method=_CORRELATIONS.get(self.method, self.method))

    def linear(self) -> "Measure":
        """The one to use on values that have been ranked already, if they were to be."""
        return self._replace(method="pearson") if self.method in RANK_METHODS else self


def holding_constant(method: str, held: np.ndarray, data: np.ndarray) -> Measure:
    """The partial measure for these subjects, given any (control, pair) RDMs.

    The controls' curves include a constant, which makes a cosine a correlation.
    """
    if not len(held):
        return Measure(method)
    method = _CORRELATIONS[method] if method in UNCENTRED_METHODS else method
    everyone = pools(data, method)[1][0]
    if np.isfinite(everyone).sum() < 3:
        return Measure(method)
    return Measure(method, controls.curves(held, everyone, method))


def pools(data: np.ndarray, method: str) -> tuple[np.ndarray, np.ndarray]:
    """Two pooled RDMs for each subject of (subject, pair): of the others, and of everyone.

    Rank methods pool ranks, and the others values of one size. A missing entry is left out.
    """
    present = ~np.isnan(data)
    scores = pooled_scores(data, method)
    total = scores.sum(axis=0)
    count = present.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        others = np.where(count > present, (total - scores) / (count - present), np.nan)
        return others, np.broadcast_to(total / count, data.shape)


def pooled_scores(data: np.ndarray, method: str) -> np.ndarray:
    """What `pools` adds up, with 0 for a missing entry."""
    present = ~np.isnan(data)
    scores = np.zeros(data.shape)
    most = present.sum(axis=1).max()
    for row, values, kept in zip(scores, data, present, strict=True):
        if kept.sum() > 2:
            centred = rdms.scores(values[kept], method)
            # Ranks stay exact, so that their ties do, unless some subjects have fewer.
            unit = kept.sum() / most if method in RANK_METHODS else np.sqrt(np.mean(centred**2))
            row[kept] = centred / (unit or 1)
    return scores


def scores(
    models: np.ndarray, data: np.ndarray, measure: Measure, counts: np.ndarray | None = None
) -> np.ndarray:
    """Scores each model against each subject, as (weighting, model, subject).

    The arguments are (model, pair), (subject, pair) and (weighting, pair).

    A pair is left out where the subject lacks it. A model with any NaN among the rest scores NaN.
    """
    counts = np.ones((1, data.shape[1]), np.uint8) if counts is None else counts
    scored = np.full((len(counts), len(models), len(data)), np.nan)
    for members, kept in with_same_pairs(data):
        for part in patterns.blocks(len(models), max(_BLOCK_VALUES // kept.sum(), 1)):
            block = models[part][:, kept]
            if len(rows := np.flatnonzero(np.isfinite(block).all(axis=1))):
                values = _complete(
                    block[rows], data[members][:, kept], measure, counts[:, kept], kept
                )
                scored[:, (part.start + rows)[:, None], members] = values
    return scored


def own_scores(
    models: np.ndarray, data: np.ndarray, measure: Measure, counts: np.ndarray | None = None
) -> np.ndarray:
    """Scores each subject against its own model, as (weighting, subject).

    It uses the pairs that both have.
    """
    counts = np.ones((1, data.shape[1]), np.uint8) if counts is None else counts
    scored = np.full((len(counts), len(data)), np.nan)
    for members, kept in with_same_pairs(models + data):
        # Each of a few subjects is scored against all their models, which costs less than a call.
        size = 1 if measure.method == "tau_a" else min(_BLOCK_VALUES // kept.sum(), 24)
        for rows in (members[part] for part in patterns.blocks(len(members), size)):
            sides = (x[rows][:, kept] for x in (models, data))
            values = _complete(next(sides), next(sides), measure, counts[:, kept], kept)
            scored[:, rows] = np.diagonal(values, axis1=1, axis2=2)
    return scored


def with_same_pairs(data: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The subjects who have the same pairs, and those pairs, wherever there are enough."""
    present = ~np.isnan(data)
    groups = collections.defaultdict(list)
    for subject, mask in enumerate(np.packbits(present, axis=1)):
        groups[mask.tobytes()].append(subject)
    return ((np.array(x), present[x[0]]) for x in groups.values() if present[x[0]].sum() > 2)


def vectors(
    values: np.ndarray, measure: Measure, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Vectors, as (rdm, entry), whose cosines are the measure.

    It also gives their squared lengths before any terms were taken out. `values` are `rdms.scores`
    of the `kept` pairs.
    """
    method = measure.method
    count = len(values)
    z = values if measure.terms is None else np.vstack([values, measure.terms[:, kept]])
    if method not in UNCENTRED_METHODS:
        z = z - z.mean(axis=1, keepdims=True)
    if method in WHITENED_METHODS:
        z = whitening.whitened(z, kept)
    z, terms = np.split(z, [count])
    squares = _squares(z)
    if len(terms):
        terms = terms / np.sqrt(np.maximum(_squares(terms), 1e-300))[:, None]
        z = z - z @ terms.T @ np.linalg.pinv(terms @ terms.T, 1e-12, hermitian=True) @ terms
    return z, squares


def sized_vectors(
    values: np.ndarray, measure: Measure, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same vectors, with what the terms leave scaled back to the size of the whole.

    They are NaN if nothing is left.
    """
    z, squares = vectors(values, measure, kept)
    if measure.terms is not None:
        left = _squares(z)
        z *= np.sqrt(squares / np.where(left > 1e-12 * squares, left, np.nan))[:, None]
    return z, squares


def _squares(z: np.ndarray) -> np.ndarray:
    return np.einsum("...p,...p->...", z, z)


def scores_of_each(values: np.ndarray, method: str) -> np.ndarray:
    return np.array([rdms.scores(np.asarray(x, np.float64), method) for x in values])


def _complete(
    models: np.ndarray, data: np.ndarray, measure: Measure, counts: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """Scores RDMs that have all of the `kept` pairs, as (weighting, model, subject)."""
    method = measure.method
    split = len(models)
    both = scores_of_each(np.vstack([models, data]), method)
    if method == "tau_a":
        return _tau_a(both, split, counts)
    if (counts == 1).all():
        z, squares = sized_vectors(both, measure, kept)
        whole = _correlations(z[None], squares[None], split, counts[:1], method)
        return whole.repeat(len(counts), axis=0)
    assert measure.terms is None and method not in WHITENED_METHODS
    scored = np.empty((len(counts), len(models), len(data)))
    orders = list(map(_Order, both)) if method in RANK_METHODS else []
    for part in patterns.blocks(len(counts), max(_BLOCK_VALUES // both.size, 1)):
        weights = counts[part].astype(np.float32 if orders and both.shape[1] < 2**22 else float)
        if orders:
            z = np.stack([order.ranks(weights) for order in orders], axis=1)
        else:
            means = weights @ both.T / weights.sum(axis=1, keepdims=True)
            z = both - means[..., None] * (method not in UNCENTRED_METHODS)
        z = z * np.sqrt(weights)[:, None]
        scored[part] = _correlations(z, _squares(z), split, counts[part], method)
    return scored


def _correlations(
    z: np.ndarray, squares: np.ndarray, split: int, counts: np.ndarray, method: str
) -> np.ndarray:
    """Correlates the first `split` vectors of (weighting, rdm, entry) with the rest."""
    total = counts.sum(axis=1, dtype=float)[:, None, None]
    products = z[:, :split] @ z[:, split:].mT / total
    squares = squares[..., None] / total
    # What rounding leaves of a constant is not a spread.
    squares[squares < 1e-22] = np.nan
    return correlation_of(np, products, squares[:, :split], squares[:, split:].mT, total, method)


def _tau_a(ranks: np.ndarray, split: int, counts: np.ndarray) -> np.ndarray:
    taus = np.empty((len(counts), split, len(ranks) - split))
    # Whole numbers that are in order already are quicker to sort again.
    whole = np.array([np.unique_inverse(x).inverse_indices for x in ranks], np.int32)
    for subject, subject_ranks in enumerate(whole[split:]):
        order = np.argsort(subject_ranks)
        ordered = whole[[*range(split), split + subject]][:, order]
        for row, count in zip(taus, counts, strict=True):
            *drawn, b = ordered.repeat(count[order], axis=1)
            row[:, subject] = [rdms.tau_a(a, b) for a in drawn]
    return taus


class _Order:
    """One RDM's order, from which its ranks follow under any weights without another sort."""

    def __init__(self, ranks: np.ndarray) -> None:
        self._order = np.argsort(ranks)
        _, self._tie, sizes = np.unique(ranks, return_inverse=True, return_counts=True)
        self._ends = None if len(sizes) == len(ranks) else np.cumsum(sizes) - 1

    def ranks(self, weights: np.ndarray) -> np.ndarray:
        """The centred ranks, as (weighting, pair). A pair's copies tie with each other."""
        through = weights.take(self._order, axis=1).cumsum(axis=1)
        through = through if self._ends is None else through.take(self._ends, axis=1)
        middle = through - through[:, -1:]
        middle[:, 1:] += through[:, :-1]
        return (middle / 2).take(self._tie, axis=1)
