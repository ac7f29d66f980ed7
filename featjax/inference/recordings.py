"""What was recorded of one or more learners, checked against the task."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets import Task
from featjax.files.learning_curves import require_increasing
from featjax.inference.observation import Timetable
from featjax.labelled.conversion import as_labelled
from featjax.labelled.matching import align, reordering, selection
from featjax.labelled.names import TIME_OF_LEARNING, is_numbering
from featjax.labelled.pairs import pairs_of
from featjax.labelled.values import Labelled

FEWEST_TIMES = 3
KINDS = ("error", "accuracy", "rdms")
_NAMES = {"error": "error", "accuracy": "accuracy", "rdms": "RDMs"}


class Recordings(NamedTuple):
    """Checked recordings. NaN marks a time that a subject lacks.

    Attributes:
      times: since learning began; (time,) if all subjects share them, and else (subject, time).
      subjects: their names.
      values: (subject, time, value), for each of `KINDS` that was given.
      trials: (subject, time), behind each accuracy.
      pairs: where the RDMs' lie in the task's own RDM, in rising order.
    """

    times: np.ndarray
    subjects: list[str]
    values: dict[str, np.ndarray]
    trials: np.ndarray | None
    pairs: np.ndarray

    def times_of(self, subject: int) -> np.ndarray:
        return self.times[subject] if self.times.ndim == 2 else self.times

    def rows(self, subject: int) -> dict[str, np.ndarray]:
        """The times at which this subject has each kind of recording."""
        present = {k: np.flatnonzero(~np.isnan(x[subject, :, 0])) for k, x in self.values.items()}
        return {kind: rows for kind, rows in present.items() if len(rows)}

    def of(self, subject: int) -> dict[str, np.ndarray]:
        """Each kind that this subject has, as (time, value), without the missing times."""
        return {kind: self.values[kind][subject, rows] for kind, rows in self.rows(subject).items()}

    def last(self, subject: int) -> float:
        return max(self.times_of(subject)[rows[-1]] for rows in self.rows(subject).values())

    def design(self, subject: int, horizon: float | None = None) -> Timetable:
        """What was recorded of one subject.

        `horizon` is the last time of any subject, if the learning rate is known.
        """
        rows = self.rows(subject)
        last = self.last(subject)
        shares = np.round(self.times_of(subject) / last, 4)
        counted = self.trials is not None and "accuracy" in rows
        return Timetable(
            tuple((kind, tuple(shares[kind_rows].tolist())) for kind, kind_rows in rows.items()),
            tuple(map(int, self.trials[subject, rows["accuracy"]])) if counted else (),  # type: ignore[index]
            None if horizon is None else round(float(last / horizon), 4),
        )


def checked_recordings(
    task: Task,
    epochs: ArrayLike,
    given: Mapping[str, Any],
    trials: ArrayLike | None = None,
    items: Sequence[str] | None = None,
) -> Recordings:
    """Checks a user's recordings. `given` has each of `KINDS`, or None."""
    times = _times(epochs)
    values = {}
    names = {}
    pairs = np.zeros(0, int)
    for kind in KINDS:
        if (recorded := _padded(given.get(kind))) is None:
            continue
        if kind == "rdms":
            values[kind], names[kind], pairs = _rdms(task, recorded, times, items)
        else:
            values[kind], names[kind] = _curves(kind, recorded, times)
    if not values:
        raise InputError("Give error, accuracy or rdms.")
    first = next((kind for kind in values if names[kind]), next(iter(values)))
    subjects = names[first] or [str(i + 1) for i in range(len(values[first]))]
    checks.distinct("The list of subjects", subjects)
    counts = _trials(trials, values.get("accuracy"))
    for kind, recorded in values.items():
        order = reordering(names[kind], subjects) if names[kind] else list(range(len(recorded)))
        if order is None or len(recorded) != len(subjects):
            a, b = (checks.listing(names[k] or ()) or len(values[k]) for k in (first, kind))
            raise InputError(
                f"{first} and {kind} must have the same subjects, not {a} and {b}. Fill what a "
                "subject lacks with NaN."
            )
        if times.ndim == 2 and (len(times) != len(recorded) or order != sorted(order)):
            raise InputError(f"epochs must have a row for each subject, in the order of {kind}.")
        values[kind] = recorded[order]
        counts = counts[order] if kind == "accuracy" and counts is not None else counts
    recordings = Recordings(times, subjects, values, counts, pairs)
    for i, subject in enumerate(subjects):
        whose = f"Subject {subject}'s" if len(subjects) > 1 else "The"
        for kind, rows in (recordings.rows(i) or {"recordings": np.zeros(0, int)}).items():
            name = f"{whose} {_NAMES.get(kind, kind)}"
            if len(rows) < FEWEST_TIMES:
                raise InputError(f"{name} must cover {FEWEST_TIMES} times, not {len(rows)}.")
            if np.isnan(recordings.times_of(i)[rows]).any():
                raise InputError(f"{name} has a value where epochs has no time.")
    return recordings


