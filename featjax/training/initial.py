"""A model's variables before training: their shapes, and each seed's draw of them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from featjax.base.checks import InputError
from featjax.models import modes
from featjax.models.traced import numbers_apart
from featjax.sweeps import programs
from featjax.sweeps.programs import Program
from featjax.training import core, suitability, tracing


def key_words(seeds: Sequence[int] | np.ndarray) -> Any:
    """The two words of `jax.random.key(seed)`, for each seed of up to 64 bits."""
    return np.array(seeds, ">u8").view(">u4").reshape(-1, 2).astype(np.uint32)


def seeds_of(words: Any) -> np.ndarray:
    """The inverse of `key_words`. A seed has 63 bits, so a key that was split may lose one."""
    return (np.asarray(words).astype(">u4").view(">u8").ravel() % 2**63).astype(np.int64)


@dataclass(frozen=True)
class _Draw:
    model: nn.Module
    real: np.dtype

    def __call__(self, words: Array, x: Array) -> PyTree:
        key = core.typed_key(words)
        return suitability.drawn_variables(self.model, key, x, self.real)


class Initial:
    """Traces a model once, for inputs of one shape and type. It refuses a model that fails on them.

    Attributes:
      shapes: of its variables.
      output_shape: of one item's outputs.
    """

    def __init__(
        self, model: nn.Module, item: tuple[int, ...], input_type: np.dtype, real: np.dtype
    ) -> None:
        self.model = model
        self._draw = _Draw(numbers_apart(model)[0], real)  # Those change no draw.
        self._x64 = real == np.float64
        x = jax.ShapeDtypeStruct((1, *item), input_type)

        def draw_and_run(words: Array, x: Array) -> tuple[PyTree, Array]:
            variables = self._draw(words, x)
            return variables, modes.apply(model, variables, x).outputs

        try:
            with jax.enable_x64(self._x64):
                trace = jax.make_jaxpr(draw_and_run, return_shape=True)
                traced, (self.shapes, outputs) = trace(key_words([0])[0], x)
        except suitability.MODEL_ERRORS as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"The model fails on inputs of shape {item}: {reason}") from error
        self.output_shape: tuple[int, ...] = outputs.shape[1:]
        self._traced = traced

    def __call__(self, seeds: np.ndarray, x: Array, size: int) -> PyTree:
        """The variables of a chunk of up to `size` networks. `x` is any batch of inputs."""
        if self._program:
            return self._program(key_words(seeds), x[:1], size)
        with jax.enable_x64(self._x64):
            drawn = [self._draw(words, x) for words in key_words(seeds)]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *drawn)

    @functools.cached_property
    def _program(self) -> Program | None:
        # The image models draw their weights in NumPy, which a compiled program would have to call.
        if any(programs.operations(self._traced.jaxpr, "pure_callback")):
            return None
        code = tracing.static(self._draw, lambda: tracing.digest_of(self._traced, self.shapes))
        return _shared_program(code, self._x64)


initial = tracing.cached_if_fixed(Initial)


@functools.lru_cache(maxsize=64)
def _shared_program(draw: tracing.Static[_Draw], x64: bool) -> Program:
    return Program(draw.code, x64, run_once=True)
