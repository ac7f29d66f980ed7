"""`featjax compare`."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from featjax import analysis
from featjax.analysis import moments, patterns, similarity
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.cli import inputs, output
from featjax.files import rsatoolbox
from featjax.files.outputs import Outputs
from featjax.labelled.matching import align
from featjax.labelled.values import Labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def main(options: Namespace) -> None:
    metric = options.metric
    method = options.method
    similarity.checked_metric(metric, method, options.constant)
    if options.bootstrap is not None:
        checks.integer("--bootstrap", options.bootstrap, minimum=2)
    endings = {"out": output.TABLES, "plot": output.PLOTS, "save_rdms": rsatoolbox.ENDINGS}
    paths = output.destinations(options, options.files, **endings)
    outputs = Outputs("compare", paths)
    saved = options.save_rdms

    file_options = inputs.options_of(options, options.files)
    files = [
        inputs.unstack_all(inputs.read(*source))
        for source in zip(options.files, file_options, strict=True)
    ]
    everything = align(inputs.with_distinct_names(options.files, files), options.shared)
    everything = list(map(patterns.standardized, everything)) if options.standardize else everything
    if len(everything) < 2 and not saved:
        raise InputError(f"{options.files[0]} holds one representation. Give another to compare.")
    _check_patterns(everything, options)
    stimuli = next((array.stimuli for array in everything if array.stimuli), None)

    def as_rdm(array: Labelled) -> np.ndarray:
        return similarity.distances(array, (), metric, options.constant)

    # They are in one order now. One list of names for all leaves the measures nothing to match.
    any_rdm = any(array.is_rdm for array in everything)
    names = stimuli if all(array.stimuli for array in everything) else None
    values = {
        x.name: Labelled(x.name, "distances", as_rdm(x), names)
        if any_rdm
        else Labelled(x.name, x.kind, x.values, names)
        for x in everything
    }
    how = {"metric": metric, "method": method, "constant": options.constant}
    matrix = analysis.pairwise(values, **how)
    if len(files) == 2:
        matrix = matrix[: len(files[0]), len(files[0]) :]
    rows = matrix.a.values.tolist()
    columns = matrix.b.values.tolist()
    pairs = itertools.product(rows, columns) if len(files) == 2 else itertools.combinations(rows, 2)

    scores = []
    for a, b in pairs:
        cells = [matrix.loc[a, b].item()]
        if options.bootstrap:
            sampling = {"resamples": options.bootstrap, "seed": options.seed}
            cells = list(analysis.bootstrap_stimuli(values[a], values[b], **how, **sampling))
        scores.append([a, b, *cells])
    table = pd.DataFrame(
        scores, columns=["a", "b", method, *(["low", "high"] if options.bootstrap else [])]
    )

    given = all(array.is_rdm for array in everything)
    title = (
        method
        if method in moments.CKA_METHODS
        else f"{method} between {'' if given else metric + ' '}RDMs"
    )
    print(f"{title}, over {everything[0].count:,} stimuli\n")
    if options.bootstrap:
        output.show(table, names=2)
    else:
        output.show(
            pd.DataFrame(matrix.values, rows, columns).reset_index(names="", allow_duplicates=True),
            names=1,
        )
    contents = {}
    if out := paths.get("--out"):
        contents[out] = output.table_file(out, table)
    if plot := paths.get("--plot"):
        contents[plot] = output.plot_file(
            plot, lambda: _figure(matrix.values, rows, columns, title)
        )
    if saved:
        rdms = {name: as_rdm(matrix) for name, matrix in values.items()}
        measure = "unknown" if any_rdm else metric
        contents[paths["--save_rdms"]] = rsatoolbox.rdms_file(rdms, stimuli, measure)
    outputs.write(contents)


def _check_patterns(everything: Sequence[Labelled], options: Namespace) -> None:
    """Refuses what `analysis` would, but in the command's words and with the stimuli's names."""
    angular = options.metric in moments.ANGULAR and options.method in moments.RDM_METHODS
    for array in everything:
        if array.is_rdm or not angular:
            continue
        if array.values.shape[1] == 1 and options.metric == "correlation":
            raise InputError(
                f"{array.name} has a single unit, and so no correlation distance. If it is a "
                "condensed RDM, use --kind=distances; otherwise use --metric=euclidean."
            )
        rows = np.flatnonzero(patterns.is_constant(array.values, options.metric))
        names = [repr(array.stimuli[i]) if array.stimuli else i + 1 for i in rows]
        message = patterns.constant_message(array.name, options.metric, names)
        if names and options.constant == "error":
            raise InputError(message.replace("set constant=", "use --constant="))
        if names:
            print(f"{array.name}: {len(names):,} constant, taken as uncorrelated", file=sys.stderr)


def _figure(matrix: np.ndarray, rows: list[str], columns: list[str], title: str) -> "Figure":
    from featjax.plots import charts, style

    width, height = (min(0.48 * len(names), 9) + 1.7 for names in (columns, rows))
    figure, ((axes,),) = style.panels(1, 1, (max(width + 0.6, 3.6), height))
    image = charts.matrix(axes, matrix, rows, columns, limit=1, numbers=True)
    figure.colorbar(image, ax=axes, label="similarity", shrink=0.7)
    figure.suptitle(title, fontsize=9.5)
    return figure
