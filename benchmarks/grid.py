"""Times a grid of 10 cells against its 10 runs, and follows its memory from 10 cells to 40.

python -m benchmarks.grid [EXPERIMENT PRESET KEY FIRST LAST]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr

import featjax

# The runs of a loop in one Python process, which import and compile only once.
_LOOP = """
import json, sys, featjax
experiment, preset, key, folder, *values = sys.argv[1:]
for value in values:
    config = featjax.get_config(experiment, preset)
    config.update_from_flattened_dict({key: json.loads(value)})
    featjax.run(experiment, config, f"{folder}/{value}")
"""


def measured(*arguments: str) -> tuple[float, float]:
    """The seconds and the peak megabytes of a Python process, on Linux."""
    began = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, *arguments], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, arguments
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def main(
    experiment: str = "binary_tradeoff",
    preset: str = "smoke",
    key: str = "negative_slope",
    first: str = "0",
    last: str = "0.9",
) -> None:
    def values(count: int) -> list[str]:
        return [f"{x:.3g}" for x in np.linspace(float(first), float(last), count)]

    def command(folder: Path, setting: str) -> tuple[float, float]:
        flags = f"--preset={preset}", f"--workdir={folder}", setting
        return measured("-m", "featjax", "run", experiment, *flags)

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        own = [command(scratch / x, f"--config.{key}={x}") for x in values(10)]
        rows = {
            "10 commands": (sum(x for x, _ in own), max(x for _, x in own)),
            "10 calls in one process": measured(
                "-c", _LOOP, experiment, preset, key, str(scratch / "loop"), *values(10)
            ),
        }
        for count in (10, 40):
            swept = f"--sweep.{key}={','.join(values(count))}"
            rows[f"A grid of {count}"] = command(scratch / f"grid {count}", swept)
        grid = featjax.load(scratch / "grid 10")
        for x in values(10):
            cell = grid.cell({key: float(x)})
            xr.testing.assert_identical(cell.data, featjax.load(scratch / x).data)
    print("| | Seconds | Share of 10 commands | Peak MB |\n|---|---|---|---|")
    for title, (seconds, megabytes) in rows.items():
        share = seconds / rows["10 commands"][0]
        print(f"| {title} | {seconds:.0f} | {share:.2f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
