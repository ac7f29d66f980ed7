"""What subjects were shown, what they answered and what they were told, trial by trial."""

import dataclasses
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets import trial_answers as answers
from featjax.datasets import trial_patterns as patterns
from featjax.datasets.trial_answers import KINDS, TURNS, Coding
from featjax.datasets.trial_order import in_order, matching, numbered, require_filled
from featjax.files.rows import USUAL, Layout
from featjax.files.trial_tables import Source, TrialTable, plain, read_trial_table

Columns = str | Sequence[str]
# The headings that each argument of `read_trials` names.
Roles = Mapping[str, list[str]]

_MOST_INPUTS = 2_000
_MOST_INPUT_VALUES = 40_000_000
_MOST_OUTPUTS = 64
_IDENTIFIER = re.compile(r".*[a-z](ID|Id)|(?i:(.*[ _.])?(id|stim|stimulus|item|image|object|cue))")
# PsychoPy writes None or [] for a missed response, and jsPsych null.
_NO_RESPONSE = "None", "null", "[]"
_ANSWERS = "target", "correct", "response"


@dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """Trials in order, sequence after sequence and subject after subject. See `read_trials`.

    Attributes:
      table: their rows, with every column.
      kind: of the responses; one of "choices", "accept", "radians", "degrees" and "numbers".
      subjects: their names. `subject` has each trial's place among them.
      starts: each sequence's first trial, and then the number of trials.
      inputs: a number as it was read, and a category as a one-hot code. With no stimulus, it is 1.
      input_column: the column, from 0, that each input comes from.
      stimulus: a number that trials share if their inputs are the same.
      output: which of the questions each trial asks, from 0.
      target, correct, response: the answer that was shown, the right answer and the subject's
        answer, or NaN. A choice is its place in `choices`, an angle is in radians, and 1 accepts.
      reward: what each response earned, or NaN. None if the feedback was the target.
      period: of an angle, in the table's units.
      roles: the headings that each argument named.
      categories: the names of those of each input and of the output, by heading.
      feedback: the rows that had it, as that argument gave them.
    """

    table: TrialTable
    kind: str
    subjects: tuple[str, ...]
    subject: Int[np.ndarray, " trial"]
    starts: Int[np.ndarray, " sequence_and_end"]
    inputs: Float[np.ndarray, "trial input"]
    input_column: Int[np.ndarray, " input"]
    stimulus: Int[np.ndarray, " trial"]
    output: Int[np.ndarray, " trial"]
    target: Float[np.ndarray, " trial"]
    correct: Float[np.ndarray, " trial"]
    response: Float[np.ndarray, " trial"]
    reward: Float[np.ndarray, " trial"] | None
    choices: tuple[str, ...]
    period: float | None
    roles: Roles
    categories: Mapping[str, list[str]]
    feedback: Mapping[str, object]

    def __len__(self) -> int:
        return len(self.subject)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self.roles["inputs"])

    @property
    def categorical(self) -> tuple[bool, ...]:
        """Whether each column of inputs holds categories."""
        return tuple(name in self.categories for name in self.input_names)

    @property
    def response_name(self) -> str:
        return self.roles["response"][0]

    @property
    def lengths(self) -> Int[np.ndarray, " sequence"]:
        return np.diff(self.starts)

    @property
    def sequence(self) -> Int[np.ndarray, " trial"]:
        """Each trial's sequence, from 0."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def position(self) -> Int[np.ndarray, " trial"]:
        """Each trial's place in its sequence, from 0."""
        return np.arange(len(self)) - np.repeat(self.starts[:-1], self.lengths)

    @property
    def series(self) -> Int[np.ndarray, " trial"]:
        """A number that trials share if they have the same sequence, stimulus and question."""
        return _numbers_of_rows(np.c_[self.sequence, self.stimulus, self.output])

    def __repr__(self) -> str:
        shortest = self.lengths.min()
        longest = self.lengths.max()
        span = f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
        counts = {name: f"{len(names)} categories" for name, names in self.categories.items()}
        inputs = [f"{name} ({counts.get(name, 'a number')})" for name in self.input_names]
        kind = self.kind
        if self.choices:
            kind = f"choices of {checks.listing(self.choices)}"
        if self.period:
            kind = f"angles with a period of {self.period:.4g}"
        if self.output.any():
            kind += f", to {self.output.max() + 1} questions"
        feedback = f"the answer in {checks.listing(self.roles['target'])}"
        if self.reward is not None:
            feedback = f"rewards from {np.nanmin(self.reward):g} to {np.nanmax(self.reward):g}"
        missed = np.isnan(self.response).sum()
        untaught = np.isnan(self.target if self.reward is None else self.reward).sum()
        return (
            f"Subjects: {len(self.subjects):,}. Sequences: {len(self.lengths):,}, "
            f"of {span} trials.\n"
            f"Inputs: {checks.listing(inputs, 8) or 'none'}. Feedback: {feedback}.\n"
            f"Responses: {len(self) - missed:,} ({kind}). "
            f"Missed: {missed:,}. Without feedback: {untaught:,}."
        )


