"""The vision experiments on a user's dataset, under other rules, and over training."""

import re

import numpy as np
import pytest
import xarray as xr
from helpers import planned
from scipy import stats

import featjax
from featjax import cli, migrations, rules
from featjax.datasets import image_dataset
from featjax.models import AlexNet
from featjax.studies import vision_suppression
from featjax.studies.common import time_course
from featjax.studies.common.vision import VisionTraining
from featjax.studies.common.vision_data import Condition
from featjax.training import train_classifier

# It has Trifeature's size and classes in "row", so that it shares the smoke runs' programs.
SOURCE = """
import numpy as np

class Bars:
    size = 16
    features = {"$row+$": range(10), "<tint>": "red green blue".split()}

    def draw(self, item, image):
        row, tint, _ = item
        image[:] = np.random.default_rng(item).integers(0, 50, image.shape)
        image[row : row + 4, :, tint] = 255
"""
ROW, TINT = "$row+$", "<tint>"
DECODER = {"learning_rates": [0.01, 0.1], "weight_decays": [0], "epochs": 2, "scale": True}


def model(classes):
    return AlexNet(classes, (4,) * 5, (3, 1, 1), head_width=29, pooled=None)


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    (path := tmp_path_factory.mktemp("bars") / "bars.py").write_text(SOURCE)
    return f"{path}:Bars"


def config_of(name, dataset, **changes):
    config = featjax.get_config(f"vision_{name}", "smoke")
    config.update_from_flattened_dict({"dataset": dataset, **changes})
    return config


@pytest.fixture(scope="module")
def suppression(bars, tmp_path_factory):
    config = config_of("suppression", bars, splits=3, snapshots=(1,), targets=(TINT,))
    config.decoder.update(layers=("pool3",), compare_scalings=False)
    return featjax.run("vision_suppression", config, tmp_path_factory.mktemp("run"), progress=False)


def test_suppression_and_its_snapshots_are_what_the_public_steps_give(suppression, bars):
    dataset = image_dataset(bars, images=343)
    sets = [(x, x.labels[TINT]) for x in dataset.split(TINT, 2)[:2]]
    found = train_classifier(
        model(2), *sets, epochs=2, learning_rate=1e-3, seed=2, snapshots=[0, 1]
    )
    stored = suppression.data.sel(trained_on=TINT, split=2, scaling="scaled", layer="pool3")
    options = {"layers": "pool3", "untrained": False, "splits": [2], "decoder": DECODER}
    probed = featjax.probe(found.network, dataset, **options, cues=()).squeeze()
    np.testing.assert_allclose(
        stored.grid_accuracy, probed.grid_accuracy.squeeze().values[..., None]
    )
    for epoch, network in found.snapshots.items():
        probed = featjax.probe(network, dataset, **options).squeeze()
        for name in "held_out_accuracy", "reliance":
            np.testing.assert_allclose(stored[f"snapshot_{name}"].sel(snapshot=epoch), probed[name])
    np.testing.assert_allclose([*stored.chance, stored.task_chance], [1 / 7, 1 / 2, 1 / 2])


def test_effects_have_intervals_and_the_papers_claims_are_not_judged(suppression):
    assert suppression.claims == []
    accuracy = suppression.data.accuracy.sel(scaling="scaled", layer="pool3", feature=ROW)
    change = accuracy.sel(trained_on=TINT) - accuracy.sel(trained_on="untrained")
    effects = next(iter(suppression.tables().values())).set_index(["trained on", "feature"])
    text = effects.loc[(TINT, ROW), "change by training"].replace("−", "-")
    value, *ends = map(float, text.replace("[", "").strip("]").replace(",", "").split())
    assert value == pytest.approx(change.mean().item(), abs=6e-4)
    assert ends == pytest.approx(stats.ttest_1samp(change, 0).confidence_interval(), abs=6e-4)
    lost = suppression.data.assign(accuracy=suppression.data.accuracy * np.nan)
    rows = next(iter(vision_suppression.tables(lost).values()))
    assert set(rows.accuracy) == {"diverged"} and set(rows.splits) == {0}
    page = (suppression.workdir / "report.html").read_text("utf-8")
    assert TINT not in page and "&lt;tint&gt;" in page and 'data-name="over_training"' in page


def test_an_edit_to_draw_gives_neither_the_old_run_nor_its_models(suppression, bars, tmp_path):
    def stored(source):
        (path := tmp_path / "bars.py").write_text(source)
        config = suppression.config.to_dict() | {"dataset": f"{path}:Bars"}
        digest = planned("vision_suppression", dataset=config["dataset"]).digest
        return VisionTraining.of(config).stored_path(Condition(TINT, 0)), digest

    path, digest = stored(f"# Moved, and with a comment.\n{SOURCE}")
    assert path.exists() and digest == planned("vision_suppression", dataset=bars).digest
    # One pixel of the last exemplars, which trying a few images would miss.
    path, edited = stored(f"{SOURCE}        image[0, 0, 0] ^= item[-1] > 40\n")
    assert not path.exists() and edited != digest


