"""Whole numbers in a table, which may count its rows or columns, or be values."""

import re
from pathlib import Path

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files.cells import Row, is_number

# Headings that mark a first column as names, even if those are numbers.
NAME_HEADING = re.compile(
    r"(?i)|unnamed: 0|#|index|row|(\w+[ _])?(id|name)s?|(item|concept|object|label)s?|stimul(us|i)"
)
# Headings of a column that may only count the rows.
_COUNTER_HEADING = re.compile(
    r"(?i)(trial|no|nr|num(ber)?|n|obs|idx|ix|stim|image|sample|case)s?"
    r"([ _.]?(no|nr|num(ber)?|id|index))?\.?"
)
PLAIN = re.compile(r"[0-9eE+.-]*")


def whole_numbers(cells: list[str]) -> list[int] | None:
    """The cells, if they are whole numbers that all differ. NumPy saves 1 as 1.000e+00."""
    found = []
    for cell in cells:
        if not (PLAIN.fullmatch(cell) and is_number(cell) and float(cell).is_integer()):
            return None
        found.append(int(float(cell)))
    return found if len(set(found)) == len(found) else None


def is_mirrored(rows: list[Row], margin: int) -> bool:
    """Whether the first row is also the first column, as in an RDM whose first row counts up."""
    return len(rows) > 2 and rows[0].cells[margin:] == _column(rows, margin)


def _column(body: list[Row], column: int) -> list[str]:
    return [row.cells[column] if column < len(row.cells) else "" for row in body]


def counts_rows(body: list[Row], column: int) -> bool:
    """Whether this column counts the rows, in any order."""
    found = whole_numbers(_column(body, column))
    return found is not None and len(found) > 2 and max(found) - min(found) == len(found) - 1


def counters(header: list[str], body: list[Row], first: int, width: int) -> list[int]:
    """The columns whose heading and values both say that they number the rows."""
    headed = (
        j
        for j in range(first, min(width, len(header)))
        if _COUNTER_HEADING.fullmatch(header[j])
        or (header[j] and NAME_HEADING.fullmatch(header[j]))
    )
    return [
        j
        for j in headed
        if counts_rows(body, j)
        or (j == first and len(header[j]) > 1 and whole_numbers(_column(body, j)))
    ]


def has_decimals(cells: list[str]) -> bool:
    return any(is_number(cell) and re.search("[.,]", cell) for cell in cells)


def refuse_if_unclear(path: Path, header: list[str], body: list[Row], column: int) -> None:
    """A first column of distinct whole numbers may name the rows, or be data."""
    stands_out = len(body) > 4 and all(
        has_decimals(row.cells[column + 1 :][:20]) for row in body[:20]
    )
    counts = counts_rows(body, column) and (
        len(body) > 3 or _column(body, column) == ["1", "2", "3"]
    )
    if counts or (stands_out and whole_numbers(_column(body, column))):
        name = header[column] if header and header[column] else str(column + 1)
        raise InputError(
            f"The first column of {path} holds {checks.listing(_column(body, column)[:3])}, …, "
            f"which may name the rows or be values. Say which, with names={name!r} or names=False "
            f"(--names={name} or --names=none)."
        )
