"""What a user's code computes now, so that nothing compiled or stored outlives a change to it.

JAX knows a function by its identity. But a model, a loss or an optimiser may read a global that a
notebook has changed since. So a user's code is traced on every call, and is known by its trace.
"""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, ParamSpec, TypeVar

import flax.linen as nn
import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jaxtyping import PyTree

from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.migrations import digest
from featjax.models.modes import Mode
from featjax.models.stack import ignores_mode
from featjax.models.traced import numbers_apart
from featjax.sweeps.programs import without_key

P = ParamSpec("P")
T = TypeVar("T")
_DEEPEST = 8
_LIBRARIES = ("featjax", "flax", "jax", "jaxlib", "numpy", "optax")
# Its value is part of the key under which `jit` remembers a trace.
_mode_of_trace = jax.make_user_context()


@dataclasses.dataclass(frozen=True)
class Static(Generic[T]):
    """Code as a static argument of `jit`. Those with equal keys share a compiled program."""

    code: T = dataclasses.field(compare=False)
    key: Hashable


def static(code: T, trace: Callable[[], str], *beside: object) -> Static[T]:
    """Makes code a static argument.

    `trace()` gives a digest of what it computes, with any other code `beside` it. It is called only
    if that can change.
    """
    return Static(code, code if is_fixed((code, *beside)) else (repr(code), trace()))


def without_numbers(model: Static[nn.Module]) -> tuple[Static[nn.Module], dict[str, float]]:
    """As `numbers_apart`, unless the model runs beside a user's code.

    Layers hold the numbers, and that code may hand them to `jit`, where a traced one must not go.
    """
    if model.key is not model.code:
        return model, {}
    stand_in, numbers = numbers_apart(model.code)
    return Static(stand_in, stand_in), numbers


def is_fixed(value: Any, depth: int = 0) -> bool:
    """Whether it holds only immutable values and the libraries' own code."""
    if value is None or isinstance(value, str | int | float | np.generic | np.dtype):
        return True
    if depth > _DEEPEST:
        return False
    if isinstance(value, tuple):
        parts = list(value)
    elif isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif not _is_of_a_library(value):
        return False
    elif isinstance(value, type):
        parts = []
    elif dataclasses.is_dataclass(value):
        parts = list(fields_of(value).values())
    elif inspect.isfunction(value):
        parts = list(inspect.getclosurevars(value).nonlocals.values())
    else:  # As `jnp.tanh` is, a function under `jit`.
        return callable(value) and hasattr(value, "__wrapped__")
    return all(is_fixed(part, depth + 1) for part in parts)


def _is_of_a_library(value: object) -> bool:
    module = getattr(value, "__module__", None) or ""
    return module.partition(".")[0] in _LIBRARIES


def cached_if_fixed(function: Callable[..., T]) -> Callable[..., T]:
    """Remembers a function's results, for arguments that cannot change."""
    cached = functools.lru_cache(maxsize=64)(function)

    def call(*arguments: object) -> T:
        return cached(*arguments) if is_fixed(arguments) else function(*arguments)

    return call


def jit_if_fixed(function: Callable[P, T]) -> Callable[P, T]:
    """Compiles a function of a state, if neither the state nor any argument holds a user's code.

    Otherwise it runs as it is, and the user may `jit` it.
    """
    compiled = jax.jit(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        state: Any = args[0] if args else kwargs.get("state")
        if not hasattr(state, "optimizer_state") or not hasattr(state, "rule"):
            kind = type(state).__name__
            raise InputError(f"state must be a State from featjax.init, not {kind}.")
        code = state.model, type(state.rule), state.optimizer.code, state.loss
        leaves = jax.tree.leaves((args, kwargs))
        concrete = all(map(_is_concrete, leaves))
        return (compiled if concrete and is_fixed(code) else function)(*args, **kwargs)

    return call


def apart(rule: object, model: Any, mode: Mode) -> AbstractContextManager[None]:
    """Keeps a `jit` within a user's rule from reusing the trace that it made in another mode.

    The mode is no argument of such a function, so it would drop no units, or the same ones.
    """
    if is_fixed(type(rule)) or ignores_mode(model) or not (mode.key_of or mode.collections):
        return nullcontext()
    return _mode_of_trace(object())


def _is_concrete(leaf: object) -> bool:
    is_array = type(leaf) is np.ndarray and leaf.dtype.kind in "fiub"
    return is_array or (isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer))


