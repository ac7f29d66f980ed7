"""Any rule of the (γ, η) space, as a way to train an `MLP`."""

from typing import Any

import flax.struct
import jax
import jax.numpy as jnp

from featjax import checks
from featjax.models import MLP
from featjax.rules import equations, nonlinear

_OUTPUTS = {"sigmoid": jax.nn.sigmoid, "softmax": jax.nn.softmax, "linear": lambda z: z}


def _static(default: Any) -> Any:
    return flax.struct.field(pytree_node=False, default=default)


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

    gamma: Any = 0.0
    eta: Any = 0.0
    learning_rate: Any = 0.05
    dynamics: str = _static("one_step")
    dt: float = _static(0.5)
    euler_updates: int = _static(30)
    output: str | None = _static(None)
    biases: bool = _static(True)

    def check(self, model: Any) -> None:
        """Refuses a model that this rule cannot train."""
        if type(model) is not MLP or not model.hidden:
            raise checks.InputError(
                "A LocalRule trains a models.MLP with at least one hidden layer."
            )
        checks.positive("dt", self.dt)
        checks.integer("euler_updates", self.euler_updates)
        checks.choice("output", self.output or "sigmoid", _OUTPUTS)
        settles = checks.choice("dynamics", self.dynamics, ("one_step", "euler")) == "euler"
        if not settles and len(model.hidden) > 1:
            raise checks.InputError(
                f"one_step dynamics have one hidden layer, not {len(model.hidden)}. "
                "Use dynamics='euler' for a deeper network."
            )

    def update(self, model: MLP, variables: Any, inputs: Any, labels: Any) -> Any:
        """The change to add to `variables`, in their structure."""
        self.check(model)
        x, y = jnp.reshape(inputs, (len(inputs), -1)), jnp.asarray(labels)
        classes = y.ndim == 1 and model.num_classes > 1
        network = self._network(model, variables, "softmax" if classes else "sigmoid")
        y = jax.nn.one_hot(y, model.num_classes) if classes else y.reshape(len(x), -1)
        x, y = (each.astype(network.weights[0].dtype) for each in (x, y))
        phases = self._phases(network, x, y)
        rule = equations.Rule(self.gamma, self.eta / len(x), self.learning_rate / len(x))
        activity = [x, *network.feedforward(x)]
        kernels = equations.updates(network.weights, x, phases, rule, activity).total()
        biases = [self.biases * rule.learning_rate * each.sum(axis=0) for each in phases.contrast]
        layers = zip(_names(model), kernels, biases, strict=True)
        return {"params": {name: {"kernel": w.T, "bias": b} for name, w, b in layers}}

    def apply(self, model: MLP, variables: Any, inputs: Any) -> Any:
        """The `(logits, activations)` that this rule trains: with "euler", the settled ones."""
        if self.dynamics == "one_step":
            return model.apply(variables, inputs)
        if self.output is None and model.num_classes > 1:
            raise checks.InputError("The output is fed back as it settles, so name it in `output`.")
        network = self._network(model, variables, "sigmoid")
        x = jnp.reshape(inputs, (len(inputs), -1)).astype(network.weights[0].dtype)
        *hidden, _ = self._phases(network, x, jnp.zeros((len(x), model.num_classes), x.dtype)).free
        return network.drive(-1, hidden[-1]), dict(zip(_names(model), hidden, strict=False))

    def _network(self, model: MLP, variables: Any, usual_output: str) -> nonlinear.Rectifiers:
        layers = [variables["params"][name] for name in _names(model)]
        return nonlinear.Rectifiers(
            [layer["kernel"].T for layer in layers],
            [layer["bias"] for layer in layers],
            model.negative_slope,
            _OUTPUTS[self.output or usual_output],
        )

    def _phases(self, network: nonlinear.Rectifiers, x: Any, y: Any) -> equations.Phases:
        if self.dynamics == "one_step":
            return nonlinear.one_step(network, x, y, self.gamma)
        return nonlinear.euler(network, x, y, self.gamma, self.dt, self.euler_updates)


def _names(model: MLP) -> list[str]:
    return [*(f"hidden{i + 1}" for i in range(len(model.hidden))), "output"]
