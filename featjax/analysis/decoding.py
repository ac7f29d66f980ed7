"""How well labels can be read from activations: the grid of decoders, and selection from it."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from featjax.analysis import cells, decoder_inputs, decoders, optim
from featjax.analysis.decoders import Examples, Recipe
from featjax.base import checks, machine
from featjax.base.shapes import Labels
from featjax.files.labelled import Labelled
from featjax.sweeps.grid import axis

LabelSets = Labels | Mapping[str, Labels]
LEARNING_RATES = (1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
WEIGHT_DECAYS = (0.0, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1)
_NUMBERS = (
    "accuracy",
    "held_out_accuracy",
    "chance",
    "majority",
    "learning_rate",
    "weight_decay",
    "epoch",
)


@dataclass(frozen=True, eq=False, repr=False)
class Decoding:
    """The result for one set of labels. Accuracies are shares, and NaN if every decoder diverged.

    Attributes:
      accuracy: the best validation accuracy of any decoder after any epoch. This is the paper's
        figure; being a maximum, it is too high.
      held_out_accuracy: on data that chose nothing. With a test set, the selected decoder's
        accuracy there. Without one, each half of the validation set scores the decoders that are
        best on the other half.
      chance: 1 / the number of classes.
      majority: the accuracy, on the held-out data, of always answering its commonest class.
      learning_rate, weight_decay, epoch: the selected decoder.
      classes: the distinct training labels.
      curves: validation accuracy by (learning_rate, weight_decay, epoch); NaN once diverged.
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

    @property
    def grid(self) -> xr.DataArray:
        """Each decoder's best accuracy, by (learning_rate, weight_decay); NaN if it diverged."""
        return self.curves.max("epoch", skipna=False)

    def __repr__(self) -> str:
        shares = ("accuracy", "held_out_accuracy", "chance", "majority")
        fields = [f"{name}={getattr(self, name):.3f}" for name in shares]
        fields += [f"{name}={getattr(self, name):g}" for name in self.curves.dims]  # type: ignore[call-overload]
        return f"Decoding({', '.join(fields)})"


def decode(
    train_x: ArrayLike | Labelled,
    train_y: LabelSets,
    val_x: ArrayLike | Labelled,
    val_y: LabelSets,
    test_x: ArrayLike | Labelled | None = None,
    test_y: LabelSets | None = None,
    *,
    learning_rates: Sequence[float] = LEARNING_RATES,
    weight_decays: Sequence[float] = WEIGHT_DECAYS,
    epochs: int = 250,
    batch_size: int | None = 64,
    hidden: int = 0,
    optimizer: str = "adam",
    scale: bool | str = False,
    seed: int = 0,
) -> Any:
    """Trains a logistic decoder for every learning rate and weight decay, and selects the best.

    The defaults are those of Hermann & Lampinen (2020), appendix B.1.1. All decoders start from
    the same weights and see the same batches. Any that diverge are left out.

    Args:
      train_x, val_x, test_x: (stimulus, unit); any later axes are flattened.
      train_y, val_y, test_y: a label for each stimulus, as numbers or text. For several label
        sets, a dict of those, or a table with a column for each.
      learning_rates, weight_decays: the grid. Decay is added to the gradient.
      epochs: passes over the training set, each followed by validation.
      batch_size: None for the full batch.
      hidden: leaky rectifiers in a hidden layer; 0 for a linear decoder.
      optimizer: "adam" or "sgd".
      scale: first centre the units and divide by one overall SD, both from the training set.
        Without it, very small or very large activations decode worse than they should.
        "units" divides each unit by its own SD instead, for channels in different physical units.
      seed: draws the initial weights, the batches and the halves of the validation set.

    Returns:
      A `Decoding`; for several label sets, a dict of them. If the activations have other axes, such
      as layer or time, each is a Dataset of its numbers over those.

    Named labels are matched to named stimuli, and named units to those of `train_x`.

    >>> x = np.random.default_rng(0).normal(size=(400, 5))
    >>> y = np.where(x[:, 0] > 0, "left", "right")
    >>> result = decode(x[:300], y[:300], x[300:], y[300:], epochs=10)
    >>> result.held_out_accuracy > 0.9, result.chance, result.grid.shape
    (True, 0.5, (6, 6))
    """
    rates, decays = checked_grid(learning_rates, weight_decays)
    epochs, seed = checks.integer("epochs", epochs), checks.integer("seed", seed, minimum=0)
    recipe = Recipe(
        0,
        checks.choice("optimizer", optimizer, optim.NAMES),
        checks.integer("hidden", hidden, minimum=0),
        None if batch_size is None else checks.integer("batch_size", batch_size),
    )
    if (test_x is None) != (test_y is None):
        raise checks.InputError("Give both test_x and test_y, or neither.")
    splits = 2 if test_x is None else 3
    scale = (
        checks.choice("scale", scale, ["units"])
        if isinstance(scale, str)
        else checks.flag("scale", scale)
    )
    sources = decoder_inputs.activations([train_x, val_x, test_x][:splits])
    label_sets = decoder_inputs.label_sets([train_y, val_y, test_y][:splits], sources)
    sources, label_sets = decoder_inputs.in_order_of_names(sources, label_sets)

    def decoded(*indices: cells.Index) -> dict[Any, Decoding]:
        xs = [checks.patterns(x.name, x.at(i)) for x, i in zip(sources, indices, strict=True)]
        return _decoded(xs, label_sets, recipe, rates, decays, epochs, scale, seed)

    def numbers(*indices: cells.Index) -> list[list[float]]:
        return [[getattr(x, field) for field in _NUMBERS] for x in decoded(*indices).values()]

    results: dict[Any, Any]
    if any(source.axes for source in sources):
        table = cells.each(numbers, sources, label_set=None, field=_NUMBERS)
        results = {k: table.isel(label_set=i).to_dataset("field") for i, k in enumerate(label_sets)}
    else:
        results = cells.each(decoded, sources)
    return results.get(None, results)


