"""What must be recorded to tell a learner's rule?

It infers the rules of simulated learners under each design of recording. Intervals are over trials.
"""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from ml_collections import ConfigDict

import featjax
from featjax import (
    Claim,
    Experiment,
    Job,
    Plan,
    Workload,
    analysis,
    claim,
    models,
    plots,
    require,
    rules,
)
from featjax.studies.common import Chunk, Sweep, counted, linear, prefixed
from featjax.studies.common.charts import rule_text
from featjax.studies.common.families import ChosenFamily, check_families, choose_families, claim_id
from featjax.studies.common.recorded_learners import VARIANTS, LearnerRecorder, Recording, Variant

NAMED = {name: point for name, point in rules.NAMED.items() if "strong" not in name}
# The probability that `infer`'s region holds, and what a design of recording varies.
LEVEL = 0.9
_DESIGN = "noise", "times", "subjects"
_TRIALS, _NAMED, _FAMILIES = range(3)  # Random streams.
_CHUNK = 8
_RECIPE = 3
_PLAINEST = next(iter(VARIANTS))
# A learner's mean time, over that of one that learns by backprop in `fit`.
_LEARNER_COST = 2
_MAP = "recorded", "gamma", "eta"
_SOURCE = "Simulation"
# With so few trials, a share's interval is about as wide as the bounds, and would decide nothing.
_CALIBRATED = 0.85, 0.95
_ENOUGH = 200
_FEWEST_LEARNERS = 50
CAPTIONS = {
    "designs": (
        "What each change to the usual design does. Top: the 90% region's share of the rules, as "
        "the median and quartiles over trials. Bottom: how often it holds the true rule. The grey "
        "band is 85% to 95%."
    ),
    "calibration": (
        "Left: how often a region of each probability holds the true rule, under the usual design. "
        "A region is made of whole cells, so a small one holds more than it says. Right: how often "
        "data are flagged as fitting no rule."
    ),
    "named": (
        "Rules that cannot be told apart: how often each cell is in the 90% region of a learner of "
        "the marked rule, under the usual design."
    ),
    "families": (
        "The same for learners of other families, among those that were not flagged. Backprop and "
        "contrastive Hebbian learning are in the space, and are the controls."
    ),
}
_LABELS = {
    "noise": "noise, as a share of the signal's SD",
    "times": "times",
    "subjects": "subjects",
}


def _designs(config: ConfigDict) -> list[tuple[float, Any, int]]:
    """The usual one, and then those that differ from it in one thing."""
    for key in _DESIGN:
        require.axis(key, config[key])
    noise, times, subjects = (config[key][0] for key in _DESIGN)
    times = times if config.epochs is None else config.epochs
    return [
        *((x, times, subjects) for x in config.noise),
        *((noise, x, subjects) for x in config.times[1:]),
        *((noise, times, x) for x in config.subjects[1:]),
    ]


