"""An easy feature against a harder, more predictive one: reliance on each, and its decodability.

The statements of section 4.3. Every interval is over seeds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from ml_collections import ConfigDict

from featjax import Claim, Experiment, Job, Plan, analysis, claim, plots, require
from featjax.studies.common import Chunk, Results, binary, charts, counted, early_steps, prefixed
from featjax.studies.common.binary import FEATURES, Forward, MlpTraining

_TARGETS = (*FEATURES, "easy input", "hard input")
# One at the paper's rate and length, and one at a higher rate.
_DECODERS = ("paper", "converged")
# The first input of each feature's half. The hard one is one of the two that XOR reads.
_PROBED_INPUTS = [0, 16]
_PAPERS_NONLINEAR_STEPS = 20_000
_FORMS = ("linear", "nonlinear")
_DIMS = {
    "train_loss": (),
    "train_accuracy": (),
    "reliance": ("feature",),
    "decodability": ("decoder", "target"),
    "majority": ("target",),
    "hard_decodability": ("decoder", "form"),
}
_COORDS = {"feature": FEATURES, "target": _TARGETS, "decoder": _DECODERS, "form": _FORMS}
CAPTIONS = {
    "tradeoff": (
        "Reliance on each feature, and decoding from the last hidden layer (Fig. 6). Reliance is "
        "how often the answer follows a feature when the two are independent. Lines are means "
        "over seeds, with 95% intervals; dots are seeds. A dashed line is the accuracy of always "
        "giving the commonest answer. An easy input is off 75% of the time."
    ),
    "dynamics": "The same measures during training, at one easy predictivity (Fig. A.9).",
    "nonlinear": "Decoding the hard feature from more items, with a hidden layer (Fig. A.10).",
}
_COLOURS = {"easy": plots.COLOURS[2], "hard": plots.COLOURS[3]}
_LINES = {"paper": "-", "converged": ":"}
_FEATURE_KEYS = {f"{name} feature": {"color": colour} for name, colour in _COLOURS.items()}
# How often each input has its commonest value.
_INPUT_BASELINES = {"easy": 0.75, "hard": 0.5}


def _decoders_of(config: ConfigDict, group: str, hidden: int = 0) -> list[analysis.FixedDecoder]:
    papers = require.choice("paper_optimizer", config.paper_optimizer, ("adam", "sgd"))
    return [
        analysis.FixedDecoder(
            optimizer,
            require.positive(f"{group}.{name}_rate", config[group][f"{name}_rate"]),
            require.integer(f"{group}.{name}_steps", config[group][f"{name}_steps"]),
            hidden,
        )
        for name, optimizer in zip(_DECODERS, (papers, "adam"), strict=True)
    ]


def plan(config: ConfigDict) -> Plan:
    training = MlpTraining.of(config)
    easy = np.sort(require.axis("easy", [require.probability("easy", p) for p in config["easy"]]))
    watched = require.probability("dynamics.easy", config["dynamics"]["easy"])
    probes = require.integer("dynamics.probes", config.dynamics.probes, 2)
    moments = early_steps(probes, training.steps).tolist()
    items = require.integer("probe_items", config["probe_items"], minimum=2)
    more_items = require.integer("nonlinear.items", config["nonlinear"]["items"], minimum=2)
    width = require.integer("nonlinear.hidden", config["nonlinear"]["hidden"])
    linear = _decoders_of(config, "linear")
    nonlinear = _decoders_of(config, "nonlinear", width)

    def examples(
        network: Forward, count: int, seed: int, use: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The last hidden layer, and a column for each of the targets."""
        data = binary.independent(count, seed, use)
        return network(data.inputs)[1], np.hstack([data.labels, data.inputs[:, _PROBED_INPUTS]])

    def probe(network: Forward, seed: int) -> Chunk:
        train, test = (examples(network, items, seed, x) for x in (binary.FITTING, binary.TESTING))
        data = binary.independent(items, seed, binary.TESTING)
        usual, on_test = (x[1].mean(0) for x in (train, test))
        return {
            "reliance": binary.reliance(network(data.inputs)[0], data),
            "decodability": np.stack([decoded.accuracy(*train, *test, seed) for decoded in linear]),
            "majority": np.where(usual > 0.5, on_test, 1 - on_test),
        }

    def final_probe(network: Forward, seed: int) -> Chunk:
        x, y = examples(network, more_items, seed, binary.FITTING)
        test_x, test_y = examples(network, items, seed, binary.TESTING)
        hard = [
            [items.accuracy(x, y[:, 1], test_x, test_y[:, 1], seed)[0] for items in pair]
            for pair in zip(linear, nonlinear, strict=True)
        ]
        return probe(network, seed) | {"hard_decodability": np.array(hard)}

    def trained(predictivity: float, seeds: Sequence[int]) -> Chunk:
        records = training.train(predictivity, seeds, [training.steps], final_probe)
        return {name: values[:, 0] for name, values in records.items()}

    final = Job(
        {"easy": easy, "seed": training.seeds},
        lambda cells: binary.by_group(cells, "easy", trained),
        training.chunk_size,
        _DIMS,
        _COORDS,
    )
    dynamics = Job(
        {"seed": training.seeds},
        lambda cells: training.train(watched, cells["seed"].tolist(), moments, probe),
        training.chunk_size,
        {name: ("step", *dims) for name, dims in _DIMS.items()},
        {**_COORDS, "step": moments},
    )

    def join(done: Results) -> xr.Dataset:
        parts = [done["tradeoff"], prefixed(done["dynamics"], "dynamics")]
        data = xr.merge(parts, join="exact", compat="equals", combine_attrs="drop")
        return data.assign_attrs(
            training.attrs,
            dynamics_easy=watched,
            paper_optimizer=config.paper_optimizer,
            nonlinear_steps=nonlinear[0].steps,
        )

    fits = len(easy) * (len(_TARGETS) + len(_FORMS)) + len(moments) * len(_TARGETS)
    fits *= len(training.seeds)
    size = 120 * len(training.seeds) * (len(easy) + len(moments)) + 1000
    return Plan(
        summary=f"{len(easy) + 1} predictivities x {counted(len(training.seeds), 'seed')} of "
        f"{training.steps:,} steps, and {len(_DECODERS) * fits:,} decoders",
        result_bytes=size,
        memory_bytes=2 * size + training.memory_bytes(items + more_items) + 64 * more_items * width,
        join=join,
        jobs={"tradeoff": final, "dynamics": dynamics},
    )