def _decoded(
    xs: list[np.ndarray],
    label_sets: decoder_inputs.LabelSets,
    recipe: Recipe,
    rates: np.ndarray,
    decays: np.ndarray,
    epochs: int,
    scale: bool | str,
    seed: int,
) -> dict[Any, Decoding]:
    each_rate, each_decay = np.array(list(itertools.product(rates, decays))).T
    counts = [len(classes) for classes, _ in label_sets.values()]
    machine.require_memory(
        4 * sum(x.size for x in xs)
        + bank_bytes(xs[0].shape[1], max(map(len, xs)), len(each_rate), sum(counts), recipe.hidden),
        "Decoding",
        "Use fewer units, classes, learning rates or weight decays.",
    )
    width, units = xs[0].shape[1], decoder_inputs.units_to_keep(xs)
    xs = decoder_inputs.scaled(xs, units, scale)

    results = {}
    coords = {"learning_rate": rates, "weight_decay": decays, "epoch": np.arange(1, epochs + 1)}
    for count in set(counts):  # Label sets with as many classes share a bank.
        names = [name for name, (classes, _) in label_sets.items() if len(classes) == count]
        train, val, *test = (
            Examples(x, np.stack([label_sets[name][1][i] for name in names]))
            for i, x in enumerate(xs)
        )
        halves = np.stack([_halves(y, seed) for y in val.y])
        scored = [(val, halves), *((each, np.ones((*each.y.shape, 1), bool)) for each in test)]
        own_recipe = recipe._replace(classes=count)
        (weights, bias), *rest = decoders.initial_layers(own_recipe, width, seed)
        start = [(weights[:, units], bias), *rest]
        moments = range(1, epochs + 1)
        right = decoders.fit(own_recipe, start, train, scored, each_rate, each_decay, moments, seed)
        for name, own in zip(names, right.transpose(1, 2, 0, 3), strict=True):
            results[name] = _selected(own.astype(np.float64), *label_sets[name], coords)
    return {name: results[name] for name in label_sets}


def checked_grid(learning_rates: Any, weight_decays: Any) -> tuple[np.ndarray, np.ndarray]:
    rates, decays = axis("learning_rates", learning_rates), axis("weight_decays", weight_decays)
    if rates.min() <= 0 or decays.min() < 0:
        raise checks.InputError("learning_rates must be above 0, and weight_decays at least 0.")
    return rates, decays


def bank_bytes(units: int, stimuli: int, settings: int, classes: int, hidden: int = 0) -> float:
    """Weights, gradients and Adam's moments, and the logits of every stimulus."""
    return 4.0 * settings * (hidden + classes) * (6 * units + 3 * stimuli)


def _halves(codes: np.ndarray, seed: int) -> np.ndarray:
    """(stimulus, half), with each class shared evenly."""
    order = np.lexsort((np.random.default_rng([seed, 2]).random(len(codes)), codes))
    return (np.argsort(order) % 2)[:, None] == np.arange(2)


def _selected(
    right: np.ndarray, classes: np.ndarray, codes: list[np.ndarray], coords: dict[str, np.ndarray]
) -> Decoding:
    """From the correct answers by (setting, epoch, group): two halves, then any test set."""
    shape = tuple(map(len, coords.values()))
    curves = xr.DataArray(
        right[..., :2].sum(-1).reshape(shape) / len(codes[1]), coords, list(coords)
    )
    baselines = 1 / len(classes), float(np.bincount(codes[-1]).max() / len(codes[-1]))
    finite = ~curves.isnull().values.any(axis=-1).reshape(-1, 1, 1)
    if not finite.any():
        warnings.warn("Every decoder diverged. Use scale=True, or lower rates.", stacklevel=3)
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
    return Decoding(chosen.item(), held_out, *baselines, rate, decay, epoch, classes, curves)