def _stack(rows: Sequence[Chunk]) -> Chunk:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def plan(config: ConfigDict) -> Plan:
    task, digest, _ = linear.read_task(config.task)
    designs = _designs(config)
    cache = featjax.cache_folder(config.get("cache_dir"))
    seed = require.integer("seed", config.seed, 0)
    trials = require.integer("trials", config.trials)
    seeds = require.seeds("seeds", config.seeds)
    settings = config.learners
    recovery = rules.Recovery(
        task, designs, trials, seed, metric=settings.metric, cache_dir=cache, **config.library
    )
    ranges = [
        [require.positive(key, x) for x in np.ravel(settings[key])]
        for key in ("init_scale", "speed")
    ]
    metric = require.choice(
        "metric", settings.metric, ("euclidean", "sqeuclidean", "correlation", "cosine")
    )
    recorder = LearnerRecorder(
        task, recovery.times, recovery.learning_rate, config.noise[0], metric, *ranges
    )
    variants = [require.choice("variant", name, VARIANTS) for name in config.variants]
    require.distinct("variants", variants)
    chosen = choose_families("families", config.families, config.rules)
    scale = require.positive("family_scale", config.family_scale)
    model = models.dense_stack((*Variant().hidden, len(task.properties)), None, bias=False)
    digest += check_families(chosen, "this task", model, task)

    def hidden(cells: Chunk) -> Chunk:
        rngs = {x: np.random.default_rng([seed, _TRIALS, x]) for x in cells["trial"]}
        return _stack([recovery.trial(trial, rng) for trial, rng in rngs.items()])

    def inferred(recording: Recording, rng: np.random.Generator) -> Chunk:
        inference = recovery.infer(recording.error, recording.rdms, rng)
        return _stack([inference | {"learned": np.array(recording.learned)}])

    def named(cells: Chunk) -> Chunk:
        rule = cells["rule"].item()
        variant = cells.get("variant", np.array(_PLAINEST)).item()
        numbers = list(NAMED).index(rule), list(VARIANTS).index(variant), cells["seed"].item()
        rng = np.random.default_rng([seed, _NAMED, *numbers])
        return inferred(recorder.of_point(*NAMED[rule], VARIANTS[variant], rng), rng)

    def other(cells: Chunk) -> Chunk:
        rng = np.random.default_rng([seed, _FAMILIES, cells["seed"].item()])
        return inferred(recorder.of_family(chosen[cells["family"].item()], scale, rng), rng)

    labels = recovery.coords
    coords = {**labels, "design": range(len(designs))}
    scores: dict[str, tuple[str, ...]] = dict.fromkeys(
        ("prior_level", "prior_flagged"), ("recorded",)
    )
    scores |= dict.fromkeys(("level", "region", "flagged"), ("design", "recorded"))
    maps = {"probability": _MAP, "plausible": _MAP, "flagged": ("recorded",)}
    maps |= {"learners": ("recorded", "learner"), "control_flagged": ("control",)}
    points: dict[str, Any] = {"rule": list(NAMED), "seed": seeds}
    jobs = {
        "trials": Job(
            {"trial": range(trials)},
            hidden,
            _CHUNK,
            scores | {"control_flagged": ("control",)},
            coords,
            recipe=_RECIPE,
        ),
        "named": Job(points, named, 1, maps, coords, recipe=_RECIPE),
    }
    if variants:
        jobs["variants"] = Job(
            {"variant": variants} | points, named, 1, maps, coords, recipe=_RECIPE
        )
    if chosen:
        axes: dict[str, Any] = {"family": list(chosen), "seed": seeds}
        jobs["families"] = Job(axes, other, 1, maps, coords, recipe=_RECIPE)

    def compute(sweep: Sweep) -> xr.Dataset:
        recovery.load()  # Before the threads, since the library is a sweep of its own.
        done = sweep(jobs)
        data = done.pop("trials")
        for name, part in done.items():
            data = data.merge(prefixed(part, name), compat="equals")
        counts = [
            (noise, np.size(x) if np.ndim(x) else x, subjects) for noise, x, subjects in designs
        ]
        columns = zip(_DESIGN, zip(*counts, strict=True), strict=True)
        data = data.assign_coords({key: ("design", list(values)) for key, values in columns})
        known = config.library.hidden is not None and config.library.activation is not None
        about = {"networks": recovery.networks, "learning_rate": recovery.learning_rate}
        data.attrs = {"task": repr(task), **about, "informative": 0.05 if known else 0.25}
        return data

    def workload(finished: Mapping[str, np.ndarray]) -> Workload:
        left = {name: int(np.sum(~x)) for name, x in finished.items()}
        missing = recovery.missing()
        simulating = 0.0
        seconds = 0.0
        workers = jobs["trials"].workers
        rng = np.random.default_rng(0)
        if any(left.values()):
            simulating = recovery.library_seconds()
            seconds = simulating + recovery.seconds(with_library=False)
            for _ in range(2):  # The first compiles.
                began = time.process_time()
                recorder.of_family(ChosenFamily(rules.backprop()), scale, rng)
            seconds += (
                _LEARNER_COST
                * (time.process_time() - began)
                * (sum(left.values()) - left["trials"])
            )
        networks = {"library networks": (recovery.networks, recovery.networks - missing)}
        counts = networks | {"trials": (trials, trials - left["trials"])}
        disk = recovery.stored_bytes * missing / recovery.networks
        library = {recovery.library_key: Workload(networks, simulating / workers, disk)}
        return Workload(counts, seconds / workers, disk, workers, library)

    def check() -> None:
        if recovery.missing():
            require.room(cache, recovery.stored_bytes, "the library")

    recorded = len(labels["recorded"])
    rule_count = len(labels["gamma"]) * len(labels["eta"])
    size = 5 * rule_count * recorded * len(seeds) * (len(NAMED) * (1 + len(variants)) + len(chosen))
    size += trials * (17 * recorded * len(designs) + 40) + 4000
    return Plan(
        jobs,
        compute,
        f"{counted(trials, 'hidden rule')} under {len(designs) * recorded} designs, against a "
        f"library of {recovery.networks:,} networks; {task!r}",
        result_bytes=size,
        memory_bytes=4 * size
        + 2 * recovery.stored_bytes
        + 6e4 * recovery.networks
        + 2e8 * jobs["trials"].workers,
        digest=digest,
        workload=workload,
        check=check,
    )


