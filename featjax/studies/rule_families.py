"""Every family of rules on the same data, networks and probes.

The questions were fixed before any run, and only those from Song et al. (2024) have expected
answers. Intervals are over seeds, on which the families are paired, or over splits.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from ml_collections import ConfigDict

import featjax
from featjax import (
    Claim,
    Experiment,
    Job,
    Plan,
    analysis,
    claim,
    datasets,
    models,
    plots,
    require,
    rules,
)
from featjax.studies.common import (
    Sweep,
    apart_from,
    binary,
    counted,
    early_steps,
    pooling,
    prefixed,
    suppression_by_rule,
)
from featjax.studies.common.binary import matched_checkpoints
from featjax.studies.common.families import (
    BACKPROP,
    FROZEN,
    ChosenFamily,
    best_rate,
    check_families,
    choose_families,
    claim_id,
    mean_unsettled,
    rates,
    tabulating_unsettled,
)

_SONG_RULES = {"backprop": rules.backprop(), "predictive coding": rules.predictive_coding(512, 0.1)}
# From that figure's source data.
PUBLISHED_OUTPUT = {"backprop": (0.64, 0.80), "predictive coding": (0.8504, 0.9748)}
PUBLISHED_ALIGNMENT = xr.DataArray(
    [[0.909, 0.748, 0.601, 0.433, 0.270], [0.989, 0.948, 0.901, 0.870, 0.877]],
    {"song_rule": list(_SONG_RULES), "song_depth": [2, 5, 10, 15, 25]},
)
_SONG_WIDTH = 64
_SONG_RATE = 0.001
_CHOOSING = 1000
_TRAINING = 1200
_BINARY_MEASURES = ("accuracy", "reliance", "decodability")
_DECODER = analysis.FixedDecoder("adam", 0.05, 300)
_SONG = "Song et al. (2024), Fig. 3"
# Twice the standard error of the published means of the deepest networks, and a little more.
_ALIGNMENT_MARGIN = 0.1
_SAME_ACCURACY = 0.02
_SAME_USE = 0.05
_SAME_GEOMETRY = 0.9
CAPTIONS = {
    "families": (
        "Every family on every measure, as means over seeds or splits with 95% intervals. The blue "
        "line is backprop. The grey row is the control, which trains only its last layer; on the "
        "tree, it starts from large weights. On Binary Features, each family is compared with "
        "backprop at the same training accuracy, and × is the untrained network. A point is "
        "missing if the network diverged, did not learn, or was not run. The tables also give the "
        "share of a settling rule's initial speed that was left when it stopped. Above 0.05, it "
        "was short of its equilibrium."
    ),
    "song": (
        "Song et al. (2024), Fig. 3. Left: one update towards (0, 1) should leave output 2 "
        "alone. Right: target alignment against depth, with 95% intervals. Rings are the "
        "published values."
    ),
    "curves": "Each family's learning (black, a line for each seed) beside backprop's mean (blue).",
    **suppression_by_rule.CAPTIONS,
}
_BLUE = plots.COLOURS[0]
_GREY = "#999"


def _interference() -> xr.Dataset:
    """The outputs of a 1-1-2 network of ones, after learning y = (0, 1). The second was right."""
    model = models.dense_stack((1, 2), activation=None, bias=False)
    task = [[1]], [[0, 1]]
    outputs = [
        featjax.fit(
            model,
            task,
            rule,
            optax.sgd,
            learning_rate=0.2,
            steps=1,
            weights=[[[1]], [[1], [1]]],
            snapshots=[1],
            stimuli=[[1]],
        ).activity_2.values.ravel()
        for rule in _SONG_RULES.values()
    ]
    return xr.Dataset(
        {"song_output": (("song_rule", "song_unit"), outputs)}, {"song_rule": list(_SONG_RULES)}
    )


@functools.lru_cache(maxsize=16)  # So that the cells of a grid share its program.
def _alignments(rule: str, depth: int, seeds: tuple[int, ...]) -> Job:
    def alignment(seed: jax.Array) -> dict[str, jax.Array]:
        first, second = jax.random.split(jax.random.fold_in(jax.random.key(seed), depth))
        kernels = (3 / _SONG_WIDTH) ** 0.5 * jax.random.uniform(
            first, (depth, _SONG_WIDTH, _SONG_WIDTH), minval=-1
        )
        layers = [models.Layer({"kernel": w}, name=str(i)) for i, w in enumerate(kernels)]
        x, y = jax.random.normal(second, (2, 1, _SONG_WIDTH))
        gradients, _ = _SONG_RULES[rule].update(layers, (), rules.Batch(x, y))
        after = jax.tree.map(lambda w, g: w - _SONG_RATE * g, layers, gradients)
        old, new = (models.feedforward(network, x)[-1][0] for network in (layers, after))
        return {"alignment": optax.cosine_similarity(y[0] - old, new - old)}

    with jax.default_matmul_precision("highest"):
        return featjax.job(alignment, {"seed": seeds}, jit=True, chunk_size=6)


def _song_job(config: ConfigDict) -> Job:
    """Figure 3 of Song et al. (2024): one update of a linear network. Each seed draws its
    Xavier-uniform weights, and a Gaussian input and target."""
    seeds = require.seeds("song.seeds", config.seeds)

    def cell(rule: str, depth: int, seed: Sequence[int]) -> xr.DataArray:
        return _alignments(rule, depth, tuple(seed)).run().alignment

    depths = require.integers("song.depths", config.depths, 2, 100)
    return _over_seeds(cell, {"rule": list(_SONG_RULES), "depth": depths}, seeds)


def _over_seeds(
    cell: Callable[..., Any], axes: Mapping[str, Any], seeds: Sequence[int], *chosen: str
) -> Job:
    """A job whose `cell` takes a list of seeds. Its `chosen` results are the same for them all."""
    job = dataclasses.replace(featjax.job(cell, {**axes, "seed": seeds}, batch="seed"), recipe=2)
    return job.then(lambda data: data.assign({x: data[x].isel(seed=0, drop=True) for x in chosen}))


def _checked(job: Job, families: Mapping[str, ChosenFamily], *check: Any) -> Job:
    """The job, once its families have passed `check_families(families, *check)`."""
    return dataclasses.replace(job, digest=check_families(families, *check))


def _digits_job(config: ConfigDict, families: Mapping[str, ChosenFamily]) -> Job:
    model = models.dense_stack((*require.integers("digits.hidden", config.hidden), 10))
    grid = rates("digits.rates", config.rates)
    pilot = require.integer("digits.pilot_seed", config.pilot_seed, 0)
    seeds = apart_from([pilot], "digits.seeds", config.seeds)
    steps = require.integer("digits.steps", config.steps)
    size = require.integer("digits.batch_size", config.batch_size, maximum=_CHOOSING)

    def cell(family: str, seed: Sequence[int]) -> xr.Dataset:
        from sklearn.datasets import load_digits  # Slow to import.

        x, y = load_digits(return_X_y=True)
        chosen = families[family]
        optimizer = families[family].optimizer(optax.adam)

        def fit(split: int, end: int | None, **options: Any) -> xr.Dataset:
            train, val = ((x[part] / 16, y[part]) for part in (slice(split), slice(split, end)))
            return featjax.fit(
                model,
                train,
                chosen.rule,
                optimizer,
                val=val,
                steps=steps,
                batch_size=size,
                **options,
            )

        trials = fit(_CHOOSING, _TRAINING, learning_rate=grid, seeds=[pilot])
        rate = best_rate(trials)
        curves = fit(
            _TRAINING,
            None,
            learning_rate=rate,
            seeds=seed,
            record=["update_angle", "target_alignment"],
        )
        results = {
            "choosing_accuracy": trials.val_accuracy.isel(step=-1, seed=0),
            "rate": rate,
            "accuracy": curves.val_accuracy,
            # The control's rule is backprop, but its hidden layers never move.
            "update_angle": curves.update_angle.sel(layer=1).mean("step").where(not chosen.frozen),
            "target_alignment": curves.target_alignment.mean("step"),
            "unsettled": mean_unsettled(curves),
        }
        return _as_dataset(results)

    job = _over_seeds(cell, {"family": list(families)}, seeds, "choosing_accuracy", "rate")
    return _checked(job, families, "digits", model, (np.zeros((size, 64)), np.zeros(size)))


def _tree_job(config: ConfigDict, families: Mapping[str, ChosenFamily]) -> Job:
    """A layer frozen at tiny weights could learn nothing, so the control starts from large ones."""
    task = datasets.hierarchy()
    hidden = require.integers("tree.hidden", config.hidden)
    model = models.dense_stack((*hidden, len(task.properties)), activation=None, bias=False)
    grid = rates("tree.rates", config.rates)
    seeds = require.seeds("tree.seeds", config.seeds)
    steps = require.integer("tree.steps", config.steps)
    small = require.positive("tree.init_scale", config.init_scale)

    def cell(family: str) -> xr.Dataset:
        chosen = families[family]
        scale = hidden[0] ** -0.5 if chosen.frozen else small
        for rate in grid:
            curves = featjax.fit(
                model,
                task,
                chosen.rule,
                chosen.optimizer(optax.sgd),
                learning_rate=rate,
                steps=steps,
                seeds=seeds,
                init_scale=scale,
                record=["hallmarks"],
                dtype="float64",
            )
            if (curves.final_error < curves.error.isel(step=0)).all():
                break
        results = {
            name: curves[name] for name in ("error", "lag", "stages", "illusion", "final_error")
        }
        # As in the other experiments, the slowest level's time constant is the unit of time.
        tau = len(task.items) / (rate * task.modes.s[-1])
        return _as_dataset(
            results | {"rate": rate, "time_constant": tau, "unsettled": mean_unsettled(curves)}
        )

    return _checked(
        featjax.job(cell, {"family": list(families)}), families, "the tree", model, task
    )


def _as_dataset(variables: Mapping[str, object]) -> xr.Dataset:
    """The arrays as a Dataset, without their scalar coordinates, which differ."""
    arrays = {name: xr.DataArray(x).reset_coords(drop=True) for name, x in variables.items()}
    return xr.Dataset(arrays).astype(np.float32)


def _binary_job(
    config: ConfigDict, families: Mapping[str, ChosenFamily], seeds: Sequence[int], pilot: int
) -> Job:
    hidden = require.integers("binary.hidden", config.hidden)
    grid = rates("binary.rates", config.rates)
    model = models.dense_stack((*hidden, 1))
    steps = require.integer("binary.steps", config.steps)
    count = require.integer("binary.checkpoints", config.checkpoints, 2, 1000)
    moments = early_steps(count, steps)
    shown = require.integer("binary.probe_items", config.probe_items, 8)
    items = require.integer("binary.train_items", config.train_items, 2)
    easy, hard = (require.probability(f"binary.{key}", config[key]) for key in ("easy", "hard"))

    def data(seed: int, purpose: int = binary.TRAINING) -> datasets.BinaryFeatures:
        return datasets.binary_features(items, easy, hard, (seed, purpose))

    def fit(family: str, seed: int, **options: Any) -> xr.Dataset:
        chosen = families[family]
        return featjax.fit(
            model,
            data(seed),
            chosen.rule,
            chosen.optimizer(optax.adam),
            steps=steps,
            seeds=[seed],
            **options,
        )

    @functools.cache
    def rate(family: str) -> float:
        return best_rate(fit(family, pilot, learning_rate=grid, val=data(pilot, binary.TESTING)))

    def train(family: str, seed: int, stimuli: np.ndarray) -> xr.Dataset:
        options = {"record_every": moments, "snapshots": moments, "stimuli": stimuli}
        return fit(family, seed, learning_rate=rate(family), **options).squeeze("seed")

    def of_seed(family: str, seed: int) -> xr.Dataset:
        probe = binary.independent(2 * shown, seed, binary.TESTING)  # Half to fit a decoder.
        reference = train(BACKPROP, seed, probe.inputs)
        family_curves = reference if family == BACKPROP else train(family, seed, probe.inputs)

        def probe_at(curves: xr.Dataset, checkpoint: int) -> tuple[list[float], np.ndarray]:
            z, y = (curves[f"activity_{len(hidden) + i}"].values[checkpoint] for i in (0, 1))
            if not np.isfinite(y).all():
                return [np.nan] * 3, z[shown:]
            x = (z - z[:shown].mean(axis=0)) / (z[:shown].std(axis=0).mean() or 1)
            halves = x[:shown], probe.easy[:shown], x[shown:], probe.easy[shown:]
            decoded = _DECODER.accuracy(*halves, seed).item()
            reliance = np.mean((y[:, 0] > 0.5) == probe.easy)
            return [curves.accuracy.values[checkpoint], reliance, decoded], z[shown:]

        failed = family_curves.diverged or reference.diverged
        a, b = (
            (-1, -1)
            if failed
            else matched_checkpoints(family_curves.accuracy.values, reference.accuracy.values)
        )
        mine, z = probe_at(family_curves, a)
        theirs, target = probe_at(reference, b)
        before, start = probe_at(reference, 0)
        variables = {
            f"{prefix}{name}": value
            for prefix, values in {"": mine, "reference_": theirs, "untrained_": before}.items()
            for name, value in zip(_BINARY_MEASURES, values, strict=True)
        }
        for name, patterns in {"similarity": z, "untrained_similarity": start}.items():
            variables[name] = (
                np.nan if failed else analysis.rsa(patterns, target, constant="uncorrelated")
            )
        return _as_dataset(
            variables
            | {
                "final_accuracy": family_curves.accuracy[-1],
                "unsettled": mean_unsettled(family_curves),
            }
        )

    def cell(family: str, seed: Sequence[int]) -> xr.Dataset:
        by_seed = xr.concat([of_seed(family, one) for one in seed], "seed")
        return by_seed.assign(rate=rate(family)).assign_coords(seed=seed)

    job = _over_seeds(cell, {"family": list(families)}, seeds, "rate")
    return _checked(job, families, "Binary Features", model, data(0))


def plan(config: ConfigDict) -> Plan:
    # Every family is compared with these two.
    names = [
        *(name for name in (BACKPROP, FROZEN) if name not in config.families),
        *config.families,
    ]
    chosen = choose_families("families", names, config.rules)
    pilot = require.integer("pilot_seed", config.pilot_seed, 0)
    seeds = apart_from([pilot], "seeds", config.seeds)
    bench = suppression_by_rule.Bench.of(
        config.vision, featjax.cache_folder(config.get("cache_dir"))
    )
    jobs = {
        "song": _song_job(config.song),
        "digits": _digits_job(config.digits, chosen),
        "tree": _tree_job(config.tree, chosen),
        "binary": _binary_job(config.binary, chosen, seeds, pilot),
        **bench.jobs(),
    }
    digest = "".join(job.digest for job in jobs.values())
    jobs["tree"] = pooling(jobs["tree"], config.tree.seeds)  # A rate must suit them all.

    def compute(sweep: Sweep) -> xr.Dataset:
        with tabulating_unsettled():
            done = sweep(jobs)
        parts = [
            prefixed(
                data,
                name,
                *(str(x) for x in data.dims if x != "family" or name in ("choosing", "vision")),
            )
            for name, data in done.items()
        ]
        data = xr.merge(
            [*parts, _interference()], compat="equals", join="exact", combine_attrs="drop"
        )
        return data.assign_attrs(vision_target=config.vision.target, easy=config.binary.easy)

    tree_seeds = len(require.seeds("tree.seeds", config.tree.seeds))
    size = 8 * min(config.tree.steps, 1000) * tree_seeds * len(chosen)
    size += 404 * jobs["digits"].grid.size + 100 * jobs["binary"].grid.size
    size += 4 * jobs["song"].grid.size
    return Plan(
        jobs,
        compute,
        f"{len(chosen)} families on digits, the tree and Binary Features "
        f"({counted(len(seeds), 'seed')}), and {len(config.vision.families)} on Trifeature",
        result_bytes=size + 5000,
        memory_bytes=2 * size + bench.memory_bytes,
        digest=digest,
    )


def claims(data: xr.Dataset) -> list[Claim]:
    names = [name for name in data.family.values.tolist() if name != FROZEN]
    parts = _digits_claims, _tree_claims, _binary_claims
    judged = [entry for part in parts for name in names for entry in part(data, name)]
    return [
        *_song_claims(data),
        *judged,
        *suppression_by_rule.claims(data),
    ]


def _subject(family: str) -> str:
    return family[0].upper() + family[1:]


def _song_claims(data: xr.Dataset) -> list[Claim]:
    judged = []
    for rule, published in PUBLISHED_OUTPUT.items():
        judged.append(
            claim(
                claim_id(rule, "interference"),
                _SONG,
                f"One update by {rule} moves the outputs from (1, 1) to {published}",
                "the largest difference from those",
                np.abs(data.song_output.sel(song_rule=rule) - published).max(),
                below=1e-4,
                estimate=analysis.exactly,
            )
        )
    ours, theirs = xr.align(data.song_alignment, PUBLISHED_ALIGNMENT)
    judged += [
        claim(
            claim_id(rule, f"alignment_at_depth_{depth}"),
            _SONG,
            f"With {depth} layers, {rule}'s target alignment is {theirs.loc[rule, depth].item()}",
            "the difference from that",
            (ours - theirs).loc[rule, depth],
            within=_ALIGNMENT_MARGIN,
        )
        for rule in _SONG_RULES
        for depth in ours.song_depth.values.tolist()
    ]
    lead = data.song_alignment.loc["predictive coding"] - data.song_alignment.loc[BACKPROP]
    text = "Predictive coding has the higher target alignment"
    measure = "its lead over backprop, averaged over depths,"
    return [
        *judged,
        claim(
            "predictive_coding_aligns_better",
            _SONG,
            text,
            measure,
            lead.mean("song_depth"),
            above=0,
        ),
    ]


def _digits_claims(data: xr.Dataset, family: str) -> list[Claim]:
    final = data.digits_accuracy.isel(digits_step=-1)
    name = _subject(family)
    beats = claim(
        claim_id(family, "beats_the_frozen_layer"),
        "Digits",
        f"{name} gains from training its hidden layer",
        "its test accuracy, minus the frozen layer's,",
        final.loc[family] - final.loc[FROZEN],
        above=0,
    )
    matches = claim(
        claim_id(family, "matches_backprop"),
        "Digits",
        f"{name} classifies about as well as backprop",
        "its shortfall in test accuracy",
        final.loc[BACKPROP] - final.loc[family],
        below=_SAME_ACCURACY,
    )
    return [beats] if family == BACKPROP else [beats, matches]


def hallmarks_shown(data: xr.Dataset) -> xr.DataArray:
    """How many of the three hallmarks pass `rule_space`'s bounds. Flat stages stand for plateaus,
    since some curves are noisy."""
    tau = data.tree_time_constant
    shown = (
        (data.tree_lag > tau).astype(float)
        + (data.tree_stages > 0.5)
        + (data.tree_illusion > tau / 2)
    )
    return shown.where(data.tree_final_error < data.tree_error.isel(tree_step=0) / 2)


def _tree_claims(data: xr.Dataset, family: str) -> list[Claim]:
    text = f"{_subject(family)} shows the lag, the stages and the illusion on the tree"
    measure = "the number that it shows, in the seeds that halve the error,"
    shown = hallmarks_shown(data).sel(family=family)
    return [claim(claim_id(family, "shows_the_hallmarks"), "Tree", text, measure, shown, above=2.5)]


def _binary_claims(data: xr.Dataset, family: str) -> list[Claim]:
    if family == BACKPROP:
        return []
    of_family = data.sel(family=family)
    name = f"At the same training accuracy, {family}"
    texts = {
        "reliance": "relies on the easy feature as backprop does",
        "decodability": "leaves the easy feature as decodable as backprop does",
    }
    judged = [
        claim(
            claim_id(family, f"has_backprops_{key}"),
            "Binary Features",
            f"{name} {text}",
            f"the difference in {key}",
            of_family[f"binary_{key}"] - of_family[f"binary_reference_{key}"],
            within=_SAME_USE,
        )
        for key, text in texts.items()
    ]
    text = f"{name} finds backprop's geometry"
    measure = "the RSA between the two"
    id = claim_id(family, "has_backprops_geometry")
    return [
        *judged,
        claim(
            id, "Binary Features", text, measure, of_family.binary_similarity, above=_SAME_GEOMETRY
        ),
    ]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    def table(columns: dict[str, xr.DataArray]) -> pd.DataFrame:
        means = {
            key: x.mean([d for d in x.dims if d != "family"]).values for key, x in columns.items()
        }
        texts = {key: list(map(plots.number_text, values)) for key, values in means.items()}
        return pd.DataFrame({"family": data.family.values, **texts})

    def own(part: str, *names: str) -> dict[str, xr.DataArray]:
        return {name.replace("_", " "): data[f"{part}_{name}"] for name in (*names, "unsettled")}

    digits = own("digits", "rate", "accuracy", "update_angle", "target_alignment")
    digits["accuracy"] = data.digits_accuracy.isel(digits_step=-1)
    measures = (
        "rate",
        "final_accuracy",
        "accuracy",
        "reference_accuracy",
        "reliance",
        "decodability",
    )
    return {
        "Digits": table(digits),
        "Tree": table(own("tree", "rate", "final_error", "lag", "stages", "illusion")),
        "Binary Features": table(own("binary", *measures, "similarity", "untrained_similarity")),
        **suppression_by_rule.tables(data),
    }


def figures(data: xr.Dataset) -> dict[str, Figure]:
    drawn = {
        "families": _families_figure(data),
        "song": _song_figure(data),
        "curves": _curves_figure(data),
    }
    return drawn | suppression_by_rule.figures(data)


def _families_figure(data: xr.Dataset) -> Figure:
    tau = data.tree_time_constant
    names = data.family.values.tolist()
    names += [
        x
        for x in data.vision_family.values.tolist()
        if x not in (*names, suppression_by_rule.CONTROL)
    ]
    change = suppression_by_rule.change_if_learned(data).rename(vision_family="family")
    untrained = [x for x in data.vision_feature.values if x != data.attrs["vision_target"]]
    measures = {
        "Digits\ntest accuracy": data.digits_accuracy.isel(digits_step=-1),
        "Digits\nangle to the gradient (°)": data.digits_update_angle,
        "Digits\ntarget alignment": data.digits_target_alignment,
        "Tree\nlag / τ": data.tree_lag / tau,
        "Tree\nflat stages": data.tree_stages,
        "Tree\nillusion / τ": data.tree_illusion / tau,
        "Binary Features\nfinal training accuracy": data.binary_final_accuracy,
        "Binary Features\nreliance on easy, minus backprop's": data.binary_reliance
        - data.binary_reference_reliance,
        "Binary Features\ndecodability of easy, minus backprop's": data.binary_decodability
        - data.binary_reference_decodability,
        "Binary Features\nRSA with backprop": data.binary_similarity,
        **{f"Trifeature\nchange in {x}": change.sel(vision_feature=x) for x in untrained},
    }
    figure, axes = plots.panels(3, 4, (2.75, 0.2 * len(names) + 0.8), sharey=True)
    for ax, (title, values) in zip(axes.flat, measures.items(), strict=True):
        (over,) = (str(dim) for dim in values.dims if dim != "family")
        mean, low, high = plots.intervals(values.reindex(family=names), over)
        colours = [{BACKPROP: _BLUE, FROZEN: _GREY}.get(name, "k") for name in names]
        ax.hlines(range(len(names)), low, high, colours)
        ax.scatter(mean, range(len(names)), 16, colours, zorder=3)
        ax.axvline(mean[names.index(BACKPROP)], color=_BLUE, linewidth=0.7, zorder=0)
        ax.grid(axis="y", color="#eee")
        ax.set_title(title, fontsize=9)
        ax.locator_params("x", nbins=5)
    before = data.binary_untrained_similarity.mean("binary_seed")
    axes[2, 1].plot(before, range(len(before)), "x", color=_GREY, markersize=4)
    axes[0, 0].set_yticks(range(len(names)), names)
    axes[0, 0].set_ylim(len(names) - 0.5, -0.5)
    return figure


def _song_figure(data: xr.Dataset) -> Figure:
    figure, ((left, right),) = plots.panels(1, 2, (3.6, 2.8))
    ring: dict[str, Any] = {"marker": "o", "mfc": "none", "ms": 9, "ls": "", "color": "k"}
    for rule, colour in zip(_SONG_RULES, plots.COLOURS, strict=False):
        left.plot(
            *np.c_[[1, 1], data.song_output.loc[rule]], "-o", color=colour, markevery=[1], ms=4
        )
        left.plot(*PUBLISHED_OUTPUT[rule], **ring | {"color": colour})
        alignment = data.song_alignment.loc[rule]
        plots.mean_curve(
            right, alignment, "song_depth", "song_seed", color=colour, marker="o", ms=4, label=rule
        )
        published = PUBLISHED_ALIGNMENT.loc[rule]
        right.plot(published.song_depth, published, **ring | {"color": colour})
    left.plot([1, 0], [1, 1], ":", color=_GREY)
    left.plot(0, 1, "k*")
    left.annotate("target", (0.03, 1.01))
    left.set(xlabel="output 1", ylabel="output 2", ylim=(0.72, 1.08), title="Interference")
    right.set(xlabel="layers", ylabel="target alignment", ylim=(0, 1.05), title="Depth")
    plots.legend(
        figure, [*right.get_legend_handles_labels()[0], Line2D([], [], label="published", **ring)]
    )
    return figure


def _curves_figure(data: xr.Dataset) -> Figure:
    names = data.family.values.tolist()
    columns = -(-len(names) // 2) if len(names) > 6 else len(names)
    half = -(-len(names) // columns)
    figure, axes = plots.panels(2 * half, columns, (1.95, 1.55), sharey="row")
    parts = {"digits: test accuracy": data.digits_accuracy, "tree: error": data.tree_error}
    for block, (label, values) in zip(np.vsplit(axes, 2), parts.items(), strict=True):
        steps = values[values.dims[-1]]
        usual = values.loc[BACKPROP].mean(values.dims[1])
        for ax, name in zip(block.flat, names, strict=False):
            ax.plot(steps, usual, color=_BLUE, linewidth=1)
            ax.plot(steps, values.loc[name][:10].T, "k", linewidth=0.6, alpha=0.6)
            ax.set(title=name, xlabel="step", ylim=(0.6, 1) if "digits" in label else (0, 35))
            ax.locator_params("x", nbins=3)
        for ax in block[:, 0]:
            ax.set_ylabel(label)
        for ax in block.flat[len(names) :]:
            ax.remove()
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
