"""A rule's numbers by name, and the forms that its whole numbers take in a compiled program."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.struct
import jax
import numpy as np
from jax import Array

from featjax.base import checks
from featjax.families.interface import Rule

# About a thousand roundings: a finite difference then keeps three digits.
_LEAST_STEP = {"float32": 1e-4, "float64": 1e-13}


@jax.tree_util.register_static
class Fixed(int):
    """A count that is compiled in. `grad` cannot pass through a loop with a traced count, and
    under `vmap` such a loop must select its state at every step."""


class Bounded(flax.struct.PyTreeNode):
    """A count of settling steps that differs between networks. Their loop runs for the `most`, so
    that a GPU need not ask the host at every step whether to go on."""

    count: Array
    most: int = flax.struct.field(False)


def count(name: str, values: Any) -> Any:
    """A checked count of steps, or several to sweep."""
    return _fixed(checks.each(checks.integer, name, values))


def _fixed(value: Any) -> Any:
    known = not isinstance(value, jax.core.Tracer | Bounded | list | tuple)
    return Fixed(value) if known and np.ndim(value) == 0 else value


def _is_number(value: object) -> bool:
    return isinstance(value, list | tuple | Fixed)


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path[-1:], simple=True)


def numbers_of(rule: Rule) -> dict[str, Any]:
    """Each of the rule's numbers as it was given: one value, or a sequence."""
    return {_name(path): value for path, value in jax.tree.leaves_with_path(rule, _is_number)}


def with_numbers(rule: Rule, numbers: Mapping[str, Any]) -> Rule:
    return jax.tree.map_with_path(lambda path, _: numbers[_name(path)], rule, is_leaf=_is_number)


def count_names(rule: Rule) -> set[str]:
    """The names of the numbers that the rule declares to be `int`."""
    return {field.name for field in dataclasses.fields(rule) if field.type in (int, "int")}


def single(rule: Rule) -> Rule:
    """The rule for one network, with its counts compiled in. It refuses a sweep."""
    for field in dataclasses.fields(rule):
        value = getattr(rule, field.name)
        is_float = "float" in str(field.type) and "[" not in str(field.type)
        declared = field.metadata.get("pytree_node", True) and (
            is_float or field.name in count_names(rule)
        )
        if declared and (isinstance(value, list | tuple) or getattr(value, "ndim", 0)):
            raise checks.InputError(
                f"The rule's {field.name} must be one number here. Sweep it with jax.vmap, or with "
                "featjax.fit."
            )
    return rule.replace(**{name: _fixed(getattr(rule, name)) for name in count_names(rule)})


def require_differences(rule: Rule, real: str = "float32", or_else: str = "") -> None:
    """Refuses a finite difference that rounding would swamp."""
    least = _LEAST_STEP[real]
    for name in rule.differences:
        if np.abs(numbers_of(rule)[name]).min() < least:
            raise checks.InputError(
                f"In {real}, a {name} below {least:g} is lost to rounding. Raise it{or_else}."
            )
