"""Cue conflict: a readout learns where some features agree, and is tested where they all disagree.

To agree, the features' values are paired off into classes.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from featjax.analysis import cross_validation, reliance
from featjax.analysis.cross_validation import FEWEST, Fold, with_inner
from featjax.analysis.cue_conflict import in_conflict
from featjax.analysis.decoder_bank import DecoderGrid
from featjax.analysis.folds import RowDesign, RowSplit
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets import FeatureDataset, Images

# A split has few combinations that agree, so each class is drawn this often for each render.
_EXEMPLARS = 10
_INNER_PARTS = 4
_PAIRINGS = 1000


class Conflict(NamedTuple):
    """One split. Its stimuli are any `extra` images, and then these `rows` of the probe's own."""

    extra: Images | None
    rows: np.ndarray
    cues: Int[np.ndarray, "feature stimulus"]
    fold: Fold

    def shares(self, x: np.ndarray, grid: DecoderGrid) -> np.ndarray:
        """Each feature's reliance, and then each one's chance level, from (stimulus, unit)."""
        (answers,) = cross_validation.scores(x, self.cues[0].clip(0), [self.fold], grid).answers
        if np.isnan(answers).any():
            return np.full((2, len(self.cues)), np.nan)
        tested = {str(i): cue for i, cue in enumerate(self.cues[:, self.fold.outer.test])}
        return reliance(answers, tested).to_dataarray().values


def of_generator(
    dataset: FeatureDataset, train: Images, rows: np.ndarray, names: Sequence[str], number: int
) -> Conflict:
    """Each split pairs the values afresh. `rows` has its training images' places in the probe.

    There are as many classes as the feature with the fewest values has.
    """
    rng = np.random.default_rng([len(names), number])
    columns = [list(dataset.features).index(name) for name in names]
    combinations = dataset.training_combinations(number)
    kept = [np.unique(combinations[:, column]) for column in columns]
    classes = min(map(len, kept))

    def classes_of(items: np.ndarray, pairing: list[np.ndarray]) -> np.ndarray:
        places = (np.searchsorted(x, items[:, i]) for x, i in zip(kept, columns, strict=True))
        return np.array([of_place[x] for of_place, x in zip(pairing, places, strict=True)])

    # Navon never makes a letter of itself, so some pairings cannot be drawn.
    for _ in range(_PAIRINGS):
        first = np.arange(classes) if len(kept[0]) == classes else rng.permutation(len(kept[0]))
        pairing = [first, *(rng.permutation(len(values)) for values in kept[1:])]
        cues = classes_of(combinations, pairing)
        agree = np.all(cues == cues[0], axis=0)
        if len(np.unique(cues[0, agree])) == classes:
            break
    else:
        raise InputError(
            f"{dataset.name} has too few combinations for a cue conflict. Give cues=()."
        )
    renders = len(train) // len(np.unique(train.items[:, :-1], axis=0))
    extra = dataset.readout_images(combinations[agree], _EXEMPLARS * renders * classes, number)
    cues = classes_of(train.items, pairing)
    tested = in_conflict(cues) & np.all(cues < classes, axis=0)
    cues = np.hstack([classes_of(extra.items, pairing), cues[:, tested]])
    every = np.arange(cues.shape[1])
    outer = RowSplit(every[: len(extra)], every[len(extra) :])
    fold = with_inner(outer, cues[0], RowDesign(every), _INNER_PARTS, rng)
    return Conflict(extra, rows[tested], cues, fold)


def of_labels(
    labels: Mapping[str, np.ndarray],
    design: RowDesign,
    folds: list[Fold],
    rows: np.ndarray,
    seed: int,
) -> list[Conflict | None]:
    """A fold's training stimuli that agree are learned. All that conflict are tested, unless they
    share a stimulus or a group with those. It is None for a fold that has too few."""
    rng = np.random.default_rng(seed)
    conflicts = list[Conflict | None]()
    conflicting = False
    for outer, *_ in folds:
        cues = _classes(np.array(list(labels.values())), design, rng)
        paired = np.all(cues >= 0, axis=0)
        classes = cues.max() + 1
        train = outer.train[(paired & np.all(cues == cues[0], axis=0))[outer.train]]
        tested = paired & in_conflict(cues)
        conflicting |= bool(tested.any())
        for units in design.numberings:
            tested &= ~np.isin(units, units[train])
        stimuli = np.unique([cues[0, train], design.stimulus[train]], axis=1)[0]
        if tested.any() and np.bincount(stimuli, minlength=classes).min() >= 2:
            split = RowSplit(train, np.flatnonzero(tested))
            fold = with_inner(split, cues[0], design, _INNER_PARTS, rng)
            conflicts.append(Conflict(None, rows, cues, fold))
        else:
            conflicts.append(None)
    if any(conflicts):
        return conflicts
    advice = " Name two that cross with cues=, or --cues." * (len(labels) > 2)
    cause = (
        "conflict only in the groups in which they agree"
        if conflicting
        else f"never conflict, or agree in under {FEWEST} stimuli a class"
    )
    raise InputError(f"The labels {checks.listing(map(repr, labels))} {cause}.{advice}")


def _classes(values: np.ndarray, design: RowDesign, rng: np.random.Generator) -> np.ndarray:
    """Each (feature, stimulus) value's class, or -1 if it is left unpaired.

    Values of one name agree, as a cat's shape and a cat's texture do. Otherwise the commonest
    combinations agree, and ties are broken at random.
    """
    values = np.char.lower(values.astype(str))
    distinct = np.unique(np.vstack([values, design.stimulus.astype(str)]), axis=1)[:-1]
    counts = collections.Counter(map(tuple, distinct.T.tolist()))
    cells = [cell for cell, count in counts.items() if count >= FEWEST]
    chosen = [cell for cell in cells if len(set(cell)) == 1]
    if len(chosen) < 2:
        chosen = []
        luck = dict(zip(cells, rng.random(len(cells)), strict=True))
        for cell in sorted(cells, key=lambda x: luck[x] - counts[x]):
            if not any(a == b for other in chosen for a, b in zip(cell, other, strict=True)):
                chosen.append(cell)
    classes = np.full(values.shape, -1)
    for number, cell in enumerate(chosen):
        classes[values == np.array(cell)[:, None]] = number
    return classes
