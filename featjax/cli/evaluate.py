"""`featjax evaluate`."""

import dataclasses
import itertools
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from featjax import analysis
from featjax.analysis.subjects import rdms_of
from featjax.base.checks import InputError
from featjax.cli import inputs, output
from featjax.files import sources
from featjax.files.alignment import aligned
from featjax.files.labelled import Labelled

_COLUMNS = ("mean_score", "low", "high", "p_zero", "p_ceiling", "ceiling_lower", "ceiling_upper")
_MOST_ROWS, _MOST_PANELS = 60, 12


def main(options: Namespace) -> None:
    given = [*options.models, *options.data]
    chosen = inputs.options_of(options, given)
    files = [
        (file, own, i < len(options.models))
        for i, own in enumerate(chosen)
        for file in sources.expanded(given[i])
    ]
    paths = [file for file, _, _ in files]
    stem = Path(options.out) if Path(options.out).suffix else Path(options.out, "evaluation.csv")
    out = output.destination("--out", str(stem), output.TABLES, paths) or stem
    pairs, whole = out.with_stem(f"{out.stem}_pairs"), out.with_suffix(".nc")
    output.destination("--out", str(pairs), output.TABLES, paths)
    plot = (
        output.destination(
            "--plot", options.plot or str(out.with_suffix(".png")), output.PLOTS, paths
        )
        or out
    )

    def read(are_models: bool) -> list[Labelled]:
        axes = options.model_axes if are_models else options.data_axes
        kind = {} if are_models or not options.data_kind else {"kind": options.data_kind}
        own = [(file, how | kind) for file, how, is_model in files if is_model == are_models]
        found = [
            _with_axes(file, inputs.read(file, how, whole=True), axes, are_models, options.metric)
            for file, how in own
        ]
        return inputs.distinctly_named([file for file, _ in own], found)

    models, data = read(True), read(False)
    everything = aligned([*data, *models], options.shared, inputs.say)
    if not all(each.stimuli for each in everything):  # They are in one order now.
        everything = [dataclasses.replace(each, stimuli=None) for each in everything]
    keys = "metric", "resample", "resamples", "correction", "subjects", "seed"
    table = analysis.evaluate(
        everything[len(data) :],
        everything[: len(data)],
        options.method,
        **{key: getattr(options, key) for key in keys},
    )

    scores, tests = _rows(table[list(_COLUMNS)]), _pairs(table)
    _show(table, scores, tests)
    output.write_table(out, scores)
    if len(tests) > 1:
        output.write_table(pairs, tests)
    output.write_dataset(whole, table)
    output.write_plot(plot, lambda: _figure(table))
    print(f"\nWrote {', '.join(map(str, [out, *[pairs] * (len(tests) > 1), whole, plot]))}")


def _with_axes(
    file: str, found: list[Labelled], names: list[str] | None, are_models: bool, metric: str
) -> list[Labelled]:
    """Without `names`, each RDM of a stack is a model or a subject, unless its axis is time."""
    if names and len(found) > 1:  # Its variables lie along the first axis.
        found = aligned(found, say=inputs.say)
        stack = np.stack([rdms_of(each, metric) for each in found])
        axes = {"": [each.name for each in found], **found[0].axes}
        found = [Labelled(sources.opened(file)[0].stem, "distances", stack, found[0].stimuli, axes)]
    if not names:
        if not are_models and any(len(each.axes) > 1 and "time" not in each.axes for each in found):
            raise InputError(f"{file} has several axes. Name them, as in --data_axes=subject,time.")
        return [
            x
            for each in found
            for x in ([each] if "time" in each.axes else inputs.unstacked([each]))
        ]
    (each,) = found
    if each.axes and len(names) != len(each.axes):
        raise InputError(f"{file} has {len(each.axes)} axes of RDMs, but {len(names)} are named.")
    return [dataclasses.replace(each, axes=dict(zip(names, each.axes.values(), strict=False)))]


def _rows(table: xr.Dataset) -> list[list[Any]]:
    dims = list(table[next(iter(table))].dims)
    frame = table.to_dataframe(dims).reset_index()[[*dims, *table]]
    return [
        list(frame),
        *map(list, frame[frame[next(iter(table))].notna()].itertuples(index=False)),
    ]


def _pairs(table: xr.Dataset) -> list[list[Any]]:
    if "difference" not in table:
        return []
    first = xr.DataArray(~np.tri(table.sizes["model"], dtype=bool), dims=("model", "other_model"))
    return _rows(table[["difference", "p_uncorrected", "p_difference"]].where(first))


def _show(table: xr.Dataset, scores: list[list[Any]], tests: list[list[Any]]) -> None:
    about, count = table.attrs, table.sizes["subject"]
    scans = f", each the mean of {about['scans']:g} RDMs" * (about["scans"] > 1)
    people = f"{count} subject{'s' * (count > 1)}{scans}"
    over = about["resample"].replace("both", "subjects and stimuli")
    print(f"{about['method']}, {about['stimuli']:,} stimuli, {people}")
    print(f"95% intervals and tests are over {over}.")
    if not table.ceiling_lower.ndim:
        bounds = f"{table.ceiling_lower.item():.4f} to {table.ceiling_upper.item():.4f}"
        print(f"Noise ceiling: {bounds if count > 1 else 'none, with one subject'}")
        scores = [row[:-2] for row in scores]
    significant = [row for row in tests[1:] if row[-1] < 0.05]
    for rows in scores, [*tests[:1], *significant]:
        if rows is not scores and tests:
            print(
                f"\n{len(significant)} of {len(tests) - 1} pairs differ at p < 0.05 "
                f"(correction: {about['correction']}).",
                end="\n" * (not significant),
            )
        if len(rows) > 1:
            print()
            shown = [
                [
                    f"{x:.2g}" if str(name).startswith("p_") and row is not rows[0] else x
                    for name, x in zip(rows[0], row, strict=True)
                ]
                for row in rows[: _MOST_ROWS + 1]
            ]
            output.show(shown, names=1 + (rows is not scores))
        if len(rows) > _MOST_ROWS + 1:
            print(f"… and {len(rows) - _MOST_ROWS - 1:,} more rows, in the file.")


def _figure(table: xr.Dataset) -> Any:
    """Lines run along time, or else the first axis. Any others get a panel each."""
    from featjax.plots import comparison, style  # Slow to import.

    dims = sorted(
        map(str, table.mean_score.dims[1:]), key=lambda dim: (dim != "time", dim == "region")
    )
    dims = dims[1:] if dims[:1] != ["region"] else dims
    cells = list(itertools.product(*(range(table.sizes[dim]) for dim in dims)))
    if not dims:
        return comparison(table).figure
    if len(cells) > _MOST_PANELS:
        inputs.say(f"The figure shows the first {_MOST_PANELS} of {len(cells)} panels.")
    figure, axes = style.panels(min(len(cells), _MOST_PANELS), 1, (6, 3))
    for ax, cell in zip(axes.flat, cells, strict=False):
        own = table.isel(dict(zip(dims, cell, strict=True)))
        comparison(own, ax=ax).set_title(
            style.literal(", ".join(f"{x} {own[x].item()}" for x in dims), 60)
        )
    return figure
