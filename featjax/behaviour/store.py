"""Keeps finished fits, so that a repeated call resumes. The oldest make room for new ones."""

import contextlib
import hashlib
import threading
import time
from collections.abc import Callable
from pathlib import Path

from featjax.base import __version__
from featjax.files import atomic, cache
from featjax.sweeps.engine import Arrays

# Raise this whenever the same trials and program would give another fit.
_RECIPE = 1
_MOST_BYTES = 2**28
# Two learners may be one program, whose threads would share a temporary file.
_WRITING = threading.Lock()


class Store:
    """One file for each repeat of a fit. Making it refuses a folder that cannot be written."""

    def __init__(self, cache_folder: Path) -> None:
        cache.require_room(cache_folder, 0, "the learners' fits")
        self._folder = cache_folder / "behaviour"
        self._opened = time.time() - 2  # Some file systems keep coarse times.

    def get(self, key: str, make: Callable[[], Arrays]) -> Arrays:
        name = hashlib.sha256(f"{__version__} {_RECIPE} {key}".encode()).hexdigest()[:32]
        path = self._folder / f"{name}.npz"
        if arrays := atomic.read_arrays(path):
            with contextlib.suppress(OSError):
                path.touch()
            return arrays
        arrays = make()
        with _WRITING:
            atomic.write_arrays(path, arrays)
        return arrays

    def trim(self) -> None:
        """Deletes the fits that were used longest ago, down to the limit. It keeps this call's."""
        total = 0
        with contextlib.suppress(FileNotFoundError):  # Another process is trimming too.
            files = [(path.stat(), path) for path in self._folder.glob("*.npz*")]
            for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
                total += status.st_size
                if total > _MOST_BYTES and status.st_mtime < self._opened:
                    path.unlink()
