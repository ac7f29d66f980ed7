"""The named arrays in a NumPy or MATLAB file. Nothing is ever unpickled."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from featjax.checks import InputError
from featjax.files.limits import Limit

ENDINGS = (".npz", ".mat")

Named = Iterator[tuple[str, np.ndarray]]


def read_arrays(path: Path, limit: Limit) -> dict[str, np.ndarray]:
    """Numeric arrays, and lists of names as 1-D text arrays. A struct's field is `name.field`."""
    reader = _npz if path.suffix.lower() == ".npz" else _hdf5 if h5py.is_hdf5(path) else _matlab
    try:
        return dict(reader(path, limit))
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in these libraries.
        raise InputError(f"{path} is not a readable {path.suffix} file: {error}.") from None


def _check_shape(path: Path, limit: Limit, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > limit.values:
        limit.check(path, shape[0], math.prod(shape[1:]))


def _npz(path: Path, limit: Limit) -> Named:
    with zipfile.ZipFile(path) as archive:
        limit.check_bytes(path, sum(entry.file_size for entry in archive.infolist()))
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        for name in arrays.files:
            try:
                array = np.asarray(arrays[name])
            except ValueError as error:
                if "pickle" not in str(error):
                    raise
                raise InputError(
                    f"{name!r} in {path} holds Python objects, which featjax never unpickles. "
                    "Save names as np.array(names, dtype=str), and numbers as floats."
                ) from None
            yield name, np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array


def _matlab(path: Path, limit: Limit) -> Named:
    def walk(name: str, value: Any) -> Named:
        if scipy.sparse.issparse(value):
            _check_shape(path, limit, value.shape)
            yield name, value.toarray()
        elif value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                yield from walk(f"{name}.{field}", value.flat[0][field])
        elif value.dtype.kind == "O":  # A cell array.
            if all(np.asarray(cell).dtype.kind == "U" for cell in value.flat):
                yield name, np.array(["".join(cell.flat) for cell in value.flat], str)
        else:
            yield name, np.char.rstrip(value) if value.dtype.kind == "U" else value

    with path.open("rb") as file:
        for _, shape, _ in scipy.io.whosmat(file):
            _check_shape(path, limit, shape)
        variables = scipy.io.loadmat(file)
    for name, value in variables.items():
        if not name.startswith("__"):
            yield from walk(name, value)


def _hdf5(path: Path, limit: Limit) -> Named:
    """MATLAB's v7.3 format, which stores every array transposed."""

    def text(codes: np.ndarray) -> str:
        return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip("\0 ")

    def kind(node: Any) -> str:
        return np.asarray(node.attrs.get("MATLAB_class", "")).astype(str).item()

    def walk(name: str, node: Any) -> Named:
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
            elif kind(node) != "cell":
                yield name, values
            elif all(kind(node.file[cell]) == "char" for cell in values.flat):
                yield name, np.array([text(node.file[cell][()]) for cell in values.flat])

    with h5py.File(path, "r") as file:
        yield from walk("", file)
