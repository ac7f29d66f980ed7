"""Targets, rewards and responses as numbers. What could be read in two ways is refused."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files.trial_tables import TrialTable, plain
from featjax.labelled.names import natural

KINDS = ("choices", "accept", "radians", "degrees", "numbers")
TURNS = {"radians": 2 * np.pi, "degrees": 360.0}
_MOST_CHOICES = 64
# More whole numbers than this may be amounts, and are not taken for choices unasked.
_PLAIN_CHOICES = 12
_ACCEPTS = {"1": 1, "yes": 1, "y": 1, "accept": 1, "go": 1}
_ACCEPTS |= {"0": 0, "-1": 0, "no": 0, "n": 0, "reject": 0, "nogo": 0}
# What people write for a missed response.
_LIKE_A_MISS = re.compile(
    r"[-–—_.?/*]+|miss(ed|ing)?|time[d ]*_?out|too[ _]?(slow|late)|no[ _-]?(resp\w*|answer|key)"
    r"|omi(t|tted|ssion)|nr|undefined|-9+|-?99+[89]?"
)
_SAY_MISSING = "If it stands for a missed response, list it in missing"
# Fewer trials than this cannot show a pattern.
_FEWEST = 20


class Coding(NamedTuple):
    """How a study's answers become numbers.

    Attributes:
      kind: one of `KINDS`.
      choices: their names. A choice becomes its place here.
      period: of an angle, in the table's units. It becomes 2π.
    """

    kind: str
    choices: tuple[str, ...] = ()
    period: float | None = None

    def targets(self, table: TrialTable, heading: str) -> np.ndarray:
        if self.kind == "choices":
            return self.responses(table, heading)
        return table.numbers(heading) * (2 * np.pi / self.period if self.period else 1)

    def responses(self, table: TrialTable, heading: str) -> np.ndarray:
        if self.kind == "accept":
            advice = "which neither accepts nor rejects. Write 1 or yes, and 0 or no."
            return _coded(table, heading, _ACCEPTS, f"{advice} {_SAY_MISSING}.")
        if self.kind != "choices":
            return self.targets(table, heading)
        advice = (
            f"which is no target or choice ({checks.listing(self.choices)}). If it could be "
            f"chosen, list all that could in choices. {_SAY_MISSING}. If the target is what a "
            "choice earned, give it as reward; or kind='accept', if it is the reward for accepting."
        )
        return _coded(table, heading, {name: i for i, name in enumerate(self.choices)}, advice)


def _coded(table: TrialTable, heading: str, codes: Mapping[str, int], advice: str) -> np.ndarray:
    values = pd.Series(table.texts(heading)).map(codes).to_numpy(float)
    if (unknown := np.isnan(values) & table.filled(heading)).any():
        row = int(unknown.argmax())
        raise InputError(
            f"{table.place(row, heading)} holds {table.cells[heading].iloc[row][:40]!r}, {advice}"
        )
    return values


def kind_of(table: TrialTable, heading: str) -> str:
    """It recognises choices, and asks about anything else."""
    if table.share_of_numbers(heading) < 0.5:
        return "choices"
    values = _distinct(table, heading)
    numbers = pd.to_numeric(pd.Series(values), errors="coerce").dropna()
    if len(values) <= _PLAIN_CHOICES and not (numbers % 1).any():
        return "choices"
    raise InputError(
        f"The values in {heading!r} are {len(values):,} different numbers. Say what they are with "
        f"kind, one of: {', '.join(KINDS)}. If they are what a choice earned, give them as reward."
    )


def _distinct(table: TrialTable, *headings: str) -> list[str]:
    return sorted({text for x in headings for text in table.texts(x)} - {""}, key=natural)


def listed_choices(choices: object) -> tuple[str, ...]:
    for name in checks.several(choices):
        checks.instance("choices", name, str | Real | None, "a list of texts or numbers")
    names = tuple(plain(str(name)) or "none" for name in checks.several(choices))
    checks.distinct("choices", names)
    if not 2 <= len(names) <= _MOST_CHOICES:
        raise InputError(f"choices must list 2 to {_MOST_CHOICES} names, not {len(names):,}.")
    return names


def choices_in(table: TrialTable, headings: Sequence[str], sure: bool) -> tuple[str, ...]:
    """The different values of these columns. Unless it is `sure` that none stands for a missed
    response, it refuses one that might."""
    names = _distinct(table, *headings)
    if not 2 <= len(names) <= _MOST_CHOICES:
        raise InputError(
            f"Choices need 2 to {_MOST_CHOICES} different values, but {headings[0]!r} has "
            f"{len(names):,} that are not missing. List them in choices, with None if not "
            "responding is one."
        )
    negative = [name for name in names if re.fullmatch(r"-\d+", name)]
    # Among 1 and 2, a −1 is a code. Beside 1 alone, or beside −2, it is a choice.
    codes = negative if len(negative) == 1 and len(names) > 2 else []
    codes += [name for name in names if _LIKE_A_MISS.fullmatch(name) and "+" not in names]
    if codes and not sure:
        raise InputError(
            f"{headings[0]!r} holds {codes[0]!r}. {_SAY_MISSING}. If it is a choice, list all of "
            "them in choices."
        )
    return tuple(names)


def require_earning_choices(
    choices: Sequence[str], response: np.ndarray, reward: np.ndarray
) -> None:
    """Refuses a choice that is more likely a slip of the pen, or a code for a miss."""
    answered = np.count_nonzero(~np.isnan(response))
    for code, name in enumerate(choices):
        earned = reward[response == code]
        rare = len(earned) < 0.2 * answered / len(choices)
        barren = np.all(np.isnan(earned) | (earned == 0) | (earned == np.nanmin(reward)))
        odd = rare and (barren or len(earned) <= 2)
        if name.isdigit() and int(name) < 9:  # Among keys numbered from 1, the usual code is 0.
            odd = name == "0" and barren
        if odd and len(choices) > 2:
            raise InputError(
                f"The response {name!r} is very rare, or never earns a reward. {_SAY_MISSING}. If "
                "it is a choice, list all of them in choices."
            )


def require_chosen_targets(
    choices: Sequence[str], target: np.ndarray, response: np.ndarray
) -> None:
    for code, name in enumerate(choices):
        if np.sum(target == code) >= 50 and not np.any(response == code):
            raise InputError(
                f"The target {name!r} is common, but is never the response. Write the responses as "
                "the targets are written. If it means not responding, list the choices with None "
                "for it. If the target is what a choice earned, give it as reward."
            )


def require_no_codes(table: TrialTable, heading: str) -> None:
    """Refuses a number such as −999 that lies apart from a column's others."""
    try:
        values = table.numbers(heading)
    except InputError as error:
        raise InputError(f"{error} {_SAY_MISSING}.") from None
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    nines = np.array([bool(re.fullmatch(r"-9|-?99+[0-9]?", f"{x:g}")) for x in distinct], bool)
    for value, count, is_nines in zip(distinct, counts, nines, strict=True):
        if not is_nines and value not in (distinct[0], distinct[-1]):
            continue
        others = distinct[~nines & (distinct != value)]
        if len(others) < 2 or count > counts.sum() / 2:
            continue
        apart = max(others[0] - value, value - others[-1]) / np.ptp(others)
        many = len(others) > 3
        suspect = (
            (is_nines and apart > 0.25)
            or (many and count >= 3 and apart > 3)
            or (many and value == -1 and others[0] >= 0)
        )
        if suspect:
            row = int(np.argmax(values == value))
            raise InputError(
                f"{table.place(row, heading)} holds {value:g}, but the other values run from "
                f"{others[0]:g} to {others[-1]:g}. {_SAY_MISSING}. If every number is meant, give "
                "missing=() (--missing=none)."
            )


