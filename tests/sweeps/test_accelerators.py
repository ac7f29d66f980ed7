"""What a GPU or a TPU would be given. The CPU stands in for one, under its name and its sizes."""

import os
import re
import time
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr
from examples import compare
from helpers import OPTIONS, TRAIN, VAL
from jax._src.interpreters import mlir
from jax.extend.core import jaxpr_as_fun, subjaxprs

import featjax
from featjax import analysis, kernels, rules
from featjax.base import devices, machine
from featjax.datasets import read_trials
from featjax.linear import conformance
from featjax.linear.portable import Portable
from featjax.models import MLP, AlexNet, ResNet50, dense_stack
from featjax.models.traced import numbers_apart
from featjax.sweeps import engine, hosts, loops, programs
from featjax.training import Recipe, epochs, store, train_classifier, trainer

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(11, 5)), RNG.normal(size=(11, 3))
MODEL, SGD = dense_stack((7, 3)), optax.sgd(0.05)
PAPERS_GRID = np.linspace(-1.5, 1.5, 77), np.linspace(-0.8, 0.8, 161)
needs_kernel = pytest.mark.skipif(not kernels.instruction_sets(), reason="the kernel is not built")


@pytest.fixture
def become(monkeypatch):
    """From the call on, this is a machine with one accelerator. It does all of the work, unless
    the C kernel is allowed."""

    def accelerator(platform="gpu", memory=16e9, cores=2, kernel=False):
        monkeypatch.setattr(jax, "default_backend", lambda: platform)
        monkeypatch.setattr(devices, "memory", lambda: 0.75 * memory)
        monkeypatch.setattr(machine, "free_memory", lambda: 0.75 * memory)
        monkeypatch.setattr(machine, "cores", lambda: cores)
        monkeypatch.setenv("FEATJAX_CPU_KERNEL", f"{kernel:d}")

    return accelerator


@pytest.fixture
def lowered(monkeypatch):
    """Every program that JAX compiles from now on."""
    found, lower = [], mlir.lower_jaxpr_to_module

    def spy(name, jaxpr, **options):
        found.append(jaxpr)
        return lower(name, jaxpr, **options)

    monkeypatch.setattr(mlir, "lower_jaxpr_to_module", spy)
    return found


def loops_of(jaxpr, depth=0):
    """Each loop's depth, and its length if the compiler knows it."""
    for step in jaxpr.eqns:
        if is_loop := step.primitive.name in ("while", "scan"):
            yield depth, step.params.get("length")
        for inner in subjaxprs(jaxpr.replace(eqns=[step])):
            yield from loops_of(inner, depth + is_loop)


def faults(lowered):
    """What would make an accelerator wait or fail, in the programs lowered for both kinds."""
    found = set()
    for closed in list(lowered):
        unknown = [depth for depth, length in loops_of(closed.jaxpr) if length is None]
        found |= {"inner loop of unknown length"} if any(unknown) else set()
        if re.search(r"\w+_callback\[", str(closed)):
            found.add("callback")
        elif lengths([closed]):
            shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in closed.in_avals]
            with jax.enable_x64(any(x.dtype == np.float64 for x in shapes)):
                traced = jax.jit(jaxpr_as_fun(closed)).trace(*shapes)
                text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
            found |= {"callback"} if re.search(r"@\w*callback", text) else set()
    return found


def lengths(lowered):
    return {length for closed in lowered for _, length in loops_of(closed.jaxpr)}


@pytest.mark.newest
def test_the_checks_find_a_traced_bound_and_a_callback(lowered):
    def inner(n, x):
        return jax.lax.fori_loop(0, n, lambda _, x: 2 * x, x)

    jax.jit(lambda x: jax.lax.fori_loop(0, 3, inner, x))(1.0)
    assert faults(lowered) == {"inner loop of unknown length"}
    jax.jit(lambda x: jax.pure_callback(np.sin, x, x))(np.float32(1))
    assert "callback" in faults(lowered)
    assert faults([jax.make_jaxpr(lambda x: jax.debug.callback(print, x))(1.0)]) == {"callback"}


