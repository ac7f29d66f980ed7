"""Runs chunks of networks: their initial weights in, their records out."""

import functools
import itertools
import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from featjax import kernels
from featjax.analysis.curves import has_diverged
from featjax.base import devices
from featjax.families.contrastive_hebbian import ContrastiveHebbian
from featjax.families.interface import Batch
from featjax.families.numbers import Fixed
from featjax.linear import portable
from featjax.linear.backend import TERMS, Backend, Networks, Problem, RuleParameters, Stops
from featjax.linear.compiled import Compiled
from featjax.linear.portable import Portable
from featjax.linear.settings import ACTIVITIES, CURVES, NUDGED, Settings
from featjax.sweeps import engine, worker
from featjax.sweeps.engine import Arrays

# Operations in one call of a back end, on a CPU and elsewhere. Ctrl-C waits for a call to end.
_CPU_CALL = 2e10
_ACCELERATOR_CALL = 1e13
# A few small networks fill no vector, so an epoch takes as long as this many operations would.
_LEAST_EPOCH = 5e5
_MOST_STOPS = 1024
# Operations in a sample that is timed.
_SAMPLE = 1e9
# An epoch past both of these leaves a core's cache, and gains from XLA's blocks and threads.
_WIDEST_HIDDEN = 256
_MOST_OPERATIONS = 5e7
T = TypeVar("T")


def gaussian_weights(
    shapes: list[tuple[int, int]], seed: int, scale: float = 1
) -> list[np.ndarray]:
    """Weights with this SD, which depend on the seed and the shapes alone."""
    rng = np.random.default_rng(seed)
    return [scale * rng.standard_normal(shape) for shape in shapes]


class Cells(NamedTuple):
    """Networks to simulate, with an entry in each array."""

    gamma: np.ndarray
    eta: np.ndarray
    seed: np.ndarray
    learning_rate: np.ndarray
    init_scale: np.ndarray


def _in_its_place(method: Callable[..., T]) -> Callable[..., T]:
    """Runs a method of the simulator on the host, if that is where it works."""

    @functools.wraps(method)
    def placed(self: "Simulator", *arguments: object) -> T:
        with devices.on_host(self._on_host):
            return method(self, *arguments)

    return placed


