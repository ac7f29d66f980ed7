"""Finds the table of numbers in a file as people save it, with its row and column names."""

import collections
import contextlib
import itertools
import re
import statistics
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError, Note
from featjax.files.limits import Limit
from featjax.files.rows import USUAL, Layout, Row, is_number, read_rows

_THOUSANDS = re.compile(r"[+\-−]?[1-9][0-9]{0,2},[0-9]{3}")
SUMMARY = re.compile(r"(?i)((grand )?total|sum|mean|average)s?:?")
MISSING = {"", "NaN", "nan", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NULL"}
_BOOLEANS = {"true": "1", "false": "0"}


class Table(NamedTuple):
    """Float64 values, and the names that the file gave."""

    values: np.ndarray
    rows: list[str] | None
    columns: list[str] | None


def read_table(path: Path, limit: Limit, missing: bool = False, layout: Layout = USUAL) -> Table:
    """Errors count rows and columns from 1, as the file's own program shows them.

    If values may be `missing`, an empty cell, NaN or NA is read as NaN.
    """
    rows, delimiter = read_rows(path, limit, layout)
    if not rows:
        raise InputError(f"{path} is empty.")
    if layout.columns:
        return _chosen_columns(path, rows, delimiter, limit, missing, layout)
    # The short rows of a triangular matrix are neither notes nor strays.
    triangular = missing and _is_triangular(rows)
    rows = rows if triangular else without_notes(rows, delimiter)
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows)
    header, body = _header(path, rows, margin, layout)
    if not body:
        raise InputError(f"{path} has a header but no rows of numbers.")
    width = max(len(row.cells) for row in body) if triangular else _usual_width(body)
    one_short = len(header) == width - 1 > margin and _is_text(body, margin)
    if one_short and not NAME_HEADING.fullmatch(header[margin]):
        header = [*header[:margin], "", *header[margin:]]  # R leaves the corner out altogether.
    width = max(width, len(header))

    names = None
    if _is_text(body, margin) or (header and NAME_HEADING.fullmatch(header[margin])):
        names = margin
        if header and not _is_text(body, margin) and _is_text(body, margin + 1):
            names += 1  # A column of row numbers, as pandas and R write, and then the names.
    if layout.names is not None:
        names = _column(path, header, width, layout.names, "names") if layout.names else None
    first = margin if names is None or layout.names else names + 1
    if (
        names is None and header and layout.names is None
    ):  # A column headed "item" or the like may be anywhere.
        texts = [j for j, cell in enumerate(body[0].cells) if cell and not is_number(cell)]
        if len(texts) == 1 and NAME_HEADING.fullmatch(header[min(texts[0], len(header) - 1)]):
            names = texts[0]
    counters = [] if layout.names is False else counter_columns(header, body, first, width)
    if names is None and layout.names is None:
        names = next(iter(counters), None)
        if names is None and width > margin + 1 and not is_mirrored(body, margin):
            refuse_if_unclear(path, header, body, margin)
    if layout.names and header and not header[margin] and counts_rows(body, margin):
        counters.append(margin)
    if first >= width:
        raise InputError(f"{path} has no columns of numbers. Is it delimited by tabs, ; or ,?")
    limit.check(path, len(body), width - first)

    header = header and [*header, *[""] * (width - len(header))]
    place = Place(path, header, names)
    for row in body:
        if len(row.cells) > width:
            raise InputError(
                f"{place(row, len(row.cells) - 1)} lies past the table's last column. If it is a "
                f"note, read the rest with {_option([f'{first + 1}:{width}'])}."
            )
        row.cells.extend([""] * (width - len(row.cells)))
    # A column with neither heading nor values is only spacing.
    columns = [
        j
        for j in range(first, width)
        if j not in (names, *counters)
        and ((header and header[j]) or any(row.cells[j] for row in body))
    ]
    if not columns:
        raise InputError(f"{path} has no columns of numbers besides its names.")
    _refuse_text_columns(body, columns, place)
    return _table(body, columns, delimiter, place, missing, layout)


