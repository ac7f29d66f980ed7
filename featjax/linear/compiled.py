"""The back end for CPUs: the C kernel in `kernels/`, reached through ctypes."""

import ctypes
import functools

import numpy as np

from featjax import kernels
from featjax.linear.backend import TERMS, Networks, Problem, Stops
from featjax.linear.settings import CURVES, DYNAMICS
from featjax.sweeps import engine

# Networks share a vector only while their weights stay near a core's first cache.
_MOST_BYTES_IN_LANES = 100_000

_INTEGERS = "dynamics diagonal wide layers items modes euler_updates networks stops"
_ARRAYS = (
    "widths gaps x y s gamma eta learning_rate nudges pushes weights "
    "error mode_strength settled_error settled_mode_strength weight_norm update_norm"
)


class _Request(ctypes.Structure):
    """The struct `request` in `kernels/network.h`."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in _INTEGERS.split()),
        ("dt", ctypes.c_double),
        *((name, ctypes.c_void_p) for name in _ARRAYS.split()),
    )


class Compiled:
    """Runs a chunk on the calling thread.

    Args:
      problem: what to train.
      instructions: one of `instruction_sets()`; by default the fastest.
      network_lanes: whether a vector holds several networks, or else several hidden units of one.
        By default it is networks if they are small, and enough to fill it.
    """

    def __init__(
        self, problem: Problem, instructions: str | None = None, network_lanes: bool | None = None
    ) -> None:
        self._problem = problem
        self._forced = network_lanes
        self._instructions = instructions or kernels.instruction_sets()[0]
        self._lanes = kernels.VECTOR_BYTES[self._instructions] // problem.settings.dtype.itemsize
        self._network_lanes = bool(network_lanes)

    @property
    def name(self) -> str:
        return f"compiled ({self._instructions})"

    def _suits_lanes(self, networks: int) -> bool:
        if self._forced is not None:
            return self._forced
        problem = self._problem
        widths = self._problem.most_widths
        size = np.dot(widths[1:], widths[:-1]) * kernels.VECTOR_BYTES[self._instructions]
        # Settling keeps many more matrices, so it gains only if hidden units cannot fill a vector.
        narrow = max(problem.settings.hidden) < self._lanes
        fused = problem.diagonal and problem.settings.dynamics == "one_step"
        return (fused or narrow) and size <= _MOST_BYTES_IN_LANES and 2 * networks > self._lanes

    def chunk_size(self, cells: int, largest: int) -> int:
        group = self._lanes if self._suits_lanes(-(-cells // engine.workers())) else 1
        groups = -(-cells // group)
        most = max(largest // group, 1)
        return group * engine.even_chunk(groups, most, sharded=False)

    def prepare(self, networks: int, stops: int, gaps: np.ndarray) -> None:
        self._network_lanes = self._suits_lanes(networks)
        self._pushes = self._problem.pushes  # Made before the threads start, and kept alive.

    def advance(
        self, networks: Networks, stops: Stops
    ) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        problem = self._problem
        settings = self._problem.settings
        real = functools.partial(np.ascontiguousarray, dtype=settings.dtype)
        weights = [real(w) for w in networks.weights]
        s = settings.task.modes.s
        leading = len(weights[0]), len(stops.gaps)
        sizes = {"mode": len(s), "layer": len(weights), "term": len(TERMS)}
        # Under `one_step` the settled map is the feedforward one, and is measured once.
        same = ("error", "mode_strength") if settings.dynamics == "one_step" else ()
        sources = {name: f"settled_{name}" if name in same else name for name in problem.record}
        records = {
            name: np.empty((*leading, *(sizes[dim] for dim in CURVES[name])), settings.dtype)
            for name in set(sources.values())
        }
        arrays: dict[str, np.ndarray] = {
            **records,
            **{name: real(values) for name, values in networks.rule._asdict().items()},
            **({} if problem.diagonal else dict(zip("xy", map(real, problem.items), strict=True))),
            "s": real(s),
            "nudges": real(stops.nudges),
            "gaps": np.array(stops.gaps, np.int64),
            "widths": np.array(problem.widths, np.int64),
            "weights": np.array([w.ctypes.data for w in weights], np.uintp),
            "pushes": np.array([push.ctypes.data for push in self._pushes], np.uintp),
        }
        request = _Request(
            dynamics=DYNAMICS.index(settings.dynamics),
            diagonal=problem.diagonal,
            wide=problem.wide,
            layers=len(weights),
            items=problem.widths[0] if problem.diagonal else len(arrays["x"]),
            modes=len(s),
            euler_updates=settings.euler_updates,
            networks=leading[0],
            stops=leading[1],
            dt=settings.dt,
            **{name: array.ctypes.data for name, array in arrays.items()},
        )
        c_type = "float" if settings.dtype == np.float32 else "double"
        entry = f"featjax_{self._instructions}_{c_type}_{self._network_lanes:d}"
        if getattr(kernels.library(), entry)(ctypes.byref(request)):
            raise MemoryError("The simulator's kernel ran out of memory.")
        return weights, {name: records[source] for name, source in sources.items()}
