"""Whitened measures, controls, reweighting, clusters and encoding: against the literal formulas."""

import itertools
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import scipy.ndimage
import scipy.optimize
import scipy.stats
import xarray as xr
from scipy.spatial.distance import pdist

import featjax
from featjax import analysis
from featjax.analysis import evaluate

RNG = np.random.default_rng(0)
A, B, C = (pdist(RNG.normal(size=(12, 3))) for _ in range(3))
DATA = A + 0.5 * B + 0.5 * RNG.normal(size=(6, 66))


@pytest.fixture(autouse=True)
def same_draws_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(1).bit_generator.state


def whitened(a, b, method):
    kept = ~np.isnan(a + b)
    contrasts = np.subtract(*np.eye(12)[np.array(np.triu_indices(12, 1))])[kept]
    inverse = (
        np.eye(kept.sum()) if method == "cosine" else np.linalg.inv((contrasts @ contrasts.T) ** 2)
    )
    a, b = (x[kept] - x[kept].mean() * (method == "corr_cov") for x in (a, b))
    return a @ inverse @ b / np.sqrt((a @ inverse @ a) * (b @ inverse @ b))


@pytest.mark.filterwarnings("ignore:.*(missing|lacks)")
@pytest.mark.parametrize("method", ["cosine", "cosine_cov", "corr_cov"])
def test_cosines_and_their_ceilings(method):
    gappy = np.where(RNG.random(DATA.shape) < 0.1, np.nan, DATA)
    for data in gappy, DATA:
        expected = [whitened(A, x, method) for x in data]
        np.testing.assert_allclose((table := evaluate(A, data, method)).score[0], expected)
        assert analysis.compare_rdms(A, data[0], method) == pytest.approx(expected[0])
    traced = jax.jit(lambda a, b: analysis.compare_rdms(a, b, method))(A, DATA[0])
    assert traced == pytest.approx(expected[0], 1e-5)
    z = DATA - DATA.mean(axis=1, keepdims=True) * (method == "corr_cov")
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    bounds = [np.mean([whitened(z.sum(0) - k * x, x, method) for x in z]) for k in (1, 0)]
    np.testing.assert_allclose([table.ceiling_lower, table.ceiling_upper], bounds)


def test_a_cosines_chance_is_its_mean_over_every_order_of_the_stimuli():
    points, data = RNG.normal(size=(5, 3)), RNG.random((3, 10))
    orders = [pdist(points[list(x)]) for x in itertools.permutations(range(5))]
    table = evaluate(np.array(orders), data, "cosine_cov")
    np.testing.assert_allclose(table.chance[0], table.score.mean("model"))


def residual(y, *others):
    x = np.c_[np.ones(len(y)), *others]
    return y - x @ np.linalg.lstsq(x, y)[0]


@pytest.mark.parametrize("method", ["pearson", "spearman", "rho_a"])
def test_controls_and_the_partition_of_variance(method):
    form = np.asarray if method == "pearson" else scipy.stats.rankdata
    a, b, c, *data = map(form, (A, B, C, *DATA))
    # Every function of a control with three values is a sum of their indicators.
    coarse = np.digitize(B, np.quantile(B, [0.3, 0.7]))
    levels = coarse == 1, coarse == 2
    partial = [np.corrcoef(residual(a, *levels), residual(y, *levels))[0, 1] for y in data]
    np.testing.assert_allclose(evaluate(A, DATA, method, controls=coarse).score[0], partial)
    table = evaluate([A, coarse], DATA, method, partition=True, resample="subjects")
    test = scipy.stats.ttest_1samp(partial, 0, alternative="greater")
    assert table.p_unique[0] == pytest.approx(test.pvalue)

    def explained(*models):
        return np.mean([1 - residual(y, *models).var() / y.var() for y in data])

    table = evaluate({"a": A, "b": B, "c": C}, DATA, method, partition=True).sel(model="a")
    unique = explained(a, b, c) - explained(b, c)
    found = table.unique_variance, table.shared_variance, table.total_variance
    np.testing.assert_allclose(found, [unique, explained(a) - unique, explained(a, b, c)])
    with pytest.warns(UserWarning, match="same as the controls"):
        assert evaluate(A, DATA, method, controls=3 * A).mean_score.isnull()


