"""The space of contrastive Hebbian and Hebbian learning rules, in deep linear networks."""

from featjax.rules.measures import hallmarks
from featjax.rules.simulation import initial_weights, simulate

__all__ = ["hallmarks", "initial_weights", "simulate"]
