"""Any task but the paper's, beside shuffled copies of itself: the sweep and the findings.

Every matrix has distinct singular values, so every task has a lag and an illusion, random ones
included. A hallmark means something only if the shuffled tables lack it.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr

from featjax import Claim, Job, claim, datasets
from featjax.analysis import uncertainty
from featjax.analysis.uncertainty import Interval
from featjax.plots.style import number_text
from featjax.studies import Arrays
from featjax.studies.linear.simulations import Simulation

HALLMARKS = {
    "lag": "lag (epochs)",
    "stages": "flat stages",
    "illusion": "illusion (activation × epochs)",
}
# The authors' count of plateaus is stored too, but shown only on their task.
STORED = (*HALLMARKS, "plateaus")
_FINDINGS = {
    "lag": "a longer lag between levels",
    "stages": "more flat stages",
    "illusion": "a larger illusion",
    "behaviour_correlation": "a hidden code that is closer to behaviour",
}
# The largest singular value of a random table follows the Tracy-Widom law, which is this far
# above its mean less than once in a thousand times.
_STANDARD_DEVIATIONS = 4


def job(
    simulation: Simulation, build: Callable[[Simulation, Sequence[int]], Job], names: Sequence[str]
) -> Job:
    """An experiment's sweep, `build(simulation, seeds)`, on each shuffled table, seeded by it.

    It keeps the measures in `names`, which have no dimensions of their own.
    """
    pattern = build(simulation, [0])
    axes = {name: values for name, values in pattern.axes.items() if name != "seed"}
    size = pattern.grid.size

    def work(cells: Arrays) -> Arrays:
        found = []
        for table in cells["table"].tolist():
            own = build(simulation.shuffled(table), [table])
            own.warm_up(size)
            found.append(own.work(own.grid.cells(0, size)))
        shape = -1, *map(len, axes.values())
        return {name: np.reshape([each[name] for each in found], shape) for name in names}

    def sample() -> float:
        return size * pattern.sample() if pattern.sample else 0

    return Job(
        {"table": range(simulation.null_tables)},
        work,
        chunk_size=1,
        dims=dict.fromkeys(names, tuple(axes)),
        coords=axes,
        warm_up=lambda _: pattern.warm_up(size),
        sample=sample,
        recipe=pattern.recipe,
    )


def on_papers_task(data: xr.Dataset) -> bool:
    if "papers_task" in data.attrs:
        return bool(data.attrs["papers_task"])
    paper = datasets.hierarchy()  # Results of version 0.1 do not say.
    return data.attrs["task"] == repr(paper) and data.attrs["illusion_item"] in paper.items


def prediction(samples: np.ndarray, other: np.ndarray | None = None) -> Interval:
    """The samples' mean, and the interval in which 95% of further ones should fall.

    If they are differences from the mean of `other`, that mean's standard error is added.
    """
    samples = samples[~np.isnan(samples)]
    if len(samples) < 3:
        return uncertainty.mean_interval(samples)
    variance, mean = samples.var(ddof=1) * (1 + 1 / len(samples)), float(samples.mean())
    if other is not None and (count := np.sum(~np.isnan(other))) > 1:
        variance += np.nanvar(other, ddof=1) / count
    margin = float(scipy.special.stdtrit(len(samples) - 1, 0.975) * np.sqrt(variance))
    return Interval(mean, mean - margin, mean + margin)


def findings(data: xr.Dataset, own: xr.Dataset, learners: Mapping[str, str]) -> list[Claim]:
    """Whether the task has structure, and if so which measures exceed the shuffled tables'.

    Args:
      data: the results, with `null_` measures over a table and one dimension of learners.
      own: the same measures on the task itself, over seed and that dimension.
      learners: those to judge, each with the subject of its sentence.
    """
    source = "This task"
    structure = claim(
        "structure_exceeds_shuffled",
        source,
        "The task has structure that shuffling each property over the items destroys",
        "its centred top singular value, in standard deviations above the shuffles' mean,",
        data.null_spectrum[:, 0] if "null_spectrum" in data else [],
        above=_STANDARD_DEVIATIONS,
        estimate=functools.partial(_standard_score, data.get("spectrum")),
    )
    if structure.verdict != "holds":  # Then a difference in a hallmark can only be chance.
        return [structure]
    found = [structure]
    for label, subject in learners.items():
        for name, words in _FINDINGS.items():
            if f"null_{name}" in data:
                real, null = (_of(label, x) for x in (own[name], data[f"null_{name}"]))
                found.append(
                    claim(
                        f"{label.replace(' ', '_')}_{name}_exceeds_shuffled",
                        source,
                        f"{subject} has {words} on this task than on shuffled tables",
                        f"its mean {name.replace('_', ' ')}, less a shuffled table's,",
                        xr.DataArray(uncertainty.mean_interval(real).value - null, dims="table"),
                        above=0,
                        estimate=functools.partial(prediction, other=real),
                    )
                )
    return found


def table(data: xr.Dataset, own: xr.Dataset, titles: Mapping[str, str]) -> dict[str, pd.DataFrame]:
    """Each learner's mean on the task, beside the shuffled tables'."""
    names = [name for name in titles if f"null_{name}" in data]
    if not names:
        return {}

    def text(value: float) -> str:
        return "missing" if np.isnan(value) else number_text(value)

    rows = []
    for name in names:
        null = data[f"null_{name}"]
        for label in null[null.dims[1]].values.tolist():
            mean, low, high = prediction(_of(label, null))
            real = uncertainty.mean_interval(_of(label, own[name])).value
            span = "" if np.isnan(low) else f"{text(low)} to {text(high)}"
            rows.append((titles[name], label, text(real), text(mean), span))
    columns = ["measure", null.dims[1], "this task", "shuffled", "95% of shuffled tables"]
    return {"Beside the null": pd.DataFrame(rows, columns=columns)}


def _of(label: str, values: xr.DataArray) -> np.ndarray:
    (dim,) = (dim for dim in values.dims if dim not in ("table", "seed"))
    return values.sel({dim: label}).values.astype(np.float64)


def _standard_score(spectrum: xr.DataArray | None, shuffled: np.ndarray) -> Interval:
    """With the standard error that the shuffles' own mean and SD give it."""
    if spectrum is None:
        return uncertainty.mean_interval(shuffled)
    top, count = float(spectrum[0]), len(shuffled)
    score = (top - shuffled.mean()) / max(shuffled.std(ddof=1), 1e-6 * top)
    error = np.sqrt(1 / count + score**2 / (2 * count - 2))
    return uncertainty.Estimate(score, error, np.array(count - 1)).interval()
