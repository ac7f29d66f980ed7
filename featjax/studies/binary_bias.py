"""Which of two equally well learned features takes more of a representation?

The questions were fixed before any share was measured. Lampinen, Chan & Hermann (2024) answer the
first four; the others have no expected answer. A network counts only if it has learned both
features. Intervals are over seeds, which fix the initial weights and the data of every condition.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
import xarray as xr
from jaxtyping import PyTree
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from ml_collections import ConfigDict

import featjax
from featjax import (
    Claim,
    Experiment,
    InputError,
    Phase,
    Plan,
    analysis,
    claim,
    models,
    plots,
    require,
    rules,
)
from featjax.studies.common import Sweep, apart_from, counted
from featjax.studies.common.binary import TESTING, TRAINING, layers_at
from featjax.studies.common.families import (
    BACKPROP,
    check_families,
    choose_families,
    claim_id,
    mean_unsettled,
    rates,
    tabulating_unsettled,
)

STARTS = RICH, USUAL, LAZY = "rich", "usual", "lazy"
BIASES = "simpler", "earlier", "more prevalent"
COMPLEX_FIRST = "simpler, but later"
ALIKE = "no difference"
_SOURCE = "After Lampinen et al. (2024)"
# Gaps between shares of the variance count as the same within this margin.
_SAME = 0.05
_FEWEST_SEEDS = 10
_PILOTS = 4
CAPTIONS = {
    "shares": (
        "Backprop from the usual start: the share of the last hidden layer's variance that each "
        "feature explains, in the networks that learned both. Bars are means with 95% intervals, "
        "dots are seeds, and dark lines are the untrained levels."
    ),
    "gaps": (
        "The first feature's share minus the second's, for each rule and start, with 95% intervals "
        "over seeds; × is the untrained network. A point is left out if fewer than "
        f"{_FEWEST_SEEDS} seeds learned both features."
    ),
}


class BiasCondition(NamedTuple):
    """Two features: their names, the bits of their parities, and how often each is present. The
    feature with the number `alone`, if there is one, has a head start."""

    names: tuple[str, str]
    bits: tuple[int, int]
    shares: tuple[float, float] = (0.5, 0.5)
    alone: int | None = None


def conditions(complex_bits: int, matched_bits: int, rare: float) -> dict[str, BiasCondition]:
    unequal = 1, complex_bits
    matched = matched_bits, matched_bits
    return {
        "simpler": BiasCondition(("simple", "complex"), unequal),
        "earlier": BiasCondition(("earlier", "later"), matched, alone=0),
        "more prevalent": BiasCondition(("common", "rare"), (1, 1), (0.5, rare)),
        COMPLEX_FIRST: BiasCondition(("simple,\nlater", "complex,\nearlier"), unequal, alone=1),
        ALIKE: BiasCondition(("one", "the other"), matched),
    }


def draw(
    condition: BiasCondition, width: int, items: int, purpose: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs of ±1, `width` for each feature, and the two independent features as 0 or 1."""
    rng = np.random.default_rng([seed, purpose])
    bits = rng.random((items, 2, width)) < 0.5
    features = rng.random((items, 2)) < condition.shares
    for i, count in enumerate(condition.bits):
        bits[:, i, 0] = features[:, i] ^ (bits[:, i, 1:count].sum(axis=1) % 2 == 1)
    return np.where(bits, 1, -1).reshape(items, -1).astype(np.float32), features.astype(np.float32)


def worst_accuracy(outputs: np.ndarray, features: np.ndarray) -> float:
    """The lowest over features and their two values, since always denying a rare one scores
    well."""
    right = np.isfinite(outputs) & ((outputs > 0.5) == features)
    return min(right[features[:, i] == value, i].mean() for i in (0, 1) for value in (0, 1))


@jax.jit
def _last_two_layers(rule: rules.Rule, layers: list[models.Layer], x: jax.Array) -> PyTree:
    with jax.default_matmul_precision("highest"):
        return rule.activities(layers, x, rules.Loss(optax.l2_loss, lambda z: z))[-2:]


