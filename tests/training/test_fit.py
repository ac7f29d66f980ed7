"""`fit`, against hand-written Optax loops and `simulate`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr

from featjax import fit, rules
from featjax.analysis import optim
from featjax.base import devices
from featjax.models import ResNet18, Stack, dense_stack, feedforward
from featjax.rules import backprop, contrastive_hebbian
from featjax.sweeps import engine
from featjax.training import Recipe, epochs, trainer

RNG = np.random.default_rng(0)
X, CLASSES = RNG.normal(size=(12, 5)).astype(np.float32), np.arange(12) % 3
Y, MODEL, ADAM, SGD = np.eye(3)[CLASSES], dense_stack((7, 3)), optax.adam(0.02), optax.sgd(0.1)


def by_hand(model, x, y, optimizer, loss, steps, seed=0):
    def mean_loss(variables):
        return loss(model.apply(variables, x)[0], y).sum() / len(x)

    update = optax.with_extra_args_support(optimizer).update

    @jax.jit
    def step(variables, state):
        value, grad = jax.value_and_grad(mean_loss)(variables)
        extra = {"value": value, "grad": grad, "value_fn": mean_loss}
        updates, state = update(grad, state, variables, **extra)
        return optax.apply_updates(variables, updates), state

    variables = model.init(jax.random.key(seed), x)
    state = optimizer.init(variables)
    for _ in range(steps):
        variables, state = step(variables, state)
    return variables, mean_loss(variables)


@pytest.mark.parametrize("loss", [None, optax.softmax_cross_entropy, optax.huber_loss])
def test_backprop_is_a_hand_written_loop(loss):
    options = {"steps": 30, "seeds": [4, 1], "snapshots": [30], "stimuli": X[:2], "loss": loss}
    found = fit(MODEL, (X, CLASSES), backprop(), ADAM, val=(X[:4], Y[:4]), **options)
    assert found.error.dims == ("seed", "step") and found.step.values.tolist() == [*range(31)]
    assert found.weights_1.dims == ("seed", "snapshot", "hidden_1", "input")
    variables, expected = by_hand(MODEL, X, Y, ADAM, loss or optax.l2_loss, 30, seed=1)
    found, (outputs, hidden) = found.sel(seed=1, step=30, snapshot=30), MODEL.apply(variables, X)
    assert found.loss == pytest.approx(float(expected), rel=1e-4)
    last = variables["params"]["layers_2"]
    np.testing.assert_allclose(found.weights_2, last["kernel"].T, atol=1e-5)
    np.testing.assert_allclose(found.bias_2, last["bias"], atol=1e-5)
    np.testing.assert_allclose(found.activity_1, hidden["hidden1"][:2], atol=1e-5)
    y_hat = jax.nn.softmax(outputs) if loss is optax.softmax_cross_entropy else outputs
    assert found.error == pytest.approx(float(np.sum((Y - y_hat) ** 2)), rel=1e-4)
    assert found.val_accuracy == float(np.mean(outputs.argmax(1)[:4] == CLASSES[:4]))


SCHEDULE = optax.linear_schedule(0.3, 0, 6)


@pytest.mark.newest
@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lbfgs(),
        optax.polyak_sgd(0.5),
        optax.noisy_sgd(0.1, key=jax.random.key(3)),
        optax.MultiSteps(SGD, 2),
        SCHEDULE,
    ],
    ids=["lbfgs", "polyak", "noisy", "multi-step", "schedule"],
)
def test_optimisers_with_more_needs_are_a_hand_written_loop(optimizer):
    given, own = {"optimizer": optimizer}, optimizer
    if optimizer is SCHEDULE:
        given, own = {"optimizer": optax.sgd, "learning_rate": SCHEDULE}, optax.sgd(SCHEDULE)
    found = fit(MODEL, (X, Y), backprop(), steps=6, **given).loss.squeeze()
    expected = by_hand(
        MODEL, X, Y, optax.GradientTransformationExtraArgs(own.init, own.update), optax.l2_loss, 6
    )[1]
    assert found[-1] == pytest.approx(float(expected), rel=1e-3) and found[-1] < found[0]


class Keyed(rules.Rule):
    """Backprop, with a key in its state."""

    def init(self, layers, batch):
        return jax.random.key(1)

    def update(self, layers, state, batch):
        return backprop().update(layers, None, batch)[0], jax.random.split(state)[0]


@pytest.mark.newest
def test_a_rule_may_keep_a_key():
    a, b = (fit(MODEL, (X, Y), rule, SGD, steps=3, seeds=2) for rule in (Keyed(), backprop()))
    xr.testing.assert_allclose(a.loss, b.loss)


class Dropping(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(1, use_bias=False)(nn.Dropout(0.5, deterministic=not train)(x))


@pytest.mark.newest
@pytest.mark.parametrize("model", [Dropping(), Stack([nn.Dropout(0.5), nn.Dense(1, False)])])
def test_dropout_is_on_in_updates_and_off_in_records(model):
    """Half of the time the input is doubled, so the best weight is ½, and not 1."""
    ones = np.ones((400, 1))
    found, again = (
        fit(model, (ones, ones), backprop(), optax.sgd(0.3), steps=30, seeds=seeds)
        for seeds in ([0, 1], [1])
    )
    np.testing.assert_allclose(found.loss.sel(step=30), 0.5 * 0.5**2, atol=1e-3)
    np.testing.assert_allclose(found.loss[1], again.loss[0], rtol=1e-5)


def test_named_columns_of_val_are_matched_by_name():
    x, y = pd.DataFrame(X, columns=list("abcde")), pd.DataFrame(Y, columns=list("pqr"))
    found = fit(MODEL, (x, y), backprop(), SGD, steps=3, val=(x[[*"edcab"]], y[[*"qrp"]]))
    np.testing.assert_allclose(found.val_loss, found.loss)
    with pytest.raises(ValueError, match="only one of them has 'a', 'z'"):
        fit(MODEL, (x, y), backprop(), SGD, val=(x.rename(columns={"a": "z"}), y))


def test_accuracy_stands_beside_its_baseline(tree):
    found = fit(dense_stack((15,)), tree, backprop(), SGD, steps=0)
    assert found.baseline_accuracy == pytest.approx(1 - 32 / 120)


@pytest.mark.parametrize(
    ("hidden", "options"),
    [
        ((6,), {}),
        ((6, 5), {"dynamics": "euler", "euler_updates": 80}),
        ((6, 5), {"dynamics": "steady"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*not settled")
def test_contrastive_hebbian_is_simulate_on_a_linear_stack(tree, hidden, options):
    gamma, eta, shared = [-0.2, 0.0, 0.1], np.array([-0.02, 0.01]), {"seeds": 2, "snapshots": [40]}
    record = ["settled_error", "settled_mode_strength"]
    expected = rules.simulate(
        tree, gamma, eta, hidden=hidden, init_scale=0.2, epochs=40, record=record,
        dtype="float64", **shared, **options,
    )  # fmt: skip
    found = fit(
        dense_stack((*hidden, 15), activation=None, bias=False), tree,
        contrastive_hebbian(gamma, 8 * eta, **options), optax.sgd(8 * 0.005),
        weights=lambda seed: rules.initial_weights(tree, seed, hidden=hidden, init_scale=0.2),
        steps=40, record_every=10, record=["mode_strength"], dtype="float64", **shared,
    )  # fmt: skip
    assert found.weights_2.dims == expected.weights_2.dims
    for name, other in {"weights_1": "weights_1", **{x[8:]: x for x in record}}.items():
        np.testing.assert_allclose(found[name], expected[other], atol=1e-9)
    assert rules.hallmarks(found, tree).final_error.dims == ("gamma", "eta", "seed")


def test_contrastive_hebbian_with_tanh_follows_the_literal_equations():
    w = [RNG.normal(0, 0.5, shape) for shape in ((7, 5), (3, 7))]
    options = {"steps": 1, "weights": w, "snapshots": [1], "dtype": "float64"}
    model, rule = dense_stack((7, 3), bias=False), contrastive_hebbian([0.6, 1e-12])
    found = fit(model, (X, Y), rule, SGD, **options).squeeze()
    a = X.astype(float) @ w[0].T
    y_hat = np.tanh(a) @ w[1].T
    free, clamped = (np.tanh(a + 0.6 * top @ w[1]) for top in (y_hat, Y))
    changes = (clamped - free).T @ X / 0.6, Y.T @ clamped - y_hat.T @ free
    for i, change in enumerate(changes):
        np.testing.assert_allclose(found[f"weights_{i + 1}"][0], w[i] + change / 120, atol=1e-9)
    gradient = ((Y - y_hat) @ w[1] / np.cosh(a) ** 2).T @ X
    np.testing.assert_allclose(found.weights_1[1], w[0] + gradient / 120, atol=1e-9)


class Counting(rules.Rule):
    """Counts how often each one-hot item is shown, and adds noise of its own."""

    noise: float = 0.0
    every: int = 1

    def init(self, layers, batch):
        return jnp.zeros(batch.x.shape[1])

    def update(self, layers, seen, batch):
        gradients = jax.grad(lambda x: batch.loss(feedforward(x, batch.x)[-1]))(layers)
        noise = self.noise * jax.random.normal(batch.key) * (batch.step % self.every == 0)
        return jax.tree.map(lambda g: g + noise, gradients), seen + batch.x.sum(axis=0)

    def measures(self, layers, seen, batch):
        return {"fewest": seen.min(), "most": seen.max()}


def test_a_cell_depends_on_its_own_values_alone(tree, monkeypatch):
    def run(rule, seeds, rate, **options):
        model = dense_stack((4, 15))
        return fit(
            model,
            tree,
            rule,
            optax.adam,
            learning_rate=rate,
            steps=40,
            batch_size=3,
            seeds=seeds,
            **options,
        )

    grid = run(Counting([0.0, 0.1], [1, 3]), 3, [0.01, 0.03])
    assert grid.error.dims == ("noise", "every", "learning_rate", "seed", "step")
    assert len(np.unique(grid.error.sel(noise=0.1, step=40))) == 12
    # Each pass shows every item once.
    assert (grid.most - grid.fewest).max() == 1 and (grid.fewest.sel(step=40) == 15).all()
    cell = grid.sel(noise=0.1, every=3, learning_rate=0.03, seed=[2], step=[0, 17, 40])
    monkeypatch.setattr(trainer, "_SECONDS", 0)  # Calls now end between the records.
    alone = run(Counting(0.1, 3), [2], 0.03, record_every=[0, 17, 40])
    xr.testing.assert_allclose(alone, cell, rtol=1e-4)


def test_an_accelerators_chunks_give_the_same_curves(monkeypatch):
    def run():
        return fit(MODEL, (X, Y), contrastive_hebbian([0, 0.1, 0.2]), SGD, steps=9, seeds=23)

    usual = run()
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "memory", lambda: 1e9)
    monkeypatch.setattr(engine, "_ACCELERATOR_CELLS", 40)
    other = run()
    assert other.chunk_size == 35 and 69 % 35  # The last is padded.
    xr.testing.assert_allclose(other, usual, rtol=1e-5)


def test_divergence_is_a_result():
    options = {"learning_rate": [0.1, 50], "steps": 30, "snapshots": [0, 30]}
    found = fit(MODEL, (X, Y), backprop(), optax.sgd, **options).squeeze()
    assert found.diverged.values.tolist() == [False, True]
    assert found.accuracy.isnull()[:, [0, -1]].values.tolist() == [[0, 0], [0, 1]]
    assert found.weights_1.isnull().all(["hidden_1", "input"]).values.tolist() == [[0, 0], [0, 1]]


def flatten(x):
    return x.reshape(len(x), -1)


def test_the_classifiers_step_is_fit_on_a_convolutional_stack():
    images = RNG.integers(0, 256, (12, 4, 4, 3), np.uint8)
    model = Stack([nn.Conv(2, (3, 3)), nn.relu, flatten, nn.Dense(3)])
    loss, optimizer = (
        optax.softmax_cross_entropy_with_integer_labels,
        optim.with_coupled_decay("adam", 0.01, 0.1),
    )
    found = fit(model, (images, CLASSES), backprop(), optimizer, steps=3, loss=loss, snapshots=[3])
    recipe = Recipe(learning_rate=0.01, weight_decay=0.1)
    variables = model.init(jax.random.key(0), images / 255)
    state = epochs.initial_state(model, variables, recipe, images)
    step = jax.jit(epochs.train_step)
    for _ in range(3):
        state, _ = step(state, epochs.ImageSet(images, CLASSES), (0, 1))
    kernel = state.params["layers_0"]["kernel"]
    np.testing.assert_allclose(found.weights_1.squeeze(), kernel.reshape(-1, 2).T, atol=1e-6)


def test_a_model_that_cannot_be_hashed_is_trained():
    model = Stack([nn.Sequential([nn.Dense(4), nn.tanh, nn.Dense(4)]), nn.Dense(3)])
    found = fit(model, (X, Y), rules.random_feedback(), SGD, steps=20, snapshots=[20]).squeeze()
    assert found.loss[-1] < found.loss[0] and found["layers_2.kernel_1"].shape == (4, 4)


def test_a_sequentials_functions_are_its_layers_activations():
    model = nn.Sequential([nn.Dense(7), nn.tanh, nn.Dense(3)])
    w = [RNG.normal(0, 0.5, shape) for shape in ((7, 5), (3, 7))]
    a, b = (
        fit(x, (X, Y), contrastive_hebbian(0.5, 0.1), SGD, steps=5, weights=w)
        for x in (model, MODEL)
    )
    xr.testing.assert_allclose(a, b)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": ResNet18(3)}, "layer by layer"),
        ({"model": dense_stack((4, 2))}, "from 0 to 1"),
        ({"model": dense_stack((4, 2)), "task": (X, Y)}, r"shape \(12, 2\)"),
        ({"model": Stack([nn.Dense(3), nn.BatchNorm(False)])}, "statistics of their own"),
        ({"model": Stack([nn.Dense(4), nn.Dense(3), nn.sigmoid])}, "a linear output"),
        ({"model": Stack([nn.Dense(4), lambda x: x[:, :2], nn.Dense(3)])}, "pooling"),
        ({"loss": optax.huber_loss}, "cross-entropy"),
        ({"rule": contrastive_hebbian(dynamics="steady")}, "activation=None"),
        ({"rule": contrastive_hebbian([1, 1])}, "twice"),
        ({"rule": Counting(every=0.5)}, "every must be a whole number"),
        ({"optimizer": optax.adam}, "and a learning_rate"),
        ({"batch_size": 13}, "at most 12"),
        ({"weights": [np.ones((5, 7)), np.ones((7, 3))]}, r"\(out, in\) here"),
        ({"val": (X[:, :4], Y)}, "An input of val"),
        ({"seeds": 10**9}, "of memory"),
        ({"model": dense_stack((10**6, 10**6, 3))}, "of memory"),
        ({"rule": rules.equilibrium_propagation(beta=1e-6)}, "lost to rounding"),
        ({"rule": backprop(), "loss": lambda a, b: (a - a.mean(0) - b) ** 2}, "couples the items"),
    ],
)
def test_mistakes_name_the_cause(change, message, monkeypatch):
    monkeypatch.setattr(engine, "execute", lambda *_, **__: pytest.fail("work began"))
    usual = {"model": MODEL, "task": (X, CLASSES), "rule": contrastive_hebbian(), "optimizer": SGD}
    with pytest.raises(ValueError, match=message):
        fit(**usual | change)
