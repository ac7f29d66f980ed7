"""The one sweep mechanism: works through a grid in chunks and labels the result."""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from featjax import machine
from featjax.sweeps import worker
from featjax.sweeps.grid import Grid
from featjax.sweeps.parts import Parts
from featjax.sweeps.progress import Progress

Arrays = dict[str, np.ndarray]
Span = tuple[int, int]

# Cells and bytes in a chunk. A CPU wants little work lost to a kill and every core busy to the
# end; an accelerator wants enough cells to fill it.
_CPU_CHUNK = (64, 32e6)
_ACCELERATOR_CHUNK = (16_384, 256e6)
_CPU_CHUNK_FLOPS = 4e10


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def workers() -> int:
    """Threads that dispatch chunks.

    XLA does not spread small products over cores, so a CPU gets a thread for each. An accelerator
    gets two, so that the host reduces one chunk while the device runs the next.
    """
    return machine.cores() if on_cpu() else 2


def largest_chunk(cell_bytes: float, cell_flops: float = 0) -> int:
    """How many cells of this size suit the device at once."""
    cells, size = _CPU_CHUNK if on_cpu() else _ACCELERATOR_CHUNK
    limit = min(cells, size / max(cell_bytes, 1))
    if on_cpu():
        limit = min(limit, _CPU_CHUNK_FLOPS / max(cell_flops, 1))
    return max(1, int(limit))


def even_chunk(cells: int, largest: int) -> int:
    """The chunk size, up to `largest`, that gives every worker an equal share of `cells`."""
    lanes = workers() if on_cpu() else 1
    rounds = -(-cells // (largest * lanes))
    return -(-cells // (rounds * lanes))


@dataclass(frozen=True)
class Job:
    """A sweep, ready to run.

    Attributes:
      grid: the cells.
      work: from a chunk's axis values to named arrays, each with one row a cell. Thread-safe.
      chunk_size: the most cells that `work` is given at once.
      dims: the names of each output's own dimensions, if it has any.
      coords: labels for those dimensions.
      warm_up: compiles for a chunk size, before the threads and the clock start.
      most_workers: a limit on the chunks worked on at once, if memory sets one.
    """

    grid: Grid
    work: Callable[[Arrays], Arrays]
    chunk_size: int
    dims: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    coords: Mapping[str, Any] = field(default_factory=dict)
    warm_up: Callable[[int], object] = lambda chunk_size: None
    most_workers: int | None = None


def execute(job: Job, folder: Path | None = None, label: str | None = None) -> xr.Dataset:
    """Runs `job`. With a `folder` it resumes; with a `label` it shows its progress."""
    parts = Parts(folder, job.chunk_size) if folder else None
    chunk_size, total = parts.chunk_size if parts else job.chunk_size, job.grid.size

    def spans() -> Iterator[Span]:
        return ((start, min(start + chunk_size, total)) for start in range(0, total, chunk_size))

    def finish(span: Span) -> tuple[Span, Arrays, bool]:
        if parts and (stored := parts.read(*span)):
            return span, stored, False
        arrays = job.work(job.grid.cells(*span))
        if parts:
            parts.write(*span, arrays)
        return span, arrays, True

    stored = sum(stop - start for start, stop in spans() if parts.has(start, stop)) if parts else 0
    if stored < total:
        job.warm_up(chunk_size)
    outputs: Arrays = {}
    threads = min(workers(), job.most_workers or workers())
    progress = Progress(label, total, stored, threads)
    try:
        for (start, stop), arrays, fresh in _in_threads(finish, spans(), threads, progress):
            for name, array in arrays.items():
                if name not in outputs:
                    outputs[name] = np.empty((total, *array.shape[1:]), array.dtype)
                outputs[name][start:stop] = array
            if fresh:
                progress.advance(stop - start)
    finally:
        progress.close()
    return _labelled(job, outputs).assign_attrs(chunk_size=chunk_size)


def _in_threads(
    function: Callable[[Span], Any], spans: Iterator[Span], threads: int, progress: Progress
) -> Iterator[Any]:
    """Yields results as they finish, with a bounded queue so that memory stays bounded too."""
    stop = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=worker.join, initargs=(stop, progress.forecast))
    try:
        pending = {pool.submit(function, span) for span in itertools.islice(spans, 2 * threads)}
        while pending:
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            pending |= {pool.submit(function, span) for span in itertools.islice(spans, len(done))}
            yield from (future.result() for future in done)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _labelled(job: Job, outputs: Arrays) -> xr.Dataset:
    variables = {
        name: (
            (*job.grid.axes, *job.dims.get(name, ())),
            array.reshape(*job.grid.shape, *array.shape[1:]),
        )
        for name, array in outputs.items()
    }
    used = {dim for dims, _ in variables.values() for dim in dims}
    labels = {**job.grid.axes, **job.coords}
    return xr.Dataset(variables, {dim: np.asarray(labels[dim]) for dim in labels if dim in used})
