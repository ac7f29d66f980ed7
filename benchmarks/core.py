"""The pure core: `train` against a hand-written Optax scan, and the memory of reverse mode."""

import functools
import resource
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import featjax
from benchmarks.timing import Contender, race
from featjax import models, rules

EPOCHS = 10_000
# The widths from the inputs on, the items in a batch, the steps, and the optimiser.
CASES = {
    "8-32-15, one item, SGD": ((8, 32, 15), 1, 100_000, optax.sgd(0.01)),
    "64-128-10, 32 items, Adam": ((64, 128, 10), 32, 5_000, optax.adam(1e-3)),
    "784-512-10, 128 items, Adam": ((784, 512, 10), 128, 100, optax.adam(1e-3)),
}


def contenders(
    widths: tuple[int, ...], items: int, steps: int, optimizer: optax.GradientTransformation
) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Both are checked to end at the same weights."""
    rng = np.random.default_rng(0)
    xs = jnp.asarray(rng.normal(size=(steps, items, widths[0])), jnp.float32)
    ys = jnp.tanh(xs @ rng.normal(0, widths[0] ** -0.5, (widths[0], widths[-1])))
    model = models.dense_stack(widths[1:])
    state = featjax.init(model, rules.backprop(), optimizer, jax.random.key(0), xs[0])

    def loss(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        outputs: Any = model.apply({"params": params}, x)
        return optax.l2_loss(outputs[0], y).sum(axis=1).mean()

    def step(carry: Any, batch: Any) -> tuple[Any, None]:
        params, moments = carry
        updates, moments = optimizer.update(jax.grad(loss)(params, *batch), moments, params)
        return (optax.apply_updates(params, updates), moments), None

    @jax.jit
    def by_hand(params: Any, batches: Any) -> Any:
        return jax.lax.scan(step, (params, optimizer.init(params)), batches)[0][0]

    def by_train() -> Any:
        return jax.block_until_ready(featjax.train(state, (xs, ys))[0].params)

    def by_scan() -> Any:
        return jax.block_until_ready(by_hand(state.params, (xs, ys)))

    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-2), by_train(), by_scan())
    return by_train, by_scan


def reverse_mode(function: str, dynamics: str) -> None:
    """Prints this process's peak memory, after one gradient through the paper's epochs."""
    task = featjax.datasets.hierarchy()
    weights = rules.initial_weights(task)

    def by_trajectory(gamma: jax.Array) -> jax.Array:
        return rules.trajectory(task, weights, gamma, epochs=EPOCHS, dynamics=dynamics)[1].sum()

    def by_train(gamma: Any) -> jax.Array:
        model = models.dense_stack((32, 15), None, bias=False)
        rule = rules.contrastive_hebbian(gamma, dynamics=dynamics)
        state = featjax.init(model, rule, optax.sgd(0.04), jax.random.key(0), task.inputs)
        xs, ys = (jnp.broadcast_to(x, (EPOCHS, *x.shape)) for x in (task.inputs, task.targets))
        _, outputs = featjax.train(state, (xs, ys), lambda now: featjax.predict(now, task.inputs))
        return jnp.sum((outputs - ys) ** 2)

    with jax.enable_x64():
        gradient = jax.jit(jax.grad(by_train if function == "train" else by_trajectory))
        gradient(0.1).block_until_ready()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"| `{function}`, {dynamics} | {megabytes:.0f} MB |")


def main() -> None:
    # First, since a new process starts from its parent's peak.
    for function in "trajectory", "train":
        for dynamics in "one_step", "euler":
            subprocess.run([sys.executable, "-m", __spec__.name, function, dynamics], check=True)
    for name, case in CASES.items():
        by_train, by_scan = contenders(*case)
        steps = case[2]
        both = {"train": Contender(by_train, steps), "Optax": Contender(by_scan, steps)}
        times = race(both, 15, "µs per step")
        print(f"\n{name}: train takes {times['train'] / times['Optax']:.2f} times as long\n")


if __name__ == "__main__":
    if sys.argv[1:]:
        reverse_mode(*sys.argv[1:])
    else:
        main()
