"""A measure drawn over a plane of two parameters, by default (γ, η)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.scale import SymmetricalLogScale
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.plots import style
from featjax.plots.style import Look, literal, power, signed

_MISSING = "#c4c4c4"
_DIVERGED = "black"
_CHAOS_HATCH = "//////"
_MARKERS = "osD^vP"
_LABELS = {"gamma": "γ (top-down feedback)", "eta": "η (Hebbian strength)"}
# The height of the linear part of a logarithmic axis, in decades on each side of zero.
_LINEAR = 0.3

# Without its darkest end, which could pass for a diverged cell.
SEQUENTIAL = ListedColormap(matplotlib.colormaps["viridis"](np.linspace(0.12, 1, 256)))
DIVERGING = ListedColormap(matplotlib.colormaps["RdBu_r"](np.linspace(0.06, 0.94, 256)))
_TITLES = {
    "lag": ("Progressive differentiation", "lag (epochs)"),
    "stages": ("Stage-like transitions", "flat stages"),
    "plateaus": ("Plateaus, as the authors count them", "plateaus"),
    "illusion": ("Illusory correlation", "activation × epochs"),
    "final_error": ("Final error", "summed squared error"),
}


def _bulk_scale(values: np.ndarray) -> tuple[Normalize, str]:
    """A colour scale from zero over all but the outliers, with arrows where it clips."""
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [2, 98]) if finite.size else (0, 1)
    low = low if low < -0.1 * abs(high) else 0
    high = high if high > 0 else 1
    under = bool((finite < low).any())
    over = bool((finite > high).any())
    extend = ("neither", "max", "min", "both")[2 * under + over]
    return Normalize(low, high), extend


class _Scale:
    """A parameter's axis: symmetric-logarithmic for η, and for values that span decades."""

    def __init__(self, name: str, values: np.ndarray) -> None:
        self.name = name
        self.values = values
        sizes = np.abs(values[values != 0])
        self._smallest = float(min(sizes, default=1.0))
        uneven = len(values) > 2 and np.diff(values).max() > 5 * np.diff(values).min()
        self._log = name == "eta" or (uneven and sizes.max() > 9 * self._smallest)
        if self._log:
            threshold = (
                self._smallest if values.min() <= 0 <= values.max() else self._smallest / 100
            )
            self._scale = SymmetricalLogScale(None, linthresh=threshold, linscale=_LINEAR)
            to_axis = self._scale.get_transform()
            self.edges = to_axis.inverted().transform(
                _edges(to_axis.transform(values), threshold / 4)
            )
        else:
            self.edges = _edges(values, lone=0.5)

    def apply(self, ax: Axes, side: str) -> None:
        settings = {"label": _LABELS.get(self.name, literal(self.name)), "lim": self.edges[[0, -1]]}
        if self._log:
            ax.set(**{f"{side}scale": self._scale})
            getattr(ax, f"set_{side}ticks")(*self._ticks())
        ax.set(**{side + key: value for key, value in settings.items()})

    def _ticks(self) -> tuple[ArrayLike, list[str]]:
        largest = np.abs(self.edges).max()
        # The smallest decade would crowd the label of zero.
        first = int(np.ceil(np.log10(self._smallest * 2)))
        powers = range(first, int(np.floor(np.log10(largest))) + 1)
        if len(powers) < 2 or len(self.values) <= 7:
            places = self._scale.get_transform().transform(self.values)
            beside_zero = (places != 0) & (np.abs(places) < np.ptp(places) / 12) & (0 in places)
            shown = self.values[~beside_zero]
            return shown, [signed(float(f"{value:.2g}")) for value in shown]
        decades = [10.0**exponent for exponent in powers[:: -(-len(powers) // 6)]]
        ticks = [0.0, *decades, *(-decade for decade in decades)]
        return ticks, [power(tick) for tick in ticks]


class RuleMap:
    """Draws maps that share a grid, its diverged and chaotic cells, and its named rules.

    `diverged` and `chaotic` are over (x, y, seed), and `named` holds (name, x, y). For a single
    map, `rule_map` is simpler.
    """

    def __init__(
        self,
        diverged: xr.DataArray,
        chaotic: xr.DataArray | None = None,
        named: Iterable[tuple[str, float, float]] = (),
        x: str = "gamma",
        y: str = "eta",
    ) -> None:
        self._x, self._y = (_Scale(name, diverged[name].values) for name in (x, y))
        self._diverged = self.mean(diverged) >= 0.5
        self._chaotic = None if chaotic is None else (self.mean(chaotic) >= 0.5) & ~self._diverged
        self._named = list(named)

    def mean(self, values: xr.DataArray) -> np.ndarray:
        """The mean over seeds, as (y, x); missing unless at least half of them have a value."""
        values = values if "seed" in values.dims else values.expand_dims("seed")
        present = values.notnull().mean("seed") >= 0.5
        return values.mean("seed").where(present).transpose(self._y.name, self._x.name).values

    def draw(
        self,
        ax: Axes,
        values: np.ndarray,
        title: str,
        label: str,
        norm: Normalize | np.ndarray | None = None,
        cmap: Colormap | str = SEQUENTIAL,
        **bar: Any,
    ) -> None:
        """One map of `values`, (y, x), with its colour bar.

        By default the colours run from zero over all but the outliers. An array as `norm` gives
        that scale for its values, so that several maps can share it.
        """
        if not isinstance(norm, Normalize):
            norm, bar["extend"] = _bulk_scale(values if norm is None else norm)
        x = self._x.edges
        y = self._y.edges
        ax.set_facecolor(_MISSING)
        mesh = ax.pcolormesh(x, y, self._mask(values), cmap=cmap, norm=norm, rasterized=True)
        lost = np.ma.masked_where(~self._diverged, np.zeros(values.shape))
        ax.pcolormesh(x, y, lost, cmap=ListedColormap([_DIVERGED]), rasterized=True)
        if self._chaotic is not None and self._chaotic.any():
            squares = [
                [(x[j], y[i]), (x[j + 1], y[i]), (x[j + 1], y[i + 1]), (x[j], y[i + 1])]
                for i, j in np.argwhere(self._chaotic)
            ]
            region = Path.make_compound_path_from_polys(np.array(squares))
            ax.add_artist(PathPatch(region, fill=False, ec="#222", lw=0, hatch=_CHAOS_HATCH))
        for (_, *point), marker in zip(self._named, _MARKERS, strict=False):
            ax.plot(*point, **_marker_style(marker), zorder=5)
        self._x.apply(ax, "x")
        self._y.apply(ax, "y")
        ax.minorticks_off()
        ax.set_title(title)
        ax.spines[:].set_visible(True)
        ax.figure.colorbar(mesh, ax=ax, label=label, pad=0.02, **bar).minorticks_off()

    def contours(self, ax: Axes, values: np.ndarray, levels: Sequence[float]) -> None:
        """Labelled lines of equal `values`, (y, x)."""
        shown = self._mask(values)
        inside = [level for level in levels if shown.count() and shown.min() < level < shown.max()]
        if min(values.shape) > 1 and inside:
            x = self._x.values
            y = self._y.values
            lines = ax.contour(x, y, shown, inside, colors="#222", linewidths=0.7)
            edge: list[Any] = [withStroke(linewidth=1.8, foreground="w")]  # It shows on any colour.
            for artist in (*ax.clabel(lines, fmt=signed, fontsize=7), lines):
                artist.set_path_effects(edge)

    def outline(self, ax: Axes, where: np.ndarray) -> None:
        """Around the cells that are True in `where`, (y, x)."""
        x = self._x.edges
        y = self._y.edges
        padded = np.pad(where, 1)
        i, j = np.nonzero(np.diff(padded[1:-1], axis=1))
        ax.vlines(x[j], y[i], y[i + 1], "#D55E00", linewidth=1.2, zorder=4)
        i, j = np.nonzero(np.diff(padded[:, 1:-1], axis=0))
        ax.hlines(y[i], x[j], x[j + 1], "#D55E00", linewidth=1.2, zorder=4)

    def dots(self, ax: Axes, where: np.ndarray) -> None:
        """A dot in each cell that is True in `where`, (y, x)."""
        rows, columns = np.nonzero(where & ~self._diverged)
        ax.plot(self._x.values[columns], self._y.values[rows], "k.", markersize=2.5, zorder=6)

    def legend(self, figure: Figure, missing: str | None = "too little learned to measure") -> None:
        """The named rules and the special cells, below the figure."""
        handles: list[Artist] = [
            Line2D([], [], label=name, **_marker_style(marker))
            for (name, _, _), marker in zip(self._named, _MARKERS, strict=False)
        ]
        handles.append(Patch(facecolor=_DIVERGED, label="diverged"))
        if missing:
            handles.append(Patch(facecolor=_MISSING, label=missing))
        if self._chaotic is not None:
            handles.append(
                Patch(facecolor="w", edgecolor="#222", hatch=_CHAOS_HATCH, label="chaotic")
            )
        figure.legend(handles=handles, loc="outside lower center", ncols=5)

    def _mask(self, values: np.ndarray) -> np.ma.MaskedArray:
        return np.ma.masked_where(self._diverged | np.isnan(values), values)


def _marker_style(marker: str) -> Look:
    return {"marker": marker, "mfc": "w", "mec": "k", "mew": 0.9, "ms": 6, "linestyle": "none"}


def _edges(centres: np.ndarray, lone: float) -> np.ndarray:
    """Cell boundaries midway between centres; a single cell reaches `lone` to each side."""
    if len(centres) == 1:
        return centres + np.array([-lone, lone])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])


def rule_map(
    values: xr.DataArray,
    x: str = "gamma",
    y: str = "eta",
    *,
    ax: Axes | None = None,
    cmap: str | Colormap | None = None,
    labels: Mapping[str, str] | None = None,
    diverged: xr.DataArray | None = None,
) -> Axes:
    """One measure's mean over seeds, on the plane of two parameters, as `rule_space` draws it.

    Args:
      values: over `x`, `y` and perhaps `seed`, such as a variable of `rules.hallmarks`.
      x, y: the two parameters. One that spans decades gets a logarithmic axis.
      ax: where to draw; by default in a new figure.
      cmap: a matplotlib colour map.
      labels: by name, for the axes of `x` and `y` and for the colour bar.
      diverged: the networks to draw in black. By default they are those without a value, if
        `values` is a `final_error`.
    """
    name = str(checks.instance("values", values, xr.DataArray, "a DataArray").name or "")
    dims = list(map(str, values.dims))
    pair = [checks.choice(f"{side} parameter", d, dims) for side, d in {"x": x, "y": y}.items()]
    checks.distinct("The pair of x and y", pair)
    labels = checks.instance("labels", labels, Mapping | None, "a dict") or {}
    if checks.instance("diverged", diverged, xr.DataArray | None, "a DataArray") is None:
        diverged = values.isnull() & (name == "final_error")
    data = xr.Dataset({"shown": values, "diverged": diverged}).sortby(pair)
    data = data.squeeze([dim for dim, n in data.sizes.items() if dim not in pair and n == 1])
    if set(data.dims) - {x, y, "seed"}:
        raise checks.InputError(
            f"values is over {checks.listing(data.dims)}, but a map is over {x}, {y} and seed. "
            "Select one value of the others first."
        )
    plane = RuleMap(data.diverged, None, (), x, y)
    colours = style.colours(cmap, SEQUENTIAL)
    title, unit = _TITLES.get(name, (literal(name), ""))
    with style.drawing_in(ax, (3.9, 3.1)) as ax:
        plane.draw(ax, plane.mean(data.shown), title, labels.get(name, unit), cmap=colours)
        ax.set(
            **{f"{side}label": labels[d] for side, d in zip("xy", pair, strict=True) if d in labels}
        )
    return ax
