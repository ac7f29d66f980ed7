"""A user's class, and a folder, as datasets with the paper's splits."""

import itertools
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import featjax
from featjax import cli, migrations
from featjax.base.checks import Note
from featjax.datasets import Navon, Trifeature, image_dataset, read_images

DECODER = {"learning_rates": [0.1], "weight_decays": [0], "epochs": 20, "scale": True}


def coded(*counts, **attributes):
    """A class whose image has a row for each feature and one for the exemplar, which light the
    pixel of their value."""

    def draw(self, item, image):
        for row, value in enumerate(item):
            image[row, value % 16] = 255 - value // 16 % 200

    features = {name: range(count) for name, count in zip("abcdef", counts, strict=False)}
    return type("Coded", (), {"size": 16, "features": features, "draw": draw} | attributes)


def rows_of(images):
    return set(map(tuple, images.items.tolist()))


@pytest.mark.parametrize(
    ("kind", "digest"),
    [(Trifeature, "7557a08df5745a08"), (Navon, "96ffba34b5505afb")],
)
def test_the_built_in_splits_are_those_that_stored_models_were_trained_on(kind, digest):
    dataset = kind(32, seed=3)
    sets = [x for n in (0, 7) for name in kind.features for x in dataset.split(name, n)[:2]]
    if kind is Trifeature:
        sets += dataset.correlated_split("color", ("shape", "color"), 0.7, 2)[:2]
    items = np.concatenate([images.items for images in sets]).astype("<i8")
    assert migrations.digest(items)[:16] == digest


def test_a_plain_class_gets_trifeatures_splits():
    class Mine:
        size = 16
        features = Trifeature.features
        shared_exemplars = False
        draw = Trifeature(16).draw

    ours, mine = Trifeature(16), image_dataset(Mine)
    for make in (
        lambda x: x.split("texture", 3),
        lambda x: x.correlated_split("shape", ("shape", "color"), 0.5, 1),
        lambda x: x.cue_conflicts("shape", "color", 2, renders=3)[:1],
    ):
        for a, b in zip(make(ours)[:2], make(mine)[:2], strict=True):
            np.testing.assert_array_equal(a.items, b.items)
            np.testing.assert_array_equal(a[:50], b[:50])


@pytest.mark.parametrize("seed", range(12))
def test_splits_of_any_design_keep_their_promises(seed):
    rng = np.random.default_rng(seed)
    counts = rng.choice([2, 3, 4, 7, 10, 13], rng.integers(2, 5)).tolist()
    shared = bool(seed % 2)
    kind = coded(*counts, exemplars=[None, 6, 31][seed % 3], shared_exemplars=shared)
    dataset, number = image_dataset(kind, images=600, seed=seed), int(rng.integers(9))
    held = [{2: 0, 3: 1, 4: 1, 7: 2, 10: 3, 13: 3}[count] for count in counts]
    for column, target in enumerate(dataset.features):
        train, val, held_out = dataset.split(target, number)
        assert list(map(len, held_out.values())) == held
        assert rows_of(train) == rows_of(dataset.split("a", number).train)
        assert 300 <= len(train) <= 900 and len(val) <= 900
        assert not any(np.isin(train.labels[x], values).any() for x, values in held_out.items())
        assert set(val.labels[target]) == set(train.labels[target])
        assert len(rows_of(val)) == len(val) and not rows_of(train) & rows_of(val)
        new = np.any([np.isin(val.labels[x], values) for x, values in held_out.items()], axis=0)
        assert set(new) == {sum(held) > held[column]}
        assert not shared or not set(train.items[:, -1]) & set(val.items[:, -1])
        assert max(train.items[:, -1].max(), val.items[:, -1].max()) < (kind.exemplars or np.inf)

    target, other = rng.permutation(list(dataset.features))[:2].tolist()
    kept = min(counts["abcd".index(x)] - held["abcd".index(x)] for x in (target, other))
    conflicts, cues = dataset.cue_conflicts(target, other, number)
    redundant = dataset.correlated_split(target, (target, other), 1, number, items=500)
    partner = dict(zip(redundant.train.labels[other], redundant.train.labels[target], strict=True))
    assert len(partner) == len(set(partner.values())) == kept
    assert np.array_equal(cues[target], conflicts.labels[target])
    assert cues[other].tolist() == [partner[x] for x in conflicts.labels[other]]
    assert np.all(cues[target] != cues[other])
    paired = dataset.paired_values((target, other))
    for match in (1 / paired, 0.8, 1):
        train, val, _ = dataset.correlated_split(target, (target, other), match, number, items=500)
        agree = np.equal([partner[x] for x in train.labels[other]], train.labels[target])
        expected = match / (match + (1 - match) * (kept - 1) / (paired - 1))
        assert agree.mean() == pytest.approx(expected, abs=1 / 500)
        assert len(val) == 500 and not rows_of(train) & (rows_of(val) | rows_of(conflicts))


