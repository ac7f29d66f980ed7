"""Panels that any experiment or command may draw."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from featjax.analysis import statistics
from featjax.report import style
from featjax.report.rule_map import DIVERGING

_MOST_NUMBERS = 12


def legend(figure: Figure, handles: list[Any]) -> None:
    figure.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 6))


def intervals(values: xr.DataArray, over: str) -> np.ndarray:
    """The mean over a dimension and its 95% interval: three arrays of the other dimensions."""
    samples = values.transpose(..., over).values.astype(np.float64)
    return np.moveaxis(np.apply_along_axis(statistics.of_samples, -1, samples), -1, 0)


def mean_curve(axes: Axes, values: xr.DataArray, along: str, over: str, **line: Any) -> Any:
    """The mean's line, in a band of its 95% interval."""
    mean, low, high = intervals(values, over)
    (drawn,) = axes.plot(values[along], mean, **line)
    axes.fill_between(values[along], low, high, color=drawn.get_color(), alpha=0.18, linewidth=0)
    return drawn


def bars(axes: Axes, places: Any, estimates: np.ndarray, **bar: Any) -> Any:
    """From the values, and the low and high ends of their intervals."""
    value, low, high = estimates
    axes.vlines(places, low, high, color="k", linewidth=0.9, zorder=3)
    return axes.bar(places, value, **bar)


def grouped_bars(
    axes: Axes, estimates: np.ndarray, groups: list[str], kinds: dict[str, str]
) -> list[Any]:
    """Values up to 1, by (value and interval, group, kind). `kinds` gives each one's colour."""
    width, drawn = 0.8 / len(kinds), []
    for i, (label, colour) in enumerate(kinds.items()):
        places = np.arange(len(groups)) + (i - (len(kinds) - 1) / 2) * width
        drawn.append(bars(axes, places, estimates[..., i], width=width, color=colour, label=label))
    axes.set_xticks(range(len(groups)), groups)
    axes.set_yticks(np.linspace(0, 1, 6))
    axes.set_ylim(np.nanmin(estimates, initial=0), 1.22)
    axes.legend(loc="upper center", ncols=len(kinds), columnspacing=0.9, handlelength=1)
    return drawn


def baseline(axes: Axes, level: float, label: str) -> Any:
    return axes.axhline(level, color="#777", linestyle="--", linewidth=0.9, label=label, zorder=2)


def similarity_matrix(
    axes: Axes, matrix: np.ndarray, rows: Iterable[Any], columns: Iterable[Any]
) -> Any:
    """Values from −1 to 1, written out if there is room."""
    image = labelled_matrix(axes, matrix, rows, columns, limit=1, longest=28)
    if max(matrix.shape) <= _MOST_NUMBERS:
        for (i, j), value in np.ndenumerate(matrix):
            text = f"{value:z.2f}".replace("-", "−")
            colour = "k" if abs(value) < 0.6 else "w"
            axes.text(j, i, text, ha="center", va="center", color=colour, fontsize=7.5)
    return image


def labelled_matrix(
    axes: Axes,
    matrix: np.ndarray,
    rows: Iterable[Any],
    columns: Iterable[Any],
    limit: float = 0,
    longest: int = 18,
) -> Any:
    """A signed matrix with named rows and columns; black if it diverged."""
    limit = limit or float(np.abs(np.nan_to_num(matrix)).max()) or 1.0
    colours = DIVERGING.with_extremes(bad="k")
    image = axes.imshow(matrix, cmap=colours, vmin=-limit, vmax=limit, interpolation="nearest")
    size = 8 if max(matrix.shape) <= 16 else 6
    down, across = ([style.literal(name, longest) for name in names] for names in (rows, columns))
    axes.set_yticks(range(len(down)), down, fontsize=size)
    upright = max(map(len, across), default=0) <= 2 and len(across) <= 12
    axes.set_xticks(range(len(across)), across, fontsize=size, rotation=0 if upright else 90)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(True)
    return image
