"""Finds the activations or RDMs in a user's file."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import squareform

from featjax import checks
from featjax.analysis.rdms import condensed, stimuli_in
from featjax.checks import InputError
from featjax.files import arrays
from featjax.files.tables import read_table
from featjax.representations import sources

_RDM_NAME = re.compile(r"(?i)(^|\.)(rdms?|dissimilarit(y|ies))(\{\d+\})?$")
_STIMULUS_NAMES = re.compile(
    r"(?i)(^|\.)(stimul(us|i)|items?|cond(ition)?s?|(stim(ulus)?|item|image)_?(name|id)s?)$"
)
_DESCRIPTORS = ("pattern_descriptors.", "obs_descriptors.")

Variables = Mapping[str, np.ndarray]


class Representation(NamedTuple):
    """One set of activations, or one RDM.

    Attributes:
      name: from the file.
      values: (stimulus, unit); or a condensed RDM, in which NaN marks a missing entry.
      stimuli: their names, if the file gives them.
      is_rdm: which of the two it is.
    """

    name: str
    values: np.ndarray
    stimuli: list[str] | None
    is_rdm: bool


def read_representations(
    source: str | os.PathLike[str], *, rdms: bool | None = None
) -> list[Representation]:
    """The activations or RDMs in a file: one, or each of a struct array or a stack.

    Args:
      source: .npy, .npz, .mat, rsatoolbox's .h5, or a table as for `datasets.read_task`. If it
        holds several variables, add `:NAME`, `:NAME,NAME` or `:*`.
      rdms: whether it holds RDMs. By default, that is so for a variable named as one, and for a
        symmetric or triangular matrix with zeros on its diagonal.
    """
    path, wanted = sources.opened(source)
    if sources.is_table(path):
        if wanted is not None:
            raise InputError(f"{path} is a single table, so it has no variable {wanted!r}.")
        return list(_from_table(path, rdms))
    variables = arrays.read_arrays(path, sources.array_limit())
    groups = _candidates(variables, bool(rdms))
    if not groups:
        holds = checks.listing(map(repr, variables)) or "nothing"
        raise InputError(f"{path} holds no array of activations or RDM, only {holds}.")
    if wanted is None and len(groups) > 1:
        raise InputError(
            f"{path} holds several arrays: {checks.listing(groups, 12)}. Choose as in "
            f"{path}:{next(iter(groups))}, or take them all with '{path}:*'."
        )
    found = []
    for group in groups if wanted is None else sources.chosen(path, wanted, groups, "variable"):
        for key in groups[group]:
            name = _title(variables, key) or (
                key if wanted or len(groups[group]) > 1 else path.stem
            )
            where = str(path) if path.suffix.lower() == ".npy" else f"{key!r} in {path}"
            parts = list(
                _from_array(where, name, variables[key], _is_rdm(where, key, variables[key], rdms))
            )
            titles = _stack_titles(variables, len(parts)) if key == "dissimilarities" else None
            for i, part in enumerate(parts):
                stimuli = _stimulus_names(variables, count_stimuli(part))
                found.append(
                    part._replace(name=titles[i] if titles else part.name, stimuli=stimuli)
                )
    return found


def count_stimuli(each: Representation) -> int:
    return stimuli_in(len(each.values)) or 0 if each.is_rdm else len(each.values)


def aligned(all_of: Sequence[Representation]) -> list[Representation]:
    """In one order of stimuli: by name where two give names, and otherwise by position."""
    named = [each for each in all_of if each.stimuli]
    worded = [each for each in named if not sources.is_numbering(each.stimuli or ())]
    first, result = [*worded, *named, *all_of][0], []
    for each in all_of:
        order = sources.matching_order(each.name, each.stimuli, first.name, first.stimuli)
        if count_stimuli(each) != count_stimuli(first):
            raise InputError(
                f"{first.name} has {count_stimuli(first):,} stimuli and {each.name} has "
                f"{count_stimuli(each):,}. They must be the same stimuli, one a row."
            )
        if order is not None and len(named) < len(all_of):
            raise InputError(
                f"{first.name} and {each.name} name their stimuli in different orders, and "
                "another file names none, so its order is unknown. Save them in one order."
            )
        values = each.values
        if order is not None and each.is_rdm:
            values = squareform(squareform(values)[np.ix_(order, order)], checks=False)
        elif order is not None:
            values = values[order]
        result.append(each._replace(values=values, stimuli=first.stimuli))
    return result


def _from_table(path: Path, rdms: bool | None) -> Iterator[Representation]:
    values, *names = read_table(path, sources.TABLE_LIMIT, missing=True)
    rows, columns = (each and list(map(sources.tidy, each)) for each in names)
    square = len(values) == values.shape[1]
    if square and rows and columns and sorted(rows) == sorted(columns) and rows != columns:
        values = values[:, sources.matching_order("its header", columns, str(path), rows)]
    if not _is_rdm(str(path), "", values, rdms):
        if np.isnan(values).any():
            i, j = np.argwhere(np.isnan(values))[0]
            raise InputError(
                f"{path} has no value for stimulus {rows[i] if rows else i + 1!r}, unit "
                f"{columns[j] if columns else j + 1!r}. Drop or fill it. For an RDM, use --rdms."
            )
        yield Representation(path.stem, values, rows, is_rdm=False)
    elif square:
        if columns and (rows is None or sources.is_numbering(rows)):
            rows = columns
        yield Representation(path.stem, condensed(str(path), values), rows, is_rdm=True)
    else:
        parts = list(_from_array(str(path), path.stem, values, is_rdm=True))
        titles = rows if len(parts) == len(values) else columns
        for i, part in enumerate(parts):
            yield part._replace(name=titles[i]) if titles and len(parts) > 1 else part


def _candidates(variables: Variables, rdms: bool) -> dict[str, list[str]]:
    """What may be a representation. The same field of a struct array counts as one."""
    for own in ("dissimilarities", "measurements"):
        if own in variables and any(name.startswith(_DESCRIPTORS) for name in variables):
            return {own: [own]}
    numeric = {name: x for name, x in variables.items() if x.dtype.kind in "biuf" and x.size > 1}

    def plausible(name: str, x: np.ndarray) -> bool:
        if x.size > max(x.shape) or _RDM_NAME.search(name):
            return True
        # A vector may be labels or a colour, which has as many entries as the smallest RDM.
        return rdms and x.size > 3 and stimuli_in(x.size) is not None

    likely = [name for name, x in numeric.items() if plausible(name, x)] or list(numeric)
    groups: dict[str, list[str]] = {}
    for name in likely:
        groups.setdefault(arrays.ELEMENT.sub("", name), []).append(name)
    return groups


def _is_rdm(where: str, name: str, values: np.ndarray, rdms: bool | None) -> bool:
    declared = bool(_RDM_NAME.search(name)) if rdms is None else rdms
    if rdms is False or values.ndim != 2 or not 2 < len(values) == values.shape[1]:
        return declared
    x = np.nan_to_num(values.astype(np.float64))
    rounding = 1e-5 * np.abs(x).max()
    mirrored = any(np.abs(part).max() < rounding for part in (x - x.T, np.tril(x), np.triu(x)))
    hollow = np.abs(np.diag(x)).max() < rounding
    if mirrored and not hollow and (np.diag(x) >= x.max(axis=1)).all() and np.triu(x, 1).any():
        warnings.warn(
            f"{where} looks like a matrix of similarities, but is read as "
            f"{'an RDM' if declared else 'activations'}. For an RDM, save 1 − similarity.",
            stacklevel=2,
        )
    return bool(declared or (mirrored and hollow))


def _from_array(where: str, name: str, x: np.ndarray, is_rdm: bool) -> Iterator[Representation]:
    if not is_rdm:
        yield Representation(name, checks.patterns(where, x), None, is_rdm=False)
        return
    x = x.squeeze()
    if x.ndim == 1 or (x.ndim == 2 and len(x) == x.shape[1]):
        stack = x[None]
    elif x.ndim == 3 and x.shape[1] == x.shape[2] and np.allclose(x[0], x[0].T, 1e-4, 0, True):
        stack = x
    elif x.ndim == 3:  # As MATLAB stacks them.
        stack = np.moveaxis(x, -1, 0) if x.shape[0] == x.shape[1] else x
    else:
        stack = x.T if x.ndim == 2 and len(x) > x.shape[1] and stimuli_in(len(x)) else x
    if stack.ndim not in (2, 3) or (stack.ndim == 2 and stimuli_in(stack.shape[1]) is None):
        raise InputError(
            f"{where} has shape {x.shape}, which is neither a square RDM nor the n(n − 1)/2 "
            "entries of a condensed one. If it holds activations, leave out --rdms."
        )
    for number, each in enumerate(stack, start=1):
        own = name if len(stack) == 1 else f"{name} {number}"
        yield Representation(own, condensed(where, each), None, is_rdm=True)


def _title(variables: Variables, key: str) -> str | None:
    """A struct's own `name` field."""
    field = variables.get(f"{key.rpartition('.')[0]}.name")
    return str(field.item()) if field is not None and field.size == 1 else None


