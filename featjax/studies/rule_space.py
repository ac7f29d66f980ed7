"""Maps of the (γ, η) plane, with the paper's statements about it.

Every interval is over seeds. The grid is fixed, and its cells share a seed's initial weights, so a
claim about a region has one value for each seed. Named rules are paired on theirs.
"""

import copy
import functools
import math
import string
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FixedFormatter
from ml_collections import ConfigDict

import featjax
from featjax import (
    Claim,
    Experiment,
    InputError,
    Plan,
    analysis,
    claim,
    datasets,
    plots,
    require,
    rules,
)
from featjax.studies.common import Results, charts, counted, linear, nulls, prefixed
from featjax.studies.common.linear import TRAINED, Setup, by_network

_NAMED = linear.named_rules(*(name for name in rules.NAMED if name != "strong anti-Hebbian"))
_LONGEST_AXIS = 100_000
# A cell is chaotic if its twin's error ever differs by this share of the targets' size.
_CHAOS = 1e-3
# The first layer has hardly moved if its path is shorter than this share of a learned layer.
_STILL = 1e-3
# About a minute and a half of two cores.
_QUICK_OPERATIONS = 2e13
_THINNER = ({"seeds": 1}, {"gamma.step": 0.1875, "eta.count": 10})
_DESCRIPTIONS = {
    "onset": "first epoch at which a level's mode has 5% of its learned strength",
    "lag": "mean gap between the onsets of successive levels, in epochs",
    "relative_lag": "lag divided by the last onset",
    "plateaus": "number of plateaus in the error, as the authors count them",
    "stages": "number of nearly flat stretches between lasting drops of the error",
    "illusion": "area under the illusory property's activation, in activation x epochs",
    "learning_time": "first epoch at which the error is at most converged_error",
    "final_error": "summed squared error at the last epoch",
    "update_balance": "(contrastive - Hebbian) / total, of the first layer's summed update norms",
    "weight_balance": "(first - last) / (first + last), of the layers' summed weight norms",
    "behaviour_correlation": "Pearson r of hidden and target similarities at the last epoch",
    "diverged": "whether the network blew up",
    "chaotic": "whether rounding-sized nudges change the error curve",
}
# Rules count as strong from these magnitudes, and as near gradient descent up to these.
_STRONG_GAMMA = 0.75
_STRONG_ETA = 0.1
_NEAR_GAMMA = 0.25
_NEAR_ETA = 0.001
_MOST = 0.5
CAPTIONS = {
    **nulls.CAPTIONS,
    "maps": (
        "The space of rules (Figs. 2, 6 and S3). (a) Where most seeds show all three hallmarks of "
        "human semantic development. A stage-like transition there needs a pause between two "
        "levels. (b to d) Each hallmark; white is none of it. On the paper's task, (c) is the "
        "authors' count, which a mere bend satisfies. (e) The "
        "final error. Its contours are the weight balance, which is positive where the first "
        "layer's weights are larger than the last layer's. (f) Whether contrastive (+1) or Hebbian "
        "(−1) updates drive the first layer. (g) How the similarities between items in the last "
        "hidden layer correlate with those in the targets. Panels b to g are means over seeds. In "
        "chaotic cells, rounding alone changes the curve, so read them only as a region. On any "
        "task but the paper's, compare the hallmarks with those of the shuffled table below."
    ),
    "named_rules": (
        "The named rules (Figs. 2 and S5), with one line for each seed. (a) The error. (b) The "
        "strength of one mode at each level of the task."
    ),
    "learning_speed": (
        "(a) The epochs that a rule takes to remove 99.9% of the error that the task's strongest "
        "modes account for. (b) The lag divided by the last onset, a measure that section 1.3 "
        "rejects. (c) The number of nearly flat stretches between lasting drops of the error. "
        "Unlike the count of plateaus, it leaves out oscillations and slight bends."
    ),
    "null_maps": (
        "Each hallmark on the task (top), and on one copy of it in which each property is shuffled "
        "over the items (bottom). Each column has one colour scale. Only a difference between the "
        "rows is due to the task's structure. The copy is not tested for chaos."
    ),
}
_MAP_SIZE = (3.9, 3.1)
# Each kind of measure has its own hue. None is so dark that it could pass for a diverged cell.
_HALLMARK, _ERROR, _HEBBIAN, _TIME = (
    ListedColormap(matplotlib.colormaps[name](np.linspace(start, end, 256)))
    for name, start, end in (
        ("Greens", 0, 0.85),
        ("Purples", 0, 0.9),
        ("YlOrBr", 0.65, 0),
        ("Blues", 0, 0.85),
    )
)


