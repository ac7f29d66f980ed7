"""A table with a row for each trial, from files or a DataFrame, as columns of text."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files import rows, sources, tables
from featjax.files.limits import Limit, readable
from featjax.files.long_form import read_headed
from featjax.files.rows import Layout, Row, is_number
from featjax.labelled.names import natural, tidy

Source: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame

_LIMIT = Limit(rows=2_000_000, columns=2_000, values=40_000_000)
_ENDINGS = (*rows.ENDINGS, ".gz")
# Files that may hold a subject's trials, and so are never passed over in silence.
_UNREAD_TABLES = ".xls", ".ods", ".mat", ".sav", ".dta", ".rds", ".parquet", ".dat", ".psydat"
# A BIDS file's name is made of pairs such as sub-01.
_ENTITY = re.compile(r"(?:^|_)(sub|ses|task|acq|run)-([A-Za-z0-9]+)(?=[_.])")


def plain(text: str) -> str:
    """One spelling of a value, in which 1.0 and TRUE are 1, and letter case does not count."""
    return f"{tables.number(text):z.15g}" if is_number(text) else tidy(text).casefold()


@dataclasses.dataclass(frozen=True)
class TrialTable:
    """Its cells are text, and a missing one is empty. Its index is each row's file and number."""

    cells: pd.DataFrame
    delimiter: str = ""

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, chosen: np.ndarray) -> "TrialTable":
        return TrialTable(self.cells.iloc[chosen], self.delimiter)

    def replaced(self, headings: Iterable[str], change: Callable[[str], str]) -> "TrialTable":
        """A copy in which `change` has rewritten each text of these columns."""
        changed = {name: pd.Categorical(self.texts(name, change)) for name in headings}
        cells = pd.DataFrame({**self.cells, **changed}, index=self.cells.index)
        return TrialTable(cells, self.delimiter)

    def heading(self, option: str, given: object) -> str:
        """The column that the user means, in any letter case."""
        checks.instance(option, given, str, "a column's heading")
        alike = [x for x in self.cells if x.casefold() == str(given).casefold()]
        return checks.choice(
            f"column, for {option},", alike[0] if len(alike) == 1 else given, list(self.cells)
        )

    def place(self, row: int, heading: str = "") -> str:
        file, number = self.cells.index[row]
        return f"{file}, row {number}{f', column {heading!r}' * bool(heading)}"

    def _distinct(self, heading: str) -> tuple[np.ndarray, list[str]]:
        """The place of each row's text among the column's distinct texts, and those."""
        codes, texts = pd.factorize(self.cells[heading])
        return codes, list(texts)

    def texts(self, heading: str, spelling: Callable[[str], str] = plain) -> np.ndarray:
        codes, texts = self._distinct(heading)
        return np.array([spelling(text) for text in texts], object)[codes]

    def names(self, heading: str) -> np.ndarray:
        """As they are written, except that 3.0 is 3."""
        names = self.texts(heading, lambda text: re.sub(r"^(-?\d+)[.,]0+$", r"\1", tidy(text)))
        tables.require_one_spelling(Path(f"the column {heading!r}"), pd.unique(names))
        return names

    def share_of_numbers(self, heading: str) -> float:
        """Among the cells that are filled."""
        codes, texts = self._distinct(heading)
        counts = np.bincount(codes, minlength=len(texts)) * np.array(list(map(bool, texts)))
        return float(counts @ np.array(list(map(is_number, texts))) / max(counts.sum(), 1))

    def numbers(self, heading: str) -> np.ndarray:
        """NaN where a cell is empty. Any other text is refused."""
        codes, texts = self._distinct(heading)
        first = np.unique(codes, return_index=True)[1].tolist()
        distinct = [Row(row, [text]) for row, text in zip(first, texts, strict=True)]

        def place(row: Row, _: int) -> str:
            return self.place(row.number, heading)

        return tables.numbers(distinct, [0], self.delimiter, place, missing=True)[codes, 0]

    def filled(self, heading: str) -> np.ndarray:
        return np.asarray(self.cells[heading] != "")


