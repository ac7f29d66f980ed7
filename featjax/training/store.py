"""Trained models and their checkpoints on disk, named by everything that shaped them. Where a
model's code lives is no part of that."""

import contextlib
import dataclasses
import inspect
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from featjax import migrations
from featjax.base import checks
from featjax.base.shapes import Json, Pixels
from featjax.datasets import Images, Navon, Trifeature
from featjax.files import atomic, cache
from featjax.migrations import digest
from featjax.models import MLP, AlexNet, ResNet18, ResNet50, modes
from featjax.sweeps import worker
from featjax.sweeps.programs import is_key, without_key
from featjax.training.tracing import fields_of, plain, traced_digest

FORMAT_VERSION = 1
# Raise this whenever the same description would give other weights: after a change to the results
# of the training loop, a built-in model or a renderer.
RECIPE_VERSION = 1
_BUILT_IN = (AlexNet, ResNet18, ResNet50, MLP, Trifeature, Navon)


def find(
    cache: Path,
    model: nn.Module,
    recipe: Json,
    train: tuple[Pixels, np.ndarray],
    val: tuple[Pixels, np.ndarray],
    *,
    claim: bool = False,
) -> "Entry":
    """Where this model is, or will be. `train` and `val` are (images, class numbers).

    An entry of version 0.1 serves if its key could not have stood for another model. That key
    missed edits to imported code, so the first description to `claim` it keeps it.
    """
    entry = Entry(cache, describe(model, recipe, train, val))
    usual = recipe.get("precision", "float32") == "float32" and RECIPE_VERSION == 1
    usual &= not {"start", "rule", "step"} & set(recipe)
    if entry.folder.exists() or not usual or not repr_is_enough(model):
        return entry
    earlier = Entry(cache, migrations.old_model_key(model, recipe, train, val))
    mark = earlier.folder / "claimed_by"
    if not earlier.folder.exists() or (mark.exists() and mark.read_text() != entry.folder.name):
        return entry
    with contextlib.suppress(OSError):  # A store may be shared, and read-only.
        if claim and not mark.exists():
            atomic.write_bytes(mark, entry.folder.name.encode())
    return earlier


class Entry:
    """One model's folder. `read` and `write` take the name of a file in it, such as "model"."""

    def __init__(self, cache: Path, settings: Mapping[str, object]) -> None:
        self._settings = {"format_version": FORMAT_VERSION, **settings}
        name = migrations.digest(json.dumps(self._settings, sort_keys=True).encode())[:24]
        self.folder = cache / "models" / name

    def path(self, kind: str) -> Path:
        return self.folder / f"{kind}.npz"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for any other run that is training this model."""
        with cache.locked_entry(self.folder, self._settings, worker.check):
            yield

    def write(self, kind: str, tree: PyTree) -> None:
        leaves = jax.tree.leaves_with_path(jax.device_get(jax.tree.map(without_key, tree)))
        arrays = {_name(path): leaf for path, leaf in leaves}
        atomic.write_arrays(self.path(kind), {"format_version": FORMAT_VERSION, **arrays})

    def read(self, kind: str, like: PyTree) -> PyTree:
        """A tree with the shapes of `like`; None if there is none, or it is damaged."""
        path = self.path(kind)
        if not path.exists():
            return None
        arrays = atomic.read_arrays(path) or {}
        leaves, tree = jax.tree.flatten_with_path(like)
        shapes = {"format_version": (), **{_name(key): without_key(x).shape for key, x in leaves}}
        if {name: array.shape for name, array in arrays.items()} != shapes:
            warnings.warn(f"{path} is damaged, so its model is trained again.", stacklevel=2)
            return None
        checks.integer(f"The format version of {path}", arrays["format_version"], 1, FORMAT_VERSION)
        return jax.tree.unflatten(tree, [_as_like(arrays[_name(key)], x) for key, x in leaves])


def _as_like(array: Any, like: Any) -> Any:
    return (
        jax.random.wrap_key_data(array, impl=jax.random.key_impl(like)) if is_key(like) else array
    )


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def describe(
    model: nn.Module, recipe: Json, train: Sequence[PyTree], val: Sequence[PyTree]
) -> Json:
    """Describes all that shapes a model. `train` and `val` are (images, class numbers)."""
    sets = {
        name: {**_images(images), "labels": digest(np.ascontiguousarray(labels, "<i8"))}
        for name, (images, labels) in {"train": train, "val": val}.items()
    }
    described = plain(model)
    if type(model) not in _BUILT_IN:
        described["computation"] = computation(model, train[0].shape[1:])
    return {"recipe_version": RECIPE_VERSION, "model": described, **recipe, **sets}


def weights_digest(variables: PyTree) -> str:
    return digest(json.dumps(plain(variables), sort_keys=True).encode())


def repr_is_enough(value: object) -> bool:
    """Whether models that differ must differ in `repr`, as closures and arrays need not."""
    if isinstance(value, tuple | list | Mapping):
        return all(map(repr_is_enough, value.values() if isinstance(value, Mapping) else value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return repr_is_enough(fields_of(value))
    if callable(value):
        return "<" not in getattr(value, "__qualname__", "<") and not inspect.ismethod(value)
    return value is None or isinstance(value, str | int | float | np.generic | np.dtype)


def _images(images: Pixels) -> dict[str, object]:
    """The built-in datasets need not be drawn."""
    if isinstance(images, Images) and type(images.dataset) in _BUILT_IN:
        dataset = plain(images.dataset)
        dataset.pop("font", None)  # Its digest stands for it, wherever it is kept.
        return {"dataset": dataset, "items": digest(np.ascontiguousarray(images.items, "<i8"))}
    pixels = np.ascontiguousarray(images)
    return {"shape": pixels.shape, "pixels": digest(pixels)}


def computation(model: nn.Module, shape: tuple[int, ...]) -> str:
    """A digest of what a user's model computes as it starts, trains and is tested.

    It sees through closures, imports and notebooks, and is blind to comments and file names.
    """

    def everything(key: jax.Array, images: jax.Array) -> PyTree:
        variables = modes.initialise(model.init, model, key, images)

        def trained(params: PyTree) -> PyTree:
            after = modes.apply(model, {**variables, "params": params}, images, key)
            return after.outputs.sum(), after.collections

        gradients = jax.grad(trained, has_aux=True)(variables["params"])
        return variables, gradients, modes.apply(model, variables, images).outputs

    images = jax.ShapeDtypeStruct((2, *shape), jnp.float32)
    return traced_digest(everything, jax.random.key(0), images)
