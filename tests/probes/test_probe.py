"""Probing named models and folders of images, with no network and no PyTorch."""

import csv
import json
import re
import sys
import zlib
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import scipy.stats
import xarray as xr
from flax import traverse_util
from helpers import refusal
from PIL import EpsImagePlugin, Image
from scipy.spatial.distance import pdist

import featjax
from featjax import cli, datasets, models, training
from featjax.files.pictures import read_picture
from featjax.models import hub
from featjax.probes import pooling
from featjax.training import Network
from featjax.training.network import initial_variables

RNG = np.random.default_rng(0)
DECODER = {"learning_rates": [0.1], "weight_decays": [0], "epochs": 30}
COLOURS = {"red": (200, 30, 30), "blue": (30, 30, 200)}
TIMM = {"input_size": [3, 32, 32], "crop_pct": 0.95, "interpolation": "bicubic"}
TIMM |= {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("photos"), ["File;Colour;Coin"]
    for i in range(24):
        name = list(COLOURS)[i % 2]
        (folder / name).mkdir(exist_ok=True)
        pixels = np.uint8(COLOURS[name] + RNG.integers(0, 50, (20 + i, 30, 3)))
        Image.fromarray(pixels).save(folder / name / f"p{i}.PNG")
        rows.insert(1, f"p{i}.PNG;{name};{'heads' if i // 2 % 2 else 'tails'}")
    (folder / "table.csv").write_text("\n".join(["My photos", "", *rows]))
    (folder / "._p0.png").write_text("macOS leaves these")
    return folder


@pytest.fixture(scope="module")
def resnet():
    model = models.ResNet18(5, width=4, blocks=(1, 2))
    return Network(model, initial_variables(model, 3, (1, 32, 32, 3)), TIMM["mean"], TIMM["std"])


def state_dict(network, transformers=False):
    tensors = {}
    for (_, *modules, leaf), x in traverse_util.flatten_dict(network.variables).items():
        leaf = {
            "kernel": "weight",
            "scale": "weight",
            "mean": "running_mean",
            "var": "running_var",
        }.get(leaf, leaf)
        name = ".".join(modules).replace("_", ".")
        if transformers:
            stage = re.match(r"layer(\d)\.(\d)", name)
            block = f"encoder.stages.{int(stage[1]) - 1}.layers.{stage[2]}" if stage else ""
            part = (
                "convolution"
                if modules[-1] in ("conv1", "conv2", "downsample_0")
                else "normalization"
            )
            inner = "shortcut" if "down" in name else f"layer.{int(name[-1]) - 1}" if stage else ""
            name = f"resnet.{f'{block}.{inner}' if stage else 'embedder.embedder'}.{part}"
            name = "classifier.1" if modules == ["fc"] else name
        tensors[f"{name}.{leaf}"] = np.ascontiguousarray(
            np.transpose(x, (3, 2, 0, 1) if x.ndim == 4 else None)
        )
    return tensors


@pytest.fixture(scope="module")
def hub_folder(resnet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    safetensors.numpy.save_file(state_dict(resnet), folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps({"architecture": "resnet18", "pretrained_cfg": TIMM})
    )
    return folder


def test_the_layouts_of_timm_and_transformers_give_the_same_network(resnet, hub_folder, tmp_path):
    safetensors.numpy.save_file(state_dict(resnet, True), tmp_path / "model.safetensors")
    config = {"model_type": "resnet", "architectures": ["ResNetForImageClassification"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    own = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.875}
    own |= {"resample": 3, "image_mean": TIMM["mean"], "image_std": TIMM["std"]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(own))
    images = RNG.integers(0, 256, (2, 32, 32, 3), np.uint8)
    (flat := tmp_path / "flat").mkdir()
    (flat / "model.safetensors").symlink_to(hub_folder / "model.safetensors")
    (flat / "config.json").write_text(json.dumps({"architecture": "resnet18", **TIMM}))
    for folder, resize in ((hub_folder, 33), (flat, 33), (tmp_path, 36)):
        network, cutting = training.pretrained(folder), hub.in_flax(hub.locate(str(folder)))[2]
        np.testing.assert_allclose(network.logits(images), resnet.logits(images), atol=1e-6)
        assert (cutting.size, cutting.resize, cutting.resampling) == (32, resize, "bicubic")


def test_the_crop_is_rounded_as_each_library_does():
    image = Image.fromarray(np.uint8(np.arange(11) * np.ones((4, 1)))).convert("RGB")
    cuts = (models.Preprocessing(4, 4, floors=x).cut(image) for x in (False, True))
    assert [cut[0, :, 0].tolist() for cut in cuts] == [[4, 5, 6, 7], [3, 4, 5, 6]]


def test_every_block_is_there_and_the_usual_layers_stay_the_default(resnet):
    images = RNG.integers(0, 256, (2, 32, 32, 3), np.uint8)
    usual, every = resnet.activations(images), resnet.activations(images, "all")
    assert list(every) == ["stem", "layer1.0", "layer2.0", "layer2.1", "post_pool"]
    assert sorted(usual) == ["post_pool", "pre_pool"]
    np.testing.assert_allclose(usual["pre_pool"], every["layer2.1"], atol=1e-6)
    model = models.AlexNet(3, (2,) * 5, (3, 1, 1), pooled=None)
    alexnet = Network(model, initial_variables(model, 0, images.shape))
    assert list(alexnet.activations(images, "all")) == [
        "pool1",
        "pool2",
        "conv3",
        "conv4",
        "pool3",
        "fc6",
        "fc7",
    ]
    with pytest.raises(ValueError, match="Did you mean 'pool2'"):
        alexnet.activations(images, ["pool_2"])


def test_pooling_maps_and_tokens():
    x = RNG.random((2, 4, 4, 3))
    quarters = x.reshape(2, 2, 2, 2, 2, 3).mean((2, 4))
    np.testing.assert_allclose(pooling.pool_maps(x, 2, False), quarters)
    np.testing.assert_allclose(pooling.pool_maps(x.transpose(0, 3, 1, 2), 2, False), quarters)
    tokens = np.concatenate([np.full((2, 1, 3), 7), x.reshape(2, 16, 3)], axis=1)
    np.testing.assert_allclose(
        pooling.pool_tokens(tokens, 1, pooling.after_a_class_token(17)),
        np.c_[tokens[:, 0], x.mean((1, 2))],
    )


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6  # A viewer turns it clockwise.
    return Image.fromarray(np.uint8([[0], [255]])), {"exif": exif}


def palette():
    image = Image.fromarray(np.uint8([[0, 1]])).convert("P")
    image.putpalette([9, 9, 9, 0, 0, 0])
    return image, {"transparency": 0}


@pytest.mark.parametrize(
    ("name", "made", "expected"),
    [
        ("grey.png", (Image.fromarray(np.uint8([[7, 200]])), {}), [7, 200]),
        ("deep.png", (Image.fromarray(np.uint16([[257 * 7, 65535]])), {}), [7, 255]),
        ("deep.tif", (Image.fromarray(np.uint16([[257 * 128, 0]])), {}), [128, 0]),
        ("float.tif", (Image.fromarray(np.float32([[0.2, 1]])), {}), [51, 255]),
        (
            "alpha.png",
            (Image.fromarray(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 128]]])), {}),
            [255, 127],
        ),
        ("grey alpha.png", (Image.fromarray(np.uint8([[[0, 0], [9, 255]]])), {}), [255, 9]),
        ("ink.jpg", (Image.new("CMYK", (2, 1), (0, 0, 0, 55)), {"quality": 100}), [200, 200]),
        ("palette.png", palette(), [255, 0]),
        ("turned.png", turned(), [255, 0]),
    ],
)
def test_pictures_are_what_a_viewer_shows(name, made, expected, tmp_path):
    made[0].save(tmp_path / name, **made[1])
    assert np.asarray(read_picture(tmp_path / name)).tolist() == [[[x] * 3 for x in expected]]


