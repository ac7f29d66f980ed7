"""`trajectory`, against `simulate` and finite differences."""

import jax
import numpy as np
import pytest

from featjax import InputError, rules
from featjax.datasets import Task

RNG = np.random.default_rng(0)
TASK = Task(RNG.normal(size=(5, 3)), RNG.normal(size=(5, 4)))


@pytest.mark.parametrize(
    ("hidden", "dynamics"), [((6,), "one_step"), ((4, 3), "euler"), ((4, 3), "steady")]
)
def test_it_is_simulate_and_its_gradients_are_finite_differences(hidden, dynamics):
    weights = rules.initial_weights(TASK, hidden=hidden, init_scale=0.2)
    options = {"epochs": 12, "dynamics": dynamics, "euler_updates": 9}
    expected = rules.simulate(
        TASK, 0.2, 0.01, weights=weights, learning_rate=0.02, record_every=1, snapshots=[12],
        dtype="float64", **options,
    ).squeeze()  # fmt: skip

    def run(task, weights, gamma, eta, rate):
        last, error = rules.trajectory(task, weights, gamma, eta, learning_rate=rate, **options)
        return error[-1], (last, error)

    with jax.enable_x64():
        leaves, tree = jax.tree.flatten(((TASK.inputs, TASK.targets), weights, 0.2, 0.01, 0.02))
        both = jax.jit(jax.value_and_grad(lambda x: run(*tree.unflatten(x)), has_aux=True))
        (_, (last, error)), gradients = both(leaves)
        np.testing.assert_allclose(error, expected.error, 1e-9)
        np.testing.assert_allclose(last[0], expected.weights_1, atol=1e-10)
        for i, gradient in enumerate(gradients):
            nudge = 1e-6 * RNG.normal(size=gradient.shape)
            moved = ([*leaves[:i], leaves[i] + x, *leaves[i + 1 :]] for x in (nudge, -nudge))
            up, down = (both(x)[0][0] for x in moved)
            assert np.sum(gradient * nudge) == pytest.approx(float(up - down) / 2, rel=1e-5, abs=0)


@pytest.mark.newest
def test_float32_follows_the_papers_curves_from_tiny_weights(tree):
    gammas, weights = np.array([-1.0, 0.0, 1.0]), rules.initial_weights(tree)
    expected = rules.simulate(tree, gammas, record_every=1, snapshots=[10_000], dtype="float64")
    last, error = jax.vmap(lambda x: rules.trajectory(tree, weights, x, epochs=10_000))(gammas)
    assert error.dtype == np.float32
    np.testing.assert_allclose(error, expected.error.squeeze(), atol=0.01)
    np.testing.assert_allclose(last[1], expected.weights_2.squeeze(), atol=1e-3)


def test_reverse_mode_through_the_papers_epochs_is_small(tree):
    weights = rules.initial_weights(tree, init_scale=0.01)

    def error(gamma):
        return rules.trajectory(tree, weights, gamma, epochs=10_000, dynamics="euler")[1].sum()

    assert jax.jit(jax.grad(error)).lower(0.1).compile().memory_analysis().temp_size_in_bytes < 1e8


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"weights": rules.initial_weights(TASK)}, "jax_enable_x64"),
        ({"weights": [np.ones((3, 2)), np.ones((2, 4))]}, r"\(out, in\)"),
        ({"weights": rules.initial_weights(TASK, hidden=(2, 2), init_scale=1)}, "one hidden"),
        ({"gamma": [0, 1]}, "jax.vmap"),
        ({"task": TASK.inputs}, "must be a Task"),
        ({"dynamics": "fast"}, "Unknown dynamics"),
    ],
)
def test_mistakes(change, words):
    usual = {"task": TASK, "weights": rules.initial_weights(TASK, init_scale=0.1), "epochs": 3}
    with pytest.raises(InputError, match=words):
        rules.trajectory(**usual | change)
