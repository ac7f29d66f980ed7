"""A study's trials as the rows that a compiled step reads."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from featjax.agents.interface import Design
from featjax.base import machine
from featjax.behaviour.responses import ResponseModel
from featjax.datasets import Trials
from featjax.kernels import online

REAL = np.dtype("float32")
MOST_STIMULI = 256


class Row(NamedTuple):
    """One trial, or an array of each field for many. Targets and responses are standardised.

    Attributes:
      target: with rewards, what each choice would earn.
      taught, answered: whether the trial had feedback, and a response.
      stimulus: its row of the design's stimuli, or −1.
    """

    x: Any
    target: Any
    taught: Any
    response: Any
    answered: Any
    question: Any
    stimulus: Any


@dataclass(frozen=True, eq=False)
class Cohort:
    """Subjects' trials, packed for a loop.

    Attributes:
      starts: each subject's first row, and then the number of rows.
    """

    tables: online.Tables
    starts: Int[np.ndarray, " subject_and_end"]

    @functools.cached_property
    def lengths(self) -> Int[np.ndarray, " subject"]:
        return np.diff(self.starts)

    @functools.cached_property
    def digest(self) -> str:
        hashed = hashlib.sha256()
        for array in *self.tables, self.starts:
            hashed.update(np.ascontiguousarray(array).data)
        return hashed.hexdigest()

    def rows(self, subjects: np.ndarray, trials: range) -> Int[np.ndarray, "run trial"]:
        """The rows of these of each subject's trials, with −1 for those that they do not have."""
        numbers = np.arange(trials.start, min(trials.stop, self.lengths[subjects].max()))
        return np.where(
            numbers < self.lengths[subjects, None], self.starts[subjects, None] + numbers, -1
        )


class Coder:
    """Writes trials for an agent, with the scales of the study that it was made from."""

    def __init__(self, study: Trials, responses: ResponseModel, standardised: bool) -> None:
        self._responses = responses
        self._questions = int(study.output.max()) + 1
        self._centre: Any = 0
        self._unit: Any = np.ones(study.inputs.shape[1])
        self._columns = np.bincount(study.input_column)
        if standardised and study.input_names:
            # Whatever the number of columns, a stimulus then has about the same length, so that one
            # guess of a rate suits most tasks.
            numeric = ~np.array(study.categorical)[study.input_column]
            spread = np.where(numeric, study.inputs.std(axis=0), 1)
            self._unit = np.where(spread > 0, spread, 1) * max(len(self._columns) / 3, 1) ** 0.5
            self._centre = np.where(numeric, study.inputs.mean(axis=0), 0)
        ranges = np.bincount(study.input_column, np.ptp(study.inputs, axis=0) / self._unit)
        # Two categories differ in two inputs, however many there are.
        spans = ranges / self._columns * np.minimum(self._columns, 2)
        self._spans = np.where(spans > 0, spans, 1)

    def inputs(self, values: np.ndarray) -> Float[np.ndarray, "trial input"]:
        return ((values - self._centre) / self._unit).astype(REAL)

    def design(self, trials: Trials) -> tuple[Design, Int[np.ndarray, " trial"]]:
        """The sequences' designs, stacked; and each trial's row of its sequence's stimuli."""
        shown = pd.DataFrame({"sequence": trials.sequence, "stimulus": trials.stimulus})
        firsts = shown.drop_duplicates().groupby("sequence").head(MOST_STIMULI)
        firsts = firsts.sort_values(["sequence", "stimulus"])
        firsts["row"] = firsts.groupby("sequence").cumcount()
        shape = len(trials.lengths), int(firsts.row.max()) + 1, trials.inputs.shape[1]
        fix = "Describe the stimuli by fewer inputs."
        machine.require_memory(12.0 * np.prod(shape), "Listing each sequence's stimuli", fix)
        stimuli = np.zeros(shape, REAL)
        present = np.zeros(shape[:2], bool)
        stimuli[firsts.sequence, firsts.row] = self.inputs(trials.inputs[firsts.index])
        present[firsts.sequence, firsts.row] = True
        design = Design(
            inputs=shape[2],
            choices=self._questions * self._responses.width,
            questions=self._questions,
            kind=self._responses.kind,
            rewarded=trials.reward is not None,
            columns=tuple(self._columns.tolist()),
            spans=tuple(self._spans.tolist()),
            stimuli=stimuli,  # type: ignore[arg-type]
            present=present,  # type: ignore[arg-type]
        )
        return design, shown.merge(firsts, "left").row.fillna(-1).to_numpy(np.int32)

    def rows(self, trials: Trials, payoffs: np.ndarray | None) -> tuple[Row, Design]:
        """With rewards, `payoffs` has what every choice would earn."""
        responses = self._responses
        design, stimulus = self.design(trials)
        if payoffs is None:
            target = responses.target_code(trials.target)
            taught = ~np.isnan(trials.target)
        else:
            target = np.nan_to_num(payoffs) / responses.unit
            taught = ~np.isnan(payoffs).any(axis=1)
        rows = Row(
            x=self.inputs(trials.inputs),
            target=target.astype(REAL),
            taught=taught,
            response=responses.code(trials.response).astype(REAL),
            answered=~np.isnan(trials.response),
            question=trials.output.astype(np.int32),
            stimulus=stimulus,
        )
        return rows, design


def cohort_of(trials: Trials, rows: Row, design: Design) -> Cohort:
    opens = np.full(len(trials), -1, np.int32)
    opens[trials.starts[:-1]] = np.arange(len(trials.lengths))
    tables = online.Tables(
        online.packed(rows, len(trials), REAL),
        online.packed(design, len(trials.lengths), REAL),
        opens,
    )
    return Cohort(tables, np.searchsorted(trials.subject, np.arange(len(trials.subjects) + 1)))


def form_of_one(stacked: Any) -> Any:
    """The shapes of one member of a stack."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), stacked)
