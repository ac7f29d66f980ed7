"""`featjax.dry_run`: what is left of a run, and what it would cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from featjax.base import machine
from featjax.base.machine import size_text
from featjax.experiment import runner
from featjax.experiment.definition import ExperimentOrName
from featjax.experiment.grid import Grid, joining_bytes
from featjax.experiment.plans import Plan, Workload
from featjax.experiment.single import CacheDir, Run
from featjax.sweeps import engine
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
      chunks: how many are left to compute, which is the most shards that can share them.
    """

    summary: str
    counts: Mapping[str, tuple[int, int]]
    seconds: float
    memory_bytes: float
    disk_bytes: Mapping[str, float]
    sized: bool = True
    chunks: int = 0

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
        if self.chunks > 1:
            rows["shards"] = f"up to {self.chunks:,} can share that time"
        width = max(9, *map(len, rows))
        return "\n".join([self.summary, *(f"  {key:<{width}} {x}" for key, x in rows.items())])


def dry_run(
    experiment: ExperimentOrName,
    config: runner.Config = None,
    workdir: runner.Workdir = None,
    *,
    cache_dir: CacheDir = None,
    sweep: Mapping[str, object] | None = None,
) -> Forecast:
    """What `run` would have to do with these arguments, and what it would cost. Writes nothing.

    It times a small sample of the work, which takes from seconds to a few minutes; in a grid, for
    each cell. The result has `counts`, `seconds`, `memory_bytes`, `disk_bytes` and `chunks`.
    """
    work = runner.prepare(experiment, config, workdir, cache_dir, sweep)
    return _of_grid(work) if isinstance(work, Grid) else _of_run(work)[0]


def _of_run(run: Run) -> tuple[Forecast, Workload]:
    plan = run.plan
    whole = run.seems_finished()
    parts = {name: run.parts(name) for name in plan.jobs}
    finished = {name: x.finished_cells() | whole for name, x in parts.items()}
    left = plan.workload(finished) if plan.workload else _time_a_sample(plan, finished)
    forecast = Forecast(
        f"{run.experiment.name}: {plan.summary}",
        left.counts,
        left.seconds,
        _BASE_BYTES + left.workers * plan.memory_bytes,
        {"workdir": run.disk_bytes(), "cache_dir": left.cache_bytes},
        bool(plan.memory_bytes),
        0 if whole else sum(x.stored().count(False) for x in parts.values()),
    )
    return forecast, left


def _time_a_sample(plan: Plan, finished: Mapping[str, np.ndarray]) -> Workload:
    left = {name: int((~cells).sum()) for name, cells in finished.items()}
    seconds = sum(engine.seconds_for(job, left[name]) for name, job in plan.jobs.items())
    total = sum(map(len, finished.values()))
    return Workload({"cells": (total, total - sum(left.values()))}, seconds)


def _of_grid(grid: Grid) -> Forecast:
    results = sum(run.plan.result_bytes for _, run in grid.checked_runs())
    forecasts, workloads = zip(*map(_of_run, grid.runs()), strict=True)
    total = _total(workloads)
    finished = sum(not x.disk_bytes["workdir"] for x in forecasts)
    joined = 0 if grid.seems_finished() else results
    summaries = {x.summary.partition(": ")[2] for x in forecasts}
    each = f"each of {summaries.pop()}" if len(summaries) == 1 else "of several sizes"
    return Forecast(
        f"{grid.experiment.name}: {grid.settings.summary}, {each}",
        {"runs": (len(forecasts), finished), **total.counts},
        total.seconds,
        max(_BASE_BYTES + joining_bytes(results), *(x.memory_bytes for x in forecasts)),
        {
            "workdir": joined + sum(x.disk_bytes["workdir"] for x in forecasts),
            "cache_dir": total.cache_bytes,
        },
        all(x.sized for x in forecasts),
        sum(x.chunks for x in forecasts),
    )


def _total(workloads: Sequence[Workload]) -> Workload:
    """Their sum, in which what they share counts once."""
    signed = [(1, workload) for workload in workloads]
    seen = set()
    for workload in workloads:
        signed += [(-1, part) for key, part in workload.shared.items() if key in seen]
        seen |= set(workload.shared)
    counts: dict[str, tuple[int, int]] = {}
    for sign, workload in signed:
        for noun, (needed, stored) in workload.counts.items():
            before = counts.get(noun, (0, 0))
            counts[noun] = before[0] + sign * needed, before[1] + sign * stored
    seconds = sum(sign * workload.seconds for sign, workload in signed)
    return Workload(counts, seconds, sum(sign * x.cache_bytes for sign, x in signed))
