"""Local rules in the MLP, and the experiment that maps them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
import xarray as xr

from featjax.analysis import rsa, variance_explained
from featjax.datasets import binary_features
from featjax.models import MLP, AlexNet
from featjax.rules import simulate
from featjax.studies.rule_features.measures import matched, switch
from featjax.training import LocalRule, train_full_batch

RNG = np.random.default_rng(0)
X, CLASSES = RNG.normal(size=(12, 5)).astype(np.float32), np.arange(12) % 3
SETTLING = {"dynamics": "euler", "dt": 1.0, "euler_updates": 8}
FORMS = [((7,), {}), ((7, 6, 4), SETTLING)]


def network(hidden, outputs=3):
    model = MLP(outputs, hidden)
    shapes = jax.eval_shape(model.init, jax.random.key(0), X)
    rng = np.random.default_rng(1)
    return model, jax.tree.map(lambda s: rng.normal(0, 0.4, s.shape).astype(np.float32), shapes)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.mark.parametrize(
    ("hidden", "options"),
    [((6,), {}), ((6, 5), {"dynamics": "euler", "dt": 0.5, "euler_updates": 12})],
)
def test_a_linear_network_follows_simulate(tree, hidden, options):
    model, items = MLP(15, hidden, negative_slope=1.0), 8
    params = model.init(jax.random.key(0), tree.inputs)["params"]
    weights = [layer["kernel"].T for layer in params.values()]
    curves = simulate(
        tree, [-0.2, 0.1], [-0.02, 0.02], weights=weights, epochs=30, snapshots=[30], **options
    )
    for gamma, eta in [(-0.2, 0.02), (0.1, -0.02)]:
        rule = LocalRule(
            gamma, items * eta, items * 0.005, output="linear", biases=False, **options
        )
        runs = train_full_batch(model, (tree.inputs, tree.targets), steps=30, rule=rule)
        for i, name in enumerate(params, start=1):
            expected = curves[f"weights_{i}"].sel(gamma=gamma, eta=eta).squeeze()
            assert np.abs(expected - weights[i - 1]).max() > 0.05
            found = runs.variables["params"][name]["kernel"][0].T
            np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("hidden", "options"), FORMS)
@pytest.mark.parametrize("outputs", [1, 3])
def test_the_origin_is_backpropagation_and_is_approached_in_float32(hidden, options, outputs):
    model, variables = network(hidden, outputs)
    labels = CLASSES if outputs == 3 else CLASSES % 2

    def loss(variables):
        logits = model.apply(variables, X)[0]
        if outputs == 1:
            return optax.sigmoid_binary_cross_entropy(logits[:, 0], labels).mean()
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def update(gamma):
        return LocalRule(gamma, 0.0, 1.0, **options).update(model, variables, X, labels)

    gradient, update = flat(jax.jit(jax.grad(loss))(variables)), jax.jit(update)
    gaps = [np.abs(flat(update(g)) + gradient).max() for g in (0.1, -1e-3, 1e-5, 1e-9, 0.0)]
    assert gaps[0] > 1e-3
    np.testing.assert_array_less(gaps[1:], [gaps[0] / 10, 2e-5, 5e-7, 5e-7])


@pytest.mark.parametrize(("gamma", "eta"), [(0.7, 0.1), (-0.4, -0.1)])
@pytest.mark.parametrize(("hidden", "options"), [FORMS[0], ((7, 6), SETTLING | {"dt": 0.5})])
def test_updates_follow_the_literal_equations(hidden, options, gamma, eta):
    model, variables = network(hidden)
    layers = variables["params"].values()
    w, b = ([np.float64(layer[key]) for layer in layers] for key in ("kernel", "bias"))
    y, depth = np.eye(3)[CLASSES], len(w)

    def f(z):
        return np.maximum(z, 0.2 * z)

    def phase(clamped):
        if not options:
            a = X @ w[0] + b[0]
            top = y if clamped else scipy.special.expit(f(a) @ w[1] + b[1])
            return [X, f(a + gamma * top @ w[1].T), top]
        h = [X, *(np.zeros((12, n)) for n in hidden), clamped * y]
        for _ in range(8):
            to = [f(h[i] @ w[i] + gamma * h[i + 2] @ w[i + 1].T + b[i]) for i in range(depth - 1)]
            to.append(y if clamped else scipy.special.expit(h[-2] @ w[-1] + b[-1]))
            h = [X, *((old + new) / 2 for old, new in zip(h[1:], to, strict=True))]
        return h

    rule = LocalRule(gamma, eta, 0.3, **options)
    found = jax.jit(lambda: rule.update(model, variables, X, y))()["params"].values()
    free, clamped, pre = phase(False), phase(True), X
    for i, layer in enumerate(found):
        rate = 0.3 * gamma ** (i + 1 - depth) / 12
        change = rate * (clamped[i].T @ clamped[i + 1] - free[i].T @ free[i + 1])
        if i < depth - 1:
            post = f(pre @ w[i] + b[i])
            oja, anti = (
                pre.T @ post - (post**2).sum(0) * w[i],
                pre.T @ post / (1 + (w[i] ** 2).sum(0)),
            )
            change, pre = change + eta / 12 * (oja if eta > 0 else anti), post
        np.testing.assert_allclose(layer["kernel"], change, atol=2e-6)
        bias = rate * (clamped[i + 1] - free[i + 1]).sum(0)
        np.testing.assert_allclose(layer["bias"], bias, atol=2e-6)
    if options:
        settled = dataclasses.replace(rule, output="sigmoid").apply(model, variables, X)[1]
        np.testing.assert_allclose(settled["hidden2"], free[2], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (MLP(3, (4, 4)), {"rule": LocalRule()}, "dynamics='euler'"),
        (AlexNet(3), {"rule": LocalRule()}, "trains a models.MLP"),
        (MLP(3, (4,)), {"rule": LocalRule(), "optimizer": optax.sgd(1)}, "place of the optimizer"),
        (MLP(3, (4,)), {"rule": LocalRule(gamma=jnp.ones(2))}, "single number"),
        (MLP(3, (4,)), {"rule": LocalRule(output="sofmax")}, "Did you mean 'softmax'"),
    ],
)
def test_mistakes_name_the_cause(model, options, message):
    with pytest.raises(ValueError, match=message):
        train_full_batch(model, (X, CLASSES), **options)


def test_the_better_fit_is_taken_back():
    good, poor = np.array([0.5, 0.7, 0.82, 0.9, 1]), np.array([0.5, 0.8, 0.85, 0.8, 0.8])
    assert (matched(poor, good), matched(good, poor), matched(good, good)) == (
        (4, 2),
        (2, 4),
        (4, 4),
    )


def test_the_switch_is_the_last_crossing():
    leads = np.array([[-0.3, -0.1, 0.3], [0.1, -0.1, 0.1], [0.1, 0.2, 0.3], [-0.3, 0.1, -0.1]])
    coords = {"feature": ["easy", "hard"], "seed": range(4), "easy": [0.5, 0.7, 0.9]}
    found = switch(xr.DataArray([0.6 + leads, 0.6 + 0 * leads], coords))
    np.testing.assert_allclose(found, [0.75, 0.8, 0.5, np.nan])


def test_rule_features_stores_what_the_public_steps_give(smoke):
    cell = smoke("rule_features").data.sel(easy=0.5, seed=1, gamma=-1, eta=0.003)
    data, test = (
        binary_features(64, 0.5, 0.9, (1, 0)),
        binary_features(64, seed=(1, 2), multitask=True),
    )

    def probe(network, seed):
        logits, layers = network(test.inputs)
        return {"reliance": ((logits > 0) == test.labels).mean(0), "hidden": layers["hidden1"]}

    own, descent = (
        train_full_batch(
            MLP(1, (8,)), data, [1], steps=40, record=range(41), probe=probe, **how
        ).records.squeeze()
        for how in ({"rule": LocalRule(-1, 0.003, 0.2)}, {"optimizer": optax.sgd(0.2)})
    )
    assert cell.reference_step.values[1] < cell.reference_step.values[0] == 40
    for _, stored in cell.groupby("comparison"):
        stored = stored.squeeze()
        a, b = own.sel(step=stored.step.item()), descent.sel(step=stored.reference_step.item())
        assert (stored.train_accuracy, stored.reference_train_accuracy) == (a.accuracy, b.accuracy)
        np.testing.assert_array_equal(
            [stored.reliance, stored.reference_reliance], [a.reliance, b.reliance]
        )
        assert stored.similarity == pytest.approx(rsa(a.hidden, b.hidden), abs=1e-4)
        assert stored.variance_explained[0] == pytest.approx(
            variance_explained(a.hidden, test.easy), abs=1e-4
        )
    before = variance_explained(own.hidden[0], test.hard)
    assert cell.untrained_variance_explained[1] == pytest.approx(before, abs=1e-5)
