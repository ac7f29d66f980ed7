"""Finds the activations or RDMs in a user's file."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files import arrays, probe_folders, rsatoolbox, sources
from featjax.files.arrays import Variables
from featjax.files.rows import Layout
from featjax.files.tables import read_table
from featjax.labelled import conversion
from featjax.labelled.descriptors import STIMULUS_NAMES, groupings, with_descriptors
from featjax.labelled.kinds import KINDS, OF_A_FILE, kind_of
from featjax.labelled.names import tidy
from featjax.labelled.pairs import stimuli_in
from featjax.labelled.values import Labelled

# As people, the MATLAB RSA toolbox, Net2Brain and Meadows name their variables.
_DISTANCES = re.compile(r"(?i)(^|\.)(rdms?|dissimilarit(y|ies)|rdmutv(_.+)?)(\{\d+\})?$")
_SIMILARITIES = re.compile(r"(?i)(^|\.)(rsms?|similarit(y|ies))(\{\d+\})?$")


def read(
    source: str | os.PathLike[str],
    kind: str | None = None,
    *,
    names: str | bool | None = None,
    axis: int | None = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    columns: Sequence[str] | None = None,
    missing: float | None = None,
) -> list[Labelled]:
    """What a file holds: a `Labelled` for each chosen variable, or element of a struct array.

    A file whose meaning is plain needs no options. Any other is refused with the one that it needs.

    Args:
      source: .npy, .npz, .mat, rsatoolbox's .h5, or a table as for `datasets.read_task`. If it
        holds several variables, add `:NAME`, `:NAME,NAME` or `:*`. A folder, or a pattern such as
        `raters/*.csv`, stands for its files. A probe's folder gives each layer under the model's
        name, with the axes `state` and `layer`, and `evaluate` joins those again.
      kind: "activations", "distances" or "similarities".
      names: the column, variable or descriptor that names the stimuli; False for none.
      axis: that of the stimuli, or of condensed RDMs' pairs.
      header, separator, encoding, sheet, columns, missing: of a table, as for `read_task`.
    """
    kind = None if kind is None else checks.choice("kind", kind, KINDS)
    axis = None if axis is None else checks.integer("axis", axis, -32, 32)
    layout = Layout(names, header, separator, encoding, sheet, columns, missing)
    if probe_folders.is_probe(path := checks.path("source", source)):
        return read_probe(path, probe_folders.STATES)
    files = sources.expand(str(path))
    return [array for file in files for array in _read_file(file, kind, axis, layout)]


def read_probe(probe: Path, states: Sequence[str]) -> list[Labelled]:
    name = probe_folders.model_name(probe)
    layers = [
        Labelled(
            name, x.kind, x.values[None, None], x.stimuli, {"state": [state], "layer": [layer]}
        )
        for state in states
        for layer, file in probe_folders.layers(probe / state).items()
        for x in _read_file(f"{file}:activations", "activations", 0, Layout())
    ]
    if not layers:
        raise InputError(f"The probe in {probe} has saved no layers yet. Run it again.")
    return layers


def _read_file(source: str, kind: str | None, axis: int | None, layout: Layout) -> list[Labelled]:
    path, wanted = sources.file_and_names(source)
    names = layout.names
    if sources.is_table(path):
        if wanted is not None:
            raise InputError(f"{path} is a single table, so it has no variable {wanted!r}.")
        return [_from_table(path, kind, axis, layout)]
    variables = arrays.read_arrays(path, sources.array_limit())
    if wanted in (None, "*", *rsatoolbox.VARIABLES) and (
        toolbox_rdms := rsatoolbox.read(path, variables, names)
    ):
        return [conversion.as_labelled(toolbox_rdms.name, toolbox_rdms, declared=kind)]
    groups = _candidates(variables, kind not in (None, "activations"), wanted)
    if not groups:
        holds = checks.listing(map(repr, variables)) or "nothing"
        raise InputError(f"{path} holds no array of activations or RDM, only {holds}.")
    if wanted is None and len(groups) > 1:
        raise InputError(
            f"{path} holds several arrays: {checks.listing(groups, 12)}. Choose as in "
            f"{path}:{next(iter(groups))}, or take them all with '{path}:*'."
        )
    labelled = []
    for group in (
        groups if wanted is None else sources.matching_names(path, wanted, groups, "variable")
    ):
        for key in groups[group]:
            name = _title(variables, key) or (
                key if wanted or len(groups[group]) > 1 else path.stem
            )
            labelled.append(_from_variable(path, variables, key, kind, axis, names).renamed(name))
    return labelled


def _from_table(path: Path, kind: str | None, axis: int | None, layout: Layout) -> Labelled:
    values, *names = read_table(path, sources.TABLE_LIMIT, True, layout)
    rows, columns = (candidate and list(map(tidy, candidate)) for candidate in names)
    labelled = conversion.from_table(
        str(path), values, rows, columns, axis, declared=kind, option=OF_A_FILE
    )
    if not labelled.is_rdm and np.isnan(values).any():
        i, j = np.argwhere(np.isnan(values))[0]
        raise InputError(
            f"{path} has no value for stimulus {rows[i] if rows else int(i + 1)!r}, unit "
            f"{columns[j] if columns else int(j + 1)!r}. Drop it, or give the number that it "
            "stands for with missing=, or --missing. For an RDM, use --kind=distances."
        )
    return _require_all_pairs(labelled).renamed(path.stem)


def _from_variable(
    path: Path,
    variables: Variables,
    key: str,
    kind: str | None,
    axis: int | None,
    names: str | bool | None,
) -> Labelled:
    where = str(path) if path.suffix.lower() == ".npy" else f"{key!r} in {path}"
    x = variables[key]
    named = "distances" if _DISTANCES.search(key) else _SIMILARITIES.search(key) and "similarities"
    kind = kind_of(where, x, declared=kind, stated=named, option=OF_A_FILE)
    lists = {name: values for name, values in variables.items() if name != key}
    if (names_key := f"stimuli{key.removeprefix('rdmutv')}") in lists and key.startswith("rdmutv"):
        lists = {"stimuli": lists[names_key]}  # Meadows keeps a list for each participant.
    elif siblings := {
        k: v
        for k, v in lists.items()
        if k.rpartition(".")[0] == key.rpartition(".")[0] and STIMULUS_NAMES.search(k)
    }:
        lists = siblings | groupings(lists) if names is None else lists
    if axis is None and names is not False:
        axis = _named_axis(lists, x.shape, kind, names)
    labelled = _require_all_pairs(
        conversion.from_array(where, checks.numbers(where, x), kind, axis)
    )
    if not labelled.is_rdm:
        checks.patterns(where, labelled.values.reshape(-1, labelled.values.shape[-1]))
    return with_descriptors(path, _with_times(labelled, variables), lists, names)


def _with_times(source: Labelled, variables: Variables) -> Labelled:
    """A list called time or times labels the one axis that is as long."""
    lists = [
        x for k, x in variables.items() if re.fullmatch(r"(?i)times?", k) and x.dtype.kind in "iuf"
    ]
    fitting = [
        (axis, x) for x in lists for axis, labels in source.axes.items() if x.size == len(labels)
    ]
    if len(fitting) != 1 or len(np.unique(times := fitting[0][1])) < times.size:
        return source
    axes = dict(
        ("time", times.ravel().tolist()) if x[0] == fitting[0][0] else x
        for x in source.axes.items()
    )
    return dataclasses.replace(source, axes=axes)


def _require_all_pairs(source: Labelled) -> Labelled:
    if source.count is None:
        raise InputError(
            f"{source.name} has {source.values.shape[-1]:,} entries, which is neither a square RDM "
            "nor the n(n − 1)/2 entries of a condensed one. Or use --kind=activations."
        )
    return source


def _named_axis(
    lists: Variables, shape: tuple[int, ...], kind: str, names: str | bool | None
) -> int | None:
    """The only axis that a list of the stimuli's names fits, if there is one."""
    chosen = (
        x.size
        for k, x in lists.items()
        if (k == names if names else STIMULUS_NAMES.search(k) and x.dtype.kind == "U")
    )
    sizes = {n if kind == "activations" else n * (n - 1) // 2 for n in chosen}
    fitting = [axis for axis, size in enumerate(shape) if size in sizes]
    if len(fitting) != 1 or (kind != "activations" and len(set(shape)) < len(shape)):
        return None
    return fitting[0] if shape[0] > 1 or len(shape) > 2 else None


def _candidates(variables: Variables, rdms: bool, wanted: str | None) -> dict[str, list[str]]:
    """What may be a representation. The same field of a struct array counts as one."""
    numeric = {name: x for name, x in variables.items() if x.dtype.kind in "biuf" and x.size > 1}

    def plausible(name: str, x: np.ndarray) -> bool:
        if x.size > max(x.shape) or _DISTANCES.search(name) or _SIMILARITIES.search(name):
            return True
        # A vector may be labels or a colour, which has as many entries as the smallest RDM.
        condensed = rdms and x.size > 3 and stimuli_in(x.size) is not None
        return condensed or name in (wanted or "").split(",")

    likely = [name for name, x in numeric.items() if plausible(name, x)] or list(numeric)
    groups: dict[str, list[str]] = {}
    for name in likely:
        groups.setdefault(arrays.ELEMENT.sub("", name), []).append(name)
    return groups


def _title(variables: Variables, key: str) -> str | None:
    """A struct's own `name` field."""
    field = variables.get(f"{key.rpartition('.')[0]}.name")
    return str(field.item()) if field is not None and field.size == 1 else None