def test_pictures_whose_look_is_unclear_are_refused(tmp_path):
    Image.fromarray(np.uint16([[4095, 2048]])).save(path := tmp_path / "camera.tif")
    with pytest.raises(ValueError, match="--white"):
        read_picture(path)
    assert np.asarray(read_picture(path, 4095))[0, :, 0].tolist() == [255, 128]
    pages = [Image.new("L", (2, 2), x) for x in (9, 99)]
    pages[0].save(path, save_all=True, append_images=pages[1:])
    with pytest.raises(ValueError, match="2 pages"):
        read_picture(path)


def test_a_damaged_colour_profile_is_ignored(tmp_path):
    damaged = b"x" * 16 + b"RGB " + b"x" * 200
    Image.new("RGB", (1, 1), (9, 99, 199)).save(tmp_path / "a.png", icc_profile=damaged)
    assert read_picture(tmp_path / "a.png").getpixel((0, 0)) == (9, 99, 199)


def test_a_revision_is_pinned_and_the_result_says_what_was_run(
    photos, resnet, hub_folder, tmp_path, monkeypatch
):
    (snapshot := tmp_path / ("ab" * 20)).symlink_to(hub_folder)

    def download(name, revision, **_):
        if name == "lab/gated":
            raise OSError("401 Client Error.\n\nAccess to model lab/gated is restricted.")
        return {("lab/net", "v2"): snapshot}[name, revision]

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    folder = datasets.read_images(photos)
    folder.labels["third"] = [str(i % 3) for i in range(24)]
    options = {"untrained": False, "decoder": {"epochs": 1}, "splits": 2, "save": tmp_path / "out"}
    found = featjax.probe("lab/net@v2", folder, layers=["all", "logits"], cues=(), **options)
    assert found.layer.values.tolist() == ["stem", "layer1.0", "layer2.0", "layer2.1", "logits"]
    assert (found.attrs["model"], found.attrs["commit"]) == ("lab/net@v2", "ab" * 20)
    assert "33 px (bicubic)" in found.attrs["preprocessing"] and "1 x 1" in found.attrs["pooling"]
    assert found.chance.values.tolist() == [1 / 2, 1 / 3] and "chance" not in found.attrs
    images = np.stack(
        [models.Preprocessing(32, 33, "bicubic").cut(Image.open(x)) for x in folder.paths]
    )
    (saved,) = featjax.read(tmp_path / "out/trained/05_logits.npz")
    np.testing.assert_allclose(saved.values, resnet.logits(images), atol=1e-5)
    with pytest.raises(ValueError, match="lab/gated is restricted"):
        featjax.probe("lab/gated", folder)


