"""Reliance on each feature, and its decodability, as the easy feature grows more predictive."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from ml_collections import ConfigDict

from featjax import Job, Plan
from featjax.analysis import decoders
from featjax.base import checks
from featjax.datasets.binary import EASY_INPUT, HARD_INPUT
from featjax.studies import Arrays, Sweep, counted, prefixed
from featjax.studies.binary import mlps as binary
from featjax.studies.binary.decoder import Decoder
from featjax.studies.binary.mlps import FEATURES, MlpTraining
from featjax.sweeps.grid import axis
from featjax.training.full_batch import Network

_TARGETS = (*FEATURES, "easy input", "hard input")
# The paper's under-trained decoder, and one that has converged.
_DECODERS = {"paper": "sgd", "converged": "adam"}
_FORMS = ("linear", "nonlinear")
_DIMS = {
    "train_loss": (),
    "train_accuracy": (),
    "reliance": ("feature",),
    "decodability": ("decoder", "target"),
    "majority": ("target",),
    "hard_decodability": ("decoder", "form"),
}
_COORDS = {"feature": FEATURES, "target": _TARGETS, "decoder": tuple(_DECODERS), "form": _FORMS}


def _both(config: Mapping[str, Any], group: str, hidden: int = 0) -> list[Decoder]:
    return [
        Decoder(
            optimizer,
            checks.positive(f"{group}.{name}_rate", config[group][f"{name}_rate"]),
            checks.integer(f"{group}.{name}_steps", config[group][f"{name}_steps"]),
            hidden,
        )
        for name, optimizer in _DECODERS.items()
    ]


def plan(config: ConfigDict) -> Plan:
    training = MlpTraining.of(config)
    easy = np.sort(axis("easy", [checks.probability("easy", p) for p in config["easy"]]))
    watched = checks.probability("dynamics.easy", config["dynamics"]["easy"])
    # Evenly spaced in √step, since the easy feature is learned early.
    shares = np.linspace(0, 1, checks.integer("dynamics.probes", config["dynamics"]["probes"], 2))
    moments = np.unique(np.round(shares**2 * training.steps).astype(int)).tolist()
    items = checks.integer("probe_items", config["probe_items"], minimum=2)
    more_items = checks.integer("nonlinear.items", config["nonlinear"]["items"], minimum=2)
    width = checks.integer("nonlinear.hidden", config["nonlinear"]["hidden"])
    linear, nonlinear = _both(config, "linear"), _both(config, "nonlinear", width)

    def examples(network: Network, count: int, seed: int, purpose: int) -> decoders.Examples:
        data = binary.independent(count, seed, purpose)
        targets = [data.easy, data.hard, *data.inputs[:, [EASY_INPUT, HARD_INPUT]].T]
        return decoders.Examples(
            training.last_layer(network, data.inputs), np.array(targets, np.int32)
        )

    def probe(network: Network, seed: int) -> Arrays:
        fit, test = (
            examples(network, items, seed, use) for use in (binary.FITTING, binary.TESTING)
        )
        logits = np.asarray(network(binary.independent(items, seed, binary.TESTING).inputs)[0]).T
        agreement = np.where(np.isfinite(logits), (logits > 0) == test.y[:2], np.nan)
        return {
            "reliance": agreement.mean(axis=1),
            "decodability": np.stack([each.accuracy(fit, test, seed) for each in linear]),
            "majority": np.where(fit.y.mean(1) > 0.5, test.y.mean(1), 1 - test.y.mean(1)),
        }

    def final_probe(network: Network, seed: int) -> Arrays:
        fit, test = (
            decoders.Examples(x, y[1:2])
            for count, use in ((more_items, binary.FITTING), (items, binary.TESTING))
            for x, y in [examples(network, count, seed, use)]
        )
        pairs = zip(linear, nonlinear, strict=True)
        hard = [[each.accuracy(fit, test, seed)[0] for each in pair] for pair in pairs]
        return probe(network, seed) | {"hard_decodability": np.array(hard)}

    def trained(predictivity: float, seeds: Sequence[int]) -> Arrays:
        records = training.train(predictivity, seeds, [training.steps], final_probe)
        return {name: values[:, 0] for name, values in records.items()}

    final = Job(
        {"easy": easy, "seed": training.seeds},
        lambda cells: binary.by_group(cells, "easy", trained),
        training.chunk_size,
        _DIMS,
        _COORDS,
    )
    dynamics = Job(
        {"seed": training.seeds},
        lambda cells: training.train(watched, cells["seed"].tolist(), moments, probe),
        training.chunk_size,
        {name: ("step", *dims) for name, dims in _DIMS.items()},
        {**_COORDS, "step": moments},
    )

    def compute(sweep: Sweep) -> xr.Dataset:
        parts = [sweep("tradeoff", final), prefixed(sweep("dynamics", dynamics), "dynamics")]
        data = xr.merge(parts, join="exact", compat="equals", combine_attrs="drop")
        return data.assign_attrs(training.attrs, dynamics_easy=watched)

    fits = final.grid.size * (len(_TARGETS) + len(_FORMS))
    fits += dynamics.grid.size * len(moments) * len(_TARGETS)
    size = 120 * len(training.seeds) * (len(easy) + len(moments)) + 1000
    return Plan(
        summary=f"{len(easy) + 1} predictivities x {counted(len(training.seeds), 'seed')} of "
        f"{training.steps:,} steps, and {len(_DECODERS) * fits:,} decoders",
        result_bytes=size,
        memory_bytes=2 * size + training.memory_bytes(items + more_items) + 64 * more_items * width,
        compute=compute,
        jobs={"tradeoff": final, "dynamics": dynamics},
    )
