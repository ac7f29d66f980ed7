"""`featjax decode`."""

import dataclasses
import itertools
import sys
from argparse import Namespace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from tqdm import tqdm

from featjax import analysis
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.cli import inputs, output
from featjax.files.label_sets import read_labels
from featjax.files.outputs import Outputs
from featjax.files.rows import Layout
from featjax.labelled.values import ROWS, Labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADER = ("activations", "labels", "classes", "held_out", "validation", "chance", "majority")


def main(options: Namespace) -> None:
    files = [options.activations, options.labels]
    paths = output.destinations(options, files, out=output.TABLES, plot=output.PLOTS)
    outputs = Outputs("decode", paths)
    settings: Json = {
        "folds": checks.integer("--folds", options.folds, minimum=2),
        "epochs": checks.integer("--epochs", options.epochs),
        "hidden": checks.integer("--hidden", options.hidden, minimum=0),
        "seed": checks.integer("--seed", options.seed, minimum=0),
        "scale": False if options.raw else "units",
        "neighbours": options.neighbours,
        "balance": options.balance,
    }
    of_activations, of_labels = inputs.options_of(options, files)
    layers = inputs.unstack_all(inputs.read(options.activations, of_activations))
    if any(array.is_rdm for array in layers):
        raise InputError(f"{options.activations} holds RDMs, but decoding needs activations.")
    problems = _with_labels(layers, options, of_labels)

    rows = []
    for layer, sets, groups in tqdm(
        problems, unit=" layers", leave=False, disable=None, file=sys.stderr
    ):
        decoded = analysis.decode(layer, sets, groups=groups, **settings)
        for name, x in decoded.items():
            shares = x.held_out_accuracy, x.accuracy, x.chance, x.majority
            rows.append([layer.name, name, len(x.classes), *shares])

    table = pd.DataFrame(rows, columns=_HEADER)
    units = " or ".join(dict.fromkeys(x.units for x in decoded.values()))
    title = f"{'nonlinear' if options.hidden else 'linear'} decoding of {units}"
    print(
        f"{title}, cross-validated, from {'raw' if options.raw else 'standardized'} activations\n"
    )
    output.show(table, names=2)
    print("\nReport held_out. validation is the best of all the decoders tried, so it is high.")
    contents = {}
    if out := paths.get("--out"):
        contents[out] = output.table_file(out, table)
    if plot := paths.get("--plot"):
        contents[plot] = output.plot_file(plot, lambda: _figure(table, title))
    outputs.write(contents)


def _with_labels(
    layers: list[Labelled], options: Namespace, of_labels: Json
) -> list[tuple[Labelled, dict[str, list[str]], list[str] | bool | None]]:
    """Each layer's labelled rows, their label sets, and `decode`'s groups."""
    layout = Layout(**{k: x for k, x in of_labels.items() if k in ("names", *inputs.OF_ANY_TABLE)})
    column = None if options.groups == "none" else options.groups
    labelled = []
    for (count, stimuli), alike in itertools.groupby(layers, lambda x: (x.count or 0, x.stimuli)):
        read = read_labels(options.labels, count, stimuli, column, layout, options.shared)
        inputs.say(f"{options.labels}: {read.summary}")
        for layer in (array.taken(read.rows) for array in alike):
            described = {k: x for k, x in layer.row_descriptors.items() if k not in read.sets}
            layer = dataclasses.replace(layer, descriptors={ROWS: described | read.descriptors})
            labelled.append((layer, read.sets, False if options.groups == "none" else read.groups))
    return labelled


def _figure(table: pd.DataFrame, title: str) -> "Figure":
    from featjax.plots import charts, style

    figure, ((axes,),) = style.panels(1, 1, (5.6, min(0.3 * len(table), 20) + 0.9))
    layers, names, _, held_out, _, chance, majority = (table[name] for name in _HEADER)
    places = np.arange(len(table))
    keys = [
        axes.barh(places, held_out, 0.7, label="held-out accuracy"),
        axes.vlines(
            majority, places - 0.45, places + 0.45, color=style.COLOURS[1], lw=3, label="majority"
        ),
        axes.vlines(chance, places - 0.45, places + 0.45, color="k", lw=1, label="chance"),
    ]
    labels = [
        f"{style.literal(b)} from {style.literal(a)}" for a, b in zip(layers, names, strict=True)
    ]
    axes.set_yticks(places, labels)
    axes.set(xlim=(0, 1), ylim=(len(table) - 0.4, -0.6), xlabel="accuracy", title=title)
    charts.legend(figure, keys)
    return figure
