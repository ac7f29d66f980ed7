"""A model with its weights and its input normalisation, run on uint8 images in batches."""

import collections
import functools
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from featjax import migrations
from featjax.base import checks, machine
from featjax.base.shapes import Pixels
from featjax.families import numbers
from featjax.families.interface import SOFTMAX, Rule
from featjax.models import AlexNet, ResNet50, bridge, hub, modes, stack
from featjax.models.alexnet import block_activations
from featjax.models.traced import with_numbers
from featjax.sweeps import programs, worker
from featjax.sweeps.programs import pad_cells
from featjax.training import core, store, suitability, tracing
from featjax.training.trainer import size_of

_BATCH_SIZE = 64


def checked_images(name: str, images: Any) -> Any:
    """Refuses images that are not uint8 and NHWC. They may be rendered or read on demand."""
    first = np.asarray(images[:1]) if hasattr(images, "shape") and images.shape else None
    if first is None or first.dtype != np.uint8 or first.ndim != 4 or not first.size:
        given = type(images).__name__ if first is None else f"{first.dtype} {images.shape}"
        raise checks.InputError(
            f"{name} must be a uint8 array of (image, height, width, channel), not {given}."
        )
    return images


def normalise(images: jax.Array, mean: np.ndarray, std: np.ndarray) -> jax.Array:
    return (images.astype(jnp.float32) / 255 - mean) / std


def initial_variables(model: nn.Module, seed: int, shape: Sequence[int], gain: float = 1) -> PyTree:
    """What `model.init(jax.random.key(seed), images)` gives, with the kernels times `gain`."""
    key = jax.random.key(seed)
    image = np.zeros((1, *shape[1:]), np.float32)
    try:
        like = jax.ShapeDtypeStruct(image.shape, image.dtype)
        variables = modes.initialise(model.lazy_init, model, key, like)
    except flax.errors.LazyInitError:  # Its initial values depend on its input.
        variables = modes.initialise(model.init, model, key, image)

    def scaled(path: jax.tree_util.KeyPath, x: jax.Array) -> np.ndarray | jax.Array:
        return np.asarray(x) * gain if path[-1] == jax.tree_util.DictKey("kernel") else x

    return variables if gain == 1 else jax.tree.map_with_path(scaled, variables)


def has_own_activities(rule: Rule | None) -> bool:
    """Whether the rule's networks may answer otherwise than by the feedforward pass."""
    return rule is not None and type(rule).activities is not Rule.activities


def named_layers(
    model: nn.Module, variables: PyTree, x: jax.Array, rule: Rule | None = None
) -> tuple[jax.Array, dict[str, jax.Array], list[str]]:
    """The logits, every layer that the model can name, in order, and its usual ones' names."""
    logits, usual, _ = modes.apply(model, variables, x)
    if rule and has_own_activities(rule):
        model = suitability.model_for(rule, model)
        with core.running(model, rule, modes.Mode(modes.collections_of(variables))):
            layers = stack.layers_of(model, variables["params"])
            _, *hidden, logits = rule.activities(layers, x, SOFTMAX)
        if hidden and isinstance(model, AlexNet):
            return logits, block_activations(hidden), list(usual)
        usual = {f"hidden{i}": z for i, z in enumerate(hidden, start=1)} or usual
        return logits, usual, list(usual)
    if not isinstance(model, AlexNet | ResNet50):
        return logits, usual, list(usual)
    # XLA keeps only the pass whose results are used.
    outputs: PyTree = model.apply(variables, x, every_block=True)
    logits, every = outputs
    if "pre_pool" in usual:
        *blocks, last = every.items()
        every = dict([*blocks, ("pre_pool", blocks[-1][1]), last])
    return logits, every, list(usual)


def chosen_layers(asked: Sequence[str], known: Collection[str], whole: Sequence[str]) -> list[str]:
    """The layers that were asked for, where "all" stands for the `whole` list."""
    by_request = (whole if x == "all" else [checks.choice("layer", x, known)] for x in asked)
    return list(dict.fromkeys(name for names in by_request for name in names))


