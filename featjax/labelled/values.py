"""The one value that readers return and probes take: an array that knows what it is."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.labelled import pairs
from featjax.labelled.axes import WithAxes
from featjax.labelled.kinds import KINDS
from featjax.labelled.names import Names, is_numbering

# The key of the descriptors that have a value for each stimulus.
ROWS = "stimulus"


class NamedRdm(np.ndarray):
    """A condensed RDM that remembers its stimuli. Any array made from it is a plain one."""

    stimuli: Names | None = None

    def __array_wrap__(
        self, array: np.ndarray, context: object = None, return_scalar: bool = False
    ) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Labelled(WithAxes):
    """Activations or RDMs, with their stimuli's names and any other axes. `label` makes one.

    Attributes:
      name: what to call it.
      kind: "activations", "distances" or "similarities".
      values: (..., stimulus, unit) for activations; otherwise (..., pair), condensed in the
        order of scipy's `pdist`, with NaN for a missing entry.
      stimuli: their names, if they have any.
      axes: the labels along each leading axis, such as subject, layer, time or gamma.
      descriptors: for an axis, or for "stimulus", further lists by name, with a value for each
        place along it: the subject and session of each RDM, or the run of each trial.
    """

    name: str
    kind: str
    values: np.ndarray
    stimuli: Names | None = None
    axes: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    descriptors: Mapping[str, Mapping[str, Sequence[Any]]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        checks.choice("kind", self.kind, KINDS)
        checks.instance("name", self.name, str, "text")
        checks.instance("values", self.values, np.ndarray, "a NumPy array")
        checks.instance("axes", self.axes, Mapping, "a dict of labels")
        inner_axes = 1 if self.is_rdm else 2
        if self.values.ndim < inner_axes or self.values.shape[:-inner_axes] != self.shape:
            raise InputError(f"values has shape {self.values.shape}, but axes has {self.shape}.")
        sizes = {ROWS: self.count} | dict(zip(self.axes, self.shape, strict=True))
        checks.instance("descriptors", self.descriptors, Mapping, "a dict of lists for each axis")
        for axis, lists in self.descriptors.items():
            if axis not in sizes or any(len(x) != sizes[axis] for x in lists.values()):
                raise InputError(f"descriptors[{axis!r}] must fit an axis, or the stimuli.")
        if self.stimuli is not None:
            if not isinstance(self.stimuli, Names):
                object.__setattr__(self, "stimuli", Names(checks.names("stimuli", self.stimuli)))
            if len(self.stimuli) != self.count:
                raise InputError(
                    f"stimuli has {len(self.stimuli):,} names, but {self.name} has {self.count:,}."
                )

    @property
    def is_rdm(self) -> bool:
        return self.kind != "activations"

    @property
    def count(self) -> int | None:
        """The number of stimuli; None for an RDM's entries that are not all its pairs."""
        return pairs.stimuli_in(self.values.shape[-1]) if self.is_rdm else self.values.shape[-2]

    def at(self, index: tuple[int, ...]) -> np.ndarray:
        """One set of activations, or one RDM, in which similarities are turned into distances."""
        values = self.values[index]
        return np.nanmax(values, initial=1) - values if self.kind == "similarities" else values

    @property
    def row_descriptors(self) -> Mapping[str, Sequence[object]]:
        return self.descriptors.get(ROWS, {})

    def taken(self, rows: Sequence[int]) -> "Labelled":
        """These stimuli, in this order."""
        if list(rows) == list(range(self.count or 0)):
            return self
        where = pairs.pairs_of(rows, self.count or 0) if self.is_rdm else rows
        values = np.take(self.values, where, axis=-1 if self.is_rdm else -2)
        described = {name: [x[i] for i in rows] for name, x in self.row_descriptors.items()}
        return dataclasses.replace(
            self,
            values=values,
            stimuli=self.stimuli and self.stimuli.taken(rows),
            descriptors={**self.descriptors, ROWS: described},
        )

    def __str__(self) -> str:
        return self.summary()

    def summary(self, copies: int = 1) -> str:
        number = copies * math.prod(self.shape)
        noun = {"activations": "array", "distances": "RDM", "similarities": "similarity matrix"}
        what = noun[self.kind] if number == 1 else f"{noun[self.kind]}s".replace("ixs", "ices")
        size = f"{self.count:,} stimuli" if self.count else f"{self.values.shape[-1]:,} entries"
        units = "" if self.is_rdm else f" x {self.values.shape[-1]:,} units"
        names = (
            "unnamed" if not self.stimuli else "numbered" if is_numbering(self.stimuli) else "named"
        )
        grid = (
            f" ({' x '.join(map(str, self.shape))})"
            if len(self.shape) > 1 and max(self.shape) > 1
            else ""
        )
        return f"{number:,} {what}{grid} of {size}{units}, {names}"

    def __repr__(self) -> str:
        return f"Labelled({self.name!r}: {self})"
