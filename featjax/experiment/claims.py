"""A paper's statements, turned into measurements with a verdict."""

import dataclasses
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from featjax.analysis.statistics import Interval, of_samples
from featjax.base import checks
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
      interval: its 95% bootstrap interval; None with fewer than three samples.
      verdict: "holds" if the whole interval meets the criterion, "fails" if none of it does, and
        otherwise "inconclusive".
      criterion: what is measured, and what it must be.
    """

    id: str
    source: str
    statement: str
    value: float | None
    interval: tuple[float, float] | None
    verdict: str
    criterion: str = ""

    def __post_init__(self) -> None:
        for name in ("id", "source", "statement", "verdict", "criterion"):
            checks.instance(name, getattr(self, name), str, "text")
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
        return _JOINT.join(filter(None, (self.statement, self.criterion)))

    def to_dict(self) -> dict[str, Any]:
        """As `claims.json` has it, with the criterion at the end of the statement."""
        fields = dataclasses.asdict(self) | {"statement": self.text}
        del fields["criterion"]
        return fields

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> "Claim":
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
    estimate: Callable[[np.ndarray], Interval] = of_samples,
) -> Claim:
    """Judges whether the mean of `samples`, leaving out NaN, is `above` or `below` a bound, or
    `within` a margin of zero on both sides.

    Args:
      id, source, statement: as in `Claim`.
      measure: what the samples are, in words that " is above 0." can follow.
      samples: independent ones, such as one for each seed. Their mean's interval is a bootstrap.
      estimate: from the samples to an `analysis.Interval`, if they are not independent.
    """
    for name, text in {"statement": statement, "measure": measure}.items():
        checks.instance(name, text, str, "text")
    bounds = {"above": above, "below": below, "within": within}
    if len([checks.number(name, x) for name, x in bounds.items() if x is not None]) != 1:
        raise checks.InputError("A claim needs just one of above, below and within.")
    checks.instance("estimate", estimate, Callable, "a function")
    empty = samples == [] if isinstance(samples, list) else getattr(samples, "size", 1) == 0
    mean, low, high = estimate(
        np.empty(0) if empty else checks.array("samples", samples, missing=True)
    )
    interval = None if np.isnan(low) else (low, high)
    if within is not None:
        least, most, words = -within, within, f"within {within:.4g} of 0"
    elif below is not None:
        least, most, words = -np.inf, below, f"below {below:.4g}"
    else:
        assert above is not None
        least, most, words = above, np.inf, f"above {above:.4g}"
    holds, fails = least < low and high < most, high <= least or low >= most
    verdict = "holds" if holds else "fails" if fails else "inconclusive"
    value = None if np.isnan(mean) else mean
    return Claim(
        id,
        source,
        f"{statement.removesuffix('.')}.",
        value,
        interval,
        verdict,
        f"{measure} is {words}.",
    )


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
        lines += textwrap.wrap(entry.text, 100, initial_indent=indent, subsequent_indent=indent)
    return "\n".join(lines)
