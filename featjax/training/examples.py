"""A user's items and loss, checked against the model."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets import Task
from featjax.families.interface import SOFTMAX, Batch
from featjax.labelled import matching
from featjax.labelled.conversion import unit_names
from featjax.models import modes
from featjax.training.initial import Initial, initial
from featjax.training.measures import Extras, ModeReaders

Examples = Task | Sequence[ArrayLike]
# The tangent kernel has a row for each item and output. Items are left out to keep it this small.
_KERNEL_SIDE = 256


class Reader:
    """Turns a user's items into batches for one model. The first inputs fix how all are read.

    Attributes:
      initial: the model, traced on the first inputs.
      classes: the text that each output stands for, if the targets are text.
    """

    initial: Initial

    def __init__(self, model: nn.Module, real: np.dtype, classes: Sequence[str] = ()) -> None:
        self.real = real
        self.classes = list(classes)
        self._model = model
        self._takes_integers = False

    def inputs(self, name: str, values: Any) -> Any:
        """Finite numbers with items in rows. They are floats, unless the model needs integers."""
        x = checks.numbers(name, values.inputs if isinstance(values, Task) else values)
        checks.patterns(name, x)
        if not hasattr(self, "initial"):
            self._trace(x)
        return self._integers(name, x) if self._takes_integers else self._floats(x)

    def _trace(self, x: np.ndarray) -> None:
        try:
            self.initial = initial(self._model, x.shape[1:] or (1,), self.real, self.real)
        except InputError as error:
            if (x % 1).any():
                raise
            try:  # It may look its inputs up, as an embedding does.
                self.initial = initial(self._model, x.shape[1:], np.dtype("int32"), self.real)
            except InputError as other:
                raise (other if "integer" in str(error) else error) from error.__cause__
            self._takes_integers = True

    def _floats(self, x: np.ndarray) -> np.ndarray:
        is_images = x.dtype == np.uint8 and x.ndim == 4
        x = (x[:, None] if x.ndim == 1 else x).astype(self.real)
        return x / 255 if is_images else x

    def _integers(self, name: str, x: np.ndarray) -> Any:
        if (x % 1).any() or x.min() < 0 or x.max() > checks.LARGEST_COUNT:
            raise InputError(f"The model looks its inputs up, so {name} must be whole, from 0.")
        ids: Any = x.astype(np.int32)
        # An index past the end of an embedding gives NaN, which would be taken for divergence.
        largest = ids[np.unique(ids.reshape(len(ids), -1).argmax(axis=0))]
        variables = jax.tree.map(lambda like: np.ones(like.shape, like.dtype), self.initial.shapes)

        def fails(ids: Array) -> bool:
            return bool(np.isnan(modes.apply(self._model, variables, ids).outputs).any())

        with jax.enable_x64(self.real == np.float64):
            if fails(largest) and not fails(0 * largest):
                raise InputError(f"{name} go up to {ids.max()}, past the model's embedding.")
        return ids

    def learn_classes(self, tasks: Sequence[Any]) -> None:
        """Notes any classes that these tasks give as text.

        They take the outputs in alphabetical order.
        """
        texts = [_text_labels(task) for task in tasks]
        if not self.classes and (given := [labels for labels in texts if labels is not None]):
            labels = np.concatenate(given).astype(object)
            self.classes = checks.classes("The task's label", labels, len(labels))[0].tolist()

    def batch(self, name: str, data: Any) -> Batch:
        """The items of a `Task` or of `(inputs, targets)`. Classes become one-hot targets."""
        has_text = _text_labels(data) is not None
        if not isinstance(data, Task):
            if isinstance(data, str) or not isinstance(data, Sequence) or len(data) < 2:
                raise InputError(f"{name} must be a Task, or (inputs, targets).")
            if has_text:
                data = data[0], self._class_numbers(name, data)
            if all(hasattr(table, "to_numpy") for table in data[:2]):  # They may name their rows.
                data = Task(data[0], data[1].to_frame() if data[1].ndim == 1 else data[1])
        x, y = (data.inputs, data.targets) if isinstance(data, Task) else data[:2]
        feedback = ~np.ma.getmaskarray(y) if np.ma.is_masked(y) else None
        y = y if feedback is None else np.ma.filled(y, 0)
        if np.isnan(checks.array(f"The targets of {name}", y, missing=True)).any():
            raise InputError(
                f"The targets of {name} hold NaN. To give no feedback there, mask them with "
                "np.ma.masked_invalid."
            )
        x = self.inputs(f"The inputs of {name}", x)
        y = checks.array(f"The targets of {name}", y)
        shape = (len(x), *self.initial.output_shape)
        if has_text:
            self._require_an_output_for_each_class()
        if len(shape) > 1 and y.shape in (shape[:-1], (*shape[:-1], 1)):
            y, feedback = _from_labels(name, y, feedback, shape)
        if y.shape != shape:
            raise InputError(
                f"The model gives outputs of shape {shape}, but the targets of {name} have "
                f"shape {y.shape}. Set its last width, or num_classes, to match."
            )
        return Batch(x, cast(Any, y.astype(self.real)), feedback=cast(Any, feedback))

    def _class_numbers(self, name: str, data: Sequence[Any]) -> Any:
        labels: Any = _text_labels(data)
        distinct, places = checks.classes(f"The label of {name}", labels, len(labels))
        if unknown := [repr(label) for label in distinct.tolist() if label not in self.classes]:
            raise InputError(f"{name} holds {checks.listing(unknown)}, which the task lacks.")
        numbers = np.array([self.classes.index(label) for label in distinct.tolist()])[places]
        is_table = isinstance(data[1], pd.Series | pd.DataFrame)
        return pd.Series(numbers, data[1].index) if is_table else numbers

    def _require_an_output_for_each_class(self) -> None:
        count = len(self.classes)
        shape = self.initial.output_shape
        if shape != (count,) and (shape, count) != ((1,), 2):
            raise InputError(
                f"The labels have {count} classes ({checks.listing(self.classes)}), but the model "
                f"gives outputs of shape {shape}. Set its last width, or num_classes, to {count}."
            )


def _text_labels(data: Any) -> np.ndarray | None:
    """The targets, if they are one column of text."""
    if isinstance(data, str) or not isinstance(data, Sequence) or len(data) < 2:
        return None
    if getattr(getattr(data[1], "dtype", None), "kind", "O") not in "OUT":
        return None
    labels = np.asarray(data[1], object)
    if labels.ndim == 0 or labels.size != len(labels):
        return None
    return labels.ravel() if any(isinstance(label, str) for label in labels.flat) else None


def _from_labels(
    name: str, labels: np.ndarray, feedback: np.ndarray | None, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Targets of this shape, and their feedback, from one number for each set of outputs."""
    *rows, outputs = shape
    y = labels.reshape(*rows, 1)
    if outputs > 1:
        if not np.isin(y, range(outputs)).all():
            raise InputError(
                f"The model has {outputs} outputs, so the labels of {name} must be whole, from 0 "
                f"to {outputs - 1}."
            )
        y = y == np.arange(outputs)
    if feedback is None:
        return y, None
    feedback = np.repeat(feedback.reshape(*rows, 1), outputs, axis=-1)
    return y * feedback, feedback


