"""`evaluate`'s arguments as arrays: the subjects' RDMs by their axes, and the models' stacked."""

import dataclasses
import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from featjax.analysis import patterns, reweighting, similarity
from featjax.analysis import subjects as reading
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.labelled.axes import WithAxes
from featjax.labelled.matching import align, in_order_of_names
from featjax.labelled.values import Labelled


class Reading(NamedTuple):
    """What the user said of how to read the arguments. `evaluate` describes the fields."""

    metric: str
    standardize: bool
    shared: bool
    layout: reading.SubjectLayout
    model_axes: Sequence[str] | None = None

    def rdms(
        self, data: object, models: object, controls: object, by_unit: bool = False
    ) -> tuple[xr.DataArray, list[Labelled], list[Labelled]]:
        """The data as (..., subject, pair), each model, and each control, all aligned."""
        people = reading.sources("data", data, "distances")
        first = next(iter(people.values()))[0]
        if first.count is None:
            raise InputError(
                f"No number of stimuli has the {first.values.shape[-1]:,} pairs of data."
            )
        pairs = first.count * (first.count - 1) // 2
        rivals, fixed = (
            {} if given is None else reading.sources(name, given, None, pairs)
            for name, given in (("models", models), ("controls", controls))
        )
        parts = [
            part
            for entries in (people, rivals, fixed)
            for entry in entries.values()
            for part in entry
        ]
        parts = in_order_of_names(align(parts, checks.flag("shared", self.shared)))
        if (parts[0].count or 0) < 3:
            raise InputError("The data must have at least 3 stimuli.")
        names = next((x.stimuli for x in parts if x.stimuli), None)
        left = (dataclasses.replace(part, stimuli=names) for part in parts)
        if checks.flag("standardize", self.standardize):
            left = (patterns.standardized(part) for part in left)
        people, rivals, fixed = (
            {key: [next(left) for _ in entry] for key, entry in entries.items()}
            for entries in (people, rivals, fixed)
        )
        if by_unit:
            rivals = {key: _with_units(entry) for key, entry in rivals.items()}
        subjects, sources = (
            [reading.join_parts(key, entry, self.metric) for key, entry in entries.items()]
            for entries in (people, rivals)
        )
        return (
            reading.by_subject(subjects, self.metric, self.layout),
            self._by_model(sources, models),
            [part for entry in fixed.values() for part in entry],
        )

    def activations(self, data: object, models: object) -> tuple[xr.DataArray, list["Arrays"]]:
        """Reads an encoding's arguments.

        It gives the responses as an object array over (..., subject), and each model.
        """
        people, rivals = (
            [Arrays.of(key, parts) for key, parts in reading.sources(*named, "activations").items()]
            for named in (("data", data), ("models", models))
        )
        labels, cells = reading.subject_cells(people, self.layout)
        if len(set(cells)) < len(cells):
            raise InputError("For encoding, give a subject's scans as the rows of one array.")
        responses = np.full(tuple(map(len, labels.values())), None)
        responses.flat[cells] = np.concatenate([person.values.ravel() for person in people])
        subjects = xr.DataArray(responses, labels, tuple(labels), attrs={"scans": 1.0})
        return subjects, self._by_model(rivals, models)

    def _by_model(self, sources: Sequence[reading.Source], models: object) -> list[reading.Source]:
        names = None if self.model_axes is None else checks.names("model_axes", self.model_axes)
        return reading.by_model(sources, reading.entries(models) is not None, names)


@dataclasses.dataclass(frozen=True, eq=False)
class Arrays(WithAxes):
    """Activations by their axes. Each cell holds one `Labelled` of any size, or None."""

    name: str
    values: np.ndarray
    axes: Mapping[str, Sequence[Any]]
    descriptors: Mapping[str, Mapping[str, Sequence[Any]]]

    @classmethod
    def of(cls, name: str, parts: Sequence[Labelled]) -> "Arrays":
        if len(parts) == 1:
            part = parts[0]
            return cls(part.name, _by_cell(part), part.axes, part.descriptors).renamed(name)
        axes, places = reading.joined_axes(name, parts)
        values = np.full(tuple(map(len, axes.values())), None)
        for place, part in zip(places, parts, strict=True):
            values[place] = _by_cell(part)
        return cls(name, values, axes, {})


def _by_cell(part: Labelled) -> np.ndarray:
    if part.is_rdm:
        raise InputError(f"{part.name} holds {part.kind}, but encoding needs activations.")
    return np.array(part.unstacked() if part.axes else [part], object).reshape(part.shape)