def read_trials(
    source: Source,
    *,
    subject: Columns,
    inputs: Columns = (),
    target: str | None = None,
    reward: str | None = None,
    response: str,
    sequence: Columns = (),
    order: Columns | bool = (),
    kind: str | None = None,
    choices: Sequence[object] | None = None,
    period: float | None = None,
    missing: object = None,
    categories: Columns | None = None,
    output: str | None = None,
    correct: str | None = None,
    select: Mapping[str, object] | None = None,
    feedback: Mapping[str, object] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    quiet: bool = False,
) -> Trials:
    """Reads a table with a row for each trial, and prints what it read.

    A trial without a response is learned from, but not scored. One without a target or a reward is
    scored, but not learned from. A row with neither is left out.

    Args:
      source: a .csv, .tsv, .txt or .xlsx file, or a gzipped text file; a list, a folder or a
        pattern of them; a BIDS dataset; or a DataFrame.
      subject: the column, or columns, that say who answered. "file" is each file's name, and "sub",
        "ses" and "run" are the parts of a BIDS name.
      inputs: the columns that describe the stimulus, if there is one. Text is taken for categories.
      target: the answer that was shown as right after the response, whatever the response was.
      reward: in place of `target`, what the chosen option earned. The others' rewards were unseen.
      response: the subject's answer.
      sequence: the columns that tell apart a subject's problems, each of which is learned afresh.
      order: the columns by which to sort a sequence. By default the rows' order is used, unless it
        is in doubt; False says that it is right.
      kind: "choices"; "accept", where the target is the reward for accepting; "radians" or
        "degrees"; or "numbers". Only choices are recognised without it.
      choices: all that could be chosen, if some are never a target. With None among them, an empty
        cell is the choice of not responding.
      period: of angles, in the table's units, such as 180 for orientations.
      missing: the values that stand for no response or no feedback, such as "-" or -999. Empty says
        that none does.
      categories: the inputs whose numbers name categories. Empty says that none does.
      output: the column that says which of several questions a trial asks.
      correct: the right answer, if the feedback is noisy, absent or a reward. No learner sees it.
      select: the rows to keep, as in `{"included": 1, "phase": ["A", "B"]}`. The others are not
        learned from. Empty says that every row is a trial.
      feedback: likewise, the rows that had feedback, if the table has some on other rows too.
      separator, encoding, sheet: of the files, if those are unclear.
      quiet: whether to print nothing.
    """
    roles = _roles(
        subject=subject,
        inputs=inputs,
        sequence=sequence,
        order=None if order is False else order,
        categories=categories,
        target=target,
        reward=reward,
        response=response,
        output=output,
        correct=correct,
        select=list(checks.instance("select", select, Mapping | None, "a dict by column") or ()),
        feedback=list(
            checks.instance("feedback", feedback, Mapping | None, "a dict by column") or ()
        ),
    )
    kind = _stated_kind(kind, choices, period, rewarded=reward is not None)
    names = () if choices is None else answers.listed_choices(choices)
    for code in checks.several(missing):
        checks.instance("missing", code, str | Real | None, "texts or numbers")
    checks.flag("quiet", quiet)
    table = _table(source, roles, Layout(separator=separator, encoding=encoding, sheet=sheet))
    roles = {option: [table.heading(option, x) for x in named] for option, named in roles.items()}
    _require_separate_roles(roles)
    rows_read = len(table)

    table = table.take(matching(table, "select", select or {}))
    table = _trial_rows(table, roles, names, missing, of_choices=kind in (None, "choices"))
    table, subjects, subject_of, starts = in_order(table, roles, as_it_is=order is False)
    levels = _categories(table, roles, unsaid=categories is None)
    coding = _coding(table, roles, kind, names, period, no_codes=not checks.several(missing))
    trials = _coded(table, roles, coding, levels, feedback or {}, subjects, subject_of, starts)
    taught = trials.target if trials.reward is None else trials.reward
    if np.isnan(taught).all():
        heading = (roles["target"] or roles["reward"])[0]
        raise InputError(f"No trial has feedback in the column {heading!r}.")
    if select != {}:
        patterns.require_one_row_a_trial(table, subject_of, trials.series, taught, trials.response)
    _require_plain_answers(
        trials, kind_unsaid=kind is None, listed=bool(names) or not checks.several(missing)
    )
    if not quiet:
        print(f"Read {len(trials):,} trials from {rows_read:,} rows. {trials}", file=sys.stderr)
    return trials


