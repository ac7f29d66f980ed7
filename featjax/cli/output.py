"""A command's table: printed, saved and drawn. A user's text stays text in all three."""

import csv
import io
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from featjax.base import machine
from featjax.base.checks import InputError
from featjax.files import atomic, sources

TABLES, PLOTS = (".csv", ".tsv"), (".png", ".pdf", ".svg")

Rows = Sequence[Sequence[Any]]


def destination(
    flag: str, given: str | None, endings: Collection[str], inputs: Sequence[str]
) -> Path | None:
    """Where to write, checked before any work."""
    if given is None:
        return None
    path = Path(given).expanduser()
    if path.suffix.lower() not in endings:
        raise InputError(f"{flag} must end in {' or '.join(endings)}, but is {given!r}.")
    if path.exists() and any(path.samefile(sources.opened(each)[0]) for each in inputs):
        raise InputError(f"{flag} would write over {path}, which is an input. Choose another name.")
    folder = machine.nearest_existing(path.absolute().parent)
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{flag}: cannot write to {path}.")
    return path


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def show(rows: Rows, names: int) -> None:
    """The first `names` columns are set to the left, and the others to the right."""
    cells = [
        [f"{x:z.4f}" if isinstance(x, float) else printable(str(x)) for x in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (f"{x:{'<' if j < names else '>'}{widths[j]}}" for j, x in enumerate(row))
        print("  ".join(padded).rstrip())


def write_table(path: Path, rows: Rows) -> None:
    def inert(cell: Any) -> Any:  # A spreadsheet would run these as formulas.
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    writer.writerows([inert(cell) for cell in row] for row in rows)
    atomic.write_bytes(path, text.getvalue().encode())


def write_dataset(path: Path, data: Any) -> None:
    with atomic.replacing(path) as temporary, temporary.open("w+b") as file:
        data.to_netcdf(file, engine="h5netcdf")


def write_plot(path: Path, draw: Callable[[], Any]) -> None:
    from featjax.plots import style  # Slow to import, and most calls draw nothing.

    kind = path.suffix.lower()[1:]
    with style.applied():
        atomic.write_bytes(path, style.rendered(draw(), [kind])[kind])
