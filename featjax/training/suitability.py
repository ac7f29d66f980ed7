"""Checks of what the core is given. They read only shapes and types, so they work on tracers."""

from collections.abc import Mapping, Sequence
from typing import Any

import flax.core
import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.families.interface import Rule
from featjax.models import AlexNet, ResNet50, bridge, modes, stack
from featjax.models.alexnet import LayeredAlexNet
from featjax.models.stack import Layers
from featjax.sweeps.programs import is_key
from featjax.training.optimizers import Optimizer

# What a model raises on inputs of the wrong shape or type.
MODEL_ERRORS = flax.errors.FlaxError, TypeError, ValueError, IndexError


def model_for(rule: Rule, model: nn.Module) -> nn.Module:
    """The model as the rule trains it. It refuses one that lacks the layers that the rule needs."""
    checks.instance("rule", rule, Rule, "a rule, such as featjax.rules.backprop()")
    if not rule.needs_layers or stack.is_stack(model):
        return model
    if type(model) is AlexNet:
        return LayeredAlexNet.of(model)
    cause = f"{type(rule).__name__} works layer by layer"
    if isinstance(model, ResNet50):
        raise InputError(
            f"{cause}, and a ResNet's shortcuts skip layers. Use an AlexNet; or backprop, a frozen "
            "layer or weight perturbation."
        )
    if stack.is_tied(model):
        raise InputError(
            f"{cause}, so it cannot train layers that share a module. Give each its own, or use "
            "backprop or weight_perturbation."
        )
    raise InputError(
        f"{cause}, so model must be a models.Stack, such as a dense_stack, a Sequential of "
        f"linen or NNX, or an AlexNet, not {bridge.name_of(model)}."
    )


def _array(name: str, values: Any) -> Array:
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked values, which only featjax.fit takes.")
    try:
        return jnp.asarray(np.ma.getdata(values) if np.ma.isMaskedArray(values) else values)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be an array of numbers. featjax.fit takes tables, and classes as text."
        ) from None


def inputs(x: Any) -> Array:
    """A batch of inputs. As in `fit`, images of uint8 are divided by 255."""
    x = _array("x", x)
    if not x.size:
        raise InputError(f"x is empty, with shape {x.shape}.")
    if x.ndim < (2 if jnp.issubdtype(x.dtype, jnp.floating) else 1):
        raise InputError(
            f"x must have a row for each item, but has shape {x.shape}. One item is x[None]; and "
            "for train, one item a step is xs[:, None] and ys[:, None]."
        )
    return x / 255 if x.dtype == jnp.uint8 and x.ndim == 4 else x


def _two_arrays(name: str, given: Any, words: str) -> tuple[Array, Array]:
    if isinstance(given, str) or not isinstance(given, Sequence) or len(given) != 2:
        raise InputError(f"{name} must be a pair, {words}.")
    x = _array(f"The first of {name}", given[0])
    y = _array(f"The second of {name}", given[1])
    if not x.ndim or x.shape[:1] != y.shape[:1]:
        raise InputError(
            f"In {name}, {words} must be equally long, but have shapes {x.shape} and {y.shape}."
        )
    return x, y


def pair(batch: Any) -> tuple[Array, Array]:
    x, y = _two_arrays("batch", batch, "(x, y)")
    return inputs(x), y


def batches(given: Any) -> tuple[Array, Array]:
    xs, ys = _two_arrays("batches", given, "(xs, ys)")
    jax.eval_shape(inputs, jax.ShapeDtypeStruct(xs.shape[1:], xs.dtype))
    return xs, ys


def key_and_words(key: Any) -> tuple[Array, Array]:
    """One random key of any kind, and the two words that a state keeps of it."""
    dtype = getattr(key, "dtype", None)
    if dtype == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    elif dtype is None or not is_key(key) or key.ndim:
        raise InputError("key must be one random key, such as jax.random.key(0).")
    words = jax.random.key_data(key)
    return key, words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


def require_one_rate(optimizer: Optimizer) -> None:
    if isinstance(optimizer.numbers, list | tuple) or np.ndim(optimizer.numbers):
        raise InputError(
            "learning_rate must be one number here. Sweep it with jax.vmap, or with featjax.fit."
        )


def drawn_variables(model: nn.Module, key: Array, x: Array, real: Any) -> PyTree:
    """What `model.init(key, x)` gives, with its floats in the type `real`."""
    variables = flax.core.unfreeze(modes.initialise(model.init, model, key, x[:1]))
    if not jax.tree.leaves(variables.get("params")):
        raise InputError("The model has no parameters to train.")
    return as_real(variables, real)


def as_real(tree: PyTree, real: Any) -> PyTree:
    def convert(leaf: Array) -> Array:
        return leaf.astype(real) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(lambda leaf: convert(jnp.asarray(leaf)), tree)


def real_type(x: Array) -> Any:
    """The type of the weights that go with these inputs."""
    is_real = jnp.issubdtype(x.dtype, jnp.floating)
    return jnp.promote_types(x.dtype, jnp.float32) if is_real else jnp.result_type(float)


def initial_variables(model: nn.Module, key: Array, x: Array, params: PyTree, real: Any) -> PyTree:
    """The model's variables, with the user's `params` if there are any."""
    try:
        variables = drawn_variables(model, key, x, real)
    except InputError:
        raise
    except MODEL_ERRORS as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The model fails on x of {x.dtype}{list(x.shape)}: {reason}") from error
    if params is None:
        return variables
    params = flax.core.unfreeze(checks.instance("params", params, Mapping, "a dict of weights"))
    wanted = _shapes(variables["params"])
    if _shapes(params) != wanted:
        raise InputError(f"params must have the names and the shapes of the model's: {wanted}.")
    return variables | {"params": as_real(params, real)}


def _shapes(tree: PyTree) -> PyTree:
    return jax.tree.map(np.shape, tree)


def require_batch_statistics(collections: PyTree, x: Array) -> None:
    """Batch normalisation of a single row gives zeros, whatever the row."""
    paths = jax.tree.leaves_with_path(collections.get("batch_stats"))
    normalises = any(getattr(path[-1], "key", None) == "mean" for path, _ in paths)
    if normalises and len(x) == 1 and x.ndim <= 2:
        raise InputError("Batch normalisation needs more than one item in a batch.")


def require_like_layers(gradients: Layers, layers: Layers) -> None:
    if _shapes(list(gradients)) != _shapes(layers):
        raise InputError("The rule's update must give a list with the shapes of the layers.")


def form_of(tree: PyTree) -> list[str]:
    """Words that are equal if one tree of arrays can stand for the other."""

    def describe(path: jax.tree_util.KeyPath, leaf: Array) -> str:
        kind = "" if jnp.issubdtype(leaf.dtype, jnp.floating) else str(leaf.dtype)
        return f"{jax.tree_util.keystr(path)}{list(leaf.shape)}{kind}"

    return [describe(path, leaf) for path, leaf in jax.tree.leaves_with_path(tree)]


def require_same_form(before: Any, after: Any) -> None:
    """Refuses a step after which the state could not go round a compiled loop."""
    if form_of(before.rule_state) != form_of(after.rule_state):
        raise InputError("The rule's state must keep the form and the shapes that init gave it.")
    for name, tree in before.collections.items():
        if form_of(tree) != form_of(after.collections.get(name)):
            raise InputError(
                f"The model's collection {name!r} changes its shapes in training. Sow activations "
                "into 'intermediates'; a loss that is sown cannot be trained on."
            )
