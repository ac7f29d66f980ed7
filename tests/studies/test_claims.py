"""Every claim is fed data on which it must hold, and data on which it must fail."""

import numpy as np
import pytest
import scipy.stats
import xarray as xr
from xarray import where

from featjax.analysis import uncertainty
from featjax.experiment import definition
from featjax.experiment.claims import claim, table
from featjax.studies.rule_families import PUBLISHED_ALIGNMENT, PUBLISHED_OUTPUT


@pytest.mark.parametrize(
    ("samples", "bound", "verdict"),
    [
        ([2, 3, 4], {"above": 0.5}, "holds"),
        ([2, 3, 4], {"below": 0.5}, "fails"),
        ([2, 3, 4], {"above": 0.55}, "inconclusive"),
        ([2, 3, 4, *[np.nan] * 3], {"above": 0}, "holds"),
        ([2, 3, 4, *[np.nan] * 17], {"above": 0}, "inconclusive"),
        ([2, 3, 4], {"above": 3}, "inconclusive"),
        ([0, 0, 0], {"below": 0}, "fails"),
        ([1.0, 1.0, 1.0], {"above": 0.99}, "inconclusive"),
        ([1.0, 0.9999, 1.0], {"above": 0.99}, "inconclusive"),
        ([100.0, 100.0, 100.0], {"above": 90}, "inconclusive"),
        ([1.0] * 6, {"above": 0.5}, "holds"),
        ([1.0], {"above": 0.99, "estimate": uncertainty.exactly}, "holds"),
        ([2, 3, np.nan], {"above": 1}, "inconclusive"),
        ([-0.15, 0, 0.09], {"within": 0.1}, "inconclusive"),
        ([-0.02, 0, 0.03], {"within": 0.1}, "holds"),
        ([-0.25, -0.27, -0.3], {"within": 0.1}, "fails"),
        ([], {"above": 1}, "inconclusive"),
    ],
)
def test_verdicts(samples, bound, verdict):
    assert claim("id", "source", "statement", "measure", samples, **bound).verdict == verdict


def test_a_claim_shows_its_units_and_flattens_nothing():
    values = np.random.default_rng(0).normal(size=(5, 40))
    values[0] = np.nan
    named = xr.DataArray(values.T, dims=("step", "seed"))
    for samples in values, named, named[:, 1], named.stack(z=[...]), named.to_series():
        with pytest.raises(ValueError, match="one value for each independent unit"):
            claim("id", "source", "statement", "measure", samples, above=0)
    found = claim("id", "source", "statement", "measure", named, above=0, over="seed")
    expected = scipy.stats.ttest_1samp(values[1:].mean(axis=1), 0).confidence_interval()
    np.testing.assert_allclose(found.interval, expected)
    assert "n = 4 seeds (1 more missing)" in table([found])


def hallmarks(shown, prefix=""):
    sizes = {"lag": 900, "plateaus": 3, "stages": 3, "illusion": 500}
    return {prefix + name: size * shown for name, size in sizes.items()}


def rule_space(d, true):
    corner = (d.gamma <= -0.75) & (d.eta >= 0.1)
    sooner = where(d.rule == "contrastive Hebbian", -1, where(d.rule == "gradient descent", 0, 1))
    return {
        "final_error": where(corner == true, 9, 0),
        "diverged": true,
        **hallmarks((d.eta < 0.1) == true),
        "named_learning_time": 5000 + (100 if true else -100) * sooner,
        "update_balance": -1 if true else 1,
        "behaviour_correlation": -1 if true else 1,
    }


def large_weights(d, true):
    return {
        **rule_space(d, true),
        **hallmarks(true),
        **dict.fromkeys(("plateaus", "stages"), 0 if true else 3),
        **hallmarks(not true, "named_"),
    }


def rule_dynamics(d, true):
    bump = np.sin(np.pi * d.epoch / d.epoch[-1]) * where(
        d.illusion_rule == "gradient descent", 1, 0.5
    )
    # Only quasi-predictive coding has its first three levels together.
    together = (d.rule == "quasi-predictive coding") == true
    onset = 1000 + where(together, 0, 500) * d.level.clip(max=3) + 500 * true * (d.level == 4)
    return {
        "decoupling_coupling": 0 if true else 0.5,
        "decoupling_drift": 0 if true else 0.5,
        "onset": onset * where(d.condition == "orthonormal", 1 if true else 2, 1),
        "theory_onset": onset.sel(rule="gradient descent", drop=True) if true else np.nan,
        **hallmarks((d.rule == "strong anti-Hebbian") == true),
        "plateaus": 0 if true else 1,
        "illusion_activation": bump if true else 1 - bump / 2,
        "update_norm_by_eta": d.term == ("hebbian" if true else "contrastive"),
        "autoencoder_residual": 0 if true else 0.5,
    }


def rule_geometry(d, true):
    sign = where(d.gamma == 0, 1, -1)
    return {"behaviour_correlation": sign if true else -sign, "final_error": 0 if true else 9}