def _table(
    body: list[Row],
    columns: list[int],
    delimiter: str,
    place: "Place",
    missing: bool,
    layout: Layout,
) -> Table:
    path, header, names = place
    values = numbers(body, columns, delimiter, place, missing, layout.missing)
    lacking = {j for j, cell in enumerate(body[-1].cells) if not cell} - set(columns)
    unnamed = any(all(row.cells[j] for row in body[:-1]) for j in lacking)
    if unnamed and len(body) > 2 and _is_summary(values[-1], values[:-1]):
        warnings.warn(
            f"Left out the last row of {path}, which sums up the others.", Note, stacklevel=2
        )
        body = body[:-1]
        values = values[:-1]
    rows = None if names is None else _without_decimals(row_names(body, names, place))
    titles = [header[j] or f"column {j + 1}" for j in columns] if header else None
    return _without_summaries(path, Table(values, rows, titles))


def _option(columns: list[str]) -> str:
    words = ",".join(columns)
    return f"columns={columns!r} (--columns, or --config.task.columns={words})"


def _refuse_text_columns(body: list[Row], columns: list[int], place: "Place") -> None:
    """Names the columns of words, such as remarks, and the ranges that would leave them out."""
    known = [
        [x for x in cells if x not in MISSING]
        for cells in zip(*(r.cells for r in body[:200]), strict=True)
    ]
    words = {j for j in columns if _mostly_text(known[j])}
    if not words or len(words) == len(columns):
        return
    titles = [x or str(j + 1) for j, x in enumerate(place.header or [""] * len(known))]
    numeric = set(columns) - words
    runs = [
        list(run)
        for kept, run in itertools.groupby(range(len(known)), numeric.__contains__)
        if kept
    ]
    ranges = [":".join(dict.fromkeys((titles[run[0]], titles[run[-1]]))) for run in runs]
    row = next(r for r in body if (x := r.cells[min(words)]) not in MISSING and not is_number(x))
    raise InputError(
        f"{place(row, min(words))} holds {row.cells[min(words)][:40]!r}, and its column is mostly "
        f"text. Choose the columns to read; all those of numbers are {_option(ranges)}."
    )


def _chosen_columns(
    path: Path, rows: list[Row], delimiter: str, limit: Limit, missing: bool, layout: Layout
) -> Table:
    """The user's columns. Of the others, only the one with the rows' names is looked at."""
    asked = layout.columns or ()
    headings = {x.strip().casefold() for choice in asked for x in (choice, *choice.split(":"))}
    fits = [len(headings & {cell.casefold() for cell in row.cells}) for row in rows[:40]]
    if all(end.strip().isdecimal() for choice in asked for end in choice.split(":")):
        header, body = _header(path, without_notes(rows, delimiter), 0, layout)
    else:
        start = int(np.argmax(fits))
        header = rows[start].cells
        body = without_footnotes(rows[start + 1 :])
    if not body:
        raise InputError(f"{path} has a header but no rows of numbers.")
    if (
        header
        and all(len(row.cells) == len(header) + 1 for row in body)
        and body[0].width > rows[0].width
    ):
        header = ["", *header]  # R leaves the corner out.
    width = max(len(header), *(len(row.cells) for row in body))
    columns = list[int]()
    for wanted in asked:
        sides = [wanted] if wanted in header else [end.strip() for end in wanted.split(":", 1)]
        first, *_, last = (
            _column(path, header, width, x, "columns") for x in (sides[0], sides[-1])
        )
        if last < first:
            raise InputError(f"In {path}, the range of columns {wanted!r} runs backward.")
        columns += range(first, last + 1)
    checks.distinct("The list of columns, counted from 1,", [j + 1 for j in columns])
    limit.check(path, len(body), len(columns))
    for row in body:
        row.cells.extend([""] * (width - len(row.cells)))
    header = header and [*header, *[""] * (width - len(header))]
    columns = [j for j in columns if (header and header[j]) or any(row.cells[j] for row in body)]
    names: int | None = None
    if isinstance(layout.names, str):
        names = _column(path, header, width, layout.names, "names")
    elif layout.names is None:
        items = body[:-1] or body  # A row of totals may have no name.
        others = [j for j in range(width) if j not in columns and all(r.cells[j] for r in items)]
        headed = (j for j in others if header and header[j] and NAME_HEADING.fullmatch(header[j]))
        names = next(itertools.chain((j for j in others if _is_text(body, j)), headed), None)
    return _table(body, columns, delimiter, Place(path, header, names), missing, layout)