def files_of(source: Source) -> list[Path]:
    given = [source] if isinstance(source, os.PathLike) else checks.several(source)
    names = [file for each in given for file in _files_in(checks.path("source", each))]
    if not names:
        raise InputError("source names no file.")
    checks.distinct("The list of files", [str(Path(name).resolve()) for name in names])
    return [readable(name, _ENDINGS, _LIMIT) for name in names]


def _files_in(source: Path) -> list[str]:
    """A folder's tables, without the scripts and logs beside them; or a BIDS dataset's events."""
    if not source.is_dir():
        return sources.expand(str(source))
    for ending in "events", "beh":
        if events := [str(path) for path in source.glob(f"sub-*/**/sub-*_{ending}.tsv")]:
            return sorted(events, key=natural)
    paths = list(map(Path, sources.expand(str(source))))
    stems = {path.stem for path in paths if path.suffix.lower() in _ENDINGS}
    return [
        str(path)
        for path in paths
        if path.suffix.lower() in _ENDINGS
        or (path.suffix.lower() in _UNREAD_TABLES and path.stem not in stems)
    ]


def _named_columns(paths: Sequence[Path]) -> list[dict[str, str]]:
    """What each file's name says: `file`, which tells it from the others, and any BIDS entities."""
    root = os.path.commonpath([path.absolute().parent for path in paths])
    names = (path.absolute().relative_to(root).as_posix().removesuffix(".gz") for path in paths)
    return [
        {"file": name.rpartition(".")[0] or name, **dict(_ENTITY.findall(path.name))}
        for path, name in zip(paths, names, strict=True)
    ]


def read_trial_table(source: Source, headings: Sequence[str], layout: Layout) -> TrialTable:
    """Every file must have these `headings`, or say them in its name. All columns are kept."""
    if isinstance(source, pd.DataFrame):
        source = source.reset_index(
            [name for name in source.index.names if name not in (None, *source)]
        )
        checks.distinct("The table's header", map(str, source))
        texts = {str(name): x.astype(str).where(x.notna(), "") for name, x in source.items()}
        parts = {"the table": _columns(texts, range(len(source)))}
        delimiter = ""
    else:
        parts = {}
        spelt: dict[str, str] = {}
        paths = files_of(source)
        for path, named in zip(paths, _named_columns(paths), strict=True):
            needed = [heading for heading in headings if heading.casefold() not in named]
            part, delimiter = _read_file(path, needed, layout)
            written = {name.casefold() for name in part}
            added = {
                name: [text] * len(part) for name, text in named.items() if name not in written
            }
            part = part.join(_columns(added, part.index))
            # The files of one study may differ in the letter case of their headings.
            spellings = {name: spelt.get(name.casefold(), name) for name in part}
            distinct = len(set(spellings.values())) == len(spellings)
            parts[str(path)] = part.rename(columns=spellings) if distinct else part
            spelt = {name.casefold(): name for name in part} | spelt
    cells = pd.concat(parts)
    if len(parts) > 1:
        cells = cells.astype(object).fillna("").astype("category")
    return TrialTable(cells, delimiter)


def _read_file(path: Path, headings: Sequence[str], layout: Layout) -> tuple[pd.DataFrame, str]:
    body, _, place, delimiter = read_headed(path, headings, "trials", _LIMIT, layout)
    body = [row for row in body if row.cells != place.header]  # Of files that were joined.
    texts = {
        name: [row.cells[j] if j < len(row.cells) else "" for row in body]
        for j, name in enumerate(place.header)
        if name and place.header.count(name) == 1
    }
    return _columns(texts, [row.number for row in body]), delimiter


def _columns(texts: Mapping[str, Iterable[str]], numbers: Sequence[int]) -> pd.DataFrame:
    def column(cells: Iterable[str]) -> pd.Categorical:
        return pd.Categorical(["" if x in tables.MISSING else x for x in map(str.strip, cells)])

    return pd.DataFrame({name: column(cells) for name, cells in texts.items()}, index=numbers)
