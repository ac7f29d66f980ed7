"""What an experiment will do with a config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from featjax.base import checks
from featjax.sweeps.engine import Job

# As `sweep(name, job)` or `sweep(jobs)`, it runs jobs and keeps their chunks in the run folder.
Sweep = Callable[..., Any]


class Workload(NamedTuple):
    """What a run has left to do.

    Attributes:
      counts: by noun, how many it needs and how many of those are stored.
      seconds: the time that the rest should take.
      cache_bytes: the disk that it needs in the cache folder.
      workers: how many cells are in memory at once.
      shared: the parts of all this that lie in the cache folder, by any key. A grid of settings
        counts each once.
    """

    counts: Mapping[str, tuple[int, int]]
    seconds: float
    cache_bytes: float = 0
    workers: int = 1
    shared: Mapping[Any, "Workload"] = MappingProxyType({})


@dataclass(frozen=True)
class Plan:
    """A checked config, ready to run. Making one does no long work.

    Attributes:
      jobs: its sweeps, by name.
      compute: for jobs that depend on earlier results, in place of `join`. `compute(sweep)` gives
        the results. `sweep(name, job)` runs or resumes a job, and `sweep(jobs)` does so for a dict
        of them. Shards share the first such call, and the last shard makes the others.
      summary: the run's size, in words.
      result_bytes: the size of its results; by default from the jobs' `cell_bytes`.
      memory_bytes: the most memory that it needs, besides Python and JAX themselves; by default
        from the jobs' `working_bytes`.
      digest: identifies the contents of its input files, so that a change to them is refused.
      workload: from each job's finished cells, as booleans. Without it, a dry run times a chunk.
      check: refuses a machine that cannot run it.
      join: makes one Dataset from the jobs' results, which it is given by name. By default they are
        merged. If there are several, each variable and dimension then starts with its job's name.
    """

    jobs: Mapping[str, Job]
    compute: Callable[[Sweep], xr.Dataset] | None = None
    summary: str = ""
    result_bytes: float = 0
    memory_bytes: float = 0
    digest: str = ""
    workload: Callable[[Mapping[str, np.ndarray]], Workload] | None = None
    check: Callable[[], None] | None = None
    join: Callable[[dict[str, xr.Dataset]], xr.Dataset] | None = None

    def __post_init__(self) -> None:
        for job in checks.instance("jobs", self.jobs, Mapping, "a dict of jobs by name").values():
            checks.instance("Each of jobs", job, Job, "made by featjax.job")
        if not self.jobs and self.compute is None:
            raise checks.InputError("jobs is empty; give at least one.")
        if self.compute and self.join:
            raise checks.InputError("Give either compute or join, not both.")

    def results(self, sweep: Sweep) -> xr.Dataset:
        join = self.join or _merge
        data = self.compute(sweep) if self.compute else join(sweep(self.jobs))
        return checks.instance("The result of compute or join", data, xr.Dataset, "a Dataset")

    def with_defaults(self) -> "Plan":
        """This plan, with the summary and sizes that its jobs imply wherever it states none."""
        jobs = self.jobs.values()
        cells = sum(job.grid.size for job in jobs)
        results = self.result_bytes or sum(job.grid.size * job.cell_bytes for job in jobs)
        working = max((job.working_bytes * job.workers for job in jobs), default=0)
        return replace(
            self,
            summary=self.summary or f"{cells:,} cell{'s' * (cells != 1)}",
            result_bytes=results,
            memory_bytes=self.memory_bytes or (2 * results + working if working else 0),
        )


def _merge(results: dict[str, xr.Dataset]) -> xr.Dataset:
    if len(results) == 1:
        return next(iter(results.values()))
    renamed = (
        data.rename({key: f"{name}_{key}" for key in {**data.variables, **data.sizes}})
        for name, data in results.items()
    )
    return xr.merge(renamed, combine_attrs="drop_conflicts")