def read_design(source: Source, like: Trials, payoffs: Sequence[str]) -> Trials:
    """Reads trials that nobody has answered yet, by the columns and the codes of a study.

    Its rows are in order. The columns of subjects and of sequences may be left out.
    """
    roles = dict(like.roles) | {"response": [], "reward": [], "order": [], "payoffs": list(payoffs)}
    needed = [*roles["inputs"], *roles["target"], *roles["output"], *like.feedback, *payoffs]
    table = read_trial_table(source, needed, USUAL)
    if not len(table):
        raise InputError("design has no rows.")
    present = {heading.casefold() for heading in table.cells}
    for option in "subject", "sequence", "correct", "select":
        roles[option] = [heading for heading in roles[option] if heading.casefold() in present]
    roles = {option: [table.heading(option, x) for x in named] for option, named in roles.items()}
    table = _with_blanks(table, roles, like.choices, ())
    table, subjects, subject, starts = in_order(table, roles, as_it_is=True)
    levels = {table.heading("inputs", heading): names for heading, names in like.categories.items()}
    coding = Coding(like.kind, like.choices, like.period)
    trials = _coded(table, roles, coding, levels, like.feedback, subjects, subject, starts)
    return dataclasses.replace(trials, reward=None if like.reward is None else trials.response)


def _roles(**given: object) -> Roles:
    roles = {option: [] if x is None else checks.several(x) for option, x in given.items()}
    for option, headings in roles.items():
        single = option in (*_ANSWERS, "reward", "output") and given[option] is not None
        for heading in [given[option]] if single else headings:
            checks.instance(option, heading, str, "a column's heading")
    for option in "subject", "response":
        if not roles[option]:
            raise InputError(f"{option} must name a column.")
    if bool(roles["target"]) == bool(roles["reward"]):
        raise InputError(
            "Name one column as either target or reward. A target is the right answer, whatever "
            "was chosen. A reward is what the chosen option earned."
        )
    return roles


