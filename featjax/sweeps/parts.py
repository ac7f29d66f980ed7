"""A sweep's finished chunks in a run folder: one `.npz` file each, and `sweep.json`.

A chunk holds the cells that its layout says. When a run grows, its new layout takes over the stored
chunks of the earlier ones, and cuts only the other cells into chunks. So no file is ever moved, and
every process that comes later finds the same chunks.
"""

import contextlib
import hashlib
import itertools
import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from featjax.base.shapes import Json
from featjax.files import atomic

_MANIFEST = "sweep.json"


class Contents(NamedTuple):
    """What a job computes. `axes` has the `repr` of each value; the rest are as in `Job`."""

    axes: Mapping[str, Sequence[str]]
    recipe: int
    digest: str


class Chunk(NamedTuple):
    """The numbers of its cells in a grid, and the name of its file."""

    cells: np.ndarray
    name: str = ""


class Layout(NamedTuple):
    """How one job's cells are cut into chunks.

    Attributes:
      repeats: the config's seeds and splits, on which a user's cells might depend.
      inherited: the names of the chunks that it took over.
      ending: of its own chunks' names.
    """

    axes: Mapping[str, Sequence[str]]
    recipe: int
    digest: str
    repeats: Json
    chunk_size: int
    inherited: Sequence[str] = ()
    ending: str = ""

    def is_for(self, contents: Contents, repeats: Json) -> bool:
        return _kind(self) == _kind(contents) and (self.axes, self.repeats) == (
            contents.axes,
            repeats,
        )

    def with_ending(self) -> "Layout":
        """It is a digest, so that no other layout can take these files for its own."""
        return self._replace(ending=f".{_digest(self[:-1])[:12]}.npz")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    def numbers_of(self, other: "Layout") -> np.ndarray:
        """Where each cell of the other's grid lies in this one; negative if it is not here."""
        size = math.prod(self.shape)
        if other.axes == self.axes:
            return np.arange(size)
        numbers = np.zeros((), int)
        for name, labels in self.axes.items():
            places = {label: i for i, label in enumerate(labels)}
            along = [places.get(label, -size) for label in other.axes[name]]
            numbers = np.add.outer(np.maximum(numbers * len(labels), -size), along)
        return numbers.ravel()


class Parts:
    """The chunks of the last of `layouts`, which `is_new` if the manifest lacks it.

    Those that it inherited come first.
    """

    def __init__(self, folder: Path, layouts: Sequence[Layout], is_new: bool = False) -> None:
        self.folder = folder
        self.is_new = is_new
        self.layouts = layouts
        self.layout = layouts[-1]
        self.chunk_size = self.layout.chunk_size
        self.inherited, self.own = _chunks(layouts)[-1]
        self.chunks = self.inherited + self.own

    def stored(self) -> list[bool]:
        """Whether each chunk has a file."""
        names = _names_in(self.folder)
        return [chunk.name in names for chunk in self.chunks]

    def finished_cells(self) -> np.ndarray:
        done = np.zeros(math.prod(self.layout.shape), bool)
        for chunk in itertools.compress(self.chunks, self.stored()):
            done[chunk.cells] = True
        return done

    def read(self, chunk: Chunk) -> dict[str, np.ndarray] | None:
        """The chunk's arrays, or None if it is absent or fails its checksum."""
        return atomic.read_arrays(self.folder / chunk.name)

    def wait_for(self, chunk: Chunk) -> dict[str, np.ndarray]:
        """Another process's chunk. If that process dies, JAX ends this one."""
        while not (arrays := self.read(chunk)):
            time.sleep(0.1)
        return arrays

    def write(self, chunk: Chunk, arrays: dict[str, np.ndarray]) -> None:
        path = self.folder / chunk.name
        try:
            atomic.write_arrays(path, arrays)
        except FileNotFoundError:
            if not path.exists():  # Else another process stored it too, and has tidied up.
                raise

    def tidy(self) -> None:
        """Removes what killed processes left. Call it once every chunk is stored."""
        atomic.remove_unfinished(self.folder, f"*{self.layout.ending}")


