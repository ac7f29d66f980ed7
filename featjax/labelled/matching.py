"""The one matching of names: of stimuli, of items, of units, and of a matrix's two sides."""

import itertools
import re
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError, Note
from featjax.labelled.names import Names, by_name, ends, is_numbering, tidy
from featjax.labelled.values import Labelled

_IMAGE_ENDING = re.compile(r"(?i)\.(a?png|jpe?g|jfif|jp2|bmp|gif|tiff?|webp|avif|p[bgnp]m|tga)$")
_LAST_NUMBER = re.compile(r"(\d+)\D*$")
_GIVE_NAMES = "featjax.label(…, stimuli=), or --stimuli=FILE=NAMES.txt"


def plainest(name: str) -> str:
    """A name without its letter case, and without an image file's folder and ending."""
    name = tidy(name).casefold()
    return _IMAGE_ENDING.sub("", name).rpartition("/")[2] if _IMAGE_ENDING.search(name) else name


def spelt_alike(a: Sequence[str], b: Sequence[str]) -> tuple[list[str], list[str]]:
    """Two lists of names, without the differences of spelling that keep them from matching.

    A difference is overlooked only if it tells no two names of one list apart.
    """
    if set(a) == set(b) or not (a and b):
        return list(a), list(b)
    steps: list[Callable[[str], str]] = [
        tidy,
        lambda name: _IMAGE_ENDING.sub("", name),
        str.casefold,
        lambda name: re.sub(r"(?<![\d.])0+(?=\d)", "", name),
    ]
    if sorted(np.mean(["/" in name for name in names]) for names in (a, b)) == [0, 1]:
        steps.insert(2, lambda name: name.rpartition("/")[2])  # Only one of them gives folders.
    best = plain = list(a), list(b)
    sizes = [len(set(names)) for names in best]
    for step in steps:
        if len(set(best[0]) & set(best[1])) == min(sizes):
            break
        simpler = list(map(step, plain[0])), list(map(step, plain[1]))
        if [len(set(names)) for names in simpler] == sizes:
            plain = simpler
            best = max(best, plain, key=lambda both: len(set(both[0]) & set(both[1])))
    return best


def reordering(given: Sequence[str] | None, wanted: Sequence[str] | None) -> list[int] | None:
    """Where each wanted name is in `given`, if the two hold the same names; otherwise None."""
    if not given or not wanted or len(given) != len(wanted):
        return None
    given, wanted = spelt_alike(given, wanted)
    if given == wanted:
        return list(range(len(given)))
    place = {name: i for i, name in enumerate(given)}
    return (
        [place[x] for x in wanted] if len(place) == len(given) and {*given} == {*wanted} else None
    )


def selection(
    name: str, available: Sequence[str], wanted_name: str, wanted: Sequence[str]
) -> list[int]:
    """Where each wanted name is in `available`, which may hold others too."""
    checks.distinct(name, available)
    keys, asked = spelt_alike(available, wanted)
    place = {key: i for i, key in enumerate(keys)}
    if lacking := [x for x, key in zip(wanted, asked, strict=True) if key not in place]:
        raise InputError(
            f"{wanted_name} name {checks.listing(map(repr, lacking))}, which {name} lacks. "
            f"{checks.suggestion(lacking[0], available)}"
        )
    checks.distinct(wanted_name, [available[place[key]] for key in asked])
    return [place[key] for key in asked]


def columns_for(
    name: str, given: Sequence[str] | None, other_name: str, other: Sequence[str] | None
) -> list[int] | None:
    """The columns of `given` in the order of `other`'s; None if they go by position."""
    if not given or not other or len(given) != len(other):
        return None
    order = reordering(given, other)
    if order is None and not (is_numbering(given) or is_numbering(other)):
        unmatched = checks.listing(map(repr, sorted(set(given) ^ set(other))))
        raise InputError(
            f"{other_name} and {name} must name the same columns, once each"
            + (f", but only one of them has {unmatched}." if unmatched else ".")
        )
    return order


