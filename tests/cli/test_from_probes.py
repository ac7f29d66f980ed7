"""From probes' folders to one table and figure."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from helpers import refusal
from scipy.spatial.distance import pdist

import featjax
from featjax import analysis, cli, plots

RNG = np.random.default_rng(0)
WORDS = [f"word{x}" for x in "abcdefghijklmnop"]
POINTS = RNG.normal(size=(16, 6))
LAYERS = {
    model: {
        state: {name: POINTS * (state == "trained") + RNG.normal(size=(16, 6)) for name in names}
        for state in ("trained", "untrained")
    }
    for model, names in {"deep": ["z", "y", "x"], "shallow": ["in", "out"]}.items()
}
BRAINS = pdist(POINTS, "correlation") + 0.3 * RNG.normal(size=(2, 6, 120))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("probes")
    for model, states in LAYERS.items():
        trained, untrained = (
            lambda texts, own=own: {k: x[list(map(WORDS.index, texts))] for k, x in own.items()}
            for own in states.values()
        )
        featjax.probe(trained, WORDS, untrained=untrained, save=root / model)
    for region, rdms in zip(("V1", "IT"), BRAINS, strict=True):
        (root / region).mkdir()
        (root / region / "about.json").write_text("{}")
        for i, rdm in enumerate(rdms):
            np.savez(root / region / f"p{i}.npz", rdm=rdm, stimuli=WORDS)
    return root


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def expected(model, state, layer, region=0):
    own = pdist(LAYERS[model][state][layer], "correlation")
    return np.array([scipy.stats.spearmanr(own, x).statistic for x in BRAINS[region]])


def test_models_layers_states_and_regions_are_axes():
    flags = "--data_axes=region,subject", "--resample=subjects"
    cli.main(["evaluate", "deep", "shallow", "--data", "V1", "IT", *flags])
    table = xr.load_dataset("evaluation.nc")
    assert table.score.dims == ("model", "state", "layer", "region", "subject")
    assert table.depth.sel(model="deep", layer=["z", "y", "x"]).values.tolist() == [0, 0.5, 1]
    cell = table.sel(model="shallow", state="trained", layer="out", region="IT")
    own, control = (expected("shallow", x, "out", 1) for x in ("trained", "untrained"))
    np.testing.assert_allclose(cell.score, own, atol=1e-6)
    test = scipy.stats.ttest_rel(own, control, alternative="greater")
    assert cell.p_untrained == pytest.approx(test.pvalue, 1e-3)
    assert len(pd.read_csv("evaluation.csv")) == 20

    figure = plots.comparison_panels(table)
    assert [ax.get_title() for ax in figure.axes] == ["V1", "IT"]
    assert "n = 6 subjects" in figure.get_supxlabel() and "over subjects" in figure.get_supxlabel()
    drawn = {(x.get_linestyle(), *np.round(x.get_xydata(), 4).flat) for x in figure.axes[0].lines}
    for look, state in ("-", "trained"), ("--", "untrained"):
        points = [
            (x, expected("deep", state, name).mean())
            for x, name in zip((0, 0.5, 1), "zyx", strict=True)
        ]
        assert (look, *np.round(points, 4).flat) in drawn

    same = analysis.evaluate(featjax.read("deep") + featjax.read("shallow"), featjax.read("IT"))
    np.testing.assert_allclose(same.score, table.score.sel(region="IT"))


@pytest.mark.parametrize(
    ("words", "sizes"),
    [
        ("deep/trained", {"model": 3}),
        ("deep/trained --model_axes=layer", {"model": 1, "state": 1, "layer": 3}),
        ("deep/trained shallow/trained", {"model": 2, "state": 1, "layer": 5}),
        ("deep shallow IT/p0.npz --reweight=layer", {"model": 3, "state": 2}),
        ("deep --reweight=units --controls IT/p0.npz", {"model": 1, "state": 2, "layer": 3}),
    ],
)
def test_other_ways_to_name_them(words, sizes, tmp_path):
    cli.main(["evaluate", *words.split(), "--data=V1", f"--out={tmp_path}"])
    assert dict(xr.load_dataset(tmp_path / "evaluation.nc").mean_score.sizes) == sizes


def test_time_has_the_users_labels_and_unit(tmp_path, capsys):
    rdms = np.linspace(0, 1, 5)[:, None] * BRAINS[0][:, None] + RNG.normal(size=(6, 5, 120))
    np.savez(file := tmp_path / "meg.npz", rdms=rdms, stimuli=WORDS, times=np.arange(5) * 10 - 10)
    words = ["evaluate", "shallow", f"--data={file}", f"--out={tmp_path}", "--time_unit=ms"]
    cli.main(words)
    table = xr.load_dataset(tmp_path / "evaluation.nc")
    assert table.time.values.tolist() == [-10, 0, 10, 20, 30] and table.correction == "cluster"
    assert plots.comparison_panels(table).axes[0].get_xlabel() == "time (ms)"
    cli.main([*words, "--times=-0.1:0.3"])
    assert pd.read_csv(tmp_path / "evaluation.csv").time[:2].tolist() == [-0.1, 0]
    assert "has 2 times" in refusal(capsys, *words, "--times=1,2")


def test_the_other_commands_take_the_same_folders(tmp_path):
    cli.main(["compare", "deep", "V1", "--method=spearman", f"--out={tmp_path}/c.csv"])
    found = pd.read_csv(tmp_path / "c.csv").query("a == 'deep untrained y'").spearman
    np.testing.assert_allclose(found, expected("deep", "untrained", "y"), atol=1e-6)

    voxels = POINTS @ RNG.normal(size=(3, 6, 4))
    for i, x in enumerate(voxels):
        pd.DataFrame(x, WORDS)[::-1].to_csv(tmp_path / f"sub{i}.csv")
    cli.main(["encode", "shallow", f"--data={tmp_path}/sub*.csv", f"--out={tmp_path}/out"])
    table = xr.load_dataset(tmp_path / "out/encoding.nc").sel(state="trained", layer="out")
    own = analysis.encode(np.float32(LAYERS["shallow"]["trained"]["out"]), voxels[1]).correlation
    np.testing.assert_allclose(table.response_score[0, 1], own, atol=1e-6)
    assert Path(tmp_path / "out/encoding.png").exists()
