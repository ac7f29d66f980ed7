"""Any task but the paper's, beside shuffled copies of itself: the sweep and the findings.

Every matrix has distinct singular values, so every task has a lag and an illusion, random ones
included. A hallmark means something only if the shuffled tables lack it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from featjax import Claim, Job, analysis, claim, plots
from featjax.studies.common import Chunk
from featjax.studies.common.linear import Setup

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
# Counts are often all alike, and then only their ranks tell: one more exceeds n with a chance of at
# most 1 / (n + 1).
_FEWEST_ALIKE = 19
CAPTIONS = {
    "null": (
        "The task beside copies of it with each property shuffled over the items. First: the "
        "singular values after centring, and the range of the shuffles'. The others: one point for "
        "each seed on the task, and for each shuffled table. A missing point is a network that "
        "diverged, or learned too little to measure."
    )
}
_OWN = plots.COLOURS[0]
_NULL = "#999"
_SHOWN_MODES = 24


def job(
    setup: Setup,
    build: Callable[[Setup, Sequence[int]], Job],
    names: Sequence[str] = STORED,
    **learners: Sequence[str],
) -> Job:
    """An experiment's sweep, `build(setup, seeds)`, on each shuffled table, seeded by it.

    It keeps the measures in `names`, which are over nothing but the dimension of any `learners`.
    """
    pattern = build(setup, [0])
    size = math.prod(map(len, learners.values()))

    def work(cells: Chunk) -> Chunk:
        table = cells["table"].item()
        result = dataclasses.replace(build(setup.shuffled(table), [table]), chunk_size=size).run()
        return {name: result[name].squeeze("seed").values[None] for name in names}

    return Job(
        {"table": range(setup.null_tables)},
        work,
        dims=dict.fromkeys(names, tuple(learners)),
        coords=learners,
        warm_up=lambda _: pattern.warm_up(size),
        sample=lambda: size * pattern.sample() if pattern.sample else 0,
        recipe=pattern.recipe,
        cell_bytes=8 * size * len(names),
    )


def prediction_interval(samples: np.ndarray, other: np.ndarray | None = None) -> analysis.Interval:
    """The samples' mean, and the interval in which 95% of further ones should fall.

    If they are differences from the mean of `other`, that mean's standard error is added.
    """
    samples = samples[~np.isnan(samples)]
    if len(samples) < 3:
        return analysis.mean_interval(samples)
    mean = float(samples.mean())
    if np.ptp(samples) == 0 and len(samples) < _FEWEST_ALIKE:
        return analysis.Interval(mean, np.nan, np.nan)
    variance = samples.var(ddof=1) * (1 + 1 / len(samples))
    if other is not None and (count := np.sum(~np.isnan(other))) > 1:
        variance += np.nanvar(other, ddof=1) / count
    margin = float(scipy.special.stdtrit(len(samples) - 1, 0.975) * np.sqrt(variance))
    # Student's t would leave out a count's rarer value, even one that has been seen.
    least, most = np.quantile(samples, [0.025, 0.975], method="inverted_cdf").tolist()
    return analysis.Interval(mean, min(mean - margin, least), max(mean + margin, most))


def findings(data: xr.Dataset, observed: xr.Dataset, learners: Mapping[str, str]) -> list[Claim]:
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
    judged = [structure]
    for label, subject in learners.items():
        for name, words in _FINDINGS.items():
            if f"null_{name}" in data:
                real, null = (_values_of(label, x) for x in (observed[name], data[f"null_{name}"]))
                judged.append(
                    claim(
                        f"{label.replace(' ', '_')}_{name}_exceeds_shuffled",
                        source,
                        f"{subject} has {words} on this task than on shuffled tables",
                        f"its mean {name.replace('_', ' ')}, minus a shuffled table's,",
                        xr.DataArray(analysis.mean_interval(real).value - null, dims="table"),
                        above=0,
                        estimate=functools.partial(prediction_interval, other=real),
                    )
                )
    return judged


def table(
    data: xr.Dataset, observed: xr.Dataset, titles: Mapping[str, str]
) -> dict[str, pd.DataFrame]:
    """Each learner's mean on the task, beside the shuffled tables'."""
    names = [name for name in titles if f"null_{name}" in data]
    if not names:
        return {}

    rows = []
    for name in names:
        null = data[f"null_{name}"]
        for label in null[null.dims[1]].values.tolist():
            mean, low, high = prediction_interval(_values_of(label, null))
            real = analysis.mean_interval(_values_of(label, observed[name])).value
            span = "" if np.isnan(low) else f"{plots.number_text(low)} to {plots.number_text(high)}"
            rows.append(
                (titles[name], label, plots.number_text(real), plots.number_text(mean), span)
            )
    columns = ["measure", null.dims[1], "this task", "shuffled", "95% of shuffled tables"]
    return {"Beside the null": pd.DataFrame(rows, columns=columns)}


def _values_of(label: str, values: xr.DataArray) -> np.ndarray:
    (dim,) = (dim for dim in values.dims if dim not in ("table", "seed"))
    return values.sel({dim: label}).values.astype(np.float64)


def _standard_score(spectrum: xr.DataArray | None, shuffled: np.ndarray) -> analysis.Interval:
    """The top singular value's z-score, with the error that the shuffles' mean and SD give it."""
    if spectrum is None:
        return analysis.mean_interval(shuffled)
    top = float(spectrum[0])
    count = len(shuffled)
    score = (top - shuffled.mean()) / max(shuffled.std(ddof=1), 1e-6 * top)
    error = np.sqrt(1 / count + score**2 / (2 * count - 2))
    return analysis.Estimate(score, error, np.array(count - 1)).interval()


def figures(data: xr.Dataset, observed: xr.Dataset, titles: Mapping[str, str]) -> dict[str, Figure]:
    """Draws the null.

    `observed` holds the task's measures, over the null's dimension of learners and seed.
    """
    names = [name for name in titles if f"null_{name}" in data]
    if not names:
        return {}
    figure, axes = plots.panels(1, 1 + len(names), (2.7 if len(names) > 1 else 3.6, 2.9))
    _spectrum_panel(axes[0, 0], data)
    for panel, name in zip(axes[0, 1:], names, strict=True):
        null = data[f"null_{name}"]
        dim = null.dims[1]
        for values, offset, colour in ((observed[name], -0.17, _OWN), (null, 0.17, _NULL)):
            points = values.sel({dim: null[dim]}).transpose(..., dim).values
            rows = (
                np.arange(null.sizes[dim]) + offset + np.linspace(-0.1, 0.1, len(points))[:, None]
            )
            panel.plot(points.ravel(), rows.ravel(), "o", color=colour, markersize=3, alpha=0.7)
        labels = [label if name == names[0] else "" for label in null[dim].values]
        panel.set_yticks(range(null.sizes[dim]), labels)
        panel.set(xlabel=titles[name], ylim=(null.sizes[dim] - 0.5, -0.5))
        counts = name == "stages"
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=counts, min_n_ticks=1))
    keys = {"this task": _OWN, "shuffled": _NULL}
    plots.legend(
        figure, [Line2D([], [], color=c, marker="o", ls="", label=k) for k, c in keys.items()]
    )
    return {"null": figure}


def _spectrum_panel(ax: Axes, data: xr.Dataset) -> None:
    spectrum = data.spectrum[:_SHOWN_MODES]
    null = data.null_spectrum[:, :_SHOWN_MODES]
    modes = np.arange(1, len(spectrum) + 1)
    ax.fill_between(modes, null.min("shuffle"), null.max("shuffle"), color=_NULL, linewidth=0.8)
    ax.plot(modes, spectrum, "o-", color=_OWN, markersize=3, linewidth=0.8)
    ax.set(xlabel="mode", ylabel="singular value, centred", ylim=(0, None))
    ax.set_title(f"Modes above the null: {data.attrs['modes_above_null']}")
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
