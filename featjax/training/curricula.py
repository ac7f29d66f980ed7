"""What a network is shown and when: phases, and the order of their trials."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets import Task
from featjax.families.interface import Batch
from featjax.training import examples, losses
from featjax.training.examples import Examples, Reader
from featjax.training.initial import key_words

# Items or outputs, by their numbers from 0 or by their names in a `Task`.
Choice = Sequence[int] | Sequence[str] | np.ndarray
_USUAL_STEPS = 1000


@dataclass(frozen=True)
class Phase:
    """One part of a curriculum. `fit` takes a list of them in place of a task.

    Attributes:
      task: in any form that `fit` takes.
      steps: how many updates to make. By default, one pass through `order`.
      order: the items to show, by number or by name; or a function from a seed to those. An item
        may be left out or repeated, and the order starts again if `steps` needs more. Without it,
        `fit`'s `shuffle` decides.
      feedback: the outputs that get feedback, by number or by name; by default all. An empty list
        makes a test phase. For feedback that differs between items, mask the task's targets.
    """

    task: Examples | Callable[[int], Examples]
    steps: int | None = None
    _: KW_ONLY
    order: Choice | Callable[[int], Choice] | None = None
    feedback: Choice | None = None


class Lesson(NamedTuple):
    """A checked phase.

    Attributes:
      task: as it was given, for the first seed.
      items: by seed; or one entry, under None, if the seeds share it. So is `orders`.
      orders: rows of the items. It is empty if they are shuffled, or all shown at once.
      start, stop: the steps that it spans.
    """

    task: Examples
    items: dict[int | None, Batch]
    orders: dict[int | None, np.ndarray]
    batch_size: int | None
    start: int
    stop: int

    @property
    def first_items(self) -> Batch:
        return next(iter(self.items.values()))

    @property
    def trials_a_step(self) -> int:
        return self.batch_size or len(self.first_items.x)

    @property
    def trials(self) -> int:
        return (self.stop - self.start) * self.trials_a_step

    def own_items(self, seeds: np.ndarray) -> Batch | None:
        """Each network's items, stacked; None if they share them."""
        if None in self.items:
            return None
        return jax.tree.map(lambda *x: np.stack(x), *map(self.items.get, seeds.tolist()))


def lessons(
    task: Any,
    reader: Reader,
    seeds: Sequence[int],
    *,
    loss: object,
    steps: int | None,
    batch_size: int | None,
    shuffle: bool,
    first_step: int,
) -> list[Lesson]:
    """Checks `fit`'s task or phases. Later phases' columns are matched to the first's by name."""
    phased = is_curriculum(task)
    phases = [task] if isinstance(task, Phase) else task
    phases = phases if phased else [Phase(task, _USUAL_STEPS if steps is None else steps)]
    for phase in phases:
        checks.instance("Each entry of a curriculum", phase, Phase, "a featjax.Phase")
    tasks_by_phase = [_by_seed(phase.task, seeds) for phase in phases]
    reader.learn_classes([task for tasks in tasks_by_phase for task in tasks.values()])

    checked = list[Lesson]()
    for number, (phase, tasks) in enumerate(zip(phases, tasks_by_phase, strict=True), start=1):
        name = f"phase {number}" if phased else "task"
        items = _items(name, phase, tasks, reader, loss, checked[0] if checked else None)
        first_task = next(iter(tasks.values()))
        count = len(next(iter(items.values())).x)
        orders = _orders(name, phase.order, first_task, count, seeds)
        if batch_size is not None:
            most = checks.LARGEST_COUNT if orders else count
            batch_size = checks.integer("batch_size", batch_size, maximum=most)
        elif orders:
            raise InputError(f"{name} has an order, which a full batch would lose. Set batch_size.")
        length = _length(name, phase.steps, orders, batch_size, minimum=int(phased))
        if batch_size and not orders and not shuffle:
            orders = {None: np.arange(count, dtype=np.int32)}
        start = checked[-1].stop if checked else first_step
        stop = checks.integer("The number of steps in all", start + length, minimum=0)
        checked.append(Lesson(first_task, items, orders, batch_size, start, stop))
    if phased and steps is not None:
        raise InputError("Phases have their own steps. Leave steps out of the call of fit.")
    return checked


def _items(
    name: str,
    phase: Phase,
    tasks: dict[int | None, Examples],
    reader: Reader,
    loss: object,
    first_lesson: Lesson | None,
) -> dict[int | None, Batch]:
    """A phase's items by seed, with the columns and the loss of the very first task."""
    items = {
        seed: _with_feedback(reader.batch(name, task), task, phase.feedback)
        for seed, task in tasks.items()
    }
    if len(shapes := {batch.x.shape for batch in items.values()}) > 1:
        raise InputError(f"{name} must give every seed inputs of one shape, not {sorted(shapes)}.")
    if first_lesson:
        first_task = first_lesson.task
        first = first_lesson.first_items
    else:
        first_task = next(iter(tasks.values()))
        first = next(iter(items.values()))
        first = first.replace(objective=losses.for_targets(loss, first.y))
    any_masked = any(map(_is_masked, items.values()))
    for seed, batch in items.items():
        if any_masked and not _is_masked(batch):
            batch = batch.replace(feedback=np.ones(batch.y.shape, bool))
        items[seed] = examples.matched(name, batch, tasks[seed], first, first_task)
    return items


