"""Compiler options for a CPU: for convolutional networks, and for programs that run once."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax

# XLA's newer emitters copy slices one value at a time and compile three times as slowly, and LLVM
# leaves AVX-512 unused unless asked.
_CPU_OPTIONS = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_prefer_vector_width": 512}
# Optimising a random generator takes seconds, and running it a millisecond.
_RUN_ONCE = {"xla_backend_optimization_level": 0}


@functools.cache
def compiler_options(run_once: bool = False) -> dict[str, Any]:
    """Those of the options that this JAX knows."""
    known, wanted = {}, _RUN_ONCE if run_once else _CPU_OPTIONS
    for name, value in wanted.items() if jax.default_backend() == "cpu" else ():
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
