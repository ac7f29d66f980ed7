"""Naming a file of activations or labels, or a part of one."""

import fnmatch
import glob
import os
import re
from collections.abc import Collection
from pathlib import Path

from featjax.base import checks, machine
from featjax.base.checks import InputError
from featjax.files import arrays, rows
from featjax.files.limits import Limit, readable, split_names
from featjax.labelled.names import natural

TABLE_LIMIT = Limit(rows=10_000_000, columns=10_000_000, values=50_000_000)
_ENDINGS = (*arrays.ALL_ENDINGS, *rows.ENDINGS)
# Any other file in a folder is read or refused, so that no subject is left out in silence.
_BESIDE_DATA = re.compile(
    r"(?i)[.~].*|(readme|licen[cs]e)(\..*)?|thumbs\.db|desktop\.ini|.*\.(json|ya?ml|md|log|html|png|pdf|svg)"
)


def array_limit() -> Limit:
    return Limit(10**9, 10**9, machine.free_memory() // 8)


def file_and_names(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file in `FILE` or `FILE:NAMES`, and the names."""
    source, wanted = split_names(source, _ENDINGS)
    table = str(source).lower().endswith(rows.ENDINGS)
    return readable(source, _ENDINGS, TABLE_LIMIT if table else array_limit()), wanted


def file_of(source: str) -> str:
    """The file, folder or pattern in `FILE:NAMES`."""
    return str(Path(split_names(source, _ENDINGS)[0]))


def is_table(path: Path) -> bool:
    return path.suffix.lower() in rows.ENDINGS


def matching_names(path: Path, wanted: str, names: Collection[str], what: str) -> list[str]:
    """The names that `wanted` lists, with commas between them and * for any text."""
    matched = []
    for pattern in [wanted] if wanted in names else wanted.split(","):
        matches = [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            held = checks.listing(map(repr, names), 12)
            raise InputError(f"{path} has no {what} {pattern!r}. It has {held}.")
        matched += matches
    return list(dict.fromkeys(matched))


def expand(source: str) -> list[str]:
    """The files of a folder, or those that match a pattern, with 2 before 10; or else `source`."""
    path = Path(source).expanduser()
    if path.is_dir():
        files = [
            str(x) for x in path.iterdir() if x.is_file() and not _BESIDE_DATA.fullmatch(x.name)
        ]
    elif path.exists() or not any(
        mark in path.name.partition(":")[0] + str(path.parent) for mark in "*?["
    ):
        return [source]
    else:
        pattern, colon, variable = path.name.partition(":")
        files = [match + colon + variable for match in glob.glob(str(path.with_name(pattern)))]  # noqa: PTH207
    if not files:
        raise InputError(f"There is no file in {source}.")
    return sorted(files, key=natural)
