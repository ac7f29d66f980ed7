"""The back end for any device: `jit` and `vmap`, with a chunk sharded over the local devices.

`one_step` for orthonormal inputs in the singular basis: three matrix products an epoch.

With a = (W₁V)ᵀ, b = UᵀW₂ and S the diagonal matrix of singular values, P = b aᵀ and G = Pᵀ b,

    Δa = λ (Sᵀb − G) + Hebb          Δb = λ (S (a + γ Sᵀb) − P (a + γ G))

and equation 12 only rescales each hidden unit's weights. A wide task never forms P. With A = aᵀa
and B = bᵀb, it has G = a B and P (a + γ G) = b (A + γ A B).
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from featjax.families.contrastive_hebbian import ContrastiveHebbian
from featjax.families.interface import Batch
from featjax.linear.backend import TERMS, Networks, Problem, RuleParameters, Stops
from featjax.models.stack import Layer
from featjax.sweeps import engine, loops
from featjax.sweeps.programs import Program

# Earlier versions fuse across a barrier on a CPU, so two fused products in a row are very slow.
_BARRIERS_HOLD = jax.__version_info__ >= (0, 12)
_program = functools.lru_cache(maxsize=64)(Program)
Matrices = list[Array]
StopRecords = dict[str, Array]


class Portable:
    """γ, η, λ, the weights and the stops are arguments, so only a new shape compiles again."""

    name = "portable"

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._x64 = problem.settings.dtype == np.float64

    def chunk_size(self, cells: int, largest: int) -> int:
        return engine.even_chunk(cells, largest)

    def prepare(self, networks: int, stops: int, gaps: np.ndarray) -> None:
        problem = self._problem
        settings = self._problem.settings
        self._size = networks
        self._stops = 1 << max(stops - 1, 15).bit_length()
        real = functools.partial(np.asarray, dtype=settings.dtype)
        fast = problem.diagonal and settings.dynamics == "one_step"
        x, y = (None, None) if fast else map(real, problem.items)
        values = x, y, real(settings.task.modes.s), problem.pushes, real(settings.dt)
        with jax.enable_x64(self._x64), jax.ensure_compile_time_eval():
            self._shared = DeviceValues(*jax.device_put(values))
        trajectory = Trajectory(
            settings.dynamics,
            settings.euler_updates,
            problem.diagonal,
            problem.wide,
            problem.record,
            loops.block_length(gaps),
        )
        small = fast and _is_small(problem.widths)
        self._program = _program(trajectory, self._x64, elementwise=small)
        weights = [real(np.zeros((1, b, a))) for a, b in itertools.pairwise(problem.widths)]
        example = Networks(weights, RuleParameters(*real(np.zeros((3, 1)))))
        self._program.compiled(example, self._arguments(Stops(np.zeros(0), np.zeros(0))), networks)

    def _arguments(self, stops: Stops) -> tuple["DeviceValues", Stops, np.int32]:
        padding = 0, self._stops - len(stops.gaps)
        gaps = np.pad(np.asarray(stops.gaps, np.int32), padding)
        nudges = np.pad(np.asarray(stops.nudges, self._problem.settings.dtype), padding)
        return self._shared, Stops(gaps, nudges), np.int32(len(stops.gaps))

    def advance(
        self, networks: Networks, stops: Stops
    ) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        weights, records = self._program(networks, self._arguments(stops), self._size)
        return weights, {name: values[:, : len(stops.gaps)] for name, values in records.items()}


class DeviceValues(NamedTuple):
    """A `Problem`'s values on the device. The diagonal form does without x and y."""

    x: Array
    y: Array
    s: Array
    pushes: Matrices
    dt: Array


class Carry(NamedTuple):
    """A network's weights, and the norms of its updates summed since the last stop."""

    weights: Matrices
    update_norms: Any


def as_layers(kernels: Matrices) -> list[Layer]:
    return [Layer({"kernel": kernel}) for kernel in kernels]


