"""The networks that `fit` goes on from: those of an earlier result, or of a state."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import PyTree

from featjax import migrations
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.families.numbers import numbers_of
from featjax.labelled.matching import reordering
from featjax.sweeps.engine import Arrays
from featjax.sweeps.programs import is_key
from featjax.training import held, snapshots, starts, suitability
from featjax.training.core import State
from featjax.training.initial import seeds_of

Dims = Mapping[str, tuple[str, ...]]
# The names of a task's inputs and of its outputs, where it has them.
Columns = Sequence[Sequence[str] | None]


def of(start: Any) -> "Earlier":
    checks.instance("start", start, xr.Dataset | State, "a Dataset from fit, or a State")
    return EarlierResult(start) if isinstance(start, xr.Dataset) else EarlierState(start)


def _does_not_fit(name: str) -> InputError:
    return InputError(
        f"start does not fit this model and task: they differ in {name}. Use the model that it "
        "was trained with."
    )


def _require_same_first_state(name: str, before: Any, now: Any) -> None:
    if not np.allclose(np.ravel(before)[:, None], now, rtol=1e-6, atol=0):
        raise InputError(
            f"The rule's {name} only sets its first state, and start has a state already. "
            f"Give start's {name}."
        )


class EarlierResult:
    """The networks of a result, at its last snapshot or else at its end.

    Attributes:
      step: how many updates they have had, in all.
      classes: the text that each output stands for, if the targets were text.
    """

    def __init__(self, start: xr.Dataset) -> None:
        if "diverged" not in start or "seed" not in start.coords:
            raise InputError(
                "start must be a result of fit, or networks selected from one by .sel."
            )
        if "snapshot" in start.dims:
            start = start.sel(snapshot=start.snapshot.max())
        self._data = start if "snapshot" in start.coords else held.end_of(start, "start")
        self._dims = list(map(str, start.diverged.dims))
        self._names = {dim: dim for dim in self._dims}
        self.step = int(start.attrs.get("earlier_steps", 0) + self._data.snapshot)
        self.classes: list[str] = np.ravel(start.attrs.get("classes", [])).tolist()

    def seeds(self, given: object) -> Sequence[int]:
        return checks.seeds("seeds", np.ravel(self._data.seed) if given is None else given)

    def carried_axes(self, axes: Mapping[str, Any], single: Collection[str]) -> Arrays:
        """The result's dimensions that the new grid lacks.

        On the others, networks are matched by value.
        """
        carried = {}
        for dim in self._dims:
            if dim in axes and dim not in single:
                if (new := np.setdiff1d(axes[dim], self._data[dim])).size:
                    raise InputError(
                        f"start has no network with {dim} = {new[0]:g}. Give only its values, or "
                        f"select the networks to go on from, as in start.sel({dim}=...)."
                    )
                continue
            # The prefix says that the networks no longer learn with these values.
            name = dim if dim in starts.AXES or dim.startswith("start_") else f"start_{dim}"
            if name != dim and name in self._dims:
                raise InputError(f"start has both {dim} and {name}. Select one value of either.")
            self._names[dim] = name
            carried[name] = self._data[dim].values
        return carried

    def match(self, like: State, dims: Dims, columns: Columns, axes: Mapping[str, Any]) -> None:
        """Refuses a start that does not fit the new networks, one of which has `like`'s shapes."""
        data = self._data
        sizes = snapshots.parameter_sizes(like.layers)
        stored = {str(x) for x in data if str(x).partition("_")[0] in ("weights", "bias")}
        for name in sorted(stored | set(sizes)):
            if (
                name not in sizes
                or name not in data
                or set(data[name].dims) != {*self._dims, *dims.get(name, ())}
                or data[name].size != sizes[name] * data.diverged.size
            ):
                raise _does_not_fit(name)
        before = data.attrs.get("input_names"), data.indexes.get("property")
        for what, old, new in zip(("inputs", "outputs"), before, columns, strict=True):
            order = reordering(new, None if old is None else np.ravel(old).tolist()) or []
            if order != sorted(order):
                raise InputError(f"The task names start's {what} in another order. Use start's.")

        rows = {
            name: field
            for field, form in snapshots.forms(like).items()
            for name in (field, field + snapshots.INTEGERS)
            if name in data and migrations.same_form(data[name].attrs.get("form", ""), form)
        }
        self._fields = set(rows.values())
        if like.collections and "collections" not in self._fields:
            raise _does_not_fit(checks.listing(like.collections))
        for name in like.rule.initial_only if "rule_state" in self._fields else ():
            if name in data.coords and self._names.get(name) != name:
                _require_same_first_state(name, data[name], axes[name])
        self._like = like
        self._arrays = {
            name: data[name].transpose(*self._dims, *dims.get(name, [...])).values
            for name in [*sizes, *rows]
        }
        # Several threads look these up at once, which a pandas index does not allow.
        self._places = {
            dim: {label: i for i, label in enumerate(data[dim].values.tolist())}
            for dim in self._dims
        }

    def learned(self, cells: Arrays) -> dict[str, PyTree]:
        """The fields that a chunk's states take over. A rule's or an optimiser's state is left out
        if the new one is of another kind."""
        count = len(cells["seed"])
        places = tuple(
            [place_of[label] for label in cells[self._names[dim]].tolist()]
            for dim, place_of in self._places.items()
        )
        arrays = {
            name: values[places] if places else np.repeat(values[None], count, axis=0)
            for name, values in self._arrays.items()
        }
        params = snapshots.params_from(arrays, self._like.layers, count)
        fields = {"params": jax.tree.map(lambda x, y: x.astype(y.dtype), params, self._like.params)}
        for field in self._fields:
            fields[field] = snapshots.tree_from(arrays, field, getattr(self._like, field), count)
        return fields


