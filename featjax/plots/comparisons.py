"""The figures of what `evaluate` found."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from featjax.base import checks
from featjax.labelled.names import REGION, TIME
from featjax.plots import charts, style
from featjax.plots.rule_maps import SEQUENTIAL
from featjax.plots.style import Look

_METHODS = {
    "pearson": "Pearson r",
    "spearman": "Spearman ρ",
    "rho_a": "ρₐ",
    "tau_a": "Kendall τₐ",
    "cosine": "cosine",
    "cosine_cov": "whitened cosine",
    "corr_cov": "whitened correlation",
    "encoding": "held-out r",
}
_CORRECTIONS = {"holm": "Holm", "bonferroni": "Bonferroni", "fdr": "FDR", "cluster": "cluster"}
_BAND: Look = {"color": "#bbb", "alpha": 0.6, "linewidth": 0, "label": "noise ceiling", "zorder": 0}
_MOST_BARS = 60
_MOST_MARKED = 24
_MOST_POINTS = 30
_MOST_NAMED = 14
MOST_PANELS = 12


def comparison(
    table: xr.Dataset,
    *,
    ax: Axes | None = None,
    cmap: str | Colormap | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
) -> Axes:
    """Draws what `analysis.evaluate` found: each subject, 95% intervals, tests and the ceiling.

    The best 60 models are bars. A line above them joins a dot on one model to a tick on each that
    it beats, at a corrected p < 0.05. With one further axis, such as layer or time, they are lines.
    An untrained control is pale or dashed. `comparison_panels` takes more axes.
    """
    if len(others := _axes_of(table)) > 1:
        raise checks.InputError(
            f"table is over {checks.listing(others)}. Select all but one, or use comparison_panels."
        )
    width = 5.4 if others else max(3.6, 0.36 * min(table.mean_score.size, _MOST_BARS) + 1.6)
    with style.drawing_in(ax, (width + 1.2, 3.8)) as ax:
        _draw(ax, table, cmap)
        ax.set_xlabel(charts.label_or("xlabel", xlabel, ax.get_xlabel()))
        ax.set_ylabel(charts.label_or("ylabel", ylabel, ax.get_ylabel()))
        if ax.get_legend_handles_labels()[0]:
            ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        note = textwrap.fill(_caption(table), round(16 * width))
        place: Look = {"xycoords": ("axes fraction", ax.xaxis.label), "textcoords": "offset points"}
        ax.annotate(note, (0, 0), (0, -6), va="top", fontsize=7.5, **place)
    return ax


def comparison_panels(table: xr.Dataset) -> Figure:
    """Draws `comparison` along time or depth, with a panel for each region or other label, up to
    12.

    With both time and layers, each model has its own panels, and a line for each layer.
    """
    others = sorted(_axes_of(table), key=lambda x: (not TIME.fullmatch(x), x != "layer"))
    along = [x for x in others if x == "layer" or not REGION.fullmatch(x)][:1]
    by_layer = "layer" in others and along != ["layer"]
    dims = (["model"] if by_layer else []) + [x for x in others if x not in (*along, "layer")]
    if not dims:
        return comparison(table).figure  # type: ignore[return-value]
    cells = list(itertools.product(*(range(table.sizes[dim]) for dim in dims)))
    count = min(len(cells), MOST_PANELS)
    columns = min(count, 3) if count != 4 else 2
    with style.house_style():
        figure, axes = style.panels(
            -(-count // columns), columns, (4.6 + 1.2 * by_layer, 3.6), sharey=True
        )
        keys: dict[Any, Any] = {}
        for ax, cell in zip(axes.flat, cells[:count], strict=False):
            in_cell = table.isel(dict(zip(dims, cell, strict=True)))
            ax.set_title(
                ", ".join(
                    style.literal(in_cell[x].item(), 40)
                    if in_cell[x].dtype.kind in "OUT"
                    else f"{x} {in_cell[x].item()}"
                    for x in dims
                )
            )
            _draw(
                ax,
                _layers_as_models(in_cell) if by_layer else in_cell,
                "viridis" if by_layer else None,
            )
            if by_layer:
                ax.legend(fontsize=6, loc="center left", bbox_to_anchor=(1, 0.5))
            else:
                keys |= dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
        for ax in axes.flat[count:]:
            ax.remove()
        if keys:
            figure.legend(handles=keys.values(), loc="outside upper center", ncols=2 * columns)
        note = _caption(table) + (
            f" The first {count} of {len(cells)} panels." if count < len(cells) else ""
        )
        figure.supxlabel(textwrap.fill(note, 85 * columns), fontsize=7.5)
    return figure


def _axes_of(table: xr.Dataset) -> list[str]:
    if "mean_score" not in checks.instance("table", table, xr.Dataset, "a Dataset from evaluate"):
        raise checks.InputError("table must be a Dataset from analysis.evaluate.")
    return [str(dim) for dim in table.mean_score.dims if dim not in ("model", "state")]


def _layers_as_models(table: xr.Dataset) -> xr.Dataset:
    """One model's layers in its own order; or the model alone, if it has none."""
    depth = table.depth.values if "depth" in table.coords else np.arange(table.sizes["layer"])
    order = np.argsort(depth)[: np.isfinite(depth).sum()]
    name = table.model.item()
    as_models = table.drop_vars(["model", "depth"], errors="ignore").rename(layer="model")
    return (
        as_models.isel(model=order)
        if len(order)
        else as_models.isel(model=[0]).assign_coords(model=[name])
    )


