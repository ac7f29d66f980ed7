"""Translates a program that JAX has traced into a graph of scalar operations.

Only the primitives that are listed here are translated, and only for the types on which the kernel
computes what XLA does. Any other result is "unknown", which matters only if it is needed.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from featjax.kernels.graph import OPERATIONS, Graph, Node, UntranslatableError, from_words
from featjax.kernels.rewrites import REWRITES, rewritten
from featjax.sweeps.programs import is_key

# Primitives that call a program, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
}
# Primitives that only move values. Doing the same to the nodes' numbers translates them.
_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": lambda x, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(x, tuple(set(range(len(shape))) - set(broadcast_dimensions))), shape
    ),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "reshape": lambda x, new_sizes, dimensions, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or itertools.repeat(1)))
    ],
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "stop_gradient": lambda x: x,
    "copy": lambda x: x,
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}
_BITWISE = {name: name for name in ("and", "or", "xor")}
_OF_WORDS = {name: f"integer_{name}" for name in ("add", "sub", "mul", "eq")} | _BITWISE
# The kernel's operation for each primitive, by the kind of its operands.
_ELEMENTWISE: dict[str, dict[str, str]] = {
    "f": {"add_any": "add"}
    | {
        name: name for name in OPERATIONS[OPERATIONS.index("add") : OPERATIONS.index("erf_inv") + 1]
    },
    "i": _OF_WORDS | {"lt": "integer_lt"},
    "u": _OF_WORDS | {"shift_right_logical": "shift_right"},
    "b": _BITWISE,
}
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or"}


_SINGLE_ONLY = {*OPERATIONS[OPERATIONS.index("erf_inv") :], "bessel_i0e", "bessel_i1e"}


def translate(graph: Graph, traced: Any, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Adds a traced program to the graph, and gives the nodes of its results."""
    jaxpr = getattr(traced, "jaxpr", traced)
    if jaxpr.effects:
        raise UntranslatableError("it has side effects")
    constants = [_constant(graph, value) for value in getattr(traced, "consts", ())]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> np.ndarray:
        if isinstance(variable, Literal):
            form: Any = variable.aval
            return graph.constants(np.asarray(variable.val, form.dtype))
        return values[variable]

    for step in jaxpr.eqns:
        graph.require_room(sum(math.prod(x.aval.shape) for x in step.outvars))
        results = _step(graph, step, list(map(read, step.invars)))
        if results is None:
            unknown = graph.number(Node("unknown", (), step.primitive.name))
            results = [np.full(x.aval.shape, unknown) for x in step.outvars]
        elif not isinstance(results, list):
            results = [results]
        values |= dict(zip(step.outvars, map(np.asarray, results), strict=True))
    return list(map(read, jaxpr.outvars))


def _constant(graph: Graph, value: Any) -> np.ndarray:
    if is_key(value):
        return np.full(value.shape, graph.number(Node("unknown", (), "a constant key")))
    return graph.constants(np.asarray(value))


def has_type(graph: Graph, form: Any) -> bool:
    """Whether the kernel's words hold values of this type."""
    if graph.real.itemsize == 8:
        return not is_key(form) and form.dtype in (np.float64, np.bool_)
    if is_key(form):
        return str(form.dtype) == "key<fry>"
    return form.dtype in (np.float32, np.bool_, np.int32, np.uint32)