def test_shards_are_downloaded_by_the_index(tmp_path, monkeypatch):
    shard = "model.safetensors-00001-of-00001.safetensors"
    remote = {"model.safetensors.index.json": json.dumps({"weight_map": {"w": shard}})}
    remote |= {shard: "", "other.safetensors": ""}

    def download(name, revision, allow_patterns):
        for file in huggingface_hub.utils.filter_repo_objects(
            remote, allow_patterns=allow_patterns
        ):
            (tmp_path / file).write_text(remote[file])
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert [x.name for x in hub.locate("lab/net").folder.glob("*.safetensors")] == [shard]


@pytest.mark.parametrize(
    "model",
    [lambda x: {"a": x[:, 0] * RNG.random()}, lambda x: {"a": x[:, 0] - x[:, 0].mean(axis=0)}],
)
def test_a_model_that_answers_an_image_in_two_ways_is_refused(model, photos):
    with pytest.raises(ValueError, match="two ways"):
        featjax.probe(model, photos, size=8)


def test_fine_tuning_starts_from_the_weights_with_a_new_head(resnet, hub_folder, tmp_path):
    images = RNG.integers(0, 256, (12, 32, 32, 3), np.uint8)
    sets = [(images, np.arange(12) % 3)] * 2
    options = {"epochs": 1, "learning_rate": 1e-6, "cache_dir": tmp_path, "progress": False}
    tuned = training.train_classifier(hub_folder, *sets, **options).network
    assert tuned.logits(images).shape == (12, 3)
    np.testing.assert_allclose([tuned.mean, tuned.std], [TIMM["mean"], TIMM["std"]], 1e-6)
    before, after = (x.variables["params"]["layer2_1"]["conv2"]["kernel"] for x in (resnet, tuned))
    assert 0 < np.abs(after - before).max() < 2e-6
    other = Network(
        resnet.model, initial_variables(resnet.model, 4, images.shape), TIMM["mean"], TIMM["std"]
    )
    recipe = training.Recipe(1, 1e-6)
    paths = [training.stored_path(x, *sets, recipe, tmp_path) for x in (resnet, other, tuned.model)]
    assert [path.exists() for path in paths] == [True, False, False]


