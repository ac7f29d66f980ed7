"""featjax's own arrays on disk: `.npz` files that are whole or absent, and never pickled."""

import os
import threading
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from featjax.files import atomic

# NumPy parses an array's header with `ast`, which two threads can break in Python 3.11.
_PARSING = threading.Lock()


def read(path: Path) -> dict[str, np.ndarray] | None:
    """None if the file is absent or fails its checksum."""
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


def write(path: Path, arrays: Mapping[str, Any]) -> None:
    """As `np.savez` does, whose own arguments would take the names "file" and "allow_pickle"."""
    with atomic.replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asanyarray(array), allow_pickle=False)
