"""The families of rules that the experiments compare, by name. A user's is FILE.py:NAME."""

import contextlib
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax
import xarray as xr
from ml_collections import ConfigDict

import featjax
from featjax import InputError, require, rules, training

BACKPROP = "backprop"
FROZEN = "frozen layer"


class ChosenFamily(NamedTuple):
    """A family as an experiment runs it.

    `frozen` is the control, in which only the last layer learns. A user's has a `source`.
    """

    rule: rules.Rule
    frozen: bool = False
    source: str = ""

    def optimizer(
        self, kind: Callable[..., optax.GradientTransformation]
    ) -> Callable[..., optax.GradientTransformation]:
        return training.last_layer_only(kind) if self.frozen else kind


def choose_families(key: str, names: Sequence[str], config: ConfigDict) -> dict[str, ChosenFamily]:
    """The families called `names`, with the parameters of a config's `rules` group.

    A user's is listed under the part of its name that follows the colon.
    """
    settling = {
        "beta": config["beta"],
        "steps": config["equilibrium_steps"],
        "dt": config["equilibrium_dt"],
    }
    contrast = {key: config[key] for key in ("gamma", "eta", "euler_updates")}
    numbers = {
        "predictive coding": {"steps": config["predictive_steps"], "dt": config["predictive_dt"]},
        "equilibrium propagation": settling,
        "Hopfield propagation": settling,
        "contrastive Hebbian": contrast | {"dt": config["euler_dt"]},
        "Kolen-Pollack": {"decay": config["decay"]},
        "node perturbation": {"sigma": config["node_sigma"]},
        "weight perturbation": {"sigma": config["weight_sigma"]},
    }
    known = {
        name: ChosenFamily(make(**numbers.get(name, {})), frozen)
        for name, (make, frozen) in rules.FAMILIES.items()
    }
    require.distinct(key, names)
    chosen = {}
    taken = {claim_id(name): name for name in known}
    for name in map(str, names):
        if ":" not in name:
            name = taken.get(claim_id(name), name)
            try:
                require.choice(f"family in {key}", name, known)
            except InputError as error:
                raise InputError(f"{error} Name your own as file.py:Name.") from None
            chosen[name] = known[name]
            continue
        label = name.rpartition(":")[2]
        if (other := taken.setdefault(claim_id(label), name)) != name:
            raise InputError(f"In {key}, {name} could be taken for {other}. Give it another name.")
        chosen[label] = ChosenFamily(_users_rule(name), source=name)
    return chosen


def _users_rule(name: str) -> rules.Rule:
    """A rule; or a subclass of `Rule` or a function that makes one from no arguments."""
    rule = featjax.imported(name, "rule")
    with require.explained(f"{name} cannot be made without arguments"):
        rule = rule() if callable(rule) else rule
    if not isinstance(rule, rules.Rule):
        raise InputError(f"{name} must be a featjax.rules.Rule, not {type(rule).__name__}.")
    if any(map(np.ndim, jax.tree.leaves(rule, lambda x: isinstance(x, list | tuple)))):
        raise InputError(f"Each number of {name} must have one value here. Name a rule for each.")
    return rule


def check_families(
    families: Mapping[str, ChosenFamily], where: str, model: nn.Module, batch: Any, loss: Any = None
) -> str:
    """Refuses a family that cannot train this model. It gives a digest of the user's rules."""
    digests = []
    for name, family in families.items():
        with require.explained(f"The rule {family.source or name} cannot run on {where}"):
            digest = training.check_rule(model, batch, family.rule, loss)
        if family.source:
            digests.append(digest)
    return "".join(digests)


def claim_id(*words: str) -> str:
    return re.sub(r"\W", "_", "_".join(words).lower())


def rates(key: str, values: Sequence[float]) -> list[float]:
    require.axis(key, values)
    return [require.positive(key, value) for value in values]


def best_rate(curves: xr.Dataset) -> float:
    """The rate with the best validation accuracy late in training; ties go to the lower loss."""
    late = curves[["val_accuracy", "val_loss"]].sel(step=slice(0.8 * curves.step[-1].item(), None))
    final = late.mean(["seed", "step"], skipna=False)
    order = np.lexsort((final.val_loss.fillna(np.inf), -final.val_accuracy.fillna(-1)))
    return float(final.learning_rate[order[0]])


def mean_unsettled(curves: xr.Dataset) -> xr.DataArray:
    """Each network's mean over training; 0 for a rule that does not settle."""
    return curves.get("unsettled", 0 * curves.loss).mean("step")


@contextlib.contextmanager
def tabulating_unsettled() -> Iterator[None]:
    """Quiets `fit`, for an experiment that reports how far each family was from settling."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*had not settled")
        yield
