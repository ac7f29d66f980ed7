"""What `rule_families` stores, against hand-written loops and closed forms."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits

import featjax
from featjax import datasets, models, rules, training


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


def test_vision_is_scored_on_images_that_never_trained(smoke):
    def centred(x):
        return 4 * (x.mean(axis=(1, 2), keepdims=True) - x)

    def pooled(x):
        return nn.avg_pool(x, (2, 2), (2, 2)).reshape(len(x), -1)

    model = models.Stack(
        [centred, nn.Conv(2, (5, 5), 2), nn.relu, pooled, nn.Dense(64), nn.relu, nn.Dense(7)]
    )
    train, val = (
        (images[:], np.unique_inverse(images.labels["shape"])[1])
        for images in datasets.Trifeature(16, 9, 3).split("shape", 0, renders=1)[:2]
    )
    options = {"steps": 4, "batch_size": 32, "snapshots": [4], "loss": optax.softmax_cross_entropy}
    curves = featjax.fit(model, train, rules.backprop(), optax.adam(1e-3), **options)
    network = training.Network(model, training.trained_variables(model, curves.squeeze(), train[0]))
    expected = [np.mean(network.logits(x).argmax(axis=1) == y) for x, y in (train, val)]
    stored = smoke("rule_families").data.sel(vision_split=0).squeeze("vision_family")
    np.testing.assert_allclose([stored.vision_train_accuracy, stored.vision_accuracy], expected)
    assert abs(expected[0] - expected[1]) > 1e-3
