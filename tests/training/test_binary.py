"""Binary Features, the MLP, its training, and what the two experiments store."""

import jax
import numpy as np
import optax
import pytest
import scipy.special
import scipy.stats
from scipy.spatial.distance import pdist

from featjax import fit
from featjax.base import devices
from featjax.datasets import binary_features
from featjax.models import MLP
from featjax.rules import backprop
from featjax.training import trained_variables

SIGMOID = optax.sigmoid_binary_cross_entropy


def test_the_features_are_in_the_inputs_and_predict_as_asked():
    x, labels, easy, hard = binary_features(40_000, easy=0.7, hard=0.9)
    assert labels.sum() == 20_000
    np.testing.assert_array_equal([x[:, :8].any(1), x[:, 8:16].any(1)], [1 - easy, easy])
    np.testing.assert_array_equal(x[:, 16] != x[:, 17], hard)
    agree = [easy == labels, hard == labels, easy == hard]
    np.testing.assert_allclose(np.mean(agree, axis=1), [0.7, 0.9, 0.66], atol=0.008)
    patterns = (x[:, :8] + x[:, 8:16]) @ 2 ** np.arange(8)
    assert scipy.stats.chisquare(np.bincount(patterns.astype(int))[1:]).pvalue > 0.001
    assert np.abs(np.corrcoef(hard, x[:, 16:].T)[0, 1:]).max() < 0.02


def test_the_multitask_form_has_independent_features():
    _, labels, easy, hard = binary_features(40_000, 1.0, 1.0, multitask=True)
    np.testing.assert_array_equal(labels.T, [easy, hard])
    assert (easy == hard).mean() == pytest.approx(0.5, abs=0.008)
    with pytest.raises(ValueError, match="from 0 to 1"):
        binary_features(easy=80)


def test_the_papers_mlp():
    shapes = jax.eval_shape(MLP().init, jax.random.key(0), np.ones((1, 32)))["params"]
    sizes = [layer["kernel"].shape for layer in shapes.values()]
    assert sizes == [(32, 256), (256, 128), (128, 64), (64, 64), (64, 1)]


@pytest.mark.parametrize("cpu", [True, False])
def test_each_seed_descends_the_mean_cross_entropy_of_its_own_task(cpu, monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: cpu)
    monkeypatch.setattr(devices, "memory", lambda: 1e9)
    model, optimizer = MLP(hidden=[6]), optax.sgd(0.5)

    def data(seed):
        return binary_features(40, 0.8, seed=seed)

    options = {"loss": SIGMOID, "snapshots": [0, 20], "stimuli": data(3).inputs}
    curves = fit(model, data, backprop(), optimizer, seeds=[7, 3], steps=21, **options)
    start = trained_variables(model, curves.sel(seed=3, snapshot=0), data(3).inputs)["params"]
    (w, b), (v, c) = (map(np.float64, (x["kernel"], x["bias"])) for x in start.values())
    assert not b.any() and 0.9 < np.abs(w).max() / np.sqrt(6 / 38) <= 1
    x, y = data(3)[:2]
    for _ in range(21):
        slope = np.where(x @ w + b > 0, 1, 0.2)
        h = slope * (x @ w + b)
        p = scipy.special.expit(h @ v + c)
        error = (p - y[:, None]) / len(x)
        back = error @ v.T * slope
        w, b = w - 0.5 * x.T @ back, b - 0.5 * back.sum(0)
        v, c = v - 0.5 * h.T @ error, c - 0.5 * error.sum(0)
    found = curves.sel(seed=3, step=20, snapshot=20)
    np.testing.assert_allclose(found.activity_1, h, atol=1e-4)
    assert found.loss == pytest.approx(-np.log(np.where(y, p[:, 0], 1 - p[:, 0])).mean(), rel=1e-4)
    assert found.accuracy == pytest.approx(((p[:, 0] > 0.5) == y).mean())


def test_a_task_for_each_seed_has_its_own_baseline_and_one_shape():
    def data(seed):
        return np.ones((4, 2)), np.arange(4) < seed

    curves = fit(MLP(1, ()), data, backprop(), optax.sgd(0.1), seeds=[1, 2], steps=0)
    assert curves.baseline_accuracy.values.tolist() == [0.75, 0.5]
    with pytest.raises(ValueError, match="inputs of one shape"):
        fit(MLP(1, ()), lambda seed: binary_features(4 + seed), backprop(), optax.sgd(1), seeds=2)


def final_network(easy, seed, inputs):
    data, options = (
        binary_features(256, easy, 0.9, (seed, 0)),
        {"snapshots": [50], "stimuli": inputs},
    )
    curves = fit(
        MLP(hidden=(16, 8)),
        data,
        backprop(),
        optax.sgd(0.05),
        seeds=[seed],
        steps=50,
        loss=SIGMOID,
        **options,
    )
    return curves.isel(seed=0, snapshot=0).rename(activity_2="hidden", activity_3="logits")


def test_tradeoff_stores_reliance_on_independent_features(smoke):
    test = binary_features(512, seed=(1, 2), multitask=True)
    answers = final_network(0.8, 1, test.inputs).logits.values > 0
    stored = smoke("binary_tradeoff").data.sel(easy=0.8, seed=1)
    np.testing.assert_allclose(stored.reliance, (answers == test.labels).mean(axis=0))
    assert stored.majority.sel(target="easy input") == 1 - test.inputs[:, 0].mean()


def test_similarity_stores_the_rsa_of_its_runs(smoke):
    inputs = binary_features(64, seed=(0, 3), multitask=True).inputs
    a, b = (final_network(easy, seed, inputs).hidden for easy, seed in ((0.5, 0), (1.0, 2)))
    data = smoke("binary_similarity").data
    pair = data.similarity.sel(
        condition="unpredictive", seed=0, other_condition="predictive", other_seed=2
    )
    for metric in ("correlation", "euclidean"):
        expected = scipy.stats.pearsonr(pdist(a, metric), pdist(b, metric)).statistic
        assert pair.sel(measure=metric) == pytest.approx(expected, abs=1e-5)
    assert data.xor_similarity == pytest.approx(-0.795, abs=5e-4)
