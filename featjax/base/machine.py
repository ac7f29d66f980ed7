"""What this machine offers: cores, memory and disk."""

import functools
import itertools
import math
import os
import shutil
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import DTypeLike

from featjax.base.checks import InputError

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# Versions 2 and 1 of: the limit, what is in use, and the part of that which is only a cache.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def cores() -> int:
    """The cores that this process may use, within any quota of CPU time."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([usable or 1, *_quotas()])


@functools.cache
def _quotas() -> list[int]:
    quotas = []
    for folder in _cgroups("cpu"):
        old = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        words = _words(folder / "cpu.max") or old
        if len(words) == 2 and all(map(str.isdigit, words)):
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return quotas


def free_memory() -> int:
    """Bytes available, within the tightest limit of a container or a job."""
    free = [psutil.virtual_memory().available]
    for folder, (limit, usage, cache) in itertools.product(_cgroups("memory"), _MEMORY_FILES):
        if (most := "".join(_words(folder / limit))).isdigit():
            words = _words(folder / "memory.stat")
            spare = int(words[words.index(cache) + 1]) if cache in words else 0
            free.append(max(int(most) - int("".join(_words(folder / usage)) or 0) + spare, 0))
    return min(free)


def _cgroups(controller: str) -> set[Path]:
    """This process's control group and all above it, since Slurm sets its limits on a parent."""
    folders = {_CGROUPS, _CGROUPS / controller}
    for line in _words(_OWN_CGROUPS):
        controllers, _, place = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(place.lstrip("/"))
            root = _CGROUPS / (controllers and controller)
            folders |= {root / folder for folder in (group, *group.parents)}
    return folders


def _words(path: Path) -> list[str]:
    return path.read_text().split() if os.access(path, os.R_OK) else []


def aligned_array(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """An empty array on a 64-byte boundary, which JAX uses on a CPU without a copy."""
    buffer = np.empty(math.prod(shape) + 16, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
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
    """The path itself if it exists, and otherwise the closest of its parents that does."""
    return next(
        ancestor for ancestor in (path, *path.absolute().parents) if os.path.lexists(ancestor)
    )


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
