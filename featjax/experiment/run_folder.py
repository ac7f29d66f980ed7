"""The run folder: what it holds, and who may write to it. `docs/formats.md` has the format."""

import contextlib
import importlib.metadata
import json
import os
import platform
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import filelock
import h5py
import jax
import xarray as xr

from featjax import migrations
from featjax.base import __version__, checks
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.experiment import configuration, reuse
from featjax.experiment.claims import Claim
from featjax.experiment.definition import NamedExperiment
from featjax.experiment.settings import Settings
from featjax.files import atomic
from featjax.sweeps.hosts import Hosts

FORMAT_VERSION = 2
_VISIBLE_SECONDS = 65
_SLASHED = "names_with_slashes"
_PACKAGES = ("flax", "jax", "jaxlib", "numpy", "optax", "scipy", "xarray")

T = TypeVar("T")


def once_visible(read: Callable[[], T]) -> T:
    """Retries, since a network file system can take a while to show another host's new file."""
    deadline = time.monotonic() + _VISIBLE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(InputError):
            return read()
        time.sleep(0.2)
    return read()


def file_name(name: str) -> str:
    """A user's name for a sweep, a figure or an experiment, as a name within a folder."""
    return re.sub(r'^\.|[%/\\<>:"|?*\x00-\x1f]', lambda x: f"%{ord(x[0]):02X}", name)


def _without_slashes(data: xr.Dataset) -> xr.Dataset:
    """NetCDF takes a slash in a name, as in "train/loss", for a group."""
    slashed = [x for x in {**data.variables, **data.sizes} if isinstance(x, str) and "/" in x]
    stored = {name: file_name(name) for name in slashed}
    return data.rename(stored).assign_attrs({_SLASHED: json.dumps(slashed)} if slashed else {})


def _with_slashes(data: xr.Dataset) -> xr.Dataset:
    return data.rename({file_name(x): x for x in json.loads(data.attrs.pop(_SLASHED, "[]"))})


def _is_of(header: Json, experiment: NamedExperiment) -> bool:
    is_users = experiment.source is not None
    return (header.get("experiment"), "source" in header) == (experiment.name, is_users)


def _is_whole(header: Json) -> bool:
    sweep = header.get("sweep", {})
    if not isinstance(header["config"], dict) or not isinstance(sweep, dict):
        return False
    return bool(header["experiment"]) and all(isinstance(x, list) for x in sweep.values())


def _new_header(experiment: NamedExperiment) -> Json:
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    device = jax.local_devices()[0]
    return {
        "format_version": FORMAT_VERSION,
        "experiment": experiment.name,
        **({} if experiment.source is None else {"source": experiment.source}),
        "config": {},
        "versions": {"featjax": __version__, "python": platform.python_version(), **versions},
        "device": {"platform": device.platform, "kind": device.device_kind},
    }


def _about(settings: Settings, digest: str) -> Json:
    """The entries of `config.json` that change when a run grows."""
    sweep = {"sweep": settings.sweep} if settings.sweep else {}
    return {
        "format_version": FORMAT_VERSION,
        "config": settings.config,
        **sweep,
        "input_digest": digest,
    }


