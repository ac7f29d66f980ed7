"""The image classifier under other rules and optimisers, and over the course of training."""

import functools

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from helpers import OPTIONS, TRAIN, VAL, compilations

import featjax
from featjax import rules, training
from featjax.models import MLP, AlexNet, ResNet18, feedforward
from featjax.models.alexnet import LayeredAlexNet, block_activations
from featjax.models.stack import layers_of
from featjax.training import Network, Recipe, classifier, epochs, stored_path, train_classifier
from featjax.training.network import initial_variables

RNG = np.random.default_rng(1)
PIXELS = RNG.integers(0, 256, (6, 15, 15, 3), np.uint8)
SIX = PIXELS, np.arange(6) % 3
X = np.float32(PIXELS / 255)
ALEXNET = AlexNet(3, (3, 4, 4, 4, 4), (3, 1, 1), head_width=12, pooled=None, dropout=0.25)
VARIABLES = initial_variables(ALEXNET, 0, X.shape, gain=2.4)
SMALL = MLP(3, (5,))


def first_update(rule, model=ALEXNET):
    """Minus the change of each parameter in one step of plain gradient descent at a rate of 1."""
    recipe = Recipe(learning_rate=1, weight_decay=0, rule=rule, optimizer=optax.sgd).checked()
    state = epochs.initial_state(model, VARIABLES, recipe, X)
    after, _ = jax.jit(epochs.train_step)(state, epochs.ImageSet(*SIX), (0, 1))
    return jax.tree.map(np.subtract, state.params, after.params), state


def assert_close(a, b, **options):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, **options), a, b)


def test_alexnets_layers_compute_what_it_does():
    model = ALEXNET.clone(pooled=2)
    variables = initial_variables(model, 0, X.shape, gain=2.4)
    layers = layers_of(LayeredAlexNet.of(model), variables["params"])
    *hidden, logits = jax.jit(feedforward)(layers, X)[1:]
    expected = jax.jit(lambda: model.apply(variables, X, every_block=True))()
    assert_close((logits, block_activations(hidden)), expected, atol=1e-5)


def test_without_feedback_the_contrastive_rule_is_backprop_under_the_same_dropout():
    expected, _ = first_update(None)
    assert all(np.abs(x["kernel"]).max() > 1e-3 for x in expected.values())
    found, _ = first_update(rules.contrastive_hebbian(0.0, dt=1, euler_updates=16))
    assert_close(found, expected, atol=1e-5)


@pytest.mark.newest
def test_rates_of_dropout_share_their_programs_and_drop_what_flax_would():
    options = {"learning_rate": 1, "weight_decay": 0, "optimizer": optax.sgd, "init_gain": 2.4}

    def trained(dropout, scale, seed):
        model, rule = ALEXNET.clone(dropout=dropout), rules.random_feedback(scale=scale)
        return train_classifier(model, SIX, SIX, epochs=1, seed=seed, rule=rule, **options).network

    trained(0.7, 0.5, seed=1)
    with compilations() as compiled:
        network = trained(0.3, 1.0, seed=0)
    assert not compiled

    recipe = Recipe(rule=rules.random_feedback(), **options).checked()
    state = epochs.initial_state(network.model, VARIABLES, recipe, X)
    (rows,) = epochs.batch_rows(6, recipe, 0)
    batch = epochs.ImageSet(PIXELS[rows], SIX[1][rows])
    after, _ = jax.jit(epochs.train_step)(state, batch, (network.mean, network.std))
    assert_close(network.variables["params"], after.params, atol=1e-5)


