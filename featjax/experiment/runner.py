"""Running an experiment into a run folder, saying first what that would cost, and opening one."""

import contextlib
import dataclasses
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from featjax import migrations
from featjax.base import checks, machine
from featjax.base.machine import size_text
from featjax.base.shapes import Json
from featjax.experiment import configuration, page, reuse
from featjax.experiment.claims import Claim, table
from featjax.experiment.definition import (
    Experiment,
    ExperimentOrName,
    NamedExperiment,
    config_files,
    find,
)
from featjax.experiment.plans import Plan, Workload
from featjax.experiment.run_folder import RunFolder, file_name, once_visible
from featjax.files import atomic
from featjax.files.cache import cache_folder
from featjax.plots import style
from featjax.sweeps import engine
from featjax.sweeps.engine import Job
from featjax.sweeps.hosts import ALONE, Hosts
from featjax.sweeps.progress import duration_text

# Figures, the page, and the space that small files round up to.
_REPORT_BYTES = 20e6
T = TypeVar("T")
# Python, JAX and the compiled programs.
_BASE_BYTES = 0.7e9


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A finished run.

    Attributes:
      experiment: its name.
      config: the settings that it ran with.
      data: the contents of `results.nc`.
      claims: the paper's statements, as measured on `data`.
      workdir: its folder.
      source: the user's `Experiment`; or, if that was not given to `load`, the path of its file,
        which is never run. None for a built-in.
    """

    experiment: str
    config: ConfigDict
    data: xr.Dataset
    claims: list[Claim]
    workdir: Path
    source: Experiment | str | None = None

    def figures(self) -> dict[str, Figure]:
        """Draws the experiment's figures afresh."""
        with style.house_style():
            return _make("figures", self._definition().figures, self._current_data(), Figure)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The experiment's tables by heading, such as a task's hallmarks beside their null."""
        return _make("tables", self._definition().tables, self._current_data(), pd.DataFrame)

    def _current_data(self) -> xr.Dataset:
        return migrations.results(self.data) if self.source is None else self.data

    def _definition(self) -> NamedExperiment:
        if isinstance(self.source, str):
            raise _not_named_error(self.workdir, self.source)
        return find(self.source or self.experiment)

    def _shown_tables(self) -> dict[str, pd.DataFrame]:
        """Looking at a folder never runs a file that it names."""
        return {} if isinstance(self.source, str) else self.tables()

    def __repr__(self) -> str:
        tables = (f"{k}\n{rows.to_string(index=False)}" for k, rows in self._shown_tables().items())
        return "\n\n".join([f"{self.experiment} in {self.workdir}", *tables, table(self.claims)])

    def _repr_html_(self) -> str:
        return page.summary(self.claims, self._shown_tables())


def _not_named_error(workdir: Path, source: str) -> checks.InputError:
    where = f"came from {source!r}" if source else "was defined in Python"
    return checks.InputError(
        f"The experiment in {workdir} {where}, and featjax runs only code that you name. Give it "
        "as featjax.load(workdir, experiment), or with --experiment=FILE.py."
    )


def _make(
    what: str, make: Callable[[xr.Dataset], object] | None, data: xr.Dataset, kind: type[T]
) -> dict[str, T]:
    made = make(data) if make else {}
    if not isinstance(made, Mapping) or not all(isinstance(x, kind) for x in made.values()):
        raise checks.InputError(f"{what}(data) must return a dict with a {kind.__name__} by name.")
    return {str(name): job_made for name, job_made in made.items()}


def run(
    experiment: ExperimentOrName,
    config: ConfigDict | Mapping[str, object] | None = None,
    workdir: str | os.PathLike[str] | None = None,
    *,
    progress: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
    distributed: bool = False,
) -> Result:
    """Runs an experiment, or the rest of it if `workdir` holds an unfinished run of this config.

    Args:
      experiment: a name from `featjax list`, a .py file that defines an `Experiment`, or one.
      config: from `get_config`; by default the quick preset.
      workdir: the run folder; by default `runs/<experiment>`.
      progress: whether to print the run's size, a time estimate and a progress bar.
      cache_dir: where the vision experiments store trained models, to share them between runs; by
        default FEATJAX_CACHE_DIR, or else featjax's folder in the user's cache.
      distributed: whether to share the work among the processes of `jax.distributed`, which is
        started if need be. Each makes this same call, on a `workdir` that they all can reach.

    Raises:
      ValueError: before any work, for a bad config or a folder that holds another run.
    """
    hosts = Hosts.joined() if checks.flag("distributed", distributed) else ALONE
    progress = checks.flag("progress", progress) and hosts.first

    def checked() -> tuple[NamedExperiment, Json, RunFolder, Plan]:
        named, resolved, folder, plan = prepare(experiment, config, workdir, cache_dir)
        machine.require_memory(plan.memory_bytes, "This run", "Use fewer seeds, or smaller sizes.")
        if not folder.results.exists():
            if plan.check:
                plan.check()
            machine.require_disk(disk_bytes(plan, folder), folder.path)
        return named, resolved, folder, plan

    chosen, resolved, folder, plan = hosts.together(checked)

    def sweep(name: str, job: Job) -> xr.Dataset:
        label = name if hosts.count == 1 else f"{name} (the first of {hosts.count} processes)"
        later = list(plan.jobs)[list(plan.jobs).index(name) + 1 :] if name in plan.jobs else None
        known = later is not None and set(later) <= set(seconds)
        rest = sum(seconds[later_job] for later_job in later or ()) if known else None
        parts = folder.parts_of(name)
        with contextlib.ExitStack() as stack:
            if is_users:
                checked = inputs.checked(job, parts, folder.path)
                job = hosts.together(lambda: stack.enter_context(checked) if hosts.first else job)
            return engine.execute(job, parts, label if progress else None, hosts, rest)

    def say(text: str) -> None:
        if progress:
            print(f"{chosen.name}: {text}", file=sys.stderr)

    seconds: dict[str, float] = {}
    is_users = chosen.source is not None
    inputs = reuse.Inputs(chosen.code, chosen.opened, say)

    with folder.held_for_run(chosen, resolved, plan.digest, hosts):
        say(plan.summary)
        finished = hosts.from_first(hosts.first and folder.has_results())
        if not finished:
            if hosts.first:
                folder.report.unlink(missing_ok=True)
            if progress and all(job.sample for job in plan.jobs.values()):
                for name, done in finished_cells(plan, folder).items():
                    seconds[name] = (
                        engine.seconds_for(plan.jobs[name], int((~done).sum())) / hosts.count
                    )
                say(f"about {duration_text(sum(seconds.values()))} to go in all")
        # A user's results are joined again from their cells, since any step may have been edited.
        if is_users or not finished:
            with chosen.opened.watching() if is_users else contextlib.nullcontext():
                data = plan.results(sweep)
            keep = folder.require_results if finished else folder.write_results
            hosts.together(lambda: keep(data) if hosts.first else None)
            del data
        if not hosts.first:
            return once_visible(lambda: _open(folder, chosen, stored_claims=False))
        result = _open(folder, chosen, stored_claims=False)
        if is_users or not _is_published(folder, result.claims):
            _publish(folder, result)
    return result


def prepare(
    experiment: ExperimentOrName,
    config: ConfigDict | Mapping[str, object] | None,
    workdir: str | os.PathLike[str] | None,
    cache_dir: str | os.PathLike[str] | None,
) -> tuple[NamedExperiment, Json, RunFolder, Plan]:
    """The experiment, its resolved config, its folder and its plan, checked. Writes nothing."""
    named = find(experiment)
    config = configuration.resolve(named, {} if config is None else config)
    folder = RunFolder(Path("runs", file_name(named.name)) if workdir is None else workdir)
    config = folder.with_stored_defaults(named, config)
    cache = {} if cache_dir is None else {"cache_dir": checks.path("cache_dir", cache_dir)}
    named.opened.ignored += [str(folder.path.absolute()), str(cache_folder(cache_dir))]
    with contextlib.nullcontext() if named.source is None else named.opened.watching():
        made = named.plan(ConfigDict(config | cache))
    checks.instance("The result of plan", made, Plan | Job, "a featjax.job or a Plan")
    plan = (made if isinstance(made, Plan) else Plan({"cells": made})).with_defaults()
    folder.check(named, config, plan.digest)
    return named, config, folder, plan


def finished_cells(plan: Plan, folder: RunFolder) -> dict[str, np.ndarray]:
    """For each sweep, which of its cells are stored."""
    jobs = plan.jobs.items()
    return {
        name: engine.finished_cells(folder.parts_of(name), j.grid.size, j.recipe)
        for name, j in jobs
    }


def disk_bytes(plan: Plan, folder: RunFolder) -> float:
    """What an unfinished run has yet to write to its folder."""
    stored = sum(path.stat().st_size for path in folder.parts.glob("*/*.npz"))
    return max(2 * plan.result_bytes - stored, 0) + _REPORT_BYTES


def load(workdir: str | os.PathLike[str], experiment: ExperimentOrName | None = None) -> Result:
    """The finished run in `workdir`. A user's `experiment`, or its file, is needed only to draw it
    again. No file that the folder names is ever run."""
    return _open(
        RunFolder(workdir), None if experiment is None else find(experiment), stored_claims=True
    )


def report(workdir: str | os.PathLike[str], experiment: ExperimentOrName | None = None) -> Result:
    """Measures the claims, and draws the figures and the page again, from stored results."""
    folder = RunFolder(workdir)
    if experiment is None and (source := folder.read_header().get("source")) is not None:
        raise _not_named_error(folder.path, str(source))
    result = _open(folder, None if experiment is None else find(experiment), stored_claims=False)
    with folder.locked():
        _publish(folder, result)
    return result


def _open(folder: RunFolder, named: NamedExperiment | None, stored_claims: bool) -> Result:
    header = folder.read_header()
    data = folder.read_results()
    name = header["experiment"]
    config = header["config"]
    source = header.get("source")
    if named and named.name != name:
        raise checks.InputError(
            f"{folder.path} holds a run of {name}, not of experiment {named.name}."
        )
    if source is None:
        checks.choice("experiment", name, config_files())
        if config.get("task", {}).get("path") is not None:
            config = configuration.resolve_stored(name, config)
    to_load = None if source is None else named or str(source)
    result = Result(name, ConfigDict(config), data, [], folder.path, to_load)
    claims: Any = folder.read_claims() if stored_claims else None
    if claims is None and isinstance(to_load, str):
        warnings.warn(
            f"{folder.claims} is missing or damaged. {_not_named_error(folder.path, to_load)}",
            stacklevel=3,
        )
        claims = []
    if claims is None:
        judge = result._definition().claims
        claims = checks.instance(
            "claims(data)", judge(result._current_data()) if judge else [], Iterable, "a list"
        )
    result.claims.extend(checks.instance("Each claim", x, Claim, "a Claim") for x in claims)
    return result


def _page_and_figures(folder: RunFolder) -> tuple[str, list[Path]]:
    """The page, and the files of the figures on it."""
    html = folder.report.read_text("utf-8", "replace") if folder.report.exists() else ""
    return html, [
        folder.figure(x, kind) for x in page.figure_names(html) for kind in ("png", "pdf")
    ]


def _is_published(folder: RunFolder, claims: list[Claim]) -> bool:
    """Whether these claims, the page and every figure on it are there."""
    html, files = _page_and_figures(folder)
    whole = html.endswith("</html>\n") and all(map(Path.exists, files))
    return whole and folder.read_claims() == claims


def _publish(folder: RunFolder, result: Result) -> None:
    """Writes the page last, so that its presence means that the rest is there."""
    figures = result.figures()
    images = {}
    kept = {folder.figure(name, kind) for name in figures for kind in ("png", "pdf")}
    for stale in set(_page_and_figures(folder)[1]) - kept:
        stale.unlink(missing_ok=True)
    folder.report.unlink(missing_ok=True)
    folder.write_claims(result.claims)
    for name, figure in figures.items():
        files = style.render(figure)
        for kind, content in files.items():
            atomic.write_bytes(folder.figure(name, kind), content)
        images[name] = files["png"]
    header = folder.read_header()
    defined = result._definition()
    html = page.render(
        title=result.experiment,
        description=defined.description,
        claims=result.claims,
        results=result.tables(),
        images=images,
        captions=defined.captions or {},
        settings={
            "Values used": result.data.attrs,
            "Config": dict(configuration.flatten(header["config"])),
            "Software and device": {**header.get("versions", {}), **header.get("device", {})},
        },
    )
    atomic.write_bytes(folder.report, html.encode())


@dataclass(frozen=True, repr=False)
class Forecast:
    """What is left of a run.

    Attributes:
      summary: its size, in words.
      counts: of "models" and "decoders", or else of "cells": (needed, already stored).
      seconds: from timing a sample of the work on this machine.
      memory_bytes: the most that it should hold.
      disk_bytes: what it will add to the "workdir" and to the "cache_dir".
      sized: whether the plan states its sizes. If not, those two are only lower bounds.
    """

    summary: str
    counts: Mapping[str, tuple[int, int]]
    seconds: float
    memory_bytes: float
    disk_bytes: Mapping[str, float]
    sized: bool = True

    def __repr__(self) -> str:
        rows = {
            noun: f"{total:,}, of which {stored:,} {'is' if stored == 1 else 'are'} already stored"
            for noun, (total, stored) in self.counts.items()
        }
        places = [
            f"{size_text(size)} in the {key}" for key, size in self.disk_bytes.items() if size
        ]
        rows["time"] = f"about {duration_text(self.seconds)}" if self.seconds else "none"
        rows["memory"] = (
            f"about {size_text(self.memory_bytes)}; {size_text(machine.free_memory())} is free"
        )
        rows["disk"] = f"up to {' and '.join(places)}" if places else "none"
        if not self.sized:
            rows["memory"] = rows["disk"] = "unknown, since the plan does not state its sizes"
        width = max(9, *map(len, rows))
        return "\n".join([self.summary, *(f"  {key:<{width}} {x}" for key, x in rows.items())])


def dry_run(
    experiment: ExperimentOrName,
    config: ConfigDict | Mapping[str, object] | None = None,
    workdir: str | os.PathLike[str] | None = None,
    *,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Forecast:
    """What `run` would have to do with these arguments, and what it would cost. Writes nothing.

    It times a small sample of the work, which takes from seconds to a few minutes. The result has
    `counts`, `seconds`, `memory_bytes` and `disk_bytes`.
    """
    named, _, folder, plan = prepare(experiment, config, workdir, cache_dir)
    whole = folder.results.exists()
    finished = {name: done | whole for name, done in finished_cells(plan, folder).items()}
    left = plan.workload(finished) if plan.workload else _time_a_sample(plan, finished)
    disk = {
        "workdir": 0 if whole else disk_bytes(plan, folder),
        "cache_dir": left.cache_bytes,
    }
    memory = _BASE_BYTES + left.workers * plan.memory_bytes
    return Forecast(
        f"{named.name}: {plan.summary}",
        left.counts,
        left.seconds,
        memory,
        disk,
        bool(plan.memory_bytes),
    )


def _time_a_sample(plan: Plan, finished: Mapping[str, np.ndarray]) -> Workload:
    left = {name: int((~cells).sum()) for name, cells in finished.items()}
    seconds = sum(engine.seconds_for(job, left[name]) for name, job in plan.jobs.items())
    cells = np.concatenate(list(finished.values()))
    return Workload({"cells": (len(cells), int(cells.sum()))}, seconds)
