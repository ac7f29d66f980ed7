"""`featjax evaluate`."""

import itertools
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from featjax import analysis
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.cli import inputs, output
from featjax.files import probe_folders, representations, sources
from featjax.files.outputs import Outputs, is_written
from featjax.files.rows import is_number
from featjax.labelled.names import TIME, ends
from featjax.labelled.values import Labelled

_COLUMNS = [
    *(
        "mean_score",
        "low",
        "high",
        "p_zero",
        "p_ceiling",
        "p_zero_corrected",
        "p_ceiling_corrected",
    ),
    *("ceiling_lower", "ceiling_upper", "p_chance", "p_chance_corrected"),
    *("over_untrained", "p_untrained", "p_untrained_corrected"),
    *("unique_variance", "shared_variance", "total_variance", "p_unique", "p_unique_corrected"),
]
_SHARED = "correction subjects shared seed standardize data_axes model_axes"
_MOST_ROWS = 60
# A file or folder as it was named, with its reading options.
Source = tuple[str, Json]
# A file or a folder, and the arrays that it holds.
Read = tuple[str, list[Labelled]]
Entries = dict[str, Any]


def main(options: Namespace) -> None:
    passed = "method", "metric", "resample", "resamples", "partition", "reweight"
    run(options, "evaluation", options.data_kind, **{x: getattr(options, x) for x in passed})


def run(options: Namespace, stem: str, data_kind: str | None, **passed: Any) -> None:
    """Runs the command. `stem` names the files that are written."""
    lists = options.models, options.data, getattr(options, "controls", None) or []
    given = list(itertools.chain(*lists))
    left = zip(given, inputs.options_of(options, given), strict=True)
    of_models, of_data, of_controls = ([next(left) for _ in texts] for texts in lists)
    files = [x for source in given if not _is_probe(source) for x in sources.expand(source)]
    checks.distinct("--data", [str(Path(file).resolve()) for file, _ in _files(of_data)])
    if not Path(options.out).suffix:
        options.out = str(Path(options.out, f"{stem}.csv"))
    paths = output.destinations(options, files, out=output.TABLES, plot=output.PLOTS)
    out = paths["--out"]
    pairs = out.with_stem(f"{out.stem}_pairs")
    whole = out.with_suffix(".nc")
    figure = out.with_suffix(".png")
    command = options.command
    times = _times(options.times)
    beside = [pairs, whole]
    if "--plot" not in paths or is_written(figure, command):
        beside.append(figure)
    output.refuse_inputs("--out", beside, files)
    outputs = Outputs(command, paths, tuple(beside))
    plot = paths.get("--plot", figure)

    # One state's layers stay models, so that every two of them are compared.
    alone = len(of_models) == 1 and probe_folders.is_state(Path(of_models[0][0]).expanduser())
    alone &= not (options.model_axes or passed.get("reweight"))
    models = _flat(_each_file(of_models)) if alone else _models(of_models, bool(options.model_axes))
    kind = {"kind": data_kind} if data_kind else {}
    data = _data(
        [(source, file_options | kind) for source, file_options in of_data], options.data_axes
    )
    passed |= {key: getattr(options, key) for key in _SHARED.split()}
    if of_controls:
        passed["controls"] = _flat(_each_file(of_controls))
    table = _with_times(analysis.evaluate(models, data, **passed), times, options.time_unit)

    scores = _rows(table[[x for x in _COLUMNS if x in table]])
    tests = _pairs(table)
    _show(table, scores, tests)
    contents = {out: output.table_file(out, scores)}
    if len(tests):
        contents[pairs] = output.table_file(pairs, tests)
    contents[whole] = output.dataset_file(table)
    contents[plot] = output.plot_file(plot, lambda: _figure(table, alone))
    outputs.write(contents)
    print(f"\nWrote {', '.join(map(str, contents))}")


def _is_probe(source: str) -> bool:
    return probe_folders.is_probe(Path(source).expanduser())