def plan(config: ConfigDict) -> Plan:
    names = ([BACKPROP] if BACKPROP not in config.families else []) + list(config.families)
    families = choose_families("families", names, config.rules)
    width = require.integer("inputs", config.inputs, 2, 1000)
    cases = conditions(
        require.integer("complex_bits", config.complex_bits, 2, width),
        require.integer("matched_bits", config.matched_bits, 1, width),
        require.probability("rare", config.rare),
    )
    items, shown = (require.integer(key, config[key], 8) for key in ("train_items", "probe_items"))
    if not 5 / shown <= config.rare < 0.5:
        raise InputError("rare must be below 0.5, and leave the feature in 5 of the probe_items.")
    hidden = require.integers("hidden", config.hidden)
    first_pilot = require.integer("pilot_seed", config.pilot_seed, 0)
    pilots = range(first_pilot, first_pilot + _PILOTS)
    seeds = apart_from(pilots, "seeds", config.seeds)
    if not hidden:
        raise InputError("hidden is empty; give at least one layer's width.")
    model = models.dense_stack((*hidden, 2), jax.nn.relu)
    grid = rates("rates", config.rates)
    steps = require.integer("steps", config.steps, 2)
    head_start = require.integer("head_start", config.head_start, maximum=steps - 1)
    size = require.integer("batch_size", config.batch_size, maximum=items)
    scales = {name: require.positive(f"starts.{name}", config.starts[name]) for name in STARTS}
    enough = require.probability("learned", config.learned)
    example = draw(cases[ALIKE], width, size, TRAINING, 0)
    digest = check_families(families, "these features", model, example)

    def train(
        family: str, start: str, case: BiasCondition, rate: float, seeds: Sequence[int]
    ) -> xr.Dataset:
        chosen = families[family]
        task = functools.partial(draw, case, width, items, TRAINING)
        phases = [
            Phase(task, head_start, feedback=[0, 1] if case.alone is None else [case.alone]),
            Phase(task, steps - head_start, feedback=[0, 1]),
        ]
        return featjax.fit(
            model,
            phases,
            chosen.rule,
            chosen.optimizer(optax.sgd),
            learning_rate=rate,
            batch_size=size,
            seeds=seeds,
            init_scale=scales[start],
            record=["kernel_distance"],
            record_every=[steps],
            snapshots=[0, steps],
        )

    def probe(family: str, case: BiasCondition, curves: xr.Dataset) -> xr.Dataset:
        shares = np.full((2, curves.sizes["seed"], 2), np.nan)
        accuracy = []
        for i, seed in enumerate(curves.seed.values.tolist()):
            x, features = draw(case, width, shown, TESTING, seed)
            for time in (0, 1):
                layers = layers_at(curves.isel(seed=i, snapshot=time), jax.nn.relu)
                z, outputs = jax.device_get(_last_two_layers(families[family].rule, layers, x))
                if np.isfinite(z).all() and np.ptp(z, axis=0).any():
                    shares[time, i] = [analysis.variance_explained(z, y) for y in features.T]
            accuracy.append(worst_accuracy(outputs, features))
        variables = {
            "untrained_share": (("seed", "feature"), shares[0]),
            "share": (("seed", "feature"), shares[1]),
            "accuracy": ("seed", accuracy),
            "kernel_distance": ("seed", curves.kernel_distance.values[:, -1]),
            "unsettled": ("seed", mean_unsettled(curves).values),
        }
        return xr.Dataset(variables, {"seed": curves.seed.values, "feature": ["first", "second"]})

    def cell(family: str, start: str, seed: Sequence[int]) -> xr.Dataset:
        def run(rate: float, seeds: Sequence[int]) -> xr.Dataset:
            by_case = [
                probe(family, x, train(family, start, x, rate, seeds)) for x in cases.values()
            ]
            return xr.concat(by_case, "condition").assign_coords(condition=list(cases))

        learned = {}
        for rate in grid:
            learned[rate] = (run(rate, pilots).accuracy >= enough).mean().item()
            if learned[rate] == 1:
                break
        rate = max(learned, key=learned.__getitem__)
        return run(rate, seed).assign(rate=rate)

    job = featjax.job(
        cell, {"family": list(families), "start": STARTS, "seed": seeds}, batch="seed"
    )
    jobs = {"networks": dataclasses.replace(job, recipe=2)}

    def compute(sweep: Sweep) -> xr.Dataset:
        with tabulating_unsettled():
            data = sweep("networks", jobs["networks"])
        data = data.assign(rate=data.rate.isel(seed=0, drop=True))
        data = data.transpose("family", "start", "condition", ...)
        data.attrs = {"learned": enough}
        return data

    networks = len(families) * len(STARTS) * len(cases) * len(seeds)
    widths = np.array([2 * width, *hidden, 2])
    working = 4 * len(seeds) * (items * 4 * width + 8 * widths[1:] @ widths[:-1])
    return Plan(
        jobs,
        compute,
        f"{len(families)} families x {len(STARTS)} starts x {len(cases)} conditions x "
        f"{counted(len(seeds), 'seed')}: {networks:,} networks of {steps:,} steps",
        result_bytes=52 * networks + 1000,
        memory_bytes=jobs["networks"].workers * (working + 1e8),
        digest=digest,
    )


