"""No edit to a user's experiment, or to its data, gives the old numbers."""

from pathlib import Path

import numpy as np
import pytest

import featjax

STUDY = """\
from functools import partial
import jax.numpy as jnp, numpy as np, pandas as pd
import featjax
from beside import shift

RATES = {"lr": 2}
RATES.update(lr=3)
DATA = tuple(np.loadtxt("data.txt"))

if True:
    def late(x):
        return x + 5 * (x == 2)

class Gain:
    value = 7

def plan(config, k):
    def cell(x):
        data = np.loadtxt("inside.txt")[x] + np.asarray(DATA)[x]
        return float(late(x) * RATES["lr"] * k * Gain.value + data + shift(x))

    return featjax.job(cell, {"x": range(4)})

experiment = featjax.Experiment(partial(plan, k=11))
"""
FILES = {
    "study.py": STUDY,
    "beside.py": "def shift(x):\n    return 13 * (x == 1)\n",
    "data.txt": "1 2 3 4",
    "inside.txt": "1 2 3 4",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        Path(name).write_text(content)


def run(experiment="study.py", workdir="out"):
    return featjax.run(experiment, workdir=workdir, progress=False).data.value.values.tolist()


def kill():
    Path("out/results.nc").unlink()
    next(Path("out").rglob("000000000-*.npz")).unlink()


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("study.py", "lr=3", "lr=1"),
        ("study.py", "5 * (x", "6 * (x"),
        ("study.py", "k=11", "k=12"),
        ("study.py", "value = 7", "value = 8"),
        ("study.py", "range(4)", "[0, 2, 1, 3]"),
        ("beside.py", "13", "14"),
        ("data.txt", "2", "9"),
        ("inside.txt", "2", "9"),
    ],
)
def test_an_edit_is_refused_and_loses_nothing(name, old, new, killed):
    """Most of these change a single cell."""
    before = run()
    if killed:
        kill()
    Path(name).write_text(FILES[name].replace(old, new))
    with pytest.raises(ValueError, match="code or data have changed"):
        run()
    assert run(workdir="other") != before or old == "range(4)"
    Path(name).write_text(FILES[name])
    assert run() == before


@pytest.mark.parametrize("holder", ["jnp.array", "pd.Series"])
def test_data_in_any_holder(holder):
    Path("study.py").write_text(STUDY.replace("tuple(", f"{holder}("))
    run()
    Path("data.txt").write_text("1 9 3 4")
    with pytest.raises(ValueError, match="code or data have changed"):
        run()


@pytest.mark.parametrize("jit", [False, True])
def test_data_that_a_notebook_changes(jit):
    values = np.arange(6.0)

    def plan(config):
        return featjax.job(lambda x: (values * (np.arange(6) == x)).sum(), {"x": range(6)}, jit=jit)

    experiment = featjax.Experiment(plan, name="notebook")
    assert run(experiment) == run(experiment) == list(range(6))
    values[2] = 9
    with pytest.raises(ValueError, match="code or data have changed"):
        run(experiment)


def test_a_run_whose_cells_are_timed_resumes():
    Path("study.py").write_text(
        STUDY.replace("return float(", "import time\n        return dict(t=time.time(), value=")
    )
    before = run()
    kill()
    assert run() == before
