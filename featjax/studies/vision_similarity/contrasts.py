"""Mean similarities as (run, other_run) matrices, for `bootstrap_runs`.

Networks with one run number share their initial weights and their split, so the diagonal of these
matrices is never used.
"""

import xarray as xr

from featjax.studies.vision.networks import UNTRAINED

# Section 5: similarity between two Trifeature runs, and its 95% interval.
PAPER = {
    "texture": (0.408, 0.394, 0.420),
    "shape": (0.624, 0.615, 0.632),
    UNTRAINED: (0.619, 0.542, 0.702),
}


def tasks_of(similarity: xr.DataArray) -> list[str]:
    """Those that this dataset has."""
    navon = similarity.dataset.item() == "navon"
    return [task for task in similarity.task.values.tolist() if not (navon and task == "color")]


def task_pairs(data: xr.DataArray) -> dict[str, xr.DataArray]:
    trained = (data.task != UNTRAINED) & (data.other_task != UNTRAINED)
    return {
        "same task": trained & (data.task == data.other_task),
        "trained and untrained": (data.task == UNTRAINED) != (data.other_task == UNTRAINED),
        "different tasks": trained & (data.task != data.other_task),
    }


def layer_pairs(data: xr.DataArray) -> dict[str, xr.DataArray]:
    """The kinds of pair that this run has."""
    own, other = (
        xr.DataArray(data.architecture.values, dims=dim) for dim in ("layer", "other_layer")
    )
    kinds = {
        "same layer": data.layer == data.other_layer,
        "different layers": (data.layer != data.other_layer) & (own == other),
        "different architectures": own != other,
    }
    return {name: mask for name, mask in kinds.items() if mask.any()}


def pooled(similarity: xr.DataArray, mask: xr.DataArray | bool = True) -> xr.DataArray:
    """The mean over everything but the runs, where `mask` is true."""
    others = [dim for dim in similarity.dims if dim not in ("run", "other_run")]
    return similarity.where(mask).mean(others).transpose("run", "other_run")


def within(similarity: xr.DataArray, task: str, mask: xr.DataArray | bool = True) -> xr.DataArray:
    """Between runs of one task."""
    return pooled(similarity.sel(task=task, other_task=task, drop=True), mask)
