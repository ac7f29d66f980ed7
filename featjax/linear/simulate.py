"""`simulate`: a grid of learning rules, trained on one task."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from featjax.base import checks, machine
from featjax.base.shapes import Weights
from featjax.datasets import Task
from featjax.families.interface import Numbers
from featjax.linear import pacing, settings
from featjax.linear.simulator import Cells, Simulator, gaussian_weights
from featjax.sweeps import engine
from featjax.sweeps.engine import Arrays
from featjax.sweeps.grid import Axes, Grid, axis

Measure = Callable[[xr.Dataset], Mapping[str, object] | xr.Dataset]


def simulate(
    task: Task,
    gamma: Numbers = 0.0,
    eta: Numbers = 0.0,
    seeds: int | Sequence[int] = 1,
    *,
    epochs: int = 10_000,
    record_every: int | Sequence[int] = 10,
    learning_rate: Numbers = 0.005,
    hidden: Sequence[int] = (32,),
    init_scale: Numbers = 1e-10,
    weights: Sequence[Weights] | Callable[[int], Sequence[Weights]] | None = None,
    dynamics: str = "one_step",
    dt: float = 0.05,
    euler_updates: int = 99,
    dtype: str = "auto",
    record: Sequence[str] = ("error", "mode_strength", "weight_norm"),
    snapshots: Sequence[int] = (),
    progress: bool = False,
    paired: bool = False,
    keep: Sequence[str] | None = None,
    measure: Measure | None = None,
    as_job: bool = False,
) -> Any:
    """Trains a deep linear network by every combination of `gamma`, `eta` and `seeds`.

    Each epoch makes one update, summed over items: ΔW = λ · contrastive(γ) + Hebbian(η), by
    equations 11 and 12 of Cao, Summerfield & Saxe (2020, supplement). (0, 0) is gradient descent.

    Args:
      task: what to learn.
      gamma: the strength of top-down feedback.
      eta: the strength of Hebbian learning; anti-Hebbian below zero.
      seeds: a count, or the seeds themselves. A seed fixes the initial weights.
      epochs: how many updates to make.
      record_every: the spacing of the records, which then include the last epoch; or their epochs.
      learning_rate: λ. A sequence adds a dimension.
      hidden: the width of each hidden layer.
      init_scale: the SD of the Gaussian initial weights. A sequence adds a dimension.
      weights: initial weights to use instead, one (out, in) array per layer; or a function from a
        seed to those.
      dynamics: "one_step" (one hidden layer), "euler" or "steady".
      dt: the time step of "euler".
      euler_updates: how many steps "euler" takes in each phase.
      dtype: "float32", "float64", or "auto" for float32 only where it is known to agree.
      record: any of "error", "mode_strength", "weight_norm", "update_norm", "settled_error" and
        "settled_mode_strength"; "nudged_error", the settled error of a twin whose weights get a
        rounding-sized nudge at every record, which departs from it where learning is chaotic; and,
        at snapshots, "free_activity" and "clamped_activity".
      snapshots: epochs at which to keep each layer's weights and feedforward activity, as
        `weights_1`, `activity_1` and so on.
      progress: whether to show a progress bar.
      paired: whether `gamma[i]` goes with `eta[i]` alone, along one dimension, `rule`. Sequences
        of `learning_rate` and `init_scale` then have a value for each rule too.
      keep: which of the snapshots' variables to keep, such as ["activity_1"]; by default all.
      measure: reduces each chunk of networks, so that a large grid's curves are never held. It is
        given their Dataset, along a dimension `network`, and returns what to keep instead, in any
        form that `xarray.Dataset` takes. It is first tried on random numbers, for its shapes.
      as_job: whether to return a `Job` for an experiment to run and resume, instead of the result.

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
      >>> final = simulate(hierarchy(), [0, 1], measure=lambda x: {"end": x.error.isel(epoch=-1)})
      >>> final.end.dims
      ('gamma', 'eta', 'seed')
    """
    checks.instance("measure", measure, Callable | None, "a function")
    label = "simulate" if checks.flag("progress", progress) else None
    optional = {"learning_rate": learning_rate, "init_scale": init_scale}
    values = _samples if checks.flag("paired", paired) else axis
    axes: dict[str, Any] = {"gamma": values("gamma", gamma), "eta": values("eta", eta)}
    axes |= {
        "seed": checks.seeds("seeds", seeds),
        **{name: values(name, x) for name, x in optional.items()},
    }
    single = [name for name, given in optional.items() if np.ndim(given) == 0]
    if weights is not None and "init_scale" not in single:
        raise checks.InputError("Give either weights or a sequence of init_scale, not both.")
    checked = settings.checked_settings(
        task,
        epochs=epochs,
        record_every=record_every,
        learning_rate=axes["learning_rate"],
        hidden=hidden,
        init_scale=axes["init_scale"],
        weights=weights,
        first_seed=axes["seed"][0],
        dynamics=dynamics,
        dt=dt,
        euler_updates=euler_updates,
        dtype=dtype,
        record=record,
        snapshots=snapshots,
        keep=keep,
    )
    feedback = np.abs(axes["gamma"]).max()
    pacing.warn_if_too_fast(task, len(checked.shapes), axes["learning_rate"].max(), feedback)
    lengths = [len(values) for name, values in axes.items() if name != "seed"]
    rules = max(lengths) if paired else math.prod(lengths)
    simulator = Simulator(checked, rules * len(axes["seed"]))
    about = {
        "dynamics": dynamics,
        "dtype": checked.dtype.name,
        "hidden": list(checked.hidden),
        "backend": simulator.backend.name,
    }
    job = (_paired_job if paired else _job)(simulator, axes, measure, about)

    def finish(curves: xr.Dataset) -> xr.Dataset:
        curves = curves.drop_vars(single) if paired else curves.squeeze(single, drop=True)
        scalars = {name: axes[name].item() for name in single}
        if weights is not None:
            del scalars["init_scale"]
        return curves.assign_coords(scalars).assign_attrs(about)

    if checks.flag("as_job", as_job):
        return job.then(finish)
    _require_memory(job.grid.size, job.grid.size * job.cell_bytes + job.working_bytes)
    return engine.execute(job.then(finish), label=label)


def _samples(name: str, values: Numbers) -> np.ndarray:
    return checks.array(name, np.atleast_1d(checks.array(name, values)), 1)


def _require_memory(networks: int, size: float) -> None:
    machine.require_memory(
        size,
        f"Simulating {networks:,} network{'s' * (networks > 1)}",
        "Use fewer or smaller networks, record less, or raise record_every.",
    )


def _job(
    simulator: Simulator,
    axes: Axes,
    measure: Measure | None,
    about: Mapping[str, object],
    cells_of: Callable[..., Cells] = Cells,
) -> engine.Job:
    """The sweep over these axes. `cells_of` takes a chunk's values along each axis."""
    count = Grid(axes).size
    _require_memory(count, simulator.worker_bytes(count))
    job = engine.Job(
        axes,
        lambda chunk: simulator(cells_of(**chunk)),
        simulator.chunk_size(count),
        simulator.dims,
        simulator.coords,
        simulator.warm_up,
        most_workers=simulator.workers(count),
        sample=simulator.network_seconds,
        cell_bytes=simulator.output_bytes,
        working_bytes=simulator.worker_bytes(count),
        cell_operations=simulator.problem.operations * simulator.epochs_to_train,
    )
    if measure is None:
        return job
    used = {dim for dims in job.dims.values() for dim in dims}
    labels = xr.Coordinates({dim: np.asarray(x) for dim, x in job.coords.items() if dim in used})

    def reduce(chunk: Arrays, records: Arrays) -> xr.Dataset:
        variables = {name: (("network", *job.dims[name]), x) for name, x in records.items()}
        rules = {name: ("network", x) for name, x in cells_of(**chunk)._asdict().items()}
        return _checked_measures(measure(xr.Dataset(variables, labels, about).assign_coords(rules)))

    def work(chunk: Arrays) -> Arrays:
        return {str(name): x.values for name, x in reduce(chunk, job.work(chunk)).items()}

    rng = np.random.default_rng(0)
    real = simulator.settings.dtype
    noise = {name: rng.random((1, *shape)).astype(real) for name, shape in simulator.shapes.items()}
    example = reduce(job.grid.cells(0, 1), noise | {"diverged": np.zeros(1, bool)})
    checks.distinct("The list of axes and measure's results", [*axes, *example])
    fitting = {dim: x for dim, x in job.coords.items() if example.sizes.get(dim) == len(x)}
    return dataclasses.replace(
        job,
        work=work,
        dims={str(name): tuple(map(str, x.dims[1:])) for name, x in example.items()},
        coords=fitting | {str(dim): example[dim].values for dim in example.indexes},
        cell_bytes=sum(x.nbytes for x in example.values()),
        function=measure,
    )


