"""Batch norm, embeddings, tied layers and classes as text, against hand-written loops."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr

import featjax
from featjax import InputError, Phase, fit, rules
from featjax.models import Stack, dense_stack
from featjax.training import states, trained_variables

RNG = np.random.default_rng(0)
X, CLASSES = RNG.normal(1, 2, size=(12, 4)).astype("f4"), np.arange(12) % 3
Y, KEY = np.eye(3, dtype="f4")[CLASSES], jax.random.key(0)
IDS = RNG.integers(0, 6, (12, 2))
SGD, BACKPROP, CROSS_ENTROPY = optax.sgd(0.1), rules.backprop(), optax.softmax_cross_entropy


def close(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-4, 1e-5), a, b)


def first(result):
    return result[0] if isinstance(result, tuple) else result


def by_hand(model, x, y, steps=3, **options):
    @jax.jit
    def step(params, rest):
        def loss(params):
            result, changed = model.apply({"params": params, **rest}, x, mutable=[*rest], **options)
            return optax.l2_loss(first(result), y).sum() / len(x), changed

        gradients, changed = jax.grad(loss, has_aux=True)(params)
        return jax.tree.map(lambda w, g: w - 0.1 * g, params, gradients), changed

    rest = model.init(KEY, x[:1], **dict.fromkeys(options, False))
    params = rest.pop("params")
    for _ in range(steps):
        params, rest = step(params, rest)
    return {"params": params, **rest}


def end(*arguments, **options):
    return states(fit(*arguments, steps=3, **options).squeeze("seed"))


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        seen = self.variable("counters", "seen", lambda: jnp.int32(2**30))
        if train:
            seen.value += len(x)
        hidden = nn.tanh(nn.BatchNorm(not train, momentum=0.5)(nn.Dense(5)(x)))
        self.sow("intermediates", "sown", 2 * hidden)
        return nn.Dense(3)(hidden), {"block/1": hidden, "penalty": hidden.sum()}


@pytest.mark.newest
def test_collections_are_trained_kept_and_continued(tmp_path):
    model, expected = Normalised(), by_hand(Normalised(), X, Y, train=True)
    curves = fit(model, (X, Y), BACKPROP, SGD, steps=3, snapshots=[1, 3], stimuli=X[:2]).sel(seed=0)
    last = curves.sel(snapshot=3)
    for variables in states(last).variables, trained_variables(model, last, X):
        close(variables, expected)
        assert variables["counters"]["seen"] == 2**30 + 36
    outputs, named = model.apply(expected, X, train=False)
    assert curves.error[-1] == pytest.approx(float(jnp.sum((outputs - Y) ** 2)), rel=1e-4)
    close(last["activity_block.1"].values, named["block/1"][:2])
    close(last.activity_sown.values, 2 * named["block/1"][:2])
    assert last.activity_sown.dims[0] == "item" and not last.activity_penalty.dims

    curves.to_netcdf(tmp_path / "curves.nc")
    start = xr.load_dataset(tmp_path / "curves.nc").sel(snapshot=1)
    again = states(fit(model, (X, Y), BACKPROP, SGD, steps=2, start=start).sel(seed=0))
    close(again.variables, expected)
    assert again.collections["counters"]["seen"] == 2**30 + 36


def normalised_stack(**options):
    return Stack([nn.Dense(5), nn.BatchNorm(momentum=0.5, **options), nn.tanh, nn.Dense(3)])


def test_a_stack_with_batch_norm_learns_by_the_rules_that_can():
    expected = by_hand(normalised_stack(use_running_average=False), X, Y)
    curves = fit(normalised_stack(), (X, Y), BACKPROP, SGD, steps=3, record="update_angle")
    close(states(curves.sel(seed=0)).variables, expected)
    assert curves.update_angle.isel(layer=[1, 2]).max() < 0.01
    # Predictive coding's limit is the gradient. Its running statistics move with any rule.
    nudged = end(normalised_stack(), (X, Y), rules.equilibrium_propagation(0.01, 400), SGD)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=5e-3), nudged.variables, expected
    )


def flatten(x):
    return x.reshape(len(x), -1)


class LanguageModel(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        embed = nn.Embed(6, 4)
        return embed.attend(nn.tanh(embed(tokens)))


def test_embeddings_take_integers_and_may_be_tied():
    following = (IDS + 1) % 6
    expected = by_hand(LanguageModel(), IDS, np.eye(6)[following])
    close(end(LanguageModel(), (IDS, following), BACKPROP, SGD).variables, expected)
    state = featjax.init(LanguageModel(), BACKPROP, SGD, KEY, IDS)
    state, _ = featjax.train(state, (np.stack([IDS] * 3), np.stack([following] * 3)))
    close(state.variables, expected)


@pytest.mark.parametrize("rule", [rules.kolen_pollack(0.1), rules.contrastive_hebbian(0.5, 0.1)])
def test_an_embedding_learns_as_a_dense_layer_on_one_hot_inputs(rule):
    weights = [RNG.normal(size=shape) for shape in ((4, 6), (3, 4))]
    embedded, dense = (
        fit(Stack([layer, nn.tanh, nn.Dense(3)]), (x, Y), rule, SGD, steps=4, weights=weights)
        for layer, x in [(nn.Embed(6, 4), IDS[:, 0]), (nn.Dense(4, False), np.eye(6)[IDS[:, 0]])]
    )
    xr.testing.assert_allclose(embedded, dense, rtol=1e-4)


@pytest.mark.newest
@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm()], ids=["dropout", "norm"])
def test_a_rule_may_compile_its_own_helper(layer):
    """Its `init` calls that in evaluation mode, and its `update` in training mode."""
    gradient = jax.jit(lambda layers, batch: BACKPROP.update(layers, (), batch)[0])

    class Compiling(rules.Rule):
        def init(self, layers, batch):
            return gradient(layers, batch)

        def update(self, layers, state, batch):
            return gradient(layers, batch), state

    model = Stack([layer, nn.Dense(3)])
    close(*(end(model, (X, Y), rule, SGD).variables for rule in (Compiling(), BACKPROP)))


class Attending(nn.Module):
    rate: float

    @nn.compact
    def __call__(self, x):
        attend = nn.MultiHeadAttention(1, dropout_rate=self.rate, deterministic=False)
        return nn.Dense(3)(flatten(attend(x, x)))


def test_dropout_in_attention_is_on_only_in_updates():
    x = X.reshape(12, 2, 2)
    plain, dropping = (fit(Attending(rate), (x, Y), BACKPROP, SGD, steps=1) for rate in (0, 0.5))
    assert plain.loss[0, 0] == dropping.loss[0, 0]
    assert abs(plain.loss[0, 1] / dropping.loss[0, 1] - 1) > 1e-3


def tied_stack():
    shared = nn.Dense(4)
    return Stack([shared, nn.tanh, shared, nn.tanh, nn.Dense(3)])


def test_a_stack_may_use_one_module_twice():
    model = tied_stack()
    state = end(model, (X, Y), BACKPROP, SGD)
    close(state.variables, by_hand(model, X, Y))
    close(state.activations(X), model.apply(state.variables, X)[1])


NAMES = np.array(["dog", "cat", "ant"])[CLASSES]


def test_classes_as_text_are_their_places_in_the_alphabet():
    def run(labels, table=X, **options):
        later = labels[CLASSES > 0] if isinstance(labels, np.ndarray) else labels.iloc[:2]
        rows = X[CLASSES > 0] if isinstance(labels, np.ndarray) else table.loc[later.index]
        task, model = options.pop("task", (table, labels)), dense_stack((3,))
        return fit(model, task, BACKPROP, SGD, loss=CROSS_ENTROPY, val=(rows, later), **options)

    expected, found = (run(labels, steps=3) for labels in (2 - CLASSES, NAMES))
    xr.testing.assert_equal(found, expected)
    assert found.classes == ["ant", "cat", "dog"]
    table = pd.DataFrame(X, [f"row {i}" for i in range(12)])
    shuffled = pd.Series(NAMES, table.index, "category").iloc[::-1]
    xr.testing.assert_allclose(run(shuffled, table, steps=3).loss, expected.loss)
    # A later task with fewer classes keeps their outputs.
    some = X[CLASSES < 2], NAMES[CLASSES < 2]
    whole = run(NAMES, task=[Phase((X, NAMES), 3), Phase(some, 2)])
    again = run(NAMES, task=some, steps=2, start=found)
    np.testing.assert_allclose(again.val_loss[:, -1], whole.val_loss[:, -1], 1e-5)


class Penalised(nn.Module):
    @nn.compact
    def __call__(self, x):
        self.sow("losses", "size", x.sum())
        return nn.Dense(3)(x)


EMBEDDED = Stack([nn.Embed(6, 2), flatten, nn.Dense(3)])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": tied_stack(), "rule": rules.random_feedback()}, "share a module"),
        ({"model": normalised_stack(), "rule": rules.node_perturbation()}, "its own noise"),
        (
            {"model": normalised_stack(), "rule": rules.FAMILIES["Hopfield propagation"].make()},
            "settl",
        ),
        ({"model": normalised_stack(), "batch_size": 1}, "more than one item"),
        ({"model": Penalised()}, "'losses' changes its shapes"),
        ({"model": EMBEDDED, "task": (IDS + 1, Y)}, "up to 6, past"),
        ({"model": EMBEDDED, "task": (IDS - 1, Y)}, "whole, from 0"),
        ({"model": EMBEDDED, "task": (IDS, Y), "val": (IDS + 0.5, Y)}, "whole, from 0"),
        ({"task": (X, NAMES), "val": (X[:1], ["bee"])}, "'bee', which the task lacks"),
        ({"task": (X, ["a", "b"] * 6)}, "2 classes"),
        ({"task": (X, [None, "b", "c"] * 4)}, "missing"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_cause(change, words):
    usual = {"model": dense_stack((3,)), "task": (X, Y), "rule": BACKPROP, "optimizer": SGD}
    with pytest.raises(InputError, match=words):
        fit(**usual | change)
