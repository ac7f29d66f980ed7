"""A paper's statements, turned into measurements with a verdict."""

import dataclasses
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from featjax.analysis.uncertainty import Interval, exactly, mean_interval
from featjax.base import checks
from featjax.base.shapes import Json
from featjax.labelled.names import TIME
from featjax.plots.style import number_text

_JOINT = " Criterion: "


@dataclasses.dataclass(frozen=True)
class Claim:
    """One statement, as measured.

    Attributes:
      id: a stable name.
      source: where the paper makes the statement.
      statement: what is claimed.
      value: the measurement; None if the run has no data for it.
      interval: its 95% interval; None with too few samples.
      verdict: "holds" if the whole interval meets the criterion, "fails" if none of it does, and
        otherwise "inconclusive", as it also is if most samples are missing.
      criterion: what is measured, and what it must be.
      n, missing: how many independent units have a value, and how many lack one. `n` is None for a
        result that involves no chance.
      unit: what they are, such as "seed".
      cell: in a grid of settings, the value that each swept key had.
    """

    id: str
    source: str
    statement: str
    value: float | None
    interval: tuple[float, float] | None
    verdict: str
    criterion: str = ""
    n: int | None = None
    missing: int = 0
    unit: str = "sample"
    cell: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in ("id", "source", "statement", "verdict", "criterion", "unit"):
            checks.instance(name, getattr(self, name), str, "text")
        checks.instance("cell", self.cell, Mapping, "a dict")
        checks.integer("missing", self.missing, minimum=0)
        if self.n is not None:
            checks.integer("n", self.n, minimum=0)
        if self.value is not None:
            checks.array("value", self.value, ndim=0, missing=True)
        if self.interval is not None and checks.array(
            "interval", self.interval, missing=True
        ).shape != (2,):
            raise checks.InputError(f"interval must be (low, high), not {self.interval!r}.")
        if not self.criterion and _JOINT in self.statement:
            statement, _, criterion = self.statement.rpartition(_JOINT)
            vars(self).update(statement=statement, criterion=criterion)

    @property
    def text(self) -> str:
        """The statement, with its criterion."""
        return _JOINT.join(filter(None, (self.statement, self.criterion)))

    def to_dict(self) -> Json:
        """The entry for `claims.json`, with the criterion at the end of the statement."""
        fields = dataclasses.asdict(self) | {"statement": self.text}
        del fields["criterion"]
        if not self.cell:
            del fields["cell"]
        return fields

    @classmethod
    def from_dict(cls, entry: Json) -> "Claim":
        return cls(**{**entry, "interval": entry["interval"] and tuple(entry["interval"])})


def claim(
    id: str,
    source: str,
    statement: str,
    measure: str,
    samples: ArrayLike,
    *,
    above: float | None = None,
    below: float | None = None,
    within: float | None = None,
    estimate: Callable[[np.ndarray], Interval] = mean_interval,
    over: str | int | None = None,
) -> Claim:
    """Judges whether the mean of `samples`, leaving out NaN, is `above` or `below` a bound, or
    `within` a margin of zero on both sides.

    Args:
      id, source, statement: as in `Claim`.
      measure: what the samples are, in words that " is above 0." can follow.
      samples: one value for each independent unit, such as a seed. The interval is that of
        `analysis.mean_interval`.
      estimate: from the samples to an `analysis.Interval`, if another estimator suits them. The
        units lie along their first axis. Give `analysis.exactly` for a result without chance.
      over: the dimension or axis of the units, if there are others. Those are averaged within each
        unit.
    """
    for name, text in {"statement": statement, "measure": measure}.items():
        checks.instance(name, text, str, "text")
    bounds = {"above": above, "below": below, "within": within}
    if len([checks.number(name, x) for name, x in bounds.items() if x is not None]) != 1:
        raise checks.InputError("A claim needs just one of above, below and within.")
    checks.instance("estimate", estimate, Callable, "a function")
    values, unit = _by_unit(samples, over, estimate is not mean_interval)
    mean, low, high = estimate(values)
    present = int(np.sum(~np.isnan(values).all(axis=tuple(range(1, values.ndim)))))
    missing = 0 if estimate is exactly else len(values) - present
    interval = None if np.isnan(low) else (low, high)
    if within is not None:
        least = -within
        most = within
        words = f"within {within:.4g} of 0"
    elif below is not None:
        least = -np.inf
        most = below
        words = f"below {below:.4g}"
    else:
        assert above is not None
        least = above
        most = np.inf
        words = f"above {above:.4g}"
    holds = least < low and high < most
    fails = high <= least or low >= most
    verdict = "holds" if holds else "fails" if fails else "inconclusive"
    if missing > present:  # What is left may be anything but typical.
        verdict = "inconclusive"
    value = None if np.isnan(mean) else mean
    return Claim(
        id,
        source,
        f"{statement.removesuffix('.')}.",
        value,
        interval,
        verdict,
        f"{measure} is {words}.",
        None if estimate is exactly else present,
        missing,
        unit,
    )


