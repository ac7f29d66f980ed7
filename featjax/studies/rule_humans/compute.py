"""Scores every rule's hidden layer against every rater, through learning."""

import functools
import warnings
from collections.abc import Callable

import numpy as np
import optax
import xarray as xr
from ml_collections import ConfigDict

import featjax
from featjax import Job, Plan, models, rules
from featjax.analysis import evaluation, uncertainty
from featjax.analysis.moments import METRICS
from featjax.base import checks
from featjax.rules.linear.simulator import Cells
from featjax.studies import Arrays, Sweep, counted
from featjax.studies.families import families, rates, tabulating_unsettled, unsettled
from featjax.studies.linear.simulations import RulePoint, Simulation, one_hidden_layer
from featjax.studies.rule_humans import raters, stages
from featjax.studies.rule_humans.stages import Scorer, held_out
from featjax.sweeps.grid import axis

BEST, DESCENT, RAW, UNTRAINED = "best rule", "gradient descent", "raw features", "untrained"
_SCORED = "items", "rater"
# Simulated raters have seeds that no network of the grid has.
_RATER_SEEDS = 10**6


def plan(config: ConfigDict) -> Plan:
    one_hidden_layer(config)
    method = checks.choice("method", config.method, ("spearman", "pearson", "rho_a"))
    metric, real = checks.choice("metric", config.metric, METRICS), config.ratings.path is not None
    if real and config.task.path is None:
        raise checks.InputError("ratings.path needs task.path, the norms that the networks learn.")
    planted = (
        RulePoint(0.0, 0.0) if real else RulePoint(config.simulated.gamma, config.simulated.eta)
    )
    axes = {
        key: np.union1d(axis(key, config[key]), [0.0, own])
        for key, own in planted._asdict().items()
    }
    norms = raters.simulated_norms() if config.task.path is None else None
    simulation = Simulation.of(config, np.abs(axes["gamma"]).max(), own=norms)
    task, seeds = simulation.task, checks.seeds((config.simulated if norms else config).seeds)
    shares = {
        key: np.sort(axis(key, checks.each(checks.probability, key, config[key])))
        for key in ("times", "progress")
    }
    epochs = np.unique(np.round(shares["times"] * simulation.epochs).astype(int))
    snapshots = stages.moments(simulation.epochs, epochs)
    simulator = simulation.simulator(["error"], snapshots)
    start = np.sum(task.targets**2)
    levels = start - shares["progress"] * (start - simulation.hallmarks.converged_error)

    given = raters.read(config.ratings, task) if real else None
    rows = given.rows if given else np.arange(len(task.items))
    count = (
        len(given.rdms)
        if given
        else checks.integer("simulated.raters", config.simulated.raters, raters.FEWEST_RATERS, 1000)
    )
    splits, rng = checks.integer("splits", config.splits, maximum=1000), np.random.default_rng(0)
    item_halves, rater_halves = (stages.halves(n, splits, rng) for n in (len(rows), count))
    if len(rows) < raters.FEWEST_ITEMS:
        raise checks.InputError(f"The task needs at least {raters.FEWEST_ITEMS} items.")
    if not real:
        warnings.warn(
            f"There is no ratings.path, so the raters are simulated, by γ = {planted.gamma:g} and "
            f"η = {planted.eta:g}. The run tests the method, and says nothing about people.",
            stacklevel=2,
        )

    @functools.cache
    def scorer() -> Scorer:
        if given:
            return Scorer(given.rdms, item_halves, levels, method, metric)
        blank, last = (
            Scorer(np.empty(0), item_halves, levels, method, metric),
            simulation.simulator((), [epochs[-1]]),
        )
        job = simulation.job(last, {"seed": _RATER_SEEDS + np.arange(count)}, last, rule=planted)
        job.warm_up(count)
        rdms = np.array(
            [
                blank.rdm(task.inputs @ w[0].T)
                for w in job.work(job.grid.cells(0, count))["weights_1"]
            ]
        )
        if np.isnan(rdms).any():
            raise checks.InputError("The simulated raters' rule diverges. Choose another.")
        noise = (
            config.simulated.noise * rdms.std() * np.random.default_rng(1).normal(size=rdms.shape)
        )
        return Scorer(rdms + noise, item_halves, levels, method, metric)

    def rdms_of(first: np.ndarray, last: np.ndarray) -> list[np.ndarray]:
        own, hidden = scorer(), task.inputs @ first.mT
        # The last layer is in the singular basis, and so are these targets.
        targets = simulator.problem.basis.outputs.coordinates(task.targets)
        error = np.array(
            [np.sum((targets - h @ w.T) ** 2) for h, w in zip(hidden, last, strict=True)]
        )
        timed = map(own.rdm, hidden[np.searchsorted(snapshots, [0, *epochs])][:, rows])
        return [*timed, *own.at_equal_error(hidden[:, rows], error)]

    def measure(cells: Cells) -> Arrays:
        """A rule's RDM is its mean over seeds. Single networks would favour the least variable."""
        total, diverged = np.zeros(()), np.zeros(len(cells.seed), bool)
        for seed in seeds:
            records = simulator(cells._replace(seed=np.full_like(cells.seed, seed)))
            total = total + list(map(rdms_of, records["weights_1"], records["weights_2"]))
            diverged |= records["diverged"]
        return {"score": np.array(list(map(scorer(), total))), "diverged": diverged}

    jobs = {
        "grid": simulation.job(
            simulator, {**axes, "seed": [0]}, measure, {"score": ("stage", *_SCORED)}, len(seeds)
        )
    }
    if config.families:
        jobs["families"] = _families(config, simulation, rows, scorer)
    labels = [f"epoch {x:,}" for x in epochs] + [
        f"{100 * x:g}% learned" for x in shares["progress"]
    ]

    def compute(sweep: Sweep) -> xr.Dataset:
        own = scorer()
        with tabulating_unsettled():
            done = {name: sweep(name, job) for name, job in jobs.items()}
        score = done["grid"].score.squeeze("seed", drop=True)
        trained = score.isel(stage=slice(1, None)).assign_coords(stage=labels)
        candidates = {
            BEST: trained.values,
            DESCENT: trained.sel(gamma=0, eta=0).values,
            RAW: own(own.rdm(task.targets[rows])[None]),
            UNTRAINED: score.sel(gamma=0, eta=0)[0].values,
        }
        data = _maps(trained).assign(diverged=done["grid"].diverged)
        if others := done.get("families"):
            scores = others.score
            candidates |= dict(zip(scores.family.values.tolist(), scores.values, strict=True))
            data["family_score"] = scores.isel(items=0).assign_coords(
                learned=[*labels[len(epochs) :], "end"]
            )
            data = data.assign(family_rate=others.rate, family_unsettled=others.unsettled)
        ceiling = own.ceiling()
        tested = [
            held_out(x.reshape(-1, *x.shape[-2:]), rater_halves)
            for x in (*candidates.values(), *ceiling)
        ]
        # Each rater is part of the others' ceilings, which an interval over raters must count.
        influence, _ = evaluation.ceiling_dependence(own.ratings, method)
        data = data.assign(
            ceiling_influence=("rater", influence - np.nanmean(influence)),
            held_out=(("model", "rater"), tested[:-2]),
            held_out_ceiling=(("bound", "rater"), tested[-2:]),
            ceiling=(("bound", "rater"), ceiling[:, 0]),
            raw_score=("rater", candidates[RAW][0, 0]),
            untrained_score=("rater", candidates[UNTRAINED][0]),
        ).assign_coords(model=list(candidates), bound=["lower", "upper"])
        about: dict[str, object] = {
            "method": method,
            "metric": metric,
            "rated_items": len(rows),
            "equal_epochs": len(epochs),
        }
        about |= (
            {"raters": "from files"}
            if real
            else {"raters": "simulated", "planted_gamma": planted.gamma, "planted_eta": planted.eta}
        )
        return simulation.described(data).assign_attrs(about)

    cells = jobs["grid"].grid.size
    size = 4 * cells * (len(labels) + 1) * (2 * splits + 1) * count
    return Plan(
        jobs,
        compute,
        f"{len(axes['gamma'])} gamma x {len(axes['eta'])} eta x {counted(len(seeds), 'seed')} of "
        f"{simulation.epochs:,} epochs, and {len(config.families)} other families, against "
        f"{count} {'' if real else 'simulated '}raters of {len(rows)} items; {task!r}",
        result_bytes=size + 12_000,
        memory_bytes=4 * size
        + simulator.memory_bytes(cells)
        + 1e8
        + 8 * len(rows) ** 2 * (count + 2 * splits),
        digest=simulation.digest + (given.digest if given else ""),
    )


