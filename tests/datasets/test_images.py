"""Trifeature and Navon: their splits, and what their images show."""

from pathlib import Path

import matplotlib
import numpy as np
import pytest

from featjax.datasets import Images, Navon, Trifeature

# As shares of the box, from each shape's geometry.
AREAS = {
    "triangle": 1 / 2,
    "square": 1,
    "plus": 5 / 9,
    "circle": np.pi / 4,
    "tee": 5 / 9,
    "rhombus": 0.44,
    "pentagon": 0.691,
    "star": 0.326,
    "fivesquare": 5 / 9,
    "trapezoid": 3 / 4,
}


@pytest.mark.parametrize(
    ("dataset", "sizes"), [(Trifeature(), (3430, 3570, 7)), (Navon(), (2545, 330, 23))]
)
def test_splits(dataset, sizes):
    for number in range(5):
        for target in dataset.features:
            train, val, held_out = dataset.split(target, number)
            assert (len(train), len(val), len(set(train.labels[target]))) == sizes
            assert set(val.labels[target]) == set(train.labels[target])
            np.testing.assert_array_equal(train.items, dataset.split("shape", number).train.items)
            for feature, values in held_out.items():
                assert len(set(values)) == 3 and not np.isin(train.labels[feature], values).any()
            assert np.any([np.isin(val.labels[f], held_out[f]) for f in held_out], axis=0).all()
    assert len({dataset.split("shape", n).held_out["shape"] for n in range(5)}) == 5


def test_whole_sets():
    assert len(Trifeature().images()) == 100_000
    labels = Navon().images().labels
    assert len(labels["shape"]) == 3250 and (labels["shape"] != labels["texture"]).all()


@pytest.mark.parametrize("match", [0.1, 0.5, 0.9, 1.0])
@pytest.mark.parametrize("pair", [(0, 2), (1, 0), (1, 2)])
def test_correlated_splits(pair, match):
    dataset, names = Trifeature(), np.array(list(Trifeature.features))[list(pair)].tolist()
    train, val, held_out = dataset.correlated_split(names[0], names, match, 3)
    assert held_out == dataset.split("shape", 3).held_out
    assert len(train) == len(val) == len(np.unique(train.items, axis=0)) == 4900
    assert not any(np.isin(train.labels[f], values).any() for f, values in held_out.items())
    assert np.any([np.isin(val.labels[f], held_out[f]) for f in held_out], axis=0).all()
    assert not np.isin(val.labels[names[0]], held_out[names[0]]).any()
    rates = [np.equal(*each.items.T[list(pair)]).mean() for each in (train, val)]
    # In validation, a match leaves 3 choices of the third feature; a mismatch, 6 x 3 + 3 x 10.
    expected = match / (match + 2 * (1 - match) / 3), 3 * match / (3 * match + 48 * (1 - match) / 9)
    np.testing.assert_allclose(rates, expected, atol=1 / 4900)
    for column in train.items.T[:3]:
        np.testing.assert_allclose(np.unique(column, return_counts=True)[1], 700, rtol=0.04)


@pytest.mark.parametrize(
    "dataset", [Trifeature(), Trifeature(64, 40), Trifeature(31, 20)], ids=repr
)
def test_every_shape_lies_wholly_inside_its_image(dataset):
    for number, shape in enumerate(dataset.features["shape"]):
        solid_red = Images(dataset, np.array([[number, 0, 0, i] for i in range(25)]))[:]
        cover = 1 - solid_red[..., 1] / 128
        assert not cover[:, [0, -1]].any() and not cover[:, :, [0, -1]].any()
        areas = cover.sum(axis=(1, 2)) / dataset.box**2
        np.testing.assert_allclose(areas, AREAS[shape], atol=0.7 / dataset.box)


def test_textures_and_colours():
    images = Images(Trifeature(), np.array([[1, i, i, 0] for i in range(10)]))[:]
    on = (images != 128).any(axis=-1)
    # Solid, stripes, grid, hexgrid, dots, noise, triangles, zigzags, rain and pluses.
    expected = [1, 0.3, 0.51, 0.48, 0.503, 0.5, 0.5, 0.4, 1 - 0.95**7, 0.24]
    np.testing.assert_allclose(on.sum(axis=(1, 2)) / 128**2, expected, atol=0.03)
    assert np.unique(images[7][on[7]], axis=0).tolist() == [[26, 102, 128]]
    spectrum = np.abs(np.fft.fft2(on[1]))
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(224)] * 2))
    assert frequencies.flat[(spectrum * (frequencies > 0.04)).argmax()] == pytest.approx(
        0.1, abs=0.004
    )


@pytest.mark.parametrize("kind", [Trifeature, Navon])
def test_an_image_depends_on_its_item_and_seed_alone(kind):
    few, more = kind(48).images(1), kind(48).images(3)
    np.testing.assert_array_equal(few[5:9], more[[24, 21, 18, 15]][::-1])
    assert (more[15] != more[16]).any() and (few[5] != kind(48, seed=1).images(1)[5]).any()


def test_navon_positions_and_letters():
    def ink(shape, texture, font=None):
        items = [[ord(shape) - 65, ord(texture) - 65, i] for i in range(40)]
        return 1 - Images(Navon(font=font), np.array(items))[:][..., 0] / 255

    rings, y, x = ink("O", "X"), *(np.indices((224, 224)) - 111.5)
    centres = [(rings * w).sum((1, 2)) / rings.sum((1, 2)) for w in (x, y)]
    np.testing.assert_allclose(
        np.hypot(*centres).reshape(-1, 5).mean(0), [8, 16, 24, 32, 40], atol=1.5
    )
    radii = np.hypot(x - centres[0][0], y - centres[1][0])[rings[0] > 0.5]
    assert radii.min() > 25 and radii.max() == pytest.approx(0.716 * 100 + 8, abs=6)
    assert (
        ink("I", "B").sum() < ink("M", "B").sum() / 2
        and ink("M", "I").sum() < ink("M", "B").sum() / 2
    )
    thin = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    assert ink("O", "X", thin).sum() < rings.sum() / 2


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Trifeature(64, box=50), "box must be from 6 to 43"),
        (lambda: Trifeature().split("colour"), "Did you mean 'color'"),
        (lambda: Trifeature().correlated_split("shape", ("shape", "shape"), 0.5), "two different"),
        (lambda: Trifeature().correlated_split("shape", ("shape", "color"), 50), "from 0 to 1"),
        (lambda: Navon(font=__file__), "not a usable font"),
    ],
)
def test_mistakes_name_the_cause(action, message):
    with pytest.raises(ValueError, match=message):
        action()
