"""`euler` and `steady` at two hidden layers, beside a NumPy loop.

python -m benchmarks.settling
"""

import argparse
import functools

import numpy as np

from benchmarks import baselines
from benchmarks.timing import Contender, race
from featjax.datasets import hierarchy
from featjax.rules import initial_weights, simulate

LOOP = "NumPy loop over items"


def main(rounds: int) -> None:
    task = hierarchy()
    weights = initial_weights(task, hidden=(32, 32), init_scale=0.02)
    record = ("error", "mode_strength", "weight_norm", "settled_error", "settled_mode_strength")
    ours = functools.partial(
        simulate, task, learning_rate=0.01, weights=weights, dt=0.5, record=record
    )
    loop = functools.partial(baselines.euler_loop, task, weights, 0.05, 1e-3, 0.01, dt=0.5)

    # The contenders must compute the same thing.
    checked = ours(0.05, 1e-3, epochs=5, dynamics="euler", snapshots=[5])
    np.testing.assert_allclose(checked.weights_2.squeeze(), loop(5)[1], atol=1e-12)

    grid = np.linspace(-0.1, 0.1, 16), np.linspace(-1e-3, 1e-3, 8)
    contenders = {LOOP: Contender(lambda: loop(50), 50)}
    for dynamics in ("euler", "steady"):
        one = functools.partial(ours, 0.05, 1e-3, epochs=4000, dynamics=dynamics)
        many = functools.partial(ours, *grid, epochs=100, dynamics=dynamics)
        contenders[f"{dynamics}, one network"] = Contender(one, 4000)
        contenders[f"{dynamics}, 128 networks"] = Contender(many, 128 * 100)
    times = race(contenders, rounds)
    print()
    for name in list(times)[1:]:
        print(f"{name}: {times[LOOP] / times[name]:,.0f}x the {LOOP}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    main(parser.parse_args().rounds)
