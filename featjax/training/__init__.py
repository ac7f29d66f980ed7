"""Training Flax models that return `(logits, activations)`."""

from featjax.training.full_batch import Runs, train_full_batch

__all__ = ["Runs", "train_full_batch"]
