"""A learner's outputs against a study's responses: likelihoods, and predictions for each trial."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from featjax.datasets import Trials
from featjax.inference.population import LogLikelihood, Population
from featjax.inference.responses import LAPSES, Outputs, ResponseModel
from featjax.sweeps import engine
from featjax.sweeps.programs import Program

# Trials are scored in blocks of one length, each of one sequence, so that one program serves all.
_BLOCKS, _MOST_PADDING = (128, 64, 32, 16), 1.25
StoredOutputs = Float[np.ndarray, "trial width seed setting"]


class Predictions(NamedTuple):
    """Each trial's negative log-likelihood, and the mean features of its response.

    Attributes:
      informed: given the subject's earlier responses.
      simulated: in the population, given none of them.
    """

    loss: Float[np.ndarray, " trial"]
    informed: Float[np.ndarray, "trial feature"]
    simulated: Float[np.ndarray, "trial feature"]


class Scorer:
    """A cell is one setting of a learner, one level of sharpness and one lapse rate."""

    def __init__(self, trials: Trials, responses: ResponseModel) -> None:
        self._trials, self._responses = trials, responses
        counts = {size: -(-trials.lengths // size) for size in _BLOCKS}
        tight = (x for x in _BLOCKS if x * counts[x].sum() <= _MOST_PADDING * len(trials))
        size = next(tight, _BLOCKS[-1])
        first = np.concatenate([np.arange(*x, size) for x in itertools.pairwise(trials.starts)])
        self._sequence = np.repeat(np.arange(len(trials.lengths)), counts[size])
        rows, last = first[:, None] + np.arange(size), trials.starts[self._sequence + 1, None] - 1
        self._rows, self._real = np.minimum(rows, last), rows <= last
        self._scored = (self._real & ~np.isnan(trials.response)[self._rows]).astype(np.float32)

    def cells(self, outputs: StoredOutputs) -> int:
        return outputs.shape[-1] * math.prod(map(len, self._responses.axes.values()))

    def _over_blocks(
        self, program: Program, outputs: StoredOutputs, rest: Callable[[slice], tuple[PyTree, ...]]
    ) -> Iterator[tuple[slice, PyTree]]:
        block_bytes = 8 * self._rows.shape[1] * self.cells(outputs) * max(self._responses.width, 2)
        size = engine.even_chunk(len(self._rows), engine.largest_chunk(block_bytes))
        fitted = outputs[:, :, : max(outputs.shape[2] - 1, 1)]

        def work(span: engine.Span) -> PyTree:
            blocks = slice(*span)
            own = np.moveaxis(fitted[self._rows[blocks]], 1, -1).astype(np.float32, order="C")
            return program((own, self._scored[blocks], *rest(blocks)), None, size)

        found = engine.in_order(work, len(self._rows), size, engine.device_workers(size))
        return ((slice(*span), x) for span, x in found)

    def _by_block(
        self, outputs: StoredOutputs, studies: np.ndarray
    ) -> Iterator[tuple[slice, Float[np.ndarray, "block study cell"]]]:
        def responses(blocks: slice) -> tuple[np.ndarray]:
            return (np.nan_to_num(studies[:, self._rows[blocks]]).swapaxes(0, 1).astype("f4"),)

        return self._over_blocks(_programs(self._responses)[0], outputs, responses)

    def log_likelihoods(
        self, outputs: StoredOutputs, studies: Float[np.ndarray, "study trial"]
    ) -> Float[np.ndarray, "study sequence cell"]:
        total = np.zeros((len(studies), len(self._trials.lengths), self.cells(outputs)), "f4")
        for blocks, found in self._by_block(outputs, studies):
            for sequence, own in zip(self._sequence[blocks], found, strict=True):
                total[:, sequence] += own
        return total

    def predictions(
        self, outputs: StoredOutputs, population: Population, log_likelihood: LogLikelihood
    ) -> Predictions:
        response, sequence, sample = self._trials.response, self._sequence, population.sample
        before = np.log(population.priors(log_likelihood))[sequence]
        for blocks, found in self._by_block(outputs, response[None]):
            for block, own in enumerate(found[:, 0], blocks.start + 1):
                if block < len(before) and sequence[block] == sequence[block - 1]:
                    before[block] = before[block - 1] + own

        def rest(blocks: slice) -> tuple[np.ndarray, ...]:
            own = np.nan_to_num(response[self._rows[blocks]]).astype("f4")
            folds = sample.fold[sample.subject[sequence[blocks]]]
            return own, population.shares[folds], before[blocks]

        pieces = self._over_blocks(_programs(self._responses)[1], outputs, rest)
        loss, *means = (
            np.concatenate(x)[self._real] for x in zip(*(x for _, x in pieces), strict=True)
        )
        return Predictions(np.where(np.isnan(response), np.nan, loss), *means)

    def simulate(
        self, outputs: StoredOutputs, population: Population, rng: np.random.Generator
    ) -> Float[np.ndarray, " trial"]:
        """A study in which each sequence is one network's, of a seed that no fit has seen."""
        trials, levels = self._trials, self._responses.levels
        cells = np.repeat(population.draw(rng), trials.lengths)
        setting, level, lapse = np.unravel_index(
            cells, (outputs.shape[-1], len(levels), len(LAPSES))
        )
        own = outputs[np.arange(len(trials)), :, -1, setting].astype(float)
        return self._responses.draw(rng, own, levels[level], rng.random(len(own)) < LAPSES[lapse])


@functools.lru_cache(maxsize=16)
def _programs(responses: ResponseModel) -> tuple[Program, Program]:
    def likelihoods(block: tuple[Outputs, Array, Array], _: None) -> Array:
        outputs, scored, studies = block
        return responses.log_likelihoods(outputs, studies, scored)

    def predictions(block: tuple[Outputs, Array, Array, Array, Array], _: None) -> PyTree:
        outputs, scored, response, shares, before = block
        each = responses.log_density(outputs, response).reshape(-1, len(scored)) * scored
        # A product with a strict triangle, so that not even the rounding of a trial's weights
        # depends on its own response.
        earlier = each @ jnp.triu(jnp.ones(2 * scored.shape, each.dtype), 1)
        weights = jax.nn.softmax((before - before.max())[:, None] + earlier, 0)
        followed, guessed = responses.means(outputs)

        def mean(weights: Array) -> Array:
            own = weights.reshape(*followed.shape[1:3], len(LAPSES), -1)
            lapsed = jnp.sum(own * jnp.asarray(LAPSES, own.dtype)[:, None], axis=2)
            found = jnp.sum(followed * (own.sum(axis=2) - lapsed), axis=(1, 2))
            return (found + guessed[:, None] * lapsed.sum(axis=(0, 1))).T

        return -jnp.log(jnp.sum(weights * jnp.exp(each), 0)), mean(weights), mean(shares[:, None])

    return Program(likelihoods, False, elementwise=True), Program(
        predictions, False, elementwise=True
    )
