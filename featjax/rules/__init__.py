"""The space of contrastive Hebbian and Hebbian learning rules, in deep linear networks."""

from featjax.rules.feedback import feedback_alignment
from featjax.rules.linear.measures import hallmarks
from featjax.rules.linear.own import simulate_rule
from featjax.rules.linear.simulation import initial_weights, simulate
from featjax.rules.linear.theory import gradient_descent_curves
from featjax.rules.maps import draw_maps

__all__ = [
    "draw_maps",
    "feedback_alignment",
    "gradient_descent_curves",
    "hallmarks",
    "initial_weights",
    "simulate",
    "simulate_rule",
]
