"""Layers that behave as PyTorch's do: its padding, initialisers and running statistics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import DTypeLike

from featjax.base import checks, devices
from featjax.models import cpu


def uses_cpu_forms() -> bool:
    return devices.on_cpu()


def _initializer(
    draw: Callable[[np.random.Generator, Sequence[int]], np.ndarray],
) -> nn.initializers.Initializer:
    """Draws on the host: XLA takes over a second to compile its generator for each shape.

    Only a user's own `jit(model.init)` runs the callback, which keeps its weights the same.
    """

    def init(key: jax.Array, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> jax.Array:
        def values(seed: object) -> np.ndarray:
            return draw(np.random.default_rng(np.asarray(seed)), shape).astype(dtype)

        seed = jax.random.key_data(key)
        if not isinstance(seed, jax.core.Tracer):
            return jnp.asarray(values(seed))
        result = jax.ShapeDtypeStruct(shape, dtype)
        return jax.pure_callback(values, result, seed, vmap_method="sequential")

    return init


def _uniform(fan_in: int) -> nn.initializers.Initializer:
    """PyTorch's default for the weights and biases of linear and convolutional layers."""
    return _initializer(lambda rng, shape: rng.uniform(-1, 1, shape) / math.sqrt(fan_in))


def _he_normal(fan_out: int) -> nn.initializers.Initializer:
    return _initializer(lambda rng, shape: rng.normal(0, math.sqrt(2 / fan_out), shape))


def dense(x: jax.Array, features: int, name: str) -> jax.Array:
    init = _uniform(x.shape[-1])
    return nn.Dense(features, kernel_init=init, bias_init=init, name=name)(x)


def _check_window(x: jax.Array, side: int, padding: int) -> None:
    if min(x.shape[1:3]) + 2 * padding < side:
        raise checks.InputError(
            "The images are too small for this network. Use larger ones, or a stem with a "
            "smaller stride."
        )


def checked_images(x: jax.Array) -> jax.Array:
    if x.ndim != 4 or x.shape[1] <= 4 < x.shape[3]:
        raise checks.InputError(f"Images must be (image, height, width, channel), not {x.shape}.")
    return x / 255 if x.dtype == jnp.uint8 else jnp.asarray(x)


def checked_stem(stem: Sequence[int]) -> tuple[int, ...]:
    values = checks.integers("stem", stem, minimum=0)
    if len(values) != 3 or 0 in values[:2]:
        raise checks.InputError(f"stem must be (kernel, stride, padding), not {stem!r}.")
    return values


class Conv(nn.Module):
    """A square convolution with explicit zero padding.

    Attributes:
      before_norm: as in ResNet, no bias and He-normal weights on the fan-out.
    """

    features: int
    side: int
    stride: int = 1
    padding: int = 0
    before_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        _check_window(x, self.side, self.padding)
        shape = self.side, self.side, x.shape[-1], self.features
        init = _uniform(math.prod(shape[:3]))
        if self.before_norm:
            init = _he_normal(self.side**2 * self.features)
        kernel = self.param("kernel", init, shape, jnp.float32)
        x, kernel = nn.dtypes.promote_dtype(x, kernel)
        # Outside any program, the CPU's form would compile its loop for each network that is drawn.
        is_drawing = self.is_initializing() and not isinstance(kernel, jax.core.Tracer)
        if uses_cpu_forms() and not is_drawing:
            y = cpu.convolve(x, kernel, self.stride, self.padding)
        else:
            strides = (self.stride,) * 2
            pads = [(self.padding,) * 2] * 2
            layout = "NHWC", "HWIO", "NHWC"
            y = lax.conv_general_dilated(x, kernel, strides, pads, dimension_numbers=layout)
        return y if self.before_norm else y + self.param("bias", init, shape[3:], jnp.float32)


def max_pool(x: jax.Array, padding: int = 0) -> jax.Array:
    """3 x 3 windows at stride 2. Flax's "SAME" would pad only the far sides."""
    _check_window(x, 3, padding)
    if uses_cpu_forms():
        return cpu.max_pool(x, padding)
    return nn.max_pool(x, (3, 3), (2, 2), [(padding, padding)] * 2)


def adaptive_mean(x: jax.Array, side: int) -> jax.Array:
    """Averages NHWC maps down, or spreads them up, to `side` x `side`."""

    def weights(length: int) -> np.ndarray:
        output, place = np.ogrid[:side, :length]
        inside = (place >= output * length // side) & (place * side < (output + 1) * length)
        return (inside / inside.sum(axis=1, keepdims=True)).astype(np.float32)

    if x.shape[1:3] == (side, side):
        return x
    return jnp.einsum("ih,nhwc,jw->nijc", weights(x.shape[1]), x, weights(x.shape[2]))


class BatchNorm(nn.Module):
    """Unlike Flax's, it keeps the unbiased variance, and subtracts the mean before squaring."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        channels = x.shape[-1:]
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels, jnp.float32)
        running_var = self.variable("batch_stats", "var", jnp.ones, channels, jnp.float32)
        mean = running_mean.value
        variance = running_var.value
        if train and not self.is_initializing():
            rows = x.reshape(-1, *channels)
            mean = rows.mean(axis=0)
            variance = jnp.square(rows - lax.stop_gradient(mean)).mean(axis=0)
            unbiased = variance * len(rows) / max(len(rows) - 1, 1)
            running_mean.value = 0.9 * running_mean.value + 0.1 * mean
            running_var.value = 0.9 * running_var.value + 0.1 * unbiased
        scale = self.param("scale", nn.initializers.ones, channels, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, channels, jnp.float32)
        return (x - mean) * (scale * lax.rsqrt(variance + 1e-5)) + bias


def dropout(x: jax.Array, rate: float, train: bool, name: str) -> jax.Array:
    """Flax's dropout, for a rate that may be traced. The masks follow from the `name`."""
    if not isinstance(rate, jax.core.Tracer):
        return nn.Dropout(rate, deterministic=not train, name=name)(x)
    return _TracedDropout(name=name)(x, 1 - rate) if train else x


class _TracedDropout(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, share_kept: jax.Array) -> jax.Array:
        is_kept = jax.random.bernoulli(self.make_rng("dropout"), share_kept, x.shape)
        return jnp.where(is_kept, x / jnp.where(share_kept > 0, share_kept, 1), 0)


@dataclass(frozen=True)
class StaticNumber:
    """A number in a pytree's static part, which JAX compares. A traced one equals only itself."""

    value: float = field(compare=False)
    _identity: object = field(init=False, repr=False)

    def __post_init__(self) -> None:
        is_array = isinstance(self.value, jax.Array)
        vars(self).update(_identity=(id(self.value),) if is_array else self.value)
