"""Training image classifiers, and using the networks that `fit` and they give.

`MEASURES` holds the functions that `fit` records by name.
"""

from featjax.training.classifier import Classifier, stored_path, train_classifier
from featjax.training.dry_step import check_rule
from featjax.training.held import states, trained_variables
from featjax.training.measures import MEASURES
from featjax.training.network import Architecture, Network, pretrained
from featjax.training.optimizers import last_layer_only
from featjax.training.recipe import Recipe

__all__ = [
    "MEASURES",
    "Architecture",
    "Classifier",
    "Network",
    "Recipe",
    "check_rule",
    "last_layer_only",
    "pretrained",
    "states",
    "stored_path",
    "train_classifier",
    "trained_variables",
]