def _chunks(layouts: Sequence[Layout]) -> list[tuple[list[Chunk], list[Chunk]]]:
    """Each layout's inherited chunks and its own."""
    found: list[tuple[list[Chunk], list[Chunk]]] = []
    for layout in layouts:
        names = set(layout.inherited)
        inherited = []
        for earlier, (_, chunks) in zip(layouts, found, strict=False):
            if taken := [chunk for chunk in chunks if chunk.name in names]:
                numbers = layout.numbers_of(earlier)
                inherited += [Chunk(numbers[chunk.cells], chunk.name) for chunk in taken]
        is_left = np.ones(math.prod(layout.shape), bool)
        for chunk in inherited:
            is_left[chunk.cells] = False
        left = np.flatnonzero(is_left)
        own = []
        for start in range(0, len(left), layout.chunk_size):
            cells = left[start : start + layout.chunk_size]
            own.append(Chunk(cells, f"{start:09d}-{start + len(cells):09d}{layout.ending}"))
        found.append((inherited, own))
    return found


def _names_in(folder: Path) -> set[str]:
    return set(os.listdir(folder)) if folder.is_dir() else set()  # noqa: PTH208


@dataclass(frozen=True)
class Manifest:
    """A sweep's `sweep.json`.

    Attributes:
      begun: the job and the repeats with which the folder's run began, if they are known. Format 1
        did not store them.
    """

    folder: Path
    begun: tuple[Contents, Json] | None = None

    def layouts(self) -> list[Layout]:
        """There are none if the file is absent or damaged, since the chunks then mean nothing."""
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            stored = json.loads((self.folder / _MANIFEST).read_bytes())
            if "layouts" not in stored:
                return self._of_format_1(max(1, int(stored["chunk_size"])))
            if stored["digest"] == _digest(stored["layouts"]):
                return [Layout(**entry) for entry in stored["layouts"]]
        return []

    def _of_format_1(self, chunk_size: int) -> list[Layout]:
        if self.begun is None:
            return []
        contents, repeats = self.begun
        ending = ".npz" if contents.recipe == 1 else f".recipe-{contents.recipe}.npz"
        is_used = any(self.folder.glob(f"{'[0-9]' * 9}-{'[0-9]' * 9}{ending}"))
        return [Layout(*contents, repeats, chunk_size, (), ending)] if is_used else []

    def parts(self, contents: Contents, repeats: Json, size: int, inherit: bool = True) -> Parts:
        """The job's parts; in a new layout with chunks of this `size`, if it has none yet.

        It writes nothing.
        """
        layouts = self.layouts()
        for number, layout in enumerate(layouts):
            if layout.is_for(contents, repeats):
                return Parts(self.folder, layouts[: number + 1])
        new = Layout(*contents, repeats, size)
        new = new._replace(inherited=self._to_inherit(layouts, new) if inherit else [])
        return Parts(self.folder, [*layouts, new.with_ending()], is_new=True)

    def begin(self, contents: Contents, repeats: Json, size: int, inherit: bool = True) -> Parts:
        """The same, with the layout stored. The first process to come decides it."""
        with atomic.turn(self.folder):
            atomic.remove_unfinished(self.folder, "*.json")
            parts = self.parts(contents, repeats, size, inherit)
            if parts.is_new:
                entries = [layout._asdict() for layout in parts.layouts]
                manifest = {"layouts": entries, "digest": _digest(entries)}
                atomic.write_json(self.folder / _MANIFEST, manifest)
        return parts

    def _to_inherit(self, layouts: Sequence[Layout], new: Layout) -> list[str]:
        """The stored chunks that lie wholly in the new grid, without overlap."""
        stored = _names_in(self.folder)
        is_taken = np.zeros(math.prod(new.shape), bool)
        names = []
        for layout, (_, chunks) in zip(layouts, _chunks(layouts), strict=True):
            if _kind(layout) != _kind(new):
                continue
            numbers = new.numbers_of(layout)
            for chunk in chunks:
                cells = numbers[chunk.cells]
                if chunk.name in stored and cells.min() >= 0 and not is_taken[cells].any():
                    is_taken[cells] = True
                    names.append(chunk.name)
        return names


def _kind(layout: Layout | Contents) -> object:
    """Cells with the same labels are the same, in layouts of one kind."""
    return list(layout.axes), layout.recipe, layout.digest


def _digest(entries: object) -> str:
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()
