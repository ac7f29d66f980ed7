"""The network that a config names: one of the paper's, or the user's own."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from featjax.base import checks, code
from featjax.models import AlexNet, ResNet50
from featjax.training.classifier import weight_bytes
from featjax.training.network import named_layers

_BUILT_IN: dict[str, Any] = {"alexnet": AlexNet, "resnet50": ResNet50}
# The layers at which the paper states its claims.
_HEADLINES = {"alexnet": "pool3", "resnet50": "post_pool"}


class Architecture(NamedTuple):
    """A checked model.

    Attributes:
      units: the size of each named layer, in the model's order.
      usual: the layers to probe unless others are asked for.
      headline: the layer for claims; the last of a user's model.
      working_floats: a training step's memory for each image, as XLA plans it on a CPU.
    """

    model: nn.Module
    units: Mapping[str, int]
    usual: Sequence[str]
    headline: str
    parameters: int
    weight_bytes: int
    working_floats: float


def is_own(name: str) -> bool:
    """Whether this names the user's model."""
    return ":" in str(name)


def group(name: str) -> str:
    """The config group that holds this architecture's settings. A user's model has AlexNet's."""
    try:
        return "alexnet" if is_own(name) else checks.choice("architecture", name, _BUILT_IN)
    except checks.InputError as error:
        raise checks.InputError(f"{error} Name your own as file.py:Class.") from None


def build(name: str, settings: Mapping[str, Any], classes: int, size: int) -> Architecture:
    """`settings` may hold more than the model's options. `size` is the images' side."""
    if is_own(name):
        try:
            source, _, attribute = name.rpartition(":")
            model = getattr(code.load(source, "model", reuse=True), attribute)
            return _measured(model(num_classes=classes), classes, size)
        except (Exception, SystemExit) as error:
            reason = str(error).partition("\n")[0]
            kind = "" if isinstance(error, checks.InputError) else f"{type(error).__name__}: "
            raise checks.InputError(f"The model {name} cannot be used. {kind}{reason}") from error
    fields = {field.name for field in dataclasses.fields(_BUILT_IN[name])}
    options = {key: value for key, value in settings.items() if key in fields}
    if "pooled" in options:
        options["pooled"] = options["pooled"] or None
    model = _BUILT_IN[name](classes, **options)
    per_pixel = 11.2 * model.width if name == "resnet50" else 0.45 * model.widths[0]
    return _measured(model, classes, size)._replace(
        headline=_HEADLINES[name], working_floats=per_pixel * size**2
    )


def _measured(model: Any, classes: int, size: int) -> Architecture:
    if not isinstance(model, nn.Module):
        raise checks.InputError("It must be a flax.linen module.")
    units: dict[str, int] = {}
    usual: list[str] = []

    def start(key: jax.Array, image: jax.Array) -> Any:
        outputs, variables = model.init_with_output(key, image, train=False)
        if not (isinstance(outputs, tuple) and len(outputs) == 2 and outputs[1]):
            raise checks.InputError("It must return (logits, activations by name).")
        if outputs[0].shape != (1, classes):
            raise checks.InputError(f"It must give num_classes logits, not {outputs[0].shape[1:]}.")
        return variables

    def measure(variables: Any, image: jax.Array) -> None:
        _, every, names = named_layers(model, variables, image)
        units.update({layer: values.size for layer, values in every.items()})
        usual.extend(names)

    image = jax.ShapeDtypeStruct((1, size, size, 3), jnp.float32)
    traced, variables = jax.make_jaxpr(start, return_shape=True)(jax.random.key(0), image)
    jax.eval_shape(measure, variables, image)
    results = (getattr(each.aval, "shape", ()) for step in traced.eqns for each in step.outvars)
    floats = sum(math.prod(shape) for shape in results if shape[:1] == (1,))
    parameters = weight_bytes(variables["params"]) // 4
    return Architecture(model, units, usual, usual[-1], parameters, weight_bytes(variables), floats)
