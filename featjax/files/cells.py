"""A delimited text file or a spreadsheet, as rows of text cells."""

import csv
import io
import itertools
import json
import re
import statistics
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from featjax.checks import InputError
from featjax.files.limits import Limit

ENDINGS = (".csv", ".tsv", ".txt", ".xlsx")

# In order of preference: a tab or semicolon is rarely anything but a delimiter.
_DELIMITERS = "\t;,| "
_CODE_PAGES = ["cp1252", "cp1250", "cp1251", "cp1253", "cp932", "gb18030", "cp949"]
_SAMPLE_ROWS = 40
# Room for titles, a header and columns of names, until the table itself is found.
_MARGIN = 100
_NUMBER = re.compile(r"[+\-−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+\-−]?[0-9]+)?|(?i:true|false)")


class Row(NamedTuple):
    """A row that is not blank, without its trailing empty cells. `number` counts from 1."""

    number: int
    cells: list[str]


def is_number(cell: str) -> bool:
    return len(cell) < 400 and _NUMBER.fullmatch(cell) is not None


def read_rows(
    path: Path, limit: Limit, spaces: bool = True, first: int | None = None
) -> tuple[list[Row], str]:
    """The file's rows, or its `first` ones, and its delimiter if it has one.

    Among words, `spaces` delimit nothing.
    """
    if path.suffix.lower() == ".xlsx":
        return _sheet_rows(path, limit, first), ""
    text = _decoded(path)
    declared = re.match(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', text)  # Excel's way to name a delimiter.
    lines = io.StringIO(text[declared.end() :] if declared else text, newline=None).readlines()[
        :first
    ]
    filled = [line for line in lines if line.strip(f'{_DELIMITERS}"\n')]
    sample = filled[:_SAMPLE_ROWS]
    choices = _DELIMITERS if spaces else _DELIMITERS.replace(" ", "")
    delimiter = declared[1] if declared else max(choices, key=lambda d: _fit(sample, d))
    try:
        widths = [len(row.cells) for row in _tidy(_split(sample, delimiter))]
        _check_size(path, limit, len(filled), statistics.median_low(widths or [0]))
        return list(_tidy(_split(lines, delimiter))), delimiter
    except csv.Error as error:
        raise InputError(f"{path} is not a delimited table: {error}.") from None


def _decoded(path: Path) -> str:
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))  # Tells UTF-8, -16 and -32 apart.
    except UnicodeDecodeError:
        # The numbers are the same in every code page, so only the names are shown to the detector.
        names = b" ".join(re.findall(rb"[A-Za-z\x80-\xff]+", data[:1_000_000]))
        guesses = charset_normalizer.from_bytes(names, cp_isolation=_CODE_PAGES)
        # A few accents fit many code pages, and then the commonest one is the best guess.
        western = re.search(rb"[\x80-\xff]{3}", names) is None
        best = None if western else guesses.best()
        text = data.decode(best.encoding if best else "cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save the table as CSV or .xlsx.")
    return text.lstrip("\ufeff").rstrip("\x1a")


def _split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _fit(lines: list[str], delimiter: str) -> float:
    """The share of cells that are numbers, if this delimiter splits most rows at all.

    Otherwise it is negative; less so if the delimiter trails a single column.
    """
    try:
        rows = [row.cells for row in _tidy(_split(lines, delimiter))]
    except csv.Error:
        return -1
    split = [row for row in rows if len(row) > 1]
    if 2 * len(split) < len(rows) or not split:
        return -0.5 if lines and lines[0].rstrip("\n").endswith(delimiter) else -1
    cells = [cell for row in split for cell in row[:200] if cell]
    return sum(map(is_number, cells)) / len(cells)


def _tidy(rows: Iterable[list[str]]) -> Iterator[Row]:
    for number, row in enumerate(rows, start=1):
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(number, cells)


def _check_size(path: Path, limit: Limit, rows: int, columns: int) -> None:
    if rows > limit.rows + _MARGIN or columns > limit.columns + _MARGIN:
        limit.check(path, rows, columns)
    if max(rows - _MARGIN, 0) * max(columns - _MARGIN, 0) > limit.values:
        limit.check(path, rows, columns)


def _sheet_rows(path: Path, limit: Limit, first: int | None) -> list[Row]:
    """The first visible sheet that holds a table of numbers."""
    import openpyxl  # Slow to import.

    try:
        with zipfile.ZipFile(path) as archive:
            limit.check_bytes(path, sum(entry.file_size for entry in archive.infolist()))
        # Its warnings are about styles and extensions, which go unused.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            tables = [sheet for sheet in sheets if _has_numbers(sheet)] or sheets[:1]
            rows = []
            for row in itertools.islice(_rows_of(tables[0]), first):
                rows.append(row)
                _check_size(path, limit, len(rows), len(row.cells))
    except InputError:
        raise
    except Exception as error:  # A damaged workbook can fail in any of openpyxl's parsers.
        raise InputError(f"{path} is not a readable .xlsx workbook: {error}.") from None
    if len(tables) > 1:
        message = f"{path} has several sheets of numbers; reading the first, {tables[0].title!r}."
        warnings.warn(message, stacklevel=2)
    return rows


def _rows_of(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs store wrong ones.
    values = sheet.iter_rows(values_only=True)
    return _tidy(["" if value is None else str(value) for value in row] for row in values)


def _has_numbers(sheet: Any) -> bool:
    rows = itertools.islice(_rows_of(sheet), _SAMPLE_ROWS)
    return sum(is_number(row.cells[-1]) for row in rows) > 1
