"""The figures of a comparison of learners. Each takes the learners in the order to draw them."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from featjax.plots import charts, style

_BASELINE = "0.55"
_OWN = style.COLOURS[0]
# The paper's rules that have no Hebbian term, by their γ.
_NAMED = {-1: "quasi-predictive coding", 0: "backprop", 1: "contrastive Hebbian"}


def comparison(loss: xr.DataArray, table: pd.DataFrame, baselines: Collection[str]) -> Figure:
    """`loss` is per trial, by (learner, subject). `table` is `Comparison.table`'s."""
    names = table.learner.tolist()
    rows = np.arange(len(table))
    colours = [_BASELINE if name in baselines else _OWN for name in names]
    notes = np.where(table["rank"].isna(), " (not ranked)", "")
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, loss.sizes["subject"])
    dots = {"s": 6, "alpha": float(np.clip(6 / len(jitter) ** 0.6, 0.1, 0.8)), "linewidths": 0}
    with style.house_style():
        figure, ((plain, paired),) = style.panels(1, 2, (4.4, 0.3 * len(names) + 0.8), sharey=True)
        for row, values, colour in zip(rows, loss.values, colours, strict=True):
            plain.scatter(values, row + jitter, color=colour, **dots)
            paired.scatter(values - loss.values[0], row + jitter, color=colour, **dots)
        plain.plot(table.loss, rows, "k|", markersize=12, markeredgewidth=1.5)
        paired.hlines(rows, table.low, table.high, color="k", linewidth=2)
        paired.plot(table.less_best, rows, "k|", markersize=9)
        paired.axvline(0, color="k", linewidth=0.6)
        plain.set_yticks(
            rows, [style.literal(x) + note for x, note in zip(names, notes, strict=True)]
        )
        plain.set(ylim=(len(names) - 0.4, -0.6), xlabel="held-out loss per trial (lower is better)")
        paired.set_xlabel(f"loss less that of {style.literal(names[0])}")
        count = int(loss[0].notnull().sum())
        plain.set_title(f"Each of {count:,} subjects, and the mean over trials")
        paired.set_title("Paired differences, with 95% intervals")
        marks = {"baseline": _BASELINE, "learner": _OWN}
        handles = [Line2D([], [], color=c, marker="o", ls="", label=x) for x, c in marks.items()]
        charts.legend(figure, handles)
    return figure


def curves(checked: xr.Dataset) -> Figure:
    """A panel for the subjects, and one for each learner. `checked` is `Comparison.curves`."""
    count = checked.sizes["learner"] + 1
    conditions = checked.condition.values
    columns = min(count, 4)
    named = checked.point.dtype.kind in "OUT"
    x = np.arange(checked.sizes["point"]) if named else checked.point.values
    many = matplotlib.colormaps["turbo"](np.linspace(0.03, 0.97, len(conditions)))
    colours = style.COLOURS if len(conditions) < len(style.COLOURS) else many
    with style.house_style():
        shape = math.ceil(count / columns), columns
        figure, grid = style.panels(*shape, (2.6, 2.0), sharex=True, sharey=True)
        people, *axes = grid.flat[:count]
        handles = []
        for i, (condition, colour) in enumerate(zip(conditions, colours, strict=False)):
            line = checked.isel(condition=i)
            label = style.literal(f"{checked.by} {condition}" if checked.by else "subjects", 40)
            people.fill_between(x, line.low, line.high, color=colour, alpha=0.15, linewidth=0)
            handles += people.plot(x, line.people, color=colour, label=label)
            dots: style.Look = {"color": colour, "markersize": 3.5, "markerfacecolor": "none"}
            for ax in people, *axes:
                ax.plot(x, line.people, "o", markeredgewidth=0.8, clip_on=False, **dots)
            for ax, name in zip(axes, checked.learner.values, strict=True):
                _simulated(ax, x, line.sel(learner=name), colour)
        people.set_title("Subjects, with 95% intervals", fontweight="bold")
        people.set_ylim(*_limits(checked))
        for ax, name, verdict in zip(
            axes, checked.learner.values, checked.verdict.values, strict=True
        ):
            ax.set_title(f"{style.literal(name, 24)}: {verdict}")
        for i in range(count, grid.size):
            grid.flat[i].set_visible(False)
            grid.flat[i - columns].tick_params(labelbottom=True)
        if named:
            for ax in grid.flat:
                labels = [style.literal(name, 12) for name in checked.point.values]
                ax.set_xticks(x, labels, rotation=90 * (len(x) > 3))
        for ax in grid.flat[max(count - columns, 0) : count]:
            ax.set_xlabel(style.literal(checked.along))
        figure.supylabel(checked.measure, fontsize=9)
        hollow: style.Look = {"color": "k", "ls": "", "markerfacecolor": "none", "markersize": 4}
        handles.append(Line2D([], [], marker="o", label="the subjects' mean", **hollow))
        handles.append(Line2D([], [], marker="x", label="misfit", **hollow))
        if checked.late.any():
            handles.append(Line2D([], [], color="k", ls=":", label="given earlier responses"))
        figure.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), columns))
    return figure


