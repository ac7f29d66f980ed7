"""RDMs, RSA and CKA against scipy, rsatoolbox and the literal formulas."""

import functools
import json
import tracemalloc

import jax
import numpy as np
import parity
import pytest
import scipy.stats
from scipy.spatial.distance import pdist, squareform

from featjax.analysis import (
    bootstrap_runs,
    bootstrap_stimuli,
    cka,
    compare_rdms,
    evaluate,
    pairwise,
    patterns,
    rdm,
    rsa,
    variance_explained,
)
from featjax.analysis.moments import METRICS, RANK_METHODS

RDM_METHODS = ("pearson", *RANK_METHODS)


def related(stimuli, units, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.standard_normal((stimuli, units)) + 0.5
    return a, np.tanh(a @ rng.standard_normal((units, units + 2)) / units**0.5)


def literal(x, y, method):
    if method == "tau_a":
        signs = np.sign(x[:, None] - x) * np.sign(y[:, None] - y)
        return signs.sum() / (len(x) * (len(x) - 1))
    if method == "rho_a":
        r, s = (scipy.stats.rankdata(v) - (len(v) + 1) / 2 for v in (x, y))
        return 12 * r @ s / (len(x) ** 3 - len(x))
    return getattr(scipy.stats, f"{method}r")(x, y).statistic


def literal_cka(a, b, debiased):
    n = len(a)

    def hsic(k, m):
        if not debiased:
            h = np.eye(n) - 1 / n
            return np.trace(k @ h @ m @ h)
        k, m = k - np.diag(np.diag(k)), m - np.diag(np.diag(m))
        return np.trace(k @ m) + k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * (k @ m).sum() / (n - 2)

    k, m = a @ a.T, b @ b.T
    return hsic(k, m) / np.sqrt(hsic(k, k) * hsic(m, m))


@pytest.fixture(params=["host", "jit"])
def call(request):
    """Calls a function on arrays as it is, or compiled."""

    def run(function, *arrays, **options):
        if request.param == "host":
            return function(*arrays, **options)
        return np.asarray(jax.jit(functools.partial(function, **options))(*map(np.float32, arrays)))

    return run


@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize("shape", [(30, 4), (13, 40)])
def test_values_on_every_route(shape, blocks, monkeypatch):
    if blocks:
        monkeypatch.setattr(patterns, "BLOCK_VALUES", 100)
    a, b = related(*shape)
    for metric in METRICS:
        x, y = pdist(a, metric), pdist(b, metric)
        np.testing.assert_allclose(rdm(a, metric), x, rtol=1e-10)
        for method in RDM_METHODS:
            assert rsa(a, b, metric, method) == pytest.approx(literal(x, y, method), abs=1e-10)
    for debiased in (False, True):
        assert cka(a, b, debiased) == pytest.approx(literal_cka(a, b, debiased), abs=1e-10)


def test_rsatoolbox_agrees():
    a, b, tied = parity.patterns()
    for name, values in json.loads(parity.RECORD.read_text())["rsatoolbox"].items():
        for method, expected in values.items():
            found = compare_rdms(*tied, method) if name == "tied" else rsa(a, b, name, method)
            assert found == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("shape", [(20, 3), (9, 16)])
def test_kernels_under_jit_and_vmap(shape):
    def measures(a, b):
        return [
            *(rsa(a, b, metric) for metric in METRICS[len(a) % 2 :: 2]),
            *(rsa(a, b, "cosine", method) for method in RDM_METHODS[1:] if len(a) == 9),
            rdm(a, "sqeuclidean")[3],
            cka(a, b),
            cka(a, b, debiased=True),
            variance_explained(a, np.arange(len(a)) % 3),
            variance_explained(a, b[:, 0] > 0),
        ]

    a, b = (np.float32(x) for x in zip(*(related(*shape, seed) for seed in range(3)), strict=True))
    found = np.transpose(jax.jit(jax.vmap(measures))(a, b))
    np.testing.assert_allclose(found, list(map(measures, a, b)), rtol=1e-5, atol=1e-5)


def test_rsa_has_a_gradient():
    a, b = map(np.float32, related(8, 3))
    nudge = 1e-5 * (np.arange(24).reshape(8, 3) == 4)
    expected = (rsa(a + nudge, b, "euclidean") - rsa(a - nudge, b, "euclidean")) / 2e-5
    gradient = jax.jit(jax.grad(lambda a: rsa(a, b, "euclidean")))(a)
    assert gradient[1, 1] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("level", [0.0, 0.1])
def test_a_constant_pattern_has_no_correlation(level, call):
    a = np.array([[level] * 3, [1, 2, 3], [3, 1, 2]])
    with pytest.raises(ValueError, match=r"stimulus 0\) are constant"):
        rdm(a)
    np.testing.assert_allclose(call(rdm, a, constant="uncorrelated"), [1, 1, 1.5], rtol=1e-6)


def test_a_constant_pattern_gives_nan_under_jit():
    found = jax.jit(lambda a: rdm(a, "cosine"))(np.float32([[1, 0], [0, 0], [0, 1]]))
    np.testing.assert_allclose(found, [np.nan, 1, np.nan], rtol=1e-6)


def test_dead_units_and_constant_patterns_in_rsa():
    a, b = related(40, 4)
    a[:, 0] = a[[3, 9]] = 0
    expected = np.nan_to_num(squareform(pdist(a, "correlation")), nan=1)
    expected[3, 9] = expected[9, 3] = 0
    expected = literal(squareform(expected), pdist(b, "correlation"), "pearson")
    assert rsa(a, b, constant="uncorrelated") == pytest.approx(expected)


def test_euclidean_distances(call):
    assert call(rdm, [[0, 0], [3, 4]], metric="euclidean") == [5]
    assert call(rdm, [[0, 0], [3, 4]], metric="sqeuclidean") == [25]
    near = np.float32([[1000, 0], [1000.01, 0], [1000, 0.02]])
    np.testing.assert_allclose(call(rdm, near, metric="euclidean"), [0.01001, 0.02, 0.02237], 3e-4)


@pytest.mark.parametrize("seed", range(5))
def test_tight_clusters_keep_their_digits(seed):
    rng = np.random.default_rng(seed)
    a = sum(scale * rng.standard_normal((5, 6))[rng.integers(0, 5, 90)] for scale in (1e6, 1, 1e-5))
    np.testing.assert_allclose(rdm(a, "euclidean"), pdist(a), rtol=1e-4, atol=0)


def test_cka_of_unrelated_wide_representations(call):
    a, b = np.random.default_rng(0).standard_normal((2, 64, 4096))
    assert call(cka, a, b) == pytest.approx(0.98, abs=0.01)
    assert call(cka, a, b, debiased=True) == pytest.approx(0, abs=0.06)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["host", "jit"])
