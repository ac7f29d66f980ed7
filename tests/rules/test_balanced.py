import numpy as np
import optax
import pytest
from scipy.integrate import solve_ivp

from featjax import fit, models, rules
from featjax.datasets import Task

# Inputs, hidden units and outputs.
WIDTHS = [(5, 5, 5), (6, 3, 3), (3, 3, 6), (4, 9, 2), (2, 9, 4), (6, 2, 5), (3, 4, 6)]


def problem(widths, imbalance, scale=0.3, variance=1.0):
    (inputs, hidden, outputs), rng = widths, np.random.default_rng(sum(widths))
    x = np.linalg.qr(rng.normal(size=(inputs + 2, inputs))).Q * variance**0.5
    task = Task(x, rng.normal(size=(len(x), outputs)))
    drawn = rules.initial_weights(task, hidden=(hidden,), init_scale=scale)
    if inputs == outputs:  # Otherwise half of the balanced starts would lead to a saddle.
        drawn[1][0] *= np.sign(np.linalg.det(task.targets.T @ x @ (drawn[1] @ drawn[0]).T))
    return task, drawn, rules.balanced(drawn, imbalance)


@pytest.mark.parametrize("imbalance", [-1.5, 0, 1.5])
@pytest.mark.parametrize("widths", WIDTHS)
def test_it_solves_the_flow(widths, imbalance):
    task, drawn, (first, last) = problem(widths, imbalance, variance=2.0)
    np.testing.assert_allclose(last @ first, drawn[1] @ drawn[0], atol=1e-12)
    gaps = np.linalg.eigvalsh(last.T @ last - first @ first.T)
    used = min(widths[1], widths[2] if imbalance > 0 else widths[0])
    expected = np.sort([imbalance] * used + [0] * (widths[1] - used))
    np.testing.assert_allclose(gaps, expected, atol=1e-12)
    for again, same in zip(rules.balanced([first, last], imbalance), (first, last), strict=True):
        np.testing.assert_allclose(again, same, atol=1e-10)

    def layers(flat):
        return flat[: first.size].reshape(first.shape), flat[first.size :].reshape(last.shape)

    def velocity(_, flat):
        w1, w2 = layers(flat)
        error = (task.targets.T - w2 @ w1 @ task.inputs.T) @ task.inputs
        return np.append(w2.T @ error, error @ w1.T)

    times = np.array([0, 1e-3, 0.3, 1, 3, 30])
    flow = solve_ivp(
        velocity, (0, 30), np.append(first, last), "DOP853", times, rtol=1e-11, atol=1e-13
    )
    exact = rules.exact_dynamics(task, [first, last], times * 100, 0.01)
    assert exact.imbalance == pytest.approx(imbalance, abs=1e-12)
    for i, (w1, w2) in enumerate(map(layers, flow.y.T)):
        hidden = task.inputs @ w1.T
        np.testing.assert_allclose(exact.network_map[i], w2 @ w1, atol=1e-8)
        np.testing.assert_allclose(exact.hidden_similarity[i], hidden @ hidden.T, atol=1e-8)
        np.testing.assert_allclose(exact.output_similarity[i], w2 @ w2.T, atol=1e-8)


@pytest.mark.parametrize("imbalance", [-40, -1e-9, 0, 3])
@pytest.mark.parametrize("widths", WIDTHS)
@pytest.mark.parametrize("scale", [1e-10, 5])
def test_at_long_times_it_is_the_best_map_of_its_rank(widths, imbalance, scale):
    task, _, start = problem(widths, imbalance, scale)
    exact = rules.exact_dynamics(task, start, [1e7, 1e12, 1e30])
    u, s, v = (x[..., : widths[1]] for x in task.modes)
    np.testing.assert_allclose(exact["map"], [u * s @ v.T] * 3, atol=1e-7)
    assert np.isfinite(exact.kernel_distance).all()


@pytest.mark.parametrize("imbalance", [-2, 0, 2, None])
def test_simulate_differs_in_proportion_to_its_rate(tree, imbalance):
    start = rules.initial_weights(tree, init_scale=1e-6 if imbalance is None else 0.05)
    start, gaps = start if imbalance is None else rules.balanced(start, imbalance), []
    for epochs in (4000, 40_000):
        rate = 16 / epochs
        options = {"epochs": epochs, "record_every": epochs // 50, "dtype": "float64"}
        curves = rules.simulate(tree, learning_rate=rate, weights=start, **options).squeeze()
        exact = rules.exact_dynamics(tree, start, curves.epoch, rate)
        gaps.append(
            [abs(curves[x] - exact[x]).max() for x in ("error", "mode_strength", "weight_norm")]
        )
    np.testing.assert_allclose(np.divide(*gaps), 10, 0.1)


def test_the_kernel_moves_as_in_fit_and_least_when_lazy():
    task, drawn, _ = problem((4, 4, 4), 0, scale=0.1)
    curves = fit(
        models.dense_stack((4, 4), None, bias=False),
        task,
        rules.backprop(),
        optax.sgd(6 * 0.001),
        steps=6000,
        weights=drawn,
        imbalance=[-9, 0, 9],
        record="kernel_distance",
        dtype="float64",
    ).sel(seed=0)
    for imbalance in (-9, 0, 9):
        exact = rules.exact_dynamics(task, rules.balanced(drawn, imbalance), curves.step, 0.001)
        np.testing.assert_allclose(
            curves.kernel_distance.sel(imbalance=imbalance), exact.kernel_distance, 0.02, 1e-9
        )
    lazy, rich, also_lazy = curves.kernel_distance[:, -1]
    assert max(lazy, also_lazy) < rich / 20


def test_weights_of_zero_stay_so_and_unused_inputs_are_ignored(tree):
    zeros = [np.zeros((3, 8)), np.zeros((15, 3))]
    np.testing.assert_allclose(rules.exact_dynamics(tree, zeros, [0, 1e9]).error, 32)
    first, last = rules.balanced(rules.initial_weights(tree, hidden=(8,), init_scale=0.1), 1)
    wider, start = Task(np.eye(8, 10), tree.targets), [np.hstack([first, np.ones((8, 2))]), last]
    curves = rules.simulate(wider, weights=start, hidden=(8,), epochs=2000, learning_rate=5e-4)
    exact = rules.exact_dynamics(wider, start, curves.epoch, 5e-4)
    np.testing.assert_allclose(exact.weight_norm, curves.weight_norm.squeeze(), 2e-3)


def test_what_the_closed_form_does_not_cover_is_refused():
    task, drawn, start = problem((5, 5, 5), 1)
    with pytest.raises(ValueError, match="Start from rules"):
        rules.exact_dynamics(task, drawn, [1])
    with pytest.raises(ValueError, match="whitened"):
        rules.exact_dynamics(Task(task.inputs * [1, 1, 1, 1, 1.01], task.targets), start, [1])
    with pytest.raises(ValueError, match="negative"):
        rules.exact_dynamics(task, start, [-1])


def test_a_start_that_leads_to_a_saddle_is_pointed_out():
    """Balanced weights cannot change the sign of the map's determinant."""
    task, start = Task(np.eye(2), np.diag([2.0, 1.0])), [np.eye(2), np.diag([1.0, -1.0])]
    with pytest.warns(UserWarning, match="leads to a saddle"):
        assert rules.exact_dynamics(task, start, [2000]).error.item() == pytest.approx(1, 1e-3)
    assert rules.exact_dynamics(task, rules.balanced(start, 0.1), [4000]).error.item() < 1e-6
