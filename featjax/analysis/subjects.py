"""Which subject, scan, region or model each RDM is of, by its axes, descriptors and name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr

from featjax.analysis import similarity
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.labelled.axes import WithAxes
from featjax.labelled.conversion import as_labelled
from featjax.labelled.descriptors import unwrapped
from featjax.labelled.names import REGION, SUBJECT, TIME, is_scan
from featjax.labelled.values import Labelled

# As the MATLAB RSA toolbox names an RDM. Averaging over subjects or scans drops that part.
_TOOLBOX = re.compile(
    r"(?P<region>[^|]*?) *(?=\|)(\| *(?!Session:)(?P<subject>[^| ][^|]*?) *)?"
    r"(\| *Session: *(?P<scan>\w+))? *"
)
# As BIDS and most people name them.
_SUBJECT_PART = re.compile(
    r"(?i)(?<![a-z])(sub-[a-z0-9]+|(subject|subj|sub|participant|rater|s|p)[-_ ]?\d+)"
)
_SCAN_PART = re.compile(r"(?i)(?<![a-z])(ses-[a-z0-9]+|(session|sess|ses|run|scan)[-_ ]?\d+)")
# Labels that came with no heading are kept under headings that no user would write.
_LIST = "<list>"
_UNNAMED = "<axis {}>"
_PROBED = ("state", "layer")

# For each heading, every RDM's label.
Descriptors = dict[str, list[Any]]
Source = TypeVar("Source", bound=WithAxes)


class SubjectLayout(NamedTuple):
    """What the user said of the data: `evaluate`'s `subjects`, `average` and `data_axes`."""

    subjects: object = None
    average: str | Sequence[str] | None = None
    axes: Sequence[str] | None = None


def entries(given: object) -> dict[str, object] | None:
    """The members of a dict or a list of arrays by name; None if it is one array."""
    if isinstance(given, Mapping | xr.Dataset):
        return {str(key): unwrapped(value) for key, value in given.items()}
    if not isinstance(given, list | tuple):
        return None
    given = list(map(unwrapped, given))
    if not all(hasattr(x, "shape") for x in given):
        return None
    if given and all(map(_is_layer, given)):
        return {x.name: [y for y in given if y.name == x.name] for x in given}
    titles = [x.name if isinstance(x, Labelled) else "" for x in given]
    if len(set(titles) - {""}) < len(given):
        titles = [str(i + 1) for i in range(len(given))]
    return dict(zip(titles, given, strict=True))


def _is_layer(value: object) -> bool:
    """Whether it is one cell of a probe."""
    return isinstance(value, Labelled) and (tuple(value.axes)[:2], value.shape[:2]) == (
        _PROBED,
        (1, 1),
    )


def sources(
    name: str, given: object, expected: str | None, pairs: int | None = None
) -> dict[str, list[Labelled]]:
    """Each entry as a list: its one array, or its parts if the entry is a dict or a list."""

    def read(name: str, key: str, value: object) -> Labelled:
        labelled = (
            value
            if isinstance(value, Labelled)
            else as_labelled(name, value, expected, pairs=pairs)
        )
        return labelled.renamed(key)

    def parts(key: str, value: object) -> list[Labelled]:
        if isinstance(value, list | tuple) and value and all(map(_is_layer, value)):
            return list(value)
        return [
            read(part_name, part_name, x)
            for part_name, x in (entries(value) or {key: value}).items()
        ]

    if (listed := entries(given)) is None:
        key = given.name if isinstance(given, Labelled) else name.removesuffix("s")
        return {key: [read(name, key, given)]}
    by_name = {key: parts(key, value) for key, value in listed.items()}
    if not by_name:
        raise InputError(f"{name} is empty.")
    return by_name


