"""The kernel's loop in JAX, for an agent that the kernel cannot run, or a machine without it."""

import functools
import itertools
import math
import threading
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun
from jaxtyping import PyTree

from featjax.base import devices
from featjax.kernels.online import Inputs, Tables
from featjax.sweeps import loops, worker
from featjax.sweeps.programs import compiler_options, download, pad_cells

# On a CPU, one call takes one run through so many trials, with their results and without.
_REPORTED = 64
_LONGEST = 2048
# It takes so many draws at a time. XLA is slower on more, which leave a core's cache.
_CPU_DRAWS = 256
# An accelerator takes so many runs at once through a fixed block of trials. It would otherwise wait
# for the host on every trial, to learn whether to go on.
_RUNS = 32
_BLOCK = 24


class _Span(NamedTuple):
    """One run's trials in one call, and which of its seeds each has."""

    first_row: Any
    first_number: Any
    length: Any
    segment: Any


def _as_values(words: Array, like: PyTree) -> PyTree:
    """The inverse of `_as_words`."""
    forms, structure = jax.tree.flatten(like)
    parts = jnp.split(words, np.cumsum([math.prod(form.shape) for form in forms])[:-1])

    def value(part: Array, form: Any) -> Array:
        real = jnp.issubdtype(form.dtype, jnp.floating)
        whole = part != 0 if form.dtype == bool else lax.bitcast_convert_type(part, jnp.int32)
        values = lax.bitcast_convert_type(part, jnp.float32) if real else whole
        return values.astype(form.dtype).reshape(form.shape)

    return jax.tree.unflatten(structure, map(value, parts, forms))


def _as_words(tree: PyTree) -> Array:
    def words(x: Array) -> Array:
        wide = x.astype(jnp.float32 if jnp.issubdtype(x.dtype, jnp.floating) else jnp.int32)
        return lax.bitcast_convert_type(wide, jnp.uint32).ravel()

    return jnp.concatenate([words(leaf) for leaf in jax.tree.leaves(tree)])


class PortableLoop:
    """It is called as `online.Loop` is, for runs whose rows follow each other."""

    def __init__(self, like: Inputs, step: Any, opening: Any) -> None:
        self._like = like
        self._step = step
        self._opening = opening
        forms = jax.tree.leaves(like.state)
        self.state_size = sum(math.prod(form.shape) for form in forms)
        self._results = sum(math.prod(form.shape) for form in step.out_avals[len(forms) :])
        self._on_cpu = devices.on_cpu()
        self._compiled = jax.jit(
            self._of_runs, static_argnums=0, compiler_options=compiler_options()
        )
        self._last = threading.local()

    def _applied(self, traced: Any, inputs: Inputs) -> tuple[PyTree, list[Array]]:
        """Runs a traced function of one draw on them all. It gives the state and any results."""

        def of_one(inputs: Inputs) -> tuple[PyTree, list[Array]]:
            values = jaxpr_as_fun(traced)(*jax.tree.leaves(inputs))
            leaves, structure = jax.tree.flatten(inputs.state)
            return jax.tree.unflatten(structure, values[: len(leaves)]), values[len(leaves) :]

        return jax.vmap(of_one, [Inputs(0, 0, None, None, 0, None)])(inputs)

    def _of_runs(self, report: bool, tables: Tables, runs: PyTree) -> PyTree:
        through = functools.partial(self._through, report, tables)
        if not self._on_cpu:
            return jax.vmap(through)(*runs)
        return jax.tree.map(lambda x: x[None], through(*jax.tree.map(lambda x: x[0], runs)))

    def _through(
        self, report: bool, tables: Any, fixed: Array, words: Array, seeds: Array, span: _Span
    ) -> tuple[Array, Array | None]:
        """Takes one run's draws through a span. It gives their states, and any results."""
        like = self._like
        z = jax.vmap(functools.partial(_as_values, like=like.fixed), 1)(fixed)

        def one_trial(i: Array, carry: PyTree) -> PyTree:
            before, outputs = carry
            opens = tables.opens[span.first_row + i]
            row = _as_values(tables.trials[span.first_row + i], like.row)
            opening_row = _as_values(tables.openings[opens], like.opening_row)
            inputs = Inputs(
                z, before, row, opening_row, seeds[span.segment[i]], span.first_number + i
            )
            state = lax.cond(
                opens >= 0, lambda: self._applied(self._opening, inputs)[0], lambda: before
            )
            state, results = self._applied(self._step, inputs._replace(state=state))
            if report:
                outputs = outputs.at[i].set(jax.vmap(_as_words, 0, 1)(results))
            return loops.select(self._on_cpu or i < span.length, state, before), outputs

        state = jax.vmap(functools.partial(_as_values, like=like.state), 1)(words)
        shape = len(span.segment), self._results, words.shape[1]
        outputs = jnp.zeros(shape, jnp.uint32) if report else None
        trials = span.length if self._on_cpu else _BLOCK
        state, outputs = lax.fori_loop(0, trials, one_trial, (state, outputs))
        return jax.vmap(_as_words, 0, 1)(state), outputs

    def __call__(
        self,
        fixed: np.ndarray,
        state: np.ndarray,
        tables: Tables,
        rows: np.ndarray,
        first_number: int,
        seeds: np.ndarray,
        segment: np.ndarray,
        report: bool,
    ) -> np.ndarray | None:
        runs, _, draws = state.shape
        steps = rows.shape[1]
        outputs = np.zeros((runs, steps, self._results, draws), np.uint32) if report else None
        together = 1 if self._on_cpu else _RUNS
        width = math.gcd(draws, _CPU_DRAWS) if self._on_cpu else draws
        length = (_REPORTED if report else _LONGEST) if self._on_cpu else _BLOCK
        for first_run, first_draw, start in itertools.product(
            range(0, runs, together), range(0, draws, width), range(0, steps, length)
        ):
            worker.check()
            these = slice(first_run, first_run + together)
            lanes = slice(first_draw, first_draw + width)
            lengths = np.count_nonzero(rows[these, start : start + length] >= 0, axis=1)
            if not lengths.any():
                continue
            span = _Span(
                first_row=rows[these, start].astype(np.int32),
                first_number=np.full(len(lengths), first_number + start, np.int32),
                length=lengths.astype(np.int32),
                segment=np.tile(
                    np.resize(segment[start:], length).astype(np.int32), (len(lengths), 1)
                ),
            )
            given = fixed[these, :, lanes], state[these, :, lanes], seeds[these, :, lanes], span
            with jax.enable_x64(False):
                done = self._compiled(report, self._placed(tables), pad_cells(given, together))
            state[these, :, lanes], results = download(done, len(lengths))
            if outputs is not None:
                real = np.arange(lengths.max()) < lengths[:, None]
                trials = slice(start, start + lengths.max())
                outputs[these, trials, :, lanes] = (
                    results[:, : lengths.max()] * real[..., None, None]
                )
        return outputs

    def _placed(self, tables: Tables) -> Tables:
        """The tables on this thread's device, where they stay for the next call."""
        last = getattr(self._last, "tables", None)
        if last is None or last[0] is not tables:
            self._last.tables = last = tables, jax.tree.map(jnp.asarray, tables)
        return last[1]
