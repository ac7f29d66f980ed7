"""What this machine offers: cores, memory and disk."""

import math
import os
import shutil
from pathlib import Path

import numpy as np
import psutil

from featjax.checks import InputError

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def free_memory() -> int:
    """Bytes available, within the container's limit if there is one."""
    limits = [psutil.virtual_memory().available]
    for path in map(Path, _CGROUP_LIMITS):
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An empty float32 array on a 64-byte boundary, which JAX uses on a CPU without a copy."""
    buffer = np.empty(math.prod(shape) + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + math.prod(shape)].reshape(shape)


def size_text(size: float) -> str:
    """A number of bytes in decimal units."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


def require_memory(size: float, what: str, fix: str) -> None:
    """Refuses a request for more memory than is free."""
    if size > (free := free_memory()):
        raise InputError(
            f"{what} needs about {size_text(size)} of memory, and {size_text(free)} is free. {fix}"
        )


def nearest_existing(path: Path) -> Path:
    """`path`, or the closest of its parents that is there."""
    return next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))


def free_disk(folder: Path) -> float:
    """Bytes free where `folder` is, or will be. Some mounts report no size, and so no limit."""
    total, _, free = shutil.disk_usage(nearest_existing(folder.resolve()))
    return free if total else math.inf


def require_disk(size: float, folder: Path, option: str = "workdir") -> None:
    """Refuses a request for more disk than is free where `folder` is, or will be."""
    if size > (free := free_disk(folder)):
        raise InputError(
            f"This run needs about {size_text(size)} of disk, and {size_text(free)} is free at "
            f"{folder}. Make room, or choose another {option}."
        )
