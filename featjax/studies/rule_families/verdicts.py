"""The questions, which were fixed before any run. Only Song et al.'s have expected answers.

Intervals are over seeds, on which the families are paired, or over splits.
"""

import re

import numpy as np
import pandas as pd
import xarray as xr

from featjax import Claim, claim
from featjax.analysis import uncertainty
from featjax.plots.style import number_text
from featjax.studies.families import BACKPROP, FROZEN
from featjax.studies.rule_families import song

_SONG = "Song et al. (2024), Fig. 3"
# Twice the standard error of the published means of the deepest networks, and a little more.
_ALIGNMENT_MARGIN = 0.1
_SAME_ACCURACY, _SAME_USE, _SAME_GEOMETRY, _LEARNED = 0.02, 0.05, 0.9, 0.5


def claims(data: xr.Dataset) -> list[Claim]:
    names = [name for name in data.family.values.tolist() if name != FROZEN]
    parts = _digits, _tree, _binary
    found = [each for part in parts for name in names for each in part(data, name)]
    return [
        *_song(data),
        *found,
        *(x for name in data.vision_family.values for x in _vision(data, name)),
    ]


def _id(family: str, question: str) -> str:
    return f"{re.sub(r'[ -]', '_', family.lower())}_{question}"


def _subject(family: str) -> str:
    return family[0].upper() + family[1:]


def _song(data: xr.Dataset) -> list[Claim]:
    found = []
    for rule, published in song.PUBLISHED_OUTPUT.items():
        found.append(
            claim(
                _id(rule, "interference"),
                _SONG,
                f"One update by {rule} moves the outputs from (1, 1) to {published}",
                "the largest difference from those",
                np.abs(data.song_output.sel(song_rule=rule) - published).max(),
                below=1e-4,
                estimate=uncertainty.exactly,
            )
        )
    ours, theirs = xr.align(data.song_alignment, song.PUBLISHED_ALIGNMENT)
    found += [
        claim(
            _id(rule, f"alignment_at_depth_{depth}"),
            _SONG,
            f"With {depth} layers, {rule}'s target alignment is {theirs.loc[rule, depth].item()}",
            "the difference from that",
            (ours - theirs).loc[rule, depth],
            within=_ALIGNMENT_MARGIN,
        )
        for rule in song.RULES
        for depth in ours.song_depth.values.tolist()
    ]
    lead = data.song_alignment.loc["predictive coding"] - data.song_alignment.loc[BACKPROP]
    text = "Predictive coding has the higher target alignment"
    measure = "its lead over backprop, averaged over depths,"
    return [
        *found,
        claim(
            "predictive_coding_aligns_better",
            _SONG,
            text,
            measure,
            lead.mean("song_depth"),
            above=0,
        ),
    ]


def _digits(data: xr.Dataset, family: str) -> list[Claim]:
    final, name = data.digits_accuracy.isel(digits_step=-1), _subject(family)
    beats = claim(
        _id(family, "beats_the_frozen_layer"),
        "Digits",
        f"{name} gains from training its hidden layer",
        "its test accuracy, less the frozen layer's,",
        final.loc[family] - final.loc[FROZEN],
        above=0,
    )
    matches = claim(
        _id(family, "matches_backprop"),
        "Digits",
        f"{name} classifies about as well as backprop",
        "its shortfall in test accuracy",
        final.loc[BACKPROP] - final.loc[family],
        below=_SAME_ACCURACY,
    )
    return [beats] if family == BACKPROP else [beats, matches]


def hallmarks_shown(data: xr.Dataset) -> xr.DataArray:
    """By the bounds of `rule_space`, with flat stages for plateaus, since some curves are noisy."""
    tau = data.tree_time_constant
    shown = (
        (data.tree_lag > tau).astype(float)
        + (data.tree_stages > 0.5)
        + (data.tree_illusion > tau / 2)
    )
    return shown.where(data.tree_final_error < data.tree_error.isel(tree_step=0) / 2)


def _tree(data: xr.Dataset, family: str) -> list[Claim]:
    text = f"{_subject(family)} shows the lag, the stages and the illusion on the tree"
    measure = "the number that it shows, in the seeds that halve the error,"
    shown = hallmarks_shown(data).sel(family=family)
    return [claim(_id(family, "shows_the_hallmarks"), "Tree", text, measure, shown, above=2.5)]


def _binary(data: xr.Dataset, family: str) -> list[Claim]:
    if family == BACKPROP:
        return []
    own, name = data.sel(family=family), f"At the same training accuracy, {family}"
    texts = {
        "reliance": "relies on the easy feature as backprop does",
        "decodability": "leaves the easy feature as decodable as backprop does",
    }
    found = [
        claim(
            _id(family, f"has_backprops_{key}"),
            "Binary Features",
            f"{name} {text}",
            f"the difference in {key}",
            own[f"binary_{key}"] - own[f"binary_reference_{key}"],
            within=_SAME_USE,
        )
        for key, text in texts.items()
    ]
    text, measure = f"{name} finds backprop's geometry", "the RSA between the two"
    id = _id(family, "has_backprops_geometry")
    return [
        *found,
        claim(id, "Binary Features", text, measure, own.binary_similarity, above=_SAME_GEOMETRY),
    ]


def change_if_learned(data: xr.Dataset) -> xr.DataArray:
    """A network that collapses loses every feature, which is not suppression."""
    return (data.vision_decodability - data.vision_untrained).where(data.vision_accuracy > _LEARNED)


def _vision(data: xr.Dataset, family: str) -> list[Claim]:
    own, target = data.sel(vision_family=family), data.attrs["vision_target"]
    text, measure = (
        f"{_subject(family)} learns {target}, as the next claims assume",
        "its validation accuracy",
    )
    learns = claim(
        _id(family, f"learns_{target}"),
        "Trifeature",
        text,
        measure,
        own.vision_accuracy,
        above=_LEARNED,
    )
    return [learns] + [
        claim(
            _id(family, f"suppresses_{feature}"),
            "Trifeature",
            f"Learning {target} by {family} suppresses {feature}",
            "its decodability, less the untrained network's, in the splits that it learns,",
            change_if_learned(own).sel(vision_feature=feature),
            below=0,
        )
        for feature in data.vision_feature.values
        if feature != target
    ]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    def table(columns: dict[str, xr.DataArray], dim: str = "family") -> pd.DataFrame:
        means = {key: x.mean([d for d in x.dims if d != dim]).values for key, x in columns.items()}
        texts = {
            key: ["missing" if np.isnan(x) else number_text(x) for x in own]
            for key, own in means.items()
        }
        return pd.DataFrame({"family": data[dim].values, **texts})

    def own(part: str, *names: str) -> dict[str, xr.DataArray]:
        return {name.replace("_", " "): data[f"{part}_{name}"] for name in (*names, "unsettled")}

    digits = own("digits", "rate", "accuracy", "update_angle", "target_alignment")
    digits["accuracy"] = data.digits_accuracy.isel(digits_step=-1)
    binary = "rate", "final_accuracy", "accuracy", "reference_accuracy", "reliance", "decodability"
    return {
        "Digits": table(digits),
        "Tree": table(own("tree", "rate", "final_error", "lag", "stages", "illusion")),
        "Binary Features": table(own("binary", *binary, "similarity", "untrained_similarity")),
        "Trifeature": table(own("vision", "train_accuracy", "accuracy"), "vision_family"),
    }
