"""One config in one folder: its plan, the chunks that are left to compute, and finishing it."""

import contextlib
import itertools
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from ml_collections import ConfigDict

from featjax.base import checks, machine
from featjax.base.shapes import Json
from featjax.experiment import configuration, result, reuse
from featjax.experiment.definition import NamedExperiment
from featjax.experiment.plans import Plan
from featjax.experiment.result import Result
from featjax.experiment.run_folder import RunFolder, Stored
from featjax.experiment.settings import Settings
from featjax.sweeps import engine
from featjax.sweeps.engine import Job
from featjax.sweeps.hosts import Hosts
from featjax.sweeps.parts import Layout, Manifest, Parts
from featjax.sweeps.progress import duration_text

CacheDir = str | os.PathLike[str] | None

# Figures, the page, and the space that small files round up to.
_REPORT_BYTES = 20e6


class Shard(NamedTuple):
    """One of several processes that share a run through its folder alone.

    Attributes:
      cell, cells: in a grid, the number of the cell at hand, and how many there are.
    """

    number: int
    shards: int
    cell: int = 0
    cells: int = 1

    def owns(self, chunks: int, earlier_chunks: int) -> np.ndarray:
        """Which of a job's chunks are its own. They are dealt in turn, across jobs and cells."""
        first = self.cells * earlier_chunks + self.cell * chunks
        return (first + np.arange(chunks)) % self.shards == self.number % self.shards


class _OthersToCome(BaseException):
    """Ends a shard's pass through a plan. A user's `except Exception` must not catch it."""


@dataclass(frozen=True)
class Run:
    """A checked run. Making one writes nothing.

    Attributes:
      stored: the run that the folder held.
      earlier: the plan of that run, if this one grows from it.
    """

    experiment: NamedExperiment
    settings: Settings
    folder: RunFolder
    plan: Plan
    stored: Stored | None
    earlier: Plan | None

    @classmethod
    def of(
        cls, experiment: NamedExperiment, settings: Settings, folder: RunFolder, cache_dir: CacheDir
    ) -> "Run":
        plan = _plan(experiment, settings.config, cache_dir)
        stored = folder.check(experiment, settings)
        earlier = None
        if stored and stored.settings != settings:
            earlier = _plan(experiment, stored.settings.config, cache_dir)
        if stored:
            folder.check_inputs(experiment, stored, (earlier or plan).digest)
        return cls(experiment, settings, folder, plan, stored, earlier)

    def seems_finished(self) -> bool:
        return self.folder.has_finished(self.experiment, self.settings)

    def check_machine(self) -> None:
        """Refuses a machine that lacks the memory, or whatever else the plan needs."""
        needed = self.plan.memory_bytes
        machine.require_memory(needed, "This run", "Use fewer seeds, or smaller sizes.")
        if self.plan.check and not self.seems_finished():
            self.plan.check()

    def disk_bytes(self) -> float:
        """What it has yet to write to its folder."""
        if self.seems_finished():
            return 0
        stored = sum(path.stat().st_size for path in self.folder.parts.glob("*/*.npz"))
        return max(2 * self.plan.result_bytes - stored, 0) + _REPORT_BYTES

    def manifest(self, name: str, begun: Job | None) -> Manifest:
        """`begun` is the job that the folder's own config gives."""
        folder = self.folder.parts_of(name)
        if begun and self.stored and self.stored.format_version == 1:
            return Manifest(folder, (begun.contents, _repeats(self.stored.settings)))
        return Manifest(folder)

    def parts(self, name: str) -> Parts:
        """Those of one of the plan's jobs. Writes nothing."""
        job = self.plan.jobs[name]
        manifest = self.manifest(name, (self.earlier or self.plan).jobs.get(name))
        return manifest.parts(job.contents, _repeats(self.settings), job.chunk_size)

    def execute(self, hosts: Hosts, label: str | None, shard: Shard | None = None) -> Result | None:
        """Computes what is missing, and writes the results and the report.

        A `shard` computes only its share, and goes on if that leaves nothing missing. Otherwise it
        gets None, as do all `hosts` but the first. With a `label`, it shows its progress.
        """
        named = self.experiment
        is_users = named.source is not None
        sweeps = _Sweeps(self, hosts, label, shard)
        hosts.require_same("input files", self.plan.digest)
        hosts.from_first(lambda: self.folder.begin(named, self.settings, self.plan.digest))
        sweeps.say(self.plan.summary)
        finished = hosts.from_first(self._is_finished)
        if not finished and not shard:
            sweeps.forecast()
        data = None
        # A user's results are joined again from their cells, since any step may have been edited.
        if is_users or not finished:
            with named.opened.watching() if is_users else contextlib.nullcontext():
                try:
                    data = self.plan.results(sweeps)
                except _OthersToCome:
                    return None
        return hosts.together(lambda: self._finish(data) if hosts.first else None)

    def _is_finished(self) -> bool:
        return self.seems_finished() and self.folder.has_results()

    def _finish(self, data: xr.Dataset | None) -> Result:
        folder = self.folder
        with folder.writing():
            if data is not None and not self._is_finished():
                result.withdraw(folder)
                folder.write_results(data, self.settings, self.plan.digest)
            elif data is not None and self.experiment.source is not None:
                folder.require_results(data)
            return result.published(folder, self.experiment)


def _repeats(settings: Settings) -> Json:
    return configuration.repeats(settings.config)


