"""The one list of the built-in families of rules, by the names that commands and configs use."""

import functools
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from featjax.base import checks
from featjax.families.backprop import backprop
from featjax.families.contrastive_hebbian import contrastive_hebbian
from featjax.families.equilibrium_propagation import equilibrium_propagation
from featjax.families.interface import Rule
from featjax.families.kolen_pollack import kolen_pollack
from featjax.families.perturbation import node_perturbation, weight_perturbation
from featjax.families.predictive_coding import predictive_coding
from featjax.families.random_feedback import random_feedback
from featjax.families.sign_symmetry import sign_symmetry


class Family(NamedTuple):
    """A built-in family.

    Attributes:
      make: gives its rule. Keyword arguments replace the usual numbers.
      frozen: whether only the last layer learns, which is the control for the others.
    """

    make: Callable[..., Rule]
    frozen: bool = False


FAMILIES: Mapping[str, Family] = MappingProxyType(
    {
        "backprop": Family(backprop),
        "frozen layer": Family(backprop, frozen=True),
        "contrastive Hebbian": Family(functools.partial(contrastive_hebbian, gamma=1.0)),
        "predictive coding": Family(predictive_coding),
        "equilibrium propagation": Family(equilibrium_propagation),
        "Hopfield propagation": Family(
            functools.partial(equilibrium_propagation, energy="hopfield")
        ),
        "random feedback": Family(random_feedback),
        "direct feedback": Family(functools.partial(random_feedback, direct=True)),
        "sign symmetry": Family(sign_symmetry),
        "Kolen-Pollack": Family(kolen_pollack),
        "node perturbation": Family(node_perturbation),
        "weight perturbation": Family(weight_perturbation),
    }
)


def family_name(name: str) -> str:
    """The key of `FAMILIES` that a user means, in any letter case and with `_` or `-` for spaces.

    >>> family_name("kolen_pollack")
    'Kolen-Pollack'
    """

    def plain(text: str) -> str:
        return text.replace("_", " ").replace("-", " ").casefold()

    checks.instance("name", name, str, "the name of a family of rules")
    spelt = {plain(known): known for known in FAMILIES}.get(plain(name), name)
    return checks.choice("family", spelt, FAMILIES)
