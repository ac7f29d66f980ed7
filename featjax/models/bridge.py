"""An NNX module as a linen module, which is the one form that the rest of featjax knows."""

import contextvars
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import flax.core
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array
from jaxtyping import PyTree

from featjax.base import checks
from featjax.models import modes

# A linen module, an NNX module, or a function that makes an NNX module from `nnx.Rngs`.
Model = Any
# NNX's parameters, its batch statistics and all its other variables go in these collections.
_COLLECTIONS = "params", "batch_stats", "state"
# While a bridge runs: what each of its module's children has returned, by the child's `id`.
_returned = contextvars.ContextVar[dict[int, list[Any]]]("returned")


def is_nnx(model: object) -> bool:
    nnx = sys.modules.get("flax.nnx")  # It is slow to import, and whoever uses it has done so.
    return nnx is not None and isinstance(model, nnx.Module)


def as_linen(model: Model) -> nn.Module:
    if isinstance(model, nn.Module):
        return model
    if is_nnx(model):
        structure = Structure(model)
        return Bridge(structure, structure.variables_of(model))
    words = "a Flax module, or a function from nnx.Rngs to an NNX module"
    checks.instance("model", model, Callable, words)
    with checks.explained(f"model must be {words}"):
        from flax import nnx

        abstract = nnx.eval_shape(lambda: model(nnx.Rngs(0)))
    return Bridge(Structure(checks.instance("model", abstract, nnx.Module, words)), model)


def name_of(model: nn.Module) -> str:
    return repr(model.structure) if isinstance(model, Bridge) else type(model).__name__


def without_source(model: nn.Module) -> nn.Module:
    """The model without any initial weights, which may be large, or traced."""
    return Bridge(model.structure) if isinstance(model, Bridge) else model


def nnx_module(model: nn.Module, variables: PyTree, key: Array) -> Any:
    if not isinstance(model, Bridge):
        raise checks.InputError("The model is linen's. Use model.apply(state.variables, x).")
    module = model.structure.module_with(variables, key)
    module.eval()
    return module


