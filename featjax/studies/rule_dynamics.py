"""How the named rules learn: modes, illusions, update norms and theory.

The supplement's statements about those rules. Every interval is over seeds.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from ml_collections import ConfigDict

from featjax import Claim, Experiment, InputError, Job, Plan, analysis, claim, plots, require, rules
from featjax.datasets import Task
from featjax.studies.common import Chunk, Results, charts, linear, nulls, prefixed, spread
from featjax.studies.common.linear import Setup, by_network

_SHOWN_MODES = 8
_SHOWN_UNITS = 32
_WEIGHTS = ("weights_1", "weights_2")
# The snapshots of Figure S2, as multiples of the run's epochs.
_MOMENTS = (0, 0.1, 0.2, 0.4, 0.8, 1.6)
_FEEDBACK_RULES = linear.named_rules(
    "gradient descent", "contrastive Hebbian", "quasi-predictive coding"
)
_DESCENT = "gradient descent"
_PREDICTIVE = "quasi-predictive coding"
# Two times agree within this share of one of them.
_CLOSE = 0.05
CAPTIONS = {
    **nulls.CAPTIONS,
    "modes": (
        "The task's input-output correlation and its SVD (Fig. S1). Of a large task, evenly spaced "
        "rows and columns and the strongest modes are shown."
    ),
    "decoupling": (
        "Both layers in the modes' basis, from a diagonal start (Fig. S2), for the first seed and "
        "the strongest modes. A black square has diverged."
    ),
    "orthonormal_inputs": (
        "The named rules with a randomly rotated input code (Fig. S4), one line for each seed. "
        "Dashed lines are the first seed with the original inputs."
    ),
    "large_weights": "The named rules from large weights (Fig. S6), one line for each seed.",
    "illusions": (
        "The activation of properties that the item lacks, and each level's share of it "
        "(Fig. S7), for the first seed."
    ),
    "update_norms": (
        "Update norms, summed over every epoch so far (Fig. S9), for the first seed: along γ at "
        "η = 0 above, and along η at γ = 0 below."
    ),
    "theory": (
        "Left: gradient descent and its closed form, for the first seed; the closed form needs "
        "whitened inputs. Right: the share of an autoencoder's hidden activity that feedback of "
        "γ = −1 leaves (section 1.5), one point for each seed."
    ),
}


def plan(config: ConfigDict) -> Plan:
    linear.require_one_hidden_layer(config)
    seeds = require.seeds("seeds", config.seeds)
    decoupling, norms = (
        {
            key: np.sort(require.axis(f"{group}.{key}", config[group][key]))
            for key in ("gamma", "eta")
        }
        for group in ("decoupling", "update_norms")
    )
    setup = Setup.of(config, np.abs([1, *decoupling["gamma"], *norms["gamma"]]).max())
    hallmarks = setup.hallmarks
    large = require.positive("large_init_scale", config.large_init_scale)
    conditions = {
        "standard": setup,
        "orthonormal": setup.with_task(
            linear.with_orthonormal_code(setup.task),
            item=hallmarks.item,
            property=hallmarks.property,
            needed=hallmarks.needed,
        ),
        "large": setup.with_options(init_scale=large),
    }
    # Figure S9.
    norms_job = functools.partial(setup.job, lambda x: x[["update_norm"]], record=["update_norm"])
    jobs = {
        # Figures S4 and S6.
        **{
            k: x.named_job(x.measure_with_curves, rules.NAMED, seeds=seeds)
            for k, x in conditions.items()
        },
        "illusions": _illusions(setup, seeds),
        "decoupling": _decoupling(setup, **decoupling, seeds=seeds),
        "gamma_norms": norms_job(gamma=norms["gamma"]),
        "eta_norms": norms_job(eta=norms["eta"], seeds=seeds),
        "autoencoder": _autoencoder(setup, seeds),
    }
    networks = sum(math.prod(map(len, job.axes.values())) for job in jobs.values())
    if setup.null_tables:
        jobs["null"] = nulls.job(
            setup,
            lambda x, seeds: x.named_job(x.measure, rules.NAMED, seeds=seeds),
            rule=list(rules.NAMED),
        )

    def join(done: Results) -> xr.Dataset:
        named = xr.concat([done[name] for name in conditions], "condition")
        theory = xr.concat([_theory(setup, seed, named.epoch.values) for seed in seeds], "seed")
        parts = [
            named.assign_coords(condition=list(conditions)),
            prefixed(theory, "theory"),
            prefixed(done["illusions"], "illusion", "rule"),
            prefixed(done["decoupling"], "decoupling", "gamma", "eta"),
            done["gamma_norms"].isel(seed=0, drop=True).rename(update_norm="update_norm_by_gamma"),
            done["eta_norms"].rename(update_norm="update_norm_by_eta"),
            prefixed(done["autoencoder"], "autoencoder", "rule"),
            _decomposition(setup.task),
            *([prefixed(done["null"], "null")] if "null" in done else []),
        ]
        merged = xr.merge(parts, join="exact", compat="equals", combine_attrs="drop")
        return setup.describe(merged).assign_attrs(large_init_scale=large)

    summary = f"{networks:,} networks, most of {setup.epochs:,} epochs{setup.summary}"
    return Plan(jobs, join=join, summary=summary, digest=setup.digest)


def _theory(setup: Setup, seed: int, epochs: np.ndarray) -> xr.Dataset:
    """The closed form from this seed's weights; missing where it does not apply."""
    task = setup.task
    modes = setup.hallmarks.modes
    options = setup.options
    start = rules.initial_weights(task, seed, hidden=setup.hidden, init_scale=options["init_scale"])
    try:
        curves = rules.gradient_descent_curves(task, start, epochs, options["learning_rate"])
        strength = curves.mode_strength.values[:, modes]
    except InputError:
        strength = np.full((len(epochs), len(modes)), np.nan)
    onset = analysis.onsets(strength, setup.hallmarks.learned[modes], epochs)
    return xr.Dataset({"level_strength": (("epoch", "level"), strength), "onset": ("level", onset)})


