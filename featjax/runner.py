"""Running an experiment into a run folder, and opening one again."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from featjax import checks, configuration, machine, studies
from featjax.files import atomic
from featjax.report import page, style
from featjax.report.claims import Claim, table
from featjax.run_folder import RunFolder, once_visible
from featjax.sweeps import engine, estimates, parts
from featjax.sweeps.hosts import ALONE, Hosts
from featjax.sweeps.progress import duration_text

# Figures, the page, and the space that small files round up to.
_REPORT_BYTES = 20e6


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A finished run.

    Attributes:
      experiment: its name.
      config: the settings that it ran with.
      data: the contents of `results.nc`.
      claims: the paper's statements, as measured on `data`.
      workdir: its folder.
    """

    experiment: str
    config: ConfigDict
    data: xr.Dataset
    claims: list[Claim]
    workdir: Path

    def figures(self) -> dict[str, Figure]:
        """Draws the experiment's figures afresh."""
        with style.applied():
            return studies.find(self.experiment).figures(self.data)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Its tables by heading, such as a user's task's hallmarks beside their null."""
        make = getattr(studies.find(self.experiment), "tables", None)
        return make(self.data) if make else {}

    def __repr__(self) -> str:
        tables = (f"{name}\n{rows.to_string(index=False)}" for name, rows in self.tables().items())
        return "\n\n".join([f"{self.experiment} in {self.workdir}", *tables, table(self.claims)])

    def _repr_html_(self) -> str:
        return page.claims_table(self.claims) + page.results_tables(self.tables())


def run(
    experiment: str,
    config: Any = None,
    workdir: str | os.PathLike[str] | None = None,
    *,
    progress: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
    distributed: bool = False,
) -> Result:
    """Runs an experiment, or the rest of it if `workdir` holds an unfinished run of this config.

    Args:
      experiment: a name from `featjax list`.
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

    def checked() -> tuple[dict[str, Any], RunFolder, studies.Plan]:
        resolved, folder, plan = prepared(experiment, config, workdir, cache_dir)
        machine.require_memory(plan.memory_bytes, "This run", "Use fewer seeds, or smaller sizes.")
        if not folder.results.exists():
            plan.check()
            machine.require_disk(disk_bytes(plan, folder), folder.path)
        return resolved, folder, plan

    resolved, folder, plan = hosts.together(checked)

    def sweep(name: str, job: engine.Job) -> xr.Dataset:
        label = name if hosts.count == 1 else f"{name} (the first of {hosts.count} processes)"
        later = list(plan.jobs)[list(plan.jobs).index(name) + 1 :] if name in plan.jobs else None
        known = later is not None and set(later) <= set(seconds)
        rest = sum(seconds[each] for each in later or ()) if known else None
        return engine.execute(job, folder.parts / name, label if progress else None, hosts, rest)

    seconds: dict[str, float] = {}

    with folder.begun(experiment, resolved, plan.digest, hosts):
        if progress:
            print(f"{experiment}: {plan.summary}", file=sys.stderr)
        if not hosts.from_first(hosts.first and folder.has_results()):
            if hosts.first:
                folder.report.unlink(missing_ok=True)
            if progress and all(job.sample for job in plan.jobs.values()):
                for name, done in finished_cells(plan, folder).items():
                    seconds[name] = (
                        estimates.seconds(plan.jobs[name], int((~done).sum())) / hosts.count
                    )
                print(
                    f"{experiment}: about {duration_text(sum(seconds.values()))} to go in all",
                    file=sys.stderr,
                )
            data = plan.compute(sweep)
            hosts.together(lambda: folder.write_results(data) if hosts.first else None)
            del data
        if not hosts.first:
            return once_visible(lambda: load(folder.path))
        result = load(folder.path)
        if not _is_published(folder):
            _publish(folder, result)
    return result


def prepared(
    experiment: str, config: Any, workdir: Any, cache_dir: Any
) -> tuple[dict[str, Any], RunFolder, studies.Plan]:
    """The resolved config, its folder and its plan, once they are checked. Writes nothing."""
    config = configuration.resolve(experiment, {} if config is None else config)
    folder = RunFolder(Path("runs", experiment) if workdir is None else workdir)
    config = folder.as_begun(experiment, config)
    cache = None if cache_dir is None else checks.path("cache_dir", cache_dir)
    plan = studies.find(experiment).plan(config, cache)
    folder.check(experiment, config, plan.digest)
    return config, folder, plan


def finished_cells(plan: studies.Plan, folder: RunFolder) -> dict[str, np.ndarray]:
    """For each sweep, which of its cells are stored."""
    jobs = plan.jobs.items()
    return {name: parts.finished(folder.parts / name, j.grid.size, j.recipe) for name, j in jobs}


def disk_bytes(plan: studies.Plan, folder: RunFolder) -> float:
    """What an unfinished run has yet to write to its folder."""
    stored = sum(path.stat().st_size for path in folder.parts.glob("*/*.npz"))
    return max(2 * plan.result_bytes - stored, 0) + _REPORT_BYTES


def load(workdir: str | os.PathLike[str]) -> Result:
    """The finished run in `workdir`."""
    return _open(RunFolder(workdir), stored_claims=True)


def report(workdir: str | os.PathLike[str]) -> Result:
    """Measures the claims, and draws the figures and the page again, from stored results."""
    folder = RunFolder(workdir)
    result = _open(folder, stored_claims=False)
    with folder.locked():
        _publish(folder, result)
    return result


def _open(folder: RunFolder, stored_claims: bool) -> Result:
    header = folder.read_header()
    experiment = checks.choice("experiment", header["experiment"], configuration.config_files())
    data = folder.read_results()
    claims = (stored_claims and folder.read_claims()) or studies.find(experiment).claims(data)
    config = ConfigDict(header["config"])
    if config.get("task", {}).get("path") is not None:
        config = ConfigDict(configuration.stored(experiment, header["config"]))
    return Result(experiment, config, data, claims, folder.path)


def _is_published(folder: RunFolder) -> bool:
    """Whether the claims, the page and every figure on it are there."""
    html = folder.report.read_text("utf-8", "replace") if folder.report.exists() else ""
    files = (f"{name}.{kind}" for name in page.figure_names(html) for kind in ("png", "pdf"))
    whole = html.endswith("</html>\n") and all((folder.figures / name).exists() for name in files)
    return whole and bool(folder.read_claims())


def _publish(folder: RunFolder, result: Result) -> None:
    """Writes the page last, so that its presence means that the rest is there."""
    folder.write_claims(result.claims)
    images = {}
    for name, figure in result.figures().items():
        files = style.rendered(figure)
        for kind, content in files.items():
            atomic.write_bytes(folder.figures / f"{name}.{kind}", content)
        images[name] = files["png"]
    header = folder.read_header()
    html = page.render(
        title=result.experiment,
        description=configuration.description(result.experiment),
        claims=result.claims,
        results=result.tables(),
        images=images,
        captions=studies.find(result.experiment).CAPTIONS,
        tables={
            "Values used": result.data.attrs,
            "Config": dict(configuration.flattened(header["config"])),
            "Software and device": {**header.get("versions", {}), **header.get("device", {})},
        },
    )
    atomic.write_bytes(folder.report, html.encode())
