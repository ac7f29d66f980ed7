"""`rule_features`'s training beside a PyTorch loop over the same cells. Needs the `peers` extra.

python -m benchmarks.rule_features
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax
import torch

from benchmarks.timing import Contender, race
from featjax import fit
from featjax.base import machine
from featjax.datasets import binary_features
from featjax.models import MLP
from featjax.rules import contrastive_hebbian
from featjax.sweeps import engine

POINTS = np.array(list(itertools.product([-1, 0, 1], [-0.003, 0, 0.003])))
RATE, SLOPE, SEEDS, STEPS = 0.2, 0.2, (0, 1), 500
DESCENT = optax.sgd(RATE)


def featjax_grid(model: MLP, steps: int) -> np.ndarray:
    """The first layer's final weights, (seed, rule, input, unit), by way of 50 checkpoints."""
    moments = np.unique(np.round(np.linspace(0, 1, 50) ** 2 * steps).astype(int))

    def work(cells: engine.Arrays) -> engine.Arrays:
        seed = cells["seed"].item()
        curves = fit(
            model,
            binary_features(easy=0.7, seed=seed),
            contrastive_hebbian(np.unique(POINTS[:, 0]), np.unique(POINTS[:, 1])),
            DESCENT,
            steps=steps,
            seeds=[seed],
            loss=optax.sigmoid_binary_cross_entropy,
            record_every=moments,
            snapshots=moments,
        )
        last = curves.weights_1.isel(seed=0, snapshot=-1)
        return {"w": np.array([[last.sel(gamma=g, eta=e).T for g, e in POINTS]])}

    job = engine.Job({"seed": SEEDS}, work, 1, {"w": ("rule", "input", "unit")})
    return engine.execute(job).w.values


@torch.inference_mode()
def pytorch_loop(starts: Sequence[Any], steps: int, threads: int) -> np.ndarray:
    """The same, by the literal equations and with no checkpoints. It skips the terms that are 0."""
    torch.set_num_threads(threads)
    f, results = functools.partial(torch.nn.functional.leaky_relu, negative_slope=SLOPE), []
    for seed, (gamma, eta) in itertools.product(SEEDS, POINTS.tolist()):
        data = binary_features(easy=0.7, seed=seed)
        x, y = torch.tensor(data.inputs), torch.tensor(data.labels[:, None], dtype=torch.float32)
        b1, w1, b2, w2 = (torch.tensor(np.array(leaf)) for leaf in jax.tree.leaves(starts[seed]))
        rate = RATE / len(x)
        for _ in range(steps):
            a = x @ w1 + b1
            h = f(a)
            y_hat = torch.sigmoid(h @ w2 + b2)
            if gamma:
                clamped, free = f(a + gamma * y @ w2.T), f(a + gamma * y_hat @ w2.T)
                delta, top = (clamped - free) / gamma, clamped.T @ y - free.T @ y_hat
            else:
                delta = (y - y_hat) @ w2.T * torch.where(a >= 0, 1, SLOPE)
                top = h.T @ (y - y_hat)
            change = rate * x.T @ delta
            if eta > 0:
                change += eta / len(x) * (x.T @ h - (h**2).sum(0) * w1)
            elif eta < 0:
                change += eta / len(x) * (x.T @ h) / (1 + (w1**2).sum(0))
            w1 += change
            w2 += rate * top
            b1 += rate * delta.sum(0)
            b2 += rate * (y - y_hat).sum(0)
        results.append(w1.numpy())
    return np.reshape(results, (len(SEEDS), len(POINTS), *results[0].shape))


def main() -> None:
    for width in (64, 128):
        model = MLP(1, (width,))
        starts = [model.init(jax.random.key(seed), np.ones((1, 32))) for seed in SEEDS]
        np.testing.assert_allclose(featjax_grid(model, 20), pytorch_loop(starts, 20, 1), atol=1e-4)
        cells = len(SEEDS) * len(POINTS)
        contenders = {
            "featjax": Contender(functools.partial(featjax_grid, model, STEPS), cells * STEPS)
        }
        for threads in sorted({1, machine.cores()}):
            loop = functools.partial(pytorch_loop, starts, STEPS // 5, threads)
            contenders[f"PyTorch, {threads} threads"] = Contender(loop, cells * STEPS // 5)
        print(f"\n{width} hidden units")
        ours, *theirs = race(contenders, rounds=3, unit="µs per network-step").values()
        print(f"{min(theirs) / ours:.1f}x")


if __name__ == "__main__":
    main()