def test_a_redundant_task_has_the_paired_classes_and_its_reliance(bars, tmp_path, no_figures):
    config = config_of("redundancy", bars)
    config.decoder.layers = ("pool3",)
    config.training.update(learning_rate=0.02, epochs=3)
    result = featjax.run("vision_redundancy", config, tmp_path, progress=False)
    dataset = image_dataset(bars, images=343)
    split = dataset.correlated_split(ROW, (ROW, TINT), 1, items=343)
    sets = [(x, x.labels[ROW]) for x in split[:2]]
    found = train_classifier(model(2), *sets, epochs=3, learning_rate=0.02, keep="last")
    images, cues = dataset.cue_conflicts(ROW, TINT)
    answers = found.classes[found.network.logits(images).argmax(axis=1)]
    expected = [np.mean(answers == cues[name]) for name in (ROW, TINT)]
    assert expected[0] != expected[1] and result.claims == []
    np.testing.assert_allclose(
        result.data.last_reliance.sel(trained_on=f"{ROW}+{TINT}")[0], expected
    )
    leads = list(result.tables().values())[1].set_index("epoch")
    assert float(leads.loc["last", "share of answers"].replace("−", "-")) == pytest.approx(
        -np.diff(expected)[0], abs=6e-4
    )


def test_matches_start_from_the_datasets_own_independence(bars):
    axes = planned("vision_correlation", dataset=bars).jobs["models"].axes
    assert list(axes["match"]) == [0.333, 0.617, 0.9]
    assert list(axes["task"]) == [f"{ROW} with {TINT}", f"{TINT} with {ROW}"]
    assert list(
        planned("vision_correlation", dataset=bars, matches=(0.1,)).jobs["models"].axes["match"]
    ) == [0.1]


@pytest.mark.parametrize("name", ["correlation", "similarity"])
def test_the_other_experiments_report_effects_on_a_folder(name, bars, tmp_path, no_figures):
    cli.main(["export", bars, f"{tmp_path}/images", "--renders=4"])
    changes = {"architectures": ("alexnet",)} if name == "similarity" else {}
    config = config_of(name, f"{tmp_path}/images", matches=(0.8,), **changes)
    with pytest.warns(UserWarning, match="only index"):
        result = featjax.run(f"vision_{name}", config, tmp_path / "run", progress=False)
    effects = next(iter(result.tables().values()))
    assert (
        result.claims == []
        and len(effects) > 1
        and not effects.isin(["no data", "diverged"]).any(axis=None)
    )
    for file in (tmp_path / "images").glob("[0-3]_red_*.png"):
        file.unlink()
    table = tmp_path / "images/labels.csv"
    table.write_text(
        "".join(x for x in table.read_text().splitlines(True) if not re.match("[0-3]_red_", x))
    )
    with (
        pytest.warns(UserWarning, match="only index"),
        pytest.raises(ValueError, match=r"'3', <tint> 'red'\)"),
    ):
        featjax.run(f"vision_{name}", config, tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_a_rule_reaches_training_and_the_untrained_network(tmp_path):
    def training(rule, **changes):
        return VisionTraining.of(config_of("suppression", "trifeature", rule=rule, **changes))

    found = training("contrastive_hebbian", **{"rules.gamma": -0.01, "rules.eta": 0.1})
    assert found.recipe.rule == rules.contrastive_hebbian(-0.01, 0.1, dt=1.0, euler_updates=16)
    assert found.attrs["papers_task"] == 0 and found.attrs["rule"] == "contrastive Hebbian"
    assert found.network(Condition("untrained", 0))[0].rule == found.recipe.rule
    assert training("frozen layer").recipe.optimizer is not None
    (path := tmp_path / "mine.py").write_text(
        "import featjax\nMine = featjax.rules.sign_symmetry(scale=2)"
    )
    assert training(f"{path}:Mine").recipe.rule.scale == 2


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("suppression", {"rule": "random feedback", "architecture": "resnet50"}, "skip layers"),
        ("suppression", {"rule": "random feedbak"}, "Did you mean 'random feedback'"),
        ("suppression", {"dataset": "digits"}, "file.py:Class, or give a folder"),
        ("suppression", {"snapshots": [15]}, "at most 14"),
        ("redundancy", {"dataset": "navon"}, "cannot be made to match"),
    ],
)
def test_mistakes_name_the_cause(name, change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        featjax.run(f"vision_{name}", change, tmp_path / "run")


def test_an_onset_is_where_an_effect_begins_to_last():
    noise = np.array([-0.01, 0, 0.01])
    values = xr.DataArray(
        np.add.outer([0, 0.2, -0.001, 0.2, 0.3], noise), dims=("snapshot", "split")
    )
    assert time_course.lasting(values).tolist() == [False, False, False, True, True]


def test_a_null_course_seldom_has_an_onset():
    """Every snapshot's change shares the noise of epoch 0, and the splits differ in level."""
    rng = np.random.default_rng(0)
    accuracy = rng.uniform(0.3, 0.7, (600, 1, 5)) + rng.normal(0, 0.03, (600, 7, 5))
    changes = xr.DataArray(accuracy - accuracy[:, :1], dims=("study", "snapshot", "split"))
    assert 0.008 < np.mean([time_course.lasting(x).any() for x in changes]) < 0.045


@pytest.mark.parametrize("name", ["suppression", "redundancy", "correlation", "similarity"])
def test_results_from_before_users_datasets_are_reported_alike(name, smoke):
    result = smoke(f"vision_{name}")
    old = result.data.drop_vars(["chance", "task_chance", "has_task"], errors="ignore")
    old.attrs = {k: x for k, x in old.attrs.items() if k not in ("papers_task", "rule")}
    current = migrations.results(old)
    for variable in {"chance", "task_chance", "has_task"} & set(result.data):
        xr.testing.assert_allclose(
            current[variable].where(result.data[variable].notnull()),
            result.data[variable].where(result.data[variable].notnull()),
        )
    assert current.attrs == result.data.attrs