def _stated_kind(kind: str | None, choices: object, period: object, rewarded: bool) -> str | None:
    if kind is not None:
        checks.choice("kind", kind, KINDS)
    elif period is not None:
        kind = "degrees"
    if period is not None and kind not in TURNS:
        raise InputError(f"period is for angles, but kind is {kind!r}.")
    if (rewarded or choices is not None) and kind not in (None, "choices"):
        option = "reward" if rewarded else "choices"
        raise InputError(f"With {option}, a response is a choice. Leave out kind and period.")
    return "choices" if rewarded else kind


def _table(source: Source, roles: Roles, layout: Layout) -> TrialTable:
    try:
        return read_trial_table(source, [x for named in roles.values() for x in named], layout)
    except InputError as error:
        if not any(f"for trials, {heading!r}" in str(error) for heading in roles["subject"]):
            raise
        raise InputError(
            f"{error} If each file is one subject's, give subject='file', or 'sub' for BIDS names."
        ) from None


def _require_separate_roles(roles: Roles) -> None:
    checks.distinct("inputs", roles["inputs"])
    (response,) = roles["response"]
    for option in "inputs", "target", "reward", "correct", "output", "subject", "sequence", "order":
        if response in roles[option]:
            raise InputError(
                f"{response!r} is both the response and in {option}, so it would predict itself."
            )
    for option in "inputs", "output":
        if shown := set(roles[option]) & set(roles["reward"]):
            raise InputError(
                f"{shown.pop()!r} is in {option}, but is the reward, which follows the response. "
                "Leave it out."
            )
    if stray := set(roles["categories"]) - set(roles["inputs"]):
        raise InputError(f"categories names {stray.pop()!r}, which is not among the inputs.")


def _missing_codes(missing: object) -> set[str]:
    return {plain(str(code)) for code in checks.several(() if missing is None else missing)}


def _with_blanks(
    table: TrialTable, roles: Roles, choices: Sequence[str], missing: object
) -> TrialTable:
    """Empties the cells that stand for nothing. If None is a choice, an empty answer is that."""
    table = table.replaced(table.cells, lambda text: "" if text in _NO_RESPONSE else text)
    answered = [heading for option in _ANSWERS for heading in roles[option]]
    if "none" in choices:
        table = table.replaced(answered, lambda text: text or "none")
    codes = _missing_codes(missing)
    return table.replaced([*answered, *roles["reward"]], lambda x: "" if plain(x) in codes else x)


def _trial_rows(
    raw: TrialTable, roles: Roles, choices: Sequence[str], missing: object, of_choices: bool
) -> TrialTable:
    """The rows that have a response or a target."""
    table = _with_blanks(raw, roles, choices, missing)
    (response,) = roles["response"]
    (feedback,) = roles["target"] or roles["reward"]
    # Where nothing is written, not responding may be a choice, unless a code says otherwise.
    codes = _missing_codes(missing)
    coded = np.any([np.isin(raw.texts(x), list(codes)) for x in (response, feedback)], axis=0)
    doubtful = ~coded & (missing is None or (bool(codes) and "none" not in codes))
    answered = table.filled(response)
    taught = table.filled(feedback)
    # Rows of instructions have no stimulus. Without inputs, they have no feedback.
    shown = np.any([table.filled(heading) for heading in roles["inputs"] or [feedback]], axis=0)
    if "none" in choices:
        return table.take(shown & (answered | taught))
    if not answered.any():
        raise InputError(f"Every response in the column {response!r} is empty or missing.")
    if roles["reward"]:
        unanswered = taught & ~answered & doubtful
        if len(set(table.texts(feedback)[unanswered])) > 1:
            row = int(np.argmax(unanswered))
            raise InputError(
                f"Rewards differ between rows with no response, such as {table.place(row)}. If not "
                "responding is a choice, list the choices with None among them. If the table has a "
                "row for each screen, use select. To leave such rows out, give missing='None'."
            )
        return table.take(answered)
    blank = ~answered & ~taught
    if of_choices:
        written = blank & doubtful & shown & raw.filled(feedback)
        if written.any():
            patterns.refuse_none(table, int(written.argmax()), feedback)
        patterns.require_no_withheld_answers(
            table, roles["inputs"], blank & doubtful, taught, feedback
        )
    return table.take(~blank)


