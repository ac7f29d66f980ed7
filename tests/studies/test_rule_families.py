"""What `rule_families` stores, against hand-written loops and closed forms."""

import shutil

import jax
import numpy as np
import optax
import pytest
import xarray as xr
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits

import featjax
from featjax import datasets, models, rules, training
from featjax.studies.common import prefixed, suppression_by_rule
from featjax.studies.common.suppression_by_rule import Bench


def test_digits_are_scored_on_items_that_never_trained(smoke):
    x, y = load_digits(return_X_y=True)
    model, data = models.dense_stack((8, 10)), smoke("rule_families").data
    options = {"steps": 10, "batch_size": 32, "seeds": [1], "snapshots": [10]}
    w = featjax.fit(model, (x[:1200] / 16, y[:1200]), rules.backprop(), optax.adam(0.01), **options)
    variables = training.trained_variables(model, w.squeeze(), x)
    right = np.argmax(model.apply(variables, x / 16)[0], axis=1) == y
    stored = data.digits_accuracy.sel(family="backprop", digits_seed=1)[-1]
    assert stored == pytest.approx(right[1200:].mean())
    assert abs(right[1200:].mean() - right[:1200].mean()) > 1e-3


def test_reliance_is_agreement_with_the_easy_feature(smoke):
    model, adam = models.dense_stack((8, 1)), optax.adam(0.01)
    train = datasets.binary_features(64, 0.7, 0.9, (1, 0))
    probe = datasets.binary_features(128, seed=(1, 2), multitask=True)
    x, y = np.float32(train.inputs), train.labels

    @jax.jit
    def step(w, state):
        gradient = jax.grad(lambda w: optax.l2_loss(model.apply(w, x)[0][:, 0] - y).mean())(w)
        updates, state = adam.update(gradient, state)
        return optax.apply_updates(w, updates), state

    start = end = model.init(jax.random.key(1), x)
    state = adam.init(start)
    for _ in range(10):
        end, state = step(end, state)
    stored, rdms = smoke("rule_families").data.sel(family="backprop", binary_seed=1), []
    for prefix, w in {"binary_": end, "binary_untrained_": start}.items():
        outputs, hidden = model.apply(w, np.float32(probe.inputs))
        reliance = np.mean((outputs[:, 0] > 0.5) == probe.easy)
        assert stored[f"{prefix}reliance"] == pytest.approx(reliance) and reliance != 0.5
        assert stored[f"{prefix}accuracy"] == np.mean((model.apply(w, x)[0][:, 0] > 0.5) == y)
        rdms.append(pdist(hidden["hidden1"][64:], "correlation"))
    assert stored.binary_untrained_similarity == pytest.approx(np.corrcoef(rdms)[0, 1], abs=1e-3)


def test_the_trees_curve_is_gradient_descent(smoke, tree):
    w1, w2 = map(np.float64, rules.initial_weights(tree, 1, init_scale=1e-3))
    for _ in range(100):
        error = tree.targets.T - w2 @ w1
        w1, w2 = w1 + 0.3 / 8 * w2.T @ error, w2 + 0.3 / 8 * error @ w1.T
    stored = smoke("rule_families").data.tree_final_error.sel(family="backprop", tree_seed=1)
    assert stored == pytest.approx(np.sum((tree.targets.T - w2 @ w1) ** 2), rel=1e-4)


