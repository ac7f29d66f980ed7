"""`featjax compare`."""

import collections
import itertools
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from featjax import analysis, checks
from featjax.analysis import moments, patterns, similarity
from featjax.checks import InputError
from featjax.cli import output
from featjax.representations import exporting, reading, sources
from featjax.representations.reading import Representation


def main(options: Namespace) -> None:
    metric, method = options.metric, options.method
    similarity.checked_metric(metric, method, options.constant)
    if options.bootstrap is not None:
        checks.integer("--bootstrap", options.bootstrap, minimum=2)
    out = output.destination("--out", options.out, output.TABLES, options.files)
    plot = output.destination("--plot", options.plot, output.PLOTS, options.files)
    saved = output.destination("--save_rdms", options.save_rdms, exporting.ENDINGS, options.files)

    files = [reading.read_representations(file, rdms=options.rdms) for file in options.files]
    for file, found in zip(options.files, files, strict=True):
        print(output.printable(f"{file}: {_contents(found)}"), file=sys.stderr)
    everything = reading.aligned(_distinctly_named(options.files, files))
    if len(everything) < 2 and not saved:
        raise InputError(f"{options.files[0]} holds one representation. Give another to compare.")
    _check_patterns(everything, options)

    def as_rdm(each: Representation) -> np.ndarray:
        if each.is_rdm:
            return each.values
        return analysis.rdm(each.values, metric, constant=options.constant)

    are_rdms = any(each.is_rdm for each in everything)
    values = {each.name: as_rdm(each) if are_rdms else each.values for each in everything}
    how = {"metric": metric, "method": method, "are_rdms": are_rdms, "constant": options.constant}
    matrix = analysis.pairwise(values, **how)
    if len(files) == 2:
        matrix = matrix[: len(files[0]), len(files[0]) :]
    rows, columns = matrix.a.values.tolist(), matrix.b.values.tolist()
    pairs = itertools.product(rows, columns) if len(files) == 2 else itertools.combinations(rows, 2)

    table: list[list[Any]] = [["a", "b", method, *(["low", "high"] if options.bootstrap else [])]]
    for a, b in pairs:
        cells = [matrix.loc[a, b].item()]
        if options.bootstrap:
            sampling = {"resamples": options.bootstrap, "seed": options.seed}
            cells = list(analysis.bootstrap_stimuli(values[a], values[b], **how, **sampling))
        table.append([a, b, *cells])

    given = all(each.is_rdm for each in everything)
    title = (
        method
        if method in moments.CKA_METHODS
        else f"{method} between {'' if given else metric + ' '}RDMs"
    )
    print(f"{title}, over {reading.count_stimuli(everything[0]):,} stimuli\n")
    if options.bootstrap:
        output.show(table, names=2)
    else:
        body = ([name, *row] for name, row in zip(rows, matrix.values.tolist(), strict=True))
        output.show([["", *columns], *body], names=1)
    if out:
        output.write_table(out, table)
    if plot:
        output.write_plot(plot, lambda: _figure(matrix.values, rows, columns, title))
    if saved:
        rdms = values if are_rdms else {each.name: as_rdm(each) for each in everything}
        exporting.write_rdms(saved, rdms, everything[0].stimuli, "unknown" if are_rdms else metric)


def _contents(found: Sequence[Representation]) -> str:
    kinds = collections.Counter(
        ("RDM", "") if each.is_rdm else ("array", f" x {each.values.shape[1]:,} units")
        for each in found
    )
    stimuli = f"{reading.count_stimuli(found[0]):,} {'named ' * bool(found[0].stimuli)}stimuli"
    return "; ".join(
        f"{count} {kind}{'s' * (count > 1)} of {stimuli}{units}"
        for (kind, units), count in kinds.items()
    )


def _distinctly_named(paths: list[str], files: list[list[Representation]]) -> list[Representation]:
    """Repeated names are told apart by their file, and then by a number."""
    counts = collections.Counter(each.name for found in files for each in found)
    named: dict[str, Representation] = {}
    for source, found in zip(paths, files, strict=True):
        path = sources.opened(source)[0]
        for each in found:
            name = each.name
            if counts[name] > 1 and len(files) > 1:
                name = str(path) if name == path.stem else f"{path}:{name}"
            options = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
            name = next(option for option in options if option not in named)
            named[name] = each._replace(name=name)
    return list(named.values())


def _check_patterns(everything: Sequence[Representation], options: Namespace) -> None:
    """As `analysis` would, but in the command's words, and with the stimuli's own names."""
    angular = options.metric in moments.ANGULAR and options.method in moments.RDM_METHODS
    for each in everything:
        if each.is_rdm or not angular:
            continue
        if each.values.shape[1] == 1 and options.metric == "correlation":
            raise InputError(
                f"{each.name} has a single unit, and so no correlation distance. If it is a "
                "condensed RDM, use --rdms; otherwise use --metric=euclidean."
            )
        rows = np.flatnonzero(patterns.is_constant(each.values, options.metric))
        names = [repr(each.stimuli[i]) if each.stimuli else i + 1 for i in rows]
        message = patterns.constant_message(each.name, options.metric, names)
        if names and options.constant == "error":
            raise InputError(message.replace("set constant=", "use --constant="))
        if names:
            print(f"{each.name}: {len(names):,} constant, taken as uncorrelated", file=sys.stderr)


def _figure(matrix: np.ndarray, rows: list[str], columns: list[str], title: str) -> Any:
    from featjax.report import plots, style

    width, height = (min(0.48 * len(names), 9) + 1.7 for names in (columns, rows))
    figure, ((axes,),) = style.panels(1, 1, (max(width + 0.6, 3.6), height))
    image = plots.similarity_matrix(axes, matrix, rows, columns)
    figure.colorbar(image, ax=axes, label="similarity", shrink=0.7)
    figure.suptitle(title, fontsize=9.5)
    return figure
