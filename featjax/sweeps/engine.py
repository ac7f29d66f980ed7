"""The one sweep mechanism: works through a grid in chunks and labels the result."""

import contextlib
import dataclasses
import functools
import itertools
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from featjax.base import checks, devices, machine
from featjax.sweeps import worker
from featjax.sweeps.grid import Axes, Grid
from featjax.sweeps.hosts import ALONE, Hosts
from featjax.sweeps.parts import Chunk, Contents, Parts
from featjax.sweeps.progress import Progress

Arrays = dict[str, np.ndarray]
Span = tuple[int, int]
S = TypeVar("S")
T = TypeVar("T")

# Cells and bytes in a chunk on a CPU, which wants little work lost to a kill and every core busy to
# the end. An accelerator wants enough cells to fill it, and its memory sets the bytes.
_CPU_CHUNK = (64, 32e6)
_CPU_CHUNK_FLOPS = 4e10
_ACCELERATOR_CELLS = 16_384
# The share of an accelerator's memory, and of the host's, that all chunks in progress may take.
_MEMORY_SHARE = 0.6
# Taken for the memory of a device that does not report it.
_LEAST_MEMORY = 2e9
# Outputs may carry their own labels, under names with these endings.
RESERVED = DIMS, LABELS = ":dims", ":labels"


def workers() -> int:
    """Threads that work on chunks: one for each core, since XLA does not spread small products over
    cores, and NumPy's work on the host is no faster beside a GPU. Each device has at least one."""
    return max(machine.cores(), devices.count())


def device_workers(chunk_size: int) -> int:
    """Threads for chunks from `largest_chunk`. Two keep accelerators busy: the host reduces one
    chunk while the next runs. Chunks of one cell are not sharded, so each device needs a thread."""
    if devices.on_cpu():
        return workers()
    return max(2, devices.count() if chunk_size == 1 else 0)


def largest_chunk(cell_bytes: float, cell_flops: float = 0) -> int:
    """How many cells of this size suit the devices at once."""
    count = devices.count()
    if devices.on_cpu():
        cells, size = _CPU_CHUNK
        most = min(cells, _CPU_CHUNK_FLOPS / max(cell_flops, 1)) * count
    else:
        # Within a sweep's cell, each of that sweep's threads may be making chunks too.
        at_once = workers() if worker.device() else 2
        room = min(count * (devices.memory() or _LEAST_MEMORY), machine.free_memory())
        most = _ACCELERATOR_CELLS * count
        size = _MEMORY_SHARE * room / at_once
    return max(1, int(min(most, size / max(cell_bytes, 1))))


