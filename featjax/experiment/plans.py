"""What an experiment will do with a config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from featjax.base import checks
from featjax.sweeps.engine import Job

# Runs a job under a name, keeping its finished chunks in the run folder.
Sweep = Callable[[str, Job], xr.Dataset]


class Workload(NamedTuple):
    """What a run has left to do.

    Attributes:
      counts: by noun, how many it needs and how many of those are stored.
      seconds: the time that the rest should take.
      cache_bytes: the disk that it needs in the cache folder.
      workers: how many cells are in memory at once.
    """

    counts: Mapping[str, tuple[int, int]]
    seconds: float
    cache_bytes: float = 0
    workers: int = 1


@dataclass(frozen=True)
class Plan:
    """A checked config, ready to run. Making one does no long work.

    Attributes:
      jobs: its sweeps, by name.
      compute: `compute(sweep)` gives the results, where `sweep(name, job)` runs or resumes a job.
        It may be left out if there is one job.
      summary: the run's size, in words.
      result_bytes: the size of its results; 0 if unknown.
      memory_bytes: the most memory that it needs, besides Python and JAX themselves; 0 if unknown.
      digest: identifies the contents of its input files, so that a change to them is refused.
      workload: from each job's finished cells, as booleans. Without it, a dry run times a chunk.
      check: refuses a machine that cannot run it.
    """

    jobs: Mapping[str, Job]
    compute: Callable[[Sweep], xr.Dataset] | None = None
    summary: str = ""
    result_bytes: float = 0
    memory_bytes: float = 0
    digest: str = ""
    workload: Callable[[Mapping[str, np.ndarray]], Workload] | None = None
    check: Callable[[], None] | None = None

    def __post_init__(self) -> None:
        for job in checks.instance("jobs", self.jobs, Mapping, "a dict of jobs by name").values():
            checks.instance("Each of jobs", job, Job, "made by featjax.job")
        if self.compute is None and len(self.jobs) != 1:
            raise checks.InputError("Unless jobs has just one, compute must join their results.")

    def results(self, sweep: Sweep) -> xr.Dataset:
        data = self.compute(sweep) if self.compute else sweep(*next(iter(self.jobs.items())))
        return checks.instance("The result of compute", data, xr.Dataset, "a Dataset")