def rule_depth(d, true):
    # The slower network never converges.
    time = where((d.network == "deep") == true, np.nan, 100)
    pattern = xr.DataArray(np.add.outer(range(8), range(8)), dims=("item", "other_item"))
    # Only the first of the deep network's two hidden layers differs.
    differs = (d.network == "deep") & (d.layer == d.layer[0]) & (not true)
    return {"learning_time": time, "similarity": pattern * where(differs, -1, 1), **hallmarks(true)}


def binary_bias(d, true):
    first, later = d.feature == "first", d.condition == "simpler, but later"
    if true:
        lead = where(d.condition == "no difference", 0, where(later, 0.1, 0.3))
    else:
        lead = where(later, -0.1, -0.3) + (d.family != "backprop") + (d.start == "lazy")
    moved = where((d.start == "rich") == true, 0.3, 0.1)
    return {"share": first * lead, "untrained_share": 0, "accuracy": 1, "kernel_distance": moved}


def binary_tradeoff(d, true):
    sign, rising = 1 if true else -1, d.easy - 0.75
    easy = where(d.feature == "easy", 1, -1)
    early = where(d.step == d.step[1], 1, 0)
    unused_hard = (d.target == "hard") & (d.easy == 1)
    return {
        "reliance": sign * easy * rising,
        "dynamics_reliance": where(easy > 0, early, 0) if true else easy < 0,
        "dynamics_decodability": sign * (d.target == "easy"),
        "decodability": where(unused_hard == true, 0.5, 0.9),
        "hard_decodability": -sign * rising + (not true) * (d.form == "nonlinear"),
    }


def binary_similarity(d, true):
    sign = 1 if true else -1
    alike = 2 * (d.condition == d.other_condition) + (d.other_condition == "predictive")
    return {
        "similarity": sign * alike,
        "variance_explained": sign * (d.feature == "easy"),
        "xor_similarity": -sign,
    }


def vision_suppression(d, true):
    rank = where(d.feature == "color", 2, d.feature == "shape")
    change = where(d.trained_on == "untrained", 0, where(d.trained_on == d.feature, 1, -1))
    height = where(d.layer == "pool3", 1, where(d.layer == "fc6", 0.5, 0))
    effects = 0.1 * (rank + change + height)
    return {"accuracy": 0.7 + effects if true else 0.7 - effects, "held_out_accuracy": true}


def vision_redundancy(d, true):
    rank = where(d.feature == "color", 2, d.feature == "shape")
    before = d.trained_on == "untrained"
    after = 0.2 * rank if true else 0.8 - 0.02 * rank
    found = {"accuracy": where(before, 0.6 + 0.05 * rank, after), "reliance": after}
    return found | {f"last_{name}": x for name, x in found.items()} | {"val_accuracy": true}


def vision_correlation(d, true):
    is_target, high = d.feature == d.target, d.match == 0.9
    holding, failing = where(high, 0.6, 0.3), where(high, 0.4, 0.6 + d.match / 2)
    accuracy = where(is_target, 0.9, holding) if true else where(is_target, 0.1, failing)
    return {
        "accuracy": accuracy,
        "untrained_accuracy": 0.5,
        "reliance": holding if true else failing,
    }


def vision_similarity(d, true):
    sign, same = 1 if true else -1, d.task == d.other_task
    alike = where(same, where(d.task == "texture", 0.4, 0.6), 0.2 * (d.task == "untrained"))
    return {
        "similarity": sign * alike,
        "correlated_similarity": sign * (d.target == d.other_target),
    }


def rule_features(d, true):
    easy = (d.feature == "easy") * (0.1 if true else -0.1)
    return {
        **{f"reference_{x}": 0.5 for x in ("reliance", "variance_explained", "switch")},
        **dict.fromkeys(("reliance", "variance_explained"), 0.5 + easy),
        "reference_train_accuracy": 1,
        "train_accuracy": 1 if true else 0.9,
        "switch": 0.4 if true else 0.6,
        "similarity": 0.5 if true else 1,
    }


def rule_families(d, true):
    frozen, usual = d.family == "frozen layer", d.family == "backprop"
    published = PUBLISHED_ALIGNMENT.sel(song_depth=d.song_depth)
    outputs = xr.DataArray(list(PUBLISHED_OUTPUT.values()), dims=("song_rule", "song_unit"))
    return {
        "song_output": outputs if true else 1,
        "song_alignment": published if true else 1 - published,
        "digits_accuracy": where(frozen, 0.9, 0.95 if true else 0.5 + 0.3 * usual),
        **{f"tree_{name}": 1000 * true for name in ("lag", "stages", "illusion")},
        "tree_final_error": 0,
        **{f"binary_reference_{name}": 0.5 for name in ("reliance", "decodability")},
        **{f"binary_{name}": 0.5 if true else 0.7 for name in ("reliance", "decodability")},
        "binary_similarity": true,
        # Most splits must learn for suppression to be judged, while the mean does not.
        "vision_accuracy": 1 if true else 0.51 * (d.vision_split < 50),
        "vision_untrained": 0.5,
        "vision_decodability": 0.2 if true else 0.8,
        "vision_matched_accuracy": 1,
        "vision_reference_decodability": 0.5,
        "vision_matched_decodability": 0.52 if true else 0.4,
    }