def _plan(experiment: NamedExperiment, config: Json, cache_dir: CacheDir) -> Plan:
    cache = {} if cache_dir is None else {"cache_dir": checks.path("cache_dir", cache_dir)}
    with contextlib.nullcontext() if experiment.source is None else experiment.opened.watching():
        made = experiment.plan(ConfigDict(config | cache))
    checks.instance("The result of plan", made, Plan | Job, "a featjax.job or a Plan")
    return (made if isinstance(made, Plan) else Plan({"cells": made})).with_defaults()


class _Sweeps:
    """The `sweep` that a plan is given, which runs jobs in the run's folder."""

    def __init__(self, run: Run, hosts: Hosts, label: str | None, shard: Shard | None) -> None:
        self._run = run
        self._hosts = hosts
        self._label = label
        self._shard = shard
        self._calls = 0
        self._seconds: dict[str, float] = {}
        self._inputs = reuse.Inputs(run.experiment.code, run.experiment.opened, self.say)

    def say(self, text: str) -> None:
        if self._label:
            print(f"{self._label}: {text}", file=sys.stderr)

    def forecast(self) -> None:
        """Says how long all the jobs will take, if each can tell quickly."""
        jobs = self._run.plan.jobs
        if self._label and all(job.sample for job in jobs.values()):
            for name, job in jobs.items():
                left = int(np.sum(~self._run.parts(name).finished_cells()))
                self._seconds[name] = engine.seconds_for(job, left) / self._hosts.count
            self.say(f"about {duration_text(sum(self._seconds.values()))} to go in all")

    def __call__(self, name: str | Mapping[str, Job], job: Job | None = None) -> Any:
        jobs = name if isinstance(name, Mapping) else {name: job}
        checked = {k: checks.instance("A job", x, Job, "from featjax.job") for k, x in jobs.items()}
        results = self._run_all(checked)
        return results if isinstance(name, Mapping) else results[name]

    def _run_all(self, jobs: Mapping[str, Job]) -> dict[str, xr.Dataset]:
        computed = self._do_share(jobs, self._shard) if self._shard else set()
        self._calls += 1
        # All are checked before any runs.
        parts = {name: self._begin(name, job, computed) for name, job in jobs.items()}
        results = {}
        for name, job in jobs.items():
            with self._noting(job, parts[name]) as noting:
                arguments = self._label_of(name), self._hosts, self._seconds_after(name)
                results[name] = engine.execute(noting, parts[name], *arguments)
        return results

    def _do_share(self, jobs: Mapping[str, Job], shard: Shard) -> set[str]:
        """Computes the shard's chunks, and gives their names if it is to go on."""
        # The routine check of a chunk is left to the last shard, or each would pay for it.
        parts = {name: self._begin(name, job, None) for name, job in jobs.items()}
        computed = set[str]()
        earlier_chunks = 0
        for name, job in jobs.items():
            own = parts[name].own
            missing = ~np.array(parts[name].stored()[len(parts[name].inherited) :], bool)
            due = list(itertools.compress(own, shard.owns(len(own), earlier_chunks) & missing))
            earlier_chunks += len(own)
            with self._noting(job, parts[name]) as noting:
                engine.store(noting, parts[name], due, self._label_of(name))
            computed |= {chunk.name for chunk in due}
        # Once the first jobs are done, the other shards may all have ended.
        if not self._calls and not all(all(x.stored()) for x in parts.values()):
            raise _OthersToCome
        return computed

    def _begin(self, name: str, job: Job, trusted: Collection[str] | None) -> Parts:
        """The job's parts, with the layout that the first process has stored.

        `trusted` names the chunks that need no routine check; None stands for all.
        """
        layouts = self._hosts.from_first(lambda: self._checked_parts(name, job, trusted).layouts)
        return Parts(self._run.folder.parts_of(name), [Layout(*fields) for fields in layouts])

    def _checked_parts(self, name: str, job: Job, trusted: Collection[str] | None) -> Parts:
        run = self._run
        begun: Job | None = job
        if run.earlier:  # A job that `compute` has made may be unlike the one that its plan states.
            begun = run.earlier.jobs.get(name) if job is run.plan.jobs.get(name) else None
        manifest = run.manifest(name, begun)
        wanted = job.contents, _repeats(run.settings), job.chunk_size
        if run.experiment.source is None:
            return manifest.begin(*wanted)
        earlier = reuse.Earlier() if run.earlier else None
        if run.earlier and run.stored and begun:
            repeats = _repeats(run.stored.settings)
            earlier = reuse.Earlier(
                begun, manifest.parts(begun.contents, repeats, begun.chunk_size)
            )
        parts = manifest.parts(*wanted)
        trusted = {chunk.name for chunk in parts.chunks} if trusted is None else trusted
        inherit = self._inputs.may_reuse(job, parts, earlier, trusted, run.folder.path)
        if not inherit:
            self.say(f"The cells of {name!r} depend on the seeds or splits, so all are computed.")
        return manifest.begin(*wanted, inherit)

    @contextlib.contextmanager
    def _noting(self, job: Job, parts: Parts) -> Iterator[Job]:
        if self._run.experiment.source is None or not self._hosts.first:
            yield job
        else:
            with self._inputs.noting(job, parts) as noting:
                yield noting

    def _label_of(self, name: str) -> str | None:
        count = self._hosts.count
        label = name if count == 1 else f"{name} (the first of {count} processes)"
        return label if self._label else None

    def _seconds_after(self, name: str) -> float | None:
        """The time that the plan's later jobs will take, if that is known."""
        names = list(self._run.plan.jobs)
        later = names[names.index(name) + 1 :] if name in names else None
        if later is None or not set(later) <= set(self._seconds):
            return None
        return sum(self._seconds[job] for job in later)
