"""featjax among other things: notebooks, job limits, signals, file systems and stored models."""

import errno
import fcntl
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import types

import flax.linen as nn
import jax
import numpy as np
import pytest
from helpers import CHECKOUT, DATA, OPTIONS, TRAIN, VAL, resumed

import featjax
from featjax import cli
from featjax.base import machine
from featjax.experiment import page
from featjax.models import MLP
from featjax.plots import style
from featjax.sweeps import engine, hosts
from featjax.training import epochs, store, train_classifier

NOTEBOOKS = sorted(CHECKOUT.glob("colab/*.ipynb"))


def leaky(slope):
    return lambda x: nn.leaky_relu(x, slope)


def test_the_store_tells_closures_and_notebook_models_apart(tmp_path):
    def defined(shift):  # As in a notebook: there is no source to read.
        names = {"nn": nn, "shift": shift, "__name__": "a cell"}
        sys.modules["a cell"] = types.ModuleType("a cell")
        source = """
class Net(nn.Module):
    f: object
    @nn.compact
    def __call__(self, x, train=False):
        return nn.Dense(3)(self.f(x.reshape(len(x), -1)) + shift), {}
"""
        exec(source, names)
        return names["Net"]

    def key(slope, shift=np.zeros(12)):  # noqa: B008
        return store.find(tmp_path, defined(shift)(leaky(slope)), OPTIONS, TRAIN, VAL).folder

    assert key(0.0) == key(0.0)
    assert len({key(0.0), key(0.9), key(0.0, np.arange(12.0))}) == 3
    model = defined(0.0)(leaky(0.5))
    first, again = (
        train_classifier(model, TRAIN, VAL, cache_dir=tmp_path, **OPTIONS) for _ in "ab"
    )
    assert first.history.equals(again.history) and len(list(tmp_path.glob("models/*"))) == 1


def test_a_stored_model_of_version_0_1_serves_one_description_only(tmp_path):
    cache, model = shutil.copytree(DATA / "models_1", tmp_path / "cache"), MLP(3, ())
    recipe = OPTIONS | {"seed": 0, "precision": "float32"}
    sets = [(images, np.asarray(labels)) for images, labels in (TRAIN, VAL)]
    old = store.find(cache, model, recipe, *sets, claim=True)
    assert old.path("model").exists()
    assert store.find(cache, model, recipe | {"precision": "bfloat16"}, *sets).folder != old.folder
    (old.folder / "claimed_by").write_text("another description")
    assert store.find(cache, model, recipe, *sets).folder != old.folder


def test_training_asks_for_its_stated_precision(monkeypatch):
    seen, steps = set(), epochs.train_steps

    def watched(*arguments):
        seen.add(jax.config.jax_default_matmul_precision)
        return steps(*arguments)

    monkeypatch.setattr(epochs, "train_steps", watched)
    train_classifier(MLP(3, ()), TRAIN, VAL, epochs=1, batch_size=8)
    assert seen == {"float32"}


def test_chunks_of_another_recipe_are_kept_but_not_used(tmp_path):
    def job(value, recipe):
        return engine.Job({"x": range(4)}, lambda c: {"y": c["x"] * 0 + value}, 2, recipe=recipe)

    resumed(job(1, 1), tmp_path)
    min(tmp_path.glob("*.npz")).unlink()
    assert resumed(job(2, 2), tmp_path).y.values.tolist() == [2] * 4
    assert len(list(tmp_path.glob("*.npz"))) == 3


@pytest.mark.parametrize(
    ("files", "free"),
    [
        (
            {"own": "0::/job/step", "job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000",
             "job/memory.max": "9000", "job/memory.current": "5000", "job/step/memory.max": "max",
             "job/memory.stat": "anon 4000\ninactive_file 700"},
            4700,
        ),
        (
            {"own": "4:memory:/job/step\n3:cpu,cpuacct:/job", "cpu/job/cpu.cfs_quota_us": "100000",
             "cpu/job/cpu.cfs_period_us": "100000", "memory/job/memory.limit_in_bytes": "9000",
             "memory/job/memory.usage_in_bytes": "1000"},
            8000,
        ),
    ],
)  # fmt: skip
def test_limits_on_a_parent_cgroup(tmp_path, monkeypatch, files, free):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_quotas", machine._quotas.__wrapped__)
    assert (machine.cores(), machine.free_memory()) == (1, free)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch, code):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(ValueError, match=r"no locks \(flock\).*workdir"):
        featjax.run("rule_space", featjax.get_config("rule_space", "smoke"), tmp_path)
    with pytest.raises(ValueError, match=r"no locks \(flock\).*cache_dir"):
        train_classifier(MLP(3, ()), TRAIN, VAL, cache_dir=tmp_path)


