"""A user's task, from files."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets.task import Task
from featjax.files import arrays, long_form
from featjax.files.limits import Limit, readable, split_names
from featjax.files.rows import ENDINGS as TABLE_ENDINGS
from featjax.files.rows import Layout
from featjax.files.tables import Table, read_table
from featjax.labelled import matching

_OTHER_NAMES = " Or choose another column with names=, or none with names=False."
_LIMIT = Limit(rows=10_000, columns=10_000, values=30_000_000)
_ENDINGS = (*TABLE_ENDINGS, *arrays.ENDINGS)
_ALIASES = {
    "targets": ("targets", "y"),
    "inputs": ("inputs", "x"),
    "items": ("items", "item_names"),
    "properties": ("properties", "property_names"),
}
# These may be numbers too, so they count as names only if they are text.
_USUAL_NAMES = {
    "items": ("names", "concepts", "objects", "exemplars", "labels"),
    "properties": ("features", "feature_names", "attributes"),
}

Source = str | os.PathLike[str]


def read_task(
    path: Source,
    inputs: Source | None = None,
    *,
    long: Sequence[str] | None = None,
    items: Iterable[str] | None = None,
    names: str | bool | None = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    columns: Sequence[str] | None = None,
    missing: float | None = None,
) -> Task:
    """Reads a task with one row per item and one column per property.

    Args:
      path: a table (.csv, .tsv, .txt or .xlsx) whose first column and header hold the names. Or
        an .npz or .mat file with `targets` and, if wanted, `inputs`, `items` and `properties`.
        `FILE:NAME` takes another variable for the targets.
      inputs: a second file, item by input, whose rows are matched to the first's by name. Without
        one, inputs are one-hot.
      long: for a table with a row for each pair, the headings of its (item, property, value)
        columns. A repeated pair's values are added. Without a value column, a listed pair is 1.
      items: the names of the items to keep, in this order. Every property is kept.
      names, header, separator, encoding: for tables that are refused or misread without them. The
        column that names the items, or False; whether the first row holds names; and so on.
      sheet: the name of a workbook's sheet, if several could be the table.
      columns: the properties to read, each a heading, a number from 1, or a range as in
        "Vision:Arousal". The other columns may hold anything.
      missing: the number that an empty cell, NA or NaN stands for, such as 0.

    Raises:
      ValueError: naming the row and column of an empty or non-numeric cell; or for a task of more
        than 10,000 rows, 10,000 columns or 30 million values.
    """
    layout = Layout(names, header, separator, encoding, sheet, columns, missing)
    headings = None if long is None else _headings(long)
    for argument, given in {"path": path, "inputs": path if inputs is None else inputs}.items():
        checks.path(argument, given)
    targets, code = _read(path, "targets", layout, headings)
    rows: list[int] | slice
    if items is not None:
        rows = _select_items(targets, items, path)
        kept = None if targets.rows is None else [targets.rows[i] for i in rows]
    else:
        rows = slice(None)
        kept = targets.rows
    if inputs is not None:
        table = _read(inputs, "inputs", dataclasses.replace(layout, sheet=None, columns=None))[0]
        if table.rows is not None and kept is not None:
            code = table.values[_input_rows(table.rows, kept, items is not None, inputs, path)]
        else:
            code = checks.matching_rows(str(inputs), table.values, str(path), targets.values)[0][
                rows
            ]
    elif code is not None:
        code = checks.matching_rows(f"{path}: inputs", code, "targets", targets.values)[0][rows]
    values = targets.values[rows]
    try:
        code = np.eye(len(values)) if code is None else code
        return Task(code, values, items=kept, properties=targets.columns)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _headings(long: Sequence[str]) -> list[str]:
    if isinstance(long, str) or not isinstance(long, Sequence) or len(long) not in (2, 3):
        raise InputError(
            f"long must be the headings (item, property) or (item, property, value), not {long!r}."
        )
    return [str(heading).strip() for heading in long]


def _select_items(table: Table, items: Iterable[str], path: Source) -> list[int]:
    if table.rows is None:
        raise InputError(f"{path} does not name its items, so items cannot select among them.")
    if isinstance(items, str) or not np.iterable(items) or not (names := list(map(str, items))):
        raise InputError(f"items must be a list of names, with at least one, not {items!r}.")
    return matching.selection(str(path), table.rows, "items", names)


def _read(
    given: Source, role: str, layout: Layout, long: list[str] | None = None
) -> tuple[Table, np.ndarray | None]:
    """The file's table of targets or inputs, and any inputs that an array file holds besides."""
    given, wanted = split_names(given, _ENDINGS)
    path = readable(given, _ENDINGS, _LIMIT)
    if path.suffix.lower() not in TABLE_ENDINGS:
        if long:
            raise InputError(f"long is for tables, and {path} holds arrays.")
        return _from_arrays(path, role, wanted)
    if wanted is not None:
        raise InputError(f"{path} is a single table, so it has no variable {wanted!r}.")
    if long:
        return long_form.read_long(path, long, _LIMIT, layout), None
    try:
        table = read_table(path, _LIMIT, layout=layout)
        checks.distinct(f"{path}: items", table.rows or (), _OTHER_NAMES)
    except InputError as error:
        if role == "targets" and (headings := long_form.likely_headings(path, layout)):
            raise InputError(
                f"{path} seems to have a row for each item and property. Read it with "
                f"long={tuple(headings)!r}, or --config.task.long={','.join(headings)}. "
                f"As an item-by-property table: {error}"
            ) from None
        raise
    return table, None