def _by_unit(samples: Any, over: str | int | None, whole: bool) -> tuple[np.ndarray, str]:
    """The samples with their units first, and what those are. Unless they are to stay `whole`,
    each unit has one value."""
    samples = _unstack(samples)
    empty = samples == [] if isinstance(samples, list) else getattr(samples, "size", 1) == 0
    values = np.atleast_1d(np.empty(0) if empty else checks.array("samples", samples, missing=True))
    if np.isinf(values).any():
        raise checks.InputError("samples holds infinity. Mark a missing value with NaN.")
    named = isinstance(samples, xr.DataArray) and samples.ndim > 0
    dims = list(map(str, samples.dims)) if named else []
    long = [axis for axis, size in enumerate(values.shape) if size > 1]
    if isinstance(over, str):
        axis = dims.index(checks.choice("dimension of samples, for over,", over, dims))
    elif over is not None:
        axis = checks.integer("over", over, -values.ndim, values.ndim - 1)
    elif whole:
        axis = 0
    elif len(long) > 1 or any(TIME.fullmatch(dims[axis]) for axis in long if named):
        shape = f"is over {checks.listing(dims)}" if named else f"has shape {values.shape}"
        raise checks.InputError(
            f"samples {shape}, but a claim needs one value for each independent unit. Name the "
            "units' axis, as in over='seed' or over=0, and the others are averaged within each."
        )
    else:
        axis = next(iter(long), 0)
    values = np.moveaxis(values, axis, 0)
    if not whole and not empty:
        single = values.size == len(values)
        values = values.reshape(len(values), -1).mean(axis=1)
        if single and np.asarray(samples).dtype.kind in "biu" and not np.isnan(values).any():
            values = values.astype(np.int64)  # `mean_interval` takes 0s and 1s for successes.
    return values, dims[axis].rpartition("_")[2] if named and "dim_" not in dims[axis] else "sample"


def _unstack(samples: ArrayLike) -> ArrayLike:
    """Labels can show that one axis holds several, or holds a unit more than once."""
    if isinstance(samples, pd.Series) and isinstance(samples.index, pd.MultiIndex):
        samples = xr.DataArray(samples)
    if isinstance(samples, xr.DataArray):
        for dim, index in samples.indexes.items():
            checks.distinct(f"The {dim} of samples", index if dim in samples.dims else ())
        return samples.unstack()
    return samples


def measurement_text(claim: Claim) -> str:
    """The value, its interval, and what it rests on."""
    units = "" if claim.n is None else f", n = {claim.n:,} {claim.unit}{'s' * (claim.n != 1)}"
    if claim.missing > 0:
        units += f" ({claim.missing:,} more missing)"
    if claim.value is None:
        return f"no data{units}"
    if claim.interval is None:
        return f"{number_text(claim.value)} (too few samples){units}"
    low, high = map(number_text, claim.interval)
    return f"{number_text(claim.value)} [{low}, {high}]{units}"


def table(claims: Sequence[Claim]) -> str:
    """The claims, for a terminal."""
    indent = " " * 14
    lines = []
    for entry in claims:
        lines.append(f"{entry.verdict:<14}{entry.id} = {measurement_text(entry)}")
        lines += textwrap.wrap(entry.text, 100, initial_indent=indent, subsequent_indent=indent)
    return "\n".join(lines)
