"""What vision work will cost, from timing a small sample of each step on this machine."""

import functools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featjax.base import machine
from featjax.studies.vision.networks import UNTRAINED, Condition, VisionTraining
from featjax.sweeps import devices, engine
from featjax.training import Network
from featjax.training import epochs as loop

_SAMPLE_PIXELS = 2**21


def workers(cell_bytes: float) -> int:
    """Models at once: one for each accelerator or core, as far as the host's memory allows."""
    fit = int(0.8 * machine.free_memory() // cell_bytes)
    return max(1, min(engine.workers() if engine.on_cpu() else devices.count(), fit))


def seconds_of(work: Callable[[], object], workers: int) -> float:
    """The share of a run's time that `work` takes once compiled, among this many workers."""
    work()
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return max(wall / workers, cpu / machine.cores())


def distinct_models(training: VisionTraining, tasks: Iterable[Condition]) -> dict[Path, Condition]:
    """By their place in the store. Two tasks may need the same model."""
    return {training.stored_path(task): task for task in tasks if task.target != UNTRAINED}


def store_bytes(training: VisionTraining, models: int) -> float:
    """For this many more models, and the checkpoints of those in training."""
    return training.architecture.weight_bytes * (models + 8 * bool(models))


@dataclass(frozen=True)
class Rates:
    """Times of one training's steps. Nothing is measured until one is asked for."""

    training: VisionTraining
    workers: int

    @functools.cached_property
    def _per_image(self) -> Sequence[float]:
        """Seconds to render, to run forwards, and to train on."""
        training, model = self.training, self.training.architecture.model
        pool = training.split(Condition("shape", 0)).train
        # Deep networks take far longer for each pixel.
        pixels = max(training.dataset.size**2, training.architecture.working_floats / 32)
        count = int(np.clip(_SAMPLE_PIXELS // pixels, 2, len(pool)))
        count -= count % min(count, training.recipe.batch_size)
        rows = np.linspace(0, len(pool) - 1, count).astype(int)
        sample = loop.Labelled(pool[rows], np.zeros(count, np.int32))
        statistics = loop.channel_statistics(sample.images)
        state = loop.start(model, 0, sample.images.shape)
        network = Network(model, state["variables"], *statistics)
        steps = (
            lambda: pool[rows],
            lambda: network.logits(sample.images),
            lambda: loop.run_epoch(model, state, sample, sample, statistics, training.recipe, 0),
        )
        render, forward, epoch = (seconds_of(step, self.workers) / count for step in steps)
        return render, forward, max(epoch - forward, forward)

    def to_extract(self, images: int) -> float:
        render, forward, _ = self._per_image
        return images * (render + forward)

    def to_train(self, task: Condition) -> float:
        render, forward, step = self._per_image
        train, val = map(len, self.training.split(task)[:2])
        return (train + val) * render + self.training.recipe.epochs * (train * step + val * forward)
