"""A command's files: each one's options, and a line on what was read from it."""

import collections
import dataclasses
import itertools
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.cli import output
from featjax.files import representations, sources
from featjax.files.labelled import Labelled

_OPTIONS = ("kind", "names", "axis", "header", "separator", "encoding")
_ANSWERS = {"yes": True, "true": True, "no": False, "false": False}


def options_of(options: Namespace, files: Sequence[str]) -> list[dict[str, Any]]:
    """For each file. `--kind=X` is for all of them, and `--kind=FILE=X` for one, which wins."""
    found: list[dict[str, Any]] = [{} for _ in files]
    for name in _OPTIONS:
        given = [text.rpartition("=") for text in getattr(options, name, None) or ()]
        for file, _, value in sorted(given, key=lambda parts: bool(parts[0])):
            chosen = [i for i, x in enumerate(files) if file in ("", x, str(sources.opened(x)[0]))]
            if not chosen:
                raise InputError(f"--{name} names {file!r}, which is not one of the files given.")
            for i in chosen:
                found[i][name] = _parsed(name, value)
    if getattr(options, "rdms", None) is not None:
        found = [{"kind": "distances" if options.rdms else "activations"} | own for own in found]
    return found


def _parsed(name: str, text: str) -> Any:
    if name == "header":
        return _ANSWERS[checks.choice("value of --header", text.lower(), _ANSWERS)]
    if name == "axis":
        return int(text) if text.removeprefix("-").isdecimal() else text
    return False if (name, text) == ("names", "none") else text


def say(text: str) -> None:
    print(output.printable(text), file=sys.stderr)


def read(file: str, options: dict[str, Any], whole: bool = False) -> list[Labelled]:
    """Each array or RDM of the file, by itself unless stacks are to stay `whole`."""
    found = representations.read(file, **options)
    alike: dict[str, list[Labelled]] = collections.defaultdict(list)
    for each in found:
        alike[str(each)].append(each)
    say(f"{file}: {'; '.join(group[0].summary(len(group)) for group in alike.values())}")
    return found if whole else unstacked(found)


def unstacked(found: list[Labelled]) -> list[Labelled]:
    return [
        dataclasses.replace(each, name=each.title(index), values=each.values[index], axes={})
        for each in found
        for index in itertools.product(*map(range, each.shape))
    ]


def distinctly_named(paths: Sequence[str], files: list[list[Labelled]]) -> list[Labelled]:
    """Repeated names are told apart by their file, and then by a number."""
    counts = collections.Counter(each.name for found in files for each in found)
    named: dict[str, Labelled] = {}
    for source, found in zip(paths, files, strict=True):
        path = sources.opened(source)[0]
        for each in found:
            name = each.name
            if counts[name] > 1 and len(files) > 1:
                name = str(path) if name == path.stem else f"{path}:{name}"
            options = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
            name = next(option for option in options if option not in named)
            named[name] = dataclasses.replace(each, name=name)
    return list(named.values())
