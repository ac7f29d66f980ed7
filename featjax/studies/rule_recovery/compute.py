"""Infers the rules of simulated learners, under each design of recording."""

import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from ml_collections import ConfigDict

from featjax import Job, Plan, Workload
from featjax.base import checks
from featjax.files import cache_folder
from featjax.rules.linear.inference import library
from featjax.rules.linear.inference.library import Prior
from featjax.rules.linear.inference.recordings import FEWEST_TIMES
from featjax.studies import Arrays, Sweep, counted, prefixed
from featjax.studies.families import families, tabulating_unsettled
from featjax.studies.linear import tasks
from featjax.studies.rule_recovery.experimenter import RECORDED, Design, Experimenter, unit_seconds
from featjax.studies.rule_recovery.learners import CONTROLS, Population
from featjax.sweeps import engine

NAMED = {
    "gradient descent": (0.0, 0.0),
    "contrastive Hebbian": (1.0, 0.0),
    "quasi-predictive": (-1.0, 0.0),
    "Hebbian": (0.0, 0.001),
    "anti-Hebbian": (0.0, -0.001),
}
_TRIALS, _NAMED, _FAMILIES = range(3)  # Random streams.
_CHUNK = 8
_MAP = "recorded", "gamma", "eta"


def _designs(config: ConfigDict) -> list[Design]:
    """The usual one, and then those that differ from it in one thing."""
    values: dict[str, Any] = {
        "noise": [checks.positive("noise", x) for x in config.noise],
        "times": checks.integers("times", config.times, FEWEST_TIMES, 1000),
        "subjects": checks.integers("subjects", config.subjects, maximum=100),
    }
    for key, own in values.items():
        checks.distinct(key, checks.array(key, own).tolist())
    usual = Design(*(own[0] for own in values.values()))
    return [usual, *(usual._replace(**{key: x}) for key, own in values.items() for x in own[1:])]


def _stacked(rows: Sequence[Arrays]) -> Arrays:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def plan(config: ConfigDict) -> Plan:
    task, digest, _ = tasks.from_config(config.task)
    prior, designs = library.prior_of(task, **config.library), _designs(config)
    cache, seed = (
        cache_folder.chosen(config.get("cache_dir")),
        checks.integer("seed", config.seed, 0),
    )
    population = Population(prior, config.learners, [design.times for design in designs])
    trials, seeds = checks.integer("trials", config.trials), checks.seeds(config.seeds)
    chosen = families("families", config.families, config.rules)
    scale = checks.positive("family_scale", config.family_scale)
    subjects = max(design.subjects for design in designs)

    @functools.cache
    def experimenter() -> Experimenter:
        population.warm_up()
        return Experimenter(library.load(prior, cache), population, designs)

    def hidden(cells: Arrays) -> Arrays:
        rngs = [np.random.default_rng([seed, _TRIALS, trial]) for trial in cells["trial"]]
        drawn = population.trials(rngs, subjects)
        found = _stacked(
            [experimenter().trial(*x[:2], rng) for x, rng in zip(drawn, rngs, strict=True)]
        )
        gamma, eta = prior.space.rules(np.array([place for place, _, _ in drawn]))
        return found | {
            "true_gamma": gamma,
            "true_eta": eta,
            "draws": np.array([x[2] for x in drawn]),
        }

    def named(cells: Arrays) -> Arrays:
        numbers = [list(NAMED).index(name) for name in cells["rule"]]
        rngs = [
            np.random.default_rng([seed, _NAMED, *x])
            for x in zip(numbers, cells["seed"], strict=True)
        ]
        gamma, eta = np.transpose([NAMED[x] for x in cells["rule"]])
        learners = population.of_rules(gamma, eta, rngs)
        return _stacked(list(map(experimenter().maps, learners, rngs)))

    def other(cells: Arrays) -> Arrays:
        learners = population.of_family(chosen[cells["family"].item()], scale, seeds)
        rngs = [np.random.default_rng([seed, _FAMILIES, own]) for own in seeds]
        return _stacked([_stacked(list(map(experimenter().maps, learners, rngs)))])

    coords: dict[str, Any] = {"recorded": list(RECORDED), "control": list(CONTROLS), "seed": seeds}
    coords |= {"design": range(len(designs)), **prior.space.coords}
    scores = dict.fromkeys(("level", "region", "flagged"), ("design", "recorded"))
    maps = {"probability": _MAP, "plausible": _MAP, "flagged": ("recorded",)}
    jobs = {
        "trials": Job(
            {"trial": range(trials)},
            hidden,
            _CHUNK,
            scores | {"control_flagged": ("control",)},
            coords,
        ),
        "named": Job({"rule": list(NAMED), "seed": seeds}, named, 2 * _CHUNK, maps, coords),
    }
    if chosen:
        by_seed = {name: ("seed", *dims) for name, dims in maps.items()}
        jobs["families"] = Job({"family": list(chosen)}, other, 1, by_seed, coords)

    def compute(sweep: Sweep) -> xr.Dataset:
        experimenter()  # Before the threads, since the library is a sweep of its own.
        with tabulating_unsettled():
            done = {name: sweep(name, job) for name, job in jobs.items()}
        data = done.pop("trials")
        for name, own in done.items():
            data = data.merge(prefixed(own, name), compat="equals")
        columns = zip(Design._fields, zip(*designs, strict=True), strict=True)
        data = data.assign_coords({key: ("design", list(values)) for key, values in columns})
        data.attrs = {"task": repr(task), "networks": prior.networks, "learning_rate": prior.rate}
        return data

    per_trial = len(RECORDED) * len(
        {(*x[:2], i) for x in designs for i in range(x.subjects)}
    ) + len(CONTROLS)
    inferences = {
        "trials": per_trial,
        "named": len(RECORDED),
        "families": len(RECORDED) * len(seeds),
    }

    def workload(finished: Mapping[str, np.ndarray]) -> Workload:
        left, missing = (
            {name: int(np.sum(~x)) for name, x in finished.items()},
            library.missing(prior, cache),
        )
        simulated = missing + 1.3 * subjects * left["trials"] + left["named"]
        count = sum(left[name] * inferences[name] for name in left)
        network, inference = unit_seconds(prior, population, designs) if count else (0, 0)
        counts = {
            "library networks": (prior.networks, prior.networks - missing),
            "trials": (trials, trials - left["trials"]),
        }
        seconds = (simulated * network + count * inference) / engine.workers()
        return Workload(
            counts, seconds, prior.stored_bytes * missing / prior.networks, engine.workers()
        )

    cells = math.prod(prior.space.shape) * len(RECORDED) * len(seeds) * (len(NAMED) + len(chosen))
    size = 5 * cells + trials * (17 * len(RECORDED) * len(designs) + 40) + 4000
    return Plan(
        jobs,
        compute,
        f"{counted(trials, 'hidden rule')} under {len(designs) * len(RECORDED)} designs, against a "
        f"library of {prior.networks:,} networks; {task!r}",
        result_bytes=size,
        memory_bytes=4 * size + 6 * prior.stored_bytes + 2e8 * engine.workers(),
        digest=digest,
        workload=workload,
        check=functools.partial(_require_room, prior, cache),
    )


def _require_room(prior: Prior, cache: Path) -> None:
    if library.missing(prior, cache):
        cache_folder.require_room(cache, prior.stored_bytes, "the library")
