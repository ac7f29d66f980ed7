"""Infers the rules of simulated learners, under each design of recording."""

import functools
import itertools
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from ml_collections import ConfigDict

from featjax import Job, Plan, Workload
from featjax.base import checks
from featjax.files import cache_folder
from featjax.rules.linear.inference import library, posterior
from featjax.rules.linear.inference.inferring import LEVEL, Subject, judged, pooled
from featjax.rules.linear.inference.library import Library, Prior
from featjax.rules.linear.inference.matching import Matcher
from featjax.rules.linear.inference.recordings import FEWEST_TIMES
from featjax.studies import Arrays, Sweep, counted, prefixed
from featjax.studies.families import families, tabulating_unsettled
from featjax.studies.linear import tasks
from featjax.studies.rule_recovery.learners import CONTROLS, Learner, Population, Recorded
from featjax.sweeps import engine, worker

RECORDED = {"error": ("error",), "RDMs": ("rdms",), "both": ("error", "rdms")}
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


class Design(NamedTuple):
    noise: float
    times: int
    subjects: int


class Experimenter:
    """Records learners, and infers their rule as `rules.infer` does."""

    def __init__(self, found: Library, population: Population, designs: Sequence[Design]) -> None:
        self._population, self._designs, pairs = population, designs, np.arange(len(found.basis))
        self._matchers = {
            count: Matcher(found, np.arange(1.0, count + 1), pairs, known_rate=False)
            for count in {design.times for design in designs}
        }

    def _record(self, learner: Learner, design: Design, rng: np.random.Generator) -> Recorded:
        return learner.recorded(self._population.rows(design.times), design.noise, rng)

    def judge(self, recorded: Recorded, kinds: Sequence[str]) -> Subject:
        worker.check()
        own = {kind: recorded[kind] for kind in kinds}
        return judged(self._matchers[len(own[kinds[0]])], own, None)

    def trial(self, place: np.ndarray, learners: list[Learner], rng: np.random.Generator) -> Arrays:
        @functools.cache
        def subject(number: int, noise: float, times: int) -> dict[str, Subject]:
            recorded = self._record(learners[number], Design(noise, times, 1), rng)
            return {name: self.judge(recorded, kinds) for name, kinds in RECORDED.items()}

        truth, rows = tuple(np.round(place).astype(int)), []
        for (noise, times, count), name in itertools.product(self._designs, RECORDED):
            subjects = [subject(number, noise, times)[name] for number in range(count)]
            probability, fits, _ = pooled(subjects, [""] * count)
            levels = posterior.levels(probability)
            rows.append((levels[truth], np.mean(levels < LEVEL), not fits))
        level, size, flagged = np.array(rows, float).T.reshape(3, len(self._designs), len(RECORDED))
        recorded = self._record(learners[0], self._designs[0], rng)
        controls = [
            self.judge({kind: spoil(recorded[kind], rng)}, [kind]).objection is not None
            for kind, spoil in CONTROLS.values()
        ]
        found = {"level": level, "region": size, "flagged": flagged > 0}
        return found | {"control_flagged": np.array(controls)}

    def maps(self, learner: Learner, rng: np.random.Generator) -> Arrays:
        """Under the usual design. A learner that diverged is flagged, and has no probability."""
        lost = not np.isfinite(learner.error[-1])
        recorded = self._record(Learner(*map(np.nan_to_num, learner)), self._designs[0], rng)
        subjects = [self.judge(recorded, kinds) for kinds in RECORDED.values()]
        probability = np.array([posterior.probability([x.weighed.density]) for x in subjects])
        return {
            "probability": np.where(lost, np.nan, probability).astype("f4"),
            "plausible": np.array([posterior.levels(x) < LEVEL for x in probability]) & (not lost),
            "flagged": np.array([lost or x.objection is not None for x in subjects]),
        }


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
        network, inference = _seconds(prior, population, designs) if count else (0, 0)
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


def _seconds(
    prior: Prior, population: Population, designs: Sequence[Design]
) -> tuple[float, float]:
    """To simulate a network, and to infer a rule, which is timed against random curves."""
    observer, rng = prior.observer(), np.random.default_rng(0)
    observer.simulator.warm_up(observer.chunk_size)
    shape, pairs = (
        (prior.networks, len(prior.times)),
        len(prior.task.items) * (len(prior.task.items) - 1) // 2,
    )
    error, basis = rng.random(shape, "f4"), np.linalg.qr(rng.random((pairs, 3), "f4")).Q
    blank = Library(prior, error, rng.random((*shape, 3), "f4"), basis, np.full(shape[0], shape[1]))
    experimenter = Experimenter(blank, population, designs[:1])
    recorded = {"rdms": rng.random((designs[0].times, pairs))}
    experimenter.judge(recorded, ["rdms"])
    began = time.process_time()
    experimenter.judge(recorded, ["rdms"])
    seconds = time.process_time() - began
    return observer.simulator.network_seconds(), seconds