def _padded(given: object) -> object:
    """A list of subjects' arrays of unequal lengths, as one that ends in NaN."""
    if not isinstance(given, list | tuple) or not all(
        isinstance(x, np.ndarray | list) for x in given
    ):
        return given
    if len(set(map(len, given))) < 2:
        return given
    try:
        arrays = [np.asarray(x, float) for x in given]
        most = max(map(len, given))
        ends = [np.full((most - len(x), *x.shape[1:]), np.nan) for x in arrays]
        return np.array(list(map(np.concatenate, zip(arrays, ends, strict=True))))
    except (TypeError, ValueError):  # The checks that follow name the argument.
        return given


def _times(epochs: object) -> np.ndarray:
    times = checks.array("epochs", _padded(epochs), missing=True)
    if (
        times.ndim not in (1, 2)
        or np.isinf(times).any()
        or (times.ndim == 1 and np.isnan(times).any())
    ):
        raise InputError("epochs must be finite times, or a row of them for each subject.")
    for row in np.atleast_2d(times):
        require_increasing(row[~np.isnan(row)])
    if (times < 0).any():
        raise InputError(
            f"Times count from the start of learning, so none can be {np.nanmin(times):g}."
        )
    return times


def _trials(given: object, accuracy: np.ndarray | None) -> np.ndarray | None:
    if accuracy is not None and ((accuracy < 0) | (accuracy > 100)).any():
        raise InputError("accuracy must be shares from 0 to 1, or percentages.")
    if given is None:
        return None
    counts = checks.array("trials", _padded(given), missing=True)
    if accuracy is None:
        raise InputError("trials says how many lie behind each accuracy, so it needs accuracy.")
    if counts.shape not in ((), accuracy.shape[1:2], accuracy.shape[:2]):
        raise InputError("trials must be one number, one for each time, or the shape of accuracy.")
    counts = np.broadcast_to(counts, accuracy.shape[:2])
    used = counts[~np.isnan(accuracy[..., 0])]
    if not ((used >= 1) & (used <= checks.LARGEST_COUNT) & (used == used.round())).all():
        raise InputError("trials must be a whole number above 0 wherever there is an accuracy.")
    return counts


def _is_time(name: object) -> bool:
    return TIME_OF_LEARNING.fullmatch(str(name)) is not None


def _by_subject(
    name: str, values: np.ndarray, axes: dict[str, Any], times: np.ndarray
) -> tuple[np.ndarray, list[str] | None]:
    """Arranges values as (subject, time, value).

    Their `axes` are those first two, or the time alone.
    """
    dims = list(axes)
    count = times.shape[-1]
    time = next((dim for dim in dims if _is_time(dim)), None) or "".join(dims[-1:])
    if not dims or len(axes[time]) != count:
        raise InputError(
            f"epochs has {count} times, but {name} has {len(axes.get(time, [0]))}. Its shape "
            f"must be ([subject,] time{', pair' * (name == 'rdms')}), with NaN for a missing time."
        )
    along = np.asarray(axes[time])
    numbered = along.dtype.kind not in "iuf" or is_numbering(list(map(str, along.tolist())))
    labelled = _is_time(time) and not numbered and times.ndim == 1
    if labelled and not np.allclose(along * times[-1], times * along[-1]):
        raise InputError(
            f"The {time} of {name}, {checks.listing(along, 4)}, does not match epochs."
        )
    others = [dim for dim in dims if dim != time and len(axes[dim]) > 1]
    if len(others) > 1:
        raise InputError(f"{name} may have subjects and times, but has {checks.listing(dims)}.")
    if np.isinf(values).any():
        raise InputError(f"{name} holds infinity. Mark a missing time with NaN.")
    values = np.moveaxis(values, dims.index(time), -2).reshape(-1, count, values.shape[-1])
    lone = [dim for dim in dims if dim == "subject" and isinstance(axes[dim][0], str)]
    labels = next((axes[dim] for dim in [*others, *lone] if not isinstance(axes[dim], range)), None)
    names = list(map(str, labels or ()))
    return values, None if not names or (names[0] == "0" and is_numbering(names)) else names


