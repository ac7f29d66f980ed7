"""Kills every experiment at random moments, and checks that it ends with the undisturbed result.

python -m benchmarks.kills [KILLS]
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr

import featjax
from featjax.experiment import definition


def started(experiment: str, folder: Path) -> subprocess.Popen[bytes]:
    """The smoke run, once it has begun to work."""
    flags = "--preset=smoke", f"--workdir={folder / 'run'}", f"--cache_dir={folder / 'cache'}"
    command = [sys.executable, "-m", "featjax", "run", experiment, *flags]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert process.stderr is not None
    while not (line := process.stderr.readline()).startswith(experiment.encode()):
        assert line, f"{experiment} did not start"
    return process


def files(folder: Path) -> set[tuple[str, int]]:
    """Changes whenever a file is begun, finished or replaced."""
    return {
        (entry.path, entry.inode()) for root, _, _ in os.walk(folder) for entry in os.scandir(root)
    }


def finish(process: subprocess.Popen[bytes]) -> None:
    errors = process.communicate()[1]
    assert process.returncode == 0, errors.decode()


def check(experiment: str, kills: int, folder: Path, rng: np.random.Generator) -> list[str]:
    """What the folders held after each kill. Each falls 0 to 50 ms after a random write."""
    calm, rough, held = folder / "calm", folder / "rough", []
    finish(started(experiment, calm))
    writes = sum(path.is_file() for path in calm.rglob("*"))
    for target in np.sort(rng.integers(1, writes, kills)):
        process = started(experiment, rough)
        before = files(rough)
        while files(rough) == before or sum(x.is_file() for x in rough.rglob("*")) < target:
            assert process.poll() is None, "it ended before it could be killed"
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.communicate()
        marks = {"checkpoint": "checkpoint.npz", "half a file": ".*unfinished", "results": "*.nc"}
        found = [name for name, pattern in marks.items() if any(rough.rglob(pattern))]
        held.append(" + ".join([f"{len(list(rough.rglob('0*.npz')))} parts", *found]))
        if (rough / "run/report.html").exists():
            break
    finish(started(experiment, rough))
    expected, result = featjax.load(calm / "run"), featjax.load(rough / "run")
    xr.testing.assert_identical(result.data, expected.data)
    assert result.claims == expected.claims
    assert {x.name for x in calm.rglob("*.p*")} == {x.name for x in rough.rglob("*.p*")}
    return held


def main(total: str = "50") -> None:
    experiments, rng, done = list(definition.config_files()), np.random.default_rng(0), 0
    with tempfile.TemporaryDirectory() as scratch:
        # Most of a smoke run is compiling, which is no use to repeat.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(scratch, "compiled"))
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        for number, experiment in enumerate(itertools.cycle(experiments)):
            if (left := int(total) - done) <= 0:
                break
            kills = -(-left // max(len(experiments) - number, 1))
            held = check(experiment, kills, Path(scratch, str(number)), rng)
            done += len(held)
            print(f"{experiment}: the same after kills at {'; '.join(held)}", flush=True)
    print(f"{done} kills")


if __name__ == "__main__":
    main(*sys.argv[1:])
