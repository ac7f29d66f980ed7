"""`featjax behaviour`."""

import re
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import featjax
from featjax.agents.catalogue import named_learners
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.cli import output
from featjax.datasets import read_trials
from featjax.experiment import page
from featjax.files.outputs import Outputs
from featjax.files.trial_tables import files_of
from featjax.plots import style

_READING = (
    *("subject", "inputs", "target", "reward", "response", "sequence", "output", "correct"),
    *("kind", "choices", "period", "separator", "encoding", "sheet"),
)
_FITTING = "habit", "by", "along", "draws", "seeds", "recovery", "seed"
_TABLES = "learners.csv", "subjects.csv", "parameters.csv", "shares.csv", "edges.csv"
_CAPTIONS = {
    "comparison": "The loss is the negative log-likelihood of a subject's responses, with the "
    "population of parameters fitted to other subjects. Each dot is a subject.",
    "curves": "Lines are each learner's simulated subjects, and circles the real ones' means. A "
    "cross marks a point that surely differs. Where a line is dotted, each trial is predicted from "
    "the subject's earlier responses. A sequence that has ended stays at its last score, "
    "which a criterion makes higher for the subject than for any learner.",
    "recovery": "Each learner was simulated on these trials, as fitted to these subjects, and all "
    "were fitted again. Learners that do not lose to the true one cannot be told from it there.",
    "map": "Where the subjects would lie among the rules of Cao, Summerfield & Saxe, if they "
    "learned by one of them. The table says how well that learner does.",
}
_FILES = (*_TABLES, "behaviour.nc", *(f"{name}.png" for name in _CAPTIONS), "report.html")


def main(options: Namespace) -> None:
    files = files_of(options.trials)
    folder = Path(options.out).expanduser()
    paths = {name: folder / name for name in _FILES}
    output.refuse_inputs("--out", list(paths.values()), list(map(str, files)))
    outputs = Outputs("behaviour", {}, tuple(paths.values()))
    learners = None if options.learners is None else named_learners(options.learners)
    reading: dict[str, Any] = {name: getattr(options, name) for name in _READING} | {
        "order": False if options.order == ["none"] else options.order,
        "categories": () if options.categories == ["none"] else options.categories,
        "missing": () if options.missing == ["none"] else options.missing,
        "select": {} if options.select == ["all"] else _rows("--select", options.select) or None,
        "feedback": _rows("--feedback", options.feedback),
    }
    trials = read_trials(files, **reading)
    fitting = {name: getattr(options, name) for name in _FITTING}
    found = featjax.compare_learners(trials, learners, **fitting, cache_dir=options.cache_dir)
    output.show(_shown(found), names=1)
    print("", *(textwrap.fill(output.printable(x), 100) for x in found.conclusions()), sep="\n")
    given = {"files": ", ".join(map(str, files)), "read": trials} | reading
    settings = {"Trials": given, "Comparison": {"learners": options.learners} | fitting}
    outputs.write({paths[name]: x for name, x in _contents(found, settings).items()})
    print(f"\nReport: {paths['report.html'].absolute()}")


def _shown(found: featjax.Comparison) -> pd.DataFrame:
    table = found.table().drop(columns="fits")
    return table.assign(rank=table["rank"].astype("string").fillna("none"))


def _rows(flag: str, given: list[str]) -> dict[str, object]:
    """COLUMN=A,B lists values, and COLUMN=1:16 is a range of whole numbers."""
    wanted: dict[str, object] = {}
    for column, equals, values in (text.partition("=") for text in given):
        if not equals:
            raise InputError(f"{flag} must be COLUMN=VALUE, as in {flag}=phase=train.")
        checks.distinct(f"The list of columns in {flag}", [*wanted, column])
        ends = re.fullmatch(r"(-?\d{1,6}):(-?\d{1,6})", values)
        wanted[column] = range(int(ends[1]), int(ends[2]) + 1) if ends else values.split(",")
    return wanted


def _contents(
    found: featjax.Comparison, settings: dict[str, dict[str, object]]
) -> dict[str, bytes]:
    by_subject = xr.merge([found.loss, found.trials, found.parameters.to_dataset("parameter")])
    names = found.table().learner
    populations = pd.concat({x: found.population(x) for x in names}, names=["learner", None])
    populations = populations.reset_index("learner")
    shares = found.shares()
    tables = (
        found.table(),
        by_subject.to_dataframe(["learner", "subject"]).reset_index(),
        populations,
        shares,
        found.edges,
    )
    intervals = found.intervals().rename(
        value="parameters", low="parameters_low", high="parameters_high"
    )
    of_learners: list[Any] = [
        found.loss,
        found.trials,
        found.draw_error,
        found.diverged,
        found.differences,
    ]
    contents = {
        x: output.table_file(Path(x), rows) for x, rows in zip(_TABLES, tables, strict=True)
    }
    groups = {
        "subjects": xr.merge([*of_learners, intervals]).assign_attrs(habit=int(found.habit)),
        "trials": xr.merge([found.predictions, found.trial_loss], compat="override"),
        "curves": found.curves,
        "recovery": found.recovery,
    }
    tree = {name: group for name, group in groups.items() if group is not None}
    contents["behaviour.nc"] = output.dataset_file(xr.DataTree.from_dict(tree))
    images = {x: style.render(figure, ["png"])["png"] for x, figure in found.figures().items()}
    best = found.population(found.best).astype(object).fillna("the data do not say")
    results = {
        "Conclusions": pd.DataFrame({"": found.conclusions()}),
        "Learners": _shown(found).map(lambda x: f"{x:z.4f}" if isinstance(x, float) else x),
        f"The typical subject's parameters, for {found.best}": best.map(output.cell_text),
        "Each learner's share of the subjects": shares.map(
            lambda x: f"{x:.3f}" if isinstance(x, float) else x
        ),
    }
    if len(found.edges):
        results["Ranges at whose edge many subjects lie"] = found.edges.map(output.cell_text)
    html = page.render(
        title="Which learner explains these responses?",
        description="Each learner went through each subject's trials, and predicted each response "
        "before its feedback. In the table, loss is per trial, and draw_error is how far finite "
        "draws may have left it from the exact one. less_best is its difference from the best "
        "learner's, with the low and high ends of a 95% interval. p_holm is corrected for all "
        "pairs. gap is the distance between simulated and real curves, and the verdict is on "
        "those.",
        claims=(),
        results=results,
        images=images,
        captions=_CAPTIONS,
        settings={k: {x: _text(y) for x, y in group.items()} for k, group in settings.items()},
    )
    return contents | {f"{x}.png": y for x, y in images.items()} | {"report.html": html.encode()}


def _text(value: object) -> object:
    if isinstance(value, dict):
        return "; ".join(f"{name} = {_text(x)}" for name, x in value.items()) or None
    if isinstance(value, range):
        return f"{value.start} to {value.stop - 1}"
    return (", ".join(value) or None) if isinstance(value, list | tuple) else value