class Structure:
    """All of an NNX module but its values.

    Attributes:
      parts: the layers and functions of an `nnx.Sequential` whose layers share nothing.
      tied: whether it is an `nnx.Sequential` whose layers share weights.
    """

    def __init__(self, module: Any) -> None:
        from flax import nnx

        self._name = type(module).__name__
        self._graph, *states, streams = _split(module)
        self._trees = list(map(jax.tree.structure, states))
        self._paths = [list(_by_path(state)) for state in states]
        self._streams = jax.eval_shape(lambda: streams) if _is_concrete(streams) else streams
        self.parts: tuple[Callable[..., Any], ...] = ()
        self.tied = False
        if type(module) is nnx.Sequential:
            layers = [layer for layer in module.layers if is_nnx(layer)]
            apart = sum(len(_by_path(_split(layer)[1])) for layer in layers)
            self.tied = apart != len(self._paths[0])
            self.parts = tuple(Bridge(Structure(x)) if is_nnx(x) else x for x in module.layers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self._graph == other._graph

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return self._name

    def variables_of(self, module: Any) -> dict[str, PyTree]:
        """A module's values, laid out as linen would have them."""
        _, *states, _ = _split(module)
        collections = zip(_COLLECTIONS, map(_by_path, states), strict=True)
        return {name: traverse_util.unflatten_dict(flat) for name, flat in collections if flat}

    def module_with(self, variables: PyTree, key: Array) -> Any:
        """The inverse of `variables_of`. The module's random streams start from `key`."""
        from flax import nnx

        states = []
        for name, tree, paths in zip(_COLLECTIONS, self._trees, self._paths, strict=True):
            flat = traverse_util.flatten_dict(variables.get(name, {}))
            states.append(jax.tree.unflatten(tree, [flat[path] for path in paths]))
        shapes, tree = jax.tree.flatten(self._streams)
        streams = [_fresh(like, jax.random.fold_in(key, i)) for i, like in enumerate(shapes)]
        return nnx.merge(self._graph, *states, jax.tree.unflatten(tree, streams))


class Bridge(nn.Module):
    """Returns `(outputs, activations)`. If the module names no activations, they are what its
    children return.

    Attributes:
      source: the module's variables, or the function that makes it. Only `init` needs them.
    """

    structure: Structure
    source: Any = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def has_own_weights(self) -> bool:
        """Whether it starts from the same weights, whatever its key."""
        return not callable(self.source)

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> tuple[Array, dict[str, Array]]:
        from flax import nnx

        if self.is_initializing():
            self._put(self._initial_variables())
        key = self.make_rng("dropout") if train else jax.random.key(0)
        module = self.structure.module_with(self.variables, jax.random.fold_in(key, 0))
        if train:
            module.train()
        else:
            module.eval()
        options: dict[str, Any] = dict(modes.switches(module, train))
        if "rngs" in inspect.signature(type(module).__call__).parameters:
            options["rngs"] = nnx.Rngs(jax.random.fold_in(key, 1))
        result, of_children = _call_and_watch_children(module, x, options)
        outputs, activations = modes.split_result(result)
        activations |= modes.by_name(nnx.to_pure_dict(nnx.pop(module, nnx.Intermediate)))
        if train:
            self._put(modes.collections_of(self.structure.variables_of(module)))
        return outputs, activations or of_children

    def _initial_variables(self) -> dict[str, PyTree]:
        from flax import nnx

        if self.has_own_weights:
            return flax.core.unfreeze(self.source)  # Linen has frozen it.
        return self.structure.variables_of(self.source(nnx.Rngs(self.make_rng("params"))))

    def _put(self, variables: PyTree) -> None:
        for collection, tree in variables.items():
            if self.is_mutable_collection(collection):
                for name, values in tree.items():
                    self.put_variable(collection, name, values)


def _split(module: Any) -> tuple[Any, ...]:
    """Splits a module into its graph, its states in the order of `_COLLECTIONS`, and its random
    streams."""
    from flax import nnx

    module = nnx.clone(module)
    nnx.pop(module, nnx.Intermediate)
    graph, streams, *states = nnx.split(module, nnx.RngState, nnx.Param, nnx.BatchStat, ...)
    return graph, *states, streams


def _is_concrete(tree: PyTree) -> bool:
    return all(isinstance(leaf, Array) for leaf in jax.tree.leaves(tree))


def _by_path(state: PyTree) -> dict[tuple[str, ...], Array]:
    """A state's arrays under linen's names, in which a list's members are `layers_0` and so on."""
    arrays = {}
    for path, leaf in jax.tree.leaves_with_path(state):
        names = list[str]()
        for key in (entry.key for entry in path if isinstance(entry, jax.tree_util.DictKey)):
            names.append(f"{names.pop()}_{key}" if isinstance(key, int) and names else str(key))
        arrays[tuple(names)] = leaf
    return arrays


def _fresh(like: jax.ShapeDtypeStruct, key: Array) -> Array:
    """A random stream's key, or its count."""
    if jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key):
        return jax.random.split(key, like.shape)
    return jnp.zeros(like.shape, like.dtype)


def _call_and_watch_children(
    module: Any, x: Array, options: dict[str, Any]
) -> tuple[Any, dict[str, Array]]:
    """The module's result, and its children's in the order in which they first ran."""
    children = {id(child): (name, child) for name, child in _children(module)}
    for _, child in children.values():
        object.__setattr__(child, "__class__", _watched(child.__class__))
    token = _returned.set({})
    try:
        result = module(x, **options)
        returned = _returned.get()
    finally:
        _returned.reset(token)
    # A transform, such as `nnx.scan`, runs copies. Their values cannot leave it.
    named = {children[key][0]: values for key, values in returned.items() if key in children}
    return result, modes.by_name(named)


def _children(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The layers that a module holds, directly or in lists."""
    from flax import nnx

    for name, child in nnx.iter_children(module):
        if callable(child):
            yield f"{prefix}{name}", child
        else:
            yield from _children(child, f"{prefix}{name}_")


@functools.cache
def _watched(kind: Any) -> type:
    """A subclass that notes what it returns. NNX has no hooks for that."""

    @functools.wraps(kind.__call__)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = kind.__call__(self, *args, **kwargs)
        _returned.get({}).setdefault(id(self), []).append(result)
        return result

    return type(kind.__name__, (kind,), {"__call__": call})