@programs.tuned_jit(static_argnums=(0, 1))
def _forward(
    model: tracing.Static[nn.Module],
    layers: tuple[str, ...] | None,
    model_numbers: dict[str, float],
    variables: PyTree,
    rule: Rule | None,
    images: jax.Array,
    mean: np.ndarray,
    std: np.ndarray,
) -> tuple[jax.Array, dict[str, jax.Array]]:
    # An untrained layer's signal is a small part of its values, which accelerators would round off.
    with jax.default_matmul_precision("highest"):
        x = normalise(images, mean, std)
        module = with_numbers(model.code, model_numbers)
        logits, every, usual = named_layers(module, variables, x, rule)
    whole = [name for name in every if name != "pre_pool"]  # That is the last block again.
    every = {"logits": logits, **every}
    chosen = usual if layers is None else chosen_layers(layers, every, whole)
    return logits, collections.OrderedDict((name, every[name]) for name in chosen)


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A model that is ready to be shown uint8 images.

    Attributes:
      model: a linen module that returns its logits, or `(logits, activations)`.
      variables: its parameters and batch statistics.
      mean, std: of each channel. Images are divided by 255 and then normalised by these.
      source: for results to record: a pretrained model's `commit` and `preprocessing`.
      rule: one whose networks settle before they answer. The logits and the activations are then
        the settled ones.
    """

    model: nn.Module
    variables: PyTree
    mean: float | Sequence[float] | np.ndarray = 0.0
    std: float | Sequence[float] | np.ndarray = 1.0
    source: Mapping[str, str] = field(default_factory=dict)
    rule: Rule | None = None

    def __post_init__(self) -> None:
        checks.instance("model", self.model, nn.Module, "a flax.linen module")
        checks.instance("variables", self.variables, Mapping, "the model's dict of variables")
        checks.instance("source", self.source, Mapping, "a dict")
        checks.instance("rule", self.rule, Rule | None, "a rule, or None")
        if self.rule:  # Networks that answer by the feedforward pass share their programs.
            settles = has_own_activities(self.rule)
            vars(self).update(rule=numbers.single(self.rule) if settles else None)
        checks.array("mean", self.mean)
        if checks.array("std", self.std).min() <= 0:
            raise checks.InputError(f"std must be above 0, not {self.std!r}.")

    def batches(
        self, images: Any, layers: str | Sequence[str] | None
    ) -> Iterator[tuple[slice, tuple[jax.Array, dict[str, jax.Array]]]]:
        """Some rows at a time, with their `(logits, activations)`. The last batch is padded."""
        checked_images("images", images)
        chosen = None if layers is None else tuple(np.ravel(layers).tolist())
        size = min(_BATCH_SIZE, len(images))
        shape = images.shape[-1:]
        statistics = [
            np.broadcast_to(np.asarray(value, np.float32), shape) for value in (self.mean, self.std)
        ]
        variables = jax.device_put(self.variables)
        model, model_numbers = tracing.without_numbers(self._static_model(images.shape[1:]))
        forward = functools.partial(_forward, model, chosen, model_numbers, variables, self.rule)
        for start in range(0, len(images), size):
            worker.check()
            rows = slice(start, min(start + size, len(images)))
            if isinstance(images, jax.Array):
                batch = images[np.minimum(np.arange(start, start + size), len(images) - 1)]
            else:
                batch = pad_cells(np.asarray(images[rows]), size)
            yield rows, forward(batch, *statistics)

    @functools.cached_property
    def _static_models(self) -> dict[tuple[int, ...], tracing.Static[nn.Module]]:
        return {}

    def _static_model(self, shape: tuple[int, ...]) -> tracing.Static[nn.Module]:
        """A user's model is traced once for each shape of image, not for every batch."""
        if shape not in self._static_models:
            image = jax.ShapeDtypeStruct((1, *shape), np.float32)

            def run(variables: PyTree, x: jax.Array) -> PyTree:
                return named_layers(self.model, variables, x, self.rule)[:2]

            self._static_models[shape] = tracing.static(
                self.model,
                lambda: tracing.traced_digest(run, self.variables, image),
                type(self.rule) if self.rule else None,
            )
        return self._static_models[shape]

    def nnx_module(self) -> Any:
        """A new NNX module with these weights, if the model was one. It takes normalised images."""
        return bridge.nnx_module(self.model, self.variables, jax.random.key(0))

    def logits(self, images: Pixels) -> np.ndarray:
        """The logits, as (image, class)."""
        return np.concatenate([logits for _, (logits, _) in self.batches(images, ())])[
            : np.shape(images)[0]
        ]

    def activations(
        self, images: Pixels, layers: str | Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        """The usual layers or these, as float32 (image, unit). "all" and "logits" may be named."""
        by_layer: dict[str, np.ndarray] = {}
        for rows, (_, named) in self.batches(images, layers):
            if not by_layer:
                units = {name: values[0].size for name, values in named.items()}
                count = np.shape(images)[0]
                size = 4 * count * sum(units.values())
                machine.require_memory(size, "Holding these activations", "Ask for fewer layers.")
                by_layer = {name: machine.aligned_array((count, n)) for name, n in units.items()}
            for name, values in by_layer.items():
                values[rows] = np.reshape(named[name], (-1, values.shape[1]))[: len(values[rows])]
        return by_layer

    @functools.cached_property
    def digest(self) -> str:
        """A digest of its weights, its mean and its SD."""
        statistics = [np.asarray(x, np.float32) for x in (self.mean, self.std)]
        return store.weights_digest([self.variables, statistics])

    def __repr__(self) -> str:
        count = sum(leaf.size for leaf in jax.tree.leaves(self.variables.get("params")))
        return f"Network({bridge.name_of(self.model)}, {count:,} parameters)"


def pretrained(name: str | os.PathLike[str]) -> Network:
    """A ResNet or AlexNet with its own mean and SD, to look into or to fine-tune.

    `name` is one on Hugging Face, perhaps with `@revision`; or a folder, or a file of weights.
    """
    name = str(checks.instance("name", name, str | os.PathLike, "a hub name or a path"))
    if not (in_flax := hub.in_flax(files := hub.locate(name))):
        raise checks.InputError(
            f"{name} is no plain ResNet in one safetensors file, with plain preprocessing. Only "
            "those can be fine-tuned; `probe` takes any model."
        )
    model, variables, preprocessing = in_flax
    source = {
        "commit": files.commit,
        "preprocessing": f"mean {preprocessing.mean}, SD {preprocessing.std}",
    }
    return Network(model, variables, preprocessing.mean, preprocessing.std, source)


class Architecture:
    """An image model's layers and sizes, found by tracing it on one image of `size` pixels a side.

    Attributes:
      classes: how many logits it gives.
      units: the size of each named layer, in the model's order.
      usual: the layers that are probed unless others are asked for.
      parameters, weight_bytes: how many it learns, and the size of all its variables.
      working_floats: the values that it computes for one image.
    """

    def __init__(self, model: bridge.Model, size: int) -> None:
        self.model = model = bridge.as_linen(model)
        self._shape = (1, *[checks.integer("size", size)] * 2, 3)

        def start(key: jax.Array, image: jax.Array) -> PyTree:
            outputs, variables = modes.initialise(model.init_with_output, model, key, image)
            if not (isinstance(outputs, tuple) and len(outputs) == 2 and outputs[1]):
                raise checks.InputError("The model must return (logits, activations by name).")
            self.classes: int = outputs[0].size
            return variables

        def measure(variables: PyTree, image: jax.Array) -> None:
            _, every, self.usual = named_layers(model, variables, image)
            self.units: dict[str, int] = {layer: values.size for layer, values in every.items()}

        image = jax.ShapeDtypeStruct(self._shape, jnp.float32)
        traced, variables = jax.make_jaxpr(start, return_shape=True)(jax.random.key(0), image)
        jax.eval_shape(measure, variables, image)
        shapes = (getattr(x.aval, "shape", ()) for step in traced.eqns for x in step.outvars)
        self.working_floats: float = sum(math.prod(x) for x in shapes if x[:1] == (1,))
        self.parameters = size_of(variables["params"])
        self.weight_bytes = 4 * size_of(variables)

    def untrained(self, seed: int = 0, init_gain: float = 1.0) -> Network:
        """The network from which `train_classifier` starts. It sees images in [0, 1]."""
        return Network(self.model, initial_variables(self.model, seed, self._shape, init_gain))

    def digest(self) -> str:
        """Changes with any edit to what the model computes, in imported code too."""
        traced = store.computation(self.model, self._shape[1:])
        return f"{migrations.model_digest(self.model)}<{traced}>"