def is_curriculum(task: object) -> bool:
    several = isinstance(task, list | tuple) and any(isinstance(x, Phase) for x in task)
    return several or isinstance(task, Phase)


def _by_seed(given: Any, seeds: Sequence[int]) -> dict[int | None, Any]:
    return {seed: given(seed) for seed in seeds} if callable(given) else {None: given}


def _is_masked(items: Batch) -> bool:
    return items.feedback is not None


def _numbers(name: str, chosen: object, names: Sequence[str], count: int) -> np.ndarray:
    """The numbers of these items or outputs, of which there are `count`."""
    values = np.atleast_1d(np.asarray(chosen))
    if values.dtype.kind in "UO":
        if not names:
            raise InputError(f"{name} holds names, which only a Task has. Give numbers from 0.")
        places = {label: i for i, label in enumerate(names)}
        values = np.array(
            [places[checks.choice(f"name in {name}:", x, places)] for x in values.tolist()]
        )
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a flat list of names, or of numbers from 0.")
    if (wrong := ~np.isin(values, np.arange(count))).any():
        raise InputError(
            f"{name} holds {values[wrong][0]}, but takes whole numbers from 0 to {count - 1}."
        )
    return values.astype(np.int32)


def _with_feedback(items: Batch, task: Examples, outputs: Choice | None) -> Batch:
    if outputs is None:
        return items
    names = task.properties if isinstance(task, Task) else ()
    count = items.y.shape[-1]
    chosen = _numbers("feedback", outputs, names, count)
    checks.distinct("feedback", chosen.tolist(), " It lists outputs, and is not a mask.")
    feedback = np.broadcast_to(np.isin(np.arange(count), chosen), items.y.shape)
    feedback = feedback & (True if items.feedback is None else items.feedback)
    return items.replace(y=np.where(feedback, items.y, 0), feedback=feedback)


def _orders(
    name: str, order: object, task: Examples, count: int, seeds: Sequence[int]
) -> dict[int | None, np.ndarray]:
    if order is None:
        return {}
    names = task.items if isinstance(task, Task) else ()
    what = f"the order of {name}"
    orders = {seed: _numbers(what, x, names, count) for seed, x in _by_seed(order, seeds).items()}
    if len(lengths := set(map(len, orders.values()))) > 1 or lengths == {0}:
        raise InputError(
            f"The order of {name} needs one length above 0 for all seeds, not {sorted(lengths)}."
        )
    return orders


def _length(
    name: str,
    steps: int | None,
    orders: dict[int | None, np.ndarray],
    batch_size: int | None,
    minimum: int,
) -> int:
    if steps is not None:
        return checks.integer("steps", steps, minimum)
    if not orders or not batch_size:
        raise InputError(f"{name} needs steps, or an order.")
    trials = len(next(iter(orders.values())))
    if trials % batch_size:
        raise InputError(
            f"The {trials:,} trials of {name} do not fill batches of {batch_size}. Give its steps."
        )
    return trials // batch_size


class BatchRows:
    """The rows of a lesson's batches for some networks, handed out as they are needed."""

    def __init__(self, lesson: Lesson, seeds: np.ndarray) -> None:
        self._lesson = lesson
        self._shown = 0
        distinct, self._networks = np.unique(seeds, return_inverse=True)
        if None in lesson.orders:
            self._left = lesson.orders[None][None]
        elif lesson.orders:
            self._left = np.stack([lesson.orders[seed] for seed in distinct.tolist()])
        else:
            # Each phase starts a new pass over the items, with random numbers of its own.
            stream = [1, lesson.start] if lesson.start else [1]
            words = key_words(distinct).tolist()
            self._rngs = [np.random.default_rng([*seed, *stream]) for seed in words]
            self._left = np.zeros((len(distinct), 0), np.int32)

    def __call__(self, steps: int) -> Int[np.ndarray, "*network step row"]:
        """The next batches, with no axis of networks if they all share an order."""
        size = self._lesson.trials_a_step
        rows = self._ordered(steps * size) if self._lesson.orders else self._shuffled(steps * size)
        rows = rows.reshape(len(rows), steps, size)
        return rows[0] if None in self._lesson.orders else rows[self._networks]

    def _ordered(self, count: int) -> np.ndarray:
        self._shown += count
        return self._left.take(np.arange(self._shown - count, self._shown), axis=1, mode="wrap")

    def _shuffled(self, count: int) -> np.ndarray:
        items = len(self._lesson.first_items.x)
        if (passes := -((self._left.shape[1] - count) // items)) > 0:
            fresh = np.tile(np.arange(items), (len(self._rngs), passes, 1))
            for rng, passes_of_seed in zip(self._rngs, fresh, strict=True):
                rng.permuted(passes_of_seed, axis=1, out=passes_of_seed)
            self._left = np.hstack([self._left, fresh.reshape(len(fresh), -1)], dtype=np.int32)
        rows = self._left[:, :count]
        self._left = self._left[:, count:]
        return rows


def shown(lesson: Lesson, seeds: np.ndarray) -> Int[np.ndarray, "seed trial"]:
    """The row of the task that each trial shows."""
    steps = lesson.stop - lesson.start
    size = lesson.trials_a_step
    rows = BatchRows(lesson, seeds)(steps) if lesson.batch_size else np.arange(size, dtype=np.int32)
    return np.broadcast_to(rows, (len(seeds), steps, size)).reshape(len(seeds), steps * size)
