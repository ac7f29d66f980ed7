"""The similarity of many large representations, which wait on disk instead of in memory."""

import contextlib
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from featjax.analysis import rdms, similarity
from featjax.base import checks
from featjax.sweeps import worker

# Each is a metric and a method of `analysis.pairwise`.
MEASURES = {
    "correlation": ("correlation", "pearson"),
    "euclidean": ("euclidean", "pearson"),
    "cka": ("correlation", "cka"),
    "spearman": ("correlation", "spearman"),
}


def compare_layers(
    representations: Iterable[np.ndarray | None],
    measures: Sequence[str],
    folder: Path | None = None,
) -> np.ndarray:
    """Does what `analysis.pairwise` does, by several measures, for more activations than memory can
    hold.

    The result is (measure, representation, representation), with NaN for a representation that is
    None or has diverged. Constant patterns count as uncorrelated with all others.

    Args:
      representations: (stimulus, unit) arrays, which are taken one at a time.
      measures: any of "correlation", "euclidean" and "spearman", which are kinds of RSA, and "cka".
      folder: for nameless files, which vanish with the process; None keeps everything in memory.
    """
    measures = [checks.choice("name in measures", x, MEASURES) for x in checks.several(measures)]
    with contextlib.ExitStack() as files:

        def park(values: np.ndarray) -> np.ndarray:
            worker.check()
            if folder is None:
                return values
            file = files.enter_context(tempfile.TemporaryFile(dir=folder))
            # Written as a file, since a full disk kills a process that writes to mapped memory.
            file.write(np.ascontiguousarray(values).data)
            file.flush()
            return np.memmap(file, values.dtype, "r", shape=values.shape)

        held = [
            park(x) if x is not None and np.isfinite(x).all() else None for x in representations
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
                    [park(rdms.scores(x.rdm(), method).astype(np.float32)) for x in prepared],
                    method,
                )
                if method == "spearman"
                else similarity.between_all(prepared, method)
            )
            del prepared
        return matrices
