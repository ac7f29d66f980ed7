"""The run folder: its contents, resuming, and what it refuses."""

import ast
import errno
import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import xarray as xr
from helpers import DATA, OWN_MODEL, damaged

import featjax
from featjax import cli
from featjax.base import checks, machine
from featjax.experiment import result as results
from featjax.experiment.run_folder import RunFolder
from featjax.files import atomic
from featjax.linear.simulator import Simulator


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def finished(smoke, tmp_path, monkeypatch):
    """A copy of a finished run, and its config. Simulating anything more fails the test."""
    result = smoke("rule_space")
    call = Simulator.__call__

    def untrained_only(simulator, *arguments, **options):
        assert not simulator.problem.settings.epochs, "work was repeated"
        return call(simulator, *arguments, **options)

    monkeypatch.setattr(Simulator, "__call__", untrained_only)
    return shutil.copytree(result.workdir, tmp_path / "run"), featjax.load(result.workdir).config


def test_the_folder_holds_the_documented_files(smoke):
    result = smoke("rule_space")
    folder = result.workdir
    header = json.loads((folder / "config.json").read_text("utf-8"))
    assert (header["format_version"], header["config"]["seeds"]) == (2, 3)
    assert {"featjax", "jax"} <= header["versions"].keys()
    with xr.open_dataset(folder / "results.nc") as data:
        xr.testing.assert_identical(data, result.data)
    claims = json.loads((folder / "claims.json").read_text("utf-8"))
    assert " ".join(claims[0]) == "id source statement value interval verdict n missing unit"
    assert featjax.load(folder).claims == result.claims
    assert (folder / "figures/maps.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / "figures/maps.pdf").read_bytes().startswith(b"%PDF")
    page = (folder / "report.html").read_text("utf-8")
    assert page.count('src="data:image/png') == page.count("src=") == 3
    assert all(claim.id in page for claim in result.claims)


def test_a_finished_run_is_left_as_it_is(finished):
    folder, config = finished
    before = contents(folder)
    featjax.run("rule_space", config, folder)
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["results.nc", "claims.json"])
def test_a_damaged_file_is_rebuilt_from_the_parts(finished, name, no_figures):
    folder, config = finished
    expected, whole = featjax.load(folder), (folder / name).read_bytes()
    (folder / name).write_bytes(whole[: len(whole) // 2])
    result = featjax.run("rule_space", config, folder)
    xr.testing.assert_identical(result.data, expected.data)
    assert RunFolder(folder).read_claims() == expected.claims


def test_report_needs_only_the_stored_results(finished, no_figures):
    folder, _ = finished
    claims = (folder / "claims.json").read_bytes()
    shutil.rmtree(folder / "parts")
    (folder / "claims.json").write_text("[]")
    results.report(folder)
    assert (folder / "claims.json").read_bytes() == claims


def test_another_config_is_refused_by_key(finished):
    folder, config = finished
    before = contents(folder)
    config.seeds, config.eta.max = 2, 0.5
    with pytest.raises(
        ValueError, match=r"eta.max \(0.8 there, 0.5 here\), seeds \(3 there, 2 here"
    ):
        featjax.run("rule_space", config, folder)
    with pytest.raises(ValueError, match="holds a rule_space run"):
        featjax.run("rule_depth", None, folder)
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["config.json", "report.html", "figures"])
def test_someone_elses_files_are_kept(tmp_path, name):
    (tmp_path / name).write_text("[1]")
    with pytest.raises(ValueError, match="another workdir"):
        featjax.run("rule_space", None, tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"[1]"}


def test_a_newer_format_is_refused(finished):
    folder, _ = finished
    (folder / "config.json").write_text('{"format_version": 3}')
    with pytest.raises(ValueError, match="Upgrade featjax"):
        featjax.load(folder)


def test_format_1_still_opens():
    result = featjax.load(DATA / "format_1")
    assert result.data.plateaus.sel(gamma=0, eta=0).item() == 3
    assert result.data.diverged.dtype == bool
    assert {claim.id: claim.verdict for claim in result.claims}[
        "positive_feedback_learns_sooner"
    ] == "holds"
    assert set(result.figures()) >= {"maps", "named_rules", "learning_speed"}


def test_a_second_run_is_kept_out(finished):
    folder, config = finished
    with RunFolder(folder).locked(), pytest.raises(ValueError, match="Another run is using"):
        featjax.run("rule_space", config, folder)


def test_a_run_too_large_for_the_disk_is_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(machine.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ValueError, match=r"MB of disk, and 1 MB is free"):
        featjax.run("rule_space", None, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_disk_that_fills_up_stops_the_run_and_loses_nothing(finished, monkeypatch, capsys):
    folder, config = finished
    expected = featjax.load(folder)
    (folder / "results.nc").unlink()

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "fsync", full)
        cli.main(["run", "rule_space", "--preset=smoke", "--config.seeds=3", f"--workdir={folder}"])
    assert "No space left on device. Mend that and repeat" in capsys.readouterr().err
    assert not [*folder.glob("*.nc"), *folder.glob(".*unfinished")]
    monkeypatch.setattr(featjax.Result, "figures", lambda _: {})
    xr.testing.assert_identical(featjax.run("rule_space", config, folder).data, expected.data)


@pytest.mark.parametrize("name", ["config.json", "claims.json", "results.nc"])
def test_a_damaged_folder_gives_a_result_or_a_value_error(name, tmp_path):
    folder, rng = shutil.copytree(DATA / "format_1", tmp_path / "run"), np.random.default_rng(0)
    whole, outcomes = (folder / name).read_bytes(), set()
    for _ in range(12):
        (folder / name).write_bytes(damaged(whole, rng))
        try:
            outcomes.add(type(featjax.load(folder)))
        except ValueError as error:
            outcomes.add(type(error))
    # Damaged claims are judged again; and a changed byte may do no harm.
    assert outcomes | {featjax.Result} == {
        featjax.Result,
        *[checks.InputError] * ("claims" not in name),
    }
    (folder / name).write_bytes(whole)
    assert featjax.load(folder).data.identical(featjax.load(DATA / "format_1").data)


def test_a_changed_value_in_the_results_is_noticed(finished):
    folder, _ = finished
    whole, values = (folder / "results.nc").read_bytes(), featjax.load(folder).data.final_error
    value = values.sel(gamma=0.75, eta=0.8, seed=1).values
    (folder / "results.nc").write_bytes(whole.replace(value.tobytes(), (value + 1).tobytes()))
    with pytest.raises(ValueError, match="is damaged"):
        featjax.load(folder)


def test_a_damaged_part_is_never_misread(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "part.npz"
    atomic.write_arrays(path, {"a": np.arange(4), "b": np.ones(2)})
    whole = path.read_bytes()
    for _ in range(2000):
        path.write_bytes(damaged(whole, rng))
        found = {key: x.tolist() for key, x in (atomic.read_arrays(path) or {}).items()}
        assert found in ({}, {"a": [0, 1, 2, 3], "b": [1, 1]})


def test_a_dry_run_counts_the_finished_cells(smoke, tmp_path):
    folder = shutil.copytree(smoke("rule_space").workdir, tmp_path / "run")
    config = featjax.load(folder).config
    for path in (folder / "results.nc", *folder.glob("parts/named/*.npz")):
        path.unlink()
    before, forecast = contents(folder), featjax.dry_run("rule_space", config, folder)
    total, stored = forecast.counts["cells"]
    assert (stored, total - stored) == (smoke("rule_space").data.lag.size, 6 * config.named_seeds)
    assert forecast.seconds > 0 and contents(folder) == before


def test_a_killed_vision_run_resumes_from_its_checkpoint(tmp_path, no_figures):
    (tmp_path / "net.py").write_text(OWN_MODEL)
    config = featjax.get_config("vision_suppression", "smoke")
    config.update(architecture=f"{tmp_path / 'net.py'}:Net", targets=("color",))
    config.training.epochs, config.decoder.layers = 60, ("z",)
    (tmp_path / "config.py").write_text(f"def get_config():\n    return {config.to_dict()}")
    command = [sys.executable, "-m", "featjax", "run", "vision_suppression", "--config=config.py"]
    process = subprocess.Popen([*command, "--workdir=a", "--cache_dir=."], cwd=tmp_path)
    while not list(tmp_path.glob("models/*/checkpoint.npz")):
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert not list(tmp_path.glob("models/*/model.npz"))
    resumed = featjax.run("vision_suppression", config, tmp_path / "a", cache_dir=tmp_path)
    calm = featjax.run("vision_suppression", config, tmp_path / "b", cache_dir=tmp_path / "c")
    xr.testing.assert_identical(resumed.data, calm.data)


def test_killed_runs_resume_to_the_undisturbed_result(tmp_path, no_figures):
    config = featjax.get_config("rule_space", "smoke")
    config.seeds, config.find_chaos = 24, False
    expected = featjax.run("rule_space", config, tmp_path / "calm", progress=False)
    folder = tmp_path / "killed"
    flags = [
        "--preset=smoke",
        "--config.seeds=24",
        "--config.find_chaos=false",
        f"--workdir={folder}",
    ]

    def parts():
        return {path: path.stat().st_mtime_ns for path in folder.glob("parts/grid/*.npz")}

    def stop_when(ready, how):
        command = [sys.executable, "-m", "featjax", "run", "rule_space", *flags]
        # A shell that starts the tests in the background has them ignore Ctrl-C.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        signal.signal(signal.SIGINT, previous)
        while not ready():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        os.kill(process.pid, how)
        return process.communicate()[1], process.returncode

    stop_when((folder / "config.json").exists, signal.SIGKILL)
    stop_when(parts, signal.SIGKILL)
    early = parts()
    message, status = stop_when(lambda: len(parts()) > len(early), signal.SIGINT)
    assert (status, "Traceback" in message, "repeat the command" in message) == (130, False, True)

    result = featjax.run("rule_space", config, folder, progress=False)
    assert early.items() < parts().items()
    xr.testing.assert_identical(result.data, expected.data)
    assert result.claims == expected.claims
    assert np.isfinite(result.data.lag).any()
    assert not list(folder.rglob(".*unfinished"))


def test_an_archive_can_be_read_while_another_thread_is_parsing_one(tmp_path):
    atomic.write_arrays(path := tmp_path / "a.npz", {"a": np.arange(4)})
    thresholds, others = gc.get_threshold(), []

    def interrupt(phase, _):
        """JAX's own callback lets other threads in at such moments."""
        if sys._getframe(1).f_code is ast.parse.__code__ and len(others) < 40:
            others.append(pool.submit(atomic.read_arrays, path))
            wait(others[-1:], timeout=0.01)

    with ThreadPoolExecutor(1) as pool:
        gc.callbacks.append(interrupt)
        gc.set_threshold(1)
        try:
            found = atomic.read_arrays(path)
        finally:
            gc.callbacks.remove(interrupt)
            gc.set_threshold(*thresholds)
    assert all(x["a"].sum() == 6 for x in [found, *(other.result() for other in others)])
