"""Stimuli's names and other descriptors, from the lists beside an array: in a file, or in one of
rsatoolbox's objects."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from featjax.base import checks
from featjax.labelled import pairs
from featjax.labelled.names import STIMULUS, SUBJECT, Names, is_scan, texts
from featjax.labelled.values import ROWS, Labelled

Variables = Mapping[str, np.ndarray]
STIMULUS_NAMES = re.compile(
    r"(?i)(^|\.)(stimul(us|i)|items?|cond(ition)?s?|(stim(ulus|uli)?|item|image)_?(name|id)s?)$"
)
_UNIT_NAMES = re.compile(r"(?i)unit|channel|voxel|feature|neuron|sensor|propert|^(sub|rater|layer)")
_GROUPS = ("rdm", "pattern", "obs", "time")


def unwrapped(value: Any) -> Any:
    """rsatoolbox's `RDMs`, `Dataset` or fixed model as a `Labelled`, and anything else as it is."""
    inner = getattr(value, "rdm_obj", value)
    groups = {x: getattr(inner, f"{x}_descriptors", None) for x in _GROUPS}
    if not any(isinstance(lists, dict) for lists in groups.values()):
        return value
    variables = {
        f"{group}_descriptors.{key}": np.asarray(x)
        for group, lists in groups.items()
        for key, x in (lists or {}).items()
    }
    variables |= {
        x: getattr(inner, x) for x in ("dissimilarities", "measurements") if hasattr(inner, x)
    }
    name = str(getattr(value, "name", "values"))
    return from_rsatoolbox(name, name, variables, None) or value


def from_rsatoolbox(
    name: str, where: object, variables: Variables, names: str | bool | None
) -> Labelled | None:
    """Reads rsatoolbox's RDMs or measurements, from variables that are named as in its files."""
    if "dissimilarities" in variables:  # Always RDMs x pairs.
        x = pairs.condensed_stack(
            name, np.atleast_2d(variables["dissimilarities"]), -1, "distances"
        )
        x = np.atleast_2d(x)
        lists = {
            k: values.ravel().tolist()
            for k, values in _group(variables, "rdm").items()
            if values.size == len(x)
        }
        lists.pop("index", None)
        if lists:
            labelled = Labelled(name, "distances", x, None, {name: _titles(lists)}, {name: lists})
        elif len(x) > 1:
            labelled = Labelled(name, "distances", x, None, {name: range(1, len(x) + 1)})
        else:
            labelled = Labelled(name, "distances", x[0])
    elif "measurements" in variables:
        x = variables["measurements"]
        labelled = Labelled(name, "activations", checks.patterns(f"'measurements' in {where}", x))
        if x.ndim == 3:
            times = _group(variables, "time").get("time", np.arange(x.shape[2])).tolist()
            labelled = Labelled(name, "activations", np.moveaxis(x, 2, 0), None, {"time": times})
    else:
        return None
    return with_descriptors(
        where, labelled, _group(variables, "pattern") | _group(variables, "obs"), names, True
    )


def _group(variables: Variables, of: str) -> dict[str, np.ndarray]:
    prefix = f"{of}_descriptors."
    return {key.removeprefix(prefix): x for key, x in variables.items() if key.startswith(prefix)}


def _titles(lists: Mapping[str, list[object]]) -> list[str]:
    """Each RDM's `name` if there is one, or else all its descriptors."""
    if "name" in lists:
        return texts(lists["name"])
    rows = zip(*map(texts, lists.values()), strict=True)
    return [", ".join(f"{key} {x}" for key, x in zip(lists, row, strict=True)) for row in rows]


def groupings(lists: Variables) -> dict[str, np.ndarray]:
    """The lists whose names say that they give each trial's stimulus, run or subject."""
    ends = {key: key.rpartition(".")[2] for key in lists}
    roles = STIMULUS.fullmatch, SUBJECT.fullmatch, is_scan
    return {key: x for key, x in lists.items() if any(role(ends[key]) for role in roles)}


def with_descriptors(
    path: object,
    source: Labelled,
    lists: Variables,
    names: str | bool | None,
    rsatoolbox: bool = False,
) -> Labelled:
    """Adds the stimuli's names, and the lists that say which trials belong together."""
    rows = {
        key.rpartition(".")[2]: texts(x)
        for key, x in groupings(lists).items()
        if x.size == source.count == max(x.shape, default=0) and names is not False
    }
    stimuli = _stimulus_names(path, lists, source.count, names, rsatoolbox)
    return dataclasses.replace(
        source, stimuli=stimuli, descriptors={**source.descriptors, ROWS: rows}
    )


def _stimulus_names(
    path: object,
    variables: Variables,
    count: int | None,
    names: str | bool | None,
    described: bool = False,
) -> Names | None:
    """Lists without repeats that are called so or hold text; or, if `described`, numbers."""
    if names is False:
        return None
    fitting = {k: x for k, x in variables.items() if x.size == count == max(x.shape, default=0)}
    lists = {key: texts(values) for key, values in fitting.items()}
    if names is not None:
        return Names(lists[checks.choice(f"list of {count} names in {path}:", names, lists)])
    distinct = [key for key in lists if len(set(lists[key])) == count]
    called = [key for key in lists if STIMULUS_NAMES.search(key)]
    text = [
        key for key in distinct if fitting[key].dtype.kind == "U" and not _UNIT_NAMES.search(key)
    ]
    repeated = [key for key in called if fitting[key].dtype.kind == "U"]
    numbers = [key for key in distinct if described and key != "index"]
    chosen = [*(key for key in called if key in distinct), *text] or numbers or repeated
    if not chosen and described and "index" in distinct:  # It follows a reordering or a subset.
        chosen = ["index"]
    ways = {key: lists[key] for key in chosen}
    return Names(lists[chosen[0]], ways) if chosen else None
