"""A decoder's activations and labels: matched by name, checked and scaled."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from featjax.analysis import patterns
from featjax.base import checks, machine
from featjax.labelled import conversion, matching
from featjax.labelled.values import Labelled

_DEAD_BLOCK = 128
_SPLITS = ("train", "val", "test")

# Each set's classes, and its class numbers in each split.
LabelSets = dict[Any, tuple[np.ndarray, list[np.ndarray]]]


def activations(values: Sequence[Any]) -> list[Labelled]:
    """Each split's, with the units in the order of the first."""
    found = [
        conversion.activations(f"{split}_x", x) for split, x in zip(_SPLITS, values, strict=False)
    ]
    units, first = found[0].values.shape[-1], conversion.unit_names(values[0])
    for i, source in enumerate(found):
        if source.values.shape[-1] != units:
            raise checks.InputError(
                f"train_x has {units:,} units and {source.name} has {source.values.shape[-1]:,}. "
                "Both need the same units, as columns."
            )
        own = conversion.unit_names(values[i])
        if (order := matching.columns_for(source.name, own, "train_x", first)) and own != first:
            found[i] = dataclasses.replace(source, values=source.values[..., order])
    return found


def _named(name: str, labels: Any) -> Mapping[Any, Any]:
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


def label_sets(values: Sequence[Any], sources: Sequence[Labelled]) -> LabelSets:
    splits = [_named(f"{split}_y", y) for split, y in zip(_SPLITS, values, strict=False)]
    if not splits[0] or any(split.keys() != splits[0].keys() for split in splits):
        raise checks.InputError(
            "train_y, val_y and any test_y need the same label sets, and at least one."
        )

    def coded(key: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        matched = {}
        for split, labels, source in zip(_SPLITS, splits, sources, strict=False):
            name = f"{split}_y" if key is None else f"{split}_y[{key!r}]"
            matched[name] = conversion.labels_for(source, name, labels[key]), source.count or 0
        return checks.coded(matched)

    return {key: coded(key) for key in splits[0]}


def units_to_keep(xs: Sequence[np.ndarray]) -> np.ndarray:
    """A unit that is always 0 changes no answer, and half of an untrained layer's can be.

    Whole blocks are dropped, so that similar layers share a compiled program.
    """
    dead = np.flatnonzero(~np.any([x.any(axis=0) for x in xs], axis=0))[1:]
    spare = len(dead) // _DEAD_BLOCK * _DEAD_BLOCK if len(dead) > xs[0].shape[1] / 5 else 0
    return np.delete(np.arange(xs[0].shape[1]), dead[:spare])


def scaled(
    xs: Sequence[np.ndarray], units: np.ndarray, scale: bool | str, train: np.ndarray | None = None
) -> list[np.ndarray]:
    """These units in float32, block by block. If asked, they are centred and scaled by the first
    set, or by its `train` rows."""
    first = xs[0]
    if not scale and len(units) == first.shape[1]:
        return [np.asarray(x, np.float32) for x in xs]
    rows, mean, deviation = 2**20 // first.shape[1], np.zeros(first.shape[1]), np.ones(1)
    if scale:
        count = len(first if train is None else train)
        parts = [x if train is None else train[x] for x in patterns.blocks(count, rows)]
        mean = np.sum([first[part].sum(axis=0, dtype=np.float64) for part in parts], 0) / count
        variance = np.sum([np.square(first[part] - mean).sum(axis=0) for part in parts], 0) / count
        if scale == "units":  # What rounding leaves of a constant is no spread.
            constant = variance <= (16 * np.finfo(np.float64).eps * mean) ** 2
            deviation = np.sqrt(np.where(constant, np.inf, variance))
        else:
            deviation = np.sqrt(variance.mean(keepdims=True) if variance.any() else np.ones(1))
    copies = [machine.aligned((len(x), len(units))) for x in xs]
    for x, copy in zip(xs, copies, strict=True):
        for part in patterns.blocks(len(x), rows):
            values = np.divide(x[part] - mean, deviation)
            copy[part] = values if len(units) == x.shape[1] else values[:, units]
    return copies