def test_scale_and_offset_do_not_matter(wrap):
    a, b = map(np.float32, related(50, 6))

    def measures(a):
        return [cka(a, b), cka(a, b, True), rsa(a, b), rsa(a, b, "euclidean")]

    for scale, offset, tolerance in ((1e-10, 0, 1e-5), (1e4, 0, 1e-5), (1, 1e4, 1e-4)):
        changed = a * np.float32(scale) + np.float32(offset)
        np.testing.assert_allclose(wrap(measures)(changed), measures(a), atol=tolerance)


def test_nearly_equal_patterns_do_not_cancel():
    a, b = related(300, 8)
    a = np.float32(np.arange(8) + 1e-4 * a)
    expected = literal(pdist(a, "correlation"), pdist(b, "correlation"), "pearson")
    assert rsa(a, b) == pytest.approx(expected, abs=1e-6)


@pytest.mark.newest
def test_ties_share_their_mean_rank(call):
    for method, expected in {"spearman": 0.8281, "rho_a": 0.6857, "tau_a": 0.5333}.items():
        found = call(compare_rdms, [0, 1, 1, 1, 1, 0], [1, 2, 3, 4, 5, 0], method=method)
        assert found == pytest.approx(expected, abs=1e-4)
    x, y = np.random.default_rng(0).integers(0, 9, (2, 300))
    assert call(compare_rdms, x, y, method="tau_a") == pytest.approx(
        literal(x, y, "tau_a"), abs=1e-6
    )


def test_rounding_does_not_break_a_category_models_ties(call):
    labels = np.repeat(range(7), range(1, 8))
    b = related(len(labels), 5)[0]
    expected = literal(pdist(labels[:, None], "hamming"), pdist(b, "correlation"), "spearman")
    assert call(rsa, 0.3 * np.eye(7)[labels], b, method="spearman") == pytest.approx(expected, 1e-4)


def test_ranks_are_exact_beyond_float32():
    from featjax.analysis.rdms import centred_ranks

    ranks = centred_ranks(np, np.arange(2**24 + 4.0))
    assert np.diff(ranks[-5:]).tolist() == [1] * 4


def test_missing_entries_use_the_shared_pairs():
    x, y = np.random.default_rng(0).random((2, 15))
    x[0] = y[[4, 5]] = np.nan
    kept = ~np.isnan(x + y)
    for method in RDM_METHODS:
        with pytest.warns(UserWarning, match="a lacks 1, b lacks 2"):
            found = compare_rdms(squareform(x), y, method)
        assert found == pytest.approx(literal(x[kept], y[kept], method))


