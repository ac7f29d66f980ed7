"""The one cross-validation of decoders, which `decode`, its command and `probe` share.

Each fold is tested once. Within the rest, a part is held out to choose a decoder from the grid by
its cross-entropy, which unlike accuracy does not tie on a few stimuli. That decoder is then trained
again on all of the rest.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from featjax.analysis import confounds, decoder_bank
from featjax.analysis.decoder_bank import DecoderGrid, LabelledRows
from featjax.analysis.folds import RowDesign, RowSplit
from featjax.base import checks
from featjax.base.checks import InputError

# One each to train, to select and to test.
FEWEST = 3
_CHECKPOINTS = 6
_ENOUGH_EXCEPTIONS = 15
_UNBALANCED = "If you mean to count what they share, set balance=False, or --no_balance."
# What a fold can be made of, and how to do without it.
_UNITS = {
    "groups": ("groups", "If the groups share no noise, set groups=False, or --groups=none."),
    "series": ("stretches of time", "If the rows are no series, set neighbours=0."),
}


class Fold(NamedTuple):
    """One fold.

    `outer` has the rows that train and test, and `inner` divides its training rows again.

    `strata` has each row's combination of the labels that are held constant, if any are.
    """

    outer: RowSplit
    inner: RowSplit
    strata: np.ndarray | None = None


class Division(NamedTuple):
    """The folds for one set of labels.

    Attributes:
      design: what they keep together.
      majority: the accuracy of always giving the best single answer.
      caveat: how other labels are allowed for, in words that follow those of the design.
    """

    folds: list[Fold]
    design: RowDesign
    majority: float
    caveat: str

    @property
    def units(self) -> str:
        return f"{self.design}, {self.caveat}" if self.caveat else str(self.design)


class FoldScores(NamedTuple):
    """The result of cross-validation, with an entry for each fold.

    Attributes:
      accuracy, tested: the chosen decoder's on the test rows, and how many there are.
      curves: validation accuracy, (fold, setting, checkpoint); NaN once a decoder has diverged.
      answers: the chosen decoder's class for each test row.
    """

    accuracy: np.ndarray
    tested: np.ndarray
    curves: np.ndarray
    answers: list[np.ndarray]


def divide(
    name: str,
    classes: np.ndarray,
    codes: np.ndarray,
    design: RowDesign,
    count: int,
    seed: int,
    others: Mapping[str, np.ndarray] | None = None,
) -> Division:
    """Folds for these labels, which allow for any of the `others` that go with them."""
    design = design.for_classes(codes)
    rng = np.random.default_rng(seed)
    _require_enough_of_each(name, classes, codes, design)
    checks.integer("folds", count, 2, len(codes))
    others = others or {}
    finer = [k for k, x in others.items() if confounds.is_finer(x, codes)]
    coarser = [k for k, x in others.items() if confounds.is_finer(codes, x)]
    # The levels of one taxonomy are no separate features, and could never be independent.
    apart = {k: x for k, x in others.items() if k not in (*finer, *coarser)}
    held = confounds.confounds(codes, apart, design.stimulus)
    caveats = [f"a grouping of {checks.listing(finer)}"] if finer else []
    strata = None
    kinds = codes
    majority = np.bincount(codes).max() / len(codes)
    if held:
        strata = confounds.strata_of(held)
        majority = 1 / len(classes)
        odd = confounds.exceptions(codes, strata)
        # Class by class, and the exceptions after the rest, so that each fold has its share.
        kinds = confounds.strata_of({"exception": odd, "class": codes, "stratum": strata})
    folds = []
    for outer in design.splits(design.folds(count, rng, kinds)):
        if absent := set(range(len(classes))) - set(codes[outer.train].tolist()):
            cause, remedy = _UNITS["series" if design.neighbours else "groups"]
            raise InputError(
                f"In {name}, class {classes.tolist()[min(absent)]!r} is in too few {cause} to "
                f"train in every fold. {remedy}"
            )
        fold = with_inner(outer, codes, design, max(count - 1, 4), rng, kinds)
        folds.append(fold._replace(strata=strata))
    if strata is not None:
        exceptions = len(np.unique(design.stimulus[odd]))
        _require_exceptions(f"{name} goes with {checks.listing(held)}", codes, folds, exceptions)
        caveats.append(f"balanced for {checks.listing(held)} by {exceptions:,} exceptions")
    return Division(folds, design, float(majority), ", ".join(caveats))


def _require_exceptions(trouble: str, codes: np.ndarray, folds: list[Fold], count: int) -> None:
    def has_any(fold: Fold, rows: np.ndarray) -> bool:
        assert fold.strata is not None
        return bool(confounds.exceptions(codes[rows], fold.strata[rows]).any())

    if count < (needed := min(FEWEST * len(folds), _ENOUGH_EXCEPTIONS)):
        cause = f"only {count:,} stimuli are exceptions. It takes {needed} to tell them apart"
    elif not all(has_any(x, split.test) for x in folds for split in (x.outer, x.inner)):
        cause = f"its {count:,} exceptions cannot be shared among the folds and their groups"
    else:
        return
    raise InputError(f"{trouble}, and {cause}. Add exceptions, or use fewer labels. {_UNBALANCED}")


def _require_enough_of_each(
    name: str, classes: np.ndarray, codes: np.ndarray, design: RowDesign
) -> None:
    def rare(sizes: np.ndarray) -> str:
        too_rare = [repr(x) for x in classes[sizes < FEWEST].tolist()]
        return (
            f"{checks.listing(too_rare)} {'has' if len(too_rare) == 1 else 'have'}"
            if too_rare
            else ""
        )

    if which := rare(np.bincount(np.unique([codes, design.stimulus], axis=1)[0])):
        raise InputError(
            f"In {name}, {which} under {FEWEST} stimuli, too few to train, select and test; rows "
            "with one name, or the same activations, are one stimulus. Is it continuous, misspelt, "
            "or the header of a table that is one row short? Choose columns with LABELS:NAME,NAME."
        )
    if design.neighbours and design.place is not None:
        in_order = codes[np.argsort(design.place)]
        if which := rare(np.bincount(in_order[np.diff(in_order, prepend=-1) != 0])):
            raise InputError(
                f"The activations drift from row to row, and in {name}, {which} under {FEWEST} "
                f"separate blocks. The drift alone would tell them apart. {_UNITS['series'][1]}"
            )


def with_inner(
    outer: RowSplit,
    codes: np.ndarray,
    design: RowDesign,
    count: int,
    rng: np.random.Generator,
    kinds: np.ndarray | None = None,
) -> Fold:
    """Sets one of `count` parts of the training rows aside, on which to choose a decoder. Each part
    has its share of the `kinds`, which are by default the classes."""
    rest = design.taken(outer.train)
    kinds = codes if kinds is None else kinds
    inner = rest.splits(rest.folds(count, rng, kinds[outer.train]), every_row=False)
    # The first that leaves every class something to learn from.
    train, test = max(inner, key=lambda x: len(set(codes[outer.train[x.train]].tolist())))
    return Fold(outer, RowSplit(outer.train[train], outer.train[test]))


def checkpoints(epochs: int) -> np.ndarray:
    """The epochs after which decoders are compared. Each is half the next."""
    return np.unique(np.ceil(epochs / 2 ** np.arange(_CHECKPOINTS)).astype(int))


def scores(x: np.ndarray, codes: np.ndarray, folds: list[Fold], grid: DecoderGrid) -> FoldScores:
    """Cross-validates (row, unit) against class numbers. Each fold's training rows set the
    scale."""
    recipe = grid.recipe._replace(classes=int(codes.max()) + 1)
    moments = checkpoints(grid.epochs)
    units = decoder_bank.units_to_keep([x])
    rates, decays = grid.settings
    (weights, bias), *rest = decoder_bank.initial_layers(recipe, x.shape[1], grid.seed)
    # A linear decoder needs no random start, which it would keep wherever a few rows do not reach.
    start = [(weights[:, units] * bool(rest), bias * bool(rest)), *rest]
    accuracies = []
    curves = []
    answers = []
    for outer, inner, strata in folds:
        (scaled,) = decoder_bank.scale_units([x], units, grid.scale, outer.train)
        bank = recipe, start, LabelledRows(scaled, codes[None])
        # Weighting teaches a decoder to ignore the confounds, but leaves it few stimuli that count.
        # So it is tried both ways.
        weightings = [None] if strata is None else [None, strata]
        validation = _weights(codes, strata, inner.test), _credit(codes, strata, inner.test)
        by_fold = [
            decoder_bank.validate(
                *bank,
                rates,
                decays,
                moments,
                grid.seed,
                _weights(codes, row_weights, inner.train),
                *validation,
            )
            for row_weights in weightings
        ]
        accuracy, loss = np.swapaxes(by_fold, 0, 1)
        best = np.nan_to_num(loss, nan=np.inf).argmin()
        weighting, setting, moment = np.unravel_index(best, loss.shape)
        chosen = rates[setting], decays[setting], moments[moment], grid.seed
        weights = _weights(codes, weightings[weighting], outer.train)
        every = decoder_bank.answers(*bank, *chosen, weights)
        answers.append(every[outer.test])
        accuracies.append(_accuracy(codes, strata, outer.test, answers[-1]))
        curves.append(accuracy[weighting] / len(inner.test))
    sizes = np.array([len(x.outer.test) for x in folds])
    # A balanced accuracy is an estimate, which chance can put a little below 0.
    return FoldScores(np.clip(accuracies, 0, 1), sizes, np.clip(curves, 0, 1), answers)


def _weights(codes: np.ndarray, strata: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    if strata is None:
        return np.bincount(rows, minlength=len(codes)).astype(float)
    return confounds.weights(codes, strata, rows)


def _credit(codes: np.ndarray, strata: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    """How much of a right answer each answer counts for, as (row, answer)."""
    if strata is None:
        return _weights(codes, None, rows)[:, None] * (codes[:, None] == np.arange(codes.max() + 1))
    return confounds.credit(codes, strata, rows) * len(rows)


def _accuracy(
    codes: np.ndarray, strata: np.ndarray | None, rows: np.ndarray, answers: np.ndarray
) -> float:
    if np.isnan(answers).any():
        return np.nan
    return _credit(codes, strata, rows)[rows, answers.astype(int)].mean()
