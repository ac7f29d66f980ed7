"""Runs any Flax model in training mode or in evaluation mode.

While a rule makes its update, dropout is on and batch normalisation uses the batch. Everywhere else
dropout is off, and the running statistics are used. A rule calls its layers with activities alone,
so the mode reaches them through a context.
"""

import contextlib
import contextvars
import inspect
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import flax.errors
import flax.linen as nn
from jax import Array
from jaxtyping import PyTree

# The name of the one layer that stands for a model that is no stack.
WHOLE = ""
# The arguments by which Flax models are told that they train, and the value that says so.
_SWITCHES = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
# Flax's own layers that have such a switch, both as an attribute and as an argument.
_SWITCH_OF_LAYER = {
    nn.Dropout: "deterministic",
    nn.MultiHeadDotProductAttention: "deterministic",
    nn.BatchNorm: "use_running_average",
}


class Mode(NamedTuple):
    """What a model needs besides its parameters.

    Attributes:
      collections: its other variables, such as `batch_stats`.
      key_of: gives the random key of the layer with a name. It is None in evaluation mode.
    """

    collections: Mapping[str, PyTree] = MappingProxyType({})
    key_of: Callable[[str], Array] | None = None


class Pass(NamedTuple):
    """The result of running a model once.

    Attributes:
      activations: those that the model names, by returning them in a dict or by sowing them.
      collections: as the pass leaves them.
    """

    outputs: Array
    activations: dict[str, Array]
    collections: dict[str, PyTree]


_EVALUATION = Mode()
_mode = contextvars.ContextVar("mode", default=_EVALUATION)


@contextlib.contextmanager
def using(mode: Mode) -> Iterator[None]:
    """Within it, every pass through a layer has this mode, and so drops the same units."""
    token = _mode.set(mode)
    try:
        yield
    finally:
        _mode.reset(token)


def current() -> Mode:
    return _mode.get()


def collections_of(variables: PyTree) -> dict[str, PyTree]:
    """A model's variables other than its parameters."""
    return {name: tree for name, tree in variables.items() if name != "params"}


def switches(module: object, training: bool) -> dict[str, bool]:
    """The keyword arguments that tell a module whether it trains."""
    if isinstance(module, tuple(_SWITCH_OF_LAYER)):  # They are intercepted instead.
        return {}
    parameters = inspect.signature(type(module).__call__).parameters
    return {name: training == value for name, value in _SWITCHES.items() if name in parameters}


def initialise(method: Callable[..., PyTree], module: nn.Module, key: Array, x: PyTree) -> PyTree:
    """Calls the module's `init`, `lazy_init` or `init_with_output`, in evaluation mode."""
    with nn.intercept_methods(_switching(training=False)):
        return method(key, x, **switches(module, training=False))


def apply(module: nn.Module, variables: PyTree, x: Array, key: Array | None = None) -> Pass:
    """Runs a module. With a `key` it is in training mode, and may change its collections."""
    training = key is not None
    collections = collections_of(variables)
    options: dict[str, Any] = dict(switches(module, training))
    if key is not None:
        # Flax serves any other random stream from that of the parameters, by its module's path.
        options["rngs"] = {"dropout": key, "params": key}

    def run(*mutable: str) -> PyTree:
        with nn.intercept_methods(_switching(training)):
            return module.apply(variables, x, mutable=["intermediates", *mutable], **options)

    if training:
        result, changed = run(*collections)
    else:
        try:  # Some models take a collection that they may change as the sign of training.
            result, changed = run()
        except flax.errors.ModifyScopeVariableError:  # Others change one on every call.
            result, changed = run(*collections)
    outputs, activations = split_result(result)
    activations |= by_name(changed.get("intermediates", {}))
    if training:
        collections = {name: changed.get(name, tree) for name, tree in collections.items()}
    return Pass(outputs, activations, collections)


def split_result(result: Any) -> tuple[Array, dict[str, Array]]:
    """A model returns its outputs, or a tuple of those and a dict of activations."""
    if not isinstance(result, tuple):
        return result, {}
    return result[0], by_name(result[1]) if isinstance(result[1], Mapping) else {}


def by_name(tree: Any, name: str = "") -> dict[str, Array]:
    """The arrays of nested dicts, in order and under dotted names. `sow` makes tuples of one."""
    if isinstance(tree, tuple | list):
        if len(tree) == 1:
            return by_name(tree[0], name)
        tree = dict(enumerate(tree))
    if not isinstance(tree, Mapping):
        return {} if tree is None else {name: tree}
    arrays: dict[str, Array] = {}
    for key, branch in tree.items():
        arrays |= by_name(branch, f"{name}.{key}" if name else str(key))
    return arrays


def _switching(training: bool) -> nn.module.Interceptor:
    """Sets the mode of Flax's dropout and batch norm, unless the model has turned them off."""

    def intercept(
        call: Callable[..., PyTree],
        args: tuple[PyTree, ...],
        kwargs: dict[str, PyTree],
        context: nn.module.InterceptorContext,
    ) -> PyTree:
        layer = context.module
        names = [name for kind, name in _SWITCH_OF_LAYER.items() if isinstance(layer, kind)]
        if not names or context.method_name != "__call__":
            return call(*args, **kwargs)
        name = names[0]
        attribute = getattr(layer, name)
        argument = kwargs.pop(name, None)
        if len(args) > 1 and not isinstance(layer, nn.MultiHeadDotProductAttention):
            inputs, argument, *rest = args
            args = inputs, None, *rest
        off = not training or True in (attribute, argument)
        # Flax refuses a switch that is given twice. This layer is a copy, bound for this pass.
        object.__setattr__(layer, name, off)
        try:
            return call(*args, **kwargs)
        finally:
            object.__setattr__(layer, name, attribute)

    return intercept
