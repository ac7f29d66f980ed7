"""The hallmarks of human semantic development, measured on a task's learning curves."""

import functools
from collections.abc import Sequence

import numpy as np
import xarray as xr

from featjax.analysis import curves as measure
from featjax.base import checks
from featjax.datasets import Task, is_papers_task
from featjax.linear import settings

# A network has converged once all but this share of the removable error is gone.
TOLERANCE = 1e-3
_PAPERS_PROBES = ("animal", "flower", "pine")


class Hallmarks:
    """What the measures of `hallmarks` need to know of a task. Call it on curves to take them.

    Args:
      task, levels, item, property: as for `hallmarks`.
      hidden: the network's widths. It can learn no more modes than the narrowest has units.
      needed: how many of the strongest modes convergence asks for; by default all that fit.

    Attributes:
      modes: the mode, counted from 0, that stands for each level.
      item, property: the pair of the illusion.
    """

    def __init__(
        self,
        task: Task,
        hidden: Sequence[int] = (32,),
        *,
        levels: int = 4,
        item: str | None = None,
        property: str | None = None,
        needed: int | None = None,
    ) -> None:
        settings.check_task(task)
        self.task = task
        self._capacity = capacity = min(*settings.hidden_widths(hidden), len(task.modes.s))
        groups = task.modes.levels[: checks.integer("levels", levels)]
        fitting = [group for group in groups if group.stop <= capacity]
        # One mode stands for each level. A level that only partly fits is the last resort.
        self.modes = [group[-1] for group in (fitting if len(fitting) > 1 else groups[:2])]
        self.item, self.property = self._illusory_pair(item, property)
        needed = capacity if needed is None else checks.integer("needed", needed)
        self.needed = min(max(needed, self.modes[-1] + 1), capacity)

    @functools.cached_property
    def _solution(self) -> np.ndarray:
        """The least-squares map, (input, property)."""
        if self.task.orthonormal:
            return self.task.inputs.T @ self.task.targets
        return np.linalg.lstsq(self.task.inputs, self.task.targets)[0]

    @functools.cached_property
    def learned(self) -> np.ndarray:
        """Each mode's strength at the solution: its singular value, for whitened inputs."""
        u, _, v = self.task.modes
        return np.sum((self._solution.T @ v) * u, axis=0)

    @functools.cached_property
    def least_error(self) -> float:
        """The error of the best map that the network can express."""
        return self._error_with(self._capacity)

    def _error_with(self, modes: int) -> float:
        if self.task.orthonormal:
            return float(np.sum(self.task.modes.s[modes:] ** 2))
        fitted = self.task.inputs @ self._solution
        beyond = np.linalg.svd(fitted, compute_uv=False)[modes:]
        least = float(np.sum((self.task.targets - fitted) ** 2) + np.sum(beyond**2))
        return least if least > 1e-20 * np.sum(self.task.targets**2) else 0.0

    @functools.cached_property
    def converged_error(self) -> float:
        """The error at or below which a network has converged."""
        least = self._error_with(self.needed)
        return least + TOLERANCE * float(np.sum(self.task.targets**2) - least)

    def loadings(self, item: str, feature: str) -> np.ndarray:
        """How much a unit of each mode's strength adds to this item's property."""
        task = self.task
        x = task.inputs[task.items.index(item)]
        return task.modes.u[task.properties.index(feature)] * (x @ task.modes.v)

    def __call__(self, curves: xr.Dataset, literal: bool = False) -> xr.Dataset:
        """The measures; missing after divergence. `literal` is for `analysis.plateaus`."""
        curves = curves.rename(step="epoch") if "step" in curves.dims else curves
        settles = curves.attrs.get("dynamics", "one_step") != "one_step"
        prefix = "settled_" if settles or "error" not in curves else ""
        names = f"{prefix}error", f"{prefix}mode_strength"
        if any(name not in curves for name in names):
            raise checks.InputError(f"hallmarks needs curves simulated with record={names}.")
        if curves.sizes["mode"] != (modes := len(self.task.modes.s)):
            raise checks.InputError(
                f"The curves have {curves.sizes['mode']} modes and the task has {modes}."
            )
        error = curves.variables[names[0]].transpose(..., "epoch")
        strength = curves.variables[names[1]].transpose(*error.dims, "mode")
        measured = self._measure(error.values, strength.values, curves.epoch.values, literal)
        dims = error.dims[:-1]
        coords = {name: x.variable for name, x in curves.coords.items() if {*x.dims} <= {*dims}}
        return xr.Dataset(
            {name: ((*dims, "level")[: values.ndim], values) for name, values in measured.items()},
            coords | {"level": np.arange(1, len(self.modes) + 1)},
            {"illusion_item": self.item, "illusion_property": self.property},
        )

    def _measure(
        self, error: np.ndarray, strength: np.ndarray, epochs: np.ndarray, literal: bool
    ) -> dict[str, np.ndarray]:
        onset = measure.onsets(strength[..., self.modes], self.learned[self.modes], epochs)
        learning_time = measure.first_epoch(error <= self.converged_error, epochs)
        diverged = np.isnan(error[..., -1])
        onset[diverged] = np.nan
        lag = measure.lag(onset)
        last = onset[..., -1]
        plateaus = measure.plateaus(error, epochs, len(self.modes), literal=literal)
        illusion = measure.illusion(strength, self.loadings(self.item, self.property), epochs)
        return {
            "onset": onset,
            "lag": lag,
            "relative_lag": lag / np.where(last > 0, last, np.nan),
            "plateaus": plateaus,
            "stages": measure.stages(error, epochs),
            "illusion": np.where(np.isnan(plateaus), np.nan, illusion),
            "learning_time": np.where(diverged, np.nan, learning_time),
            "final_error": error[..., -1],
        }

    def probes(self) -> list[str]:
        """Up to three properties that the item lacks, from the broadest illusion to the finest."""
        if self.item == "oak" and self._has_papers_probes():
            return list(_PAPERS_PROBES)
        row = self.task.items.index(self.item)
        areas = self._areas[row]
        # Equal areas are the same illusion in another branch of a tree.
        values, first = np.unique(areas, return_index=True)
        columns = first[values > 0][-3:].tolist() or [self.task.properties.index(self.property)]
        columns.sort(key=lambda column: -np.count_nonzero(self.task.targets[:, column]))
        return [self.task.properties[column] for column in columns]

    def _has_papers_probes(self) -> bool:
        """Whether it is the paper's task, in which the oak lacks the properties that it probes."""
        task = self.task
        if not (is_papers_task(task) and "oak" in task.items):
            return False
        lacked = np.array(task.properties)[task.targets[task.items.index("oak")] == 0]
        return set(_PAPERS_PROBES) <= set(lacked)

    @functools.cached_property
    def _areas(self) -> np.ndarray:
        """Each pair's relative illusion in theory, (item, property); −∞ where it is no illusion."""
        task = self.task
        u, s, v = self.task.modes
        # Gradient descent learns mode α at a time proportional to 1 / s_α, and then keeps it.
        duration = np.maximum(2 / s[self.modes[-1]] - 1 / s, 0)
        duration[self._capacity :] = 0
        area = (task.inputs @ v * (self.learned * duration)) @ u.T
        absent = task.targets <= 0
        if not absent.any():
            absent = task.targets == task.targets.min(axis=0)
        # Rounded, so that ties go to the first pair on any machine.
        return np.where(absent, np.round(area / np.abs(area).max(), 9), -np.inf)

    def _illusory_pair(self, item: str | None, feature: str | None) -> tuple[str, str]:
        task = self.task
        if item is None and feature is None and self._has_papers_probes():
            return "oak", "flower"
        items = task.items if item is None else [checks.choice("item", item, task.items)]
        features = task.properties
        if feature is not None:
            features = (checks.choice("property", feature, task.properties),)
        areas = self._areas[np.isin(task.items, items)][:, np.isin(task.properties, features)]
        if areas.max() == -np.inf:
            given = " and ".join(repr(name) for name in (item, feature) if name is not None)
            raise checks.InputError(
                f"An illusion needs a property that the item lacks, and there is none for {given}."
            )
        row, column = np.unravel_index(areas.argmax(), areas.shape)
        return items[row], features[column]


