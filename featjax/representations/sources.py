"""What activations and labels share: naming a file or a part of it, and matching up stimuli."""

import fnmatch
import os
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from featjax import checks, machine
from featjax.checks import InputError
from featjax.files import arrays, cells
from featjax.files.limits import Limit, readable, split_names
from featjax.files.tables import tidy

TABLE_LIMIT = Limit(rows=10_000_000, columns=10_000_000, values=50_000_000)
_ENDINGS = (*arrays.ALL_ENDINGS, *cells.ENDINGS)


def array_limit() -> Limit:
    return Limit(10**9, 10**9, machine.free_memory() // 8)


def opened(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file in `FILE` or `FILE:NAMES`, and the names."""
    source, wanted = split_names(source, _ENDINGS)
    table = str(source).lower().endswith(cells.ENDINGS)
    return readable(source, _ENDINGS, TABLE_LIMIT if table else array_limit()), wanted


def is_table(path: Path) -> bool:
    return path.suffix.lower() in cells.ENDINGS


def chosen(path: Path, wanted: str, names: Collection[str], what: str) -> list[str]:
    """The names that `wanted` lists, with commas between them and * for any text."""
    found = []
    for pattern in [wanted] if wanted in names else wanted.split(","):
        matches = [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            held = checks.listing(map(repr, names), 12)
            raise InputError(f"{path} has no {what} {pattern!r}. It has {held}.")
        found += matches
    return list(dict.fromkeys(found))


def texts(values: np.ndarray) -> list[str]:
    """Names or labels as text, in which 3.0 is 3."""
    return [
        tidy(str(int(value) if isinstance(value, float) and value.is_integer() else value))
        for value in values.ravel().tolist()
    ]


def is_numbering(names: Sequence[str]) -> bool:
    return any(list(names) == [str(i + start) for i in range(len(names))] for start in (0, 1))


def matching_order(
    name: str, own: Sequence[str] | None, other_name: str, other: Sequence[str] | None
) -> list[int] | None:
    """The rows of `own` in the order of `other`; None if they are to be matched by position."""
    if own is None or other is None or list(own) == list(other):
        return None
    if unmatched := sorted(set(own) ^ set(other)):
        numbered = [is_numbering(names) for names in (own, other)]
        worded = [not all(map(cells.is_number, names)) for names in (own, other)]
        if all(numbered) or (any(numbered) and any(worded)):
            return None  # Row numbers, as pandas and R write them, name nothing.
        raise InputError(
            f"{other_name} and {name} must name the same stimuli, but only one of them has "
            f"{checks.listing(map(repr, unmatched))}."
        )
    for where, names in ((name, own), (other_name, other)):
        checks.distinct(f"To be matched by name, stimuli need their own, but {where}", names)
    place = {stimulus: row for row, stimulus in enumerate(own)}
    return [place[stimulus] for stimulus in other]