def _step(graph: Graph, step: JaxprEqn, operands: list[np.ndarray]) -> Any:
    """The nodes of one primitive's result, or a list of several. None if it is unknown."""
    name = step.primitive.name
    params = step.params
    if name in _CALLS:
        return translate(graph, params[_CALLS[name]], operands)
    if name == "scan":
        return _scan(graph, step, operands)
    forms: list[Any] = [variable.aval for variable in (*step.invars, *step.outvars)]
    if name in _MOVES:
        return _MOVES[name](*operands, **params)
    if name == "convert_element_type" and forms[1].dtype == graph.real:
        # A program of doubles has no integers, but may well be written with constants such as 1.
        nodes = [graph.nodes[number] for number in operands[0].flat]
        if forms[0].dtype.kind == "i" and all(node.operation == "constant" for node in nodes):
            words = np.array([node.label for node in nodes], f"u{graph.real.itemsize}")
            values = from_words(words, forms[0].dtype).reshape(operands[0].shape)
            return graph.constants(values.astype(graph.real))
    if not all(has_type(graph, form) for form in forms):
        return None
    if name.startswith("random_"):
        return _random(graph, step, operands)
    if any(map(is_key, forms)) or (name in _SINGLE_ONLY and graph.real.itemsize == 8):
        return None
    kind = forms[0].dtype.kind
    if name in _ELEMENTWISE[kind]:
        same = all(form.dtype == forms[0].dtype for form in forms[:-1])
        return graph.each(_ELEMENTWISE[kind][name], *operands) if same else None
    if name in REWRITES[kind]:
        given = tuple(jax.ShapeDtypeStruct(form.shape, form.dtype) for form in forms[:-1])
        return translate(graph, rewritten(name, kind, given, tuple(params.items())), operands)
    if name == "select_n" and kind == "b" and len(operands) == 3:
        condition, if_false, if_true = operands
        return graph.each("select", condition, if_true, if_false)
    if name == "convert_element_type":
        return _converted(graph, operands[0], kind, forms[-1].dtype)
    if name == "bitcast_convert_type":
        return operands[0]
    if name == "iota":
        numbers = np.indices(params["shape"], params["dtype"])[params["dimension"]]
        return graph.constants(numbers)
    if name == "cond" and kind == "i":
        index, *arguments = operands
        branches = [translate(graph, branch, arguments) for branch in params["branches"]]
        return [_chosen(graph, index, options) for options in zip(*branches, strict=True)]
    if name == "dynamic_slice" and all(form.dtype == np.int32 for form in forms[1:-1]):
        return _window(graph, operands[0], operands[1:], params["slice_sizes"])
    if name in ("scatter", "scatter-add", "scatter_add") and (name == "scatter" or kind == "f"):
        return _scattered(graph, step, *operands)
    if name == "pad":
        return _padded(operands[0], operands[1], params["padding_config"])
    if name == "dot_general" and all(form.dtype == graph.real for form in forms):
        return _product(graph, operands[0], operands[1], params["dimension_numbers"])
    if name == "cumsum" and kind == "f" and not params["reverse"]:
        terms = np.moveaxis(operands[0], params["axis"], 0)
        sums = itertools.accumulate(terms, functools.partial(graph.each, "add"))
        return np.stack(list(sums), params["axis"])
    operation = _ELEMENTWISE[kind].get(_REDUCTIONS.get(name.removeprefix("reduce_"), ""))
    if name.startswith("reduce_") and operation and operands[0].size:
        return _reduced(graph, operation, operands[0], params["axes"])
    return None


def _converted(graph: Graph, x: np.ndarray, kind: str, to: np.dtype) -> np.ndarray | None:
    if kind == to.kind or {kind, to.kind} == {"i", "u"}:
        return x
    if kind == "b":
        return graph.each("select", x, graph.constants(to.type(1)), graph.zero)
    if to.kind == "b":
        is_zero = graph.each(_ELEMENTWISE[kind]["eq"], x, graph.zero)
        return graph.each("xor", is_zero, graph.true)
    return graph.each("to_real", x) if kind == "i" else None


def _chosen(graph: Graph, index: np.ndarray, options: Sequence[np.ndarray]) -> np.ndarray:
    """The option at a traced index; or the nearest, if that is out of range."""
    chosen = options[0]
    for place, option in enumerate(options[1:], start=1):
        earlier = graph.each("integer_lt", index, graph.constants(place))
        chosen = graph.each("select", earlier, chosen, option)
    return chosen


def _window(
    graph: Graph, x: np.ndarray, starts: Sequence[np.ndarray], sizes: Sequence[int]
) -> np.ndarray:
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        firsts = range(x.shape[axis] - size + 1)
        x = _chosen(graph, start, [x.take(range(first, first + size), axis) for first in firsts])
    return x