def _illusions(setup: Setup, seeds: Sequence[int]) -> Job:
    """Figure S7: the activation of properties that the item lacks, and each level's share."""
    hallmarks = setup.hallmarks
    probes = setup.hallmarks.probes()
    loadings = np.stack([hallmarks.loadings(hallmarks.item, name) for name in probes])
    groups = setup.task.modes.levels[: len(hallmarks.modes)]

    def measure(curves: xr.Dataset) -> xr.Dataset:
        strength = curves.settled_mode_strength.values
        shares = np.stack([strength[..., x] @ loadings[:, x].T for x in groups], axis=-1)
        measures = {
            "activation": by_network(strength @ loadings.T, "epoch", "probe"),
            "share": by_network(shares, "epoch", "probe", "level"),
        }
        return xr.Dataset(measures, {"probe": probes}).astype(np.float32)

    return setup.named_job(measure, _FEEDBACK_RULES, seeds=seeds)


def _decoupling(setup: Setup, **axes: object) -> Job:
    """Figure S2: W̄₁ and W̄₂ start diagonal, in a random basis R of the hidden layer."""
    (width,) = setup.hidden
    modes = setup.task.modes
    rank = min(width, len(modes.s))
    shown = min(rank, _SHOWN_MODES)
    moments = sorted({max(1, round(moment * setup.epochs)) for moment in _MOMENTS})

    def start(seed: int) -> list[np.ndarray]:
        length = setup.options["init_scale"] * np.sqrt(width)  # That of random weights.
        hidden = length * linear.rotation(width, seed)[:, :rank]
        return [hidden @ modes.v[:, :rank].T, modes.u[:, :rank] @ hidden.T]

    def measure(curves: xr.Dataset) -> dict[str, xr.Variable]:
        rotation = np.stack([linear.rotation(width, seed) for seed in curves.seed.values])[:, None]
        layers = analysis.mode_weights(curves.weights_1, curves.weights_2, modes, rotation)

        def of_layers(function: Callable[[np.ndarray], np.ndarray], *dims: str) -> xr.Variable:
            return by_network(np.stack(list(map(function, layers)), 2), "snapshot", "layer", *dims)

        return {
            "coupling": of_layers(lambda x: analysis.coupling(x[..., :rank, :rank])),
            "drift": of_layers(analysis.coupling),
            "weights": of_layers(lambda x: x[..., :shown, :shown], "row", "column"),
        }

    # Weights that only decay leave float32's range, and their pattern is still drawn.
    longer = setup.with_options(epochs=moments[-1], dtype="float64", weights=start)
    return longer.job(measure, **axes, record=(), snapshots=moments, keep=_WEIGHTS)