@pytest.mark.parametrize(("shape", "metric"), [((1500, 20), "euclidean"), ((100_000, 8), "cosine")])
def test_pearson_rsa_holds_no_rdm(shape, metric, monkeypatch):
    monkeypatch.setattr(patterns, "BLOCK_VALUES", 2**16)
    a, b = related(*shape)
    tracemalloc.start()
    assert 0.3 < rsa(a, b, metric) < 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 9e6  # One RDM of the smaller case.


@pytest.mark.parametrize("method", ["pearson", "tau_a", "cka_debiased"])
def test_pairwise(method):
    layers = dict(zip("wxyz", [*related(15, 3), *related(15, 20, 1)], strict=True))
    matrix = pairwise(layers, "euclidean", method)
    for a, b in ("wx", "zx", "yy"):
        pair = layers[a], layers[b]
        expected = cka(*pair, True) if "cka" in method else rsa(*pair, "euclidean", method)
        assert matrix.sel(a=a, b=b) == pytest.approx(expected)


def test_variance_explained_is_eta_squared():
    x, labels = related(60, 2)[0][:, 0], np.arange(60) % 7 // 2
    f = scipy.stats.f_oneway(*(x[labels == k] for k in range(4))).statistic
    assert variance_explained(x, labels) == pytest.approx(3 * f / (3 * f + 56))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda a: rsa(a, a[1:]), "a has 6 rows and b has 5"),
        (lambda a: rsa(a, np.where(a == a[2, 1], np.nan, a)), "NaN at stimulus 2, unit 1"),
        (lambda a: rsa(a, a, "euclid"), "Did you mean 'euclidean'"),
        (lambda a: rsa(a, np.eye(6)), "In b, all stimuli are equally far apart"),
        (lambda a: rsa(a, np.eye(6), "euclidean"), "equally far apart"),
        (lambda a: rsa(a, np.eye(6), "cosine", "spearman"), "equally far apart"),
        (lambda a: cka(a, 0 * a + 0.1), "equally far apart"),
        (lambda a: cka(a[:3], a[:3], debiased=True), "at least 4 stimuli"),
        (lambda a: compare_rdms(a[:3], a[3:]), "not symmetric"),
        (lambda a: compare_rdms(pdist(a), pdist(a[1:])), "6 stimuli and b has 5"),
        (lambda a: pairwise([squareform(pdist(a))], method="cka"), "needs activations"),
        (lambda a: variance_explained(a, [0, 1]), "one label for each of 6"),
        (lambda a: bootstrap_runs(a), "same_runs=False"),
    ],
)
def test_mistakes_name_the_cause(action, message):
    with pytest.raises(ValueError, match=message):
        action(related(6, 3)[0])


def test_run_intervals_are_the_jackknife_over_runs():
    """Each run adds its own effect to its pairs, so their mean is twice the effects' mean."""
    effects = np.random.default_rng(0).standard_normal(6)
    matrix = effects[:, None] + effects + 1e6 * np.eye(6)
    expected = scipy.stats.ttest_1samp(2 * effects, 0).confidence_interval()
    np.testing.assert_allclose(bootstrap_runs(matrix), [2 * effects.mean(), *expected])
    others = 3 * effects[::-1][:5]
    welch = scipy.stats.ttest_ind(effects, -others, equal_var=False).confidence_interval()
    np.testing.assert_allclose(
        bootstrap_runs(effects[:, None] + others, same_runs=False)[1:], welch
    )
    assert np.isnan(bootstrap_runs(matrix[:2, :2]).low)


@pytest.mark.filterwarnings("ignore:The data have one subject")
@pytest.mark.parametrize("method", RDM_METHODS)
def test_stimuli_have_one_estimator(method):
    a, b = related(24, 5)
    table = evaluate(a, rdm(b, "cosine"), method, metric="cosine", resamples=100, seed=3)
    found = bootstrap_stimuli(a, b, "cosine", method, resamples=100, seed=3)
    expected = [table[name].item() for name in ("mean_score", "low", "high")]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_cka_intervals_are_as_wide_as_fresh_samples_vary():
    a, b = related(100 * 200, 4)
    fresh = [cka(a[i::200], b[i::200], debiased=True) for i in range(200)]
    found = [
        bootstrap_stimuli(a[i::200], b[i::200], method="cka_debiased", resamples=100)
        for i in range(6)
    ]
    assert np.mean([high - low for _, low, high in found]) == pytest.approx(
        3.92 * np.std(fresh), 0.3
    )
