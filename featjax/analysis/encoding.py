"""Encoding models: cross-validated ridge regression from a layer to responses."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from featjax.analysis import over_axes, series
from featjax.analysis.folds import RowDesign, RowSplit, copies, design_of, is_code
from featjax.base import checks, machine
from featjax.base.checks import InputError
from featjax.base.shapes import Labels
from featjax.labelled import conversion
from featjax.labelled.matching import align
from featjax.labelled.names import is_numbering
from featjax.labelled.values import Labelled

_RELATIVE_PENALTIES = np.logspace(-4, 4, 17)
_INNER_FOLDS = 5
_FOLDS = ("fold_of", "group_fold_of")


def encode(
    features: ArrayLike | Labelled | Mapping[str, ArrayLike | Labelled],
    responses: ArrayLike | Labelled,
    *,
    penalties: ArrayLike | None = None,
    folds: int = 5,
    groups: Labels | bool | None = None,
    neighbours: int | None = None,
    shared: bool = False,
    seed: int = 0,
) -> xr.Dataset:
    """Predicts each response from the features, on stimuli that the model has not seen.

    Repeats of a stimulus, which are rows with one name or the same features, stay on one side of
    every split, and so do groups. If the stimuli recur in the groups, each row is predicted from
    other stimuli in other groups. Within each training set, every response gets the penalty with
    the least error: by leaving one row out if rows are independent, and otherwise by such folds.

    If the features and the responses both change smoothly from row to row, as in a film or a story,
    the rows are a series. Each fold is then a stretch of time, its neighbours do not train, and it
    is scored about its own linear trend. The attribute `units` says which was done.

    Args:
      features: (stimulus, unit). Other axes are kept. A dict of them gives the axis `layer`.
      responses: (stimulus, response), such as voxels.
      penalties: to choose from. By default 17, from 1e-4 to 1e4 times the features' mean squared
        singular value.
      folds: each is predicted from all the others. With fewer groups, each group is a fold.
      groups: each row's run, session or the like; False for none. By default they are the
        descriptor or coordinate called subject, session or run, if there is one.
      neighbours: how many rows on either side of a fold to leave out; 0 if the rows are no series.
        By default it is found from their autocorrelation, in the order of the responses' rows or of
        a coordinate called time.
      shared: use the stimuli that both name.
      seed: deals the folds.

    Returns:
      By response: `r2`, the share of variance explained; `correlation`, the mean over folds of
      Pearson's r; and `penalty`, by fold. `fold_of` has each row's fold. If groups are divided
      apart from the stimuli, `group_fold_of` has theirs, and each pair of folds has a `penalty`.
    """
    if isinstance(features, Mapping):
        if not features:
            raise InputError("features is empty.")
        if neighbours is None:  # Layers can be compared only on the same folds.
            neighbours = max(neighbours_of(x, responses, groups, shared) for x in features.values())
        options: dict[str, Any] = {"penalties": penalties, "folds": folds, "groups": groups}
        options |= {"neighbours": neighbours, "shared": shared, "seed": seed}
        by_layer = [encode(x, responses, **options) for x in features.values()]
        if any(dict(x.sizes) != dict(by_layer[0].sizes) for x in by_layer):
            raise InputError("The layers in features must have the same stimuli and other axes.")
        differing = ["r2", "correlation", "penalty"]
        differing += [
            x
            for x in _FOLDS
            if x in by_layer[0] and not all(y[x].equals(by_layer[0][x]) for y in by_layer)
        ]
        joined = xr.concat(
            by_layer, "layer", differing, coords="minimal", compat="override", join="outer"
        )
        return joined.assign_coords(layer=list(map(str, features)))
    encoder = Encoder(features, responses, penalties, folds, groups, neighbours, shared, seed)

    def measure(i: over_axes.Index, j: over_axes.Index) -> np.ndarray:
        fitted = encoder.fit(i, j)
        return np.array([fitted.r2, fitted.correlation, *fitted.penalties])

    by_cell = over_axes.for_each_cell(measure, [encoder.x, encoder.y], fold=None, response=None)
    if isinstance(by_cell, np.ndarray):
        by_cell = xr.DataArray(by_cell, dims=("fold", "response"))
    table = {
        "r2": by_cell[..., 0, :],
        "correlation": by_cell[..., 1, :],
        "penalty": by_cell[..., 2:, :],
    }
    names = conversion.unit_names(responses)
    count = by_cell.sizes["response"]
    coords: dict[str, object] = {
        "response": names if names and len(names) == count else range(count)
    }
    if encoder.names:
        coords["stimulus"] = list(encoder.names)
    dealt = {key: ("stimulus", x) for key, x in zip(_FOLDS, encoder.division, strict=False)}
    return xr.Dataset(table | dealt, coords, {"units": str(encoder.design)})


def _aligned(
    features: object, responses: object, groups: object, shared: bool, neighbours: int | None
) -> tuple[Labelled, Labelled, RowDesign]:
    x = conversion.activations("features", features)
    y = series.with_row_numbers(conversion.activations("responses", responses))
    x, y = align([x, y], checks.flag("shared", shared))
    design = series.in_time(design_of([x, y], groups), [x, y])
    if neighbours is None:
        predictors, targets = (map(source.at, np.ndindex(source.shape)) for source in (x, y))
        neighbours = series.neighbours(design, [x, y], predictors, targets)
    return x, y, design._replace(neighbours=neighbours)


def neighbours_of(features: object, responses: object, groups: object, shared: bool) -> int:
    """What `encode` would take for `neighbours`."""
    return _aligned(features, responses, groups, shared, None)[2].neighbours


class Encoding(NamedTuple):
    """Held-out scores by response.

    Attributes:
      penalties: by split and response.
      influence: by row, how far it moves the mean of `correlation`.
    """

    r2: np.ndarray
    correlation: np.ndarray
    penalties: list[np.ndarray]
    influence: np.ndarray


class Encoder:
    """Features and responses with matching rows, and their folds. `encode` has the arguments."""

    def __init__(
        self,
        features: object,
        responses: object,
        penalties: ArrayLike | None = None,
        folds: int = 5,
        groups: Labels | bool | None = None,
        neighbours: int | None = None,
        shared: bool = False,
        seed: int = 0,
    ) -> None:
        neighbours = series.checked_neighbours(neighbours)
        self.x, self.y, design = _aligned(features, responses, groups, shared, neighbours)
        self.design = design
        self.names = self.x.stimuli or self.y.stimuli
        count = len(design.stimulus)
        folds = checks.integer("folds", folds, 2)
        rng = np.random.default_rng(checks.integer("seed", seed, 0))
        self._penalties = None
        if penalties is not None:
            positive = checks.each(checks.positive, "penalties", penalties)
            self._penalties = checks.array("penalties", positive).ravel()
        named = self.names and not is_numbering(self.names)
        if design.independent and groups is None and not named:
            _refuse_unclear_copies(self.x)
        self.division = design.folds(folds, rng)
        self._outer = design.splits(self.division) if 3 * folds <= count else []
        tested = np.bincount(self.division[0]).min()
        trained = min((len(split.train) for split in self._outer), default=0)
        if len(self._outer) < 2 or min(tested, trained) < 3:
            raise InputError(
                f"features has {design}, too few for {folds:,} folds of at least 3 rows."
                + (" If the rows are no series, give neighbours=0." if design.neighbours else "")
            )
        self._inner = [_inner_splits(design.taken(x.train), folds, rng) for x in self._outer]
        widths = self.x.values.shape[-1], self.y.values.shape[-1]
        size = 8 * (4 * count * sum(widths) + 4 * min(count, widths[0]) ** 2)
        machine.require_memory(
            size, "This encoding model", "Use fewer stimuli, units or responses."
        )

    def fit(self, i: over_axes.Index = (), j: over_axes.Index = ()) -> Encoding:
        """Cross-validates one cell of the features' other axes against one of the responses'."""
        return self.fit_each([self.y.values.shape[-1]], i, j)[0]

    def fit_each(
        self, widths: Sequence[int], i: over_axes.Index = (), j: over_axes.Index = ()
    ) -> list[Encoding]:
        """Fits several subjects at once.

        Their responses lie side by side, and `widths` counts each one's.
        """
        x = checks.patterns(self.x.name, self.x.at(i)).astype(np.float64)
        y = checks.patterns(self.y.name, self.y.at(j)).astype(np.float64)
        predicted = np.empty(y.shape)
        observed = y.copy()
        penalties = []
        for (train, test), inner in zip(self._outer, self._inner, strict=True):
            predicted[test], penalty = _predict(x[train], y[train], x[test], self._penalties, inner)
            penalties.append(penalty)
            if self.design.neighbours:
                for values in predicted, observed:
                    values[test] = _detrended(values[test], self.design.taken(test))
        errors = ((predicted - observed) ** 2).sum(axis=0)
        total = np.where(np.ptp(y, axis=0) > 0, len(y) * observed.var(axis=0), np.nan)
        r2 = 1 - errors / total
        tests = [test for _, test in self._outer if len(test) > 2]

        def of_subject(columns: slice) -> Encoding:
            correlation, influence = _correlation(
                predicted[:, columns], observed[:, columns], tests
            )
            return Encoding(r2[columns], correlation, [x[columns] for x in penalties], influence)

        ends = itertools.accumulate(widths, initial=0)
        return [of_subject(slice(*pair)) for pair in itertools.pairwise(ends)]


def _detrended(values: np.ndarray, design: RowDesign) -> np.ndarray:
    """Subtracts each group's line through time.

    Across a stretch, a slow drift follows the line between the training rows on its two sides, and
    so would predictions from anything else that drifts.
    """
    assert design.place is not None
    group = 0 * design.place if design.group is None else design.group
    left = values.copy()
    for rows in (group == label for label in np.unique(group)):
        line = np.c_[np.ones(rows.sum()), design.place[rows] - design.place[rows].mean()]
        left[rows] -= line @ np.linalg.lstsq(line, values[rows])[0]
    return np.where(np.ptp(values, axis=0) > 0, left, 0)


def _refuse_unclear_copies(x: Labelled) -> None:
    if is_code(x.values) and (distinct := len(np.unique(copies(x.values)))) < 0.9 * (x.count or 0):
        raise InputError(
            f"features has only {distinct:,} distinct rows among {x.count:,}. They may be repeats "
            "of a stimulus, or different stimuli with the same features. Name the stimuli with "
            "featjax.label(…, stimuli=); or, if no stimulus is repeated, give groups=False."
        )


def _inner_splits(design: RowDesign, folds: int, rng: np.random.Generator) -> list[RowSplit] | None:
    """The splits that choose a penalty; None where leaving one row out is right."""
    if design.independent or (design.groups == 1 and design._replace(group=None).independent):
        return None
    splits = design.splits(design.folds(min(folds, _INNER_FOLDS), rng), every_row=False)
    if not (usable := [split for split in splits if len(split.train) > 1]):
        raise InputError(f"A training set of {design} is too small to choose a penalty.")
    return usable


class _Ridge:
    """One decomposition, x = U S Vᵀ, which serves every penalty and response."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self._centre = x.mean(axis=0)
        self._mean = y.mean(axis=0)
        self._x = x - self._centre
        self._y = y - self._mean
        self._wide = len(x) < x.shape[1]
        squares, vectors = np.linalg.eigh(
            self._x @ self._x.T if self._wide else self._x.T @ self._x
        )
        kept = squares > 1e-13 * squares[-1]
        self.squares = squares[kept]
        self._vectors = vectors[:, kept]
        self._u = self._vectors if self._wide else self._x @ (self._vectors / np.sqrt(self.squares))
        self._loadings = self._u.T @ self._y

    def _onto(self, new: np.ndarray) -> np.ndarray:
        """new · V S."""
        if self._wide:
            return (new - self._centre) @ self._x.T @ self._u
        return (new - self._centre) @ (self._vectors * np.sqrt(self.squares))

    def predict(self, new: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        return self._mean + self._onto(new) @ (self._loadings / (self.squares[:, None] + penalty))

    def errors(self, new: np.ndarray, true: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """The squared error summed over the new rows, as (penalty, response)."""
        onto = self._onto(new)
        true = true - self._mean
        residuals = (
            onto / (self.squares + penalty) @ self._loadings - true for penalty in penalties
        )
        return np.array([np.einsum("ij,ij->j", x, x) for x in residuals])

    def errors_leaving_one_out(self, penalties: np.ndarray) -> np.ndarray:
        u = self._u
        u_squared = self._u**2
        rows = len(self._u)
        # What no penalty could fit is kept apart, so that a small penalty is not lost to rounding.
        complete = len(self.squares) == rows - 1
        outside = 0 if complete else self._y - u @ self._loadings
        free = 0 if complete else np.maximum(1 - 1 / rows - u_squared.sum(axis=1), 0)
        errors = []
        for penalty in penalties:
            left = penalty / (self.squares + penalty)
            residuals = u @ (left[:, None] * self._loadings)
            residuals += outside
            errors.append((free + u_squared @ left) ** -2.0 @ np.square(residuals, out=residuals))
        return np.array(errors)


def _predict(
    x: np.ndarray,
    y: np.ndarray,
    new: np.ndarray,
    penalties: np.ndarray | None,
    inner: list[RowSplit] | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Predictions for `new`, and each response's penalty."""
    ridge = _Ridge(x, y)
    if not len(ridge.squares):
        raise InputError("features are the same for every stimulus.")
    penalties = ridge.squares.mean() * _RELATIVE_PENALTIES if penalties is None else penalties
    if inner is None:
        errors = ridge.errors_leaving_one_out(penalties)
    else:
        errors = np.sum(
            [_Ridge(x[a], y[a]).errors(x[b], y[b], penalties) for a, b in inner], axis=0
        )
    chosen = penalties[np.argmin(errors, axis=0)]
    return ridge.predict(new, chosen), chosen


def _correlation(
    predicted: np.ndarray, observed: np.ndarray, tests: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean correlation over the folds, and each row's influence on the mean of those.

    Pooling the folds would add the bias of their training means.
    """
    varies = np.all(
        [np.ptp(x[test], axis=0) > 0 for x in (predicted, observed) for test in tests], axis=0
    )
    correlations = []
    influence = np.zeros(len(observed))
    for test in tests:
        a, b = (_unit_columns(x[test][:, varies]) for x in (predicted, observed))
        r = np.einsum("ij,ij->j", a, b)
        correlations.append(r)
        # A row's pull on its fold's correlation, and its share of that correlation.
        pull = np.einsum("ij,ij->i", a, b) - (a**2 + b**2) @ r / 2
        pull *= np.sqrt(
            len(test) / max(len(test) - 3, 1)
        )  # As for Fisher's z, three rows are spent.
        influence[test] = pull + r.sum() / len(test)
    mean = np.full(len(varies), np.nan)
    mean[varies] = np.mean(correlations, axis=0)
    for test in tests:
        influence[test] -= mean[varies].sum() / len(test)
    return mean, influence / (len(tests) * max(varies.sum(), 1))


def _unit_columns(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0)
    return centred / np.linalg.norm(centred, axis=0)
