"""Trains a bank of decoders on the same activations as one computation.

A layer's weights are (output, decoder, input). The first layers of the whole bank then share one
matrix product with each batch, and a softmax runs over whole rows, which vectorises.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Float, Int, PyTree
from numpy.typing import ArrayLike

from featjax.analysis import optim, patterns
from featjax.base import checks, machine
from featjax.sweeps import loops, worker

_NEGATIVE_SLOPE = 0.2

BankLayers = list[tuple[jax.Array, jax.Array]]
_DEAD_BLOCK = 128


class BankRecipe(NamedTuple):
    """What the decoders of a bank have in common.

    Attributes:
      classes: two share one logit, as in logistic regression.
      hidden: leaky rectifiers in a hidden layer; 0 for a linear decoder.
      batch_size: None for the full batch.
      glorot: Glorot-uniform weights and zero biases; otherwise PyTorch's ±1/√inputs for both.
      wide_bias: whether a linear decoder's bias is the weight of a constant input as long as a
        standardised row, √inputs. Otherwise, with more units than rows, the weights fit the rows
        before the bias has moved, and unequal classes are then told apart at the wrong threshold.
    """

    classes: int
    optimizer: str = "adam"
    hidden: int = 0
    batch_size: int | None = 64
    glorot: bool = False
    wide_bias: bool = False


class DecoderGrid(NamedTuple):
    """A decoder for every learning rate and weight decay, and how they all are trained."""

    recipe: BankRecipe
    rates: np.ndarray
    decays: np.ndarray
    epochs: int
    scale: bool | str
    seed: int

    @property
    def settings(self) -> np.ndarray:
        """Each decoder's rate, and each one's decay."""
        return np.array(list(itertools.product(self.rates, self.decays))).T


class LabelledRows(NamedTuple):
    """Activations (stimulus, unit), and class numbers (label set, stimulus)."""

    x: Float[np.ndarray | jax.Array, "stimulus unit"]
    y: Int[np.ndarray | jax.Array, "label_set stimulus"]


def initial_layers(
    recipe: BankRecipe, units: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The weights (output, input) and biases from which every decoder starts."""
    rng = np.random.default_rng([seed, 0])
    layers = []
    sizes = filter(None, (units, recipe.hidden, 1 if recipe.classes == 2 else recipe.classes))
    for inputs, outputs in itertools.pairwise(sizes):
        bound = math.sqrt(6 / (inputs + outputs) if recipe.glorot else 1 / inputs)
        weights = rng.uniform(-bound, bound, (outputs, inputs))
        unbiased = recipe.glorot or recipe.wide_bias
        layers.append((weights, rng.uniform(-bound, bound, outputs) * (not unbiased)))
    return layers


def epoch_order(stimuli: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 1, epoch]).permutation(stimuli)


