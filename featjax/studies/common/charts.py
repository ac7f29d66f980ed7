"""Panels that several experiments draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from featjax import plots

# More lines than this only darken a panel.
_MOST_SEEDS = 16


def rule_text(gamma: float, eta: float) -> str:
    return f"γ = {plots.signed(float(gamma))}, η = {plots.signed(float(eta))}"


def rule_title(data: xr.Dataset, rule: str) -> str:
    point = rule_text(data.rule_gamma.sel(rule=rule).item(), data.rule_eta.sel(rule=rule).item())
    return f"{rule}\n{point}"


def mark_if_diverged(ax: Axes, values: xr.DataArray | np.ndarray) -> None:
    if np.isnan(values).any():
        ax.text(0.97, 0.5, "diverged", transform=ax.transAxes, ha="right", color="#555")


def epoch_axis(ax: Axes, end: float) -> None:
    ax.set(xlim=(0, end), xlabel="epoch")
    ax.xaxis.set_major_locator(MaxNLocator(3, integer=True))


def shown_until(times: xr.DataArray, epochs: int) -> float:
    """A little past the last of these learning times, so that curves fill their panels."""
    return min(epochs, 1.15 * float(times.max())) if (times > 0).any() else epochs


def error_curves(ax: Axes, error: xr.DataArray, **line: Any) -> None:
    """One line for each seed of (seed, epoch)."""
    values = np.atleast_2d(error.transpose(..., "epoch").values)[:_MOST_SEEDS]
    ax.plot(error.epoch, values.T, **{"color": "k", "alpha": max(0.3, 1 / len(values)), **line})
    ax.set_ylim(0, 1.08 * max(np.nanmax(values[:, 0], initial=0), 1e-300))
    mark_if_diverged(ax, values)


def level_curves(ax: Axes, strength: xr.DataArray, **line: Any) -> None:
    """One colour for each level of (seed, epoch, level)."""
    for index, level in enumerate(strength.level.values):
        values = np.atleast_2d(strength.sel(level=level).transpose(..., "epoch").values)[
            :_MOST_SEEDS
        ]
        options = {"color": level_colour(index), "alpha": max(0.3, 1 / len(values)), **line}
        ax.plot(strength.epoch, values.T, **options)


def limit_strength(ax: Axes, data: xr.Dataset) -> None:
    """Fits the axis to the learned strengths, whatever a diverging network does."""
    top = float(data.learned_strength.max())
    ax.set_ylim(-0.05 * top, 1.2 * top)


def level_colour(index: int) -> str:
    return plots.COLOURS[index % len(plots.COLOURS)]


def level_handles(data: xr.Dataset) -> list[Line2D]:
    return [
        Line2D([], [], color=level_colour(index), label=f"level {index + 1} (mode {mode})")
        for index, mode in enumerate(data.level_mode.values)
    ]


def rule_curves(
    data: xr.Dataset, error: xr.DataArray, strength: xr.DataArray, end: float
) -> tuple[Figure, np.ndarray]:
    """A column for each rule: its error above, and its levels' strengths below."""
    figure, axes = plots.panels(2, error.sizes["rule"], (1.95, 1.9), sharex=True, sharey="row")
    for (top, bottom), rule in zip(axes.T, error.rule.values, strict=True):
        top.set_title(rule_title(data, rule))
        error_curves(top, error.sel(rule=rule), linewidth=0.8)
        level_curves(bottom, strength.sel(rule=rule), linewidth=0.8)
        limit_strength(bottom, data)
        epoch_axis(bottom, end)
    axes[0, 0].set_ylabel("summed squared error")
    axes[1, 0].set_ylabel("mode strength")
    return figure, axes


def mosaic(ax: Axes, matrices: np.ndarray, rows: Sequence[str], epochs: Sequence[int]) -> AxesImage:
    """Matrices (row, epoch, height, width) side by side, each scaled to its largest entry."""
    peak = np.abs(matrices).max(axis=(-2, -1), keepdims=True)
    scaled = matrices / np.where(peak == 0, 1, peak)
    height, width = scaled.shape[2:]
    gap = max(1, max(height, width) // 8)
    tiles = np.pad(scaled, ((0, 0), (0, 0), (0, gap), (0, gap)), constant_values=np.nan)
    sheet = tiles.transpose(0, 2, 1, 3).reshape(len(rows) * (height + gap), -1)[:-gap, :-gap]
    image = ax.imshow(sheet, cmap=plots.DIVERGING, vmin=-1, vmax=1, interpolation="nearest")
    for i, j in np.ndindex(scaled.shape[:2]):
        corner = j * (width + gap) - 0.5, i * (height + gap) - 0.5
        lost = bool(np.isnan(scaled[i, j]).any())
        ax.add_artist(Rectangle(corner, width, height, fill=lost, fc="k", ec="#888", lw=0.4))
    ax.set_xticks(np.arange(len(epochs)) * (width + gap) + (width - 1) / 2)
    ax.set_xticklabels([f"{epoch:,}" for epoch in epochs], fontsize=8)
    ax.set_yticks(np.arange(len(rows)) * (height + gap) + (height - 1) / 2, rows, fontsize=8)
    ax.set_xlabel("epoch")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return image


def mosaic_bar(figure: Figure, image: AxesImage, axes: np.ndarray, what: str) -> None:
    figure.colorbar(image, ax=axes, label=f"{what} / largest in its matrix", shrink=0.6, pad=0.02)


def grouped_bars(
    ax: Axes, estimates: np.ndarray, groups: list[str], kinds: dict[str, str]
) -> list[BarContainer]:
    """Values up to 1, by (value and interval, group, kind). `kinds` gives each one's colour."""
    width = 0.8 / len(kinds)
    drawn = []
    for i, (label, colour) in enumerate(kinds.items()):
        places = np.arange(len(groups)) + (i - (len(kinds) - 1) / 2) * width
        drawn.append(
            plots.bars(ax, places, estimates[..., i], width=width, color=colour, label=label)
        )
    ax.set_xticks(range(len(groups)), groups)
    ax.set_yticks(np.linspace(0, 1, 6))
    ax.set_ylim(np.nanmin(estimates, initial=0), 1.22)
    ax.legend(loc="upper center", ncols=len(kinds), columnspacing=0.9, handlelength=1)
    return drawn


def baseline(ax: Axes, level: float, label: str) -> Line2D:
    return ax.axhline(level, color="#777", linestyle="--", linewidth=0.9, label=label, zorder=2)
