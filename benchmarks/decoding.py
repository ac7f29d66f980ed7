"""`analysis.decode` beside a PyTorch loop over the same 36 decoders. Needs the `peers` extra.

python -m benchmarks.decoding
"""

import functools
import itertools

import numpy as np
import torch

from benchmarks.timing import Contender, race
from featjax.analysis import decode
from featjax.analysis.decoding import LEARNING_RATES, WEIGHT_DECAYS

TRAIN, VAL, CLASSES = 3430, 3570, 7


def pytorch_loop(data: tuple[np.ndarray, ...], epochs: int) -> float:
    """The best validation accuracy. Batches are sliced from tensors, with no DataLoader."""
    x, y, val_x, val_y = map(torch.from_numpy, data)
    best = 0.0
    for rate, decay in itertools.product(LEARNING_RATES, WEIGHT_DECAYS):
        decoder = torch.nn.Linear(x.shape[1], CLASSES)
        optimizer = torch.optim.Adam(decoder.parameters(), rate, weight_decay=decay)
        for _ in range(epochs):
            for rows in torch.randperm(len(x)).split(64):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(decoder(x[rows]), y[rows]).backward()
                optimizer.step()
            with torch.no_grad():
                best = max(best, (decoder(val_x).argmax(1) == val_y).float().mean().item())
    return best


def main() -> None:
    rng = np.random.default_rng(0)
    for units, epochs, loop_epochs in ((9216, 10, 1), (29, 250, 1)):
        y = rng.integers(0, CLASSES, TRAIN + VAL)
        x = rng.standard_normal((len(y), units), np.float32)
        x[np.arange(len(y)), y] += 3
        data = x[:TRAIN], y[:TRAIN], x[TRAIN:], y[TRAIN:]
        ours = functools.partial(decode, *data, epochs=epochs)
        theirs = functools.partial(pytorch_loop, data, loop_epochs)
        print(f"\n{TRAIN:,} x {units:,}")
        contenders = {"featjax": Contender(ours, epochs), "PyTorch": Contender(theirs, loop_epochs)}
        times = race(contenders, rounds=3, unit="ms per epoch of 36 decoders")
        print(f"{times['PyTorch'] / times['featjax']:.1f}x")


if __name__ == "__main__":
    main()
