"""The one value that readers return and probes take: an array that knows what it is."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files import matrices
from featjax.files.tables import tidy

KINDS = ("activations", "distances", "similarities")


class Names(list[str]):
    """The stimuli's names. If a source lists them in several ways, `ways` has each by heading."""

    def __init__(self, names: Iterable[str], ways: Mapping[str, list[str]] | None = None) -> None:
        super().__init__(names)
        self.ways = dict(ways or {})

    def taken(self, rows: Sequence[int]) -> "Names":
        ways = {heading: [names[i] for i in rows] for heading, names in self.ways.items()}
        return Names((self[i] for i in rows), ways)


def is_numbering(names: Sequence[str]) -> bool:
    """Whether they are consecutive row numbers, as pandas and R write, or a `Task` makes up."""
    stem = "item " * names[0].startswith("item ")
    first = names[0].removeprefix(stem)
    return first.isdecimal() and all(x == f"{stem}{i}" for i, x in enumerate(names, int(first)))


def texts(values: Any) -> list[str]:
    """Names or labels as text, in which 3.0 is 3."""
    return [
        tidy(str(int(value) if isinstance(value, float) and value.is_integer() else value))
        for value in np.ravel(values).tolist()
    ]


def named_twice(rows: Sequence[str] | None, columns: Sequence[str] | None) -> bool:
    """Whether most of a table's columns bear the names of its rows, as pairs of stimuli do."""
    words = {name for name in columns or () if not name.isdecimal()}
    both = words.intersection(rows or ()) if words else words
    return len(both) > max(2, len(columns or ()) / 2)


def unclear(name: str) -> InputError:
    return InputError(
        f"{name} has the same names along two axes, but is not plainly an RDM. Say whether it "
        "holds distances, similarities or activations, with featjax.label(…, kind)."
    )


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


class NamedRdm(np.ndarray):
    """A condensed RDM that remembers its stimuli. Any array made from it is a plain one."""

    stimuli: Names | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Labelled:
    """Activations or RDMs, with their stimuli's names and any other axes. `label` makes one.

    Attributes:
      name: what to call it.
      kind: "activations", "distances" or "similarities".
      values: (*axes, stimulus, unit) for activations; otherwise (*axes, pair), condensed in the
        order of scipy's `pdist`, with NaN for a missing entry.
      stimuli: their names, if they have any.
      axes: the labels along each leading axis, such as subject, layer, time or gamma.
    """

    name: str
    kind: str
    values: np.ndarray
    stimuli: Names | None = None
    axes: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        checks.choice("kind", self.kind, KINDS)
        checks.instance("name", self.name, str, "text")
        checks.instance("values", self.values, np.ndarray, "a NumPy array")
        checks.instance("axes", self.axes, Mapping, "a dict of labels")
        own = 1 if self.is_rdm else 2
        if self.values.ndim < own or self.values.shape[:-own] != self.shape:
            raise InputError(f"values has shape {self.values.shape}, but axes has {self.shape}.")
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
    def shape(self) -> tuple[int, ...]:
        """Of the other axes."""
        return tuple(map(len, self.axes.values()))

    @property
    def count(self) -> int | None:
        """The number of stimuli; None for an RDM's entries that are not all its pairs."""
        return matrices.stimuli_in(self.values.shape[-1]) if self.is_rdm else self.values.shape[-2]

    def at(self, index: tuple[int, ...]) -> np.ndarray:
        """One set of activations, or one RDM, in which similarities are turned into distances."""
        values = self.values[index]
        return np.nanmax(values, initial=1) - values if self.kind == "similarities" else values

    def title(self, index: tuple[int, ...]) -> str:
        labels = [labels[i] for labels, i in zip(self.axes.values(), index, strict=True)]
        if len(labels) == 1 and isinstance(labels[0], str):
            return labels[0]
        return " ".join([self.name, *map(str, labels)])

    def __iter__(self) -> Iterator[Representation]:
        """Each cell of the other axes."""
        for index in np.ndindex(self.shape):
            yield Representation(self.title(index), self.at(index), self.stimuli, self.is_rdm)

    def taken(self, rows: Sequence[int]) -> "Labelled":
        """These stimuli, in this order."""
        if list(rows) == list(range(self.count or 0)):
            return self
        where = matrices.pairs_of(rows, self.count or 0) if self.is_rdm else rows
        values = np.take(self.values, where, axis=-1 if self.is_rdm else -2)
        return dataclasses.replace(
            self, values=values, stimuli=self.stimuli and self.stimuli.taken(rows)
        )

    def over_axes(self, values: Any, *own: str, **options: Any) -> xr.DataArray:
        """Results for each cell, with any dimensions of their `own` last."""
        return xr.DataArray(
            values, {k: list(x) for k, x in self.axes.items()}, (*self.axes, *own), **options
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
        grid = f" ({' x '.join(map(str, self.shape))})" if len(self.shape) > 1 else ""
        return f"{number:,} {what}{grid} of {size}{units}, {names}"

    def __repr__(self) -> str:
        return f"Labelled({self.name!r}: {self})"
