"""Measures of learning curves. Leading axes are kept, and NaN means missing."""

import functools

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import Curve, Epochs, PerMode, Strengths

# A curve that falls by less than this share of its start has learned nothing.
_LEAST_DROP = 0.01
# What `stages` asks of a stage.
_BAND = 0.005
_LEAST_STEP = 0.02
_FLATTER = 10


def first_epoch(reached: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    """The first epoch at which `reached` (..., epoch) is true."""
    return np.where(reached.any(axis=-1), epochs[reached.argmax(axis=-1)], np.nan)


def onsets(mode_strength: Strengths, learned: PerMode, epochs: Epochs) -> np.ndarray:
    """The first epoch at which each mode reaches 5% of its `learned` strength.

    Args:
      mode_strength: (..., epoch, mode).
      learned: (mode,); the singular values, for whitened inputs.
      epochs: (epoch,).
    """
    strength, epochs = _curves_and_epochs("mode_strength", mode_strength, epochs, axis=-2)
    return first_epoch(
        (strength >= 0.05 * _per_mode("learned", learned, strength)).swapaxes(-1, -2), epochs
    )


def lag(level_onsets: ArrayLike) -> np.ndarray:
    """Progressive differentiation: the mean gap between successive onsets, (..., level)."""
    gaps = np.diff(np.asarray(checks.numbers("level_onsets", level_onsets), np.float64), axis=-1)
    return gaps.mean(axis=-1) if gaps.shape[-1] else np.full(gaps.shape[:-1], np.nan)


def plateaus(error: Curve, epochs: Epochs, levels: int, *, literal: bool = False) -> np.ndarray:
    """Stage-like transitions: how many plateaus lie between the drops of `error`, (..., epoch).

    A drop is a peak of the downward slope, at least 0.001 of the largest, between 1% and 99% of
    the total fall. The count is at most `levels` − 1. This is the authors' measure, for their
    figures; otherwise use `stages`, which takes no slight bend for a plateau.

    Rounding, noise and oscillations make peaks too. So where there are more drops than `levels`, or
    they stand no higher than rounding, the count is that of `stages`, unless it is to be `literal`.
    """
    error, epochs = _curves_and_epochs("error", error, epochs, axis=-1)
    counts = np.full(error.shape[:-1], np.nan)
    levels = checks.integer("levels", levels)
    literal = checks.flag("literal", literal)
    for index in np.ndindex(counts.shape):
        curve = error[index].astype(np.float64)
        fallen = curve[0] - curve
        if not fallen[-1] > _LEAST_DROP * curve[0]:
            continue
        slope = np.diff(fallen) / np.diff(epochs)
        inner = slope[1:-1]
        high = (inner > slope[:-2]) & (inner >= slope[2:]) & (inner >= 0.001 * slope.max())
        peaks = np.flatnonzero(high) + 1
        start, stop = (np.argmax(fallen >= share * fallen[-1]) for share in (0.01, 0.99))
        peaks = peaks[(peaks >= start - 1) & (peaks < stop)]  # Slope i leads to record i + 1.
        drops = len(peaks)
        if not literal and drops > 1:
            dips = (
                np.minimum(slope[peaks[:-1]], slope[peaks[1:]])
                - np.minimum.reduceat(slope, peaks)[:-1]
            )
            rounding = 16 * np.finfo(np.float32).eps * curve[0] / np.diff(epochs).min()
            if drops > levels or dips.min() < rounding:
                drops = stages(curve, epochs) + 1
        counts[index] = np.clip(drops - 1, 0, levels - 1)
    return counts


def stages(error: Curve, epochs: Epochs) -> np.ndarray:
    """How many nearly flat stretches lie between lasting drops of `error`, (..., epoch).

    Unlike `plateaus`, it counts neither a slight bend nor an oscillation. A stage is a band, 0.5%
    of the total fall high, in which the error stays for ten times as long as it takes to cross
    such a band in the drops on both sides. The error is never below it before, nor above it after,
    and each drop is at least 2% of the fall.

    Example:
      >>> t = np.arange(400)
      >>> stages(2 - np.tanh((t - 100) / 9) - np.tanh((t - 300) / 9), t).item()
      1.0
    """
    from scipy.signal import find_peaks  # Slow to import.

    error, epochs = _curves_and_epochs("error", error, epochs, axis=-1)
    step = _BAND / 2
    tops = np.arange(_LEAST_STEP / 2, 1 - _LEAST_STEP / 2 - _BAND, step)
    counts = np.full(error.shape[:-1], np.nan)
    for index in np.ndindex(counts.shape):
        curve = error[index].astype(np.float64)
        if not curve[0] - curve[-1] > _LEAST_DROP * curve[0] or np.isnan(curve).any():
            continue
        fallen = (curve[0] - curve) / (curve[0] - curve[-1])
        for_good = np.minimum.accumulate(fallen[::-1])[::-1]
        entered = np.interp(tops, for_good, epochs)
        crossing = np.maximum(np.interp(tops + _BAND, for_good, epochs) - entered, 1e-9)
        stay = np.interp(tops + _BAND, np.maximum.accumulate(fallen), epochs) - entered
        peaks, shape = find_peaks(
            np.log(crossing), prominence=np.log(_FLATTER), distance=_LEAST_STEP / step
        )
        drops = np.maximum(crossing[shape["left_bases"]], crossing[shape["right_bases"]])
        longest = np.maximum.reduce([stay[peaks + shift] for shift in (-1, 0, 1)])
        between = np.abs(tops[peaks] + step - 0.5) <= 0.5 - _LEAST_STEP
        counts[index] = np.sum((longest >= _FLATTER * drops) & between)
    return counts


def illusion(mode_strength: Strengths, loadings: PerMode, epochs: Epochs) -> np.ndarray:
    """Illusory correlation: the area under Σ_α a_α(t) u_mα v_iα, in activation × epochs.

    Args:
      mode_strength: a, (..., epoch, mode).
      loadings: u_mα v_iα, (mode,), for a property m that item i lacks.
      epochs: (epoch,).
    """
    strength, epochs = _curves_and_epochs("mode_strength", mode_strength, epochs, axis=-2)
    return np.trapezoid(
        np.einsum("...m,m", strength, _per_mode("loadings", loadings, strength)), epochs, axis=-1
    )


def _per_mode(name: str, values: ArrayLike, strength: np.ndarray) -> np.ndarray:
    checked = checks.array(name, values)
    if checked.shape[-1:] not in ((), strength.shape[-1:]):
        raise InputError(f"{name} has shape {checked.shape}, for {strength.shape[-1]} modes.")
    return checked * np.ones(strength.shape[-1])


def _curves_and_epochs(
    name: str, values: ArrayLike, epochs: ArrayLike, axis: int
) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(values, xr.DataArray) and "epoch" in values.dims:
        modes = [dim for dim in values.dims if dim in ("mode", "level")][: -axis - 1]
        values = values.transpose(..., "epoch", *modes) if len(modes) == -axis - 1 else values
    values = checks.numbers(name, values)
    epochs = checks.array("epochs", epochs)
    if values.ndim < -axis or epochs.shape != (values.shape[axis],):
        raise InputError(
            f"{name} has shape {values.shape}, whose axis {axis} must match epochs {epochs.shape}."
        )
    return values, epochs


def has_diverged(error: np.ndarray, weight_norm: np.ndarray, target_size: float) -> np.ndarray:
    """Whether each network has blown up by each time, from (network, time) and (…, layer).

    It has once its error is a million times its first, or the targets' own size.
    """
    limit = 1e6 * np.maximum(error[:, :1], target_size, dtype=np.float64)
    finite = np.isfinite(error) & (error <= limit)
    finite &= functools.reduce(np.logical_and, np.isfinite(weight_norm).T).T
    return ~np.logical_and.accumulate(finite, axis=1)
