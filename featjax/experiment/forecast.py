"""What a run would do and cost, without running it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from ml_collections import ConfigDict

from featjax.base import machine
from featjax.base.machine import size_text
from featjax.experiment import runner
from featjax.experiment.definition import Named
from featjax.experiment.plans import Plan, Workload
from featjax.sweeps import estimates
from featjax.sweeps.progress import duration_text

# Python, JAX and the compiled programs.
_BASE_BYTES = 0.7e9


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
    experiment: Named,
    config: ConfigDict | Mapping[str, object] | None = None,
    workdir: str | os.PathLike[str] | None = None,
    *,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Forecast:
    """What `run` would have to do with these arguments, and what it would cost. Writes nothing.

    It times a small sample of the work, which takes from seconds to a few minutes.
    """
    found, _, folder, plan = runner.prepared(experiment, config, workdir, cache_dir)
    whole = folder.results.exists()
    finished = {name: done | whole for name, done in runner.finished_cells(plan, folder).items()}
    left = plan.workload(finished) if plan.workload else _sampled(plan, finished)
    disk = {
        "workdir": 0 if whole else runner.disk_bytes(plan, folder),
        "cache_dir": left.cache_bytes,
    }
    memory = _BASE_BYTES + left.workers * plan.memory_bytes
    return Forecast(
        f"{found.name}: {plan.summary}",
        left.counts,
        left.seconds,
        memory,
        disk,
        bool(plan.memory_bytes),
    )


def _sampled(plan: Plan, finished: Mapping[str, np.ndarray]) -> Workload:
    left = {name: int((~cells).sum()) for name, cells in finished.items()}
    seconds = sum(estimates.seconds(job, left[name]) for name, job in plan.jobs.items())
    cells = np.concatenate(list(finished.values()))
    return Workload({"cells": (len(cells), int(cells.sum()))}, seconds)
