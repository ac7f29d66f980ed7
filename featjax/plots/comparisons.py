"""The field's usual figure of models against subjects."""

import itertools
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from featjax.base import checks
from featjax.plots import charts, style
from featjax.plots.rule_maps import SEQUENTIAL

_METHODS = {"pearson": "Pearson r", "spearman": "Spearman ρ", "rho_a": "ρₐ", "tau_a": "Kendall τₐ"}
_BAND: Any = {"color": "#bbb", "alpha": 0.6, "linewidth": 0, "label": "noise ceiling", "zorder": 0}
_MOST_BARS, _MOST_MARKED = 60, 24


def comparison(
    table: xr.Dataset,
    *,
    ax: Axes | None = None,
    cmap: str | Colormap | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
) -> Axes:
    """Draws what `analysis.evaluate` found: 95% intervals, and the noise ceiling as a band.

    The best 60 models are bars. A line above them joins a dot on one model to a tick on each that
    it beats, at a corrected p < 0.05. With one further axis, such as layer or time, they are lines.
    """
    if "mean_score" not in checks.instance("table", table, xr.Dataset, "a Dataset from evaluate"):
        raise checks.InputError("table must be a Dataset from analysis.evaluate.")
    others = [str(dim) for dim in table.mean_score.dims if dim != "model"]
    if len(others) > 1:
        raise checks.InputError(
            f"table is over {checks.listing(others)}. Select all but one first."
        )
    count = min(table.sizes["model"], _MOST_BARS)
    shades: Any = style.colours(cmap, SEQUENTIAL)(np.linspace(0, 0.92, count))
    if cmap is None and (count <= len(style.COLOURS) or not others):
        shades = style.COLOURS[:count] if others else style.COLOURS[:1] * count
    with style.drawing_in(ax, (5.4 if others else max(3.2, 0.36 * count + 1.6), 3.4)) as ax:
        (_lines if others else _bars)(ax, table, list(shades))
        ax.axhline(0, color="k", linewidth=0.6)
        usual = _METHODS.get(table.attrs.get("method", ""), "score")
        ax.set_xlabel(charts.label_or("xlabel", xlabel, "".join(others)))
        ax.set_ylabel(charts.label_or("ylabel", ylabel, usual))
        if ax.get_legend_handles_labels()[0]:
            ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def _bars(ax: Axes, table: xr.Dataset, shades: list) -> None:
    best = np.argsort(-table.mean_score.values)[: len(shades)]
    table = table.isel(model=best, other_model=best, missing_dims="ignore")
    estimates = np.array([table.mean_score, table.low, table.high])
    charts.bars(ax, range(len(best)), estimates, color=shades, width=0.7)
    ax.set_xticks(
        range(len(best)),
        map(style.literal, table.model.values),
        rotation=45,
        ha="right",
        rotation_mode="anchor",
    )
    ceiling = table.ceiling_lower.item(), table.ceiling_upper.item()
    if np.isfinite(ceiling).all():
        ax.axhspan(*ceiling, **_BAND)
    if "p_difference" not in table or len(best) > _MOST_MARKED:
        return
    top = np.nanmax([*estimates.ravel(), *ceiling, 0.01])
    heights = (top * (1.06 + 0.045 * i) for i in itertools.count())
    beaten = ((table.p_difference < 0.05) & (table.difference > 0)).values
    for number, winner in enumerate(np.flatnonzero(beaten.any(axis=1))[::-1]):
        losers, height = np.flatnonzero(beaten[winner]), next(heights)
        line: Any = {"color": "k", "linewidth": 0.7, "markersize": 3.5}
        ax.plot([winner, *losers], [height] * (1 + len(losers)), marker=3, **line)
        ax.plot(winner, height, "o-", label=None if number else "beats the ticked models", **line)


def _lines(ax: Axes, table: xr.Dataset, shades: list) -> None:
    labels = table[table.mean_score.dims[1]]
    if numeric := labels.dtype.kind in "iuf":
        table = table.sortby(labels)
    places = np.sort(labels.values) if numeric else np.arange(len(labels))
    for i, shade in enumerate(shades):
        own = table.isel(model=i)
        marker = "o" if len(places) < 30 else None
        ax.plot(
            places,
            own.mean_score,
            color=shade,
            marker=marker,
            ms=3,
            label=f" {style.literal(own.model.item())}",
        )
        ax.fill_between(places, own.low, own.high, color=shade, alpha=0.18, linewidth=0)
    if table.ceiling_lower.notnull().any():
        low, high = (
            np.broadcast_to(x, places.shape) for x in (table.ceiling_lower, table.ceiling_upper)
        )
        ax.fill_between(places, low, high, **_BAND)
    if not numeric:
        ax.set_xticks(
            places,
            map(style.literal, labels.values),
            rotation=45,
            ha="right",
            rotation_mode="anchor",
        )