def plan(config: ConfigDict) -> Plan:
    axes = _axes(config)
    named_seeds = require.seeds("named_seeds", config.named_seeds)
    setup = Setup.of(config, feedback=max(1.0, np.abs(axes["gamma"]).max()))
    twins = config.find_chaos
    has_null = setup.null_tables > 0
    copies = 1 + twins + has_null
    settles = setup.options["dynamics"] != "one_step"
    records = {
        "record": [
            *TRAINED,
            "weight_norm",
            "update_norm",
            *(["nudged_error"] if twins else []),
            *(["free_activity"] if settles else []),
        ],
        "snapshots": [setup.epochs],
        "keep": [f"{'free_' * settles}activity_{len(setup.hidden)}"],
    }
    measure = functools.partial(_measure, setup)
    named = setup.named_job(
        functools.partial(measure, with_curves=True), _NAMED, seeds=named_seeds, **records
    )
    if config.thin_grid and not datasets.is_papers_task(setup.task):
        axes = _thin(config, copies * named.cell_operations / (1 + twins))
    jobs = {"named": named, "grid": setup.job(measure, **axes, **records)}
    if has_null:
        jobs["null"] = nulls.job(
            setup, lambda x, seeds: x.named_job(x.measure, _NAMED, seeds=seeds), rule=list(_NAMED)
        )
        shuffled = setup.shuffled(0)
        jobs["shuffled_grid"] = shuffled.job(shuffled.measure, **axes)

    def join(done: Results) -> xr.Dataset:
        data = done["grid"]
        for name, variable in data.data_vars.items():
            variable.attrs["long_name"] = _DESCRIPTIONS[str(name)]
        data = data.merge(prefixed(done["named"], "named", "seed"))
        if has_null:
            shuffled = done["shuffled_grid"][[*nulls.STORED, "final_error", "diverged"]]
            data = data.merge(prefixed(done["null"], "null")).merge(prefixed(shuffled, "shuffled"))
        return setup.describe(data)

    gammas, etas, seeds = _shape(axes)
    networks = gammas * etas * seeds * copies
    networks += len(_NAMED) * (len(named_seeds) * (1 + twins) + setup.null_tables)
    summary = (
        f"{gammas} gamma x {etas} eta x {counted(seeds, 'seed')} and {len(_NAMED)} named rules: "
        f"{networks:,} networks{', twins included,' * twins} of {setup.epochs:,} epochs"
    )
    return Plan(jobs, join=join, summary=summary + setup.summary, digest=setup.digest)


def _axes(config: ConfigDict) -> dict[str, Any]:
    gamma = _gamma(config["gamma"])
    eta = _eta(config["eta"])
    return {"gamma": gamma, "eta": eta, "seeds": require.seeds("seeds", config["seeds"])}


