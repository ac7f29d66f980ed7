"""A delimited text file or a spreadsheet, as rows of text cells."""

import csv
import gzip
import io
import itertools
import re
import statistics
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import charset_normalizer

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files.limits import Limit

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet.worksheet import Worksheet

ENDINGS = (".csv", ".tsv", ".txt", ".xlsx")

# In order of preference: a tab or semicolon is rarely anything but a delimiter.
_DELIMITERS = "\t;,| "
_SEPARATORS = {"tab": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# A table has few words to judge by, so each further candidate makes the commonest ones less sure.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "cp1251"]
_LARGE_BYTES = 8_000_000
_SAMPLE_ROWS = 40
# jsPsych saves whole pages and drawings in a cell.
_LONGEST_CELL = 2**27
# Room for titles, a header and columns of names, until the table itself is found.
_MARGIN = 100
_NUMBER = re.compile(r"[+\-−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+\-−]?[0-9]+)?|(?i:true|false)")


class Row(NamedTuple):
    """A row that is not blank, without its trailing empty cells. `number` counts from 1.

    `width` counts the empty cells too.
    """

    number: int
    cells: list[str]
    width: int = 0


@dataclass(frozen=True)
class Layout:
    """What a user may say of a table. None leaves it to be worked out.

    Attributes:
      names: the heading of the column of names, or its number from 1; False if there is none.
      header: whether the first row holds names.
      separator: one character, or "tab", "space", "comma" or "semicolon".
      encoding: as Python names it, such as "cp1250".
      sheet: the name of a workbook's.
      columns: those to read, each a heading, a number from 1, or a range as in "Vision:Arousal".
      missing: the number that an empty cell, NA or NaN stands for.
    """

    names: str | bool | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    columns: Sequence[str] | None = None
    missing: float | None = None

    def __post_init__(self) -> None:
        if not (self.names is None or self.names is False or isinstance(self.names, str)):
            raise InputError(f"names must be a column's heading, or False, not {self.names!r}.")
        checks.instance("sheet", self.sheet, str | None, "a sheet's name")
        if self.columns is not None:
            listed = checks.several(self.columns)
            if not listed or not all(isinstance(x, str | int) for x in listed):
                raise InputError(f"columns must be headings or ranges, not {self.columns!r}.")
            object.__setattr__(self, "columns", [str(x).strip() for x in listed])
        if self.missing is not None:
            checks.number("missing", self.missing)
        if self.header is not None:
            checks.flag("header", self.header)
        if self.separator is not None and not (
            isinstance(self.separator, str) and len(self.separator) == 1
        ):
            word = checks.choice("separator", self.separator, _SEPARATORS)
            object.__setattr__(self, "separator", _SEPARATORS[word])
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"Unknown encoding {self.encoding!r}. Try utf-8 or cp1252.") from None


USUAL = Layout()


def is_number(cell: str) -> bool:
    return len(cell) < 400 and _NUMBER.fullmatch(cell) is not None


def has_numbers(rows: list[Row]) -> bool:
    return sum(any(map(is_number, row.cells)) for row in rows) > 1


