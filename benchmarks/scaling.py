"""How time and memory grow with the seeds, items and stimuli, and with cores and processes.

python -m benchmarks.scaling

Each row is a process of its own, so that its peak memory is its own. It needs Linux.
"""

import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import featjax
from featjax.base import machine


def seeds(times: int) -> Callable[[], Any]:
    task, gamma = featjax.datasets.hierarchy(), np.linspace(-1, 1, 32)
    return lambda: featjax.rules.simulate(task, gamma, 0, 4 * times, epochs=5000)


def items(times: int) -> Callable[[], Any]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1000 * times, 16)) / np.sqrt(1000 * times)
    task = featjax.datasets.Task(x, x @ rng.standard_normal((16, 16)))
    return lambda: featjax.rules.simulate(task, [-1, 0, 1], 0, 4, epochs=2000)


def decoded_stimuli(times: int) -> Callable[[], Any]:
    x = np.random.default_rng(0).standard_normal((2, 3430 * times, 256), np.float32)
    y = x[..., :7].argmax(axis=-1)
    return lambda: featjax.analysis.decode(x[0], y[0], x[1], y[1], epochs=3)


def compared_stimuli(times: int) -> Callable[[], Any]:
    a, b = np.random.default_rng(0).standard_normal((2, 10_000 * times, 256), np.float32)
    return lambda: featjax.analysis.rsa(a, b)


def measure(name: str, times: str) -> None:
    action = globals()[name](int(times))
    action()
    began = time.perf_counter()
    action()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{time.perf_counter() - began:.2f} s in {machine.size_text(peak)}", end="")


def measured(name: str, times: int, cores: list[int]) -> str:
    return subprocess.run(
        [sys.executable, "-m", "benchmarks.scaling", name, str(times)],
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


def distributed(cores: list[int]) -> float:
    """Seconds from the first to the last chunk of `rule_space`'s grid, with a process a core."""
    with socket.socket() as free, tempfile.TemporaryDirectory() as folder:
        free.bind(("127.0.0.1", 0))
        command = [sys.executable, "-m", "featjax", "run", "rule_space", f"--workdir={folder}"]
        command += ["--config.seeds=1", "--config.find_chaos=false", "--distributed"]
        command += [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", f"--processes={len(cores)}"]
        free.close()
        processes = [
            subprocess.Popen(
                ["taskset", "-c", str(core), *command, f"--process_id={i}"],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for i, core in enumerate(cores)
        ]
        assert not any(each.wait() for each in processes)
        return float(np.ptp([x.stat().st_mtime for x in os.scandir(f"{folder}/parts/grid")]))


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    for each in (seeds, items, decoded_stimuli, compared_stimuli):
        usual, larger = (measured(each.__name__, times, cores) for times in (1, 10))
        print(f"{each.__name__}: {usual}; ten times as many, {larger}", flush=True)
    for used in (cores[:1], cores):
        print(f"{len(used)} cores: {measured('seeds', 10, used)}")
    for used in (cores[:1], cores):
        print(f"{len(used)} processes: {distributed(used):.1f} s", flush=True)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
