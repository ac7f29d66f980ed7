"""A checked call of `fit`: it sizes the chunks, trains them, and labels their records."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence

import jax
import numpy as np
import xarray as xr

from featjax.analysis.curves import has_diverged
from featjax.base import checks, devices, machine
from featjax.models import stack
from featjax.sweeps import engine, loops, programs
from featjax.sweeps.engine import Arrays
from featjax.training import core, curricula, dry_step, examples, held, online, snapshots, starts
from featjax.training.core import State
from featjax.training.curricula import Lesson
from featjax.training.earlier import Earlier
from featjax.training.initial import Initial
from featjax.training.measures import Extras, Recorder, arguments_of
from featjax.training.rule_grid import RuleGrid
from featjax.training.trainer import Shared, Trainee, Trainer, largest_chunk, size_of

# Of the parameters: on the host and the device, before and after a step, and an optimiser's.
_COPIES = 6
# The values of one network's records that a compiled call may hold.
_RECORDED_VALUES = 2**19
# In a chunk's results, it marks the arrays of the networks at the end.
_END = "end:"


class GridRun:
    """Making one finds the shapes, and refuses what cannot be trained.

    Args:
      trainer: its measures are a `Recorder`, and `snapshots.snapshot` if there are any.
      recorded, kept: the steps of the records, and of the snapshots.
    """

    def __init__(
        self,
        initial: Initial,
        grid: RuleGrid,
        lessons: list[Lesson],
        extras: Extras,
        trainer: Trainer,
        recorded: np.ndarray,
        kept: np.ndarray,
    ) -> None:
        self._initial = initial
        self._grid = grid
        self._lessons = lessons
        self._shared = Shared(lessons[0].first_items, extras)
        self._real = self._shared.items.y.dtype
        self._recorder: Recorder = trainer.measures[0]  # type: ignore[assignment]
        self._wanted = [recorded, kept][: len(trainer.measures)]
        # The loss is taken at the snapshots and the end too, to tell which networks have diverged.
        steps = lessons[-1].stop - lessons[0].start
        self._times = [np.unique([0, *recorded, *kept, steps]), *self._wanted[1:]]

        needed = _COPIES * self._real.itemsize * size_of(initial.shapes)
        machine.require_memory(needed, "Training this model", "Use a smaller one.")
        with jax.enable_x64(trainer.x64):
            network = grid.first_network(initial)
            self._shapes, digest = dry_step.shapes_and_digest(trainer, network, self._shared)
        self._name_dimensions()
        self._require_room_for_records(trainer.outputs)
        end_bytes = grid.size * self._real.itemsize * size_of(self._shapes.learned)
        self._keeps_end = not len(kept) and end_bytes <= held.MOST_END_BYTES
        self._choose_chunks(dataclasses.replace(trainer, digest=digest, traces_numbers=not digest))

    def _name_dimensions(self) -> None:
        records, *kept = self._shapes.records
        stimuli = self._shared.extras.stimuli
        self._learned_dims = snapshots.dimensions(
            kept[0] if kept else self._shapes.learned,
            self._shapes.activities,
            None if stimuli is None else len(stimuli),
        )
        dims = self._recorder.dimensions(records)
        others: dict[str, tuple[str, ...]] = {"outputs": ("trial", "output")}
        others |= {name: ("snapshot", *rest) for name, rest in self._learned_dims.items()}
        taken = {*_ADDED_LATER, *others, *itertools.chain(*dims.values(), *others.values())}
        if clashes := [x for x, _ in self._recorder.measures if x in {*taken, *self._grid.axes}]:
            raise checks.InputError(f"A record cannot be named {clashes[0]!r}. Rename it.")
        self._grid.refuse_names({*taken, *dims})
        ends = {_END + name: rest for name, rest in self._learned_dims.items()}
        self._dims = dims | others | ends

    def _require_room_for_records(self, keeps_outputs: bool) -> None:
        counts = list(map(len, self._times))
        values = np.dot(list(map(size_of, self._shapes.records)), counts).astype(float)
        if keeps_outputs:
            trials = sum(lesson.trials for lesson in self._lessons)
            values += trials * (self._shared.items.y[0].size + 1.0)
        networks = self._grid.size
        machine.require_memory(
            (networks + 3) * self._real.itemsize * values,
            f"Keeping the records of {networks:,} network{'s' * (networks > 1)}",
            "Use fewer networks, snapshots or stimuli, or raise record_every.",
        )

    def _choose_chunks(self, trainer: Trainer) -> None:
        """Chooses the back end, the networks in a chunk, and the records in a call."""
        taught = [lesson.first_items for lesson in self._lessons]
        kernel = online.choose(trainer, self._shapes.state, taught, self._grid.size)
        self._backend = kernel.name if kernel else "portable"
        self._on_host = devices.needs_host(trainer.x64) or kernel is not None
        records = int(np.clip(_RECORDED_VALUES // size_of(self._shapes.records), 1, 128))
        with devices.on_host(self._on_host), jax.enable_x64(trainer.x64):
            block = loops.block_length(np.diff(self._times[0]))
            trainer = dataclasses.replace(trainer, max_records=records, backend=kernel, block=block)
            if kernel:
                self._size, most = kernel.sizes(self._grid.size, self._values_in_kernel())
            else:
                self._size = self._chunk_in_jax(trainer)
                most = records
            self._trainer = dataclasses.replace(trainer, max_records=min(records, most))
            self._workers = engine.device_workers(self._size)

    def _weights_and_jacobian(self) -> int:
        inputs = self._shared.extras.kernel_inputs
        rows = 0 if inputs is None else len(inputs) * self._shared.items.y[0].size
        return (1 + rows) * size_of(self._initial.shapes)

    def _values_in_kernel(self) -> int:
        scored = max(lesson.first_items.y.size for lesson in self._lessons)
        scored += sum(items.y.size for items in self._shared.extras.val)
        return self._weights_and_jacobian() + scored

    def _chunk_in_jax(self, trainer: Trainer) -> int:
        def forward(network: tuple[State, jax.Array], _: None) -> jax.Array:
            state, x = network
            with core.evaluating(state):
                return stack.feedforward(state.layers, x)[-1]

        items = self._shared.items
        if not programs.suits_vmap(forward, (self._shapes.state, items.x[:1]), None):
            return 1
        values = self._weights_and_jacobian() + size_of(self._shapes.activities)
        buffered = trainer.buffered(items, size_of(self._shapes.records))
        return engine.even_chunk(self._grid.size, largest_chunk(values, buffered))

    def train(
        self,
        weights: object,
        earlier: Earlier | None,
        coords: Mapping[str, object],
        label: str | None,
    ) -> xr.Dataset:
        grid = self._grid
        first = self._lessons[0]
        columns = examples.columns(first.task)
        if earlier:
            earlier.match(self._shapes.state, self._learned_dims, columns, grid.axes)
        first_cell = {} if earlier else grid.cells(0, 1)
        draw = starts.initial_variables(self._initial, weights, first.first_items.x, first_cell)

        @devices.on_host(self._on_host)
        def work(cells: Arrays) -> Arrays:
            learned = earlier.learned(cells) if earlier else {}
            if learned:
                variables = {"params": learned["params"], **learned.get("collections", {})}
            else:
                variables = draw(cells, self._size)
            networks = grid.untrained(cells, self._initial.model, variables)
            networks = networks.replace(items=first.own_items(cells["seed"]))
            states = self._trainer.start(networks, first.first_items, self._size)
            return self._teach(states.replace(**learned), cells["seed"])

        coords = {**coords, **self._own_coords()}
        job = engine.Job(
            grid.axes, work, self._size, self._dims, coords, most_workers=self._workers
        )
        curves = self._with_states(engine.execute(job, label=label)).squeeze(grid.single)
        hidden = [math.prod(z.shape[1:]) for z in self._shapes.activities[1:-1]]
        curves.attrs |= {"dtype": self._real.name, "hidden": hidden, "backend": self._backend}
        if first.start:
            curves.attrs["earlier_steps"] = first.start
        if columns[0]:
            curves.attrs["input_names"] = list(columns[0])
        if self._trainer.outputs:
            seeds = curves.seed.values
            shown = np.hstack([curricula.shown(lesson, seeds) for lesson in self._lessons])
            curves = curves.assign(shown=(("seed", "trial"), shown))
            curves = curves.assign_coords(trial=np.arange(shown.shape[1]))
        return curves

    def _own_coords(self) -> dict[str, object]:
        coords: dict[str, object] = dict(zip(("step", "snapshot"), self._wanted, strict=False))
        coords["layer"] = np.arange(1, len(self._shapes.activities))
        if (modes := self._shared.extras.modes) is not None:
            coords["mode"] = np.arange(1, modes.left.shape[1] + 1)
        return coords

    def _with_states(self, curves: xr.Dataset) -> xr.Dataset:
        """Moves the networks at the end into the variable `state`, where they widen no table."""
        grid = self._grid
        like = self._shapes.state
        for field, form in snapshots.forms(like).items():
            for name in curves:
                if str(name).removeprefix(_END).removesuffix(snapshots.INTEGERS) == field:
                    curves[name].attrs["form"] = form
        end = None
        if self._keeps_end:
            names = {_END + name: name for name in self._learned_dims}
            end = curves[[*names, "diverged"]].rename(names).drop_vars(list(grid.axes))
            end = end.stack(cell=list(grid.axes), create_index=False)
            end = end.assign_coords(snapshot=self._times[0][-1])
            curves = curves.drop_vars([*names, "property"], errors="ignore")

        def untrained(numbers: np.ndarray) -> object:
            return grid.untrained(grid.cells_at(numbers), like.model, None, bounded=False)

        trained = held.Trained(end, int(self._wanted[0][-1]), like, untrained)
        return curves.assign(state=held.variable(trained, curves.diverged, int(self._times[0][-1])))

    def _teach(self, states: State, seeds: np.ndarray) -> Arrays:
        """A chunk's results. A record at the end of a phase is of that phase's items."""
        asks = (arguments_of(measure) for _, measure in self._recorder.measures)
        first_params = states.params if "first_params" in itertools.chain(*asks) else None
        kernel_inputs = self._own_kernel_inputs(seeds)
        origin = self._lessons[0].start
        calls_by_measure = [list[Arrays]() for _ in self._times]
        outputs = list[np.ndarray]()
        for number, lesson in enumerate(self._lessons):
            after = lesson.start - origin if number else -1
            times = [t[(t > after) & (t <= lesson.stop - origin)] + origin for t in self._times]
            states, new_calls, new_outputs = self._trainer.train(
                Trainee(states, lesson.own_items(seeds), first_params, kernel_inputs),
                self._shared._replace(items=lesson.first_items),
                self._size,
                range(lesson.start, lesson.stop),
                times,
                curricula.BatchRows(lesson, seeds) if lesson.batch_size else None,
            )
            for calls, new in zip(calls_by_measure, new_calls, strict=True):
                calls += new
            outputs += new_outputs

        records = [concatenate(calls) for calls in calls_by_measure]
        lost = has_diverged(records[0]["loss"], records[0]["weight_norm"], self._zero_output_loss)
        results = {"diverged": lost[:, -1]}
        for arrays, taken, wanted in zip(records, self._times, self._wanted, strict=True):
            lost_then = lost[:, np.searchsorted(self._times[0], wanted)]
            for name, values in arrays.items():
                results[name] = _blanked(values[:, np.searchsorted(taken, wanted)], lost_then)
        if self._trainer.outputs:
            results["outputs"] = self._until_lost(np.hstack(outputs), lost)
        if self._keeps_end:
            for name, last in snapshots.learned(states, seeds.shape).items():
                results[_END + name] = _blanked(np.array(last), lost[:, -1])
        return results

    def _own_kernel_inputs(self, seeds: np.ndarray) -> np.ndarray | None:
        by_seed = self._lessons[0].items
        if self._shared.extras.kernel_inputs is None or None in by_seed:
            return None
        return np.stack([examples.kernel_inputs(by_seed[seed]) for seed in seeds.tolist()])

    def _until_lost(self, outputs: np.ndarray, lost: np.ndarray) -> np.ndarray:
        """Each trial's outputs, with NaN from the record at which a network had diverged."""
        for network in np.flatnonzero(lost[:, -1]):
            step = self._lessons[0].start + self._times[0][lost[network].argmax()]
            trials_before = sum(
                (np.clip(step, lesson.start, lesson.stop) - lesson.start) * lesson.trials_a_step
                for lesson in self._lessons
            )
            outputs[network, trials_before:] = np.nan
        return outputs

    @functools.cached_property
    def _zero_output_loss(self) -> float:
        sets = (items for lesson in self._lessons for items in lesson.items.values())
        return max(float(np.sum(items.y**2)) / len(items.y) / 2 for items in sets)


# The variables that a result gains once its networks are trained.
_ADDED_LATER = (
    *("diverged", "state", "settled", "shown", "phase", "trial_phase"),
    *("baseline_accuracy", "val_baseline_accuracy"),
)


def concatenate(calls: Sequence[Arrays]) -> Arrays:
    """One measure's records from several calls, joined along their steps."""
    return {name: np.hstack([call[name] for call in calls]) for name in calls[0]}


def _blanked(values: np.ndarray, lost: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        values[lost] = np.nan
    return values
