"""`rule_recovery`'s learners are what they are said to be, and its inference is `rules.infer`'s."""

import numpy as np
import pytest

import featjax
from featjax import rules
from featjax.studies import rule_recovery
from featjax.studies.common.recorded_learners import LearnerRecorder, Variant


def test_a_stored_learner_is_what_infer_says_of_it(smoke, tree):
    result = smoke("rule_recovery")
    config, stored = result.config, result.data.sel(rule="Hebbian", seed=1, recorded="both")
    times, own = np.arange(1, 21) / 20, config.learners
    recorder = LearnerRecorder(
        tree, times, 0.005, config.noise[0], own.metric, own.init_scale, own.speed
    )
    rng = np.random.default_rng([config.seed, rule_recovery._NAMED, 3, 0, 1])
    error, rdms, _ = recorder.of_point(0, 0.001, Variant(), rng)
    found = rules.infer(tree, times, error, rdms, **config.library)
    assert stored.named_probability.values == pytest.approx(found.probability.values, abs=1e-5)
    assert stored.named_learners.values == pytest.approx(found.learners.values)
    assert stored.named_flagged != found.fits


def test_hidden_rules_are_off_the_grid_and_all_differ(smoke):
    data = smoke("rule_recovery").data
    assert not np.isin(data.true_gamma, data.gamma).any()
    assert len(set(data.true_eta.values)) == data.sizes["trial"]


def test_the_users_own_times_are_the_usual_design(tree):
    config = featjax.get_config("rule_recovery", "smoke")
    config.epochs = (1, 2, 8)
    assert rules.Recovery(tree, rule_recovery._designs(config)).times.tolist() == [0.125, 0.25, 1]
