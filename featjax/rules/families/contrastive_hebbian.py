"""The (γ, η) family, as Cao, Summerfield & Saxe (2020, supplement) write it."""

from collections.abc import Sequence

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.models.stack import Applied, Layer, Layers, feedforward
from featjax.rules.families import phases
from featjax.rules.families.interface import (
    Batch,
    Loss,
    Numbers,
    Rule,
    identity,
    require_elementwise,
    require_kernels,
)
from featjax.rules.families.phases import Phases
from featjax.rules.families.settling import few, settle, unsettled

DYNAMICS = ("one_step", "euler", "steady")


class ContrastiveHebbian(Rule):
    gamma: float | Array
    eta: float | Array
    dynamics: str | None = flax.struct.field(False)
    dt: float | Array
    euler_updates: int

    def settles(self, layers: Layers) -> bool:
        return len(layers) > 2 if self.dynamics is None else self.dynamics != "one_step"

    def phases(self, layers: Layers, batch: Batch) -> Phases:
        x, y, link = batch.x, batch.y, batch.objective.link or identity
        if not self.settles(layers):
            return phases.one_step(layers, x, y, link, self.gamma)
        if self.dynamics == "steady":
            return phases.steady(layers, x, y, self.gamma)
        velocity, rest = phases.dynamics(layers, x, y, link, self.gamma)
        h, delta = settle(velocity, rest, self.dt, self.euler_updates)
        return Phases(h, [*delta, y - h[-1]])

    def contrastive(self, layers: Layers, batch: Batch) -> Layers:
        """Equation 11, summed over items: ΔWᵢ / λ = δᵢ (hᵢ₋₁ᶜ)ᵀ + γ hᵢᶠ δᵢ₋₁ᵀ."""
        h, delta = both = self.phases(layers, batch)
        clamped = both.clamped(self.gamma)

        def harmony(layers: Layers) -> Array:
            total = jnp.sum(delta[0] * layers[0].drive(batch.x))
            for i, layer in enumerate(layers[1:], start=1):
                total += jnp.sum(delta[i] * layer.drive(clamped[i - 1]))
                total += jnp.sum(self.gamma * h[i] * phases.up(layer, h[i - 1], delta[i - 1]))
            return total

        return jax.grad(harmony)(layers)

    def hebbian(self, layers: Layers, x: Array) -> Layers:
        """Equation 12, summed over items: Oja's rule for η > 0, and otherwise a normalised
        anti-Hebbian rule. Biases and the last layer have no such term."""

        def term(layer: Layer, pre: Array, post: Array) -> Layer:
            def change(_: Array, w: Array, correlation: Array) -> Array:
                oja = correlation - jnp.sum(post.reshape(-1, w.shape[-1]) ** 2, axis=0) * w
                normalised = correlation / (1 + jnp.sum(w.reshape(-1, w.shape[-1]) ** 2, axis=0))
                return self.eta * jnp.where(self.eta > 0, oja, normalised)

            correlation = jax.grad(lambda layer: jnp.sum(post * layer.drive(pre)))(layer)
            return jax.tree.map(jnp.zeros_like, layer).map_kernels(change, layer, correlation)

        h = feedforward(layers, x)
        return [*map(term, layers[:-1], h, h[1:]), jax.tree.map(jnp.zeros_like, layers[-1])]

    def update(self, layers: Layers, state: PyTree, batch: Batch) -> tuple[Layers, PyTree]:
        return jax.tree.map(lambda g: -g / len(batch.x), self.contrastive(layers, batch)), state

    def apply(
        self, layers: Layers, state: PyTree, batch: Batch, updates: Layers
    ) -> tuple[Layers, PyTree]:
        terms = layers, updates, self.hebbian(layers, batch.x)
        return jax.tree.map(lambda w, u, hebbian: w + (u + hebbian / len(batch.x)), *terms), state

    def activities(self, layers: Layers, x: Array, loss: Loss) -> list[Array]:
        """Settling dynamics train the settled output."""
        z = feedforward(layers, x)
        if not self.settles(layers):
            return z
        *hidden, output = self.phases(layers, Batch(x, jnp.zeros_like(z[-1]), loss)).free
        return [x, *hidden, output if loss.link is identity else layers[-1](hidden[-1])]

    def measures(self, layers: Layers, state: PyTree, batch: Batch) -> dict[str, Array]:
        if not self.settles(layers) or self.dynamics == "steady":
            return {}
        own, link = few(batch), batch.objective.link or identity
        velocity, rest = phases.dynamics(layers, own.x, own.y, link, self.gamma)
        end = settle(velocity, rest, self.dt, self.euler_updates)
        return {"unsettled": unsettled(velocity, rest, end)}

    def check(self, layers: Layers, batch: Batch) -> None:
        if len(layers) < 2 or layers[-1].activation or batch.objective.link is None:
            raise InputError(
                "contrastive_hebbian needs a hidden layer, a linear output, and as its loss the "
                "squared error or a cross-entropy, summed over the outputs."
            )
        if not self.settles(layers) and len(layers) > 2:
            raise InputError(
                f"one_step dynamics have one hidden layer, not {len(layers) - 1}. "
                "Use dynamics='euler' for a deeper network."
            )
        require_elementwise("contrastive_hebbian", layers, batch.x)
        require_kernels("contrastive_hebbian", layers)
        for layer, z in zip(layers, feedforward(layers, batch.x)[1:], strict=True):
            if [w.shape[-1] for w in layer.named("kernel")] not in ([], [z.shape[-1]]):
                raise InputError("contrastive_hebbian needs at most one kernel in each layer.")
        if self.dynamics == "steady" and not (
            batch.objective.link is identity and all(map(_is_matrix, layers))
        ):
            raise InputError(
                "steady dynamics need the squared error, and dense_stack(widths, activation=None, "
                "bias=False). Use dynamics='euler'."
            )


def _is_matrix(layer: Layer) -> bool:
    own = layer.module
    dense = isinstance(own, Applied) and type(own.module) is nn.Dense and not own.before
    return dense and not layer.activation and not layer.named("bias")


def contrastive_hebbian(
    gamma: Numbers = 0.0,
    eta: Numbers = 0.0,
    *,
    dynamics: str | None = None,
    dt: Numbers | None = None,
    euler_updates: int | Sequence[int] = 99,
) -> Rule:
    """Contrastive Hebbian learning with feedback γ, plus η times a Hebbian term.

    ΔW = optimiser(contrastive(γ)) + Hebbian(η), by equations 11 and 12 of Cao, Summerfield & Saxe
    (2020, supplement). (0, 0) is backpropagation. Both terms are means over the batch, so on N
    items `simulate`'s (η, λ) is (N η, `optax.sgd(N λ)`) here.

    Args:
      gamma: the strength of top-down feedback.
      eta: the strength of Hebbian learning; anti-Hebbian below zero. No rate scales it.
      dynamics: "one_step", "euler" or "steady", as for `simulate`. By default "one_step" for one
        hidden layer, and otherwise "euler" with a `dt` of 0.5.
      dt, euler_updates: the size and the number of Euler's steps. `dt` is 0.05, as in `simulate`.
    """
    if dynamics is not None:
        checks.choice("dynamics", dynamics, DYNAMICS)
    return ContrastiveHebbian(
        checks.each(checks.number, "gamma", gamma),
        checks.each(checks.number, "eta", eta),
        dynamics,
        checks.each(checks.positive, "dt", (0.05 if dynamics else 0.5) if dt is None else dt),
        checks.each(checks.integer, "euler_updates", euler_updates),
    )