def _coding(
    table: TrialTable,
    roles: Roles,
    kind: str | None,
    choices: tuple[str, ...],
    period: float | None,
    no_codes: bool,
) -> Coding:
    """`no_codes` says that the user has ruled out a code for a missed response."""
    naming = roles["target"] or roles["response"]
    kind = kind or ("choices" if choices else answers.kind_of(table, naming[0]))
    numeric = {"choices": roles["reward"], "accept": roles["target"]}
    for heading in numeric.get(kind, [x for option in _ANSWERS for x in roles[option]]):
        if not no_codes:
            answers.require_no_codes(table, heading)
    if kind == "choices":
        # A right answer that was never shown or chosen is a choice too. A 0 or 1 may be accuracy.
        right = [x for x in roles["correct"] if not set(table.texts(x)) <= patterns.ACCURACY_CODES]
        return Coding(kind, choices or answers.choices_in(table, [*naming, *right], no_codes))
    if len(set(table.texts(naming[0])) - {""}) == 1:
        raise InputError(
            f"Every target in {naming[0]!r} is the same, so there is nothing to learn."
        )
    if kind in TURNS:
        angles = [heading for option in _ANSWERS for heading in roles[option]]
        return Coding(kind, period=answers.period_of(table, kind, angles, period))
    return Coding(kind, ("reject", "accept") if kind == "accept" else ())


def _categories(table: TrialTable, roles: Roles, unsaid: bool) -> dict[str, list[str]]:
    """The names of the categories in each column that has them. It refuses too many."""
    levels = {}
    width = 0
    for heading in roles["inputs"]:
        require_filled(table, heading)
        if (
            heading in roles["categories"] + roles["output"]
            or table.share_of_numbers(heading) < 0.5
        ):
            levels[heading] = numbered(table, [heading])[1]
        elif unsaid and _IDENTIFIER.fullmatch(heading):
            values = table.numbers(heading)
            if not (values % 1).any() and len(np.unique(values)) > 2:
                raise InputError(
                    f"The numbers in {heading!r} may name stimuli, or measure them. Give "
                    f"categories={heading!r} if they are names, and otherwise categories=() "
                    "(--categories=none)."
                )
        width += len(levels.get(heading, [heading]))
        if width > _MOST_INPUTS or width * len(table) > _MOST_INPUT_VALUES:
            raise InputError(
                f"With {heading!r}, {len(table):,} trials have {width:,} inputs, one for each "
                f"number or category. The limits are {_MOST_INPUTS:,} inputs, and "
                f"{_MOST_INPUT_VALUES:,} in all trials. Describe the stimuli by their features, or "
                "select fewer subjects."
            )
    for heading in roles["output"]:
        if len(questions := numbered(table, [heading])[1]) > _MOST_OUTPUTS:
            raise InputError(
                f"output names {len(questions):,} questions. The limit is {_MOST_OUTPUTS}."
            )
        levels[heading] = questions
    return levels


def _places(table: TrialTable, heading: str, names: Sequence[str]) -> np.ndarray:
    require_filled(table, heading)
    places = pd.Index(names).get_indexer(table.names(heading))
    if (places < 0).any():
        row = int(places.argmin())
        raise InputError(
            f"{table.place(row, heading)} holds {table.names(heading)[row]!r}, which the study "
            f"never had. It had {checks.listing(names)}."
        )
    return places


def _numbers_of_rows(values: np.ndarray) -> np.ndarray:
    """A number for each row, which equal rows share. They rise with the rows' values."""
    return pd.DataFrame(values).groupby(list(range(values.shape[1]))).ngroup().to_numpy()