def test_the_rules_comparison_stores_what_the_public_steps_give(smoke):
    dataset = datasets.Trifeature(16, 9.2, 3)
    model = models.AlexNet(7, (4,) * 5, (3, 1, 1), 8, pooled=None, dropout=0.0)
    sets = [(x, x.labels["shape"]) for x in dataset.split("shape", 0, renders=1)[:2]]
    options = {"epochs": 2, "weight_decay": 0, "init_gain": 1.4, "snapshots": [0]}
    found = training.train_classifier(model, *sets, learning_rate=0.001, **options)
    stored = smoke("rule_families").data.sel(vision_split=0, vision_family="slow backprop")
    np.testing.assert_allclose(stored.vision_learning[1:], found.history.val_accuracy)
    assert stored.vision_accuracy == np.float32(found.history.val_accuracy.max())
    decoder = {
        "learning_rates": (0.003, 0.03, 0.3),
        "weight_decays": [0],
        "scale": True,
        "epochs": 1,
    }
    options = {"layers": "pool3", "untrained": False, "cues": (), "splits": 1, "renders": 1}
    for name, network in {"untrained": found.snapshots[0], "decodability": found.network}.items():
        probed = featjax.probe(network, dataset, **options, decoder=decoder)
        np.testing.assert_allclose(stored[f"vision_{name}"], probed.held_out_accuracy.squeeze())


@pytest.fixture
def scripted(monkeypatch, tmp_path):
    """A bench whose networks are their epochs. Colour falls by 0.1 an epoch, whatever the rule."""
    curves = {"backprop": [0.5, 0.9, 0.8], "sign symmetry": [0.2, 0.7, 0.6]}

    def course(self, family, split):
        history = xr.Dataset(
            dict.fromkeys(("val_accuracy", "train_accuracy"), ("epoch", curves[family])),
            {"epoch": [1, 2, 3]},
        )
        return training.Classifier(None, None, 2, history, range(4)), np.r_[0.1, curves[family]]

    def decoded(self, epoch, split):
        values = [0.5, 0.3, 1 - 0.1 * epoch * (1 + split / 100)]
        return xr.DataArray(values, {"feature": ["shape", "texture", "color"]})

    monkeypatch.setattr(Bench, "_course", course)
    monkeypatch.setattr(Bench, "_decoded", decoded)
    monkeypatch.setattr(Bench, "_rate", lambda *_: 0.001)
    config = featjax.get_config("rule_families", "smoke").vision
    config.epochs = 3
    bench = Bench.of(config, tmp_path)
    grid = {"family": list(curves), "split": range(3)}
    data = featjax.job(bench._cell, grid).run(False)
    return prefixed(data, "vision", *data.dims).assign_attrs(vision_target="shape")


def test_rules_are_compared_where_each_first_reaches_the_worse_ones_best(scripted):
    stored = scripted.sel(vision_family="sign symmetry", vision_split=0, vision_feature="color")
    names = "matched_accuracy", "matched_epoch", "reference_epoch", "reference_decodability"
    np.testing.assert_allclose([stored[f"vision_{x}"] for x in names], [0.7, 2, 1.5, 0.85])
    claims = {x.id: x for x in suppression_by_rule.claims(scripted)}
    assert claims["sign_symmetry_spares_color"].value == pytest.approx(-0.0505)
    assert claims["sign_symmetry_spares_color"].verdict == "fails"
    unlearned = scripted.assign(vision_matched_accuracy=scripted.vision_matched_accuracy - 0.3)
    claims = {x.id: x for x in suppression_by_rule.claims(unlearned)}
    assert claims["sign_symmetry_spares_color"].value is None


def test_a_run_with_the_earlier_convnet_is_reported_but_not_resumed(smoke, tmp_path):
    result = smoke("rule_families")
    newer = ("matched", "reference_epoch", "reference_decodability", "learning", "rate", "epoch")
    old = result.data.drop_vars(
        [
            x
            for x in result.data.variables
            if x.startswith(("choosing", *(f"vision_{y}" for y in newer)))
        ]
    )
    assert list(suppression_by_rule.tables(old)) == ["Trifeature"]
    assert list(suppression_by_rule.figures(old)) == ["suppression"]
    assert len(suppression_by_rule.claims(old)) == 6
    header = shutil.copytree(result.workdir, tmp_path / "run") / "config.json"
    header.write_text(header.read_text().replace('"widths"', '"channels"'))
    assert featjax.load(header.parent).claims == result.claims
    with pytest.raises(ValueError, match="another convolutional network"):
        featjax.run("rule_families", result.config, header.parent)
