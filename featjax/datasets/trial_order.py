"""Which rows of a table are trials, whose they are, and the order in which they came."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files.trial_tables import TrialTable, plain
from featjax.labelled.names import natural

_COUNTER = re.compile(
    r"(?i)(trial|block|session|ses|run)s?([ _.]?(no|nr|num(ber)?|n|i|idx|index|count))?|index"
    r"|.*\.this(trial|rep)?n"
)


def matching(table: TrialTable, option: str, wanted: Mapping[str, object]) -> np.ndarray:
    """Which rows have one of the wanted values in each of these columns."""
    kept = np.ones(len(table), bool)
    for given, values in wanted.items():
        heading = table.heading(option, given)
        cells, listed = table.texts(heading), [plain(str(x)) for x in checks.several(values)]
        present = sorted(set(cells), key=natural)
        if not isinstance(values, range):
            for value in listed:
                checks.choice(f"value of {heading!r}, for {option},", value, present)
        kept &= pd.Index(cells).isin(listed)
    if not kept.any():
        raise InputError(
            f"No row has all that {option} asks for." if wanted else "There are no rows."
        )
    return kept


def require_filled(table: TrialTable, heading: str) -> None:
    if not (filled := table.filled(heading)).all():
        raise InputError(
            f"{table.place(int(filled.argmin()), heading)} is empty, but the row has a target or a "
            "response. Fill it in, or leave such rows out with select."
        )


def numbered(table: TrialTable, headings: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The place of each row among the combinations of these columns' values, and their names.

    They are sorted by name, so that no result depends on the order of the file.
    """
    for heading in headings:
        require_filled(table, heading)
    if not headings:
        return np.zeros(len(table), int), [""]
    codes, keys = pd.MultiIndex.from_arrays([table.names(x) for x in headings]).factorize()
    ranked = sorted(range(len(keys)), key=lambda i: (list(map(natural, keys[i])), keys[i]))
    return np.argsort(ranked)[codes], ["/".join(keys[i]) for i in ranked]


def in_order(
    table: TrialTable, named: Mapping[str, list[str]], as_it_is: bool
) -> tuple[TrialTable, tuple[str, ...], np.ndarray, np.ndarray]:
    """The sorted table, the subjects, each trial's subject, and the sequences' starts."""
    subject, subjects = numbered(table, named["subject"])
    checks.distinct("The list of subjects", subjects)
    sequence = numbered(table, named["subject"] + named["sequence"])[0]
    for heading in named["order"]:
        require_filled(table, heading)
    keys = [table.numbers(heading) for heading in named["order"]]
    rows = np.lexsort([*keys[::-1], sequence])
    table, follows = table.take(rows), np.diff(sequence[rows]) == 0
    if keys and (tied := follows & ~np.diff(np.array(keys)[:, rows]).any(axis=0)).any():
        first, second = (table.place(int(tied.argmax()) + i) for i in (0, 1))
        raise InputError(
            f"The order is unclear: {first} and {second} are of one sequence, and have the same "
            f"{' and '.join(named['order'])}. Name a further column in order, sequence or subject."
        )
    if not keys and not as_it_is:
        roles = {x for option in ("subject", "sequence", "inputs", "output") for x in named[option]}
        counters = [x for x in table.cells if _COUNTER.fullmatch(x) and x not in roles]
        _require_clear_order(table, counters, follows, np.diff(rows) > 1)
    starts = np.flatnonzero(np.r_[True, ~follows, True])
    return table, tuple(subjects), subject[rows], starts


def _require_clear_order(
    table: TrialTable, counters: list[str], follows: np.ndarray, apart: np.ndarray
) -> None:
    """Refuses rows whose counters go back, or that lie apart with no counter to join them.

    A counter may start again when another advances, as trials do within blocks. `follows` and
    `apart` say, of each row after the first, whether it continues a sequence, and from afar.
    """
    numeric = [x for x in counters if table.share_of_numbers(x) == 1]
    steps, undecided = {x: np.diff(table.numbers(x)) for x in numeric}, follows
    while rising := [x for x, step in steps.items() if not (step[undecided] < 0).any()]:
        undecided = undecided & ~(steps.pop(rising[0]) > 0)
    if steps:
        heading, step = next(iter(steps.items()))
        row, reason = (undecided & (step < 0)).argmax(), f"{heading!r} goes back"
    elif (undecided & apart).any():
        row, reason = (undecided & apart).argmax(), "a subject's rows go on after another's"
    else:
        return
    raise InputError(
        f"The order is unclear: {reason} at {table.place(int(row) + 1)}. If a new problem or "
        "person begins there, name its column in sequence or subject. Otherwise name the columns "
        "to sort by in order, or give order=False (--order=none) if the rows are in order."
    )