def _limits(checked: xr.Dataset) -> tuple[float, float]:
    """Within the score's own. A learner that runs away does not flatten the subjects' curves."""
    values = np.concatenate([checked[name].values.ravel() for name in ("people", "low", "high")])
    if np.isnan(values).all():
        return 0, 1
    simulated = np.minimum(checked.simulated.values.ravel(), 2 * np.nanmax(values) + 1)
    low, high = np.nanquantile(np.r_[values, simulated], [0, 1])
    margin = 0.04 * (high - low) + 0.005
    return max(low - margin, checked.least), min(high + margin, checked.most)


def _simulated(ax: Axes, x: np.ndarray, line: xr.Dataset, colour: object) -> None:
    look: style.Look = {"color": colour}
    ax.plot(x, line.simulated, ":", **look)
    ax.plot(x, line.simulated.where(~line.late), ".-", markersize=2, **look)
    ax.plot(x, line.simulated.where(line.misfit), "x", markersize=5, **look)


def rule_map(
    subjects: xr.Dataset, typical: pd.DataFrame, limits: Sequence[tuple[Any, Any]]
) -> Figure:
    """Where subjects lie among the (γ, η) rules. The arguments have γ and then η, from
    `Comparison.intervals`, `Comparison.population` and the parameters' ranges."""
    said = typical.typical.notna().to_numpy()
    unknown = " or ".join(np.array(["γ", "η"])[~said])
    gamma, eta = subjects.value.values.T
    ends = np.where(said[:, None], typical[["low", "high"]], np.array(limits, float))
    with style.house_style():
        figure, ((ax,),) = style.panels(1, 1, (5.0, 3.8))
        ax.axhline(0, color="0.8", linewidth=0.6)
        ax.axvline(0, color="0.8", linewidth=0.6)
        handles: list[Any] = []
        if said.any():
            faint: style.Look = {"color": _OWN, "linewidth": 0.5, "alpha": min(6 / len(eta), 0.4)}
            ax.hlines(eta, subjects.low[:, 0], subjects.high[:, 0], **faint)
            ax.vlines(gamma, subjects.low[:, 1], subjects.high[:, 1], **faint)
            handles += ax.plot(gamma, eta, ".", color=_OWN, label="a subject, with 95% intervals")
            box = Rectangle(tuple(ends[:, 0]), *np.ptp(ends, axis=1), fill=False, zorder=3)
            box.set_label("the typical subject's 95% intervals")
            handles.append(ax.add_patch(box))
        for place, name in _NAMED.items():
            if limits[0][0] <= place <= limits[0][1] and limits[1][0] <= 0 <= limits[1][1]:
                ax.plot(place, 0, "k*", clip_on=False, zorder=4)
                side = {-1: "left", 0: "center", 1: "right"}[place]
                ax.annotate(
                    name, (place, 0), (0, -12), textcoords="offset points", ha=side, fontsize=8
                )
        ax.set(
            xlim=limits[0], ylim=limits[1], xlabel="γ: feedback", ylabel="η: Hebbian term, a trial"
        )
        name = style.literal(subjects.learner.item())
        ax.set_title(
            f"The data do not say what {unknown} is" if unknown else f"Subjects, as {name}"
        )
        if handles:
            charts.legend(figure, handles)
    return figure


def recovery(recovered: xr.Dataset) -> Figure:
    """`recovered` is `Comparison.recovery`."""
    names = [style.literal(x) for x in recovered.true.values]
    side = 0.26 * len(names) + 1.3
    studies = recovered.sizes["study"]
    with style.house_style():
        figure, ((by_loss, by_test),) = style.panels(1, 2, (side + 0.9, side + 0.8), sharey=True)
        gaps = 1000 * recovered.less_true.values
        image = _annotated(by_loss, gaps, names, vmin=-40, vmax=40)
        by_loss.set_title("Loss less the true learner's")
        figure.colorbar(image, shrink=0.6, extend="both", label="thousandths a trial")
        tests = 100 * (recovered.loses_to_true - recovered.beats_true).values
        image = _annotated(by_test, tests, names, vmin=-100, vmax=100)
        by_test.set_title("Surely loses to it (+), or beats it (−)")
        figure.colorbar(image, shrink=0.6, label="% of the studies")
        by_loss.set_yticks(range(len(names)), names, fontsize=8)
        by_loss.set_ylabel("true")
        size = f"{recovered.sizes['subject']} subjects"
        figure.suptitle(f"Simulated studies of {size}: {studies} from each learner")
    return figure


def _annotated(ax: Axes, values: np.ndarray, names: list[str], vmin: float, vmax: float) -> Any:
    image = ax.imshow(values, cmap="RdBu", vmin=vmin, vmax=vmax)
    for (i, j), value in np.ndenumerate(values):
        look: style.Look = {"color": "w" if abs(value) > 0.6 * vmax else "k", "fontsize": 6}
        if round(value):
            ax.text(j, i, f"{value:.0f}".replace("-", "−"), ha="center", va="center", **look)
    ax.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
    ax.set_xlabel("fitted")
    ax.spines[:].set_visible(True)
    ax.tick_params(length=0)
    return image
