"""`featjax infer`."""

import bisect
import collections
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from featjax import rules
from featjax.agents.catalogue import named_learners
from featjax.base.checks import InputError
from featjax.cli import inputs, output
from featjax.datasets import Task
from featjax.experiment import page
from featjax.files import sources
from featjax.files.learning_curves import read_recordings
from featjax.files.outputs import Outputs
from featjax.files.rows import Layout
from featjax.inference.recordings import checked_recordings
from featjax.plots import style
from featjax.studies import defaults
from featjax.studies.common import counted, linear

_SETTINGS = (
    "metric",
    "learning_rate",
    "init_scale",
    "seed",
    "noise",
    "hidden",
    "activation",
    "networks",
)
_FILES = "rules.csv", "map.png", "inference.nc", "report.html"
_CAPTION = (
    "The probability of each (γ, η), if the learner is of that family; that of each family; and "
    "the best-fitting network's curves over the data. The 90% region holds the true rule nine "
    "times in ten, among the learners of the prior. Learners from outside it often fit too."
)


def main(options: Namespace) -> None:
    files = [file for given in options.recordings for file in sources.expand(given)]
    folder = Path(options.out).expanduser()
    paths = tuple(folder / name for name in _FILES)
    output.refuse_inputs("--out", paths, [*files, *filter(None, [options.task])])
    outputs = Outputs("infer", {}, paths)
    config = defaults.semantic_task(0)
    config["path"] = options.task
    for key in "long", "names", "columns", "missing", *(["sheet"] if options.task else []):
        config[key] = tuple(x) if isinstance(x := getattr(options, key), list) else x
    config["rescale_targets"] = not options.keep_scale
    task, _, factor = linear.read_task(config, to_keep="Add --keep_scale")
    inputs.say(f"{options.task or 'The tree of Cao et al.'}: {task!r}")
    sheet = None if str(options.task).lower().endswith(".xlsx") else options.sheet
    layout = Layout(separator=options.separator, encoding=options.encoding, sheet=sheet)
    settings = {name: getattr(options, name) for name in _SETTINGS}
    inference = rules.infer(
        task,
        **_gather(files, task, layout),
        learners=None if options.learners is None else named_learners(options.learners, False),
        **settings,
        gamma=options.gamma,
        eta=options.eta,
        cache_dir=options.cache_dir,
    )
    print("\n".join(map(output.printable, str(inference).splitlines())))
    settings = {name: "unknown" if x is None else x for name, x in settings.items()}
    settings |= {
        "recordings": ", ".join(files),
        "learners": options.learners,
        "task": options.task,
        "target_factor": factor,
    }
    contents = _contents(
        inference, settings | {"networks": inference.probability.attrs["networks"]}
    )
    outputs.write(dict(zip(paths, contents, strict=True)))
    print(f"\nReport: {(folder / 'report.html').absolute()}")


def _gather(files: list[str], task: Task, layout: Layout) -> dict[str, Any]:
    """Every file's subjects, as arguments for `infer`, with RDMs of all the task's pairs.

    Subjects without a name take their file's. Such files of different kinds are one subject.
    """
    read = {file: read_recordings(file, layout) for file in files}
    kinds = [kind for by_subject in read.values() for kind in by_subject.values]
    stems = [Path(file).stem for file in read]
    pairs = math.comb(len(task.items), 2)
    # By subject and then by kind, the values at each time.
    subjects: dict[str, dict[str, dict[float, np.ndarray]]] = collections.defaultdict(dict)
    for file, in_file in read.items():
        try:
            checked = checked_recordings(
                task, in_file.times, in_file.values, in_file.values.get("trials"), in_file.items
            )
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        names = checked.subjects
        what = " and ".join(checked.values).replace("rdms", "RDMs")
        times = f"{'up to ' * (len(names) > 1)}{counted(in_file.times.shape[-1], 'time')}"
        inputs.say(f"{file}: {what} of {counted(len(names), 'subject')}, at {times}")
        if "subject" not in next(iter(in_file.values.values())).coords and len(set(kinds)) < len(
            kinds
        ):
            stem = Path(file).stem if len(set(stems)) == len(stems) else file
            names = [stem] if len(names) == 1 else [f"{stem} {name}" for name in names]
        for i, name in enumerate(names):
            rows = checked.rows(i)
            values = checked.of(i)
            if "rdms" in values:
                given = values["rdms"]
                values["rdms"] = np.full((len(rows["rdms"]), pairs), np.nan)
                values["rdms"][:, checked.pairs] = given
            if "accuracy" in values and checked.trials is not None:
                rows["trials"] = rows["accuracy"]
                values["trials"] = checked.trials[i, rows["accuracy"], None]
            for kind, new in values.items():
                known = subjects[name].setdefault(kind, {})
                for time, value in zip(checked.times_of(i)[rows[kind]], new, strict=True):
                    if not np.array_equal(known.setdefault(time, value), value, equal_nan=True):
                        raise InputError(
                            "Two files give different values for one subject and time."
                        )
    return _as_arguments(subjects, pairs)


def _as_arguments(
    subjects: dict[str, dict[str, dict[float, np.ndarray]]], pairs: int
) -> dict[str, Any]:
    times = [
        sorted({time for by_time in x.values() for time in by_time}) for x in subjects.values()
    ]
    every = sorted(set().union(*times))
    most = max(map(len, times))
    shared = len(every) <= 2 * most  # Then the gaps cost little, and the result has one time axis.
    times = [every] * len(times) if shared else times
    arguments = dict[str, Any]()
    for kind in dict.fromkeys(kind for by_kind in subjects.values() for kind in by_kind):
        values = np.full((len(times), max(map(len, times)), pairs if kind == "rdms" else 1), np.nan)
        for i, at_time in enumerate(x.get(kind, {}) for x in subjects.values()):
            for time, value in at_time.items():
                values[i, bisect.bisect_left(times[i], time)] = value
        array = xr.DataArray(values, {"subject": list(subjects)}, ("subject", "time", "pair"))
        arguments[kind] = array if kind == "rdms" else array[..., 0]
    return arguments | {"epochs": every if shared else times}


def _contents(inference: rules.Inference, settings: dict[str, object]) -> list[bytes]:
    """The content of each of `_FILES`."""
    cells = xr.merge([inference.probability, inference.plausible]).to_dataframe().reset_index()
    cells = cells.sort_values("probability", ascending=False, kind="stable")
    cells = cells[["gamma", "eta", "probability", "plausible"]].assign(fits=inference.fits)
    table = output.table_file(Path(_FILES[0]), cells)
    image = style.render(inference.figure(), ["png"])["png"]
    whole = inference.subjects.rename(
        {x: f"subject_{x}" for x in ("probability", "fits", "learners")}
    )
    whole = whole.assign(learners=inference.learners)
    whole = whole.assign(
        probability=inference.probability, plausible=inference.plausible, fits=inference.fits
    )

    best = [name for name in inference.subjects if inference.subjects[name].dims == ("subject",)]
    results = {
        "Each subject's best-fitting network": inference.subjects[best].to_dataframe().reset_index()
    }
    if inference.fits:
        results["The families"] = (
            inference.learners.rename("probability").to_dataframe().reset_index()
        )
    html = page.render(
        title="Which rule?",
        description=str(inference),
        claims=(),
        results={heading: rows.map(output.cell_text) for heading, rows in results.items()},
        images={"map": image},
        captions={"map": _CAPTION},
        settings={"Inference": settings},
    )
    return [table, image, output.dataset_file(whole), html.encode()]