def period_of(table: TrialTable, kind: str, headings: Sequence[str], period: float | None) -> float:
    """The period of angles, whose responses have the last of these headings.

    It refuses a doubtful unit, and angles that may be orientations.
    """
    if period is not None:
        return checks.positive("period", period)
    turn = TURNS[kind]
    columns = [table.numbers(heading) for heading in headings]
    for heading, values in zip(headings, columns, strict=True):
        largest = np.abs(np.nan_to_num(values)).max()
        if largest > 2 * turn or (kind == "degrees" and largest <= 2 * np.pi):
            raise InputError(
                f"The largest angle in {heading!r} is {largest:.4g}, which is unlike {kind}. All "
                "columns need the same unit. List any code for a missed response in missing."
            )
    responses = columns[-1][~np.isnan(columns[-1])]
    if len(responses) >= _FEWEST and np.ptp(responses) <= 0.505 * turn:
        raise InputError(
            f"The angles in {headings[-1]!r} cover only half a turn. If they are orientations, "
            f"give period={turn / 2:.7g}. If they are directions, give period={turn:.7g}."
        )
    return turn


def require_one_scale(target: np.ndarray, response: np.ndarray) -> None:
    """Refuses numbers that are answered in other units than they are taught."""
    centre = np.nanmean(target)
    if np.nanmedian(np.abs(response - centre)) > 5 * np.nanstd(target):
        raise InputError(
            f"The targets run from {np.nanmin(target):g} to {np.nanmax(target):g}, but the "
            f"responses from {np.nanmin(response):g} to {np.nanmax(response):g}. Write both in the "
            "same units."
        )
