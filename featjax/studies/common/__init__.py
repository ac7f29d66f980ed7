"""What several experiments share. Like them, it uses only featjax's public names."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from featjax import InputError, Job, require

# A chunk's values along each axis, or its results, by name.
Chunk = dict[str, np.ndarray]
# Each job's result, by its name.
Results = Mapping[str, xr.Dataset]
# What a plan's `compute` is given.
Sweep = Callable[..., Any]


def pooling(job: Job, *repeats: object) -> Job:
    """Marks a job whose every cell depends on these seeds or splits, and so changes with them."""
    return dataclasses.replace(job, digest=job.digest + repr(repeats))


def apart_from(pilots: Sequence[int], name: str, seeds: Any, most: int = 100_000) -> list[int]:
    """The seeds or splits to test on, which must not be the `pilots` that chose the rates.

    A count passes over the pilots, so that the rates stay the same as it grows.
    """
    if not np.iterable(seeds):
        count = require.integer(name, seeds, maximum=most)
        return [x for x in range(count + len(pilots)) if x not in pilots][:count]
    if both := sorted(set(listed := require.seeds(name, seeds)) & set(pilots)):
        raise InputError(
            f"{name} holds {both[0]}, on which the rates are chosen. Leave it out, or change the "
            "pilot_seed beside it."
        )
    return list(listed)


def prefixed(data: xr.Dataset, prefix: str, *dims: str) -> xr.Dataset:
    """Renames the variables and these dimensions, so that they can share a file with others."""
    return data.rename({name: f"{prefix}_{name}" for name in [*data.data_vars, *dims]})


def on_cpu() -> bool:
    """Whether JAX's work runs there, by default or by `jax.default_device`."""
    chosen = jax.default_device.value
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) == "cpu"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def spread(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced indices: the part of a large task that a figure can show."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def early_steps(count: int, last: int) -> np.ndarray:
    """Up to `count` steps from 0 to `last`, closer together early on, when learning is fastest."""
    return np.unique(np.round(np.linspace(0, 1, count) ** 2 * last).astype(int))
