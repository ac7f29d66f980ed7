"""A user's task, from files."""

import os
from pathlib import Path

import numpy as np

from featjax import checks
from featjax.checks import InputError
from featjax.datasets.task import Task
from featjax.files import arrays, cells
from featjax.files.limits import Limit, readable
from featjax.files.tables import Table, read_table

_LIMIT = Limit(rows=10_000, columns=10_000, values=30_000_000)
_ALIASES = {
    "targets": ("targets", "y"),
    "inputs": ("inputs", "x"),
    "items": ("items", "item_names"),
    "properties": ("properties", "property_names"),
}


def read_task(path: str | os.PathLike[str], inputs: str | os.PathLike[str] | None = None) -> Task:
    """Reads a task with one row per item and one column per property.

    Args:
      path: a table (.csv, .tsv, .txt or .xlsx) whose first column and header hold the names. Or
        an .npz or .mat file with `targets` and, if wanted, `inputs`, `items` and `properties`.
      inputs: a second file, item by input, whose rows are matched to the first's by name. Without
        one, inputs are one-hot.

    Raises:
      ValueError: naming the row and column of an empty or non-numeric cell; or for a file of more
        than 10,000 rows, 10,000 columns or 30 million values.
    """
    targets, code = _read(path, "targets")
    if inputs is not None:
        code = _aligned(_read(inputs, "inputs")[0], targets, inputs, path)
    elif code is None:
        code = np.eye(len(targets.values))
    try:
        return Task(code, targets.values, items=targets.rows, properties=targets.columns)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read(given: str | os.PathLike[str], role: str) -> tuple[Table, np.ndarray | None]:
    """The file's table of targets or inputs, and any inputs that an array file holds besides."""
    path = readable(given, (*cells.ENDINGS, *arrays.ENDINGS), _LIMIT)
    if path.suffix.lower() in cells.ENDINGS:
        return read_table(path, _LIMIT), None
    everything = arrays.read_arrays(path, _LIMIT)
    # A task is never one element of a struct or cell array.
    variables = {name: x for name, x in everything.items() if not arrays.ELEMENT.search(name)}
    found = {key: _named(path, variables, key) for key in _ALIASES}
    if found[role] is None:
        taken = set(found.values())
        matrices = [
            name
            for name, array in variables.items()
            if name not in taken
            and array.ndim == 2
            and array.size > 1
            and array.dtype.kind in "biuf"
        ]
        if len(matrices) != 1:
            holds = checks.listing(variables) or "nothing"
            raise InputError(
                f"{path} needs an item-by-column matrix named {role!r}, but holds {holds}."
            )
        found[role] = matrices[0]

    def matrix(key: str) -> np.ndarray:
        values = checks.array(f"{found[key]!r} in {path}", variables[found[key] or ""], ndim=2)
        _LIMIT.check(path, *values.shape)
        return values

    def names(key: str) -> list[str] | None:
        return [str(name) for name in variables[name].flat] if (name := found[key]) else None

    table = Table(matrix(role), names("items"), names("properties"))
    return table, matrix("inputs") if role == "targets" and found["inputs"] else None


def _named(path: Path, variables: dict[str, np.ndarray], key: str) -> str | None:
    matches = [name for name in variables if name.rpartition(".")[2].lower() in _ALIASES[key]]
    if len(matches) > 1:
        raise InputError(
            f"In {path}, any of {checks.listing(matches)} could be the {key}; keep one."
        )
    return matches[0] if matches else None


def _aligned(code: Table, targets: Table, code_path: object, path: object) -> np.ndarray:
    """The inputs, in the order of the targets' items."""
    if code.rows is None or targets.rows is None:
        return code.values
    if len(code.rows) != len(code.values):
        raise InputError(f"{code_path} has {len(code.rows)} names for {len(code.values)} rows.")
    checks.distinct(f"{code_path}: items", code.rows)
    if unmatched := sorted(set(code.rows) ^ set(targets.rows)):
        raise InputError(
            f"{code_path} and {path} must name the same items, but only one of them has "
            f"{checks.listing(map(repr, unmatched))}."
        )
    position = {name: index for index, name in enumerate(code.rows)}
    return code.values[[position[name] for name in targets.rows]]
