"""More seeds, splits or swept values in the same folder."""

import dataclasses
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import DATA, planned
from ml_collections import ConfigDict
from toy_study import STUDY, computed, contents, expected

import featjax
from featjax.experiment import configuration, definition

# The sweeps whose every cell depends on all the seeds or runs.
POOLED = {
    "rule_families": ["tree"],
    "rule_humans": ["grid", "families"],
    "vision_similarity": ["models", "trifeature", "match_0.5_architecture_0"],
}


def test_only_new_seeds_are_computed(toy):
    toy()
    before = contents("out/parts")
    computed()
    for seeds, new in [(5, {3, 4}), ([9, 4, 3, 2, 1, 0], {9})]:
        result = toy(seeds=seeds)
        calls = computed()
        assert {x[1:] for x in calls if x[2] in new} == set(itertools.product([1, 10], new))
        assert len(calls) == 2 * len(new) + 1  # One stored cell is always checked.
        labels = result.data.seed.values.tolist()
        np.testing.assert_array_equal(result.data.value, expected(2, labels))
    assert labels == featjax.load("out").config.seeds == seeds and result.claims[0].n == 6
    chunks = {path: x for path, x in before.items() if path.suffix == ".npz"}
    assert chunks.items() < contents("out/parts").items()


def test_a_run_grows_into_a_grid_and_on(toy):
    toy()
    steps = [
        {"sweep": {"gain": [1, 2]}},
        {"sweep": {"gain": [3, 2, 1]}, "seeds": 4},
        {"sweep": {"steps": [2, 3], "gain": [3, 2, 1]}, "seeds": 4},
    ]
    # The new cells, and a check of one for each run that has some stored.
    for number, (step, calls) in enumerate(zip(steps, [6 + 1, 12 + 2, 24 + 3], strict=True)):
        computed()
        grown = toy(**step)
        assert len(computed()) == calls
        xr.testing.assert_identical(grown.data, toy(f"fresh{number}", **step).data)
    assert not Path("out/parts").exists() and len(list(Path("out/cells").iterdir())) == 6


@pytest.mark.parametrize(
    "change",
    [
        {"seeds": 2},
        {"seeds": [0, 1, 5, 6]},
        {"seeds": 4, "steps": 3},
        {"sweep": None},
        {"sweep": {"gain": [1, 3]}},
        {"sweep": {"gain": [1, 2], "steps": [3, 4]}},
    ],
)
def test_any_other_change_is_refused(toy, change):
    settings = {"sweep": {"gain": [1, 2]}}
    toy(**settings)
    before = contents("out")
    with pytest.raises(ValueError, match="another config"):
        toy(**settings | change)
    assert contents("out") == before


@pytest.mark.parametrize("growth", [{"seeds": 4}, {"sweep": {"gain": [1, 2]}}])
@pytest.mark.parametrize("edit", [("+ seed +", "+ 2 * seed +"), ("[1, 10]", "[10, 11]")])
def test_an_edit_is_no_growth(toy, growth, edit):
    before = toy()
    Path("study.py").write_text(STUDY.replace(*edit))
    with pytest.raises(ValueError, match="code or data have changed"):
        toy(**growth)
    xr.testing.assert_identical(featjax.load("out").data, before.data)


@pytest.mark.newest
def test_a_keyword_called_seeds_is_no_use_of_their_number(toy):
    Path("study.py").write_text(STUDY.replace("+ seed +", "+ len(dict(seeds=[seed], **{})) +"))
    toy()
    computed()
    toy(seeds=4)
    assert len(computed()) == 2 + 1


@pytest.mark.newest
@pytest.mark.parametrize(
    "count", ["config.seeds", "config['seeds']", "config.get('seeds')", "len(seeds)"]
)
def test_cells_that_depend_on_the_count_are_computed_again(toy, count):
    """Only the middle seed changes, so no single check would show it."""
    Path("study.py").write_text(STUDY.replace("+ seed +", f"+ (seed == 1 and {count} > 3) +"))
    toy()
    for seeds in (4, 4, 5):
        assert toy(seeds=seeds).data.value.values[0].tolist() == [2, 3] + [2] * (seeds - 2)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"seeds": 1}, {"seeds": 2}),
        ({"seeds": 1}, {"seeds": 1, "sweep": {"gain": [1, 2]}}),
    ],
)
def test_a_kill_at_any_write_loses_nothing(toy, monkeypatch, first, second):
    old = toy("old", **first)
    new = toy("new", **second)
    replace = os.replace

    def killing(*paths):
        if next(writes_left) <= 0:
            raise Killed
        replace(*paths)

    between = 0
    for when in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("old", "out")
        writes_left = itertools.count(when, -1)
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", killing)
            try:
                toy(**second)
                break
            except Killed:
                pass
        if Path("out/results.nc").exists():
            found = featjax.load("out", "study.py")
            wanted = old if found.config == old.config else new
            assert (found.data.identical(wanted.data), found.claims) == (True, wanted.claims)
        else:
            between += 1
        xr.testing.assert_identical(toy(**second).data, new.data)
    assert when > 5 and between <= 2


