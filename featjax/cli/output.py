"""A command's table: printed, saved and drawn. A user's text stays text in all three."""

import csv
import io
from argparse import Namespace
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from featjax.base.checks import InputError
from featjax.files import sources

TABLES, PLOTS = (".csv", ".tsv"), (".png", ".pdf", ".svg")

Rows = Sequence[Sequence[Any]]


def destinations(
    options: Namespace, inputs: Sequence[str], **endings: Collection[str]
) -> dict[str, Path]:
    """By flag, the files that the user named for these options. `Outputs` checks the rest."""
    found = {}
    for option, allowed in endings.items():
        if (given := getattr(options, option)) is None:
            continue
        flag, path = f"--{option}", Path(given).expanduser()
        if path.suffix.lower() not in allowed:
            raise InputError(f"{flag} must end in {' or '.join(allowed)}, but is {given!r}.")
        refuse_inputs(flag, [path], inputs)
        found[flag] = path
    return found


def refuse_inputs(flag: str, paths: Sequence[Path], inputs: Sequence[str]) -> None:
    """An input may be the result of an earlier command, which could otherwise be replaced."""
    for path in filter(Path.exists, paths):
        if any(path.samefile(sources.opened(each)[0]) for each in inputs):
            raise InputError(
                f"{flag} would write over {path}, which is an input. Choose another name."
            )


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


def table_file(path: Path, rows: Rows) -> bytes:
    """The content for this path, whose ending gives the form."""

    def inert(cell: Any) -> Any:  # A spreadsheet would run these as formulas.
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    writer.writerows([inert(cell) for cell in row] for row in rows)
    return text.getvalue().encode()


def dataset_file(data: Any) -> bytes:
    return bytes(data.to_netcdf(engine="h5netcdf"))


def plot_file(path: Path, draw: Callable[[], Any]) -> bytes:
    from featjax.plots import style  # Slow to import, and most calls draw nothing.

    kind = path.suffix.lower()[1:]
    with style.applied():
        return style.rendered(draw(), [kind])[kind]
