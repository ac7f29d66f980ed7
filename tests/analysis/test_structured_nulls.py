"""Nulls with everything but the effect: a shared signal, a control, drift or a confound. Each test
also shows that a real effect is still found."""

import numpy as np
import pytest
import scipy.signal
import xarray as xr
from scipy.spatial.distance import pdist

import featjax
from featjax import analysis
from featjax.analysis import decode, encode


def evaluate(*arguments, **options):
    return analysis.evaluate(*arguments, resamples=100, **options)


def rdms(rng, count):
    return np.array([pdist(x) for x in rng.normal(size=(count, 24, 4))])


def slow(rng, memory, *shape):
    series = scipy.signal.lfilter([1], [1, -memory], rng.normal(size=shape), axis=0)
    return series / series.std()


def shared_signal(rng, effect):
    model, shared = rdms(rng, 2)
    return evaluate(model, shared + effect * model + rdms(rng, 8)).p_zero


def cosine(rng, effect):
    model, shared = rdms(rng, 2)
    return evaluate(model, shared + effect * model + rdms(rng, 8), "cosine").p_chance


def following(rng, effect, relation, controls):
    held = rdms(rng, controls) ** 2 / 6
    common, own = relation(held.mean(axis=0)), rng.normal(size=276)
    return common + own / 2, common + (rng.normal(size=(12, 276)) + effect * own) / 2, list(held)


def a_control(rng, effect):
    model, data, held = following(rng, effect, np.asarray, 1)
    return evaluate(model, data, controls=held).p_zero


def two_bent_controls(rng, effect):
    model, data, held = following(rng, effect, lambda x: 3 * np.tanh(x - 1.5), 2)
    return evaluate(model, data, "pearson", controls=held).p_zero


def a_threshold_of_a_control(rng, effect):
    model, data, held = following(rng, effect, lambda x: 2.0 * (x > 1), 1)
    return evaluate(model, data, controls=held).p_zero


def partition(rng, effect):
    model, data, held = following(rng, effect, np.asarray, 1)
    return evaluate([model, *held], data, partition=True).p_unique[0]


def reweighted(rng, effect):
    shared, *layers = rdms(rng, 5)
    data = shared + effect * layers[0] + rdms(rng, 6)
    return evaluate({"net": np.array(layers)}, data, model_axes=["layer"], reweight="layer").p_zero


def clusters(rng, effect):
    model, shared = rdms(rng, 2)
    data = shared + effect * model + slow(rng, 0.8, 4, 6, 276)
    return evaluate(model, data, data_axes=["time", "subject"]).p_zero_corrected.min()


def encoding(rng, effect):
    x = rng.normal(size=(60, 10))
    signal = rng.normal(size=(60, 8)) + 2 * effect * x[:, :8]
    data = list(signal + 0.5 * rng.normal(size=(4, 60, 8)))
    return evaluate({"net": x}, data, "encoding").p_zero


@pytest.mark.parametrize(
    "study",
    [
        shared_signal,
        cosine,
        a_control,
        two_bent_controls,
        a_threshold_of_a_control,
        partition,
        reweighted,
        clusters,
        encoding,
    ],
)
def test_a_true_null_is_rejected_about_once_in_twenty(study):
    rng = np.random.default_rng(0)
    p = np.array([study(rng, 0).item() for _ in range(100)])
    assert np.mean(p < 0.05) <= 0.11
    # Outside any cluster, p is 1.
    assert (0.02 if study is clusters else 0.1) <= np.mean(p < 0.25) <= 0.38
    assert max(study(rng, 1).item() for _ in range(3)) < 0.05


@pytest.mark.parametrize("memory", [0.5, 0.8, 1])
def test_unrelated_series_do_not_predict_each_other(memory):
    rng = np.random.default_rng(0)
    pairs = [(slow(rng, memory, 300, 100), slow(rng, memory, 300, 20)) for _ in range(4)]
    assert abs(np.mean([encode(x, y).correlation for x, y in pairs])) < 0.06
    x, y = pairs[0]
    assert encode(x, y, neighbours=0).correlation.mean() > 0.15
    assert encode(x[:, :10], y[:, :10] + x[:, :10]).correlation.mean() > 0.2
    # A coordinate gives the order, however the rows are stored.
    order = rng.permutation(300)
    shuffled = xr.DataArray(y[order], {"time": ("stimulus", order)}, ("stimulus", "voxel"))
    np.testing.assert_allclose(encode(x[order], shuffled).correlation, encode(x, y).correlation)