def _shape(axes: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(map(len, axes.values()))


def _thin(config: ConfigDict, cell_operations: float) -> dict[str, object]:
    """The axes, with "quick"'s own values given up in turn until the grid is within the budget."""
    axes = _axes(config)
    config = copy.deepcopy(config)
    quick = featjax.get_config("rule_space", "quick")
    asked = _shape(axes)
    for step in _THINNER:
        if math.prod(_shape(axes)) * cell_operations > _QUICK_OPERATIONS:
            config.update_from_flattened_dict(
                {k: x for k, x in step.items() if config[k] == quick[k]}
            )
            axes = _axes(config)
    if (shape := _shape(axes)) != asked:
        before, after = (" x ".join(map(str, sizes)) for sizes in (asked, shape))
        warnings.warn(
            f"This task is large, so the grid of gamma x eta x seeds is {after}, not {before}. "
            "Set thin_grid=False to keep it whole.",
            stacklevel=2,
        )
    return axes


def _gamma(config: ConfigDict) -> np.ndarray:
    if config["points"] is not None:
        return np.sort(require.axis("gamma.points", config["points"]))
    low = config["min"]
    high = config["max"]
    step = require.positive("gamma.step", config["step"])
    if low > high:
        raise InputError(f"The grid is empty: gamma.min ({low}) is above gamma.max ({high}).")
    if (steps := (high - low) / step) > _LONGEST_AXIS:
        raise InputError(
            f"gamma would have {steps:,.0f} values, and the limit is {_LONGEST_AXIS:,}. "
            "Raise gamma.step."
        )
    values = require.axis("gamma", low + step * np.arange(math.floor(steps + 1e-9) + 1))
    return np.union1d(values, [0.0]) if low <= 0 <= high else values


def _eta(config: ConfigDict) -> np.ndarray:
    if config["points"] is not None:
        return np.sort(require.axis("eta.points", config["points"]))
    low, high = (
        require.positive(f"The magnitude eta.{end}", config[end]) for end in ("min", "max")
    )
    count = require.integer("eta.count", config["count"], maximum=_LONGEST_AXIS)
    if low > high:
        raise InputError(f"The grid is empty: eta.min ({low}) is above eta.max ({high}).")
    magnitudes = require.axis("eta", np.geomspace(low, high, count if low < high else 1))
    return np.concatenate([-magnitudes[::-1], [0.0], magnitudes])


def _measure(setup: Setup, curves: xr.Dataset, with_curves: bool = False) -> dict[str, xr.Variable]:
    """A chunk's measures; `with_curves`, its error and each level's strength too."""
    measured = (setup.measure_with_curves if with_curves else setup.measure)(curves)
    contrastive, hebbian, total = curves.update_norm.values[:, -1, 0].T
    still = _STILL * math.sqrt(setup.hallmarks.learned[0])
    first, *_, last = curves.weight_norm.values.sum(axis=1, dtype=np.float64).T
    (hidden,) = (x.values[:, 0] for x in curves.values() if "snapshot" in x.dims)
    r = analysis.behaviour_correlation(hidden, setup.task.targets)
    measures = {str(name): x.variable for name, x in measured.items()} | {
        "update_balance": by_network(_balance(contrastive, hebbian, total, still)),
        "weight_balance": by_network(_balance(first, last, first + last, 0)),
        # Where nothing was learned, the hidden activity is vanishing and its pattern means nothing.
        "behaviour_correlation": by_network(
            np.where(np.isnan(measured.plateaus.values), np.nan, r)
        ),
    }
    if "nudged_error" in curves:
        gap = np.abs(curves.nudged_error.values - curves.settled_error.values).max(axis=1)
        # The gap is NaN where only the twin diverged, which counts.
        steady = curves.diverged.values | (gap <= _CHAOS * np.sum(setup.task.targets**2))
        measures["chaotic"] = by_network(~steady)
    return {k: x if x.dtype == bool else x.astype(np.float32) for k, x in measures.items()}


def _balance(first: np.ndarray, second: np.ndarray, whole: np.ndarray, least: float) -> np.ndarray:
    """The share (first − second) / whole, which is missing where `whole` does not exceed
    `least`."""
    return (first - second) / np.where(whole > least, whole, np.nan)


def claims(data: xr.Dataset) -> list[Claim]:
    if not data.attrs["papers_task"]:
        return nulls.findings(
            data, _named_hallmarks(data), {"gradient descent": "Gradient descent"}
        )
    large = data.attrs["init_scale"] >= linear.LARGE_SCALE and "," not in data.attrs["hidden"]
    hallmarks = _large_weight_claims(data) if large else _small_weight_claims(data)
    return [*_convergence_claims(data), *hallmarks, *_speed_claims(data), *_mechanism_claims(data)]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    return nulls.table(data, _named_hallmarks(data), nulls.HALLMARKS)


def _named_hallmarks(data: xr.Dataset) -> xr.Dataset:
    """The named rules' hallmarks, over (rule, seed)."""
    hallmarks = {name: data[f"named_{name}"] for name in nulls.HALLMARKS if f"named_{name}" in data}
    return xr.Dataset(hallmarks).rename(named_seed="seed")


def _by_seed(values: xr.DataArray, region: xr.DataArray | bool = True) -> xr.DataArray:
    """Each seed's mean over the cells at which `region` is true; NaN if there are none."""
    return values.astype(np.float64).where(region).mean(["gamma", "eta"])


def _has_converged(data: xr.Dataset) -> xr.DataArray:
    return data.final_error <= data.attrs["converged_error"]


def _convergence_claims(data: xr.Dataset) -> list[Claim]:
    converged = _has_converged(data)
    return [
        claim(
            "many_rules_converge",
            "Fig. S3",
            "Many rules reach zero error",
            "the share of all rules that remove 99.9% of the removable error",
            _by_seed(converged),
            above=_MOST,
        ),
        claim(
            "anti_hebbian_corner_diverges",
            "Fig. S3",
            "Positive feedback with strong anti-Hebbian learning diverges",
            f"the share that diverges at γ ≥ {_STRONG_GAMMA}, η ≤ −{_STRONG_ETA}",
            _by_seed(data.diverged, (data.gamma >= _STRONG_GAMMA) & (data.eta <= -_STRONG_ETA)),
            above=_MOST,
        ),
        claim(
            "hebbian_corner_does_not_converge",
            "Fig. S3",
            "Negative feedback with strong Hebbian learning does not converge",
            f"the share that does not converge at γ ≤ −{_STRONG_GAMMA}, η ≥ {_STRONG_ETA}",
            _by_seed(~converged, (data.gamma <= -_STRONG_GAMMA) & (data.eta >= _STRONG_ETA)),
            above=_MOST,
        ),
    ]


def _small_weight_claims(data: xr.Dataset) -> list[Claim]:
    count = linear.hallmark_count(data)
    near = (abs(data.gamma) <= _NEAR_GAMMA) & (abs(data.eta) <= _NEAR_ETA)
    return [
        claim(
            "hallmarks_in_a_subset",
            "Fig. 2",
            "Only a subset of the rules that converge shows all three hallmarks",
            "the share of them that does",
            _by_seed(count == 3, _has_converged(data)),
            below=0.9,
        ),
        claim(
            "hallmarks_near_gradient_descent",
            "Fig. 2",
            "Rules around gradient descent show all three hallmarks",
            f"the share that does at |γ| ≤ {_NEAR_GAMMA}, |η| ≤ {_NEAR_ETA}",
            _by_seed(count == 3, near),
            above=_MOST,
        ),
        claim(
            "strong_hebbian_removes_hallmarks",
            "Fig. 2",
            "Strong Hebbian learning removes the hallmarks",
            f"the share that shows none, of the rules that learn at η ≥ {_STRONG_ETA},",
            _by_seed(count == 0, (data.eta >= _STRONG_ETA) & data.plateaus.notnull()),
            above=_MOST,
        ),
    ]


def _large_weight_claims(data: xr.Dataset) -> list[Claim]:
    shown = linear.hallmarks_shown(data)
    learned = data.plateaus.notnull()
    return [
        claim(
            "large_weights_remove_hallmarks",
            "Section 1.4",
            "From large weights, gradient descent shows no hallmark",
            "the number that it shows",
            linear.hallmark_count(data, "named_").sel(rule="gradient descent"),
            below=0.5,
        ),
        claim(
            "anti_hebbian_keeps_lag_and_illusion",
            "Section 1.4",
            "From large weights, strong anti-Hebbian learning keeps the lag and the illusion",
            f"the share that shows both, of the rules that learn at η ≤ −{_STRONG_ETA},",
            _by_seed(shown["lag"] & shown["illusion"], (data.eta <= -_STRONG_ETA) & learned),
            above=_MOST,
        ),
        claim(
            "large_weights_remove_stages",
            "Section 1.4",
            "From large weights, no rule shows stage-like transitions",
            "the share with a plateau, of the rules that learn,",
            _by_seed(data.plateaus > 0, learned),
            below=0.05,
        ),
        claim(
            "large_weights_remove_flat_stages",
            "Section 1.4",
            "Nor does any by the count that takes no oscillation for a stage",
            "the share with a flat stage, of the rules that learn,",
            _by_seed(shown["stages"], learned),
            below=0.05,
        ),
    ]


def _speed_claims(data: xr.Dataset) -> list[Claim]:
    def delay(rule: str) -> xr.DataArray:
        time = data.named_learning_time
        diverged = data.named_diverged
        epochs = data.attrs["epochs"]
        return linear.convergence_delay(time, diverged, epochs, rule=[rule, "gradient descent"])

    measure = "its epochs to converge, minus gradient descent's,"
    return [
        claim(
            "positive_feedback_learns_sooner",
            "Fig. S5",
            "Contrastive Hebbian learning (γ = 1) learns sooner than gradient descent",
            measure,
            delay("contrastive Hebbian"),
            below=0,
        ),
        claim(
            "negative_feedback_learns_later",
            "Fig. S5",
            "Quasi-predictive coding (γ = −1) learns later than gradient descent",
            measure,
            delay("quasi-predictive coding"),
            above=0,
        ),
    ]


def _mechanism_claims(data: xr.Dataset) -> list[Claim]:
    r = data.behaviour_correlation
    return [
        claim(
            "strong_hebbian_dominates_first_layer",
            "Fig. 6, section 1.8",
            "Strong Hebbian updates dominate the first layer",
            f"the mean update balance at η ≥ {_STRONG_ETA}",
            _by_seed(data.update_balance, data.eta >= _STRONG_ETA),
            below=0,
        ),
        claim(
            "anticorrelated_codes_are_common",
            "Fig. S8",
            "Hidden codes anticorrelated with behaviour are common at γ > 0, η < 0",
            "the share with r < 0, of the rules there that do not diverge,",
            _by_seed(r < 0, (data.gamma > 0) & (data.eta < 0) & r.notnull()),
            above=0.25,
        ),
    ]


def figures(data: xr.Dataset) -> dict[str, Figure]:
    marked = list(zip(data.rule.values, data.rule_gamma.values, data.rule_eta.values, strict=True))
    plane = plots.RuleMap(data.diverged, data.get("chaotic"), marked)
    shuffled = data.get("shuffled_diverged")
    return {
        "maps": _maps_figure(data, plane),
        **nulls.figures(data, _named_hallmarks(data), nulls.HALLMARKS),
        **(
            {}
            if shuffled is None
            else {
                "null_maps": _null_maps_figure(data, plane, plots.RuleMap(shuffled, None, marked))
            }
        ),
        "named_rules": _named_rules_figure(data),
        "learning_speed": _learning_speed_figure(data, plane),
    }


def _add_letters(axes: Iterable[Axes]) -> None:
    for letter, ax in zip(string.ascii_lowercase, axes, strict=False):
        place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        ax.annotate(letter, (0, 1), (-40, 6), fontsize=13, fontweight="bold", **place)


def _transitions(data: xr.Dataset) -> str:
    """The count in the panel of stage-like transitions. The authors' takes oscillations and slight
    bends for stages, so it is only for their task, and for older runs that have no other."""
    return "plateaus" if data.attrs["papers_task"] or "stages" not in data else "stages"


def _all_hallmarks(data: xr.Dataset, plane: plots.RuleMap) -> np.ndarray:
    """Codes each rule by most of its seeds: 0 without all three hallmarks, 1 with, and 2 if it also
    converges."""
    every = linear.hallmark_count(data) == 3
    kinds = (plane.mean(x) > 0.5 for x in (every, every & _has_converged(data)))
    return np.where(np.isnan(plane.mean(data.plateaus)), np.nan, sum(kinds))


def _maps_figure(data: xr.Dataset, plane: plots.RuleMap) -> Figure:
    figure, grid = plots.panels(2, 4, (3.3, 2.9), width_ratios=(1.7, 1, 1, 1))
    headline = figure.add_subplot(grid[0, 0].get_gridspec()[:, 0])
    axes = grid[:, 1:]
    for unused in grid[:, 0]:
        unused.remove()
    kinds = "fewer\nthan three", "all three;\nnot converged", "all three;\nconverged"
    plane.draw(
        headline,
        _all_hallmarks(data, plane),
        "Which rules show all three hallmarks",
        "",
        BoundaryNorm(np.arange(4) - 0.5, 256),
        _HALLMARK,
        location="bottom",
        aspect=30,
        ticks=range(3),
        format=FixedFormatter(kinds),
    )
    # White is none of a hallmark, so a negative value must not shift the scale.
    lag, illusion = (np.maximum(plane.mean(x), 0) for x in (data.lag, data.illusion))
    plane.draw(axes[0, 0], lag, "Progressive differentiation", "lag (epochs)", cmap=_HALLMARK)

    counted = _transitions(data)
    counts = plane.mean(data[counted])
    scale = _counts(np.fmax(counts, data.sizes["level"] - 1))
    plane.draw(axes[0, 1], counts, "Stage-like transitions", counted, cmap=_HALLMARK, **scale)

    pair = (plots.literal(data.attrs[f"illusion_{part}"], 14) for part in ("item", "property"))
    names = ", ".join(pair)
    title = "Illusory correlation" + (" " if len(names) < 14 else "\n") + f"({names})"
    plane.draw(axes[0, 2], illusion, title, "activation × epochs", cmap=_HALLMARK)

    least = data.attrs["least_error"]
    start = float(data.named_error.isel(epoch=0).max()) - least
    norm = LogNorm(1e-7 * start, start) if start > 0 else LogNorm(1e-7, 1)
    excess = np.maximum(plane.mean(data.final_error) - least, 1e-8 * start)
    label = "squared error above the least possible" if least else "summed squared error"
    title = "Final error, and weight balance"
    plane.draw(axes[1, 0], excess, title, label, norm, _ERROR, extend="both")
    balance = plane.mean(data.weight_balance.where(data.plateaus.notnull()))
    plane.contours(axes[1, 0], balance, (-0.5, 0, 0.5))

    signed = Normalize(-1, 1)
    label = "Hebbian ← first layer → contrastive"
    updates = plane.mean(data.update_balance)
    r = plane.mean(data.behaviour_correlation)
    plane.draw(axes[1, 1], updates, "Update balance", label, signed, _HEBBIAN)
    plane.draw(axes[1, 2], r, "Neural-behaviour correlation", "Pearson r", signed, plots.DIVERGING)
    _add_letters([headline, *axes.flat])
    plane.legend(figure)
    return figure


def _null_maps_figure(data: xr.Dataset, plane: plots.RuleMap, null: plots.RuleMap) -> Figure:
    figure, axes = plots.panels(2, len(nulls.HALLMARKS), (3.4, 2.9))
    for (top, bottom), (name, label) in zip(axes.T, nulls.HALLMARKS.items(), strict=True):
        observed = plane.mean(data[name])
        shuffled = null.mean(data[f"shuffled_{name}"])
        both = np.stack([observed, shuffled])
        scale = _counts(both) if name == "stages" else {"norm": both}
        plane.draw(top, observed, "This task", label, cmap=_HALLMARK, **scale)
        null.draw(bottom, shuffled, "One shuffled table", label, cmap=_HALLMARK, **scale)
    _add_letters(axes.flat)
    plane.legend(figure)
    return figure


def _counts(values: np.ndarray) -> dict[str, Any]:
    """A colour for each whole number."""
    counts = range(max(round(np.nanmax(values, initial=1)), 1) + 1)
    norm = BoundaryNorm(np.arange(len(counts) + 1) - 0.5, 256)
    return {"norm": norm, "ticks": counts[:: 1 + len(counts) // 9]}


def _learning_speed_figure(data: xr.Dataset, plane: plots.RuleMap) -> Figure:
    figure, axes = plots.panels(1, 2 + ("stages" in data), _MAP_SIZE)
    if "stages" in data:  # Older runs did not measure them.
        stages = plane.mean(data.stages)
        plane.draw(axes[0, 2], stages, "Flat stages", "stages", cmap=_HALLMARK, **_counts(stages))
    time = plane.mean(data.learning_time)
    lag = plane.mean(data.relative_lag)
    whole_run = Normalize(0, data.attrs["epochs"])
    plane.draw(axes[0, 0], time, "Time to converge", "epochs", whole_run, _TIME)
    plane.draw(axes[0, 1], lag, "Relative lag", "lag / last onset", cmap=_HALLMARK)
    _add_letters(axes.flat)
    plane.legend(figure)
    return figure


def _named_rules_figure(data: xr.Dataset) -> Figure:
    end = charts.shown_until(data.named_learning_time, data.attrs["epochs"])
    figure, axes = charts.rule_curves(data, data.named_error, data.named_level_strength, end)
    _add_letters(axes[:, 0])
    plots.legend(figure, charts.level_handles(data))
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
