"""Whether the stored cells of a user's experiment are what it would compute now.

Only computing a cell can tell, so one always is, and is compared. That alone would miss an edit
that touches other cells. So the experiment's code, the files that it opens and the data that its
cell refers to are noted beside the cells; and if any of those has changed, every cell is compared.
"""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import itertools
import json
import secrets
import threading
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import filelock
import jax
import numpy as np
import pandas as pd
import xarray as xr

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.files import atomic, opened
from featjax.files.opened import OpenedFiles
from featjax.sweeps import engine
from featjax.sweeps.engine import Arrays, Job
from featjax.sweeps.parts import Chunk, Parts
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

    def may_reuse(
        self,
        job: Job,
        parts: Parts,
        earlier: "Earlier | None",
        trusted: Collection[str],
        workdir: Path,
    ) -> bool:
        """Whether the stored chunks are this job's. It refuses if the experiment has changed.

        If the run is growing, cells that depend on the number of seeds are no such change. The
        `trusted` chunks are compared only if a change is known.
        """
        if not any(parts.folder.glob("*.npz")):
            return True
        note = _read(parts.folder / _NOTE)
        begun = earlier.job if earlier else job
        if begun and _cells(begun) not in checks.several(note.get("cells", _cells(begun))):
            raise refusal(workdir)
        same = self._same_cells(job, parts, note, () if parts.is_new else trusted)
        if same and (any(parts.stored()) or not earlier):
            return True
        if earlier and (same or parts.is_new):
            if earlier.job and earlier.parts:
                unchanged = self._same_cells(earlier.job, earlier.parts, note, trusted)
            else:
                unchanged = not self._edited(note)
            if unchanged:
                return same
        raise refusal(workdir)

    @contextlib.contextmanager
    def noting(self, job: Job, parts: Parts) -> Iterator[Job]:
        """Yields the job, made to note its inputs. Its stored cells must have been checked."""
        data = _referenced(job).digest
        noted: dict[str, str] | None = None

        def keep_note(*more_data: str) -> None:
            nonlocal noted
            with atomic.turn(parts.folder):  # Shards write it too.
                old = _read(parts.folder / _NOTE)
                valid = {} if self._edited(old) or data not in old.get("data", ()) else old
                files = self.files.digests()
                note = {
                    "cells": sorted({*checks.several(old.get("cells", ())), _cells(job)}),
                    "code": self.code,
                    "data": sorted({data, *more_data, *valid.get("data", ())}),
                    "files": valid.get("files", {}) | files,
                    "endings": sorted({*_endings(parts), *valid.get("endings", ())}),
                }
                if note != old:
                    atomic.write_json(parts.folder / _NOTE, note)
                noted = files

        def work(chunk: Arrays) -> Arrays:
            arrays = job.work(chunk)
            with lock:
                if self.files.digests() != noted:
                    keep_note()  # Before the chunk is stored.
            return arrays

        lock = threading.Lock()
        keep_note()
        try:
            yield dataclasses.replace(job, work=work)
        finally:  # What the cells themselves changed, such as a cache, is no edit.
            if (after := _referenced(job).digest) != data:
                keep_note(after)

    def _edited(self, note: Json) -> bool:
        files = note.get("files", {}).items()
        return note.get("code") != self.code or any(opened.digest(k) != x for k, x in files)

    def _same_cells(self, job: Job, parts: Parts, note: Json, trusted: Collection[str]) -> bool:
        referenced = _referenced(job)
        stored = list(itertools.compress(parts.chunks, parts.stored()))[::-1]
        endings = {_ending(chunk) for chunk in stored}
        every = self._edited(note) or referenced.digest not in note.get("data", ())
        every |= not endings <= set(note.get("endings", endings))
        every |= parts.is_new and bool(_grown_names(parts) & referenced.names)
        if every and len(stored) > 1:
            self.say(
                "The cells' code or data may have changed, so the stored ones are computed "
                "again and compared. To redo only its claims and figures, use `featjax report`."
            )
        compared = stored if every else [x for x in stored if x.name not in trusted][:1]
        if compared:
            job.warm_up(parts.chunk_size)

        def same(chunk: Chunk) -> bool:
            if not (old := parts.read(chunk)):  # It is damaged, and will be made again.
                return True
            new = engine.compute(job, chunk, parts.chunk_size)
            # An inherited chunk may have come from a program for chunks of another size.
            exactly = every and _ending(chunk) == parts.layout.ending
            differing = _differing(old, new, 0 if exactly else _ROUNDING)
            if differing and not every:  # A result that is never the same twice shows nothing.
                differing -= _differing(new, engine.compute(job, chunk, parts.chunk_size), 0)
            return not differing

        return all(engine.in_threads(same, iter(compared), job.workers))