class Stored(NamedTuple):
    """The run that a folder holds, as its `config.json` has it."""

    settings: Settings
    digest: str
    format_version: int


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise InputError(f"workdir must be a folder's path, not {path!r}.")
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.results = self.path / "results.nc"
        self.claims = self.path / "claims.json"
        self.figures = self.path / "figures"
        self.report = self.path / "report.html"
        self.parts = self.path / "parts"
        self.cells = self.path / "cells"

    def cell(self, name: str) -> "RunFolder":
        return RunFolder(self.cells / file_name(name))

    def parts_of(self, sweep: str) -> Path:
        return self.parts / file_name(sweep)

    def figure(self, name: str, kind: str) -> Path:
        return self.figures / f"{file_name(name)}.{kind}"

    def read_header(self) -> Json:
        """The contents of `config.json`."""
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no config.json.")
        try:
            header = json.loads(self.config.read_bytes())
            newer = header["format_version"] > FORMAT_VERSION
            whole = newer or _is_whole(header)
        except (ValueError, KeyError, TypeError):
            whole = False
        if not whole:
            raise InputError(f"{self.config} is damaged or not featjax's. Use another workdir.")
        if newer:
            raise InputError(
                f"{self.path} has format version {header['format_version']}, and this featjax "
                f"reads up to {FORMAT_VERSION}. Upgrade featjax."
            )
        return header

    def with_stored_defaults(self, experiment: NamedExperiment, config: Json) -> Json:
        """Gives any defaults that are newer than this folder's run the values under which it began.

        So repeating its command resumes it.
        """
        header = self.read_header() if os.path.isfile(self.config) else {}  # noqa: PTH113
        if not _is_of(header, experiment):
            return config
        written = dict(configuration.flatten(header["config"]))
        begun = dict(
            configuration.flatten(configuration.resolve_stored(experiment, header["config"]))
        )
        values = dict(configuration.flatten(config))
        for preset in configuration.PRESETS if set(values) - set(written) else ():
            defaults = configuration.resolve(
                experiment, configuration.get_config(experiment, preset)
            )
            for key, usual in configuration.flatten(defaults):
                if key not in written and values[key] == usual:
                    values[key] = begun[key]
        return configuration.resolve(experiment, values)

    def stored(self, experiment: NamedExperiment) -> Stored | None:
        """Refuses a folder that holds anything but a run of this experiment. Writes nothing."""
        try:
            # In this order, since another process may be beginning the run.
            taken = [path.name for path in self._of_one_run if path.exists()]
            begun = self.config.exists()
        except OSError as error:
            raise self._unwritable(error) from None
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, not a folder. Use another workdir.")
        if not begun:
            if taken:
                raise InputError(
                    f"{self.path} holds {checks.listing(taken)} but no config.json, and a run "
                    "would write over them. Use another workdir."
                )
            return None
        header = self.read_header()
        if not _is_of(header, experiment):
            raise InputError(
                f"{self.path} holds a {header['experiment']} run. Use another workdir."
            )
        config = configuration.resolve_stored(experiment, header["config"])
        settings = Settings(config, header.get("sweep", {}))
        return Stored(settings, str(header.get("input_digest")), header["format_version"])

    @property
    def _of_one_run(self) -> tuple[Path, ...]:
        return self.results, self.claims, self.figures, self.report, self.parts

    def check(self, experiment: NamedExperiment, settings: Settings) -> Stored | None:
        """Also refuses any run but this one, or one from which this one can grow."""
        stored = self.stored(experiment)
        if stored and (differences := settings.differences(stored.settings)):
            raise InputError(
                f"{self.path} holds a run with another config: {checks.listing(differences, 12)}. "
                "A run can only gain seeds, splits and swept values. Use another workdir."
            )
        return stored

    def check_inputs(self, experiment: NamedExperiment, stored: Stored, digest: str) -> None:
        """`digest` is that of the plan for the stored settings."""
        built_in = experiment.source is None
        if not migrations.same_inputs(stored.digest, digest, built_in):
            what = "input files have" if built_in else "plan's code or data have"
            raise InputError(
                f"The {what} changed since the run in {self.path} began. Use another workdir."
            )

    def has_finished(self, experiment: NamedExperiment, settings: Settings) -> bool:
        """Whether it has results for just these settings. They may be damaged."""
        stored = self.check(experiment, settings)
        return stored is not None and stored.settings == settings and self.results.exists()

    def make(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path, os.W_OK | os.X_OK):
                raise PermissionError(0, "Permission denied")
        except OSError as error:
            raise self._unwritable(error) from None

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Waits for this process's turn to write anything but parts."""
        self.make()
        with atomic.turn(self.path):
            atomic.remove_unfinished(self.path)
            atomic.remove_unfinished(self.figures)
            yield

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder and keeps other whole runs out. The lock ends with the process."""
        self.make()
        try:
            lock = atomic.folder_lock(self.path, 0, "workdir")
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.path}. Wait for it, or use another workdir."
            ) from None
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            yield
        finally:
            lock.release()

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(f"Cannot write to {self.path}: {error.strerror}. Use another workdir.")

    @contextlib.contextmanager
    def held_for_run(self, hosts: Hosts) -> Iterator[None]:
        """Holds the folder for this run. The first process locks it, and the others join it."""
        mark = self.path / f".run-{hosts.from_first(lambda: secrets.randbits(31))}"

        def begin() -> None:
            held.enter_context(self.locked())
            for stale in self.path.glob(".run-*"):
                stale.unlink()
            if hosts.count > 1:
                mark.touch()
                held.callback(mark.unlink, missing_ok=True)

        def join() -> None:
            if not mark.exists():
                raise InputError(
                    f"{self.path} is not the first process's folder. Every process needs the same "
                    "workdir, on a file system that they share."
                )

        with contextlib.ExitStack() as held:
            hosts.from_first(begin)
            hosts.together(lambda: None if hosts.first else once_visible(join))
            yield

    def begin(self, experiment: NamedExperiment, settings: Settings, digest: str) -> None:
        """Writes `config.json`, unless there is one. A growing run's changes only at its end."""
        with self.writing():
            stored = self.check(experiment, settings)
            if stored is None:
                atomic.write_json(self.config, _new_header(experiment) | _about(settings, digest))
            elif stored.settings == settings:
                self.check_inputs(experiment, stored, digest)

    def copy_run_to(self, other: "RunFolder") -> None:
        """Copies the run into a folder that does not exist yet, whole or not at all."""
        unfinished = other.path.with_name(f".{other.path.name}.copy")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        for path in (self.config, *self._of_one_run):
            if path.is_dir():
                shutil.copytree(path, unfinished / path.name, ignore=shutil.ignore_patterns(".*"))
            elif path.exists():
                shutil.copy2(path, unfinished)
        unfinished.rename(other.path)

    def write_results(
        self, data: xr.Dataset, settings: Settings, digest: str, cells: Sequence[str] = ()
    ) -> None:
        """Stores the results of these settings, in place of those of any that they grew from.

        `cells` names the folders of a grid's cells.
        """
        header = self.read_header()
        data = _without_slashes(data)
        numbers = (name for name, x in data.items() if x.dtype.kind in "fiub" and x.size > 1)
        checksums = {name: {"fletcher32": True} for name in numbers}
        new = header | _about(settings, digest) | ({"cells": list(cells)} if cells else {})
        with atomic.replacing(self.results) as temporary:
            # Through a Python file, so that a full disk is an ordinary OSError.
            with temporary.open("w+b") as file:
                data.to_netcdf(file, engine="h5netcdf", encoding=checksums)
            # Whenever it is killed, no results or claims lie beside another config.
            for stale in (self.report, self.claims, self.results):
                stale.unlink(missing_ok=True)
            atomic.write_json(self.config, new)

    def require_results(self, data: xr.Dataset) -> None:
        """Refuses results other than those that are stored."""
        stored = self.read_results().variables
        if stored.keys() != data.variables.keys() or not all(
            reuse.alike(x.values, data[name].values) for name, x in stored.items()
        ):
            raise reuse.refusal(self.path)

    def has_results(self) -> bool:
        """Whether they are there and whole."""
        try:
            self.read_results()
        except InputError:
            return False
        return True

    def read_results(self) -> xr.Dataset:
        """Raises `InputError` if they are absent or damaged."""
        try:
            with self.results.open("rb") as file:
                with h5py.File(file) as raw:  # h5netcdf cannot clean up after a damaged root.
                    dict(raw.attrs)
                data = xr.load_dataset(file, engine="h5netcdf")
            return _with_slashes(data)
        except (OSError, ValueError, KeyError, RuntimeError, TypeError) as error:
            state = "is damaged" if self.results.exists() else "is not there yet"
            raise InputError(
                f"{self.results} {state}. Repeat the command that began this run to finish it."
            ) from error

    def write_claims(self, claims: list[Claim]) -> None:
        atomic.write_json(self.claims, [claim.to_dict() for claim in claims])

    def read_claims(self) -> list[Claim] | None:
        """The stored claims; None if they are absent or damaged, since they can be measured
        again."""
        try:
            return [Claim.from_dict(entry) for entry in json.loads(self.claims.read_bytes())]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
