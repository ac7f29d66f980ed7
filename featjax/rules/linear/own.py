"""`simulate_rule`: a user's own learning rule, over a grid of its own parameters."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import lax

from featjax import checks
from featjax.datasets import Task
from featjax.rules.linear import settings
from featjax.rules.linear.backends.interface import Problem, Stops
from featjax.rules.linear.backends.portable import Portable
from featjax.rules.linear.backends.trajectory import Shared, norms, through_stops
from featjax.rules.linear.simulator import Simulator
from featjax.sweeps.engine import Arrays
from featjax.sweeps.grid import Grid, axis
from featjax.sweeps.programs import Program

_RECORDS = ("error", "mode_strength", "weight_norm", "update_norm")


def simulate_rule(
    task: Task,
    rule: Callable[..., Sequence[Any]],
    parameters: Mapping[str, Any] | None = None,
    seeds: int | Sequence[int] = 1,
    *,
    epochs: int = 10_000,
    record_every: int = 10,
    hidden: Sequence[int] = (32,),
    init_scale: float = 1e-10,
    weights: Sequence[Any] | None = None,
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
    simulator = _OwnSimulator(dataclasses.replace(checked, dynamics="one_step"), rule, parameters)
    axes = {name: axis(name, values) for name, values in parameters.items()}
    grid = Grid({**axes, "seed": checks.seeds(seeds), "init_scale": [scale]})
    single = [name for name, values in parameters.items() if np.ndim(values) == 0]
    curves = simulator.over(grid, checks.flag("progress", progress)).squeeze(
        [*single, "init_scale"]
    )
    curves = curves if weights is None else curves.drop_vars("init_scale")
    return curves.assign_attrs(dtype=checked.dtype.name, hidden=list(checked.hidden))


class _Unrotated(Problem):
    """The task as it is, since another rule need not share the symmetries that the basis uses."""

    diagonal = False

    @functools.cached_property
    def items(self) -> tuple[np.ndarray, np.ndarray]:
        return self.settings.task.inputs, self.settings.task.targets

    @property
    def widths(self) -> tuple[int, ...]:
        return self.settings.widths

    most_widths = widths

    @property
    def most_items(self) -> int:
        return len(self.settings.task.items)


class _OwnSimulator(Simulator):
    terms = ("total",)

    def __init__(
        self, checked: settings.Settings, rule: Any, parameters: Mapping[str, Any]
    ) -> None:
        self._names = tuple(parameters)
        super().__init__(checked, backend=lambda problem: _OwnRule(problem, rule, self._names))
        taken = {"seed", "init_scale", "key", *self.coords, *self.dims, *self._units}
        if clashes := [name for name in parameters if name in taken]:
            raise checks.InputError(f"A parameter cannot be named {clashes[0]!r}. Rename it.")

    def _problem(self) -> Problem:
        return _Unrotated(self.settings)

    def _enter(self, weights: list[np.ndarray]) -> list[np.ndarray]:
        return weights

    def _leave(self, weights: list[np.ndarray], seeds: np.ndarray) -> list[np.ndarray]:
        return weights

    def _parameters(self, cells: Arrays) -> Any:
        numbers = {name: cells[name].astype(self.settings.dtype) for name in self._names}
        halves = cells["seed"].astype(">u8").view(">u4").reshape(-1, 2).astype(np.uint32)
        return numbers, halves


class _OwnRule(Portable):
    def __init__(self, problem: Problem, rule: Any, names: tuple[str, ...]) -> None:
        super().__init__(problem)
        self._rule, self._names = rule, names
        signature = inspect.signature(rule)
        self._extras = [name for name in ("key", "epoch") if name in signature.parameters]
        try:
            signature.bind("weights", "x", "y", **dict.fromkeys([*names, *self._extras]))
        except TypeError as error:
            given = ", ".join(["weights", "x", "y", *map(str, names)])
            raise checks.InputError(f"The rule cannot be called with {given}: {error}.") from None

    def _compiled(self) -> Program:
        return Program(self._run, self._x64)

    def _example_rule(self, zero: Callable[[], Any]) -> Any:
        return {name: zero() for name in self._names}, np.zeros((1, 2), np.uint32)

    def _updates(self, weights: Any, network: Any, shared: Shared, epoch: jax.Array) -> Any:
        numbers, seed = network.rule
        extras = {"key": jax.random.wrap_key_data(seed, impl="threefry2x32"), "epoch": epoch}
        options = numbers | {name: extras[name] for name in self._extras}
        updates = self._rule(list(weights), shared.x, shared.y, **options)
        found = [np.shape(each) for each in updates] if isinstance(updates, Sequence) else None
        if found != (shapes := self._problem.settings.shapes):
            raise checks.InputError(
                f"The rule must return a list of updates with the weights' shapes, "
                f"{shapes}, not {found or type(updates).__name__}."
            )
        return [jnp.asarray(each, shared.x.dtype) for each in updates]

    def _run(self, network: Any, arguments: tuple[Shared, Stops, jax.Array]) -> Any:
        """The last weights and the records, as `Trajectory` gives them."""
        shared, stops, count = arguments
        u, _, v = (jnp.asarray(x, shared.x.dtype) for x in self._problem.settings.task.modes)

        def epoch(number: jax.Array, state: Any) -> Any:
            updates = self._updates(state[0], network, shared, number)
            return jax.tree.map(jnp.add, state, (updates, norms(updates)))

        def train(weights: Any, first: jax.Array, last: jax.Array) -> Any:
            weights, path = lax.fori_loop(first, last, epoch, (weights, 0 * norms(weights)))
            mapping = functools.reduce(lambda below, w: w @ below, weights)
            error = jnp.sum((shared.y - shared.x @ mapping.T) ** 2)
            records = {
                "error": error,
                "settled_error": error,
                "mode_strength": jnp.sum(u * (mapping @ v), axis=0),
                "weight_norm": norms(weights),
                "update_norm": path[:, None],
            }
            return weights, {name: records[name] for name in self._problem.record}

        return through_stops(network.weights, shared.pushes, stops, count, train)
