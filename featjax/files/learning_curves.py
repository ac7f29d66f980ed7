"""A file of what was recorded during learning: times, error or accuracy, and RDMs."""

import os
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files import arrays, sources, tables
from featjax.files.rows import USUAL, Layout, read_rows
from featjax.labelled.names import SUBJECT, TIME_OF_LEARNING, texts, tidy

_HEADINGS = {
    "time": TIME_OF_LEARNING,
    "subject": re.compile(rf"{SUBJECT.pattern}|(animal|learner)s?"),
    "error": re.compile(r"(?i)errors?|loss"),
    "accuracy": re.compile(r"(?i)acc(urac(y|ies))?|(p|prop(ortion)?|percent|%)[ _.]?correct"),
    "trials": re.compile(r"(?i)n|(n|num(ber)?( of)?)?[ _.]?trials|trial[ _.]?counts?"),
    "rdms": re.compile(r"(?i)rdms?"),
    "items": re.compile(r"(?i)items?|stimul(us|i)"),
}
_PAIR = re.compile(r"(.+?) +vs\.? +(.+)", re.IGNORECASE)


class Recorded(NamedTuple):
    """One file's contents.

    Attributes:
      times: increasing; (subject, time) and ending in NaN, if the subjects have their own.
      values: "error", "accuracy" and "trials" as (subject, time), and "rdms" as (subject, time,
        pair) or (subject, time, item, item); with the subjects' names if the file gives them.
      items: the names of the RDMs' items, if the file gives them.
    """

    times: np.ndarray
    values: dict[str, xr.DataArray]
    items: list[str] | None


def require_increasing(times: np.ndarray, whose: str = "The times") -> None:
    if len(backward := np.flatnonzero(np.diff(times) <= 0)):
        first, second = times[backward[0] : backward[0] + 2]
        raise InputError(f"{whose} must increase, but {second:g} follows {first:g}.")


def read_recordings(source: str | os.PathLike[str], layout: Layout = USUAL) -> Recorded:
    """A table with a row for each time and subject, or a file of arrays. Names ignore case."""
    path, wanted = sources.file_and_names(source)
    if wanted is not None:
        raise InputError(f"Give {path} whole: its variables are found by their names.")
    return _from_table(path, layout) if sources.is_table(path) else _from_arrays(path)


def _roles(path: Path, names: list[str], what: str) -> dict[str, int]:
    """Where each kind of name is, of those that are there."""
    place_of_role: dict[str, int] = {}
    matches = {
        k: [j for j, x in enumerate(names) if pattern.fullmatch(x)]
        for k, pattern in _HEADINGS.items()
    }
    # "trials" is the time, unless another name is.
    matches["time"] = [j for j in matches["time"] if j not in matches["trials"]] or matches["time"]
    matches["trials"] = [
        j for j in matches["trials"] if j not in matches["time"] and matches["accuracy"]
    ]
    for role, places in matches.items():
        if len(places) > 1:
            named = checks.listing(repr(names[j]) for j in places)
            raise InputError(f"{path} has several {what}s for the {role}: {named}. Keep one.")
        if places:
            place_of_role[role] = places[0]
    if "time" not in place_of_role:
        raise InputError(
            f"{path} needs a {what} called epoch, time or day, but has {checks.listing(names)}."
        )
    return place_of_role


def _from_arrays(path: Path) -> Recorded:
    variables = arrays.read_arrays(path, sources.array_limit())
    names = [name.rpartition(".")[2] for name in variables]
    by_role = {k: list(variables.values())[j] for k, j in _roles(path, names, "variable").items()}
    if not by_role.keys() & {"error", "accuracy", "rdms"}:
        raise InputError(
            f"{path} needs error, accuracy or rdms, but has {checks.listing(variables)}."
        )
    times = checks.array(f"The times in {path}", by_role["time"].squeeze(), missing=True)
    if times.ndim not in (1, 2):
        raise InputError(f"The times in {path} must be (time,) or (subject, time).")
    for row in np.atleast_2d(times):
        require_increasing(row[~np.isnan(row)], f"The times in {path}")
    length = times.shape[-1]
    subjects = {"subject": texts(by_role["subject"])} if "subject" in by_role else {}

    def by_subject(kind: str) -> xr.DataArray:
        x = checks.array(f"{kind} in {path}", by_role[kind].squeeze(), missing=True)
        square = x.ndim > 2 and x.shape[-1] == x.shape[-2]
        last_dims = () if kind != "rdms" else ("item", "other_item") if square else ("pair",)
        x = x[None] if x.ndim == len(last_dims) + 1 else x
        count = len(subjects.get("subject", x))
        if x.shape[: x.ndim - len(last_dims)] != (count, length):
            raise InputError(
                f"{kind} in {path} has shape {by_role[kind].shape}, but must be ([subject,] time"
                f"{', pair' * bool(last_dims)}), with {length} times."
            )
        return xr.DataArray(x, subjects, ("subject", "time", *last_dims))

    items = texts(by_role["items"]) if "items" in by_role else None
    values = {kind: by_subject(kind) for kind in by_role if kind in ("error", "accuracy", "rdms")}
    if "trials" in by_role:
        values["trials"] = xr.DataArray(by_role["trials"].squeeze())
    return Recorded(times, values, items)


