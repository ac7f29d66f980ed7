"""The finished chunks of one sweep, kept on disk so that it can resume."""

import json
from pathlib import Path

import numpy as np

from featjax.files import archives, atomic


def finished(folder: Path, cells: int) -> np.ndarray:
    """Which of a sweep's cells have a file. Writes nothing."""
    done = np.zeros(cells, bool)
    for path in folder.glob(f"{'[0-9]' * 9}-{'[0-9]' * 9}.npz"):
        done[slice(*map(int, path.stem.split("-")))] = True
    return done


class Parts:
    """One `.npz` file a chunk. The first run fixes the chunk size, and later runs follow it."""

    def __init__(self, folder: Path, chunk_size: int) -> None:
        self._folder = folder
        atomic.remove_unfinished(folder)
        manifest = folder / "sweep.json"
        try:
            self.chunk_size = max(1, int(json.loads(manifest.read_bytes())["chunk_size"]))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            self.chunk_size = chunk_size
            atomic.write_json(manifest, {"chunk_size": chunk_size})

    def _path(self, start: int, stop: int) -> Path:
        return self._folder / f"{start:09d}-{stop:09d}.npz"

    def has(self, start: int, stop: int) -> bool:
        return self._path(start, stop).exists()

    def read(self, start: int, stop: int) -> dict[str, np.ndarray] | None:
        """The chunk's arrays, or None if it is absent or fails its checksum."""
        return archives.read(self._path(start, stop))

    def write(self, start: int, stop: int, arrays: dict[str, np.ndarray]) -> None:
        archives.write(self._path(start, stop), arrays)