def _autoencoder(setup: Setup, seeds: Sequence[int]) -> Job:
    """Section 1.5: the share of an autoencoder's hidden activity that γ = −1 leaves.

    The argument needs zero error, so this is a one-hot task that the hidden layer can hold, trained
    in float64 at the paper's rate, whatever the run's own task is.
    """
    size = min(len(setup.task.items), *setup.hidden)
    epochs = 20_000
    identity = setup.with_task(Task(np.eye(size), np.eye(size)))

    def measure(curves: xr.Dataset) -> Chunk:
        hidden, w2 = (curves[name].values[:, 0] for name in _WEIGHTS)
        left, whole = (
            np.linalg.norm(h, axis=(1, 2)) for h in (hidden - w2.mT @ w2 @ hidden, hidden)
        )
        return {"residual": left / whole, "final_error": curves.error.values[:, -1]}

    return identity.with_options(learning_rate=0.005, epochs=epochs, dtype="float64").named_job(
        measure,
        linear.named_rules(_DESCENT, _PREDICTIVE),
        seeds=seeds,
        record=["error"],
        snapshots=[epochs],
        keep=_WEIGHTS,
    )


def _decomposition(task: Task) -> xr.Dataset:
    """Figure S1, for as much of the task as can be drawn."""
    u, s, v = task.modes
    rows, columns = (spread(len(side), _SHOWN_UNITS) for side in (u, v))
    modes = slice(2 * _SHOWN_MODES)
    one_hot = np.array_equal(task.inputs, np.eye(len(task.items)))
    return xr.Dataset(
        {
            "correlation": (
                ("property", "input"),
                task.targets[:, rows].T @ task.inputs[:, columns],
            ),
            "u": (("property", "mode"), u[rows, modes]),
            "s": ("mode", s[modes]),
            "v": (("input", "mode"), v[columns, modes]),
        },
        {
            "property": [task.properties[i] for i in rows],
            "input": [task.items[i] if one_hot else f"input {i + 1}" for i in columns],
            "mode": np.arange(1, len(s[modes]) + 1),
        },
    )


def claims(data: xr.Dataset) -> list[Claim]:
    if not data.attrs["papers_task"]:
        return nulls.findings(data, data.sel(condition="standard"), {_DESCENT: "Gradient descent"})
    return [
        *_mode_claims(data),
        *_large_weight_claims(data),
        *_illusion_claims(data),
        *_timing_claims(data),
        *_mechanism_claims(data),
    ]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    return nulls.table(data, data.sel(condition="standard"), nulls.HALLMARKS)


