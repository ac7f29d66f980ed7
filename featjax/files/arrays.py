"""The named arrays in a NumPy, MATLAB or HDF5 file. Nothing is ever unpickled."""

import functools
import re
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files import matlab
from featjax.files.limits import Limit
from featjax.files.matlab import Entries

ENDINGS = (".npz", ".mat")
ALL_ENDINGS = (".npy", *ENDINGS, ".h5", ".hdf5")
ELEMENT = re.compile(r"[({]\d+[)}](?=[.({]|$)")


def read_arrays(path: Path, limit: Limit) -> dict[str, np.ndarray]:
    """Numeric arrays, and lists of names as 1-D text arrays. Other entries are named and skipped.

    They are named as MATLAB would: `name.field`, `name(2).field` in a struct array, and `name{2}`
    in a cell array. An `.npy` file's array is named after the file, and is mapped, not read.
    """
    readers = {".npy": _npy, ".npz": _npz, ".mat": matlab.entries}
    try:
        entries = dict(readers.get(path.suffix.lower(), _hdf5)(path, limit))
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in these libraries.
        raise InputError(f"{path} is not a readable {path.suffix} file: {error}.") from None
    found = {name: x for name, x in entries.items() if not isinstance(x, str)}
    skipped = checks.listing(f"{name!r} ({x})" for name, x in entries.items() if name not in found)
    if skipped and not any(x.size for x in found.values()):
        raise InputError(f"{path} holds nothing that can be read, only {skipped}.")
    if skipped:
        warnings.warn(f"In {path}, skipped {skipped}.", stacklevel=4)
    return found


def _entry(load: Callable[[], Any]) -> np.ndarray | str:
    """One array of several, or why it cannot be used."""
    try:
        array = np.asarray(load())
        array = np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
    except Exception as error:
        if "pickle" not in str(error) and "Python objects" not in str(error):
            return f"unreadable: {error}"
        return "Python objects, which featjax never unpickles; save names with dtype=str"
    if array.dtype.kind == "V" and not array.dtype.names:
        return "raw bytes, as NumPy saves bfloat16 and float8; convert to float32 before saving"
    return array if array.dtype.kind in "biufU" else f"of type {array.dtype}, not real numbers"


def _npy(path: Path, limit: Limit) -> Entries:
    yield path.stem, _entry(lambda: np.lib.format.open_memmap(path, "r"))


def _npz(path: Path, limit: Limit) -> Entries:
    with zipfile.ZipFile(path) as archive:
        limit.check_bytes(path, sum(entry.file_size for entry in archive.infolist()))
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        for name in arrays.files:
            yield name, _entry(functools.partial(arrays.get, name))


def _hdf5(path: Path, limit: Limit) -> Entries:
    """Datasets, and the attributes in which rsatoolbox keeps some of its lists."""

    def values(node: Any) -> Any:
        return node.asstr("utf-8")[()].tolist() if h5py.check_string_dtype(node.dtype) else node[()]

    nodes: dict[str, Any] = {}
    with h5py.File(path, "r") as file:
        file.visititems(nodes.__setitem__)
        for place, node in nodes.items():
            name = place.replace("/", ".")
            if isinstance(node, h5py.Group):
                lists = ((key, value) for key, value in node.attrs.items() if np.ndim(value) == 1)
                yield from ((f"{name}.{key}", _entry(value.tolist)) for key, value in lists)
            elif isinstance(node, h5py.Dataset) and node.shape:
                limit.check_shape(path, node.shape)
                yield name, _entry(functools.partial(values, node))