def columns(data: Any) -> list[Any]:
    """The names of the inputs' columns, and of the targets'. Either may be None."""
    if not isinstance(data, Task):
        has_text = _text_labels(data) is not None
        return [unit_names(data[0]), None if has_text else unit_names(data[1])]
    return [data.input_names, None if data.properties[0] == "property 1" else data.properties]


def _in_order(
    name: str, values: Any, given: Sequence[str] | None, wanted: Sequence[str] | None
) -> Any:
    order = matching.columns_for(name, given, "the task", wanted)
    return values if order is None or values is None else values[:, order]


def _require_shape(name: str, x: Array, items: Batch) -> None:
    if x.shape[1:] != items.x.shape[1:]:
        raise InputError(
            f"An input of {name} is {x.shape[1:]}, but the task's {items.x.shape[1:]}."
        )


def matched(name: str, batch: Batch, given: Examples, items: Batch, task: Examples) -> Batch:
    """Gives `batch`, which was made from `given`, the columns and the loss of the task's
    `items`."""
    _require_shape(name, batch.x, items)
    if given is not task:
        ins, outs = zip(columns(given), columns(task), strict=True)
        y, feedback = (_in_order(name, x, *outs) for x in (batch.y, batch.feedback))
        batch = batch.replace(x=_in_order(name, batch.x, *ins), y=y, feedback=feedback)
    batch = batch.replace(objective=items.objective)
    if batch.feedback is not None and _couples_masked_outputs(batch):
        raise InputError(
            f"{name} masks only some of an item's outputs, but the loss couples them, as a softmax "
            "does. Mask all of them or none, or use optax.sigmoid_binary_cross_entropy."
        )
    return batch


