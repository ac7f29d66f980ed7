"""How an image classifier is trained."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from featjax.analysis import optim
from featjax.base import checks
from featjax.base.shapes import Json
from featjax.families import numbers
from featjax.families.backprop import Backprop
from featjax.families.interface import Rule
from featjax.training import optimizers
from featjax.training.optimizers import Optimizer

PRECISIONS = ("float32", "tensorfloat32", "bfloat16")
_DEPARTURES = ("init_gain", "cooldown")
_CODE = ("rule", "optimizer")


class Recipe(NamedTuple):
    """The options of `train_classifier` that shape its model."""

    epochs: int = 90
    learning_rate: float = 3e-4
    weight_decay: float = 1e-4
    batch_size: int = 64
    seed: int = 0
    precision: str = "float32"
    init_gain: float = 1.0
    cooldown: float = 0.0
    rule: Rule | None = None
    optimizer: optimizers.Given | None = None

    @property
    def settings(self) -> Json:
        """The numbers that name a stored model. Unused departures from the paper are left out."""
        unused = [x for x in _DEPARTURES if getattr(self, x) == self._field_defaults[x]]
        return {name: x for name, x in self._asdict().items() if name not in (*unused, *_CODE)}

    def rate(self, epoch: int) -> float:
        """An epoch's rate. Over the last `cooldown` of the epochs, it falls in a line towards 0."""
        left = (self.epochs - epoch) / self.epochs
        return self.learning_rate * (left / self.cooldown if left < self.cooldown else 1)

    def checked(self) -> "Recipe":
        """A clean copy, in which backprop is no `rule`."""
        return Recipe(
            checks.integer("epochs", self.epochs),
            checks.positive("learning_rate", self.learning_rate),
            checks.not_negative("weight_decay", self.weight_decay),
            checks.integer("batch_size", self.batch_size, minimum=2),
            checks.integer("seed", self.seed, minimum=0),
            checks.choice("precision", self.precision, PRECISIONS),
            checks.positive("init_gain", self.init_gain),
            checks.probability("cooldown", self.cooldown),
            _checked_rule(self.rule),
            _checked_optimizer(self),
        )


def _checked_rule(rule: Rule | None) -> Rule | None:
    checks.instance("rule", rule, Rule | None, "a rule, such as featjax.rules.backprop()")
    if rule is None or type(rule) is Backprop:
        return None
    numbers.require_differences(rule)
    return numbers.single(rule)


def _checked_optimizer(recipe: Recipe) -> optimizers.Given | None:
    if recipe.optimizer is None:
        return None
    takes_rate = callable(recipe.optimizer)
    if not takes_rate and (recipe.cooldown or recipe.learning_rate != Recipe().learning_rate):
        raise checks.InputError(
            "This optimizer has its own rate, which learning_rate and cooldown cannot change. "
            "Give a function of the rate instead, such as optax.sgd."
        )
    return optimizers.checked(recipe.optimizer, recipe.learning_rate if takes_rate else None).code


def optimizer_at(recipe: Recipe, epoch: int) -> Optimizer:
    """The optimiser of an epoch, from 0. Its rate and decay are numbers, so that one compiled
    program serves all epochs."""
    rates = np.float32(recipe.rate(epoch)), np.float32(recipe.weight_decay)
    return Optimizer(_WithDecay(recipe.optimizer), rates)


@dataclass(frozen=True)
class _WithDecay:
    """Adds the weight decay to what the rule gives, before the optimiser sees it."""

    optimizer: Any

    def __call__(self, rates: tuple[jax.Array, jax.Array]) -> optax.GradientTransformation:
        rate, decay = rates
        if self.optimizer is None:
            return optim.with_coupled_decay("adam", rate, decay)
        optimizer = self.optimizer(rate) if callable(self.optimizer) else self.optimizer
        # A chain would otherwise keep the loss from a line search.
        optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
        return optax.chain(optax.add_decayed_weights(decay), optimizer)
