"""A finished run: opening its folder, and writing its claims, figures and page."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from featjax import migrations
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.experiment import across, configuration, page, stacking
from featjax.experiment.claims import Claim, table
from featjax.experiment.definition import (
    Experiment,
    ExperimentOrName,
    NamedExperiment,
    config_files,
    find,
)
from featjax.experiment.run_folder import RunFolder
from featjax.experiment.settings import Settings, cell_text, labels, value_text
from featjax.files import atomic
from featjax.plots import style

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A finished run, or a grid of them.

    Attributes:
      experiment: its name.
      config: the settings that it ran with.
      data: the contents of `results.nc`. A grid's has a dimension for each swept key.
      claims: the paper's statements, as measured on `data`. A grid has them for each `cell`.
      workdir: its folder.
      source: the user's `Experiment`; or, if that was not given to `load`, the path of its file,
        which is never run. None for a built-in.
      sweep: the values of each swept key, if it is a grid.
    """

    experiment: str
    config: ConfigDict
    data: xr.Dataset
    claims: list[Claim]
    workdir: Path
    source: Experiment | str | None = None
    sweep: Mapping[str, list[Any]] = dataclasses.field(default_factory=dict)

    def figures(self) -> dict[str, Figure]:
        """Draws the experiment's figures afresh; for a grid, each claim across its cells."""
        with style.house_style():
            if self.sweep:
                return across.figures(self.claims, self.sweep)
            return _make("figures", self._definition().figures, self._current_data(), Figure)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The experiment's tables by heading, such as a task's hallmarks beside their null.

        A grid's have the rows of all its cells, after a column for each swept key.
        """
        make = self._definition().tables
        if not self.sweep or not make:
            return _make("tables", make, self._current_data(), pd.DataFrame)
        pieces: dict[str, list[pd.DataFrame]] = {}
        for cell, result in self._cells():
            for heading, rows in result.tables().items():
                swept = across.columns([cell] * len(rows), self.sweep, list(rows))
                labelled = pd.concat([swept, rows.reset_index(drop=True)], axis=1)
                pieces.setdefault(heading, []).append(labelled)
        return {heading: pd.concat(x, ignore_index=True) for heading, x in pieces.items()}

    def cell(self, values: Mapping[str, object] | None = None, **more: object) -> "Result":
        """One cell of a grid, as a run of its own: `result.cell(learning_rate=0.1)`.

        Give a value for each swept key, in a dict if the key has a dot.
        """
        checks.instance("values", values, Mapping | None, "a dict")
        given = {**(values or {}), **more}
        if not self.sweep:
            raise InputError("This run swept no setting, so it has no cells.")
        if given.keys() != self.sweep.keys():
            raise InputError(f"Give a value for each of: {', '.join(self.sweep)}.")
        cell = {key: _swept_value(key, given[key], x) for key, x in self.sweep.items()}
        return self._open_cell(cell, self._cell_folders()[list(self._grid.cells()).index(cell)])

    def to_dataframe(self, *variables: str) -> pd.DataFrame:
        """A tidy table, with a column for each swept key.

        It has a row for each claim in each cell. If `variables` of `data` are named, it has a row
        for each of their values instead, and a column for each of their dimensions.
        """
        if not variables:
            return across.dataframe(self.claims, self.sweep)
        names = [checks.choice("variable", x, list(map(str, self.data))) for x in variables]
        dims = {name: self.data[name].dims for name in names}
        if len(set(map(frozenset, dims.values()))) > 1:
            over = (f"{name} is over {', '.join(map(str, x))}" for name, x in dims.items())
            raise InputError(
                f"One table would repeat values, since {'; '.join(over)}. Ask for each by itself."
            )
        data = self.data[names].reset_coords(drop=True)
        if not data.dims:
            return pd.DataFrame({name: [x.item()] for name, x in data.items()})
        return data.to_dataframe(dims[names[0]]).reset_index()

    @property
    def _grid(self) -> Settings:
        return Settings({}, self.sweep)

    def _cell_folders(self) -> list[RunFolder]:
        folder = RunFolder(self.workdir)
        header = folder.read_header()
        if header.get("sweep") != self.sweep or "cells" not in header:
            raise InputError(f"The grid in {self.workdir} has changed. Load it again.")
        return [folder.cell(str(name)) for name in header["cells"]]

    def _cells(self) -> Iterator[tuple[Json, "Result"]]:
        for cell, folder in zip(self._grid.cells(), self._cell_folders(), strict=True):
            yield cell, self._open_cell(cell, folder)

    def _open_cell(self, cell: Json, folder: RunFolder) -> "Result":
        named = find(self.source) if isinstance(self.source, Experiment) else None
        result = open_result(folder, named, stored_claims=True)
        own = configuration.repeats(self.config.to_dict()) | cell
        if any(
            own.get(k, x) != x for k, x in configuration.repeats(result.config.to_dict()).items()
        ):
            raise InputError(
                f"The cell {cell_text(cell)} of {self.workdir} has since grown. Repeat the command "
                "that added seeds or splits, to finish it."
            )
        return result

    def _current_data(self) -> xr.Dataset:
        is_current = self.source is not None or self.sweep
        return self.data if is_current else migrations.results(self.data)

    def _definition(self) -> NamedExperiment:
        if isinstance(self.source, str):
            raise _not_named_error(self.workdir, self.source)
        return find(self.source or self.experiment)

    def _shown_tables(self) -> dict[str, pd.DataFrame]:
        """Looking at a folder never runs a file that it names, and needs none of a grid's cells."""
        with contextlib.suppress(InputError) if self.sweep else contextlib.nullcontext():
            if not isinstance(self.source, str):
                return self.tables()
        return {}

    def __repr__(self) -> str:
        tables = (f"{k}\n{rows.to_string(index=False)}" for k, rows in self._shown_tables().items())
        claims = across.text(self.claims, self._grid.size) if self.sweep else table(self.claims)
        return "\n\n".join([f"{self.experiment} in {self.workdir}", *tables, claims])

    def _repr_html_(self) -> str:
        return page.summary(self.claims, self._shown_tables(), self.sweep)


