"""Whichever back end runs, and whatever was compiled before, `fit` computes what was asked."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import compilations

import featjax
from featjax import fit, kernels, models, rules, training

pytestmark = pytest.mark.newest
ITEMS, STEPS = 6, 12
MODEL = models.dense_stack((5, 3))
OPTIMIZERS = [
    optax.sgd,
    lambda rate: optax.chain(optax.scale(0.5), optax.sgd(rate)),
    lambda rate: optax.chain(optax.scale_by_trust_ratio(), optax.sgd(rate)),
    lambda rate: optax.chain(optax.normalize_by_update_norm(), optax.sgd(rate)),
    lambda rate: optax.chain(optax.clip_by_global_norm(0.3), optax.sgd(rate)),
    lambda rate: optax.chain(optax.clip_by_block_rms(0.1), optax.sgd(rate)),
    lambda rate: optax.chain(optax.scale_by_param_block_rms(), optax.sgd(rate)),
    lambda rate: optax.chain(optax.scale_by_param_block_norm(), optax.sgd(rate)),
    lambda rate: optax.chain(optax.centralize(), optax.sgd(rate)),
    optax.fromage,
    optax.lars,
    optax.sign_sgd,
    optax.adam,
    optax.contrib.schedule_free_sgd,
]
LOSSES = [
    optax.l2_loss,
    optax.sigmoid_binary_cross_entropy,
    optax.softmax_cross_entropy,
    lambda z, y: optax.huber_loss(z, y, delta=20),
]
TARGETS = [
    lambda rng: np.eye(3)[rng.integers(3, size=ITEMS)],
    lambda rng: rng.dirichlet(np.ones(3), ITEMS),
    lambda rng: rng.integers(2, size=(ITEMS, 3)),
    lambda rng: rng.random((ITEMS, 3)) * np.c_[[1, 1, 1, 1, 1, 50]],
]


def plain_loop(optimizer, loss, x, y, start):
    """The outputs after a plain loop of Optax, from the weights of a snapshot."""
    params = {
        i: (start[f"weights_{i}"].values.T, start[f"bias_{i}"].values) for i in map(str, (1, 2))
    }

    def outputs(params, x):
        return jnp.tanh(x @ params["1"][0] + params["1"][1]) @ params["2"][0] + params["2"][1]

    @jax.jit
    def step(params, state, x, y):
        gradients = jax.grad(lambda params: loss(outputs(params, x), y).sum())(params)
        changes, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, changes), state

    state = optimizer.init(params)
    for row in np.arange(STEPS) % ITEMS:
        params, state = step(params, state, x[[row]], y[[row]])
    if isinstance(state, optax.contrib.ScheduleFreeState):
        params = optax.contrib.schedule_free_eval_params(state, params)
    return outputs(params, x)


@pytest.mark.parametrize("seed", range(len(OPTIMIZERS) + 6))
def test_fit_follows_a_plain_loop_of_optax(seed):
    """Each optimiser is drawn once, and SGD several times more."""
    rng = np.random.default_rng(seed)
    plain = seed >= len(OPTIMIZERS)
    optimizer = OPTIMIZERS[seed % 2 if plain else seed](0.02)
    kind = seed % 3 + seed % 2 if plain else rng.integers(3)
    targets = rng.integers(2, 4) if plain else rng.integers(2)
    x, y = rng.normal(size=(ITEMS, 4)), TARGETS[targets](rng).astype(float)
    options = {"batch_size": 1, "shuffle": False, "snapshots": [0, STEPS], "stimuli": x}
    curves = fit(
        MODEL, (x, y), rules.backprop(), optimizer, steps=STEPS, loss=LOSSES[kind], **options
    ).squeeze("seed")
    expected = plain_loop(optimizer, LOSSES[kind], x, y, curves.sel(snapshot=0))
    np.testing.assert_allclose(curves.activity_2.sel(snapshot=STEPS), expected, 1e-3, 1e-4)
    np.testing.assert_allclose(curves.loss[-1], LOSSES[kind](expected, y).sum() / ITEMS, 1e-3)
    if seed == 0 and kernels.instruction_sets():
        assert curves.backend.startswith("compiled")


def test_a_schedule_free_optimiser_goes_on_from_where_it_was(tree):
    model, optimizer = models.dense_stack((5, 15)), optax.contrib.schedule_free_adamw(0.05)
    arguments = model, tree, rules.backprop(), optimizer
    whole = fit(*arguments, steps=20, seeds=2, record=["outputs"], record_every=1)
    rest = fit(*arguments, steps=10, start=fit(*arguments, steps=10, seeds=2), record_every=1)
    np.testing.assert_allclose(rest.error, whole.error[:, 10:], 1e-4)
    errors = (whole.outputs.values.reshape(2, 20, 8, 15) - tree.targets) ** 2
    np.testing.assert_allclose(errors.sum(axis=(2, 3)), whole.error[:, :-1], 1e-4)


@pytest.mark.parametrize(
    ("optimizer", "cause"),
    [
        (optax.lookahead(optax.sgd(0.1), 5, 0.5), "lookahead"),
        (optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.01)), "perturbed"),
        (
            optax.masked(optax.contrib.schedule_free_sgd(), {"layers_0": True, "layers_2": False}),
            "all",
        ),
    ],
)
def test_an_optimiser_whose_network_cannot_be_recovered_is_refused(tree, optimizer, cause):
    with pytest.raises(featjax.InputError, match=cause):
        fit(models.dense_stack((5, 15)), tree, rules.backprop(), optimizer)


def test_a_loss_is_not_taken_for_the_squared_error_where_it_only_starts_as_one(tree):
    arguments = models.dense_stack((5, 15)), tree, rules.contrastive_hebbian(), optax.sgd(0.1)
    with pytest.raises(featjax.InputError, match="squared error or a cross-entropy"):
        fit(*arguments, loss=lambda z, y: optax.huber_loss(z, y, delta=100))


# What a notebook's cells would change between calls.
SETTINGS = {}


class Scaled(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        weight = self.param("weight", lambda key: jnp.full((1, 2), SETTINGS["start"]))
        hidden = SETTINGS["model"] * x.reshape(len(x), -1)[:, :1]
        return hidden @ weight, {"hidden": hidden}


class ScaledRule(type(rules.backprop())):
    def update(self, layers, state, batch):
        return optax.tree.scale(SETTINGS["rule"], super().update(layers, state, batch)[0]), state


def scaled_loss(z, y):
    return SETTINGS["loss"] * (z - y) ** 2


def scaled_sgd(rate):
    return optax.sgd(SETTINGS["optimizer"] * rate)


def test_no_program_outlives_a_change_to_what_the_users_code_reads():
    names, digests = ("start", "model", "rule", "loss", "optimizer"), set()
    arguments = Scaled(), ([[1.0]], [[0.0, 0.0]]), ScaledRule()
    for changed in None, *names:
        SETTINGS.update({name: 2.0 if name == changed else 1.0 for name in names})
        curves = fit(*arguments, scaled_sgd, learning_rate=0.01, loss=scaled_loss, steps=1)
        start, gain, *factors = SETTINGS.values()
        weight = start * (1 - 0.02 * gain**2 * np.prod(factors))
        np.testing.assert_allclose(curves.error[0, -1], 2 * (gain * weight) ** 2, 1e-5)
        digests.add(training.check_rule(*arguments, scaled_loss))
    assert len(digests) == 4  # It sees neither the start nor the optimiser.


def test_nor_does_an_image_models():
    images = np.arange(8, dtype=np.uint8).reshape(8, 1, 1, 1).repeat(3, axis=3)
    data, losses = (images, np.arange(8) // 4), []
    for gain in 1.0, 0.0:
        SETTINGS.update(start=1.0, model=gain)
        trained = training.train_classifier(Scaled(), data, data, epochs=2, learning_rate=0.5)
        losses.append(trained.history.train_loss.values[-1])
        assert trained.network.activations(images)["hidden"].any() == bool(gain)
    assert losses[0] < 0.6 and losses[1] == pytest.approx(np.log(2))


def test_a_stack_that_holds_a_list_is_trained_and_probed():
    model = models.Stack(
        [nn.Conv(2, (3, 3)), nn.relu, nn.Sequential([lambda x: x.mean((1, 2)), nn.Dense(2)])]
    )
    images = np.random.default_rng(0).integers(256, size=(8, 16, 16, 3), dtype=np.uint8)
    data = images, np.arange(8) % 2
    network = training.train_classifier(model, data, data, epochs=1).network
    _, expected = model.apply(network.variables, (images / 255 - network.mean) / network.std)
    found = network.activations(images)["hidden1"]
    np.testing.assert_allclose(found, expected["hidden1"].reshape(8, -1), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*had not settled")
@pytest.mark.parametrize("name", rules.FAMILIES)
def test_an_mlps_slope_acts_the_same_in_a_shared_program_as_in_the_core(name):
    x, y = np.random.default_rng(0).normal(size=(2, 6, 3)).astype(np.float32)
    model, rule = models.MLP(3, (4,), negative_slope=0.3), rules.FAMILIES[name].make()
    options = {"learning_rate": 0.02, "record": "target_alignment"}
    fit(model.clone(negative_slope=0.9), (x, y), rule, optax.sgd, steps=2, **options)
    with compilations() as compiled:
        curves = fit(model, (x, y), rule, optax.sgd, steps=2, **options)
    assert not compiled
    state = featjax.init(model, rule, optax.sgd, jax.random.key(0), x, learning_rate=0.02)
    state, _ = featjax.train(state, (np.stack([x, x]), np.stack([y, y])))
    error = np.sum((featjax.predict(state, x) - y) ** 2)
    np.testing.assert_allclose(curves.error[0, -1], error, rtol=1e-3)
