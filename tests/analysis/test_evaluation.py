"""`evaluate`, the ceiling and the further measures, against scipy and the literal formulas."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.linalg
import scipy.stats
import xarray as xr
from helpers import refusal
from scipy.spatial.distance import pdist, squareform

import featjax
from featjax import cli
from featjax.analysis import crossnobis, evaluate, noise_ceiling, procrustes, scoring, uncertainty

RNG = np.random.default_rng(0)
POINTS, NAMES = RNG.normal(size=(10, 4)), list("abcdefghij")
TRUTH = pdist(POINTS)
DATA = np.round(TRUTH + RNG.normal(size=(6, 45)), 1)  # With ties.
MODELS = {"true": TRUTH, "coarse": np.round(TRUTH + RNG.normal(size=45)), "noise": RNG.random(45)}


def literal(a, b, method):
    if method == "tau_a":
        return (np.sign(a[:, None] - a) * np.sign(b[:, None] - b)).sum() / (len(a) * (len(a) - 1))
    if method == "rho_a":
        x, y = scipy.stats.rankdata([a, b], axis=1) - (len(a) + 1) / 2
        return 12 * x @ y / (len(a) ** 3 - len(a))
    return getattr(scipy.stats, f"{method}r")(a, b).statistic


@pytest.mark.parametrize("method", ["pearson", "spearman", "rho_a", "tau_a"])
def test_scores_ceiling_and_tests(method):
    table = evaluate(MODELS, DATA, method, correction="fdr", resample="subjects")
    scores = np.array([[literal(x, own, method) for own in DATA] for x in MODELS.values()])
    np.testing.assert_allclose(table.score, scores, atol=1e-12)
    z = (
        scipy.stats.zscore(DATA, axis=1)
        if method == "pearson"
        else scipy.stats.rankdata(DATA, axis=1)
    )
    lower = [literal(z.sum(0) - own, x, method) for own, x in zip(z, DATA, strict=True)]
    bounds = np.mean(lower), np.mean([literal(z.sum(0), x, method) for x in DATA])
    np.testing.assert_allclose(noise_ceiling(DATA, method), bounds)
    np.testing.assert_allclose([table.ceiling_lower, table.ceiling_upper], bounds)
    test = scipy.stats.ttest_1samp(scores, 0, axis=1)
    np.testing.assert_allclose([table.low, table.high], test.confidence_interval())
    zero, ceiling = (
        scipy.stats.ttest_1samp(values, 0, axis=1, alternative="greater").pvalue
        for values in (scores, lower - scores)
    )
    np.testing.assert_allclose(table.p_zero, zero)
    np.testing.assert_allclose(table.p_zero_corrected, scipy.stats.false_discovery_control(zero))
    # Subjects share their pools, so the evidence is no stronger than a t-test would make it.
    assert (np.abs(table.p_ceiling - 0.5) <= np.abs(ceiling - 0.5) + 1e-12).all()
    assert ((table.p_ceiling < 0.5) == (ceiling < 0.5)).all() and table.p_ceiling[2] < 0.01
    p = [scipy.stats.ttest_rel(a, b).pvalue for a, b in itertools.combinations(scores, 2)]
    found = table.p_difference.values[np.triu_indices(3, 1)]
    np.testing.assert_allclose(found, scipy.stats.false_discovery_control(p))
    assert table.difference.loc["true", "noise"] == pytest.approx((scores[0] - scores[2]).mean())

    counts = np.random.default_rng(0).integers(3, size=(3, 45))
    weighted = scoring.scores(
        MODELS["coarse"][None], DATA[:1], scoring.Measure(method), counts
    ).ravel()
    expected = [literal(MODELS["coarse"].repeat(n), DATA[0].repeat(n), method) for n in counts]
    np.testing.assert_allclose(weighted, expected, atol=1e-6)


def test_holm():
    found = uncertainty.corrected(np.array([0.04, np.nan, 0.01, 0.03]), "holm")
    np.testing.assert_allclose(found, [0.06, np.nan, 0.03, 0.06])


def test_pairs_are_corrected_over_every_layer_and_region():
    rng = np.random.default_rng(1)
    models = {name: TRUTH + k * rng.normal(size=(7, 45)) for k, name in enumerate("abc", 1)}
    data = TRUTH + rng.normal(size=(2, 8, 45))
    table = evaluate(models, data, model_axes=["layer"], data_axes=["region", "subject"])
    assert table.p_difference.dims == ("model", "other_model", "layer", "region")
    raw, found = (table[x].values[np.triu_indices(3, 1)] for x in ("p_uncorrected", "p_difference"))
    assert raw.size == 42 and found.min() == pytest.approx(42 * raw.min())
    assert table.p_zero_corrected.min() == pytest.approx(42 * table.p_zero.min())


def test_the_default_does_not_reward_ties():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(24, 6)) + 2.5 * np.eye(2, 6)[np.arange(24) % 2]
    true, classes = pdist(points), pdist(np.arange(24)[:, None] % 2)
    truth = classes + 0.1 * scipy.stats.zscore(true)
    models, data = {"true": truth, "two": classes}, truth + 0.6 * rng.normal(size=(12, 276))
    assert evaluate(models, data, "spearman").difference.loc["true", "two"] < 0
    assert evaluate(models, data).difference.loc["true", "two"] > 0


def frame(rdm, order):
    return pd.DataFrame(squareform(rdm), NAMES, NAMES).iloc[order, order]


def test_names_similarities_and_activations_in_any_order():
    options = {"metric": "euclidean", "resample": "both", "resamples": 50}
    expected = evaluate({"true": TRUTH}, DATA, **options)
    raters = {
        i + 1: featjax.label(20 - frame(x, RNG.permutation(10)), "similarities")
        for i, x in enumerate(DATA)
    }
    more = pd.DataFrame(np.vstack([POINTS, np.ones(4)]), [*NAMES, "z"])[::-1]
    found = evaluate({"true": more}, raters, shared=True, **options)
    xr.testing.assert_allclose(found.drop_vars("subject"), expected.drop_vars("subject"), atol=1e-6)
    with pytest.raises(ValueError, match="shared=True"):
        evaluate({"true": more}, raters)
    with pytest.raises(ValueError, match="distances or similarities"):
        evaluate(MODELS, 20 - np.array([squareform(x) for x in DATA]))


def test_axes_are_kept_and_scans_averaged():
    data = xr.DataArray(
        TRUTH + RNG.random((2, 3, 4, 45)), dims=("region", "scan", "subject", "pair")
    )
    layers = xr.DataArray(
        RNG.normal(size=(2, 10, 5)), {"layer": ["z", "a"]}, ("layer", "item", "unit")
    )
    table = evaluate({"net": layers, "true": TRUTH}, data)
    assert table.score.dims == ("model", "layer", "region", "subject")
    assert table.layer.values.tolist() == ["z", "a"]
    alone = evaluate({"net": layers.values[1], "true": TRUTH}, data.values[1].mean(axis=0))
    cell = table.sel(layer="a").isel(region=1).reset_coords(drop=True)
    corrected = ["subject", "p_difference", "p_zero_corrected", "p_ceiling_corrected"]
    xr.testing.assert_allclose(cell.drop_vars(corrected), alone.drop_vars(corrected), 1e-3)
    listed = noise_ceiling(data.values[1].reshape(12, 45), subjects=list("ABCD") * 3)
    assert listed.lower == pytest.approx(noise_ceiling(data).lower[1].item())


@pytest.mark.parametrize("title", ["{} | {}", "{}|{}", "{} | {} | Session: 1"])
def test_the_matlab_toolboxs_titles_give_regions_and_subjects(title):
    rdms, people = TRUTH + np.random.default_rng(0).random((2, 4, 45)), ["AA", "BE", "KO", "SN"]
    data = {
        title.format(region, name): rdm
        for region, own in zip(["V1", "IT"], rdms, strict=True)
        for name, rdm in zip(people, own, strict=True)
    }
    table = evaluate(TRUTH, data)
    assert table.region.values.tolist() == ["V1", "IT"] and table.subject.values.tolist() == people
    np.testing.assert_allclose(table.score[0, 1], evaluate(TRUTH, rdms[1]).score[0])


@pytest.mark.parametrize("name", ["day", "Week", "time (ms)"])
def test_an_axis_of_time(name):
    data = np.random.default_rng(0).random((3, 6, 45))
    assert evaluate(TRUTH, data, data_axes=[name, "subject"]).attrs["correction"] == "cluster"


def test_gaps_divergence_and_a_single_subject():
    data, gap = DATA.copy(), TRUTH.copy()
    data[0, :5] = gap[40:] = np.nan
    with pytest.warns(UserWarning, match="10 entries are missing"):
        table = evaluate({"gap": gap, "noise": MODELS["noise"], "diverged": np.nan * TRUTH}, data)
    assert table.score[1, 0] == pytest.approx(
        literal(MODELS["noise"][5:40], DATA[0, 5:40], "rho_a")
    )
    assert table.mean_score.isnull().values.tolist() == [False, False, True]
    with pytest.warns(UserWarning, match="no noise ceiling"):
        table = evaluate(MODELS, DATA[0], resamples=50)
    assert table.ceiling_upper.isnull() and table.p_zero.notnull().all()
    with pytest.raises(ValueError, match="no noise ceiling"):
        noise_ceiling(DATA[:1])


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = [f"IT | {who} | Session: {scan}" for scan in (1, 2) for who in "ABC"]
    structs = np.array(
        [(squareform(x), name) for x, name in zip(DATA, names, strict=True)],
        [("RDM", "O"), ("name", "O")],
    )
    scipy.io.savemat("brain.mat", {"RDMs": structs})
    np.savez("net.npz", **{f"={key}": squareform(x) for key, x in MODELS.items()})
    cli.main(["evaluate", "net.npz:*", "--data=brain.mat"])
    assert "3 subjects, each the mean of 2 RDMs" in capsys.readouterr().out
    expected, rows = evaluate(MODELS, (DATA[:3] + DATA[3:]) / 2), pd.read_csv("evaluation.csv")
    np.testing.assert_allclose(rows.mean_score, expected.mean_score)
    assert rows.model[0] == "'=true" and len(pd.read_csv("evaluation_pairs.csv")) == 3
    np.testing.assert_allclose(
        xr.load_dataset("evaluation.nc", engine="h5netcdf").score, expected.score
    )

    Path("raters").mkdir()
    for i, x in enumerate(DATA):
        (20 - frame(x, RNG.permutation(10))).to_csv(f"raters/{i}.csv")
    np.savez("named.npz", stimuli=NAMES, early=squareform(MODELS["noise"]), late=squareform(TRUTH))
    words = ["evaluate", "named.npz:early,late", "--data=raters/*.csv", "--model_axes=layer"]
    assert "similarities" in refusal(capsys, *words)
    cli.main([*words, "--data_kind=similarities", "--out=lines"])
    rows = pd.read_csv("lines/evaluation.csv").set_index("layer")
    assert rows.mean_score["late"] == pytest.approx(evaluate(MODELS, DATA).mean_score[0].item())
    assert Path("lines/evaluation.png").exists()


@pytest.mark.filterwarnings("ignore:.*share under 2 runs")
@pytest.mark.parametrize("trials", [slice(None), np.r_[1:11, 13:20, 22:32:2]])
def test_crossnobis_is_the_literal_mean(trials):
    conditions, runs = (
        np.tile([3, 1, 0, 2], 8)[trials],
        np.repeat([0, 1, 2, 3, 0, 1, 2, 4], 4)[trials],
    )
    x, root = RNG.normal(size=(len(runs), 5)) + 1e3 * runs[:, None], RNG.normal(size=(5, 9))
    precision, expected = np.linalg.inv(root @ root.T), []
    for a, b in itertools.combinations(range(4), 2):
        shared = set(runs[conditions == a]) & set(runs[conditions == b])
        gaps = [
            np.subtract(*(x[(conditions == c) & (runs == m)].mean(0) for c in (a, b)))
            for m in shared
        ]
        expected.append(
            np.mean([u @ precision @ v / 5 for u, v in itertools.permutations(gaps, 2)])
        )
    for given in {"covariance": root @ root.T}, {"precision": precision}:
        np.testing.assert_allclose(crossnobis(x, conditions, runs, **given), expected, atol=1e-9)
    with pytest.raises(ValueError, match=r"covariance=.*precision="):
        crossnobis(x, conditions, runs, noise=precision)


def test_a_covariances_rank_is_judged_at_the_precision_of_its_data():
    rng, conditions, runs = np.random.default_rng(0), np.arange(12) % 3, np.arange(12) // 3
    x, residuals = rng.normal(size=(12, 8)), np.float32(rng.normal(size=(40, 8)))
    residuals -= residuals.mean(axis=1, keepdims=True)  # As an average reference does.
    with pytest.raises(ValueError, match="full rank"):
        crossnobis(x, conditions, runs, covariance=residuals.T @ residuals)


def test_shrunk_crossnobis_is_unbiased_and_discounts_noisy_channels():
    rng, conditions, runs = (
        np.random.default_rng(0),
        np.tile(np.arange(6), 5),
        np.repeat(np.arange(5), 6),
    )
    mixing = np.geomspace(1, 30, 20) * (np.eye(20) + 0.3 * rng.normal(size=(20, 20)))
    noise, signal = (
        rng.normal(size=(150, 30, 20)) @ mixing,
        2 * (conditions[:, None] == np.arange(20)),
    )
    null = [crossnobis(x, conditions, runs, "shrunk").mean() for x in noise]
    assert abs(np.mean(null)) < 3 * scipy.stats.sem(null)
    found = [
        [crossnobis(x + signal, conditions, runs, how).mean() for x in noise[:50]]
        for how in ("shrunk", None)
    ]
    shrunk, plain = np.mean(found, axis=1) / np.std(found, axis=1)
    assert shrunk > 1 > 3 * plain


@pytest.mark.parametrize("units", [3, 30])
def test_procrustes_is_scipys(units):
    a, b = RNG.normal(size=(10, units)), RNG.normal(size=(10, 2))
    disparity = scipy.spatial.procrustes(a, np.pad(b, ((0, 0), (0, units - 2))))[2]
    assert procrustes(a, b) == pytest.approx(np.arcsin(np.sqrt(disparity)))
