"""NNX modules, against NNX's own training loop."""

import jax
import numpy as np
import optax
import pytest
import xarray as xr
from helpers import OPTIONS, TRAIN, VAL

import featjax
from featjax import InputError, fit, rules
from featjax.models import dense_stack
from featjax.training import states, train_classifier

# Flax 0.12.12 cannot import its NNX beside JAX 0.12.2.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

RNG = np.random.default_rng(0)
X, Y = RNG.normal(1, 2, size=(12, 4)).astype("f4"), np.eye(3, dtype="f4")[np.arange(12) % 3]
KEY, SGD, BACKPROP = jax.random.key(0), optax.sgd(0.1), rules.backprop()


def close(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-4, 1e-5), a, b)


def flatten(x):
    return x.reshape(len(x), -1)


class Net(nnx.Module):
    def __init__(self, rngs, inputs=4, rate=0.0):
        self.first = nnx.Linear(inputs, 5, rngs=rngs)
        self.norm = nnx.BatchNorm(5, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(rate, rngs=rngs)
        self.rest = nnx.List([nnx.Linear(5, 5, rngs=rngs), nnx.Linear(5, 3, rngs=rngs)])

    def __call__(self, x):
        hidden = self.dropout(nnx.tanh(self.norm(self.first(flatten(x)))))
        return self.rest[1](self.rest[0](self.rest[0](hidden)))


@pytest.mark.newest
def test_an_nnx_module_learns_as_in_nnx_and_is_left_as_it_was():
    module = Net(nnx.Rngs(3))
    before = jax.tree.map(np.array, nnx.state(module, nnx.Any(nnx.Param, nnx.BatchStat)))
    curves = fit(module, (X, Y), BACKPROP, SGD, steps=3, snapshots=[3], stimuli=X).squeeze()
    close(nnx.state(module, nnx.Any(nnx.Param, nnx.BatchStat)), before)

    optimizer = nnx.Optimizer(module, SGD, wrt=nnx.Param)

    @nnx.jit
    def step(module, optimizer):
        optimizer.update(module, nnx.grad(lambda m: optax.l2_loss(m(X), Y).sum(1).mean())(module))

    for _ in range(3):
        step(module, optimizer)
    module.eval()
    close([featjax.predict(states(curves), X), states(curves).nnx_module()(X)], [module(X)] * 2)
    close(curves.activity_first.values, module.first(X))
    assert {"activity_rest_0.0", "activity_rest_0.1", "activity_rest_1"} < set(curves)


@pytest.mark.newest
def test_nnx_dropout_has_new_masks_at_each_step_and_none_in_records():
    """Half of the time the input is doubled, so the best weight is ½. One mask cannot give it."""

    def make(rngs):
        return nnx.Sequential(
            nnx.Dropout(0.5, rngs=rngs), nnx.Linear(1, 1, use_bias=False, rngs=rngs)
        )

    ones = np.ones((1, 1))
    curves = fit(make, (ones, ones), BACKPROP, optax.sgd(0.05), steps=200, seeds=3)
    assert len(np.unique(curves.loss.sel(step=0))) == 3
    np.testing.assert_allclose(curves.loss.sel(step=200), 0.5 * 0.5**2, atol=1e-3)


def nnx_stack(tied=False):
    rngs = nnx.Rngs(0)
    shared = nnx.Linear(4, 4, rngs=rngs)
    return nnx.Sequential(*[shared, nnx.tanh] * (1 + tied), nnx.Linear(4, 3, rngs=rngs))


def test_an_nnx_sequential_is_a_stack():
    rule, weights = rules.contrastive_hebbian(0.5, 0.1), [RNG.normal(size=(n, 4)) for n in (4, 3)]
    found, expected = (
        fit(model, (X, Y), rule, SGD, steps=3, weights=weights, snapshots=[3], stimuli=X)
        for model in (nnx_stack(), dense_stack((4, 3)))
    )
    xr.testing.assert_allclose(found, expected, rtol=1e-4)


def test_an_nnx_module_is_made_under_a_transform():
    def outputs(key):
        return featjax.init(Net(nnx.Rngs(key)), BACKPROP, SGD, key, X)

    keys = jax.random.split(KEY, 2)
    found = jax.vmap(featjax.predict, (0, None))(jax.vmap(outputs)(keys), X)
    module = Net(nnx.Rngs(keys[1]))
    module.eval()
    close(found[1], module(X))


def test_the_classifier_and_probe_take_nnx(tmp_path):
    pixels = TRAIN[0][0].size

    def trained(seed):
        module = Net(nnx.Rngs(seed), pixels, rate=0.2)
        return train_classifier(module, TRAIN, VAL, cache_dir=tmp_path, **OPTIONS)

    found, _, _ = trained(0), trained(0), trained(1)
    assert len(list(tmp_path.glob("models/*"))) == 2
    assert found.history.train_loss[-1] < found.history.train_loss[0]
    network = found.network
    images = (VAL[0] / 255 - network.mean) / network.std
    close(network.logits(VAL[0]), network.nnx_module()(images))

    module = Net(nnx.Rngs(0), 16 * 16 * 3)
    options = {"size": 16, "splits": 1, "renders": 1, "decoder": {"epochs": 2}, "cues": ()}
    probed = featjax.probe(module, layers="first", **options)
    plain = featjax.probe(lambda x: {"first": module.first(flatten(x) / 255)}, **options)
    assert "untrained_accuracy" not in probed
    xr.testing.assert_allclose(probed.feature_similarity, plain.feature_similarity, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": nnx_stack(tied=True), "rule": rules.random_feedback()}, "share a module"),
        ({"model": Net, "rule": rules.predictive_coding()}, "layer by layer.* not Net"),
        ({"model": nnx_stack(), "seeds": 2}, "lambda rngs"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_cause(change, words):
    with pytest.raises(InputError, match=words):
        fit(**{"task": (X, Y), "rule": BACKPROP, "optimizer": SGD} | change)
