"""A decoder's activations and labels: matched by name, checked and scaled."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from featjax.analysis import patterns
from featjax.base import checks, machine
from featjax.files import alignment, labelling
from featjax.files.labelled import Labelled, is_numbering

_DEAD_BLOCK, _SAMPLE = 128, 128
_SPLITS = ("train", "val", "test")
# Units whose range is under this share of the largest are beyond any one learning rate. A trained
# layer has a few that are nearly dead, so it takes this many to deserve a warning.
_FAINT, _MANY = 1e-5, 0.02

# Each set's classes, and its class numbers in each split.
LabelSets = dict[Any, tuple[np.ndarray, list[np.ndarray]]]


def activations(values: Sequence[Any]) -> list[Labelled]:
    """Each split's, with the units in the order of the first."""
    found = [
        labelling.activations(f"{split}_x", x) for split, x in zip(_SPLITS, values, strict=False)
    ]
    units, first = found[0].values.shape[-1], labelling.unit_names(values[0])
    for i, source in enumerate(found):
        if source.values.shape[-1] != units:
            raise checks.InputError(
                f"train_x has {units:,} units and {source.name} has {source.values.shape[-1]:,}. "
                "Both need the same units, as columns."
            )
        own = labelling.unit_names(values[i])
        if not first or not own or own == first:
            continue
        if set(own) == set(first) and len(set(own)) == units:
            place = {unit: j for j, unit in enumerate(own)}
            values_in_order = source.values[..., [place[unit] for unit in first]]
            found[i] = dataclasses.replace(source, values=values_in_order)
        elif not any(map(is_numbering, (own, first))):
            raise checks.InputError(f"train_x and {source.name} name different units.")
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
            matched[name] = alignment.labels_for(source, name, labels[key]), source.count or 0
        return checks.coded(matched)

    return {key: coded(key) for key in splits[0]}


def in_order_of_names(sources: list[Labelled], sets: LabelSets) -> tuple[list[Labelled], LabelSets]:
    """So that the batches do not depend on the order in which named stimuli came."""
    orders = [alignment.by_name(x.stimuli) if x.stimuli else range(x.count or 0) for x in sources]
    ordered = {
        key: (classes, [each[order] for each, order in zip(codes, orders, strict=True)])
        for key, (classes, codes) in sets.items()
    }
    return [x.taken(order) for x, order in zip(sources, orders, strict=True)], ordered


def units_to_keep(xs: Sequence[np.ndarray]) -> np.ndarray:
    """A unit that is always 0 changes no answer, and half of an untrained layer's can be.

    Whole blocks are dropped, so that similar layers share a compiled program.
    """
    dead = np.flatnonzero(~np.any([x.any(axis=0) for x in xs], axis=0))[1:]
    spare = len(dead) // _DEAD_BLOCK * _DEAD_BLOCK if len(dead) > xs[0].shape[1] / 5 else 0
    return np.delete(np.arange(xs[0].shape[1]), dead[:spare])


def scaled(xs: Sequence[np.ndarray], units: np.ndarray, scale: bool | str) -> list[np.ndarray]:
    """These units in float32, centred and scaled by the first set if asked, block by block."""
    train = xs[0]
    sample = train if scale == "units" else train[:: 1 + len(train) // _SAMPLE]
    ranges = np.subtract(sample.max(axis=0), sample.min(axis=0), dtype=np.float64)
    faint = np.sum((ranges > 0) & (ranges < _FAINT * ranges.max()))
    if scale != "units" and faint > _MANY * np.count_nonzero(ranges):
        warnings.warn(
            f"{faint:,} of the {len(ranges):,} units vary over {1 / _FAINT:,.0f} times less than "
            "the largest, so the decoder cannot use them. If they are in other physical units, set "
            "scale='units', or --standardize.",
            stacklevel=6,
        )
    if not scale and len(units) == train.shape[1]:
        return [np.asarray(x, np.float32) for x in xs]
    rows, mean, deviation = 2**20 // train.shape[1], np.zeros(train.shape[1]), np.ones(1)
    if scale:
        mean, parts = train.mean(axis=0, dtype=np.float64), patterns.blocks(len(train), rows)
        variance = np.sum([np.square(train[part] - mean).sum(axis=0) for part in parts], 0) / len(
            train
        )
        variance = variance * (ranges > 0) if scale == "units" else variance.mean(keepdims=True)
        deviation = np.sqrt(np.where(variance > 0, variance, 1))
    copies = [machine.aligned((len(x), len(units))) for x in xs]
    for x, copy in zip(xs, copies, strict=True):
        for part in patterns.blocks(len(x), rows):
            copy[part] = ((x[part] - mean) / deviation)[:, units]
    return copies
