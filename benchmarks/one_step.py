"""`simulate` beside a plain vmap, a NumPy loop and the arithmetic floor.

python -m benchmarks.one_step
"""

import argparse
import functools

import numpy as np

from benchmarks import baselines
from benchmarks.timing import Contender, race
from featjax.datasets import hierarchy
from featjax.rules import initial_weights, simulate

MAGNITUDES = np.geomspace(1e-5, 0.8, 80)
GAMMA = np.union1d(np.linspace(-1.5, 1.5, 76).round(2), [0])
ETA = np.concatenate([-MAGNITUDES[::-1], [0], MAGNITUDES])
# Three products of 15 x 32 x 8, each a multiplication and an addition.
FLOPS = 3 * 2 * 15 * 32 * 8


def main(rounds: int) -> None:
    task = hierarchy()
    weights = initial_weights(task, init_scale=0.1)
    gamma, eta = (axis.ravel() for axis in np.meshgrid(GAMMA, ETA))
    few = GAMMA[::3], ETA[::4]
    cells = len(few[0]) * len(few[1])

    # The contenders must compute the same thing.
    loop = functools.partial(baselines.one_step_loop, task, weights, 0.5, 1e-3, 0.005)
    ours = simulate(task, 0.5, 1e-3, epochs=50, weights=weights, snapshots=[50]).weights_1.squeeze()
    vmapped = baselines.plain_vmap(task, weights, np.array([0.5]), np.array([1e-3]), 0.005, 50)()
    for theirs in (loop(50)[0], vmapped[0][0]):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)

    whole, part = f"simulate, {len(gamma):,} cells", f"simulate, {cells:,} cells"
    norms = ("error", "mode_strength", "weight_norm", "update_norm")
    baseline_names = "plain float64 vmap", "NumPy loop over items"
    contenders = {
        whole: Contender(lambda: simulate(task, GAMMA, ETA, epochs=2000), len(gamma) * 2000),
        part: Contender(lambda: simulate(task, *few), cells * 10_000),
        "with update norms": Contender(lambda: simulate(task, *few, record=norms), cells * 10_000),
        "in float64": Contender(lambda: simulate(task, *few, dtype="float64"), cells * 10_000),
        "simulate, one network": Contender(lambda: simulate(task, epochs=500_000), 500_000),
        baseline_names[0]: Contender(
            baselines.plain_vmap(task, weights, gamma, eta, 0.005, 30), len(gamma) * 30
        ),
        baseline_names[1]: Contender(lambda: loop(3000), 3000),
    }
    rate = baselines.matmul_rate()
    times = race(contenders, rounds)
    rate = max(rate, baselines.matmul_rate())  # A busy moment must not flatter the ratio.
    floor = 1e6 * FLOPS / rate
    print(f"| arithmetic floor at {rate / 1e9:.0f} GFLOP/s | {floor:.3g} | | |\n")
    for name in (whole, part):
        ratios = ", ".join(
            f"{times[other] / times[name]:,.0f}x the {other}" for other in baseline_names
        )
        print(f"{name}: {ratios}; {times[name] / floor:.1f}x the floor's time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    main(parser.parse_args().rounds)