def test_random_feedback_sends_alexnets_error_through_its_own_kernels():
    found, state = first_update(rules.random_feedback(), ALEXNET.clone(dropout=0.0))
    feedback = {layer.name: layer.params["kernel"] for layer in state.rule_state}

    def product(name, x, kernel):
        if name.startswith("fc"):
            return x @ kernel
        padding = [(len(kernel) // 2,) * 2] * 2
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=layout)

    def loss(params):
        x = X
        for name, layer in sorted(params.items()):
            if name in ("conv2", "conv3", "fc6"):
                x = nn.max_pool(x, (3, 3), (2, 2))
            x = x.reshape(6, -1) if name == "fc6" else x
            still = jax.lax.stop_gradient(x)
            # The second product is zero, but the gradient to the input passes through it.
            x = product(name, still, layer["kernel"]) + product(name, x - still, feedback[name])
            x = x + layer["bias"] if name == "fc8" else nn.relu(x + layer["bias"])
        return optax.softmax_cross_entropy_with_integer_labels(x, SIX[1]).mean()

    assert_close(found, jax.jit(jax.grad(loss))(VARIABLES["params"]), atol=1e-5)
    assert np.abs(found["conv1"]["kernel"]).max() > 1e-4


@pytest.mark.parametrize("name", list(rules.FAMILIES))
def test_alexnet_takes_every_family_and_a_resnet_only_those_without_layers(name, tmp_path):
    rule = rules.FAMILIES[name].make()
    recipe = Recipe(rule=rule)
    assert stored_path(ALEXNET, SIX, SIX, recipe, tmp_path).name == "model.npz"
    resnet = ResNet18(3, 2, blocks=(1,))
    if name in ("backprop", "frozen layer", "weight perturbation"):
        stored_path(resnet, SIX, SIX, recipe, tmp_path)
    else:
        with pytest.raises(ValueError, match="shortcuts skip layers"):
            train_classifier(resnet, SIX, SIX, rule=rule, cache_dir=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("model", "head"), [(ALEXNET, "fc8"), (ResNet18(3, 2, blocks=(1,)), "fc")])
def test_a_frozen_network_moves_only_its_head(model, head):
    _, variables = epochs.output_and_variables(model, X.shape[1:])
    ones = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), variables["params"])
    optimizer = training.last_layer_only(optax.sgd)(1.0)
    updates, _ = jax.jit(lambda: optimizer.update(ones, optimizer.init(ones)))()
    assert [name for name, x in updates.items() if any(map(np.any, jax.tree.leaves(x)))] == [head]


def test_a_network_that_settles_is_read_where_it_settles():
    rule = rules.contrastive_hebbian(0.02, dt=1, euler_updates=60)
    params = VARIABLES["params"]
    settled = Network(ALEXNET, VARIABLES, rule=rule)
    found = settled.activations(PIXELS, ["pool3", "fc6", "fc7", "logits"])
    pool3, fc6, fc7, logits = found.values()
    chain = [pool3, fc6, fc7, jax.nn.softmax(logits)]
    for i, (name, above) in enumerate([("fc6", "fc7"), ("fc7", "fc8")]):
        drive = chain[i] @ params[name]["kernel"] + params[name]["bias"]
        feedback = 0.02 * chain[i + 2] @ params[above]["kernel"].T
        # Where a pool's winner changes, the network hovers about its fixed point.
        assert np.abs(chain[i + 1] - nn.relu(drive + feedback)).max(axis=1).min() < 1e-5
        assert np.abs(chain[i + 1] - nn.relu(drive)).max(axis=1).min() > 1e-3


def test_the_history_is_of_the_settled_network_and_says_if_it_had_not():
    rule = rules.contrastive_hebbian(0.3, dynamics="euler", dt=0.5, euler_updates=2)
    options = {"epochs": 1, "batch_size": 30, "rule": rule, "snapshots": [0]}
    with pytest.warns(UserWarning, match="had not settled"):
        found = train_classifier(SMALL, TRAIN, VAL, **options)
    before = found.snapshots[0]
    losses = [
        optax.softmax_cross_entropy_with_integer_labels(x.logits(TRAIN[0]), TRAIN[1]).mean()
        for x in (before, Network(SMALL, before.variables, before.mean, before.std))
    ]
    assert losses[0] == pytest.approx(found.history.train_loss.item(), rel=1e-5) != losses[1]
    assert found.history.val_accuracy == np.mean(found.network.logits(VAL[0]).argmax(1) == VAL[1])
    assert found.history.unsettled > 0.05


def test_an_optimiser_follows_the_core_on_the_same_batches():
    rule = rules.sign_symmetry()
    options = OPTIONS | {"epochs": 2, "keep": "last", "rule": rule}
    found = train_classifier(SMALL, TRAIN, VAL, optimizer=lambda x: optax.sgd(x, 0.9), **options)
    x = np.float32((TRAIN[0] / 255 - found.network.mean) / found.network.std)
    optimizer = optax.chain(optax.add_decayed_weights(0.01), optax.sgd(0.1, 0.9))
    state = featjax.init(SMALL, rule, optimizer, jax.random.key(0), x, optax.softmax_cross_entropy)
    rows = np.vstack([epochs.batch_rows(30, Recipe(**OPTIONS), epoch) for epoch in range(2)])
    state, _ = featjax.train(state, (x[rows], TRAIN[1][rows]))
    assert_close(found.network.variables, state.variables, atol=1e-5)
    del options["learning_rate"]
    ready = train_classifier(SMALL, TRAIN, VAL, optimizer=optax.sgd(0.1, 0.9), **options)
    assert_close(ready.network.variables, state.variables, atol=1e-5)


