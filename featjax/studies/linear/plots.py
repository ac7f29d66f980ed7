"""Panels that several experiments draw."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from featjax.report import style


def rule_text(gamma: float, eta: float) -> str:
    return f"γ = {style.signed(float(gamma))}, η = {style.signed(float(eta))}"


def rule_title(data: xr.Dataset, rule: str) -> str:
    point = rule_text(data.rule_gamma.sel(rule=rule).item(), data.rule_eta.sel(rule=rule).item())
    return f"{rule}\n{point}"


def mark_if_diverged(axes: Axes, values: xr.DataArray | np.ndarray) -> None:
    if np.isnan(values).any():
        axes.text(0.97, 0.5, "diverged", transform=axes.transAxes, ha="right", color="#555")


def epoch_axis(axes: Axes, end: float) -> None:
    axes.set(xlim=(0, end), xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))


def shown_until(times: xr.DataArray, epochs: int) -> float:
    """A little past the last of these learning times, so that curves fill their panels."""
    return min(epochs, 1.15 * float(times.max())) if (times > 0).any() else epochs


def error_curves(axes: Axes, error: xr.DataArray, **line: object) -> None:
    """One line for each seed of (seed, epoch)."""
    values = np.atleast_2d(error.transpose(..., "epoch").values)
    axes.plot(error.epoch, values.T, **{"color": "k", "alpha": max(0.3, 1 / len(values)), **line})
    axes.set_ylim(0, 1.08 * max(np.nanmax(values[:, 0], initial=0), 1e-300))
    mark_if_diverged(axes, values)


def level_curves(axes: Axes, strength: xr.DataArray, **line: object) -> None:
    """One colour for each level of (seed, epoch, level)."""
    for index, level in enumerate(strength.level.values):
        values = np.atleast_2d(strength.sel(level=level).transpose(..., "epoch").values)
        options = {"color": level_colour(index), "alpha": max(0.3, 1 / len(values)), **line}
        axes.plot(strength.epoch, values.T, **options)


def limit_strength(axes: Axes, data: xr.Dataset) -> None:
    """Fits the axis to the learned strengths, whatever a diverging network does."""
    top = float(data.learned_strength.max())
    axes.set_ylim(-0.05 * top, 1.2 * top)


def level_colour(index: int) -> str:
    return style.COLOURS[index % len(style.COLOURS)]


def level_handles(data: xr.Dataset) -> list[Line2D]:
    return [
        Line2D([], [], color=level_colour(index), label=f"level {index + 1} (mode {mode})")
        for index, mode in enumerate(data.level_mode.values)
    ]


def legend(figure: Figure, handles: list[Line2D]) -> None:
    figure.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 6))