def test_an_abandoned_growth_binds_nothing(toy):
    toy()
    assert toy(seeds=7, shard="0/2") is None
    np.testing.assert_array_equal(toy().data.value, expected(2, range(3)))
    computed()
    np.testing.assert_array_equal(toy(seeds=5).data.value, expected(2, range(5)))
    assert len(computed()) == 2 + 1


def test_chunks_mean_nothing_without_their_layout(toy):
    toy()
    toy(seeds=5)
    for path in ("out/results.nc", "out/parts/cells/sweep.json"):
        Path(path).unlink()
    np.testing.assert_array_equal(toy(seeds=5).data.value, expected(2, range(5)))


def test_a_folder_of_format_1_grows(tmp_path, no_figures):
    folder = shutil.copytree(DATA / "format_1", tmp_path / "run")
    old = featjax.load(folder)
    config = configuration.resolve_stored("rule_space", old.config)
    first = featjax.run("rule_space", config | {"seeds": 2}, folder, progress=False)
    assert first.data.sizes["seed"] == 2
    xr.testing.assert_allclose(first.data.lag.sel(seed=[0]), old.data.lag)


def test_a_users_folder_of_format_1_keeps_its_cells(toy):
    shutil.copytree(DATA / "format_1_own", "out")
    assert featjax.load("out").claims[0].value == 21
    result = toy(seeds=4)
    np.testing.assert_array_equal(result.data.value, expected(2, range(4)))
    assert len(list(Path("out/parts").rglob("*.npz"))) == 8


@pytest.mark.parametrize("name", definition.config_files())
def test_a_grown_built_in_equals_a_fresh_one(name, smoke, tmp_path, no_figures):
    fresh = smoke(name)
    flat = dict(configuration.flatten(fresh.config))
    fewer = {key: max(x - 1, 1) for key, x in configuration.repeats(fresh.config).items()}
    featjax.run(name, flat | fewer, tmp_path, progress=False)
    old = set(tmp_path.glob("parts/*/*.npz"))
    grown = featjax.run(name, fresh.config, tmp_path, progress=False)
    xr.testing.assert_allclose(grown.data, fresh.data, rtol=1e-3, atol=1e-4)
    plan = definition.find(name).plan(fresh.config)
    for sweep, job in plan.jobs.items():
        new = set(tmp_path.glob(f"parts/{sweep}/*.npz")) - old
        cells = sum(np.diff(list(map(int, path.name[:19].split("-")))).item() for path in new)
        assert (cells == job.grid.size) == (sweep in POOLED.get(name, ())), sweep


def test_listed_seeds_are_those_seeds(smoke, tmp_path, no_figures):
    counted = smoke("rule_geometry")
    config = featjax.get_config("rule_geometry", "smoke")
    config.seeds = (2,)
    listed = featjax.run("rule_geometry", config, tmp_path, progress=False).data
    xr.testing.assert_allclose(listed.similarity, counted.data.similarity.sel(seed=[2]), atol=1e-4)
    # The MDS is of the first seed, which has changed.
    grown = featjax.run("rule_geometry", counted.config, tmp_path, progress=False).data
    xr.testing.assert_allclose(grown.stress, counted.data.stress, atol=1e-3)


def test_a_count_passes_over_the_seeds_that_chose_the_rates():
    plan = planned("binary_bias", seeds=4, pilot_seed=2)
    assert list(plan.jobs["networks"].axes["seed"]) == [0, 1, 6, 7]
    with pytest.raises(ValueError, match="holds 3, on which the rates are chosen"):
        planned("binary_bias", seeds=(0, 3), pilot_seed=2)
    stored = configuration.resolve_stored("rule_families", {"seeds": 7, "vision.splits": 2})
    assert (stored["pilot_seed"], stored["vision"]["pilot_split"]) == (7, 2)


@pytest.mark.parametrize("name", [x for x in definition.config_files() if "vision" not in x])
def test_no_claim_or_figure_needs_a_seed_called_0(name, smoke):
    result = smoke(name)
    others = {dim: x + 5 for dim, x in result.data.coords.items() if dim.endswith("seed")}
    renamed = dataclasses.replace(result, data=result.data.assign_coords(others))
    assert renamed.figures() and renamed.tables().keys() == result.tables().keys()
    assert definition.find(name).claims(renamed.data) == result.claims


def test_a_count_that_is_linked_to_another_follows_it():
    def get_config(preset):
        config = ConfigDict({"seeds": 2, "test": {"seeds": 1}})
        config.more_seeds = 2 * config.get_ref("seeds")
        return config

    config = featjax.get_config(featjax.Experiment(print, get_config=get_config))
    config.seeds, config.test.seeds = 5, (7, 8)
    assert config.to_dict() == {"seeds": 5, "more_seeds": 10, "test": {"seeds": (7, 8)}}
