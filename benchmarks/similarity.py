"""`analysis.rsa` beside rsatoolbox, and at large sizes. Needs the `peers` extra.

python -m benchmarks.similarity
"""

import functools
import resource
import sys

import numpy as np

from benchmarks.timing import Contender, race
from featjax.analysis import rsa
from featjax.cli.speed import seconds


def related(stimuli: int, units: int) -> tuple[np.ndarray, np.ndarray]:
    a, b = np.random.default_rng(0).standard_normal((2, stimuli, units), np.float32)
    b += a
    return a, b


def rsatoolbox_rsa(a: np.ndarray, b: np.ndarray) -> float:
    from rsatoolbox import data, rdm

    first, second = (rdm.calc_rdm(data.Dataset(x), "correlation") for x in (a, b))
    return rdm.compare(first, second, "corr").item()


def main() -> None:
    # First, while the process's peak memory is still this comparison's.
    taken = seconds(functools.partial(rsa, *related(10_000, 9216)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(f"10,000 x 9,216: {taken:.1f} s, and {peak / 1e9:.2f} GB at the peak, inputs included")
    for stimuli in (10_000, 100_000, 1_000_000):
        taken = seconds(functools.partial(rsa, *related(stimuli, 64)))
        print(f"{stimuli:,} x 64: {taken:.3f} s, {1e6 * taken / stimuli:.2f} µs a stimulus")
    for stimuli, units in ((1000, 9216), (5000, 64)):
        pair = related(stimuli, units)
        print(
            f"\n{stimuli:,} x {units:,}, differing by {abs(rsa(*pair) - rsatoolbox_rsa(*pair)):.0e}"
        )
        contenders = {
            "featjax": Contender(functools.partial(rsa, *pair), 1),
            "rsatoolbox": Contender(functools.partial(rsatoolbox_rsa, *pair), 1),
        }
        times = race(contenders, rounds=2, unit="ms per comparison")
        print(f"{times['rsatoolbox'] / times['featjax']:.1f}x")


if __name__ == "__main__":
    main()
