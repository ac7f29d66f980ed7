"""Finds the labels of some stimuli in a user's file."""

import dataclasses
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files import arrays, sources, tables
from featjax.files.rows import USUAL, Layout, Row, is_number, read_rows
from featjax.labelled import matching
from featjax.labelled.names import (
    STIMULUS,
    SUBJECT,
    is_numbering,
    is_scan,
    is_stimulus_axis,
    texts,
    tidy,
)

Columns = dict[str, list[str]]
_FILE = re.compile(r"(?i)(file|path)[ _]?(name)?s?")


class LabelFile(NamedTuple):
    """Label sets by name, for the `rows` of the activations that have labels.

    `descriptors` are the columns that say which rows are one stimulus, or of one run or subject.
    """

    sets: Columns
    groups: list[str] | None
    rows: list[int]
    summary: str
    by_name: bool
    descriptors: Columns


def read_labels(
    source: str | os.PathLike[str],
    count: int,
    stimuli: Sequence[str] | None,
    groups: str | None,
    layout: Layout = USUAL,
    shared: bool | None = None,
    holder: str = "the activations",
) -> LabelFile:
    """The labels of `count` stimuli, matched to their names if a column holds those.

    `groups` is a column's heading. `shared` is None where the user has no such option.
    """
    path, wanted = sources.file_and_names(source)
    named = stimuli if stimuli and layout.names is not False else ()
    if sources.is_table(path):
        columns = _table_columns(path, count, named, layout)
    else:
        columns = _array_columns(path, count, named)
    asked = [] if wanted is None else sources.matching_names(path, wanted, columns, "label set")
    key = _name_column(path, columns, named, layout.names, asked)
    size = len(next(iter(columns.values())))
    unique = [name for name, values in columns.items() if len(set(values)) == size]
    if groups is not None:
        spelt = {name.casefold(): name for name in columns}.get(groups.casefold(), groups)
        groups = checks.choice(f"column in {path}, for groups,", spelt, columns)
    free = {k: x for k, x in columns.items() if k not in (*unique, key, groups)}
    described = [
        name
        for name in free
        if STIMULUS.fullmatch(name) or SUBJECT.fullmatch(name) or is_scan(name)
    ]
    sets = asked or _label_sets({k: x for k, x in free.items() if k not in described} or free)
    # Stimuli that are shown again may be their own classes.
    sets = [name for name in sets or [key or ""] if name in columns and name not in unique]
    if not sets:
        raise InputError(f"{path} gives every stimulus its own value, so it holds no classes.")
    described = [name for name in described if name not in sets]
    used = [*sets, *([] if groups is None else [groups])]

    order = None
    if key is not None and named:
        together = list(zip(*(columns[name] for name in (*used, *described)), strict=True))
        order = matching.label_rows(str(path), columns[key], together, holder, named, shared)
    if order is None and size != count:
        raise _mismatch(path, f"{size:,} rows", count)
    places = {i: row for i, row in enumerate(order or range(count)) if row is not None}
    by_heading = {name: [columns[name][row] for row in places.values()] for name in used}
    for name, labels in by_heading.items():
        tables.require_one_spelling(path, labels)
        if blank := [i for i, x in zip(places, labels, strict=True) if x in tables.MISSING]:
            where = [stimuli[i] if stimuli else i + 1 for i in blank]
            raise InputError(
                f"In {path}, {name!r} is empty, NA or NaN for stimulus {checks.listing(where)}. "
                "Drop those stimuli, or rename the class if it is one."
            )
    summary = (
        f"{len(sets)} label set{'s' * (len(sets) > 1)} of {size:,} stimuli, matched by "
        f"{'position' if order is None else f'name ({key})'}"
    )
    chosen = {name: by_heading[name] for name in sets}
    descriptors = {name: [columns[name][row] for row in places.values()] for name in described}
    rows = list(places)
    by_name = order is not None
    return LabelFile(chosen, by_heading.get(groups or ""), rows, summary, by_name, descriptors)


