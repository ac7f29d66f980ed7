"""Matching the stimuli of several sources by name."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files.cells import is_number
from featjax.files.labelled import Labelled, Names, is_numbering
from featjax.files.labelling import names_of


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=5)


def aligned(
    sources: Sequence[Labelled], shared: bool = False, say: Callable[[str], None] = _warn
) -> list[Labelled]:
    """In one order of stimuli: by name, and by position where there are no names.

    With `shared`, stimuli that any source lacks are left out.
    """
    named = [each for each in sources if each.stimuli]
    if len(named) == len(sources) and all(each.stimuli == named[0].stimuli for each in named):
        return named
    worded = [each for each in named if not is_numbering(each.stimuli or ())]
    first = [*worded, *named, *sources][0]
    orders, by_position = {}, []
    for i, each in enumerate(sources):
        if each is not first:
            order = matching_rows(each.name, each.stimuli, first.name, first.stimuli, shared)
            if order is None:
                by_position.append(each)
            else:
                orders[i] = order
    for each in by_position:
        if (each.count or -each.values.shape[-1]) != (first.count or -first.values.shape[-1]):
            raise InputError(
                f"{first.name} has {_size(first)} and {each.name} has {_size(each, first)}. They "
                "must be the same stimuli, in the same order unless both name them."
            )
    if by_position and worded:
        for i, order in orders.items():
            if order != list(range(sources[i].count or 0)):
                raise InputError(
                    f"{first.name} and {sources[i].name} name their stimuli in different orders, "
                    f"and {by_position[0].name} names none, so its order is unknown. Give it names."
                )
        unnamed = checks.listing((each.name for each in by_position), 2)
        say(f"Matched with {first.name} by position, for lack of stimulus names: {unnamed}.")
    if not orders:
        return list(sources)
    rows = zip(*orders.values(), strict=True)
    kept = [row for row, places in enumerate(rows) if None not in places]
    return [
        each.taken([orders[i][row] or 0 for row in kept] if i in orders else kept)
        for i, each in enumerate(sources)
    ]


def _size(source: Labelled, after: Labelled | None = None) -> str:
    if source.count is None:
        return f"{source.values.shape[-1]:,} entries"
    noun = " stimuli" if source.is_rdm else " rows"
    return f"{source.count:,}{'' if after and not source.is_rdm and not after.is_rdm else noun}"


def matching_rows(
    name: str,
    own: Sequence[str] | None,
    other_name: str,
    other: Sequence[str] | None,
    shared: bool = False,
    repeats: bool = False,
) -> list[int | None] | None:
    """For each stimulus of `other`, its row in `own`; None if they are to be matched by position.

    With `shared`, either may have stimuli that the other lacks. With `repeats`, a name may be given
    twice, and its last row is taken.
    """
    if not own or not other:
        return None
    lists = list(itertools.product(_ways(own).items(), _ways(other).items()))
    overlaps = [len(set(a) & set(b)) for (_, a), (_, b) in lists]
    best = [pair for pair, overlap in zip(lists, overlaps, strict=True) if overlap == max(overlaps)]
    best = [(a, b) for a, b in best if a[0] == b[0]] or best
    orders = {
        heading: _rows(name, a, other_name, b, shared, repeats) for (heading, a), (_, b) in best
    }
    first, *others = orders.values()
    if any(order != first for order in others):
        raise InputError(
            f"{name} lists its stimuli as {checks.listing(map(repr, orders))}, which match those "
            f"of {other_name} differently. Choose one with names=, or --names."
        )
    return first


def _ways(names: Sequence[str]) -> dict[str, Sequence[str]]:
    return dict(names.ways) if isinstance(names, Names) and names.ways else {"": names}


def _rows(
    name: str,
    own: Sequence[str],
    other_name: str,
    other: Sequence[str],
    shared: bool,
    repeats: bool,
) -> list[int | None] | None:
    if list(own) == list(other):
        return list(range(len(own)))
    if unmatched := sorted(set(own) ^ set(other)):
        numbered = [is_numbering(names) for names in (own, other)]
        worded = [not all(map(is_number, names)) for names in (own, other)]
        only_offset = all(numbered) and len(own) == len(other) and not shared
        if only_offset or (any(numbered) and any(worded)):
            return None  # Row numbers name nothing.
        if not (common := len(set(own) & set(other))) or not shared:
            fix = f" To use the {common:,} that both have, set shared=True, or --shared."
            raise InputError(
                f"{other_name} and {name} must name the same stimuli, but only one of them has "
                f"{checks.listing(map(repr, unmatched))}.{fix * (common > 2)}"
            )
    for where, names in () if repeats else ((name, own), (other_name, other)):
        checks.distinct(f"To be matched by name, stimuli need their own, but {where}", names)
    place = {stimulus: row for row, stimulus in enumerate(own)}
    return [place.get(stimulus) for stimulus in other]


def label_rows(
    name: str,
    own: Sequence[str] | None,
    labels: Sequence[object],
    other_name: str,
    other: Sequence[str] | None,
    shared: bool = False,
) -> list[int | None] | None:
    """`matching_rows` for labels. A stimulus may be shown again, if it always has one label."""
    rows = matching_rows(name, own, other_name, other, shared, repeats=True)
    if own and rows is not None and list(own) != list(other or ()):
        first: dict[str, object] = {}
        for stimulus, label in zip(own, labels, strict=False):
            if repr(first.setdefault(stimulus, label)) != repr(label):
                raise InputError(
                    f"{name} gives {stimulus!r} more than one label, so it cannot be matched with "
                    f"{other_name} by name. List both in one order, or give each row its own name."
                )
    return rows


def by_name(names: Sequence[str]) -> list[int]:
    """The rows in an order that the names alone decide, for whatever draws stimuli at random."""
    return sorted(
        range(len(names)),
        key=lambda row: names[row].zfill(20) if names[row].isdecimal() else names[row],
    )


def labels_for(source: Labelled, name: str, labels: Any) -> Any:
    """One set of labels in the order of the source's stimuli, if both name them."""
    if not source.stimuli or not (own := names_of(labels)):
        return labels
    values = np.asarray(labels)
    rows = label_rows(name, own, values.tolist(), source.name, source.stimuli)
    return labels if rows is None else values[np.array(rows)]


def paired(name_a: str, a: Any, name_b: str, b: Any) -> tuple[np.ndarray, np.ndarray]:
    """Two finite matrices with a row for each item, in the order of `b` if both name them."""
    rows = matching_rows(name_a, names_of(a), name_b, names_of(b))
    return checks.paired(name_a, a if rows is None else np.asarray(a)[np.array(rows)], name_b, b)
