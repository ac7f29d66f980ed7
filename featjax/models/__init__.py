"""Flax networks. Each returns `(logits, activations)`, with the activations by layer name."""

from featjax.models.mlp import MLP

__all__ = ["MLP"]