def test_combinations_that_do_not_exist_are_never_drawn():
    dataset = image_dataset(coded(5, 6, exists=lambda self, values: values != (1, 4)))
    sets = [x for number in range(5) for x in dataset.split("a", number)[:2]]
    assert {row[:2] for x in sets for row in rows_of(x)} == set(np.ndindex(5, 6)) - {(1, 4)}
    with pytest.raises(ValueError, match="cannot be correlated"):
        Navon(16).correlated_split("shape", ("shape", "texture"), 0.5)


def test_a_draw_that_ignores_the_exemplar_never_tests_on_a_training_image():
    def draw(self, item, image):
        image[range(len(item) - 1), item[:-1]] = 255

    dataset = image_dataset(coded(4, 4, 4, draw=draw))
    train, val, _ = dataset.correlated_split("a", ["a", "b"], 0.6)
    seen = {image.tobytes() for image in train[:]}
    for tested in val, dataset.cue_conflicts("a", "b")[0]:
        assert not seen & {image.tobytes() for image in tested[:]}
    val = dataset.split("a").val
    assert len({image.tobytes() for image in val[:]}) == len(val)
    with pytest.raises(ValueError, match=r"another to test.*a .0., b .0."):
        image_dataset(coded(4, 4, draw=draw)).cue_conflicts("a", "b")
    with pytest.raises(ValueError, match="one image to train and another to test"):
        image_dataset(coded(2, 2, draw=draw)).split("a")


def fill(value):
    def draw(self, item, image):
        image[:] = value(item)

    return {"draw": draw}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (fill(lambda _: np.random.default_rng().integers(2, 255)), "two images for one item"),
        (fill(lambda item: item[0] / 4), "from 0 to 255"),
        (fill(lambda item: [9, 99][item[-1]]), "IndexError.*that number as exemplars"),
        ({"draw": lambda self, item, image: image + 9}, "must fill the image"),
        ({"features": {"a": "xyz", "b": (1, 2)}}, "list of names"),
        ({"features": {"a": {"x", "y"}}}, "no order"),
        ({"features": {"a": (1, "1")}}, "twice"),
        ({"features": {"a": (1,)}}, "two values or more"),
        ({"features": {"untrained": (1, 2)}}, "cannot be named"),
        ({"features": dict.fromkeys("abc", range(101))}, "limit is 1,000,000"),
        ({"features": ["a", "b"]}, "a dict"),
        ({"__init__": lambda self, path: None}, "cannot be made.*path"),
    ],
)
def test_mistakes_name_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        image_dataset(coded(4, 4, **change))


def test_a_class_is_given_the_size_and_the_seed_if_it_takes_them():
    @dataclass(frozen=True)
    class Sized(coded(4, 4)):
        size: int = 16
        seed: int = 0

        def draw(self, item, image):
            image[:] = 10 + self.seed

    assert np.array_equal(
        image_dataset(Sized, size=20, seed=3).images()[0], np.full((20, 20, 3), 13)
    )
    with pytest.raises(ValueError, match="images of 16 px"):
        image_dataset(coded(4, 4), size=20)


