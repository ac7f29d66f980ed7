"""The cross-validated Mahalanobis distance (Walther et al. 2016)."""

import contextlib
import functools
import itertools
import warnings

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from featjax.base import checks, machine
from featjax.base.checks import InputError
from featjax.base.shapes import Labels
from featjax.files import labelling
from featjax.files.alignment import labels_for
from featjax.files.labelled import Labelled, NamedRdm, Names, texts

_threads = functools.cache(ThreadpoolController)


def crossnobis(
    patterns: ArrayLike | Labelled,
    conditions: Labels,
    runs: Labels,
    noise: ArrayLike | str | None = None,
) -> np.ndarray:
    """The mean, over pairs of different runs m and n, of (a_m − b_m) Σ⁻¹ (a_n − b_n)ᵀ / channels.

    It is 0 on average for pure noise, and may be negative. Trials of one condition in one run are
    averaged. Two conditions are compared in the runs that have both, and are NaN with under two.

    Args:
      patterns: (trial, channel).
      conditions, runs: each trial's.
      noise: Σ, a covariance; None for the identity; or "shrunk", to estimate it from the trials'
        residuals by Ledoit and Wolf's shrinkage towards its diagonal. Each run then gets the
        estimate from all the others, which keeps the distance unbiased.

    Returns:
      A condensed RDM of the conditions, in sorted order. It remembers their names.

    >>> crossnobis([[0, 0], [2, 0], [0, 1], [4, 1]], ["a", "b", "a", "b"], [1, 1, 2, 2]).tolist()
    [4.0]
    """
    source = labelling.activations("patterns", patterns)
    if source.axes:
        raise InputError(
            f"patterns must be (trial, channel), not also {checks.listing(source.axes)}."
        )
    x = checks.patterns("patterns", source.values)
    (names, condition), (sessions, run) = (
        checks.classes(name, labels_for(source, name, labels), len(x))
        for name, labels in {"conditions": conditions, "runs": runs}.items()
    )
    shrunk = isinstance(noise, str) and bool(checks.choice("noise", noise, ["shrunk"]))
    if len(names) < 2 or len(sessions) < 2 + shrunk:
        raise InputError(f"There must be at least 2 conditions, and {2 + shrunk} runs.")
    shape, channels = (len(sessions), len(names)), x.shape[1]
    size = 32 * (np.prod(shape) * channels + (noise is not None) * channels**2 + len(names) ** 2)
    machine.require_memory(size, "crossnobis", "Use fewer channels or conditions.")
    means, trials = _means(x, run * len(names) + condition, int(np.prod(shape)))
    means, present = means.reshape(*shape, channels), trials.reshape(shape) > 0
    means -= (means.sum(axis=1) / present.sum(axis=1)[:, None])[:, None]  # A run's baseline.

    if shrunk:
        others = (run != m for m in range(len(sessions)))
        factors = (
            _cholesky(_shrunk(x[kept], condition[kept], run[kept]), channels) for kept in others
        )
        left = np.stack(
            [
                scipy.linalg.cho_solve((f, True), own.T).T
                for f, own in zip(factors, means, strict=True)
            ]
        )
    elif noise is not None:
        # SciPy's BLAS has its own threads, which would wait on NumPy's for longer than this takes.
        with _threads().limit(limits=1 if channels < 2000 else None):
            factor = _cholesky(checks.array("noise", noise, 2), channels)
            columns = means.reshape(-1, channels).T
            whitened = scipy.linalg.solve_triangular(
                factor, columns, lower=True, overwrite_b=True, check_finite=False
            )
        left = means = whitened.T.reshape(means.shape)
    else:
        left = means

    def distances(gram: np.ndarray) -> np.ndarray:
        return np.diag(gram)[:, None] + np.diag(gram) - gram - gram.T

    if present.all():
        # All pairs of runs, less each run with itself.
        gram = left.sum(axis=0) @ means.sum(axis=0).T
        total = distances(gram - sum(own @ other.T for own, other in zip(left, means, strict=True)))
    else:
        total = np.zeros((len(names), len(names)))
        for m, n in itertools.permutations(range(len(sessions)), 2):
            both = present[m] & present[n]
            total += distances(left[m] @ means[n].T) * np.outer(both, both)
    above = np.triu_indices(len(names), 1)
    together = np.einsum("ma,mb->ab", *[present.astype(int)] * 2)[above]
    if lacking := int((together < 2).sum()):
        warnings.warn(
            f"{lacking:,} pairs of conditions share under 2 runs, and are NaN.", stacklevel=2
        )
    found = (
        total[above] / np.where(together > 1, together * (together - 1), np.nan) / channels
    ).view(NamedRdm)
    found.stimuli = Names(texts(names))
    return found


def _means(x: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.bincount(groups, minlength=count)
    members = scipy.sparse.csr_array(
        (1 / sizes[groups], (groups, np.arange(len(x)))), (count, len(x))
    )
    return members @ x, sizes


def _cholesky(covariance: np.ndarray, channels: int) -> np.ndarray:
    square = covariance.shape == (channels, channels)
    if square and np.abs(covariance - covariance.T).max() <= 1e-5 * covariance.max():
        with contextlib.suppress(np.linalg.LinAlgError):
            return scipy.linalg.cho_factor(covariance.T, True, True, check_finite=False)[0]
    raise InputError(
        f"noise must be a {channels} x {channels} covariance that can be inverted. Drop any "
        "constant channels, and shrink it, as noise='shrunk' does."
    )


def _shrunk(x: np.ndarray, condition: np.ndarray, run: np.ndarray) -> np.ndarray:
    """The covariance of what the conditions and the runs' baselines leave unexplained."""
    from sklearn.covariance import ledoit_wolf  # Slow to import.

    design = np.hstack([labels[:, None] == np.unique(labels) for labels in (condition, run)])
    basis = scipy.linalg.orth(design.astype(float))
    residuals, freedom = x - basis @ (basis.T @ x), len(x) - basis.shape[1]
    spread = np.sqrt((residuals**2).mean(axis=0))
    if not freedom or (flat := spread <= 1e-12 * np.abs(x).max(axis=0)).any():
        where = (
            f"channel {checks.listing(np.flatnonzero(flat))} (from 0) has none"
            if freedom
            else "too few trials repeat"
        )
        raise InputError(f"The noise cannot be estimated: {where}.")
    correlation, _ = ledoit_wolf(residuals / spread, assume_centered=True)
    return correlation * np.outer(spread, spread) * len(x) / freedom
