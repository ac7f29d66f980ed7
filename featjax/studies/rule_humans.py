"""Which rule, at which stage of learning, is most like people?

Its questions have no expected answer. Intervals are over raters, on held-out halves.
"""

import dataclasses
import functools
import hashlib
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import optax
import pandas as pd
import xarray as xr
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from ml_collections import ConfigDict
from scipy.spatial.distance import pdist

import featjax
from featjax import (
    Claim,
    Experiment,
    InputError,
    Job,
    Plan,
    analysis,
    claim,
    models,
    plots,
    require,
)
from featjax.datasets import Task
from featjax.studies.common import Chunk, Sweep, counted, linear, pooling
from featjax.studies.common.charts import rule_text
from featjax.studies.common.families import (
    check_families,
    choose_families,
    claim_id,
    mean_unsettled,
    rates,
    tabulating_unsettled,
)
from featjax.studies.common.linear import Setup

FEWEST_RATERS = 4
FEWEST_ITEMS = 8
_METRICS = ("correlation", "euclidean", "sqeuclidean", "cosine")
# Simulated raters have seeds that no network of the grid has.
_RATER_SEEDS = 10**6
BEST = "best rule"
DESCENT = "gradient descent"
RAW = "raw features"
UNTRAINED = "untrained"
_SCORED = "items", "rater"
_MEASURES = {"spearman": "Spearman's ρ", "pearson": "Pearson's r", "rho_a": "rank correlation ρₐ"}
CAPTIONS = {
    "held_out": (
        "Left: each model at the cell and stage that half of the raters and items chose, scored on "
        "the other halves, with 95% intervals over raters. Right: the mean score on all ratings of "
        "each rule at its best stage. Dots mark the rules that cannot be told from the best, by "
        "paired t-tests over raters with Holm's correction. A rule's RDM is its mean over seeds, "
        "and the other families may have fewer of those."
    ),
    "equal_epochs": "The mean score on all ratings, after equal numbers of epochs.",
    "equal_error": (
        "The same, once each network has removed an equal share of the error that the modes above "
        "the shuffled null account for."
    ),
}


def read_ratings(config: ConfigDict, task: Task, method: str) -> analysis.Subjects:
    rdms = featjax.read(config.path, config.kind)
    if patterns := [rdm.name for rdm in rdms if rdm.kind == "activations"]:
        raise InputError(f"{patterns[0]} is not a matrix of ratings. If it is, set ratings.kind.")
    raters = analysis.Subjects(rdms, method, task.items)
    if len(raters.rdms) < FEWEST_RATERS or len(raters.rows) < FEWEST_ITEMS:
        raise InputError(
            f"Choosing on one half and scoring on the other needs one RDM from each of "
            f"{FEWEST_RATERS} raters, over {FEWEST_ITEMS} items. For fewer, use featjax evaluate."
        )
    return raters


def _simulate_raters(config: ConfigDict, setup: Setup, epoch: int) -> analysis.Subjects:
    """Each is a network of the planted rule, with its own seed and noise."""
    planted = config.simulated
    seeds = _RATER_SEEDS + np.arange(planted.raters)
    kept = {"record": (), "snapshots": [epoch], "keep": ["activity_1"]}
    curves = setup.job(None, gamma=planted.gamma, eta=planted.eta, seeds=seeds, **kept).run()
    rdms = np.array([_rdm(hidden[0], config.metric) for hidden in curves.activity_1.values])
    if np.isnan(rdms).any():
        raise InputError("The simulated raters' rule diverges. Choose another.")
    noise = planted.noise * rdms.std() * np.random.default_rng(1).normal(size=rdms.shape)
    return analysis.Subjects(rdms + noise, config.method)


def _rdm(patterns: np.ndarray, metric: str) -> np.ndarray:
    """A network's RDM; NaN if it has diverged, or if its activity has died away."""
    with np.errstate(all="ignore"):
        return pdist(patterns / np.abs(patterns).max().astype(np.float64), metric)


