import json
from pathlib import Path

import numpy as np
import pytest

import featjax
from featjax.datasets import hierarchy
from featjax.report import style
from featjax.rules.linear import backends
from featjax.rules.linear.backends import compiled

DATA = Path(__file__).parent / "data"
RENDERED = style.rendered
OWN_MODEL = """
import flax.linen as nn

class Net(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train=False):
        x = x.mean(axis=(1, 2))
        hidden = nn.tanh(nn.Dense(6)(x))
        return nn.Dense(self.num_classes)(hidden), {"z": x, "<b>$a$": hidden}
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # One worker takes every test that needs the smoke runs, so that they are made once.
    for item in items:
        group = "smoke" if "smoke" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


def damaged(content, rng):
    """Cut short, or with a few bytes changed."""
    data = np.frombuffer(content, np.uint8).copy()
    if rng.random() < 0.2:
        return data[: rng.integers(len(data))].tobytes()
    data[rng.integers(len(data), size=3)] = rng.integers(256, size=3)
    return data.tobytes()


def repeats(experiment):
    """The config key that counts an experiment's independent runs."""
    if experiment == "vision_similarity":
        return "runs"
    return "splits" if experiment.startswith("vision") else "seeds"


@pytest.fixture(scope="session", autouse=True)
def own_model_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEATJAX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def subprocesses_compile_once(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
        yield


@pytest.fixture(scope="session", autouse=True)
def drafts():
    """Draws each figure once and without laying it out, which is most of the cost."""

    def draft(figure, kinds=("png",)):
        figure.set_layout_engine("none")
        return RENDERED(figure, kinds)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(style, "rendered", draft)
        yield


@pytest.fixture(scope="session")
def tree():
    return hierarchy()


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """Runs an experiment's smoke preset, once. Tests that change the folder must copy it."""
    results = {}

    def run(experiment):
        if experiment not in results:
            config = featjax.get_config(experiment, "smoke")
            config[repeats(experiment)] = 3
            workdir = tmp_path_factory.mktemp(experiment)
            with pytest.MonkeyPatch.context() as patch:
                if experiment == "rule_space":
                    patch.setattr(style, "rendered", RENDERED)
                results[experiment] = featjax.run(experiment, config, workdir, progress=False)
        return results[experiment]

    return run


@pytest.fixture
def no_figures(monkeypatch):
    """Skips drawing, which takes most of a small run's time."""
    monkeypatch.setattr(featjax.Result, "figures", lambda self: {})


@pytest.fixture(params=["compiled", "portable"])
def form(request, monkeypatch):
    """Each back end in turn. The test fails unless that one, and no other, was chosen."""
    if request.param == "compiled" and not compiled.instruction_sets():
        pytest.skip("the kernel is not built")
    monkeypatch.setenv("FEATJAX_CPU_KERNEL", "0" if request.param == "portable" else "1")
    chosen, choose = [], backends.choose
    monkeypatch.setattr(backends, "choose", lambda x: chosen.append(choose(x)) or chosen[-1])
    yield request.param
    assert {backend.name.split()[0] for backend in chosen} == {request.param}


def reference():
    return json.loads((DATA / "learning_rules.json").read_text())
