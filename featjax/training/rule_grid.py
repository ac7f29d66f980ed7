"""The grid of a rule's numbers, the rates, the starts and the seeds."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import PyTree

from featjax.base import checks, devices
from featjax.families.interface import Numbers, Rule
from featjax.families.numbers import (
    Bounded,
    Fixed,
    count_names,
    numbers_of,
    require_differences,
    with_numbers,
)
from featjax.models import bridge
from featjax.sweeps.engine import Arrays
from featjax.sweeps.grid import Grid, axis
from featjax.training import starts
from featjax.training.earlier import Earlier
from featjax.training.initial import Initial, key_words
from featjax.training.trainer import Untrained


def chunk_rule(rule: Rule, cells: Arrays, real: np.dtype, bounded: bool = True) -> Rule:
    """The rule of a chunk of networks, whose `cells` each have one value of each of its numbers."""

    def number(name: str, options: Any) -> object:
        if name not in count_names(rule):
            return cells[name].astype(real)
        if np.size(options) == 1:
            return Fixed(cells[name][0])
        counts: Any = cells[name].astype(np.int32)
        if bounded and name in rule._settling_steps and not devices.on_cpu():
            return Bounded(counts, int(np.max(options)))
        return counts

    return with_numbers(rule, {name: number(name, x) for name, x in numbers_of(rule).items()})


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
        earlier: Earlier | None = None,
    ) -> None:
        self._rule = rule
        self._real = real
        numbers = {name: values for name, values in numbers.items() if values is not None}
        self._has_rate = "learning_rate" in numbers
        self.refuse_names({"seed", *starts.AXES, *numbers})
        given = numbers_of(rule) | numbers
        axes: dict[str, Any] = {name: axis(name, values) for name, values in given.items()}
        for name in count_names(rule) & set(axes):
            axes[name] = np.array(checks.integers(name, axes[name], 0))
        wider = ", or set dtype='float64'" if real == np.float32 else ""
        require_differences(rule, real.name, wider)
        self.single = [name for name, values in given.items() if np.ndim(values) == 0]
        carried = earlier.carried_axes(axes | {"seed": seeds}, self.single) if earlier else {}
        super().__init__(axes | carried | {"seed": seeds})

    def refuse_names(self, taken: Collection[str]) -> None:
        if clashes := [name for name in numbers_of(self._rule) if name in taken]:
            raise checks.InputError(f"A parameter cannot be named {clashes[0]!r}. Rename it.")

    def untrained(
        self, cells: Arrays, model: nn.Module, variables: PyTree, bounded: bool = True
    ) -> Untrained:
        rule = chunk_rule(self._rule, cells, self._real, bounded)
        rate = cells["learning_rate"].astype(self._real) if self._has_rate else None
        return Untrained(
            bridge.without_source(model), variables, rule, key_words(cells["seed"]), rate
        )

    def first_network(self, initial: Initial) -> Untrained:
        """The first cell's, with only the shapes of its variables."""
        chunk = self.untrained(self.cells(0, 1), initial.model, None)
        return jax.tree.map(lambda x: x[0], chunk).replace(variables=initial.shapes)