def read_rows(
    path: Path,
    limit: Limit,
    layout: Layout = USUAL,
    spaces: bool = True,
    first: int | None = None,
    suits: Callable[[list[Row]], bool] = has_numbers,
) -> tuple[list[Row], str]:
    """The file's rows, or its `first` ones, and its delimiter if it has one.

    Among words, `spaces` delimit nothing. `suits` says, from its first rows, whether a workbook's
    sheet could be the table.
    """
    if path.suffix.lower() == ".xlsx":
        return _sheet_rows(path, limit, layout, first, suits), ""
    csv.field_size_limit(_LONGEST_CELL)
    choices = layout.separator or (_DELIMITERS if spaces else _DELIMITERS.replace(" ", ""))
    try:
        text = _text(path, _content(path, limit, choices), layout.encoding)
        declared = re.match(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', text)  # Excel's way to name it.
        lines = io.StringIO(text[declared.end() :] if declared else text, newline=None).readlines()
        filled = list(filter(_is_filled, lines[:first]))
        delimiter, width = _shape(filled[:_SAMPLE_ROWS], declared[1] if declared else choices)
        _check_size(path, limit, len(filled), width)
        return list(_tidy(_split(lines[:first], delimiter))), delimiter
    except csv.Error as error:
        raise InputError(f"{path} is not a delimited table: {error}.") from None


def read_lines(path: Path, limit: Limit, encoding: str | None = None) -> list[str]:
    """The lines that are not blank."""
    lines = io.StringIO(_text(path, _content(path, limit, "\n"), encoding), newline=None)
    return [line.strip() for line in lines if line.strip()]


def _is_filled(line: str) -> bool:
    return bool(line.strip(f'{_DELIMITERS}"\n\0'))


def _shape(sample: list[str], delimiters: str) -> tuple[str, int]:
    """The likeliest delimiter, and the usual number of cells in a row."""
    # Between tabs, a space is part of a name such as "rat 1", though it would add a number.
    if "\t" in delimiters and _fit(sample, "\t") > 0:
        delimiters = delimiters.replace(" ", "")
    delimiter = max(delimiters, key=lambda candidate: _fit(sample, candidate))
    widths = [len(row.cells) for row in _tidy(_split(sample, delimiter))]
    return delimiter, statistics.median_low(widths or [0])


def _check_unread(path: Path, limit: Limit, delimiters: str) -> None:
    """Counts a large file's lines, without holding them, until they pass the limit."""
    with path.open(encoding="latin-1") as file:  # Any bytes will do for counting.
        sample = file.read(_LARGE_BYTES // 8).replace("\0", "").split("\n")[:_SAMPLE_ROWS]
        _, width = _shape(list(filter(_is_filled, sample[:-1] or sample)), delimiters)
        file.seek(0)
        most = min(limit.rows, limit.values // max(0.9 * width - 2, 1)) + _MARGIN
        rows = sum(1 for _ in itertools.islice(filter(_is_filled, file), int(most) + 2))
    _check_size(path, limit, rows, width)


def _content(path: Path, limit: Limit, delimiters: str) -> bytes:
    if path.suffix.lower() != ".gz":
        if path.stat().st_size > _LARGE_BYTES:
            _check_unread(path, limit, delimiters)
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            data = bytearray()
            while piece := file.read(_LARGE_BYTES):
                data += piece
                limit.check_bytes(path, len(data))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}.") from None
    return bytes(data)


def _recognised_text(data: bytes) -> str:
    # One whole sample, since short ones would hold nothing but numbers.
    readings = charset_normalizer.from_bytes(data, 1, len(data), 1.0, _ENCODINGS)

    def doubt(reading: charset_normalizer.CharsetMatch) -> tuple[bool, float, int]:
        """Other text is hardly ever valid UTF-8. Among many numbers, the rest often tie."""
        is_utf_8 = "utf_8" in reading.could_be_from_charset
        return not is_utf_8, reading.chaos, _ENCODINGS.index(reading.encoding)

    return str(min(readings, key=doubt, default="\0"))


def _text(path: Path, data: bytes, encoding: str | None) -> str:
    try:
        text = data.decode(encoding) if encoding else _recognised_text(data)
    except UnicodeError as error:
        raise InputError(f"{path} does not have the encoding {encoding!r}: {error}.") from None
    if "\0" in text:
        raise InputError(
            f"{path} is not a text file in a usual encoding. Save the table as UTF-8 CSV or .xlsx, "
            "or name its encoding with encoding=, or --encoding."
        )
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
            yield Row(number, cells, len(row))


def _check_size(path: Path, limit: Limit, rows: int, columns: int) -> None:
    if rows > limit.rows + _MARGIN or columns > limit.columns + _MARGIN:
        limit.check(path, rows, columns)
    if max(rows - _MARGIN, 0) * max(columns - min(_MARGIN, columns // 10 + 2), 0) > limit.values:
        limit.check(path, rows, columns)


def _sheet_rows(
    path: Path, limit: Limit, layout: Layout, first: int | None, suits: Callable[[list[Row]], bool]
) -> list[Row]:
    import openpyxl  # Slow to import.

    try:
        with zipfile.ZipFile(path) as archive:
            limit.check_bytes(path, sum(entry.file_size for entry in archive.infolist()))
        # Its warnings are about styles and extensions, which go unused.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _chosen_sheet(path, book, layout.sheet, suits)
            rows = []
            for row in itertools.islice(_rows_of(sheet), first):
                rows.append(row)
                _check_size(path, limit, len(rows), len(row.cells))
            # In a chosen column, such a formula is refused as an empty cell.
            if first is None and (not layout.columns or layout.missing is not None):
                _check_formulas(path, sheet)
    except InputError:
        raise
    except Exception as error:  # A damaged workbook can fail in any of openpyxl's parsers.
        raise InputError(f"{path} is not a readable .xlsx workbook: {error}.") from None
    return rows


def _chosen_sheet(
    path: Path, book: "Workbook", given: str | None, suits: Callable[[list[Row]], bool]
) -> "Worksheet":
    if given is not None:
        spelt = {name.casefold(): name for name in book.sheetnames}.get(given.casefold(), given)
        return book[checks.choice(f"sheet in {path}:", spelt, book.sheetnames)]
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tops = {x.title: list(itertools.islice(_rows_of(x), _SAMPLE_ROWS)) for x in visible}
    filled = [name for name, rows in tops.items() if rows]
    tables = [name for name in filled if suits(tops[name])] or filled or list(tops)[:1]
    if len(tables) > 1:
        raise InputError(
            f"{path} has several sheets that could be the table: "
            f"{checks.listing(map(repr, tables), 12)}. Choose one with sheet=, --sheet or "
            "--config.task.sheet."
        )
    return book[tables[0]]


def _check_formulas(path: Path, sheet: "Worksheet") -> None:
    """A program that writes formulas may leave their values for a spreadsheet to work out."""
    with sheet._get_source() as source:  # openpyxl shows either formulas or values, never both.
        cells = source.read()
    for formula in re.finditer(rb"<(?:\w+:)?f[ >/]", cells):
        start = max(
            cells.rfind(tag, max(formula.start() - 300, 0), formula.start())
            for tag in (b"<c ", b":c ")
        )
        cell = cells[start : cells.find(b"c>", formula.start())]
        if b't="str"' not in cell and not re.search(rb"[<:]v>[^<]", cell):
            place = re.search(rb'r="(\w+)"', cell)
            raise InputError(
                f"{path} has formulas without stored values, as in cell "
                f"{place[1].decode() if place else '?'}. Open and save it in a spreadsheet."
            )


def _rows_of(sheet: "Worksheet") -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs store wrong ones.
    values = sheet.iter_rows(values_only=True)
    return _tidy(["" if value is None else str(value) for value in row] for row in values)
