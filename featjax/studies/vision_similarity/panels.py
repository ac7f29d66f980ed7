"""A set of networks that see the same images, and whose layers are all compared."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from featjax import Job
from featjax.datasets import Images
from featjax.probes import similarity
from featjax.studies import Arrays
from featjax.studies.vision import costs
from featjax.studies.vision.networks import UNTRAINED, Condition, VisionTraining

_DIMS = ("task", "run", "layer")
_OTHER_DIMS = tuple(f"other_{dim}" for dim in _DIMS)
_SAMPLE_STIMULI = 500


@dataclass(frozen=True)
class Panel:
    """Representations are in the order (task, run, architecture and layer).

    Attributes:
      trainings: one for each architecture.
      tasks: each is learned in every run, on that run's split.
    """

    trainings: Sequence[VisionTraining]
    tasks: Sequence[Condition]
    runs: int
    stimuli: Images
    measures: Sequence[str]

    def _networks(self) -> Iterator[tuple[VisionTraining, Condition]]:
        for task, run, training in itertools.product(self.tasks, range(self.runs), self.trainings):
            yield training, task._replace(split=run, run=run)

    def models(self) -> dict[Path, tuple[VisionTraining, Condition]]:
        """The trained networks, by their place in the store."""
        trained = (each for each in self._networks() if each[1].target != UNTRAINED)
        return {training.stored_path(task): (training, task) for training, task in trained}

    @property
    def widths(self) -> list[int]:
        return [units for training, _ in self._networks() for units in training.units.values()]

    def job(self) -> Job:
        dims = {"similarity": ("measure", *_DIMS, *_OTHER_DIMS), "val_accuracy": _DIMS}
        return Job({"panel": [0]}, self._work, 1, dims)

    def _work(self, _: Arrays) -> Arrays:
        accuracies: list[float] = []

        def representations() -> Iterator[np.ndarray | None]:
            images = np.asarray(self.stimuli)
            for training, task in self._networks():
                network, history = training.network(task)
                found = network.activations(images, list(training.units)) if network else {}
                accuracies.extend([np.fmax.reduce(history["val_accuracy"])] * len(training.units))
                yield from (found.pop(layer, None) for layer in training.units)

        folder = self.trainings[0].cache
        folder.mkdir(parents=True, exist_ok=True)
        matrices = similarity.compared(representations(), self.measures, folder)
        shape = len(self.tasks), self.runs, sum(len(training.units) for training in self.trainings)
        return {
            "similarity": matrices.reshape(1, len(self.measures), *shape, *shape),
            "val_accuracy": np.reshape(accuracies, (1, *shape)),
        }

    def labelled(self, data: xr.Dataset) -> xr.Dataset:
        layers = [
            f"{each.attrs['architecture']} {x}" for each in self.trainings for x in each.units
        ]
        labels = [[task.target for task in self.tasks], np.arange(self.runs), layers]
        coords = dict(zip((*_DIMS, *_OTHER_DIMS), 2 * labels, strict=True))
        data = data.isel(panel=0, drop=True).drop_attrs()
        return data.assign_coords({**coords, "measure": list(self.measures)})

    def disk_bytes(self) -> float:
        return similarity.disk_bytes(len(self.stimuli), self.widths, self.measures)

    def memory_bytes(self) -> float:
        """While one network sees the images, or else while all are compared."""
        one = max(sum(training.units.values()) for training in self.trainings)
        showing = np.prod(self.stimuli.shape, dtype=float) + 5 * len(self.stimuli) * one
        comparing = similarity.memory_bytes(len(self.stimuli), self.widths, self.measures)
        return max(showing, comparing) + 3e8

    def seconds(self, rates: Callable[[VisionTraining], costs.Rates]) -> float:
        """To extract, and to compare, which is taken to grow with the square of the stimuli."""
        count = len(self.stimuli)
        extracting = sum(rates(training).to_extract(count) for training, _ in self._networks())
        layers = tuple(units for training in self.trainings for units in training.units.values())
        sample = min(count, _SAMPLE_STIMULI)
        each = _comparing_seconds(sample, layers, tuple(self.measures)) * (count / sample) ** 2
        return extracting + each * len(self.tasks) * self.runs


@functools.cache
def _comparing_seconds(stimuli: int, layers: tuple[int, ...], measures: tuple[str, ...]) -> float:
    arrays = [np.random.default_rng(0).random((stimuli, units), np.float32) for units in layers]
    return costs.seconds_of(lambda: similarity.compared(arrays, measures, None), workers=1)
