"""One network's training run, as a pure function: the loop over epochs and what it records."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from featjax.rules import diagonal, equations, settling
from featjax.rules.equations import Layers, Phases, Rule
from featjax.sweeps.forms import Forms

TERMS = ("contrastive", "hebbian", "total")


class Network(NamedTuple):
    """What differs from cell to cell. `nudge` is the relative size of a push at every stop."""

    weights: Layers
    rule: Rule
    nudge: Array


class Shared(NamedTuple):
    """What all cells share. Changing these values needs no new compilation.

    Attributes:
      x, y: the items, in the singular basis.
      s: the singular values.
      gaps: for each stop, the epochs since the one before.
      slots: for each stop, its place among the snapshots; past the last if it is not one.
    """

    x: Array
    y: Array
    s: Array
    gaps: Array
    slots: Array
    dt: Array
    euler_updates: Array


@dataclass(frozen=True)
class Trajectory:
    """The choices that shape the compiled program."""

    dynamics: str
    diagonal: bool
    record: frozenset[str]
    snapshots: int

    def __call__(self, network: Network, shared: Shared, forms: Forms) -> dict[str, Any]:
        """The records at every stop, and under "weights" the snapshots."""
        weights = self._swap(network.weights)
        pushes = _signs([w.size for w in weights], shared.x.dtype)
        (turns,) = _signs([shared.gaps.size], shared.x.dtype)
        shapes = [w.shape for w in weights]
        nudged = forms.apart(lambda w, size, push: w * (1 + size * push))

        def to_next_stop(state: Any, stop: Any) -> Any:
            (weights, kept), (gap, slot, turn) = state, stop
            if forms.kernel and self.dynamics != "one_step":
                # Much of a deep network's rule space diverges, and these epochs are dear.
                gap = jnp.where(jnp.isnan(weights[0][0, 0]), 0, gap)
            weights, norms = self._train(weights, network.rule, shared, gap, forms)
            records = self._measure(weights, network.rule.gamma, shared, forms)
            if "update_norm" in self.record:
                records["update_norm"] = norms
            flat = [w.ravel() for w in weights]
            kept = [lax.dynamic_update_index_in_dim(k, w, slot, 0) for k, w in _zip(kept, flat)]
            weights = [
                nudged(w, network.nudge * turn, push).reshape(shape)
                for w, push, shape in _zip(flat, pushes, shapes)
            ]
            return (weights, kept), records

        kept = [jnp.zeros((self.snapshots + 1, w.size), w.dtype) for w in weights]
        stops = shared.gaps, shared.slots, turns
        (_, kept), records = lax.scan(to_next_stop, (weights, kept), stops)
        if self.snapshots:
            records["weights"] = self._swap([k[:-1].reshape(-1, *s) for k, s in _zip(kept, shapes)])
        return records

    @property
    def _fast(self) -> bool:
        return self.diagonal and self.dynamics == "one_step"

    def _swap(self, weights: Layers) -> list[Array]:
        """To or from the layout that is carried: `diagonal` has the first layer transposed."""
        return [weights[0].mT if self._fast else weights[0], *weights[1:]]

    def phases(
        self, weights: Layers, x: Array, y: Array, gamma: Array, shared: Shared, forms: Forms
    ) -> Phases:
        if self.dynamics == "euler":
            return settling.euler(weights, x, y, gamma, shared.dt, shared.euler_updates, forms)
        if self.dynamics == "steady":
            return settling.steady(weights, x, y, gamma)
        return equations.one_step(weights, x, y, gamma)

    def _train(
        self, weights: Layers, rule: Rule, shared: Shared, epochs: Array, forms: Forms
    ) -> tuple[Layers, Array]:
        """The weights after `epochs`, and the summed norms of the updates, (layer, term)."""

        def epoch(state: tuple[Layers, Array]) -> tuple[Layers, Array]:
            weights, sums = state
            if self._fast:
                weights, norms = diagonal.epoch(weights, shared.s, rule, forms)
            else:
                weights, norms = self._epoch(weights, rule, shared, forms)
            return weights, sums + norms if "update_norm" in self.record else sums

        state = weights, jnp.zeros(len(TERMS) * (len(weights) - 1) + 1, shared.x.dtype)
        if forms.kernel and self._fast:
            # Two epochs a turn let XLA alternate between buffers instead of copying them.
            state, epochs = _repeat(lambda s: epoch(epoch(s)), epochs // 2, state), epochs % 2
        weights, sums = _repeat(epoch, epochs, state)
        last = sums[-1:]  # The last layer's update is all contrastive.
        return weights, jnp.concatenate([sums, jnp.zeros_like(last), last]).reshape(-1, len(TERMS))

    def _epoch(
        self, weights: Layers, rule: Rule, shared: Shared, forms: Forms
    ) -> tuple[Layers, Array]:
        """The next weights, and the norm of each term of each layer's update."""
        phases = self.phases(weights, shared.x, shared.y, rule.gamma, shared, forms)
        updates = equations.updates(weights, shared.x, phases, rule)
        total = updates.total()
        hidden = zip(updates.contrastive, updates.hebbian, total, strict=False)
        terms = [*(term for layer in hidden for term in layer), total[-1]]
        norms = jnp.sqrt(_squared_norms(terms, forms))
        return [w + change for w, change in _zip(weights, total)], norms

    def _measure(
        self, weights: Layers, gamma: Array, shared: Shared, forms: Forms
    ) -> dict[str, Array]:
        """Always includes the trained error and the weight norms, which reveal divergence."""

        def fit(mapping: Array) -> dict[str, Array]:
            """How well a map, (out, in), does the task."""
            output = mapping if self.diagonal else mapping @ shared.x.T
            step = mapping.shape[1] + 1  # From one diagonal entry to the next.
            return {
                "error": forms.apart(lambda a, b: jnp.sum((a - b) ** 2))(shared.y.T, output),
                "mode_strength": mapping.ravel()[: len(shared.s) * step : step],
            }

        norms = jnp.sqrt(_squared_norms(weights, forms))
        if self._fast and diagonal.is_wide(weights, shared.s):
            records = diagonal.wide_fit(weights, shared.s)
        else:
            records = fit(functools.reduce(lambda below, w: w @ below, self._swap(weights)))
        trained = records
        if self.dynamics != "one_step":
            # The settled network is linear, so its response to the basis vectors is its map.
            basis = jnp.eye(shared.x.shape[1], dtype=shared.x.dtype)
            nothing = jnp.zeros((len(basis), shared.y.shape[1]), basis.dtype)
            trained = fit(self.phases(weights, basis, nothing, gamma, shared, forms).free[-1].T)
        records = records | {f"settled_{name}": value for name, value in trained.items()}
        records["weight_norm"] = norms
        wanted = self.record | {"settled_error", "weight_norm"}
        return {name: value for name, value in records.items() if name in wanted}


def _repeat(step: Callable[[Any], Any], times: Array, state: Any) -> Any:
    return lax.fori_loop(0, times, lambda _, state: step(state), state)


def _zip(*sequences: Any) -> Any:
    return zip(*sequences, strict=True)


def _squared_norms(matrices: Layers, forms: Forms) -> Array:
    return jnp.stack([jnp.sum(forms.column_squares(matrix)) for matrix in matrices])


def _signs(sizes: list[int], dtype: Any) -> list[np.ndarray]:
    """Fixed random signs."""
    rng = np.random.default_rng(0)
    return [rng.choice(np.array([-1, 1], dtype), size) for size in sizes]
