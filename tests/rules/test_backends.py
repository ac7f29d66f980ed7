"""Every back end against the literal equations, and how one is chosen."""

import functools
import time
import tracemalloc

import jax
import numpy as np
import pytest

from featjax import cli, kernels
from featjax.cli import check, speed
from featjax.datasets import Task
from featjax.linear import compiled, conformance, literal, simulator
from featjax.linear.portable import Portable
from featjax.models import layers
from featjax.rules import simulate
from featjax.training import epochs

BACKENDS = {"portable": Portable} | {
    f"{name}-{layout}": functools.partial(
        compiled.Compiled, instructions=name, network_lanes=layout == "networks"
    )
    for name in kernels.instruction_sets()
    for layout in ("networks", "units")
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", conformance.cases())
def test_conformance(case, backend):
    assert conformance.cases()[case].mismatch(BACKENDS[backend]) < 1


@pytest.mark.newest
def test_the_portable_form_of_this_jax():
    assert conformance.cases()["the paper's task"].mismatch(Portable) < 1


def test_the_divergence_case_has_both_outcomes():
    expected = conformance.cases()["divergence"]._expected
    assert [cell is None for cell in expected] == [False, False, True, True]


@pytest.mark.parametrize("seed", range(40))
def test_the_kernel_on_random_shapes(seed):
    rng = np.random.default_rng(seed)
    items, properties, inputs = rng.integers(1, 40, 3).tolist()
    dynamics = ("one_step", "one_step", "euler", "steady")[seed % 4]
    hidden = rng.integers(1, 36, 1 if dynamics == "one_step" else rng.integers(1, 4)).tolist()
    task = conformance.random_task(items, properties, inputs * (seed % 3 == 0), seed % 5)
    rules = ((-0.3, 0.01), (0.2, -0.01))
    case = conformance.Case(task, tuple(hidden), "float64", dynamics, rules, 12, init_scale=0.05)
    assert max(case.mismatch(BACKENDS[name]) for name in list(BACKENDS)[1:] or BACKENDS) < 1


def test_the_error_of_a_wide_task_survives_float32(form):
    task = Task(np.eye(60), np.diag([100, 80, 70, 50] + [0.021] * 56))
    curves = simulate(task, hidden=(4,), epochs=3000, snapshots=[3000]).squeeze()
    assert curves.attrs["dtype"] == "float32"
    assert float(curves.error[-1]) == pytest.approx(56 * 0.021**2, rel=1e-4)


def test_properties_cost_no_memory(form):
    def peak(properties):
        task = conformance.random_task(50, properties)
        tracemalloc.start()
        simulate(task, np.linspace(-1, 1, 8), seeds=2, epochs=20)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(10_000) - peak(100) < 40e6


def test_results_do_not_depend_on_how_a_run_is_split_into_calls(tree, form, monkeypatch):
    options = {"epochs": 500, "init_scale": 1e-3, "record": ("error", "update_norm")}
    whole = simulate(tree, [0, 1], [0, 0.01], **options)
    monkeypatch.setattr(simulator, "_MOST_STOPS", 7)
    assert simulate(tree, [0, 1], [0, 0.01], **options).equals(whole)


def test_the_kernel_leaves_subnormal_numbers_on(tree):
    made = simulator.Simulator(conformance.cases()["euler"]._settings)
    made.warm_up(1)
    made.network_seconds()
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_without_the_kernel_it_says_so_once(tree, monkeypatch):
    monkeypatch.setattr(kernels, "library", lambda: None)
    monkeypatch.delenv("FEATJAX_CPU_KERNEL", raising=False)
    simulator._warn_once.cache_clear()
    with pytest.warns(UserWarning, match="slower.*install GCC or Clang") as caught:
        names = [simulate(tree, epochs=0).attrs["backend"] for _ in range(2)]
    assert (names, len(caught)) == (["portable"] * 2, 1)


def test_check_passes(capsys):
    cli.main(["check"])
    output = capsys.readouterr().out
    assert (output.count("agrees"), output.count("µs per network-epoch")) == (6, 2)


def test_the_benchmark_is_one_table(capsys, monkeypatch):
    def slow():
        time.sleep(0.2)
        return jax.jit(lambda: 0)() * 0 or "mine"

    small = functools.partial(speed.papers_grid, 1), functools.partial(speed.online_grid, 2, 2, 5)
    monkeypatch.setattr(speed, "WORKLOADS", (*small, lambda: speed.TimedWork("Own", 4e8, slow)))
    monkeypatch.setattr(speed, "matmul_rate", lambda: 1e10)
    monkeypatch.setattr(check, "_CASES", 1)
    cli.main(["check", "--benchmark"])
    lines = capsys.readouterr().out.splitlines()
    table = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "|" in line]
    assert len(table) == 6 and "agrees" in table[2][1] and "12,397 networks" in table[3][0]
    _, backend, _, seconds, share = table[-1]
    assert backend == "mine"
    assert float(share[:-1]) == pytest.approx(100 * 0.04 / float(seconds[:-2]), abs=0.2)


def test_the_benchmark_counts_alexnets_arithmetic_as_xla_does(monkeypatch):
    def count(*arguments):
        step = functools.partial(train_steps.__wrapped__, arguments[0])
        flops.append(jax.jit(step).lower(*arguments[1:]).cost_analysis()["flops"])
        return arguments[1], None

    flops, train_steps = [], epochs._scanned_steps
    monkeypatch.setattr(layers, "uses_cpu_forms", lambda: False)
    monkeypatch.setattr(epochs, "_scanned_steps", count)
    (work := speed.alexnet_steps(batch=2)).run()
    assert work.operations == pytest.approx(flops[0], rel=0.1)  # XLA leaves out the padding.


def test_check_exits_1_on_a_mismatch(monkeypatch, capsys):
    true = literal.hebbian
    monkeypatch.setattr(literal, "hebbian", lambda *given: 1.0001 * true(*given))
    monkeypatch.setattr(
        conformance,
        "cases",
        lambda: {"euler": conformance.Case(conformance.random_task(7, 9), (5,))},
    )
    with pytest.raises(SystemExit, match="wrong results for: euler"):  # Text means status 1.
        cli.main(["check"])
    assert "MISMATCH" in capsys.readouterr().out
