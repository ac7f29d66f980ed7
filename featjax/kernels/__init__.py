"""Loads the C kernels, which the install compiles once for each instruction set."""

import ctypes
import functools
import importlib.util
import os

_VERSION = 3
VECTOR_BYTES = {"avx512": 64, "avx2": 32, "neon": 16}


@functools.cache
def library() -> ctypes.CDLL | None:
    spec = importlib.util.find_spec(f"{__package__}._kernel")
    try:
        loaded = ctypes.CDLL(spec.origin) if spec else None
    except OSError:  # It was built on another kind of machine.
        return None
    return loaded if loaded and loaded.featjax_version() == _VERSION else None


def instruction_sets() -> list[str]:
    """The instruction sets that both the kernel and this CPU have, the fastest first."""
    loaded = library()
    widest = loaded.featjax_vector_bytes() if loaded else 0
    return [
        name
        for name, size in VECTOR_BYTES.items()
        if size <= widest and hasattr(loaded, f"featjax_{name}_float_0")
    ]


def allowed() -> bool:
    """Whether the user has left the kernels on."""
    return os.environ.get("FEATJAX_CPU_KERNEL") != "0"


def why_missing() -> str:
    if library():
        return "this CPU lacks AVX2"
    return "its CPU kernel is not built: install GCC or Clang, then reinstall featjax"