def _from_table(path: Path, layout: Layout) -> Recorded:
    rows, delimiter = read_rows(path, sources.TABLE_LIMIT, layout)
    headed = [
        i for i, row in enumerate(rows[:40]) if any(map(TIME_OF_LEARNING.fullmatch, row.cells))
    ]
    start = max(headed, key=lambda i: len(rows[i].cells), default=0)
    if not (body := tables.without_footnotes(rows[start + 1 :])):
        raise InputError(f"{path} needs a header, and a row for each time.")
    header = rows[start]
    roles = _roles(path, header.cells, "column")
    width = len(header.cells)
    pairs = {j: match for j, x in enumerate(header.cells) if (match := _PAIR.fullmatch(x))}
    curves = [kind for kind in ("error", "accuracy", "trials") if kind in roles]
    used = {roles.get(role) for role in ("time", "subject", *curves)} | set(pairs)
    if not curves and not pairs:
        raise InputError(
            f"{path} needs a column called error or accuracy, or pairs such as 'oak vs pine', "
            f"but has {checks.listing(map(repr, header.cells))}."
        )
    if other := [repr(x) for j, x in enumerate(header.cells) if x and j not in used]:
        warnings.warn(
            f"Leaving out the columns of {path} that are not a time, subject, error, accuracy or "
            f"a pair such as 'oak vs pine': {checks.listing(other)}.",
            stacklevel=3,
        )
    place = tables.Place(path, header.cells, None)
    for row in body:
        if len(row.cells) > width:
            raise InputError(f"{place(row, len(row.cells) - 1)} lies past the table's last column.")
        row.cells.extend([""] * (width - len(row.cells)))

    labels = [row.cells[roles.get("subject", roles["time"])] for row in body]
    summaries = {x for x in labels if tables.SUMMARY.fullmatch(x)}
    if summaries and summaries != set(labels):
        message = f"Left out the rows of {path} called {checks.listing(sorted(summaries))}."
        warnings.warn(message, checks.Note, stacklevel=3)
        body = [row for row, x in zip(body, labels, strict=True) if x not in summaries]
    when = tables.numbers(body, [roles["time"]], delimiter, place)[:, 0]
    named = "subject" in roles
    whose = np.array(
        texts(tables.row_names(body, roles["subject"], place)) if named else [""] * len(body)
    )
    subject, subjects = pd.factorize(whose)
    rank = pd.Series(subject).groupby(subject).cumcount().to_numpy()
    times = np.full((len(subjects), rank.max() + 1), np.nan)
    times[subject, rank] = when
    for name, subject_times in zip(subjects, times, strict=True):
        require_increasing(
            subject_times[~np.isnan(subject_times)], f"The times{f' of {name}' * named} in {path}"
        )
    shape = times.shape
    coords = {"subject": list(subjects)} if named else {}
    recordings = dict[str, xr.DataArray]()
    items = None
    for kind in curves:
        recordings[kind] = xr.DataArray(np.full(shape, np.nan), coords, ("subject", "time"))
        given = tables.numbers(body, [roles[kind]], delimiter, place, True)
        recordings[kind].values[subject, rank] = given[:, 0]
    if pairs:
        ends = [[tidy(name) for name in match.groups()] for match in pairs.values()]
        checks.distinct(f"The header of {path}", [" vs ".join(sorted(x)) for x in ends])
        items = list(dict.fromkeys(name for pair in ends for name in pair))
        i, j = np.sort([[items.index(name) for name in pair] for pair in ends]).T
        values = np.full((*shape, len(items) * (len(items) - 1) // 2), np.nan)
        given = tables.numbers(body, list(pairs), delimiter, place, True)[:, i != j]
        places = (i * (2 * len(items) - i - 3) // 2 + j - 1)[i != j]
        values[subject[:, None], rank[:, None], places] = given
        recordings["rdms"] = xr.DataArray(values, coords, ("subject", "time", "pair"))
    return Recorded(times, recordings, items)