def _test(table: xr.Dataset) -> xr.DataArray:
    """A cosine is above 0 by chance, so it is tested against that."""
    name = "p_chance" if "p_chance" in table else "p_zero"
    return table.get(f"{name}_corrected", table[name])


def _caption(table: xr.Dataset) -> str:
    about = table.attrs
    count = table.sizes.get("subject", 1)
    words = f"n = {count} subject{'s' * (count != 1)}, {about.get('stimuli', 0):,} stimuli."
    if count > 1:
        words += " Faint marks are subjects."
    if table.low.notnull().any():
        over = about.get("resample", "subjects").replace("both", "subjects and stimuli")
        how = _CORRECTIONS.get(about.get("correction", ""))
        marked = "Marks at the foot:" if (_test(table) < 0.05).any() else "None is"
        words += f" 95% intervals are over {over}. {marked} above "
        words += "chance" if "p_chance" in table else "zero"
        words += f" at p < 0.05, {f'{how}-corrected' if how else 'uncorrected'}."
    else:
        words += " That is too few for intervals or tests."
    if (
        "reliability" in table
        and (table.reliability.notnull() & table.ceiling_lower.isnull()).any()
    ):
        words += " Where there is no noise ceiling, the subjects agree too little for one."
    if "controls" in about:
        words += f" Controlling for {style.literal(about['controls'], 60)}."
    return words + (
        f" Reweighted by {style.literal(about['reweight'])}." if "reweight" in about else ""
    )


def _draw(ax: Axes, table: xr.Dataset, cmap: str | Colormap | None) -> None:
    others = _axes_of(table)
    count = min(table.sizes["model"], _MOST_BARS)
    shades: Sequence[Any] = list(style.colours(cmap, SEQUENTIAL)(np.linspace(0, 0.92, count)))
    if cmap is None and (count <= len(style.COLOURS) or not others):
        shades = style.COLOURS[:count] if others else style.COLOURS[:1] * count
    table = (
        table
        if "state" in table.dims
        else table.drop_vars("state", errors="ignore").expand_dims(state=["trained"])
    )
    marks = _lines(ax, table, shades, others[0]) if others else _bars(ax, table, shades)
    ax.axhline(0, color="k", linewidth=0.6)
    # Rows of marks below the data, which stay there if the limits change.
    step = min(0.022, 0.2 / max(len(marks), 1))
    for row, (places, look) in enumerate(marks[::-1]):
        height = np.full(len(places), 0.02 + step * row)
        ax.plot(places, height, transform=ax.get_xaxis_transform(), linestyle="none", **look)
    low = np.fmin.reduce([ax.dataLim.y0, 0])
    high = np.fmax.reduce([ax.dataLim.y1, 0.01])
    ax.update_datalim([(ax.dataLim.x0, low - (high - low) * 1.2 * step * (len(marks) + 1))])
    ax.autoscale_view()
    method = _METHODS.get(table.attrs.get("method", ""), "score")
    ax.set_ylabel(("partial " if "controls" in table.attrs else "") + method)


def _states(table: xr.Dataset) -> list[xr.Dataset]:
    """A model's trained scores; and its control's, unless it has none or they are the same."""
    first, *others = (table.isel(state=i) for i in range(table.sizes["state"]))
    scores = (x.mean_score.values for x in others)
    same = [
        np.isnan(x).all() or np.array_equal(x, first.mean_score, equal_nan=True) for x in scores
    ]
    return [first, *(x for x, skip in zip(others, same, strict=True) if not skip)]