def _name_column(
    path: Path, columns: Columns, stimuli: Sequence[str], given: str | bool | None, asked: list[str]
) -> str | None:
    """The column that holds the stimuli's names, if one does."""
    if given is not None:
        return checks.choice(f"column in {path}:", given, columns) if given else None
    known = len(set(stimuli))
    numbered = bool(stimuli) and all(map(is_number, stimuli))

    def may_name(heading: str, values: list[str]) -> bool:
        called = bool(is_stimulus_axis(heading) or tables.NAME_HEADING.fullmatch(heading))
        if len(set(values)) == len(values) and not _is_continuous(values):
            return called or overlap[heading] > 0 or not all(map(is_number, values))
        return 0 < known == overlap[heading] and (called or not numbered)

    spelt = {key: matching.spelt_alike(values, stimuli) for key, values in columns.items()}
    overlap = {
        key: len(set(values) & set(names_there)) for key, (values, names_there) in spelt.items()
    }
    options = [
        key
        for key, values in columns.items()
        if may_name(key, values) and (key not in asked or len(set(values)) == overlap[key] == known)
    ]
    best = max(map(overlap.__getitem__, options), default=0)
    chosen = [key for key in options if overlap[key] == best]
    orders = {
        tuple(map({x: i for i, x in enumerate(spelt[k][0])}.get, spelt[k][1])) for k in chosen
    }
    if stimuli and best and len(orders) > 1:
        raise InputError(
            f"In {path}, any of {checks.listing(map(repr, chosen))} could name the stimuli. "
            "Choose one with --names."
        )
    if stimuli and not best and is_numbering(stimuli):
        return None
    if stimuli and not best and chosen and not is_numbering(columns[chosen[0]]):
        raise InputError(
            f"In {path}, {chosen[0]!r} seems to name the stimuli, but has none of the activations' "
            f"names, such as {stimuli[0]!r}. To match them by position, give --names=none for it."
        )
    return next(iter(chosen), None)


def _is_continuous(values: list[str]) -> bool:
    numbers = [x for x in values if x not in tables.MISSING]
    fractional = any(re.search(r"[.,]", x) for x in numbers)
    return fractional and all(map(is_number, numbers)) and len(set(numbers)) > len(values) / 2


def _is_counted(values: list[str]) -> bool:
    """Whether nearly all are different whole numbers, as times in milliseconds are."""
    numbers = all(is_number(x) or x in tables.MISSING for x in values)
    return numbers and len(set(values)) > max(0.75 * len(values), 6)


def _label_sets(columns: Columns) -> list[str]:
    """All but those that cannot be decoded, which are named."""
    sets = list(columns)
    for reason, unfit in (
        ("holding a single class", lambda values: len(set(values)) == 1),
        ("being continuous", lambda values: _is_continuous(values) or _is_counted(values)),
    ):
        left = [name for name in sets if unfit(columns[name])]
        if 0 < len(left) < len(sets):
            warnings.warn(f"Left out, for {reason}: {checks.listing(left)}.", stacklevel=3)
            sets = [name for name in sets if name not in left]
    return sets


def _mismatch(path: Path, held: object, count: int) -> InputError:
    return InputError(
        f"{path} has {held}, but the activations have {count:,} stimuli (rows). Each stimulus "
        "needs one label."
    )


def _array_columns(path: Path, count: int, stimuli: Sequence[str]) -> Columns:
    variables = arrays.read_arrays(path, sources.array_limit())
    columns = {}
    naming = (
        x.size for x in variables.values() if x.dtype.kind == "U" and set(stimuli) & set(texts(x))
    )
    size = max(naming, default=count)
    for key, values in variables.items():
        name = key.removeprefix("obs_descriptors.")
        x = values.squeeze()
        if x.dtype.kind not in "biufU" or x.shape[:1] != (size,) or key == "measurements":
            continue
        numbers = x.ndim == 2 and x.dtype.kind != "U"
        if x.ndim == 1:
            columns[name] = texts(x)
        elif numbers and np.isin(x, (0, 1)).all() and (x.sum(1) == 1).all():
            columns[name] = texts(x.argmax(axis=1))
        elif x.ndim == 2 and len(variables) == 1:
            columns |= {f"{name} {j}": texts(column) for j, column in enumerate(x.T, start=1)}
    if not columns:
        shapes = checks.listing(f"{name} of shape {x.shape}" for name, x in variables.items())
        raise _mismatch(path, shapes or "no array", count)
    return columns


