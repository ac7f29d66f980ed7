"""A neural network from a recording's summary to the probability of each family and each rule.

It is neural posterior estimation with a mixture density (Papamakarios & Murray 2016).
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int, PyTree
from scipy.special import log_softmax, logsumexp

from featjax.sweeps import worker
from featjax.sweeps.engine import Arrays

_WIDTH = 192
_DEPTH = 4
_COMPONENTS = 6
_DECAY = 0.3
# The probability that is spread over all cells. It keeps one subject from vetoing a rule that all
# the others favour.
_FLOOR = 1e-3
BATCH = 512
STEPS_A_CALL = 50


class Examples(NamedTuple):
    """Summaries, each one's family and its cell in the plane. A spoiled one's family is -1."""

    features: Float[np.ndarray, "example feature"]
    family: Int[np.ndarray, " example"]
    cell: Int[np.ndarray, "example 2"]


class Answers(NamedTuple):
    """Log probabilities of the families and the cells, and two signs that no learner is the source.

    Attributes:
      doubts: the log odds that a recording is spoiled, and its distance from the usual summary.
    """

    family: Float[np.ndarray, "... family"]
    cells: Float[np.ndarray, "... cell"]
    doubts: Float[np.ndarray, "... 2"]


def _smooth_rectifier(z: Array) -> Array:
    return (z + jnp.sqrt(z * z + 0.25)) / 2 - 0.25


class _Outputs(NamedTuple):
    """The network's results for a batch.

    Attributes:
      logits: of each family, and last of being spoiled.
      shares: the log of each component's share of the mixture.
      along: for γ and for η, the log of each component's distribution over the cells.
    """

    logits: Float[Array, "example kind"]
    shares: Float[Array, "example component"]
    along: list[Float[Array, "example component cell"]]


class _MixtureNetwork(nn.Module):
    """A residual MLP. `shape` is the plane's, in cells."""

    outputs: int
    shape: tuple[int, int]

    @nn.compact
    def __call__(self, x: Array) -> _Outputs:
        z = _smooth_rectifier(nn.Dense(_WIDTH)(x))
        for _ in range(1, _DEPTH):
            z += _smooth_rectifier(nn.Dense(_WIDTH)(z))
        mixture, logits = jnp.split(nn.Dense(self.outputs)(z), [5 * _COMPONENTS], axis=1)
        shares, *numbers = jnp.unstack(mixture.reshape(-1, 5, _COMPONENTS), axis=1)
        along = []
        for size, centre, log_sharpness in zip(
            self.shape, numbers[::2], numbers[1::2], strict=True
        ):
            sharpness = jnp.exp(jnp.clip(log_sharpness, -4, 4))[..., None]
            distance = jnp.linspace(-2, 2, size, dtype="f4") - centre[..., None]
            along.append(nn.log_softmax(-((distance * sharpness) ** 2)))
        return _Outputs(logits, nn.log_softmax(shares), along)


@functools.partial(jax.jit, static_argnums=2)
def _forward(weights: PyTree, x: Array, shape: tuple[int, int]) -> Any:
    """Runs the network. `weights` are flat, as they are stored."""
    params = {
        f"Dense_{i}": {"kernel": weights[f"kernel_{i}"], "bias": weights[f"bias_{i}"]}
        for i in range(_DEPTH + 1)
    }
    return _MixtureNetwork(len(weights[f"bias_{_DEPTH}"]), shape).apply({"params": params}, x)


def answers(weights: Arrays, features: np.ndarray, shape: tuple[int, int]) -> Answers:
    x = (features - weights["centre"]) @ weights["whitening"]
    with jax.default_matmul_precision("highest"):
        logits, shares, (gamma, eta) = jax.device_get(_forward(weights, x, shape))
    cells = np.exp(np.maximum(shares[..., None] + gamma, -30)).mT @ np.exp(np.maximum(eta, -30))
    cells = np.log(cells.reshape(len(x), -1) + _FLOOR / cells[0].size)
    spoiled = logits[:, -1] - logsumexp(logits[:, :-1], axis=1)
    family = log_softmax(logits[:, :-1], axis=1)
    return Answers(family, cells, np.c_[spoiled, np.sum(x**2, axis=1)])


def without_floor(answer: Answers) -> Answers:
    """One subject's answer, in which the cells that it excludes have next to no probability."""
    floor = _FLOOR / answer.cells.shape[-1]
    return answer._replace(cells=np.log(np.maximum(np.exp(answer.cells) - floor, 1e-4 * floor)))


def train(
    examples: Examples,
    families: int,
    shape: tuple[int, int],
    calls: int,
    done: Callable[[], object],
) -> Arrays:
    """The weights, after so many calls of `STEPS_A_CALL` steps. `done` follows each."""
    rng = np.random.default_rng(0)
    sample = examples.features[:32_768].astype(float)
    spread = np.where(sample.std(axis=0) > 1e-4, sample.std(axis=0), np.inf)
    centre = sample.mean(axis=0)
    scaled = (sample - centre) / spread
    variances, vectors = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    # Whitening brings out the small differences between curves that are all much alike.
    whitening = (vectors / spread[:, None] / np.sqrt(np.abs(variances) + 0.02))[:, variances > 1e-6]
    widths = whitening.shape[1], *[_WIDTH] * _DEPTH, 5 * _COMPONENTS + families + 1
    weights = {}
    for number, size in enumerate(itertools.pairwise(widths)):
        gain = 0.1 if number == _DEPTH else 0.7
        weights[f"kernel_{number}"] = rng.normal(0, gain / size[0] ** 0.5, size).astype("f4")
        weights[f"bias_{number}"] = rng.normal(0, 0.3, size[1]).astype("f4")
    schedule = optax.cosine_onecycle_schedule(calls * STEPS_A_CALL, 3e-3, 0.1)
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=_DECAY)
    )

    def loss(weights: PyTree, x: Array, family: Array, cell: Array) -> Array:
        logits, log_density, along = _forward(weights, x, shape)
        for i, logs in enumerate(along):
            log_density += jnp.sum(logs * jax.nn.one_hot(cell[:, i], shape[i])[:, None], axis=-1)
        which = optax.softmax_cross_entropy_with_integer_labels(logits, family % (families + 1))
        return jnp.mean(which - (family == 0) * jax.nn.logsumexp(log_density, axis=-1))

    def step(state: PyTree, batch: PyTree) -> tuple[PyTree, None]:
        changes, moments = optimizer.update(jax.grad(loss)(state[0], *batch), state[1], state[0])
        return (optax.apply_updates(state[0], changes), moments), None

    fixed = {"centre": centre.astype("f4"), "whitening": whitening.astype("f4")}
    x = (examples.features - fixed["centre"]) @ fixed["whitening"]
    advance = jax.jit(lambda state, batches: jax.lax.scan(step, state, batches)[0])
    state = weights, jax.jit(optimizer.init)(weights)
    for _ in range(calls):
        worker.check()
        rows = rng.integers(len(x), size=(STEPS_A_CALL, BATCH))
        state = jax.block_until_ready(
            advance(state, (x[rows], examples.family[rows], examples.cell[rows]))
        )
        done()
    return {name: np.asarray(values) for name, values in state[0].items()} | fixed
