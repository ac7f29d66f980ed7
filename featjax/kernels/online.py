"""Runs any traced step over trials in the C kernel, for many learners at once.

XLA runs a small step as dozens of passes over all the learners. The kernel takes 32 of them through
every trial before it turns to the next 32, and it needs no compiling.
"""

import ctypes
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PyTree

from featjax import kernels
from featjax.kernels import assembly
from featjax.kernels.graph import Graph, UntranslatableError, as_words, from_words
from featjax.kernels.translation import has_type, translate
from featjax.sweeps.programs import is_key

# A run's lanes are a multiple of this.
LANES = 32
# The slots must stay in a core's second cache. JAX is as fast on larger programs.
_MOST_BYTES = 2**20


class Inputs(NamedTuple):
    """What a step is given, as arrays or as their shapes.

    Attributes:
      fixed: each learner's own numbers, which never change.
      state: what a step changes.
      row: of the table of trials.
      opening_row: of the table of what each sequence opens with.
      seed: each learner's own, as a uint32.
      number: of the step, as an int32.
    """

    fixed: PyTree
    state: PyTree
    row: PyTree
    opening_row: PyTree = None
    seed: Any = jax.ShapeDtypeStruct((), np.uint32)
    number: Any = jax.ShapeDtypeStruct((), np.int32)


class Tables(NamedTuple):
    """The data of all runs, from `packed`.

    Attributes:
      opens: for each trial, its row of `openings` if a sequence opens with it, and otherwise −1.
    """

    trials: np.ndarray
    openings: np.ndarray | None = None
    opens: np.ndarray | None = None


def packed(tree: PyTree, count: int, real: np.dtype) -> np.ndarray:
    """Arrays with a first axis of this length, side by side as the kernel's words."""
    columns = [as_words(leaf, real).reshape(count, -1) for leaf in jax.tree.leaves(tree)]
    return np.hstack([np.empty((count, 0), f"u{real.itemsize}"), *columns])


def unpacked(words: np.ndarray, like: PyTree) -> PyTree:
    """The inverse of `packed`, along the last axis. `like` has the shapes of one row."""
    forms, structure = jax.tree.flatten(like)
    parts = np.split(words, np.cumsum([math.prod(form.shape) for form in forms])[:-1], axis=-1)
    return jax.tree.unflatten(
        structure,
        [
            from_words(part, np.dtype(form.dtype)).reshape(*words.shape[:-1], *form.shape)
            for part, form in zip(parts, forms, strict=False)
        ],
    )


class _Request(ctypes.Structure):
    """The struct `request` in `online.c`."""

    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in (
                *("constant_count", "fixed_count", "state_count", "columns", "opening_columns"),
                *("results", "slots", "runs", "lanes", "steps", "first_number", "segments"),
                "rows_by_lane",
            )
        ),
        *(
            (name, ctypes.c_void_p)
            for name in (
                *("setup", "opening", "step", "result_slots", "constants", "table"),
                *(
                    "opening_table",
                    "opens",
                    "rows",
                    "segment",
                    "seeds",
                    "fixed",
                    "state",
                    "outputs",
                ),
            )
        ),
    )


