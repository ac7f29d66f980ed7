"""Sweeps that train networks, and decode every feature from every layer of each."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from featjax import Job, Plan, Workload
from featjax.analysis import decoding
from featjax.base import checks
from featjax.files import cache_folder
from featjax.probes.features import GRID, decodability, selected
from featjax.studies import Arrays, Sweep, counted
from featjax.studies.vision import costs
from featjax.studies.vision.networks import UNTRAINED, Condition, VisionTraining
from featjax.training import Network
from featjax.training.epochs import HISTORY

SCALINGS = ("raw", "scaled")
_CELL = ("scaling", "layer", "feature")
_BY_HELD_OUT = "val_accuracy_by_held_out"
_DIMS = {
    _BY_HELD_OUT: ("feature",),
    "grid": (*_CELL, *GRID),
    "held_out": _CELL,
    **dict.fromkeys(HISTORY, ("epoch",)),
}

# A sweep's axes, and the task of a cell from its values.
Design = tuple[Mapping[str, Sequence[Any]], Callable[..., Condition]]


@dataclass(frozen=True)
class Decoders:
    """The extract and decode steps.

    Attributes:
      options: for `analysis.decode`.
      scaling: of the activations. The untrained network is decoded in all `untrained_scalings`.
    """

    training: VisionTraining
    options: Mapping[str, Any]
    scaling: str
    untrained_scalings: Sequence[str]

    @classmethod
    def of(cls, training: VisionTraining, config: Mapping[str, Any]) -> "Decoders":
        rates, decays = decoding.checked_grid(config["learning_rates"], config["weight_decays"])
        options = {
            "learning_rates": rates,
            "weight_decays": decays,
            "epochs": checks.integer("decoder.epochs", config["epochs"]),
            "batch_size": checks.integer("decoder.batch_size", config["batch_size"]),
            "seed": training.recipe.seed,
        }
        scaling = checks.choice("decoder.scaling", config["scaling"], SCALINGS)
        return cls(
            training, options, scaling, SCALINGS if config.get("compare_scalings") else [scaling]
        )

    @property
    def coords(self) -> dict[str, Any]:
        return {
            "scaling": SCALINGS,
            "layer": list(self.training.units),
            "feature": list(self.training.dataset.features),
            "decoder_rate": self.options["learning_rates"],
            "decoder_decay": self.options["weight_decays"],
            "epoch": np.arange(1, self.training.recipe.epochs + 1),
        }

    def count(self, dims: Sequence[str]) -> int:
        return math.prod(len(self.coords[dim]) for dim in dims)

    def scalings(self, task: Condition) -> Sequence[str]:
        return self.untrained_scalings if task.target == UNTRAINED else [self.scaling]

    def __call__(self, task: Condition) -> Arrays:
        """The training history, and accuracies that are NaN for the scalings not asked for.

        Decoders always learn from uncorrelated images of the split's kept classes.
        """
        network, history = self.training.network(task)
        coords = self.coords
        arrays = {
            name: np.full([len(coords[dim]) for dim in _DIMS[name]], np.nan)
            for name in ("grid", "held_out")
        }
        splits = {
            name: self.training.split(Condition(name, task.split)) for name in coords["feature"]
        }
        options = {
            name: {**self.options, "scale": name == "scaled"} for name in self.scalings(task)
        }
        show = network and functools.partial(network.activations, layers=coords["layer"])
        for key, result in (decodability(show, splits, options) if show else {}).items():
            index = tuple(coords[dim].index(value) for dim, value in zip(_CELL, key, strict=True))
            arrays["grid"][index], arrays["held_out"][index] = result.grid, result.held_out_accuracy
        return arrays | history | {_BY_HELD_OUT: self._by_held_out(network, task)}

    def _by_held_out(self, network: Network | None, task: Condition) -> np.ndarray:
        """The network's own accuracy, on the images in which just this feature is a new one."""
        if network is None or task.target == UNTRAINED:
            return np.full(self.count(["feature"]), np.nan)
        train, val, held_out = self.training.split(task)
        classes, labels = np.unique(train.labels[task.target]), val.labels
        right = classes[network.logits(val).argmax(axis=1)] == labels[task.target]
        new = np.array([np.isin(labels[name], held_out[name]) for name in self.coords["feature"]])
        return np.array([right[x].mean() if x.any() else np.nan for x in new & (new.sum(0) == 1)])

    def cell_bytes(self) -> float:
        """The most of the host's memory that one model needs, in training or else in decoding."""
        train, val, _ = self.training.split(Condition("shape", 0))
        units, classes = self.training.units.values(), self.training.attrs["classes"]
        bank = decoding.bank_bytes(max(units), len(train), self.count(GRID), classes)
        held = 4 * (len(train) + len(val)) * (sum(units) + max(units))
        return max(self.training.training_bytes(), held + bank + 3e8)

    def seconds(self, workers: int) -> float:
        """To decode every feature from every layer, in one scaling."""
        train, val = map(len, self.training.split(Condition("shape", 0))[:2])
        classes, rng, total = self.training.attrs["classes"], np.random.default_rng(0), 0.0
        for units in self.training.units.values():
            rows = min(train, max(2**22 // units, 128))
            x, y = rng.random((rows, units), np.float32), np.arange(rows) % classes
            fit = functools.partial(decoding.decode, x, y, x[: rows * val // train])
            fit = functools.partial(fit, y[: rows * val // train], **self.options)
            one, four = (
                costs.seconds_of(functools.partial(fit, epochs=epochs), workers)
                for epochs in (1, 4)
            )
            total += max(four - one, 0) / 3 * (self.options["epochs"] - 1) * train / rows + one
        return total * self.count(["feature"])


def splits_from(config: Mapping[str, Any]) -> range:
    return range(checks.integer("splits", config["splits"], maximum=1000))


def plan(
    decoders: Decoders,
    designs: Mapping[str, Design],
    combine: Callable[[Mapping[str, xr.Dataset]], xr.Dataset],
    extra_bytes: float = 0,
) -> Plan:
    """A plan with a sweep for each design. `combine` makes one Dataset of theirs, by name."""
    training, workers = decoders.training, costs.workers(decoders.cell_bytes())
    jobs = {name: _job(decoders, *design, workers) for name, design in designs.items()}
    tasks = {
        name: _tasks(jobs[name].grid.cells(0, jobs[name].grid.size), task_of)
        for name, (_, task_of) in designs.items()
    }
    every = [task for own in tasks.values() for task in own]
    models = costs.distinct_models(training, every)

    def grids(tasks: Sequence[Condition]) -> int:
        return sum(len(decoders.scalings(task)) for task in tasks) * decoders.count(_CELL[1:])

    def compute(sweep: Sweep) -> xr.Dataset:
        data = combine({name: _with_accuracy(sweep(name, job)) for name, job in jobs.items()})
        data.attrs = {**training.attrs, "scaling": decoders.scaling}
        return data

    def workload(finished: Mapping[str, np.ndarray]) -> Workload:
        left = [
            task
            for name in tasks
            for task, done in zip(tasks[name], finished[name], strict=True)
            if not done
        ]
        needed = costs.distinct_models(training, left)
        missing = [task for path, task in needed.items() if not path.exists()]
        rates, seconds = costs.Rates(training, workers), 0.0
        if left:
            train, val, _ = training.split(Condition("shape", 0))
            seconds = sum(map(rates.to_train, missing))
            seconds += len(left) * rates.to_extract(
                len(train) + decoders.count(["feature"]) * len(val)
            )
            seconds += decoders.seconds(workers) * grids(left) / decoders.count(_CELL[1:])
        settings = decoders.count(GRID)
        counts = {
            "models": (len(models), len(models) - len(missing)),
            "decoders": (grids(every) * settings, (grids(every) - grids(left)) * settings),
        }
        return Workload(counts, seconds, costs.store_bytes(training, len(missing)), workers)

    def check() -> None:
        if missing := sum(not path.exists() for path in models):
            cache_folder.require_room(training.cache, costs.store_bytes(training, missing))

    numbers = decoders.count(_CELL) * (decoders.count(GRID) + 2) + 3 * training.recipe.epochs
    size = 8 * len(every) * numbers + extra_bytes + 2000
    return Plan(
        summary=f"{training.attrs['architecture']} on {training.attrs['dataset']} at "
        f"{training.dataset.size} px: {counted(len(models), 'model')} of "
        f"{counted(training.recipe.epochs, 'epoch')}, and {grids(every):,} grids of "
        f"{counted(decoders.count(GRID), 'decoder')}",
        result_bytes=size,
        memory_bytes=2 * size + decoders.cell_bytes(),
        digest=training.digest,
        compute=compute,
        jobs=jobs,
        workload=workload,
        check=check,
    )


def _tasks(cells: Arrays, task_of: Callable[..., Condition]) -> list[Condition]:
    return list(map(task_of, *(values.tolist() for values in cells.values())))


def _job(
    decoders: Decoders, axes: Mapping[str, Any], task_of: Callable[..., Condition], workers: int
) -> Job:
    def work(cells: Arrays) -> Arrays:
        (task,) = _tasks(cells, task_of)
        return {name: values[None] for name, values in decoders(task).items()}

    return Job(axes, work, 1, _DIMS, decoders.coords, most_workers=workers, recipe=2)


def _with_accuracy(data: xr.Dataset) -> xr.Dataset:
    data["accuracy"] = selected(data.grid)
    return data.rename(grid="grid_accuracy", held_out="held_out_accuracy")
