"""Flax networks. Each returns `(logits, activations)`, with the activations by layer name."""

from featjax.models.alexnet import AlexNet
from featjax.models.mlp import MLP
from featjax.models.pytorch import load_pytorch
from featjax.models.resnet import ResNet50

__all__ = ["MLP", "AlexNet", "ResNet50", "load_pytorch"]