@contextlib.contextmanager
def one_version_at_a_time(code: str, files: OpenedFiles, workdir: Path) -> Iterator[None]:
    """Refuses while a process with other code or data works in this folder, since no check would
    see the cells that it has yet to store. Each process holds a lock that names its version."""
    version: Json = {"code": code, "files": files.digests()}
    own = workdir / f".version-{secrets.token_hex(4)}.json"

    def lock_of(path: Path) -> filelock.BaseFileLock:
        return atomic.folder_lock(workdir, 0, "workdir", path.stem)

    def remove(path: Path) -> None:
        (workdir / path.stem).unlink(missing_ok=True)
        path.unlink(missing_ok=True)

    with contextlib.ExitStack() as held:
        with atomic.turn(workdir):
            for path in workdir.glob(".version-*.json"):
                try:
                    lock_of(path).acquire().lock.release()
                    remove(path)  # Its process was killed.
                except filelock.Timeout:
                    _require_same_version(_read(path) or version, version, workdir)
            atomic.write_json(own, version)
            held.callback(remove, own)
            held.enter_context(lock_of(own))
        yield


def _require_same_version(other: Json, own: Json, workdir: Path) -> None:
    same_files = all(own["files"].get(name, x) == x for name, x in other["files"].items())
    if other["code"] != own["code"] or not same_files:
        raise InputError(
            f"A process with another version of this experiment's code or data is working in "
            f"{workdir}. Wait for it to end, or use another workdir."
        )


class Earlier(NamedTuple):
    """A growing run's job under the stored config, and its parts, if its plan states them."""

    job: Job | None = None
    parts: Parts | None = None


def _cells(job: Job) -> str:
    axes = repr({name: np.asarray(x).tolist() for name, x in job.axes.items()})
    return hashlib.sha256((axes + job.digest).encode()).hexdigest()


def _ending(chunk: Chunk) -> str:
    return chunk.name[chunk.name.index(".") :]


def _endings(parts: Parts) -> set[str]:
    return set(map(_ending, parts.chunks))


def _grown_names(parts: Parts) -> set[str]:
    """The last words of the keys whose counts have changed."""
    repeats = parts.layout.repeats.items()
    grown = (k for k, x in repeats if any(y.repeats.get(k) != x for y in parts.layouts))
    return {key.rpartition(".")[2] for key in grown}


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


class _Referenced(NamedTuple):
    """What a job's function can reach by name. It cannot see everything, so it proves nothing.

    Attributes:
      digest: of the arrays, numbers and text, and of the code in its module that it calls.
      names: the attributes and keys that this code spells out, among which are the config's.
    """

    digest: str
    names: set[str]


def _referenced(job: Job) -> _Referenced:
    function = job.function or job.work
    home = getattr(inspect.unwrap(getattr(function, "func", function)), "__module__", None)
    total = hashlib.sha256()
    seen: dict[int, object] = {}
    for part in _parts(function, home, 0, seen):
        total.update(part)
    codes = (value for value in seen.values() if isinstance(value, types.CodeType))
    return _Referenced(total.hexdigest(), {name for code in codes for name in _looked_up(code)})


def _looked_up(code: types.CodeType) -> Iterator[str]:
    """Each `seeds` of `x.seeds`, `x["seeds"]` or `x.get("seeds")`; not that of `f(seeds=x)`."""
    yield from code.co_names
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        is_key = following.opname.startswith(("BINARY_", "CALL", "PRECALL"))
        if is_key and step.opname == "LOAD_CONST" and isinstance(step.argval, str):
            yield step.argval.rpartition(".")[2]


def _parts(value: object, home: str | None, depth: int, seen: dict[int, object]) -> Iterator[bytes]:
    if value is None or isinstance(value, str | bytes | int | float | range | np.generic):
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
