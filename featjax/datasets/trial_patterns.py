"""Patterns across trials which show that a table does not mean what its columns were said to."""

import re

import numpy as np
import pandas as pd

from featjax.base.checks import InputError
from featjax.files.trial_tables import TrialTable

_LIKE_A_REWARD = re.compile(r"(?i)(.*[ _.])?(reward(ed)?|payoff|points|won|win|acc(uracy)?|corr)")
# Fewer trials than this cannot show a pattern.
_FEWEST = 10
# A difference of so many standard errors is no accident.
_SURE = 4
# All that a column of right and wrong holds.
ACCURACY_CODES = frozenset({"0", "1", "-1", ""})


def _surely_more(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the first of two paired events is surely the more common, by McNemar's test."""
    return bool(np.sum(a) - np.sum(b) > _SURE * np.sqrt(np.sum(a != b)))


def require_no_withheld_answers(
    table: TrialTable, inputs: list[str], blank: np.ndarray, taught: np.ndarray, heading: str
) -> None:
    """Refuses stimuli that never have a target, and mostly get no response, as on no-go trials.

    `blank` says which rows have neither, and `taught` which have a target.
    """
    if not inputs or np.count_nonzero(blank) < _FEWEST:
        return
    shown = np.all([table.filled(name) for name in inputs], axis=0)
    rows = pd.DataFrame({"blank": blank, "taught": taught})[shown]
    by_stimulus = rows.groupby([table.texts(name)[shown] for name in inputs]).transform("mean")
    withheld = rows.blank & (by_stimulus.taught == 0) & (by_stimulus.blank > 0.3)
    # A stimulus that is sometimes answered is a trial's, and not an instruction's.
    if withheld.sum() >= _FEWEST and (by_stimulus.blank[withheld] < 1).any():
        refuse_none(table, int(np.flatnonzero(shown)[withheld.argmax()]), heading)


def refuse_none(table: TrialTable, row: int, heading: str) -> None:
    raise InputError(
        f"{table.place(row, heading)} may say that the right answer is not to respond. If so, list "
        "the choices with None among them. If such trials have no feedback, give missing='None'."
    )


def require_one_row_a_trial(
    table: TrialTable,
    subject: np.ndarray,
    series: np.ndarray,
    taught: np.ndarray,
    response: np.ndarray,
) -> None:
    """Refuses a row for each screen, which would tell a learner the answer before asking for it."""
    answered = ~np.isnan(response)
    alike = np.diff(series) == 0
    has_echo = np.r_[False, alike & ~answered[:-1]] | np.r_[alike & ~answered[1:], False]
    echoes = np.bincount(subject, has_echo & answered)
    counts = np.bincount(subject, answered)
    suspect = (counts >= _FEWEST) & (echoes > 0.9 * counts)
    advice = (
        "If the table has a row for each screen, keep one row a trial with select. If every row is "
        "a trial, give select={} (--select=all)."
    )
    if suspect.any() or (counts.sum() >= _FEWEST and echoes.sum() > 0.8 * counts.sum()):
        row = int(np.argmax(has_echo & answered & (suspect[subject] | ~suspect.any())))
        raise InputError(
            f"Responses, such as that at {table.place(row)}, lie beside a row with the same "
            f"stimulus and no response. {advice}"
        )
    outcome = np.nan_to_num([taught, response], nan=-np.pi)
    repeats = alike & ~np.diff(outcome).any(axis=0)
    runs = np.diff(np.flatnonzero(np.r_[True, ~repeats, True]))
    if len(runs) >= 3 * _FEWEST + len(counts) and np.mean(runs > 1) > 0.99:
        raise InputError(f"Nearly every row is repeated, as {table.place(0)} is. {advice}")


def require_no_reward_as_target(
    heading: str, series: np.ndarray, target: np.ndarray, response: np.ndarray
) -> None:
    """Refuses targets of 0 and 1 that say whether a response of 0 or 1 was rewarded.

    The right answer that such rewards imply is then steadier, from one trial of a stimulus to its
    next, than they are themselves. `series` numbers each sequence's stimuli.
    """
    both = ~np.isnan(target + response)
    order = np.flatnonzero(both)[np.argsort(series[both], kind="stable")]
    given = target[order]
    implied = given == response[order]
    follows = np.diff(series[order]) == 0
    steadier = _surely_more(*((x[1:] == x[:-1])[follows] for x in (implied, given)))
    if _LIKE_A_REWARD.fullmatch(heading) or (steadier and _surely_more(given == 1, implied)):
        raise InputError(
            f"{heading!r} looks like whether each response was rewarded. If so, give it as reward, "
            "not as target. If it is the right answer, give kind='choices'."
        )


def require_no_accuracy(
    table: TrialTable, heading: str, right: np.ndarray, agrees: np.ndarray
) -> None:
    """Refuses a column of right answers that only says whether each response was right.

    `right` is 1 where the feedback bore the response out. `agrees` is 1 where it bore the column
    out, if that is read as the right answer. Both are NaN where it did neither.
    """
    texts = table.texts(heading)
    if not set(texts) <= ACCURACY_CODES:
        return
    known = ~np.isnan(right) & (texts != "")
    as_accuracy = ((texts == "1") == (right == 1))[known]
    as_answer = (agrees == 1)[known]
    exact = as_accuracy.all() and not as_answer.all()
    if exact or _surely_more(as_accuracy, as_answer):
        raise InputError(
            f"{heading!r} says whether each response was right, as response == target does. But "
            "correct must name the right answer itself. Name that column, or leave correct out."
        )
