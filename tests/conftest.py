import contextlib
import gc
import os

import jax
import pytest
import toy_study
from helpers import repeats
from jax.experimental.compilation_cache import compilation_cache

import featjax
from featjax import kernels
from featjax.datasets import hierarchy
from featjax.linear import simulator
from featjax.plots import style

# Most of the suite's time is compiling programs that then run for milliseconds.
FLAGS = ["--xla_backend_optimization_level=1", "--xla_cpu_parallel_codegen_split_count=1"]
if jax.__version_info__ < (0, 11):  # Their older emitters compile in two thirds of the time.
    FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ["XLA_FLAGS"] = " ".join([*FLAGS, os.environ.get("XLA_FLAGS", "")])
# These train whole libraries of networks, which repays optimising the machine code.
LONG_RUNNING = "test_infer.py", "infer.md"
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The workers share any GPU.
if not kernels.instruction_sets():  # Installed without a compiler, which would warn in every test.
    os.environ["FEATJAX_CPU_KERNEL"] = "0"
RENDERED = style.render
FIGURES = featjax.Result.figures


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # One worker takes every test that needs the smoke runs, so that they are made once.
    for item in items:
        group = "smoke" if "smoke" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def own_model_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEATJAX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def programs_compile_once(tmp_path_factory, worker_id):
    """The workers, and the processes that they start, compile many of the same programs."""
    base = tmp_path_factory.getbasetemp()
    shared = (base if worker_id == "master" else base.parent) / "compiled"
    settings = {
        "jax_compilation_cache_dir": os.environ.get("JAX_COMPILATION_CACHE_DIR", str(shared)),
        "jax_persistent_cache_min_compile_time_secs": 0.03,
        "jax_disable_most_optimizations": os.environ.get("JAX_DISABLE_MOST_OPTIMIZATIONS") != "0",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name.upper(), str(value))
            jax.config.update(name, value)
        compilation_cache.reset_cache()  # Collecting the tests has compiled without one.
        yield


@contextlib.contextmanager
def optimising(wanted):
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", before and not wanted)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(autouse=True)
def optimised_if_long(request):
    with optimising(any(name in request.node.nodeid for name in LONG_RUNNING)):
        yield


@pytest.fixture(scope="session", autouse=True)
def rare_collections():
    """Tracing makes many small objects, and each full collection walks every imported library."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


@pytest.fixture(scope="session", autouse=True)
def drafts():
    """Draws each figure once and without laying it out, which is most of the cost."""

    def draft(figure, kinds=("png",)):
        figure.set_layout_engine("none")
        return RENDERED(figure, kinds)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(style, "render", draft)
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
            with pytest.MonkeyPatch.context() as patch, optimising(experiment == "rule_recovery"):
                patch.setattr(featjax.Result, "figures", FIGURES)  # Whichever test is first.
                if experiment == "rule_space":
                    patch.setattr(style, "render", RENDERED)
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
    if request.param == "compiled" and not kernels.instruction_sets():
        pytest.skip("the kernel is not built")
    monkeypatch.setenv("FEATJAX_CPU_KERNEL", "0" if request.param == "portable" else "1")
    chosen, choose = [], simulator.choose_backend
    monkeypatch.setattr(
        simulator, "choose_backend", lambda x: chosen.append(choose(x)) or chosen[-1]
    )
    yield request.param
    assert {backend.name.split()[0] for backend in chosen} == {request.param}


@pytest.fixture
def toy(tmp_path, monkeypatch, no_figures):
    """Runs `toy_study` in a folder of its own, with these settings."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.py").write_text(toy_study.STUDY)

    def run(workdir="out", sweep=None, shard=None, **config):
        return featjax.run("study.py", config, workdir, progress=False, sweep=sweep, shard=shard)

    return run