LAYERS = {"net": xr.DataArray([A, B, C], {"layer": list("abc")}, ("layer", "pair"))}


def test_reweighting_is_least_squares_on_other_subjects_and_stimuli():
    table = evaluate(LAYERS | {"plain": A}, DATA, "pearson", reweight="layer")
    x, y = scipy.stats.zscore([A, B, C], axis=1), scipy.stats.zscore(DATA, axis=1)[1:4].mean(0)
    folds = (np.random.default_rng(0).permutation(12) % 5)[np.array(np.triu_indices(12, 1))]
    predicted = []
    for pair, own in enumerate(folds.T):
        train = ~np.isin(folds, own).any(axis=0)
        centred = x[:, train] - x[:, train].mean(axis=1, keepdims=True)
        mixture = scipy.optimize.nnls(centred.T, y[train])[0] @ x
        predicted.append(mixture[pair] / mixture.std())
    assert table.score[0, 0] == pytest.approx(np.corrcoef(predicted, DATA[0])[0, 1])
    np.testing.assert_allclose(table.score[1], evaluate(A, DATA, "pearson").score[0])
    np.testing.assert_allclose(table.weights[0], [2 / 3, 1 / 3, 0], atol=0.1)


@pytest.mark.parametrize("method", ["rho_a", "cosine_cov"])
def test_reweighting_units_finds_those_that_matter(method):
    x = RNG.normal(size=(20, 6))
    data = pdist(x[:, :2], "sqeuclidean") + RNG.normal(size=(5, 190))
    plain = evaluate(x, data, method, metric="sqeuclidean")
    table = evaluate(x, data, method, reweight="units")
    assert table.weights[0, :2].sum() > 0.8
    assert table.mean_score > table.ceiling_lower - 0.05 > plain.mean_score + 0.05


def test_the_cluster_test_is_the_literal_one():
    strength = np.r_[0, 0, 0.3, 0.4, 0.3, 0, 0, 0.3, 0, 0][:, None, None]
    data = xr.DataArray(
        strength * A + RNG.normal(size=(10, 7, 66)), dims=("time", "subject", "pair")
    )
    table = evaluate({"a": A, "b": B}, data, resample="subjects")
    assert table.attrs["correction"] == "cluster"

    def masses(values, sides):
        t, found = scipy.stats.ttest_1samp(values, 0, axis=-1).statistic, 0
        for signed in (t, -t)[:sides]:
            runs, _ = scipy.ndimage.label(
                signed > scipy.stats.t.isf(0.05 / sides, 6), [[0] * 3, [1] * 3, [0] * 3]
            )
            found += np.bincount(runs.ravel(), signed.ravel())[runs] * (runs > 0)
        return found

    score = table.score.values
    for values, sides, p in (
        (score, 1, table.p_zero_corrected),
        (score[:1] - score[1:], 2, table.p_difference[:1, 1]),
    ):
        null = [masses(values * x, sides).max() for x in itertools.product([1, -1], repeat=7)]
        np.testing.assert_allclose(
            p, np.mean(np.array(null) >= masses(values, sides)[..., None] - 1e-9, -1)
        )
    assert (table.p_zero_corrected[0, 2:5] < 0.05).all()
    shuffled = data.assign_coords(time=np.arange(10)).isel(time=RNG.permutation(10))
    found = evaluate({"a": A, "b": B}, shuffled, resample="subjects").p_zero_corrected.sortby(
        "time"
    )
    np.testing.assert_allclose(found, table.p_zero_corrected)


def test_standardised_units_are_scipys_everywhere():
    x, y = RNG.normal(size=(2, 12, 5)) * [1, 1, 1, 1, 100] + 50
    a, b = (pdist(scipy.stats.zscore(each), "correlation") for each in (x, y))
    expected, on = np.corrcoef(a, b)[0, 1], {"standardize": True}
    np.testing.assert_allclose(analysis.rdm(x, **on), a)
    found = [
        analysis.rsa(x, y, **on),
        jax.jit(lambda x, y: analysis.rsa(x, y, **on))(x, y),
        analysis.pairwise([x, y], **on)[0, 1],
        analysis.bootstrap_stimuli(x, y, resamples=9, **on).value,
        evaluate(x, [b, b + 1e-9 * a], "pearson", **on).mean_score[0],
    ]
    np.testing.assert_allclose(found, expected, 1e-4)
    assert np.isfinite(analysis.rdm(np.c_[x, np.full(12, 0.1)], **on)).all()


