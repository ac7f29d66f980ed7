"""Does a family use and represent the easy feature as backprop does, at the same fit?"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optax
import xarray as xr
from ml_collections import ConfigDict

import featjax
from featjax import analysis, datasets, models
from featjax.analysis.decoders import Examples
from featjax.base import checks
from featjax.studies.binary import mlps
from featjax.studies.binary.decoder import Decoder
from featjax.studies.families import BACKPROP, Family, best_rate, rates, unsettled
from featjax.studies.rule_families.benches import plain
from featjax.studies.rule_features.measures import matched

MEASURES = ("accuracy", "reliance", "decodability")
_DECODER = Decoder("adam", 0.05, 300)


def job(config: ConfigDict, families: Mapping[str, Family], seeds: Sequence[int]) -> featjax.Job:
    hidden, grid = (
        checks.integers("binary.hidden", config.hidden),
        rates("binary.rates", config.rates),
    )
    model, steps = models.dense_stack((*hidden, 1)), checks.integer("binary.steps", config.steps)
    count = checks.integer("binary.checkpoints", config.checkpoints, 2, 1000)
    moments = np.unique(np.round(np.linspace(0, 1, count) ** 2 * steps).astype(int))
    shown = checks.integer("binary.probe_items", config.probe_items, 8)
    items = checks.integer("binary.train_items", config.train_items, 2)
    easy, hard = (checks.probability(f"binary.{key}", config[key]) for key in ("easy", "hard"))

    def data(seed: int, purpose: int = mlps.TRAINING) -> datasets.BinaryFeatures:
        return datasets.binary_features(items, easy, hard, (seed, purpose))

    def fit(family: str, seed: int, **options: Any) -> xr.Dataset:
        own = families[family]
        return featjax.fit(
            model,
            data(seed),
            own.rule,
            own.optimizer(optax.adam),
            steps=steps,
            seeds=[seed],
            **options,
        )

    @functools.cache
    def rate(family: str) -> float:
        unused = len(seeds)
        return best_rate(
            fit(
                family,
                unused,
                learning_rate=grid,
                val=data(unused, mlps.TESTING),
            )
        )

    def trained(family: str, seed: int, stimuli: np.ndarray) -> xr.Dataset:
        options = {"record_every": moments, "snapshots": moments, "stimuli": stimuli}
        return fit(family, seed, learning_rate=rate(family), **options).squeeze("seed")

    def of_seed(family: str, seed: int) -> xr.Dataset:
        probe = mlps.independent(2 * shown, seed, mlps.TESTING)  # Half to fit a decoder.
        reference = trained(BACKPROP, seed, probe.inputs)
        own = reference if family == BACKPROP else trained(family, seed, probe.inputs)

        def probed(curves: xr.Dataset, checkpoint: int) -> tuple[list[float], np.ndarray]:
            z, y = (curves[f"activity_{len(hidden) + i}"].values[checkpoint] for i in (0, 1))
            if not np.isfinite(y).all():
                return [np.nan] * 3, z[shown:]
            x = (z - z[:shown].mean(axis=0)) / (z[:shown].std(axis=0).mean() or 1)
            labels = probe.easy[None].astype(np.int32)
            halves = (
                Examples(x[part], labels[:, part]) for part in (slice(shown), slice(shown, None))
            )
            decoded = _DECODER.accuracy(next(halves), next(halves), seed).item()
            reliance = np.mean((y[:, 0] > 0.5) == probe.easy)
            return [curves.accuracy.values[checkpoint], reliance, decoded], z[shown:]

        failed = own.diverged or reference.diverged
        a, b = (-1, -1) if failed else matched(own.accuracy.values, reference.accuracy.values)
        (mine, z), (theirs, target), (before, start) = (
            probed(own, a),
            probed(reference, b),
            probed(reference, 0),
        )
        found = {
            f"{prefix}{name}": value
            for prefix, values in {"": mine, "reference_": theirs, "untrained_": before}.items()
            for name, value in zip(MEASURES, values, strict=True)
        }
        for name, patterns in {"similarity": z, "untrained_similarity": start}.items():
            found[name] = (
                np.nan if failed else analysis.rsa(patterns, target, constant="uncorrelated")
            )
        return plain(found | {"final_accuracy": own.accuracy[-1], "unsettled": unsettled(own)})

    def cell(family: str) -> xr.Dataset:
        found = xr.concat([of_seed(family, seed) for seed in seeds], "seed")
        return found.assign(rate=rate(family)).assign_coords(seed=seeds)

    return featjax.job(cell, {"family": list(families)})
