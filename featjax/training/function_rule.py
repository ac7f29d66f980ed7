"""`simulate_rule`: `fit`, for a rule that is one function of a linear network's weights."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
import xarray as xr
from jaxtyping import PyTree

from featjax.base import checks
from featjax.base.shapes import Weights
from featjax.datasets import Task
from featjax.models.stack import Layers, dense_stack
from featjax.rules.families.interface import Batch, Numbers, Rule
from featjax.rules.linear import settings
from featjax.rules.linear.simulator import standard_weights
from featjax.sweeps.grid import axis
from featjax.training.fitting import fit
from featjax.training.measures import norms

_AS_GIVEN = optax.identity()
_RECORDS = ("error", "mode_strength", "weight_norm", "update_norm")
_TAKEN = {"seed", "init_scale", "key", "epoch", "mode", "layer", "term", "snapshot", "diverged"}
_TAKEN |= {"item", "input", "property", *_RECORDS}
_NUMBERED = re.compile(r"(hidden|weights|activity)_\d+")


def simulate_rule(
    task: Task,
    rule: Callable[..., Sequence[jax.Array]],
    parameters: Mapping[str, Numbers] | None = None,
    seeds: int | Sequence[int] = 1,
    *,
    epochs: int = 10_000,
    record_every: int = 10,
    hidden: Sequence[int] = (32,),
    init_scale: float = 1e-10,
    weights: Sequence[Weights] | None = None,
    dtype: str = "float64",
    record: Sequence[str] = ("error", "mode_strength", "weight_norm"),
    snapshots: Sequence[int] = (),
    progress: bool = False,
) -> xr.Dataset:
    """`simulate`, for your own rule. It sees the task and the weights as they are, unrotated.

    Args:
      task, seeds, epochs, record_every, hidden, init_scale, weights, snapshots, progress: as for
        `simulate`.
      rule: a pure JAX function `rule(weights, x, y, **parameters)` that returns each layer's
        update for one epoch. Weights are (out, in), and items are the rows of `x` and `y`. If it
        names them, it is also given `key`, which depends on the seed alone, and `epoch`.
      parameters: a number or a sequence for each name. A sequence becomes a dimension.
      dtype: "float64" or "float32", in which rounding makes weak modes appear early.
      record: any of "error", "mode_strength", "weight_norm" and "update_norm".

    >>> from featjax.datasets import hierarchy
    >>> def decay(weights, x, y, rate):
    ...     return [-rate * w for w in weights]
    >>> curves = simulate_rule(hierarchy(), decay, {"rate": [0.0, 0.5]}, epochs=1, init_scale=1)
    >>> (curves.weight_norm[:, 0, 1, 0] / curves.weight_norm[:, 0, 0, 0]).values
    array([1. , 0.5])
    """
    parameters = {} if parameters is None else parameters
    if not callable(rule) or not isinstance(parameters, Mapping):
        raise checks.InputError("rule must be a function, and parameters a dict of its numbers.")
    for name in checks.several(record):
        checks.choice("record", name, _RECORDS)
    scale = float(checks.array("init_scale", init_scale, ndim=0))
    checked = settings.checked(
        task,
        epochs=epochs,
        record_every=record_every,
        learning_rate=[0.0],  # Unknown, so float32 is never taken to be safe.
        hidden=hidden,
        init_scale=[scale],
        weights=weights,
        dynamics="steady",  # The one that allows any depth.
        dt=1,
        euler_updates=1,
        dtype=dtype,
        record=record,
        snapshots=snapshots,
    )
    for name, values in parameters.items():
        axis(name, values)
    if taken := [name for name in parameters if name in _TAKEN or _NUMBERED.fullmatch(str(name))]:
        raise checks.InputError(f"A parameter cannot be named {taken[0]!r}. Rename it.")
    signature = inspect.signature(rule)
    extras = tuple(name for name in ("key", "epoch") if name in signature.parameters)
    try:
        signature.bind("weights", "x", "y", **dict.fromkeys([*parameters, *extras]))
    except TypeError as error:
        given = ", ".join(["weights", "x", "y", *map(str, parameters)])
        raise checks.InputError(f"The rule cannot be called with {given}: {error}.") from None

    def start(seed: int) -> Sequence[np.ndarray]:
        return checked.weights or [scale * w for w in standard_weights(checked.shapes, seed)]

    # Numbered, so that they keep their order and may have the names of `fit`'s own dimensions.
    names = {f"parameter {i:03d}": name for i, name in enumerate(parameters)}
    numbers = {number: parameters[name] for number, name in names.items()}
    curves = fit(
        dense_stack(checked.widths[1:], activation=None, bias=False),
        task,
        _Function(numbers, rule, tuple(parameters), extras, "update_norm" in checked.record),
        _AS_GIVEN,
        steps=checked.epochs,
        seeds=seeds,
        weights=start,
        snapshots=checked.snapshots,
        record=[name for name in checked.record if name == "mode_strength"],
        record_every=checked.record_every,
        stimuli=task if checked.snapshots else None,
        dtype=checked.dtype.name,
        progress=progress,
    )
    kept = [*checked.record, "diverged", *(x for x in curves if "snapshot" in curves[x].dims)]
    curves = curves[kept].rename(step="epoch") if checked.record else curves[kept]
    if "update_norm" in curves:
        curves["update_norm"] = curves.update_norm.expand_dims(term=["total"], axis=-1)
    return curves.rename(names).assign_coords({} if checked.weights else {"init_scale": scale})


class _Function(Rule):
    """Its state is the seed's key, and the summed norm of each layer's updates."""

    numbers: dict[str, Any]
    function: Callable[..., Sequence[Any]] = flax.struct.field(False)
    names: tuple[str, ...] = flax.struct.field(False)
    extras: tuple[str, ...] = flax.struct.field(False)
    follows_norms: bool = flax.struct.field(False)

    def init(self, layers: Layers, batch: Batch) -> PyTree:
        return jax.random.key_data(batch.key), 0 * norms(layers)

    def update(self, layers: Layers, state: PyTree, batch: Batch) -> tuple[Layers, PyTree]:
        key, path = state
        weights = [layer.params["kernel"].T for layer in layers]
        extras = {"key": jax.random.wrap_key_data(key, impl="threefry2x32"), "epoch": batch.step}
        options = dict(zip(self.names, self.numbers.values(), strict=True))
        options |= {name: extras[name] for name in self.extras}
        changes = self.function(weights, batch.x, batch.y, **options)
        found = [np.shape(each) for each in changes] if isinstance(changes, Sequence) else None
        if found != (shapes := [w.shape for w in weights]):
            raise checks.InputError(
                f"The rule must return a list of updates with the weights' shapes, "
                f"{shapes}, not {found or type(changes).__name__}."
            )
        kernels = [jnp.asarray(change, batch.x.dtype).T for change in changes]
        updates = jax.tree.unflatten(jax.tree.structure(layers), kernels)
        return updates, (key, path + norms(updates) if self.follows_norms else path)

    def measures(self, layers: Layers, state: PyTree, batch: Batch) -> dict[str, jax.Array]:
        return {"update_norm": state[1]}