def _checked_measures(measures: Mapping[str, object] | xr.Dataset) -> xr.Dataset:
    checks.instance("The result of measure", measures, Mapping, "a dict or a Dataset")
    if not isinstance(measures, xr.Dataset):
        measures = xr.Dataset(
            {k: ("network", x) if isinstance(x, np.ndarray) else x for k, x in measures.items()}
        )
    if pooled := [name for name, x in measures.items() if "network" not in x.dims]:
        raise checks.InputError(f"measure's {pooled[0]!r} must keep the dimension 'network'.")
    return measures.transpose("network", ...)


def _paired_job(
    simulator: Simulator, axes: Axes, measure: Measure | None, about: Mapping[str, object]
) -> engine.Job:
    count = max(len(values) for name, values in axes.items() if name != "seed")
    if any(len(x) not in (1, count) for name, x in axes.items() if name != "seed"):
        lengths = (f"{k} has {len(x)}" for k, x in axes.items() if k != "seed" and len(x) > 1)
        raise checks.InputError(f"Paired values must be as many, but {checks.listing(lengths)}.")
    samples = {name: np.resize(x, count) for name, x in axes.items() if name != "seed"}

    def cells(rule: np.ndarray, seed: np.ndarray) -> Cells:
        return Cells(seed=seed, **{name: values[rule] for name, values in samples.items()})

    job = _job(simulator, {"rule": np.arange(count), "seed": axes["seed"]}, measure, about, cells)
    return job.then(lambda data: data.assign_coords({k: ("rule", x) for k, x in samples.items()}))


def initial_weights(
    task: Task, seed: int = 0, *, hidden: Sequence[int] = (32,), init_scale: float = 1e-10
) -> list[np.ndarray]:
    """The float64 weights from which `simulate` starts for this seed, one (out, in) per layer."""
    shapes = settings.layer_shapes(
        checks.instance("task", task, Task, "a Task"), checks.integers("hidden", hidden)
    )
    seed = checks.seeds("seed", [seed])[0]
    scale = checks.positive("init_scale", init_scale)
    return gaussian_weights(shapes, seed, scale)