def _without_summaries(path: Path, table: Table) -> Table:
    """Leaves out rows and columns that are called totals or means, and are those of the rest."""
    values = table.values
    sides = [table.rows, table.columns]
    called = [[i for i, x in enumerate(names or ()) if SUMMARY.fullmatch(x)] for names in sides]
    for axis, (side, names) in enumerate(zip(("row", "column"), sides, strict=True)):
        if not called[axis] or not names:
            continue
        lines = np.delete(np.moveaxis(table.values, axis, 0), called[1 - axis], axis=1)
        rest = np.delete(lines, called[axis], axis=0)
        summaries = [i for i in called[axis] if rest.size and _is_summary(lines[i], rest)]
        # "mean" and "sum" are words in norms too, but a last "Total" is no item.
        summaries += [
            i for i in called[axis] if i == len(names) - 1 and "total" in names[i].lower()
        ]
        if summaries := sorted(set(summaries)):
            left = checks.listing(repr(names[i]) for i in summaries)
            message = f"Left out the {side} {left} of {path}, which sums up the others."
            warnings.warn(message, Note, stacklevel=3)
            sides[axis] = [name for i, name in enumerate(names) if i not in summaries]
            values = np.delete(values, summaries, axis)
    return Table(values, *sides)


def _is_summary(line: np.ndarray, rest: np.ndarray) -> bool:
    """Whether this line sums or averages the others, to the rounding of a spreadsheet's display."""
    total = np.nansum(rest, axis=0)
    mean = total / np.maximum(np.sum(~np.isnan(rest), axis=0), 1)
    return any(np.allclose(line, x, 0.01, 0.051 * np.nanstd(rest) + 1e-9) for x in (total, mean))


def require_one_spelling(path: Path, names: Iterable[str]) -> None:
    """Names that differ only in letter case, width or a final stop may be one, or several. Single
    letters are taken as they are, as in a task about letters."""
    spellings = collections.defaultdict(list)
    for name in (name for name in dict.fromkeys(names) if len(name) > 1):
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(repr(name))
    if alike := [name for group in spellings.values() if len(group) > 1 for name in group]:
        raise InputError(
            f"In {path}, {checks.listing(alike)} are spelt nearly alike. Spell them the same if "
            "they are one, and otherwise add a word that tells them apart."
        )


class Place(NamedTuple):
    """Says where a cell is."""

    path: Path
    header: list[str]
    names: int | None

    def __call__(self, row: Row, column: int) -> str:
        item = "" if self.names is None else "".join(row.cells[self.names :][:1])
        heading = self.header[column] if column < len(self.header) else ""
        item, heading = (f" ({name[:40]!r})" if name else "" for name in (item, heading))
        return f"{self.path}, row {row.number}{item}, column {column + 1}{heading}"


def _column(path: Path, header: list[str], width: int, given: Any, option: str) -> int:
    """Finds a column by its heading, in any letter case, or by its number from 1."""
    if given not in header and given.isdecimal():
        return checks.integer(option, int(given), 1, width) - 1
    folded = [cell.casefold() for cell in header]
    if folded.count(given.casefold()) == 1:
        return folded.index(given.casefold())
    return header.index(checks.choice(f"column in {path}, for {option},", given, header))


def _filled_cells(row: Row) -> list[str]:
    return [cell for cell in row.cells if cell]


def _usual_width(rows: list[Row]) -> int:
    return max(statistics.multimode(len(row.cells) for row in rows))


def _is_triangular(rows: list[Row]) -> bool:
    steps = np.diff([len(_filled_cells(row)) for row in rows[1:]])
    return len(steps) > 1 and set(steps.tolist()) in ({1}, {-1})


