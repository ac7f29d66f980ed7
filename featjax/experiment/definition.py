"""What an experiment is, and finding one: a built-in by its name, or a user's in its file."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from featjax.base import checks, code
from featjax.files.opened import OpenedFiles

if TYPE_CHECKING:  # These are slow to import, and `featjax list` does without them.
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure
    from ml_collections import ConfigDict

    from featjax.experiment.claims import Claim
    from featjax.experiment.plans import Plan
    from featjax.sweeps.engine import Job


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A question: config → plan → Dataset → claims and figures.

    `featjax run FILE.py` runs the one that the file defines. Claims, figures and tables depend on
    the stored results alone, so that they can be made again.

    Attributes:
      plan: `plan(config)` checks the config and returns a `job`, or a `Plan`. It does no long
        work. If the run was given a `cache_dir`, the config has that too.
      claims: `claims(data)`, each from `featjax.claim`.
      figures: `figures(data)`, by name.
      get_config: `get_config(preset)` gives the settings, for "smoke", "quick" or "paper".
      captions: of the figures, by name.
      tables: `tables(data)`, by heading.
      name, description: for the page; by default the file's name and docstring.
    """

    plan: Callable[[ConfigDict], Plan | Job]
    claims: Callable[[xr.Dataset], Sequence[Claim]] | None = None
    figures: Callable[[xr.Dataset], Mapping[str, Figure]] | None = None
    get_config: Callable[[str], ConfigDict] | None = None
    captions: Mapping[str, str] | None = None
    tables: Callable[[xr.Dataset], Mapping[str, pd.DataFrame]] | None = None
    name: str = ""
    description: str = ""

    def __post_init__(self) -> None:
        checks.instance("plan", self.plan, Callable, "a function")
        for name in ("claims", "figures", "get_config", "tables"):
            checks.instance(name, getattr(self, name), Callable | None, "a function")
        checks.instance("captions", self.captions, Mapping | None, "a dict")
        checks.instance("name", self.name, str, "text")
        checks.instance("description", self.description, str, "text")


@dataclasses.dataclass(frozen=True)
class NamedExperiment(Experiment):
    """An experiment that has been found, with its name and where it came from.

    Attributes:
      source: a user's file; "" if it was given as an object, and None for a built-in.
      code: the `fingerprint` of the file that defines a user's, if there is one.
      opened: the files that have been opened for a user's.
    """

    source: str | None = None
    code: str = ""
    opened: OpenedFiles = dataclasses.field(default_factory=OpenedFiles)


ExperimentOrName = str | os.PathLike[str] | Experiment


def config_files() -> dict[str, Path]:
    """Each built-in's config file: inside the installed package, or else in the checkout."""
    package = Path(__file__).parent.parent
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("[a-z]*.py"))}


def description(name: str) -> str:
    """What a built-in does and reproduces: its config file's docstring."""
    return ast.get_docstring(ast.parse(config_files()[name].read_bytes())) or ""


def built_in(experiment: ExperimentOrName) -> str | None:
    """A built-in experiment's name; None for a user's experiment."""
    if isinstance(experiment, Experiment):
        return experiment.name if getattr(experiment, "source", "") is None else None
    if str(experiment).endswith(".py"):
        return None
    try:
        return checks.choice("experiment", experiment, config_files())
    except checks.InputError as error:
        raise checks.InputError(f"{error} Name your own as FILE.py.") from None


def find(experiment: ExperimentOrName) -> NamedExperiment:
    if isinstance(experiment, NamedExperiment):
        return experiment
    if name := built_in(experiment):
        chosen = code.load(f"featjax.studies.{name}", "experiment").experiment
        return NamedExperiment(**vars(chosen) | {"name": name, "description": description(name)})
    opened = OpenedFiles()
    if isinstance(experiment, Experiment):
        plan = getattr(experiment.plan, "func", experiment.plan)
        chosen = experiment
        module = inspect.getmodule(plan)
        source = ""
    else:
        with opened.watching():
            module = code.load(Path(experiment), "experiment")
        defined = {id(x): x for x in vars(module).values() if isinstance(x, Experiment)}
        if len(defined) != 1 and not isinstance(vars(module).get("experiment"), Experiment):
            raise checks.InputError(f"{experiment} must define experiment = featjax.Experiment(…).")
        chosen = next(iter(defined.values())) if len(defined) == 1 else module.experiment
        source = str(module.__file__)
    file = getattr(module, "__file__", None)
    usual = {"name": Path(file or "experiment").stem, "description": file and module.__doc__}
    named = {key: getattr(chosen, key) or value or "" for key, value in usual.items()}
    digest = code.fingerprint(Path(file)) if file and Path(file).is_file() else ""
    return NamedExperiment(**vars(chosen) | named, source=source, code=digest, opened=opened)
