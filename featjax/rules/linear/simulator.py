"""Runs chunks of networks: their initial weights in, their records out."""

import functools
import itertools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from featjax.analysis.curves import diverged
from featjax.base import machine
from featjax.rules.families.contrastive_hebbian import ContrastiveHebbian
from featjax.rules.families.interface import Batch
from featjax.rules.linear import backends
from featjax.rules.linear.backends import trajectory
from featjax.rules.linear.backends.interface import (
    TERMS,
    Backend,
    Networks,
    Problem,
    RuleParameters,
    Stops,
)
from featjax.rules.linear.settings import ACTIVITIES, CURVES, Settings
from featjax.sweeps import engine, worker
from featjax.sweeps.engine import Arrays
from featjax.sweeps.grid import Grid

# Operations in one call of a back end, on a CPU and elsewhere. Ctrl-C waits for a call to end.
_CPU_CALL, _ACCELERATOR_CALL = 2e10, 1e13
# A few small networks fill no vector, so an epoch takes as long as this many operations would.
_LEAST_EPOCH = 5e5
_MOST_STOPS = 1024
# Operations in a sample that is timed.
_SAMPLE = 1e9


def standard_weights(shapes: list[tuple[int, int]], seed: int) -> list[np.ndarray]:
    """Standard normal weights, which depend on the seed and the shapes alone."""
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape) for shape in shapes]


class Cells(NamedTuple):
    """Networks to simulate, with an entry in each array."""

    gamma: np.ndarray
    eta: np.ndarray
    seed: np.ndarray
    learning_rate: np.ndarray
    init_scale: np.ndarray


