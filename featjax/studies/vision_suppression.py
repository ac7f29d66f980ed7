"""Every feature decoded from every layer, before and after training on each feature.

The statements of section 3. Every interval is over splits.

Comparisons use the paper's figure, the best validation accuracy. That maximum is above chance
even for noise, so comparisons with chance use the held-out accuracy.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from featjax import Claim, Experiment, Plan, claim, plots, require
from featjax.datasets import Images
from featjax.studies.common import decodings, prefixed, time_course
from featjax.studies.common.decodings import CEILING, ORDER, RELIANCE, paper_figure
from featjax.studies.common.vision import VisionTraining
from featjax.studies.common.vision_data import UNTRAINED, Condition, VisionData

_EXAMPLES = 6
_MOST_VALUES = 26
# "Highly decodable", as "about 80% decodable" is read in the binary experiments.
_HIGH = 0.75
CAPTIONS = {
    "decoding": (
        "Each feature decoded from each layer (Figs. 2, 3, A.1 and A.2): the best validation "
        "accuracy, as means over splits with 95% intervals. Ticks mark the network before training."
    ),
    "scaling": (
        "The network before training, decoded from raw activations and from centred, scaled ones. "
        "What scaling restores was lost only to the activations' small size."
    ),
    "over_training": time_course.CAPTION,
    "training": decodings.TRAINING_CAPTION,
    "examples": "Training images (Fig. 1).",
    "features": "The values of every feature, up to 26 of each (Fig. B.1).",
}


def plan(config: ConfigDict) -> Plan:
    training = VisionTraining.of(config)
    features = training.data.features
    targets = features if config["targets"] is None else config["targets"]
    targets = [require.choice("target", target, features) for target in targets]
    require.distinct("targets", targets)
    # Trained networks go first, so that the early estimate of time is of the longer cells.
    axes = {"trained_on": [*targets, UNTRAINED], "split": decodings.splits_from(config)}

    designs: dict[str, decodings.SweepDesign] = {"models": (axes, Condition)}
    if training.snapshots and targets:
        designs["snapshots"] = (
            {"snapshot": training.snapshots, **axes, "trained_on": targets},
            lambda snapshot, target, split: Condition(target, split, snapshot=snapshot),
        )

    def combine(done: Mapping[str, xr.Dataset]) -> xr.Dataset:
        data = done["models"]
        if "snapshots" in done:
            measures = done["snapshots"][["accuracy", "held_out_accuracy", *RELIANCE]]
            data = data.merge(prefixed(measures, "snapshot"), join="outer", compat="equals")
        return data.sel(trained_on=[UNTRAINED, *targets]).assign(_pictures(training.data))

    picture_bytes = 3 * training.data.dataset.size**2 * (_EXAMPLES + _MOST_VALUES * len(features))
    decoders = decodings.Decoders.of(training, config["decoder"])
    return decodings.plan(decoders, designs, combine, picture_bytes)


def _pictures(data: VisionData) -> dict[str, object]:
    """Random examples, and a row for each feature in which the others change as little as they can.

    The rows of features with fewer values end in blank images, whose names are empty.
    """
    dataset = data.dataset
    train = data.split(Condition(data.features[0], 0)).train
    chosen = np.random.default_rng(dataset.seed).choice(len(train), _EXAMPLES, replace=False)
    existing = dataset.images(1).items
    # A solid blue square, and an H of S.
    usual = (
        {"trifeature": (1, 0, 2, 0), "navon": (7, 18, 0)}[data.name]
        if data.is_papers
        else existing[0]
    )
    nearest_first = existing[np.argsort(np.sum(existing != usual, axis=1), kind="stable")]
    width = min(max(map(len, dataset.features.values())), _MOST_VALUES)
    images = np.zeros((len(data.features), width, *train.shape[1:]), np.uint8)
    names = np.full(images.shape[:2], "", object)
    for column, values in enumerate(dataset.features.values()):
        numbers, rows = (x[:width] for x in np.unique(nearest_first[:, column], return_index=True))
        images[column, : len(rows)] = Images(dataset, nearest_first[rows])[:]
        names[column, : len(rows)] = np.take(values, numbers)
    pixels = "y", "x", "channel"
    return {
        "examples": (("example", *pixels), train[chosen]),
        "example_labels": (
            ("feature", "example"),
            [labels[chosen] for labels in train.labels.values()],
        ),
        "value_images": (("feature", "value", *pixels), images),
        "value_names": (("feature", "value"), names.astype(str)),
    }


def claims(data: xr.Dataset) -> list[Claim]:
    if not data.attrs["papers_task"]:
        return []
    source = (
        paper_figure(data, "3", "A.1")
        if data.attrs["dataset"] == "navon"
        else paper_figure(data, "2", "A.2")
    )
    in_scaling = data.sel(scaling=data.attrs["scaling"])
    trained = [*_trained_claims(in_scaling, source), *_layer_claims(in_scaling)]
    if decodings.before(data) != UNTRAINED:
        return decodings.worded_for(data, trained)
    return [*_untrained_claims(data, source), *trained]


def _untrained_claims(data: xr.Dataset, source: str) -> list[Claim]:
    both = data.sel(trained_on=UNTRAINED)
    in_scaling = both.sel(scaling=data.attrs["scaling"])
    layer = data.attrs["headline_layer"]
    accuracy = in_scaling.accuracy.sel(layer=layer)
    features = data.feature.values.tolist()
    judged = [
        claim(
            f"untrained_{feature}_above_chance",
            source,
            f"The untrained network already represents {feature}",
            "its held-out accuracy in the worst layer",
            in_scaling.held_out_accuracy.sel(feature=feature).min("layer"),
            above=1 / data.attrs["classes"],
        )
        for feature in features
    ]
    judged += [
        claim(
            f"untrained_{first}_beats_{second}",
            source,
            f"Before training, {first} is more decodable than {second}",
            f"the difference at {layer}",
            accuracy.sel(feature=first) - accuracy.sel(feature=second),
            above=0,
        )
        for first, second in itertools.pairwise(ORDER if "color" in features else ())
    ]
    first, last = data.layer.values[[0, -1]]
    fall = (both.accuracy.sel(layer=first) - both.accuracy.sel(layer=last)).mean("feature")
    judged += [
        claim(
            f"untrained_falls_through_layers_{scaling}",
            source,
            f"Before training, decodability from {scaling} activations falls through the layers",
            f"the fall from {first} to {last}, averaged over features,",
            fall.sel(scaling=scaling),
            above=0,
        )
        for scaling in data.scaling.values
        if first != last and fall.sel(scaling=scaling).notnull().any()
    ]
    if (data.attrs["architecture"], data.attrs["image_size"], layer) == ("alexnet", 224, "pool3"):
        levels = {"color": CEILING} if "color" in features else dict.fromkeys(features, 0.6)
        judged += [
            claim(
                f"untrained_{feature}_reaches_the_papers_level",
                "Section 3.1",
                f"Before training, {feature} is as decodable as the paper reports",
                "its accuracy at pool3",
                accuracy.sel(feature=feature),
                above=level,
            )
            for feature, level in levels.items()
        ]
    return judged


def _trained_claims(data: xr.Dataset, source: str) -> list[Claim]:
    layer = data.attrs["headline_layer"]
    data = data.sel(layer=layer)
    before = data.accuracy.sel(trained_on=UNTRAINED)
    judged = []
    for target in data.trained_on.values[1:]:
        after = data.sel(trained_on=target)
        others = [feature for feature in data.feature.values if feature != target]
        judged.append(
            claim(
                f"{target}_is_enhanced",
                source,
                f"Training on {target} enhances it, unless it is already at the ceiling",
                f"its accuracy at {layer}, minus the lower of the untrained one and {CEILING},",
                (after.accuracy - before.clip(max=CEILING)).sel(feature=target),
                above=0,
            )
        )
        judged += [
            claim(
                f"{target}_suppresses_{other}",
                source,
                f"Training on {target} suppresses {other}",
                f"its accuracy at {layer}, minus the untrained one,",
                (after.accuracy - before).sel(feature=other),
                below=0,
            )
            for other in others
        ]
        judged.append(
            claim(
                f"{target}_suppresses_only_partly",
                source,
                f"After training on {target}, the other features stay above chance",
                f"the lowest of their held-out accuracies at {layer}",
                after.held_out_accuracy.sel(feature=others).min("feature"),
                above=1 / data.attrs["classes"],
            )
        )
    return judged


def _layer_claims(data: xr.Dataset) -> list[Claim]:
    judged = []
    for target in data.trained_on.values[1:]:
        after = data.accuracy.sel(trained_on=target)
        judged.append(
            claim(
                f"{target}_is_decodable_everywhere",
                "Section 3.2",
                f"After training on {target}, it is highly decodable from every layer",
                "its accuracy in the worst layer",
                after.sel(feature=target).min("layer"),
                above=_HIGH,
            )
        )
        # The paper says this of AlexNet alone.
        if data.attrs["architecture"] == "alexnet" and data.sizes["layer"] > 1:
            falls = -after.drop_sel(feature=target).mean("feature").diff("layer")
            judged.append(
                claim(
                    f"{target}_leaves_others_falling_by_layer",
                    "Section 3.2",
                    f"After training on {target}, the other features fall layer by layer",
                    "the least fall of their mean accuracy from one layer to the next",
                    falls.min("layer"),
                    above=0,
                )
            )
    return judged


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    shown = {} if data.attrs["papers_task"] else _effects(data)
    if "snapshot" in data.dims:
        shown |= time_course.tables(data)
    return shown | decodings.tables(data)


def _effects(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    """What the claims measure, where the paper claims nothing."""
    at_layer = data.sel(scaling=data.attrs["scaling"], layer=data.attrs["headline_layer"])
    accuracy = at_layer.accuracy.transpose("trained_on", "feature", "split")
    change = accuracy - accuracy.sel(trained_on=UNTRAINED, drop=True)
    rows = decodings.effects_table(
        {
            "accuracy": accuracy,
            "change by training": change.where(data.trained_on != UNTRAINED),
            "held-out accuracy above chance": at_layer.held_out_accuracy - at_layer.chance,
            "own validation accuracy": at_layer.val_accuracy.max("epoch"),
        },
        shares=["accuracy", "own validation accuracy"],
    )
    rows.loc[rows["trained on"] == UNTRAINED, ["change by training", "own validation accuracy"]] = (
        ""
    )
    return {decodings.effects_heading(data, "Decoding"): rows}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    drawn = {"decoding": decodings.decoding_figure(data)}
    untrained = data.accuracy.sel(trained_on=UNTRAINED)
    if untrained.notnull().any(["split", "layer", "feature"]).all():
        start = decodings.before(data)
        panels = {f"{start}, {name}": untrained.sel(scaling=name) for name in data.scaling.values}
        drawn["scaling"] = decodings.accuracy_bars(data, panels)[0]
    if "snapshot" in data.dims:
        drawn["over_training"] = time_course.figure(data)
    if data.sizes["trained_on"] > 1:
        drawn["training"] = decodings.training_figure(data)
    return drawn | {"examples": _examples(data), "features": _features(data)}


def _strip(ax: Axes, images: np.ndarray, names: Sequence[str]) -> None:
    """Images side by side in one panel, which lays out much faster than a panel for each."""
    framed = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=200)
    ax.imshow(np.hstack(list(framed)))
    ax.set_xticks((np.arange(len(images)) + 0.5) * framed.shape[2], names, fontsize=8)
    ax.set_yticks([])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def _short(name: str) -> str:
    return plots.literal(name, 14)


def _examples(data: xr.Dataset) -> Figure:
    figure, ((axes,),) = plots.panels(1, 1, (8.0, 1.0 + 0.135 * data.sizes["feature"]))
    _strip(
        axes,
        data.examples.values,
        ["\n".join(map(_short, labels)) for labels in data.example_labels.values.T],
    )
    return figure


def _features(data: xr.Dataset) -> Figure:
    rows = []
    for feature in data.feature.values:
        named = np.flatnonzero(data.value_names.sel(feature=feature) != "")
        parts = np.array_split(named, -(-len(named) // 13))
        rows += [(feature, data.sel(feature=feature).isel(value=part)) for part in parts]
    longest = max(row.sizes["value"] for _, row in rows)
    figure, axes = plots.panels(len(rows), 1, (1.05 * longest, 1.2))
    for panel, (feature, row) in zip(axes[:, 0], rows, strict=True):
        _strip(panel, row.value_images.values, list(map(_short, row.value_names.values)))
        panel.set_ylabel(_short(feature))
        panel.set_anchor("W")
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
