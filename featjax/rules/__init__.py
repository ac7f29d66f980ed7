"""Learning rules for `featjax.fit`, and the simulator of the (γ, η) space in linear networks."""

import importlib
from typing import TYPE_CHECKING, Any

from featjax.plots.maps import draw_maps
from featjax.rules.families.backprop import backprop
from featjax.rules.families.contrastive_hebbian import contrastive_hebbian
from featjax.rules.families.equilibrium_propagation import equilibrium_propagation
from featjax.rules.families.interface import Batch, Rule
from featjax.rules.families.kolen_pollack import kolen_pollack
from featjax.rules.families.node_perturbation import node_perturbation
from featjax.rules.families.predictive_coding import predictive_coding
from featjax.rules.families.random_feedback import random_feedback
from featjax.rules.families.sign_symmetry import sign_symmetry
from featjax.rules.families.weight_perturbation import weight_perturbation
from featjax.rules.linear.feedback import feedback_alignment
from featjax.rules.linear.inference.inferring import infer
from featjax.rules.linear.inference.result import Inference
from featjax.rules.linear.measures import hallmarks
from featjax.rules.linear.simulation import initial_weights, simulate
from featjax.rules.linear.theory import gradient_descent_curves

if TYPE_CHECKING:
    from featjax.training.function_rule import simulate_rule

__all__ = [
    "Batch",
    "Inference",
    "Rule",
    "backprop",
    "contrastive_hebbian",
    "draw_maps",
    "equilibrium_propagation",
    "feedback_alignment",
    "gradient_descent_curves",
    "hallmarks",
    "infer",
    "initial_weights",
    "kolen_pollack",
    "node_perturbation",
    "predictive_coding",
    "random_feedback",
    "sign_symmetry",
    "simulate",
    "simulate_rule",
    "weight_perturbation",
]


def __getattr__(name: str) -> Any:
    if name != "simulate_rule":  # It uses `fit`, which is above this package.
        raise AttributeError(f"module 'featjax.rules' has no attribute {name!r}")
    return importlib.import_module("featjax.training.function_rule").simulate_rule
