"""The named arrays in a NumPy, MATLAB or HDF5 file. Nothing is ever unpickled."""

import functools
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from featjax.checks import InputError
from featjax.files.limits import Limit

ENDINGS = (".npz", ".mat")
ALL_ENDINGS = (".npy", *ENDINGS, ".h5", ".hdf5")
ELEMENT = re.compile(r"[({]\d+[)}](?=[.({]|$)")

Named = Iterator[tuple[str, np.ndarray]]


def read_arrays(path: Path, limit: Limit) -> dict[str, np.ndarray]:
    """Numeric arrays, and lists of names as 1-D text arrays.

    They are named as MATLAB would: `name.field`, `name(2).field` in a struct array, and `name{2}`
    in a cell array. An `.npy` file's array is named after the file, and is mapped, not read.
    """
    reader = {".npy": _npy, ".npz": _npz, ".h5": _hdf5, ".hdf5": _hdf5}.get(path.suffix.lower())
    try:
        return dict((reader or (_matlab_7_3 if h5py.is_hdf5(path) else _matlab))(path, limit))
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in these libraries.
        raise InputError(f"{path} is not a readable {path.suffix} file: {error}.") from None


def _check_shape(path: Path, limit: Limit, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > limit.values:
        limit.check(path, shape[0], math.prod(shape[1:]))


def _unpickled_never(name: str, load: Callable[[], Any]) -> np.ndarray:
    try:
        array = np.asarray(load())
    except ValueError as error:
        if "pickle" not in str(error) and "Python objects" not in str(error):
            raise
        raise InputError(
            f"{name} holds Python objects, which featjax never unpickles. "
            "Save names as np.array(names, dtype=str), and numbers as floats."
        ) from None
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array


def _npy(path: Path, limit: Limit) -> Named:
    yield path.stem, _unpickled_never(str(path), lambda: np.lib.format.open_memmap(path, "r"))


def _npz(path: Path, limit: Limit) -> Named:
    with zipfile.ZipFile(path) as archive:
        limit.check_bytes(path, sum(entry.file_size for entry in archive.infolist()))
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        for name in arrays.files:
            yield name, _unpickled_never(f"{name!r} in {path}", functools.partial(arrays.get, name))


def _hdf5(path: Path, limit: Limit) -> Named:
    """Datasets, and the attributes in which rsatoolbox keeps some of its lists."""
    nodes: dict[str, Any] = {}
    with h5py.File(path, "r") as file:
        file.visititems(nodes.__setitem__)
        for place, node in nodes.items():
            name = place.replace("/", ".")
            if isinstance(node, h5py.Group):
                lists = ((key, value) for key, value in node.attrs.items() if np.ndim(value) == 1)
                yield from ((f"{name}.{key}", np.array(value.tolist())) for key, value in lists)
            elif isinstance(node, h5py.Dataset) and node.shape:
                _check_shape(path, limit, node.shape)
                text = h5py.check_string_dtype(node.dtype)
                yield name, np.array(node.asstr("utf-8")[()].tolist()) if text else node[()]


def _matlab(path: Path, limit: Limit) -> Named:
    def walk(name: str, value: Any) -> Named:
        if value is None:
            return
        if scipy.sparse.issparse(value):
            _check_shape(path, limit, value.shape)
            yield name, value.toarray()
        elif value.dtype.names:
            for number, element in enumerate(value.T.flat, start=1):
                own = name if value.size == 1 else f"{name}({number})"
                for field in value.dtype.names:
                    yield from walk(f"{own}.{field}", element[field])
        elif value.dtype.kind == "O":  # A cell array.
            if all(np.asarray(cell).dtype.kind == "U" for cell in value.flat):
                yield name, np.array(["".join(cell.flat) for cell in value.flat], str)
            else:
                for number, cell in enumerate(value.T.flat, start=1):
                    yield from walk(f"{name}{{{number}}}", cell)
        else:
            yield name, np.char.rstrip(value) if value.dtype.kind == "U" else value

    with path.open("rb") as file:
        for _, shape, _ in scipy.io.whosmat(file):
            _check_shape(path, limit, shape)
        variables = scipy.io.loadmat(file)
    for name, value in variables.items():
        if not name.startswith("__"):
            yield from walk(name, value)


def _matlab_7_3(path: Path, limit: Limit) -> Named:
    """MATLAB's v7.3 format, which stores every array transposed."""

    def text(codes: np.ndarray) -> str:
        return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip("\0 ")

    def kind(node: Any) -> str:
        return np.asarray(node.attrs.get("MATLAB_class", "")).astype(str).item()

    def walk(name: str, node: Any) -> Named:
        if "MATLAB_empty" in node.attrs:
            return
        if "MATLAB_sparse" in node.attrs:
            shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
            _check_shape(path, limit, shape)
            matrix = scipy.sparse.csc_array(tuple(node[k][()] for k in ("data", "ir", "jc")), shape)
            matrix.check_format()
            yield name, matrix.toarray()
        elif isinstance(node, h5py.Group):
            for field in node:
                if not field.startswith("#"):
                    yield from walk(f"{name}.{field}".lstrip("."), node[field])
        else:
            _check_shape(path, limit, node.shape[::-1])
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
