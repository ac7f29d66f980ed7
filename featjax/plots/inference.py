"""The figure of what `infer` found."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from featjax.plots import style
from featjax.plots.rule_maps import RuleMap

_MOST_SUBJECTS = 4
_GROUPS = 3
_PROBABILITY = "Purples"
_BAR = "#54278f"


def figure(
    learners: xr.DataArray,
    probability: xr.DataArray,
    plausible: xr.DataArray,
    fits: bool,
    subjects: xr.Dataset,
) -> Figure:
    """The fields of a `rules.Inference`. Only the first few subjects' curves are drawn."""
    kinds = [kind for kind in ("error", "accuracy", "rdms") if kind in subjects]
    shown = subjects.isel(subject=slice(_MOST_SUBJECTS))
    with style.house_style():
        widths = [1, max(0.1 * len(learners), 0.45), *[1] * len(kinds)]
        drawn, (axes,) = style.panels(1, len(widths), (3.3, 3.2), width_ratios=widths)
        names = [style.literal(name, 20) for name in learners.learner.values]
        bars = axes[1].bar(range(len(names)), learners, color=_BAR if fits else "0.7")
        axes[1].bar_label(bars, fmt="{:.0%}", fontsize=8)
        axes[1].set_xticks(
            range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor"
        )
        axes[1].set(title="Families", ylabel="probability", ylim=(0, 1.08))
        plane = RuleMap(xr.zeros_like(plausible), None, ())
        title = (
            f"Among the {names[0]}: the 90% region"
            if fits
            else "No learner fits, so this map means nothing"
        )
        norm = PowerNorm(0.5, 0, probability.max().item())
        # The subjects have the colours, so probability has none of theirs.
        colours = _PROBABILITY if fits else "Greys"
        plane.draw(axes[0], probability.values.T, title, "probability", norm, colours)
        if fits:
            plane.outline(axes[0], plausible.values.T)
        for ax, kind in zip(axes[2:], kinds, strict=True):
            _curves(ax, shown, kind)
        if (count := subjects.sizes["subject"]) > 1:
            title = "subject" if count <= _MOST_SUBJECTS else f"first subjects of {count}"
            names = [style.literal(name, 16) for name in shown.subject.values]
            marks = {line.get_color(): line for line in axes[2].lines if line.get_marker() == "o"}
            drawn.legend(marks.values(), names, title=title, loc="outside right upper")
    return drawn


def _curves(ax: Axes, subjects: xr.Dataset, kind: str) -> None:
    for i, colour in zip(range(subjects.sizes["subject"]), style.COLOURS, strict=False):
        data = subjects[kind].values[i]
        fitted = subjects[f"fitted_{kind}"].values[i]
        if np.isnan(data).all():
            continue
        if kind == "rdms":
            # Pairs are grouped by the fit, so that noise cannot pull the groups apart.
            order = np.argsort(np.nanmean(fitted, axis=0))
            groups = np.array_split(order, _GROUPS)
            data, fitted = (
                np.transpose([x[:, g].mean(axis=1) for g in groups]) for x in (data, fitted)
            )
        ax.plot(subjects.fitted_epoch, fitted, color=colour, linewidth=1)
        ax.plot(subjects.isel(subject=i).epoch, data, "o", color=colour, markersize=2.5)
    label = kind if kind != "rdms" else "mean distance of near, middle and far pairs"
    ax.set(title="Dots: data. Lines: the best fit", xlabel="time", ylabel=label)
