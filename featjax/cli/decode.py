"""`featjax decode`: cross-validation around `analysis.decode`."""

import collections
import itertools
import sys
from argparse import Namespace
from typing import Any

import numpy as np
from tqdm import tqdm

from featjax import analysis
from featjax.analysis.folds import FEWEST, folds_of
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.cli import inputs, output
from featjax.files.alignment import aligned, by_name
from featjax.files.cells import Layout
from featjax.files.labels import read_labels

_HEADER = ("activations", "labels", "classes", "held_out", "validation", "chance", "majority")


def main(options: Namespace) -> None:
    files = [options.activations, options.labels]
    out = output.destination("--out", options.out, output.TABLES, files)
    plot = output.destination("--plot", options.plot, output.PLOTS, files)
    count = checks.integer("--folds", options.folds, minimum=FEWEST)
    settings: dict[str, Any] = {
        "epochs": checks.integer("--epochs", options.epochs),
        "hidden": checks.integer("--hidden", options.hidden, minimum=0),
        "seed": checks.integer("--seed", options.seed, minimum=0),
        "scale": "units" if options.standardize else not options.raw,
    }
    own, of_labels = inputs.options_of(options, files)
    layers = aligned(inputs.read(options.activations, own), options.shared, inputs.say)
    if any(each.is_rdm for each in layers):
        raise InputError(f"{options.activations} holds RDMs, but decoding needs activations.")
    layout = Layout(**{key: x for key, x in of_labels.items() if key not in ("kind", "axis")})
    sets, groups, rows, summary, _ = read_labels(
        options.labels,
        len(layers[0].values),
        layers[0].stimuli,
        options.groups,
        layout,
        options.shared,
    )
    inputs.say(f"{options.labels}: {summary}")
    if names := layers[0].stimuli:  # So that the folds do not depend on the order of the rows.
        order = by_name([names[row] for row in rows])
        sets = {name: [labels[i] for i in order] for name, labels in sets.items()}
        groups, rows = groups and [groups[i] for i in order], [rows[i] for i in order]
    layers, stimuli = [layer.taken(rows) for layer in layers], len(rows)
    folds = {
        name: folds_of(name, labels, groups, count, options.seed) for name, labels in sets.items()
    }

    table: list[Any] = [_HEADER]
    total = len(layers) * sum(map(len, folds.values()))
    with tqdm(total=total, unit=" folds", leave=False, disable=None, file=sys.stderr) as bar:
        for layer, (name, labels) in itertools.product(layers, sets.items()):
            y, results = np.array(labels), []
            for parts in folds[name]:
                arguments = (each[part] for part in parts for each in (layer.values, y))
                results.append(analysis.decode(*arguments, **settings))
                bar.update()
            held_out = np.dot(
                [r.held_out_accuracy for r in results], [p[2].sum() for p in folds[name]]
            )
            validation, sizes = np.mean([r.accuracy for r in results]), collections.Counter(labels)
            shares = held_out / stimuli, validation, 1 / len(sizes), max(sizes.values()) / stimuli
            table.append([layer.name, name, len(sizes), *map(float, shares)])

    kind = "nonlinear" if options.hidden else "linear"
    title = f"{kind} decoding of {stimuli:,} stimuli in {len(next(iter(folds.values())))} folds"
    scaling = "raw" if options.raw else "standardized" if options.standardize else "scaled"
    print(f"{title}, from {scaling} activations\n")
    output.show(table, names=2)
    print("\nReport held_out. validation is the best of 36 decoders and all epochs, so it is high.")
    if out:
        output.write_table(out, table)
    if plot:
        output.write_plot(plot, lambda: _figure(table[1:], title))


def _figure(rows: list[Any], title: str) -> Any:
    from featjax.plots import charts, style

    figure, ((axes,),) = style.panels(1, 1, (5.6, min(0.3 * len(rows), 20) + 0.9))
    layers, names, _, held_out, _, chance, majority = zip(*rows, strict=True)
    places = np.arange(len(rows))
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
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6), xlabel="accuracy", title=title)
    charts.legend(figure, keys)
    return figure
