"""A built-in model's numbers apart from its structure, so that all their values share a program."""

from collections.abc import Mapping

import flax.linen as nn
from jax.typing import ArrayLike

from featjax.models.alexnet import AlexNet, LayeredAlexNet
from featjax.models.mlp import MLP


def numbers_apart(model: nn.Module) -> tuple[nn.Module, dict[str, float]]:
    """A stand-in that is the same for all values, and the numbers that `with_numbers` puts back.

    Any other model stays whole. So does an AlexNet that drops no unit or all, and needs no masks.
    """
    if type(model) is MLP:
        return model.clone(negative_slope=1.0), {"negative_slope": float(model.negative_slope)}
    if type(model) in (AlexNet, LayeredAlexNet) and 0 < model.dropout < 1:
        return model.clone(dropout=0.5), {"dropout": float(model.dropout)}
    return model, {}


def with_numbers(model: nn.Module, numbers: Mapping[str, ArrayLike]) -> nn.Module:
    return model.clone(**numbers) if numbers else model  # type: ignore[arg-type]