@dataclass(frozen=True)
class Trajectory:
    """The choices that shape the compiled program, as `Problem` and `loops` describe them."""

    dynamics: str
    euler_updates: int
    diagonal: bool
    wide: bool
    record: frozenset[str]
    block: int | None

    def __call__(
        self, network: Networks, arguments: tuple[DeviceValues, Stops, Array]
    ) -> tuple[Matrices, StopRecords]:
        shared, stops, count = arguments

        def epoch(_: Array, state: Carry, active: Array | bool) -> Carry:
            weights, norms = self._epoch(state.weights, network.rule, shared)
            sums = state.update_norms + norms if "update_norm" in self.record else None
            return loops.select(active, Carry(weights, sums), state)

        def nudge(state: Carry, index: Array) -> Carry:
            nudges = (stops.nudges[index] * push for push in self._swap(shared.pushes))
            return starting([w * (1 + x) for w, x in zip(state.weights, nudges, strict=True)])

        def starting(weights: Matrices) -> Carry:
            zeros = jnp.zeros(len(TERMS) * (len(weights) - 1) + 1, shared.s.dtype)
            return Carry(weights, zeros if "update_norm" in self.record else None)

        def measure(state: Carry, *_: object) -> StopRecords:
            records = self._measure(state.weights, network.rule, shared)
            if (sums := state.update_norms) is not None:
                final = sums[-1:]  # The last layer's update is all contrastive.
                records["update_norm"] = jnp.concatenate([sums, 0 * final, final]).reshape(-1, 3)
            return {name: records[name] for name in self.record}

        start = starting(self._swap(network.weights))
        epochs = jnp.pad(stops.gaps.cumsum(), (1, 0))
        end, records = loops.through_stops(epoch, start, epochs, count, self.block, measure, nudge)
        return self._swap(end.weights), records

    @property
    def _fast(self) -> bool:
        return self.diagonal and self.dynamics == "one_step"

    def _swap(self, weights: PyTree) -> list[Array]:
        """Transposes to or from the loop's layout: (in, out), except the diagonal form's last
        layer."""
        return [weights[0].mT, *(w if self._fast else w.mT for w in weights[1:])]

    def _equations(self, rule: RuleParameters, shared: DeviceValues) -> ContrastiveHebbian:
        gamma, eta = cast(Any, (rule.gamma, rule.eta))
        return ContrastiveHebbian(gamma, eta, self.dynamics, shared.dt, self.euler_updates)

    def _epoch(
        self, weights: Matrices, rule: RuleParameters, shared: DeviceValues
    ) -> tuple[Matrices, Array]:
        """The next weights, and the norm of each term of each layer's update."""
        if self._fast:
            return _diagonal_epoch(weights, shared.s, rule, self.wide)
        contrastive, hebbian = self._equations(rule, shared).epoch_terms(
            as_layers(weights), Batch(shared.x, shared.y), rule.learning_rate
        )
        total = list(map(jnp.add, contrastive, hebbian))
        terms = [x for layer in zip(contrastive, hebbian, total, strict=True) for x in layer]
        return [w + change for w, change in zip(weights, total, strict=True)], norms(terms[:-2])

    def _measure(
        self, weights: Matrices, rule: RuleParameters, shared: DeviceValues
    ) -> StopRecords:
        def fit(mapping: Array) -> StopRecords:
            """How well a map, (out, in), does the task."""
            output = mapping if self.diagonal else mapping @ shared.x.T
            return {
                "error": jnp.sum((shared.y.T - output) ** 2),
                "mode_strength": jnp.diagonal(mapping)[: len(shared.s)],
            }

        if self._fast:
            records = _diagonal_errors(weights[0], weights[1], shared.s, self.wide)
        else:
            records = fit(functools.reduce(jnp.matmul, weights).T)
        trained = records
        if self.dynamics != "one_step":
            # The settled network is linear, so its response to the basis vectors is its map.
            basis = jnp.eye(shared.x.shape[1], dtype=shared.x.dtype)
            nothing = jnp.zeros((len(basis), shared.y.shape[1]), basis.dtype)
            phases = self._equations(rule, shared).phases(as_layers(weights), Batch(basis, nothing))
            trained = fit(phases.free[-1].T)
        settled = {f"settled_{name}": value for name, value in trained.items()}
        return records | settled | {"weight_norm": norms(weights)}


