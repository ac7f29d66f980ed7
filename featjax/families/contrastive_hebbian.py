"""The free and clamped phases of contrastive Hebbian learning, under its three dynamics.

Equations 8 to 10 of Cao, Summerfield & Saxe (2020), with activations as in Xie & Seung (2003):

    dhᵢ/dt = −hᵢ + f(Wᵢ hᵢ₋₁ + bᵢ + γ Wᵢ₊₁ᵀ hᵢ₊₁)          h₀ = x, and the output gets no feedback
    dδᵢ/dt = −δᵢ + f′ · (γ Wᵢ δᵢ₋₁ + Wᵢ₊₁ᵀ δᵢ₊₁)           δ₀ = 0, δ_D = y − h_D

The first line is the free phase. The second is its scaled contrast with the clamped phase,
δᵢ = γ^(i−D) (hᵢᶜ − hᵢᶠ), where f′ is the slope between the two phases. Carrying δ is exact, and
finite at γ = 0, where it is backpropagation's error.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.families.interface import (
    Batch,
    Loss,
    Numbers,
    Rule,
    identity,
    require_elementwise,
    require_kernels,
    require_no_collections,
)
from featjax.families.numbers import count
from featjax.families.settling import first_items, settle, solve_positive, speed_left
from featjax.models.stack import Applied, Function, Layer, Layers, LeakyRectifier, feedforward

DYNAMICS = ("one_step", "euler", "steady")
# The paper's rules, as (γ, η) on its task.
NAMED = {
    "gradient descent": (0.0, 0.0),
    "contrastive Hebbian": (1.0, 0.0),
    "quasi-predictive coding": (-1.0, 0.0),
    "Hebbian": (0.0, 0.001),
    "anti-Hebbian": (0.0, -0.001),
    "strong Hebbian": (0.0, 0.1),
    "strong anti-Hebbian": (0.0, -0.1),
}


class Phases(NamedTuple):
    """h and δ of layers 1 to D, each (item, unit)."""

    free: list[Array]
    contrast: list[Array]

    def clamped(self, gamma: ArrayLike) -> list[Array]:
        depth = len(self.free)
        pairs = enumerate(zip(self.free, self.contrast, strict=True), start=1)
        return [h + gamma ** (depth - i) * delta for i, (h, delta) in pairs]


def carry_up(layer: Layer, below: Array, change: Array) -> Array:
    """W · change."""
    return jax.jvp(layer.drive, (below,), (change,))[1]


def carry_down(layer: Layer, below: Array, above: Array) -> Array:
    """Wᵀ · above."""
    return jax.vjp(layer.drive, below)[1](above)[0]


def slope(f: Function | None, a: Array, b: Array) -> ArrayLike:
    """The slope (f(b) − f(a)) / (b − a), even where a small γ leaves that difference to
    rounding."""
    if f is None:
        return 1
    if isinstance(f, LeakyRectifier):
        span = jnp.abs(a) + jnp.abs(b)
        rising = (jnp.maximum(a, 0) + jnp.maximum(b, 0)) / jnp.where(span > 0, span, 1)
        leak = f.negative_slope.value
        return leak + (1 - leak) * jnp.where(span > 0, rising, 1)
    far = jnp.abs(b - a) > jnp.finfo(a.dtype).eps ** (1 / 3) * jnp.abs(f(a))
    midway = jax.jvp(f, ((a + b) / 2,), (jnp.ones_like(a),))[1]
    return jnp.where(far, (f(b) - f(a)) / jnp.where(far, b - a, 1), midway)


def one_step_phases(layers: Layers, x: Array, y: Array, link: Function, gamma: ArrayLike) -> Phases:
    """A sweep up and a sweep down: hᶠ = f(a + γ W₂ᵀ ŷ) and hᶜ = f(a + γ W₂ᵀ y), a = W₁x + b."""
    first, last = layers
    a = first.drive(x)
    h = first(x)
    y_hat = link(last(h))
    free = a + gamma * carry_down(last, h, y_hat)
    gap = carry_down(last, h, y - y_hat)
    contrast = gap * slope(first.activation, free, free + gamma * gap)
    return Phases([first.activate(free), y_hat], [contrast, y - y_hat])


def euler_dynamics(
    layers: Layers, batch: Batch, gamma: ArrayLike
) -> tuple[Callable[[Phases], Phases], Phases]:
    """The velocity, with the output clamped throughout, and rest. Both leave out δ_D."""
    x = batch.x
    link = batch.objective.link or identity
    first = layers[0].drive(x)
    hidden = len(layers) - 1

    def velocity(state: Phases) -> Phases:
        h = state.free
        delta = [*state.contrast, batch.masked(batch.y - state.free[-1])]
        to_h = []
        to_delta = []
        for i, (layer, above) in enumerate(itertools.pairwise(layers)):
            free = (layer.drive(h[i - 1]) if i else first) + gamma * carry_down(
                above, h[i], h[i + 1]
            )
            gap = carry_down(above, h[i], delta[i + 1])
            if i:
                gap += gamma * carry_up(layer, h[i - 1], delta[i - 1])
            to_h.append(layer.activate(free))
            to_delta.append(gap * slope(layer.activation, free, free + gamma ** (hidden - i) * gap))
        to_h.append(link(layers[-1](h[-2])))
        return jax.tree.map(jnp.subtract, Phases(to_h, to_delta), state)

    rest = [jnp.zeros_like(z) for z in feedforward(layers, x)[1:]]
    return velocity, Phases(rest, rest[:-1])


def steady_phases(layers: Layers, x: Array, y: Array, gamma: ArrayLike) -> Phases:
    """A linear network's fixed point, by eliminating one layer at a time. NaN if it is unstable.

    From the top, hᵢ = Kᵢ⁻¹ Wᵢ hᵢ₋₁ with Kᵢ = I − γ Wᵢ₊₁ᵀ Kᵢ₊₁⁻¹ Wᵢ₊₁ and K_D = I. From the bottom,
    δᵢ = Lᵢ⁻¹ Wᵢ₊₁ᵀ δᵢ₊₁ with Lᵢ = I − γ Wᵢ Lᵢ₋₁⁻¹ Wᵢᵀ and L₁ = I. Rescaling the layers makes the
    coupling symmetric for γ > 0 and skew for γ < 0, so the fixed point is stable exactly when
    every K is positive definite.
    """

    def eliminated(weights: list[Array]) -> list[Array]:
        """Each matrix with the feedback of those before it folded in, K⁻¹W; the last first."""
        folded = [weights[0]]
        for previous, w in itertools.pairwise(weights):
            k = jnp.eye(len(w), dtype=w.dtype) - gamma * previous.T @ folded[-1]
            folded.append(solve_positive(k, w))
        return folded[::-1]

    kernels = [layer.params["kernel"] for layer in layers]
    h = [x]
    for w in eliminated([kernel.T for kernel in kernels[::-1]]):
        h.append(h[-1] @ w.T)
    delta = [y - h[-1]]
    for w in eliminated(kernels[1:]):
        delta.insert(0, delta[0] @ w.T)
    return Phases(h[1:], delta)


class ContrastiveHebbian(Rule):
    _settling_steps = ("euler_updates",)
    gamma: float | Array
    eta: float | Array
    dynamics: str | None = flax.struct.field(False)
    dt: float | Array
    euler_updates: int

    def settles(self, layers: Layers) -> bool:
        return len(layers) > 2 if self.dynamics is None else self.dynamics != "one_step"

    def phases(self, layers: Layers, batch: Batch) -> Phases:
        x = batch.x
        y = batch.y
        link = batch.objective.link or identity
        if not self.settles(layers):
            return one_step_phases(layers, x, y, link, self.gamma)
        if self.dynamics == "steady":
            return steady_phases(layers, x, y, self.gamma)
        velocity, rest = euler_dynamics(layers, batch, self.gamma)
        h, delta = settle(velocity, rest, self.dt, self.euler_updates)
        return Phases(h, [*delta, batch.masked(y - h[-1])])

    def contrastive(self, layers: Layers, batch: Batch) -> Layers:
        """Equation 11, summed over items: ΔWᵢ / λ = δᵢ (hᵢ₋₁ᶜ)ᵀ + γ hᵢᶠ δᵢ₋₁ᵀ."""
        h, delta = both = self.phases(layers, batch)
        clamped = both.clamped(self.gamma)

        def harmony(layers: Layers) -> Array:
            total = jnp.sum(delta[0] * layers[0].drive(batch.x))
            for i, layer in enumerate(layers[1:], start=1):
                total += jnp.sum(delta[i] * layer.drive(clamped[i - 1]))
                total += jnp.sum(self.gamma * h[i] * carry_up(layer, h[i - 1], delta[i - 1]))
            return total

        return jax.grad(harmony)(layers)

    def hebbian(self, layers: Layers, x: Array) -> Layers:
        """Equation 12, summed over items: Oja's rule for η > 0, and otherwise a normalised
        anti-Hebbian rule. Biases and the last layer have no such term."""

        def term(layer: Layer, pre: Array, post: Array) -> Layer:
            def change(_: Array, w: Array, correlation: Array) -> Array:
                activity = jnp.sum(post.reshape(-1, w.shape[-1]) ** 2, axis=0)
                norm = jnp.sum(w.reshape(-1, w.shape[-1]) ** 2, axis=0)
                # Choosing between the rules once for each unit is cheaper than for each weight.
                gain = self.eta * jnp.where(self.eta > 0, 1, 1 / (1 + norm))
                decay = self.eta * jnp.where(self.eta > 0, activity, 0)
                return gain * correlation - decay * w

            correlation = jax.grad(lambda layer: jnp.sum(post * layer.drive(pre)))(layer)
            return jax.tree.map(jnp.zeros_like, layer).map_kernels(change, layer, correlation)

        h = feedforward(layers, x)
        return [*map(term, layers[:-1], h, h[1:]), jax.tree.map(jnp.zeros_like, layers[-1])]

    def epoch_terms(
        self, layers: Layers, batch: Batch, learning_rate: ArrayLike
    ) -> tuple[list[Array], list[Array]]:
        """The contrastive and the Hebbian change of each parameter in one of the paper's epochs."""
        summed = jax.tree.leaves(self.contrastive(layers, batch))
        hebbian = jax.tree.leaves(self.hebbian(layers, batch.x))
        return [learning_rate * term for term in summed], hebbian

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
        velocity, rest = euler_dynamics(layers, first_items(batch), self.gamma)
        end = settle(velocity, rest, self.dt, self.euler_updates)
        return {"unsettled": speed_left(velocity, rest, end)}

    def check(self, layers: Layers, batch: Batch) -> None:
        reason = "its free and clamped phases would each need statistics of their own"
        require_no_collections("contrastive_hebbian", layers, reason)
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
    module = layer.module
    dense = isinstance(module, Applied) and type(module.module) is nn.Dense and not module.before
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
        count("euler_updates", euler_updates),
    )
