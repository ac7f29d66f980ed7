"""This process's devices: which of them a piece of work uses, and how it is spread over them."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from featjax.base import checks, machine

_CELLS = PartitionSpec("cell")
_WHOLE = PartitionSpec()
# The share of an accelerator's memory that a dataset may take.
_DATA_SHARE = 1 / 3
# The operations that a core's C kernel does in the 20 µs or so that an accelerator needs to launch
# the kernels of one step, however small.
_LAUNCH_OPERATIONS = 1e6


def chosen() -> Any:
    """The device or platform that `jax.default_device` has set for this thread, or None."""
    return jax.default_device.value


def platform() -> str:
    """Where this thread's JAX work runs."""
    return getattr(chosen(), "platform", chosen()) or jax.default_backend()


def on_cpu() -> bool:
    return platform() == "cpu"


def local() -> list[Any]:
    """The devices of this thread's platform."""
    return jax.local_devices(backend=platform() if chosen() else None)


def count() -> int:
    return len(local())


def memory() -> int:
    """The bytes that JAX may use on each device. It is 0 if unknown, as on a CPU."""
    return (local()[0].memory_stats() or {}).get("bytes_limit", 0)


def leave_gpu_memory() -> None:
    """Stops JAX from reserving 75% of a GPU that PyTorch or another process needs too.

    It has no effect once JAX has started, or if the user has made this choice.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def share_gpu_memory(processes: int) -> None:
    """Limits JAX to its share of a GPU that so many use, unless the user has set a limit.

    Chunks are sized by that limit.
    """
    names = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
    if processes > 1 and not set(names) & set(os.environ):
        os.environ[names[0]] = f"{0.75 / processes:.3f}"


def _host() -> Any:
    """JAX's CPU device, or None if `JAX_PLATFORMS` leaves it out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def host_is_faster(networks: int, operations: float) -> bool:
    """Whether the C kernels would beat the device, on steps of so many operations a network."""
    each_core = -(-networks // machine.cores()) * operations
    return on_cpu() or (each_core < _LAUNCH_OPERATIONS and _host() is not None)


def needs_host(float64: bool) -> bool:
    """Whether work must leave this device, which would round float64 without saying so."""
    lacking = float64 and platform().lower() in ("tpu", "metal")
    if lacking and _host() is None:
        raise checks.InputError(
            f"This work needs float64, which {platform().upper()} devices lack. Add cpu to "
            "JAX_PLATFORMS, so that it can run on the host."
        )
    return lacking


@contextlib.contextmanager
def on_host(wanted: bool) -> Iterator[None]:
    """If `wanted`, this thread works as if the machine had no accelerator."""
    with jax.default_device(_host()) if wanted and not on_cpu() else contextlib.nullcontext():
        yield


def rounded_up(cells: int) -> int:
    """The least chunk size that holds `cells` and that the devices share evenly. A single cell is
    not shared: it runs on its worker's own device."""
    return -(-cells // count()) * count() if cells > 1 else 1


def _shardings() -> tuple[NamedSharding, ...]:
    return tuple(map(functools.partial(NamedSharding, Mesh(local(), ("cell",))), (_CELLS, _WHOLE)))


def shard(function: Callable[..., PyTree]) -> jax.stages.Wrapped:
    """Compiles `function(cells, shared)`.

    Each device gets its rows of `cells`, and all of `shared`.

    Devices exchange nothing, so each runs its loops at its own pace.
    """
    if count() == 1:
        return jax.jit(function)
    mesh = _shardings()[0].mesh
    specs = _CELLS, _WHOLE
    on_each_device = jax.shard_map(
        function, mesh=mesh, in_specs=specs, out_specs=_CELLS, check_vma=False
    )
    return jax.jit(on_each_device, in_shardings=_shardings())


def upload(cells: PyTree, shared: PyTree, sharded: bool) -> tuple[PyTree, PyTree]:
    """The arguments of a program, placed where it reads them."""
    return jax.device_put((cells, shared), _shardings() if sharded and count() > 1 else None)


def resident(array: np.ndarray) -> PyTree:
    """Moves an array to this thread's device, if that is an accelerator with room."""
    return jax.device_put(array) if array.nbytes < _DATA_SHARE * memory() else array
