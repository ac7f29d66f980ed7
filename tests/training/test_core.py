"""`init`, `step`, `train` and `predict`, against plain loops and finite differences."""

import flax.linen as nn
import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import featjax
from featjax import fit, init, predict, rules, step, train
from featjax.models import dense_stack, feedforward

RNG = np.random.default_rng(0)
XS, YS = RNG.normal(size=(4, 5, 3)), RNG.normal(size=(4, 5, 2))
X, Y, KEY = XS[0], YS[0], jax.random.key(0)
MODEL, SGD, BACKPROP = dense_stack((4, 2)), optax.sgd(0.1), rules.backprop()


def close(a, b, tolerance=1e-5):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, tolerance, tolerance), a, b)


@pytest.mark.newest
def test_steps_are_a_hand_written_optax_loop():
    adam, params = optax.adam(0.05), MODEL.init(KEY, X)["params"]

    def outputs(params, x):
        return MODEL.apply({"params": params}, x)[0]

    @jax.jit
    def by_hand(params, moments, x, y):
        gradients = jax.grad(lambda p: optax.l2_loss(outputs(p, x), y).sum(1).mean())(params)
        updates, moments = adam.update(gradients, moments)
        return optax.apply_updates(params, updates), moments

    state = first = init(MODEL, BACKPROP, adam, KEY, X)
    moments, expected = adam.init(params), []
    for x, y in zip(XS, YS, strict=True):
        state, before = step(state, (x, y))
        close(before, outputs(params, x))
        params, moments = by_hand(params, moments, x, y)
        expected.append(outputs(params, X))
    last, saved = train(first, (XS, YS), save=lambda state: {"y": predict(state, X)})
    close((state.params, last.params, last.optimizer_state), (params, params, moments))
    close(saved, {"y": np.stack(expected)})
    assert (first.step, last.step) == (0, 4)


# Few settling steps keep these quick. The gradients are of what the rule computes, settled or not.
FAMILIES = {
    "backprop": {},
    "contrastive Hebbian": {"gamma": 0.3, "eta": 0.02},
    "predictive coding": {"steps": 3},
    "equilibrium propagation": {"steps": 3},
    "Hopfield propagation": {"steps": 3},
    "random feedback": {},
    "direct feedback": {},
    "sign symmetry": {},
    "Kolen-Pollack": {},
    "node perturbation": {},
    "weight perturbation": {},
}
DEEP = {"gamma": 0.2, "eta": -0.02, "euler_updates": 3}
CASES = {
    **{name: (MODEL, rules.FAMILIES[name].make(**numbers)) for name, numbers in FAMILIES.items()},
    "no feedback": (MODEL, rules.contrastive_hebbian(0.0, 0.01)),
    "euler": (dense_stack((3, 3, 2)), rules.contrastive_hebbian(**DEEP)),
    "steady": (
        dense_stack((3, 3, 2), None, False),
        rules.contrastive_hebbian(**DEEP, dynamics="steady"),
    ),
}


def test_every_family_is_a_case():
    assert {name for name, family in rules.FAMILIES.items() if not family.frozen} == set(FAMILIES)


@pytest.mark.parametrize("name", CASES)
def test_gradients_are_finite_differences(name):
    """With respect to each of the rule's numbers, the rate, the weights, the inputs and targets."""
    model, rule = CASES[name]

    def error(rule, rate, params, xs, ys):
        state = init(model, rule, optax.sgd(rate), KEY, X, params=params)
        return jnp.sum((predict(train(state, (xs, ys))[0], X) - Y) ** 2)

    with jax.enable_x64():
        shapes = jax.eval_shape(model.init, KEY, X)["params"]
        params = jax.tree.map(lambda like: RNG.normal(0, 0.5, like.shape), shapes)
        leaves, tree = jax.tree.flatten(jax.tree.map(np.float64, (rule, 0.1, params, XS, YS)))
        both = jax.jit(jax.value_and_grad(lambda leaves: error(*tree.unflatten(leaves))))
        slopes = []
        for i, gradient in enumerate(both(leaves)[1]):
            nudge = 1e-6 * RNG.normal(size=gradient.shape)
            up, down = (
                both([*leaves[:i], leaves[i] + x, *leaves[i + 1 :]])[0] for x in (nudge, -nudge)
            )
            slopes.append(float(up - down) / 2)
            assert np.sum(gradient * nudge) == pytest.approx(slopes[-1], rel=1e-4, abs=1e-13)
        assert np.count_nonzero(slopes) >= len(leaves) - 1  # One-step dynamics have no dt.


