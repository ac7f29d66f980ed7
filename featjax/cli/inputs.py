"""A command's files: each one's options, and a line on what was read from it."""

import collections
import itertools
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.cli import output
from featjax.files import representations, sources
from featjax.files.rows import is_number, read_rows
from featjax.labelled.names import Names, is_numbering, tidy
from featjax.labelled.values import Labelled

OF_ANY_TABLE = ("header", "separator", "encoding", "sheet")
_OPTIONS = ("kind", "names", "axis", "stimuli", "columns", "missing", *OF_ANY_TABLE)
_ANSWERS = {"yes": True, "true": True, "no": False, "false": False}


def options_of(options: Namespace, files: Sequence[str]) -> list[Json]:
    """Each file's reading options. `--kind=FILE=X` is for one file, and wins over `--kind=X`."""
    by_file: list[Json] = [{} for _ in files]
    for name in _OPTIONS:
        given = [text.rpartition("=") for text in getattr(options, name, None) or ()]
        for file, _, value in sorted(given, key=lambda parts: bool(parts[0])):
            chosen = [i for i, x in enumerate(files) if file in ("", x, sources.file_of(x))]
            if not chosen:
                raise InputError(f"--{name} names {file!r}, which is not one of the files given.")
            for i in chosen:
                by_file[i][name] = (
                    (value, bool(file)) if name == "stimuli" else _parse_option(name, value)
                )
    return by_file


def _parse_option(name: str, text: str) -> Any:
    if name == "header":
        return _ANSWERS[checks.choice("value of --header", text.lower(), _ANSWERS)]
    if name == "columns":
        return text.split(",")
    if name == "missing":
        return float(text) if is_number(text) and "," not in text else text
    if name == "axis":
        return int(text) if text.removeprefix("-").isdecimal() else text
    return False if (name, text) == ("names", "none") else text


def say(text: str) -> None:
    print(output.printable(text), file=sys.stderr)


def read(file: str, options: Json) -> list[Labelled]:
    """What the file holds, with a line that says so."""
    return _described(file, _read(file, options))


def read_by_file(folder: str, options: Json) -> dict[str, list[Labelled]]:
    """What each of a folder's files holds, with one line for them all."""
    by_file = {file: _read(file, options) for file in sources.expand(folder)}
    _described(folder, list(itertools.chain(*by_file.values())))
    return by_file


def _read(file: str, options: Json) -> list[Labelled]:
    arrays = representations.read(file, **{k: x for k, x in options.items() if k != "stimuli"})
    if "stimuli" not in options:
        return arrays
    return [_with_names(array, *options["stimuli"]) for array in arrays]


def _described(source: str, arrays: list[Labelled]) -> list[Labelled]:
    alike: dict[str, list[Labelled]] = collections.defaultdict(list)
    for array in arrays:
        alike[str(array)].append(array)
    say(f"{source}: {'; '.join(group[0].summary(len(group)) for group in alike.values())}")
    return arrays


def _with_names(source: Labelled, listing: str, even_if_named: bool) -> Labelled:
    """Names the stimuli from `listing`, which is a file with a name on each line."""
    if source.stimuli and not is_numbering(source.stimuli) and not even_if_named:
        return source
    path = sources.file_and_names(listing)[0]
    rows, _ = read_rows(path, sources.TABLE_LIMIT, spaces=False)
    if len(rows) != source.count or any(len(row.cells) > 1 for row in rows):
        raise InputError(
            f"{path} must have one name on each of {source.count:,} lines, for {source.name}, and "
            f"no header. It has {len(rows):,} lines."
        )
    return replace(source, stimuli=Names(tidy(row.cells[0]) for row in rows))


def unstack_all(arrays: list[Labelled]) -> list[Labelled]:
    """Each array or RDM by itself."""
    return [part for array in arrays for part in (array.unstacked() if array.axes else [array])]


def with_distinct_names(paths: Sequence[str], files: list[list[Labelled]]) -> list[Labelled]:
    """Repeated names are told apart by their file, and then by a number."""
    counts = collections.Counter(array.name for arrays in files for array in arrays)
    named: dict[str, Labelled] = {}
    for source, in_file in zip(paths, files, strict=True):
        path = Path(sources.file_of(source))
        for held in in_file:
            name = held.name
            if counts[name] > 1 and len(files) > 1:
                name = str(path) if name == path.stem else f"{path}:{name}"
            options = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
            name = next(option for option in options if option not in named)
            named[name] = held.renamed(name)
    return list(named.values())