def join_parts(name: str, parts: Sequence[Labelled], metric: str) -> Labelled:
    """One entry. Several aligned parts become RDMs along the axes of `joined_axes`."""
    if len(parts) == 1:
        return parts[0].renamed(name)
    axes, places = joined_axes(name, parts)
    rdms = [rdms_of(part, metric) for part in parts]
    values = np.full((*map(len, axes.values()), rdms[0].shape[-1]), np.nan, np.result_type(*rdms))
    for place, rdm in zip(places, rdms, strict=True):
        values[place] = rdm
    return Labelled(name, "distances", values, parts[0].stimuli, axes)


def joined_axes(name: str, parts: Sequence[Labelled]) -> tuple[dict[str, Any], list[Any]]:
    """The axes of an entry with several parts, and each part's place along them.

    A probe's layers fill the axes that they have. Other parts get a first axis of their names.
    """
    first = parts[0]
    if all(map(_is_layer, parts)):
        cells = [tuple(part.axes[axis][0] for axis in _PROBED) for part in parts]
        checks.distinct(f"The layers of {name}", cells, "Give two probes of one model in a dict.")
        states, layers = (list(dict.fromkeys(labels)) for labels in zip(*cells, strict=True))
        corners = [(states.index(state), layers.index(layer)) for state, layer in cells]
        places = [np.s_[i : i + 1, j : j + 1] for i, j in corners]
        return {**first.axes, "state": states, "layer": layers}, places
    if len({part.shape for part in parts}) > 1:
        raise InputError(f"The parts of {name} must have the same other axes.")
    axes = {name: [part.name for part in parts]}
    for i, (axis, labels) in enumerate(first.axes.items(), start=2):
        axes[f"{name}_{i}" if first.is_unnamed(axis) else axis] = list(labels)
    return axes, [np.s_[i : i + 1] for i in range(len(parts))]


