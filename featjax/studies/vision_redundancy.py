"""Every feature decoded from networks trained on a pair of features that always match.

The statements of section 4.1, and which feature the network's own answers follow. A network that
can use colour validates perfectly from its first epoch, which is then the best, so the last epoch
is measured too. Every interval is over splits.
"""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from featjax import Claim, Experiment, Plan, claim, plots
from featjax.studies.common import decodings, prefixed
from featjax.studies.common.decodings import (
    ORDER,
    RELIANCE,
    SUBSTANTIAL,
    paper_figure,
    signed_by_mean,
)
from featjax.studies.common.vision import VisionTraining
from featjax.studies.common.vision_data import UNTRAINED, Condition

_LEARNED = 0.5
CAPTIONS = {
    "decoding": (
        "Each feature decoded after training on two that both predict the label (Figs. 4 and A.6), "
        "as means over splits with 95% intervals. Ticks mark the network before training."
    ),
    "change": (
        "The same, minus that split's accuracy before training (Figs. A.7 and A.8). Below "
        "zero, a feature is suppressed."
    ),
    "last_change": "The same change, at the last epoch and not the best.",
    "reliance": decodings.RELIANCE_CAPTION,
    "training": decodings.TRAINING_CAPTION,
}


def plan(config: ConfigDict) -> Plan:
    training = VisionTraining.of(config)
    pairs = {"+".join(pair): pair for pair in training.data.pairs("pairs", config["pairs"])}
    axes = {"trained_on": [*pairs, UNTRAINED], "split": decodings.splits_from(config)}

    def task(name: str, split: int, keep: str = "best") -> Condition:
        if name == UNTRAINED:
            return Condition(UNTRAINED, split)
        return Condition(pairs[name][0], split, correlate=pairs[name][1], match=1.0, keep=keep)

    def combine(done: Mapping[str, xr.Dataset]) -> xr.Dataset:
        last = prefixed(done["last"][["accuracy", "held_out_accuracy", *RELIANCE]], "last")
        data = done["models"].merge(last, join="outer", compat="equals")
        return data.sel(trained_on=[UNTRAINED, *pairs])

    # Training for the last epoch stores the best too, so it goes first.
    designs: dict[str, decodings.SweepDesign] = {
        "last": (axes | {"trained_on": list(pairs)}, functools.partial(task, keep="last")),
        "models": (axes, task),
    }
    return decodings.plan(decodings.Decoders.of(training, config["decoder"]), designs, combine)


def _at_last_epoch(data: xr.Dataset) -> xr.Dataset:
    trained = data.trained_on != UNTRAINED
    names = "accuracy", *RELIANCE
    return data.assign({x: data[f"last_{x}"].where(trained, data[x]) for x in names})


def claims(data: xr.Dataset) -> list[Claim]:
    judged = []
    for pair in data.trained_on.values[1:] if data.attrs["papers_task"] else ():
        judged += _of_pair(data, pair)
        for entry in _of_pair(_at_last_epoch(data), pair)[1:] if "last_accuracy" in data else ():
            statement = f"{entry.statement.rstrip('.')}, at the last epoch."
            judged.append(replace(entry, id=f"{entry.id}_at_the_last_epoch", statement=statement))
    return decodings.worded_for(data, judged)


def _of_pair(data: xr.Dataset, pair: str) -> list[Claim]:
    first, second = sorted(pair.split("+"), key=ORDER.index)
    layer = data.attrs["headline_layer"]
    source = paper_figure(data, "4", "A.6")
    accuracy = data.accuracy.sel(scaling=data.attrs["scaling"])
    lead = (accuracy.sel(feature=first) - accuracy.sel(feature=second)).sel(layer=layer)
    after = lead.sel(trained_on=pair)
    before = lead.sel(trained_on=UNTRAINED)
    change = accuracy.sel(trained_on=pair) - accuracy.sel(trained_on=UNTRAINED)
    name = f"{first}_{second}"
    when = f"When {first} and {second} both predict the label"
    judged = [
        claim(
            f"{name}_is_learned",
            "Section 4.1",
            f"{when}, the network learns it, as the other claims assume",
            "its best validation accuracy",
            data.val_accuracy.sel(trained_on=pair).max("epoch"),
            above=_LEARNED,
        ),
        claim(
            f"{name}_one_dominates",
            source,
            f"{when}, one is much more decodable",
            f"the gap between them at {layer}",
            signed_by_mean(after),
            above=SUBSTANTIAL,
        ),
        claim(
            f"{first}_beats_{second}",
            source,
            f"{when}, {first} is the more decodable",
            f"its accuracy at {layer}, minus that of {second},",
            after,
            above=0,
        ),
        claim(
            f"{name}_order_follows_untrained",
            "Section 4.1",
            f"{when}, the winner is the one that was more decodable before training",
            f"that feature's lead after training, at {layer},",
            after * np.sign(before),
            above=0,
        ),
    ]
    if "reliance" in data:
        used = data.reliance.sel(trained_on=pair)
        judged.append(
            claim(
                f"{name}_reliance_follows_untrained",
                "Cue conflict",
                f"{when}, the network's answers follow the one that was more decodable before "
                "training",
                "that feature's share of the answers where they disagree, minus the other's,",
                (used.sel(feature=first) - used.sel(feature=second)) * np.sign(before),
                above=0,
            )
        )
    # The paper also finds shape suppressed at fc6, and does not find texture suppressed in ResNet.
    layers = [layer, "fc6"] if second == "shape" and layer == "pool3" else [layer]
    if (data.attrs["architecture"], first) == ("resnet50", "shape"):
        layers = []
    return judged + [
        claim(
            f"{name}_suppresses_{second}_at_{name_of_layer}",
            paper_figure(data, "A.7", "A.8"),
            f"{when}, {second} falls below its untrained level at {name_of_layer}",
            "its accuracy, minus the untrained one,",
            change.sel(feature=second, layer=name_of_layer),
            below=0,
        )
        for name_of_layer in layers
        if name_of_layer in data.layer.values
    ]


