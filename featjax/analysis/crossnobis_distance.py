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
from featjax.labelled import conversion
from featjax.labelled.conversion import labels_for
from featjax.labelled.names import Names, texts
from featjax.labelled.values import Labelled, NamedRdm

_threads = functools.cache(ThreadpoolController)


def crossnobis(
    patterns: ArrayLike | Labelled,
    conditions: Labels,
    runs: Labels,
    noise: str | None = None,
    *,
    covariance: ArrayLike | None = None,
    precision: ArrayLike | None = None,
) -> np.ndarray:
    """The mean, over pairs of different runs m and n, of (a_m − b_m) Σ⁻¹ (a_n − b_n)ᵀ / channels.

    It is 0 on average for pure noise, and may be negative. Trials of one condition in one run are
    averaged. Two conditions are compared in the runs that have both, and are NaN with under two.

    Args:
      patterns: (trial, channel).
      conditions, runs: each trial's.
      noise: "shrunk" estimates Σ from the trials' residuals, by Ledoit and Wolf's shrinkage towards
        its diagonal. Each run gets the estimate from all the others, which keeps the distance
        unbiased.
      covariance: Σ itself. Without this, `precision` or `noise`, it is the identity.
      precision: Σ⁻¹, which rsatoolbox calls `noise`.

    Returns:
      A condensed RDM of the conditions, in sorted order. It remembers their names.

    >>> crossnobis([[0, 0], [2, 0], [0, 1], [4, 1]], ["a", "b", "a", "b"], [1, 1, 2, 2]).tolist()
    [4.0]
    """
    source = conversion.activations("patterns", patterns)
    if source.axes:
        raise InputError(
            f"patterns must be (trial, channel), not also {checks.listing(source.axes)}."
        )
    x = checks.patterns("patterns", source.values)
    (names, condition), (sessions, run) = (
        checks.classes(name, labels_for(source, name, labels), len(x))
        for name, labels in {"conditions": conditions, "runs": runs}.items()
    )
    if not isinstance(noise, str | None):
        raise InputError(
            "noise is 'shrunk' or None. Give a matrix as covariance=, or as precision= if it is "
            "the inverse, as rsatoolbox's noise is."
        )
    options = {"noise": noise, "covariance": covariance, "precision": precision}
    if len(given := [name for name, value in options.items() if value is not None]) > 1:
        raise InputError(f"Give only one of {checks.listing(given)}.")
    shrunk = noise is not None and bool(checks.choice("noise", noise, ["shrunk"]))
    if len(names) < 2 or len(sessions) < 2 + shrunk:
        raise InputError(f"There must be at least 2 conditions, and {2 + shrunk} runs.")
    shape = len(sessions), len(names)
    channels = x.shape[1]
    size = 32 * (np.prod(shape) * channels + len(given) * channels**2 + len(names) ** 2)
    machine.require_memory(size, "crossnobis", "Use fewer channels or conditions.")
    means, trials = _means(x, run * len(names) + condition, int(np.prod(shape)))
    means = means.reshape(*shape, channels)
    present = trials.reshape(shape) > 0
    means -= (means.sum(axis=1) / present.sum(axis=1)[:, None])[:, None]  # A run's baseline.

    if shrunk:
        others = (run != m for m in range(len(sessions)))
        factors = (
            _cholesky("The shrunk covariance", _shrunk(x[kept], condition[kept], run[kept]), x)
            for kept in others
        )
        left = np.stack(
            [
                scipy.linalg.cho_solve((f, True), run_means.T).T
                for f, run_means in zip(factors, means, strict=True)
            ]
        )
    elif given:
        # SciPy's BLAS has its own threads, which would wait on NumPy's for longer than this takes.
        with _threads().limit(limits=1 if channels < 2000 else None):
            factor = _cholesky(given[0], checks.array(given[0], options[given[0]], 2), x)
            columns = means.reshape(-1, channels).T
            if precision is None:
                whitened = scipy.linalg.solve_triangular(
                    factor, columns, lower=True, overwrite_b=True, check_finite=False
                )
            else:
                whitened = np.tril(factor).T @ columns
        left = means = whitened.T.reshape(means.shape)
    else:
        left = means

    def distances(gram: np.ndarray) -> np.ndarray:
        return np.diag(gram)[:, None] + np.diag(gram) - gram - gram.T

    if present.all():
        # All pairs of runs, less each run with itself.
        gram = left.sum(axis=0) @ means.sum(axis=0).T
        total = distances(
            gram - sum(whitened @ other.T for whitened, other in zip(left, means, strict=True))
        )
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
    rdm = (
        total[above] / np.where(together > 1, together * (together - 1), np.nan) / channels
    ).view(NamedRdm)
    rdm.stimuli = Names(texts(names))
    return rdm


def _means(x: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.bincount(groups, minlength=count)
    members = scipy.sparse.csr_array(
        (1 / sizes[groups], (groups, np.arange(len(x)))), (count, len(x))
    )
    return members @ x, sizes


def _cholesky(name: str, matrix: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The Cholesky factor of a full-rank matrix. Rounding can pass for variance where channels
    depend on others, as after an average reference, so the rank is judged at the precision of the
    numbers."""
    channels = x.shape[1]
    if (
        matrix.shape == (channels, channels)
        and np.abs(matrix - matrix.T).max() <= 1e-5 * matrix.max()
    ):
        single = np.finfo(np.float32).eps
        of_matrix = single if np.array_equal(np.float32(matrix[:8]), matrix[:8]) else 1e-13
        of_data = np.finfo(x.dtype).eps ** 2 * 1e3 if x.dtype.kind == "f" else 0
        scale = np.sqrt(np.abs(np.diagonal(matrix)))  # The channels' units do not matter.
        with contextlib.suppress(np.linalg.LinAlgError):
            factor = scipy.linalg.cho_factor(matrix.T, True, True, check_finite=False)[0]
            # Inverse iteration finds the least eigenvalue at once, if it stands far below the rest.
            v = np.random.default_rng(0).normal(size=channels)
            for _ in range(2):
                v = scale * scipy.linalg.cho_solve(
                    (factor, True), scale * v / np.linalg.norm(v), check_finite=False
                )
            if 1 / np.linalg.norm(v) > 4 * np.sqrt(channels) * max(of_matrix, of_data):
                return factor
    raise InputError(
        f"{name} must be a symmetric {channels} x {channels} matrix of full rank, at the precision "
        "of its data. Drop channels that are constant or depend on the others, as one does after "
        "an average reference; or use noise='shrunk'."
    )


def _shrunk(x: np.ndarray, condition: np.ndarray, run: np.ndarray) -> np.ndarray:
    """The covariance of what the conditions and the runs' baselines leave unexplained."""
    from sklearn.covariance import ledoit_wolf  # Slow to import.

    design = np.hstack([labels[:, None] == np.unique(labels) for labels in (condition, run)])
    basis = scipy.linalg.orth(design.astype(float))
    residuals = x - basis @ (basis.T @ x)
    freedom = len(x) - basis.shape[1]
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