def rdms_of(source: Labelled, metric: str) -> np.ndarray:
    """The condensed RDMs, as (*axes, pair). They are NaN for activations that have diverged."""
    if source.kind == "distances":
        return source.values
    count = source.count or 0
    if not source.is_rdm:
        similarity.require_rdms(count, int(np.prod(source.shape)) + 1)
    condensed = np.full(
        (*source.shape, source.values.shape[-1] if source.is_rdm else count * (count - 1) // 2),
        np.nan,
    )
    for index in np.ndindex(source.shape):
        if not np.isnan(source.values[index]).all():
            condensed[index] = similarity.distances(source, index, metric, "error")
    return condensed


def by_subject(given: Sequence[Labelled], metric: str, layout: SubjectLayout) -> xr.DataArray:
    """Averages each subject's scans, and gives (..., subject, pair). The sources must be
    aligned."""
    labels, cells = subject_cells(given, layout)
    shape = tuple(map(len, labels.values()))
    by_source = (rdms_of(source, metric) for source in given)
    rdms = np.concatenate([stack.reshape(-1, stack.shape[-1]) for stack in by_source])
    total, count = np.zeros((2, np.prod(shape), rdms.shape[1]))
    for cell, rdm in zip(cells, rdms, strict=True):
        total[cell] += np.nan_to_num(rdm)
        count[cell] += ~np.isnan(rdm)
    means = (total / np.where(count > 0, count, np.nan)).reshape(*shape, -1)
    scans = len(rdms) / len(set(cells))
    return xr.DataArray(means, labels, (*labels, "pair"), attrs={"scans": scans})


def subject_cells(
    given: Sequence[WithAxes], layout: SubjectLayout
) -> tuple[Descriptors, np.ndarray]:
    """The labels of the data's axes, with the subjects last; and the number of the cell that each
    array belongs to. A subject's scans share a cell."""
    table, axes = _table(given, layout.axes)
    if layout.average is None:
        scans = list(filter(is_scan, table))
    else:
        scans = [checks.choice("axis in average", x, table) for x in checks.several(layout.average)]
        scans += [x for x in table if is_scan(x) and x not in axes]
    kept = [
        x
        for x in table
        if (REGION.fullmatch(x) or TIME.fullmatch(x) or is_scan(x)) and x not in scans
    ]
    kept = [x for x in kept if x != layout.subjects] if isinstance(layout.subjects, str) else kept
    others = [x for x in table if x not in (*scans, *kept)]
    table["subject"], others = _subjects(table, others, scans, kept, layout.subjects, given[0].name)
    for heading in sorted(others, key=lambda x: (x not in axes, len(set(table[x])))):
        # A heading such as age or date tells no two RDMs apart, and is no axis.
        known = ["subject", *scans, *kept]
        if heading in axes or _distinct(table, [*known, heading]) > _distinct(table, known):
            if heading.startswith("<"):
                raise _unclear(given[0].name if heading != _LIST else "Each entry of the data")
            kept.append(heading)
    kept = [x for x in table if x in kept and (x in axes or len(set(table[x])) > 1)]

    labels = {heading: list(dict.fromkeys(table[heading])) for heading in (*kept, "subject")}
    places = [
        list(map({x: i for i, x in enumerate(along)}.get, table[k])) for k, along in labels.items()
    ]
    shape = tuple(map(len, labels.values()))
    return labels, np.ravel_multi_index(np.array(places), shape)


def _distinct(table: Descriptors, headings: Sequence[str]) -> int:
    return len(set(zip(*(table[x] for x in headings), strict=True))) or 1


def _unclear(whose: str) -> InputError:
    return InputError(
        f"{whose} holds several RDMs, and it is unclear which are of one subject. Name the axes "
        "with data_axes, or --data_axes: region,subject if each stack is one region of the same "
        "subjects; subject,scan or subject,time if each is one subject; cohort,subject if each "
        "has other subjects. Or say whose each RDM is, with subjects=, or --subjects."
    )


def _subjects(
    table: Descriptors,
    others: list[str],
    scans: list[str],
    kept: list[str],
    given: object,
    name: str,
) -> tuple[list[object], list[str]]:
    """Each RDM's subject, and the `others` that had no part in that."""
    rows = len(next(iter(table.values())))
    if given is not None and not isinstance(given, str):
        names = checks.names("subjects", given)
        for headings in others, [*others, *scans]:
            keys = [tuple(table[x][i] for x in headings) for i in range(rows)]
            if len(distinct := dict.fromkeys(keys)) == len(names):
                return list(map(dict(zip(distinct, names, strict=True)).get, keys)), []
        raise InputError(
            f"subjects has {len(names)} names, but the data have {len(distinct)} RDMs."
        )
    if given is None:
        candidates = list(filter(SUBJECT.fullmatch, others))[:1]
    else:
        candidates = [checks.choice("axis of subjects", given, others)]
    if not candidates:
        # Labels that repeat across scans are the subjects'; a file's name would be each RDM's own.
        candidates = [x for x in others if len(set(table[x])) > 1]
        enough = [x for x in candidates if _distinct(table, [x, *scans, *kept]) == rows]
        if candidates and not enough:
            raise _unclear(name if _LIST not in candidates else "Each entry of the data")
        candidates = sorted(enough, key=lambda x: len(set(table[x])))[:1] or others[-1:]
    subjects = table[candidates[0]] if candidates else [name] * rows
    if "cohort" in others:
        subjects = [f"{a} {b}" for a, b in zip(table["cohort"], subjects, strict=True)]
    return subjects, [x for x in others if x not in (*candidates, "cohort")]


def _table(given: Sequence[WithAxes], names: Sequence[str] | None) -> tuple[Descriptors, set[str]]:
    """What is known of each RDM, and which headings are axes that the user named."""
    listed = _LIST
    depth = len(given[0].axes)
    if names is not None:
        checks.distinct("data_axes", names)
        if len(names) == depth + 1:
            listed, *names = names
        if any(len(x.axes) != len(names) for x in given):
            raise InputError(
                f"data_axes must name the {depth} axes of {given[0].name}, and perhaps first that "
                "of the list of files or arrays. Each must have as many."
            )
        given = [x.renamed(x.name, names) for x in given]
    parts = []
    axes = {listed} - {_LIST}
    for source in given:
        cells = np.indices(source.shape).reshape(len(source.shape), int(np.prod(source.shape)))
        described = {listed: [source.name] * cells.shape[1]}
        for i, (axis, labels) in enumerate(source.axes.items()):
            lists = dict(source.descriptors.get(axis, {}))
            roles = {key: x for key, x in lists.items() if _has_role(key)}
            if not source.is_unnamed(axis):
                lists = roles if roles and not _has_role(axis) else {axis: labels} | roles
                axes |= {axis} & lists.keys()
            elif not roles and (len(lists) < 2 or len(set(labels)) < len(labels)):
                lists = {
                    _UNNAMED.format(i): labels
                    if "name" in lists or len(set(labels)) == len(labels) or not lists
                    else range(len(labels))
                }
            described |= {key: [x[j] for j in cells[i]] for key, x in lists.items()}
        parts.append(described)
    if any(part.keys() != parts[0].keys() for part in parts):
        raise InputError("Every subject's data must have the same other axes and descriptors.")
    table = {key: [x for part in parts for x in part[key]] for key in parts[0]}
    if not any(map(SUBJECT.fullmatch, table)):
        for heading in [x for x in table if x.startswith("<") or x == "name"][::-1]:
            if parsed := _parse_titles(list(map(str, table[heading]))):
                return parsed | {k: x for k, x in table.items() if k != heading}, axes
    return table, axes


def _has_role(heading: str) -> bool:
    return is_scan(heading) or any(x.fullmatch(heading) for x in (SUBJECT, REGION, TIME))


def _parse_titles(titles: list[str]) -> Descriptors | None:
    """The subject, scan and region in titles; None unless some are of the same subject."""
    table: Descriptors = {"region": [], "subject": [], "scan": []}
    parts = [x.groupdict("") for x in map(_TOOLBOX.fullmatch, titles) if x]
    subjects_first = all(_SUBJECT_PART.fullmatch(x["region"]) and not x["scan"] for x in parts)
    if len(parts) == len(titles) and not subjects_first:
        return {key: [x[key] for x in parts] for key in table}
    for title in titles:
        if not (subject := _SUBJECT_PART.search(title)):
            return None
        rest = title.replace(subject[0], "")
        table["subject"].append(subject[0])
        table["scan"].append(tuple(x[0] for x in _SCAN_PART.finditer(rest)))
        table["region"].append(_SCAN_PART.sub("", rest).strip("_-/.:| "))
    return table if len(set(table["subject"])) < len(set(titles)) else None


def by_model(given: Sequence[Source], listed: bool, names: Sequence[str] | None) -> list[Source]:
    """Gives one source for each model.

    A lone stack's axis is that of the models if it is called so, or has no name. `names` are for
    the axes of the sources that have any.
    """
    probed = [set(_PROBED) <= set(x.axes) for x in given]
    if names is not None and not (all(probed) and list(names) == ["layer"]):
        checks.distinct("model_axes", names)
        free = [x for x, is_probe in zip(given, probed, strict=True) if x.axes and not is_probe]
        wrong = [x for x in free if len(x.axes) != len(names)]
        if wrong or not any(x.axes for x in given):
            first = (wrong or given)[0]
            raise InputError(
                f"{first.name} has {len(first.axes)} axes, but model_axes names {len(names)}."
            )
        given = [x.renamed(x.name, names) if x in free else x for x in given]
    models = []
    for source in given:
        model_axes = ("model", "models", *([source.name] if not listed and names is None else []))
        split = [axis for axis in source.axes if axis in model_axes][:1]
        if split:
            as_text = list(map(str, source.axes[split[0]]))
            source = source.changed(axes={**source.axes, split[0]: as_text})
        models += source.unstacked(split) if split else [source]
    checks.distinct("The names of models", [model.name for model in models])
    for model in models:
        if taken := {"model", "other_model", "subject"} & set(model.axes):
            raise InputError(
                f"The model {model.name} cannot have an axis {taken.pop()!r}. Rename it."
            )
    return models
