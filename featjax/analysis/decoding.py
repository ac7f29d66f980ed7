"""How well labels can be read from activations: the grid of decoders, and selection from it."""

import dataclasses
import itertools
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from featjax.analysis import cross_validation, decoder_bank, optim, over_axes, series
from featjax.analysis import folds as division
from featjax.analysis.decoder_bank import BankRecipe, DecoderGrid, LabelledRows
from featjax.base import checks, machine
from featjax.base.shapes import Labels
from featjax.labelled import conversion, matching
from featjax.labelled.conversion import names_of
from featjax.labelled.names import by_name, is_numbering
from featjax.labelled.values import Labelled
from featjax.sweeps.grid import axis

LabelSets = Labels | Mapping[str, Labels]
LEARNING_RATES = (1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
WEIGHT_DECAYS = (0.0, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1)
# Standardised units need few, and a choice among many on a few stimuli is mostly noise.
_FEW = (1e-3, 1e-2), (0.0, 1e-2, 1e-1)
_NUMBERS = (
    "accuracy",
    "held_out_accuracy",
    "chance",
    "majority",
    "learning_rate",
    "weight_decay",
    "epoch",
)
GRID = ("decoder_rate", "decoder_decay")
# So many classes show whether the labels come in blocks.
_CLASSES_IN_TIME = 256
_SPLITS = ("train", "val", "test")
# Each set's classes, and its class numbers in each split.
CodedLabels = dict[Hashable, tuple[np.ndarray, list[np.ndarray]]]


@dataclass(frozen=True, eq=False, repr=False)
class Decoding:
    """The result for one set of labels. Accuracies are shares, and NaN if every decoder diverged.

    Attributes:
      accuracy: the best validation accuracy of any decoder after any epoch. This is the paper's
        figure; being a maximum, it is too high. In cross-validation, it is of the folds' mean.
      held_out_accuracy: on data that chose nothing. With a test set, the selected decoder's
        accuracy there. Without one, each half of the validation set scores the decoders that are
        best on the other half. In cross-validation, it is over all the folds.
      chance: 1 / the number of classes.
      majority: the accuracy, on the held-out data, of always answering its commonest class.
      learning_rate, weight_decay, epoch: the selected decoder.
      classes: the distinct training labels.
      curves: validation accuracy by (learning_rate, weight_decay, epoch); NaN once diverged.
      units: what `held_out_accuracy` is over, as in "120 trials of 40 stimuli in 3 groups".
    """

    accuracy: float
    held_out_accuracy: float
    chance: float
    majority: float
    learning_rate: float
    weight_decay: float
    epoch: int
    classes: np.ndarray
    curves: xr.DataArray
    units: str = ""

    @property
    def grid(self) -> xr.DataArray:
        """Each decoder's best accuracy, by (learning_rate, weight_decay); NaN if it diverged."""
        return self.curves.max("epoch", skipna=False)

    def __repr__(self) -> str:
        shares = ("accuracy", "held_out_accuracy", "chance", "majority")
        fields = [f"{name}={getattr(self, name):.3f}" for name in shares]
        fields += [f"{name}={getattr(self, name):g}" for name in self.curves.dims]  # type: ignore[call-overload]
        return f"Decoding({', '.join(fields)}, units={self.units!r})"


def decode(
    train_x: ArrayLike | Labelled,
    train_y: LabelSets,
    val_x: ArrayLike | Labelled | None = None,
    val_y: LabelSets | None = None,
    test_x: ArrayLike | Labelled | None = None,
    test_y: LabelSets | None = None,
    *,
    learning_rates: Sequence[float] | None = None,
    weight_decays: Sequence[float] | None = None,
    epochs: int = 250,
    batch_size: int | None = 64,
    hidden: int = 0,
    optimizer: str = "adam",
    scale: bool | str = "units",
    seed: int = 0,
    folds: int = 5,
    groups: Labels | bool | None = None,
    neighbours: int | None = None,
    balance: bool = True,
) -> Any:
    """Trains a logistic decoder for every learning rate and weight decay, and selects the best.

    The method is that of Hermann & Lampinen (2020), appendix B.1.1. All decoders start from the
    same weights and see the same batches. Any that diverge are left out.

    Without a validation set, it cross-validates. Repeats of a stimulus, which are rows with one
    name or the same activations, then stay on one side of every split, and so do groups. If the
    activations drift and the labels come in blocks, each fold is a stretch of time. If several
    label sets go together, each is scored as if the others were independent of it. `units` says
    what was done.

    Args:
      train_x, val_x, test_x: (stimulus, unit); any later axes are flattened.
      train_y, val_y, test_y: a label for each stimulus, as numbers or text. For several label
        sets, a dict of those, or a table with a column for each.
      learning_rates, weight_decays: the grid; by default the paper's 6 x 6, or 2 x 3 to
        cross-validate standardised units. Decay is added to the gradient.
      epochs: passes over the training set, each followed by validation.
      batch_size: None for the full batch.
      hidden: leaky rectifiers in a hidden layer; 0 for a linear decoder.
      optimizer: "adam" or "sgd".
      scale: "units" centres each unit and divides it by its SD, both from the training set. True
        divides all by one SD. False takes them raw, as the paper does. With either of those, units
        that are very small beside the others cannot be used.
      seed: draws the initial weights, the batches, the folds and the halves of the validation set.
      folds: of the cross-validation. With fewer groups, each group is a fold.
      groups: each row's run, session or the like; False for none. By default they are the
        descriptor or coordinate called subject, session or run, if there is one.
      neighbours: how many rows on either side of a fold to leave out, as for `encode`; 0 if the
        rows are no series.
      balance: False scores each label set as it is, so that it may be decoded through another.

    Returns:
      A `Decoding`; for several label sets, a dict of them. If the activations have other axes, such
      as layer or time, each is a Dataset of its numbers over those.

    Named labels are matched to named stimuli, and named units to those of `train_x`.

    >>> x = np.random.default_rng(0).normal(size=(400, 5))
    >>> y = np.where(x[:, 0] > 0, "left", "right")
    >>> result = decode(x[:300], y[:300], x[300:], y[300:], epochs=10)
    >>> result.held_out_accuracy > 0.9, result.chance, result.grid.shape
    (True, 0.5, (6, 6))
    >>> decode(x, y, epochs=10, groups=np.arange(400) // 100).units
    '400 stimuli in 4 groups'
    """
    grid = grid_of(
        val_x is None,
        learning_rates,
        weight_decays,
        epochs,
        batch_size,
        hidden,
        optimizer,
        scale,
        seed,
    )
    folds = checks.integer("folds", folds, 2)
    balance = checks.flag("balance", balance)
    neighbours = series.checked_neighbours(neighbours)
    for split, x, y in ("val", val_x, val_y), ("test", test_x, test_y):
        if (x is None) != (y is None):
            raise checks.InputError(f"Give both {split}_x and {split}_y, or neither.")
    if val_x is None and test_x is not None:
        raise checks.InputError("test_x needs val_x and val_y, on which to select a decoder.")
    for name, value in ("groups", groups), ("neighbours", neighbours):
        if val_x is not None and value is not None:
            raise checks.InputError(
                f"{name} are for cross-validation, so leave out val_x and val_y."
            )
    splits = sum(x is not None for x in (val_x, test_x)) + 1
    given = _split_activations([train_x, val_x, test_x][:splits])
    label_sets = _coded_label_sets([train_y, val_y, test_y][:splits], given)
    orders = [by_name(x.stimuli) if x.stimuli else range(x.count or 0) for x in given]
    # In order of their names, so that no batch or fold depends on the order of the rows.
    sources = [x.taken(order) for x, order in zip(given, orders, strict=True)]
    label_sets = {
        key: (
            classes,
            [classes_of_rows[order] for classes_of_rows, order in zip(codes, orders, strict=True)],
        )
        for key, (classes, codes) in label_sets.items()
    }
    if splits == 1:
        design = division.design_of(given, groups)
        for labels in train_y.values() if isinstance(train_y, Mapping) else [train_y]:
            if not given[0].stimuli and (names := names_of(labels)):
                repeats = division.link_rows(design.stimulus, division.number_names(names))
                design = design._replace(stimulus=repeats)
        design = series.in_time(design, given).taken(np.array(orders[0]))
        plans = {}
        for key, (classes, (codes,)) in label_sets.items():
            reach = _neighbours(design, sources[0], codes) if neighbours is None else neighbours
            others = {repr(k): x for k, (_, (x,)) in label_sets.items() if balance and k != key}
            plans[key] = cross_validation.divide(
                "the labels" if key is None else repr(key),
                classes,
                codes,
                design._replace(neighbours=reach),
                folds,
                grid.seed,
                others,
            )
    else:
        design = division.named_design(sources[1])
        _require_new_stimuli(sources, min(len(classes) for classes, _ in label_sets.values()))

    def decoded(*indices: over_axes.Index) -> dict[Hashable, Decoding]:
        xs = [checks.patterns(x.name, x.at(i)) for x, i in zip(sources, indices, strict=True)]
        require_memory(xs, sum(len(classes) for classes, _ in label_sets.values()), grid)
        if splits > 1:
            return _decode_splits(xs, label_sets, design, grid)
        return {
            key: _cross_validate(xs[0], classes, codes, plans[key], grid)
            for key, (classes, (codes,)) in label_sets.items()
        }

    def numbers(*indices: over_axes.Index) -> list[list[float]]:
        return [[getattr(x, field) for field in _NUMBERS] for x in decoded(*indices).values()]

    results: dict[Any, Any]
    if any(source.axes for source in sources):
        table = over_axes.for_each_cell(numbers, sources, label_set=None, field=_NUMBERS)
        results = {k: table.isel(label_set=i).to_dataset("field") for i, k in enumerate(label_sets)}
        for key, result in results.items() if splits == 1 else ():
            result.attrs["units"] = plans[key].units
    else:
        results = over_axes.for_each_cell(decoded, sources)
    return results.get(None, results)


def _neighbours(design: division.RowDesign, source: Labelled, codes: np.ndarray) -> int:
    """Groups are held out whole, and no drift passes between them."""
    if design.groups > 1:
        return 0
    layers = map(source.at, np.ndindex(source.shape))
    one_hot = codes[:, None] == np.arange(min(codes.max() + 1, _CLASSES_IN_TIME))
    return series.neighbours(design, [source], layers, [one_hot], codes)


def _require_new_stimuli(sources: Sequence[Labelled], classes: int) -> None:
    """Refuses sets that share named stimuli, unless each class is one stimulus. Names that are
    numbers may only count each set's rows."""
    words = [{name for name in x.stimuli or () if not name.isdecimal()} for x in sources]
    for (a, seen), (b, new) in itertools.combinations(zip(sources, words, strict=True), 2):
        if len(seen) > classes and seen & new and not is_numbering(a.stimuli or ()):
            raise checks.InputError(
                f"{a.name} and {b.name} both hold {checks.listing(sorted(seen & new), 3)}, so a "
                "decoder could score by remembering them. Give all the rows as train_x, to "
                "cross-validate; or plain arrays, if you mean to test on the same stimuli."
            )


def grid_of(
    in_folds: bool,
    learning_rates: Sequence[float] | np.ndarray | None = None,
    weight_decays: Sequence[float] | np.ndarray | None = None,
    epochs: int = 250,
    batch_size: int | None = 64,
    hidden: int = 0,
    optimizer: str = "adam",
    scale: bool | str = "units",
    seed: int = 0,
) -> DecoderGrid:
    """Checks `decode`'s options for the decoders, and gives their grid."""
    recipe = BankRecipe(
        0,
        checks.choice("optimizer", optimizer, optim.NAMES),
        checks.integer("hidden", hidden, minimum=0),
        None if batch_size is None else checks.integer("batch_size", batch_size),
    )
    named = isinstance(scale, str)
    rates, decays = _FEW if in_folds and named else (LEARNING_RATES, WEIGHT_DECAYS)
    return DecoderGrid(
        recipe._replace(wide_bias=named and not recipe.hidden),
        *checked_grid(
            rates if learning_rates is None else learning_rates,
            decays if weight_decays is None else weight_decays,
        ),
        checks.integer("epochs", epochs),
        checks.choice("scale", scale, ["units"]) if named else checks.flag("scale", scale),
        checks.integer("seed", seed, minimum=0),
    )


def require_memory(xs: Sequence[np.ndarray], classes: int, grid: DecoderGrid) -> None:
    settings = grid.settings.shape[1]
    hidden = grid.recipe.hidden
    machine.require_memory(
        4 * sum(x.size for x in xs)
        + bank_bytes(xs[0].shape[1], max(map(len, xs)), settings, classes, hidden),
        "Decoding",
        "Use fewer units, classes, learning rates or weight decays.",
    )


def _cross_validate(
    x: np.ndarray,
    classes: np.ndarray,
    codes: np.ndarray,
    plan: cross_validation.Division,
    grid: DecoderGrid,
) -> Decoding:
    accuracies, tested, by_fold, _ = cross_validation.scores(x, codes, plan.folds, grid)
    coords = _coords(grid, cross_validation.checkpoints(grid.epochs))
    curves = xr.DataArray(by_fold.mean(axis=0).reshape(*map(len, coords.values())), coords)
    chosen = curves[np.unravel_index(curves.fillna(-1).values.argmax(), curves.shape)]
    baselines = 1 / len(classes), plan.majority
    rate, decay, epoch = (chosen[name].item() for name in coords)
    held_out = float(np.average(accuracies, weights=tested))
    return Decoding(
        chosen.item(), held_out, *baselines, rate, decay, epoch, classes, curves, plan.units
    )


def _coords(grid: DecoderGrid, epochs: np.ndarray) -> dict[str, np.ndarray]:
    return {"learning_rate": grid.rates, "weight_decay": grid.decays, "epoch": epochs}


def _decode_splits(
    xs: list[np.ndarray],
    label_sets: CodedLabels,
    val_design: division.RowDesign,
    grid: DecoderGrid,
) -> dict[Hashable, Decoding]:
    each_rate, each_decay = grid.settings
    seed = grid.seed
    counts = [len(classes) for classes, _ in label_sets.values()]
    width = xs[0].shape[1]
    units = decoder_bank.units_to_keep(xs)
    xs = decoder_bank.scale_units(xs, units, grid.scale)

    results = {}
    coords = _coords(grid, moments := np.arange(1, grid.epochs + 1))
    for count in set(counts):  # Label sets with as many classes share a bank.
        names = [name for name, (classes, _) in label_sets.items() if len(classes) == count]
        train, val, *test = (
            LabelledRows(x, np.stack([label_sets[name][1][i] for name in names]))
            for i, x in enumerate(xs)
        )
        halves = np.stack([_halves(y, val_design, seed) for y in val.y])
        scored = [
            (val, halves),
            *((scored, np.ones((*scored.y.shape, 1), bool)) for scored in test),
        ]
        own_recipe = grid.recipe._replace(classes=count)
        (weights, bias), *rest = decoder_bank.initial_layers(own_recipe, width, seed)
        start = [(weights[:, units], bias), *rest]
        right = decoder_bank.fit(
            own_recipe, start, train, scored, each_rate, each_decay, moments, seed
        )
        for name, correct in zip(names, right.transpose(1, 2, 0, 3), strict=True):
            results[name] = _select_decoder(correct.astype(np.float64), *label_sets[name], coords)
    return {name: results[name] for name in label_sets}


def checked_grid(
    learning_rates: Sequence[float] | np.ndarray | None,
    weight_decays: Sequence[float] | np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    rates = axis("learning_rates", learning_rates)
    decays = axis("weight_decays", weight_decays)
    if rates.min() <= 0 or decays.min() < 0:
        raise checks.InputError("learning_rates must be above 0, and weight_decays at least 0.")
    return rates, decays


def bank_bytes(units: int, stimuli: int, settings: int, classes: int, hidden: int = 0) -> float:
    """Weights, gradients and Adam's moments, and the logits of every stimulus."""
    return 4.0 * settings * (hidden + classes) * (6 * units + 3 * stimuli)


def _halves(codes: np.ndarray, design: division.RowDesign, seed: int) -> np.ndarray:
    """Divides the stimuli in two, as (stimulus, half).

    Each class is shared evenly, and a stimulus's repeats stay in one half.
    """
    design = design.for_classes(codes)
    return design.folds(2, np.random.default_rng([seed, 2]), codes)[0][:, None] == np.arange(2)


def _select_decoder(
    right: np.ndarray, classes: np.ndarray, codes: list[np.ndarray], coords: dict[str, np.ndarray]
) -> Decoding:
    """Chooses a decoder. `right` counts correct answers by (setting, epoch, group), where the
    groups are the two halves of the validation set and then any test set."""
    shape = tuple(map(len, coords.values()))
    curves = xr.DataArray(
        right[..., :2].sum(-1).reshape(shape) / len(codes[1]), coords, list(coords)
    )
    baselines = 1 / len(classes), float(np.bincount(codes[-1]).max() / len(codes[-1]))
    finite = ~curves.isnull().values.any(axis=-1).reshape(-1, 1, 1)
    if not finite.any():
        warnings.warn("Every decoder diverged. Scale the units, or lower the rates.", stacklevel=3)
        return Decoding(np.nan, np.nan, *baselines, np.nan, np.nan, 0, classes, curves)
    candidates = np.where(finite, right, -1).reshape(-1, right.shape[-1])
    best = candidates[:, :2].sum(axis=1).argmax()
    if len(codes) == 3:
        held_out = candidates[best, 2]
    else:
        # Many decoders tie on half a set, and the first of them has often only just got there.
        tied = candidates == candidates.max(axis=0)
        held_out = candidates[tied[:, 0], 1].mean() + candidates[tied[:, 1], 0].mean()
    chosen = curves[np.unravel_index(best, shape)]
    rate, decay, epoch = (chosen[name].item() for name in coords)
    held_out = float(held_out / len(codes[-1]))
    units = f"{len(codes[-1]):,} rows"
    return Decoding(chosen.item(), held_out, *baselines, rate, decay, epoch, classes, curves, units)


def selected_accuracy(grid: xr.DataArray) -> xr.DataArray:
    """Each split's accuracy, at the learning rate and decay that are best on their mean.

    `grid` is `probe`'s `grid_accuracy`, or several of those joined along `split`.
    """
    if not {"split", *GRID} <= set(checks.instance("grid", grid, xr.DataArray, "a DataArray").dims):
        raise checks.InputError(f"grid must be over split, {' and '.join(GRID)}.")
    settings = grid.stack(setting=GRID, create_index=False).drop_vars(GRID)
    # A decoder that diverged is a poor choice, but a split whose network diverged says nothing.
    means = settings.fillna(0).where(settings.notnull().any("setting")).mean("split")
    return settings.isel(setting=means.fillna(-1).argmax("setting"))


def _split_activations(values: Sequence[object]) -> list[Labelled]:
    """Each split's, with the units in the order of the first."""
    by_split = [
        conversion.activations(f"{split}_x", x) for split, x in zip(_SPLITS, values, strict=False)
    ]
    units = by_split[0].values.shape[-1]
    first = conversion.unit_names(values[0])
    for i, source in enumerate(by_split):
        if source.values.shape[-1] != units:
            raise checks.InputError(
                f"train_x has {units:,} units and {source.name} has {source.values.shape[-1]:,}. "
                "Both need the same units, as columns."
            )
        unit_names = conversion.unit_names(values[i])
        if (
            order := matching.columns_for(source.name, unit_names, "train_x", first)
        ) and unit_names != first:
            by_split[i] = dataclasses.replace(source, values=source.values[..., order])
    return by_split


def _by_name(name: str, labels: Any) -> Mapping[Hashable, object]:
    """Label sets by name. A lone set is named None."""
    if isinstance(labels, Mapping) or hasattr(labels, "columns"):
        return dict(labels.items())
    try:
        table = np.asarray(labels)
    except ValueError:
        return {None: labels}
    if table.ndim != 2 or table.shape[1] == 1:
        return {None: labels}
    if table.dtype.kind in "fiub" and np.isin(table, (0, 1)).all() and (table.sum(1) == 1).all():
        raise checks.InputError(f"{name} is one-hot. Pass {name}.argmax(axis=1).")
    return dict(enumerate(labels.T if hasattr(labels, "T") else table.T))


def _coded_label_sets(values: Sequence[object], sources: Sequence[Labelled]) -> CodedLabels:
    splits = [_by_name(f"{split}_y", y) for split, y in zip(_SPLITS, values, strict=False)]
    if not splits[0] or any(split.keys() != splits[0].keys() for split in splits):
        raise checks.InputError(
            "train_y, val_y and any test_y need the same label sets, and at least one."
        )

    def coded(key: Hashable) -> tuple[np.ndarray, list[np.ndarray]]:
        matched = {}
        for split, labels, source in zip(_SPLITS, splits, sources, strict=False):
            name = f"{split}_y" if key is None else f"{split}_y[{key!r}]"
            matched[name] = conversion.labels_for(source, name, labels[key]), source.count or 0
        return checks.class_numbers(matched)

    return {key: coded(key) for key in splits[0]}
