"""Streams images through a model, and keeps each layer's activations."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from featjax.base import checks, machine
from featjax.base.checks import InputError
from featjax.probes.viewers import Show


def activations(
    show: Show,
    images: Callable[[slice], np.ndarray],
    count: int,
    batch_size: int,
    pool: int | None,
    label: str | None,
) -> dict[str, np.ndarray]:
    """Float32 (image, unit) by layer. `images` gives some rows; a `label` shows the progress."""
    layers: dict[str, np.ndarray] = {}
    with tqdm(desc=label, total=count, unit=" images", disable=label is None) as bar:
        for start in range(0, count, batch_size):
            batch = images(rows := slice(start, start + batch_size))
            named = _flattened(show(batch), len(batch), pool)
            widths = {name: values.shape[1] for name, values in named.items()}
            if not layers:
                needed = 4 * count * (2 * sum(widths.values()) + max(widths.values()))
                fix = "Use fewer layers, a smaller pool, or fewer images."
                machine.require_memory(needed, "Decoding these activations", fix)
                layers = {name: np.empty((count, n), np.float32) for name, n in widths.items()}
            if widths != {name: values.shape[1] for name, values in layers.items()}:
                raise InputError("The function must return the same layers for every batch.")
            for name, values in named.items():
                layers[name][rows] = values
            bar.update(len(batch))
    return layers


def _flattened(outputs: Mapping[str, Any], images: int, pool: int | None) -> dict[str, np.ndarray]:
    named = {}
    for name, values in outputs.items():
        from_torch = hasattr(values, "detach")
        x = checks.numbers(
            f"Layer {name!r}", values.detach().cpu().float() if from_torch else values
        )
        if len(x) != images:
            raise InputError(f"Layer {name!r} has {len(x)} rows for {images} images.")
        named[name] = checks.patterns(f"Layer {name!r}", pooled(x, pool, from_torch) if pool else x)
    return named


def pooled(x: np.ndarray, side: int, channels_first: bool) -> np.ndarray:
    """Maps, or a transformer's patches, averaged down to `side` x `side`. A class token is kept.

    Images are square, so a map's two equal axes are its height and width.
    """
    if x.ndim == 3:
        patches = math.isqrt(x.shape[1])
        extra = x.shape[1] - patches**2
        grid = pooled(x[:, extra:].reshape(len(x), patches, patches, -1), side, False)
        return np.hstack([x[:, : min(extra, 1)].reshape(len(x), -1), grid.reshape(len(x), -1)])
    if x.ndim != 4:
        return x
    square_first, square_last = x.shape[1] == x.shape[2], x.shape[2] == x.shape[3]
    if square_last > square_first or (square_last == square_first and channels_first):
        x = np.moveaxis(x, 1, -1)
    for axis in (1, 2):
        parts = np.array_split(x, min(side, x.shape[axis]), axis)
        x = np.stack([part.mean(axis) for part in parts], axis)
    return x