def test_snapshots_and_the_callback_survive_an_interruption(tmp_path, monkeypatch):
    options = OPTIONS | {"epochs": 4, "rule": rules.kolen_pollack(0.1)}
    options["optimizer"] = functools.partial(optax.noisy_sgd, key=0)  # Its state has a random key.
    calls = []

    def log(epoch, scores, network):
        calls.append((epoch, scores, network and network.digest))

    def stopping(epoch, scores, network):
        if epoch == 2:
            raise KeyboardInterrupt

    whole = train_classifier(SMALL, TRAIN, VAL, **options, snapshots=[3, 0, 1], callback=log)
    shorter = train_classifier(SMALL, TRAIN, VAL, **options | {"epochs": 3}, keep="last")
    assert list(whole.snapshots) == [0, 1, 3]
    assert whole.snapshots[3].digest == shorter.network.digest == calls[2][2]
    assert_close(whole.snapshots[0].variables, initial_variables(SMALL, 0, TRAIN[0].shape))
    assert [scores for _, scores, _ in calls] == whole.history.to_pandas().to_dict("records")

    monkeypatch.setattr(classifier, "_CHECKPOINT_SHARE", np.inf)
    options |= {"cache_dir": tmp_path, "snapshots": [0, 1, 3]}
    with pytest.raises(KeyboardInterrupt):
        train_classifier(SMALL, TRAIN, VAL, **options, callback=stopping)
    first = calls.copy()
    for stored_epochs in (2, 4):
        calls.clear()
        again = train_classifier(SMALL, TRAIN, VAL, **options, callback=log)
        assert calls == [(e, scores, x if e > stored_epochs else None) for e, scores, x in first]
        assert [x.digest for x in again.snapshots.values()] == [
            x.digest for x in whole.snapshots.values()
        ]
    monkeypatch.setattr(classifier, "run_epoch", None)
    network, _, epoch, _ = train_classifier(SMALL, TRAIN, VAL, **options | {"snapshots": ()})
    assert (network.digest, epoch) == (whole.network.digest, whole.epoch)


GAIN = 1.0


class Scaled(rules.Rule):
    def update(self, layers, state, batch):
        gradients, _ = rules.backprop().update(layers, state, batch)
        return jax.tree.map(lambda x: GAIN * x, gradients), state


@pytest.mark.newest
def test_another_rule_or_optimiser_is_another_model(tmp_path, monkeypatch):
    def path(**options):
        return stored_path(SMALL, TRAIN, VAL, Recipe(**options), tmp_path)

    assert path() == path(rule=rules.backprop())
    paths = [
        path(),
        path(rule=rules.random_feedback()),
        path(rule=rules.random_feedback(direct=True)),
        path(rule=rules.random_feedback(scale=2)),
        path(rule=rules.predictive_coding(5)),
        path(rule=rules.predictive_coding(6)),
        path(rule=rules.equilibrium_propagation()),
        path(rule=rules.equilibrium_propagation(energy="hopfield")),
        path(optimizer=optax.sgd),
        path(optimizer=optax.sgd(0.1)),
        path(optimizer=optax.sgd(0.2)),
        path(optimizer=optax.polyak_sgd()),
        path(rule=Scaled()),
    ]
    options = {"epochs": 1, "weight_decay": 0, "snapshots": [0], "cache_dir": tmp_path}
    moved = train_classifier(SMALL, TRAIN, VAL, rule=Scaled(), **options)
    monkeypatch.setitem(globals(), "GAIN", 0.0)
    assert len({*paths, path(rule=Scaled())}) == len(paths) + 1
    still = train_classifier(SMALL, TRAIN, VAL, rule=Scaled(), **options)
    assert still.network.digest == still.snapshots[0].digest != moved.network.digest


def test_fit_takes_alexnet_by_layers_and_gives_it_back():
    options = {"steps": 1, "snapshots": [1], "loss": optax.softmax_cross_entropy}
    curves = featjax.fit(ALEXNET, SIX, rules.sign_symmetry(), optax.sgd(0.1), **options).squeeze()
    state = training.states(curves)
    assert isinstance(state.model, LayeredAlexNet)
    assert_close(training.trained_variables(ALEXNET, curves, PIXELS), state.variables)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rule": "random feedback"}, "such as featjax.rules"),
        ({"rule": rules.contrastive_hebbian([0, 1])}, "one number"),
        ({"rule": rules.node_perturbation(1e-7)}, "lost to rounding"),
        ({"optimizer": optax.sgd(0.1), "cooldown": 0.5}, "its own rate"),
        ({"optimizer": "sgd"}, "one of Optax's"),
        ({"snapshots": [91]}, "at most 90"),
        ({"callback": "log"}, "a function of"),
    ],
)
def test_mistakes_name_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        train_classifier(SMALL, TRAIN, VAL, **change)
