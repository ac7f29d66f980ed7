"""A user's rule in the simulator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

from featjax.rules import (
    draw_maps,
    feedback_alignment,
    hallmarks,
    initial_weights,
    simulate,
    simulate_rule,
)

RECORD = ("error", "mode_strength", "weight_norm", "update_norm")


def descent(weights, x, y, rate):
    gradients = jax.grad(lambda w: jnp.sum((y - x @ w[0].T @ w[1].T) ** 2) / 2)(weights)
    return [-rate * each for each in gradients]


def test_gradient_descent_gets_the_same_records_and_hallmarks(tree):
    options = {"seeds": 2, "epochs": 1005, "record": RECORD, "snapshots": [7]}
    own = simulate_rule(tree, descent, {"rate": [0.03, 9.0]}, **options)
    expected = simulate(tree, learning_rate=0.03, dtype="float64", **options)
    expected = expected.squeeze(["gamma", "eta"]).sel(term=["total"]).reset_coords(drop=True)
    found = own.sel(rate=0.03).reset_coords(drop=True)
    xr.testing.assert_allclose(found, expected, atol=1e-4)
    xr.testing.assert_allclose(
        hallmarks(found, tree), hallmarks(expected, tree), rtol=1e-3, atol=1e-9
    )
    assert own.diverged.values.tolist() == [[False] * 2, [True] * 2]


def test_a_rule_that_depends_on_the_basis_sees_the_real_one(tree):
    def signs(weights, x, y, epoch, rate):
        return [rate / (1 + epoch) * jnp.sign(each) for each in descent(weights, x, y, 1)]

    found = simulate_rule(tree, signs, {"rate": 0.1}, epochs=25, init_scale=0.1, snapshots=[25])
    w1, w2 = initial_weights(tree, init_scale=0.1)
    for epoch in range(25):
        error, rate = tree.targets.T - w2 @ w1, 0.1 / (1 + epoch)
        w1, w2 = w1 + rate * np.sign(w2.T @ error), w2 + rate * np.sign(error @ w1.T)
    np.testing.assert_allclose(found.weights_1.squeeze(), w1, atol=1e-7)
    assert found.error[0, -1] == pytest.approx(((tree.targets.T - w2 @ w1) ** 2).sum(), rel=1e-6)


def test_feedback_alignment_keeps_each_seeds_matrix(tree):
    found = simulate_rule(tree, feedback_alignment, seeds=[5, 3], epochs=200, snapshots=[200])
    key = jax.random.fold_in(jax.random.key(3), 1)
    feedback = 0.1 * np.float64(jax.random.normal(key, (15, 32)))
    w1, w2 = initial_weights(tree, 3)
    for _ in range(200):
        error = tree.targets.T - w2 @ w1
        w1, w2 = w1 + 0.005 * feedback.T @ error, w2 + 0.005 * error @ w1.T
    np.testing.assert_allclose(found.weights_2.sel(seed=3).squeeze(), w2, atol=1e-9)
    assert found.error.sel(seed=3, epoch=200) < 20


def test_maps_over_any_parameters():
    coords = {r"$\a$": [1.0, 0.1, 0.01, 0.001], "b": [0, 1, 2], "seed": [0, 1]}
    error = xr.DataArray(np.arange(24.0).reshape(4, 3, 2), coords).where(lambda e: e > 1)
    figure = draw_maps(error.to_dataset(name="final_error"), r"$\a$", "b", ["final_error"])
    figure.draw_without_rendering()
    values, diverged = (mesh.get_array() for mesh in figure.axes[0].collections)
    np.testing.assert_array_equal(values[1], [20.5, 14.5, 8.5, 2.5])
    assert np.argwhere(~diverged.mask).tolist() == [[0, 3]]
    assert (figure.axes[0].get_xscale(), figure.axes[0].get_yscale()) == ("symlog", "linear")
    with pytest.raises(ValueError, match="Select one value"):
        draw_maps(error.expand_dims(c=2).to_dataset(name="lag"), r"$\a$", "b", ["lag"])


@pytest.mark.parametrize(
    ("rule", "parameters", "message"),
    [
        (descent, {}, "missing a required argument: 'rate'"),
        (descent, {"rate": 1, "decay": 1}, "unexpected keyword"),
        (descent, {"rate": [1, 1]}, "twice"),
        (lambda w, x, y, seed: w, {"seed": 1}, "cannot be named 'seed'"),
        (lambda w, x, y: [w[0].T, w[1]], {}, r"shapes, \[\(32, 8\), \(15, 32\)\], not \[\(8, 32"),
    ],
)
def test_mistakes_name_the_cause(tree, rule, parameters, message):
    with pytest.raises(ValueError, match=message):
        simulate_rule(tree, rule, parameters)
