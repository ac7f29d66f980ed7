"""`simulate`: a grid of learning rules, trained on one task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from featjax.base import checks
from featjax.base.shapes import Weights
from featjax.datasets import Task
from featjax.rules.families.interface import Numbers
from featjax.rules.linear import pacing, settings
from featjax.rules.linear.simulator import Cells, Simulator, standard_weights
from featjax.sweeps.grid import Grid, axis


def simulate(
    task: Task,
    gamma: Numbers = 0.0,
    eta: Numbers = 0.0,
    seeds: int | Sequence[int] = 1,
    *,
    epochs: int = 10_000,
    record_every: int = 10,
    learning_rate: Numbers = 0.005,
    hidden: Sequence[int] = (32,),
    init_scale: Numbers = 1e-10,
    weights: Sequence[Weights] | None = None,
    dynamics: str = "one_step",
    dt: float = 0.05,
    euler_updates: int = 99,
    dtype: str = "auto",
    record: Sequence[str] = ("error", "mode_strength", "weight_norm"),
    snapshots: Sequence[int] = (),
    progress: bool = False,
    paired: bool = False,
) -> xr.Dataset:
    """Trains a deep linear network by every combination of `gamma`, `eta` and `seeds`.

    Each epoch makes one update, summed over items: ΔW = λ · contrastive(γ) + Hebbian(η), by
    equations 11 and 12 of Cao, Summerfield & Saxe (2020, supplement). (0, 0) is gradient descent.

    Args:
      task: what to learn.
      gamma: the strength of top-down feedback.
      eta: the strength of Hebbian learning; anti-Hebbian below zero.
      seeds: a count, or the seeds themselves. A seed fixes the initial weights.
      epochs: how many updates to make.
      record_every: the spacing of the records. The last epoch is always recorded.
      learning_rate: λ. A sequence adds a dimension.
      hidden: the width of each hidden layer.
      init_scale: the SD of the Gaussian initial weights. A sequence adds a dimension.
      weights: initial weights to use instead, one (out, in) array per layer.
      dynamics: "one_step" (one hidden layer), "euler" or "steady".
      dt: the time step of "euler".
      euler_updates: how many steps "euler" takes in each phase.
      dtype: "float32", "float64", or "auto" for float32 only where it is known to agree.
      record: any of "error", "mode_strength", "weight_norm", "update_norm", "settled_error" and
        "settled_mode_strength"; and, at snapshots, "free_activity" and "clamped_activity".
      snapshots: epochs at which to keep each layer's weights and feedforward activity, as
        `weights_1`, `activity_1` and so on.
      progress: whether to show a progress bar.
      paired: whether `gamma[i]` goes with `eta[i]` alone, along one dimension, `rule`. Sequences
        of `learning_rate` and `init_scale` then have a value for each rule too.

    Returns:
      Variables over (gamma, eta, seed, epoch, ...). Epoch t is the state after t updates.
      `diverged` flags the networks that blew up, whose records are NaN from then on.

    Example:
      >>> from featjax.datasets import hierarchy
      >>> curves = simulate(hierarchy(), gamma=[-1, 0, 1], seeds=2)
      >>> curves.error.dims
      ('gamma', 'eta', 'seed', 'epoch')
      >>> bool(curves.error.sel(gamma=0, epoch=10_000).max() < 1e-6)
      True
    """
    optional = {"learning_rate": learning_rate, "init_scale": init_scale}
    values = _samples if checks.flag("paired", paired) else axis
    axes: dict[str, Any] = {"gamma": values("gamma", gamma), "eta": values("eta", eta)}
    axes |= {"seed": checks.seeds(seeds), **{name: values(name, x) for name, x in optional.items()}}
    single = [name for name, given in optional.items() if np.ndim(given) == 0]
    if weights is not None and "init_scale" not in single:
        raise checks.InputError("Give either weights or a sequence of init_scale, not both.")
    checked = settings.checked(
        task,
        epochs=epochs,
        record_every=record_every,
        learning_rate=axes["learning_rate"],
        hidden=hidden,
        init_scale=axes["init_scale"],
        weights=weights,
        dynamics=dynamics,
        dt=dt,
        euler_updates=euler_updates,
        dtype=dtype,
        record=record,
        snapshots=snapshots,
    )
    feedback = np.abs(axes["gamma"]).max()
    pacing.warn_if_too_fast(task, len(checked.shapes), axes["learning_rate"].max(), feedback)
    simulator = Simulator(checked)
    if paired:
        curves = _over_samples(simulator, axes, checks.flag("progress", progress))
        curves = curves.assign_coords({name: axes[name].item() for name in single})
    else:
        curves = simulator.over(Grid(axes), checks.flag("progress", progress)).squeeze(single)
    if weights is not None:
        curves = curves.drop_vars("init_scale")
    return curves.assign_attrs(
        dynamics=dynamics,
        dtype=checked.dtype.name,
        hidden=list(checked.hidden),
        backend=simulator.backend.name,
    )


def _samples(name: str, values: Numbers) -> np.ndarray:
    return checks.array(name, np.atleast_1d(checks.array(name, values)), 1)


def _over_samples(simulator: Simulator, axes: dict[str, Any], progress: bool) -> xr.Dataset:
    samples = {name: values for name, values in axes.items() if name != "seed"}
    count = max(map(len, samples.values()))
    if {len(values) for values in samples.values()} - {1, count}:
        lengths = (f"{name} has {len(x)}" for name, x in samples.items() if len(x) > 1)
        raise checks.InputError(f"Paired values must be as many, but {checks.listing(lengths)}.")
    samples = {name: np.broadcast_to(values, count) for name, values in samples.items()}

    def cells(rule: np.ndarray, seed: np.ndarray) -> Cells:
        return Cells(seed=seed, **{name: values[rule] for name, values in samples.items()})

    grid = Grid({"rule": np.arange(count), "seed": axes["seed"]})
    coords = {name: ("rule", values.copy()) for name, values in samples.items()}
    return simulator.over(grid, progress, cells).assign_coords(coords)


def initial_weights(
    task: Task, seed: int = 0, *, hidden: Sequence[int] = (32,), init_scale: float = 1e-10
) -> list[np.ndarray]:
    """The float64 weights from which `simulate` starts for this seed, one (out, in) per layer."""
    shapes = settings.layer_shapes(
        checks.instance("task", task, Task, "a Task"), checks.integers("hidden", hidden)
    )
    drawn = standard_weights(shapes, checks.seeds([seed], "seed")[0])
    return [checks.positive("init_scale", init_scale) * w for w in drawn]