def _features_of(data: xr.Dataset, pair: str) -> tuple[str, ...]:
    """A feature's own name may hold a plus."""
    return next(
        x for x in itertools.permutations(data.feature.values.tolist(), 2) if "+".join(x) == pair
    )


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    return ({} if data.attrs["papers_task"] else _effects(data)) | decodings.tables(data)


def _effects(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    """What the claims measure, where the paper claims nothing."""
    data = data.sel(scaling=data.attrs["scaling"], layer=data.attrs["headline_layer"])
    kept = {"best": data, "last": _at_last_epoch(data)}
    epochs = xr.concat(
        [x[["accuracy", *RELIANCE]] for x in kept.values()], pd.Index(list(kept), name="epoch")
    )
    before = data.accuracy.sel(trained_on=UNTRAINED, drop=True)
    by_feature = []
    leads = []
    for pair in data.trained_on.values[1:]:
        first, second = features = list(_features_of(data, pair))
        after = epochs.sel(trained_on=[pair], feature=features).transpose(
            "trained_on", "epoch", ...
        )
        measures = {
            "accuracy": after.accuracy,
            "change by training": after.accuracy - before,
            "share of answers": after.reliance,
        }
        by_feature.append(decodings.effects_table(measures, ["accuracy", "share of answers"]))
        compared = {
            "accuracy": after.accuracy,
            f"accuracy, {decodings.before(data)}": before,
            "share of answers": after.reliance,
        }
        leads.append(
            decodings.effects_table(
                {name: x.sel(feature=first) - x.sel(feature=second) for name, x in compared.items()}
            )
        )
    return {
        decodings.effects_heading(data, "Reliance, and decoding"): pd.concat(
            by_feature, ignore_index=True
        ),
        decodings.effects_heading(data, "The first feature minus the second"): pd.concat(
            leads, ignore_index=True
        ),
    }


def figures(data: xr.Dataset) -> dict[str, Figure]:
    drawn = {"decoding": decodings.decoding_figure(data), "change": _change(data)}
    if "last_accuracy" in data:
        drawn |= {"last_change": _change(_at_last_epoch(data)), "reliance": _reliance(data)}
    return drawn | {"training": decodings.training_figure(data)}


def _change(data: xr.Dataset) -> Figure:
    accuracy = data.accuracy.sel(scaling=data.attrs["scaling"])
    change = accuracy - accuracy.sel(trained_on=UNTRAINED, drop=True)
    panels = {
        f"trained on {pair}": change.sel(trained_on=pair) for pair in data.trained_on.values[1:]
    }
    figure, _ = decodings.accuracy_bars(data, panels, change=True)
    decodings.add_title(figure, data)
    return figure


def _reliance(data: xr.Dataset) -> Figure:
    pairs = data.trained_on.values[1:]
    keys = {}
    colours = decodings.feature_colours(data.feature.values)
    figure, (axes,) = plots.panels(1, len(pairs), (max(2.3, 4.4 / len(pairs)), 2.4), sharey=True)
    both = xr.concat([data.reliance, data.last_reliance], "kept")
    for panel, pair in zip(axes, pairs, strict=True):
        for feature, offset in zip(_features_of(data, pair), (-0.2, 0.2), strict=True):
            shares = plots.intervals(both.sel(trained_on=pair, feature=feature), "split")
            look = {"width": 0.4, "color": colours[feature], "label": plots.literal(feature)}
            keys[feature] = plots.bars(panel, np.arange(2) + offset, shares, **look)
        chance = decodings.chance_line(panel, data.task_chance.sel(trained_on=pair))
        panel.set_xticks([0, 1], ["best epoch", "last epoch"])
        panel.set(title=f"trained on {plots.literal(pair)}", ylim=(0, 1.02))
    axes[0].set_ylabel("share of answers")
    plots.legend(figure, [*keys.values(), chance])
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