def hallmarks(
    curves: xr.Dataset,
    task: Task,
    *,
    levels: int = 4,
    item: str | None = None,
    property: str | None = None,
) -> xr.Dataset:
    """Progressive differentiation, stage-like transitions and illusory correlation.

    Args:
      curves: from `simulate` or `fit`, with error and mode strength. Settling dynamics train the
        settled output, so in `simulate` record "settled_error" and "settled_mode_strength".
      task: the task that they learned.
      levels: how many groups of equal singular values to follow.
      item: the item of the illusion.
      property: a property that it lacks. The default pair is the paper's on the paper's task, and
        otherwise the strongest by the theory of gradient descent.

    Returns:
      `lag`, `relative_lag`, `stages`, the authors' `plateaus`, `illusion`, `learning_time`,
      `final_error` and each level's `onset`, over the curves' other dimensions.

    Example:
      >>> from featjax.datasets import hierarchy
      >>> from featjax.rules import simulate
      >>> task = hierarchy()
      >>> hallmarks(simulate(task), task).stages.item()
      3.0
    """
    checks.instance("curves", curves, xr.Dataset, "a Dataset from simulate")
    hidden = np.ravel(curves.attrs.get("hidden", ())).tolist() or [checks.LARGEST_COUNT]
    return Hallmarks(task, hidden, levels=levels, item=item, property=property)(curves)
