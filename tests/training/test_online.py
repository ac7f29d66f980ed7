"""One conformance suite holds both of `fit`'s back ends to a plain loop in NumPy."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit, softmax

import featjax
from featjax import Phase, fit, kernels, models, rules

pytestmark = pytest.mark.newest
SETS = kernels.instruction_sets()
BACKENDS = ["portable", *SETS]
RNG = np.random.default_rng(0)
# Some inputs are 0, and one item's all are: there a rectifier starts at its kink.
X = RNG.normal(size=(7, 5)) * (RNG.random((7, 5)) < 0.7) * (np.arange(7) != 2)[:, None]
Y = np.eye(3)[RNG.integers(0, 3, 7)]
MASK = (RNG.random((7, 3)) < 0.3) | (np.arange(7) == 4)[:, None]
HIDDEN, STEPS = 11, 30
ACTIVATIONS = {
    "linear": (None, lambda a: a, np.ones_like),
    "rectifier": (jax.nn.relu, lambda a: np.maximum(a, 0), lambda a: 1.0 * (a > 0)),
    "tanh": (jnp.tanh, np.tanh, lambda a: np.cosh(a) ** -2),
    "leaky": (None, lambda a: np.where(a < 0, 0.2 * a, a), lambda a: np.where(a < 0, 0.2, 1)),
}
LOSSES = {
    "squared": (None, lambda z: z),
    "sigmoid": (optax.sigmoid_binary_cross_entropy, expit),
    "softmax": (optax.softmax_cross_entropy, softmax),
}
RULES = {
    "backprop": rules.backprop(),
    "contrastive": rules.contrastive_hebbian([-0.5, 0, 0.7], [-0.02, 0, 0.03]),
    "feedback": rules.random_feedback(),
    "direct": rules.random_feedback(direct=True),
}


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    sets = [] if request.param == "portable" else [request.param]
    monkeypatch.setattr(kernels, "instruction_sets", lambda: sets)
    return f"compiled ({request.param})" if sets else "portable"


def plain_loop(start, x, y, mask, rate, activation, link, gamma=0.0, eta=0.0, back=None):
    """The literal equations, a trial at a time. The contrastive update is a difference of
    phases."""
    _, f, slope = ACTIVATIONS[activation]
    (w1, b1, w2, b2), outputs = (np.array(each, float) for each in start), []
    biases = b1.ndim > 0
    for x_t, y_t, masked in zip(x, y, mask, strict=True):
        a = w1 @ x_t + b1
        h = f(a)
        outputs.append(w2 @ h + b2)
        y_hat = link(outputs[-1])
        y_t = np.where(masked, y_hat, y_t)
        if gamma:
            free, clamped = (f(a + gamma * w2.T @ top) for top in (y_hat, y_t))
            delta, change = (clamped - free) / gamma, np.outer(y_t, clamped) - np.outer(y_hat, free)
        else:
            delta = slope(a) * ((w2.T if back is None else back) @ (y_t - y_hat))
            change = np.outer(y_t - y_hat, h)
        if eta > 0:
            hebbian = np.outer(h, x_t) - h[:, None] ** 2 * w1
        else:
            hebbian = np.outer(h, x_t) / (1 + np.sum(w1**2, axis=1, keepdims=True))
        w1, w2 = w1 + rate * np.outer(delta, x_t) + eta * hebbian, w2 + rate * change
        b1, b2 = b1 + biases * rate * delta, b2 + biases * rate * (y_t - y_hat)
    return (w1, b1, w2, b2), np.array(outputs)


def parameters(snapshot):
    names = "weights_1", "bias_1", "weights_2", "bias_2"
    return [snapshot[name].values if name in snapshot else 0 for name in names]


def feedback_weights(snapshot, rule):
    """The state's leaves are in the order of their names, and kernels are (in, out)."""
    if "rule_state" not in snapshot:
        return None
    last = snapshot.rule_state.values[-3 * HIDDEN :]
    return last.reshape(3, HIDDEN).T if rule == "direct" else last.reshape(HIDDEN, 3)


