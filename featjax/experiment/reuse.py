"""Whether the stored cells of a user's experiment are what it would compute now.

Only computing a cell can tell, so one always is, and is compared. That alone would miss an edit
that touches other cells. So the experiment's code, the files that it opens and the data that its
cell refers to are noted beside the cells; and if any of those has changed, every cell is compared.
"""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import json
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import xarray as xr

from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.files import atomic, opened
from featjax.files.opened import OpenedFiles
from featjax.sweeps import engine
from featjax.sweeps.engine import Arrays, Job, Parts
from featjax.sweeps.hosts import ALONE
from featjax.sweeps.programs import is_key

_NOTE = "inputs.json"
# Between machines, results agree only to rounding.
_ROUNDING = 1e-5
_DEEPEST = 6


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a user's cells may depend on.

    Attributes:
      code: a digest of the experiment's file, and of the modules beside it that it imports.
      files: those that were opened to load it, to plan it and to compute its cells.
      say: shows a line.
    """

    code: str
    files: OpenedFiles
    say: Callable[[str], None]

    @contextlib.contextmanager
    def checked(self, job: Job, folder: Path, workdir: Path) -> Iterator[Job]:
        """Refuses if the cells in `folder` are another job's. Yields one that notes its inputs."""
        axes = repr({name: np.asarray(x).tolist() for name, x in job.axes.items()})
        cells = hashlib.sha256((axes + job.digest).encode()).hexdigest()
        note = _read(folder / _NOTE)
        data = referenced_digest(job.function or job.work)
        changed = note.get("code") != self.code or data not in note.get("data", ())
        changed |= any(opened.digest(name) != x for name, x in note.get("files", {}).items())
        if any(folder.glob("*.npz")) and (
            note.get("cells", cells) != cells or not self._same_cells(job, folder, changed)
        ):
            raise refusal(workdir)
        earlier = {} if changed else note["files"]
        lock = threading.Lock()
        note = {"cells": cells, "code": self.code, "data": [data]}

        def keep_note() -> None:
            with lock:
                if note.get("files") != (files := earlier | self.files.digests()):
                    note["files"] = files
                    atomic.write_json(folder / _NOTE, note)

        def work(chunk: Arrays) -> Arrays:
            arrays = job.work(chunk)
            keep_note()  # Before the chunk is stored.
            return arrays

        keep_note()
        try:
            yield dataclasses.replace(job, work=work)
        finally:  # What the cells themselves changed, such as a cache, is no edit.
            if (after := referenced_digest(job.function or job.work)) != data:
                atomic.write_json(folder / _NOTE, note | {"data": [data, after]})

    def _same_cells(self, job: Job, folder: Path, every: bool) -> bool:
        parts = Parts(folder, job.chunk_size, job.recipe, ALONE)
        total = job.grid.size
        spans = [(i, min(i + parts.chunk_size, total)) for i in range(0, total, parts.chunk_size)]
        stored = parts.stored(total)
        spans = [span for span in spans[::-1] if stored[span[0]]]
        if every and len(spans) > 1:
            self.say(
                "The experiment's code or data may have changed, so its stored cells are computed "
                "again and compared. To redo only its claims and figures, use `featjax report`."
            )
        job.warm_up(parts.chunk_size)

        def same(span: engine.Span) -> bool:
            if not (old := parts.read(*span)):  # It is damaged, and will be made again.
                return True
            new = job.work(job.grid.cells(*span))
            differing = _differing(old, new, 0 if every else _ROUNDING)
            if differing and not every:  # A result that is never the same twice shows nothing.
                differing -= _differing(new, job.work(job.grid.cells(*span)), 0)
            return not differing

        return all(engine.in_threads(same, iter(spans if every else spans[:1]), job.workers))


def _read(path: Path) -> Json:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _differing(a: Arrays, b: Arrays, rounding: float) -> set[str]:
    return {
        k
        for k in a.keys() | b.keys()
        if k not in a or k not in b or not alike(a[k], b[k], rounding)
    }


def alike(a: np.ndarray, b: np.ndarray, rounding: float = _ROUNDING) -> bool:
    a = np.asarray(a)
    b = np.asarray(b)
    if (
        a.shape != b.shape
        or "f" not in (a.dtype.kind, b.dtype.kind)
        or "U" in (a.dtype.kind, b.dtype.kind)
    ):
        return np.array_equal(a, b)
    return np.allclose(a, b, rounding, 0, equal_nan=True)


def refusal(workdir: Path) -> InputError:
    return InputError(
        f"The plan's code or data have changed since the run in {workdir} began, and give other "
        "results. Use another workdir. To redo only its claims and figures, use "
        f"`featjax report {workdir} --experiment=FILE.py`."
    )


def referenced_digest(function: Callable[..., object]) -> str:
    """A digest of the arrays, numbers and text that a function can reach by name, and of the code
    in its module that it calls. It cannot see everything, so an equal digest proves nothing."""
    home = getattr(inspect.unwrap(getattr(function, "func", function)), "__module__", None)
    total = hashlib.sha256()
    for part in _parts(function, home, 0, {}):
        total.update(part)
    return total.hexdigest()


def _parts(value: object, home: str | None, depth: int, seen: dict[int, object]) -> Iterator[bytes]:
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        yield repr(value).encode()
    elif id(value) not in seen and depth <= _DEEPEST:
        seen[id(value)] = value  # Kept alive, so that nothing else gets its id.
        if isinstance(value, jax.Array) and is_key(value):
            value = jax.random.key_data(value)
        if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
            yield from (
                repr(value.shape).encode(),
                hashlib.sha256(np.ravel(value).view("u1").data).digest(),
            )
        else:
            for member in _members(value, home):
                yield from _parts(member, home, depth + 1, seen)


def _members(value: object, home: str | None) -> list[object]:
    if isinstance(value, Mapping | xr.Dataset):
        return [member for pair in value.items() for member in pair]
    if isinstance(value, pd.DataFrame):
        return [value.index, *(member for pair in value.items() for member in pair)]
    if isinstance(value, pd.Series | pd.Index | xr.DataArray):
        return [value.to_numpy(), getattr(value, "index", None)]
    if isinstance(value, list | tuple | np.ndarray):
        return list(value.flat if isinstance(value, np.ndarray) else value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if callable(value) and inspect.isfunction(inner := inspect.unwrap(value)):
        return _of_function(inner) if inner.__module__ == home else []
    if hasattr(value, "inputs") and hasattr(value, "targets"):  # A task.
        return [value.inputs, value.targets]
    is_users = getattr(value, "__module__", None) == home and not inspect.ismodule(value)
    return list(getattr(value, "__dict__", {}).values()) if is_users else []


def _of_function(function: types.FunctionType) -> list[object]:
    codes = [function.__code__]
    for code in codes:  # It grows as it is read.
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    names = sorted({name for code in codes for name in code.co_names} & function.__globals__.keys())
    closed = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            closed.append(cell.cell_contents)
    return [codes[0], function.__defaults__, *closed, *map(function.__globals__.get, names)]
