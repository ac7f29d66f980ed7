"""Learning rules for `featjax.fit`, and the simulator of the (γ, η) space in linear networks."""

import importlib
from typing import TYPE_CHECKING, Any

from featjax.plots.maps import draw_maps
from featjax.rules.families.backprop import backprop
from featjax.rules.families.contrastive_hebbian import contrastive_hebbian
from featjax.rules.families.interface import Batch, Rule
from featjax.rules.linear.feedback import feedback_alignment
from featjax.rules.linear.measures import hallmarks
from featjax.rules.linear.simulation import initial_weights, simulate
from featjax.rules.linear.theory import gradient_descent_curves

if TYPE_CHECKING:
    from featjax.training.function_rule import simulate_rule

__all__ = [
    "Batch",
    "Rule",
    "backprop",
    "contrastive_hebbian",
    "draw_maps",
    "feedback_alignment",
    "gradient_descent_curves",
    "hallmarks",
    "initial_weights",
    "simulate",
    "simulate_rule",
]


def __getattr__(name: str) -> Any:
    if name != "simulate_rule":  # It uses `fit`, which is above this package.
        raise AttributeError(f"module 'featjax.rules' has no attribute {name!r}")
    return importlib.import_module("featjax.training.function_rule").simulate_rule
