"""Repeats and groups stay on one side of every split, and scans and regions are not subjects."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from helpers import refusal, run, text
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import featjax
from featjax import cli
from featjax.analysis import bootstrap_stimuli, decode, encode, evaluate, folds

SHOWN, RUNS = np.tile(np.arange(80), 3), np.repeat(np.arange(3), 80)
NAMES = [f"image {i}" for i in SHOWN]


@pytest.fixture
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0)


def test_no_split_shares_a_stimulus_or_a_group(rng):
    for _ in range(100):
        rows = rng.integers(30, 200)
        stimulus, group = (rng.integers(rng.integers(5, rows), size=rows) for _ in range(2))
        design = folds.RowDesign(stimulus, [None, group, stimulus // 2, group % 3][rng.integers(4)])
        found = design.splits(design.folds(rng.integers(2, 6), rng))
        assert sorted(np.concatenate([split.test for split in found])) == list(range(rows))
        for train, test in found:
            for units in design.numberings:
                assert not set(units[train]) & set(units[test])


@pytest.mark.parametrize("units", [6, 80])
def test_encode_is_ridge_cv_in_each_fold(units, rng):
    x, penalties = rng.normal(3, size=(40, units)), [0.01, 1, 30, 1e3]
    y = x @ rng.normal(size=(units, 3)) * [1, 0.2, 0] + rng.normal(size=(40, 3))
    found, predicted = encode(x, y, penalties=penalties, folds=3), np.empty_like(y)
    for fold in range(3):
        test = found.fold_of.values == fold
        peer = RidgeCV(penalties, alpha_per_target=True).fit(x[~test], y[~test])
        predicted[test] = peer.predict(x[test])
        np.testing.assert_array_equal(found.penalty[fold], peer.alpha_)
    np.testing.assert_allclose(found.r2, 1 - ((y - predicted) ** 2).mean(0) / y.var(0))


@pytest.mark.parametrize("units", [6, 80])
def test_encode_with_groups_is_a_grouped_search(units, rng):
    x, penalties, groups = rng.normal(size=(40, units)), [0.01, 1, 30, 1e3], np.arange(40) // 10
    y = x @ rng.normal(size=units) * 0.3 + rng.normal(size=40)
    found, predicted = encode(x, y[:, None], penalties=penalties, groups=groups), np.empty(40)
    for group in range(4):
        test, rest = groups == group, groups[groups != group]
        inner = [(np.flatnonzero(rest != k), np.flatnonzero(rest == k)) for k in set(rest)]
        peer = RidgeCV(penalties, cv=inner, scoring="neg_mean_squared_error")
        predicted[test] = peer.fit(x[~test], y[~test]).predict(x[test])
    np.testing.assert_allclose(found.r2, 1 - ((y - predicted) ** 2).mean() / y.var())


@pytest.mark.parametrize(
    "told_by", ["names and runs", "names", "copies", "near copies", "coordinates"]
)
def test_encode_finds_nothing_in_unrelated_features(told_by, rng):
    x, y = rng.normal(size=(80, 200))[SHOWN], rng.normal(size=(80, 20))[SHOWN]
    y += 0.3 * rng.normal(size=y.shape)
    x += {"copies": 0, "near copies": 1e-6}.get(told_by, 0.01) * rng.normal(size=x.shape)
    if told_by == "coordinates":
        y = xr.DataArray(y, {"image": ("trial", NAMES), "run": ("trial", RUNS)}, ("trial", "voxel"))
    elif "copies" not in told_by:
        x, y = (featjax.label(each, "activations", stimuli=NAMES) for each in (x, y))
    found = encode(x, y, groups=RUNS if told_by == "names and runs" else None)
    assert -0.25 < found.r2.mean() < 0 and abs(found.correlation.mean()) < 0.08
    assert found.units.startswith("240 trials of 80 stimuli")


def test_repeats_do_not_mislead_the_choice_of_a_penalty(rng):
    x = rng.normal(size=(80, 60))
    y = x @ rng.normal(size=(60, 20)) / 5 + rng.normal(size=(80, 20))
    trials = y[SHOWN] + 0.1 * rng.normal(size=(240, 20))
    once = encode(x, y).r2.mean().item()
    assert 0.1 < once < encode(x[SHOWN], trials).r2.mean() + 0.05 < 0.7  # The features' own share.


def test_encode_refuses_what_it_cannot_divide(rng):
    code, y = np.eye(4)[SHOWN % 4], rng.normal(size=(240, 2))
    with pytest.raises(ValueError, match="only 4 distinct rows"):
        encode(code, y)
    assert encode(code, y + 3 * code[:, :2], groups=False).r2.min() > 0.5
    with pytest.raises(ValueError, match="too few for 1,000,000,000 folds"):
        encode(y, y, folds=10**9)
    with pytest.raises(ValueError, match="240 rows for 80 stimuli"):
        bootstrap_stimuli(*[featjax.label(y, "activations", stimuli=NAMES)] * 2, "euclidean")


def test_arbitrary_labels_of_repeated_stimuli_decode_at_chance(rng):
    x = rng.normal(size=(80, 50))[SHOWN] + 0.1 * rng.normal(size=(240, 50))
    pd.DataFrame(x, pd.Index(NAMES, name="image")).add_prefix("v").to_csv("x.csv")
    text("y.csv", "image,kind\n" + "".join(f"image {i},{'ab'[i % 2]}\n" for i in range(80)))
    (row,) = run("decode", "x.csv", "y.csv", "--epochs=30")
    assert float(row["held_out"]) == pytest.approx(0.5, abs=0.15)
    named = decode(x, pd.Series(SHOWN % 2, NAMES), epochs=30)
    assert named.held_out_accuracy < 0.65 and named.units == "240 trials of 80 stimuli"
    frame, y = pd.DataFrame(x, NAMES), SHOWN % 2
    with pytest.raises(ValueError, match="could score by remembering"):
        decode(frame[:160], y[:160], frame[160:], y[160:])
    leaking = decode(x, SHOWN % 2, epochs=30)  # Nothing says that these rows are repeats.
    assert leaking.held_out_accuracy > 0.7


def test_noise_that_a_run_shares_is_not_decoded(rng):
    runs = np.arange(240) // 10
    x, y = rng.normal(size=(24, 50))[runs] + rng.normal(size=(240, 50)), runs % 2
    assert decode(x, y, epochs=30).held_out_accuracy > 0.85
    found = decode(xr.DataArray(x, {"run": ("trial", runs)}, ("trial", "unit")), y, epochs=30)
    assert found.held_out_accuracy < 0.7 and found.units == "240 stimuli in 24 groups"
    assert decode(x, y, epochs=30, groups=runs).held_out_accuracy == found.held_out_accuracy


def test_which_stimulus_was_shown_can_be_decoded_from_its_repeats(rng):
    shown = np.arange(240) % 4
    x = featjax.label(
        3 * np.eye(4, 50)[shown] + rng.normal(size=(240, 50)), "activations", stimuli=shown
    )
    assert decode(x, shown, epochs=30).held_out_accuracy > 0.8


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_cross_validation_is_as_accurate_as_a_logistic_regression(rng):
    y, found, expected = np.arange(92) % 4 == 0, [], []
    peer = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=4, cv=3))
    for _ in range(4):
        x = rng.normal(size=(92, 10)) @ rng.normal(size=(10, 300)) / 3 + rng.normal(size=(92, 300))
        x = (x + 0.35 * y[:, None] * rng.normal(size=300)) * rng.lognormal(size=300)
        found.append(decode(x, y).held_out_accuracy)
        expected.append(
            cross_val_score(peer, x, y, cv=StratifiedKFold(shuffle=True, random_state=0))
        )
    assert np.mean(found) > np.mean(expected) - 0.03 > 0.8


def test_stacks_are_not_pooled_into_more_subjects(rng, capsys):
    stacks = {region: rng.random((5, 66)) for region in ("EVC", "IT")}
    for name, values in (stacks | {"model": rng.random(66)}).items():
        np.savez(f"{name}.npz", rdms=values)
    words = ["evaluate", "model.npz", "--data", "EVC.npz", "IT.npz"]
    assert "--data_axes" in refusal(capsys, *words)
    cli.main([*words, "--data_axes=region,subject"])
    assert "5 subjects" in capsys.readouterr().out
    model = np.load("model.npz")["rdms"]
    alone = [evaluate(model, x).p_zero.item() for x in stacks.values()]
    np.testing.assert_allclose(pd.read_csv("evaluation.csv").p_zero, alone)
    assert evaluate(model, stacks, data_axes=["cohort", "subject"]).sizes["subject"] == 10


@pytest.mark.parametrize("form", ["coordinates", "BIDS names", "nested"])
def test_sessions_are_averaged_within_subjects(form, rng):
    model, rdms = rng.random(66), rng.random((4, 3, 66))
    who, when = np.indices((4, 3)).reshape(2, 12)
    data = {
        "coordinates": xr.DataArray(
            rdms.reshape(12, 66), {"subj": ("rdm", who), "session": ("rdm", when)}, ("rdm", "pair")
        ),
        "BIDS names": {f"sub-{i}_ses-{j}": rdms[i, j] for i, j in zip(who, when, strict=True)},
        "nested": {f"s{i}": {f"run {j}": rdms[i, j] for j in range(3)} for i in range(4)},
    }[form]
    options = {"data_axes": ["subject", "run"]} if form == "nested" else {}
    scores = [scipy.stats.spearmanr(model, x).statistic for x in rdms.mean(axis=1)]
    expected = scipy.stats.ttest_1samp(scores, 0, alternative="greater").pvalue
    assert evaluate(model, data, resample="subjects", **options).p_zero.item() == pytest.approx(
        expected
    )
