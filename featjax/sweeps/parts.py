"""The finished chunks of one sweep, kept on disk so that it can resume."""

import json
import time
from pathlib import Path

import numpy as np

from featjax.files import archives, atomic
from featjax.sweeps.hosts import Hosts


def finished(folder: Path, cells: int, recipe: int) -> np.ndarray:
    """Which of a sweep's cells have a file. Writes nothing."""
    done = np.zeros(cells, bool)
    for path in folder.glob(f"{'[0-9]' * 9}-{'[0-9]' * 9}{_ending(recipe)}"):
        done[slice(*map(int, path.name.partition(".")[0].split("-")))] = True
    return done


def _ending(recipe: int) -> str:
    return ".npz" if recipe == 1 else f".recipe-{recipe}.npz"


class Parts:
    """One `.npz` file a chunk. The first run fixes the chunk size, and later runs follow it."""

    def __init__(self, folder: Path, chunk_size: int, recipe: int, hosts: Hosts) -> None:
        self._folder, self._recipe, self._hosts = folder, recipe, hosts
        kept = hosts.together(lambda: self._opened(chunk_size) if hosts.first else 0)
        self.chunk_size = int(hosts.from_first(kept))

    def _opened(self, chunk_size: int) -> int:
        atomic.remove_unfinished(self._folder)
        manifest = self._folder / "sweep.json"
        try:
            return max(1, int(json.loads(manifest.read_bytes())["chunk_size"]))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            atomic.write_json(manifest, {"chunk_size": chunk_size})
            return chunk_size

    def _path(self, start: int, stop: int) -> Path:
        return self._folder / f"{start:09d}-{stop:09d}{_ending(self._recipe)}"

    def stored(self, cells: int) -> np.ndarray:
        """Which cells have a file, as the first process sees it."""
        return self._hosts.from_first(finished(self._folder, cells, self._recipe)).astype(bool)

    def awaited(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """Another process's chunk. If that process dies, JAX ends this one."""
        while not (arrays := self.read(start, stop)):
            time.sleep(0.1)
        return arrays

    def read(self, start: int, stop: int) -> dict[str, np.ndarray] | None:
        """The chunk's arrays, or None if it is absent or fails its checksum."""
        return archives.read(self._path(start, stop))

    def write(self, start: int, stop: int, arrays: dict[str, np.ndarray]) -> None:
        archives.write(self._path(start, stop), arrays)
