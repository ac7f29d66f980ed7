"""The network, its training and its probe data, from a config."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optax

from featjax.base import checks
from featjax.datasets import BinaryFeatures, binary_features
from featjax.models import MLP
from featjax.studies import Arrays
from featjax.training import train_full_batch, trainer
from featjax.training.full_batch import Network

FEATURES = ("easy", "hard")
# A seed's independent datasets.
TRAINING, FITTING, TESTING, SIMILARITY = range(4)


# Equal rates share a compiled program.
descent = functools.cache(optax.sgd)


def independent(items: int, seed: int, purpose: int) -> BinaryFeatures:
    """Data in which neither feature can stand in for the other."""
    return binary_features(items, seed=(seed, purpose), multitask=True)


@dataclass(frozen=True)
class MlpTraining:
    model: MLP
    optimizer: optax.GradientTransformation
    steps: int
    items: int
    hard: float
    seeds: Sequence[int]
    attrs: Mapping[str, Any]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "MlpTraining":
        hidden = checks.integers("hidden", config["hidden"])
        if not hidden:
            raise checks.InputError("hidden is empty; give at least one layer's width.")
        rate = checks.positive("learning_rate", config["learning_rate"])
        steps = checks.integer("steps", config["steps"])
        items = checks.integer("train_items", config["train_items"], minimum=2)
        hard = checks.probability("hard", config["hard"])
        return cls(
            MLP(1, hidden, config["negative_slope"]),
            descent(rate),
            steps,
            items,
            hard,
            checks.seeds(config["seeds"]),
            {"learning_rate": rate, "steps": steps, "hard": hard, "layer": f"hidden{len(hidden)}"},
        )

    @property
    def chunk_size(self) -> int:
        return min(len(self.seeds), trainer.largest_chunk(self._values(0)))

    def _values(self, probe_items: int) -> float:
        widths = np.array([32, *self.model.hidden], float)
        return widths[1:] @ widths[:-1] + (self.items + probe_items) * widths.sum()

    def memory_bytes(self, probe_items: int) -> float:
        return 64 * self.chunk_size * self._values(probe_items)

    def last_layer(self, network: Network, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(network(inputs)[1][self.attrs["layer"]])

    def train(
        self,
        easy: float | None,
        seeds: Sequence[int],
        record: Sequence[int],
        probe: Callable[[Network, int], Mapping[str, Any]],
    ) -> Arrays:
        """Records by (seed, step). Without an `easy` predictivity, the task is both features."""

        def data(seed: int) -> BinaryFeatures:
            if easy is None:
                return independent(self.items, seed, TRAINING)
            return binary_features(self.items, easy, self.hard, (seed, TRAINING))

        model = self.model.clone(num_classes=2 if easy is None else 1)
        records = train_full_batch(
            model,
            data,
            seeds,
            steps=max(record),
            optimizer=self.optimizer,
            record=record,
            probe=probe,
        ).records
        return {
            f"train_{name}" if name in ("loss", "accuracy") else str(name): values.values
            for name, values in records.items()
        }


def by_group(cells: Arrays, axis: str, work: Callable[[Any, list[int]], Arrays]) -> Arrays:
    """Runs `work(value, seeds)` on the cells that share a value of `axis`, which are adjacent."""
    values = cells[axis]
    parts = [work(v, cells["seed"][values == v].tolist()) for v in dict.fromkeys(values.tolist())]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