def _from_arrays(path: Path, role: str, wanted: str | None) -> tuple[Table, np.ndarray | None]:
    everything = arrays.read_arrays(path, _LIMIT)
    # A task is never one element of a struct or cell array, unless it is named so.
    variables = {
        name: x
        for name, x in everything.items()
        if name == wanted or not arrays.ELEMENT.search(name)
    }
    others = [name for name in variables if name != wanted]
    by_role = {
        key: None if wanted and key == role else _with_names(path, others, key, aliases)
        for key, aliases in _ALIASES.items()
    }
    if wanted is not None:
        by_role[role] = checks.choice(f"variable in {path}:", wanted, variables)
    if by_role[role] is None:
        matrices = [
            name
            for name, x in variables.items()
            if name not in by_role.values()
            and x.ndim == 2
            and x.size > 1
            and x.dtype.kind in "biuf"
        ]
        if len(matrices) != 1:
            largest = max(matrices, key=lambda name: variables[name].size, default=None)
            raise InputError(
                f"{path} needs an item-by-column matrix named {role!r}, but holds "
                f"{checks.listing(variables) or 'nothing'}."
                + (f" Choose one, as in {path}:{largest}." if largest else "")
            )
        by_role[role] = matrices[0]

    def matrix(key: str) -> np.ndarray:
        values = checks.array(f"{by_role[key]!r} in {path}", variables[by_role[key] or ""], ndim=2)
        _LIMIT.check(path, *values.shape)
        return values

    def names(key: str, axis: int) -> list[str] | None:
        texts = [name for name, x in variables.items() if x.dtype.kind == "U" and x.size in shape]
        if not (name := by_role[key] or _with_names(path, texts, key, _USUAL_NAMES[key])):
            return None
        listed = [str(entry) for entry in variables[name].flat]
        if len(listed) != shape[axis] and (role, key) != ("inputs", "properties"):
            raise InputError(
                f"In {path}, {name!r} has {len(listed)} names, but {by_role[role]!r} has shape "
                f"{shape}. Its rows must be the items, and its columns their properties."
            )
        return listed if by_role[key] or len(set(listed)) == len(listed) else None

    values = matrix(role)
    shape = values.shape
    table = Table(values, names("items", 0), names("properties", 1))
    return table, matrix("inputs") if role == "targets" and by_role["inputs"] else None


def _with_names(path: Path, names: list[str], key: str, aliases: Sequence[str]) -> str | None:
    matches = [name for name in names if name.rpartition(".")[2].lower() in aliases]
    if len(matches) > 1:
        raise InputError(
            f"In {path}, any of {checks.listing(matches)} could be the {key}; keep one."
        )
    return matches[0] if matches else None


def _input_rows(
    input_items: list[str], items: list[str], selected: bool, inputs: object, path: object
) -> list[int]:
    """The inputs' rows in the order of the items. If those were `selected`, it may hold others."""
    if not selected and not matching.reordering(input_items, items):
        matching.matching_rows(
            str(inputs), input_items, str(path), items
        )  # It names the difference.
    return matching.selection(str(inputs), input_items, f"The rows of {path}", items)