def simulation(tree):
    options = {"epochs": 103, "record_every": 13, "snapshots": [5], "init_scale": 0.1}
    record = "error", "update_norm", "nudged_error"
    return rules.simulate(tree, [0, 0.5], [0, 0.01], record=record, **options)


def settling_simulation(tree):
    options = {"hidden": (3, 4), "dynamics": "euler", "euler_updates": 21, "init_scale": 0.1}
    record = "error", "free_activity"
    return rules.simulate(tree, [0, 0.5], epochs=9, snapshots=[9], record=record, **options)


def online_fit(_):
    options = {"batch_size": 1, "seeds": 3, "record": ["outputs"], "record_every": 14}
    return featjax.fit(
        MODEL, (X, Y), rules.random_feedback(), optax.adam(0.01), steps=45, **options
    )


def settling_fit(_):
    rule = rules.predictive_coding(steps=[41, 47], dt=0.2)
    return featjax.fit(MODEL, (X, Y), rule, SGD, steps=6, record_every=[0, 1, 6])


def decoding(_):
    found = analysis.decode(X[:7], X[:7, 0] > 0, X[7:], X[7:, 0] > 0, epochs=15, batch_size=None)
    return xr.Dataset({"accuracy": found.accuracy})


def behaviour(_):
    x = np.random.default_rng(0).integers(2, size=(6 * 19, 3))
    table = pd.DataFrame({"id": np.arange(len(x)) // 19, "a": x[:, 0], "b": x[:, 1], "c": x[:, 2]})
    roles = {"subject": "id", "inputs": ("a", "b"), "target": "label", "response": "c"}
    trials = read_trials(table.assign(label=table.a), **roles, quiet=True)
    learner = featjax.Learner(rules.backprop(), (4,), learning_rate=[0.1, 1], init_scale=[0.5])
    folder = Path(os.environ["FEATJAX_CACHE_DIR"], devices.platform())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEATJAX_CPU_KERNEL", "0")
        found = compare(trials, {"mine": learner}, (), draws=32, cache_dir=folder)
    return found.loss.to_dataset(name="x")


def similarities(_):
    def cell(scale):
        return analysis.rsa(jnp.tanh(scale * X), X)

    return featjax.sweep(cell, {"scale": np.linspace(0.1, 2, 9)})


@pytest.mark.newest
@pytest.mark.parametrize(
    ("work", "block"),
    [
        (simulation, 13),
        (settling_simulation, 21),
        (online_fit, 14),
        (settling_fit, 47),
        (decoding, 1),
        (behaviour, 24),
        (similarities, None),
    ],
)
def test_an_accelerator_never_waits_within_a_block_and_gets_the_same_result(
    work, block, tree, become, lowered
):
    expected = work(tree)
    lowered.clear()
    become()
    xr.testing.assert_allclose(work(tree), expected, rtol=2e-4, atol=1e-6)
    assert lowered and (block is None or block in lengths(lowered))
    assert not faults(lowered)


@pytest.mark.parametrize("case", ["the paper's task", "divergence", "steady"])
def test_blocks_conform_to_the_literal_equations(case, become):
    become()
    assert conformance.cases()[case].mismatch(Portable) < 1


@pytest.mark.parametrize("block", [None, 1, 4, 64])
def test_every_step_is_made_once_whatever_the_block(block):
    def step(number, total, active):
        return loops.select(active, total + number, total)

    stops = jnp.array([3, 3, 4, 13, 13, 30, 99])
    end, rows = loops.through_stops(
        step, jnp.int32(0), stops, 5, block, lambda x, *_: x, lambda x, i: x + 1000
    )
    expected = [sum(range(3, stop)) + 1000 * i for i, stop in enumerate([3, 4, 13, 13, 30], 1)]
    assert (end, rows.tolist()) == (expected[-1], [*expected, 0])


def test_a_grid_of_rsa_is_one_program_whatever_its_size():
    def lines(cells):
        program = jax.jit(jax.vmap(lambda scale: analysis.rsa(jnp.tanh(scale * X), X)))
        return program.lower(np.ones(cells, "f4")).as_text().count("\n")

    assert lines(64) == lines(12_397)


@pytest.mark.parametrize("model", [AlexNet(7), ResNet50(7, blocks=(1, 1))])
def test_the_classifier_lowers_for_accelerators(model, become):
    become()
    stack = epochs.ImageSet(np.zeros((2, 2, 64, 64, 3), np.uint8), np.zeros((2, 2), np.int32))
    variables = featjax.training.network.initial_variables(model, 0, (2, 64, 64, 3))
    state = epochs.initial_state(model, variables, Recipe(), stack.images[0])
    arguments = state, stack, (0.5, 0.2), numbers_apart(model)[1]
    static = featjax.training.tracing.Static(model, model)
    traced = jax.jit(lambda *x: epochs._scanned_steps.__wrapped__(static, *x)).trace(*arguments)
    assert not faults([traced.jaxpr]) and lengths([traced.jaxpr]) == {2}
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "stablehlo.convolution" in text and "f64>" not in text


@pytest.mark.newest
def test_image_models_start_without_a_callback_and_take_turns(become, lowered):
    model = AlexNet(3, (2, 2, 2, 2, 2), (3, 1, 1), pooled=None)
    images, labels = RNG.integers(0, 255, (4, 16, 16, 3), np.uint8), np.arange(4) % 3
    become()
    found = featjax.fit(
        model, (images, labels), rules.backprop(), SGD, steps=1, seeds=2, snapshots=[0]
    )
    start = featjax.training.trained_variables(model, found.sel(seed=1, snapshot=0), images)
    jax.tree.map(np.testing.assert_array_equal, start, model.init(jax.random.key(1), images))
    assert found.chunk_size == 1 and not faults(lowered)


def test_a_sweep_of_convolutions_takes_turns_only_if_each_cell_has_its_own(become):
    conv, x = nn.Conv(2, (2, 2)), np.ones((1, 3, 3, 1), "f4")
    params = conv.init(jax.random.key(0), x)

    def own(a):
        return conv.apply(jax.tree.map(lambda w: a * w, params), a * x).sum()

    def chunk(function):
        return featjax.job(function, {"a": [1.0, 2.0, 3.0]}, jit=True).chunk_size

    become()
    assert (chunk(own), chunk(lambda a: conv.apply(params, a * x).sum())) == (1, 3)


@pytest.mark.parametrize(
    ("memory", "chunks", "networks"), [(8e9, 2, 50), (16e9, 1, 100), (80e9, 1, 500)]
)
def test_chunks_grow_with_the_devices_memory(tree, become, memory, chunks, networks):
    become(memory=memory)
    job = rules.simulate(tree, *PAPERS_GRID, as_job=True)
    assert -(-12_397 // job.chunk_size) == chunks and job.most_workers == 2
    assert networks < trainer.largest_chunk(784 * 400 + 400 * 10) < 2 * networks


def test_a_device_that_does_not_report_its_memory_gets_whole_chunks(become, monkeypatch):
    become()
    monkeypatch.setattr(devices, "memory", lambda: 0)
    assert engine.largest_chunk(1e6) > 100


def test_chunks_within_a_sweeps_cells_share_the_device(become):
    become(cores=16)
    inside = featjax.job(lambda a: engine.largest_chunk(1e6), {"a": [0]}).run().value.item()
    assert inside == engine.largest_chunk(1e6) // 8


def test_fit_uploads_its_data_and_networks_once(become, monkeypatch):
    become()
    monkeypatch.setattr(trainer, "_SECONDS", 0)  # Many calls.
    run, sent = programs.Program.run, []

    def spy(program, *arguments):
        arrays = [x for x in jax.tree.leaves(arguments) if isinstance(x, np.ndarray)]
        sent.append(sum(x.size for x in arrays if x.dtype.kind == "f"))
        return run(program, *arguments)

    def uploads(steps):
        sent.clear()
        featjax.fit(MODEL, (X, Y), rules.backprop(), SGD, steps=steps, seeds=3, record_every=8)
        return len(sent), sum(sent)

    monkeypatch.setattr(programs.Program, "run", spy)
    (few, little), (many, much) = uploads(16), uploads(160)
    assert many > few + 10 and much == little > 0


def test_slow_steps_are_not_cut_into_calls_shorter_than_a_block(become, monkeypatch):
    become()
    monkeypatch.setattr(trainer, "_SECONDS", 0)
    run, ends = programs.Program.run, []

    def spy(program, cells, shared, size):
        if isinstance(shared, tuple) and isinstance(shared[1], trainer.Schedule):
            ends.append(shared[1].stops[-1])
        return run(program, cells, shared, size)

    monkeypatch.setattr(programs.Program, "run", spy)
    featjax.fit(MODEL, (X, Y), rules.backprop(), SGD, steps=200, record_every=100)
    assert ends == [50, 100, 150, 200]


def test_quick_epochs_do_not_wait_for_slow_checkpoints(tmp_path, monkeypatch):
    written = []
    monkeypatch.setattr(store.Entry, "write", lambda *x: written.append(x[1]) or time.sleep(0.3))
    train_classifier(MLP(3, ()), TRAIN, VAL, cache_dir=tmp_path, **OPTIONS)
    assert written == ["checkpoint", "model"]


def test_jax_leaves_gpu_memory_to_pytorch_and_to_other_processes(monkeypatch):
    def preallocates(action):
        monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
        action()
        return os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") != "false"

    def probe():
        with pytest.raises(ValueError, match="batch_size"):
            featjax.probe(np.sum, batch_size=0)

    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **_: None)
    assert preallocates(lambda: hosts.start("node:1", 2, 1))
    assert not preallocates(lambda: hosts.start("127.0.0.1:1", 2, 1))
    assert not preallocates(probe)


def test_work_on_the_host_has_a_thread_for_each_core(become):
    become(cores=16)
    assert featjax.job(lambda a: a, {"a": range(99)}).workers == 16
    assert featjax.job(lambda a: a, {"a": range(99)}, jit=True).workers == 2


@needs_kernel
def test_a_few_small_networks_use_the_kernel_beside_a_gpu(tree, become):
    def online(networks):
        options = {"steps": 1, "batch_size": 1, "seeds": networks}
        return featjax.fit(MODEL, (X, Y), rules.backprop(), SGD, **options).backend

    become(cores=2, kernel=True)
    assert rules.simulate(tree, epochs=1).backend.startswith("compiled")
    assert rules.simulate(tree, *PAPERS_GRID, epochs=0).backend == "portable"
    assert online(3).startswith("compiled") and online(6000) == "portable"


FLOAT64 = {
    "simulate": lambda tree: rules.simulate(tree, epochs=2, dynamics="steady", init_scale=0.11),
    "fit": lambda _: featjax.fit(MODEL, (X, Y), rules.backprop(), SGD, steps=2, dtype="float64"),
    "sweep": lambda _: jax.enable_x64(True)(featjax.sweep)(lambda a: a / 3, {"a": [1.0]}),
}


@pytest.mark.parametrize("name", FLOAT64)
def test_float64_leaves_a_tpu_for_the_host(name, tree, become, monkeypatch):
    places, run = set(), programs.Program.run
    monkeypatch.setattr(
        programs.Program, "run", lambda *x: places.add(devices.platform()) or run(*x)
    )
    become("tpu")
    FLOAT64[name](tree)
    assert places == {"cpu"}
    rules.simulate(tree, epochs=2)
    assert places == {"cpu", "tpu"}
    monkeypatch.setattr(devices, "_host", lambda: None)
    with pytest.raises(ValueError, match="Add cpu to JAX_PLATFORMS"):
        FLOAT64[name](tree)


def test_a_users_choice_of_the_cpu_reaches_the_workers(become):
    become()
    with jax.default_device("cpu"):
        found = featjax.job(lambda a: devices.platform(), {"a": [0]}).run()
    assert (found.value.item(), devices.platform()) == ("cpu", "gpu")


@pytest.mark.newest
def test_this_jax_knows_every_compiler_option():
    assert programs.compiler_options() == programs._CPU_OPTIONS
    assert programs.compiler_options(run_once=True) == programs._RUN_ONCE
