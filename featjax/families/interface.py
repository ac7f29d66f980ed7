"""What a learning rule is, and what it is shown."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, PyTree

from featjax.base.checks import InputError
from featjax.models.stack import Function, Layers, feedforward

# A rule's parameter, or several to sweep.
Numbers = float | Sequence[float] | np.ndarray


def identity(x: Array) -> Array:
    return x


@dataclass(frozen=True)
class Loss:
    """A loss in Optax's style, `function(outputs, targets)`, summed over each item's outputs.

    If its gradient is ŷ − y, then `link` turns the outputs into ŷ.
    """

    function: Callable[[Array, Array], Array]
    link: Function | None = None

    def each(
        self, outputs: Array, y: Array, feedback: Array | None = None
    ) -> Float[Array, " item"]:
        """Each item's loss, on the outputs that get `feedback`."""
        # One item at a time, so that it does not matter whether the function averages over items.
        if feedback is None:
            return jax.vmap(lambda z, y: self.function(z[None], y[None]).sum())(outputs, y)
        return jax.vmap(self._masked)(outputs[:, None], y[:, None], feedback[:, None])

    def _masked(self, outputs: Array, y: Array, feedback: Array) -> Array:
        values = self.function(jnp.where(feedback, outputs, 0), jnp.where(feedback, y, 0))
        if values.shape == feedback.shape:
            return jnp.where(feedback, values, 0).sum()
        # The function has summed over outputs, so take off what the masked ones, at 0, added.
        blank = self.function(jnp.zeros_like(outputs), jnp.zeros_like(y)).sum()
        rest = values.sum() - jnp.where(feedback.all(), 0, blank * (~feedback).mean(dtype=y.dtype))
        return jnp.where(feedback.any(), rest, 0)


SQUARED_ERROR = Loss(optax.l2_loss, identity)
SIGMOID = Loss(optax.sigmoid_binary_cross_entropy, jax.nn.sigmoid)
SOFTMAX = Loss(optax.softmax_cross_entropy, jax.nn.softmax)


class Batch(flax.struct.PyTreeNode):
    """What a rule learns from at one step.

    Attributes:
      x, y: inputs and targets, with items in rows.
      key: for random numbers. It depends on the seed and the step alone.
      step: the updates made so far.
      feedback: which entries of `y` are targets; None if all are. `loss` leaves the others out.
        There `y` holds the network's own answer, so that a rule which subtracts finds no error.
    """

    x: Array
    y: Array
    objective: Loss = flax.struct.field(False, default=SQUARED_ERROR)
    key: Array = flax.struct.field(default=None)
    step: Array = flax.struct.field(default=None)
    feedback: Array | None = None

    def take(self, rows: Array | np.ndarray | slice) -> "Batch":
        """These of its items."""
        feedback = None if self.feedback is None else self.feedback[rows]
        return self.replace(x=self.x[rows], y=self.y[rows], feedback=feedback)

    def masked(self, values: Array) -> Array:
        """Values for each item and output, with 0 where there is no feedback."""
        return values if self.feedback is None else jnp.where(self.feedback, values, 0)

    def losses(self, outputs: Array) -> Float[Array, " item"]:
        return self.objective.each(outputs, self.y, self.feedback)

    def loss(self, outputs: Array) -> Float[Array, ""]:
        """The mean over items."""
        return self.losses(outputs).mean()


class Rule(flax.struct.PyTreeNode):
    """A learning rule is `(init, update)`, over a list of `models.Layer`.

    A subclass declares its numbers as fields, any of which `fit` can sweep. They are traced, so
    use `jnp.where` on them, not `if`. A choice that shapes the program is declared with
    `flax.struct.field(pytree_node=False)`. Only `update` must be written.
    """

    # Whether it would be another rule if the whole model were taken for one layer.
    needs_layers: ClassVar[bool] = True
    # Its numbers that are the step of a finite difference, which rounding must not swamp.
    differences: ClassVar[tuple[str, ...]] = ()
    # Its numbers that only `init` uses, which therefore cannot change when training is continued.
    initial_only: ClassVar[tuple[str, ...]] = ()
    # Its numbers that it only passes to `settling.settle`, as the count of steps.
    _settling_steps: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: object) -> None:
        # JAX takes two dataclasses with the same fields for one pytree, and `jit` may then run one
        # rule's program for the other. So the class itself is a static field.
        cls.__annotations__ = {**inspect.get_annotations(cls), "_family": type}
        cls._family = flax.struct.field(False, default=cls, kw_only=True, repr=False)  # type: ignore[attr-defined]
        super().__init_subclass__(**options)

    def init(self, layers: Layers, batch: Batch) -> PyTree:
        """The rule's own state, such as feedback weights or traces."""
        return ()

    def update(self, layers: Layers, state: PyTree, batch: Batch) -> tuple[Layers, PyTree]:
        """What stands in for the gradient of the batch's loss, and the next state."""
        raise NotImplementedError(f"{type(self).__name__} must define update.")

    def apply(
        self, layers: Layers, state: PyTree, batch: Batch, updates: Layers
    ) -> tuple[Layers, PyTree]:
        """Adds the optimiser's updates. A term that it must not scale goes here."""
        return optax.apply_updates(layers, updates), state

    def activities(self, layers: Layers, x: Array, loss: Loss) -> list[Array]:
        """How the network predicts: x, and then each layer's activity."""
        return feedforward(layers, x)

    def measures(self, layers: Layers, state: PyTree, batch: Batch) -> dict[str, Array]:
        """Further things to record, each a number or a number for each layer. `batch` is all of
        the training set. `fit` warns if "unsettled" is large."""
        return {}

    def check(self, layers: Layers, batch: Batch) -> None:
        """Raises a ValueError for a network that it cannot train. It may use only their shapes."""


def require_elementwise(rule: str, layers: Layers, x: Array) -> None:
    """Refuses activations that change a layer's shape, for a rule that adds feedback to a drive."""
    for layer, below in zip(layers, feedforward(layers, x), strict=False):
        if layer.drive(below).shape != layer(below).shape:
            raise InputError(
                f"{rule} needs activations that keep a layer's shape. Put pooling or flattening in "
                "the next layer, as in nn.Sequential([pool, nn.Conv(...)])."
            )


def require_kernels(rule: str, layers: Layers) -> None:
    """Refuses weights not named "kernel", which a rule would take for biases and pass over."""
    for layer in layers:
        if sum(x.ndim > 1 for x in jax.tree.leaves(layer)) > len(layer.named("kernel")):
            raise InputError(f"{rule} needs weights to be named 'kernel', as Flax's own are.")


def require_no_collections(rule: str, layers: Layers, reason: str) -> None:
    """Refuses batch normalisation and its kin, for a rule that they would make another."""
    for layer in layers:
        if layer.collections:
            raise InputError(
                f"{rule} cannot train a model with {layer.collections[0]}, since {reason}. "
                "nn.LayerNorm has no such state."
            )


def standard_normal(key: Array, like: PyTree) -> PyTree:
    """Gaussian noise with the shapes of `like`, which is the same in float32 and float64.

    It is one draw, since each takes a second to compile.
    """
    flat, unravel = ravel_pytree(like)
    return unravel(jax.random.normal(key, flat.shape, jnp.float32).astype(flat.dtype))
