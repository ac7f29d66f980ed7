"""The multilayer perceptron of the Binary Features experiments."""

from collections.abc import Sequence

import flax.linen as nn
import jax

from featjax.base import checks


class MLP(nn.Module):
    """Leaky rectifiers, Glorot-uniform weights and zero biases, as in Hermann & Lampinen (2020).

    Its layers are named `hidden1`, `hidden2` and so on, and are read after the rectifier.

    Attributes:
      num_classes: the number of logits; 1 for a binary label.
      hidden: the width of each hidden layer.
      negative_slope: of the rectifiers; 1 makes the network linear.
    """

    num_classes: int = 1
    hidden: Sequence[int] = (256, 128, 64, 64)
    negative_slope: float = 0.2

    def __post_init__(self) -> None:
        checks.integer("num_classes", self.num_classes)
        if not isinstance(self.negative_slope, jax.Array):  # It may be traced.
            checks.array("negative_slope", self.negative_slope, ndim=0)
        vars(self).update(hidden=checks.integers("hidden", self.hidden))  # To be hashable.
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> tuple[jax.Array, dict[str, jax.Array]]:
        def dense(width: int, name: str) -> nn.Dense:
            return nn.Dense(width, kernel_init=nn.initializers.glorot_uniform(), name=name)

        x = x.reshape(len(x), -1)
        layers = {}
        for number, width in enumerate(self.hidden, start=1):
            name = f"hidden{number}"
            x = layers[name] = nn.leaky_relu(dense(width, name)(x), self.negative_slope)
        return dense(self.num_classes, "output")(x), layers
