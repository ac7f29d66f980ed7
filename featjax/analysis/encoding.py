"""Encoding models: cross-validated ridge regression from a layer to responses."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from featjax.analysis import cells
from featjax.base import checks, machine
from featjax.base.checks import InputError
from featjax.base.shapes import Labels
from featjax.files import labelling
from featjax.files.alignment import aligned, by_name, labels_for
from featjax.files.labelled import Labelled

_RELATIVE_PENALTIES = np.logspace(-4, 4, 17)


def encode(
    features: ArrayLike | Labelled,
    responses: ArrayLike | Labelled,
    *,
    penalties: ArrayLike | None = None,
    folds: int = 5,
    groups: Labels | None = None,
    shared: bool = False,
    seed: int = 0,
) -> xr.Dataset:
    """Predicts each response from the features, on stimuli that the model has not seen.

    Within each training set, every response gets the penalty with the least leave-one-out error.

    Args:
      features: (stimulus, unit). Other axes, such as layer, are kept.
      responses: (stimulus, response), such as voxels.
      penalties: to choose from. By default 17, from 1e-4 to 1e4 times the features' mean squared
        singular value.
      folds: each is predicted from all the others.
      groups: stimuli that share one of these, such as a run, stay in one fold. So do those that
        share a name.
      shared: use the stimuli that both name.
      seed: deals the folds.

    Returns:
      By response: `r2`, the share of variance explained; `correlation`, the mean over folds of
      Pearson's r; and `penalty`, by fold. `fold_of` has each stimulus's.
    """
    both = (
        labelling.activations("features", features),
        labelling.activations("responses", responses),
    )
    x, y = aligned(both, checks.flag("shared", shared))
    count, folds = x.count or 0, checks.integer("folds", folds, 2)
    rng = np.random.default_rng(checks.integer("seed", seed, 0))
    grid = (
        None
        if penalties is None
        else checks.array("penalties", checks.each(checks.positive, "penalties", penalties)).ravel()
    )
    names = x.stimuli or y.stimuli
    if groups is not None:
        codes = checks.classes("groups", labels_for(x, "groups", groups), count)[1]
    else:
        ordered = dict.fromkeys(names[row] for row in by_name(names)) if names else {}
        places = {name: i for i, name in enumerate(ordered)}
        codes = np.array([places[name] for name in names]) if names else np.arange(count)
    fold = (rng.permutation(codes.max() + 1) % folds)[codes]
    if np.bincount(fold, minlength=folds).min() < 3:
        raise InputError(
            f"features has too few stimuli or groups for {folds} folds of at least 3 stimuli."
        )
    widths = x.values.shape[-1], y.values.shape[-1]
    size = 8 * (4 * count * sum(widths) + 4 * min(count, widths[0]) ** 2)
    machine.require_memory(size, "This encoding model", "Use fewer stimuli, units or responses.")

    def measure(i: cells.Index, j: cells.Index) -> np.ndarray:
        a, b = (
            checks.patterns(own.name, own.at(k)).astype(np.float64) for own, k in ((x, i), (y, j))
        )
        errors, correlations, chosen = np.zeros(b.shape[1]), [], []
        for test in fold == np.arange(folds)[:, None]:
            predicted, penalty = _ridge(a[~test], b[~test], a[test], grid)
            errors += ((predicted - b[test]) ** 2).sum(axis=0)
            correlations.append(_pearson(predicted, b[test]))
            chosen.append(penalty)
        total = np.where(np.ptp(b, axis=0) > 0, len(b) * b.var(axis=0), np.nan)
        return np.array([1 - errors / total, np.mean(correlations, axis=0), *chosen])

    found = cells.each(measure, [x, y], fold=None, response=None)
    found = (
        xr.DataArray(found, dims=("fold", "response")) if isinstance(found, np.ndarray) else found
    )
    own = labelling.unit_names(responses)
    table = {"r2": found[..., 0, :], "correlation": found[..., 1, :], "penalty": found[..., 2:, :]}
    coords: dict[str, object] = {
        "response": own if own and len(own) == widths[1] else range(widths[1])
    }
    coords |= {"stimulus": list(names)} if names else {}
    return xr.Dataset({**table, "fold_of": ("stimulus", fold)}, coords)


def _ridge(
    x: np.ndarray, y: np.ndarray, new: np.ndarray, penalties: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Predictions for `new`, and each response's penalty. One decomposition serves them all."""
    centre, mean = x.mean(axis=0), y.mean(axis=0)
    x, y, new = x - centre, y - mean, new - centre
    wide = len(x) < x.shape[1]
    squares, vectors = np.linalg.eigh(x @ x.T if wide else x.T @ x)
    kept = squares > 1e-13 * squares[-1]
    if not kept.any():
        raise InputError("features are the same for every stimulus.")
    squares, vectors = squares[kept], vectors[:, kept]
    # With x = U S Vᵀ, `onto` is new · V S.
    u = vectors if wide else x @ (vectors / np.sqrt(squares))
    onto = new @ x.T @ u if wide else new @ (vectors * np.sqrt(squares))
    penalties = squares.mean() * _RELATIVE_PENALTIES if penalties is None else penalties
    loadings, u_squared = u.T @ y, u**2
    # What no penalty could fit is kept apart, so that a small penalty is not lost to rounding.
    complete = len(squares) == len(x) - 1
    outside = 0 if complete else y - u @ loadings
    free = 0 if complete else np.maximum(1 - 1 / len(x) - u_squared.sum(axis=1), 0)
    errors = []
    for penalty in penalties:
        left = penalty / (squares + penalty)
        residuals = u @ (left[:, None] * loadings)
        residuals += outside
        errors.append((free + u_squared @ left) ** -2.0 @ np.square(residuals, out=residuals))
    chosen = penalties[np.argmin(errors, axis=0)]
    return mean + onto @ (loadings / (squares[:, None] + chosen)), chosen


def _pearson(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """By column. Pooling the folds would add the bias of their different training means."""
    varies = (np.ptp(a, axis=0) > 0) & (np.ptp(b, axis=0) > 0)
    a, b = a - a.mean(axis=0), b - b.mean(axis=0)
    lengths = np.linalg.norm(a, axis=0) * np.linalg.norm(b, axis=0)
    return (a * b).sum(axis=0) / np.where(varies, lengths, np.nan)