def _designs_along(data: xr.Dataset, key: str) -> xr.Dataset:
    """The designs that differ from the usual one in nothing but this, along it."""
    same = [data[x] == data[x][0] for x in _DESIGN if x != key]
    return data.isel(design=np.flatnonzero(np.all(same, axis=0))).swap_dims(design=key).sortby(key)


def _calibration_claim(recorded: str, noise: float, held: np.ndarray) -> Claim:
    share, low, high = analysis.mean_interval(held)
    least, most = _CALIBRATED
    verdict = "inconclusive"
    if len(held) >= _ENOUGH:
        verdict = "holds" if least <= share <= most else "fails"
    return Claim(
        f"calibrated_with_{recorded.lower()}_at_{100 * noise:g}_percent_noise",
        _SOURCE,
        f"From {recorded} at {100 * noise:g}% noise, the 90% region is calibrated.",
        share,
        None if np.isnan(low) else (low, high),
        verdict,
        f"it holds the true rule in {least:.0%} to {most:.0%} of at least {_ENOUGH} trials. The "
        "share itself is judged, and not its interval.",
        len(held),
        unit="trial",
    )


def _outcomes(data: xr.Dataset) -> xr.Dataset:
    """Whether each learner that learned was flagged, and whether it was wrong, by variant and
    recording.

    To be wrong is to fit with the true rule outside the region.
    """
    gamma, eta = (
        xr.DataArray(list(x), {"rule": list(NAMED)}) for x in zip(*NAMED.values(), strict=True)
    )
    held = data.variants_plausible.sel(gamma=gamma, eta=eta, method="nearest").drop_vars(
        ["gamma", "eta"]
    )
    outcomes = {
        "wrong": ~held & ~data.variants_flagged,
        "flagged": data.variants_flagged,
        "region": data.variants_plausible.mean(["gamma", "eta"]),
    }
    return xr.Dataset(outcomes).where(data.variants_learned).stack(run=("rule", "seed"))


def _share_claim(
    id: str, statement: str, what: str, values: np.ndarray, bounds: tuple[float, float]
) -> Claim:
    """The share itself is judged: no feasible number of trials would put its interval within
    bounds."""
    values = values[~np.isnan(values)].astype(bool)
    share, low, high = analysis.mean_interval(values)
    least, most = bounds
    verdict = "holds" if least <= share <= most else "fails"
    return Claim(
        id,
        _SOURCE,
        f"{statement}.",
        share,
        None if np.isnan(low) else (low, high),
        verdict if len(values) >= _FEWEST_LEARNERS else "inconclusive",
        f"{what} in {least:.0%} to {most:.0%} of at least {_FEWEST_LEARNERS} trials. The share "
        "itself is judged, and not its interval.",
        len(values),
        unit="trial",
    )