def test_at_the_kink_the_gradient_is_the_anti_hebbian_slope():
    def error(eta):
        state = init(MODEL, rules.contrastive_hebbian(0.0, eta), SGD, KEY, X)
        return jnp.sum((predict(train(state, (XS, YS))[0], X) - Y) ** 2)

    with jax.enable_x64():
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(error)))(np.array([-1e-7, 0, 1e-7]))
        below, above = np.diff(values) / 1e-7
    assert slopes[1] == pytest.approx(below, rel=1e-4) != above


@pytest.mark.newest
def test_a_state_leaves_one_transform_and_enters_another():
    """The optimiser has closed over a traced rate, and the rule's count of steps is not traced."""

    def start(rate, dt):
        optimizer = optax.chain(optax.clip(1.0), optax.sgd(rate, momentum=0.5))
        return init(MODEL, rules.predictive_coding(3, dt), optimizer, KEY, X)

    def error(state):
        return jnp.sum(predict(train(state, (XS, YS))[0], X) ** 2)

    rates, dts = np.array([0.05, 0.2]), np.array([0.1, 0.3])
    with jax.checking_leaks():
        states = jax.jit(jax.vmap(start))(rates, dts)
    plain = jax.jit(error)(start(0.2, 0.3))
    assert jax.jit(jax.vmap(error))(states)[1] == pytest.approx(float(plain), rel=1e-5)
    outside = jax.grad(lambda rates: jax.vmap(jax.jit(error))(jax.vmap(start)(rates, dts)).sum())
    inside = jax.vmap(jax.grad(lambda rate, dt: error(start(rate, dt))))
    close(outside(rates), jax.jit(inside)(rates, dts), 1e-4)


def test_a_state_is_plain_arrays():
    state = init(MODEL, rules.kolen_pollack(), optax.adam, KEY, X, learning_rate=0.1)
    halfway, _ = train(state, (XS[:2], YS[:2]))
    restored = flax.serialization.from_bytes(state, flax.serialization.to_bytes(halfway))
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(restored))
    close(train(restored, (XS[2:], YS[2:]))[0], train(state, (XS, YS))[0])


@pytest.mark.parametrize(
    "optimizer", [optax.lbfgs(), optax.contrib.schedule_free_sgd(0.1)], ids=["lbfgs", "free"]
)
def test_fit_is_the_core_with_the_seeds_key(optimizer):
    rule, labels = rules.node_perturbation(), np.arange(5) % 2
    loss = optax.softmax_cross_entropy_with_integer_labels
    curves = fit(MODEL, (X, labels), rule, optimizer, steps=3, seeds=[2**40 + 1], loss=loss)
    with jax.enable_x64():
        key = jax.random.key(2**40 + 1)
    state = init(MODEL, rule, optimizer, key, X, loss)
    state, _ = train(state, (np.stack([X] * 3), np.stack([labels] * 3)))
    close(featjax.training.states(curves.isel(seed=0)).params, state.params, 1e-3)


def test_a_schedule_free_state_holds_the_weights_that_predict():
    optimizer, params = optax.contrib.schedule_free_sgd(0.3), MODEL.init(KEY, X)["params"]
    moments = optimizer.init(params)
    gradient = jax.jit(
        jax.grad(lambda p, x, y: optax.l2_loss(MODEL.apply({"params": p}, x)[0], y).sum(1).mean())
    )
    for x, y in zip(XS, YS, strict=True):
        updates, moments = optimizer.update(gradient(params, x, y), moments, params)
        params = optax.apply_updates(params, updates)
    state, _ = train(init(MODEL, BACKPROP, optimizer, KEY, X), (XS, YS))
    close(state.params, optax.contrib.schedule_free_eval_params(moments, params))
    assert optax.tree.norm(optax.tree.sub(state.params, params)) > 1e-3


GAIN = 1.0