def _table_rows(path: Path, count: int, layout: Layout) -> list[Row]:
    rows, delimiter = read_rows(
        path, sources.TABLE_LIMIT, layout, spaces=False, suits=lambda top: len(top) >= min(count, 3)
    )
    words = [row.cells[0].split() for row in rows[-count - 1 :] if len(row.cells) == 1]
    widths = {len(row_words) for row_words in words[-count:]}
    if (
        delimiter
        and not layout.separator
        and len(words) >= count
        and len(widths) == 1 != min(widths)
    ):
        # Spaces may part columns, or the words of one label.
        headed = len(words) > count and len(words[0]) in widths
        numbers = [all(map(is_number, column)) for column in zip(*words[-count:], strict=True)]
        varying = sum(len(set(column)) > 1 for column in zip(*words[-count:], strict=True))
        if all(numbers) or (headed and any(numbers)):
            spaced = dataclasses.replace(layout, separator=" ")
            rows, delimiter = read_rows(path, sources.TABLE_LIMIT, spaced)
        elif varying > 1 and (headed or (any(numbers) and len(words) == count)):
            raise InputError(
                f"Each row of {path} has {min(widths)} words, as in {rows[-1].cells[0]!r}. Give "
                "--separator=space if they are columns, or --separator=comma if they are one label."
            )
    if len(rows) > count + 1 or (
        len(rows) > count and len(rows[0].cells) < len(rows[-1].cells) - 1
    ):
        rows = tables.without_notes(rows, delimiter)
    return rows


def _table_columns(path: Path, count: int, stimuli: Sequence[str], layout: Layout) -> Columns:
    rows = _table_rows(path, count, layout)
    known = set(stimuli)
    if len(rows) < 2:
        raise _mismatch(path, f"{len(rows):,} rows", count)
    spellings = {*known, *map(matching.plainest, known)}
    listed = (
        [bool(spellings & set(map(matching.plainest, row.cells))) for row in rows] if known else []
    )
    by_name = bool(known) and not all(map(is_number, known)) and any(listed)
    naming = any(x and (_FILE.fullmatch(x) or STIMULUS.fullmatch(x)) for x in rows[0].cells)
    if layout.header is not None:
        headed = layout.header
    elif by_name:
        below = {cell for row in rows[1:] for cell in row.cells}
        headed = not listed[0] and (naming or not below & set(filter(None, rows[0].cells)))
    elif len(rows) in (count, count + 1):
        headed = len(rows) > count
    else:
        headed = not any(map(is_number, rows[0].cells))
        if not (known and headed):
            raise _mismatch(path, f"{len(rows):,} rows", count)
    body = [row.cells for row in rows[headed:]]
    width = max(map(len, body))
    columns = [[_plain(row[j]) if j < len(row) else "" for row in body] for j in range(width)]
    header = list(rows[0].cells) if headed else []
    if len(header) == width - 1 > 0 and len(set(columns[0])) == len(body):
        header.insert(0, "")  # R leaves the corner out.
    header += [""] * (width - len(header))
    repeated = [
        (_plain(top), column)
        for top, column in zip(header, columns, strict=False)
        if len(set(column)) < len(body)
    ]
    cornered = width > 1 and not header[0]  # pandas heads its columns 0, 1, ...
    if (
        repeated
        and not (cornered or layout.header or (naming and width > 1))
        and all(top and top in column for top, column in repeated)
    ):
        raise _mismatch(path, f"{len(rows):,} rows of labels and no header", count)
    names = [
        top or (path.stem if width == 1 else f"column {j}")
        for j, top in enumerate(header[:width], 1)
    ]
    checks.distinct(f"The header of {path}", names)
    return {name: column for name, column in zip(names, columns, strict=True) if any(column)}


def _plain(cell: str) -> str:
    """1.0 and 1.000e+00 are the label 1. Other text, such as 007 or 1.10, stays as it is."""
    if is_number(cell) and re.search(r"[.,]|\d[eE][+−-]", cell):
        number = float(cell.replace(",", ".").replace("−", "-"))
        if number.is_integer():
            return str(int(number))
    return tidy(cell)