class EarlierState:
    """One state, or a row of states with a key each. It has `EarlierResult`'s methods."""

    classes: Sequence[str] = ()

    def __init__(self, state: State) -> None:
        checks.refuse_traced("start", jax.tree.leaves(state))
        self._is_row = np.ndim(state.step) > 0
        self._states = state if self._is_row else jax.tree.map(_with_first_axis, state)
        self._seeds = seeds_of(state.key).tolist()
        steps = np.unique(state.step)
        if np.ndim(state.step) > 1 or len(set(self._seeds)) < len(self._seeds) or len(steps) > 1:
            raise InputError(
                "start must be one state, or one row of states with different keys at the same "
                "step. To go on from a whole grid, give the result of fit itself."
            )
        self.step = int(steps[0])

    def seeds(self, given: object) -> Sequence[int]:
        seeds = checks.seeds("seeds", self._seeds if given is None else given)
        if self._is_row and (unknown := set(seeds) - set(self._seeds)):
            raise InputError(f"start has no network with seed = {min(unknown)}. Leave seeds out.")
        return seeds

    def carried_axes(self, axes: Mapping[str, Any], single: Collection[str]) -> Arrays:
        return {}

    def match(self, like: State, dims: Dims, columns: Columns, axes: Mapping[str, Any]) -> None:
        first = jax.tree.map(lambda x: x[0], self._states)
        for field in "params", "collections":
            old = set(suitability.form_of(getattr(first, field)))
            new = set(suitability.form_of(getattr(like, field)))
            if old != new:
                raise _does_not_fit(f"{field}{min(old ^ new)}")
        old_forms = snapshots.forms(first)
        same = [field for field, form in snapshots.forms(like).items() if form == old_forms[field]]
        for name in like.rule.initial_only if "rule_state" in same else ():
            _require_same_first_state(name, numbers_of(self._states.rule)[name], axes[name])
        self._shapes = {field: getattr(like, field) for field in ["params", *same]}

    def learned(self, cells: Arrays) -> dict[str, PyTree]:
        seeds = cells["seed"].tolist()
        rows = np.array([self._seeds.index(seed) if self._is_row else 0 for seed in seeds])

        def taken(values: Any, like: Any) -> Any:
            return values[rows] if is_key(like) else np.asarray(values)[rows].astype(like.dtype)

        def field_of(name: str, like: PyTree) -> PyTree:
            # The leaves go into the new tree, whose layers may be of an equal but distinct model.
            shapes, tree = jax.tree.flatten(like)
            leaves = jax.tree.leaves(getattr(self._states, name))
            return jax.tree.unflatten(tree, map(taken, leaves, shapes))

        return {name: field_of(name, like) for name, like in self._shapes.items()}


def _with_first_axis(leaf: Any) -> Any:
    return (leaf if isinstance(leaf, jax.Array) else np.asarray(leaf))[None]


Earlier = EarlierResult | EarlierState
