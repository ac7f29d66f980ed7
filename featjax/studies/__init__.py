"""The experiments. Each is a package named after its config file, and a `Study`."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from featjax.report.claims import Claim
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
      summary: the run's size, in words.
      result_bytes: the size of its results.
      memory_bytes: the most memory that it needs, besides Python and JAX themselves.
      digest: identifies the contents of its input files; empty if it has none.
      compute: does the work.
      jobs: the sweeps that `compute` runs, by name.
      workload: from each job's finished cells, as booleans. Without it, a dry run times a chunk.
      check: refuses a machine that cannot run it.
    """

    summary: str
    result_bytes: float
    memory_bytes: float
    digest: str
    compute: Callable[[Sweep], xr.Dataset]
    jobs: Mapping[str, Job]
    workload: Callable[[Mapping[str, np.ndarray]], Workload] | None = None
    check: Callable[[], None] = lambda: None


class Study(Protocol):
    """Claims and figures depend on the stored results alone, so they can be made again."""

    CAPTIONS: Mapping[str, str]

    def plan(self, config: Mapping[str, Any], cache_dir: Path | None = None) -> Plan: ...

    def claims(self, data: xr.Dataset) -> list[Claim]: ...

    def figures(self, data: xr.Dataset) -> dict[str, Figure]: ...


def find(experiment: str) -> Study:
    return cast(Study, importlib.import_module(f"featjax.studies.{experiment}"))


def prefixed(data: xr.Dataset, prefix: str, *dims: str) -> xr.Dataset:
    """`data` with its variables and these dimensions renamed, to share a file with others."""
    return data.rename({name: f"{prefix}_{name}" for name in [*data.data_vars, *dims]})


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
