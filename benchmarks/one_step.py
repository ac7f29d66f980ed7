"""`simulate` beside the arithmetic floor, its portable back end and, if given, another version.

taskset -c 0 python -m benchmarks.one_step [--against=OTHER_CHECKOUT]
"""

import argparse
import functools
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks import baselines
from featjax.base import machine
from featjax.cli.speed import matmul_rate, seconds
from featjax.datasets import hierarchy
from featjax.rules import initial_weights, simulate

# The operations in an epoch's products: 6NPH, and 4(2N + H)H² + 2H³ for a wide task.
OPERATIONS = {
    "The paper's grid": 6 * 8 * 15 * 32,
    "Leuven's size, 129 x 764": 4 * (2 * 129 + 32) * 32**2 + 2 * 32**3,
    "McRae's size, 541 x 2,526": 4 * (2 * 541 + 32) * 32**2 + 2 * 32**3,
}


class Worker:
    """A process that times the cases of `workloads.py` with one version of featjax."""

    def __init__(self, checkout: Path, **environment: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("workloads.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": str(checkout), **environment},
        )

    def ask(self, question: str) -> str:
        pipes: Any = self._process
        print(question, file=pipes.stdin, flush=True)
        return str(pipes.stdout.readline()).strip()


def main(rounds: int, against: Path | None) -> None:
    here = Path(__file__).parent.parent
    workers = {"featjax": Worker(here), "portable": Worker(here, FEATJAX_CPU_KERNEL="0")}
    workers |= {"other version": Worker(against)} if against else {}
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}, {machine.cores()} cores")
    rate, rows = matmul_rate(), {}
    for case in workers["featjax"].ask("cases").split("|"):
        # They take turns, so that a busy machine slows them alike. The first round compiles.
        times = [[float(each.ask(case)) for each in workers.values()] for _ in range(rounds + 1)]
        rows[case] = [statistics.median(column) for column in zip(*times[1:], strict=True)]
    rate = max(rate, matmul_rate())  # A busy moment must not flatter the ratio.

    print(f"The floor is at {rate / 1e9:.0f} GFLOP/s.\n")
    print(f"| µs per network-epoch | {' | '.join(workers)} | Over the floor |")
    for case, (own, *others) in rows.items():
        cells = [f"{own:.3g}", *(f"{other:.3g} ({other / own:.2g}x)" for other in others)]
        floor = f"{own * 1e-6 * rate / OPERATIONS[case]:.2f}x" if case in OPERATIONS else ""
        print(f"| {case} | {' | '.join(cells)} | {floor} |")
    _against_plain_code(rows["The paper's grid"][0])
    for name, worker in workers.items():
        print(f"{name}: 10,000 properties take {worker.ask('memory')} MB more than 100")


def _against_plain_code(own: float) -> None:
    task = hierarchy()
    weights = initial_weights(task, init_scale=0.1)
    loop = functools.partial(baselines.one_step_loop, task, weights, 0.5, 1e-3, 0.005)
    vmap = functools.partial(baselines.plain_vmap, task, weights)
    # The contenders must compute the same thing.
    ours = simulate(task, 0.5, 1e-3, epochs=50, weights=weights, snapshots=[50]).weights_1.squeeze()
    for theirs in (loop(50)[0], vmap(np.array([0.5]), np.array([1e-3]), 0.005, 50)()[0][0]):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    grid = vmap(np.linspace(-1, 1, 12_397), np.full(12_397, 1e-3), 0.005, 30)
    for name, action, epochs in (
        ("A plain float64 vmap of the paper's grid", grid, 12_397 * 30),
        ("A NumPy loop over items", lambda: loop(3000), 3000),
    ):
        time = 1e6 * min(seconds(action) for _ in range(2)) / epochs
        print(f"{name}: {time:.3g} µs, {time / own:,.0f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    main(**vars(parser.parse_args()))
