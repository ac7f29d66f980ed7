"""The vision experiments against the public steps, their shared models, and users' own models."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
from helpers import OWN_MODEL
from scipy.spatial.distance import pdist
from scipy.stats import pearsonr, spearmanr

import featjax
from featjax.analysis import cka, decode, selected_accuracy
from featjax.datasets import Images, Trifeature
from featjax.experiment import configuration, definition
from featjax.models import AlexNet
from featjax.probes.layer_similarity import MEASURES, compare_layers
from featjax.studies.common.vision import VisionTraining
from featjax.studies.common.vision_data import Condition
from featjax.training import Network, classifier, train_classifier
from featjax.training.network import initial_variables

MODEL, DATASET = AlexNet(7, (4,) * 5, (3, 1, 1), pooled=None), Trifeature(16, 9, 3)
DECODER = {"learning_rates": [0.01, 0.1], "weight_decays": [0], "epochs": 2, "scale": True}


def trained(split, target, seed=0):
    sets = [(images, images.labels[target]) for images in split[:2]]
    return train_classifier(MODEL, *sets, epochs=2, learning_rate=1e-3, seed=seed).network


def decoded(network, layer, feature, number):
    sets = DATASET.split(feature, number, renders=1)[:2]
    data = (x for each in sets for x in (network.activations(each)[layer], each.labels[feature]))
    return decode(*data, **DECODER).grid


def resolved(experiment, preset, **changes):
    return configuration.resolve(experiment, featjax.get_config(experiment, preset)) | changes


def test_suppression_stores_what_the_public_steps_give(smoke):
    data, split = smoke("vision_suppression").data, DATASET.split("color", 1, renders=1)
    untrained = Network(MODEL, initial_variables(MODEL, 0, split.train.shape))
    for name, network in {"untrained": untrained, "color": trained(split, "color")}.items():
        stored = data.sel(trained_on=name, split=1, layer="fc6", feature="color", scaling="scaled")
        np.testing.assert_allclose(stored.grid_accuracy, decoded(network, "fc6", "color", 1))
    direct = MODEL.apply(untrained.variables, split.val[-3:])[1]["pool3"]
    batched = untrained.activations(split.val, ["pool3"])["pool3"]
    np.testing.assert_allclose(batched[-3:], direct.reshape(3, -1), atol=1e-6)

    probed = featjax.probe(untrained, DATASET, splits=3, renders=1, decoder=DECODER, cues=())
    probed = probed[["accuracy", "held_out_accuracy", "grid_accuracy"]].drop_vars("tested")
    stored = data.sel(trained_on="untrained", scaling="scaled", drop=True)[list(probed)]
    xr.testing.assert_allclose(probed, stored.reindex_like(probed))


@pytest.mark.parametrize(
    ("experiment", "cell", "target", "match"),
    [
        ("vision_redundancy", {"trained_on": "shape+color"}, "shape", 1.0),
        ("vision_correlation", {"task": "color with shape", "match": 0.9}, "color", 0.9),
    ],
)
def test_correlated_models_are_decoded_on_uncorrelated_images(
    smoke, experiment, cell, target, match
):
    network = trained(
        DATASET.correlated_split(target, ["shape", "color"], match, 2, items=343), target
    )
    stored = smoke(experiment).data.sel(**cell, split=2, layer="pool3", scaling="scaled")
    expected = decoded(network, "pool3", "shape", 2)
    np.testing.assert_allclose(stored.grid_accuracy.sel(feature="shape"), expected)


def test_similarity_stores_scipys_values(smoke):
    data, images = smoke("vision_similarity").data, DATASET.images(1)[:]
    pair = "shape", "texture"
    networks = [
        trained(DATASET.split("color", 1, renders=1), "color", seed=1),
        Network(MODEL, initial_variables(MODEL, 2, images.shape)),
        *(
            trained(DATASET.correlated_split(x, pair, 0.5, i, items=343), x, i)
            for i, x in enumerate(pair)
        ),
    ]
    layers = "pool3", "fc6", "fc6", "fc6"
    a, b, c, d = (
        pdist(network.activations(images)[layer].astype(float), "correlation")
        for network, layer in zip(networks, layers, strict=True)
    )
    data = data.sel(measure="correlation", dataset="trifeature", other_layer="alexnet fc6")
    stored = data.similarity.sel(task="color", run=1, other_task="untrained", other_run=2)
    assert stored.sel(layer="alexnet pool3") == pytest.approx(pearsonr(a, b)[0], abs=1e-6)
    stored = data.correlated_similarity.sel(match=0.5, target="shape", other_target="texture")
    assert stored.sel(run=0, other_run=1, layer="alexnet fc6") == pytest.approx(
        pearsonr(c, d)[0], abs=1e-6
    )


def test_representations_on_disk_give_every_measure(tmp_path):
    a = np.random.default_rng(0).normal(size=(40, 9)).astype(np.float32)
    b = a[:, :5] ** 3
    found = compare_layers(iter([a, None, b, a * np.nan]), list(MEASURES), tmp_path)
    rdms = {metric: [pdist(x, metric) for x in (a, b)] for metric in ("correlation", "euclidean")}
    expected = [
        *(pearsonr(*x)[0] for x in rdms.values()),
        cka(a, b),
        spearmanr(*rdms["correlation"])[0],
    ]
    np.testing.assert_allclose(found[:, 2, 0], expected, atol=1e-6)
    assert np.isnan(found[:, 1::2]).all()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("preset", ["quick", "paper"])
@pytest.mark.parametrize("architecture", ["alexnet", "resnet50"])
def test_the_experiments_name_the_same_models(preset, architecture):
    first, *others = (
        VisionTraining.of(resolved(f"vision_{name}", preset, architecture=architecture))
        for name in ("suppression", "redundancy", "correlation", "similarity")
    )
    usual, correlated = Condition("shape", 1), Condition("shape", 0, "texture", 0.5)
    assert {each.stored_path(usual) for each in others} == {first.stored_path(usual)}
    assert len({each.stored_path(correlated) for each in others}) == 1
    if preset == "paper":
        assert list(map(len, others[0].data.split(Condition("shape", 0, "color"))[:2])) == [
            4900,
            4900,
        ]


@pytest.mark.parametrize(
    ("name", "architecture", "size"),
    [
        ("redundancy", "alexnet", "224 px: 10 models of 90 epochs, and 225 grids of 36 decoders"),
        ("correlation", "alexnet", "180 models"),
        ("correlation", "resnet50", "120 models of 90 epochs, and 375 grids"),
        ("similarity", "", "200 models in 5 runs, compared on 10,000 trifeature and 3,250 navon"),
    ],
)
def test_the_papers_sizes(name, architecture, size):
    config = resolved(f"vision_{name}", "paper", architecture=architecture)
    assert size in definition.find(f"vision_{name}").plan(config).summary


def test_decoders_are_chosen_on_the_mean_over_splits():
    grid = [[[0.9, 0.6, 1.0]], [[0.2, 0.6, np.nan]], [[np.nan] * 3]]
    dims = "split", "decoder_rate", "decoder_decay"
    found = selected_accuracy(
        xr.DataArray(grid, dict(zip(dims, ([0, 1, 2], [1], [0, 1, 2]), strict=True)), dims)
    )
    np.testing.assert_array_equal(found, [0.6, 0.6, np.nan])


def test_resnet_on_navon_and_its_stored_model_is_shared(tmp_path, monkeypatch, no_figures):
    config = featjax.get_config("vision_suppression", "smoke")
    config.update(dataset="navon", architecture="resnet50", targets=("texture",))
    config.decoder.layers = ("post_pool",)
    options = {"progress": False, "cache_dir": tmp_path}
    first = featjax.run("vision_suppression", config, tmp_path / "a", **options)
    assert first.data.accuracy.sel(scaling="scaled").notnull().all()
    assert first.claims[0].criterion.endswith("above 0.04348.")
    monkeypatch.setattr(classifier, "run_epoch", None)
    config.decoder.compare_scalings = False
    second = featjax.run("vision_suppression", config, tmp_path / "b", **options)
    assert second.data.sel(trained_on="texture").equals(first.data.sel(trained_on="texture"))


def test_a_dry_run_counts_what_is_stored_and_writes_nothing(smoke, tmp_path):
    result = smoke("vision_suppression")
    assert featjax.dry_run("vision_suppression", result.config, result.workdir).seconds == 0
    config = featjax.get_config("vision_correlation", "smoke")
    config.update(splits=2, matches=(0.1, 0.35))  # At 0.1, the models are those of the run above.
    forecast = featjax.dry_run("vision_correlation", config, tmp_path / "run")
    assert forecast.counts == {"models": (8, 4), "decoders": (10 * 3 * 2, 0)}
    assert forecast.seconds > 0 and forecast.disk_bytes["cache_dir"] > 0
    assert "8, of which 4 are already stored" in str(forecast)
    assert not list(tmp_path.iterdir())


@pytest.mark.newest
def test_a_users_model_runs_from_a_config(tmp_path):
    (path := tmp_path / "net.py").write_text(OWN_MODEL)
    config = featjax.get_config("vision_redundancy", "smoke")
    config.update(architecture=f"{path}:Net", pairs=("color+shape",))
    result = featjax.run("vision_redundancy", config, tmp_path / "run", progress=False)
    assert result.data.layer.values.tolist() == ["z", "<b>$a$"]
    mean_colour = result.data.accuracy.sel(layer="z", scaling="scaled", trained_on="untrained")
    assert mean_colour.sel(feature="color") > 0.6 > 0.3 > mean_colour.sel(feature="shape")
    assert "<b>" not in (tmp_path / "run/report.html").read_text("utf-8")

    path.write_text(OWN_MODEL.replace("tanh", "relu"))
    with pytest.raises(ValueError, match="input files have changed"):
        featjax.run("vision_redundancy", config, tmp_path / "run")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("redundancy", {"pairs": ["shape"]}, "as in shape\\+color"),
        ("redundancy", {"pairs": ["shape+color", "color+shape"]}, "twice"),
        ("redundancy", {"architecture": "vgg"}, "file.py:Class"),
        ("redundancy", {"architecture": "absent.py:Net"}, "no model file at"),
        ("redundancy", {"architecture": "flax.linen:Dense"}, "TypeError.*num_classes"),
        ("correlation", {"matches": [0.5, 2]}, "from 0 to 1"),
        ("correlation", {"matches": []}, "empty"),
        ("similarity", {"runs": 1}, "at least 2"),
        ("similarity", {"measures": ["spearmen"]}, "Did you mean 'spearman'"),
    ],
)
def test_mistakes_name_the_cause(name, change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        featjax.run(f"vision_{name}", change, tmp_path / "run")


@pytest.mark.parametrize(
    ("function", "decoder", "message"),
    [
        (lambda x: x, {}, "activations by name"),
        (lambda x: {"a": x[:1]}, {}, "1 rows for 2 stimuli"),
        (lambda x: {"a": np.full(len(x), np.nan)}, {}, "Layer 'a' holds NaN"),
        (lambda x: 1 / 0, {"epoch": 3}, "options of analysis.decode"),
    ],
)
def test_probe_names_the_cause(function, decoder, message):
    with pytest.raises(ValueError, match=message):
        featjax.probe(function, DATASET, decoder=decoder)


def test_accuracy_by_the_feature_that_is_new(smoke):
    result = smoke("vision_suppression")
    training = VisionTraining.of(result.config)
    network, _ = training.network(Condition("color", 1))
    train, val, held_out = training.data.split(Condition("color", 1))
    right = np.unique(train.labels["color"])[network.logits(val).argmax(1)] == val.labels["color"]
    shape, texture = (np.isin(val.labels[x], held_out[x]) for x in ("shape", "texture"))
    expected = [right[shape & ~texture].mean(), right[texture & ~shape].mean(), np.nan]
    stored = result.data.val_accuracy_by_held_out.sel(trained_on="color", split=1)
    np.testing.assert_allclose(stored, expected)


def test_reliance_is_of_the_networks_answers_on_new_images_in_conflict(smoke):
    split = DATASET.correlated_split("shape", ["shape", "color"], 1.0, 1, items=343)
    sets = [(images, images.labels["shape"]) for images in split[:2]]
    items = DATASET.split("shape", 1, renders=1).train.items
    items = items[items[:, 0] != items[:, 2]] + [0, 0, 0, 10**7]
    data = smoke("vision_redundancy").data.sel(trained_on="shape+color", split=1)
    for keep, stored in ("best", data.reliance), ("last", data.last_reliance):
        found = train_classifier(MODEL, *sets, epochs=2, learning_rate=1e-3, keep=keep)
        names = found.classes[found.network.logits(Images(DATASET, items)).argmax(1)]
        numbers = np.array([DATASET.features["shape"].index(x) for x in names])
        expected = [np.mean(numbers == items[:, 0]), np.nan, np.mean(numbers == items[:, 2])]
        np.testing.assert_allclose(stored, expected)
    expected = decoded(found.network, "pool3", "color", 1)
    last = data.last_accuracy.sel(scaling="scaled", layer="pool3", feature="color")
    assert found.epoch == 2 and np.isclose(last, expected).any()


def test_the_last_epoch_is_stored_beside_the_best(tmp_path, monkeypatch):
    train = DATASET.split("color", 1, renders=1).train
    # One picture with every label validates equally at every epoch, so the first is the best.
    sets = (train, train.labels["color"]), (train[[0] * 7], np.unique(train.labels["color"]))
    options = {"epochs": 2, "learning_rate": 1e-3, "cache_dir": tmp_path}
    best = train_classifier(MODEL, *sets, **options)
    last = train_classifier(MODEL, *sets, **options, keep="last")
    assert (best.epoch, last.epoch) == (1, 2) and best.history.equals(last.history)
    assert best.network.digest != last.network.digest
    monkeypatch.setattr(classifier, "run_epoch", None)
    for keep, first in ("best", best), ("last", last):
        again = train_classifier(MODEL, *sets, **options, keep=keep)
        assert again.network.digest == first.network.digest


def test_a_config_from_before_the_tuned_recipe_keeps_the_papers():
    config = featjax.get_config("vision_suppression", "quick")
    assert VisionTraining.of(config.to_dict()).recipe.init_gain > 1
    assert VisionTraining.of(config.to_dict()).recipe.weight_decay == 1e-4
    del config["alexnet_on_trifeature"]
    config.training.batch_size, config.training.weight_decay = 64, 1e-4
    recipe = VisionTraining.of(configuration.resolve("vision_suppression", config)).recipe
    assert recipe.settings == {
        "epochs": config.alexnet.trifeature.epochs,
        "learning_rate": 1e-3,
        "weight_decay": 1e-4,
        "batch_size": 64,
        "seed": 0,
        "precision": "float32",
    }


def test_a_run_from_before_fine_tuning_is_still_its_commands(smoke, tmp_path, no_figures):
    result = smoke("vision_correlation")
    header = shutil.copytree(result.workdir, tmp_path / "run") / "config.json"
    stored = json.loads(header.read_text())
    del stored["config"]["pretrained"]
    header.write_text(json.dumps(stored))
    again = featjax.run("vision_correlation", result.config, header.parent, progress=False)
    assert again.claims == result.claims
