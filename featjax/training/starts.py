"""Where training starts: from drawn weights, from given ones, or from an earlier result."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import xarray as xr
from jax import Array

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.labelled.matching import reordering
from featjax.linear.balanced import balance
from featjax.linear.simulator import gaussian_weights
from featjax.models.stack import Layers
from featjax.sweeps.engine import Arrays
from featjax.training import optimizers, snapshots, trainer
from featjax.training.trainer import Trainee

# A result keeps its last step in `encoding` under this name, where it widens no table of the
# curves.
END = "featjax_end"
_OF_START = "init_scale", "imbalance"


def initial_layers(
    model: nn.Module, like: Layers, weights: Any, x: Array, first: Arrays
) -> Callable[[Arrays, int], Layers]:
    """A function from a chunk's cells and size to its layers. It is tried on the `first` cell.

    Their kernels are the model's own, unless there are `weights` or the cells have an `init_scale`.
    Any `imbalance` is applied to those.
    """
    shapes = [w.shape for layer in like for w in layer.named("kernel")]
    wanted = [(shape[-1], math.prod(shape[:-1])) for shape in shapes]
    draw = trainer.initial(model, x.shape[1:], x.dtype)
    scaled, balanced = (name in first for name in _OF_START)
    if scaled and weights is not None:
        raise InputError("Give either weights or init_scale, not both.")
    if balanced and (list(map(len, shapes)) != [2, 2] or wanted[0][0] != wanted[1][1]):
        raise InputError("imbalance is between two dense layers, so it needs one hidden layer.")

    def given(seed: int) -> list[np.ndarray]:
        if scaled:
            return gaussian_weights(wanted, seed)
        own = weights(seed) if callable(weights) else weights
        checks.instance("weights", own, list | tuple, "a list of (out, in) arrays")
        own = [checks.array(f"weights[{i}]", w, 2) for i, w in enumerate(own)]
        if (found := [w.shape for w in own]) != wanted:
            raise InputError(f"weights have shapes {found}, but (out, in) here is {wanted}.")
        return own

    def layers(cells: Arrays, size: int) -> Layers:
        replaced = scaled or weights is not None
        whole = replaced and trainer.count_leaves(like) == len(shapes)
        drawn = like if whole else draw(trainer.seed_halves(cells["seed"]), x, size)
        if replaced:
            seeds, networks = np.unique(cells["seed"], return_inverse=True)
            kernels = [np.stack(w)[networks] for w in zip(*map(given, seeds.tolist()), strict=True)]
        elif balanced:
            kernels = [np.asarray(w, float).mT for layer in drawn for w in layer.named("kernel")]
        else:
            return drawn
        if scaled:
            kernels = [w * cells["init_scale"][:, None, None] for w in kernels]
        if balanced:
            kernels = balance(kernels[0], kernels[1], cells["imbalance"])
        pairs = zip(kernels, shapes, strict=True)
        turned = (w.mT.reshape(-1, *shape).astype(x.dtype) for w, shape in pairs)
        return [layer.map_kernels(lambda _: next(turned)) for layer in drawn]

    if weights is not None:
        given(first["seed"].item())
    return layers


class Earlier:
    """The networks of an earlier result, at its last snapshot or else at its end.

    Attributes:
      step: how many updates they have had, in all.
    """

    def __init__(self, start: xr.Dataset) -> None:
        checks.instance("start", start, xr.Dataset, "a Dataset from fit")
        if "diverged" not in start or "seed" not in start.coords:
            raise InputError(
                "start must be a result of fit, or networks selected from one by .sel."
            )
        if "snapshot" in start.dims:
            start = start.sel(snapshot=start.snapshot.max())
        self._data = start if "snapshot" in start.coords else _end_of(start)
        self._dims = list(map(str, start.diverged.dims))
        self._names = {dim: dim for dim in self._dims}
        self.step = int(start.attrs.get("earlier_steps", 0) + self._data.snapshot)

    def seeds(self, given: object) -> Sequence[int]:
        return checks.seeds("seeds", np.ravel(self._data.seed) if given is None else given)

    def carried_axes(self, axes: Mapping[str, Any], single: Collection[str]) -> Arrays:
        """Its dimensions that the new grid lacks. On the others, networks are matched by value."""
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
            name = dim if dim in _OF_START or dim.startswith("start_") else f"start_{dim}"
            if name != dim and name in self._dims:
                raise InputError(f"start has both {dim} and {name}. Select one value of either.")
            self._names[dim], carried[name] = name, self._data[dim].values
        return carried

    def check(
        self,
        learner: Trainee,
        dims: Mapping[str, tuple[str, ...]],
        forms: Mapping[str, str],
        columns: Sequence[Sequence[str] | None],
        axes: Mapping[str, Any],
    ) -> None:
        """Refuses a start that does not fit the new network, whose shapes `learner` has."""
        data, sizes = self._data, snapshots.parameter_sizes(learner.layers)
        own = {str(x) for x in data if str(x).partition("_")[0] in ("weights", "bias")}
        for name in sorted(own | set(sizes)):
            wanted = {*self._dims, *dims.get(name, ())}
            if (
                name not in sizes
                or name not in data
                or set(data[name].dims) != wanted
                or data[name].size != sizes[name] * data.diverged.size
            ):
                raise InputError(
                    f"start does not fit this model and task: they differ in {name}. Use the model "
                    "that it was trained with."
                )
        before = data.attrs.get("input_names"), data.indexes.get("property")
        for what, old, new in zip(("inputs", "outputs"), before, columns, strict=True):
            order = reordering(new, None if old is None else np.ravel(old).tolist()) or []
            if order != sorted(order):
                raise InputError(f"The task names start's {what} in another order. Use start's.")
        kept = [x for x, form in forms.items() if x in data and data[x].attrs.get("form") == form]
        for name in learner.rule.initial_only if "rule_state" in kept else ():
            matched = self._names.get(name) == name
            if (
                name in data.coords
                and not matched
                and (data[name] != xr.DataArray(axes[name])).any()
            ):
                raise InputError(
                    f"The rule's {name} only sets its first state, and start has a state already. "
                    f"Give start's {name}."
                )
        self._arrays = {x: data[x].transpose(*self._dims, *dims[x]).values for x in [*sizes, *kept]}
        # Several threads look these up at once, which a pandas index does not allow.
        self._places = {
            dim: {label: i for i, label in enumerate(data[dim].values.tolist())}
            for dim in self._dims
        }

    def _of(self, name: str, cells: Arrays) -> np.ndarray:
        places = tuple(
            [own[label] for label in cells[self._names[dim]].tolist()]
            for dim, own in self._places.items()
        )
        values = self._arrays[name]
        return values[places] if places else np.repeat(values[None], len(cells["seed"]), axis=0)

    def layers(self, cells: Arrays, like: Layers) -> Layers:
        real = jax.tree.leaves(like)[0].dtype
        arrays = {x: self._of(x, cells).astype(real) for x in snapshots.parameter_sizes(like)}
        return snapshots.layers_from(arrays, like, len(cells["seed"]))

    def with_states(self, cells: Arrays, learners: Trainee) -> Trainee:
        """The chunk with the states of its rule and its optimiser, if those are of the same
        kind."""
        states = {
            name: snapshots.state_from(self._of(name, cells), getattr(learners, name))
            for name in snapshots.STATES
            if name in self._arrays
        }
        layers = optimizers.stepped_layers(learners.layers, states.get("optimizer_state"))
        return learners._replace(layers=layers, **states)


def _end_of(start: xr.Dataset) -> xr.Dataset:
    """The last step of these networks, if the result still holds it."""
    end = start.encoding.get(END)
    try:
        end = end and end.sel({dim: start[dim] for dim in end.diverged.dims})
        last = start.weight_norm.isel(step=-1, missing_dims="ignore")
        # Selecting steps, or arithmetic, leaves `encoding` behind unchanged.
        if end and end.weight_norm.variable.broadcast_equals(last.variable):
            return end
    except (AttributeError, KeyError):
        pass
    raise InputError(
        "start holds no weights. A result keeps its last ones only while it is in memory, and "
        "up to 100 MB of them. Train it with snapshots=[steps]."
    )