class Simulator:
    """Simulates `Cells`.

    Making one is cheap, so that its sizes can be checked before anything large exists.

    Args:
      settings: what the cells share.
      networks: how many there will be. A few are faster on the host than on an accelerator.
      backend: makes the back end, in place of the usual choice.
    """

    def __init__(
        self,
        settings: Settings,
        networks: int | None = None,
        backend: Callable[[Problem], Backend] | None = None,
    ) -> None:
        self.settings = settings
        self.problem = Problem(settings)
        self._on_host = devices.needs_host(settings.dtype == np.float64) or (
            networks is not None and _kernel_is_faster(self.problem, networks)
        )
        self._draw = settings.weights or functools.partial(gaussian_weights, settings.shapes)
        self.epochs_to_train = settings.epochs * (1 + (NUDGED in settings.record))
        self._curves = [name for name in settings.record if name in CURVES]
        # Unless it is kept, the last layer stays in the singular basis, where it is far smaller.
        self._keeps_outputs = any(x.endswith(f"_{len(settings.shapes)}") for x in settings.keep)
        with devices.on_host(self._on_host):
            self.backend = (backend or choose_backend)(self.problem)
            self._largest_chunk = engine.largest_chunk(
                self.working_bytes, self.problem.operations * settings.epochs
            )
        # Neighbouring chunks of a grid have the same seeds, and a wide task's are dear to draw.
        self._entered = functools.lru_cache(16)(
            lambda seed: self.problem.basis.enter(self._draw(seed))
        )

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The dimensions of each output of one cell."""
        dims = {name: ("epoch", *CURVES[name]) for name in self._curves} | {"diverged": ()}
        if NUDGED in self.settings.record:
            dims[NUDGED] = ("epoch",)
        for name in self.settings.keep:
            kind, _, number = name.rpartition("_")
            below, above = self._units[int(number) - 1 : int(number) + 1]
            dims[name] = ("snapshot", *((above, below) if kind == "weights" else ("item", above)))
        return dims

    @property
    def coords(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "epoch": settings.recorded_epochs,
            "mode": np.arange(1, len(settings.task.modes.s) + 1),
            "layer": np.arange(1, len(settings.shapes) + 1),
            "term": TERMS,
            "snapshot": settings.snapshots,
            "item": settings.task.items,
            "property": settings.task.properties,
        }

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each output of one cell."""
        settings = self.settings
        sizes = dict(zip(self._units, settings.widths, strict=True)) | {
            "epoch": settings.records,
            "mode": len(settings.task.modes.s),
            "layer": len(settings.shapes),
            "term": len(TERMS),
            "snapshot": len(settings.snapshots),
            "item": len(settings.task.items),
        }
        return {name: tuple(sizes[dim] for dim in dims) for name, dims in self.dims.items()}

    @property
    def output_bytes(self) -> int:
        """The size of one cell's results."""
        return sum(map(math.prod, self.shapes.values())) * self.settings.dtype.itemsize

    @property
    def working_bytes(self) -> int:
        """A generous bound on the memory that one cell takes while it runs."""
        settings = self.settings
        widths = self.problem.most_widths
        weights = sum(a * b for a, b in itertools.pairwise(widths))
        if settings.dynamics == "steady":
            weights += sum(width**2 for width in settings.hidden)
        activity = 3 * self.problem.most_items * sum(widths) + widths[0] * widths[-1]
        if self.problem.wide and settings.dynamics == "one_step":
            activity = 0
        copies = 8 + len(settings.snapshots)
        return 3 * self.output_bytes + 8 * (copies * weights + 8 * settings.records + activity)

    def worker_bytes(self, cells: int) -> int:
        """The memory that one worker takes in a sweep of `cells`, besides the results."""
        full = self.settings.widths
        reduced = self.problem.most_widths
        bases = 24 * (full[0] * reduced[0] + full[-1] * reduced[-1])
        return bases + min(cells, 2 * self.chunk_size(cells)) * self.working_bytes

    @_in_its_place
    def chunk_size(self, cells: int) -> int:
        return self.backend.chunk_size(cells, self._largest_chunk)

    @_in_its_place
    def workers(self, cells: int) -> int:
        return engine.device_workers(self.chunk_size(cells))

    @_in_its_place
    def warm_up(self, chunk_size: int) -> None:
        """Gets ready for chunks of up to `chunk_size` cells. Call it before the first chunk."""
        budget = _CPU_CALL if devices.on_cpu() else _ACCELERATOR_CALL
        self._longest = max(
            int(budget // max(chunk_size * self.problem.operations, _LEAST_EPOCH)), 1
        )
        step = int(np.clip(self._longest // self._spacing, 1, _MOST_STOPS))
        ends = [*range(step, len(self._stops), step), *(self._snapshot_stops + 1), len(self._stops)]
        self._calls = np.union1d([0], ends)
        self._size = chunk_size
        gaps = np.minimum(np.diff(self._stops), self._longest)
        self.backend.prepare(chunk_size, int(np.diff(self._calls).max()), gaps)

    @_in_its_place
    def network_seconds(self) -> float:
        """How long one worker takes for each network of a chunk, from timing a few epochs."""
        affordable = int(_SAMPLE / (self._size * self.problem.operations)) + 1
        gap = min(affordable, self._spacing)
        count = min(max(affordable // gap, 1), np.diff(self._calls).max())
        zeros = np.zeros(self._size, int)
        networks = self._networks(Cells(zeros, zeros, zeros, zeros, zeros + 1e-3))
        began = time.perf_counter()
        self.backend.advance(networks, Stops(np.full(count, gap), np.zeros(count)))
        return (time.perf_counter() - began) / (self._size * count * gap) * self.epochs_to_train

    @_in_its_place
    def __call__(self, cells: Cells) -> Arrays:
        """The cells' records, NaN from where each diverged."""
        settings = self.settings
        dtype = self.settings.dtype
        raw, snapshots = self._train(self._networks(cells), nudge=0)
        lost = has_diverged(raw["settled_error"], raw["weight_norm"], self._target_size)
        outputs = {name: self._at_records(name, raw[name], lost) for name in self._curves}
        outputs["diverged"] = lost[:, -1]
        if NUDGED in settings.record:
            twin, _ = self._train(self._networks(cells), nudge=float(np.finfo(dtype).eps))
            twin_lost = has_diverged(twin["settled_error"], twin["weight_norm"], self._target_size)
            outputs[NUDGED] = self._at_records(NUDGED, twin["settled_error"], twin_lost)
        if settings.keep:
            weights = [np.stack(layer, axis=1) for layer in zip(*snapshots, strict=True)]
            for layer in weights:
                layer[lost[:, self._snapshot_stops]] = np.nan
            outputs |= self._snapshots(self._leave(weights, cells.seed), cells)
        return outputs

    def _at_records(self, name: str, values: np.ndarray, lost: np.ndarray) -> np.ndarray:
        """A curve at the recorded epochs, from its values at every stop."""
        if lost.any():
            values = np.array(values)
            values[lost] = np.nan
        if name == "update_norm":
            values = np.cumsum(values, 1, np.float64).astype(self.settings.dtype)
        if len(self._stops) == self.settings.records:
            return values
        return values[:, np.searchsorted(self._stops, self.settings.recorded_epochs)]

    def _train(self, networks: Networks, nudge: float) -> tuple[Arrays, list[list[np.ndarray]]]:
        """The records at every stop, and the weights at every snapshot."""
        gaps = np.diff(self._stops, prepend=0)
        pieces = []
        snapshots = []
        nudges = nudge * np.random.default_rng(0).choice([-1, 1], len(gaps))
        for start, stop in zip(self._calls, self._calls[1:], strict=False):
            weights, records = self._advance(networks, Stops(gaps[start:stop], nudges[start:stop]))
            networks = networks._replace(weights=weights)
            pieces.append(records)
            if stop - 1 in self._snapshot_stops:
                snapshots.append([w.copy() for w in weights])
        if len(pieces) > 1:
            records = {name: np.concatenate([p[name] for p in pieces], 1) for name in records}
        return records, snapshots

    def _advance(self, networks: Networks, stops: Stops) -> tuple[list[np.ndarray], Arrays]:
        """Advances in several calls if one stop is so far off that Ctrl-C would have to wait for
        it."""
        left = stops.gaps[0]
        nudges = stops.nudges
        moved = 0
        while len(stops.gaps) == 1 and left > self._longest:
            worker.check()
            weights, records = self.backend.advance(
                networks, Stops(np.array([self._longest]), nudges)
            )
            networks = networks._replace(weights=weights)
            nudges = 0 * nudges
            left = left - self._longest
            moved = moved + records.get("update_norm", 0)
        worker.check()
        weights, records = self.backend.advance(
            networks, Stops(np.append(left, stops.gaps[1:]), nudges)
        )
        if "update_norm" in records and left < stops.gaps[0]:
            records["update_norm"] = records["update_norm"] + moved
        return weights, records

    def _snapshots(self, weights: list[np.ndarray], cells: Cells) -> Arrays:
        """What is kept of the weights, (cell, snapshot, out, in), and of the items' activity."""
        settings = self.settings
        task = self.settings.task
        wanted = [(kind, int(i)) for kind, _, i in (x.rpartition("_") for x in settings.keep)]
        activity = [task.inputs]
        for w in weights[: max((i for kind, i in wanted if kind == "activity"), default=0)]:
            activity.append(activity[-1] @ w.mT)
        layers = {"weights": weights, "activity": activity[1:]}
        if any(kind in ACTIVITIES for kind, _ in wanted):
            y = task.targets
            y = y if self._keeps_outputs else self.problem.basis.outputs.coordinates(y)
            x64 = settings.dtype == np.float64
            with jax.enable_x64(x64), jax.default_matmul_precision("highest"):
                rule = ContrastiveHebbian(
                    0.0, 0.0, settings.dynamics, settings.dt, Fixed(settings.euler_updates)
                )
                layers["free_activity"], layers["clamped_activity"] = _both_phases(
                    rule, weights, cells.gamma, Batch(jnp.asarray(task.inputs), jnp.asarray(y))
                )
        return {f"{k}_{i}": np.asarray(layers[k][i - 1], settings.dtype) for k, i in wanted}

    def _networks(self, cells: Cells) -> Networks:
        given = self.settings.weights is not None
        dtype = self.settings.dtype
        seeds, index = np.unique(cells.seed, return_inverse=True)
        scale = 1 if given else cells.init_scale[:, None, None]
        layers = zip(*map(self._entered, seeds.tolist()), strict=True)
        weights = [(scale * np.stack(layer)[index]).astype(dtype) for layer in layers]
        rule = (values.astype(dtype) for values in (cells.gamma, cells.eta, cells.learning_rate))
        return Networks(weights, RuleParameters(*rule))

    def _leave(self, weights: list[np.ndarray], seeds: np.ndarray) -> list[np.ndarray]:
        """Snapshots, (cell, snapshot, out, in), in the task's own basis."""
        basis = self.problem.basis
        first = []
        last = []
        draw = functools.lru_cache(1)(self._draw)
        for i, seed in enumerate(seeds.tolist()):
            start = draw(seed)
            first.append(basis.inputs.leave(weights[0][i].mT, start[0].T).mT)
            if self._keeps_outputs:
                last.append(basis.outputs.leave(weights[-1][i], start[-1]))
        return [np.stack(first), *weights[1:-1], np.stack(last) if last else weights[-1]]

    @property
    def _units(self) -> list[str]:
        hidden = [f"hidden_{i}" for i in range(1, len(self.settings.hidden) + 1)]
        return ["input", *hidden, "property"]

    @functools.cached_property
    def _target_size(self) -> float:
        return float(np.linalg.norm(self.settings.task.targets) ** 2)

    @functools.cached_property
    def _stops(self) -> np.ndarray:
        """The epochs at which the back end reports. The first and the last show divergence."""
        settings = self.settings
        return np.union1d(settings.recorded_epochs, [0, *settings.snapshots, settings.epochs])

    @functools.cached_property
    def _spacing(self) -> int:
        return int(np.diff(self._stops).max(initial=1))

    @functools.cached_property
    def _snapshot_stops(self) -> np.ndarray:
        return np.searchsorted(self._stops, self.settings.snapshots)


@jax.jit
def _both_phases(
    rule: ContrastiveHebbian, weights: list[jax.Array], gamma: jax.Array, batch: Batch
) -> tuple[list[jax.Array], list[jax.Array]]:
    def one(weights: list[jax.Array], gamma: jax.Array) -> tuple[list[jax.Array], list[jax.Array]]:
        phases = rule.replace(gamma=gamma).phases(portable.as_layers([w.T for w in weights]), batch)
        return phases.free, phases.clamped(gamma)

    return jax.vmap(jax.vmap(one, in_axes=(0, None)))(weights, gamma)


def _kernel_is_faster(problem: Problem, networks: int) -> bool:
    # Every settling step is launched apart on an accelerator.
    launches = problem.settings.euler_updates if problem.settings.dynamics == "euler" else 1
    usable = kernels.allowed() and bool(kernels.instruction_sets())
    return usable and devices.host_is_faster(networks, problem.operations / launches)


def choose_backend(problem: Problem) -> Backend:
    """The compiled kernel where it is the faster, and otherwise JAX."""
    if not devices.on_cpu() or not kernels.allowed():
        return Portable(problem)
    if not kernels.instruction_sets():
        _warn_once()
        return Portable(problem)
    if max(problem.settings.hidden) > _WIDEST_HIDDEN and problem.operations > _MOST_OPERATIONS:
        return Portable(problem)
    return Compiled(problem)


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        f"The simulator is on its slower, portable path, because {kernels.why_missing()}. "
        "FEATJAX_CPU_KERNEL=0 silences this.",
        stacklevel=2,
    )
