"""A probability over the rule space, and the curves that it came from."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from featjax.plots import style
from featjax.plots.rule_maps import RuleMap

_MOST_SUBJECTS, _GROUPS = 4, 3


def figure(
    probability: xr.DataArray, plausible: xr.DataArray, fits: bool, subjects: xr.Dataset
) -> Figure:
    """The fields of a `rules.Inference`. Only the first few subjects' curves are drawn."""
    kinds = [kind for kind in ("error", "rdms") if kind in subjects]
    shown = subjects.isel(subject=slice(_MOST_SUBJECTS))
    with style.applied():
        drawn, (axes,) = style.panels(1, 1 + len(kinds), (3.9, 3.0))
        plane = RuleMap(xr.zeros_like(plausible), None, ())
        title = "Outlined: the 90% region" if fits else "No rule fits, so this map means nothing"
        norm = PowerNorm(0.5, 0, probability.max().item())
        plane.draw(
            axes[0], probability.values.T, title, "probability", norm, "Blues" if fits else "Greys"
        )
        if fits:
            plane.outline(axes[0], plausible.values.T)
        for ax, kind in zip(axes[1:], kinds, strict=True):
            _curves(ax, shown, kind)
        if (count := subjects.sizes["subject"]) > 1:
            title = "subject" if count <= _MOST_SUBJECTS else f"first subjects of {count}"
            names = [style.literal(name, 16) for name in shown.subject.values]
            marks = {line.get_color(): line for line in axes[1].lines if line.get_marker() == "o"}
            drawn.legend(marks.values(), names, title=title, loc="outside right upper")
    return drawn


def _curves(ax: Axes, subjects: xr.Dataset, kind: str) -> None:
    for i, colour in zip(range(subjects.sizes["subject"]), style.COLOURS, strict=False):
        data, fitted = subjects[kind].values[i], subjects[f"fitted_{kind}"].values[i]
        if kind == "rdms":
            # Pairs are grouped by the fit, so that noise cannot pull the groups apart.
            order = np.argsort(fitted.mean(axis=0))
            groups = np.array_split(order, _GROUPS)
            data, fitted = (
                np.transpose([x[:, g].mean(axis=1) for g in groups]) for x in (data, fitted)
            )
        ax.plot(subjects.fitted_epoch, fitted, color=colour, linewidth=1)
        ax.plot(subjects.epoch, data, "o", color=colour, markersize=2.5)
    label = "error" if kind == "error" else "mean distance of near, middle and far pairs"
    ax.set(title="Dots: data. Lines: the best fit", xlabel="time", ylabel=label)
