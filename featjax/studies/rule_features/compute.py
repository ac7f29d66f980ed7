"""Every rule against gradient descent, from the same weights and on the same data."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from featjax import checks
from featjax.analysis import decoders, patterns
from featjax.datasets import BinaryFeatures, binary_features
from featjax.studies import Plan, Sweep, counted
from featjax.studies.binary import setup as binary
from featjax.studies.binary.decoder import Decoder
from featjax.studies.binary.setup import FEATURES, Setup
from featjax.studies.rule_features import learning
from featjax.studies.rule_features.learning import History
from featjax.sweeps.engine import Arrays, Job
from featjax.sweeps.grid import Grid, axis
from featjax.training import LocalRule

EQUAL, MATCHED = COMPARISONS = ("equal steps", "matched accuracy")
_MEASURES = {
    "step": (),
    "train_accuracy": (),
    **dict.fromkeys(("reliance", "decodability", "variance_explained"), ("feature",)),
}
_RULE = ("gamma", "eta", "comparison")
_DIMS = {
    "similarity": _RULE,
    **{name: (*_RULE, *dims) for name, dims in _MEASURES.items()},
    **{f"reference_{name}": (*_RULE, *dims) for name, dims in _MEASURES.items()},
    **{f"untrained_{name}": ("feature",) for name in ("decodability", "variance_explained")},
}
# Activity this large has blown up, even if it has not overflowed yet.
_BLOWN_UP = 1e6


def named_rules(eta: float) -> dict[str, tuple[float, float]]:
    return {
        "contrastive Hebbian": (1.0, 0.0),
        "quasi-predictive coding": (-1.0, 0.0),
        "Hebbian": (0.0, eta),
        "anti-Hebbian": (0.0, -eta),
        "predictive Hebbian": (-1.0, eta),
    }


def plan(config: Mapping[str, Any], cache_dir: Path | None = None) -> Plan:
    setup, focus = Setup.of(config), checks.positive("focus_eta", config["focus_eta"])
    easy = np.sort(axis("easy", [checks.probability("easy", p) for p in config["easy"]]))
    gamma = np.union1d(axis("gamma", config["gamma"]), [-1, 0, 1])
    eta = np.union1d(axis("eta", config["eta"]), [-focus, 0, focus])
    dynamics = config["dynamics"] or ("euler" if len(setup.model.hidden) > 1 else "one_step")
    rule = LocalRule(0, 0, config["learning_rate"], dynamics, config["dt"], config["euler_updates"])
    rule.check(setup.model)
    shares = np.linspace(0, 1, checks.integer("checkpoints", config["checkpoints"], 2, 10_000))
    steps = np.unique(np.round(shares**2 * setup.steps).astype(int))
    items = checks.integer("probe_items", config["probe_items"], minimum=4)
    rate = checks.positive("decoder.learning_rate", config["decoder"]["learning_rate"])
    decoder = Decoder("adam", rate, checks.integer("decoder.steps", config["decoder"]["steps"]))
    # Gradient descent goes first, since every rule is compared with it.
    grid = list(itertools.product(gamma, eta))
    points = sorted(grid, key=any)

    def work(cells: Arrays) -> Arrays:
        seed = cells["seed"].item()
        data = binary_features(
            setup.items, cells["easy"].item(), setup.hard, (seed, binary.TRAINING)
        )
        fit, test = (
            binary.independent(items, seed, use) for use in (binary.FITTING, binary.TESTING)
        )
        probe = _Probe(setup, decoder, steps, fit, test, seed)
        histories = learning.histories(setup.model, rule, np.array(points), data, seed, steps)
        descent = next(histories)
        reference = functools.cache(functools.partial(probe, descent))
        rows = {
            point: _compared(probe, history, descent, reference)
            for point, history in zip(points, itertools.chain([descent], histories), strict=True)
        }
        arrays = {
            name: np.reshape(
                [rows[point][name] for point in grid], (len(gamma), len(eta), *x.shape)
            )
            for name, x in rows[0, 0].items()
        }
        arrays |= {f"untrained_{name}": x for name, x in reference(0)[0].items()}
        return {name: np.asarray(arrays[name], np.float32)[None] for name in _DIMS}

    coords = {"gamma": gamma, "eta": eta, "comparison": COMPARISONS, "feature": FEATURES}
    job = Job(Grid({"easy": easy, "seed": setup.seeds}), work, 1, _DIMS, coords)

    def compute(sweep: Sweep) -> xr.Dataset:
        data = sweep("rules", job)
        data["diverged"] = data.train_accuracy.sel(comparison=EQUAL, drop=True).isnull()
        data["switch"], data["reference_switch"] = map(
            switch, (data.reliance, data.reference_reliance)
        )
        data.attrs = {**setup.attrs, "dynamics": dynamics, "focus_eta": focus}
        return data

    networks, widths = job.grid.size * len(grid), np.array([32, *setup.model.hidden, 1], float)
    kept = 12 * len(steps) * (learning.block_size(len(grid)) + 2) * (widths[1:] @ (widths[:-1] + 1))
    return Plan(
        summary=f"{len(gamma)} gamma x {len(eta)} eta x {len(easy)} predictivities x "
        f"{counted(len(setup.seeds), 'seed')}: {networks:,} networks of {setup.steps:,} steps",
        result_bytes=150 * networks + 2000,
        memory_bytes=450 * networks + kept + len(grid) * setup.memory_bytes(2 * items),
        digest="",
        compute=compute,
        jobs={"rules": job},
    )


@functools.partial(jax.jit, static_argnums=0)
def _outputs(model: Any, rule: LocalRule, variables: Any, inputs: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return rule.apply(model, variables, inputs)


# A network's measures, and its test patterns unless it has diverged.
Probed = tuple[Arrays, patterns.Patterns | None]


@dataclass(frozen=True)
class _Probe:
    setup: Setup
    decoder: Decoder
    steps: np.ndarray
    fit: BinaryFeatures
    test: BinaryFeatures
    seed: int

    def __call__(self, history: History, checkpoint: int) -> Probed:
        network = functools.partial(
            _outputs, self.setup.model, history.rule, history.at(checkpoint)
        )
        fit, test = (self.setup.last_layer(network, each.inputs) for each in (self.fit, self.test))
        if np.isnan(history.accuracy[checkpoint]) or not np.abs([fit, test]).max() < _BLOWN_UP:
            return {
                name: np.full([2] * len(dims), np.nan) for name, dims in _MEASURES.items()
            }, None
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


def _compared(probe: _Probe, history: History, descent: History, reference: Any) -> Arrays:
    """By comparison: the rule's measures, gradient descent's, and the RSA between the two."""
    last, own = len(probe.steps) - 1, functools.cache(functools.partial(probe, history))
    sound = own(last)[1] is not None and reference(last)[1] is not None
    rows = []
    for a, b in (
        (last, last),
        learning.matched(history.accuracy, descent.accuracy) if sound else (last, last),
    ):
        (first, x), (second, y) = own(a), reference(b)
        similarity = patterns.correlate([x, y], "pearson")[0, 1] if sound else np.nan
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