def _maps(trained: xr.DataArray) -> xr.Dataset:
    """Scores on all items, and the rules whose best stage is not below the best of all."""
    score = trained.isel(items=0)
    mean = score.mean("rater").fillna(-np.inf)
    own = score.isel(stage=mean.argmax("stage")).values
    best = own[np.unravel_index(mean.max("stage").values.argmax(), own.shape[:2])]
    p = uncertainty.over_units(best - own).p_above_zero()
    tied = uncertainty.corrected(p, "holm") >= 0.05
    return xr.Dataset({"score": score, "tied": (("gamma", "eta"), tied)})


def _families(
    config: ConfigDict, simulation: Simulation, rows: np.ndarray, scorer: Callable[[], Scorer]
) -> Job:
    task, chosen, others = (
        simulation.task,
        families("families", config.families, config.rules),
        config.others,
    )
    model = models.dense_stack((*simulation.hidden, len(task.properties)), None, bias=False)
    grid, steps = rates("others.rates", others.rates), checks.integer("others.steps", others.steps)
    scale, seeds = (
        checks.positive("others.init_scale", others.init_scale),
        checks.seeds(others.seeds, "others.seeds"),
    )
    moments = stages.moments(steps, np.array([]))

    def cell(family: str) -> xr.Dataset:
        for rate in grid:
            curves = featjax.fit(
                model,
                task,
                chosen[family].rule,
                chosen[family].optimizer(optax.sgd),
                learning_rate=rate * len(task.items),
                steps=steps,
                seeds=seeds,
                weights=functools.partial(
                    rules.initial_weights, task, hidden=simulation.hidden, init_scale=scale
                ),
                record_every=moments,
                snapshots=moments,
                stimuli=task.inputs[rows],
            )
            if (curves.error[:, -1] < curves.error[:, 0]).all():
                break
        own, pairs = scorer(), zip(curves.activity_1.values, curves.error.values, strict=True)
        rdms = [[*own.at_equal_error(h, error), own.rdm(h[-1])] for h, error in pairs]
        return xr.Dataset(
            {
                "score": (("learned", *_SCORED), own(np.mean(rdms, axis=0))),
                "rate": rate,
                "unsettled": unsettled(curves).mean().item(),
            }
        )

    return featjax.job(cell, {"family": list(chosen)})