def gaps(data: xr.Dataset, name: str = "share") -> xr.DataArray:
    """The first feature's share minus the second's, in the networks that have learned both."""
    gap = data[name].sel(feature="first", drop=True) - data[name].sel(feature="second", drop=True)
    return gap.where(data.accuracy >= data.attrs["learned"])


def _of_enough_seeds(values: np.ndarray) -> analysis.Interval:
    interval = analysis.mean_interval(values)
    enough = np.isfinite(values).sum() >= _FEWEST_SEEDS
    return interval if enough else analysis.Interval(interval[0], np.nan, np.nan)


def claims(data: xr.Dataset) -> list[Claim]:
    judge = functools.partial(claim, estimate=_of_enough_seeds)
    gap = gaps(data)
    trained, before = (
        x.sel(family=BACKPROP, start=USUAL) for x in (gap, gaps(data, "untrained_share"))
    )
    lead = "its share of the variance, minus the other feature's,"
    judged = [
        judge(
            claim_id(x, "takes_more"),
            _SOURCE,
            f"The {x} feature takes more of the representation",
            lead,
            trained.loc[x],
            above=0,
        )
        for x in BIASES
    ]
    judged += [
        judge(
            "a_head_start_narrows_the_gap",
            _SOURCE,
            "Training the complex feature first narrows the simple one's lead",
            "the change in that lead",
            trained.loc[COMPLEX_FIRST] - trained.loc["simpler"],
            below=0,
        ),
        judge(
            "like_features_take_like_shares",
            "Control",
            "Two features that do not differ take equal shares",
            "the gap between them",
            trained.loc[ALIKE],
            within=_SAME,
        ),
    ]
    judged += [
        judge(
            claim_id(x, "gains_by_learning"),
            "Control",
            f"The {x} feature leads by more than it did before training",
            "the change in its lead",
            trained.loc[x] - before.loc[x],
            above=0,
        )
        for x in BIASES
    ]
    usual = gap.sel(start=USUAL)
    moved = data.kernel_distance.sel(family=BACKPROP).where(gap.loc[BACKPROP].notnull())
    judged += [
        judge(
            claim_id(family, f"is near backprop for the {x}"),
            "Extension",
            f"Under {family}, the {x} feature's lead is within {_SAME} of backprop's",
            "the difference between the leads",
            usual.loc[family, x] - usual.loc[BACKPROP, x],
            within=_SAME,
        )
        for family in data.family.values.tolist()
        for x in BIASES
        if family != BACKPROP
    ]
    judged.append(
        judge(
            "the_lazy_start_is_lazier",
            "Control",
            "The tangent kernel moves less from the lazy start than from the rich one",
            "the difference in its distance, averaged over the conditions,",
            (moved.loc[LAZY] - moved.loc[RICH]).mean("condition"),
            below=0,
        )
    )
    return judged + [
        judge(
            claim_id(x, "leads_alike_from_both_starts"),
            "Extension",
            f"From a lazy start, the {x} feature's lead is within {_SAME} of that from a rich one",
            "its lead from the lazy start, minus that from the rich one,",
            gap.loc[BACKPROP, LAZY, x] - gap.loc[BACKPROP, RICH, x],
            within=_SAME,
        )
        for x in BIASES
    ]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    gap = gaps(data)
    rows = ["family", "start"]
    counts = gap.count("seed").to_series().unstack("condition")[data.condition.values]
    about = (
        data[["rate", "kernel_distance", "unsettled"]]
        .mean(["condition", "seed"])
        .to_dataframe(rows)
    )
    about = about.map(plots.number_text).rename(columns=lambda name: name.replace("_", " "))
    heading = f"How many of the {data.sizes['seed']} seeds learned both features"
    return {heading: about.join(counts).reset_index()}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {"shares": _shares_figure(data), "gaps": _gaps_figure(data)}