def _files(given: list[Source]) -> list[Source]:
    return [(file, options) for source, options in given for file in sources.expand(source)]


def _by_name(read: list[Read]) -> Entries:
    """What each source holds, under its name; or under its path, if two have one name."""
    stems = [
        arrays[0].name if len({x.name for x in arrays}) == 1 else Path(sources.file_of(source)).stem
        for source, arrays in read
    ]
    names = stems if len(set(stems)) == len(stems) else [source for source, _ in read]
    return dict(zip(names, (arrays for _, arrays in read), strict=True))


def _each_file(given: list[Source]) -> list[Read]:
    return [(file, inputs.read(file, options)) for file, options in _files(given)]


def _folder(source: str, options: Json) -> tuple[Read, list[Read]]:
    """What a folder holds, as a whole and by file. Its axes say which of those is meant."""
    by_file = inputs.read_by_file(source, options)
    return (source, list(itertools.chain(*by_file.values()))), list(by_file.items())


def _data(given: list[Source], axes: list[str] | None) -> Entries:
    """Several folders are one axis, and their files the next, if `axes` names both."""
    if not (len(given) > 1 and axes and all(Path(x).expanduser().is_dir() for x, _ in given)):
        return _by_name(_each_file(given))
    folders, files = zip(*itertools.starmap(_folder, given), strict=True)
    _, first_arrays = folders[0]
    has_both = len(axes) == len(first_arrays[0].axes) + 2
    return _by_name(list(folders if has_both else itertools.chain(*files)))


def _flat(read: list[Read]) -> list[Labelled]:
    """A model for each array or RDM. A stack is split, though not along time."""

    def split(array: Labelled) -> list[Labelled]:
        return [array] if "time" in array.axes else inputs.unstack_all([array])

    by_file = [list(itertools.chain(*map(split, arrays))) for _, arrays in read]
    return inputs.with_distinct_names([file for file, _ in read], by_file)


def _models(given: list[Source], have_axes: bool) -> Entries:
    """A probe is one model. So is any other folder or file, if models `have_axes`."""
    whole = list[Read]()
    rest = list[Read]()
    for source, options in given:
        path = Path(source).expanduser()
        if probe_folders.is_state(path):
            whole.append((source, representations.read_probe(path.parent, [path.name])))
        elif _is_probe(source):
            whole.append((source, inputs.read(source, options)))
        elif have_axes and path.is_dir():
            (_, layers), files = _folder(source, options)
            if layers[0].axes:
                rest += files
            else:
                whole.append((source, layers))
        else:
            rest += _each_file([(source, options)])
    if have_axes:
        return _by_name(whole + rest)
    models = _by_name(whole)
    others = _flat(rest)
    checks.distinct("The names of models", [*models, *(x.name for x in others)])
    return models | {x.name: x for x in others}


def _times(text: str | None) -> tuple[bool, list[float]] | None:
    """Whether they are only the first and the last, and their values."""
    if text is None:
        return None
    words = text.split(":" if (spanned := ":" in text) else ",")
    values = [float(x) for x in words if is_number(x) and x.isascii() and not x.isalpha()]
    if len(values) != (2 if spanned else len(words)) or (np.diff(values) <= 0).any():
        raise InputError(f"--times takes FIRST:LAST or a list, in rising order, not {text!r}.")
    return spanned, values


def _with_times(
    table: xr.Dataset, times: tuple[bool, list[float]] | None, unit: str | None
) -> xr.Dataset:
    dim = next((x for x in table.dims if TIME.fullmatch(str(x))), None)
    if dim is None and (times or unit):
        raise InputError("There is no axis of time. Name it, as in --data_axes=subject,time.")
    if times:
        spanned, given = times
        values = np.linspace(given[0], given[1], table.sizes[dim]) if spanned else given
        if len(values) != table.sizes[dim]:
            raise InputError(f"--times has {len(values)} times, and the data {table.sizes[dim]}.")
        table = table.assign_coords({dim: np.round(values, 9)})
    return table.assign_attrs(time_unit=unit) if unit else table