def _coded(
    table: TrialTable,
    roles: Roles,
    coding: Coding,
    levels: Mapping[str, list[str]],
    feedback: Mapping[str, object],
    subjects: tuple[str, ...],
    subject: np.ndarray,
    starts: np.ndarray,
) -> Trials:
    columns = []
    codes = []
    for heading in roles["inputs"]:
        require_filled(table, heading)
        if heading in levels:
            columns.append(_places(table, heading, levels[heading]))
            codes.append(np.eye(len(levels[heading]), dtype=np.float32)[columns[-1]])
        else:
            columns.append(table.numbers(heading))
            codes.append(columns[-1][:, None])
    if not codes:
        columns = [np.ones(len(table))]
        codes = [columns[0][:, None]]
    output = np.zeros(len(table), int)
    for heading in roles["output"]:
        output = _places(table, heading, levels[heading])

    blank = np.full(len(table), np.nan)
    shown = matching(table, "feedback", feedback)
    target = coding.targets(table, *roles["target"]) if roles["target"] else blank
    trials = Trials(
        table=table,
        kind=coding.kind,
        subjects=subjects,
        subject=subject,
        starts=starts,
        inputs=np.hstack(codes),
        input_column=np.repeat(np.arange(len(codes)), [code.shape[1] for code in codes]),
        stimulus=_numbers_of_rows(np.column_stack(columns)),
        output=output,
        target=np.where(shown, target, np.nan),
        correct=target,
        response=coding.responses(table, *roles["response"]) if roles["response"] else blank,
        reward=np.where(shown, table.numbers(*roles["reward"]), np.nan)
        if roles["reward"]
        else None,
        choices=coding.choices,
        period=coding.period,
        roles=roles,
        categories=levels,
        feedback=feedback,
    )
    right = target
    for heading in roles["correct"]:
        _require_right_answers(trials, coding, heading)
        right = np.where(table.filled(heading), coding.targets(table, heading), target)
    if trials.reward is None:
        # On a trial without one, the right answer is the last one for that stimulus and question.
        right = pd.Series(right).groupby(trials.series).ffill().to_numpy()
    return dataclasses.replace(trials, correct=right)


def _require_right_answers(trials: Trials, coding: Coding, heading: str) -> None:
    """Refuses a column of accuracy in the place of the right answers."""
    table = trials.table
    if not trials.choices or np.isnan(trials.response).all():
        return
    codes = {name: i for i, name in enumerate(trials.choices)}
    if coding.kind == "accept":
        codes = {"1": 1, "0": 0, "-1": 0}
    as_answer = pd.Series(table.texts(heading)).map(codes).to_numpy(float)
    if trials.reward is None:
        shown = trials.correct
        if coding.kind == "accept":
            shown = np.where(np.abs(shown) > 0, shown > 0, np.nan)
        right = np.where(np.isnan(shown + trials.response), np.nan, shown == trials.response)
        agrees = as_answer == shown
    else:
        paid = trials.reward > (np.nanmin(trials.reward) + np.nanmax(trials.reward)) / 2
        right = np.where(np.isnan(trials.reward), np.nan, paid)
        agrees = (as_answer == trials.response) == paid
    patterns.require_no_accuracy(table, heading, right, agrees)


def _require_plain_answers(trials: Trials, kind_unsaid: bool, listed: bool) -> None:
    """`listed` says that the user has named the choices, or said that no code is missing."""
    if trials.kind == "numbers":
        answers.require_one_scale(trials.target, trials.response)
    if trials.kind != "choices":
        return
    if trials.reward is not None:
        if not listed:
            answers.require_earning_choices(trials.choices, trials.response, trials.reward)
        return
    answers.require_chosen_targets(trials.choices, trials.target, trials.response)
    if kind_unsaid and trials.choices in (("0", "1"), ("-1", "1")):
        (heading,) = trials.roles["target"]
        patterns.require_no_reward_as_target(heading, trials.series, trials.target, trials.response)