def _mismatch(onset: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """The relative difference of onsets, by seed. One that only one side reaches counts as 1."""
    gap = abs(onset - reference) / reference.clip(min=1)
    gap = gap.where(onset.isnull() == reference.isnull(), 1.0)
    return gap.mean([dim for dim in gap.dims if dim != "seed"])


def _mode_claims(data: xr.Dataset) -> list[Claim]:
    def diagonal(off_diagonal: xr.DataArray) -> xr.DataArray:
        worst = off_diagonal.max(["snapshot", "layer"], skipna=False)
        return (worst < 0.1).mean(["decoupling_gamma", "decoupling_eta"])

    measure = "the share of rules that keep 90% of both layers' squared norm on the diagonal"
    onset = data.onset.sel(condition="standard")
    predicted = data.theory_level_strength.notnull().any(["epoch", "level"])
    return [
        claim(
            "modes_stay_decoupled",
            "Fig. S2",
            "From a decoupled start, most rules keep the modes approximately decoupled",
            f"{measure}, counting only the modes' own hidden directions,",
            diagonal(data.decoupling_coupling),
            above=0.5,
        ),
        claim(
            "weights_stay_diagonal",
            "Fig. S2",
            "They also keep each mode in the hidden direction in which it began",
            f"{measure}, counting the whole hidden layer,",
            diagonal(data.decoupling_drift),
            above=0.5,
        ),
        claim(
            "orthonormal_inputs_change_nothing",
            "Fig. S4",
            "An orthonormal input code leaves learning unchanged",
            "the mean relative change of the named rules' onsets",
            _mismatch(data.onset.sel(condition="orthonormal"), onset),
            below=_CLOSE,
        ),
        claim(
            "theory_predicts_gradient_descent",
            "Saxe et al. (2019)",
            "With whitened inputs, the closed form predicts gradient descent",
            "the mean relative error of its onsets",
            _mismatch(data.theory_onset, onset.sel(rule=_DESCENT)).where(predicted),
            below=_CLOSE,
        ),
    ]


def _large_weight_claims(data: xr.Dataset) -> list[Claim]:
    large = data.sel(condition="large")
    anti = large.sel(rule="strong anti-Hebbian")
    bounds = linear.hallmark_bounds(data)
    kept = [
        claim(
            f"anti_hebbian_keeps_{name}",
            "Fig. S6",
            f"From large weights, strong anti-Hebbian learning keeps the {name}",
            f"its {name}",
            anti[name],
            above=bounds[name],
        )
        for name in ("lag", "illusion")
    ]
    return [
        claim(
            "large_weights_remove_hallmarks",
            "Fig. S6",
            "From large weights, gradient descent shows no hallmark",
            "the number that it shows",
            linear.hallmark_count(large).sel(rule=_DESCENT),
            below=0.5,
        ),
        *kept,
        claim(
            "large_weights_remove_stages",
            "Fig. S6",
            "From large weights, no rule shows stage-like transitions",
            "the most plateaus of any named rule",
            large.plateaus.max("rule"),
            below=0.5,
        ),
    ]


def _illusion_claims(data: xr.Dataset) -> list[Claim]:
    activation = data.illusion_activation
    peak = activation.max("epoch", skipna=False)
    ends = activation.isel(epoch=[0, -1]).max("epoch", skipna=False)
    broadest = peak.isel(probe=0)
    return [
        claim(
            "illusions_rise_and_fall",
            "Fig. S7",
            "Under gradient descent, properties that an item lacks rise and then fall",
            "the least height of a peak above both ends of its curve",
            (peak - ends).sel(illusion_rule=_DESCENT).min("probe", skipna=False),
            above=0.1,
        ),
        claim(
            "predictive_coding_weakens_broad_illusions",
            "Fig. S7",
            "Quasi-predictive coding weakens the illusion of the broadest property",
            "its peak, minus gradient descent's,",
            broadest.sel(illusion_rule=_PREDICTIVE) - broadest.sel(illusion_rule=_DESCENT),
            below=0,
        ),
    ]


def _timing_claims(data: xr.Dataset) -> list[Claim]:
    """Onsets differ if they are as far apart as progressive differentiation needs."""
    gaps = data.onset.sel(condition="standard").diff("level")
    broader = gaps.isel(level=slice(-1)).mean("level", skipna=False)
    measure = "its mean gap between their onsets"
    tau = linear.hallmark_bounds(data)["lag"]
    return [
        claim(
            "predictive_coding_learns_broad_levels_together",
            "Section 1.6",
            "Quasi-predictive coding learns all but the finest level at a similar time",
            measure,
            broader.sel(rule=_PREDICTIVE),
            below=tau,
        ),
        claim(
            "predictive_coding_learns_broad_levels_closer",
            "Section 1.6",
            "It learns them closer together than gradient descent does",
            f"{measure}, minus gradient descent's,",
            broader.sel(rule=_PREDICTIVE) - broader.sel(rule=_DESCENT),
            below=0,
        ),
        claim(
            "predictive_coding_learns_finest_level_later",
            "Section 1.6",
            "Quasi-predictive coding learns the finest level later",
            "the gap between its last two onsets",
            gaps.isel(level=slice(-1, None)).mean("level").sel(rule=_PREDICTIVE),
            above=tau,
        ),
    ]


def _mechanism_claims(data: xr.Dataset) -> list[Claim]:
    strongest = data.update_norm_by_eta.isel(eta=-1, epoch=-1).sel(layer=1)
    excess = strongest.sel(term="hebbian") - strongest.sel(term="contrastive")
    residual = data.autoencoder_residual
    measure = "the share of hidden activity left"
    return [
        claim(
            "strong_hebbian_dominates_first_layer",
            "Fig. S9",
            "Strong Hebbian updates dominate the first layer",
            f"their summed norm at η = {float(strongest.eta):g}, minus the contrastive updates',",
            excess.where(strongest.eta > 0),
            above=0,
        ),
        claim(
            "feedback_cancels_minimum_norm_autoencoder",
            "Section 1.5",
            "γ = −1 cancels an autoencoder's hidden activity, given the minimum-norm weights "
            "that gradient descent learns",
            measure,
            residual.sel(autoencoder_rule=_DESCENT),
            below=0.01,
        ),
        claim(
            "feedback_cancels_own_autoencoder",
            "Section 1.5",
            "γ = −1 cancels the hidden activity of an autoencoder that it trained itself",
            measure,
            residual.sel(autoencoder_rule=_PREDICTIVE),
            below=0.01,
        ),
    ]


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {
        "modes": _modes_figure(data),
        **nulls.figures(data, data.sel(condition="standard"), nulls.HALLMARKS),
        "decoupling": _decoupling_figure(data),
        "orthonormal_inputs": _orthonormal_figure(data),
        "large_weights": _large_figure(data),
        "illusions": _illusions_figure(data),
        "update_norms": _update_norms_figure(data),
        "theory": _theory_figure(data),
    }


def _modes_figure(data: xr.Dataset) -> Figure:
    features, inputs, modes = (data[dim].values for dim in ("property", "input", "mode"))
    panels = [
        ("Σ = Y Xᵀ", data.correlation.values, features, inputs, "property", "input"),
        ("U", data.u.values, features, modes, "property", "mode"),
        ("S", np.diag(data.s.values), modes, modes, "mode", "mode"),
        ("Vᵀ", data.v.values.T, modes, inputs, "mode", "input"),
    ]
    widths = [max(matrix.shape[1], 4) for _, matrix, *_ in panels]
    figure, axes = plots.panels(1, 4, (3.0, 4.2), width_ratios=widths)
    for panel, (title, matrix, rows, columns, y, x) in zip(axes[0], panels, strict=True):
        image = plots.matrix(panel, matrix, rows, columns)
        panel.set(title=title, xlabel=x, ylabel=y)
        figure.colorbar(image, ax=panel, location="bottom", shrink=0.9, aspect=14)
    return figure


def _decoupling_figure(data: xr.Dataset) -> Figure:
    weights = data.decoupling_weights.isel(seed=0).isel(decoupling_eta=slice(None, None, -1))
    gammas = weights.decoupling_gamma.values
    rows = [f"η = {plots.signed(eta)}" for eta in weights.decoupling_eta.values]
    figure, axes = plots.panels(2, len(gammas), (3.7, 0.55 * len(rows) + 0.5))
    for (layer, column), panel in np.ndenumerate(axes):
        matrices = weights.isel(layer=layer, decoupling_gamma=column).values
        image = charts.mosaic(panel, matrices, rows, weights.snapshot.values)
        panel.set_title(f"$\\bar{{W}}_{layer + 1}$, γ = {plots.signed(gammas[column])}")
    charts.mosaic_bar(figure, image, axes, "weight")
    return figure


def _orthonormal_figure(data: xr.Dataset) -> Figure:
    rotated = data.sel(condition="orthonormal")
    original = data.sel(condition="standard").isel(seed=0)
    figure, axes = charts.rule_curves(
        data, rotated.error, rotated.level_strength, data.attrs["epochs"]
    )
    dashed: dict[str, Any] = {"linestyle": (0, (3, 3)), "linewidth": 1.0}
    for (top, bottom), rule in zip(axes.T, data.rule.values, strict=True):
        top.plot(data.epoch, original.error.sel(rule=rule), color="#D55E00", **dashed)
        bottom.plot(data.epoch, original.level_strength.sel(rule=rule), color="k", **dashed)
    key = Line2D([], [], color="k", label="original inputs", **dashed)
    plots.legend(figure, [*charts.level_handles(data), key])
    return figure


def _large_figure(data: xr.Dataset) -> Figure:
    large = data.sel(condition="large")
    figure, axes = charts.rule_curves(data, large.error, large.level_strength, data.attrs["epochs"])
    # Most rules learn within a few hundred epochs from here, and one may take thousands.
    axes[1, 0].set(xscale="log", xlim=(0.999 * data.epoch.values[1], data.attrs["epochs"]))
    plots.legend(figure, charts.level_handles(data))
    return figure


def _illusions_figure(data: xr.Dataset) -> Figure:
    names = data.illusion_rule.values
    probes = data.probe.values
    figure, axes = plots.panels(len(names), len(probes), (3.2, 1.9), sharex=True, sharey=True)
    times = data.learning_time.sel(condition="standard", rule=names)
    item = plots.literal(data.attrs["illusion_item"])
    for (row, column), panel in np.ndenumerate(axes):
        chosen = {"illusion_rule": row, "probe": column, "seed": 0}
        panel.axhline(0, color="#bbb", linewidth=0.6)
        charts.level_curves(panel, data.illusion_share.isel(chosen), linewidth=1.0)
        panel.plot(data.epoch, data.illusion_activation.isel(chosen), color="k", linewidth=1.8)
        charts.mark_if_diverged(panel, data.illusion_activation.isel(chosen))
        charts.epoch_axis(panel, charts.shown_until(times, data.attrs["epochs"]))
        panel.set_ylabel(f"{names[row]}\nactivation")
        panel.set_title(f"{item}: {plots.literal(probes[column])}" if row == 0 else "")
        panel.label_outer()
    shares = [
        Line2D([], [], color=charts.level_colour(i), label=f"level {i + 1}")
        for i in range(data.sizes["level"])
    ]
    plots.legend(figure, [Line2D([], [], color="k", linewidth=1.8, label="all modes"), *shares])
    return figure


def _update_norms_figure(data: xr.Dataset) -> Figure:
    terms = [
        (1, "contrastive", "ΔW₁, contrastive"),
        (1, "hebbian", "ΔW₁, Hebbian"),
        (1, "total", "ΔW₁"),
        (2, "total", "ΔW₂"),
    ]
    figure, axes = plots.panels(2, len(terms), (2.7, 2.2), sharex=True, sharey="row")
    sweeps = [
        ("gamma", "γ", data.update_norm_by_gamma),
        ("eta", "η", data.update_norm_by_eta[:, 0]),
    ]
    for panels, (dim, symbol, norms) in zip(axes, sweeps, strict=True):
        values = norms[dim].values
        for panel, (layer, term, title) in zip(panels, terms, strict=True):
            for value in values:
                curve = norms.sel({dim: value, "layer": layer, "term": term})
                label = f"{symbol} = {plots.signed(value)}"
                panel.plot(data.epoch, curve, color=_signed_colour(value, values), label=label)
            panel.set_title(title)
            charts.epoch_axis(panel, data.attrs["epochs"])
            panel.label_outer()
        panels[0].set_ylabel("summed update norm")
        panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    # Anti-Hebbian and contrastive updates keep cancelling, so their sums dwarf the others.
    axes[1, 0].set_yscale("symlog", linthresh=1, linscale=0.3)
    axes[1, 0].set_ylim(bottom=0)
    return figure


def _signed_colour(value: float, values: np.ndarray) -> tuple[float, ...]:
    """Blues below zero and oranges above it, darker with rank; black at zero."""
    if value == 0:
        return 0.0, 0.0, 0.0
    side = np.abs(values[values * value > 0])
    colours = matplotlib.colormaps["Blues" if value < 0 else "Oranges"]
    return colours(0.2 + 0.65 * np.mean(side <= abs(value)))


def _theory_figure(data: xr.Dataset) -> Figure:
    figure, ((left, right),) = plots.panels(1, 2, (4.0, 2.8), width_ratios=(3, 2))
    descent = data.sel(condition="standard", rule="gradient descent")
    charts.level_curves(left, descent.level_strength.isel(seed=0), linewidth=2.4)
    left.plot(data.epoch, data.theory_level_strength.isel(seed=0), "k--", linewidth=0.9)
    charts.epoch_axis(left, charts.shown_until(descent.learning_time, data.attrs["epochs"]))
    charts.limit_strength(left, data)
    left.set(title="Gradient descent and theory", ylabel="mode strength")

    residual = data.autoencoder_residual.clip(min=1e-17)
    for x, values in enumerate(residual.values):
        right.plot(np.full(len(values), x), values, "o", color="k", alpha=0.5, markersize=4)
    right.set_xticks([0, 1], [name.replace(" ", "\n") for name in residual.autoencoder_rule.values])
    right.set(yscale="log", ylim=(1e-17, 10), xlim=(-0.6, 1.6), title="Autoencoder")
    right.set(xlabel="trained by", ylabel="hidden activity left at γ = −1")
    key = Line2D([], [], color="k", linestyle="--", linewidth=0.9, label="theory")
    plots.legend(figure, [*charts.level_handles(data), key])
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