def _claims_on_other_learners(data: xr.Dataset) -> list[Claim]:
    judged = []
    kinds = "error", "RDMs"
    for variant in data.variant.values.tolist() if "variant" in data.dims else ():
        for recorded in _shown_by(variant):
            outcomes = _outcomes(data).sel(variant=variant, recorded=recorded)
            for outcome, what in (
                ("wrong", "it fits, with the rule outside the region,"),
                ("flagged", "it is flagged"),
            ):
                name = claim_id(
                    "seldom", outcome, "from", recorded, "of", re.sub(r"\W+", " ", variant)
                )
                statement = f"Given {variant}, the answer from {recorded} is seldom {outcome}"
                judged.append(
                    _share_claim(name, statement, what, outcomes[outcome].values, (0, 0.15))
                )
    if {"backprop", "random feedback"} <= set(np.ravel(data.get("family", []))):
        pair = data.families_learners.sel(family=["backprop", "random feedback"], recorded=kinds[1])
        taken = pair.sel(learner="random feedback") > pair.isel(learner=0)
        right = (taken == (pair.family == "random feedback")).values.ravel().astype(float)
        statement = "RDMs tell random feedback from backprop"
        what = "the true one's family is the likelier of the two"
        judged.append(
            _share_claim("random_feedback_is_told_from_backprop", statement, what, right, (0.8, 1))
        )
    return judged


def _shown_by(variant: str) -> tuple[str, ...]:
    """The recordings in which a variant differs from the plainest."""
    options = VARIANTS[variant]
    return ("error",) if options.accuracy else ("RDMs",) if options.neurons else ("error", "RDMs")


