"""The folder in which trained models and simulated libraries are kept."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import filelock
import platformdirs

from featjax.base import checks, machine
from featjax.files import atomic


def cache_folder(cache_dir: str | os.PathLike[str] | None) -> Path:
    """The folder for stored work: `cache_dir`, or FEATJAX_CACHE_DIR, or else one in the user's
    cache."""
    if cache_dir is not None and str(cache_dir):
        return checks.path("cache_dir", cache_dir)
    if given := os.environ.get("FEATJAX_CACHE_DIR"):
        return checks.path("cache_dir", given)
    return platformdirs.user_cache_path("featjax", appauthor=False, opinion=False)


def require_room(folder: Path, size: float, what: str = "models") -> None:
    """Refuses a cache folder that cannot take `size` more bytes. Writes nothing."""
    existing = machine.nearest_existing(folder)
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise checks.InputError(f"Cannot store {what} in {folder}. Choose another cache_dir.")
    machine.require_disk(size, folder, "cache_dir")


@contextlib.contextmanager
def locked_entry(
    entry: Path, settings: Mapping[str, object], waiting: Callable[[], None]
) -> Iterator[None]:
    """Holds an entry's folder, once no other run does, and says in it what it is for."""
    entry.mkdir(parents=True, exist_ok=True)
    lock = atomic.folder_lock(entry, 0.5, "cache_dir")
    while not lock.is_locked:
        waiting()
        with contextlib.suppress(filelock.Timeout):
            lock.acquire()
    try:
        atomic.remove_unfinished(entry)
        atomic.write_json(entry / "settings.json", settings)
        yield
    finally:
        lock.release()
