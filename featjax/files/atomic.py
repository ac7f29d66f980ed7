"""Writing safely: files that are whole or absent however the process ends, and locks between
processes. featjax's own arrays are `.npz` files, which are never pickled."""

import contextlib
import errno
import json
import os
import secrets
import sys
import threading
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock
import numpy as np
from numpy.typing import ArrayLike

from featjax.base.checks import InputError

_UNFINISHED = ".featjax-unfinished"
# NumPy parses an array's header with `ast`, which two threads can break in Python 3.11.
_PARSING = threading.Lock()
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which becomes `path` once the block has written it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Processes on two machines may have the same number.
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}{_UNFINISHED}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, value: object) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def remove_unfinished(folder: Path, pattern: str = "*") -> None:
    """Deletes what a killed process left in `folder` itself, of the files that match `pattern`."""
    for path in folder.glob(f".{pattern}.*{_UNFINISHED}"):
        path.unlink(missing_ok=True)


def read_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """The arrays of an `.npz` file; None if it is absent or fails its checksum."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            # A damaged directory can hide a member, which only the closing record then counts.
            file.seek(-12, os.SEEK_END)
            listed = int.from_bytes(file.read(2), "little")
            if listed != len(archive.infolist()) or archive.testzip() is not None:
                return None
            file.seek(0)
            with _PARSING:
                return dict(np.load(file, allow_pickle=False))
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):
        return None


def write_arrays(path: Path, arrays: Mapping[str, ArrayLike]) -> None:
    """Writes an `.npz` file. `np.savez` could not store arrays named "file" or "allow_pickle"."""
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asanyarray(array), allow_pickle=False)


@contextlib.contextmanager
def turn(folder: Path) -> Iterator[None]:
    """Waits until no other process or thread has its turn in this folder of a run."""
    folder.mkdir(parents=True, exist_ok=True)
    with folder_lock(folder, -1, "workdir", ".turn"):
        yield


def folder_lock(
    folder: Path, timeout: float, option: str, name: str = ".lock"
) -> filelock.BaseFileLock:
    """The folder's lock, not yet acquired. `option` is how the user chose the folder."""
    path = folder / name
    if sys.platform != "win32":
        import fcntl

        # filelock would take such a failure for another holder, or use a lock that outlives a kill.
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_UN)
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
                raise InputError(
                    f"The file system of {folder} has no locks (flock), which keep two runs apart. "
                    f"Choose a {option} on another, or mount this one with flock."
                ) from None
    return filelock.FileLock(path, timeout=timeout)
