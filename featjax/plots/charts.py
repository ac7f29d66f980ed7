"""Panels that any experiment or command may draw."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike
from scipy.spatial.distance import squareform

from featjax.analysis import uncertainty
from featjax.base import checks
from featjax.labelled.conversion import as_labelled
from featjax.labelled.values import Labelled
from featjax.plots import style
from featjax.plots.rule_maps import DIVERGING, SEQUENTIAL

_MOST_NUMBERS = 12
_MOST_NAMES = 40


def legend(figure: Figure, handles: Sequence[Artist | BarContainer]) -> None:
    """One legend for the whole figure, below it."""
    figure.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 6))


def intervals(values: xr.DataArray, over: str) -> np.ndarray:
    """The mean over a dimension and its 95% interval: three arrays of the other dimensions."""
    samples = values.transpose(..., over).values
    return np.moveaxis(np.apply_along_axis(uncertainty.usual_interval, -1, samples), -1, 0)


def mean_curve(ax: Axes, values: xr.DataArray, along: str, over: str, **line: Any) -> Line2D:
    """The mean's line, in a band of its 95% interval."""
    mean, low, high = intervals(values, over)
    x = values[along].values
    if x.dtype.kind in "OUT":  # As literal text, in which "$" starts no mathematics.
        x = np.array([str(label).replace("$", r"\$") for label in x])
    (drawn,) = ax.plot(x, mean, **line)
    ax.fill_between(x, low, high, color=drawn.get_color(), alpha=0.18, linewidth=0)
    return drawn


def bars(ax: Axes, places: ArrayLike, estimates: np.ndarray, **bar: Any) -> BarContainer:
    """Bars with their intervals. `estimates` has the values, the low ends and the high ends."""
    value, low, high = estimates
    ax.vlines(places, low, high, color="k", linewidth=0.9, zorder=3)
    return ax.bar(places, value, **bar)


def matrix(
    ax: Axes,
    values: np.ndarray,
    rows: Iterable[object],
    columns: Iterable[object],
    limit: float = 0,
    numbers: bool = False,
) -> AxesImage:
    """A signed matrix with named rows and columns, in which NaN is black.

    Colours span ±`limit`; by default the largest value. `numbers` writes the values, if they fit.
    """
    limit = limit or float(np.abs(np.nan_to_num(values)).max()) or 1.0
    colours = DIVERGING.with_extremes(bad="k")
    image = ax.imshow(values, cmap=colours, vmin=-limit, vmax=limit, interpolation="nearest")
    _name_ticks(ax, rows, columns, 28 if numbers else 18)
    if numbers and max(values.shape) <= _MOST_NUMBERS:
        for (i, j), value in np.ndenumerate(values):
            text = f"{value:z.2f}".replace("-", "−")
            colour = "k" if abs(value) < 0.6 * limit else "w"
            ax.text(j, i, text, ha="center", va="center", color=colour, fontsize=7.5)
    return image


def _name_ticks(ax: Axes, rows: Iterable[object], columns: Iterable[object], longest: int) -> None:
    down, across = ([style.literal(name, longest) for name in names] for names in (rows, columns))
    size = 8 if max(len(down), len(across)) <= 16 else 6
    ax.set_yticks(range(len(down)), down, fontsize=size)
    upright = max(map(len, across), default=0) <= 2 and len(across) <= 12
    ax.set_xticks(range(len(across)), across, fontsize=size, rotation=0 if upright else 90)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(True)


