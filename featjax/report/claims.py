"""A paper's statements, turned into measurements with a verdict."""

import dataclasses
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from featjax.analysis.statistics import Interval, of_samples


@dataclasses.dataclass(frozen=True)
class Claim:
    """One statement, as measured.

    Attributes:
      id: a stable name.
      source: where the paper makes the statement.
      statement: the statement, then the measurement and its criterion.
      value: the measurement; None if the run has no data for it.
      interval: its 95% bootstrap interval; None with fewer than three samples.
      verdict: "holds" if the whole interval meets the criterion, "fails" if none of it does, and
        otherwise "inconclusive".
    """

    id: str
    source: str
    statement: str
    value: float | None
    interval: tuple[float, float] | None
    verdict: str

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> "Claim":
        return cls(**{**entry, "interval": entry["interval"] and tuple(entry["interval"])})


def claim(
    id: str,
    source: str,
    statement: str,
    measure: str,
    samples: Any,
    *,
    above: float | None = None,
    below: float | None = None,
    estimate: Callable[[np.ndarray], Interval] = of_samples,
) -> Claim:
    """Judges whether the mean of `samples`, leaving out NaN, is `above` or `below` a bound.

    Samples that are not independent need their own way to `estimate` it.
    """
    mean, low, high = estimate(np.asarray(samples, np.float64))
    interval = None if np.isnan(low) else (low, high)
    sign, side, bound = (1, "above", above) if below is None else (-1, "below", below)
    assert bound is not None
    met = {sign * (end - bound) > 0 for end in interval or ()}
    verdict = "inconclusive" if len(met) != 1 else "holds" if True in met else "fails"
    value = None if np.isnan(mean) else mean
    text = f"{statement}. Criterion: {measure} is {side} {bound:.4g}."
    return Claim(id, source, text, value, interval, verdict)


def number_text(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def measurement_text(claim: Claim) -> str:
    if claim.value is None:
        return "no data"
    if claim.interval is None:
        return f"{number_text(claim.value)} (too few samples)"
    low, high = map(number_text, claim.interval)
    return f"{number_text(claim.value)} [{low}, {high}]"


def table(claims: Sequence[Claim]) -> str:
    """The claims, for a terminal."""
    indent = " " * 14
    lines = []
    for entry in claims:
        lines.append(f"{entry.verdict:<14}{entry.id} = {measurement_text(entry)}")
        lines += textwrap.wrap(
            entry.statement, 100, initial_indent=indent, subsequent_indent=indent
        )
    return "\n".join(lines)
