"""One network's training, as a pure JAX function: the loop over epochs and what it records."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from featjax.rules import equations
from featjax.rules.equations import Layers, Phases, Rule
from featjax.rules.linear import settling
from featjax.rules.linear.backends import diagonal
from featjax.rules.linear.backends.interface import TERMS, Networks, Stops

Records = dict[str, Array]


class Shared(NamedTuple):
    """A `Problem`'s values on the device. `diagonal.py` does without x and y."""

    x: Array
    y: Array
    s: Array
    pushes: Layers
    dt: Array
    euler_updates: Array


def through_stops(
    weights: Layers,
    pushes: Layers,
    stops: Stops,
    count: Array,
    train: Callable[[Layers, Array, Array], tuple[Layers, Records]],
) -> tuple[Layers, Records]:
    """The weights after the first `count` stops, and their records.

    `train(weights, first, last)` does the epochs from `first` up to `last`.
    """

    def to_next(index: Array, state: Any) -> Any:
        weights, done, records = state
        nudge, until = stops.nudges[index], done + stops.gaps[index]
        weights = [w * (1 + nudge * push) for w, push in zip(weights, pushes, strict=True)]
        weights, found = train(weights, done, until)
        return weights, until, jax.tree.map(lambda r, x: r.at[index].set(x), records, found)

    _, shapes = jax.eval_shape(train, weights, stops.start, stops.start)
    records = jax.tree.map(lambda x: jnp.zeros((len(stops.gaps), *x.shape), x.dtype), shapes)
    weights, _, records = lax.fori_loop(0, count, to_next, (list(weights), stops.start, records))
    return weights, records


def phases(
    dynamics: str, weights: Layers, x: Array, y: Array, gamma: Array, dt: Any, euler_updates: Any
) -> Phases:
    if dynamics == "euler":
        return settling.euler(weights, x, y, gamma, dt, euler_updates)
    if dynamics == "steady":
        return settling.steady(weights, x, y, gamma)
    return equations.one_step(weights, x, y, gamma)


@dataclass(frozen=True)
class Trajectory:
    """The choices that shape the compiled program, as `Problem` describes them."""

    dynamics: str
    diagonal: bool
    wide: bool
    record: frozenset[str]

    def __call__(
        self, network: Networks, arguments: tuple[Shared, Stops, Array]
    ) -> tuple[Layers, Records]:
        shared, stops, count = arguments

        def epoch(_: Array, state: tuple[Layers, Array]) -> tuple[Layers, Array]:
            weights, norms = self._epoch(state[0], network.rule, shared)
            return weights, state[1] + norms if "update_norm" in self.record else state[1]

        def train(weights: Layers, first: Array, last: Array) -> tuple[Layers, Records]:
            sums = jnp.zeros(len(TERMS) * (len(weights) - 1) + 1, shared.s.dtype)
            weights, sums = lax.fori_loop(first, last, epoch, (weights, sums))
            final = sums[-1:]  # The last layer's update is all contrastive.
            records = self._measure(weights, network.rule.gamma, shared)
            records["update_norm"] = jnp.concatenate([sums, 0 * final, final]).reshape(-1, 3)
            return weights, {name: records[name] for name in self.record}

        weights, pushes = self._swap(network.weights), self._swap(shared.pushes)
        trained, records = through_stops(weights, pushes, stops, count, train)
        return self._swap(trained), records

    @property
    def _fast(self) -> bool:
        return self.diagonal and self.dynamics == "one_step"

    def _swap(self, weights: Any) -> list[Array]:
        """To or from the layout that is carried: `diagonal` has the first layer transposed."""
        return [weights[0].mT if self._fast else weights[0], *weights[1:]]

    def _phases(self, weights: Layers, x: Array, y: Array, gamma: Array, shared: Shared) -> Phases:
        return phases(self.dynamics, weights, x, y, gamma, shared.dt, shared.euler_updates)

    def _epoch(self, weights: Layers, rule: Rule, shared: Shared) -> tuple[Layers, Array]:
        """The next weights, and the norm of each term of each layer's update."""
        if self._fast:
            return diagonal.epoch(weights, shared.s, rule, self.wide)
        settled = self._phases(weights, shared.x, shared.y, rule.gamma, shared)
        updates = equations.updates(weights, shared.x, settled, rule)
        total = updates.total()
        hidden = zip(updates.contrastive, updates.hebbian, total, strict=False)
        terms = [*(term for layer in hidden for term in layer), total[-1]]
        return [w + change for w, change in zip(weights, total, strict=True)], norms(terms)

    def _measure(self, weights: Layers, gamma: Array, shared: Shared) -> Records:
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
            records = fit(functools.reduce(lambda below, w: w @ below, weights))
        trained = records
        if self.dynamics != "one_step":
            # The settled network is linear, so its response to the basis vectors is its map.
            basis = jnp.eye(shared.x.shape[1], dtype=shared.x.dtype)
            nothing = jnp.zeros((len(basis), shared.y.shape[1]), basis.dtype)
            trained = fit(self._phases(weights, basis, nothing, gamma, shared).free[-1].T)
        settled = {f"settled_{name}": value for name, value in trained.items()}
        return records | settled | {"weight_norm": norms(weights)}


def norms(matrices: Layers) -> Array:
    return jnp.stack([jnp.linalg.norm(matrix) for matrix in matrices])