class Simulator:
    """Simulates `Cells`.

    Making one is cheap, so that its sizes can be checked before anything large exists.

    Args:
      settings: what the cells share.
      draw: a seed's initial weights, which `init_scale` multiplies; standard normal by default.
      feedforward: whether snapshots include each layer's feedforward activity.
      properties: whether snapshots have the task's own properties. Otherwise the last layer stays
        in the singular basis, which keeps the dot products between items, and is far smaller.
      backend: makes the back end, in place of the usual choice.
    """

    def __init__(
        self,
        settings: Settings,
        draw: Callable[[int], list[np.ndarray]] | None = None,
        feedforward: bool = True,
        properties: bool = True,
        backend: Callable[[Problem], Backend] | None = None,
    ) -> None:
        self.settings, self._properties = settings, properties
        self.problem = Problem(settings)
        self.backend = (backend or backends.choose)(self.problem)
        self._draw = draw or functools.partial(standard_weights, settings.shapes)
        if (given := settings.weights) is not None:
            self._draw = lambda seed: list(given)
        self._curves = [name for name in settings.record if name in CURVES]
        self._phases = [name for name in ACTIVITIES if name in settings.record]
        self._activities = ["activity"] * feedforward + self._phases
        self._largest_chunk = engine.largest_chunk(
            self.working_bytes, self.problem.operations * settings.epochs
        )
        # Neighbouring chunks of a grid have the same seeds, and a wide task's are dear to draw.
        self._entered = functools.lru_cache(16)(
            lambda seed: self.problem.basis.enter(self._draw(seed))
        )

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """Each output's own dimensions."""
        dims = {name: ("epoch", *CURVES[name]) for name in self._curves} | {"diverged": ()}
        units = self._units
        for i in range(1, len(units)) if self.settings.snapshots else ():
            dims[f"weights_{i}"] = ("snapshot", units[i], units[i - 1])
            dims |= {f"{name}_{i}": ("snapshot", "item", units[i]) for name in self._activities}
        return dims

    @property
    def coords(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "epoch": self.epochs,
            "mode": np.arange(1, len(settings.task.modes.s) + 1),
            "layer": np.arange(1, len(settings.shapes) + 1),
            "term": TERMS,
            "snapshot": settings.snapshots,
            "item": settings.task.items,
            "property": settings.task.properties,
        }

    @functools.cached_property
    def epochs(self) -> np.ndarray:
        """The recorded epochs."""
        settings = self.settings
        if settings.at_snapshots:
            return np.array(settings.snapshots)
        return np.minimum(np.arange(settings.records) * settings.record_every, settings.epochs)

    @property
    def output_bytes(self) -> int:
        """The size of one cell's results."""
        settings = self.settings
        sizes = dict(zip(self._units, settings.widths, strict=True)) | {
            "epoch": settings.records,
            "mode": len(settings.task.modes.s),
            "layer": len(settings.shapes),
            "term": len(TERMS),
            "snapshot": len(settings.snapshots),
            "item": len(settings.task.items),
        }
        if not self._properties:
            sizes["property"] = self.problem.most_widths[-1]
        values = sum(math.prod(sizes[dim] for dim in dims) for dims in self.dims.values())
        return values * settings.dtype.itemsize

    @property
    def working_bytes(self) -> int:
        """A generous bound on the memory that one cell takes while it runs."""
        settings, widths = self.settings, self.problem.most_widths
        weights = sum(a * b for a, b in itertools.pairwise(widths))
        if settings.dynamics == "steady":
            weights += sum(width**2 for width in settings.hidden)
        activity = 3 * self.problem.most_items * sum(widths) + widths[0] * widths[-1]
        if self.problem.wide and settings.dynamics == "one_step":
            activity = 0
        return 3 * self.output_bytes + 8 * (8 * (weights + settings.records) + activity)

    def memory_bytes(self, cells: int) -> int:
        """The memory that a sweep of `cells` takes, besides its results."""
        full, reduced = self.settings.widths, self.problem.most_widths
        bases = 24 * (full[0] * reduced[0] + full[-1] * reduced[-1])
        at_once = min(cells, 2 * engine.workers() * self.chunk_size(cells))
        return bases + at_once * self.working_bytes

    def chunk_size(self, cells: int) -> int:
        return self.backend.chunk_size(cells, self._largest_chunk)

    def over(
        self, grid: Grid, progress: bool, cells_of: Callable[..., Cells] = Cells
    ) -> xr.Dataset:
        """Every cell's records, labelled. `cells_of` takes a chunk's values along each axis."""
        machine.require_memory(
            grid.size * self.output_bytes + self.memory_bytes(grid.size),
            f"Simulating {grid.size:,} network{'s' * (grid.size > 1)}",
            "Use fewer or smaller networks, record less, or raise record_every.",
        )
        size = self.chunk_size(grid.size)
        job = engine.Job(
            grid.axes,
            lambda cells: self(cells_of(**cells)),
            size,
            self.dims,
            self.coords,
            self.warm_up,
        )
        return engine.execute(job, label="simulate" if progress else None)

    def warm_up(self, chunk_size: int) -> None:
        """Gets ready for chunks of up to `chunk_size` cells. Call it before the first chunk."""
        budget = _CPU_CALL if engine.on_cpu() else _ACCELERATOR_CALL
        self._longest = max(
            int(budget // max(chunk_size * self.problem.operations, _LEAST_EPOCH)), 1
        )
        step = int(np.clip(self._longest // self.settings.record_every, 1, _MOST_STOPS))
        ends = [*range(step, len(self._stops), step), *(self._snapshot_stops + 1), len(self._stops)]
        self._calls = np.union1d([0], ends)
        self._size = chunk_size
        self.backend.prepare(chunk_size, int(np.diff(self._calls).max()))

    def network_seconds(self) -> float:
        """How long one worker takes for each network of a chunk, from timing a few epochs."""
        settings = self.settings
        affordable = int(_SAMPLE / (self._size * self.problem.operations)) + 1
        gap = min(affordable, settings.record_every)
        count = min(max(affordable // gap, 1), np.diff(self._calls).max())
        zeros = np.zeros(self._size, int)
        networks = self._networks(Cells(zeros, zeros, zeros, zeros, zeros + 1e-3))
        began = time.perf_counter()
        self.backend.advance(networks, Stops(np.full(count, gap), np.zeros(count)))
        return (time.perf_counter() - began) / (self._size * count * gap) * settings.epochs

    def __call__(self, cells: Cells, *, twin: bool = False) -> Arrays:
        """The cells' records, NaN from where each diverged.

        A `twin` is the same network with a rounding-sized nudge at every recorded epoch.
        """
        dtype = self.settings.dtype
        raw, snapshots = self._train(self._networks(cells), float(np.finfo(dtype).eps) * twin)
        lost = diverged(raw["settled_error"], raw["weight_norm"], self._target_size)

        outputs = {}
        recorded: Any = slice(None)
        if len(self._stops) > len(self.epochs):
            recorded = np.searchsorted(self._stops, self.epochs)
        for name in self._curves:
            values = raw[name]
            if lost.any():
                values = np.array(values)
                values[lost] = np.nan
            if name == "update_norm":
                values = np.cumsum(values, 1, np.float64).astype(dtype)
            outputs[name] = values[:, recorded]
        outputs["diverged"] = lost[:, -1]
        if snapshots:
            weights = [np.stack(layer, axis=1) for layer in zip(*snapshots, strict=True)]
            for layer in weights:
                layer[lost[:, self._snapshot_stops]] = np.nan
            outputs |= self._snapshots(self._leave(weights, cells.seed), cells)
        return outputs

    def _train(self, networks: Networks, nudge: float) -> tuple[Arrays, list[list[np.ndarray]]]:
        """The records at every stop, and the weights at every snapshot."""
        gaps, pieces, snapshots = np.diff(self._stops, prepend=0), [], []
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
        """In several calls, if one stop is so far off that Ctrl-C would have to wait for it."""
        left, nudges, moved = stops.gaps[0], stops.nudges, 0
        while len(stops.gaps) == 1 and left > self._longest:
            worker.check()
            weights, records = self.backend.advance(networks, Stops([self._longest], nudges))
            networks, nudges = networks._replace(weights=weights), 0 * nudges
            left, moved = left - self._longest, moved + records.get("update_norm", 0)
        worker.check()
        weights, records = self.backend.advance(networks, Stops([left, *stops.gaps[1:]], nudges))
        if "update_norm" in records and left < stops.gaps[0]:
            records["update_norm"] = records["update_norm"] + moved
        return weights, records

    def _snapshots(self, weights: list[np.ndarray], cells: Cells) -> Arrays:
        """The weights, (cell, snapshot, out, in), and the real items' activity under them."""
        settings, task = self.settings, self.settings.task
        activity = [task.inputs]
        for w in weights if "activity" in self._activities else ():
            activity.append(activity[-1] @ w.mT)
        layers = {"weights": weights, "activity": activity[1:]}
        if self._phases:
            y = task.targets
            y = y if self._properties else self.problem.basis.outputs.coordinates(y)
            x64 = settings.dtype == np.float64
            with jax.enable_x64(x64), jax.default_matmul_precision("highest"):
                rule = ContrastiveHebbian(
                    0.0, 0.0, settings.dynamics, settings.dt, settings.euler_updates
                )
                layers["free_activity"], layers["clamped_activity"] = _both_phases(
                    rule, weights, cells.gamma, Batch(jnp.asarray(task.inputs), jnp.asarray(y))
                )
        return {
            f"{name}_{i}": np.asarray(layers[name][i - 1], settings.dtype)
            for name in ("weights", *self._activities)
            for i in range(1, len(weights) + 1)
        }

    def _networks(self, cells: Cells) -> Networks:
        given, dtype = self.settings.weights is not None, self.settings.dtype
        seeds, index = np.unique(cells.seed * (not given), return_inverse=True)
        scale = 1 if given else cells.init_scale[:, None, None]
        layers = zip(*map(self._entered, seeds.tolist()), strict=True)
        weights = [(scale * np.stack(layer)[index]).astype(dtype) for layer in layers]
        rule = (values.astype(dtype) for values in (cells.gamma, cells.eta, cells.learning_rate))
        return Networks(weights, RuleParameters(*rule))

    def _leave(self, weights: list[np.ndarray], seeds: np.ndarray) -> list[np.ndarray]:
        """Snapshots, (cell, snapshot, out, in), in the task's own basis."""
        basis, first, last = self.problem.basis, [], []
        draw = functools.lru_cache(1)(self._draw)
        for i, seed in enumerate(seeds.tolist()):
            start = draw(seed)
            first.append(basis.inputs.leave(weights[0][i].mT, start[0].T).mT)
            if self._properties:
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
        between = np.setdiff1d(self.settings.snapshots, self.epochs, assume_unique=True)
        return np.sort(np.concatenate([self.epochs, between]).astype(int), kind="stable")

    @functools.cached_property
    def _snapshot_stops(self) -> np.ndarray:
        return np.searchsorted(self._stops, self.settings.snapshots)


@jax.jit
def _both_phases(rule: ContrastiveHebbian, weights: Any, gamma: Any, batch: Batch) -> Any:
    def one(weights: list[jax.Array], gamma: jax.Array) -> Any:
        phases = rule.replace(gamma=gamma).phases(
            trajectory.as_layers([w.T for w in weights]), batch
        )
        return phases.free, phases.clamped(gamma)

    return jax.vmap(jax.vmap(one, in_axes=(0, None)))(weights, gamma)
