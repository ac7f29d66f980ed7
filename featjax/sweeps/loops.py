"""Compiled loops whose lengths are arguments, so that one program serves runs of any length.

If XLA does not know a loop's length, a GPU copies the condition to the host and waits for it at
every turn. So an accelerator runs blocks of a fixed number of steps, and discards any steps that
overshoot. It then waits once a block, not once a step.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from featjax.base import devices

_LONGEST_BLOCK = 64


def block_length(gaps: ArrayLike) -> int | None:
    """A length that wastes few steps on stops so far apart. None on a CPU, which needs none."""
    if devices.on_cpu():
        return None
    gaps = np.sort(np.ravel(gaps)[np.ravel(gaps) > 0])
    usual = int(gaps[len(gaps) // 2]) if len(gaps) else 1
    return math.ceil(usual / math.ceil(usual / _LONGEST_BLOCK))


def select(wanted: Array | bool, new: PyTree, old: PyTree) -> PyTree:
    return new if wanted is True else optax.tree.where(wanted, new, old)


def _with_row(rows: PyTree, index: Array, row: PyTree) -> PyTree:
    return jax.tree.map(lambda rows, x: rows.at[index].set(x), rows, row)


def _empty_rows(shapes: PyTree, count: int) -> PyTree:
    return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), shapes)


def scan_first(
    function: Callable[[PyTree, Array], tuple[PyTree, PyTree]], start: PyTree, count: Array, of: int
) -> tuple[PyTree, PyTree]:
    """Scans over the first `count` of so many indices, as `lax.scan` would."""

    def step(index: Array, both: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        carry, row = function(both[0], index)
        return carry, _with_row(both[1], index, row)

    rows = _empty_rows(jax.eval_shape(function, start, count)[1], of)
    return lax.fori_loop(0, count, step, (start, rows))


def through_stops(
    step: Callable[[Array, PyTree, Array | bool], PyTree],
    state: PyTree,
    stops: Array,
    count: ArrayLike,
    block: int | None,
    measure: Callable[[PyTree, Array, Array | bool], PyTree] = lambda state, i, arrived: None,
    depart: Callable[[PyTree, Array], PyTree] | None = None,
) -> tuple[PyTree, PyTree]:
    """Steps from `stops[0]` to each of the next `count` stops. Returns the last state, and the
    measures with a row for each stop.

    Args:
      step: `step(number, state, active)` gives the next state. If the step is not `active`, it
        must leave the state as it was.
      block: from `block_length`.
      measure: `measure(state, i, arrived)` gives the row for `stops[i + 1]`. A row made before the
        loop has `arrived` there is overwritten.
      depart: `depart(state, i)` changes the state as it leaves `stops[i]`.
    """
    count = jnp.asarray(count)
    slots = len(stops) - 1

    def to_stop(state: PyTree, i: Array) -> tuple[PyTree, PyTree]:
        state = depart(state, i) if depart else state
        state = lax.fori_loop(stops[i], stops[i + 1], lambda n, x: step(n, x, True), state)
        return state, measure(state, i, True)

    if block is None:
        return scan_first(to_stop, state, count, slots)

    def one_block(carry: tuple[Array, Array, PyTree, PyTree]) -> PyTree:
        i, first, state, rows = carry
        end = jnp.minimum(first + block, stops[i + 1])
        state = select(first == stops[i], depart(state, i), state) if depart else state
        numbers = first + jnp.arange(block, dtype=first.dtype)
        state, _ = lax.scan(lambda x, n: (step(n, x, n < end), None), state, numbers)
        arrived = end == stops[i + 1]
        return i + arrived, end, state, _with_row(rows, i, measure(state, i, arrived))

    first = jnp.zeros_like(count)
    rows = _empty_rows(jax.eval_shape(lambda x: measure(x, first, True), state), slots)
    return lax.while_loop(lambda x: x[0] < count, one_block, (first, stops[0], state, rows))[2:]
