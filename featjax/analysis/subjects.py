"""Models and several subjects' data, as condensed RDMs of the same stimuli in the same order."""

import dataclasses
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from featjax.analysis import similarity
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files import dimensions, matrices
from featjax.files.labelled import Labelled, Representation
from featjax.files.labelling import labelled

_SUBJECT = re.compile(r"(?i)(subject|subj|sub|participant|rater|observer)s?")
_SCAN = re.compile(r"(?i)(scan|session|run)s?")
_OTHER = re.compile(r"(?i)(time|region|roi|layer|epoch)s?")
# As the MATLAB RSA toolbox and BIDS name one scan of one subject.
_TITLES = (
    re.compile(r"(?P<region>.*?) *\| *(?P<subject>.+?) *\| *Session: *\w+"),
    re.compile(r"(?P<subject>sub-[^_]+)(_(ses|run)-[^_]+)+(?P<region>(?:(?!_run-).)*)"),
)


def entries(name: str, given: Any) -> dict[str, Any] | None:
    """The members of a dict or a list of arrays by name; None if it is one array."""
    if isinstance(given, Mapping | xr.Dataset):
        found = {str(key): value for key, value in given.items()}
    elif isinstance(given, list | tuple) and all(
        hasattr(x, "shape") or isinstance(x, Representation) for x in given
    ):
        titles = [x.name if isinstance(x, Labelled | Representation) else "" for x in given]
        titles = titles if len(set(titles) - {""}) == len(given) else range(1, len(given) + 1)  # type: ignore[assignment]
        found = dict(zip(map(str, titles), given, strict=True))
    else:
        return None
    if not found:
        raise InputError(f"{name} is empty.")
    return found


def read(name: str, value: Any, pairs: int | None = None) -> Labelled:
    """An array that does not say what it is holds RDMs; but a model, which is given the data's
    number of `pairs`, holds activations unless it has the shape of RDMs."""
    if isinstance(value, Labelled | Representation) or getattr(value, "stimuli", None) is not None:
        return labelled(name, value)
    if isinstance(value, xr.DataArray) and dimensions.own_kind(value):
        return labelled(name, value)
    shape = (
        np.shape(value) if isinstance(value, pd.DataFrame) else checks.numbers(name, value).shape
    )
    square = len(shape) > 1 and shape[-1] == shape[-2]
    looks = matrices.appearance(np.asarray(value)) if square else None
    if looks in ("similarities", "unclear"):
        raise InputError(
            f"{name} is a matrix over pairs of stimuli, but not plainly an RDM. Say whether it "
            "holds distances or similarities, with featjax.label(…, kind)."
        )
    dims = list(map(str, getattr(value, "dims", ())))
    if "pair" in dims or looks:
        return labelled(name, value, "distances")
    if pairs is None:
        patterns = not square and any(map(dimensions.is_stimulus_axis, dims))
        return labelled(name, value, None if patterns else "distances")
    if shape[-1] == pairs and shape[-2:-1] == (matrices.stimuli_in(pairs),):
        raise InputError(f"{name} could be RDMs or activations. Say which: featjax.label(…, kind).")
    return labelled(name, value, "distances", -1) if shape[-1] == pairs else labelled(name, value)