def rule_humans(d, true):
    lead, spread = 0.1 if true else -0.1, 0.01 * d.rater * (d.model == "best rule")
    return {
        "held_out": 0.5 + lead * (d.model == "best rule") + spread,
        "held_out_ceiling": 0.5,
        "tied": ((d.gamma == 0) & (d.eta == 0)) == true,
        "score": ((d.gamma == 0) & (d.eta == 0)) == true,
    }


def rule_recovery(d, true):
    narrow = (d.recorded == "RDMs") == true
    return {
        "level": where(d.trial < (180 if true else 160), 0.5, 0.95),
        "region": where(narrow, 0.02, 0.4),
        "flagged": not true,
        "control_flagged": true,
        "variants_learned": True,
        "variants_plausible": true,
        "variants_flagged": (d.seed < 3) & (not true),
        "families_learners": ((d.learner == "random feedback") == (d.family != "backprop")) == true,
    }


CASES = {
    "rule_recovery": ("rule_recovery", rule_recovery, {}),
    "rule_families": ("rule_families", rule_families, {}),
    "rule_humans": ("rule_humans", rule_humans, {}),
    "vision_redundancy": ("vision_redundancy", vision_redundancy, {}),
    "vision_correlation": ("vision_correlation", vision_correlation, {}),
    "vision_similarity": ("vision_similarity", vision_similarity, {}),
    "rule_features": ("rule_features", rule_features, {}),
    "binary_tradeoff": ("binary_tradeoff", binary_tradeoff, {}),
    "binary_bias": ("binary_bias", binary_bias, {}),
    "binary_similarity": ("binary_similarity", binary_similarity, {}),
    "vision_suppression": ("vision_suppression", vision_suppression, {"image_size": 224}),
    "rule_space": ("rule_space", rule_space, {}),
    "large_weights": ("rule_space", large_weights, {"init_scale": 0.1}),
    "rule_dynamics": ("rule_dynamics", rule_dynamics, {}),
    "rule_geometry": ("rule_geometry", rule_geometry, {}),
    "rule_depth": ("rule_depth", rule_depth, {}),
}


def test_every_experiment_has_a_case():
    assert set(definition.config_files()) <= set(CASES)


@pytest.mark.parametrize("true", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_claims_follow_the_data(smoke, case, true, monkeypatch):
    # The invented seeds are all alike, and stand for very many.
    monkeypatch.setattr(
        uncertainty,
        "_limits_if_saturated",
        lambda x: (x.min(), x.max()) if np.ptp(x) <= 1e-6 * np.abs(x).max() else None,
    )
    experiment, invent, attrs = CASES[case]
    data = smoke(experiment).data.assign_attrs(attrs)
    if experiment in ("rule_space", "rule_geometry"):
        # Enough cells for every region.
        data = data.reindex(gamma=[-1.5, -1, 0, 0.1, 0.5, 1, 1.5], method="nearest")
        data = data.reindex(eta=[-0.8, -0.1, -0.001, 0, 0.001, 0.1, 0.8], method="nearest")
    if experiment in ("rule_geometry", "rule_depth"):
        data = data.reindex(seed=range(8), method="nearest")  # Enough for a share.
    if experiment == "binary_bias":
        data = data.reindex(seed=range(10), method="nearest")
    if experiment == "rule_families":
        data = data.reindex(
            digits_seed=range(3), tree_seed=range(3), vision_split=range(90), method="nearest"
        )
    if experiment == "rule_recovery":
        data = data.reindex(trial=range(200), seed=range(-5, 20), method="nearest")
        data = data.isel(family=[0, 0]).assign_coords(family=["backprop", "random feedback"])
    for name, value in invent(data, true).items():
        data[name] = (xr.zeros_like(data[name]) + value).astype(data[name].dtype)
    verdicts = {claim.id: claim.verdict for claim in definition.find(experiment).claims(data)}
    assert len(verdicts) >= len(smoke(experiment).claims) > 0
    assert verdicts == dict.fromkeys(verdicts, "holds" if true else "fails")


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [(0.99, 0.975, "inconclusive"), (0.99, 0.7, "fails"), (0.6, 0.585, "fails")],
)
def test_a_feature_at_its_ceiling_cannot_be_seen_to_rise(smoke, before, after, verdict):
    data = smoke("vision_correlation").data
    data = data.assign(
        untrained_accuracy=xr.full_like(data.untrained_accuracy, before),
        accuracy=xr.full_like(data.accuracy, after),
    )
    claims = definition.find("vision_correlation").claims(data)
    assert {x.verdict for x in claims if x.id.endswith("enhanced_when_high")} == {verdict}
