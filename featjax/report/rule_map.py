"""A measure drawn over the (γ, η) plane."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.scale import SymmetricalLogTransform

from featjax.report.style import power, signed

_MISSING, _DIVERGED, _CHAOS_HATCH = "#c4c4c4", "black", "//////"
_MARKERS = "osD^vP"
# The height of the linear part of the η axis, in decades on each side of zero.
_LINEAR = 0.3

# Without its darkest end, which could pass for a diverged cell.
SEQUENTIAL = ListedColormap(matplotlib.colormaps["viridis"](np.linspace(0.12, 1, 256)))
DIVERGING = ListedColormap(matplotlib.colormaps["RdBu_r"](np.linspace(0.06, 0.94, 256)))


def over_seeds(values: xr.DataArray) -> np.ndarray:
    """The mean over seeds, (eta, gamma); missing unless at least half of them have a value."""
    present = values.notnull().mean("seed") >= 0.5
    return values.mean("seed").where(present).transpose("eta", "gamma").values


class RuleMap:
    """Draws maps that share a grid, its diverged and chaotic cells, and its named rules.

    `diverged` and `chaotic` are over (gamma, eta, seed), and `named` holds (name, γ, η).
    """

    def __init__(
        self,
        diverged: xr.DataArray,
        chaotic: xr.DataArray | None,
        named: Iterable[tuple[str, float, float]],
    ) -> None:
        self._gamma, self._eta = diverged.gamma.values, diverged.eta.values
        self._diverged = over_seeds(diverged) >= 0.5
        self._chaotic = None if chaotic is None else (over_seeds(chaotic) >= 0.5) & ~self._diverged
        self._named = list(named)
        self._smallest = float(min(np.abs(self._eta[self._eta != 0]), default=1.0))
        scale = SymmetricalLogTransform(10, self._smallest, _LINEAR)
        self._x = _edges(self._gamma, lone=0.5)
        self._y = scale.inverted().transform(_edges(scale.transform(self._eta), self._smallest / 4))

    def draw(
        self,
        axes: Axes,
        values: np.ndarray,
        title: str,
        label: str,
        norm: Normalize,
        colours: Any = SEQUENTIAL,
        **bar: Any,
    ) -> None:
        """One map of `values`, (eta, gamma), with its colour bar."""
        axes.set_yscale("symlog", linthresh=self._smallest, linscale=_LINEAR)
        axes.set_facecolor(_MISSING)
        shown = self._shown(values)
        mesh = axes.pcolormesh(self._x, self._y, shown, cmap=colours, norm=norm, rasterized=True)
        lost = np.ma.masked_where(~self._diverged, np.zeros(values.shape))
        axes.pcolormesh(self._x, self._y, lost, cmap=ListedColormap([_DIVERGED]), rasterized=True)
        if self._chaotic is not None and self._chaotic.any():
            x, y = self._x, self._y
            squares = [
                [(x[j], y[i]), (x[j + 1], y[i]), (x[j + 1], y[i + 1]), (x[j], y[i + 1])]
                for i, j in np.argwhere(self._chaotic)
            ]
            region = Path.make_compound_path_from_polys(np.array(squares))
            axes.add_artist(PathPatch(region, fill=False, ec="#222", lw=0, hatch=_CHAOS_HATCH))
        for (_, gamma, eta), marker in zip(self._named, _MARKERS, strict=False):
            axes.plot(gamma, eta, **_marked(marker), zorder=5)
        self._label_eta(axes)
        axes.set(xlim=self._x[[0, -1]], ylim=self._y[[0, -1]], title=title)
        axes.set(xlabel="γ (top-down feedback)", ylabel="η (Hebbian strength)")
        axes.spines[:].set_visible(True)
        axes.figure.colorbar(mesh, ax=axes, label=label, pad=0.02, **bar).minorticks_off()

    def contours(self, axes: Axes, values: np.ndarray, levels: Sequence[float]) -> None:
        shown = self._shown(values)
        inside = [level for level in levels if shown.count() and shown.min() < level < shown.max()]
        if min(values.shape) > 1 and inside:
            lines = axes.contour(self._gamma, self._eta, shown, inside, colors="w", linewidths=0.8)
            axes.clabel(lines, fmt=signed, fontsize=7)

    def legend(self, figure: Figure) -> None:
        handles: list[Any] = [
            Line2D([], [], label=name, **_marked(marker))
            for (name, _, _), marker in zip(self._named, _MARKERS, strict=False)
        ]
        handles.append(Patch(facecolor=_DIVERGED, label="diverged"))
        handles.append(Patch(facecolor=_MISSING, label="too little learned to measure"))
        if self._chaotic is not None:
            handles.append(
                Patch(facecolor="w", edgecolor="#222", hatch=_CHAOS_HATCH, label="chaotic")
            )
        figure.legend(handles=handles, loc="outside lower center", ncols=5)

    def _shown(self, values: np.ndarray) -> np.ma.MaskedArray:
        return np.ma.masked_where(self._diverged | np.isnan(values), values)

    def _label_eta(self, axes: Axes) -> None:
        largest = np.abs(self._y).max()
        # The smallest decade would crowd the label of zero.
        first = int(np.ceil(np.log10(self._smallest * 2)))
        powers = range(first, int(np.floor(np.log10(largest))) + 1)
        if len(powers) < 2:
            axes.set_yticks(self._eta, [signed(float(f"{eta:.2g}")) for eta in self._eta])
        else:
            decades = [10.0**exponent for exponent in powers[:: -(-len(powers) // 6)]]
            ticks = [0.0, *decades, *(-decade for decade in decades)]
            axes.set_yticks(ticks, [power(tick) for tick in ticks])
        axes.minorticks_off()


def _marked(marker: str) -> dict[str, Any]:
    return {"marker": marker, "mfc": "w", "mec": "k", "mew": 0.9, "ms": 6, "linestyle": "none"}


def _edges(centres: np.ndarray, lone: float) -> np.ndarray:
    """Cell boundaries midway between centres; a single cell reaches `lone` to each side."""
    if len(centres) == 1:
        return centres + np.array([-lone, lone])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