def rdms_of(source: Labelled, metric: str) -> np.ndarray:
    """(*axes, pair); NaN for activations that have diverged."""
    if source.kind == "distances":
        return source.values
    count = source.count or 0
    if not source.is_rdm:
        similarity.require_rdms(count, int(np.prod(source.shape)) + 1)
    found = np.full(
        (*source.shape, source.values.shape[-1] if source.is_rdm else count * (count - 1) // 2),
        np.nan,
    )
    for index in np.ndindex(source.shape):
        if not np.isnan(source.values[index]).all():
            found[index] = similarity.distances(source, index, metric, "error")
    return found


def by_subject(
    sources: Sequence[Labelled], listed: bool, metric: str, subjects: Any, average: Any
) -> xr.DataArray:
    """(..., subject, pair), with each subject's scans averaged.

    Args:
      sources: aligned. If they were `listed`, each is a subject, or a stack of subjects.
      subjects: the name of their axis, or the subject of each RDM along it.
      average: the axes of scans; None for any named scan, session or run.
    """
    axis = subjects if isinstance(subjects, str) else None
    stacks = [_with_subjects(x, listed and len(sources) > 1, metric, axis) for x in sources]
    try:
        data = xr.concat(stacks, "subject", join="exact") if len(stacks) > 1 else stacks[0]
    except ValueError:
        data = stacks[0][:0]
    if len({each.dims for each in stacks}) > 1 or not data.size:
        raise InputError("Every subject's data must have the same other axes, with equal labels.")
    names, regions = data.subject.values.tolist(), [""] * data.sizes["subject"]
    if subjects is not None and axis is None:
        if len(own := checks.names("subjects", subjects)) != len(names):
            raise InputError(f"subjects has {len(own)} names, but the data have {len(names)} RDMs.")
        names = own
    else:
        for pattern in _TITLES:
            if all(found := [pattern.fullmatch(str(name)) for name in names]):
                names, regions = (
                    [x[key].strip("_") for x in found if x] for key in ("subject", "region")
                )
    others = [str(dim) for dim in data.dims[:-2]]
    scans = list(filter(_SCAN.fullmatch, others)) if average is None else checks.several(average)
    scans = [checks.choice("axis in average", dim, others) for dim in scans]
    rdms = len(names) * int(np.prod([data.sizes[dim] for dim in scans]))

    def mean(subject: Any, region: str) -> xr.DataArray:
        own = [
            i for i, key in enumerate(zip(names, regions, strict=True)) if key == (subject, region)
        ]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of missing pairs.
            return data.isel(subject=own).mean(["subject", *scans])

    people, places = list(dict.fromkeys(names)), list(dict.fromkeys(regions))
    if rdms > len(people) or len(places) > 1:
        data = xr.concat(
            [xr.concat([mean(x, r) for x in people], "subject") for r in places], "region_"
        )
        data = (
            data.rename(region_="region").assign_coords(region=places)
            if len(places) > 1
            else data[0]
        )
    scans_each = rdms / (len(people) * len(places))
    return (
        data.assign_coords(subject=people)
        .transpose(..., "subject", "pair")
        .assign_attrs(scans=scans_each)
    )


def _with_subjects(
    source: Labelled, one_of_many: bool, metric: str, axis: str | None
) -> xr.DataArray:
    data, dims = source.over_axes(rdms_of(source, metric), "pair"), list(source.axes)
    if axis is not None:
        found = [checks.choice("axis of subjects", axis, dims)]
    else:
        unknown = [dim for dim in dims if not (_SCAN.fullmatch(dim) or _OTHER.fullmatch(dim))]
        found = list(filter(_SUBJECT.fullmatch, dims)) or unknown
        if len(found) > 1 or (one_of_many and found and not _SUBJECT.fullmatch(found[0])):
            raise InputError(
                f"{source.name} has the axes {checks.listing(dims)}. Name them, such as subject, "
                "scan, region or time; or say which holds the subjects, with subjects=."
            )
    data = data.rename({found[0]: "subject"}) if found else data.expand_dims(subject=[source.name])
    if found and one_of_many and data.subject.dtype.kind in "iu":  # Each stack counts from 1.
        data = data.assign_coords(subject=[f"{source.name} {i}" for i in data.subject.values])
    return data.transpose(..., "subject", "pair")


def models_of(given: Any, pairs: int) -> list[Labelled]:
    """A stack's axis is that of the models, if it is named so or has no name."""
    if (listed := entries("models", given)) is not None:
        return [_checked(read(name, value, pairs)) for name, value in listed.items()]
    own = given.name if isinstance(given, Labelled) else "model"
    source = dataclasses.replace(read("models", given, pairs), name=own)
    axis = next((dim for dim in source.axes if dim in ("model", "models", own)), None)
    if axis is None:
        return [_checked(source)]
    checks.distinct("The names of models", labels := list(map(str, source.axes[axis])))
    values = np.moveaxis(source.values, list(source.axes).index(axis), 0)
    axes = {dim: x for dim, x in source.axes.items() if dim != axis}
    return [
        _checked(Labelled(name, source.kind, x, source.stimuli, axes))
        for name, x in zip(labels, values, strict=True)
    ]


def _checked(source: Labelled) -> Labelled:
    if taken := {"model", "other_model", "subject"} & set(source.axes):
        raise InputError(f"The model {source.name} cannot have an axis {taken.pop()!r}. Rename it.")
    return source