def mostly_same(rows: Sequence[str] | None, columns: Sequence[str] | None) -> bool:
    """Whether most of a table's columns bear the names of its rows, as pairs of stimuli do."""
    words = {name for name in columns or () if not name.isdecimal()}
    both = words.intersection(rows or ()) if words else words
    return len(both) > max(2, len(columns or ()) / 2)


def align(sources: Sequence[Labelled], shared: bool = False) -> list[Labelled]:
    """Puts sources in one order of stimuli: by name, or by position where there are no names.

    With `shared`, stimuli that any source lacks are left out.
    """
    named = [source for source in sources if source.stimuli]
    if len(named) == len(sources) and all(source.stimuli == named[0].stimuli for source in named):
        return named
    worded = [source for source in named if not is_numbering(source.stimuli or ())]
    first = [*worded, *named, *sources][0]
    orders = {}
    by_position = []
    for i, array in enumerate(sources):
        if array is not first:
            order = matching_rows(array.name, array.stimuli, first.name, first.stimuli, shared)
            if order is None:
                by_position.append(array)
            else:
                orders[i] = order
    for array in by_position:
        if (array.count or -array.values.shape[-1]) != (first.count or -first.values.shape[-1]):
            raise InputError(
                f"{first.name} has {_size(first)} and {array.name} has {_size(array, first)}. They "
                "must be the same stimuli, in the same order unless both name them."
            )
    if by_position and worded:
        for i, order in orders.items():
            if order != list(range(sources[i].count or 0)):
                raise InputError(
                    f"{first.name} and {sources[i].name} name their stimuli in different orders, "
                    f"and {by_position[0].name} names none, so its order is unknown. Give its "
                    f"names with {_GIVE_NAMES}."
                )
        _confirm_order(first, by_position)
    if not orders:
        return list(sources)
    rows = zip(*orders.values(), strict=True)
    kept = [row for row, places in enumerate(rows) if None not in places]
    return [
        source.taken([orders[i][row] or 0 for row in kept] if i in orders else kept)
        for i, source in enumerate(sources)
    ]


def in_order_of_names(sources: Sequence[Labelled]) -> list[Labelled]:
    """Aligned sources, so ordered that a draw of stimuli does not depend on the order of rows."""
    if not all(source.stimuli for source in sources):
        return list(sources)
    order = by_name(sources[0].stimuli or ())
    return [source.taken(order) for source in sources]


def _confirm_order(named: Labelled, unnamed: Sequence[Labelled]) -> None:
    """Shows the order that unnamed stimuli are taken to have, or refuses if there are two."""
    names = list(named.stimuli or ())
    whose = checks.listing((source.name for source in unnamed), 2)
    numbers = [int(number[1]) for x in names if (number := _LAST_NUMBER.search(x))]
    counted = list(range(min(numbers, default=0), min(numbers, default=0) + len(names)))
    if numbers != counted == sorted(numbers):
        raise InputError(
            f"The stimuli of {named.name} are numbered, but come as {ends(names)}. {whose} names "
            f"none, so it may follow that order or the numbers. Give its names with {_GIVE_NAMES}."
        )
    warnings.warn(
        f"Matched with {named.name} by position, for lack of stimulus names: {whose}. The order "
        f"is {ends(names)}. For another, use {_GIVE_NAMES}.",
        Note,
        stacklevel=5,
    )


def _size(source: Labelled, after: Labelled | None = None) -> str:
    if source.count is None:
        return f"{source.values.shape[-1]:,} entries"
    noun = " stimuli" if source.is_rdm else " rows"
    return f"{source.count:,}{'' if after and not source.is_rdm and not after.is_rdm else noun}"


