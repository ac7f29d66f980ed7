"""Training Flax models that return `(logits, activations)`."""

from featjax.training.classifier import Classifier, train_classifier
from featjax.training.full_batch import Runs, train_full_batch
from featjax.training.local import LocalRule
from featjax.training.network import Network
from featjax.training.snapshots import trained_variables

__all__ = [
    "Classifier",
    "LocalRule",
    "Network",
    "Runs",
    "train_classifier",
    "train_full_batch",
    "trained_variables",
]
