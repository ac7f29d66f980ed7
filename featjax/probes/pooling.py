"""Streams stimuli through a model, and averages its maps and tokens into a row for each."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import PyTree
from tqdm import tqdm

from featjax.base import checks, machine
from featjax.base.checks import InputError

# From a count of tokens to which of them are patches of the image; None if that is unknown.
Patches = Callable[[int], np.ndarray | None]
Activations = dict[str, np.ndarray]


def is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count


def after_a_class_token(count: int) -> np.ndarray | None:
    """Takes the tokens for a square of patches after at most one other.

    It serves a model that cannot be looked into.
    """
    extra = int(not is_square(count))
    return np.arange(count) >= extra if is_square(count - extra) else None


def collect(
    rows_of: Callable[[slice], Activations], count: int, size: int, label: str | None
) -> Activations:
    """Float32 (stimulus, unit) by layer, from batches of this `size`. A `label` shows progress."""
    layers: Activations = {}
    with tqdm(desc=label, total=count, unit=" stimuli", disable=label is None) as bar:
        for start in range(0, count, size):
            named = rows_of(rows := slice(start, min(start + size, count)))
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
            bar.update(rows.stop - start)
    return layers


def as_numbers(layer: str, values: Any) -> np.ndarray:
    from_torch = hasattr(values, "detach")
    return checks.numbers(
        f"Layer {layer!r}", values.detach().cpu().float() if from_torch else values
    )


def flatten(outputs: Mapping[str, PyTree], count: int, pool: int, patches: Patches) -> Activations:
    named = {}
    for name, values in outputs.items():
        from_torch = hasattr(values, "detach")
        title = f"Layer {name!r}"
        x = as_numbers(name, values)
        if len(x) != count:
            raise InputError(f"{title} has {len(x)} rows for {count} stimuli.")
        if pool and x.ndim == 3:
            if (inside := patches(x.shape[1])) is None:
                raise InputError(
                    f"{title} has {x.shape[1]} tokens, and it is unclear which are patches of the "
                    "image. Choose other layers, or keep them whole with pool=0, or --pool=0."
                )
            x = pool_tokens(x, pool, inside)
        named[name] = checks.patterns(title, pool_maps(x, pool, from_torch) if pool else x)
    return named


def pool_tokens(x: np.ndarray, side: int, patches: np.ndarray) -> np.ndarray:
    """Keeps any class token, and averages the patches down to `side` x `side`.

    The class token is the first, or else the only one that is no patch.
    """
    others = np.flatnonzero(~patches)
    width = math.isqrt(patches.sum())
    kept = others[: int(len(others) == 1 or not patches[0])]
    grid = pool_maps(x[:, patches].reshape(len(x), width, width, -1), side, False)
    return np.hstack([x[:, kept].reshape(len(x), -1), grid.reshape(len(x), -1)])


def pool_maps(x: np.ndarray, side: int, channels_first: bool) -> np.ndarray:
    """Maps averaged down to `side` x `side`. Images are square, so the two equal axes are a map's
    height and width."""
    if x.ndim != 4:
        return x
    square_first = x.shape[1] == x.shape[2]
    square_last = x.shape[2] == x.shape[3]
    if square_last > square_first or (square_last == square_first and channels_first):
        x = np.moveaxis(x, 1, -1)
    for axis in (1, 2):
        parts = np.array_split(x, min(side, x.shape[axis]), axis)
        x = np.stack([part.mean(axis) for part in parts], axis)
    return x


def require_one_answer(rows: Callable[[Any], Activations], three: Any, size: int, who: str) -> None:
    """Shows the first of three stimuli beside each of the others, unless batches hold one."""
    picks = (slice(0, 2), slice(0, 3, 2)) if size > 1 else (slice(1), slice(1))
    first, again = (rows(three[pick]) for pick in picks)
    for name, x in first.items():
        other = again.get(name, x)
        if x.shape != other.shape or not np.allclose(x[0], other[0], 0, 1e-3 * np.abs(x).max()):
            raise InputError(
                f"At layer {name!r}, the {who} answers one stimulus in two ways. Turn off its "
                "dropout, masking or noise, and any statistics over the batch. If it gives tokens, "
                "say how to pool them with tokens=."
            )