class Loop:
    """A step, translated for the kernel. It raises `UntranslatableError` if JAX must run it.

    Args:
      like: the shapes of one learner's inputs.
      step: the trace of a function from `Inputs` to the next state and any results.
      real: float32 or float64.
      opening: the trace of a function from `Inputs` to the state with which a sequence opens.
      wanted: how many of the state's first numbers the caller reads; by default all. Of the rest,
        only those that bear on these or on the results are kept.

    Attributes:
      state_size: the numbers of the state that are kept.
    """

    def __init__(
        self,
        like: Inputs,
        step: Any,
        real: np.dtype,
        opening: Any = None,
        wanted: int | None = None,
    ) -> None:
        if not kernels.allowed() or not (sets := kernels.instruction_sets()):
            raise UntranslatableError("the kernel is off, or is not built")
        graph = Graph(real)
        if any(is_key(x) or not has_type(graph, x) for x in jax.tree.leaves(like.state)):
            raise UntranslatableError("its state has other types than the kernel")
        arrays = jax.tree.map(lambda x: graph.inputs(math.prod(x.shape)).reshape(x.shape), like)
        fixed, state, *given = map(_flat, arrays)
        stepped = _flat(translate(graph, step, jax.tree.leaves(arrays)))
        opened = _flat(translate(graph, opening, jax.tree.leaves(arrays))) if opening else state
        results = stepped[len(state) :]

        kept = list(range(len(state)))[:wanted]
        while True:
            needed = set(graph.needed([*results, *(x[i] for x in (stepped, opened) for i in kept)]))
            more = sorted({*kept, *(i for i, number in enumerate(state) if number in needed)})
            if more == kept:
                break
            kept = more
        self._programs = assembly.assemble(
            graph,
            fixed,
            [state[i] for i in kept],
            [number for numbers in given for number in numbers],
            assembly.Stage([opened[i] for i in kept]),
            assembly.Stage([stepped[i] for i in kept], results),
        )
        if self._programs.slots * assembly.SLOT_BYTES > _MOST_BYTES:
            raise UntranslatableError("it is too large")
        self.state_size = len(kept)
        self._instructions = sets[0]
        self._widths = len(fixed), len(kept), len(given[0]), len(given[1])
        self._word = np.dtype(f"u{real.itemsize}")

    def __call__(
        self,
        fixed: Int[np.ndarray, "run number lane"],
        state: Int[np.ndarray, "run number lane"],
        tables: Tables,
        rows: Int[np.ndarray, "run step *lane"],
        first_number: int,
        seeds: Int[np.ndarray, "run segment lane"] | None = None,
        segment: Int[np.ndarray, " step"] | None = None,
        report: bool = False,
    ) -> Int[np.ndarray, "run step result lane"] | None:
        """Changes `state` in place. If it is to `report`, it gives each step's results.

        A run's learners go through these `rows` of the trials, up to the first that is −1.
        """
        programs = self._programs
        runs, _, lanes = state.shape
        steps = rows.shape[1]
        opening_columns = 0 if tables.openings is None else tables.openings.shape[1]
        widths = fixed.shape[1], state.shape[1], tables.trials.shape[1], opening_columns
        # The kernel checks nothing, and would read or write past an array.
        if widths != self._widths or lanes % LANES or rows.max(initial=-1) >= len(tables.trials):
            raise ValueError("These arrays are not those for which the loop was made.")
        if state.dtype != self._word or not state.flags.c_contiguous:
            raise ValueError("The state must be one block of the kernel's words.")
        results = len(programs.result_slots)
        outputs = np.zeros((runs, steps, results, lanes), self._word) if report else None
        words = {"table": tables.trials, "opening_table": tables.openings}
        words |= {"fixed": fixed, "seeds": seeds, "state": state, "outputs": outputs}
        numbers = {"opens": tables.opens, "rows": rows, "segment": segment}
        arrays = {name: x for name, x in programs._asdict().items() if name != "slots"}
        for group, dtype in (words, self._word), (numbers, np.dtype(np.int32)):
            arrays |= {k: np.ascontiguousarray(x, dtype) for k, x in group.items() if x is not None}
        request = _Request(
            len(programs.constants),
            *widths,
            results=results,
            slots=programs.slots,
            runs=runs,
            lanes=lanes,
            steps=steps,
            first_number=first_number,
            segments=0 if seeds is None else seeds.shape[1],
            rows_by_lane=rows.ndim == 3,
            **{name: array.ctypes.data for name, array in arrays.items()},
        )
        real = "double" if self._word.itemsize == 8 else "float"
        entry = getattr(kernels.library(), f"featjax_{self._instructions}_{real}_online")
        if entry(ctypes.byref(request)):
            raise MemoryError("The online kernel ran out of memory.")
        return outputs


def _flat(tree: PyTree) -> list[int]:
    return [number for leaf in jax.tree.leaves(tree) for number in leaf.ravel().tolist()]