def _scattered(
    graph: Graph, step: JaxprEqn, x: np.ndarray, index: np.ndarray, update: np.ndarray
) -> np.ndarray | None:
    """`x.at[i, j].set` or `.add`, of one entry or one whole slice."""
    numbers = step.params["dimension_numbers"]
    axes = numbers.scatter_dims_to_operand_dims
    rest = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    whole = index.ndim == 1 and numbers.inserted_window_dims == axes and update.shape == rest
    if not whole or step.params["mode"].name == "CLIP":
        return None
    here = np.array(graph.true)
    for axis, place in zip(axes, index, strict=True):
        places = graph.constants(np.indices(x.shape, sparse=True)[axis])
        here = graph.each("and", here, graph.each("integer_eq", places, place))
    update = np.expand_dims(update, axes)
    new = update if step.primitive.name == "scatter" else graph.each("add", x, update)
    return graph.each("select", here, new, x)


def _padded(x: np.ndarray, value: np.ndarray, config: Any) -> np.ndarray | None:
    if any(before < 0 or after < 0 or between for before, after, between in config):
        return None
    return np.pad(x, [sides[:2] for sides in config], constant_values=value) if config else x


def _reduced(graph: Graph, operation: str, x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    x = np.moveaxis(x, axes, range(len(axes)))
    terms = x.reshape(-1, *x.shape[len(axes) :])
    if operation == "add":
        return graph.each("add", *terms)
    return functools.reduce(functools.partial(graph.each, operation), terms)


def _product(graph: Graph, a: np.ndarray, b: np.ndarray, dimensions: Any) -> np.ndarray | None:
    (summed_a, summed_b), (batch_a, batch_b) = dimensions
    if not a.size or not b.size:
        return None
    shared = len(summed_a) + len(batch_a)
    a = np.moveaxis(a, [*summed_a, *batch_a], range(shared))
    b = np.moveaxis(b, [*summed_b, *batch_b], range(shared))
    left = a.reshape(a.shape + (1,) * (b.ndim - shared))
    right = np.expand_dims(b, tuple(range(shared, a.ndim)))
    return _reduced(graph, "add", graph.each("mul", left, right), range(len(summed_a)))


def _scan(graph: Graph, step: JaxprEqn, operands: list[np.ndarray]) -> list[np.ndarray] | None:
    """Unrolls a loop of known length."""
    params = step.params
    body = params["jaxpr"]
    if params["reverse"] or not params["length"]:
        return None
    # What is scanned over, or stacked, has one more axis outside the body than within it.
    scanned = sum(x.ndim > len(aval.shape) for x, aval in zip(operands, body.in_avals, strict=True))
    carried = sum(
        len(outside.aval.shape) == len(within.shape)  # type: ignore[attr-defined]
        for outside, within in zip(step.outvars, body.out_avals, strict=True)
    )
    whole = len(operands) - scanned
    constants = operands[: whole - carried]
    carry = operands[whole - carried : whole]
    stacked = []
    for i in range(params["length"]):
        results = translate(graph, body, [*constants, *carry, *(x[i] for x in operands[whole:])])
        carry = results[:carried]
        stacked.append(results[carried:])
    return [*carry, *map(np.stack, zip(*stacked, strict=True))]


def _random(graph: Graph, step: JaxprEqn, operands: list[np.ndarray]) -> np.ndarray | None:
    """JAX's random numbers, bit for bit. Each is Threefry of a key and a counter."""
    name = step.primitive.name
    keys = operands[0]
    if name == "random_wrap":
        return graph.each("key", keys[..., 0], keys[..., 1])
    nodes = [graph.nodes[number] for number in keys.flat]
    known = all(node.operation == "key" for node in nodes)
    if not known or not jax.config.values.get("jax_threefry_partitionable", True):
        return None
    words = np.reshape([node.operands for node in nodes], (*keys.shape, 2))
    if name == "random_unwrap":
        return words
    if name == "random_fold_in":
        counters = operands[1]
    elif name in ("random_split", "random_bits"):
        shape = step.params["shape"]
        counters = graph.constants(np.arange(math.prod(shape)).reshape(shape))
        words = words.reshape(*keys.shape, *[1] * len(shape), 2)
    else:
        return None
    given = words[..., 0], words[..., 1], counters
    if name == "random_bits":
        return graph.each("threefry_both", *given)
    halves = graph.each("threefry_first", *given), graph.each("threefry_second", *given)
    return graph.each("key", *halves)