def even_chunk(cells: int, largest: int, sharded: bool = True) -> int:
    """The chunk size, up to `largest`, that gives every worker an equal share of `cells`.

    A chunk that is not `sharded` over the devices occupies only its own worker.
    """
    lanes = workers() // (devices.count() if sharded else 1) if devices.on_cpu() else 1
    rounds = -(-cells // (largest * lanes))
    return -(-cells // (rounds * lanes))


def fitted_chunk(
    cells: int, cell_bytes: Callable[[int], float], largest: int | None = None
) -> tuple[int, int]:
    """A chunk size, and how many such chunks fit in memory at once.

    `cell_bytes(size)` compiles for a size, and gives one cell's memory. The size that is tried
    first is the usual one on a CPU, so that most programs are compiled once.
    """
    largest = largest or largest_chunk(1)
    needed = cell_bytes(even_chunk(cells, min(largest, _CPU_CHUNK[0] * devices.count())))
    size = even_chunk(cells, min(largest, largest_chunk(needed)))
    if not devices.on_cpu():
        return size, device_workers(size)
    machine.require_memory(size * needed, "One cell of this sweep", "Make it smaller.")
    return size, max(1, int(0.8 * machine.free_memory() / max(size * needed, 1)))


@dataclass(frozen=True)
class Job:
    """A resumable sweep, ready to run. `featjax.job` makes one from a function of a single cell.

    Attributes:
      axes: the values along each named axis. The cells are their full product.
      work: from a chunk's axis values to named arrays, each with one row a cell. Thread-safe.
      chunk_size: the most cells that `work` is given at once.
      dims: the names of each output's own dimensions, if it has any.
      coords: labels for those dimensions.
      warm_up: compiles for a chunk size, before the threads and the clock start.
      most_workers: a limit on the chunks worked on at once, if memory sets one.
      sample: after `warm_up`, times a fraction of a second of the work, and returns the seconds
        that one worker takes for a cell.
      recipe: raise it whenever `work` comes to compute other values. Chunks that another recipe
        made are left alone, and made again.
      cell_bytes: the size of one cell's results, if that is known.
      digest: identifies whatever else the cells depend on, such as seeds that each one pools.
        Cells that were stored under another digest are not reused.
      function: the user's, if `work` only wraps it. Stored cells are checked if its data change.
      working_bytes: the memory that one worker needs, if that is known. Fewer workers run if there
        is no room for all.
      cell_operations: the arithmetic in one cell, if that is known.
      finish: turns the whole sweep's Dataset into the job's result.
    """

    axes: Axes
    work: Callable[[Arrays], Arrays]
    chunk_size: int = 1
    dims: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    coords: Mapping[str, Any] = field(default_factory=dict)
    warm_up: Callable[[int], object] = lambda chunk_size: None
    most_workers: int | None = None
    sample: Callable[[], float] | None = None
    recipe: int = 1
    cell_bytes: float = 0
    digest: str = ""
    function: Callable[..., object] | None = None
    working_bytes: float = 0
    cell_operations: float = 0
    finish: Callable[[xr.Dataset], xr.Dataset] = lambda data: data

    @property
    def grid(self) -> Grid:
        return Grid(self.axes)

    @property
    def contents(self) -> Contents:
        labels = {name: list(map(repr, np.asarray(x).tolist())) for name, x in self.axes.items()}
        return Contents(labels, self.recipe, self.digest)

    @property
    def workers(self) -> int:
        """How many chunks this machine works on at once."""
        room = 0.8 * machine.free_memory() / self.working_bytes if self.working_bytes else workers()
        return max(1, min(workers(), self.most_workers or workers(), int(room)))

    def run(self, progress: bool = False) -> xr.Dataset:
        """The result, with nothing stored."""
        return execute(self, label="sweep" if progress else None)

    def then(self, step: Callable[[xr.Dataset], xr.Dataset]) -> "Job":
        """The same sweep, with `step` applied to its result."""
        return dataclasses.replace(self, finish=lambda data: step(self.finish(data)))


def execute(
    job: Job,
    parts: Parts | None = None,
    label: str | None = None,
    hosts: Hosts = ALONE,
    later_seconds: float | None = 0,
) -> xr.Dataset:
    """Runs `job`. With `parts` it resumes; with a `label` it shows its progress.

    Several `hosts` each do a share of the chunks, and read the others' from the parts. The time
    that is shown includes the `later_seconds` of the sweeps that follow, which is None if unknown.
    """
    total = job.grid.size
    size = parts.chunk_size if parts else job.chunk_size
    if parts:
        chunks = parts.chunks
        stored = np.array(hosts.from_first(parts.stored))
    else:
        chunks = [Chunk(np.arange(i, min(i + size, total))) for i in range(0, total, size)]
        stored = np.zeros(len(chunks), bool)
    # Missing chunks are dealt in turn, and so are stored ones, which may prove to be damaged.
    turns = np.where(stored, np.cumsum(stored), np.cumsum(~stored) - 1)
    is_mine = turns % hosts.count == hosts.index
    mine = list(itertools.compress(chunks, is_mine))
    results = _Results(total)
    finished = _finished(job, parts, mine, stored[is_mine], label, later_seconds)
    with contextlib.closing(finished):
        for chunk, arrays in finished:
            results.add(chunk, arrays)
    if parts:
        for chunk in itertools.compress(chunks, ~is_mine):
            results.add(chunk, parts.wait_for(chunk))
        parts.tidy()
    return job.finish(_dataset(job, results.outputs, results.labels).assign_attrs(chunk_size=size))


def store(job: Job, parts: Parts, chunks: Sequence[Chunk], label: str | None) -> None:
    """Computes these chunks, and keeps none of them in memory."""
    for _ in _finished(job, parts, chunks, np.zeros(len(chunks), bool), label, None):
        pass


def _finished(
    job: Job,
    parts: Parts | None,
    chunks: Sequence[Chunk],
    stored: np.ndarray,
    label: str | None,
    later_seconds: float | None,
) -> Generator[tuple[Chunk, Arrays]]:
    """Each chunk's arrays, as soon as they have been read, or else computed and stored."""
    size = parts.chunk_size if parts else job.chunk_size

    def finish(chunk: Chunk) -> tuple[Chunk, Arrays, bool]:
        if parts and (arrays := parts.read(chunk)):
            return chunk, arrays, False
        warm_up()  # Not done yet, if every chunk seemed to be stored.
        arrays = compute(job, chunk, size)
        if parts:
            parts.write(chunk, arrays)
        return chunk, arrays, True

    warm_up = functools.cache(lambda: job.warm_up(size))
    if not stored.all():
        warm_up()
    threads = job.workers
    sizes = np.array([len(chunk.cells) for chunk in chunks], int)
    progress = Progress(label, int(sizes.sum()), int(sizes[stored].sum()), threads, later_seconds)
    # An experiment's workers fill the cores, on which NumPy's own threads would only spin.
    crowded = parts is not None and min(len(parts.chunks), threads) >= machine.cores()
    with (
        contextlib.closing(progress),
        threadpool_limits(1, "blas") if crowded else contextlib.nullcontext(),
    ):
        for chunk, arrays, fresh in in_threads(finish, iter(chunks), threads, progress.forecast):
            yield chunk, arrays
            if fresh:
                progress.advance(len(chunk.cells))


def compute(job: Job, chunk: Chunk, size: int) -> Arrays:
    """A chunk's arrays, from calls of up to `size` cells. A smaller grid's may be longer."""
    starts = range(0, len(chunk.cells), size)
    return joined([job.work(job.grid.cells_at(chunk.cells[i : i + size])) for i in starts])


def joined(pieces: Sequence[Arrays]) -> Arrays:
    """The results of several calls, as those of one."""
    if len(pieces) == 1:
        return pieces[0]
    results = [name for name in pieces[0] if not name.endswith(RESERVED)]
    return pieces[0] | {name: np.concatenate([x[name] for x in pieces]) for name in results}


class _Results:
    """The arrays of a whole sweep, with a row for each cell, and the labels that they carry."""

    def __init__(self, cells: int) -> None:
        self.outputs: Arrays = {}
        self.labels: Arrays = {}
        self._cells = cells
        self._names: set[str] = set()

    def add(self, chunk: Chunk, arrays: Arrays) -> None:
        outputs = self.outputs
        self._names = self._names or set(arrays)
        for name, array in arrays.items():
            if name.endswith(RESERVED):
                same = np.array_equal(self.labels.setdefault(name, array), array)
            else:
                if name not in outputs:
                    outputs[name] = np.empty((self._cells, *array.shape[1:]), array.dtype)
                if not np.can_cast(array.dtype, outputs[name].dtype):  # Such as 0, and then 0.5.
                    outputs[name] = outputs[name].astype(np.result_type(outputs[name], array))
                if same := outputs[name].shape[1:] == array.shape[1:]:
                    outputs[name][chunk.cells] = array
            if not same or self._names != set(arrays):
                raise checks.InputError(
                    f"The cells' results differ, at {name.partition(':')[0]!r}. Every cell must "
                    "give the same names, shapes and labels."
                )


def in_threads(
    function: Callable[[S], T],
    spans: Iterator[S],
    threads: int,
    listener: Callable[[float], None] = lambda seconds: None,
) -> Iterator[T]:
    """Yields results as they finish, with a bounded queue so that memory stays bounded too."""
    if worker.device():  # A sweep within a cell, whose own sweep already fills the machine.
        yield from map(function, spans)
        return
    with worker.pool(threads, threading.Event(), listener) as submit:
        pending = {submit(function, span) for span in itertools.islice(spans, 2 * threads)}
        while pending:
            # On Windows, a wait without a timeout does not see Ctrl-C.
            done, pending = wait(pending, timeout=0.2, return_when=FIRST_COMPLETED)
            pending |= {submit(function, span) for span in itertools.islice(spans, len(done))}
            yield from (future.result() for future in done)


def in_order(
    function: Callable[[Span], T], count: int, size: int = 1, threads: int | None = None
) -> Iterator[tuple[Span, T]]:
    """Runs `function` on each span of `size` up to `count`, in threads, and yields the results in
    turn."""
    spans = ((start, min(start + size, count)) for start in range(0, count, size))
    early = dict[int, tuple[Span, T]]()
    due = 0
    for span, result in in_threads(lambda x: (x, function(x)), spans, threads or workers()):
        early[span[0]] = span, result
        while due in early:
            yield early.pop(due)
            due += size


def _dataset(job: Job, outputs: Arrays, cell_labels: Arrays) -> xr.Dataset:
    variables = {
        name: (
            (*job.axes, *map(str, job.dims.get(name, cell_labels.get(name + DIMS, ())))),
            array.reshape(*job.grid.shape, *array.shape[1:]),
        )
        for name, array in outputs.items()
    }
    used = {dim for dims, _ in variables.values() for dim in dims}
    labels = {
        **job.axes,
        **{key.removesuffix(LABELS): x for key, x in cell_labels.items()},
        **job.coords,
    }
    return xr.Dataset(variables, {dim: np.asarray(labels[dim]) for dim in labels if dim in used})


def seconds_for(job: Job, cells: int) -> float:
    """The time that this many of the job's cells will take, from a sample on every worker at
    once."""
    if not cells:
        return 0.0
    size = job.chunk_size
    chunks = math.ceil(cells / size)
    threads = min(chunks, job.workers)
    job.warm_up(size)
    if job.sample is None:
        return _chunk_seconds(job, threads) * max(cells / (size * threads), 1)
    with worker.pool(threads, threading.Event(), lambda seconds: None) as submit:
        samples = [future.result() for future in [submit(job.sample) for _ in range(threads)]]
    return sum(samples) / threads * size * math.ceil(chunks / threads)


def _chunk_seconds(job: Job, threads: int) -> float:
    """Times whole chunks. A long one is stopped as soon as it has forecast its time."""
    size = job.chunk_size
    cells = job.grid.size
    forecasts = []

    def listen(seconds: float) -> None:
        forecasts.append(seconds)
        raise CancelledError

    def timed() -> float:
        began = time.perf_counter()
        with worker.pool(threads, threading.Event(), listen) as submit:
            starts = range(0, cells, size)[:threads]
            chunks = [submit(job.work, job.grid.cells(i, min(i + size, cells))) for i in starts]
            with contextlib.suppress(CancelledError):
                for chunk in chunks:
                    chunk.result()
        return forecasts[0] if forecasts else time.perf_counter() - began

    first = timed()
    return timed() if first < 20 and not forecasts else first  # Compiling may be most of the first.
