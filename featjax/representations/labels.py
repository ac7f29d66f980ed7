"""Finds the labels of some stimuli in a user's file."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from featjax import checks
from featjax.checks import InputError
from featjax.files import arrays, cells, tables
from featjax.representations import sources

Columns = dict[str, list[str]]


def read_labels(
    source: str | os.PathLike[str], count: int, stimuli: Sequence[str] | None, groups: str | None
) -> tuple[Columns, list[str] | None]:
    """Label sets by name, and the column called `groups`, in the order of the `count` stimuli.

    A column in which every value differs is not a label set. It names the stimuli, and is matched
    to `stimuli` if those are given.
    """
    path, wanted = sources.opened(source)
    columns = (_table_columns if sources.is_table(path) else _array_columns)(path, count)
    unique = [name for name, values in columns.items() if len(set(values)) == count]
    if stimuli and unique:
        names = max(
            (columns[name] for name in unique), key=lambda own: len(set(own) & set(stimuli))
        )
        if order := sources.matching_order(str(path), names, "the activations", stimuli):
            columns = {name: [values[i] for i in order] for name, values in columns.items()}
    if wanted is None:
        sets = [name for name in columns if name not in unique and name != groups]
        flat = [name for name in sets if len(set(columns[name])) == 1]
        if 0 < len(flat) < len(sets):
            warnings.warn(
                f"Left out, for holding a single class: {checks.listing(flat)}.", stacklevel=2
            )
            sets = [name for name in sets if name not in flat]
    else:
        sets = sources.chosen(path, wanted, columns, "label set")
    if not sets:
        raise InputError(f"{path} gives every stimulus its own value, so it holds no classes.")
    for name in [*sets, *([] if groups is None else [checks.choice("column", groups, columns)])]:
        if blank := [i + 1 for i, label in enumerate(columns[name]) if label in ("", "NaN", "nan")]:
            where = [stimuli[i - 1] for i in blank] if stimuli else blank
            raise InputError(
                f"In {path}, {name!r} is empty or NaN for stimulus {checks.listing(where)}."
            )
    return {name: columns[name] for name in sets}, None if groups is None else columns[groups]


def _mismatch(path: Path, found: object, count: int) -> InputError:
    return InputError(
        f"{path} has {found}, but the activations have {count:,} stimuli (rows). Each stimulus "
        "needs one label."
    )


def _array_columns(path: Path, count: int) -> Columns:
    variables, columns = arrays.read_arrays(path, sources.array_limit()), {}
    for key, values in variables.items():
        name, x = key.removeprefix("obs_descriptors."), values.squeeze()
        if x.dtype.kind not in "biufU" or x.shape[:1] != (count,) or key == "measurements":
            continue
        if x.ndim == 1:
            columns[name] = sources.texts(x)
        elif (
            x.ndim == 2
            and x.dtype.kind != "U"
            and np.isin(x, (0, 1)).all()
            and (x.sum(1) == 1).all()
        ):
            columns[name] = sources.texts(x.argmax(axis=1))
        elif x.ndim == 2 and len(variables) == 1:
            columns |= {f"{name} {j}": sources.texts(own) for j, own in enumerate(x.T, start=1)}
    if not columns:
        shapes = checks.listing(f"{name} of shape {x.shape}" for name, x in variables.items())
        raise _mismatch(path, shapes or "no array", count)
    return columns


def _table_columns(path: Path, count: int) -> Columns:
    rows, delimiter = cells.read_rows(path, sources.TABLE_LIMIT, spaces=False)
    if rows and len(rows[-1].cells) == 1 and all(map(cells.is_number, rows[-1].cells[0].split())):
        rows, delimiter = cells.read_rows(path, sources.TABLE_LIMIT)  # As numpy.savetxt writes.
    if len(rows) > count + 1 or (
        len(rows) > count and len(rows[0].cells) < len(rows[-1].cells) - 1
    ):
        rows = tables.without_notes(rows, delimiter)
    if len(rows) not in (count, count + 1):
        raise _mismatch(path, f"{len(rows):,} rows", count)
    body = [row.cells for row in rows[-count:]]
    width = max(map(len, body))
    columns = [[_plain(row[j]) if j < len(row) else "" for row in body] for j in range(width)]
    header = list(rows[0].cells) if len(rows) > count else []
    if len(header) == width - 1 > 0 and len(set(columns[0])) == count:
        header.insert(0, "")  # R leaves the corner out.
    header += [""] * (width - len(header))
    repeated = [
        (_plain(top), own)
        for top, own in zip(header, columns, strict=False)
        if len(set(own)) < count
    ]
    cornered = width > 1 and not header[0]  # pandas heads its columns 0, 1, ...
    if repeated and not cornered and all(top and top in own for top, own in repeated):
        raise _mismatch(path, f"{len(rows):,} rows of labels and no header", count)
    names = [
        top or (path.stem if width == 1 else f"column {j}")
        for j, top in enumerate(header[:width], 1)
    ]
    checks.distinct(f"The header of {path}", names)
    return {name: own for name, own in zip(names, columns, strict=True) if any(own)}


def _plain(cell: str) -> str:
    """1.0 and 1.000e+00 are the label 1. Other text, such as 007, stays as it is."""
    if not (cells.is_number(cell) and re.search(r"[.,]|\d[eE][+−-]", cell)):
        return sources.tidy(cell)
    return sources.texts(np.array(float(cell.replace(",", ".").replace("−", "-"))))[0]