SOURCE = """
class Odd:
    size = 16
    features = {"a/b": ("x", "X", "../y", "=1"), "tint": ("red", "blue", "green")}

    def draw(self, item, image):
        for row, value in enumerate(item):
            image[row, value % 16] = 255
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    (folder / "odd.py").write_text(SOURCE)
    cli.main(["export", f"{folder}/odd.py:Odd", f"{folder}/images", "--renders=6", "--split=1"])
    return folder


def as_dataset(folder, **options):
    with pytest.warns(Note, match="only index"):
        return image_dataset(read_images(folder, **options), size=16)


def test_export_writes_the_images_and_their_roles(exported):
    dataset = image_dataset(f"{exported}/odd.py:Odd")
    table = pd.read_csv(exported / "images/labels.csv", dtype=str)
    assert {x.name for x in exported.rglob("*.png")} == set(table.file) and len(table) == 72
    pixels = np.array([Image.open(exported / "images" / name) for name in table.file])
    np.testing.assert_array_equal(pixels, dataset.images(6))
    train, val, _ = dataset.split("tint", 1, renders=3)
    np.testing.assert_array_equal(pixels[table.tint_task == "train"], train)
    np.testing.assert_array_equal(pixels[table.tint_task == "val"], val)


def folder_of(path, counts, copies=0):
    """A file for each row of `counts`: (shape, tint, subject)."""
    path.mkdir(exist_ok=True)
    rows = []
    for number, (shape, tint, subject) in enumerate(counts):
        image = np.zeros((16, 16, 3), np.uint8)
        image[0, shape] = image[1, tint] = image[2, subject] = image[
            3 + number // 16, number % 16
        ] = 255
        Image.fromarray(image).save(path / f"{number}.png")
        rows.append((f"{number}.png", f"s{shape}", f"t{tint}", f"p{subject}"))
    for number in range(copies):
        shutil.copy(path / rows[number][0], path / f"copy{number}.png")
        rows.append((f"copy{number}.png", *rows[number][1:]))
    pd.DataFrame(rows, columns=["file", "shape", "tint", "subject"]).to_csv(
        path / "labels.csv", index=False
    )
    return path


def test_a_folders_groups_and_copies_stay_on_one_side(tmp_path):
    folder = folder_of(tmp_path, itertools.product(range(4), range(3), range(5)), copies=60)
    dataset = image_dataset(folder, size=16)
    train, val, _ = dataset.split("shape", 2)
    for images in train, val:
        lit = images[:][:, :2, :, 0].argmax(axis=2)
        assert np.array_equal(lit, images.items[:, :2])
    subjects = [set(x[:][:, 2, :, 0].argmax(axis=1)) for x in (train, val)]
    assert min(map(len, subjects)) == 2 and not subjects[0] & subjects[1]

    tested = {tuple(dataset.split("shape", n).val[:][:, 2, :, 0].any(axis=0)) for n in range(5)}
    assert len(tested) > 2  # Each split deals the subjects afresh.

    loose = image_dataset(read_images(folder, groups=False), size=16)
    train = loose.correlated_split("shape", ("shape", "tint"), 0.5).train
    tested = loose.cue_conflicts("shape", "tint")[0]
    assert not {x.tobytes() for x in train[:]} & {x.tobytes() for x in tested[:]}
    assert len({x.tobytes() for x in loose.split("shape").train[:]}) == 3 * 2 * 5


def test_a_folder_says_which_combinations_it_lacks(tmp_path):
    rows = [(*x, 0) for x in np.ndindex(4, 4) if x not in [(0, 1), (2, 2)]]
    dataset = image_dataset(folder_of(tmp_path, rows), size=16)
    for number in range(4):
        with pytest.raises(ValueError, match="lacks that for") as error:
            dataset.split("shape", number), dataset.split("tint", number)
        named = {x.partition(")")[0] for x in str(error.value).split("(")[1:]}
        assert named == {"shape 's0', tint 't1'", "shape 's2', tint 't2'"}


def rows(images):
    return {"first": images[:, 0], "second": images[:, 1], "both": images[:, :2]}


def test_probe_gives_a_class_the_papers_splits_and_conflicts():
    kind = coded(10, 5, 3)
    with pytest.warns(Note, match="between a, b only"):
        found = featjax.probe(rows, kind, splits=2, renders=2, decoder=DECODER)
    np.testing.assert_allclose(found.chance, [1 / 7, 1 / 4, 1 / 2])
    accuracy = found.accuracy.mean("split").sel(layer=["first", "second"])
    np.testing.assert_allclose(accuracy, [[1, 1 / 4, 1 / 2], [1 / 7, 1, 1 / 2]], atol=1e-6)
    reliance = found.reliance.mean("split").sel(layer=["first", "second"])
    np.testing.assert_allclose(reliance, [[1, 0, np.nan], [0, 1, np.nan]])


def test_a_saved_probe_is_refused_after_an_edit_to_draw(tmp_path):
    def draw(self, item, image):
        coded().draw(self, item, image)
        image[9] = 99 * (item[0] == 3)  # The layers do not see it, nor do the first images.

    options = {"splits": 1, "renders": 2, "decoder": DECODER, "cues": (), "save": tmp_path}
    featjax.probe(rows, coded(4, 4), **options)
    with pytest.raises(ValueError, match="other images"):
        featjax.probe(rows, coded(4, 4, draw=draw), **options)


def test_probe_gives_arrays_and_images_the_result_of_their_folder(tmp_path):
    images = image_dataset(coded(3, 2)).images(6)
    table = pd.DataFrame(images.labels).assign(subject=images.items[:, -1], file=range(36))
    for number, image in enumerate(images[:]):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    table.assign(file=table.file.astype(str) + ".png").to_csv(tmp_path / "labels.csv", index=False)
    options = {"splits": 3, "decoder": DECODER, "cues": ()}
    expected = featjax.probe(rows, tmp_path, size=16, **options)
    assert expected.held_out_accuracy.sel(layer="first", feature="a").min() == 1
    for given in images, (images[:], table[["a", "b"]], table.subject):
        found = featjax.probe(rows, given, **options)
        assert found.equals(expected) and found.units == expected.units
    found = featjax.probe(rows, (images[:], images.labels["b"]), **options)
    assert found.feature.values.tolist() == ["label"]
    with pytest.raises(ValueError, match="one label for each of 36"):
        featjax.probe(rows, (images[:], images.labels["b"][1:]))
    with pytest.raises(ValueError, match="uint8"):
        featjax.probe(rows, (images[:] / 255, images.labels))


def test_an_exported_folder_keeps_an_exemplar_on_one_side(tmp_path):
    Path(source := tmp_path / "plain.py").write_text(
        SOURCE.replace('"x", "X", "../y", "=1"', '*"wxyz",')
    )
    cli.main(["export", f"{source}:Odd", f"{tmp_path}/images", "--renders=6"])
    train, val, _ = as_dataset(tmp_path / "images").split("tint")
    exemplars = [set(x[:][:, 2, :, 0].argmax(axis=1)) for x in (train, val)]
    assert sorted([*exemplars[0], *exemplars[1]]) == list(range(6))
