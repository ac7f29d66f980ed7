"""Trains every network, and then compares them a panel at a time."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from ml_collections import ConfigDict

from featjax import Job, Plan, Workload
from featjax.base import checks
from featjax.files import cache_folder
from featjax.probes.similarity import MEASURES
from featjax.studies import Arrays, Sweep, counted
from featjax.studies.vision import costs
from featjax.studies.vision.networks import (
    DATASETS,
    UNTRAINED,
    Condition,
    VisionTraining,
    matches_from,
    pair_from,
)
from featjax.studies.vision_similarity.panels import Panel


def plan(config: ConfigDict) -> Plan:
    datasets = [checks.choice("dataset", name, DATASETS) for name in _listed(config, "datasets")]
    kinds = _listed(config, "architectures")
    measures = [checks.choice("measure", name, MEASURES) for name in _listed(config, "measures")]
    runs = checks.integer("runs", config["runs"], 2, 1000)
    pair = pair_from("pair", config["pair"])
    trainings = {
        (name, kind): VisionTraining.of({**config, "dataset": name, "architecture": kind})
        for name in datasets
        for kind in kinds
    }

    def panel(name: str, kinds: list[str], tasks: list[Condition]) -> Panel:
        own = [trainings[name, kind] for kind in kinds]
        renders = checks.integer(f"probe_renders.{name}", config["probe_renders"][name], 1, 10_000)
        return Panel(own, tasks, runs, own[0].dataset.images(renders), measures)

    uncorrelated = {
        name: panel(name, kinds, [Condition(target, 0) for target in (UNTRAINED, *features)])
        for name in datasets
        for features in [trainings[name, kinds[0]].dataset.features]
    }
    correlated = {
        (kind, p): panel(
            "trifeature", [kind], [Condition(a, 0, b, p) for a, b in (pair, pair[::-1])]
        )
        for kind in (kinds if "trifeature" in datasets else ())
        for p in matches_from(config, kind)
    }
    # Sweeps name folders, so a user's architecture goes by its number.
    panels = uncorrelated | {
        f"match_{p!r}_architecture_{kinds.index(kind)}": each
        for (kind, p), each in correlated.items()
    }
    models = {path: model for each in panels.values() for path, model in each.models().items()}
    queue, cache = list(models.values()), trainings[datasets[0], kinds[0]].cache
    training_bytes = max(training.training_bytes() for training in trainings.values())
    workers = costs.workers(training_bytes)

    def train(cells: Arrays) -> Arrays:
        training, task = queue[cells["model"].item()]
        return {"trained": np.array([training.network(task)[0] is not None])}

    jobs = {"models": Job({"model": range(len(queue))}, train, 1, most_workers=workers)}
    jobs |= {name: each.job() for name, each in panels.items()}

    def compute(sweep: Sweep) -> xr.Dataset:
        sweep("models", jobs["models"])
        done = {name: each.labelled(sweep(name, jobs[name])) for name, each in panels.items()}
        data = _stacked({name: done.pop(name) for name in datasets})
        if correlated:
            data = data.merge(_by_match(data, dict(zip(correlated, done.values(), strict=True))))
        sizes = {f"{name}_stimuli": len(each.stimuli) for name, each in uncorrelated.items()}
        sizes |= {f"{name}_image_size": trainings[name, kinds[0]].dataset.size for name in datasets}
        layers = [kind for kind in kinds for _ in trainings[datasets[0], kind].units]
        return data.assign_coords(architecture=("layer", layers)).assign_attrs(sizes)

    def cache_bytes(missing: list[tuple[VisionTraining, Condition]], left: list[Panel]) -> float:
        kept = sum(training.architecture.weight_bytes for training, _ in missing)
        checkpoints = max((costs.store_bytes(training, 1) for training, _ in missing), default=0)
        return kept + max([checkpoints, *(each.disk_bytes() for each in left)])

    def workload(finished: Mapping[str, np.ndarray]) -> Workload:
        left = [each for name, each in panels.items() if not finished[name].all()]
        needed = {path for each in left for path in each.models()}
        missing = [models[path] for path in needed if not path.exists()]
        rates = {id(training): costs.Rates(training, workers) for training in trainings.values()}
        seconds = sum(rates[id(training)].to_train(task) for training, task in missing)
        seconds += sum(each.seconds(lambda training: rates[id(training)]) for each in left)
        counts = {"models": (len(models), len(models) - len(missing)), "decoders": (0, 0)}
        return Workload(counts, seconds, cache_bytes(missing, left), workers)

    def check() -> None:
        missing = [model for path, model in models.items() if not path.exists()]
        cache_folder.require_room(cache, cache_bytes(missing, list(panels.values())))

    largest = max(len(each.widths) for each in panels.values())
    size = 8 * len(measures) * (len(datasets) * largest**2 + 4 * len(correlated) * largest * runs)
    stimuli = " and ".join(f"{len(each.stimuli):,} {name}" for name, each in uncorrelated.items())
    digests = dict.fromkeys(training.digest for training in trainings.values())
    return Plan(
        summary=f"{counted(len(models), 'model')} in {runs} runs, compared on {stimuli} images",
        result_bytes=size + 5000,
        memory_bytes=4 * size + max(training_bytes, *(x.memory_bytes() for x in panels.values())),
        digest="".join(digests),
        compute=compute,
        jobs=jobs,
        workload=workload,
        check=check,
    )


def _listed(config: Mapping[str, Any], key: str) -> list[str]:
    if not config[key]:
        raise checks.InputError(f"{key} is empty; give at least one.")
    checks.distinct(key, config[key])
    return list(config[key])


def _stacked(datasets: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Navon has no colour task, which is NaN."""
    tasks = max((each.task.values for each in datasets.values()), key=len)
    filled = [each.reindex(task=tasks, other_task=tasks) for each in datasets.values()]
    return xr.concat(filled, "dataset").assign_coords(dataset=list(datasets))


def _by_match(data: xr.Dataset, panels: Mapping[tuple[str, float], xr.Dataset]) -> xr.Dataset:
    """Each layer against itself; NaN where an architecture was not trained at a match."""
    matches, parts = sorted({match for _, match in panels}), []
    for (_, match), each in panels.items():
        own = each.similarity.isel(other_layer=xr.Variable("layer", range(each.sizes["layer"])))
        own = own.drop_vars("other_layer").expand_dims(match=[match])
        parts.append(own.reindex(match=matches, layer=data.layer))
    whole = functools.reduce(xr.DataArray.fillna, parts)
    return whole.rename(task="target", other_task="other_target").to_dataset(
        name="correlated_similarity"
    )