def matching_rows(
    name: str,
    given: Sequence[str] | None,
    other_name: str,
    other: Sequence[str] | None,
    shared: bool | None = None,
    repeats: bool = False,
) -> list[int | None] | None:
    """For each stimulus of `other`, its row in `given`; None if they are to be matched by position.

    With `shared`, either may have stimuli that the other lacks; it is None where the user has no
    such option. With `repeats`, a name may be given twice, and its last row is taken.
    """
    if not given or not other:
        return None
    lists = [
        (heading, other_heading, *spelt_alike(a, b))
        for (heading, a), (other_heading, b) in itertools.product(_ways(given), _ways(other))
    ]
    overlaps = [len(set(a) & set(b)) for *_, a, b in lists]
    best = [
        listed for listed, overlap in zip(lists, overlaps, strict=True) if overlap == max(overlaps)
    ]
    best = [listed for listed in best if listed[0] == listed[1]] or best
    orders = {heading: _rows(name, a, other_name, b, shared, repeats) for heading, _, a, b in best}
    first, *others = orders.values()
    if any(order != first for order in others):
        raise InputError(
            f"{name} lists its stimuli as {checks.listing(map(repr, orders))}, which match those "
            f"of {other_name} differently. Choose one with names=, or --names."
        )
    return first


def _ways(names: Sequence[str]) -> list[tuple[str, Sequence[str]]]:
    return list(names.ways.items()) if isinstance(names, Names) and names.ways else [("", names)]


def _rows(
    name: str,
    given: list[str],
    other_name: str,
    other: list[str],
    shared: bool | None,
    repeats: bool,
) -> list[int | None] | None:
    if given == other:
        return list(range(len(given)))
    if unmatched := sorted(set(given) ^ set(other)):
        numbered = [is_numbering(names) for names in (given, other)]
        worded = [not all(map(_is_number, names)) for names in (given, other)]
        only_offset = all(numbered) and len(given) == len(other) and not shared
        if only_offset or (any(numbered) and any(worded)):
            return None  # Row numbers name nothing.
        if any(numbered) and ("0" in given) != ("0" in other):
            first, second = (name, other_name) if "0" in given else (other_name, name)
            raise InputError(
                f"{first} counts its stimuli from 0, and {second} may count from 1, so equal "
                "numbers need not be the same stimulus. Give both the same stimuli in the same "
                f"order, without shared; or give names that are words, with {_GIVE_NAMES}."
            )
        if not (common := len(set(given) & set(other))) or not shared:
            fix = f" To use the {common:,} that both have, set shared=True, or --shared."
            raise InputError(
                f"{other_name} and {name} must name the same stimuli, but only one of them has "
                f"{checks.listing(map(repr, unmatched))}.{fix * (common > 2 and shared is False)}"
            )
    for where, names in () if repeats else ((name, given), (other_name, other)):
        checks.distinct(f"To be matched by name, stimuli need their own, but {where}", names)
    place = {stimulus: row for row, stimulus in enumerate(given)}
    return [place.get(stimulus) for stimulus in other]


def _is_number(name: str) -> bool:
    return name.removeprefix("-").replace(".", "", 1).isdecimal()


def label_rows(
    name: str,
    given: Sequence[str] | None,
    labels: Sequence[object],
    other_name: str,
    other: Sequence[str] | None,
    shared: bool | None = None,
) -> list[int | None] | None:
    """Matches labels to stimuli, as `matching_rows` does.

    A stimulus may be shown again, if it always has one label.
    """
    rows = matching_rows(name, given, other_name, other, shared, repeats=True)
    if given and rows is not None and rows != list(range(len(given))):
        first: dict[str, object] = {}
        for stimulus, label in zip(given, labels, strict=False):
            if repr(first.setdefault(stimulus, label)) != repr(label):
                raise InputError(
                    f"{name} gives {stimulus!r} more than one label, so it cannot be matched with "
                    f"{other_name} by name. List both in one order, or give each row its own name."
                )
    return rows
