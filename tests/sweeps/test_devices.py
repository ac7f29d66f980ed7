"""Several devices, and several processes."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
import xarray as xr

import featjax
from featjax import cli
from featjax.base import devices
from featjax.datasets import hierarchy
from featjax.experiment.run_folder import RunFolder
from featjax.models import MLP
from featjax.models.stack import dense_stack
from featjax.rules import random_feedback, simulate
from featjax.sweeps import engine, hosts
from featjax.training import train_classifier


def sweeps():
    """Grids of odd sizes, by the CPU kernel, the portable form, `fit` and `featjax.sweep`."""
    tree, options = hierarchy(), {"epochs": 300, "init_scale": 1e-3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEATJAX_CPU_KERNEL", "0")
        portable = simulate(tree, np.linspace(-1, 1, 7), **options)
    assert portable.backend.startswith("portable")
    found = {
        "kernel": simulate(tree, np.linspace(-1, 1, 7), **options).error,
        "portable": portable.error,
        "fit": featjax.fit(
            dense_stack((8, 15)), tree, random_feedback(), optax.sgd(0.1), steps=50, seeds=5
        ).error,
        "function": featjax.sweep(lambda a: a**2, {"a": range(11)}, chunk_size=4).value,
    }
    return {name: values.values for name, values in found.items()}


def devices_used():
    def work(_):
        time.sleep(0.2)
        return {"device": np.array([jax.numpy.ones(1).device.id])}

    cells = engine.execute(engine.Job({"a": range(6)}, work, 1)).device.values
    rows = devices.shard(lambda x, _: x * 0 + jax.lax.axis_index("cell"))(np.ones(6), None)
    return {"cells": np.unique(cells), "rows": rows}


@pytest.mark.newest
def test_three_devices_give_one_devices_results(tmp_path):
    code = "import test_devices as t; t.np.savez(t.sys.argv[1], **t.sweeps(), **t.devices_used())"
    own = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "3",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    subprocess.run(
        [sys.executable, "-c", code, tmp_path / "a.npz"], env=os.environ | own, check=True
    )
    found = np.load(tmp_path / "a.npz")
    assert (found["cells"].tolist(), found["rows"].tolist()) == ([0, 1, 2], [0, 0, 1, 1, 2, 2])
    for name, expected in sweeps().items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4)


def started(count, *flags):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "featjax", "run", "rule_space", "--preset=smoke", *flags]
    command += ["--distributed", f"--coordinator={address}", f"--processes={count}"]
    return [
        subprocess.Popen(
            [word.format(i=i) for word in (*command, "--process_id={i}")],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "no_proxy": "127.0.0.1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        for i in range(count)
    ]


def ended(processes):
    try:
        return [(each.communicate(timeout=240)[0], each.returncode) for each in processes]
    finally:
        for each in processes:
            each.kill()


def test_a_run_whose_second_process_is_killed_resumes_on_three(tmp_path, no_figures):
    config = featjax.get_config("rule_space", "smoke")
    config.seeds, config.find_chaos = 11, False
    expected = featjax.run("rule_space", config, tmp_path / "calm", progress=False)
    folder = tmp_path / "shared"
    flags = "--config.seeds=11", "--config.find_chaos=false", f"--workdir={folder}"

    def parts():
        return {path: path.stat().st_mtime_ns for path in folder.glob("parts/grid/*.npz")}

    first, second = started(2, *flags)
    try:
        while not parts():
            assert (first.poll(), second.poll()) == (None, None)
            time.sleep(0.005)
        second.kill()
        time.sleep(1.5)
        assert not (folder / "results.nc").exists()
    finally:
        for each in (second, first):  # JAX would end the first after its heartbeat's timeout.
            each.kill()
            each.communicate()
    early, outcomes = parts(), ended(started(3, *flags))
    assert [status for _, status in outcomes] == [0, 0, 0], outcomes
    assert ["Report:" in text for text, _ in outcomes] == [True, False, False]
    assert early.items() < parts().items()
    xr.testing.assert_allclose(featjax.load(folder).data, expected.data, rtol=1e-5)
    assert not list(folder.glob(".run-*"))


@pytest.mark.newest
def test_a_refusal_in_one_process_ends_them_all(tmp_path):
    with RunFolder(tmp_path).locked():
        (first, a), (second, b) = ended(started(2, f"--workdir={tmp_path}"))
    assert (a, b) == (2, 2)
    assert "Another run is using" in first and "Process 0 cannot go on" in second


def test_processes_with_different_settings_are_refused(tmp_path):
    outcomes = ended(started(2, "--config.gamma.max=1.{i}", f"--workdir={tmp_path / 'run'}"))
    assert all(status == 2 and "Process 1 has other settings" in x for x, status in outcomes)
    assert not (tmp_path / "run").exists()


def test_a_lost_connection_says_how_to_go_on(monkeypatch):
    class Lost:
        def key_value_set(self, key, value):
            raise RuntimeError("UNAVAILABLE: Connection closed by peer")

    monkeypatch.setattr(hosts.global_state, "client", Lost())
    with pytest.raises(ValueError, match=r"closed by peer.*repeat the command"):
        hosts.Hosts(0, 2).together(lambda: None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--processes=2", "need --distributed"),
        ("--distributed --coordinator=127.0.0.1", "HOST:PORT"),
        ("--distributed --processes=2 --process_id=2", "at most 1"),
    ],
)
def test_cluster_flags_are_checked_first(flags, message, capsys):
    with pytest.raises(SystemExit):
        cli.main(["run", "rule_space", *flags.split()])
    assert message in capsys.readouterr().err


def test_images_that_stay_on_the_device_train_the_same_model(monkeypatch):
    images, labels = (
        np.random.default_rng(0).integers(0, 255, (100, 2, 2, 3), np.uint8),
        np.arange(100) % 3,
    )
    arguments, sent = (MLP(3, ()), (images[:30], labels[:30]), (images[30:], labels[30:])), []
    expected = train_classifier(*arguments, epochs=3, batch_size=8)
    monkeypatch.setattr(devices, "resident", lambda x: sent.append(len(x)) or jax.device_put(x))
    found = train_classifier(*arguments, epochs=3, batch_size=8)
    assert found.history.equals(expected.history) and sent == [30, 70]