def _with_units(parts: Sequence[Labelled]) -> list[Labelled]:
    """An RDM of squared differences for each unit, with NaN for those that a part lacks."""
    most = max((x.values.shape[-1] for x in parts if not x.is_rdm), default=0)
    if most > reweighting.MOST_PARTS:
        raise InputError(
            f"Up to {reweighting.MOST_PARTS:,} units can be reweighted, not {most:,}. Pool them, "
            "or take their principal components."
        )
    count = parts[0].count or 0
    by_unit = []
    similarity.require_rdms(count, 4 * most * sum(math.prod(x.shape) for x in parts))
    for part in parts:
        if not part.is_rdm:
            spare = [(0, 0)] * (part.values.ndim - 1) + [(0, most - part.values.shape[-1])]
            x = np.pad(part.values.astype(float), spare, constant_values=np.nan).mT
            i, j = np.triu_indices(count, 1)
            axes = {**part.axes, "unit": range(most)}
            part = Labelled(
                part.name, "distances", (x[..., i] - x[..., j]) ** 2, part.stimuli, axes
            )
        by_unit.append(part)
    return by_unit


def stack_models(sources: Sequence[Labelled], metric: str) -> np.ndarray:
    """All the models' RDMs as (row, pair), in the order of `model_rows`."""
    by_source = (reading.rdms_of(source, metric) for source in sources)
    blocks = [rdms.reshape(-1, rdms.shape[-1]) for rdms in by_source]
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def model_rows(sources: Sequence[WithAxes], data: xr.DataArray) -> xr.DataArray:
    """The number of each of the models' cells, by model and every axis; −1 where a model has
    none."""
    labels: dict[str, dict[Hashable, None]] = {}
    for source in sources:
        for dim, along in source.axes.items():
            checks.distinct(f"The axis {dim} of {source.name}", along)
            labels.setdefault(dim, {}).update(dict.fromkeys(along))
    coords = {dim: list(along) for dim, along in labels.items()}
    rows = np.full((len(sources), *map(len, coords.values())), -1)
    start = 0
    for i, source in enumerate(sources):
        count = math.prod(source.shape)
        rows[i] = start
        if source.axes:
            at = source.over_axes(start + np.arange(count).reshape(source.shape))
            at = at.reindex({dim: coords[dim] for dim in source.axes}, fill_value=-1)
            at = at.expand_dims([dim for dim in coords if dim not in at.dims])
            rows[i] = at.transpose(*coords).values
        start += count
    placed = xr.DataArray(rows, {"model": [x.name for x in sources], **coords})
    for dim in map(str, set(placed.dims) & set(data.dims)):
        if set(placed[dim].values.tolist()) != set(data[dim].values.tolist()):
            raise InputError(
                f"The models and the data both have an axis {dim!r}, with different labels. "
                "Select the same ones, or rename one to cross the two."
            )
        placed = placed.sel({dim: data[dim]})
    if "layer" in coords and "layer" not in data.dims:
        layers_by_model = [list(x.axes.get("layer", ())) for x in sources]
        depths = [dict(zip(x, np.linspace(0, 1, len(x)), strict=True)) for x in layers_by_model]
        table = [[depth_of.get(layer, np.nan) for layer in coords["layer"]] for depth_of in depths]
        placed = placed.assign_coords(depth=(("model", "layer"), table))
    return placed


def stack_controls(sources: Sequence[Labelled], metric: str, pairs: int) -> np.ndarray:
    rdms = [reading.rdms_of(x, metric) for x in sources]
    if empty := [
        x.name for x, stack in zip(sources, rdms, strict=True) if np.isnan(stack).all(-1).any()
    ]:
        raise InputError(f"Among the controls, {checks.listing(empty)} has an RDM with no values.")
    return np.vstack([np.empty((0, pairs)), *(x.reshape(-1, pairs) for x in rdms)])


def without_gaps(rdms: xr.DataArray, stack: np.ndarray) -> xr.DataArray:
    """Models are compared on the same pairs, so one that any of them lacks is dropped for all."""
    gaps = np.isnan(stack)
    lacking = gaps[~gaps.all(axis=1)].any(axis=0)
    if missing := int(rdms.isnull().sum()) + int(lacking.sum()):
        warnings.warn(
            f"{missing:,} entries are missing. Each subject is scored on the pairs that they and "
            "every model have.",
            stacklevel=4,
        )
    return rdms.copy(data=np.where(lacking, np.nan, rdms.values))
