"""The named arrays in a NumPy, MATLAB or HDF5 file. Nothing is ever unpickled."""

import functools
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse
from scipy.io.matlab import MatlabFunction, MatlabObject, MatlabOpaque

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.files.limits import Limit

# An array, or the reason that the entry cannot be one.
Entries = Iterator[tuple[str, np.ndarray | str]]
Variables = Mapping[str, np.ndarray]
ENDINGS = (".npz", ".mat")
ALL_ENDINGS = (".npy", *ENDINGS, ".h5", ".hdf5")
ELEMENT = re.compile(r"[({]\d+[)}](?=[.({]|$)")


def _matlab_object(kind: str) -> str:
    fix = "; save names with cellstr" if kind == "string" else ""
    return f"a MATLAB {kind.replace('_', ' ')}{fix}"


def _matlab_entries(path: Path, limit: Limit) -> Entries:
    return (_version_7_3 if h5py.is_hdf5(path) else _before_version_7_3)(path, limit)


def _before_version_7_3(path: Path, limit: Limit) -> Entries:
    def walk(name: str, value: Any) -> Entries:
        if value is None:
            return
        if isinstance(value, MatlabOpaque):
            fields = [x.decode() if isinstance(x, bytes) else x for x in value.flat[0].tolist()]
            entry_name = fields[0] if name == "None" else name
            yield entry_name, _matlab_object([x for x in fields if isinstance(x, str)][-1])
        elif isinstance(value, MatlabFunction | MatlabObject):
            yield name, _matlab_object(getattr(value, "classname", "function handle"))
        elif scipy.sparse.issparse(value):
            limit.check_shape(path, value.shape)
            yield name, value.toarray()
        elif value.dtype.names:
            for number, element in enumerate(value.T.flat, start=1):
                entry_name = name if value.size == 1 else f"{name}({number})"
                for field in value.dtype.names:
                    yield from walk(f"{entry_name}.{field}", element[field])
        elif value.dtype.kind == "O":  # A cell array.
            if all(np.asarray(cell).dtype.kind == "U" for cell in value.flat):
                yield name, np.array(["".join(cell.flat) for cell in value.flat], str)
            else:
                for number, cell in enumerate(value.T.flat, start=1):
                    yield from walk(f"{name}{{{number}}}", cell)
        else:
            yield name, np.char.rstrip(value) if value.dtype.kind == "U" else value

    def variables(part: io.BytesIO) -> Entries:
        for name, value in scipy.io.loadmat(part).items():
            yield from () if name.startswith("__") else walk(name, value)

    with path.open("rb") as file:
        whole = scipy.io.matlab.matfile_version(file)[0] == 0
        parts = (
            [("", io.BytesIO(path.read_bytes()))]
            if whole
            else scipy.io.matlab.varmats_from_mat(file)
        )
    for title, part in parts:
        try:
            for _, shape, _ in () if title == "None" else scipy.io.whosmat(part):
                limit.check_shape(path, shape)
        except TypeError:  # An object has no shape.
            pass
        yield from _or_reason(title, variables(part))


def _or_reason(name: str, entries: Entries) -> Entries:
    """One variable that cannot be read spoils no other."""
    try:
        yield from list(entries)
    except InputError:
        raise
    except Exception as error:
        yield name, f"unreadable: {error}"


def _version_7_3(path: Path, limit: Limit) -> Entries:
    """An HDF5 file, in which every array is transposed."""

    def text(codes: np.ndarray) -> str:
        return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip("\0 ")

    def kind(node: h5py.HLObject) -> str:
        return np.asarray(node.attrs.get("MATLAB_class", "")).astype(str).item()

    def walk(name: str, node: h5py.HLObject) -> Entries:
        if "MATLAB_object_decode" in node.attrs or kind(node) == "function_handle":
            yield name, _matlab_object(kind(node))
        elif "MATLAB_empty" in node.attrs:
            return
        elif "MATLAB_sparse" in node.attrs:
            shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
            limit.check_shape(path, shape)
            if "data" not in node:  # It is all zeros.
                yield name, np.zeros(shape)
                return
            matrix = scipy.sparse.csc_array(tuple(node[k][()] for k in ("data", "ir", "jc")), shape)
            matrix.check_format()
            yield name, matrix.toarray()
        elif isinstance(node, h5py.Group):
            for field in node:
                if not field.startswith("#"):
                    dotted = f"{name}.{field}".lstrip(".")
                    yield from _or_reason(dotted, walk(dotted, node[field]))
        else:
            limit.check_shape(path, node.shape[::-1])
            values = np.asarray(node[()]).T
            if kind(node) == "char":
                yield name, np.array([text(row) for row in np.atleast_2d(values)])
            elif not h5py.check_ref_dtype(node.dtype):
                yield name, values
            elif kind(node) != "cell":  # One field of a struct array.
                struct, _, field = name.rpartition(".")
                for number, element in enumerate(values.T.flat, start=1):
                    yield from walk(f"{struct}({number}).{field}", node.file[element])
            elif all(kind(node.file[cell]) == "char" for cell in values.flat):
                yield name, np.array([text(node.file[cell][()]) for cell in values.flat])
            else:
                for number, cell in enumerate(values.T.flat, start=1):
                    yield from walk(f"{name}{{{number}}}", node.file[cell])

    with h5py.File(path, "r") as file:
        yield from walk("", file)


def read_arrays(path: Path, limit: Limit) -> dict[str, np.ndarray]:
    """Numeric arrays, and lists of names as 1-D text arrays. Other entries are named and skipped.

    They are named as MATLAB would: `name.field`, `name(2).field` in a struct array, and `name{2}`
    in a cell array. An `.npy` file's array is named after the file, and is mapped, not read.
    """
    readers = {".npy": _npy, ".npz": _npz, ".mat": _matlab_entries}
    try:
        entries = dict(readers.get(path.suffix.lower(), _hdf5)(path, limit))
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in these libraries.
        raise InputError(f"{path} is not a readable {path.suffix} file: {error}.") from None
    arrays = {name: x for name, x in entries.items() if not isinstance(x, str)}
    skipped = checks.listing(f"{name!r} ({x})" for name, x in entries.items() if name not in arrays)
    if skipped and not any(x.size for x in arrays.values()):
        raise InputError(f"{path} holds nothing that can be read, only {skipped}.")
    if skipped:
        warnings.warn(f"In {path}, skipped {skipped}.", stacklevel=4)
    return arrays


def _entry(load: Callable[[], object]) -> np.ndarray | str:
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

    nodes: dict[str, h5py.HLObject] = {}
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
