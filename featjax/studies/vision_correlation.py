"""Every feature decoded from networks whose target is correlated with another feature.

The statements of section 4.2. Every interval is over splits.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from ml_collections import ConfigDict

from featjax import Claim, Experiment, InputError, Plan, claim, plots
from featjax.studies.common import charts, decodings, prefixed
from featjax.studies.common.decodings import (
    CEILING,
    RELIANCE,
    SUBSTANTIAL,
    add_title,
    paper_figure,
    signed_by_mean,
)
from featjax.studies.common.vision import VisionTraining, matches_from
from featjax.studies.common.vision_data import UNTRAINED, Condition

# The paper's "high correlations" are above this, and it names the highest.
_MODERATE = 0.7
_HIGH = 0.9
# A feature that gains less than this is "preserved".
_PRESERVED = SUBSTANTIAL / 2
CAPTIONS = {
    "change": (
        "Decoding accuracy minus that before training (Figs. 5 and A.3), for the target (solid) "
        "and the feature that is correlated with it (dashed). Means over splits, with 95% "
        "intervals. Yellow is enhancement, and red is suppression."
    ),
    "accuracy": "The accuracies themselves (Figs. A.4 and A.5). Dotted: before training.",
    "reliance": decodings.RELIANCE_CAPTION,
    "training": "How well each task is learned: the validation accuracy of the epoch that is kept.",
}
_MATCH = "probability of a match"


def plan(config: ConfigDict) -> Plan:
    training = VisionTraining.of(config)
    splits = decodings.splits_from(config)
    pairs = training.data.pairs("pairs", config["pairs"])
    if not (matches := matches_from(config, training, pairs)):
        raise InputError("matches is empty; give at least one probability.")
    roles = {
        f"{target} with {correlate}": (target, correlate)
        for pair in pairs
        for target, correlate in (pair, pair[::-1])
    }

    def task(name: str, match: float, split: int) -> Condition:
        return Condition(roles[name][0], split, roles[name][1], match)

    def combine(done: Mapping[str, xr.Dataset]) -> xr.Dataset:
        before = prefixed(
            done[UNTRAINED].drop_vars(
                [*training.scores, *RELIANCE, "val_accuracy_by_held_out", "task_chance"]
            ),
            UNTRAINED,
        )
        data = done["models"].merge(before, join="exact", compat="equals")
        target, correlate = map(list, zip(*roles.values(), strict=True))
        return data.assign_coords(target=("task", target), correlate=("task", correlate))

    designs: dict[str, decodings.SweepDesign] = {
        "models": ({"task": list(roles), "match": matches, "split": splits}, task),
        UNTRAINED: ({"split": splits}, lambda split: Condition(UNTRAINED, split)),
    }
    return decodings.plan(decodings.Decoders.of(training, config["decoder"]), designs, combine)


def claims(data: xr.Dataset) -> list[Claim]:
    if not data.attrs["papers_task"]:
        return []
    data = data.sel(scaling=data.attrs["scaling"], layer=data.attrs["headline_layer"])
    judged = [entry for task in data.task.values for entry in _of_task(data.sel(task=task))]
    return decodings.worded_for(data, judged)


def _of_task(data: xr.Dataset) -> list[Claim]:
    target = data.target.item()
    other = data.correlate.item()
    layer = data.attrs["headline_layer"]
    source = paper_figure(data, "5", "A.3")
    gain = (data.accuracy - data.untrained_accuracy.clip(max=CEILING)).sel(feature=target)
    change = (data.accuracy - data.untrained_accuracy).sel(feature=other)
    moderate = change.sel(match=slice(None, _MODERATE))
    matches = moderate.match.values
    judged = []

    def add(id: str, statement: str, measure: str, samples: xr.DataArray, **bound: float) -> None:
        text = f"With {target} as the target and {other} correlated, {statement}"
        judged.append(claim(f"{target}_with_{other}_{id}", source, text, measure, samples, **bound))  # type: ignore[arg-type]

    add(
        "target_is_enhanced",
        f"{target} is always enhanced, unless it is already at the ceiling",
        f"its least accuracy at {layer}, minus the lower of the untrained one and {CEILING},",
        gain.min("match", skipna=False),
        above=0,
    )
    if len(matches):
        add(
            "correlate_is_not_enhanced",
            f"{other} is preserved or suppressed until the correlation is high",
            f"its greatest change at {layer}, at matches up to {matches[-1]:g},",
            moderate.max("match", skipna=False),
            below=_PRESERVED,
        )
    if len(matches) > 1:
        add(
            "suppression_is_constant",
            f"the effect on {other} is about equal until the correlation is high",
            f"the gap at {layer} between matches of {matches[0]:g} and {matches[-1]:g}",
            signed_by_mean(moderate.isel(match=-1) - moderate.isel(match=0)),
            within=SUBSTANTIAL,
        )
    if len(matches) and _HIGH in data.match:
        add(
            "correlate_rises",
            f"{other} rises at a match of {_HIGH}",
            f"its accuracy at {layer}, minus its mean at matches up to {matches[-1]:g},",
            change.sel(match=_HIGH) - moderate.mean("match", skipna=False),
            above=0,
        )
    if _HIGH in data.match:
        add(
            "correlate_is_enhanced_when_high",
            f"{other} is slightly enhanced at a match of {_HIGH}",
            f"its accuracy at {layer}, minus the untrained one,",
            change.sel(match=_HIGH),
            above=0,
        )
        before = data.untrained_accuracy.sel(feature=other).mean().item()
        last = judged[-1]
        # With no room to rise, only a clear fall is evidence against the claim.
        if before > 1 - _PRESERVED and last.verdict == "fails" and (last.value or 0) > -_PRESERVED:
            criterion = f"{last.criterion} It was {before:.1%} untrained, and stays at its ceiling."
            judged[-1] = dataclasses.replace(last, verdict="inconclusive", criterion=criterion)
    if "reliance" in data and data.sizes["match"] > 1:
        used = data.reliance.sel(feature=other)
        least, most = data.match.values[[0, -1]]
        judged.append(
            claim(
                f"{target}_with_{other}_correlate_is_used",
                "Cue conflict",
                f"With {target} as the target, the network uses {other} more if it matches often",
                f"the share of answers that follow it at a match of {most:g}, "
                f"minus that at {least:g},",
                used.sel(match=most) - used.sel(match=least),
                above=0,
            )
        )
    return judged


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    return ({} if data.attrs["papers_task"] else _effects(data)) | decodings.tables(data)


def _effects(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    """What the claims measure, where the paper claims nothing."""
    data = data.sel(scaling=data.attrs["scaling"], layer=data.attrs["headline_layer"])
    change = data.accuracy - data.untrained_accuracy
    of_other = change.sel(feature=data.correlate)
    rows = decodings.effects_table(
        {
            "target's change": change.sel(feature=data.target).transpose("task", "match", "split"),
            "other's change": of_other,
            "that, minus the lowest match's": of_other - of_other.isel(match=0, drop=True),
            "answers that follow the other": data.reliance.sel(feature=data.correlate),
        },
        shares=["answers that follow the other"],
    )
    rows.loc[rows["match"] == data.match[0].item(), "that, minus the lowest match's"] = ""
    return {decodings.effects_heading(data, "Reliance, and the change in decoding"): rows}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    data = data.sel(scaling=data.attrs["scaling"])
    drawn = {"change": _curves(data, change=True), "accuracy": _curves(data, change=False)}
    if "reliance" in data:
        drawn["reliance"] = _reliance(data)
    return drawn | {"training": _training(data)}


def _pair(panel: Axes, values: xr.DataArray) -> dict[str, Line2D]:
    """One task's target and correlate against the match. It returns their keys."""
    keys: dict[str, Line2D] = {}
    for feature, dashes in ((values.target.item(), "-"), (values.correlate.item(), "--")):
        colour = decodings.feature_colours(values.feature.values)[feature]
        line = {"color": colour, "linestyle": dashes, "marker": "o", "ms": 3}
        plots.mean_curve(panel, values.sel(feature=feature), "match", "split", **line)
        (keys[feature],) = panel.plot([], [], color=colour, label=plots.literal(feature))
    return keys