def test_rsatoolboxs_objects_are_read_by_their_descriptors():
    order, names = RNG.permutation(12), np.array(list("abcdefghijkl"))
    points = RNG.normal(size=(12, 3))
    data = SimpleNamespace(
        dissimilarities=DATA,
        rdm_descriptors={"subj": list("AABBCC"), "session": [1, 2] * 3, "index": range(6)},
        pattern_descriptors={"stimulus": names, "index": range(12)},
    )
    own = SimpleNamespace(
        dissimilarities=pdist(points[order])[None],
        rdm_descriptors={"index": [0]},
        pattern_descriptors={"stimulus": names[order]},
    )
    table = evaluate([SimpleNamespace(name="mine", rdm_obj=own)], data)
    assert table.model.item() == "mine" and table.subject.values.tolist() == list("ABC")
    np.testing.assert_allclose(
        table.score, evaluate(pdist(points), DATA.reshape(3, 2, -1).mean(1)).score
    )
    assert analysis.compare_rdms(
        own, featjax.label(pdist(points), "distances", stimuli=names)
    ) == pytest.approx(1)


def test_encoding_scores_are_encodes():
    layers = {"wide": RNG.normal(size=(30, 8)), "narrow": RNG.normal(size=(30, 3))}
    people = {
        f"s{n}": layers["narrow"] @ RNG.normal(size=(3, n)) + RNG.normal(size=(30, n))
        for n in (4, 5, 6)
    }
    table = evaluate({"net": layers}, people, "encoding", model_axes=["layer"]).sel(model="net")
    each = [analysis.encode(layers, y).correlation for y in people.values()]
    np.testing.assert_allclose(
        each[0][1], analysis.encode(layers["narrow"], people["s4"]).correlation
    )
    np.testing.assert_allclose(table.score.T, [x.mean("response") for x in each])
    np.testing.assert_allclose(table.response_score[:, 2], each[2])
    assert table.p_zero.sel(layer="narrow") < 0.05


@pytest.mark.parametrize("subjects", [1, 6])  # A few sums and many are made in different ways.
def test_a_resample_is_the_correlation_of_its_repeated_pairs(subjects):
    from featjax.analysis import resampled_scores, scoring

    draws = resampled_scores.Resamples.of(12, 8, 0)
    moves = resampled_scores.moves(A[None], DATA[:subjects], scoring.Measure("pearson"), draws)
    first, second = draws.stimuli.astype(int)[np.array(np.triu_indices(12, 1))]
    counts = np.c_[first * second, np.unpackbits(draws.halves, axis=1, count=2)]
    expected = [np.corrcoef(A.repeat(n), DATA[0].repeat(n))[0, 1] for n in counts.T]
    np.testing.assert_allclose(moves[:, 0, 0] + np.corrcoef(A, DATA[0])[0, 1], expected, atol=1e-5)


def test_subjects_who_are_encoded_together_get_what_they_would_alone():
    """The third saw the stimuli in another order, and so cannot share the others' fit."""
    rng, names = np.random.default_rng(5), np.array([f"stimulus {i}" for i in range(40)])
    x = rng.normal(size=(40, 6))
    features, subjects = featjax.label(x, "activations", stimuli=names), {}
    for name, width in {"a": 3, "b": 5, "c": 4}.items():
        order = rng.permutation(40) if name == "c" else np.arange(40)
        y = x[:, :width] + np.arange(width) * rng.normal(size=(40, width))
        subjects[name] = featjax.label(y[order], "activations", stimuli=names[order])
    table = evaluate({"model": features}, subjects, "encoding")
    for name, responses in subjects.items():
        alone = analysis.encode(features, responses).correlation
        together = table.response_score.sel(model="model", subject=name).dropna("response")
        np.testing.assert_allclose(together, alone, 1e-9)
        assert together[0] > 0.999 > together[-1]  # Only the first has no noise.