def test_an_experiment_fine_tunes_a_named_model(resnet, hub_folder, tmp_path):
    config = featjax.get_config("vision_redundancy", "smoke")
    config.update(architecture=str(hub_folder), pairs=("shape+color",))
    result = featjax.run("vision_redundancy", config, tmp_path, progress=False)
    decoder = {"learning_rates": [0.01, 0.1], "weight_decays": [0], "epochs": 2, "scale": True}
    options = {"layers": "post_pool", "untrained": False, "splits": 1, "renders": 1, "cues": ()}
    direct = featjax.probe(resnet, datasets.Trifeature(16, 9, 3), decoder=decoder, **options)
    stored = result.data.accuracy.sel(trained_on="untrained", scaling="scaled")
    np.testing.assert_allclose(stored, direct.accuracy)
    words = " ".join(x.statement + x.criterion for x in result.claims)
    assert "pretrained" in words and "untrained" not in words


def test_labels_come_by_name_or_from_the_subfolders(photos):
    listed, plain = datasets.read_images(photos, photos / "table.csv"), datasets.read_images(photos)
    assert listed.labels["Colour"] == plain.labels["folder"] == [x.parent.name for x in plain.paths]
    assert listed.names == plain.names == [f"p{i}" for i in range(24)]
    assert repr(plain) == "24 images, labelled by folder (blue 12, red 12)"
    assert list(datasets.read_images(photos, f"{photos}/table.csv:Coin").labels) == ["Coin"]


def test_a_folder_is_read_as_other_libraries_read_it(photos, tmp_path):
    (tmp_path / "train/green/deep").mkdir(parents=True)
    (tmp_path / "train/red").symlink_to(photos / "red")
    (tmp_path / "train/green/loop").symlink_to(tmp_path)
    Image.new("RGB", (4, 4)).save(tmp_path / "train/green/a.avif")
    Image.new("RGB", (4, 4)).save(tmp_path / "train/green/deep/b.jfif")
    folder = datasets.read_images(tmp_path)
    folder.require_readable()
    assert folder.labels == {"folder": ["green"] * 2 + ["red"] * 12}


def test_only_raster_formats_are_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_, **__: pytest.fail("it ran"))
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png", "EPS")
    with pytest.raises(ValueError, match="not a readable image"):
        read_picture(tmp_path / "a.png")


def test_probe_decodes_as_decode_does_and_keeps_groups_whole(photos, tmp_path):
    rows = (f"p{i},{i // 3 % 2},{i // 3}" for i in range(24))
    (tmp_path / "y.csv").write_text("\n".join(["image,kind,session", *rows]))
    folder = datasets.read_images(photos, tmp_path / "y.csv")
    options = {"size": 8, "untrained": False, "decoder": DECODER, "save": tmp_path / "out"}
    found = featjax.probe(lambda x: {"row": x[:, 0]}, folder, **options)
    (saved,) = featjax.read(tmp_path / "out/trained/01_row.npz")
    expected = featjax.analysis.decode(
        saved, folder.labels["kind"], groups=np.arange(24) // 3, **DECODER
    )
    assert sorted(found.tested.values.flat) == [3, 3, 6, 6, 6]
    pooled = found.held_out_accuracy.weighted(found.tested).mean()
    assert pooled == pytest.approx(expected.held_out_accuracy, abs=1e-12)
    drawn = featjax.plots.by_layer(found).axes[0].lines[0].get_ydata()
    assert drawn == pytest.approx([expected.held_out_accuracy])
    assert expected.units == "24 stimuli in 8 groups" == found.attrs["units"]


