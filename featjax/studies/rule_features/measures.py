"""What a network uses and represents, and how that compares with gradient descent."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from jaxtyping import PyTree

from featjax.analysis import decoders, patterns
from featjax.datasets import BinaryFeatures
from featjax.studies import Arrays
from featjax.studies.binary.decoder import Decoder
from featjax.studies.binary.mlps import MlpTraining
from featjax.training import LocalRule

MEASURES = {
    "step": (),
    "train_accuracy": (),
    **dict.fromkeys(("reliance", "decodability", "variance_explained"), ("feature",)),
}
# Activity this large has blown up, even if it has not overflowed yet.
_BLOWN_UP = 1e6


@functools.partial(jax.jit, static_argnums=0)
def _outputs(model: Any, rule: LocalRule, variables: Any, inputs: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return rule.apply(model, variables, inputs)


class History(NamedTuple):
    """One rule's snapshots, and its training accuracy at each; NaN once it has diverged."""

    rule: LocalRule
    snapshots: Arrays
    accuracy: np.ndarray

    def at(self, checkpoint: int) -> PyTree:
        """The MLP's variables."""
        own = {name: values[checkpoint] for name, values in self.snapshots.items()}
        names = [*(f"hidden{i}" for i in range(1, len(own) // 2)), "output"]
        layers = enumerate(names, start=1)
        return {
            "params": {
                x: {"kernel": own[f"weights_{i}"].T, "bias": own[f"bias_{i}"]} for i, x in layers
            }
        }


def matched(first: np.ndarray, second: np.ndarray) -> tuple[int, int]:
    """Checkpoints at which two histories of accuracy agree.

    The one that ends lower stays at its end. The other goes back to where it was closest to
    that, the latest such checkpoint if several are.
    """
    level, last = min(first[-1], second[-1]), len(first) - 1
    a, b = (last - int(np.abs(each - level)[::-1].argmin()) for each in (first, second))
    return a, b


# A network's measures, and its test patterns unless it has diverged.
Probed = tuple[Arrays, patterns.Patterns | None]


@dataclass(frozen=True)
class Probe:
    training: MlpTraining
    decoder: Decoder
    steps: np.ndarray
    fit: BinaryFeatures
    test: BinaryFeatures
    seed: int

    def __call__(self, history: History, checkpoint: int) -> Probed:
        network = functools.partial(
            _outputs, self.training.model, history.rule, history.at(checkpoint)
        )
        fit, test = (
            self.training.last_layer(network, each.inputs) for each in (self.fit, self.test)
        )
        if np.isnan(history.accuracy[checkpoint]) or not np.abs([fit, test]).max() < _BLOWN_UP:
            return {name: np.full([2] * len(dims), np.nan) for name, dims in MEASURES.items()}, None
        mean = fit.mean(axis=0)
        spread = (fit - mean).std() or 1
        examples = (
            decoders.Examples((x - mean) / spread, data.labels.T.astype(np.int32))
            for x, data in ((fit, self.fit), (test, self.test))
        )
        points = patterns.Patterns("a network", test, "sqeuclidean")
        measures = {
            "step": self.steps[checkpoint],
            "train_accuracy": history.accuracy[checkpoint],
            "reliance": ((np.asarray(network(self.test.inputs)[0]) > 0) == self.test.labels).mean(
                0
            ),
            "decodability": self.decoder.accuracy(next(examples), next(examples), self.seed),
            "variance_explained": np.array(
                [points.share_between(np.unique_inverse(y)[1]) for y in self.test.labels.T]
            ),
        }
        return measures, patterns.Patterns("a network", test, "correlation", "uncorrelated")


def compared(probe: Probe, history: History, descent: History, reference: Any) -> Arrays:
    """By comparison: the rule's measures, gradient descent's, and the RSA between the two."""
    last, own = len(probe.steps) - 1, functools.cache(functools.partial(probe, history))
    finite, rows = own(last)[1] and reference(last)[1], []
    equal_fit = matched(history.accuracy, descent.accuracy) if finite else (last, last)
    for a, b in (last, last), equal_fit:
        (first, x), (second, y) = own(a), reference(b)
        similarity = patterns.correlate([x, y], "pearson")[0, 1] if x and y else np.nan
        renamed = {f"reference_{name}": values for name, values in second.items()}
        rows.append({**first, **renamed, "similarity": similarity})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def switch(reliance: xr.DataArray) -> xr.DataArray:
    """The predictivity from which the easy feature is relied on more than the hard one.

    It is interpolated at the last crossing. It is the lowest predictivity if the easy feature
    always leads, and NaN if it does not lead at the highest.
    """
    lead, easy = reliance.sel(feature="easy") - reliance.sel(feature="hard"), reliance.easy.values

    def crossing(lead: np.ndarray) -> float:
        if np.isnan(lead).any() or lead[-1] <= 0:
            return np.nan
        behind = np.flatnonzero(lead <= 0)
        ends = slice(behind[-1], behind[-1] + 2) if len(behind) else slice(1)
        return float(np.interp(0, lead[ends], easy[ends]))

    return xr.apply_ufunc(crossing, lead, input_core_dims=[["easy"]], vectorize=True)
