"""What a state has learned as named arrays, which a Dataset can hold, and back again."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from featjax import migrations
from featjax.base.checks import InputError
from featjax.models import stack
from featjax.models.stack import Layer, Layers
from featjax.sweeps.programs import is_key, without_key
from featjax.training import suitability
from featjax.training.core import State
from featjax.training.trainer import Moment, Records

# The fields of a state that are kept as one row of floats, and one of any counts and random keys.
ROWS = "rule_state", "optimizer_state", "collections"
INTEGERS = "_integers"


def learned(state: State, networks: tuple[int, ...] = ()) -> Records:
    """All that it has learned. A chunk on the host gives its number of `networks`.

    Weights are (out, in), with a convolution's window joined to its inputs.
    """
    xp = np if networks else jnp
    arrays = {}
    for number, layer in enumerate(state.layers, start=1):
        for name, x in zip(_names(layer, number), jax.tree.leaves(layer), strict=True):
            is_weights = name == f"weights_{number}"
            arrays[name] = x.reshape(*networks, -1, x.shape[-1]).mT if is_weights else x
    real = jax.tree.leaves(state.params)[0].dtype
    whole = np.dtype(f"i{real.itemsize}")
    for field in ROWS:
        leaves = [
            without_key(x).reshape(*networks, -1) for x in jax.tree.leaves(getattr(state, field))
        ]
        floats = [x.astype(real) for x in leaves if not _is_integer(x)]
        integers = [x.astype(whole) for x in leaves if _is_integer(x)]
        for name, pieces in (field, floats), (field + INTEGERS, integers):
            if pieces:
                arrays[name] = xp.concatenate(pieces, axis=-1)
    return arrays


def _is_integer(leaf: Any) -> bool:
    """Whether it has values that a float32 might not hold."""
    return np.issubdtype(leaf.dtype, np.integer) and leaf.dtype.itemsize > 2


def tree_from(arrays: Mapping[str, np.ndarray], field: str, like: PyTree, count: int) -> PyTree:
    """One of `ROWS` for so many networks, from their arrays. `like` has its shapes in one."""
    leaves, tree = jax.tree.flatten(like)
    shapes = [jax.eval_shape(without_key, x) if is_key(x) else x for x in leaves]
    rows = {False: arrays.get(field), True: arrays.get(field + INTEGERS)}
    if rows[True] is None and any(map(_is_integer, shapes)):
        rows[False], rows[True] = migrations.unpacked_state(arrays[field], shapes)
    used = {False: 0, True: 0}
    restored = []
    for leaf, shape in zip(leaves, shapes, strict=True):
        is_integer = _is_integer(shape)
        row: Any = rows[is_integer]
        values = row[:, used[is_integer] : used[is_integer] + shape.size]
        used[is_integer] += shape.size
        if not jnp.issubdtype(shape.dtype, jnp.floating):
            values = np.nan_to_num(values)  # The floats of a network that has diverged are NaN.
        values = values.astype(shape.dtype).reshape(count, *shape.shape)
        if is_key(leaf):
            kind = jax.random.key_impl(jnp.zeros((), leaf.dtype))
            values = jax.random.wrap_key_data(values, impl=kind)
        restored.append(values)
    return jax.tree.unflatten(tree, restored)


def forms(state: State) -> dict[str, str]:
    """Describes each of `ROWS`, in words that are equal if one state's can stand for another's."""
    owners = type(state.rule).__name__, "optimizer", "model"
    return {
        field: " ".join([owner, *suitability.form_of(getattr(state, field))])
        for field, owner in zip(ROWS, owners, strict=True)
    }


def snapshot(moment: Moment) -> Records:
    """A `Trainer`'s measure: what was `learned`, and the stimuli's activities as (item, unit)."""
    state = moment.state
    arrays = learned(state)
    if (stimuli := moment.extras.stimuli) is None:
        return arrays
    by_layer = state.rule.activities(state.layers, stimuli, state.loss)[1:]
    activities = {str(number): z for number, z in enumerate(by_layer, start=1)}
    for given, z in stack.run(state.layers, stimuli).activations.items():
        name = given.replace("/", ".")  # A file of results cannot hold a slash.
        if name in activities:
            raise InputError(f"The model names an activation {given!r}, as a layer is. Rename it.")
        activities[name] = jnp.asarray(z)
    for name, z in activities.items():
        by_item = z.shape[:1] == stimuli.shape[:1]
        z = z.reshape(len(z), math.prod(z.shape[1:])) if by_item else z
        arrays[f"activity_{name}"] = z.astype(moment.items.y.dtype)
    return arrays


def _names(layer: Layer, number: int) -> list[str]:
    """A layer's parameters' names in a snapshot: their paths, where shorter names would clash."""
    paths = (path for path, _ in jax.tree.leaves_with_path(layer.params))
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path in paths]
    ends = [name.rpartition(".")[2].replace("kernel", "weights") for name in names]
    return [
        f"{end if ends.count(end) == 1 else x}_{number}" for x, end in zip(names, ends, strict=True)
    ]


def parameter_sizes(layers: Layers) -> dict[str, int]:
    return {
        name: x.size
        for number, layer in enumerate(layers, start=1)
        for name, x in zip(_names(layer, number), jax.tree.leaves(layer), strict=True)
    }


def params_from(arrays: Mapping[str, np.ndarray], like: Layers, count: int) -> PyTree:
    """The parameters of so many networks with the shapes of `like`, from their arrays."""
    layers = []
    for number, layer in enumerate(like, start=1):
        leaves = []
        for name, x in zip(_names(layer, number), jax.tree.leaves(layer), strict=True):
            values = arrays[name]
            if name == f"weights_{number}":
                values = values.reshape(count, x.shape[-1], -1).mT
            leaves.append(values.reshape(count, *x.shape))
        layers.append(jax.tree.unflatten(jax.tree.structure(layer), leaves))
    return stack.parameters(layers)


def dimensions(
    shapes: Records, activities: list[Array], stimuli: int | None
) -> dict[str, tuple[str, ...]]:
    """Each array's own dimensions. They have `simulate`'s names where a size is a whole layer's."""
    units = ["input", *(f"hidden_{i}" for i in range(1, len(activities) - 1)), "property"]
    sizes = dict(zip(units, (math.prod(z.shape[1:]) for z in activities), strict=True))
    numbers = {str(number): number for number in range(1, len(units))}

    def usual(name: str) -> tuple[str, ...]:
        kind, _, rest = name.partition("_")
        if kind == "activity" and rest not in numbers:
            return ("item",)
        kind, _, rest = name.rpartition("_")
        above = units[numbers[rest]]
        below = units[numbers[rest] - 1]
        by_kind = {"weights": (above, below), "bias": (above,), "activity": ("item", above)}
        return by_kind.get(kind, ())

    def of_array(name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
        if name.removesuffix(INTEGERS) in ROWS:
            return (f"{name}_value",)
        known = sizes | {"item": stimuli}
        candidates = [*usual(name), *[""] * len(shape)]
        pairs = enumerate(zip(candidates, shape, strict=False))
        return tuple(
            dim if known.get(dim) == size else f"{name}_dim_{i}" for i, (dim, size) in pairs
        )

    return {name: of_array(name, x.shape) for name, x in shapes.items()}
