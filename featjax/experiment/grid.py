"""A grid of settings in one folder. Each cell is a run of its own, and the grid joins them."""

import contextlib
import dataclasses
import json
import shutil
import sys
from collections.abc import Iterator

import psutil

from featjax.base import machine
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.experiment import configuration, result
from featjax.experiment.definition import NamedExperiment
from featjax.experiment.result import Result
from featjax.experiment.run_folder import RunFolder
from featjax.experiment.settings import Settings, cell_text, folder_name
from featjax.experiment.single import CacheDir, Run, Shard
from featjax.sweeps.hosts import Hosts
from featjax.sweeps.programs import ProgramLimit

# Plans are kept from their check to their run, up to this size. The rest are made again.
_KEPT_PLANS_BYTES = 200e6


class Grid:
    """Making one refuses a folder that holds another run, and writes nothing."""

    def __init__(
        self,
        experiment: NamedExperiment,
        settings: Settings,
        folder: RunFolder,
        cache_dir: CacheDir,
    ) -> None:
        self.experiment = experiment
        self.settings = settings
        self.folder = folder
        self._cache_dir = cache_dir
        self.cells = list(settings.cells())
        self._kept: dict[int, Run] = {}
        stored = folder.check(experiment, settings)
        # A cell keeps its folder when a further key is swept.
        begun = {
            self._identity(found.settings): path.name
            for path in sorted(folder.cells.glob("[!.]*"))
            if (path / "config.json").exists() and (found := RunFolder(path).stored(experiment))
        }
        identities = [self._identity(settings.of_cell(cell)) for cell in self.cells]
        self._names = [
            begun.get(identity) or folder_name(cell)
            for identity, cell in zip(identities, self.cells, strict=True)
        ]
        # The cell whose run the folder itself holds, if the grid grows from a single run.
        self._first: int | None = None
        if stored and not stored.settings.sweep:
            self._first = identities.index(self._identity(stored.settings))
        # Those with stored work come first, since that work may show that an input has changed.
        is_new = [x not in begun and i != self._first for i, x in enumerate(identities)]
        self._order = sorted(range(len(self.cells)), key=is_new.__getitem__)

    def _identity(self, settings: Settings) -> str:
        """What tells a cell from any other, however far it has grown."""
        growing = configuration.repeats(settings.config).keys() - self.settings.sweep.keys()
        values = configuration.flatten(settings.config)
        return json.dumps({key: x for key, x in values if key not in growing}, sort_keys=True)

    def _folder(self, number: int) -> RunFolder:
        return self.folder.cell(self._names[number])

    def _settings(self, number: int) -> Settings:
        return self.settings.of_cell(self.cells[number])

    def _prepare(self, number: int) -> Run:
        folder = self._folder(number)
        if number == self._first and not folder.path.exists():
            folder = self.folder
        with _naming(self.cells[number]):
            return Run.of(self.experiment, self._settings(number), folder, self._cache_dir)

    def checked_runs(self) -> Iterator[tuple[Json, Run]]:
        """Each cell and its run, which is kept for `runs` while there is room."""
        memory = psutil.Process().memory_info
        limit = None
        for number in self._order:
            run = self._prepare(number)
            limit = limit or memory().rss + _KEPT_PLANS_BYTES  # The first also loads libraries.
            if memory().rss < limit:
                self._kept[number] = run
            yield self.cells[number], run

    def runs(self) -> Iterator[Run]:
        return map(self._take, self._order)

    def _take(self, number: int) -> Run:
        return self._kept.pop(number, None) or self._prepare(number)

    def check_machine(self) -> None:
        """Checks every cell, and that there is room for them all."""
        disk = 0.0
        results = 0.0
        for cell, run in self.checked_runs():
            with _naming(cell):
                run.check_machine()
            disk += run.disk_bytes()
            results += run.plan.result_bytes
        machine.require_memory(joining_bytes(results), "Joining the cells", "Sweep fewer values.")
        if not self.seems_finished():
            machine.require_disk(disk + results, self.folder.path)

    def seems_finished(self) -> bool:
        return self.folder.has_finished(self.experiment, self.settings)

    def execute(self, hosts: Hosts, label: str | None, shard: Shard | None = None) -> Result | None:
        """As `Run.execute` does."""

        def finishes(number: int, shard: Shard | None) -> bool:
            name = f"{cell_text(self.cells[number])} ({number + 1} of {len(self.cells)})"
            run = hosts.together(lambda: self._take(number))
            run = dataclasses.replace(run, folder=self._folder(number))
            with _naming(self.cells[number]):
                finished = run.execute(hosts, label and name, shard) is not None
            programs.after_run()
            return finished

        programs = ProgramLimit()
        if label:
            print(f"{label}: {self.settings.summary}", file=sys.stderr)
        hosts.from_first(self._begin)
        left = self._order
        if shard:
            left = [
                number
                for number in left
                if self._is_finished(number)
                or not finishes(number, shard._replace(cell=number, cells=len(self.cells)))
            ]
            if not all(map(self._is_finished, left)):
                return None
        for number in left:  # If another shard has finished it, this checks it and its report.
            finishes(number, None)
        return hosts.together(lambda: self._finish() if hosts.first else None)

    def _is_finished(self, number: int) -> bool:
        return self._folder(number).has_finished(self.experiment, self._settings(number))

    def _begin(self) -> None:
        self.folder.begin(self.experiment, self.settings, "")
        if self._first is not None:
            # It is copied, so that the folder holds that run whole until it holds the grid.
            with self.folder.writing():
                if not (folder := self._folder(self._first)).path.exists():
                    self.folder.copy_run_to(folder)

    def _finish(self) -> Result:
        folder = self.folder
        with folder.writing():
            data = result.stacked(self.experiment, self.settings, map(folder.cell, self._names))
            is_stored = self.seems_finished() and folder.has_results()
            if not (is_stored and folder.read_results().equals(data)):
                result.withdraw(folder)
                folder.write_results(data, self.settings, "", self._names)
            del data
            shutil.rmtree(folder.parts, ignore_errors=True)  # Any are now a cell's.
            return result.published(folder, self.experiment)


def joining_bytes(result_bytes: float) -> float:
    """The cells' results, the grid's, and a variable on its way to the file."""
    return 3 * result_bytes


@contextlib.contextmanager
def _naming(cell: Json) -> Iterator[None]:
    """Says in which cell an error arose."""
    try:
        yield
    except InputError as error:
        error.args = (f"With {cell_text(cell)}: {error}",)
        raise
    except Exception as error:
        error.add_note(f"(with {cell_text(cell)})")
        raise
