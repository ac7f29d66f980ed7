"""A user's rule among an experiment's families."""

from pathlib import Path

import numpy as np
import pytest
from helpers import planned, repeats

import featjax

RULES = """
import jax
from featjax import models, rules


class Mine(rules.Rule):
    size: float = 1.0

    def update(self, layers, state, batch):
        def loss(layers):
            return self.size * batch.loss(models.feedforward(layers, batch.x)[-1])

        return jax.grad(loss)(layers), state


class Dense(Mine):
    def update(self, layers, state, batch):
        layers[0].params["kernel"].T @ batch.x.T
        return super().update(layers, state, batch)


class Growing(Mine):
    def update(self, layers, state, batch):
        return super().update(layers, state, batch)[0], (*state, 1)


class Shallow(Mine):
    def update(self, layers, state, batch):
        return layers[:1], state


def needy(size):
    return Mine(size)


half, swept, Backprop, number = Mine(0.5), Mine([1, 2]), Mine(), 3
"""
EXPERIMENTS = "rule_families", "rule_features", "rule_humans", "rule_recovery", "binary_bias"


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my.py").write_text(RULES)
    return Path("my.py")


@pytest.mark.parametrize(
    ("experiment", "job", "name"),
    [
        ("rule_families", "tree", "error"),
        ("rule_features", "families", "reliance"),
        ("rule_humans", "families", "score"),
        ("rule_recovery", "families", "probability"),
        ("binary_bias", "networks", "share"),
    ],
)
@pytest.mark.filterwarnings("ignore:There is no ratings")
def test_a_rule_that_is_backprop_gets_backprops_results(experiment, job, name):
    plan, found = (
        planned(experiment, families=("backprop", "my.py:Mine"), **{repeats(experiment): 1}),
        [],
    )

    def sweep(jobs):
        found.append(jobs[job].run()[name])
        raise LookupError

    # Only `rule_recovery` has something to do before its jobs.
    with pytest.raises(LookupError):
        plan.results(sweep) if experiment == "rule_recovery" else sweep(plan.jobs)
    ours, theirs = (found[0].sel(family=x) for x in ("Mine", "backprop"))
    assert ours.notnull().any()
    np.testing.assert_allclose(ours, theirs, 2e-3, 2e-3)


def test_rule_features_asks_its_questions_of_any_family():
    config = featjax.get_config("rule_features", "smoke")
    config.families, config.easy = ("backprop", "frozen layer", "my.py:half"), (0.8,)
    result = featjax.run("rule_features", config, "run", progress=False)
    data, ids = result.data.sel(comparison="equal steps"), {x.id for x in result.claims}
    descent = data.sel(gamma=0, eta=0)
    np.testing.assert_allclose(data.family_reliance.sel(family="backprop"), descent.reliance)
    np.testing.assert_allclose(
        data.family_variance_explained.sel(family="frozen layer"),
        data.untrained_variance_explained,
        1e-5,
    )
    assert (data.family_similarity.sel(family="half") < 0.9999).all()
    assert {"family_half_fits", "family_frozen_layer_has_another_geometry"} <= ids
    assert Path("run/figures/families.png").exists()


@pytest.mark.filterwarnings("ignore:There is no ratings")
@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_an_edit_that_matters_changes_the_digest(experiment, file):
    def digest(text):
        file.write_text(text)
        return planned(experiment, families=("my.py:Mine",)).digest

    first = digest(RULES)
    assert digest(f"# A comment.\n{RULES}") == first
    assert digest(RULES.replace("float = 1.0", "float = 2.0")) != first
    assert digest(RULES.replace("self.size *", "self.size +")) != first
    with pytest.raises(ValueError, match=r"my\.py:Shallow cannot run on .* shapes of the layers"):
        planned(experiment, families=("my.py:Shallow",))


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("my.py:needy", "cannot be made without arguments"),
        ("my.py:number", "must be a featjax.rules.Rule, not int"),
        ("my.py:swept", "must have one value"),
        ("my.py:Growing", "state must keep the form"),
        ("my.py:Backprop", "could be taken for backprop"),
        ("my.py:Mien", "Did you mean 'Mine'"),
        ("lost.py:Mine", "There is no rule file"),
        ("Mine", "Name your own as file.py:Name"),
    ],
)
def test_what_is_no_usable_rule_is_refused(names, words):
    with pytest.raises(ValueError, match=words):
        planned("rule_features", families=(names,))


def test_a_rule_is_refused_only_where_it_cannot_run():
    assert planned("rule_families", families=("my.py:Dense",)).digest
    with pytest.raises(ValueError, match=r"Dense cannot run on Trifeature\. \w+Error"):
        planned("rule_families", vision__families=("my.py:Dense",))