def fields_of(value: Any) -> Json:
    names = (field.name for field in dataclasses.fields(value) if field.name != "parent")
    return {name: getattr(value, name, None) for name in names}


def plain(value: object, depth: int = 0) -> PyTree:
    """A value as JSON holds it. A function is the values that it has closed over."""
    inner = functools.partial(plain, depth=depth + 1)
    if value is None or isinstance(value, str | bool | int):
        return value
    if isinstance(value, float | np.generic):
        return repr(np.asarray(value).item())
    if isinstance(value, np.ndarray | jax.Array):
        array = np.ascontiguousarray(without_key(value))
        return [array.shape, str(array.dtype), digest(array.tobytes())]
    if depth < _DEEPEST:
        if isinstance(value, Mapping):
            return {str(key): inner(member) for key, member in value.items()}
        if isinstance(value, tuple | list):
            return list(map(inner, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {"class": type(value).__name__, **inner(fields_of(value))}
        if isinstance(value, functools.partial):
            return inner([value.func, value.args, value.keywords])
        if inspect.isfunction(value):
            return inner(
                [value.__name__, value.__defaults__, inspect.getclosurevars(value).nonlocals]
            )
    return getattr(value, "__name__", type(value).__name__)


def traced_digest(function: Callable[..., PyTree], *arguments: PyTree) -> str:
    """A digest of the operations and constants of a function, on arguments of these shapes."""
    return shapes_and_digest(function, *arguments)[1]


def shapes_and_digest(function: Callable[..., PyTree], *arguments: PyTree) -> tuple[PyTree, str]:
    """The shapes of its results too."""
    # JAX would remember the trace of a function that it has seen.
    fresh = functools.partial(function)
    traced, shapes = jax.make_jaxpr(fresh, return_shape=True)(*arguments)
    return shapes, digest_of(traced, shapes)


def digest_of(traced: ClosedJaxpr, results: PyTree) -> str:
    names = (jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(results))
    return digest("\n".join([*names, *_lines(traced)]).encode())


def _lines(value: object) -> Iterator[str]:
    """A jaxpr's operations and constants, without the addresses and places that printing adds."""
    if isinstance(value, ClosedJaxpr | Jaxpr):
        if isinstance(value, ClosedJaxpr):  # From JAX 0.12 the two are one class.
            yield str(plain(list(map(_as_array, value.consts))))
            value = value.jaxpr
        numbers = {variable: i for i, variable in enumerate([*value.constvars, *value.invars])}

        def named(variables: Any) -> str:
            return str(
                [
                    plain(_as_array(x.val))
                    if isinstance(x, Literal)
                    else numbers.setdefault(x, len(numbers))
                    for x in variables
                ]
            )

        for step in value.eqns:
            shapes = [x.aval.str_short() for x in step.outvars]
            yield f"{step.primitive.name} {named(step.invars)} {named(step.outvars)} {shapes}"
            for key in sorted(set(step.params) - {"name"}):
                yield from _lines(step.params[key])
        yield named(value.outvars)
    elif isinstance(value, tuple | list):
        for member in value:
            yield from _lines(member)
    elif not callable(value):
        yield re.sub(r"0x[0-9a-f]+|\bat \S+:\d+", "", repr(value))


def _as_array(value: object) -> np.ndarray | jax.Array:
    return value if isinstance(value, jax.Array) else np.asarray(value)
