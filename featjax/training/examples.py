"""A user's items and loss, checked against the model."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import flax.errors
import flax.linen as nn
import jax
import numpy as np
import optax
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets import Task
from featjax.families.interface import SIGMOID, SOFTMAX, SQUARED_ERROR, Batch, Loss
from featjax.labelled import matching
from featjax.labelled.conversion import unit_names
from featjax.models import dropout
from featjax.training import tracing
from featjax.training.measures import Extras

Examples = Task | Sequence[ArrayLike]
# From the shape of one item's input to that of its output.
OutputShape = Callable[[tuple[int, ...]], tuple[int, ...]]
# The tangent kernel has a row for each item and output. Items are left out to keep it this small.
_KERNEL_SIDE = 256
# The targets' values on which a user's loss is tried.
_TRIED_VALUES = 2**16


def inputs(name: str, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Finite numbers with items in rows. Images of uint8 are divided by 255."""
    x = checks.numbers(name, values.inputs if isinstance(values, Task) else values)
    checks.patterns(name, x)
    x = x[:, None] if x.ndim == 1 else x
    return x.astype(dtype) / 255 if x.dtype == np.uint8 and x.ndim == 4 else x.astype(dtype)


def batch(name: str, data: object, outputs: OutputShape, dtype: np.dtype) -> Batch:
    """The items of a `Task` or of `(inputs, targets)`. Class numbers become one-hot targets."""
    if not isinstance(data, Task):
        if isinstance(data, str) or not isinstance(data, Sequence) or len(data) < 2:
            raise InputError(f"{name} must be a Task, or (inputs, targets).")
        if all(hasattr(each, "to_numpy") for each in data[:2]):  # They may name their rows.
            data = Task(data[0], data[1].to_frame() if data[1].ndim == 1 else data[1])
    x, y = (data.inputs, data.targets) if isinstance(data, Task) else data[:2]
    feedback = ~np.ma.getmaskarray(y) if np.ma.is_masked(y) else None
    y = y if feedback is None else np.ma.filled(y, 0)
    if np.isnan(checks.array(f"The targets of {name}", y, missing=True)).any():
        raise InputError(
            f"The targets of {name} hold NaN. To give no feedback there, mask them with "
            "np.ma.masked_invalid."
        )
    x, y = inputs(f"The inputs of {name}", x, dtype), checks.array(f"The targets of {name}", y)
    shape = outputs(x.shape[1:])
    if y.shape in ((len(x),), (len(x), 1)) and len(shape) == 1:
        if shape != (1,) and not np.isin(y, range(shape[0])).all():
            raise InputError(
                f"The model has {shape[0]} outputs, so the labels of {name} must be whole, from 0 "
                f"to {shape[0] - 1}."
            )
        y = y.reshape(-1, 1) if shape == (1,) else y.reshape(-1, 1) == np.arange(shape[0])
        if feedback is not None:
            feedback = np.repeat(feedback.reshape(-1, 1), shape[0], axis=1)
            y = y * feedback
    if y.shape != (len(x), *shape):
        raise InputError(
            f"The model gives outputs of shape {(len(x), *shape)}, but the targets of {name} have "
            f"shape {y.shape}. Set its last width, or num_classes, to match."
        )
    return Batch(*cast(tuple[Any, Any], (x, y.astype(dtype))), feedback=cast(Any, feedback))


