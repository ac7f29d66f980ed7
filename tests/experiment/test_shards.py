"""Shards: processes that share a run through its folder alone."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from toy_study import STUDY, computed, expected

import featjax
from featjax import cli
from featjax.experiment import definition, reuse


@pytest.mark.parametrize("order", [(2, 0, 1), (1, 1, 3, 1, 2)])
@pytest.mark.parametrize("sweep", [None, {"gain": [1, 2]}])
def test_the_last_shard_finishes_whatever_the_order(toy, order, sweep):
    whole = toy("whole", sweep)
    *early, last = order
    for shard in early:
        assert toy(sweep=sweep, shard=(shard, 3)) is None
        assert not Path("out/report.html").exists()
    result = toy(sweep=sweep, shard=f"{last}/3")
    assert (result.data.identical(whole.data), result.claims) == (True, whole.claims)
    assert Path("out/report.html").exists()


def test_shards_take_equal_shares_across_a_grid(toy):
    for shard in range(1, 10):
        toy(sweep={"gain": [1, 2, 3]}, shard=(shard, 9))
        assert len(list(Path("out").rglob("*.npz"))) == 2 * shard
    # A stored chunk is checked when a cell is finished, and by the last shard if that is another.
    assert len(computed()) <= 18 + 2 * 3


def test_a_run_without_the_flag_completes_what_is_missing(toy):
    toy(shard="1/2")
    done = computed()
    np.testing.assert_array_equal(toy().data.value, expected(2, range(3)))
    assert len(done) == 3 and len(computed()) == 3 + 1


def test_shards_of_another_config_or_code_are_refused(toy):
    toy(shard="0/2")
    with pytest.raises(ValueError, match="another config"):
        toy(shard="1/2", gain=5.0)
    Path("study.py").write_text(STUDY.replace("+ seed +", "+ 1 + seed +"))
    with pytest.raises(ValueError, match="code or data have changed"):
        toy(shard="1/2")


def test_an_edit_is_refused_while_a_shard_is_at_work(toy):
    """That shard has stored nothing yet, so comparing cells would show nothing."""
    named = definition.find("study.py")
    Path("out").mkdir()
    with reuse.one_version_at_a_time(named.code, named.opened, Path("out")):
        assert toy(shard="0/9") is None
        Path("study.py").write_text(STUDY.replace("+ seed +", "+ seed + (seed == 2) +"))
        with pytest.raises(ValueError, match="another version"):
            toy(shard="1/9")
    assert toy().data.value.values[0].tolist() == [2, 3, 5]
    assert not list(Path("out").glob(".version*"))


def test_a_later_stage_is_left_to_the_last_shard(tmp_path):
    def plan(config):
        first = featjax.job(lambda x: x, {"x": range(4)})

        def compute(sweep):
            try:
                total = sweep("first", first).value.sum().item()
            except Exception:
                total = -1
            return sweep("second", featjax.job(lambda y: y * total, {"y": range(3)}))

        return featjax.Plan({"first": first}, compute)

    experiment = featjax.Experiment(plan, name="staged")
    early, last = (featjax.run(experiment, workdir=tmp_path, shard=(i, 2)) for i in (0, 1))
    assert early is None and last.data.value.values.tolist() == [0, 6, 12]


def test_shards_of_a_built_in_give_its_result_exactly(smoke, tmp_path, no_figures):
    whole = smoke("rule_geometry")
    *early, last = (
        featjax.run("rule_geometry", whole.config, tmp_path, progress=False, shard=(i, 3))
        for i in (1, 0, 2)
    )
    assert early == [None, None] and last.claims == whole.claims
    xr.testing.assert_identical(last.data, whole.data)


@pytest.mark.parametrize("flags", ["3", "4/3", "0/0", "-1/3", "/3", "0/2 --distributed"])
def test_a_bad_shard_is_refused(flags, capsys):
    with pytest.raises(SystemExit):
        cli.main(["run", "rule_space", *f"--shard={flags}".split()])
    assert "shard" in capsys.readouterr().err


def test_processes_that_overlap_and_are_killed_give_the_whole_result(toy):
    """They grow a run into a grid, and two of them are the same shard."""
    settings = {"seeds": 12, "sweep": {"gain": [1, 2]}}
    whole = toy("whole", **settings)
    toy(pause=0.1)
    computed()
    command = [sys.executable, "-m", "featjax", "run", "study.py", "--workdir=out"]
    command += ["--config.seeds=12", "--config.pause=0.1", "--sweep.gain=1,2"]

    def start(shard):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        return subprocess.Popen([*command, f"--shard={shard}/3"], **options)

    def chunks():
        return len(list(Path("out").glob("cells/[!.]*/parts/*/*.npz")))

    rng = np.random.default_rng(0)
    shards = [0, 1, 2, 1]
    running = list(map(start, shards))
    try:
        moments = np.sort(rng.choice(range(7, 30), 2, replace=False))
        for moment, victim in zip(moments, rng.permutation(3), strict=False):
            while chunks() < moment and any(x.poll() is None for x in running):
                time.sleep(0.005)
            running[victim].kill()
            running[victim].communicate()
            running[victim] = start(shards[victim])
        outputs = [process.communicate(timeout=200)[0] for process in running]
    finally:
        for process in running:
            process.kill()
    assert [process.returncode for process in running] == [0] * 4, outputs
    assert any("Report:" in output for output in outputs)
    result = featjax.load("out")
    assert (result.data.identical(whole.data), result.claims) == (True, whole.claims)
    assert not list(Path("out").rglob("*unfinished"))
    assert len(computed()) < 2 * whole.data.value.size