def _curves(name: str, given: object, times: np.ndarray) -> tuple[np.ndarray, list[str] | None]:
    values = checks.array(name, given, missing=True)
    axes: dict[str, object] = {f"axis {i}": range(size) for i, size in enumerate(values.shape)}
    if isinstance(given, pd.DataFrame):
        if given.shape == times.shape[-1:] * 2 and not any(_is_time(x.name) for x in given.axes):
            raise InputError(f"{name} is square. Name its index or its columns 'epoch'.")
        down = not _is_time(given.columns.name) and len(given) == times.shape[-1]
        given = xr.DataArray(given.T if down else given, dims=("subject", "time"))
    if isinstance(given, xr.DataArray):
        values = checks.array(name, given, missing=True)
        axes = {str(dim): given[dim].values.tolist() for dim in given.dims}
    return _by_subject(name, values[..., None], axes, times)


def _rdms(
    task: Task, given: object, times: np.ndarray, items: Sequence[str] | None
) -> tuple[np.ndarray, list[str] | None, np.ndarray]:
    if isinstance(given, list | tuple) and given and all(hasattr(x, "stimuli") for x in given):
        given = _stack([as_labelled("rdms", entry, "distances") for entry in given])
    if not isinstance(given, Labelled | xr.DataArray):
        given = checks.array("rdms", given, missing=True)
    bare = isinstance(given, np.ndarray)
    source = as_labelled("rdms", given, "distances", axis=-1 if bare else None)
    if source.kind != "distances":
        raise InputError(f"rdms holds {source.kind}, but must hold distances.")
    values, subjects = _by_subject("rdms", source.values, dict(source.axes), times)

    names = source.stimuli if items is None else checks.names("items", items)
    if not names or (items is None and is_numbering(names) and not {*task.items} >= {*names}):
        names = list(task.items)
    pairs = pairs_of(selection("the task", task.items, "The RDMs' items", names), len(task.items))
    if len(pairs) != values.shape[-1]:
        raise InputError(
            f"RDMs of {len(names)} items have {len(pairs):,} pairs, but these have "
            f"{values.shape[-1]:,}. If they cover some of the task's items, name those."
        )
    present = ~np.isnan(values).all(axis=-1)
    gaps = np.isnan(values[present])
    whole = ~gaps.any(axis=0)
    if patchy := np.sum(~whole & ~gaps.all(axis=0)):
        message = f"Leaving out the pairs that some RDMs lack: {patchy:,} of {len(whole):,}."
        warnings.warn(message, stacklevel=4)
    if whole.sum() < 3:
        raise InputError("The RDMs must have at least three pairs in common.")
    order = np.flatnonzero(whole)[np.argsort(pairs[whole])]
    return values[..., order], subjects, pairs[order]


def _stack(rdms: Sequence[Labelled]) -> Labelled:
    """RDMs of the same items, in any order, along a new first axis."""
    together = align(rdms)
    if len({source.shape for source in together}) > 1:
        raise InputError("The RDMs in a list must have the same shape.")
    first = together[0]
    values = np.stack([source.values for source in together])
    return Labelled(
        "rdms", first.kind, values, first.stimuli, {"stack": range(len(rdms)), **first.axes}
    )