def claims(data: xr.Dataset) -> list[Claim]:
    decoding = [entry for decoder in _DECODERS for entry in _decoding_claims(data, decoder)]
    return [*_reliance_claims(data), *decoding]


def _decoder_name(data: xr.Dataset, decoder: str) -> str:
    if decoder == "converged":
        return "Adam at a higher rate"
    if data.attrs["paper_optimizer"] == "sgd":
        return "gradient descent at the paper's rate"
    return "the paper's decoder"


def _at(values: xr.DataArray, easy: float) -> xr.DataArray:
    """The values at one predictivity; NaN if the run lacks it."""
    return values.reindex(easy=[easy]).squeeze("easy", drop=True)


def _fall(values: xr.DataArray) -> xr.DataArray:
    return _at(values, 0.5) - _at(values, 1.0)


def _reliance_claims(data: xr.Dataset) -> list[Claim]:
    preference = data.reliance.sel(feature="easy") - data.reliance.sel(feature="hard")
    easy, hard = (data.dynamics_reliance.sel(feature=name) for name in ("easy", "hard"))
    # The peak of the other seeds' mean curve: a seed's own noise must not choose its step.
    peak = {"step": (easy.sum("seed") - easy.fillna(0)).argmax("step")}
    return [
        claim(
            "hard_used_when_easy_is_unpredictive",
            "Fig. 6",
            "The network relies on the hard feature when the easy one is unpredictive",
            "reliance on easy minus reliance on hard, at an easy predictivity of 0.5,",
            _at(preference, 0.5),
            below=0,
        ),
        claim(
            "easy_displaces_hard",
            "Fig. 6",
            "As the easy feature grows more predictive, the hard one is used less",
            "the fall in reliance on the hard feature from an easy predictivity of 0.5 to 1",
            _fall(data.reliance.sel(feature="hard")),
            above=0,
        ),
        claim(
            "early_switch",
            "Fig. 6",
            "The network prefers the easy feature while it is still the less predictive",
            "reliance on easy minus reliance on hard, at an easy predictivity of 0.8,",
            _at(preference.where(data.easy < data.attrs["hard"]), 0.8),
            above=0,
        ),
        claim(
            "easy_learned_first",
            "Fig. A.9",
            "A weakly predictive easy feature is learned first",
            "when reliance on it peaks, that reliance minus the hard feature's",
            (easy - hard).isel(peak),
            above=0,
        ),
        claim(
            "easy_use_declines",
            "Fig. A.9",
            "Use of the easy feature declines as the hard one is learned",
            "the fall in reliance on it from its peak to the end",
            easy.isel(peak) - easy.isel(step=-1),
            above=0.05,
        ),
    ]


