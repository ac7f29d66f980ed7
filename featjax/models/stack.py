"""A network as a stack of layers, z_l = f_l(z_{l−1}; θ_l), which is how learning rules see it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from featjax.models import cpu, modes
from featjax.models.alexnet import LayeredAlexNet
from featjax.models.bridge import Bridge
from featjax.models.layers import StaticNumber, uses_cpu_forms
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
            if isinstance(part, nn.Module):
                activities.append(x)
            x = part(x, **modes.switches(part, train))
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

    @property
    def collections(self) -> list[str]:
        """The names of its module's other variables, such as "batch_stats"."""
        return list(self.module.collections()) if isinstance(self.module, Applied) else []

    def vjp(self, below: Array, error: Array) -> tuple["Layer", Array]:
        """An error in this layer's activity, carried back to its parameters and to its input."""
        return jax.vjp(Layer.__call__, self, below)[1](error)

    def named(self, name: str) -> list[Array]:
        """The layer's parameters of this name, such as "kernel". An embedding is a kernel."""
        return [x for path, x in jax.tree.leaves_with_path(self.params) if _is(name, path)]

    def map_kernels(self, function: Callable[..., ArrayLike], *others: "Layer") -> "Layer":
        """A copy in which each kernel is `function(kernel, *the others' kernels)`."""
        return jax.tree.map_with_path(
            lambda path, x, *rest: function(x, *rest) if _is("kernel", path) else x, self, *others
        )


Layers = list[Layer]


def _is(name: str, path: jax.tree_util.KeyPath) -> bool:
    key = getattr(path[-1], "key", None)
    return key == name or (name, key) == ("kernel", "embedding")


def feedforward(layers: Layers, x: Array) -> list[Array]:
    """z₀ = x, and then each layer's activity."""
    return list(itertools.accumulate(layers, lambda z, layer: layer(z), initial=x))


def run(layers: Layers, x: Array) -> modes.Pass:
    """The feedforward pass, with what the modules name and what they leave in their collections."""
    activations: dict[str, Array] = {}
    collections: dict[str, PyTree] = {}
    for layer in layers:
        if not isinstance(layer.module, Applied):
            x = layer(x)
            continue
        result = layer.module.run(layer.params, x)
        if layer.name == modes.WHOLE:
            return result
        x = layer.activate(result.outputs)
        activations |= modes.by_name(result.activations, layer.name)
        for collection, tree in result.collections.items():
            collections.setdefault(collection, {})[layer.name] = tree
    return modes.Pass(x, activations, collections)


def parameters(layers: Layers) -> PyTree:
    """The model's "params", as Flax has them. It is the inverse of `layers_of`."""
    if layers[0].name == modes.WHOLE:
        return layers[0].params
    return {layer.name: layer.params for layer in layers if layer.params}


@dataclass(frozen=True)
class Applied:
    """A Flax module as a function of its parameters. Equal ones share compiled programs.

    Attributes:
      before: functions that are applied to its input.
      name: of its layer, under which the model keeps its variables.
    """

    module: nn.Module
    before: tuple[Function, ...] = ()
    name: str = modes.WHOLE

    def __call__(self, params: PyTree, below: Array) -> Array:
        return self.run(params, below).outputs

    def run(self, params: PyTree, below: Array) -> modes.Pass:
        key_of = modes.current().key_of
        key = key_of(self.name) if key_of else None
        variables = {"params": params, **self.collections()}
        fast = nn.intercept_methods(cpu.intercept_convolutions) if uses_cpu_forms() else None
        with fast or nullcontext():
            return modes.apply(self.module, variables, _Chain(self.before)(below), key)

    def collections(self) -> dict[str, PyTree]:
        """This module's part of the model's collections."""
        collections = modes.current().collections
        if self.name == modes.WHOLE:
            return dict(collections)
        return {name: tree[self.name] for name, tree in collections.items() if self.name in tree}


@dataclass(frozen=True)
class _Chain:
    functions: tuple[Function, ...]

    def __call__(self, x: Array) -> Array:
        return functools.reduce(lambda z, function: function(z), self.functions, x)


@dataclass(frozen=True)
class LeakyRectifier:
    negative_slope: StaticNumber

    def __call__(self, x: Array) -> Array:
        return nn.leaky_relu(x, self.negative_slope.value)


def _parts(model: nn.Module) -> tuple[Function, ...]:
    """The modules and functions of a model that runs them in a row; otherwise none."""
    if isinstance(model, Bridge):
        return model.structure.parts
    return tuple(model.layers) if type(model) in (Stack, nn.Sequential) else ()


def is_tied(model: nn.Module) -> bool:
    """Whether a row of layers holds one module in several of them, which then share weights."""
    if isinstance(model, Bridge):
        return model.structure.tied
    by_part = [set(map(id, _modules_in(part))) for part in _parts(model)]
    return sum(map(len, by_part)) != len(set().union(*by_part))


def _modules_in(value: object) -> Iterator[nn.Module]:
    if isinstance(value, nn.Module):
        yield value
        names = (field.name for field in dataclasses.fields(value) if field.name != "parent")
        value = [getattr(value, name, None) for name in names]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for member in value:
            yield from _modules_in(member)


def is_stack(model: nn.Module) -> bool:
    """Whether the model divides into layers that each have their own parameters."""
    return type(model) in (MLP, LayeredAlexNet) or (bool(_parts(model)) and not is_tied(model))


def ignores_mode(model: nn.Module) -> bool:
    """Whether it is known to compute the same in training as in evaluation."""
    kinds = {type(part) for part in _parts(model) if isinstance(part, nn.Module)}
    return type(model) is MLP or bool(
        kinds and kinds <= {nn.Dense, nn.Conv, nn.Embed, nn.LayerNorm}
    )


def layers_of(model: nn.Module, params: PyTree) -> Layers:
    """The layers of a model that `is_stack`. Any other model is one layer."""
    if not is_stack(model):
        return [Layer(params, Applied(model), name=modes.WHOLE)]
    if isinstance(model, LayeredAlexNet):
        return [
            Layer(params[name], Applied(*stage, name), None if name == "fc8" else nn.relu, name)
            for name, stage in model.stages().items()
        ]
    if isinstance(model, MLP):
        names = [f"hidden{i + 1}" for i in range(len(model.hidden))]
        rectifier = LeakyRectifier(StaticNumber(model.negative_slope))
        hidden = [Layer(params[name], affine, rectifier, name) for name in names]
        return [*hidden, Layer(params["output"], name="output")]
    parts = _parts(model)
    modules = {i: part for i, part in enumerate(parts) if isinstance(part, nn.Module)}
    layers = list[Layer]()
    for start, stop in itertools.pairwise([*modules, len(parts)]):
        name = f"layers_{start}"
        module = Applied(modules[start], () if layers else parts[:start], name)
        after = parts[start + 1 : stop]
        activation = _Chain(after) if len(after) > 1 else next(iter(after), None)
        layers.append(Layer(params.get(name, {}), module, activation, name))
    return layers
