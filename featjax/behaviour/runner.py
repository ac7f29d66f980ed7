"""Runs many draws of a subject's model through trials, in the C kernel or else in JAX."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree

from featjax.agents.interface import Design
from featjax.base.checks import InputError
from featjax.behaviour.portable import PortableLoop
from featjax.behaviour.subject import Mind, SubjectModel
from featjax.behaviour.tables import REAL, Cohort, Row, form_of_one
from featjax.kernels.graph import UntranslatableError
from featjax.kernels.online import Inputs, Loop
from featjax.migrations import digest
from featjax.sweeps import worker
from featjax.sweeps.programs import is_key
from featjax.training import core, tracing
from featjax.training.trainer import size_of

# The streams of random numbers that each trial has.
_OPENING, _LEARNING, _RESPONDING = range(3)
# A response is never taken to be less likely than this, which float32 can hold.
_LEAST_DENSITY = 1e-30
# The most that the states of the subjects who are run at once may take, and their reports.
_CHUNK_BYTES = 2**23
# The trials of all draws in one call of a loop, for which Ctrl-C must wait.
_CALL_STEPS = 2**22


class Sample(NamedTuple):
    """Draws of all that is unknown about some subjects. A run is one subject's draws.

    Attributes:
      z: the parameters, on their unbounded scales.
      seeds: of the initial weights and any noise. Each stretch of a subject's trials has its own,
        so that two copies of a draw share their past and not their future.
    """

    z: Float[np.ndarray, "run parameter draw"]
    seeds: Int[np.ndarray, "run stretch draw"]


class Report(NamedTuple):
    """What each draw gave on each trial.

    Attributes:
      log_density: of the response; 0 if it was missed.
      diverged: 1 if the agent had no finite evidence.
      means: of the response's features.
      response: the one that was drawn, in a simulation.
    """

    log_density: Float[np.ndarray, "run trial draw"]
    diverged: Float[np.ndarray, "run trial draw"]
    means: Float[np.ndarray, "run trial feature draw"]
    response: Float[np.ndarray, "run trial width draw"]


def key_of(seed: Array, number: Array, stream: int) -> Array:
    """Any two words are as good a key as any others, so these need no hashing."""
    return core.typed_key(jnp.stack([seed, (3 * number + stream).astype(jnp.uint32)]))


class Runner:
    """A subject's model, traced for trials of one form. Making it refuses an agent that fails.

    It scores the subject's responses; or, if it is `simulating`, it makes its own.

    Attributes:
      digest: of all that the traced programs compute.
      features: how many a response has.
    """

    def __init__(self, model: SubjectModel, rows: Row, design: Design, simulating: bool) -> None:
        self.model = model
        self._simulating = simulating
        z = jax.ShapeDtypeStruct((len(model.free),), REAL)
        like = Inputs(z, None, form_of_one(rows), form_of_one(design))
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            self._form = self._settled_form(like)
            total = jax.ShapeDtypeStruct((), REAL)
            self._like = like._replace(state=(total, jax.eval_shape(self._stored, self._form)))
            self._opening = jax.make_jaxpr(self._open)(self._like)
            self._step, shapes = jax.make_jaxpr(self._advance, return_shape=True)(self._like)
        self.features = math.prod(shapes[1][2].shape)
        self.digest = digest(
            "".join(tracing.digest_of(x, ()) for x in (self._opening, self._step)).encode()
        )

    def _settled_form(self, like: Inputs) -> Mind:
        """The shapes of the mind, which an update may not change. An integer may become real."""

        def updated(inputs: Inputs) -> Mind:
            key = key_of(inputs.seed, inputs.number, _LEARNING)
            return self.model.learn(self.model.params(inputs.fixed), inputs.state, inputs.row, key)

        def shapes(mind: Mind) -> str:
            return str(jax.tree.map(lambda x: list(x.shape), mind.agent))

        def wider(a: Any, b: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(a.shape, a.dtype if is_key(a) else jnp.result_type(a, b))

        form = jax.eval_shape(self._opened, like)
        while True:
            after = jax.eval_shape(updated, like._replace(state=form))
            pairs = zip(jax.tree.leaves(form), jax.tree.leaves(after), strict=False)
            alike = len({jax.tree.structure(form), jax.tree.structure(after)}) == 1
            if not alike or any(a.shape != b.shape for a, b in pairs):
                raise InputError(
                    "update must return a state of the form that init gave, "
                    f"{shapes(form)[:80]}, not {shapes(after)[:80]}."
                )
            widened = jax.tree.map(wider, form, after)
            if all(jax.tree.leaves(jax.tree.map(lambda a, b: a.dtype == b.dtype, form, widened))):
                return widened
            form = widened

    def _stored(self, mind: Mind) -> Mind:
        """The mind as plain arrays of its settled types."""
        return jax.tree.map(
            lambda x, form: jax.random.key_data(x) if is_key(x) else x.astype(form.dtype),
            mind,
            self._form,
        )

    def _restored(self, stored: Mind) -> Mind:
        return jax.tree.map(
            lambda x, form: core.typed_key(x) if is_key(form) else x, stored, self._form
        )

    def _opened(self, inputs: Inputs) -> Mind:
        key = key_of(inputs.seed, inputs.number, _OPENING)
        return self.model.open(self.model.params(inputs.fixed), key, inputs.opening_row)

    def _open(self, inputs: Inputs) -> PyTree:
        return inputs.state[0], self._stored(self._opened(inputs))

    def _advance(self, inputs: Inputs) -> PyTree:
        model = self.model
        params = model.params(inputs.fixed)
        row = inputs.row
        total, stored = inputs.state
        mind = self._restored(stored)
        drive, diverged = model.drive(params, mind, row.x, row.question, row.stimulus)
        drawn = None
        if self._simulating:
            key = key_of(inputs.seed, inputs.number, _RESPONDING)
            drawn = model.responses.draw(params, drive, key).astype(float) * row.answered
            row = row._replace(response=drawn)
        density = model.responses.density(params, drive, row.response)
        possible = jnp.where(density > _LEAST_DENSITY, density, _LEAST_DENSITY)
        log_density = jnp.where(row.answered, jnp.log(possible), 0)
        mind = model.learn(params, mind, row, key_of(inputs.seed, inputs.number, _LEARNING))
        results = log_density, diverged.astype(float), model.responses.means(params, drive), drawn
        return (total + log_density, self._stored(mind)), results

    @functools.cached_property
    def loop(self) -> Loop | PortableLoop:
        try:
            return Loop(self._like, self._step, REAL, self._opening, wanted=1)
        except UntranslatableError:
            return PortableLoop(self._like, self._step, self._opening)

    def _bytes(self, draws: int) -> int:
        """Of one subject's states, parameters and seeds."""
        return 4 * draws * (size_of(self._like.state) + 100)

    def working_bytes(self, draws: int) -> int:
        """What one thread needs, with the copies that a move makes."""
        return 6 * max(self._bytes(draws), _CHUNK_BYTES)

    def chunks(self, subjects: int, draws: int) -> list[np.ndarray]:
        """The subjects to run at once."""
        count = math.ceil(subjects * self._bytes(draws) / _CHUNK_BYTES)
        return np.array_split(np.arange(subjects), min(count, subjects))

    def pieces(self, trials: range, state: np.ndarray) -> list[range]:
        """The trials to report at once."""
        size = max(_CHUNK_BYTES // (4 * state[:, 0].size * (2 + 2 * self.features)), 1)
        return [trials[first : first + size] for first in range(0, len(trials), size)]

    def blank(self, runs: int, draws: int) -> Int[np.ndarray, "run number draw"]:
        """States from before any trial. The first number of each is its log-likelihood."""
        return np.zeros((runs, self.loop.state_size, draws), np.uint32)

    def run(
        self,
        sample: Sample,
        state: Int[np.ndarray, "run number draw"],
        cohort: Cohort,
        subjects: Int[np.ndarray, " run"],
        stretch: Int[np.ndarray, " trial"],
        trials: range,
        report: bool = False,
    ) -> Any:
        """Takes each run through those of these trials that its subject has. It changes `state`.

        `stretch` says which seeds each trial has. It gives a `Report` if it is to `report`.
        """
        rows = cohort.rows(subjects, trials)
        segment = stretch[trials.start :][: rows.shape[1]]
        fixed = np.ascontiguousarray(sample.z, REAL).view(np.uint32)
        together = max(_CALL_STEPS // max(rows.shape[1] * state.shape[2], 1), 1)
        words: list[Any] = []
        for first in range(0, len(rows), together):
            worker.check()
            runs = slice(first, first + together)
            given = fixed[runs], state[runs], cohort.tables, rows[runs], trials.start
            words.append(self.loop(*given, sample.seeds[runs], segment, report))
        if not report:
            return None
        results = np.concatenate(words).view(REAL)
        means, response = np.split(results[:, :, 2:], [self.features], axis=2)
        return Report(results[:, :, 0], results[:, :, 1], means, response)

    def replay(
        self,
        z: np.ndarray,
        seeds: Int[np.ndarray, " trial"],
        rows: Row,
        designs: Design,
        sequence: Int[np.ndarray, " trial"],
        observe: Callable[[Any, PyTree, Row], PyTree],
        require_room: Callable[[PyTree], None],
    ) -> PyTree:
        """Takes one draw through one subject's trials in JAX, and stacks `observe(params, state,
        row)` from before each trial. `sequence` has each trial's place in `designs`."""
        opens = np.diff(sequence, prepend=-1) != 0

        def step(state: PyTree, given: PyTree) -> PyTree:
            row, place, is_first, seed, number = given
            design = jax.tree.map(lambda x: jnp.asarray(x)[place], designs)
            inputs = Inputs(jnp.asarray(z, REAL), state, row, design, seed, number)
            inputs = inputs._replace(
                state=jax.lax.cond(is_first, self._open, lambda _: state, inputs)
            )
            params = self.model.for_agent(self.model.params(inputs.fixed))
            return self._advance(inputs)[0], observe(
                params, self._restored(inputs.state[1]).agent, row
            )

        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._like.state)
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            given = rows, sequence, opens, seeds, np.arange(len(seeds), dtype=np.int32)
            observed = jax.jit(lambda: jax.lax.scan(step, blank, given)[1])
            require_room(observed.eval_shape())
            return jax.device_get(observed())


def log_likelihood(state: np.ndarray) -> Float[np.ndarray, "run draw"]:
    """Of the responses that these states have been through."""
    return state[:, 0].view(REAL)