def test_ctrl_c_during_an_import_is_one_line(capsys):
    with pytest.raises(SystemExit, match="130"), cli.stoppable():
        raise ImportError("initialization failed") from KeyboardInterrupt()
    assert capsys.readouterr().err == "featjax: Stopped.\n"
    code = "import sys, featjax.cli; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_sigterm_stops_a_distributed_process():
    code = """
import os, signal, socket, time
from featjax.sweeps import hosts
with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
hosts.start(f"127.0.0.1:{port}", 1, 0)
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(3)
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("gpus", "own", "share"), [(2, [1], None), (1, [0], "0.375"), (0, None, None)]
)
def test_processes_on_one_machine_take_its_gpus_in_turn(monkeypatch, gpus, own, share):
    given = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **_: given.append(a[3]))
    monkeypatch.setattr(hosts, "_gpu_count", lambda: gpus)
    monkeypatch.setattr(os, "environ", {})
    hosts.start("127.0.0.1:1", 2, 1)
    hosts.start("127.0.0.1:1", 2, 1, [2, 3])
    hosts.start("node:1", 2, 1)
    assert given == [own, (2, 3), None]
    assert os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION") == share


@pytest.mark.parametrize("name", ["figures/maps.pdf", "figures/named_rules.png", "report.html"])
def test_a_deleted_figure_or_page_is_restored(smoke, tmp_path, name, monkeypatch):
    folder = shutil.copytree(smoke("rule_space").workdir, tmp_path / "run")
    (folder / name).unlink()
    monkeypatch.setattr(style, "render", lambda _: {"png": b"", "pdf": b""})
    featjax.run("rule_space", featjax.load(folder).config, folder, progress=False)
    assert (folder / name).exists()


def test_a_dry_run_of_rule_geometry_gives_an_estimate(tmp_path):
    config = featjax.get_config("rule_geometry", "paper")
    assert featjax.dry_run("rule_geometry", config, tmp_path).seconds > 0


def test_a_claim_has_a_statement_and_a_criterion():
    plain = featjax.Claim("id", "me", "It rises.", 1.0, None, "holds")
    assert "<td>It rises.<br>" in page.summary([plain], {}, {})
    joined = featjax.Claim("id", "me", "It rises. Criterion: above 0.", 1.0, None, "holds")
    assert (joined.statement, joined.criterion) == ("It rises.", "above 0.")
    assert featjax.Claim.from_dict(joined.to_dict()) == joined


@pytest.mark.parametrize("transform", [jax.jit, jax.grad])
def test_simulate_says_that_it_cannot_be_traced(tree, transform):
    with pytest.raises(ValueError, match=r"gamma is being traced.*What can be traced"):
        transform(lambda gamma: featjax.rules.simulate(tree, gamma).error.values.sum())(0.5)


def test_a_saved_pdf_has_truetype_fonts():
    figure, ((axes,),) = style.panels(1, 1)
    axes.set_title("γ")
    figure.savefig(file := io.BytesIO(), format="pdf")
    assert b"/Type3" not in file.getvalue() and b"/CIDFontType2" in file.getvalue()


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.parametrize(("gpu", "extras"), [(None, "[notebook]"), ("yes", "[notebook,cuda12]")])
def test_a_notebook_installs_its_extra_and_restarts(notebook, gpu, extras, monkeypatch):
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    first = "".join(next(cell for cell in cells if cell["cell_type"] == "code")["source"])
    calls = []
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    monkeypatch.setattr("importlib.metadata.distributions", lambda: [])
    monkeypatch.setattr("glob.glob", lambda pattern: [])
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr(shutil, "which", lambda name: gpu)
    monkeypatch.setattr(subprocess, "run", lambda words, check: calls.append(words[-1]))
    monkeypatch.setattr(os, "_exit", lambda status: calls.append("restart"))
    exec(first.replace('REPOSITORY = ""', 'REPOSITORY = "there"'), {})
    assert calls == [f"featjax{extras} @ git+there", "restart"]