@pytest.mark.parametrize(
    ("rule", "activation", "loss", "bias", "masked", "shuffle", "dtype"),
    [
        ("backprop", "rectifier", "squared", True, False, False, "float32"),
        ("backprop", "tanh", "softmax", True, False, True, "float64"),
        ("backprop", "leaky", "sigmoid", True, True, False, "float64"),
        ("contrastive", "linear", "squared", False, True, True, "float64"),
        ("contrastive", "rectifier", "squared", True, True, False, "float64"),
        ("contrastive", "tanh", "sigmoid", True, False, False, "float64"),
        ("contrastive", "tanh", "softmax", True, False, True, "float32"),
        ("contrastive", "leaky", "squared", True, False, False, "float32"),
        ("feedback", "tanh", "sigmoid", True, True, True, "float32"),
        ("direct", "linear", "squared", False, False, False, "float64"),
    ],
)
def test_it_follows_a_plain_loop(backend, rule, activation, loss, bias, masked, shuffle, dtype):
    model = models.dense_stack((HIDDEN, 3), ACTIVATIONS[activation][0], bias)
    model = models.MLP(3, (HIDDEN,)) if activation == "leaky" else model
    mask, (function, link) = MASK & masked, LOSSES[loss]
    curves = fit(
        model,
        (np.roll(X, -2, axis=0), np.ma.masked_array(Y, mask)),
        RULES[rule],
        optax.sgd,
        learning_rate=[0.02, 0.05],
        steps=STEPS,
        batch_size=1,
        seeds=3,
        loss=function,
        shuffle=shuffle,
        record=["outputs"],
        record_every=7,
        snapshots=[0, STEPS],
        dtype=dtype,
    )
    assert curves.backend == backend
    x, close = np.roll(X, -2, axis=0), 1e-9 if dtype == "float64" else 2e-5
    for values in itertools.product(*(curves[dim].values for dim in curves.diverged.dims)):
        at = dict(zip(curves.diverged.dims, values, strict=True))
        one, numbers = curves.sel(at), {key: at[key] for key in ("gamma", "eta") if key in at}
        first, last, rows = one.sel(snapshot=0), one.sel(snapshot=STEPS), one.shown.values
        end, outputs = plain_loop(
            parameters(first),
            x[rows],
            Y[rows],
            mask[rows],
            at["learning_rate"],
            activation,
            link,
            back=feedback_weights(first, rule),
            **numbers,
        )
        np.testing.assert_allclose(one.outputs, outputs, close, close)
        for ours, theirs in zip(parameters(last), end, strict=True):
            np.testing.assert_allclose(ours, theirs, close, close)
        answers = [
            link(end[2] @ ACTIVATIONS[activation][1](end[0] @ i + end[1]) + end[3]) for i in x
        ]
        np.testing.assert_allclose(one.error[-1], np.sum(~mask * (Y - answers) ** 2), 10 * close)


@pytest.mark.skipif(not SETS, reason="needs the kernel")
def test_the_back_ends_agree_on_a_long_curriculum_with_every_measure(monkeypatch):
    def task(seed):
        return np.random.default_rng(seed).normal(size=X.shape), Y

    def run():
        phases = [
            Phase(task, 2200),
            Phase((X, Y), order=lambda seed: [seed % 7, 1, 1], feedback=[0]),
        ]
        return fit(
            models.dense_stack((HIDDEN, 3)),
            phases,
            rules.contrastive_hebbian(0.1, 1e-4),
            optax.sgd(0.02),
            batch_size=1,
            seeds=11,
            val={"a": (X, Y)},
            record=["outputs", "update_angle", "target_alignment", "kernel_distance"],
            record_every=[*range(150), 2150, 2203],
            snapshots=[2100],
            stimuli=X,
            dtype="float64",
        )

    compiled = run()
    monkeypatch.setenv("FEATJAX_CPU_KERNEL", "0")
    portable = run()
    assert (compiled.backend, portable.backend) == (f"compiled ({SETS[0]})", "portable")
    for name in portable.drop_vars("state"):
        np.testing.assert_allclose(compiled[name], portable[name], 1e-6, 1e-6, err_msg=name)