def _rows(table: xr.Dataset) -> pd.DataFrame:
    """A row for each cell in which the first variable has a value."""
    first = next(iter(table))
    dims = list(table[first].dims)
    names = [
        *dims,
        *(["depth"] if "depth" in table.coords and first == "mean_score" else []),
        *table,
    ]
    return table.to_dataframe(dims).reset_index()[names].dropna(subset=first)


def _pairs(table: xr.Dataset) -> pd.DataFrame:
    if "difference" not in table:
        return pd.DataFrame()
    first = xr.DataArray(~np.tri(table.sizes["model"], dtype=bool), dims=("model", "other_model"))
    return _rows(table[["difference", "p_uncorrected", "p_difference"]].where(first))


def _show(table: xr.Dataset, scores: pd.DataFrame, tests: pd.DataFrame) -> None:
    about = table.attrs
    count = table.sizes["subject"]
    scans = f", each the mean of {about['scans']:g} RDMs" if about["scans"] > 1 else ""
    people = f"{count} subject{'s' * (count > 1)}{scans}"
    over = about["resample"].replace("both", "subjects and stimuli")
    print(f"{about['method']}, {about['stimuli']:,} stimuli, {people}")
    print(output.printable(f"Subjects: {ends(list(map(str, table.subject.values)))}"))
    tested = table.low.notnull().any()
    print(f"95% intervals and tests are over {over}." if tested else "That is too few for tests.")
    if "controls" in about:
        print(output.printable(f"Scores and ceilings are partial, given {about['controls']}."))
    if "p_chance" in table:
        print("A cosine is above 0 even for unrelated RDMs. p_chance allows for that.")
    if about["method"] == "encoding":
        print(f"A score is the mean held-out correlation over responses, on {about['units']}.")
    elif not table.ceiling_lower.ndim:
        bounds = f"{table.ceiling_lower.item():.4f} to {table.ceiling_upper.item():.4f}"
        if table.ceiling_lower.isnull():
            cause = "as the subjects agree too little" if count > 1 else "with one subject"
            bounds = f"none, {cause}"
        print(f"Noise ceiling: {bounds}")
        scores = scores.drop(columns=["ceiling_lower", "ceiling_upper"])
    scores = scores.dropna(axis="columns", how="all")
    if len(scores.columns) > 12:  # The file has the uncorrected tests too.
        scores = scores.drop(columns=[x for x in scores if f"{x}_corrected" in scores])
    _show_rows(scores, names=1)
    if "p_difference" in tests and tests.empty:
        print("\nThe models share no layer at which to compare them. Try --reweight=layer.")
    elif "p_difference" in tests:
        significant = tests[tests.p_difference < 0.05]
        print(
            f"\n{len(significant)} of {len(tests)} pairs differ at p < 0.05 "
            f"(correction over all of them: {about['correction']})."
        )
        _show_rows(significant, names=2)


def _show_rows(rows: pd.DataFrame, names: int) -> None:
    if len(rows):
        p_values = {name: x.map("{:.2g}".format) for name, x in rows.filter(regex="^p_").items()}
        print()
        output.show(rows.assign(**p_values).head(_MOST_ROWS), names)
    if len(rows) > _MOST_ROWS:
        print(f"… and {len(rows) - _MOST_ROWS:,} more rows, in the file.")


def _figure(table: xr.Dataset, models_are_layers: bool) -> Any:
    from featjax.plots import comparison_panels  # Slow to import.

    if models_are_layers:
        table = table.drop_dims("other_model", errors="ignore").rename(model="layer")
        by_layer = table[[name for name in table if "layer" in table[name].dims]]
        table = table.assign(by_layer.expand_dims(model=["layers"]))
    return comparison_panels(table)
