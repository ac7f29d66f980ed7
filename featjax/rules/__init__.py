"""The space of contrastive Hebbian and Hebbian learning rules, in deep linear networks."""

from featjax.rules.measures import hallmarks
from featjax.rules.simulation import initial_weights, simulate
from featjax.rules.theory import gradient_descent_curves

__all__ = ["gradient_descent_curves", "hallmarks", "initial_weights", "simulate"]
