"""One network's training, as a pure JAX function: the loop over epochs and what it records."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from featjax.models.stack import Layer
from featjax.rules.families.contrastive_hebbian import ContrastiveHebbian
from featjax.rules.families.interface import Batch
from featjax.rules.linear.backends import diagonal
from featjax.rules.linear.backends.interface import TERMS, Networks, RuleParameters, Stops
from featjax.sweeps.programs import scan_first

Weights = list[Array]
Records = dict[str, Array]


class Shared(NamedTuple):
    """A `Problem`'s values on the device. `diagonal.py` does without x and y."""

    x: Array
    y: Array
    s: Array
    pushes: Weights
    dt: Array
    euler_updates: Array


def as_layers(kernels: Weights) -> list[Layer]:
    return [Layer({"kernel": kernel}) for kernel in kernels]


@dataclass(frozen=True)
class Trajectory:
    """The choices that shape the compiled program, as `Problem` describes them."""

    dynamics: str
    diagonal: bool
    wide: bool
    record: frozenset[str]

    def __call__(
        self, network: Networks, arguments: tuple[Shared, Stops, Array]
    ) -> tuple[Weights, Records]:
        shared, stops, count = arguments

        def epoch(_: Array, state: tuple[Weights, Array]) -> tuple[Weights, Array]:
            weights, norms = self._epoch(state[0], network.rule, shared)
            return weights, state[1] + norms if "update_norm" in self.record else state[1]

        def train(weights: Weights, gap: Array) -> tuple[Weights, Records]:
            sums = jnp.zeros(len(TERMS) * (len(weights) - 1) + 1, shared.s.dtype)
            weights, sums = lax.fori_loop(0, gap, epoch, (weights, sums))
            final = sums[-1:]  # The last layer's update is all contrastive.
            records = self._measure(weights, network.rule, shared)
            records["update_norm"] = jnp.concatenate([sums, 0 * final, final]).reshape(-1, 3)
            return weights, {name: records[name] for name in self.record}

        def to_stop(weights: Weights, index: Array) -> tuple[Weights, Records]:
            nudges = (stops.nudges[index] * push for push in self._swap(shared.pushes))
            nudged = [w * (1 + nudge) for w, nudge in zip(weights, nudges, strict=True)]
            return train(nudged, stops.gaps[index])

        trained, records = scan_first(to_stop, self._swap(network.weights), count, len(stops.gaps))
        return self._swap(trained), records

    @property
    def _fast(self) -> bool:
        return self.diagonal and self.dynamics == "one_step"

    def _swap(self, weights: Any) -> list[Array]:
        """To or from the layout that is carried: (in, out), but for `diagonal`'s last layer."""
        return [weights[0].mT, *(w if self._fast else w.mT for w in weights[1:])]

    def _equations(self, rule: RuleParameters, shared: Shared) -> ContrastiveHebbian:
        gamma, eta, updates = cast(Any, (rule.gamma, rule.eta, shared.euler_updates))
        return ContrastiveHebbian(gamma, eta, self.dynamics, shared.dt, updates)

    def _epoch(
        self, weights: Weights, rule: RuleParameters, shared: Shared
    ) -> tuple[Weights, Array]:
        """The next weights, and the norm of each term of each layer's update."""
        if self._fast:
            return diagonal.epoch(weights, shared.s, rule, self.wide)
        equations, layers = self._equations(rule, shared), as_layers(weights)
        summed = jax.tree.leaves(equations.contrastive(layers, Batch(shared.x, shared.y)))
        contrastive = [rule.learning_rate * term for term in summed]
        hebbian = jax.tree.leaves(equations.hebbian(layers, shared.x))
        total = list(map(jnp.add, contrastive, hebbian))
        terms = [x for layer in zip(contrastive, hebbian, total, strict=True) for x in layer]
        return [w + change for w, change in zip(weights, total, strict=True)], norms(terms[:-2])

    def _measure(self, weights: Weights, rule: RuleParameters, shared: Shared) -> Records:
        def fit(mapping: Array) -> Records:
            """How well a map, (out, in), does the task."""
            output = mapping if self.diagonal else mapping @ shared.x.T
            return {
                "error": jnp.sum((shared.y.T - output) ** 2),
                "mode_strength": jnp.diagonal(mapping)[: len(shared.s)],
            }

        if self._fast:
            records = diagonal.fit(weights[0], weights[1], shared.s, self.wide)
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


def norms(matrices: Weights) -> Array:
    return jnp.stack([jnp.linalg.norm(matrix) for matrix in matrices])