def _couples_masked_outputs(items: Any) -> bool:
    """Whether the outputs that get feedback would learn from the value of one that does not."""
    flat = items.feedback.reshape(len(items.y), -1)
    partly = np.flatnonzero(flat.any(axis=1) & ~flat.all(axis=1))
    if items.objective.link is not None or not len(partly):
        return items.objective.link is SOFTMAX.link and bool(len(partly))
    sample = items.take(partly[np.unique(flat[partly], axis=0, return_index=True)[1][:64]])
    outputs = np.random.default_rng(0).uniform(0.1, 0.9, (3, *sample.y.shape))
    y = outputs[0]
    outputs = outputs[1:]
    # The masked targets are 0 in training, and a loss may leave such outputs out by itself.
    y = np.where(sample.feedback, y, 0)
    gradient = jax.jit(jax.grad(lambda outputs: sample.objective.each(outputs, y).sum()))
    a, b = (np.asarray(gradient(np.where(sample.feedback, outputs[0], x))) for x in outputs)
    return not np.allclose(a[sample.feedback], b[sample.feedback], 1e-4, 1e-6, equal_nan=True)


def extras(
    reader: Reader, task: Any, items: Batch, val: Any, stimuli: Any, needs: Sequence[str]
) -> Extras:
    """What the measures use besides the training items. `needs` are their arguments' names."""
    if isinstance(val, Mapping):
        if not val or not all(isinstance(name, str) for name in val):
            raise InputError("val must hold at least one set of items, each under a name.")
        sets = {f"val[{name!r}]": given for name, given in val.items()}
    else:
        sets = {} if val is None else {"val": val}
    batches = [matched(name, reader.batch(name, x), x, items, task) for name, x in sets.items()]
    if stimuli is not None:
        named = stimuli.input_names if isinstance(stimuli, Task) else unit_names(stimuli)
        stimuli = _in_order("stimuli", reader.inputs("stimuli", stimuli), named, columns(task)[0])
        _require_shape("stimuli", stimuli, items)
    return Extras(
        tuple(batches),
        stimuli,
        kernel_inputs(items) if "kernel_inputs" in needs else None,
        _modes(task, items) if "modes" in needs else None,
    )


def kernel_inputs(items: Batch) -> Array:
    """Those on which the tangent kernel is measured."""
    count = min(max(_KERNEL_SIDE // items.y[0].size, 2), len(items.x))
    return items.x[np.arange(count) * len(items.x) // count]


def _modes(task: Examples, items: Batch) -> ModeReaders:
    if not np.issubdtype(items.x.dtype, np.floating):
        raise InputError("The modes are those of a linear map, which needs inputs that are floats.")
    if not isinstance(task, Task):
        task = Task(*(np.reshape(rows, (len(rows), -1)) for rows in (items.x, items.y)))
    # uᵀWv, for the linear map W that comes closest to the network on these items.
    left = np.linalg.pinv(task.inputs).T @ task.modes.v
    return ModeReaders(left.astype(items.y.dtype), task.modes.u.astype(items.y.dtype))