def norms(matrices: Matrices) -> Array:
    return jnp.stack([jnp.linalg.norm(matrix) for matrix in matrices])


def _diagonal_epoch(
    weights: list[Array], s: Array, rule: RuleParameters, wide: bool
) -> tuple[list[Array], Array]:
    """The next (a, b), and the norms of a's contrastive, Hebbian and total update and of b's."""
    a, b = weights
    gamma, eta, learning_rate = rule
    modes = len(s)
    s = s[:, None]
    small = _is_small((*a.shape, len(b)))
    if wide:
        aa = a.T @ a
        bb = b.T @ b
        g = a @ bb
        predicted = b @ (aa + gamma * aa @ bb)
    else:
        p = b @ a.T
        g = _fused_product(p.T, b) if small else p.T @ b
        if small and _BARRIERS_HOLD:
            predicted = _fused_product(p, lax.optimization_barrier(a + gamma * g))
        else:
            predicted = p @ (a + gamma * g)

    squared = _sum_of_rows(a * a) if small else jnp.sum(a * a, axis=0)
    growth = jnp.maximum(eta, 0) * (1 - squared) + jnp.minimum(eta, 0) / (1 + squared)
    contrastive = learning_rate * (_pad_rows(s * b[:modes], len(a)) - g)
    hebbian = growth * a
    wanted = _pad_rows(s * (a[:modes] + gamma * (s * b[:modes])), len(b))
    first = contrastive + hebbian
    last = learning_rate * (wanted - predicted)
    terms = [contrastive, hebbian, first, last]
    if not small:
        return [a + first, b + last], norms(terms)
    by_unit = jnp.stack([_sum_of_rows(term * term) for term in terms])
    return [a + first, b + last], jnp.sqrt(by_unit.sum(axis=1))


def _is_small(widths: tuple[int, ...]) -> bool:
    """Whether to write out the sums over a network's inputs and outputs, term by term."""
    inputs, hidden, outputs = widths
    return max(inputs, outputs) <= 16 and hidden <= 128


def _sum_of_rows(x: Array) -> Array:
    """XLA vectorises this better than a reduction."""
    return functools.reduce(jnp.add, x)


def _fused_product(left: Array, right: Array) -> Array:
    """A small matrix product as one loop. A library would spend longer on each network's call than
    on its arithmetic. The barrier stops XLA from computing it again wherever it is used."""
    return lax.optimization_barrier(_sum_of_rows(left.T[:, :, None] * right[:, None]))


def _diagonal_errors(a: Array, b: Array, s: Array, wide: bool) -> dict[str, Array]:
    """The error and mode strengths of the map b aᵀ.

    A wide task's error is Σs² − 2 Σ s·strength + ⟨A, B⟩, but float32 loses that difference. So the
    rows and columns of the strongest modes, one for each hidden unit, are subtracted entry by
    entry. That leaves the formula only modes whose Σs² is the least error of any such network.
    """
    strength = jnp.sum(a[: len(s)] * b[: len(s)], axis=1)
    if not wide:
        return {"error": _residual(b, a, s), "mode_strength": strength}
    top = a.shape[1]
    rest = s[top:] @ (s[top:] - 2 * strength[top:])
    rest += jnp.sum((a[top:].T @ a[top:]) * (b[top:].T @ b[top:]))
    error = _residual(a, b[:top], s[:top]) + _residual(b[top:], a[:top], s[:0]) + rest
    return {"error": error, "mode_strength": strength}


def _residual(left: Array, right: Array, s: Array) -> Array:
    """‖left rightᵀ − diag(s)‖²."""
    diagonal = jnp.eye(len(left), len(right), dtype=s.dtype) * _pad_rows(s[:, None], len(left))
    return jnp.sum((left @ right.T - diagonal) ** 2)


def _pad_rows(matrix: Array, rows: int) -> Array:
    return jnp.pad(matrix, ((0, rows - len(matrix)), (0, 0)))