def fit(
    recipe: BankRecipe,
    start: Sequence[tuple[np.ndarray, np.ndarray]],
    train: LabelledRows,
    scored: Sequence[tuple[LabelledRows, np.ndarray]],
    rates: ArrayLike,
    decays: ArrayLike,
    epochs: Sequence[int] | np.ndarray,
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
    scored = jax.device_put(scored)
    banks = _trained(recipe, start, train, rates, decays, epochs, seed, None)
    return _stacked(_count(recipe, layers, scored) for layers in banks)


def validate(
    recipe: BankRecipe,
    start: Sequence[tuple[np.ndarray, np.ndarray]],
    examples: LabelledRows,
    rates: ArrayLike,
    decays: ArrayLike,
    epochs: Sequence[int] | np.ndarray,
    seed: int,
    train: Float[np.ndarray, " stimulus"],
    test: Float[np.ndarray, " stimulus"],
    credit: Float[np.ndarray, "stimulus answer"],
) -> Float[np.ndarray, "2 setting epoch"]:
    """The total `credit` of each decoder's answers, and its summed cross-entropy.

    `train` and `test` weight the examples, so that folds of any size share one compiled program.
    """
    scored = jax.device_put((examples, np.float32(test), np.float32(credit)))
    banks = _trained(recipe, start, scored[0], rates, decays, epochs, seed, train)
    return np.moveaxis(_stacked(_validated(recipe, layers, *scored) for layers in banks), 0, -1)


def _stacked(results: Iterator[jax.Array]) -> np.ndarray:
    stacked = []
    for result in results:
        stacked.append(result)
        jax.block_until_ready(stacked[-2:-1])  # The host stays one step ahead, and can be stopped.
        worker.check()
    return np.stack(stacked)


def answers(
    recipe: BankRecipe,
    start: Sequence[tuple[np.ndarray, np.ndarray]],
    examples: LabelledRows,
    rate: float,
    decay: float,
    epochs: int,
    seed: int,
    train: Float[np.ndarray, " stimulus"],
) -> np.ndarray:
    """One decoder's class for every example, once it has learned them with the weights `train`; NaN
    if it diverged."""
    (layers,) = _trained(recipe, start, examples, [rate], [decay], [epochs], seed, train)
    return np.asarray(_answers(recipe, layers, examples.x))


def _trained(
    recipe: BankRecipe,
    start: Sequence[tuple[np.ndarray, np.ndarray]],
    train: LabelledRows,
    rates: ArrayLike,
    decays: ArrayLike,
    epochs: Sequence[int] | np.ndarray,
    seed: int,
    weights: np.ndarray | None,
) -> Iterator[BankLayers]:
    """The bank after each count of epochs. Its arrays last only until the next."""
    sets = len(train.y)
    in_folds = weights is not None
    weights = np.ones(len(train.x)) if weights is None else weights
    rows = np.flatnonzero(weights)
    stimuli = len(rows)
    share = (weights / len(rows)).astype(np.float32)
    on_device = jnp.asarray(weights, np.float32)
    rates, decays = (np.tile(np.asarray(x, np.float32), sets)[:, None] for x in (rates, decays))
    layers = [
        tuple(
            jnp.asarray(np.repeat(p[:, None].astype(np.float32), len(rates), 1))
            for p in (w, b[:, None])
        )
        for w, b in start
    ]
    state: PyTree = layers, _start(recipe.optimizer, layers)
    train = jax.device_put(train)
    block = loops.block_length(np.diff(epochs, prepend=0))
    for first, stop in itertools.pairwise([0, *epochs]):
        if recipe.batch_size is None or recipe.batch_size >= stimuli:
            stops = np.array([first, stop], np.int32)
            state = _full_batch(recipe, state, train, share, rates, decays, stops, block)
        else:
            for epoch in range(first, stop):
                order = rows[epoch_order(stimuli, seed, epoch)]
                order = np.pad(order, (0, -stimuli % recipe.batch_size), constant_values=-1)
                # Dealt in turn, a fold's batches are of one size. The paper's last one is short.
                batches = order.reshape(-1, recipe.batch_size, order="F" if in_folds else "C")
                state = _epoch(recipe, state, train, on_device, rates, decays, batches)
                if epoch % 8 == 7 and epoch + 1 < stop:  # So that a long stretch can be stopped.
                    jax.block_until_ready(state)
                    worker.check()
        yield state[0]


def _logits(recipe: BankRecipe, layers: BankLayers, x: np.ndarray | jax.Array) -> jax.Array:
    """Every decoder's logits, as (class, decoder, stimulus)."""
    (weights, bias), *rest = layers
    bias = bias * math.sqrt(x.shape[1]) if recipe.wide_bias else bias
    z = jnp.einsum("ogi,ni->ogn", weights, x, precision="highest") + bias
    for weights, bias in rest:
        hidden = jax.nn.leaky_relu(z, _NEGATIVE_SLOPE)
        z = jnp.einsum("ogi,ign->ogn", weights, hidden, precision="highest") + bias
    return z


def _step(
    recipe: BankRecipe,
    state: PyTree,
    batch: LabelledRows,
    share: Float[jax.Array, " stimulus"],
    rates: Float[jax.Array, "decoder 1"],
    decays: Float[jax.Array, "decoder 1"],
) -> PyTree:
    """One update on the cross-entropy, of which each stimulus has its `share`."""
    layers, moments = state
    z, pull_back = jax.vjp(lambda layers: _logits(recipe, layers, batch.x), layers)
    y = jnp.repeat(batch.y, len(rates) // len(batch.y), axis=0)
    if len(z) == 1:
        error = jax.nn.sigmoid(z) - y
    else:
        error = jax.nn.softmax(z, axis=0) - jax.nn.one_hot(y, len(z), dtype=z.dtype, axis=0)
    (gradients,) = pull_back((error * share).astype(z.dtype))
    optimizer = optim.with_coupled_decay(recipe.optimizer, rates, decays)
    updates, moments = optimizer.update(gradients, moments, layers)
    return optax.apply_updates(layers, updates), moments


@functools.partial(jax.jit, static_argnums=0)
def _start(optimizer: str, layers: BankLayers) -> PyTree:
    return optim.with_coupled_decay(optimizer, 0.0).init(layers)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _epoch(
    recipe: BankRecipe,
    state: PyTree,
    train: LabelledRows,
    weights: Float[jax.Array, " stimulus"],
    rates: Float[jax.Array, "decoder 1"],
    decays: Float[jax.Array, "decoder 1"],
    batches: Int[jax.Array, "step row"],
) -> PyTree:
    def step(state: PyTree, rows: jax.Array) -> tuple[PyTree, None]:
        real = rows >= 0  # The others are padding.
        batch = LabelledRows(train.x[rows], train.y[:, rows])
        share = weights[rows] * real / real.sum()
        return _step(recipe, state, batch, share, rates, decays), None

    return lax.scan(step, state, batches)[0]


@functools.partial(jax.jit, static_argnums=(0, 7), donate_argnums=1)
def _full_batch(
    recipe: BankRecipe,
    state: PyTree,
    train: LabelledRows,
    share: Float[jax.Array, " stimulus"],
    rates: Float[jax.Array, "decoder 1"],
    decays: Float[jax.Array, "decoder 1"],
    stops: Int[jax.Array, " 2"],
    block: int | None,
) -> PyTree:
    def step(_: jax.Array, state: PyTree, active: jax.Array | bool) -> PyTree:
        return loops.select(active, _step(recipe, state, train, share, rates, decays), state)

    return loops.through_stops(step, state, stops, 1, block)[0]


def _guess(z: jax.Array) -> jax.Array:
    return z[0] > 0 if len(z) == 1 else z.argmax(axis=0)


@functools.partial(jax.jit, static_argnums=0)
def _answers(recipe: BankRecipe, layers: BankLayers, x: jax.Array) -> jax.Array:
    z = _logits(recipe, layers, x)
    return jnp.where(jnp.isfinite(z).all(), _guess(z)[0].astype(z.dtype), jnp.nan)


@functools.partial(jax.jit, static_argnums=0)
def _count(
    recipe: BankRecipe,
    layers: BankLayers,
    scored: Sequence[tuple[LabelledRows, jax.Array]],
) -> jax.Array:
    counts = []
    for (x, y), groups in scored:
        z = _logits(recipe, layers, x)
        right = (_guess(z).reshape(len(y), -1, len(x)) == y[:, None]).astype(z.dtype)
        finite = jnp.isfinite(z.sum(axis=0)).all(axis=-1).reshape(len(y), -1, 1)
        counts.append(jnp.where(finite, right @ groups.astype(z.dtype), jnp.nan))
    return jnp.concatenate(counts, axis=-1)


@functools.partial(jax.jit, static_argnums=0)
def _validated(
    recipe: BankRecipe,
    layers: BankLayers,
    examples: LabelledRows,
    weights: Float[jax.Array, " stimulus"],
    credit: Float[jax.Array, "stimulus answer"],
) -> jax.Array:
    z = _logits(recipe, layers, examples.x)
    rows = jnp.arange(len(examples.x))
    earned = credit[rows, _guess(z).astype(int)].sum(axis=-1)
    finite = jnp.isfinite(z.sum(axis=0)).all(axis=-1)
    z = jnp.concatenate([jnp.zeros_like(z), z]) if len(z) == 1 else z
    true = jax.nn.one_hot(examples.y, len(z), axis=0)
    loss = -(true * jax.nn.log_softmax(z, axis=0) * weights).sum(axis=(0, 2))
    return jnp.where(finite, jnp.stack([earned, loss]), jnp.nan)


class FixedDecoder(NamedTuple):
    """A logistic decoder of binary labels whose settings are given, as in Hermann & Lampinen's
    binary experiments. It learns from the full batch, from Glorot-uniform weights.

    Attributes:
      optimizer: "adam" or "sgd".
      hidden: leaky rectifiers in a hidden layer; 0 for a linear decoder.
    """

    optimizer: str
    rate: float
    steps: int
    hidden: int = 0

    def accuracy(
        self,
        train_x: np.ndarray,
        train_y: np.ndarray,
        test_x: np.ndarray,
        test_y: np.ndarray,
        seed: int = 0,
    ) -> np.ndarray:
        """The test accuracy after the last step, for each column of labels (stimulus, label
        set)."""
        train, test = (
            LabelledRows(x, np.asarray(y, np.int32).reshape(len(x), -1).T)
            for x, y in ((train_x, train_y), (test_x, test_y))
        )
        optimizer = checks.choice("optimizer", self.optimizer, optim.NAMES)
        recipe = BankRecipe(2, optimizer, self.hidden, batch_size=None, glorot=True)
        scored = [(test, np.ones((*test.y.shape, 1), bool))]
        start = initial_layers(recipe, train_x.shape[1], seed)
        counts = fit(recipe, start, train, scored, [self.rate], [0.0], [self.steps], seed)
        return counts.ravel() / len(test_x)


def units_to_keep(xs: Sequence[np.ndarray]) -> np.ndarray:
    """A unit that is always 0 changes no answer, and half of an untrained layer's can be.

    Whole blocks are dropped, so that similar layers share a compiled program.
    """
    dead = np.flatnonzero(~np.any([x.any(axis=0) for x in xs], axis=0))[1:]
    spare = len(dead) // _DEAD_BLOCK * _DEAD_BLOCK if len(dead) > xs[0].shape[1] / 5 else 0
    return np.delete(np.arange(xs[0].shape[1]), dead[:spare])


def scale_units(
    xs: Sequence[np.ndarray], units: np.ndarray, scale: bool | str, train: np.ndarray | None = None
) -> list[np.ndarray]:
    """Copies these units to float32, block by block. If asked, it centres and scales them by the
    first set, or by its `train` rows."""
    first = xs[0]
    if not scale and len(units) == first.shape[1]:
        return [np.asarray(x, np.float32) for x in xs]
    rows = 2**20 // first.shape[1]
    mean = np.zeros(first.shape[1])
    deviation = np.ones(1)
    if scale:
        count = len(first if train is None else train)
        parts = [x if train is None else train[x] for x in patterns.blocks(count, rows)]
        mean = np.sum([first[part].sum(axis=0, dtype=np.float64) for part in parts], 0) / count
        variance = np.sum([np.square(first[part] - mean).sum(axis=0) for part in parts], 0) / count
        if scale == "units":  # What rounding leaves of a constant is no spread.
            constant = variance <= (16 * np.finfo(np.float64).eps * mean) ** 2
            deviation = np.sqrt(np.where(constant, np.inf, variance))
        else:
            deviation = np.sqrt(variance.mean(keepdims=True) if variance.any() else np.ones(1))
    copies = [machine.aligned_array((len(x), len(units))) for x in xs]
    for x, copy in zip(xs, copies, strict=True):
        for part in patterns.blocks(len(x), rows):
            values = np.divide(x[part] - mean, deviation)
            copy[part] = values if len(units) == x.shape[1] else values[:, units]
    return copies