def _mostly_text(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(not is_number(cell) for cell in filled) > len(filled)


def _is_text(rows: list[Row], column: int) -> bool:
    return _mostly_text([row.cells[column] for row in rows if column < len(row.cells)])


def without_notes(rows: list[Row], delimiter: str) -> list[Row]:
    """Drops titles above the table, and notes set apart below it. Neither may hide an item."""
    counts = [len(_filled_cells(row)) for row in rows]
    numeric = [n for n, row in zip(counts, rows, strict=True) if is_number(row.cells[-1])]
    full = max(statistics.multimode(numeric or counts))

    def is_note(index: int) -> bool:
        cells = rows[index].cells
        count = counts[index]
        if cells[0].startswith("#") and count < full:
            return True
        lone = count == 1 and (full > 2 or (full == 2 and len(cells) == 1))
        return lone or count < min(full - 1, full / 2 + 1)

    def is_title(index: int) -> bool:
        """A note, or however many words above the real header."""
        if is_note(index) or index + 1 == len(rows) or any(map(is_number, rows[index].cells)):
            return is_note(index)
        below = index + 1
        wordy = delimiter == " " or rows[index].cells[0].startswith("#")
        separate = wordy or rows[below].number > rows[index].number + 1
        return separate and not any(map(is_number, rows[below].cells))

    start = next((i for i in range(len(rows)) if not is_title(i)), 0)
    if not _mostly_text(rows[start].cells[1:]):
        # With no header below it, a short row that holds a number may be an item.
        start = next((i for i in range(start) if any(map(is_number, rows[i].cells))), start)
    stop = len(rows)
    for i in range(len(rows) - 1, start + 1, -1):
        if not is_note(i) or any(map(is_number, rows[i].cells)):
            break
        if rows[i].number > rows[i - 1].number + 1 or rows[i].cells[0].startswith("#"):
            stop = i
    return rows[start:stop]


def without_footnotes(body: list[Row]) -> list[Row]:
    """Drops lone cells that are set apart below the table."""
    stop = len(body)
    for i in range(len(body) - 1, 0, -1):
        if sum(map(bool, body[i].cells)) > 1 and not body[i].cells[0].startswith("#"):
            break
        if body[i].number > body[i - 1].number + 1 or body[i].cells[0].startswith("#"):
            stop = i
    return body[:stop]


def _header(
    path: Path, rows: list[Row], margin: int, layout: Layout
) -> tuple[list[str], list[Row]]:
    """The header's cells, or none, and the rows below it."""
    top = rows[0].cells
    below = rows[1:]
    if layout.header is False:
        return [], rows
    if top[0] == "#" and below and len(top) == _usual_width(below) + 1:  # As numpy.savetxt writes.
        return top[1:], below
    corner = top[margin]
    rest = top[margin + 1 :]
    if (
        layout.header
        or layout.names == corner
        or _mostly_text(rest or [corner])
        or NAME_HEADING.fullmatch(corner)
    ):
        return top, below
    if not is_number(corner) and not _is_text(below, margin):
        return top, below
    digits = all(map(str.isdecimal, top)) and not is_mirrored(rows, margin)
    if digits and below and (headings := whole_numbers(top)):
        as_pandas = headings == list(range(len(top)))
        stands_out = all(has_decimals(row.cells[:20]) for row in below[:20]) and len(below) > 2
        if as_pandas and (len(top) > 2 or stands_out):
            return top, below
        if (as_pandas or stands_out or headings == list(range(1, max(len(top), 4) + 1))) and len(
            top
        ) > 1:
            raise _unclear_header(path, top)
    if not is_number(corner):
        if _rises(rest) and 2 * sum(_rises(row.cells[margin + 1 :]) for row in below) < len(below):
            raise _unclear_header(path, top)
        message = f"{path} has no header, so row {rows[0].number} ({corner!r}) is read as values."
        warnings.warn(f"{message} If it is the header, set header=True.", Note, stacklevel=2)
    return [], rows


def _rises(cells: list[str]) -> bool:
    """Whether these cells are rising numbers, as times, doses or the numbers of columns are."""
    if len(cells) < 3 or not all(map(is_number, cells)):
        return False
    return bool((np.diff([number(cell) for cell in cells]) > 0).all())


def _unclear_header(path: Path, top: list[str]) -> InputError:
    return InputError(
        f"The first row of {path}, {checks.listing(top, 4)}, may be a header or values. "
        "Say which, with header=True or header=False (--header=yes or --header=no)."
    )


def number(text: str) -> float:
    return float(_BOOLEANS.get(text.lower(), text).replace(",", ".").replace("−", "-"))


def _without_decimals(names: list[str]) -> list[str]:
    """Row numbers that were saved as floats, as whole numbers."""
    numbers = whole_numbers(names) if all("." in name for name in names) else None
    return list(map(str, numbers)) if numbers else names


def row_names(body: list[Row], column: int, place: Place) -> list[str]:
    for row in body:
        if not row.cells[column]:
            raise InputError(f"{place(row, column)} is empty; every row needs a name.")
    return [row.cells[column] for row in body]


def numbers(
    body: list[Row],
    columns: list[int],
    delimiter: str,
    place: Place | Callable[[Row, int], str],
    missing: bool = False,
    fill: float | None = None,
) -> np.ndarray:
    """A `missing` value is NaN, or `fill`. Without either, it is refused."""

    def refuse(texts: set[str], problem: str) -> InputError:
        row, j = next((row, j) for row in body for j in columns if row.cells[j] in texts)
        cause = f"holds {row.cells[j][:40]!r}, {problem}" if row.cells[j] else "is empty"
        fix = (
            " If such cells stand for a number, give it as missing=."
            if row.cells[j] in MISSING
            else ""
        )
        return InputError(f"{place(row, j)} {cause}. Every value must be a plain number.{fix}")

    grid = [[row.cells[j] for j in columns] for row in body]
    if all(PLAIN.fullmatch("".join(row)) for row in grid):
        with contextlib.suppress(ValueError):
            if np.isfinite(plain := np.array(grid, np.float64)).all():
                return plain
    # Each distinct text is read once.
    texts = set(itertools.chain.from_iterable(grid)) - (
        MISSING if missing or fill is not None else set()
    )
    if wrong := {text for text in texts if not is_number(text)}:
        raise refuse(wrong, "which is not a number")
    commas = {text for text in texts if "," in text}
    if commas and any("." in text for text in texts):
        raise refuse(commas, "but other cells have decimal points")
    if commas and delimiter != ";" and all(map(_THOUSANDS.fullmatch, commas)):
        raise refuse(commas, "whose comma may mark decimals or thousands")
    values = {text: number(text) for text in texts}
    if huge := {text for text, value in values.items() if abs(value) == np.inf}:
        raise refuse(huge, "which is too large")
    absent = np.nan if fill is None else fill
    return np.array([[values.get(text, absent) for text in row] for row in grid])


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
    parsed = []
    for cell in cells:
        if not (PLAIN.fullmatch(cell) and is_number(cell) and float(cell).is_integer()):
            return None
        parsed.append(int(float(cell)))
    return parsed if len(set(parsed)) == len(parsed) else None


def is_mirrored(rows: list[Row], margin: int) -> bool:
    """Whether the first row is also the first column, as in an RDM whose first row counts up."""
    return len(rows) > 2 and rows[0].cells[margin:] == _cells_of(rows, margin)


def _cells_of(body: list[Row], column: int) -> list[str]:
    return [row.cells[column] if column < len(row.cells) else "" for row in body]


def counts_rows(body: list[Row], column: int) -> bool:
    """Whether this column counts the rows, in any order."""
    numbers = whole_numbers(_cells_of(body, column))
    return (
        numbers is not None and len(numbers) > 2 and max(numbers) - min(numbers) == len(numbers) - 1
    )


def counter_columns(header: list[str], body: list[Row], first: int, width: int) -> list[int]:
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
        or (j == first and len(header[j]) > 1 and whole_numbers(_cells_of(body, j)))
    ]


def has_decimals(cells: list[str]) -> bool:
    return any(is_number(cell) and re.search("[.,]", cell) for cell in cells)


def refuse_if_unclear(path: Path, header: list[str], body: list[Row], column: int) -> None:
    """A first column of distinct whole numbers may name the rows, or be data."""
    stands_out = len(body) > 4 and all(
        has_decimals(row.cells[column + 1 :][:20]) for row in body[:20]
    )
    counts = counts_rows(body, column) and (
        len(body) > 3 or _cells_of(body, column) == ["1", "2", "3"]
    )
    if counts or (stands_out and whole_numbers(_cells_of(body, column))):
        name = header[column] if header and header[column] else str(column + 1)
        raise InputError(
            f"The first column of {path} holds {checks.listing(_cells_of(body, column)[:3])}, …, "
            f"which may name the rows or be values. Say which, with names={name!r} or names=False "
            f"(--names={name} or --names=none)."
        )
