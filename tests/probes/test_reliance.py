"""Cue conflict and held-out labels, on layers whose contents are known."""

import itertools

import numpy as np
import pytest

import featjax
from featjax import analysis, datasets

DECODER = {"learning_rates": [0.1], "weight_decays": [0], "epochs": 20}


def texts(rows, names=("shape", "colour"), groups=None):
    """Each text spells its labels, which `layers` reads back."""
    labels = dict(zip(names, map(list, zip(*rows, strict=True)), strict=False))
    return datasets.Texts([" ".join([*row, str(i)]) for i, row in enumerate(rows)], labels, groups)


def layers(batch):
    first, second = (np.eye(26)[[ord(x.split()[i]) - ord("a") for x in batch]] for i in (0, 1))
    bound = np.einsum("ni,nj->nij", first, second)
    return {"first": first, "second": second, "bound": bound, "blind": np.ones((len(batch), 2))}


def test_reliance_counts_answers_and_chance_is_that_of_shuffling_them():
    rng = np.random.default_rng(0)
    answers, a, b = (rng.choice(4, 300, p=p) for p in rng.dirichlet(np.ones(4), 3))
    found, apart = analysis.reliance(answers, {"a": a, "b": b}), a != b
    assert found.attrs["stimuli"] == apart.sum()
    for feature, cue in ("a", a), ("b", b):
        own = found.sel(feature=feature)
        assert own.reliance == pytest.approx(np.mean((answers == cue)[apart]))
        assert own.chance == pytest.approx(np.mean(answers[apart, None] == cue[apart]))
    with pytest.raises(ValueError, match="never conflict"):
        analysis.reliance(answers, {"a": a, "b": a})


@pytest.mark.parametrize(
    "rows",
    [
        [*itertools.product("abc", "abc")] * 6,  # Values of one name agree.
        [*itertools.product("abc", "wxyz")] * 6,
        [("a", "x"), ("b", "y")] * 20 + [("a", "y")] * 6 + [("b", "x")] * 2,
    ],
)
def test_a_layer_of_one_feature_relies_on_that_one_alone(rows):
    found = featjax.probe(layers, texts(rows), splits=3, decoder=DECODER, balance=False)
    assert found.reliance.dims == ("split", "layer", "feature")
    shares = found.reliance.sel(layer=["first", "second"])
    np.testing.assert_array_equal(shares, [np.eye(2)] * 3)
    blind = found.sel(layer="blind")
    np.testing.assert_allclose(blind.reliance, blind.reliance_chance)


@pytest.mark.parametrize(
    ("kind", "cues"),
    [
        (datasets.Trifeature, None),
        (datasets.Trifeature, ["color", "shape"]),
        (datasets.Navon, None),
    ],
)
def test_the_same_on_the_papers_datasets(kind, cues):
    class Coded(kind):
        def draw(self, item, image):
            image[:] = 0
            image[0, : len(item), 0] = item

    def each_feature(images):
        return {x: np.eye(26)[images[:, 0, i, 0]] for i, x in enumerate(kind.features)}

    decoder = DECODER | {"epochs": 3}
    found = featjax.probe(each_feature, Coded(16), splits=1, renders=1, cues=cues, decoder=decoder)
    used = found.sel(layer=cues or found.layer, feature=cues or found.feature).squeeze("split")
    np.testing.assert_array_equal(used.reliance, np.eye(used.sizes["layer"]))
    np.testing.assert_allclose(
        used.reliance_chance, 1 / (23 if kind is datasets.Navon else 7), 0.01
    )
    assert found.reliance.isnull().any() == bool(cues)


def test_labels_that_never_conflict_are_named_before_the_model_runs():
    nested = texts([("a", "x"), ("b", "y")] * 6)
    with pytest.raises(ValueError, match="'shape', 'colour' never conflict"):
        featjax.probe(lambda x: 1 / 0, nested, cues=["shape", "colour"], balance=False)
    with pytest.warns(UserWarning, match="never conflict"), pytest.raises(ZeroDivisionError):
        featjax.probe(lambda x: 1 / 0, nested, balance=False)


def test_a_readout_is_not_tested_in_a_group_that_it_has_learned():
    # Each session marks its stimuli, and all that agree within a session are of one class.
    rows = [(own, other) for own in "ab" * 5 for other in "aabb"]
    sessions = [str(i // 4) for i in range(len(rows))]

    def marks(batch):
        return {"session": np.eye(10)[[int(x.split()[-1]) // 4 for x in batch]]}

    leaky, kept = (
        featjax.probe(marks, texts(rows, groups=x), decoder=DECODER).sel(feature="shape")
        for x in (None, sessions)
    )
    assert leaky.reliance.mean() > 0.9
    np.testing.assert_allclose(kept.reliance, kept.reliance_chance)


def test_holding_out_a_label_tests_on_its_new_values():
    crossed, options = (
        texts([*itertools.product("ab", "wxyz")] * 5),
        {"decoder": DECODER, "cues": ()},
    )
    seen, new = (
        featjax.probe(layers, crossed, hold_out=x, **options)
        .held_out_accuracy.sel(feature="shape")
        .mean("split")
        for x in (None, "colour")
    )
    assert seen.sel(layer=["first", "bound"]).values.tolist() == [1, 1]
    assert new.sel(layer=["first", "bound"]).values.tolist() == [1, 0.5]
    with pytest.raises(ValueError, match="only one value of 'colour'"):
        featjax.probe(layers, texts([("a", "x"), ("b", "y")] * 6), hold_out="colour", **options)
