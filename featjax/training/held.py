"""The variable `state` of a result of `fit`, and the states and variables that it gives back."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import InMemory
from featjax.families import numbers
from featjax.models import bridge
from featjax.models.alexnet import AlexNet, LayeredAlexNet
from featjax.models.stack import layers_of
from featjax.training import snapshots
from featjax.training.core import State
from featjax.training.examples import Reader

# Without snapshots, the networks at the end are kept if they are this small.
MOST_END_BYTES = 1e8


class Trained:
    """What one call of `fit` keeps in memory.

    Attributes:
      end: the arrays of `snapshots.learned` at the last step, along a dimension `cell`. It is None
        if there are snapshots, or if the networks are large.
      last_record: the last step of the curves.
      like: the shapes of one state.
      untrained: from the numbers of cells to their `Untrained`, without variables.
    """

    def __init__(
        self,
        end: xr.Dataset | None,
        last_record: int,
        like: State,
        untrained: Callable[[np.ndarray], Any],
    ) -> None:
        self.end = end
        self.last_record = last_record
        self.like = like
        self.untrained = untrained

    def __getstate__(self) -> dict[str, object]:
        # An optimiser is made of closures, which cannot be pickled.
        return {"end": self.end, "last_record": self.last_record, "like": None}

    def __deepcopy__(self, memo: object) -> "Trained":
        return self


class Held(InMemory):
    """One network of a result. As a value in the Dataset, it follows every selection.

    As a number, it is the steps that the network was trained for.
    """

    trained: Trained
    cell: int

    def __repr__(self) -> str:
        return f"<State after {int(self)} steps>"

    __str__ = __repr__


def variable(trained: Trained, like: xr.DataArray, steps: int) -> xr.Variable:
    """The variable `state`, with the dimensions of the grid."""
    values = np.empty(like.size, object)
    for cell in range(like.size):
        values[cell] = network = Held(steps)
        network.trained = trained
        network.cell = cell
    return xr.Variable(like.dims, values.reshape(like.shape))


def _source(curves: xr.Dataset) -> tuple[Trained, xr.DataArray] | None:
    """The call that trained these networks, and their cells in it; None if they are not held."""
    networks = np.ravel(curves.get("state", []))
    if not all(isinstance(network, Held) for network in networks):
        return None
    if len({id(network.trained) for network in networks}) != 1:
        return None
    cells = np.reshape([network.cell for network in networks], curves.state.shape)
    return networks[0].trained, curves.state.copy(data=cells)


def end_of(curves: xr.Dataset, name: str) -> xr.Dataset:
    """These networks at the end of training, laid out as a snapshot."""
    trained, cells = _source(curves) or (None, None)
    last = np.ravel(curves.get("step", []))[-1:].tolist()
    if trained is None or trained.end is None or last not in ([], [trained.last_record]):
        raise InputError(
            f"{name} holds no weights. A result keeps only its last ones, only while it is in "
            "memory, and only up to 100 MB of them. Train it with snapshots=[steps]."
        )
    return trained.end.isel(cell=cells).assign_attrs(curves.attrs)


def states(curves: xr.Dataset) -> State:
    """The states of the networks in a result of `fit`, for `predict`, `step`, `train` or `start=`.

    They are those at the snapshots, or else at the end. Each array has a leading axis for each of
    the result's swept dimensions, in their order, and then for `snapshot`. So select one network
    first, or use `jax.vmap`. The weights of a network that has diverged are NaN.

    Example:
      >>> import featjax, optax
      >>> model, task = featjax.models.dense_stack((16, 15)), featjax.datasets.hierarchy()
      >>> curves = featjax.fit(model, task, featjax.rules.backprop(), optax.sgd(0.1), seeds=2)
      >>> states(curves).step.tolist()
      [1000, 1000]
      >>> featjax.predict(states(curves.sel(seed=1)), task.inputs).shape
      (8, 15)
    """
    checks.instance("curves", curves, xr.Dataset, "a Dataset from fit")
    trained, cells = _source(curves) or (None, None)
    if trained is None or cells is None or trained.like is None:
        raise InputError(
            "curves must come from one call of fit, in this process, and keep its variable "
            "`state`. A result from a file has no model or optimiser: give it to fit again, with "
            "start=curves and steps=0."
        )
    like = trained.like
    data = curves if "snapshot" in curves.coords else end_of(curves, "curves")
    cells, steps = xr.broadcast(cells, data.snapshot + data.attrs.get("earlier_steps", 0))
    count = cells.size
    names = [*snapshots.parameter_sizes(like.layers)]
    for field in snapshots.ROWS:
        rows = [name for name in (field, field + snapshots.INTEGERS) if name in data]
        if jax.tree.leaves(getattr(like, field)):
            names += rows or [field]
    if missing := [name for name in names if name not in data]:
        raise InputError(f"curves must keep {missing[0]}, which is part of the state.")
    arrays = {name: data[name].transpose(*cells.dims, ...).values for name in names}
    arrays = {name: values.reshape(count, -1) for name, values in arrays.items()}
    untrained = trained.untrained(cells.values.ravel())
    state = like.replace(
        params=snapshots.params_from(arrays, like.layers, count),
        rule=untrained.rule,
        optimizer=like.optimizer.replace(numbers=untrained.learning_rate),
        step=steps.values.ravel().astype(np.int32),
        key=untrained.key,
        **{x: snapshots.tree_from(arrays, x, getattr(like, x), count) for x in snapshots.ROWS},
    )
    state = jax.tree.map(lambda x: x.reshape((*cells.shape, *x.shape[1:])), state)
    return state if cells.ndim else state.replace(rule=numbers.single(state.rule))


def trained_variables(model: bridge.Model, snapshot: xr.Dataset, inputs: ArrayLike) -> PyTree:
    """The variables for `model.apply`, from one network of `fit` at one snapshot.

    Unlike `states`, it serves a result that was read from a file.

    Args:
      model: the one that was trained.
      snapshot: as in `curves.sel(seed=0, snapshot=1000)`.
      inputs: any of the model's inputs, for their shape.
    """
    checks.instance("snapshot", snapshot, xr.Dataset, "a Dataset from fit")
    if type(model) is AlexNet and "weights_8" in snapshot:  # Its rule worked layer by layer.
        model = LayeredAlexNet.of(model)
    reader = Reader(bridge.as_linen(model), np.dtype(np.float32))
    reader.inputs("inputs", inputs)
    shapes = dict(reader.initial.shapes)
    layers = layers_of(reader.initial.model, shapes.pop("params"))
    sizes = snapshots.parameter_sizes(layers)
    for name, size in sizes.items():
        if name not in snapshot or snapshot[name].size != size:
            raise InputError(
                f"snapshot must hold one {name} that fits this model and these inputs. Select "
                "one seed, one snapshot and one value of each parameter."
            )
    arrays = {str(name): values.values.reshape(1, -1) for name, values in snapshot.items()}
    variables = {"params": snapshots.params_from(arrays, layers, 1)}
    variables |= snapshots.tree_from(arrays, "collections", shapes, 1)
    return jax.tree.map(lambda x: x[0], variables)
