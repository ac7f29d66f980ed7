"""The grid of a rule's numbers, the rates, the starts and the seeds."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from featjax.base import checks, devices
from featjax.families.interface import Numbers, Rule
from featjax.families.settling import Bounded, Fixed
from featjax.models.stack import Layers
from featjax.sweeps.engine import Arrays
from featjax.sweeps.grid import Grid, axis
from featjax.training import starts
from featjax.training.trainer import Trainee, seed_halves

# About a thousand roundings: a finite difference then keeps three digits.
_LEAST_STEP = {"float32": 1e-4, "float64": 1e-13}


def rule_count(rule: Rule, name: str, values: np.ndarray, options: ArrayLike) -> object:
    """A rule's whole number in a chunk of networks, which have these `values` of its `options`."""
    if np.size(options) == 1:
        return Fixed(values[0])
    own = values.astype(np.int32)
    bounded = name in rule._settling_steps and not devices.on_cpu()
    return Bounded(own, int(np.max(options))) if bounded else own  # type: ignore[arg-type]


class RuleGrid(Grid):
    """The rule's numbers, `fit`'s own `numbers` that are not None, and the seeds.

    `single` names the axes that were given as one number, and so are no dimensions.
    """

    def __init__(
        self,
        rule: Rule,
        numbers: Mapping[str, Numbers | None],
        seeds: Sequence[int],
        real: np.dtype,
        earlier: starts.Earlier | None,
    ) -> None:
        self._rule = rule
        whole = {field.name for field in dataclasses.fields(rule) if field.type in (int, "int")}
        leaves, self._tree = jax.tree.flatten_with_path(rule, lambda x: isinstance(x, list | tuple))
        given = {jax.tree_util.keystr(path[-1:], simple=True): values for path, values in leaves}
        self._types = {name: np.int32 if name in whole else real for name in given}
        numbers = {name: values for name, values in numbers.items() if values is not None}
        self._rate = real if "learning_rate" in numbers else None
        self.refuse_names({"seed", "init_scale", "imbalance", *numbers})
        given |= numbers
        axes: dict[str, Any] = {name: axis(name, values) for name, values in given.items()}
        axes |= {name: np.array(checks.integers(name, axes[name], 0)) for name in whole & set(axes)}
        for name in rule.differences:
            if np.abs(axes[name]).min() < (least := _LEAST_STEP[real.name]):
                fix = ", or set dtype='float64'" * (real == np.float32)
                raise checks.InputError(
                    f"In {real.name}, a {name} below {least:g} is lost to rounding. Raise it{fix}."
                )
        self.single = [name for name, values in given.items() if np.ndim(values) == 0]
        carried = earlier.carried_axes(axes | {"seed": seeds}, self.single) if earlier else {}
        super().__init__(axes | carried | {"seed": seeds})

    def refuse_names(self, taken: Collection[str]) -> None:
        if clashes := [name for name in self._types if name in taken]:
            raise checks.InputError(f"A parameter cannot be named {clashes[0]!r}. Rename it.")

    def learners(self, cells: Arrays, layers: Layers) -> Trainee:
        numbers = [
            rule_count(self._rule, name, cells[name], self.axes[name])
            if kind is np.int32
            else cells[name].astype(kind)
            for name, kind in self._types.items()
        ]
        rule = jax.tree.unflatten(self._tree, numbers)
        rate = cells["learning_rate"].astype(self._rate) if self._rate is not None else None
        return Trainee(rule, seed_halves(cells["seed"]), layers, rate)
