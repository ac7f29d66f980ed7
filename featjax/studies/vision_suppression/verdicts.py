"""The statements of section 3. Every interval is over splits.

Comparisons use the paper's figure, the best validation accuracy. That maximum is above chance
even for noise, so comparisons with chance use the held-out accuracy.
"""

import itertools

import xarray as xr

from featjax.report.claims import Claim, claim
from featjax.studies.vision.criteria import CEILING, ORDER, figure
from featjax.studies.vision.setup import UNTRAINED


def claims(data: xr.Dataset) -> list[Claim]:
    source = (
        figure(data, "3", "A.1") if data.attrs["dataset"] == "navon" else figure(data, "2", "A.2")
    )
    return [*_untrained(data, source), *_trained(data.sel(scaling=data.attrs["scaling"]), source)]


def _untrained(data: xr.Dataset, source: str) -> list[Claim]:
    both = data.sel(trained_on=UNTRAINED)
    own, layer = both.sel(scaling=data.attrs["scaling"]), data.attrs["headline_layer"]
    accuracy, features = own.accuracy.sel(layer=layer), data.feature.values.tolist()
    found = [
        claim(
            f"untrained_{feature}_above_chance",
            source,
            f"The untrained network already represents {feature}",
            "its held-out accuracy in the worst layer",
            own.held_out_accuracy.sel(feature=feature).min("layer"),
            above=1 / data.attrs["classes"],
        )
        for feature in features
    ]
    found += [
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
    found += [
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
        found += [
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
    return found


def _trained(data: xr.Dataset, source: str) -> list[Claim]:
    layer = data.attrs["headline_layer"]
    data = data.sel(layer=layer)
    before, found = data.accuracy.sel(trained_on=UNTRAINED), []
    for target in data.trained_on.values[1:]:
        after = data.sel(trained_on=target)
        others = [feature for feature in data.feature.values if feature != target]
        found.append(
            claim(
                f"{target}_is_enhanced",
                source,
                f"Training on {target} enhances it, unless it is already at the ceiling",
                f"its accuracy at {layer}, less the lower of the untrained one and {CEILING},",
                (after.accuracy - before.clip(max=CEILING)).sel(feature=target),
                above=0,
            )
        )
        found += [
            claim(
                f"{target}_suppresses_{other}",
                source,
                f"Training on {target} suppresses {other}",
                f"its accuracy at {layer}, less the untrained one,",
                (after.accuracy - before).sel(feature=other),
                below=0,
            )
            for other in others
        ]
        found.append(
            claim(
                f"{target}_suppresses_only_partly",
                source,
                f"After training on {target}, the other features stay above chance",
                f"the lowest of their held-out accuracies at {layer}",
                after.held_out_accuracy.sel(feature=others).min("feature"),
                above=1 / data.attrs["classes"],
            )
        )
    return found