def test_a_drift_under_noise_predicts_nothing():
    rng, time = np.random.default_rng(0), np.linspace(0, 3, 300)[:, None]
    x, y = (time * rng.normal(size=n) + rng.normal(size=(300, n)) for n in (50, 10))
    assert (
        abs(encode(x, y).correlation.mean())
        < 0.06
        < 0.2
        < encode(x, y, neighbours=0).correlation.mean()
    )


@pytest.mark.parametrize("strength", [0.3, 1])
def test_stimuli_that_are_sorted_by_category_are_no_series(strength):
    rng, category = np.random.default_rng(0), np.arange(200) // 20
    x, y = (
        strength * rng.normal(size=(10, 20))[category] + rng.normal(size=(200, 20))
        for _ in range(2)
    )
    assert encode(x, y).units == decode(x, category // 2, epochs=2).units == "200 stimuli"


def test_drift_does_not_decode_blocks():
    rng, y = np.random.default_rng(0), np.arange(320) // 20 % 2
    x = slow(rng, 0.97, 320, 40)
    assert decode(x, y, epochs=30, neighbours=0).held_out_accuracy > 0.8
    found = decode(x, y, epochs=30)
    assert found.held_out_accuracy < 0.6 and "as a series" in found.units
    assert decode(x + y[:, None], y, epochs=30).held_out_accuracy > 0.9
    with pytest.raises(ValueError, match="under 3 separate blocks"):
        decode(x, np.arange(320) // 160)


def coloured_digits(classes, share=0.1):
    rng, digit = np.random.default_rng(0), np.arange(600) % classes
    return digit, (digit + (rng.random(600) < share) * rng.integers(1, classes, 600)) % classes


@pytest.mark.parametrize("classes", [2, 10])
def test_a_probe_does_not_decode_a_digit_from_its_colour(classes):
    digit, colour = coloured_digits(classes)
    labels = {"digit": list(map(str, digit)), "colour": list(map(str, colour))}
    texts, code = featjax.datasets.Texts(list(map(str, range(600))), labels), np.eye(classes)

    def model(batch):
        rows = list(map(int, batch))
        return {"digit": code[digit[rows]], "colour": code[colour[rows]]}

    options = {"cues": (), "decoder": {"epochs": 20}}
    found = featjax.probe(model, texts, **options)
    assert "digit is balanced for 'colour'" in found.attrs["units"]
    for name in "accuracy", "held_out_accuracy":
        expected = np.where(np.eye(2), 1, 1 / classes)
        np.testing.assert_allclose(found[name].mean("split"), expected, atol=1e-5)
    np.testing.assert_allclose(found.majority, 1 / classes)
    assert featjax.probe(model, texts, balance=False, **options).held_out_accuracy.mean() > 0.9


def test_a_balanced_accuracy_is_the_mean_over_combinations():
    from featjax.analysis import confounds

    rng, (digit, colour) = np.random.default_rng(0), coloured_digits(3, 0.3)
    answers, rows = rng.integers(3, size=600), np.arange(600)
    cells = [(digit == a) & (colour == b) for a in range(3) for b in range(3)]
    expected = np.mean([np.mean(answers[cell] == digit[cell]) for cell in cells])
    assert confounds.credit(digit, colour, rows)[rows, answers].sum() == pytest.approx(expected)


def test_labels_that_decide_each_other():
    rng, item = np.random.default_rng(0), np.arange(240) % 24
    x = rng.normal(size=(24, 40))[item] + 0.3 * rng.normal(size=(240, 40))
    taxonomy = decode(x, {"kind": item % 2, "item": item}, epochs=20)
    assert taxonomy["kind"].held_out_accuracy == decode(x, item % 2, epochs=20).held_out_accuracy
    assert [x.units for x in taxonomy.values()] == [
        "240 stimuli, a grouping of 'item'",
        "240 stimuli",
    ]
    with pytest.raises(ValueError, match=r"'a' goes with 'b', and only 0 stimuli.*balance=False"):
        decode(x, {"a": item % 2, "b": 1 - item % 2})
    with pytest.raises(ValueError, match="only 4 stimuli are exceptions"):
        decode(x, {"a": item % 2, "b": (item + (np.arange(240) < 4)) % 2})


def test_a_label_that_two_others_give_only_together():
    a, b, slip = np.random.default_rng(0).random((3, 400)) < [[0.5], [0.5], [0.1]]
    x = np.eye(4)[2 * a + b]
    found = decode(x, {"a": a, "b": b, "parity": a ^ b ^ slip}, epochs=20)["parity"]
    assert found.held_out_accuracy == pytest.approx(0.5)