class Scaled(rules.Rule):
    def update(self, layers, state, batch):
        gradients = jax.grad(lambda layers: batch.loss(feedforward(layers, batch.x)[-1]))(layers)
        return optax.tree.scale(GAIN, gradients), state


def test_a_users_code_is_not_remembered(monkeypatch):
    state = init(MODEL, Scaled(), SGD, KEY, X)
    moved, _ = train(state, (XS, YS))
    monkeypatch.setitem(globals(), "GAIN", 0.0)
    close(train(state, (XS, YS))[0].params, state.params, 0)
    assert not np.allclose(predict(moved, X), predict(state, X))


def test_a_loss_of_the_users_is_recognised_or_learned():
    def end(loss, rule):
        return predict(train(init(MODEL, rule, SGD, KEY, X, loss), (XS, YS))[0], X)

    rule = rules.contrastive_hebbian(0.5)
    close(jax.jit(lambda: end(lambda a, b: (a - b) ** 2 / 2, rule))(), end(None, rule))
    slope = jax.grad(lambda c: end(lambda a, b: c * (a - b) ** 2 / 2, BACKPROP).sum())(1.0)
    rate = jax.grad(
        lambda c: predict(
            train(init(MODEL, BACKPROP, optax.sgd(c / 10), KEY, X), (XS, YS))[0], X
        ).sum()
    )
    assert slope == pytest.approx(float(rate(1.0)), rel=1e-4)


def test_a_class_that_the_model_lacks_gives_nan():
    state = init(MODEL, BACKPROP, SGD, KEY, X, optax.softmax_cross_entropy)
    assert np.isnan(predict(step(state, (X, np.arange(5)))[0], X)).all()


def test_reverse_mode_keeps_one_state_a_step(tree):
    def error(gamma):
        model, rule = dense_stack((32, 15), None, False), rules.contrastive_hebbian
        state = init(model, rule(gamma, dynamics="euler"), SGD, KEY, tree.inputs)
        batches = [jnp.broadcast_to(x, (10_000, *x.shape)) for x in (tree.inputs, tree.targets)]
        return predict(train(state, batches)[0], tree.inputs).sum()

    assert jax.jit(jax.grad(error)).lower(0.1).compile().memory_analysis().temp_size_in_bytes < 1e8


class Whole(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(x)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": Whole(), "rule": rules.sign_symmetry()}, "layer by layer"),
        ({"model": "mlp"}, "a Flax module"),
        ({"rule": rules.contrastive_hebbian([0, 1])}, "gamma must be one number"),
        ({"rule": rules.sign_symmetry(scale=np.ones(4))}, "scale must be one number"),
        ({"rule": rules.contrastive_hebbian(), "loss": optax.huber_loss}, "cross-entropy"),
        ({"loss": lambda a, b: (a - a.mean(0) - b) ** 2}, "couples the items"),
        ({"optimizer": optax.sgd}, "and a learning_rate"),
        ({"optimizer": optax.sgd, "learning_rate": [0.1, 0.2]}, "one number"),
        ({"optimizer": featjax.training.last_layer_only(optax.sgd)(0.1), "model": Whole()}, "last"),
        ({"key": 0}, "jax.random.key"),
        ({"x": X[0]}, r"x\[None\]"),
        ({"params": {"layers_0": {}}}, "names and the shapes"),
    ],
)
def test_mistakes_in_init(change, words):
    with pytest.raises(featjax.InputError, match=words):
        init(**{"model": MODEL, "rule": BACKPROP, "optimizer": SGD, "key": KEY, "x": X} | change)


@pytest.mark.parametrize(
    ("function", "batch", "words"),
    [
        (step, (X, Y[:, :1]), r"outputs of shape \(5, 2\)"),
        (step, (X, Y[:, 0]), "class numbers as integers"),
        (step, (X, Y[:4]), "equally long"),
        (step, (X, np.ma.masked_less(Y, 0)), "masked"),
        (step, (X, np.array(list("ababa"))), "classes as text"),
        (step, X, "a pair"),
        (train, (X, Y), r"xs\[:, None\]"),
    ],
)
def test_mistakes_in_a_batch(function, batch, words):
    with pytest.raises(featjax.InputError, match=words):
        function(init(MODEL, BACKPROP, SGD, KEY, X), batch)
