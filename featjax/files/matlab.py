"""The variables of a MATLAB file, named as MATLAB would name them."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse
from scipy.io.matlab import MatlabFunction, MatlabObject, MatlabOpaque

from featjax.base.checks import InputError
from featjax.files.limits import Limit

# An array, or the reason that the entry cannot be one.
Entries = Iterator[tuple[str, np.ndarray | str]]


def _object(kind: str) -> str:
    fix = "; save names with cellstr" if kind == "string" else ""
    return f"a MATLAB {kind.replace('_', ' ')}{fix}"


def entries(path: Path, limit: Limit) -> Entries:
    return (_version_7_3 if h5py.is_hdf5(path) else _earlier)(path, limit)


def _earlier(path: Path, limit: Limit) -> Entries:
    def walk(name: str, value: Any) -> Entries:
        if value is None:
            return
        if isinstance(value, MatlabOpaque):
            fields = [x.decode() if isinstance(x, bytes) else x for x in value.flat[0].tolist()]
            own = fields[0] if name == "None" else name
            yield own, _object([x for x in fields if isinstance(x, str)][-1])
        elif isinstance(value, MatlabFunction | MatlabObject):
            yield name, _object(getattr(value, "classname", "function handle"))
        elif scipy.sparse.issparse(value):
            limit.check_shape(path, value.shape)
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


def _or_reason(name: str, found: Entries) -> Entries:
    """One variable that cannot be read spoils no other."""
    try:
        yield from list(found)
    except InputError:
        raise
    except Exception as error:
        yield name, f"unreadable: {error}"


def _version_7_3(path: Path, limit: Limit) -> Entries:
    """An HDF5 file, in which every array is transposed."""

    def text(codes: np.ndarray) -> str:
        return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip("\0 ")

    def kind(node: Any) -> str:
        return np.asarray(node.attrs.get("MATLAB_class", "")).astype(str).item()

    def walk(name: str, node: Any) -> Entries:
        if "MATLAB_object_decode" in node.attrs or kind(node) == "function_handle":
            yield name, _object(kind(node))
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
                    own = f"{name}.{field}".lstrip(".")
                    yield from _or_reason(own, walk(own, node[field]))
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