def claims(data: xr.Dataset) -> list[Claim]:
    by_noise = _designs_along(data, "noise")
    usual = data.isel(design=0)
    judged = [
        _calibration_claim(
            recorded, noise, by_noise.level.sel(recorded=recorded, noise=noise).values < LEVEL
        )
        for recorded in data.recorded.values.tolist()
        for noise in by_noise.noise.values.tolist()
    ]
    region = usual.region
    judged += [
        claim(
            "rdms_are_informative",
            _SOURCE,
            f"RDMs at {usual.times.item()} times and {100 * usual.noise.item():g}% noise rule out "
            "most of the space",
            "the median region's share of the prior",
            region.sel(recorded="RDMs"),
            below=data.attrs.get("informative", 0.15),
            estimate=analysis.median_interval,
        ),
        claim(
            "rdms_tell_more_than_error",
            _SOURCE,
            "RDMs leave fewer rules than the error curve does",
            "the region's share from error, minus that from RDMs,",
            region.sel(recorded="error") - region.sel(recorded="RDMs"),
            above=0,
        ),
    ]
    judged += [
        claim(
            f"members_are_not_flagged_with_{recorded.lower()}",
            _SOURCE,
            f"From {recorded}, learners of the space are seldom flagged",
            "the share that is flagged",
            usual.flagged.sel(recorded=recorded),
            below=0.1,
        )
        for recorded in data.recorded.values.tolist()
    ]
    if "learner" in data.dims:
        judged += _claims_on_other_learners(data)
    return judged + [
        claim(
            f"flags_{control.lower().replace(' ', '_')}",
            _SOURCE,
            f"Given {control}, no rule fits",
            "the share that is flagged",
            data.control_flagged.sel(control=control),
            above=0.9,
        )
        for control in data.control.values.tolist()
    ]


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.1 or not share else f"{100 * share:.1f}%"


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    scores = xr.Dataset(
        {
            "region holds the truth": (data.level < LEVEL).mean("trial"),
            "median region": data.region.median("trial"),
            "flagged": data.flagged.mean("trial"),
        }
    )
    designs = scores.to_dataframe(["recorded", "design"]).reset_index()
    designs = designs[["recorded", *_DESIGN]].join(designs[list(scores)].map(_percent))
    margin = 1.96 * np.sqrt(LEVEL * (1 - LEVEL) / data.sizes["trial"])
    heading = (
        f"Each design, over {data.sizes['trial']} trials: chance moves a share near 90% by "
        f"±{_percent(margin)}. {_percent(1 - 1 / data.draws.mean().item())} of the rules that were "
        "drawn were left out, as some of their learners did not learn"
    )
    by_title = {heading: designs}
    points = {
        dim: xr.DataArray(list(values), {"taken_for": list(NAMED)})
        for dim, values in zip(("gamma", "eta"), zip(*NAMED.values(), strict=True), strict=True)
    }
    confused = data.named_plausible.sel(points, method="nearest").mean("seed")
    rows = confused.to_series().unstack("taken_for")[list(NAMED)].map(_percent)
    rows = rows.swaplevel().sort_index(level=0, sort_remaining=False)
    heading = "How often a named rule's region (row) holds each named rule (column)"
    by_title[heading] = rows.reset_index().rename_axis(columns=None)
    if "prior_level" in data:
        shares = {"region holds the truth": data.prior_level < LEVEL, "flagged": data.prior_flagged}
        rows = xr.Dataset(shares).mean("trial").to_dataframe().map(_percent).reset_index()
        by_title["The usual times, with neurons, noise and metrics from the prior too"] = rows
    if "variant" in data.dims:
        runs = _outcomes(data)
        rows = (
            runs[["wrong", "flagged"]]
            .mean("run")
            .assign({"median region": runs.region.median("run")})
        )
        rows = rows.to_dataframe(["variant", "recorded"]).map(_percent)
        rows["learners"] = runs.wrong.count("run").transpose("variant", ...).to_series()
        shown = [(x, recorded) for x in data.variant.values.tolist() for recorded in _shown_by(x)]
        heading = (
            "Other learners of the named rules. Wrong is to fit with the rule outside the region"
        )
        by_title[heading] = rows.loc[shown].reset_index()
        theirs = data.variants_control_flagged.where(data.variants_learned)
        shares = {"of the prior": data.control_flagged.mean("trial")}
        shares["of those learners"] = theirs.mean(["variant", "rule", "seed"])
        rows = xr.Dataset(shares).to_dataframe().map(_percent).reset_index()
        by_title["How often a spoiled recording is flagged"] = rows
    if "families_learners" in data:
        best = data.families_learners.argmax("learner") == xr.DataArray(
            range(data.sizes["learner"]), {"learner": data.learner.values}
        )
        rows = (best & ~data.families_flagged).mean("seed").to_dataset("learner")
        rows["flagged"] = data.families_flagged.mean("seed")
        rows["undecided"] = (data.families_learners.max("learner") < LEVEL).mean("seed")
        heading = "The likeliest family, for learners of each. Under 90%, it is undecided"
        by_title[heading] = rows.to_dataframe(["family", "recorded"]).map(_percent).reset_index()
    elif "family" in data.dims:
        by_title["Where the other families land"] = pd.DataFrame(
            [
                (family, recorded, *_landing(data.sel(family=family, recorded=recorded)))
                for family in data.family.values.tolist()
                for recorded in data.recorded.values.tolist()
            ],
            columns=["family", "recorded", "flagged", "likeliest rule, if not flagged"],
        )
    return by_title


def _landing(data: xr.Dataset) -> tuple[str, str]:
    flagged = data.families_flagged
    rule = ""
    if not flagged.all():
        mean = data.families_probability.isel(seed=~flagged.values).mean("seed")
        cell = mean.isel(mean.argmax(...))
        rule = rule_text(cell.gamma.item(), cell.eta.item())
    return _percent(flagged.mean().item()), rule