def test_an_interrupted_probe_resumes(photos, tmp_path):
    shown, folder = [], datasets.read_images(photos)
    options = {"size": 8, "decoder": DECODER, "batch_size": 4, "save": tmp_path}

    def model(images, gain=1):
        shown.append(len(images))
        return {"rgb": gain * images.mean((1, 2))}

    def interrupted(images):
        if (tmp_path / "trained").exists():
            raise KeyboardInterrupt
        return model(images)

    with pytest.raises(KeyboardInterrupt):
        featjax.probe(model, folder, untrained=interrupted, **options)
    shown.clear()
    found = featjax.probe(model, folder, untrained=lambda x: {"rgb": x[:, 0, 0]}, **options)
    assert sum(shown) < 16 and found.held_out_accuracy.mean() == 1
    with pytest.raises(ValueError, match="of another model"):
        featjax.probe(lambda x: model(x, 2), folder, untrained=model, **options)


def test_a_folder_is_streamed_and_decoded(photos):
    batches = []

    def means(images):
        batches.append(len(images))
        return {"rgb": images.mean((1, 2))}

    def blind(images):
        return {"rgb": np.array([np.random.default_rng(zlib.crc32(x)).random(3) for x in images])}

    folder = datasets.read_images(photos, photos / "table.csv")
    found = featjax.probe(
        means, folder, size=8, splits=3, batch_size=5, decoder=DECODER, untrained=blind
    )
    assert (max(batches), sum(batches)) == (5, 29)  # A few are shown first, to check the model.
    accuracy = found.mean("split").sel(layer="rgb")
    assert accuracy.held_out_accuracy.sel(feature="Colour") == 1
    assert accuracy.held_out_accuracy.sel(feature="Coin") < 0.8
    assert accuracy.untrained_held_out_accuracy.sel(feature="Colour") < 0.8
    assert found.chance.values.tolist() == [0.5, 0.5]


def test_the_command_from_a_hub_name_to_evaluate(photos, resnet, hub_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, **_: {"lab/net": hub_folder}[name]
    )
    cli.main(
        [
            "probe",
            "lab/net",
            str(photos),
            f"--labels={photos}/table.csv:Colour",
            "--epochs=2",
            "--layers=stem,layer2.1",
        ]
    )
    found, folder = (
        xr.load_dataset("probe/layers.nc"),
        datasets.read_images(photos, photos / "table.csv"),
    )
    cut = models.Preprocessing(32, 33, "bicubic").cut
    images = np.stack([cut(Image.open(path)) for path in folder.paths])
    expected = resnet.activations(images)["post_pool"]
    (saved,), (fresh,) = (
        featjax.read(f"probe/{x}/02_layer2.1.npz") for x in ("trained", "untrained")
    )
    np.testing.assert_allclose(saved.values, expected, atol=1e-5)
    assert saved.stimuli == folder.names
    own, other = (pdist(x.values, "correlation") for x in (saved, fresh))
    differs = pdist(np.c_[np.array(folder.labels["Colour"]) == "red"])
    assert found.similarity_to_untrained[1] == pytest.approx(
        np.corrcoef(own, other)[0, 1], abs=1e-4
    )
    assert found.feature_similarity[1, 0] == pytest.approx(
        np.corrcoef(own, differs)[0, 1], abs=1e-4
    )

    brains = own + RNG.normal(0, own.std(), (3, len(own)))
    np.savez("brains.npz", rdms=brains, stimuli=folder.names)
    cli.main(["evaluate", "probe/trained", "--data=brains.npz"])
    scores = {
        row["model"]: float(row["mean_score"])
        for row in csv.DictReader(Path("evaluation.csv").read_text().splitlines())
    }
    assert list(scores) == ["01_stem", "02_layer2.1"]
    assert scores["02_layer2.1"] == pytest.approx(
        np.mean([scipy.stats.spearmanr(own, x)[0] for x in brains]), abs=1e-3
    )