def _decoding_claims(data: xr.Dataset, decoder: str) -> list[Claim]:
    by_decoder = data.sel(decoder=decoder)
    by = f"By {_decoder_name(data, decoder)},"
    easy, hard, easy_input, hard_input = (
        by_decoder.decodability.sel(target=t) for t in data.target.values
    )
    # A nonlinear decoder recovers more the longer it trains, so a shorter one is not the paper's.
    steps = data.attrs.get("nonlinear_steps", _PAPERS_NONLINEAR_STEPS)
    shortened = decoder == "paper" and steps < _PAPERS_NONLINEAR_STEPS
    by_nonlinear = f"By a decoder of only {steps:,} steps," if shortened else by
    untrained = by_decoder.dynamics_decodability.isel(step=0)
    linear, nonlinear = (
        by_decoder.hard_decodability.sel(form=form) for form in ("linear", "nonlinear")
    )
    return [
        claim(
            f"untrained_favours_easy_{decoder}",
            "Fig. A.9",
            f"{by} the easy feature is the more decodable before training",
            "its accuracy minus the hard feature's",
            untrained.sel(target="easy") - untrained.sel(target="hard"),
            above=0,
        ),
        claim(
            f"unused_easy_stays_decodable_{decoder}",
            "Fig. 6",
            f"{by} an unused easy feature is more decodable than an unused hard one",
            "its accuracy at an easy predictivity of 0.5, minus the hard feature's at 1,",
            _at(easy, 0.5) - _at(hard, 1.0),
            above=0,
        ),
        claim(
            f"unused_hard_is_lost_{decoder}",
            "Fig. 6",
            f"{by} the hard feature cannot be decoded reliably when it is unused",
            "its accuracy at an easy predictivity of 1",
            _at(hard, 1.0),
            below=0.6,
        ),
        claim(
            f"easy_input_stays_decodable_{decoder}",
            "Fig. 6",
            f"{by} one input of the unused easy feature can still be decoded",
            "its accuracy at an easy predictivity of 0.5, minus the majority baseline (0.75),",
            _at(easy_input - data.majority.sel(target="easy input"), 0.5),
            above=0,
        ),
        claim(
            f"hard_input_stays_decodable_{decoder}",
            "Fig. 6",
            f"{by} one input of the unused hard feature stays about 80% decodable",
            "its accuracy at an easy predictivity of 1",
            _at(hard_input, 1.0),
            above=0.75,
        ),
        claim(
            f"nonlinear_cannot_recover_hard_{decoder}",
            "Fig. A.10",
            f"{by_nonlinear} even nonlinear decoding of the hard feature declines drastically",
            "its fall from an easy predictivity of 0.5 to 1",
            _fall(nonlinear),
            above=0.2,
        ),
        claim(
            f"nonlinear_advantage_is_small_{decoder}",
            "Fig. A.10",
            f"{by_nonlinear} a hidden layer adds little",
            "nonlinear minus linear accuracy, averaged over predictivities,",
            (nonlinear - linear).mean("easy"),
            below=0.1,
        ),
    ]


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {
        "tradeoff": _tradeoff_figure(data),
        "dynamics": _dynamics_figure(data),
        "nonlinear": _nonlinear_figure(data),
    }


