"""Sweeping any setting of an experiment."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from helpers import compilations
from toy_study import STUDY, computed, expected

import featjax
from featjax import cli
from featjax.experiment import across, grid, stacking
from featjax.experiment.configuration import Schema
from featjax.experiment.settings import parse_values

FIGURES = featjax.Result.figures


def test_each_cell_equals_a_run_of_its_own(toy):
    result = toy(sweep={"gain": [3, 1], "task.flip": [False, True], "steps": [2, 4]})
    assert result.data.value.dims == ("gain", "steps", "task.flip", "x", "seed")
    np.testing.assert_array_equal(result.data.value.loc[3, 4, True], expected(-3, range(3)))
    own = toy("own", gain=1.0, steps=2)
    place = {"gain": 1, "task.flip": False, "steps": 2}
    xr.testing.assert_identical(result.cell(place).data, own.data)
    cell = result.data.sel(place)
    xr.testing.assert_equal(cell.dropna("step").reset_coords(drop=True), own.data)
    assert cell.step.values.tolist() == [0, 1, 2, 3] and cell.twice == 2
    assert result.data.attrs == {"chunk_size": 1, "kind": "toy"}
    assert [x.value for x in result.claims if x.cell == place] == [own.claims[0].value]

    loaded = featjax.load("out")
    xr.testing.assert_identical(loaded.data, result.data)
    assert loaded.claims == result.claims
    again = featjax.run("study.py", loaded.config, "out", progress=False)
    xr.testing.assert_identical(again.data, result.data)


def test_the_tables_are_tidy(toy):
    result = toy(sweep={"gain": [1, 3], "hidden": [(4,), (8, 8)]})
    claims = result.to_dataframe()
    assert claims[["gain", "hidden", "claim", "value", "verdict"]].values.tolist() == [
        [1, "(4)", "large", 11, "fails"],
        [1, "(8, 8)", "large", 11, "fails"],
        [3, "(4)", "large", 31, "holds"],
        [3, "(8, 8)", "large", 31, "holds"],
    ]
    values = result.to_dataframe("value")
    assert list(values) == ["gain", "hidden", "x", "seed", "value"] and len(values) == 24
    assert (values.value == values.gain * values.x + values.seed).all()
    means = result.tables()["Means"]
    assert len(means) == 8 and (means.value == means.gain * means.x + 1).all()
    with pytest.raises(ValueError, match="would repeat values"):
        result.to_dataframe("value", "curve")
    with pytest.raises(ValueError, match=r"swept over 1\.0, 3\.0; not 2"):
        result.cell(gain=2, hidden=4)
    assert toy("own").to_dataframe().value.tolist() == [21]


def test_the_report_counts_the_claims_and_keeps_text_as_text(toy, monkeypatch):
    monkeypatch.setattr(featjax.Result, "figures", FIGURES)
    words = ["<b>$\\x$", "../up", "A", "a"]
    result = toy(sweep={"word": words, "gain": [1, 3]})
    page = Path("out/report.html").read_text()
    assert "8 claims in all, with the verdicts 4 “holds”, 4 “fails”" in page
    assert "<b>" not in page and page.count("&lt;b&gt;") >= 4 and "8 claims" in repr(result)
    names = {path.name.lower() for path in Path("out/cells").iterdir()}
    assert len(names) == page.count('href="cells/') == 8
    assert featjax.load("out").data.word.values.tolist() == words
    (ax,) = across.figures(result.claims, result.sweep)["claims"].axes
    points = [(x.get_marker(), x.get_ydata()[0]) for x in ax.lines if len(x.get_ydata()) == 1]
    assert points == [("x", 11)] * 4 + [("o", 31)] * 4


def test_report_judges_every_cell_again(toy):
    toy(sweep={"gain": [1, 3]})
    Path("study.py").write_text(STUDY.replace("above=25", "above=0"))
    cli.main(["report", "out", "--experiment=study.py"])
    result = featjax.load("out")
    assert [x.verdict for x in [*result.claims, *result.cell(gain=1).claims]] == ["holds"] * 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sweep.gain=1,2,-1", "With gain=-1.0: gain must be"),
        ("--sweep.gian=1,2", "gain"),
        ("--sweep.gain=1,1.0", "twice"),
        ("--sweep.gain=1,,2", "between commas"),
        ("--sweep.gain=", "between commas"),
        ("--sweep.gain=1,b", "must be a number"),
        ("--sweep.task=1,2", "is a group"),
        ("--sweep.gain=1,2 --config.gain=3", "is swept"),
        (
            f"--sweep.gain={str(list(range(1, 102)))!r} --sweep.steps={str(list(range(100)))!r}",
            "10,000",
        ),
    ],
)
def test_every_cell_is_checked_before_any_runs(toy, flags, message, capsys):
    with pytest.raises(SystemExit):
        cli.main(["run", "study.py", *shlex.split(flags)])
    assert message in capsys.readouterr().err
    assert not computed() and not Path("runs").exists()


@pytest.mark.parametrize(
    ("key", "text", "values"),
    [
        ("gain", "-1e-3, 2,", [-0.001, 2]),
        ("gain", "[1,2]", [1, 2]),
        ("hidden", "16,32", [[16], [32]]),
        ("hidden", "(16,8),[32],()", [[16, 8], [32], []]),
        ("hidden", "(16,8)", [[16, 8]]),
        ("seeds", "2,(5,6)", [2, [5, 6]]),
        (
            "word",
            "random feedback,'x.csv:a,b',it's,Ann's",
            ["random feedback", "x.csv:a,b", "it's", "Ann's"],
        ),
        ("task.flip", "true,False", [True, False]),
        ("task.offset", "None,1", [None, 1]),
    ],
)
def test_the_values_of_a_flag(toy, key, text, values):
    schema = Schema("study.py")
    assert [schema.checked(key, x) for x in parse_values(schema, key, text)] == values


def test_a_config_file_sweeps_and_a_flag_overrides_it(toy):
    sweep = {"gain": (1, 2), "task": {"offset": (None, 5)}}
    Path("grid.py").write_text(f"def get_config():\n    return {dict(sweep=sweep)}")
    cli.main(["run", "study.py", "--config=grid.py", "--sweep.gain=4,5"])
    value = featjax.load("runs/study").data.value.sel(x=1, seed=0)
    assert value["task.offset"].values.tolist() == ["None", "5.0"]
    assert value.values.tolist() == [[4, 9], [5, 10]]


def test_an_experiments_own_sweep_stays_a_setting(toy):
    own = STUDY.replace("config.pause = 0.0", "config.update(pause=0.0, sweep={'gain': (1, 2)})")
    Path("study.py").write_text(own)
    assert toy().data.value.dims == ("x", "seed")


def test_computed_values_can_be_selected(toy):
    assert toy(sweep={"gain": np.linspace(0.1, 0.5, 5)}).data.value.loc[0.3, 10, 0] == 3


def test_a_dry_run_adds_up_the_cells(toy):
    toy(sweep={"gain": [1]})
    computed()
    forecast = featjax.dry_run("study.py", None, "out", sweep={"gain": [1, 2, 3]})
    assert forecast.counts == {"runs": (3, 1), "cells": (18, 6)} and forecast.chunks == 12
    assert {gain for gain, *_ in computed()} == {2, 3}
    assert len(list(Path("out/cells").iterdir())) == 1


def test_plans_that_would_fill_the_memory_are_made_again(toy, monkeypatch):
    monkeypatch.setattr(grid, "_KEPT_PLANS_BYTES", -1e9)
    assert toy(sweep={"gain": [1, 2]}).data.value.loc[:, 10, 0].values.tolist() == [10, 20]


def test_cells_that_differ_in_form_lose_nothing():
    first = xr.Dataset(
        {"a": ("t", [1, 2]), "flag": ("unit", [True]), "word": ("t", ["p", "q"]), "b": 7},
        {"t": [0, 10], "name": ["z", "y"], "twice": [1, 1]},
        {"rate": 0.1, "same": "s"},
    )
    second = xr.Dataset(
        {"a": ("t", [3, 4]), "flag": ("unit", [False, True]), "c": ("name", [5, 6])},
        {"t": [0, 5], "name": ["y", "x"], "twice": [2, 2, 2]},
        {"rate": 0.2, "same": "s", "t": "odd"},
    )
    data = stacking.stack([first, second], {"b": np.array([1, 2])})
    nan = np.nan
    np.testing.assert_array_equal(data.a, [[1, nan, 2], [3, 4, nan]])
    np.testing.assert_array_equal(data.flag, [[1, nan], [0, 1]])
    np.testing.assert_array_equal(data.c, [[nan, nan, nan], [nan, 5, 6]])
    np.testing.assert_array_equal(data.twice_label, [[1, 1, nan], [2, 2, 2]])
    assert data.word.values.tolist() == [["p", "", "q"], ["", "", ""]]
    assert data.name.values.tolist() == ["z", "y", "x"] and data.b.dims == ("sweep_b",)
    assert data.rate.values.tolist() == [0.1, 0.2] and data.attrs == {"same": "s"}
    assert data.t_used.values.tolist() == ["", "odd"]


def test_a_built_ins_numbers_compile_once(smoke, tmp_path, no_figures):
    usual = smoke("binary_tradeoff")
    sweep = {"learning_rate": [0.05, 0.011], "negative_slope": [0.2, 0.03]}
    with compilations() as compiled:
        result = featjax.run("binary_tradeoff", usual.config, tmp_path, progress=False, sweep=sweep)
        assert not compiled
        jax.jit(lambda: 0.4321)()
        assert compiled
    loss = result.data.train_loss
    np.testing.assert_array_equal(loss[0, 0], usual.data.train_loss)
    assert len(np.unique(loss[:, :, 0, 0])) == 4
    assert result.cell(negative_slope=0.2, learning_rate=0.05).claims == usual.claims


def test_cells_share_their_stored_models(smoke, tmp_path, no_figures):
    config = smoke("vision_redundancy").config
    sweep = {"decoder.epochs": [2, 3]}
    whole = featjax.dry_run("vision_redundancy", config, tmp_path, sweep=sweep)
    models = len(config.pairs) * config.splits
    assert whole.counts["models"] == (models, models) and not whole.disk_bytes["cache_dir"]


def test_a_grid_opens_without_its_cells(toy):
    result = toy(sweep={"gain": [1, 3]})
    shutil.rmtree("out/cells")
    assert "2 claims" in repr(featjax.load("out", "study.py"))
    assert featjax.load("out").to_dataframe().equals(result.to_dataframe())
    assert json.loads(Path("out/claims.json").read_text())[1]["cell"] == {"gain": 3}


def test_a_finished_grid_is_left_as_it_is(toy):
    sweep = {"word": ["a", "b"], "task.flip": [True, False], "steps": [1, 2]}
    toy(sweep=sweep)
    written = Path("out/results.nc").stat().st_mtime_ns
    toy(sweep=sweep)
    assert Path("out/results.nc").stat().st_mtime_ns == written


@pytest.mark.newest
def test_programs_do_not_pile_up(tmp_path):
    """In a process of its own, since this one's programs would be forgotten too."""
    code = """
import jax, numpy as np, featjax
from featjax.sweeps import programs
programs._SPARE_PROGRAMS = 2
kept, total = programs.Program(lambda x, _: x.sum(), False), jax.jit(jax.numpy.sum)
def plan(config):
    def cell(x):
        kept(np.ones((1, config.size)), None, 1), total(np.ones(config.size))
        return len(jax.devices()[0].client.live_executables())
    return featjax.job(cell, {"x": [0]})
featjax.Result.figures = lambda self: {}
experiment = featjax.Experiment(plan, get_config=lambda preset: {"size": 1})
print(featjax.run(experiment, sweep={"size": range(1, 10)}).data.value.max().item())
"""
    most = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert 4 < int(most) <= 8
