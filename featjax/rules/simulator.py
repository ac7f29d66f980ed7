"""Runs chunks of networks: their initial weights in, their records out."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import xarray as xr

from featjax import machine
from featjax.rules import equations
from featjax.rules.basis import Basis
from featjax.rules.settings import ACTIVITIES, CURVES, Settings
from featjax.rules.trajectory import TERMS, Network, Shared, Trajectory
from featjax.sweeps import devices, engine, programs
from featjax.sweeps.engine import Arrays
from featjax.sweeps.forms import Forms
from featjax.sweeps.grid import Grid

# A network has diverged once its error is this many times its first, or the targets' own size.
_BLOWN_UP = 1e6
# Past these widths, library products beat a single kernel's inline ones.
_KERNEL_VISIBLE, _KERNEL_HIDDEN = 32, 64


def standard_weights(shapes: list[tuple[int, int]], seed: int) -> list[np.ndarray]:
    """Standard normal weights, which depend on the seed and the shapes alone."""
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape) for shape in shapes]


@functools.lru_cache(maxsize=64)
def _program(trajectory: Trajectory, kernel: bool, x64: bool) -> programs.Program:
    return programs.Program(trajectory, kernel, x64)


class Simulator:
    """Simulates cells, given as arrays of gamma, eta, learning_rate, init_scale and seed.

    Making one is cheap, so that its sizes can be checked before anything large exists.

    Args:
      settings: what the cells share.
      draw: a seed's initial weights, which `init_scale` multiplies; standard normal by default.
      feedforward: whether snapshots include each layer's feedforward activity.
    """

    terms: tuple[str, ...] = TERMS

    def __init__(
        self,
        settings: Settings,
        draw: Callable[[int], list[np.ndarray]] | None = None,
        feedforward: bool = True,
    ) -> None:
        self.settings = settings
        self._draw = draw or functools.partial(standard_weights, settings.shapes)
        self._curves = [name for name in settings.record if name in CURVES]
        self._phases = [name for name in ACTIVITIES if name in settings.record]
        self._activities = ["activity"] * feedforward + self._phases
        self._x64 = settings.dtype == np.float64
        inputs, *hidden, outputs = settings.widths
        small = max(inputs, outputs) <= _KERNEL_VISIBLE and max(hidden) <= _KERNEL_HIDDEN
        self._kernel = small and programs.kernels_available()
        self._names: tuple[str, ...] = equations.Rule._fields
        self._largest_chunk = engine.largest_chunk(self.working_bytes, self._flops)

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
            "term": self.terms,
            "snapshot": settings.snapshots,
            "item": settings.task.items,
            "property": settings.task.properties,
        }

    @functools.cached_property
    def epochs(self) -> np.ndarray:
        """The recorded epochs."""
        settings = self.settings
        return np.minimum(np.arange(settings.records) * settings.record_every, settings.epochs)

    @property
    def output_bytes(self) -> int:
        """The size of one cell's results."""
        settings = self.settings
        sizes = dict(zip(self._units, settings.widths, strict=True)) | {
            "epoch": settings.records,
            "mode": len(settings.task.modes.s),
            "layer": len(settings.shapes),
            "term": len(self.terms),
            "snapshot": len(settings.snapshots),
            "item": len(settings.task.items),
        }
        values = sum(math.prod(sizes[dim] for dim in dims) for dims in self.dims.values())
        return values * settings.dtype.itemsize

    @property
    def working_bytes(self) -> int:
        """A generous bound on the memory that one cell takes while it runs."""
        settings = self.settings
        weights = sum(map(math.prod, settings.shapes))
        activity = self._items * sum(settings.widths)
        if settings.dynamics == "steady":
            weights += sum(width**2 for width in settings.hidden)
        mapping = settings.widths[0] * settings.widths[-1]
        return 3 * self.output_bytes + 8 * (
            8 * (weights + settings.records) + 3 * activity + mapping
        )

    def memory_bytes(self, cells: int) -> int:
        """The memory that a sweep of `cells` takes, besides its results."""
        bases = 24 * (self.settings.widths[0] ** 2 + self.settings.widths[-1] ** 2)
        at_once = min(cells, 2 * engine.workers() * self._largest_chunk)
        return bases + at_once * self.working_bytes

    def chunk_size(self, cells: int) -> int:
        return engine.even_chunk(cells, self._largest_chunk)

    def over(self, grid: Grid, progress: bool) -> xr.Dataset:
        """Every cell's records, labelled."""
        machine.require_memory(
            grid.size * self.output_bytes + self.memory_bytes(grid.size),
            f"Simulating {grid.size:,} network{'s' * (grid.size > 1)}",
            "Use fewer or smaller networks, record less, or raise record_every.",
        )
        size = self.chunk_size(grid.size)
        job = engine.Job(grid, self, size, self.dims, self.coords, self.warm_up)
        return engine.execute(job, label="simulate" if progress else None)

    def warm_up(self, chunk_size: int) -> None:
        """Compiles for chunks of up to `chunk_size` cells. Call it before the first chunk."""
        # A kernel skips the padding, so on one device one size of it serves every grid.
        roomy = self._kernel and devices.count() == 1
        self._size = max(chunk_size, self._largest_chunk) if roomy else chunk_size
        cell = dict.fromkeys((*self._names, "init_scale", "seed"), np.zeros(1, int))
        self._program.warm_up(self._networks(cell, 0.0), self._shared, self._size)

    def __call__(self, cells: Arrays, *, twin: bool = False) -> Arrays:
        """The cells' records, NaN from where each diverged.

        A `twin` is the same network with a rounding-sized nudge at every recorded epoch.
        """
        dtype = self.settings.dtype
        networks = self._networks(cells, float(np.finfo(dtype).eps) if twin else 0.0)
        raw = self._program(networks, self._shared, self._size)
        error = raw["settled_error"].astype(np.float64)
        limit = _BLOWN_UP * np.maximum(error[:, :1], np.sum(self._basis.y**2))
        sound = (error <= limit) & np.isfinite(raw["weight_norm"]).all(axis=-1)
        lost = ~np.logical_and.accumulate(sound, axis=1)

        def blanked(values: np.ndarray, stops: np.ndarray) -> np.ndarray:
            values = np.array(values, dtype)
            values[lost[:, stops]] = np.nan
            return values

        recorded = np.searchsorted(self._stops, self.epochs)
        outputs = {}
        for name in self._curves:
            values = raw[name]
            if name == "update_norm":
                values = np.cumsum(blanked(values, np.arange(len(self._stops))), 1, np.float64)
            outputs[name] = blanked(values[:, recorded], recorded)
        outputs["diverged"] = lost[:, -1]
        if self.settings.snapshots:
            kept = np.searchsorted(self._stops, self.settings.snapshots)
            weights = self._basis.leave([blanked(w, kept) for w in raw["weights"]])
            outputs |= self._snapshots(weights, cells)
        return outputs

    def _snapshots(self, weights: list[np.ndarray], cells: Arrays) -> Arrays:
        """The weights, (cell, snapshot, out, in), and the real items' activity under them."""
        task = self.settings.task
        activity = [task.inputs]
        for w in weights if "activity" in self._activities else ():
            activity.append(activity[-1] @ w.swapaxes(-1, -2))
        layers = {"weights": weights, "activity": activity[1:]}
        if self._phases:
            with jax.enable_x64(self._x64), jax.default_matmul_precision("highest"):
                layers["free_activity"], layers["clamped_activity"] = _both_phases(
                    self._trajectory,
                    weights,
                    task.inputs,
                    task.targets,
                    cells["gamma"],
                    self._shared,
                )
        return {
            f"{name}_{i}": np.asarray(layers[name][i - 1], self.settings.dtype)
            for name in ("weights", *self._activities)
            for i in range(1, len(weights) + 1)
        }

    def _networks(self, cells: Arrays, nudge: float) -> Network:
        settings, count = self.settings, len(cells["seed"])
        if settings.weights is None:
            seeds, index = np.unique(cells["seed"], return_inverse=True)
            drawn = [self._basis.enter(self._draw(seed)) for seed in seeds]
            scale = cells["init_scale"][:, None, None]
            weights = [scale * np.stack(layer)[index] for layer in zip(*drawn, strict=True)]
        else:
            weights = [np.stack([w] * count) for w in self._basis.enter(list(settings.weights))]
        parts: Any = weights, np.full(count, nudge)
        parts = jax.tree.map(lambda array: array.astype(settings.dtype), parts)
        return Network(parts[0], self._parameters(cells), parts[1])

    def _parameters(self, cells: Arrays) -> Any:
        values: Any = [cells[name].astype(self.settings.dtype) for name in self._names]
        return equations.Rule(*values)

    @property
    def _units(self) -> list[str]:
        hidden = [f"hidden_{i}" for i in range(1, len(self.settings.hidden) + 1)]
        return ["input", *hidden, "property"]

    @property
    def _items(self) -> int:
        widths = self.settings.widths
        return min(len(self.settings.task.items), widths[0] + widths[-1])

    @property
    def _flops(self) -> float:
        settings = self.settings
        sweeps = settings.euler_updates if settings.dynamics == "euler" else 1
        return 4.0 * sum(map(math.prod, settings.shapes)) * self._items * sweeps * settings.epochs

    @functools.cached_property
    def _basis(self) -> Basis:
        return Basis.of(self.settings.task)

    @functools.cached_property
    def _stops(self) -> np.ndarray:
        return np.union1d(self.epochs, np.array(self.settings.snapshots, int))

    @property
    def _trajectory(self) -> Trajectory:
        settings = self.settings
        record, snapshots = frozenset(self._curves), len(settings.snapshots)
        return Trajectory(settings.dynamics, self._basis.diagonal, record, snapshots)

    @property
    def _program(self) -> programs.Program:
        return _program(self._trajectory, self._kernel, self._x64)

    @functools.cached_property
    def _shared(self) -> Shared:
        settings, stops = self.settings, self._stops
        slots = np.full(len(stops), len(settings.snapshots), np.int32)
        slots[np.searchsorted(stops, settings.snapshots)] = np.arange(len(settings.snapshots))
        real = functools.partial(np.asarray, dtype=settings.dtype)
        with jax.enable_x64(self._x64):
            values = jax.device_put(
                [
                    real(self._basis.x),
                    real(self._basis.y),
                    real(settings.task.modes.s),
                    np.diff(stops, prepend=0).astype(np.int32),
                    slots,
                    real(settings.dt),
                    np.int32(settings.euler_updates),
                ]
            )
        return Shared(*values)


@functools.partial(jax.jit, static_argnums=0)
def _both_phases(
    trajectory: Trajectory, weights: Any, x: Any, y: Any, gamma: Any, shared: Shared
) -> Any:
    def one(weights: equations.Layers, gamma: jax.Array) -> Any:
        phases = trajectory.phases(weights, x, y, gamma, shared, Forms())
        return list(phases.free), phases.clamped(gamma)

    return jax.vmap(jax.vmap(one, in_axes=(0, None)))(weights, gamma)
