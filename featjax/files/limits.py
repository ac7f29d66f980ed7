"""How large a user's file may be, and opening one."""

import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from featjax.base import machine
from featjax.base.checks import InputError


class Limit(NamedTuple):
    """The most rows, columns and values in a matrix."""

    rows: int
    columns: int
    values: int

    def check(self, path: Path, rows: int, columns: int) -> None:
        if rows > self.rows or columns > self.columns or rows * columns > self.values:
            raise InputError(
                f"{path} is too large, with at least {rows:,} rows and {columns:,} columns. The "
                f"limit is {self.rows:,} rows, {self.columns:,} columns and {self.values:,} values."
            )

    def check_shape(self, path: Path, shape: tuple[int, ...]) -> None:
        if math.prod(shape) > self.values:
            self.check(path, shape[0], math.prod(shape[1:]))

    def check_bytes(self, path: Path, size: int) -> None:
        """Refuses, unread, what is longer than the largest matrix written out in full."""
        if size > 25 * self.values:
            raise InputError(
                f"{path} is too large, at {machine.size_text(size)}. "
                f"The limit is {machine.size_text(25 * self.values)}."
            )


def split_names(
    source: str | os.PathLike[str], endings: Collection[str]
) -> tuple[str | os.PathLike[str], str | None]:
    """The file in `FILE` or `FILE:NAMES`, and the names."""
    if isinstance(source, str | os.PathLike) and not Path(source).expanduser().exists():
        text = os.fspath(source)
        for place in (i for i, letter in enumerate(text) if letter == ":"):
            if text[:place].lower().endswith(tuple(endings)):
                return text[:place], text[place + 1 :]
    return source, None


def readable(path: str | os.PathLike[str], endings: Collection[str], limit: Limit) -> Path:
    """Refuses a path unless it is a file of a known kind that can be read."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The source must be a file's path, not {type(path).__name__}.")
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(
            f"{file} is a folder." if file.is_dir() else f"There is no file at {file}."
        )
    if file.suffix.lower() not in endings:
        raise InputError(f"{file} has an unknown ending. Save it as one of: {', '.join(endings)}.")
    if not os.access(file, os.R_OK):
        raise InputError(f"{file} cannot be read: permission denied.")
    limit.check_bytes(file, file.stat().st_size)
    return file
