"""`featjax check`: this machine's devices and back end, its accuracy and its speed."""

import argparse
import collections
import itertools
import os
import sys

import jax
import numpy as np

import featjax
from featjax.base import devices, machine
from featjax.base.checks import InputError
from featjax.cli import speed
from featjax.datasets import Task, hierarchy
from featjax.linear import conformance, simulate
from featjax.linear.simulator import choose_backend

# Each case compiles a program on the portable back end, which takes a few seconds on a GPU.
_CASES = 6
_TIMED_SECONDS = 1.0
_PAPER_GRID = 12_397 * 10_000
_HEADINGS = "Work", "Agreement, or back end", "Compiling", "Running", "Share of peak"
_WIDTHS = 49, 29, 9, 7, 13


def main(options: argparse.Namespace) -> None:
    kinds = collections.Counter(device.device_kind for device in devices.local())
    hardware = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    if not devices.on_cpu():  # It is the device that is to be checked, however small the work.
        os.environ["FEATJAX_CPU_KERNEL"] = "0"
    print(f"featjax {featjax.__version__}, JAX {jax.__version__}")
    print(f"Devices: {hardware}; {machine.cores()} CPU cores")
    print(f"Back end: {simulate.simulate(hierarchy(), epochs=0).attrs['backend']}\n")

    if options.benchmark:
        _print_row(*_HEADINGS)
        _print_row(*("-" * width for width in _WIDTHS))
    else:
        print("Largest relative difference from the literal float64 equations:")
    failed = []
    for name, case in itertools.islice(conformance.cases().items(), _CASES):
        agrees, words = _agreement(case)
        if not agrees:
            failed.append(name)
        if options.benchmark:
            _print_row(f"Equations: {name}, {case.dtype}", words, "", "", "")
        else:
            print(f"  {name + ', ' + case.dtype:<30}{words}", flush=True)
    if failed:
        sys.exit(f"featjax: wrong results for: {'; '.join(failed)}. Do not rely on this setup.")
    (_benchmark if options.benchmark else _estimate)()


def _agreement(case: conformance.Case) -> tuple[bool, str]:
    try:
        place = " on the host" if devices.needs_host(case.dtype == "float64") else ""
    except InputError:
        return True, "not run: this device lacks float64"
    mismatch = case.mismatch(choose_backend)
    limit = conformance.TOLERANCES[case.dtype]
    verdict = "agrees" if mismatch <= 1 else "MISMATCH"
    return mismatch <= 1, f"{mismatch * limit:.1e}, {verdict}{place} (limit {limit:.0e})"


def _print_row(*cells: str) -> None:
    padded = (cell.ljust(width) for cell, width in zip(cells, _WIDTHS, strict=True))
    print(f"| {' | '.join(padded)} |", flush=True)


def _benchmark() -> None:
    rate = speed.matmul_rate()
    for make in speed.WORKLOADS:
        work = make()
        backend, compiling, seconds = speed.timing(work)
        peak = rate * (1 if devices.on_cpu() else work.devices or devices.count())
        share = work.operations / seconds / peak
        _print_row(work.name, backend, f"{compiling:.1f} s", f"{seconds:.3g} s", f"{share:.1%}")
    print(
        "\nThe equations' rows give the largest relative difference from a literal float64 "
        f"simulation.\nThe peak is {rate / 1e9:,.0f} GFLOP/s, as measured on large float32 "
        f"matrix products, for {'all cores' if devices.on_cpu() else 'each device'}."
    )


def _estimate() -> None:
    print("\nSpeed, with 32 hidden units:")
    seconds = _seconds_per_epoch(hierarchy(), 512 if devices.on_cpu() else 8192)
    print(
        f"  the paper's task, 8 x 15      {1e6 * seconds:.3g} µs per network-epoch; "
        f"its whole grid in {seconds * _PAPER_GRID:.2g} s"
    )
    seconds = _seconds_per_epoch(conformance.random_task(129, 764), 32 if devices.on_cpu() else 512)
    print(f"  a wide task, 129 x 764        {1e6 * seconds:.3g} µs per network-epoch")


def _seconds_per_epoch(task: Task, networks: int) -> float:
    """The time for one network's epoch, from the faster of two runs of a measurable length."""

    def timed(epochs: int) -> float:
        gamma = np.linspace(-0.5, 0.5, networks)
        return speed.seconds(lambda: simulate.simulate(task, gamma, epochs=epochs))

    short = min(timed(100), timed(100))
    epochs = int(np.clip(_TIMED_SECONDS / short, 1, 100)) * 100
    return min(timed(epochs), timed(epochs)) / (networks * epochs)