def _name_tasks(axes: np.ndarray, data: xr.Dataset) -> None:
    for top, bottom, task in zip(axes[0], axes[-1], data.task, strict=True):
        target, correlate = (plots.literal(x.item(), 12) for x in (task.target, task.correlate))
        top.set_title(f"target {target}, with {correlate}")
        bottom.set_xlabel(_MATCH)


def _reliance(data: xr.Dataset) -> Figure:
    figure, axes = plots.panels(1, data.sizes["task"], (2.3, 2.1), sharey=True)
    keys: dict[str, Line2D] = {}
    for panel, task in zip(axes[0], data.task.values, strict=True):
        keys |= _pair(panel, data.reliance.sel(task=task))
        chance = decodings.chance_line(panel, data.task_chance.sel(task=task))
    axes[0, 0].set(ylabel="share of answers", ylim=(-0.04, 1.04))
    _name_tasks(axes, data)
    plots.legend(figure, [*keys.values(), chance])
    return figure


def _curves(data: xr.Dataset, change: bool) -> Figure:
    shape = data.sizes["layer"], data.sizes["task"]
    figure, axes = plots.panels(*shape, (2.3, 1.7), sharex=True, sharey=True)
    keys: dict[str, Line2D] = {}
    for row, layer in zip(axes, data.layer.values, strict=True):
        for panel, task in zip(row, data.task.values, strict=True):
            of_task = data.sel(layer=layer, task=task)
            values = of_task.accuracy - of_task.untrained_accuracy if change else of_task.accuracy
            keys |= (drawn := _pair(panel, values))
            for feature in () if change else drawn:
                level = of_task.untrained_accuracy.sel(feature=feature).mean().item()
                panel.axhline(level, color=drawn[feature].get_color(), linestyle=":", linewidth=1)
            if change:
                panel.axhspan(0, 1, color="#F0E442", alpha=0.13, linewidth=0)
                panel.axhspan(-1, 0, color="#D55E00", alpha=0.08, linewidth=0)
                baseline = charts.baseline(panel, 0, decodings.before(data))
            else:
                baseline = decodings.chance_line(panel, data.chance.sel(feature=list(drawn)))
        row[0].set_ylabel(f"{plots.literal(layer)}\n{'change in ' * change}accuracy")
    axes[0, 0].set_ylim((-0.9, 0.9) if change else (0, 1.04))
    _name_tasks(axes, data)
    plots.legend(figure, [*keys.values(), baseline])
    add_title(figure, data)
    return figure


def _training(data: xr.Dataset) -> Figure:
    figure, ((axes,),) = plots.panels(1, 1, (5.6, 2.2))
    best = data.val_accuracy.max("epoch")
    for task in data.task.values:
        plots.mean_curve(
            axes, best.sel(task=task), "match", "split", marker="o", ms=3, label=plots.literal(task)
        )
    decodings.chance_line(axes, data.task_chance)
    axes.set(xlabel=_MATCH, ylabel="validation accuracy", ylim=(0, 1.04))
    figure.legend(loc="outside right center")
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
