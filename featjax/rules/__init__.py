"""The space of contrastive Hebbian and Hebbian learning rules, in deep linear networks."""

from featjax.rules.feedback import feedback_alignment
from featjax.rules.maps import draw_maps
from featjax.rules.measures import hallmarks
from featjax.rules.own import simulate_rule
from featjax.rules.simulation import initial_weights, simulate
from featjax.rules.theory import gradient_descent_curves

__all__ = [
    "draw_maps",
    "feedback_alignment",
    "gradient_descent_curves",
    "hallmarks",
    "initial_weights",
    "simulate",
    "simulate_rule",
]
