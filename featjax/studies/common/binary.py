"""The network of the Binary Features experiments, its training and its probe data."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np
import optax
import xarray as xr
from jaxtyping import PyTree
from ml_collections import ConfigDict

import featjax
from featjax import InputError, analysis, datasets, models, require, rules
from featjax.studies.common import Chunk, on_cpu
from featjax.training import trained_variables

FEATURES = ("easy", "hard")
# A seed's independent datasets.
TRAINING, FITTING, TESTING, SIMILARITY = range(4)
# From inputs to the logits and the last hidden layer.
Forward = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def independent(items: int, seed: int, purpose: int) -> datasets.BinaryFeatures:
    """Data in which neither feature can stand in for the other."""
    return datasets.binary_features(items, seed=(seed, purpose), multitask=True)


def reliance(logits: np.ndarray, data: datasets.BinaryFeatures) -> np.ndarray:
    """How often the answer follows each feature of `independent` data; NaN after divergence."""
    return np.where(np.isfinite(logits), (logits > 0) == data.labels, np.nan).mean(axis=0)


def variance_shares(hidden: np.ndarray, data: datasets.BinaryFeatures) -> np.ndarray:
    """The share that each feature explains; NaN for a layer that diverged or is constant."""
    if not (np.isfinite(hidden).all() and np.ptp(hidden, axis=0).any()):
        return np.full(len(FEATURES), np.nan)
    return np.array([analysis.variance_explained(hidden, y) for y in data.labels.T])


def layers_at(
    snapshot: xr.Dataset, activation: Callable[[jax.Array], jax.Array] | None
) -> list[models.Layer]:
    """The layers of one dense network of `fit`, at one snapshot."""
    return [
        models.Layer(
            {"kernel": snapshot[f"weights_{i}"].values.T, "bias": snapshot[f"bias_{i}"].values},
            activation=None if i == snapshot.sizes["layer"] else activation,
        )
        for i in snapshot.layer.values
    ]


def matched_checkpoints(first: np.ndarray, second: np.ndarray) -> tuple[int, int]:
    """Checkpoints at which two histories of accuracy agree.

    The one that ends lower stays at its end. The other goes back to where it was closest to
    that, the latest such checkpoint if several are.
    """
    level = min(first[-1], second[-1])
    last = len(first) - 1
    a, b = (last - int(np.abs(run - level)[::-1].argmin()) for run in (first, second))
    return a, b


@functools.partial(jax.jit, static_argnums=0)
def _forward(widths: tuple[int, ...], slope: float, variables: PyTree, x: np.ndarray) -> PyTree:
    with jax.default_matmul_precision("highest"):
        outputs: PyTree = models.MLP(widths[-1], widths[:-1], slope).apply(variables, x)
    return outputs[0], outputs[1][f"hidden{len(widths) - 1}"]


@dataclass(frozen=True)
class MlpTraining:
    model: models.MLP
    rate: float
    steps: int
    items: int
    hard: float
    seeds: Sequence[int]

    @classmethod
    def of(cls, config: ConfigDict) -> "MlpTraining":
        if not (hidden := require.integers("hidden", config.hidden)):
            raise InputError("hidden is empty; give at least one layer's width.")
        return cls(
            models.MLP(1, hidden, config.negative_slope),
            require.positive("learning_rate", config.learning_rate),
            require.integer("steps", config.steps),
            require.integer("train_items", config.train_items, minimum=2),
            require.probability("hard", config.hard),
            require.seeds("seeds", config.seeds),
        )

    @property
    def attrs(self) -> dict[str, object]:
        layer = f"hidden{len(self.model.hidden)}"
        return {"learning_rate": self.rate, "steps": self.steps, "hard": self.hard, "layer": layer}

    @property
    def chunk_size(self) -> int:
        """Seeds to train at once: on a CPU, as many as stay in a core's cache."""
        most = 2**18 // self._values(0) if on_cpu() else 64
        return int(np.clip(most, 1, min(len(self.seeds), 64)))

    def _values(self, probe_items: int) -> float:
        widths = np.array([32, *self.model.hidden], float)
        return widths[1:] @ widths[:-1] + (self.items + probe_items) * widths.sum()

    def memory_bytes(self, probe_items: int) -> float:
        return 64 * self.chunk_size * self._values(probe_items)

    def data(self, easy: float | None, seed: int) -> datasets.BinaryFeatures:
        """A seed's training set. Without an `easy` predictivity, the task is both features."""
        if easy is None:
            return independent(self.items, seed, TRAINING)
        return datasets.binary_features(self.items, easy, self.hard, (seed, TRAINING))

    def train(
        self,
        easy: float | None,
        seeds: Sequence[int],
        steps: Sequence[int],
        probe: Callable[[Forward, int], Mapping[str, np.ndarray]],
    ) -> Chunk:
        """The training scores and `probe(network, seed)` at these steps, as (seed, step, ...)."""
        outputs = 2 if easy is None else 1
        model = self.model.clone(num_classes=outputs)
        # `fit` sums the loss over the outputs, and the paper averages it.
        curves = featjax.fit(
            model,
            functools.partial(self.data, easy),
            rules.backprop(),
            optax.sgd,
            learning_rate=self.rate / outputs,
            steps=max(steps),
            seeds=seeds,
            loss=optax.sigmoid_binary_cross_entropy,
            record_every=steps,
            snapshots=steps,
        )

        def probe_at(seed: int, step: int) -> Mapping[str, np.ndarray]:
            snapshot = curves.sel(seed=seed, snapshot=step)
            variables = trained_variables(model, snapshot, np.zeros((1, 32)))
            network = (*model.hidden, outputs), model.negative_slope, variables
            return probe(lambda x: jax.device_get(_forward(*network, x)), seed)

        by_seed = [[probe_at(seed, step) for step in steps] for seed in seeds]
        scores = {
            "train_loss": curves.loss.values / outputs,
            "train_accuracy": curves.accuracy.values,
        }
        return scores | {
            k: np.array([[x[k] for x in row] for row in by_seed]) for k in by_seed[0][0]
        }


def by_group(cells: Chunk, axis: str, work: Callable[..., Chunk]) -> Chunk:
    """Runs `work(value, seeds)` on the cells that share a value of `axis`, which are adjacent."""
    values = cells[axis]
    parts = [work(v, cells["seed"][values == v].tolist()) for v in dict.fromkeys(values.tolist())]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
