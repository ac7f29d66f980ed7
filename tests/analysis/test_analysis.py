import numpy as np
import pytest
import scipy.optimize
import scipy.signal
import scipy.spatial
import scipy.stats
from scipy.spatial.distance import pdist
from scipy.special import expit

from featjax import analysis
from featjax.datasets import Task, hierarchy
from featjax.rules import gradient_descent_curves, hallmarks, initial_weights, simulate

EPOCHS = np.arange(0, 2001, 10)


@pytest.mark.parametrize("seed", range(10))
def test_modes_are_an_svd(seed):
    rng = np.random.default_rng(seed)
    items, inputs, properties = rng.integers(1, 9, 3)
    x, y = rng.integers(0, 2, (items, inputs)), rng.integers(0, 2, (items, properties))
    u, s, v = analysis.decompose(x, y)
    assert len(s) == np.linalg.matrix_rank(y.T @ x)
    np.testing.assert_allclose(u * s @ v.T, y.T @ x, atol=1e-12)
    for side in (u, v):
        np.testing.assert_allclose(side.T @ side, np.eye(len(s)), atol=1e-12)


def test_mode_weights_undo_equations_3_and_4(tree):
    rng = np.random.default_rng(0)
    rotation = scipy.stats.ortho_group.rvs(10, random_state=rng)
    first, last = np.eye(10, 8) * 2, np.eye(8, 10) + np.eye(8, 10, k=1)
    w1, w2 = rotation @ first @ tree.modes.v.T, tree.modes.u @ last @ rotation.T
    found = analysis.mode_weights(w1, w2, tree.modes, rotation)
    np.testing.assert_allclose(found[0], first, atol=1e-12)
    np.testing.assert_allclose(found[1], last, atol=1e-12)
    np.testing.assert_allclose([analysis.coupling(m) for m in found], [0, 0.5], atol=1e-12)


def test_onsets_and_lag():
    strength = EPOCHS[:, None] / np.array([1000, 8000, 1e6])
    found = analysis.onsets(strength, [2, 1, 1], EPOCHS)
    np.testing.assert_array_equal(found, [100, 400, np.nan])
    np.testing.assert_array_equal(analysis.lag([[100, 400, 1100], found]), [500, np.nan])


def staircase(*drops):
    return 1 + sum(size * expit((when - EPOCHS) / 20) for when, size in drops)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (staircase((300, 5), (800, 3), (1500, 1)), 2),
        (staircase((300, 5)), 0),
        (np.exp(-EPOCHS / 100), 0),
        (staircase((300, 5), (1500, 0.02)), 0),  # The second drop is past 99% of the fall.
        (staircase(*((200 * i, 1) for i in range(1, 9))), 3),  # Clipped to the levels.
        (staircase((300, 0.001)), np.nan),
        (np.where(EPOCHS < 900, staircase((300, 5)), np.nan), np.nan),
    ],
)
def test_plateaus(error, expected):
    np.testing.assert_equal(analysis.plateaus(error, EPOCHS, levels=4), expected)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_rounding_and_noise_make_no_plateaus(noise):
    error = 30 - EPOCHS / 1000 * (1 + EPOCHS / 1e6)
    error = np.float32(error * (1 + noise * np.random.default_rng(0).normal(size=error.shape)))
    assert analysis.plateaus(error, EPOCHS, levels=4, literal=True) == 3
    assert analysis.plateaus(error, EPOCHS, levels=4) == 0


def test_plateaus_count_the_peaks_that_scipy_finds():
    rng = np.random.default_rng(0)
    for _ in range(30):
        error = staircase(*zip(rng.uniform(200, 1800, 5), rng.uniform(1, 3, 5), strict=True))
        peaks, _ = scipy.signal.find_peaks(-np.diff(error), height=1e-3)
        assert analysis.plateaus(error, EPOCHS, levels=9) == len(peaks) - 1


