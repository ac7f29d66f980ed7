"""The simulator against the authors' curves, the literal equations, autodiff and theory."""

import jax
import numpy as np
import pytest
from helpers import reference
from sklearn.datasets import load_digits

from featjax.datasets import Task, hierarchy
from featjax.linear import literal
from featjax.rules import gradient_descent_curves, initial_weights, simulate

REFERENCE = reference()
RECORD = ("error", "mode_strength", "weight_norm", "update_norm")


def case_name(case):
    return "-".join(str(case[key]) for key in ("dynamics", "init", "inputs", "gamma", "eta"))


@pytest.mark.newest
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("auto", 0.01)])
@pytest.mark.parametrize("case", REFERENCE["cases"], ids=case_name)
def test_reference_curves(case, dtype, tolerance, form):
    one_step = case["dynamics"] == "one_step"
    curves = simulate(
        Task(REFERENCE["inputs"][case["inputs"]], REFERENCE["targets"]),
        case["gamma"],
        case["eta"],
        epochs=10_000 if one_step else case["epochs"][-1],
        record_every=case["epochs"][1],
        learning_rate=case["learning_rate"],
        weights=REFERENCE["inits"][case["init"]],
        dynamics=case["dynamics"],
        dt=case.get("dt", 0.05),
        dtype=dtype,
        record=RECORD,
    ).squeeze()
    at = curves.sel(epoch=case["epochs"])
    np.testing.assert_allclose(at.error, case["error"], rtol=0, atol=tolerance)
    if one_step:
        norms = np.transpose([case["w1_norm"], case["w2_norm"]])
        np.testing.assert_allclose(at.weight_norm, norms, rtol=0, atol=tolerance)
    if sums := case.get("update_norm_sums"):
        expected = [
            [sums["w1_contrastive"], sums["w1_hebbian"], sums["w1_total"]],
            [sums["w2"], 0, sums["w2"]],
        ]
        np.testing.assert_allclose(curves.update_norm[-1], expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("gamma", "eta"), [(0, 0), (0.05, -1e-4), (-0.3, 1e-4)])
def test_digits_follow_the_literal_equations(gamma, eta):
    """Not γ = 0.3, which is chaotic here: the literal equations disagree with their twin."""
    digits = load_digits()
    task = Task(digits.data[:100] / 160, np.eye(10)[digits.target[:100]])
    expected, *_ = literal.train(task, initial_weights(task), gamma, eta, 0.005, 3000)
    curves = simulate(task, gamma, eta, epochs=3000)
    assert curves.attrs["dtype"] == "float64"
    assert expected[-1] < 0.9 * expected[0]
    np.testing.assert_allclose(curves.error.squeeze(), expected[::10], rtol=1e-8)


@pytest.mark.parametrize(
    ("dynamics", "hidden", "inputs"),
    [
        ("one_step", (32,), "one_hot"),
        ("one_step", (32,), "correlated"),
        ("steady", (5, 6, 4), "correlated"),
    ],
)
def test_no_feedback_is_autodiff(dynamics, hidden, inputs):
    task = Task(REFERENCE["inputs"][inputs], REFERENCE["targets"])
    start = initial_weights(task, hidden=hidden, init_scale=0.3)

    def loss(weights):
        output = task.inputs
        for w in weights:
            output = output @ w.T
        return ((task.targets - output) ** 2).sum() / 2

    with jax.enable_x64(True):
        gradients = [np.asarray(g) for g in jax.grad(loss)(start)]
    after = simulate(
        task, epochs=1, weights=start, dynamics=dynamics, dtype="float64", snapshots=[1]
    )
    for i, (w, gradient) in enumerate(zip(start, gradients, strict=True), start=1):
        np.testing.assert_allclose(
            after[f"weights_{i}"].squeeze() - w, -0.005 * gradient, atol=1e-14
        )


def low_rank_task():
    rng = np.random.default_rng(0)
    return Task(np.eye(12), rng.normal(size=(12, 3)) @ rng.normal(size=(3, 9)) / 2)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (hierarchy(), {"init_scale": 1e-15}),
        (hierarchy(), {"init_scale": 0.1}),
        (hierarchy(), {"learning_rate": 1.01e-4, "epochs": 400_000, "record_every": 400, "eta": 0}),
        (hierarchy(inputs="orthonormal"), {}),
        (hierarchy(), {"hidden": (4,)}),
        (hierarchy(3, 3), {"hidden": (9,)}),
        (low_rank_task(), {}),
        (Task(np.eye(8), hierarchy().targets * 1e5), {"learning_rate": 5e-8, "gamma": 0}),
        (Task(np.eye(8), hierarchy().targets * 2e-3), {"learning_rate": 2.5, "eta": 0}),
    ],
)
def test_auto_takes_float32_only_where_it_agrees(task, options):
    options = {"gamma": [-0.5, 0, 1], "eta": [0, 1e-3], **options}
    single, double = (simulate(task, **options, dtype=dtype) for dtype in ("auto", "float64"))
    assert single.error.dtype == np.float32
    assert double.error.min() < 0.6 * double.error.max()
    assert abs(single.error - double.error).max() < 3e-4 * np.sum(task.targets**2)


@pytest.mark.parametrize(
    "options", [{"init_scale": 1e-30}, {"learning_rate": 1e-6}, {"dynamics": "steady"}]
)
def test_auto_takes_float64_elsewhere(tree, options):
    assert simulate(tree, epochs=0, **options).error.dtype == np.float64


def test_float32_outside_its_range_warns(tree):
    with pytest.warns(UserWarning, match="float32 is not known"):
        simulate(tree, epochs=0, init_scale=1e-30, dtype="float32")


def test_theory_is_the_limit_of_small_steps(tree):
    u, _, v = tree.modes
    hidden = 1e-4 * np.eye(32)[:, :8]
    start = [hidden @ v.T, u @ hidden.T]
    gaps = []
    for slower in (1, 10, 100):
        rate = 0.005 / slower
        curves = simulate(
            tree, epochs=3000 * slower, record_every=5 * slower, learning_rate=rate, weights=start,
            dtype="float64",
        ).squeeze()  # fmt: skip
        theory = gradient_descent_curves(tree, start, curves.epoch.values, rate)
        gaps.append(float(abs(curves.mode_strength - theory.mode_strength).max()))
    np.testing.assert_allclose(np.divide(gaps[:-1], gaps[1:]), 10, rtol=0.05)
    np.testing.assert_allclose(curves.error, theory.error, atol=0.02)


def test_theory_refuses_correlated_inputs():
    task = Task(REFERENCE["inputs"]["correlated"], REFERENCE["targets"])
    with pytest.raises(ValueError, match="whitened"):
        gradient_descent_curves(task, initial_weights(task), [0, 10])