def _bars(ax: Axes, table: xr.Dataset, shades: Sequence[Any]) -> list[tuple[np.ndarray, Look]]:
    best = np.argsort(-table.mean_score.isel(state=0).values)[: len(shades)]
    states = _states(table.isel(model=best, other_model=best, missing_dims="ignore"))
    width = 0.7 / len(states)
    passed = []
    for i, in_state in enumerate(states):
        places = np.arange(len(best)) + (i - (len(states) - 1) / 2) * width
        look: Look = {"alpha": 0.35, "label": style.literal(in_state.state.item())} if i else {}
        charts.bars(
            ax,
            places,
            np.array([in_state.mean_score, in_state.low, in_state.high]),
            color=shades,
            width=width,
            **look,
        )
        spread = width * (0.12 + np.linspace(0, 0.3, in_state.sizes["subject"]))
        dots: Look = {"color": "k", "alpha": 0.4, "markersize": 2.5, "markeredgewidth": 0}
        ax.plot((places[:, None] + spread).ravel(), in_state.score.values.ravel(), "o", **dots)
        passed += list(places[_test(in_state).values < 0.05])
    table = states[0]
    _name_places(ax, table.model.values)
    margin = 0.6 + max(3 - len(best), 0) / 2
    ax.set_xlim(-margin, len(best) - 1 + margin)
    if np.isfinite(ceiling := [table.ceiling_lower.item(), table.ceiling_upper.item()]).all():
        ax.axhspan(*ceiling, **_BAND)
    if "p_difference" in table and len(best) <= _MOST_MARKED:
        top = np.nanmax([*table.high.values, *table.score.values.ravel(), *ceiling, 0.01])
        heights = (top * (1.06 + 0.045 * i) for i in itertools.count())
        beaten = ((table.p_difference < 0.05) & (table.difference > 0)).values
        for number, winner in enumerate(np.flatnonzero(beaten.any(axis=1))[::-1]):
            losers = np.flatnonzero(beaten[winner])
            height = next(heights)
            line: Look = {"color": "k", "linewidth": 0.7, "markersize": 3.5}
            ax.plot([winner, *losers], [height] * (1 + len(losers)), marker=3, **line)
            ax.plot(
                winner, height, "o-", label=None if number else "beats the ticked models", **line
            )
    return [(np.array(passed), {"marker": "*", "color": "k", "markersize": 5})]


def _name_places(ax: Axes, names: np.ndarray, places: np.ndarray | None = None) -> None:
    turned: Look = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(
        range(len(names)) if places is None else places, map(style.literal, names), **turned
    )


def _places(ax: Axes, table: xr.Dataset, dim: str) -> xr.DataArray:
    """Where each label lies, perhaps for each model. It names the axis too."""
    labels = table[dim]
    unit = table.attrs.get("time_unit") if TIME.fullmatch(dim) else None
    if dim == "layer" and "depth" in table.coords and labels.dtype.kind not in "iuf":
        depths = table.depth.dropna("model", how="all")
        if (depths == depths[0]).all() and len(labels) <= _MOST_NAMED:
            _name_places(ax, labels.values, depths[0].values)
        ax.set_xlabel("relative depth")
        return table.depth
    ax.set_xlabel(style.literal(f"{dim} ({unit})" if unit else dim))
    if labels.dtype.kind in "iuf":
        return labels
    _name_places(ax, labels.values)
    return xr.DataArray(np.arange(len(labels)), dims=dim)


def _lines(
    ax: Axes, table: xr.Dataset, shades: Sequence[Any], dim: str
) -> list[tuple[np.ndarray, Look]]:
    places = _places(ax, table, dim)
    marks = []
    dashed = None
    for i, shade in enumerate(shades):
        x = places.isel(model=i, missing_dims="ignore").values
        # A model without layers is level across the others' depth.
        order = np.argsort(x)[: np.isfinite(x).sum()] if np.isfinite(x).any() else np.zeros(2, int)
        x = x[order] if np.isfinite(x).any() else np.array([0.0, 1.0])
        few = len(x) < _MOST_POINTS
        name = f" {style.literal(table.model.values[i], 40)}"
        for control, in_state in enumerate(_states(table.isel({"model": i, dim: order}))):
            if control:
                ax.plot(x, in_state.mean_score, "--", color=shade, linewidth=1)
                dashed = in_state.state.item()
            else:
                ax.plot(
                    x,
                    in_state.mean_score,
                    color=shade,
                    marker=("o" if few else ""),
                    ms=3,
                    label=name,
                )
                faint: Look = {
                    "marker": ("o" if few else ""),
                    "markersize": 2,
                    "markeredgewidth": 0,
                }
                faint |= {"linewidth": 0 if few else 0.3, "alpha": 0.45 if few else 0.2}
                ax.plot(x, in_state.score.transpose(dim, "subject"), color=shade, **faint)
            ax.fill_between(
                x, in_state.low, in_state.high, color=shade, alpha=0.07 if control else 0.16, lw=0
            )
            look: Look = {"marker": "*" if few else "s", "markersize": 5 if few else 2}
            look |= {"color": shade, "alpha": 0.4 if control else 1}
            marks.append((x[_test(in_state).values < 0.05], look))
    if dashed:
        ax.add_line(
            Line2D([], [], color="k", linestyle="--", linewidth=1, label=style.literal(dashed))
        )
    bounds = [
        x.isel(state=0, missing_dims="ignore") for x in (table.ceiling_lower, table.ceiling_upper)
    ]
    if bounds[0].notnull().any() and dim in bounds[0].dims:
        order = np.argsort(places.values)
        ax.fill_between(places[order], bounds[0][order], bounds[1][order], **_BAND)
    elif bounds[0].notnull().any():
        ax.axhspan(bounds[0].item(), bounds[1].item(), **_BAND)
    return marks