def _shares_figure(data: xr.Dataset) -> Figure:
    backprop = data.sel(family=BACKPROP, start=USUAL)
    backprop = backprop.where(backprop.accuracy >= data.attrs["learned"])
    figure, (axes,) = plots.panels(1, data.sizes["condition"], (1.8, 2.6), sharey=True)
    for ax, (name, case) in zip(axes, conditions(0, 0, 0).items(), strict=True):
        one = backprop.sel(condition=name)
        plots.bars(
            ax, [0, 1], plots.intervals(one.share, "seed"), color=plots.COLOURS[:2], width=0.7
        )
        spread = np.linspace(-0.25, 0.25, data.sizes["seed"])[:, None]
        ax.plot(spread + np.arange(2), one.share, ".", color="k", alpha=0.35, markersize=3)
        ax.hlines(one.untrained_share.mean("seed"), [-0.4, 0.6], [0.4, 1.4], "k", linewidth=1.5)
        ax.set_xticks([0, 1], case.names)
        ax.set(title=f"{name.capitalize()}\nn = {one.share.count().item() // 2}", xlim=(-0.6, 1.6))
    axes[0].set_ylabel("share of the variance")
    return figure


def _gaps_figure(data: xr.Dataset) -> Figure:
    names = data.family.values.tolist()
    gap = gaps(data)
    gap, before = (
        x.where(gap.count("seed") >= _FEWEST_SEEDS) for x in (gap, gaps(data, "untrained_share"))
    )
    figure, (axes,) = plots.panels(
        1, data.sizes["condition"], (2.2, 0.55 * len(names) + 1.1), sharex=True, sharey=True
    )
    for ax, condition in zip(axes, data.condition.values, strict=True):
        for i, (start, colour) in enumerate(zip(STARTS, plots.COLOURS, strict=False)):
            at = {"condition": condition, "start": start}
            places = np.arange(len(names)) + 0.25 * (i - 1)
            mean, low, high = plots.intervals(gap.sel(at), "seed")
            ax.hlines(places, low, high, colour)
            ax.plot(mean, places, "o", color=colour, markersize=4)
            ax.plot(before.sel(at).mean("seed"), places, "x", color="#999", markersize=4)
        ax.axvline(0, color="k", linewidth=0.6)
        ax.set(title=condition.capitalize(), xlabel="lead in share")
    axes[0].set_yticks(range(len(names)), names)
    axes[0].set_ylim(len(names) - 0.5, -0.5)
    keys = zip(STARTS, plots.COLOURS, strict=False)
    plots.legend(
        figure, [Line2D([], [], color=c, marker="o", ms=4, label=f"{x} start") for x, c in keys]
    )
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
