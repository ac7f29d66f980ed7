"""The similarity of many large representations, which wait on disk instead of in memory."""

import contextlib
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from featjax.analysis import patterns, rdms, similarity
from featjax.sweeps import worker

# Each is a metric and a method of `analysis.pairwise`.
MEASURES = {
    "correlation": ("correlation", "pearson"),
    "euclidean": ("euclidean", "pearson"),
    "cka": ("correlation", "cka"),
    "spearman": ("correlation", "spearman"),
}


def compared(
    representations: Iterable[np.ndarray | None], measures: Sequence[str], folder: Path | None
) -> np.ndarray:
    """(measure, representation, representation); NaN for one that is None or has diverged.

    Args:
      representations: (stimulus, unit) arrays, which are taken one at a time.
      measures: names from `MEASURES`.
      folder: for nameless files, which vanish with the process; None keeps everything in memory.
    """
    with contextlib.ExitStack() as files:

        def parked(values: np.ndarray) -> np.ndarray:
            worker.check()
            if folder is None:
                return values
            file = files.enter_context(tempfile.TemporaryFile(dir=folder))
            # Written as a file, since a full disk kills a process that writes to mapped memory.
            file.write(np.ascontiguousarray(values).data)
            file.flush()
            return np.memmap(file, values.dtype, "r", shape=values.shape)

        held = [
            parked(x) if x is not None and np.isfinite(x).all() else None for x in representations
        ]
        finite = {i: values for i, values in enumerate(held) if values is not None}
        named = {f"representation {i}": values for i, values in finite.items()}
        matrices = np.full((len(measures), len(held), len(held)), np.nan)
        for matrix, measure in zip(matrices, measures if finite else (), strict=False):
            metric, method = MEASURES[measure]
            prepared = similarity.prepare(named, metric, method, "uncorrelated")
            matrix[np.ix_(list(finite), list(finite))] = (
                # Float32 halves the disk, and moves a correlation by under 1e-7.
                rdms.correlate(
                    [parked(rdms.scores(x.rdm(), method).astype(np.float32)) for x in prepared],
                    method,
                )
                if method == "spearman"
                else similarity.between_all(prepared, method)
            )
            del prepared
        return matrices


def disk_bytes(stimuli: int, widths: Sequence[int], measures: Sequence[str]) -> float:
    return 4 * stimuli * sum(widths) + 2 * stimuli**2 * len(widths) * ("spearman" in measures)


def memory_bytes(stimuli: int, widths: Sequence[int], measures: Sequence[str]) -> float:
    """Blocks, the representations that are small enough to hold in float64, and one ranked RDM."""
    whole = sum(stimuli * units for units in widths if stimuli * units <= patterns.BLOCK_VALUES)
    blocks = min(3 * patterns.BLOCK_VALUES, 2 * len(widths) * stimuli**2)
    return 8 * (whole + blocks) + 22 * stimuli**2 * ("spearman" in measures)
