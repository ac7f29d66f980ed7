"""A network in training as named arrays, and back again."""

import math
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.families.interface import Batch
from featjax.models.stack import Layer, Layers, is_stack, parameters
from featjax.training.measures import Extras
from featjax.training.trainer import Records, Trainee, layer_shapes

STATES = "rule_state", "optimizer_state"


def learned(learner: Trainee, networks: tuple[int, ...] = ()) -> Records:
    """All that it has learned. A chunk on the host gives its number of `networks`.

    Weights are (out, in), with a convolution's window joined to its inputs. Each state is one row.
    """
    learner = learner.scored()
    kept, real = {}, jax.tree.leaves(learner.layers)[0].dtype
    for i, layer in enumerate(learner.layers, start=1):
        for name, x in zip(_names(layer, i), jax.tree.leaves(layer), strict=True):
            kept[name] = x.reshape(*networks, -1, x.shape[-1]).mT if name == f"weights_{i}" else x
    for name in STATES:
        if leaves := jax.tree.leaves(getattr(learner, name)):
            rows = [_as_row(x, networks).astype(real) for x in leaves]
            kept[name] = (np if networks else jnp).concatenate(rows, axis=-1)
    return kept


def _as_row(x: PyTree, networks: tuple[int, ...]) -> Array:
    """Integers and random keys are cut into pieces of 16 bits, which any float holds exactly."""
    if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        x = jax.random.key_data(x)
    x = (np.ascontiguousarray if networks else jnp.asarray)(x).reshape(*networks, -1)
    return x.view(np.uint16) if _is_cut(x.dtype) else x


def _is_cut(dtype: np.dtype) -> bool:
    return np.issubdtype(dtype, np.integer) and dtype.itemsize > 2


def state_from(rows: np.ndarray, like: PyTree) -> PyTree:
    """A chunk's state with the form of `like`, from its rows in a snapshot."""
    leaves, tree = jax.tree.flatten(like)
    ends = np.cumsum([_as_row(x, (len(rows),)).shape[1] for x in leaves])

    def restore(row: np.ndarray, like: PyTree) -> PyTree:
        if jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key):
            data = restore(row, jax.random.key_data(like))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(like))
        if _is_cut(like.dtype):  # The rows of a network that has diverged are NaN.
            row = np.nan_to_num(row).astype(np.uint16, order="C").view(like.dtype)
        return row.astype(like.dtype).reshape(like.shape)

    return jax.tree.unflatten(tree, map(restore, np.split(rows, ends[:-1], axis=1), leaves))


def form_of(state: PyTree, owner: str) -> str:
    """Words that are equal if one state can stand for the other."""
    leaves = (
        f"{jax.tree_util.keystr(path)}{list(x.shape)}"
        + ("" if jnp.issubdtype(x.dtype, jnp.floating) else str(x.dtype))
        for path, x in jax.tree.leaves_with_path(state)
    )
    return " ".join([owner, *leaves])


def snapshot(learner: Trainee, items: Batch, extras: Extras) -> Records:
    """A `Trainer`'s measure: what was `learned`, and the stimuli's activities as (item, unit)."""
    kept = learned(learner)
    if extras.stimuli is not None:
        layers = learner.scored().layers
        activities = learner.rule.activities(layers, extras.stimuli, items.objective)
        for i, z in enumerate(activities[1:], start=1):
            kept[f"activity_{i}"] = z.reshape(len(z), math.prod(z.shape[1:]))
    return kept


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
        for i, layer in enumerate(layers, start=1)
        for name, x in zip(_names(layer, i), jax.tree.leaves(layer), strict=True)
    }


def layers_from(arrays: Mapping[str, np.ndarray], like: Layers, *networks: int) -> Layers:
    """Layers with the shapes of `like`, for one network or for so many, from a snapshot's
    arrays."""
    layers = []
    for i, layer in enumerate(like, start=1):
        leaves = []
        for name, x in zip(_names(layer, i), jax.tree.leaves(layer), strict=True):
            values = arrays[name]
            if name == f"weights_{i}":
                values = values.reshape(*networks, x.shape[-1], -1).mT
            leaves.append(values.reshape(*networks, *x.shape))
        layers.append(jax.tree.unflatten(jax.tree.structure(layer), leaves))
    return layers


def trained_variables(model: nn.Module, snapshot: xr.Dataset, inputs: ArrayLike) -> PyTree:
    """The variables for `model.apply`, from one network of `fit` at one snapshot.

    Args:
      model: the one that was trained.
      snapshot: as in `curves.sel(seed=0, snapshot=1000)`.
      inputs: any of the model's inputs, for their shape.
    """
    checks.instance("model", model, nn.Module, "a flax.linen module")
    checks.instance("snapshot", snapshot, xr.Dataset, "a Dataset from fit")
    shape = checks.numbers("inputs", inputs).shape[1:] or (1,)
    like, arrays = layer_shapes(model, shape, np.dtype("float32")), {}
    for name, size in parameter_sizes(like).items():
        if name not in snapshot or snapshot[name].size != size:
            raise checks.InputError(
                f"snapshot must hold one {name} that fits this model and these inputs. Select "
                "one seed, one snapshot and one value of each parameter."
            )
        arrays[name] = snapshot[name].values
    own = {name: params for name, params in parameters(layers_from(arrays, like)).items() if params}
    return {"params": own} if is_stack(model) else own


def dimensions(shapes: Records, activities: list[Array]) -> dict[str, tuple[str, ...]]:
    """Each array's own dimensions. They have `simulate`'s names where a size is a whole layer's."""
    units = ["input", *(f"hidden_{i}" for i in range(1, len(activities) - 1)), "property"]
    sizes = dict(zip(units, (math.prod(z.shape[1:]) for z in activities), strict=True))
    dims: dict[str, tuple[str, ...]] = {
        name: (f"{name}_value",) for name in STATES if name in shapes
    }
    for name, x in shapes.items():
        if name in STATES:
            continue
        kind, _, number = name.rpartition("_")
        above, below = units[int(number)], units[int(number) - 1]
        usual = {"weights": (above, below), "bias": (above,), "activity": ("item", above)}
        pairs = enumerate(zip([*usual.get(kind, ()), *[""] * x.ndim], x.shape, strict=False))
        dims[name] = tuple(
            d if d == "item" or sizes.get(d) == n else f"{name}_dim_{i}" for i, (d, n) in pairs
        )
    return dims
