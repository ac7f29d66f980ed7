"""`jax.jit` with the compiler options that suit convolutional networks on a CPU."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax

# XLA's newer emitters copy slices one value at a time and compile three times as slowly, and LLVM
# leaves AVX-512 unused unless asked.
_CPU_OPTIONS = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_prefer_vector_width": 512}


@functools.cache
def compiler_options() -> dict[str, Any]:
    """Those of the options that this JAX knows."""
    known = {}
    for name, value in _CPU_OPTIONS.items() if jax.default_backend() == "cpu" else ():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0).lower().compile({name: value})  # type: ignore[dict-item]
            known[name] = value
    return known


def jit(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator for top-level functions. It looks at the device on the first call."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def compiled() -> Any:
            return jax.jit(function, compiler_options=compiler_options() or None, **options)

        return functools.wraps(function)(lambda *arguments: compiled()(*arguments))

    return decorate
