"""Trains a bank of decoders on the same activations as one computation.

A layer's weights are (output, decoder, input). The first layers of the whole bank then share one
matrix product with each batch, and a softmax runs over whole rows, which vectorises.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from featjax.analysis import optim
from featjax.sweeps import worker

_NEGATIVE_SLOPE = 0.2

Layers = list[tuple[jax.Array, jax.Array]]


class Recipe(NamedTuple):
    """What the decoders of a bank have in common.

    Attributes:
      classes: two share one logit, as in logistic regression.
      hidden: leaky rectifiers in a hidden layer; 0 for a linear decoder.
      batch_size: None for the full batch.
      glorot: Glorot-uniform weights and zero biases; otherwise PyTorch's ±1/√inputs for both.
    """

    classes: int
    optimizer: str = "adam"
    hidden: int = 0
    batch_size: int | None = 64
    glorot: bool = False


class Examples(NamedTuple):
    """Activations (stimulus, unit), and class numbers (label set, stimulus)."""

    x: Any
    y: Any


def initial_layers(recipe: Recipe, units: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The weights (output, input) and biases from which every decoder starts."""
    rng, layers = np.random.default_rng([seed, 0]), []
    sizes = filter(None, (units, recipe.hidden, 1 if recipe.classes == 2 else recipe.classes))
    for inputs, outputs in itertools.pairwise(sizes):
        bound = math.sqrt(6 / (inputs + outputs) if recipe.glorot else 1 / inputs)
        weights = rng.uniform(-bound, bound, (outputs, inputs))
        layers.append((weights, rng.uniform(-bound, bound, outputs) * (not recipe.glorot)))
    return layers


def epoch_order(stimuli: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 1, epoch]).permutation(stimuli)


def fit(
    recipe: Recipe,
    start: Sequence[tuple[np.ndarray, np.ndarray]],
    train: Examples,
    scored: Sequence[tuple[Examples, np.ndarray]],
    rates: Any,
    decays: Any,
    epochs: Sequence[int],
    seed: int,
) -> np.ndarray:
    """Correct answers, (epoch, label set, setting, group); NaN where a decoder has diverged.

    Args:
      start: the layers from which every decoder starts.
      scored: examples to score, each with groups to count apart: (label set, stimulus, group),
        true for a member.
      rates, decays: one of each for each setting.
      epochs: increasing counts of epochs, after which to score.
    """
    sets, stimuli = np.shape(train.y)
    rates, decays = (np.tile(np.float32(values), sets)[:, None] for values in (rates, decays))
    layers = [
        tuple(
            jnp.asarray(np.repeat(p[:, None].astype(np.float32), len(rates), 1))
            for p in (w, b[:, None])
        )
        for w, b in start
    ]
    state = layers, _start(recipe.optimizer, layers)
    train, scored = jax.device_put((train, scored))
    counts = []
    for first, stop in itertools.pairwise([0, *epochs]):
        if recipe.batch_size is None or recipe.batch_size >= stimuli:
            state = _full_batch(recipe, state, train, rates, decays, stop - first)
        else:
            for epoch in range(first, stop):
                order = epoch_order(stimuli, seed, epoch)
                order = np.pad(order, (0, -stimuli % recipe.batch_size), constant_values=-1)
                batches = order.reshape(-1, recipe.batch_size)
                state = _epoch(recipe, state, train, rates, decays, batches)
        counts.append(_count(state[0], scored))
        jax.block_until_ready(counts[-2:-1])  # The host stays one step ahead, and can be stopped.
        worker.check()
    return np.stack(counts)


def _logits(layers: Layers, x: jax.Array) -> jax.Array:
    """(class, decoder, stimulus)."""
    (weights, bias), *rest = layers
    z = jnp.einsum("ogi,ni->ogn", weights, x, precision="highest") + bias
    for weights, bias in rest:
        hidden = jax.nn.leaky_relu(z, _NEGATIVE_SLOPE)
        z = jnp.einsum("ogi,ign->ogn", weights, hidden, precision="highest") + bias
    return z


def _step(recipe: Recipe, state: Any, batch: Examples, share: Any, rates: Any, decays: Any) -> Any:
    """One update on the cross-entropy, of which each stimulus has its `share`."""
    layers, moments = state
    z, pull_back = jax.vjp(lambda layers: _logits(layers, batch.x), layers)
    y = jnp.repeat(batch.y, len(rates) // len(batch.y), axis=0)
    if len(z) == 1:
        error = jax.nn.sigmoid(z) - y
    else:
        error = jax.nn.softmax(z, axis=0) - jax.nn.one_hot(y, len(z), dtype=z.dtype, axis=0)
    (gradients,) = pull_back((error * share).astype(z.dtype))
    optimizer = optim.coupled(recipe.optimizer, rates, decays)
    updates, moments = optimizer.update(gradients, moments, layers)
    return optax.apply_updates(layers, updates), moments


@functools.partial(jax.jit, static_argnums=0)
def _start(optimizer: str, layers: Layers) -> Any:
    return optim.coupled(optimizer, 0.0).init(layers)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _epoch(
    recipe: Recipe, state: Any, train: Examples, rates: Any, decays: Any, batches: Any
) -> Any:
    def step(state: Any, rows: jax.Array) -> tuple[Any, None]:
        real = rows >= 0  # The last batch is padded.
        batch = Examples(train.x[rows], train.y[:, rows])
        return _step(recipe, state, batch, real / real.sum(), rates, decays), None

    return lax.scan(step, state, batches)[0]


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _full_batch(
    recipe: Recipe, state: Any, train: Examples, rates: Any, decays: Any, steps: Any
) -> Any:
    share = 1 / len(train.x)
    return lax.fori_loop(
        0, steps, lambda _, s: _step(recipe, s, train, share, rates, decays), state
    )


@jax.jit
def _count(layers: Layers, scored: Sequence[tuple[Examples, jax.Array]]) -> jax.Array:
    counts = []
    for (x, y), groups in scored:
        z = _logits(layers, x)
        guess = z[0] > 0 if len(z) == 1 else z.argmax(axis=0)
        right = (guess.reshape(len(y), -1, len(x)) == y[:, None]).astype(z.dtype)
        finite = jnp.isfinite(z.sum(axis=0)).all(axis=-1).reshape(len(y), -1, 1)
        counts.append(jnp.where(finite, right @ groups.astype(z.dtype), jnp.nan))
    return jnp.concatenate(counts, axis=-1)
