"""Locks between processes, which end with the process that holds them."""

import errno
import sys
from pathlib import Path

import filelock

from featjax.base.checks import InputError

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def lock(folder: Path, timeout: float, option: str) -> filelock.BaseFileLock:
    """The folder's lock, not yet acquired. `option` is how the user chose the folder."""
    path = folder / ".lock"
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