@tracing.cached_if_fixed
def output_shape(model: nn.Module, item: tuple[int, ...]) -> tuple[int, ...]:
    x = jax.ShapeDtypeStruct((1, *item), np.float32)
    start = functools.partial(dropout.call, model.init_with_output, model)
    try:
        output, variables = jax.eval_shape(start, jax.random.key(0), x)
    except (flax.errors.FlaxError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The model fails on inputs of shape {item}: {reason}") from error
    if set(variables) != {"params"}:
        raise InputError(
            f"The model must have parameters and no other state, not {checks.listing(variables)}. "
            "For batch norm, use training.train_classifier."
        )
    return (output[0] if isinstance(output, tuple) else output).shape[1:]


def objective(function: Any, y: Any) -> Loss:
    """The loss, with the link of the squared error or a cross-entropy if it has their gradient."""
    if function is None:
        return SQUARED_ERROR
    if function is optax.softmax_cross_entropy_with_integer_labels:
        return SOFTMAX
    known = SQUARED_ERROR, SIGMOID, SOFTMAX
    if same := [each for each in known if each.function is function]:
        return same[0]
    checks.instance("loss", function, Callable, "a function of (outputs, targets)")
    count = max(min(len(y), _TRIED_VALUES // y[0].size), 16)
    y = y[np.arange(count) * len(y) // count].astype(np.float32)
    outputs: Any = np.random.default_rng(0).normal(0, 4, y.shape).astype(np.float32)

    # Huber's loss and its kin are the squared error only until the error is large.
    far = 1e6 * outputs

    @jax.jit
    def gradients() -> PyTree:
        by_item = jax.grad(lambda outputs: Loss(function).each(outputs, y).sum())
        together = jax.grad(lambda outputs: function(outputs, y).sum())(outputs)
        expected = [each.link(outputs) - y for each in known if each.link]
        return by_item(outputs), by_item(far), together, expected

    try:
        found, found_far, together, expected = gradients()
    except (TypeError, ValueError, AttributeError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"loss(outputs, targets) fails on rows of each: {reason}") from error
    # The whole batch's gradient is that of its items one by one, times 1 or 1 / their number.
    tolerance = 1e-4 * np.abs(np.nan_to_num(found)).max()
    if not any(
        np.allclose(found, n * together, 1e-3, tolerance, equal_nan=True) for n in (1, len(y))
    ):
        raise InputError(
            "loss couples the items of a batch, as a correlation or a contrastive loss does, but "
            "rules learn from each item's own loss. Give a sum or a mean over items."
        )
    matches = [np.allclose(found, each, atol=1e-5) for each in expected]
    matches[0] &= np.allclose(found_far, far - y, 1e-4)
    return Loss(function, known[matches.index(True)].link if any(matches) else None)


def columns(data: Any) -> list[Any]:
    """The names of the inputs' columns, and of the targets'. Either may be None."""
    if not isinstance(data, Task):
        return list(map(unit_names, data[:2]))
    return [data.input_names, None if data.properties[0] == "property 1" else data.properties]


def _in_order(
    name: str, values: Any, own: Sequence[str] | None, wanted: Sequence[str] | None
) -> Any:
    order = matching.columns_for(name, own, "the task", wanted)
    return values if order is None or values is None else values[:, order]


def _require_shape(name: str, x: Array, items: Batch) -> None:
    if x.shape[1:] != items.x.shape[1:]:
        raise InputError(
            f"An input of {name} is {x.shape[1:]}, but the task's {items.x.shape[1:]}."
        )


def matched(name: str, own: Batch, given: Examples, items: Batch, task: Examples) -> Batch:
    """`own`, which was made from `given`, with the columns and the loss of the task's `items`."""
    _require_shape(name, own.x, items)
    if given is not task:
        ins, outs = zip(columns(given), columns(task), strict=True)
        y, feedback = (_in_order(name, x, *outs) for x in (own.y, own.feedback))
        own = own.replace(x=_in_order(name, own.x, *ins), y=y, feedback=feedback)
    own = own.replace(objective=items.objective)
    if own.feedback is not None and _couples_masked_outputs(own):
        raise InputError(
            f"{name} masks only some of an item's outputs, but the loss couples them, as a softmax "
            "does. Mask all of them or none, or use optax.sigmoid_binary_cross_entropy."
        )
    return own


def _couples_masked_outputs(items: Any) -> bool:
    """Whether the outputs that get feedback would learn from the value of one that does not."""
    flat = items.feedback.reshape(len(items.y), -1)
    partly = np.flatnonzero(flat.any(axis=1) & ~flat.all(axis=1))
    if items.objective.link is not None or not len(partly):
        return items.objective.link is SOFTMAX.link and bool(len(partly))
    own = items.take(partly[np.unique(flat[partly], axis=0, return_index=True)[1][:64]])
    outputs = np.random.default_rng(0).uniform(0.1, 0.9, (3, *own.y.shape))
    y, outputs = outputs[0], outputs[1:]
    # The masked targets are 0 in training, and a loss may leave such outputs out by itself.
    y = np.where(own.feedback, y, 0)
    gradient = jax.jit(jax.grad(lambda outputs: own.objective.each(outputs, y).sum()))
    a, b = (np.asarray(gradient(np.where(own.feedback, outputs[0], x))) for x in outputs)
    return not np.allclose(a[own.feedback], b[own.feedback], 1e-4, 1e-6, equal_nan=True)


def extras(task: Any, items: Batch, val: Any, stimuli: Any, record: Sequence[str]) -> Extras:
    real, found = items.x.dtype, dict[str, Any]()
    if isinstance(val, Mapping):
        if not val or not all(isinstance(name, str) for name in val):
            raise InputError("val must hold at least one set of items, each under a name.")
        sets = {f"val[{name!r}]": each for name, each in val.items()}
    else:
        sets = {} if val is None else {"val": val}
    found["val"] = tuple(
        matched(name, batch(name, each, lambda _: items.y.shape[1:], real), each, items, task)
        for name, each in sets.items()
    )
    if stimuli is not None:
        named = stimuli.input_names if isinstance(stimuli, Task) else unit_names(stimuli)
        found["stimuli"] = _in_order(
            "stimuli", inputs("stimuli", stimuli, real), named, columns(task)[0]
        )
        _require_shape("stimuli", found["stimuli"], items)
    if "mode_strength" in record:
        rows = (np.reshape(each, (len(each), -1)) for each in (items.x, items.y))
        task = task if isinstance(task, Task) else Task(*rows)
        # uᵀWv, for the linear map W that comes closest to the network on these items.
        left = np.linalg.pinv(task.inputs).T @ task.modes.v
        found |= {"left": left.astype(real), "right": task.modes.u.astype(real)}
    if "kernel_distance" in record:
        count = min(max(_KERNEL_SIDE // items.y[0].size, 2), len(items.x))
        found["kernel_inputs"] = items.x[np.arange(count) * len(items.x) // count]
    return Extras(**found)