def _swept_value(key: str, given: object, values: list[Any]) -> Any:
    """It may be given as in the config, or as its label."""
    wanted = [checks.several(given)] + ([] if isinstance(given, list | tuple) else [given])
    for value, label in zip(values, labels(values).tolist(), strict=True):
        if value in wanted or label in wanted:
            return value
    options = checks.listing(map(value_text, values), 12)
    raise InputError(f"{key} was swept over {options}; not {given!r}.")


def _not_named_error(workdir: Path, source: str) -> InputError:
    where = f"came from {source!r}" if source else "was defined in Python"
    return InputError(
        f"The experiment in {workdir} {where}, and featjax runs only code that you name. Give it "
        "as featjax.load(workdir, experiment), or with --experiment=FILE.py."
    )


def _make(
    what: str, make: Callable[[xr.Dataset], object] | None, data: xr.Dataset, kind: type[T]
) -> dict[str, T]:
    made = make(data) if make else {}
    if not isinstance(made, Mapping) or not all(isinstance(x, kind) for x in made.values()):
        raise InputError(f"{what}(data) must return a dict with a {kind.__name__} by name.")
    return {str(name): job_made for name, job_made in made.items()}


def load(workdir: str | os.PathLike[str], experiment: ExperimentOrName | None = None) -> Result:
    """The finished run in `workdir`. A user's `experiment`, or its file, is needed only to draw it
    again. No file that the folder names is ever run."""
    named = None if experiment is None else find(experiment)
    return open_result(RunFolder(workdir), named, stored_claims=True)