def test_mistakes_are_named_before_any_image_is_shown(
    photos, hub_folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pooling, "collect", None)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: {}["404"])
    monkeypatch.setitem(sys.modules, "featjax.probes.torch_models", None)
    rows = (photos / "table.csv").read_text().splitlines()
    Path("short.csv").write_text("\n".join(rows[:-1]))
    Path("long.csv").write_text("\n".join([*rows, "gone.PNG;red;heads"]))
    Path("blank.csv").write_text("\n".join([*rows[:-1], "p0.PNG;;heads"]))
    for folder in "broken", "vit", "done/trained":
        Path(folder).mkdir(parents=True)
    Path("vit/config.json").write_text('{"model_type": "vit"}')
    for i in range(3):
        Image.fromarray(RNG.integers(0, 256, (64, 64), np.uint8)).save(f"broken/{i}.jpg")
    Path("broken/1.jpg").write_bytes(Path("broken/1.jpg").read_bytes()[:900])
    for arguments, message in {
        (hub_folder, photos, "--labels=short.csv"): "only one of them has 'p0'",
        (hub_folder, photos, "--labels=long.csv"): "'gone'",
        (
            hub_folder,
            photos,
            "--labels=blank.csv",
        ): "'Colour' is empty, NA or NaN for stimulus p0.",
        (hub_folder, "broken"): "1.jpg is not a readable image",
        (hub_folder, "nowhere"): "no folder of images",
        (hub_folder, photos, "--out=done"): "already holds activations",
        ("resnet", photos): "Unknown model 'resnet'",
        ("lab/none", photos): "Cannot get the model 'lab/none'",
        ("vit", photos): "featjax[torch]",
    }.items():
        assert message in refusal(capsys, "probe", *map(str, arguments))


SENTENCES = ["a", "b c", "c a b", "b", "a a c b", "c c"]


def by_token(texts, length=None, pad=0.0):
    """Each word has a vector. A batch is padded to `length`, or else to its longest text."""
    rows = [[np.arange(1.0, 7) ** (ord(x) - 97) for x in text.split()] for text in texts]
    length = length or max(map(len, rows))
    return {"words": np.array([x + [np.full(6, pad)] * (length - len(x)) for x in rows])}


@pytest.mark.parametrize("options", [{"pad": 9.0}, {"length": 8}])
@pytest.mark.parametrize("tokens", ["last", "first", None])
def test_a_functions_tokens_are_pooled_without_its_padding(tokens, options, tmp_path):
    def model(texts):
        return by_token(texts, **options)

    featjax.probe(model, SENTENCES, tokens=tokens, batch_size=4, save=tmp_path / "out")
    alone = [by_token([text])["words"][0] for text in SENTENCES]
    expected = [{"last": x[-1], "first": x[0], None: x.mean(0)}[tokens] for x in alone]
    np.testing.assert_allclose(featjax.read(tmp_path / "out/trained")[0].values, expected, 1e-6)


def test_tokens_that_a_function_cannot_give_are_refused():
    for model, options, message in [
        (lambda x: by_token(x, 8, 9.0), {}, "some may be padding"),
        (lambda x: {"row": by_token(x)["words"][:, 0]}, {}, "leave out tokens"),
        (by_token, {"template": "{} a"}, "which tokens are the template's"),
    ]:
        with pytest.raises(ValueError, match=message):
            featjax.probe(model, SENTENCES, tokens="last", **options)
