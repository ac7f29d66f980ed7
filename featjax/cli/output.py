"""A command's table: printed, saved and drawn. A user's text stays text in all three."""

from argparse import Namespace
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from featjax.base.checks import InputError
from featjax.files import sources

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLES = ".csv", ".tsv"
PLOTS = ".png", ".pdf", ".svg"


def destinations(
    options: Namespace, inputs: Sequence[str], **endings: Collection[str]
) -> dict[str, Path]:
    """The output files that the user named, by flag. `Outputs` checks the rest."""
    paths_by_flag = {}
    for option, allowed in endings.items():
        if (given := getattr(options, option)) is None:
            continue
        flag = f"--{option}"
        path = Path(given).expanduser()
        if path.suffix.lower() not in allowed:
            raise InputError(f"{flag} must end in {' or '.join(allowed)}, but is {given!r}.")
        refuse_inputs(flag, [path], inputs)
        paths_by_flag[flag] = path
    return paths_by_flag


def refuse_inputs(flag: str, paths: Sequence[Path], inputs: Sequence[str]) -> None:
    """An input may be the result of an earlier command, which could otherwise be replaced."""
    for path in filter(Path.exists, paths):
        files = (Path(sources.file_of(source)).expanduser() for source in inputs)
        if any(file.exists() and path.samefile(file) for file in files):
            raise InputError(
                f"{flag} would write over {path}, which is an input. Choose another name."
            )


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def show(table: pd.DataFrame, names: int) -> None:
    """The first `names` columns are set to the left, and the others to the right."""
    texts = table.map(lambda x: f"{x:z.4f}" if isinstance(x, float) else printable(str(x)))
    texts = texts.rename(columns=lambda heading: printable(str(heading)))
    widths = [max(map(len, [name, *column])) for name, column in texts.items()]
    for j in range(names):
        texts.isetitem(j, texts.iloc[:, j].str.ljust(widths[j]))
    header = [x.ljust(widths[j]) if j < names else f" {x}" for j, x in enumerate(texts)]
    print(texts.to_string(index=False, header=header))


def cell_text(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def table_file(path: Path, table: pd.DataFrame) -> bytes:
    """The content for this path, whose ending gives the form."""

    def inert(cell: object) -> object:  # A spreadsheet would run these as formulas.
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    safe = table.map(inert).rename(columns=inert)
    return safe.to_csv(sep=separator, index=False, na_rep="nan", lineterminator="\r\n").encode()


def dataset_file(data: xr.Dataset | xr.DataTree) -> bytes:
    return bytes(data.to_netcdf(engine="h5netcdf"))


def plot_file(path: Path, draw: Callable[[], "Figure"]) -> bytes:
    from featjax.plots import style  # Slow to import, and most calls draw nothing.

    kind = path.suffix.lower()[1:]
    with style.house_style():
        return style.render(draw(), [kind])[kind]
