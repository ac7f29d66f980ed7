"""`featjax.run`: an experiment into a run folder, once or over a grid of settings."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, overload

from ml_collections import ConfigDict

from featjax.base import checks, machine
from featjax.experiment import result, reuse
from featjax.experiment.definition import ExperimentOrName, find
from featjax.experiment.grid import Grid
from featjax.experiment.result import Result
from featjax.experiment.run_folder import RunFolder, file_name, once_visible
from featjax.experiment.settings import Settings
from featjax.experiment.single import CacheDir, Run, Shard
from featjax.files.cache import cache_folder
from featjax.sweeps.hosts import ALONE, Hosts

Config: TypeAlias = ConfigDict | Mapping[str, object] | None
Workdir = str | os.PathLike[str] | None


@overload
def run(
    experiment: ExperimentOrName,
    config: Config = None,
    workdir: Workdir = None,
    *,
    shard: None = None,
    **options: Any,
) -> Result: ...


@overload
def run(
    experiment: ExperimentOrName,
    config: Config = None,
    workdir: Workdir = None,
    *,
    shard: str | Sequence[int],
    **options: Any,
) -> Result | None: ...


def run(  # type: ignore[misc]
    experiment: ExperimentOrName,
    config: Config = None,
    workdir: Workdir = None,
    *,
    progress: bool = True,
    cache_dir: CacheDir = None,
    distributed: bool = False,
    sweep: Mapping[str, object] | None = None,
    shard: str | Sequence[int] | None = None,
) -> Result | None:
    """Runs an experiment, or what is missing of it in `workdir`.

    The folder may hold the same run unfinished, or one with fewer seeds, splits or swept values.

    Args:
      experiment: a name from `featjax list`, a .py file that defines an `Experiment`, or one.
      config: from `get_config`; by default the quick preset.
      workdir: the run folder; by default `runs/<experiment>`.
      progress: whether to print the run's size, a time estimate and a progress bar.
      cache_dir: where the vision experiments store trained models, to share them between runs; by
        default FEATJAX_CACHE_DIR, or else featjax's folder in the user's cache.
      distributed: whether to share the work among the processes of `jax.distributed`, which is
        started if need be. Each makes this same call, on a `workdir` that they all can reach.
      sweep: values for any of the config's keys, as in `{"task.depth": [2, 3]}`. Each cell of
        their product is a run, and the result has a dimension for each key.
      shard: `(i, n)` or "i/n", to do only the ith of n shares of the work, counted from 0 or from
        1. The call that finds all of it done writes the report. The others return None.

    Raises:
      ValueError: before any work, for a bad config or a folder that holds another run.
    """
    share = checked_shard(shard, checks.flag("distributed", distributed))
    hosts = Hosts.joined() if distributed else ALONE
    progress = checks.flag("progress", progress) and hosts.first

    def checked() -> Run | Grid:
        work = prepare(experiment, config, workdir, cache_dir, sweep)
        work.check_machine()
        if isinstance(work, Run) and (needed := work.disk_bytes()):
            machine.require_disk(needed, work.folder.path)
        return work

    work = hosts.together(checked)
    named = work.experiment
    hosts.require_same("settings or code", [named.code, work.settings.config, work.settings.sweep])
    with contextlib.ExitStack() as held:

        def note_version() -> None:
            work.folder.make()
            held.enter_context(
                reuse.one_version_at_a_time(named.code, named.opened, work.folder.path)
            )

        if not share:
            held.enter_context(work.folder.held_for_run(hosts))
        if named.source is not None:
            hosts.from_first(note_version)
        finished = work.execute(hosts, named.name if progress else None, share)
    if hosts.first:
        return finished
    return once_visible(lambda: result.open_result(work.folder, named, stored_claims=True))


def prepare(
    experiment: ExperimentOrName,
    config: Config,
    workdir: Workdir,
    cache_dir: CacheDir,
    sweep: Mapping[str, object] | None,
) -> Run | Grid:
    """The work that these arguments ask for, checked against its folder. Writes nothing."""
    named = find(experiment)
    settings = Settings.of(named, config, sweep)
    folder = RunFolder(Path("runs", file_name(named.name)) if workdir is None else workdir)
    settings = Settings(folder.with_stored_defaults(named, settings.config), settings.sweep)
    named.opened.ignored += [str(folder.path.absolute()), str(cache_folder(cache_dir))]
    return (Grid if settings.sweep else Run.of)(named, settings, folder, cache_dir)


def checked_shard(shard: object, distributed: bool) -> Shard | None:
    if shard is None:
        return None
    if distributed:
        raise checks.InputError("Give either shard or distributed, not both.")
    numbers: Any = shard
    if isinstance(shard, str) and re.fullmatch(r"\d+/\d+", shard):
        numbers = list(map(int, shard.split("/")))
    if not isinstance(numbers, tuple | list) or len(numbers) != 2:
        raise checks.InputError(f"shard must be I/N, as in 3/16, not {shard!r}.")
    count = checks.integer("N of shard I/N", numbers[1])
    return Shard(checks.integer("I of shard I/N", numbers[0], 0, count), count)