def _at_errors(hidden: np.ndarray, error: np.ndarray, levels: np.ndarray) -> Iterator[np.ndarray]:
    """The activity where `error` first reaches each level, between the snapshots on either side."""
    for level in levels:
        after = int(np.argmax(error <= level))
        share = (error[after - 1] - level) / (error[after - 1] - error[after]) if after else np.nan
        yield (1 - share) * hidden[after - 1] + share * hidden[after]


def simulated_norms(properties: int = 96) -> Task:
    """Each property starts at the root of a binary tree, and flips on 12% of its branches."""
    rng = np.random.default_rng(0)
    has = rng.random((1, properties)) < 0.5
    for _ in range(5):
        has = np.repeat(has, 2, axis=0)
        has ^= rng.random(has.shape) < 0.12
    return Task(np.eye(len(has)), has * np.sqrt(15) / np.linalg.norm(has, 2))


def _snapshots(steps: int, times: np.ndarray) -> np.ndarray:
    """Close enough together to follow the fastest rules, and the slowest rules' sudden drops."""
    both = np.geomspace(1, steps, 50), np.linspace(0, steps, 51), times
    return np.unique(np.round(np.concatenate(both)).astype(int))


def halves(items: int, splits: int, rng: np.random.Generator) -> np.ndarray:
    """Divides the items in two at random, as booleans over (split, half, item)."""
    first = np.array([rng.permutation(items) < items // 2 for _ in range(splits)])
    return np.stack([first, ~first], axis=1)


def held_out_scores(scores: np.ndarray, rater_halves: np.ndarray) -> np.ndarray:
    """Each rater's mean score on items and by a choice that owe nothing to those ratings.

    For each split, the best of (candidate, items, rater) on a half of the raters and a half of the
    items is scored on the other halves, in all four ways.
    """
    total, times = np.zeros((2, scores.shape[-1]))
    for split, raters in enumerate(rater_halves):
        for chosen, tested in (raters, raters[::-1]):
            for choosing, testing in np.array([(1, 2), (2, 1)]) + 2 * split:
                usable = chosen & ~np.isnan(scores[:, choosing]).all(axis=0)
                means = scores[:, choosing][:, usable].sum(axis=1)
                of_best = scores[np.nan_to_num(means, nan=-np.inf).argmax(), testing]
                counted = tested & ~np.isnan(of_best)
                total = total + np.where(counted, of_best, 0)
                times = times + counted
    return total / np.where(times > 0, times, np.nan)


def plan(config: ConfigDict) -> Plan:
    linear.require_one_hidden_layer(config)
    method = require.choice("method", config.method, _MEASURES)
    metric = require.choice("metric", config.metric, _METRICS)
    real = config.ratings.path is not None
    if real and config.task.path is None:
        raise InputError("ratings.path needs task.path, the norms that the networks learn.")
    planted = {
        key: 0.0 if real else require.axis(key, config.simulated[key]).item()
        for key in ("gamma", "eta")
    }
    axes = {key: np.union1d(require.axis(key, config[key]), [0.0, x]) for key, x in planted.items()}
    norms = simulated_norms() if config.task.path is None else None
    setup = Setup.of(config, np.abs(axes["gamma"]).max(), norms)
    task = setup.task
    seeds = require.seeds("seeds", (config.simulated if norms else config).seeds)
    times, progress = (
        np.sort(require.axis(key, [require.probability(key, x) for x in config[key]]))
        for key in ("times", "progress")
    )
    epochs = np.unique(np.round(times * setup.epochs).astype(int))
    snapshots = _snapshots(setup.epochs, epochs)
    start = np.sum(task.targets**2)
    levels = start - progress * (start - setup.hallmarks.converged_error)

    given = read_ratings(config.ratings, task, method) if real else None
    rows = given.rows if given else np.arange(len(task.items))
    count = (
        len(given.rdms)
        if given
        else require.integer("simulated.raters", config.simulated.raters, FEWEST_RATERS, 1000)
    )
    splits = require.integer("splits", config.splits, maximum=1000)
    rng = np.random.default_rng(0)
    item_halves, rater_halves = (halves(n, splits, rng) for n in (len(rows), count))
    # Scores are on all of the items, and then on each half in turn.
    subsets = np.vstack([np.ones(len(rows), bool), item_halves.reshape(-1, len(rows))])
    if len(rows) < FEWEST_ITEMS:
        raise InputError(f"The task needs at least {FEWEST_ITEMS} items.")
    if not real:
        warnings.warn(
            f"There is no ratings.path, so the raters are simulated, by γ = {planted['gamma']:g} "
            f"and η = {planted['eta']:g}. The run tests the method, and says nothing about people.",
            stacklevel=2,
        )
    raters = functools.cache(lambda: given or _simulate_raters(config, setup, epochs[-1]))

    def score(rdms: np.ndarray) -> np.ndarray:
        scored = raters().scores(rdms.reshape(-1, rdms.shape[-1]), subsets)
        return scored.reshape(*rdms.shape[:-1], len(subsets), count).astype(np.float32)

    def stages(hidden: np.ndarray, error: np.ndarray) -> list[np.ndarray]:
        """A network's RDM before training, at each of the epochs, and at each level of error."""
        timed = hidden[np.searchsorted(snapshots, [0, *epochs])]
        return [_rdm(x, metric) for x in (*timed, *_at_errors(hidden, error, levels))]

    simulate = functools.partial(
        setup.job,
        None,
        record=["error"],
        record_every=snapshots,
        snapshots=snapshots,
        keep=["activity_1"],
    )

    def work(cells: Chunk) -> Chunk:
        """A rule's RDM is its mean over seeds. Single networks would favour the least variable."""
        total = np.zeros(())
        diverged = np.zeros(len(cells["gamma"]), bool)
        for seed in seeds:
            job = simulate(gamma=cells["gamma"], eta=cells["eta"], seeds=[seed], paired=True)
            curves = dataclasses.replace(job, chunk_size=len(diverged)).run().squeeze("seed")
            total = total + list(
                map(stages, curves.activity_1.values[:, :, rows], curves.error.values)
            )
            diverged |= curves.diverged.values
        return {"score": score(total), "diverged": diverged}

    labels = [f"epoch {x:,}" for x in epochs] + [f"{100 * x:g}% learned" for x in progress]
    one_seed = simulate(**axes)
    jobs = {
        "grid": Job(
            {**axes, "seed": [0]},  # Each cell holds all of the seeds.
            work,
            one_seed.chunk_size,
            {"score": ("stage", *_SCORED)},
            warm_up=one_seed.warm_up,
            sample=lambda: len(seeds) * one_seed.sample() if one_seed.sample else 0,
            recipe=linear.RECIPE,
            cell_bytes=4 * (len(labels) + 1) * len(subsets) * count,
            working_bytes=one_seed.working_bytes + 1e8 + 8 * len(rows) ** 2 * (count + 2 * splits),
        )
    }
    if config.families:
        jobs["families"] = dataclasses.replace(
            _families(config, setup, rows, levels, score), cell_bytes=jobs["grid"].cell_bytes + 1000
        )
    own_rules = jobs["families"].digest if config.families else ""
    # An RDM is a mean over the seeds, and is scored on every split.
    pooled = {"grid": seeds, "families": config.others.seeds}
    jobs = {name: pooling(job, pooled[name], splits) for name, job in jobs.items()}

    def compute(sweep: Sweep) -> xr.Dataset:
        ceiling = raters().ceiling(subsets)  # Before the threads, which would each simulate them.
        with tabulating_unsettled():
            done = sweep(jobs)
        scores = done["grid"].score.squeeze("seed", drop=True)
        trained = scores.isel(stage=slice(1, None)).assign_coords(stage=labels)
        candidates = {
            BEST: trained.values,
            DESCENT: trained.sel(gamma=0, eta=0).values,
            RAW: score(_rdm(task.targets[rows], metric)),
            UNTRAINED: scores.sel(gamma=0, eta=0)[0].values,
        }
        data = _maps(trained).assign(diverged=done["grid"].diverged)
        if others := done.get("families"):
            candidates |= dict(zip(others.family.values.tolist(), others.score.values, strict=True))
            data = data.assign(
                family_score=others.score.isel(items=0),
                family_rate=others.rate,
                family_unsettled=others.unsettled,
            ).assign_coords(learned=[*labels[len(epochs) :], "end"])
        tested = [
            held_out_scores(x.reshape(-1, *x.shape[-2:]), rater_halves)
            for x in (*candidates.values(), *ceiling)
        ]
        if not raters().have_a_ceiling():
            ceiling = np.nan * ceiling
            tested[-2:] = [np.nan * x for x in tested[-2:]]
        data = data.assign(
            ceiling_influence=("rater", raters().ceiling_influence()),
            held_out=(("model", "rater"), tested[:-2]),
            held_out_ceiling=(("bound", "rater"), tested[-2:]),
            ceiling=(("bound", "rater"), ceiling[:, 0]),
            raw_score=("rater", candidates[RAW][0]),
            untrained_score=("rater", candidates[UNTRAINED][0]),
        ).assign_coords(model=list(candidates), bound=["lower", "upper"])
        return setup.describe(data).assign_attrs(
            method=method,
            metric=metric,
            rated_items=len(rows),
            equal_epochs=len(epochs),
            raters="from files" if real else "simulated",
            **({} if real else {f"planted_{key}": x for key, x in planted.items()}),
        )

    summary = (
        f"{len(axes['gamma'])} gamma x {len(axes['eta'])} eta x {counted(len(seeds), 'seed')} of "
        f"{setup.epochs:,} epochs, and {len(config.families)} other families, against "
        f"{count} {'' if real else 'simulated '}raters of {len(rows)} items; {task!r}"
    )
    rated = hashlib.sha256(given.rdms.tobytes() + rows.tobytes()).hexdigest() if given else ""
    # Scores on all items are kept for each rule, and a few more for each rater.
    size = sum(x.grid.size for x in jobs.values()) * 4 * len(labels) * count + 200 * count + 12_000
    return Plan(jobs, compute, summary, size, digest=setup.digest + rated + own_rules)


def _maps(trained: xr.DataArray) -> xr.Dataset:
    """Scores on all items, and the rules whose best stage is not below the best of all."""
    score = trained.isel(items=0)
    mean = score.mean("rater").fillna(-np.inf)
    at_best_stage = score.isel(stage=mean.argmax("stage")).values
    best = at_best_stage[
        np.unravel_index(mean.max("stage").values.argmax(), at_best_stage.shape[:2])
    ]
    p = analysis.over_units(best - at_best_stage).p_above_zero()
    tied = analysis.corrected(p, "holm") >= 0.05
    return xr.Dataset({"score": score, "tied": (("gamma", "eta"), tied)})


def _families(
    config: ConfigDict,
    setup: Setup,
    rows: np.ndarray,
    levels: np.ndarray,
    score: Callable[[np.ndarray], np.ndarray],
) -> Job:
    task = setup.task
    others = config.others
    chosen = choose_families("families", config.families, config.rules)
    if clashes := {UNTRAINED} & set(chosen):
        raise InputError(f"A rule cannot be named {clashes.pop()!r} here. Give it another name.")
    model = models.dense_stack((*setup.hidden, len(task.properties)), None, bias=False)
    grid = rates("others.rates", others.rates)
    steps = require.integer("others.steps", others.steps)
    scale = require.positive("others.init_scale", others.init_scale)
    seeds = require.seeds("others.seeds", others.seeds)
    moments = _snapshots(steps, np.array([]))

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
                init_scale=scale,
                record_every=moments,
                snapshots=moments,
                stimuli=task.inputs[rows],
            )
            if (curves.error[:, -1] < curves.error[:, 0]).all():
                break
        rdms = [
            [_rdm(x, config.metric) for x in (*_at_errors(hidden, error, levels), hidden[-1])]
            for hidden, error in zip(curves.activity_1.values, curves.error.values, strict=True)
        ]
        scores = ("learned", *_SCORED), score(np.mean(rdms, axis=0))
        return xr.Dataset(
            {"score": scores, "rate": rate, "unsettled": mean_unsettled(curves).mean().item()}
        )

    digest = check_families(chosen, "this task", model, task)
    return dataclasses.replace(featjax.job(cell, {"family": list(chosen)}), digest=digest)


def best_cell(data: xr.Dataset) -> xr.DataArray:
    """The best rule and stage on all raters and items. Its score is therefore too high."""
    mean = data.score.mean("rater").fillna(-np.inf)
    return mean.isel(mean.argmax(...))


def claims(data: xr.Dataset) -> list[Claim]:
    simulated = data.attrs["raters"] == "simulated"
    best = data.held_out.loc[BEST]
    source, whom = (
        ("Simulation", "the simulated raters") if simulated else ("These ratings", "people")
    )
    rivals = {
        UNTRAINED: "the untrained network is",
        DESCENT: "gradient descent is, at its best stage",
        RAW: "the raw features are",
        **{x: f"{x} is" for x in data.model.values.tolist()[4:]},
    }
    judged = [
        claim(
            claim_id("best_rule_beats", name),
            source,
            f"The best (γ, η) rule is more like {whom} than {words}",
            "its lead in held-out score",
            best - data.held_out.loc[name],
            above=0,
        )
        for name, words in rivals.items()
    ]
    text = f"The best rule is as like {whom} as they are like each other"
    if data.held_out_ceiling.isnull().all():
        text += ". This is not judged, as they agree too little for a noise ceiling"
    gap = best - data.held_out_ceiling.loc["lower"] - data.get("ceiling_influence", 0)
    measure = "its score minus the ceiling's lower bound"
    judged.append(
        claim(
            "best_rule_reaches_the_ceiling",
            source,
            text,
            measure,
            gap,
            above=-0.02,
        )
    )
    if not simulated:
        return judged
    cell = best_cell(data)
    planted = data.sel(gamma=data.attrs["planted_gamma"], eta=data.attrs["planted_eta"])
    steps = sum(
        abs(
            int(data.indexes[x].get_loc(cell[x].item()))
            - data.indexes[x].get_loc(planted[x].item())
        )
        for x in ("gamma", "eta")
    )
    rule = rule_text(planted.gamma.item(), planted.eta.item())
    text = f"The best cell is the raters' own rule, {rule}"
    measure = "the number of grid steps between them"
    exact = claim(
        "best_cell_is_the_planted_rule",
        source,
        text,
        measure,
        steps,
        below=0.5,
        estimate=analysis.exactly,
    )
    text = "The raters' own rule is among a few that cannot be told from the best"
    measure = "the share of such rules, or 1 if it is not one,"
    share = data.tied.mean().where(planted.tied, 1)
    region = claim(
        "finds_the_planted_rule",
        source,
        text,
        measure,
        share,
        below=0.25,
        estimate=analysis.exactly,
    )
    return [region, exact, *judged]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    rows = dict(zip(data.model.values.tolist(), data.held_out.values, strict=True))
    rows |= {f"ceiling, {x}": data.held_out_ceiling.loc[x].values for x in ("lower", "upper")}
    held_out = [
        (name, *map(plots.number_text, analysis.mean_interval(x))) for name, x in rows.items()
    ]
    mean = data.score.mean("rater")
    tops = [best_cell(data.isel(stage=[i])) for i in range(data.sizes["stage"])]
    by_stage = [
        (
            x.stage.item(),
            rule_text(x.gamma.item(), x.eta.item()),
            plots.number_text(x.item()),
            plots.number_text(mean.sel(gamma=0, eta=0, stage=x.stage).item()),
        )
        for x in tops
        if np.isfinite(x)
    ]
    heading = (
        "The best rule at each stage, on all ratings, which flatters it. "
        f"{int(data.tied.sum())} of {data.tied.size} rules cannot be told from the best"
    )
    by_title = {
        f"Held-out scores; the raters are {data.attrs['raters']}": pd.DataFrame(
            held_out, columns=["model", "score", "low", "high"]
        ),
        heading: pd.DataFrame(by_stage, columns=["stage", "rule", "score", DESCENT]),
    }
    if "family" in data.dims:
        by_family = (
            data.family_score.mean("rater")
            .to_pandas()
            .assign(rate=data.family_rate, unsettled=data.family_unsettled)
        )
        by_title["The other families, on all ratings"] = (
            by_family.map(plots.number_text).reset_index().rename_axis(columns=None)
        )
    return by_title


def figures(data: xr.Dataset) -> dict[str, Figure]:
    cell = best_cell(data)
    named = [("gradient descent", 0.0, 0.0)]
    named.append(("best on all ratings", cell.gamma.item(), cell.eta.item()))
    if "planted_gamma" in data.attrs:
        named.append(("the raters' rule", data.attrs["planted_gamma"], data.attrs["planted_eta"]))
    plane = plots.RuleMap(data.diverged, None, named)
    split = data.attrs["equal_epochs"]
    mean = data.score.mean("rater").transpose("stage", "eta", "gamma")
    drawn = {
        "held_out": _held_out_figure(data, plane, mean),
        "equal_epochs": _maps_figure(data, plane, mean, slice(split)),
        "equal_error": _maps_figure(data, plane, mean, slice(split, None)),
    }
    for figure in drawn.values() if "planted_gamma" in data.attrs else ():
        figure.suptitle("Simulated raters", fontsize=9.5)
    return drawn


def _held_out_figure(data: xr.Dataset, plane: plots.RuleMap, mean: xr.DataArray) -> Figure:
    figure, ((left, right),) = plots.panels(1, 2, (4.8, 3.8))
    names = data.model.values.tolist()
    estimates = plots.intervals(data.held_out, "rater")
    colours = [plots.COLOURS[0]] * 2 + ["#999"] * 2 + [plots.COLOURS[1]] * (len(names) - 4)
    plots.bars(left, range(len(names)), estimates, color=colours, width=0.7)
    low, high = data.held_out_ceiling.mean("rater").values
    if not np.isnan(low):
        left.axhspan(low, high, color="#ccc", linewidth=0, zorder=0)
        left.text(len(names) - 0.6, high, "noise ceiling", ha="right", va="bottom", fontsize=8)
    left.use_sticky_edges = False
    left.margins(y=0.08)
    left.axhline(0, color="k", linewidth=0.6)
    left.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    left.set(title="On held-out raters and items", ylabel=_MEASURES[data.attrs["method"]])
    best = mean.max("stage")
    norm = Normalize(float(best.quantile(0.25)), float(best.max()))
    plane.draw(
        right,
        best.values,
        "At each rule's best stage",
        _MEASURES[data.attrs["method"]],
        norm,
        extend="min",
    )
    plane.dots(right, data.tied.transpose("eta", "gamma").values)
    plane.legend(figure, None)
    return figure


def _maps_figure(
    data: xr.Dataset, plane: plots.RuleMap, mean: xr.DataArray, stages: slice
) -> Figure:
    norm = Normalize(float(mean.quantile(0.15)), float(mean.max()))
    shown = mean[stages]
    columns = min(len(shown), 3 if len(shown) in (5, 6) else 4)
    figure, axes = plots.panels(-(-len(shown) // columns), columns, (3.3, 2.7))
    for ax, values in zip(axes.flat, shown, strict=False):
        plane.draw(
            ax,
            values.values,
            values.stage.item(),
            _MEASURES[data.attrs["method"]],
            norm,
            extend="min",
        )
    for ax in axes.flat[len(shown) :]:
        ax.remove()
    plane.legend(figure, "never reached")
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