def report(workdir: str | os.PathLike[str], experiment: ExperimentOrName | None = None) -> Result:
    """Measures the claims, and draws the figures and the page again, from stored results."""
    folder = RunFolder(workdir)
    header = folder.read_header()
    source = header.get("source")
    if experiment is None and source is not None:
        raise _not_named_error(folder.path, str(source))
    named = None if experiment is None else find(experiment)
    if "sweep" in header:
        for _, cell in open_result(folder, named, stored_claims=True)._cells():
            report(cell.workdir, named)
    with folder.locked(), folder.writing():
        result = open_result(folder, named, stored_claims=False)
        _publish(folder, result)
    return result


def open_result(folder: RunFolder, named: NamedExperiment | None, stored_claims: bool) -> Result:
    """Without `stored_claims`, they are measured again; for a grid, gathered from its cells."""
    header = folder.read_header()
    data = folder.read_results()
    name = header["experiment"]
    config = header["config"]
    source = header.get("source")
    if named and named.name != name:
        raise InputError(f"{folder.path} holds a run of {name}, not of experiment {named.name}.")
    if source is None:
        checks.choice("experiment", name, config_files())
        if config.get("task", {}).get("path") is not None:
            config = configuration.resolve_stored(name, config)
    to_load = None if source is None else named or str(source)
    settings = Settings(config, header.get("sweep", {}))
    result = Result(name, settings.as_config(), data, [], folder.path, to_load, settings.sweep)
    claims: Any = folder.read_claims() if stored_claims else None
    if claims is None and result.sweep:
        cells = result._cells()
        claims = [dataclasses.replace(x, cell=cell) for cell, one in cells for x in one.claims]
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


def stacked(named: NamedExperiment, settings: Settings, cells: Iterable[RunFolder]) -> xr.Dataset:
    """The results of a grid, from those of its cells."""
    datasets = [folder.read_results() for folder in cells]
    if named.source is None:
        datasets = list(map(migrations.results, datasets))
    return stacking.stack(datasets, {key: labels(x) for key, x in settings.sweep.items()})


def _page_and_figures(folder: RunFolder) -> tuple[str, list[Path]]:
    """The page, and the files of the figures on it."""
    html = folder.report.read_text("utf-8", "replace") if folder.report.exists() else ""
    return html, [
        folder.figure(x, kind) for x in page.figure_names(html) for kind in ("png", "pdf")
    ]


def published(folder: RunFolder, named: NamedExperiment) -> Result:
    """The folder's result, with its report up to date. A user's figures may have been edited."""
    result = open_result(folder, named, stored_claims=False)
    if named.source is not None or not _is_published(folder, result.claims):
        _publish(folder, result)
    return result


def _is_published(folder: RunFolder, claims: list[Claim]) -> bool:
    """Whether these claims, the page and every figure on it are there."""
    html, files = _page_and_figures(folder)
    whole = html.endswith("</html>\n") and all(map(Path.exists, files))
    return whole and folder.read_claims() == claims


def withdraw(folder: RunFolder) -> None:
    """Removes the page and its figures."""
    for path in (*_page_and_figures(folder)[1], folder.report):
        path.unlink(missing_ok=True)


def _publish(folder: RunFolder, result: Result) -> None:
    """Writes the page last, so that its presence means that the rest is there."""
    figures = result.figures()
    images = {}
    withdraw(folder)
    folder.write_claims(result.claims)
    for name, figure in figures.items():
        files = style.render(figure)
        for kind, content in files.items():
            atomic.write_bytes(folder.figure(name, kind), content)
        images[name] = files["png"]
    header = folder.read_header()
    defined = result._definition()
    swept = {key: f"swept: {', '.join(map(value_text, x))}" for key, x in result.sweep.items()}
    html = page.render(
        title=result.experiment,
        description=defined.description,
        claims=result.claims,
        results=result.tables(),
        images=images,
        captions=dict.fromkeys(images, across.CAPTION) if swept else defined.captions or {},
        settings={
            "Values used": result.data.attrs,
            "Config": dict(configuration.flatten(header["config"])) | swept,
            "Software and device": {**header.get("versions", {}), **header.get("device", {})},
        },
        sweep=result.sweep,
        cells=header.get("cells", ()),
    )
    atomic.write_bytes(folder.report, html.encode())