def test_hallmarks_match_the_closed_form(tree):
    """A sigmoid of rate r reaches 5% at ln(19) / r before its midpoint. Its area is a step's."""
    u, s, v = tree.modes
    hidden = 1e-8 * np.eye(32)[:, :8]
    theory = gradient_descent_curves(tree, [hidden @ v.T, u @ hidden.T], np.arange(6001))
    found = hallmarks(theory, tree)
    middle = np.log(s / 1e-16) / (0.01 * s)
    onset = (middle - np.log(19) / (0.01 * s))[[0, 1, 3, 7]]
    np.testing.assert_allclose(found.onset, onset, atol=1)
    assert found.lag == pytest.approx((onset[-1] - onset[0]) / 3, abs=1)
    assert found.plateaus == 3
    # Oak gets 1/4 of "flower" from each of the first two modes, and the third takes both back.
    assert found.illusion == pytest.approx(middle[2] / 2 - middle[:2].sum() / 4, rel=1e-4)


def test_the_default_illusion_of_another_task_is_its_strongest():
    task = hierarchy(2, 3)
    curves = gradient_descent_curves(task, initial_weights(task), np.arange(0, 10_001, 10))
    areas = [
        hallmarks(curves, task, item=task.items[i], property=task.properties[j]).illusion.item()
        for i, j in np.argwhere(task.targets == 0)
    ]
    assert hallmarks(curves, task).illusion.item() == pytest.approx(max(areas), rel=0.1)
    assert min(areas) < 0.5 * max(areas)
    with pytest.raises(ValueError, match="lacks"):
        hallmarks(curves, task, item="1.1", property="all")


def test_onsets_do_not_depend_on_the_scale_of_the_inputs(tree):
    scaled = Task(10 * tree.inputs, tree.targets)
    found = hallmarks(simulate(scaled, learning_rate=0.0005, init_scale=1e-10 / 10**0.5), scaled)
    np.testing.assert_allclose(found.onset, hallmarks(simulate(tree), tree).onset, atol=10)


def test_behaviour_correlation_is_pearson(tree):
    hidden = np.random.default_rng(0).normal(size=(3, 8, 5))
    pairs = np.triu_indices(8, 1)
    behaviour = (tree.targets @ tree.targets.T)[pairs]
    expected = [scipy.stats.pearsonr((h @ h.T)[pairs], behaviour)[0] for h in hidden]
    for scale in (1, 1e-200):
        np.testing.assert_allclose(
            analysis.behaviour_correlation(scale * hidden, tree.targets), expected
        )
    for flat in (np.zeros((8, 5)), np.full((8, 5), 0.1), np.full((8, 5), np.nan)):
        assert np.isnan(analysis.behaviour_correlation(flat, tree.targets))


def test_inductive_projection():
    found = analysis.inductive_projection([[2, 0], [1, 1], [0, 0]])
    np.testing.assert_array_equal(found, [[1, 0.5, 0], [1, 1, 0], [np.nan] * 3])


def stress(points, patterns):
    found, given = pdist(points), pdist(patterns).round(12)
    _, group, counts = np.unique(given, return_inverse=True, return_counts=True)
    fit = scipy.optimize.isotonic_regression(np.bincount(group, found) / counts, weights=counts).x
    return np.linalg.norm(found - fit[group]) / np.linalg.norm(found)


def test_mds_recovers_planar_trajectories_in_one_space():
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(5, 6, 2))
    points, found = analysis.mds(plane @ np.linalg.qr(rng.normal(size=(9, 2))).Q.T, starts=2)
    assert points.shape == (5, 6, 2)
    assert found < 1e-6
    np.testing.assert_allclose(pdist(points.reshape(-1, 2)), pdist(plane.reshape(-1, 2)), atol=1e-4)


@pytest.mark.parametrize(
    "patterns",
    [np.random.default_rng(1).normal(size=(12, 6)), [[0, 0, 0], [1, 1, 1], [1, 1, 1 + 7e-16]]],
)
def test_mds_stress_can_be_recomputed(patterns):
    points, found = analysis.mds(patterns, starts=3)
    assert found == pytest.approx(stress(points, patterns), abs=1e-6)
    assert found <= analysis.mds(patterns, starts=1).stress


def test_mds_does_not_collapse_clusters():
    """Each cluster on one point would keep the order of all distances."""
    rng = np.random.default_rng(0)
    patterns = np.eye(16).reshape(2, 8, 16) + rng.normal(0, 0.02, (2, 8, 16))
    patterns[1] += 0.5
    points, _ = analysis.mds(patterns)
    for shown, true in zip(points, patterns, strict=True):
        assert pdist(shown).mean() > 0.3 * pdist(true).mean()
