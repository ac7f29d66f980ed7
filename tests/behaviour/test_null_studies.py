"""Tests and intervals through the public call, on studies with everything but the effect."""

import numpy as np
import pandas as pd
import people
from examples import Delta, compare, read
from scipy.special import expit

from featjax import Learner, rules


def test_groups_that_differ_only_in_noise_do_not_differ_in_their_rates():
    rng = np.random.default_rng(0)
    group = np.arange(24) % 2
    tests = []
    covered = []
    verdicts = []
    for seed in range(12):
        rates = expit(rng.normal(-0.5, 0.9, 24))
        table = people.bandit(rates, np.exp(rng.normal(1.1 + 0.8 * group, 0.2)), 80, seed)
        found = compare(read(table), {"mine": Delta()}, (), seed=seed)
        # Other labels that go with the noise, and with nothing else, give further tests.
        for flipped in rng.random((10, 24)) < 0.2:
            tests.append(found.effect("mine", dict(enumerate(group ^ flipped))))
        tests.append(found.effect("mine", dict(enumerate(group + rng.normal(0, 0.5, 24)))))
        typical = found.population("mine").set_index("parameter").loc["rate"]
        covered.append(typical.low < expit(-0.5) < typical.high < typical.low + 0.4)
        verdicts.append(found.curves.verdict.item())
    p = pd.concat(tests).set_index("parameter").p
    assert 0.005 < np.mean(p["rate"] < 0.05) < 0.11
    assert 0.35 < np.mean(p["rate"] < 0.5) < 0.65
    assert np.mean(p["inverse_temperature"] < 0.05) > 0.3
    assert np.mean(p["lapse"] < 0.05) < 0.1
    assert sum(covered) >= 11
    assert "misfits" not in verdicts


def test_learners_that_differ_only_in_their_draws_seldom_differ():
    twins = {f"twin {i}": Learner(rules.backprop(), (8,), seed=i) for i in range(7)}
    p = []
    for seed in range(6):  # A study's pairs share their draws, so it takes several.
        table = people.sorting(people.network, np.full(16, 0.15), 48, seed)
        found = compare(read(table), twins, (), seeds=4, draws=32, seed=seed)
        p += [*found.differences.p.values[np.triu_indices(7, 1)]]
    # The excess of finite draws is allowed for and here cancels, so the test is on the safe side.
    assert np.mean(np.less(p, 0.05)) <= 0.05
    assert 0.1 < np.mean(np.less(p, 0.5)) < 0.6