def frozen(rate):
    return optax.chain(
        optax.sgd(rate / 2),
        optax.masked(optax.set_to_zero(), {"layers_0": True, "layers_2": False}),
    )


def test_a_frozen_layer_stays_and_the_other_learns_at_its_own_rate(backend):
    options = {"steps": 5, "batch_size": 1, "snapshots": [0, 5], "shuffle": False}
    model = models.dense_stack((HIDDEN, 3))
    curves = fit(model, (X, Y), rules.backprop(), frozen, learning_rate=0.1, **options)
    (w1, b1, w2, b2), after = (parameters(curves.sel(seed=0, snapshot=i)) for i in (0, 5))
    for h, y in zip(np.tanh(X[:5] @ w1.T + b1), Y, strict=False):
        error = 0.05 * (y - w2 @ h - b2)
        w2, b2 = w2 + np.outer(error, h), b2 + error
    assert curves.backend == backend
    for ours, theirs in zip(after, (w1, b1, w2, b2), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


class Doubled(type(rules.backprop())):
    def update(self, layers, state, batch):
        return optax.tree.scale(2, super().update(layers, state, batch)[0]), state


@pytest.mark.skipif(not SETS, reason="needs the kernel")
@pytest.mark.parametrize(
    "change",
    [
        {"optimizer": optax.chain(optax.clip(0.1), optax.adam(optax.linear_schedule(0.1, 0, 9)))},
        {
            "optimizer": optax.chain(optax.scale_by_trust_ratio(), optax.sgd(0.02, 0.5)),
            "rule": Doubled(),
        },
        {
            "loss": optax.softmax_cross_entropy,
            "task": (X, 2 * Y),
            "rule": rules.node_perturbation(0.3),
        },
        {"model": models.Stack([nn.Dense(4), nn.LayerNorm(), nn.Dropout(0.3), nn.Dense(3)])},
    ],
)
def test_the_kernel_follows_any_optimiser_rule_and_model(change, monkeypatch):
    usual = {"model": models.dense_stack((4, 3)), "rule": rules.backprop(), "batch_size": 1}
    usual |= {"optimizer": optax.sgd(0.02), "task": (X, Y), "steps": 12, "record": ["outputs"]}
    compiled = fit(**usual | change)
    monkeypatch.setenv("FEATJAX_CPU_KERNEL", "0")
    assert compiled.backend.startswith("compiled")
    np.testing.assert_allclose(compiled.outputs, fit(**usual | change).outputs, 1e-3, 1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"model": models.Stack([nn.Dense(4, dtype=jnp.bfloat16), nn.relu, nn.Dense(3)])},
        {"model": models.Stack([nn.Dense(4), jnp.sort, nn.Dense(3)])},
        {"model": models.dense_stack((999, 3))},
        {"rule": rules.predictive_coding(steps=[3, 4])},
        {"batch_size": 2},
    ],
)
def test_the_kernel_takes_nothing_that_it_would_get_wrong(change, monkeypatch):
    def stop(training, *_):
        raise LookupError(training.backend)

    monkeypatch.setattr(featjax.training.trainer.Trainer, "start", stop)
    usual = {"model": models.dense_stack((4, 3)), "rule": rules.backprop(), "batch_size": 1}
    usual |= {"optimizer": optax.sgd(0.1), "task": (X, Y)}
    with pytest.raises(LookupError, match="None"):
        fit(**usual | change)


def test_a_network_that_diverges_leaves_its_neighbours_alone(backend):
    model, options = models.dense_stack((HIDDEN, 3), None), {"batch_size": 1, "steps": 200}
    options |= {"record": ["outputs"], "shuffle": False}
    both = fit(model, (X, Y), rules.backprop(), optax.sgd, learning_rate=[0.02, 5], **options)
    one = fit(model, (X, Y), rules.backprop(), optax.sgd, learning_rate=[0.02, 0.01], **options)
    assert both.diverged.values.ravel().tolist() == [False, True]
    np.testing.assert_array_equal(both.outputs[0], one.outputs[0])
    assert both.outputs[1, 0, 0].notnull().all()
    assert both.outputs[1, 0, 20:].isnull().all()