def _keys(figure: Figure, keys: dict[str, Any]) -> None:
    plots.legend(figure, [Line2D([], [], label=label, **line) for label, line in keys.items()])


def _decoder_keys(data: xr.Dataset) -> dict[str, Any]:
    return {_decoder_name(data, x): {"color": "k", "linestyle": _LINES[x]} for x in _DECODERS}


def _both_decoders(ax: Axes, values: xr.DataArray, along: str, colour: str) -> None:
    for decoder, line in _LINES.items():
        by_decoder = values.sel(decoder=decoder)
        plots.mean_curve(ax, by_decoder, along, "seed", color=colour, linestyle=line)


def _measure_panels(
    data: xr.Dataset, reliance: xr.DataArray, decodability: xr.DataArray, along: str
) -> tuple[Figure, np.ndarray]:
    figure, (axes,) = plots.panels(1, 3, (2.7, 2.5), sharex=True, sharey=True)
    for feature, colour in _COLOURS.items():
        plots.mean_curve(axes[0], reliance.sel(feature=feature), along, "seed", color=colour)
        _both_decoders(axes[1], decodability.sel(target=feature), along, colour)
        _both_decoders(axes[2], decodability.sel(target=f"{feature} input"), along, colour)
    titles = "Reliance on the feature", "Decoding the feature", "Decoding one of its inputs"
    for panel, title in zip(axes, titles, strict=True):
        panel.set(title=title, ylim=(0.35, 1.02))
    for panel in axes[:2]:
        charts.baseline(panel, 0.5, "")
    for feature, level in _INPUT_BASELINES.items():
        charts.baseline(axes[2], level, "").set_color(_COLOURS[feature])
    axes[0].set_ylabel("accuracy")
    guessing = {"guessing": {"color": "#777", "linestyle": "--"}}
    _keys(figure, _FEATURE_KEYS | _decoder_keys(data) | guessing)
    return figure, axes


def _tradeoff_figure(data: xr.Dataset) -> Figure:
    figure, axes = _measure_panels(data, data.reliance, data.decodability, "easy")
    for feature, colour in _COLOURS.items():
        seeds = data.reliance.sel(feature=feature).values[:, :32]
        axes[0].plot(data.easy, seeds, ".", color=colour, markersize=3, alpha=0.6)
    for panel in axes:
        panel.axvline(data.attrs["hard"], color=_COLOURS["hard"], linewidth=0.6, zorder=0)
    axes[1].set_xlabel(
        f"predictivity of the easy feature (the hard one's is {data.attrs['hard']:g})"
    )
    return figure


def _dynamics_figure(data: xr.Dataset) -> Figure:
    figure, axes = _measure_panels(data, data.dynamics_reliance, data.dynamics_decodability, "step")
    predictivities = f"easy {data.attrs['dynamics_easy']:g}, hard {data.attrs['hard']:g}"
    axes[1].set_xlabel(f"training step (predictivities: {predictivities})")
    axes[1].locator_params("x", nbins=4)
    return figure


def _nonlinear_figure(data: xr.Dataset) -> Figure:
    figure, (axes,) = plots.panels(1, 2, (3.2, 2.5))
    linear, nonlinear = (data.hard_decodability.sel(form=form) for form in ("linear", "nonlinear"))
    _both_decoders(axes[0], nonlinear, "easy", _COLOURS["hard"])
    _both_decoders(axes[1], nonlinear - linear, "easy", _COLOURS["hard"])
    axes[0].set(
        title="Nonlinear decoding of the hard feature", ylabel="accuracy", ylim=(0.35, 1.02)
    )
    axes[1].set(title="Advantage over a linear decoder", ylabel="difference in accuracy")
    for panel, level in zip(axes, (0.5, 0), strict=True):
        charts.baseline(panel, level, "")
        panel.set_xlabel("predictivity of the easy feature")
    _keys(figure, _decoder_keys(data))
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS)