def _stack_titles(variables: Variables, count: int) -> list[str] | None:
    """From rsatoolbox's descriptors: `name` if there is one, or else all of them."""
    descriptors = {
        key.removeprefix("rdm_descriptors."): sources.texts(values)
        for key, values in variables.items()
        if key.startswith("rdm_descriptors.")
        and values.size == count
        and key != "rdm_descriptors.index"
    }
    if "name" in descriptors or not descriptors:
        return descriptors.get("name")
    return [", ".join(f"{key} {own[i]}" for key, own in descriptors.items()) for i in range(count)]


def _stimulus_names(variables: Variables, count: int) -> list[str] | None:
    """A list with a different name for each stimulus: one called so, or else the only text one."""
    lists = {
        key: names
        for key, values in variables.items()
        if values.size == count == max(values.shape, default=0)
        and not key.startswith(("rdm_descriptors.", "channel_descriptors."))
        and len(set(names := sources.texts(values))) == count
    }
    called = [key for key in lists if _STIMULUS_NAMES.search(key)]
    text = [key for key in lists if variables[key].dtype.kind == "U"]
    described = [
        key for key in lists if key.startswith(_DESCRIPTORS) and not key.endswith(".index")
    ]
    return next((lists[keys[0]] for keys in (called, text, described) if len(keys) == 1), None)