def figures(data: xr.Dataset) -> dict[str, Figure]:
    drawn = {"designs": _designs_figure(data), "calibration": _calibration_figure(data)}
    drawn["named"] = _maps_figure(data.named_plausible, data.named_flagged, "rule")
    if "family" in data.dims:
        drawn["families"] = _maps_figure(data.families_plausible, data.families_flagged, "family")
    return drawn


def _designs_figure(data: xr.Dataset) -> Figure:
    figure, axes = plots.panels(2, 3, (2.7, 2.1), sharex="col", sharey="row")
    for (top, bottom), key in zip(axes.T, _DESIGN, strict=True):
        along = _designs_along(data, key)
        keys = []
        for recorded, colour in zip(data.recorded.values, plots.COLOURS, strict=False):
            one = along.sel(recorded=recorded)
            line = {"color": colour, "marker": "o", "ms": 3}
            low, middle, high = 100 * one.region.quantile([0.25, 0.5, 0.75], "trial")
            keys += top.plot(along[key], middle, label=recorded, **line)
            top.fill_between(along[key], low, high, color=colour, alpha=0.15, linewidth=0)
            bottom.plot(along[key], 100 * (one.level < LEVEL).mean("trial"), **line)
        bottom.axhspan(85, 95, color="#eee", zorder=0)
        top.set(xscale="log", yscale="log")
        top.set_yticks(*[[0.3, 1, 3, 10, 30, 100]] * 2)
        bottom.set_xticks(along[key].values, [f"{x:g}" for x in along[key].values])
        bottom.set_xlabel(_LABELS[key])
        top.minorticks_off()
    axes[0, 0].set_ylabel("90% region, % of rules")
    axes[1, 0].set(ylabel="holds the truth, %", ylim=(min(axes[1, 0].get_ylim()[0], 60), 101))
    plots.legend(figure, keys)
    return figure


def _calibration_figure(data: xr.Dataset) -> Figure:
    figure, ((left, right),) = plots.panels(1, 2, (3.9, 2.9))
    usual = data.isel(design=0)
    levels = np.linspace(0.01, 1, 100)
    left.plot([0, 1], [0, 1], color="#999", linewidth=0.8)
    for recorded in data.recorded.values:
        held = usual.level.sel(recorded=recorded).values[:, None] < levels
        left.plot(levels, held.mean(axis=0), label=recorded)
    left.set(xlabel="the region's probability", ylabel="share that holds the truth")
    left.legend()
    names = [*(f"members, from {x}" for x in data.recorded.values), *data.control.values]
    shares = [*usual.flagged.mean("trial").values, *data.control_flagged.mean("trial").values]
    colours = [plots.COLOURS[0]] * data.sizes["recorded"] + ["#999"] * data.sizes["control"]
    right.bar_label(right.barh(names, shares, color=colours), fmt="{:.0%}", padding=2, fontsize=8)
    right.set(xlabel="share flagged", xlim=(0, 1.15))
    right.invert_yaxis()
    return figure


def _maps_figure(plausible: xr.DataArray, flagged: xr.DataArray, dim: str) -> Figure:
    names = plausible[dim].values.tolist()
    shown = "error", "RDMs"
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    figure, axes = plots.panels(len(shown) * rows, columns, (3.3, 2.4))
    blank = xr.zeros_like(plausible.isel({dim: 0, "recorded": 0}))
    for block, recorded in zip(np.split(axes, len(shown)), shown, strict=True):
        for ax, name in zip(block.flat, names, strict=False):
            cell = {dim: name, "recorded": recorded}
            plane = plots.RuleMap(blank, None, [(name, *NAMED[name])] if dim == "rule" else [])
            share = plausible.sel(cell).where(~flagged.sel(cell)).mean("seed")
            title = f"{name}, from {recorded}\n{flagged.sel(cell).mean().item():.0%} flagged"
            plane.draw(
                ax, share.transpose("eta", "gamma").values, title, "", Normalize(0, 1), "Blues"
            )
        for ax in block.flat[len(names) :]:
            ax.remove()
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
