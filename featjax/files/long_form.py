"""Long tables, whose columns the user names, such as norms with a row for each pair."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files import tables
from featjax.files.limits import Limit
from featjax.files.rows import Layout, Row, is_number, read_rows
from featjax.files.tables import Table
from featjax.labelled.names import tidy

_LIMIT = Limit(rows=5_000_000, columns=10_000, values=30_000_000)
_HEADER_ROWS = 40
_SAMPLE_ROWS = 2_000
_VALUE_HEADING = re.compile(r"(?i)freq|count|value|weight|rating|score")


def read_long(path: Path, headings: Sequence[str], limit: Limit, layout: Layout) -> Table:
    """The item-by-property table, in order of first mention.

    `headings` are those of the items, the properties and perhaps the values. A pair's values are
    added, and without values it is 1 if it is listed at all. `limit` is on the result.
    """
    body, columns, place, delimiter = read_headed(path, headings, "long", _LIMIT, layout)
    checks.distinct("long", [place.header[j] for j in columns])
    (items, i), (properties, j) = (
        _name_numbers(path, tables.row_names(body, k, place)) for k in columns[:2]
    )
    limit.check(path, len(items), len(properties))
    values = np.zeros((len(items), len(properties)))
    if len(columns) == 2:
        values[i, j] = 1
    else:
        given = tables.numbers(body, columns[2:], delimiter, place, fill=layout.missing)
        np.add.at(values, (i, j), given[:, 0])
    return Table(values, items, properties)


def read_headed(
    path: Path, headings: Sequence[str], option: str, limit: Limit, layout: Layout
) -> tuple[list[Row], list[int], tables.Place, str]:
    """The rows below a header that has these headings, their columns, the header and the delimiter.

    `option` is the argument that named them, for a message.
    """
    wanted = {heading.casefold() for heading in headings}

    def suits(rows: list[Row]) -> bool:
        return any(wanted <= {cell.casefold() for cell in row.cells} for row in rows)

    rows, delimiter = _rows(path, limit, layout, suits=suits)
    start, columns = _header(path, rows, headings, option)
    header = rows[start].cells
    body = tables.without_footnotes(rows[start + 1 :])
    if not body:
        raise InputError(f"{path} has a header but no rows.")
    place = tables.Place(path, header, None)
    width = rows[start].width
    # R's row numbers have no heading.
    if delimiter and _has_row_names(body, width):
        columns = [j + 1 for j in columns]
        place = place._replace(header=["", *header])
        width += 1
    # A note in a column without a heading is harmless, but a stray delimiter shifts the cells.
    if delimiter and (stray := next((row for row in body if len(row.cells) > width), None)):
        raise InputError(f"{place(stray, width)} lies past the table's last column.")
    for row in body:
        row.cells.extend([""] * (max(columns) + 1 - len(row.cells)))
    return body, columns, place, delimiter


def _has_row_names(body: list[Row], width: int) -> bool:
    """Whether every row has a cell more than the header, and that is no trailing delimiter."""
    return all(row.width > width for row in body) and any(len(x.cells) > width for x in body)


def likely_headings(path: Path, layout: Layout) -> list[str] | None:
    """The headings that would read this file, if its first rows look like a long table."""
    try:
        rows, _ = _rows(path, _LIMIT, layout, first=_SAMPLE_ROWS)
    except InputError:
        return None
    width = collections.Counter(len(row.cells) for row in rows).most_common(1)
    header, *body = [row.cells for row in rows if len(row.cells) == width[0][0]] or [[]]
    if len(body) < 3 or any(map(is_number, header)):
        return None
    columns = list(zip(*body, strict=True))
    numeric = [j for j, cells in enumerate(columns) if all(map(is_number, cells))]
    words = [j for j in range(len(header)) if j not in numeric and header[j]]
    pair = words[:2] if len(words) > 1 else [0, 1] if len(header) == 3 else []
    if not pair or len(set(columns[pair[0]])) > 0.9 * len(body):
        return None
    if len(set(zip(columns[pair[0]], columns[pair[1]], strict=True))) < 0.5 * len(body):
        return None
    values = [header[j] for j in numeric if j > pair[0] and j not in pair]
    values.sort(key=lambda heading: not _VALUE_HEADING.search(heading))
    return [*(header[j] for j in pair), *values[:1]]


def _rows(path: Path, limit: Limit, layout: Layout, **options: Any) -> tuple[list[Row], str]:
    rows, delimiter = read_rows(path, limit, layout, spaces=False, **options)
    if all(len(row.cells) == 1 for row in rows[-_HEADER_ROWS:]):
        return read_rows(path, limit, layout, **options)
    return rows, delimiter


def _header(
    path: Path, rows: list[Row], headings: Sequence[str], option: str
) -> tuple[int, list[int]]:
    """The first row that has all the headings, in any letter case, and their columns."""
    if not rows:
        raise InputError(f"{path} is empty.")

    def matches(heading: str, row: Row) -> list[int]:
        exact = [j for j, cell in enumerate(row.cells) if cell == heading]
        return exact or [j for j, x in enumerate(row.cells) if x.casefold() == heading.casefold()]

    def fit(index: int) -> tuple[int, bool]:
        matched = sum(bool(matches(heading, rows[index])) for heading in headings)
        return matched, len(rows[index].cells) >= len(headings)

    start = max(range(min(len(rows), _HEADER_ROWS)), key=fit)
    columns = []
    for heading in headings:
        matching = matches(heading, rows[start])
        if len(matching) > 1:
            raise InputError(f"{path} has {len(matching)} columns headed {heading!r}. Rename them.")
        if not matching:
            checks.choice(f"column in {path}, for {option},", heading, rows[start].cells)
        columns += matching
    return start, columns


def _name_numbers(path: Path, names: list[str]) -> tuple[list[str], list[int]]:
    """The distinct names, and the place of each name among them."""
    places: dict[str, int] = {}
    codes = [places.setdefault(tidy(name), len(places)) for name in names]
    tables.require_one_spelling(path, places)
    return list(places), codes
