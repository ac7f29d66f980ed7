"""A network as a stack of layers, z_l = f_l(z_{l−1}; θ_l), which is how learning rules see it."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from featjax.base import checks
from featjax.models import cpu, dropout
from featjax.models.layers import uses_cpu_forms
from featjax.models.mlp import MLP

Function = Callable[[Array], Array]
_GLOROT = nn.initializers.glorot_uniform()


class Stack(nn.Module):
    """Flax modules in a row. Each module and the plain functions that follow it are one layer.

    It returns `(output, activations)`, with the layers named `hidden1`, `hidden2` and so on.
    """

    layers: Sequence[Function]

    def __post_init__(self) -> None:
        parts = checks.several(self.layers)
        if not all(map(callable, parts)) or not any(isinstance(x, nn.Module) for x in parts):
            raise checks.InputError("layers must be a list of flax.linen modules and functions.")
        vars(self).update(layers=tuple(parts))  # To be hashable.
        super().__post_init__()

    def __call__(self, x: Array, train: bool = False) -> tuple[Array, dict[str, Array]]:
        activities = []
        for part in self.layers:
            activities += [x] * isinstance(part, nn.Module)
            x = part(x)
        return x, {f"hidden{i}": z for i, z in enumerate(activities) if i}


def dense_stack(
    widths: Sequence[int],
    activation: Function | None = jnp.tanh,
    bias: bool = True,
    *,
    kernel_init: nn.initializers.Initializer = _GLOROT,
) -> Stack:
    """Fully connected layers, with a linear output.

    Args:
      widths: of each hidden layer, and then of the output.
      activation: of the hidden layers; None makes the network linear.
      bias: whether the layers have biases, which start at zero.
      kernel_init: draws the weights; Glorot-uniform by default.
    """
    checks.instance("activation", activation, Callable | None, "a function or None")
    checks.instance("kernel_init", kernel_init, Callable, "a Flax initializer")
    if not (widths := checks.integers("widths", widths)):
        raise checks.InputError("widths must give at least the output's width, as in (128, 10).")
    dense = [nn.Dense(n, checks.flag("bias", bias), kernel_init=kernel_init) for n in widths]
    parts = [part for layer in dense for part in (activation, layer)][1:]
    return Stack([part for part in parts if part is not None])


def affine(params: Mapping[str, Array], below: Array) -> Array:
    drive = below.reshape(len(below), -1) @ params["kernel"]
    return drive + params["bias"] if "bias" in params else drive


class Layer(flax.struct.PyTreeNode):
    """f(z) = activation(drive(z)), with items in rows.

    It is a pytree of its `params`, so a gradient or an update is a `Layer` too.
    """

    params: PyTree
    module: Callable[[PyTree, Array], Array] = flax.struct.field(False, default=affine)
    activation: Function | None = flax.struct.field(False, default=None)
    name: str = flax.struct.field(False, default="")

    def drive(self, below: Array) -> Array:
        """The input to the layer's activation function."""
        return self.module(self.params, below)

    def activate(self, drive: Array) -> Array:
        return drive if self.activation is None else self.activation(drive)

    def __call__(self, below: Array) -> Array:
        return self.activate(self.drive(below))

    def vjp(self, below: Array, error: Array) -> tuple["Layer", Array]:
        """An error in this layer's activity, carried back to its parameters and to its input."""
        return jax.vjp(Layer.__call__, self, below)[1](error)

    def named(self, name: str) -> list[Array]:
        """The layer's parameters of this name, such as "kernel"."""
        return [x for path, x in jax.tree.leaves_with_path(self.params) if _is(name, path)]

    def map_kernels(self, function: Callable[..., ArrayLike], *others: "Layer") -> "Layer":
        """A copy in which each kernel is `function(kernel, *the others' kernels)`."""
        return jax.tree.map_with_path(
            lambda path, x, *rest: function(x, *rest) if _is("kernel", path) else x, self, *others
        )


Layers = list[Layer]


def _is(name: str, path: jax.tree_util.KeyPath) -> bool:
    return getattr(path[-1], "key", None) == name


def feedforward(layers: Layers, x: Array) -> list[Array]:
    """z₀ = x, and then each layer's activity."""
    return list(itertools.accumulate(layers, lambda z, layer: layer(z), initial=x))


def parameters(layers: Layers) -> dict[str, PyTree]:
    """The layers' parameters under Flax's names, which an optimiser's masks also use."""
    return {layer.name: layer.params for layer in layers}


@dataclass(frozen=True)
class Applied:
    """A Flax module as a function of its parameters. Equal ones share compiled programs."""

    module: nn.Module
    before: tuple[Function, ...] = ()
    name: str = ""

    def __call__(self, params: PyTree, below: Array) -> Array:
        with (
            nn.intercept_methods(cpu.intercept_convolutions) if uses_cpu_forms() else nullcontext()
        ):
            x = _Chain(self.before)(below)
            output = dropout.call(self.module.apply, self.module, {"params": params}, x, self.name)
        return output[0] if isinstance(output, tuple) else output


@dataclass(frozen=True)
class _Chain:
    functions: tuple[Function, ...]

    def __call__(self, x: Array) -> Array:
        return functools.reduce(lambda z, function: function(z), self.functions, x)


@dataclass(frozen=True)
class LeakyRectifier:
    negative_slope: float

    def __call__(self, x: Array) -> Array:
        return nn.leaky_relu(x, self.negative_slope)


def is_stack(model: nn.Module) -> bool:
    return type(model) in (Stack, nn.Sequential, MLP)


def layers_of(model: nn.Module, params: PyTree) -> Layers:
    """The layers of a `Stack`, an `nn.Sequential` or an `MLP`. Any other model is one layer."""
    if not is_stack(model):
        return [Layer(params, Applied(model), name="params")]
    if isinstance(model, MLP):
        names = [f"hidden{i + 1}" for i in range(len(model.hidden))]
        rectifier = LeakyRectifier(model.negative_slope)
        hidden = [Layer(params[name], affine, rectifier, name) for name in names]
        return [*hidden, Layer(params["output"], name="output")]
    parts, layers = tuple(model.layers), list[Layer]()
    starts = [i for i, part in enumerate(parts) if isinstance(part, nn.Module)]
    for start, stop in itertools.pairwise([*starts, len(parts)]):
        name = f"layers_{start}"
        module = Applied(parts[start], () if layers else parts[:start], name)
        after = parts[start + 1 : stop]
        activation = _Chain(after) if len(after) > 1 else next(iter(after), None)
        layers.append(Layer(params.get(name, {}), module, activation, name))
    return layers