def curves(
    values: xr.DataArray,
    x: str | None = None,
    hue: str | None = None,
    *,
    over: str = "seed",
    ax: Axes | None = None,
    cmap: str | Colormap | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
) -> Axes:
    """The mean `over` seeds in its 95% interval, along `x`, with a line for each label of `hue`.

    If the labels of `x` are text, they have no order. Each then gets a point with its interval,
    and a dot for each seed. By default `x` is the last of the other dimensions, and `hue` the one
    before it.
    """
    checks.instance("values", values, xr.DataArray, "a DataArray")
    if checks.instance("over", over, str, "a dimension's name") not in values.dims:
        values = values.drop_vars(over, errors="ignore").expand_dims(over)
    checks.instance("hue", hue, str | None, "a dimension's name")
    dims = [str(dim) for dim in values.dims if dim != over]
    x = checks.choice("x", next((d for d in dims[::-1] if d != hue), "") if x is None else x, dims)
    rest = [dim for dim in dims if dim != x]
    if len(rest) > 1 or (hue is not None and [hue] != rest):
        raise checks.InputError(
            f"values is over {checks.listing(values.dims)}, but curves are over x, hue and {over}."
        )
    lines = [values.isel({rest[0]: i}) for i in range(values.sizes[rest[0]])] if rest else [values]
    shades = style.colours(cmap, SEQUENTIAL)(np.linspace(0, 0.92, len(lines)))
    with style.drawing_in(ax, (3.8, 2.6)) as ax:
        for i, (line, shade) in enumerate(zip(lines, shades, strict=True)):
            colour: style.Look = {"color": shade} if cmap or len(lines) > len(style.COLOURS) else {}
            colour["label"] = style.literal(line[rest[0]].item()) if rest else None
            if values[x].dtype.kind in "OSUTb":
                width = 0.7 / len(lines)
                _points(ax, line, x, over, (i + 0.5) * width - 0.35, width, colour)
            else:
                mean_curve(ax, line, x, over, **colour)
        ax.set(xlabel=label_or("xlabel", xlabel, x), ylabel=label_or("ylabel", ylabel, values.name))
        if rest:
            ax.legend(title=style.literal(rest[0]))
    return ax


def _points(
    ax: Axes, values: xr.DataArray, x: str, over: str, shift: float, width: float, look: style.Look
) -> None:
    """Draws each condition's mean with its interval, and beside it the values of the seeds."""
    mean, low, high = intervals(values, over)
    seeds = values.transpose(x, over).values
    places = np.arange(len(mean)) + shift
    gap = min(width, 0.35) / 5
    (drawn,) = ax.plot(places - gap, mean, "o", markersize=5, **look)
    ax.vlines(places - gap, low, high, drawn.get_color())
    spread = places[:, None] + gap * np.linspace(0.3, 1.8, seeds.shape[1])
    ax.scatter(spread, seeds, 7, color=drawn.get_color(), alpha=0.45, linewidths=0)
    names = [style.literal(name) for name in values[x].values]
    slant: style.Look = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 36 else {}
    ax.set_xticks(range(len(names)), names, **slant)
    ax.set_xlim(-0.5, len(names) - 0.5)


def rdm(
    values: ArrayLike | Labelled,
    *,
    ax: Axes | None = None,
    cmap: str | Colormap | None = None,
    labels: Sequence[str] | None = None,
    label: str = "dissimilarity",
) -> Axes:
    """An RDM, square or condensed. `labels` name the stimuli, and `label` the colour bar."""
    source = as_labelled("values", values, "distances")
    if source.axes or not source.count:
        raise checks.InputError("values must be one RDM. Select one of a stack first.")
    names = source.stimuli if labels is None else checks.names("labels", labels)
    if names is not None and len(names) != source.count:
        raise checks.InputError(f"labels has {len(names)} names, for {source.count} stimuli.")
    with style.drawing_in(ax, (3.8, 3.2)) as ax:
        image = ax.imshow(squareform(source.at(())), style.colours(cmap, SEQUENTIAL))
        if names is not None and len(names) <= _MOST_NAMES:
            _name_ticks(ax, names, names, 18)
        ax.figure.colorbar(image, ax=ax, label=label_or("label", label, ""))
    return ax


def label_or(name: str, given: object, usual: object) -> str:
    return (
        style.literal(usual or "") if given is None else checks.instance(name, given, str, "text")
    )
