"""Trains one network by many rules, from the same weights and data, keeping checkpoints."""

import dataclasses
import functools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from featjax.datasets import BinaryFeatures
from featjax.models import MLP
from featjax.sweeps import worker
from featjax.sweeps.engine import on_cpu
from featjax.sweeps.programs import padded
from featjax.training import LocalRule

_ACCELERATOR_BLOCK = 128


class History(NamedTuple):
    """One rule's variables and training accuracy at each checkpoint; NaN once it has diverged."""

    rule: LocalRule
    variables: Any
    accuracy: np.ndarray

    def at(self, checkpoint: int) -> Any:
        return jax.tree.map(lambda stacked: stacked[checkpoint], self.variables)


def block_size(rules: int) -> int:
    """Rules at once. On a CPU, networks that take turns stay in the cache."""
    return 1 if on_cpu() else min(rules, _ACCELERATOR_BLOCK)


def histories(
    model: MLP, rule: LocalRule, points: np.ndarray, data: BinaryFeatures, seed: int, steps: Any
) -> Iterator[History]:
    """For each (γ, η) in `points`, with the rest of `rule`. `steps` increase from 0."""
    start, size = _start(model, seed, data.inputs[:1]), block_size(len(points))
    shared = jax.device_put((start, data.inputs, data.labels, np.diff(steps, prepend=0)))
    for first in range(0, len(points), size):
        worker.check()
        began, block = time.perf_counter(), points[first : first + size].astype(np.float32)
        results = jax.device_get(_trained(model, rule, padded(block, size), *shared))
        for i, (gamma, eta) in enumerate(block):
            own = dataclasses.replace(rule, gamma=gamma, eta=eta)
            yield History(own, *jax.tree.map(lambda rows, i=i: rows[i], results))
        if first:  # The first block includes compiling.
            worker.forecast((time.perf_counter() - began) * len(points) / size)


@functools.partial(jax.jit, static_argnums=0)
def _start(model: MLP, seed: Any, example: Any) -> Any:
    return model.init(jax.random.key(seed), example)


@functools.partial(jax.jit, static_argnums=0)
def _trained(model: MLP, rule: Any, points: Any, start: Any, x: Any, y: Any, gaps: Any) -> Any:
    def run(point: jax.Array) -> Any:
        own = dataclasses.replace(rule, gamma=point[0], eta=point[1])

        def step(_: Any, variables: Any) -> Any:
            return jax.tree.map(jnp.add, variables, own.update(model, variables, x, y))

        def to_checkpoint(variables: Any, gap: jax.Array) -> Any:
            variables = lax.fori_loop(0, gap, step, variables)
            logits = own.apply(model, variables, x)[0][:, 0]
            accuracy = jnp.where(jnp.isfinite(logits).all(), ((logits > 0) == y).mean(), jnp.nan)
            return variables, (variables, accuracy)

        return lax.scan(to_checkpoint, start, gaps)[1]

    with jax.default_matmul_precision("highest"):
        return lax.map(run, points) if len(points) == 1 else jax.vmap(run)(points)


def matched(first: np.ndarray, second: np.ndarray) -> tuple[int, int]:
    """Checkpoints at which two histories of accuracy agree.

    The one that ends lower stays at its end. The other goes back to where it was closest to
    that, the latest such checkpoint if several are.
    """
    level, last = min(first[-1], second[-1]), len(first) - 1
    a, b = (last - int(np.abs(each - level)[::-1].argmin()) for each in (first, second))
    return a, b
