"""Convolution and max pooling in forms that XLA runs fast on a CPU. Accelerators do not use them.

XLA's own convolution gradients and pooling gradient take several times longer than the same
arithmetic as matrix products and selections.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

# Values that a chunk of images may expand to, so that it stays in the cache.
_CHUNK_VALUES = 2**17


def convolve(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """NHWC images with a square HWIO kernel."""
    side, _, channels, outputs = kernel.shape
    height, width = ((n + 2 * padding - side) // stride + 1 for n in x.shape[1:3])
    if side == 1 and padding == 0:
        # As a plain matrix, or XLA transposes the maps for the kernel's gradient.
        pixels = x[:, ::stride, ::stride].reshape(-1, channels)
        return (pixels @ kernel[0, 0]).reshape(len(x), height, width, outputs)
    taps = -(-side // stride)
    if stride > 1:
        # Blocks of stride x stride pixels become channels, which leaves a stride of 1.
        ends = [(0, taps * stride - side)] * 2
        kernel = jnp.pad(kernel, [*ends, (0, 0), (0, 0)])
        kernel = kernel.reshape(taps, stride, taps, stride, channels, outputs).swapaxes(1, 2)
        kernel = kernel.reshape(taps, taps, -1, outputs)
        x = _pad(x, padding, (height + taps - 1) * stride, (width + taps - 1) * stride)
        x = x.reshape(len(x), -1, stride, width + taps - 1, stride * channels).swapaxes(2, 3)
        x = x.reshape(*x.shape[:3], -1)
        padding = 0
    # Rows: the taps across and the channels. Columns: the taps down and the outputs.
    matrix = kernel.transpose(1, 2, 0, 3).reshape(-1, taps * outputs)
    room = max(_CHUNK_VALUES, matrix.size) // (x.shape[1] * width * sum(matrix.shape))
    chunk = max(n for n in range(1, max(room, 1) + 1) if len(x) % n == 0)
    of_chunk = jax.checkpoint(functools.partial(_by_rows, taps, padding), prevent_cse=False)
    chunks = lax.map(lambda images: of_chunk(images, matrix), x.reshape(-1, chunk, *x.shape[1:]))
    return chunks.reshape(len(x), height, width, outputs)


def intercept_convolutions(
    call: Callable[..., PyTree],
    args: tuple[jax.Array, ...],
    kwargs: dict[str, object],
    context: nn.module.InterceptorContext,
) -> PyTree:
    """A Flax interceptor that gives a user's `nn.Conv` this form, which in a loop is 6x faster."""
    if type(module := context.module) is nn.Conv and module.conv_general_dilated is None:
        object.__setattr__(module, "conv_general_dilated", _general)  # It is a bound copy.
    return call(*args, **kwargs)


def _general(
    x: jax.Array,
    kernel: jax.Array,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]] | str,
    **options: Any,
) -> jax.Array:
    dilations = *(options["lhs_dilation"] or ()), *(options["rhs_dilation"] or ())
    square = x.ndim == 4 and kernel.shape[0] == kernel.shape[1] and strides[0] == strides[1]
    if not square or {*dilations, options["feature_group_count"]} != {1}:
        return lax.conv_general_dilated(x, kernel, strides, padding, **options)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    ends = [(0, 0, 0), *((low, high, 0) for low, high in padding), (0, 0, 0)]
    return convolve(lax.pad(x, jnp.zeros((), x.dtype), ends), kernel, strides[0], 0)


def _pad(x: jax.Array, before: int, height: int, width: int, fill: float = 0) -> jax.Array:
    """Padded at the top and left, then padded or cut to this size."""
    ends = [(before, n - before - now, 0) for n, now in ((height, x.shape[1]), (width, x.shape[2]))]
    return lax.pad(x, jnp.asarray(fill, x.dtype), [(0, 0, 0), *ends, (0, 0, 0)])


def _shifted_views(x: jax.Array, axis: int, start: int, length: int) -> jax.Array:
    """x[start : start + length] along an axis, with zeros beyond its ends."""
    ends = [(0, 0, 0)] * x.ndim
    ends[axis] = (-start, start + length - x.shape[axis], 0)
    return lax.pad(x, jnp.zeros((), x.dtype), ends)


def _by_rows(taps: int, padding: int, x: jax.Array, matrix: jax.Array) -> jax.Array:
    """One product covers the taps across, and the taps down are added up afterwards.

    That copies each value `taps` times, where whole patches would copy it `taps`² times.
    """
    width = x.shape[2] + 2 * padding - taps + 1
    x = lax.optimization_barrier(_shifted_views(x, 2, -padding, width + taps - 1))  # Pad only once.
    p = jnp.concatenate([x[:, :, i : i + width] for i in range(taps)], axis=-1)
    rows = (p.reshape(-1, p.shape[-1]) @ matrix).reshape(*p.shape[:3], -1)
    height = x.shape[1] + 2 * padding - taps + 1
    return functools.reduce(
        jnp.add,
        (
            _shifted_views(part, 1, i - padding, height)
            for i, part in enumerate(jnp.split(rows, taps, -1))
        ),
    )


def max_pool(x: jax.Array, padding: int) -> jax.Array:
    """3 x 3 windows at stride 2. Of equal values the first gets the gradient, as in PyTorch."""
    height, width = ((n + 2 * padding - 3) // 2 + 1 for n in x.shape[1:3])
    x = _pad(x, padding, 2 * height + 2, 2 * width + 2, -jnp.inf)
    for axis in (2, 1):
        pairs = x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
        even, odd = jnp.unstack(pairs, axis=axis + 1)
        x = lax.slice_in_dim(jnp.where(odd > even, odd, even), 0, -1, axis=axis)
        after = lax.slice_in_dim(even, 1, None, axis=axis)
        x = jnp.where(after > x, after, x)
    return x
