"""`contrastive_hebbian` with its own step size, as a way to train an `MLP`."""

import functools

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from featjax.base import checks
from featjax.models import MLP
from featjax.models.stack import layers_of, parameters
from featjax.rules.families.contrastive_hebbian import ContrastiveHebbian
from featjax.rules.families.interface import SIGMOID, SOFTMAX, SQUARED_ERROR, Batch

LOSSES = {"sigmoid": SIGMOID, "softmax": SOFTMAX, "linear": SQUARED_ERROR}


@flax.struct.dataclass
class LocalRule:
    """Contrastive Hebbian learning with feedback γ, plus η times the Hebbian term.

    Updates are means over the items. (0, 0) is gradient descent on the cross-entropy, or for a
    linear output on half the squared error, each summed over the outputs. The first three fields
    may be traced, so a rule can be passed through `jit` and `vmap`.

    Attributes:
      gamma, eta, learning_rate: as for `rules.simulate`. The rate does not scale the Hebbian term.
      dynamics: "one_step" (one hidden layer), or "euler", which settles at any depth.
      dt, euler_updates: the size and the number of the settling steps.
      output: "sigmoid", "softmax" or "linear"; by default softmax for class numbers, and sigmoid
        for a 0 or 1 for each logit.
      biases: whether they learn, as weights from a constant input with no Hebbian term.
    """

    gamma: float | Array = 0.0
    eta: float | Array = 0.0
    learning_rate: float | Array = 0.05
    dynamics: str = flax.struct.field(False, default="one_step")
    dt: float = flax.struct.field(False, default=0.5)
    euler_updates: int = flax.struct.field(False, default=30)
    output: str | None = flax.struct.field(False, default=None)
    biases: bool = flax.struct.field(False, default=True)

    def check(self, model: object) -> None:
        """Refuses a model that this rule cannot train."""
        if type(model) is not MLP or not model.hidden:
            raise checks.InputError(
                "A LocalRule trains a models.MLP with at least one hidden layer."
            )
        checks.positive("dt", self.dt)
        checks.integer("euler_updates", self.euler_updates)
        checks.choice("output", self.output or "sigmoid", LOSSES)
        settles = checks.choice("dynamics", self.dynamics, ("one_step", "euler")) == "euler"
        if not settles and len(model.hidden) > 1:
            raise checks.InputError(
                f"one_step dynamics have one hidden layer, not {len(model.hidden)}. "
                "Use dynamics='euler' for a deeper network."
            )

    @property
    def equations(self) -> ContrastiveHebbian:
        return ContrastiveHebbian(self.gamma, self.eta, self.dynamics, self.dt, self.euler_updates)

    def update(self, model: MLP, variables: PyTree, inputs: ArrayLike, labels: ArrayLike) -> PyTree:
        """The change to add to `variables`, in their structure."""
        self.check(model)
        layers, x, y = layers_of(model, variables["params"]), *map(jnp.asarray, (inputs, labels))
        classes = y.ndim == 1 and model.num_classes > 1
        y = jax.nn.one_hot(y, model.num_classes) if classes else y.reshape(len(x), -1)
        x, y = (each.astype(layers[0].params["kernel"].dtype) for each in (x, y))
        batch = Batch(x, y, LOSSES[self.output or ("softmax" if classes else "sigmoid")])
        gradients = parameters(self.equations.update(layers, (), batch)[0])
        optimizer = (optax.sgd if self.biases else descent_without_biases)(self.learning_rate)
        changes, _ = optimizer.update(gradients, optimizer.init(gradients))
        hebbian = parameters(self.equations.hebbian(layers, x))
        return {"params": jax.tree.map(lambda a, b: a + b / len(x), changes, hebbian)}

    def apply(self, model: MLP, variables: PyTree, inputs: ArrayLike) -> PyTree:
        """The `(logits, activations)` that this rule trains: with "euler", the settled ones."""
        if self.dynamics == "one_step":
            return model.apply(variables, inputs)
        if self.output is None and model.num_classes > 1:
            raise checks.InputError("The output is fed back as it settles, so name it in `output`.")
        layers, loss = layers_of(model, variables["params"]), LOSSES[self.output or "sigmoid"]
        x = jnp.asarray(inputs, layers[0].params["kernel"].dtype)
        hidden = self.equations.activities(layers, x, loss)[1:-1]
        return layers[-1](hidden[-1]), dict(zip(parameters(layers), hidden, strict=False))


def descent_without_biases(rate: float | Array) -> optax.GradientTransformation:
    biases = functools.partial(jax.tree.map, lambda x: x.ndim == 1)
    return optax.chain(optax.sgd(rate), optax.masked(optax.set_to_zero(), biases))
