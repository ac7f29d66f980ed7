"""A PyTorch module with nothing trained left in it."""

import contextlib
import copy
import re
import sys
import warnings
from collections.abc import Iterator

import numpy as np
import torch

from featjax.base import checks
from featjax.base.checks import Note

_FROZEN_NORM = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
_NORMS = torch.nn.modules.batchnorm._BatchNorm, torch.nn.GroupNorm, torch.nn.LayerNorm
# The names that libraries give to the gain of a residual branch.
_GAIN = re.compile(r"(gamma|lambda|(skipinit_)?gain|(layer_)?scale(_parameter)?)_?\d?")


def untrained(model: torch.nn.Module, seed: int) -> torch.nn.Module | None:
    """A copy with fresh weights; None, with a note, if any of them cannot be drawn again."""
    fresh = copy.deepcopy(model)
    with torch.random.fork_rng(), torch.no_grad():
        # Not `seed` itself, from which the model's own training may have started.
        torch.manual_seed(int(np.random.default_rng(seed).integers(2**31)))
        # Whatever is still NaN afterwards has no initialiser.
        for values in fresh.state_dict().values():
            if values.is_floating_point():
                values.fill_(torch.nan)
        _initialise(fresh)
        for module in fresh.modules():
            _open_branch(module)
    if left := [name for name, x in fresh.state_dict().items() if x.isnan().any()]:
        warnings.warn(
            f"There is no untrained control, as nothing initialises {checks.listing(left, 3)}. "
            "Build the model afresh, and give it as untrained=, or --untrained.",
            Note,
            stacklevel=4,
        )
        return None
    return fresh


def _initialise(module: torch.nn.Module) -> None:
    """Draws fresh weights, by the architecture's own library if it has one, and otherwise layer by
    layer."""
    shapes = {name: x.shape for name, x in module.state_dict().items()}
    for built in _built_afresh(module):
        # The module may lack a part, such as a pooler, that a new one has.
        if {name: x.shape for name, x in built.state_dict().items()}.items() >= shapes.items():
            module.load_state_dict(built.state_dict(), strict=False)
            return
    for child in module.children():
        _initialise(child)
    if "FrozenBatchNorm" in type(module).__name__:
        for name, value in _FROZEN_NORM.items():
            getattr(module, name).fill_(value)
    for method in ("reset_parameters", "_reset_parameters", "init_weights", "_init_weights"):
        # Some of these take arguments, and are for the model's constructor to call.
        with contextlib.suppress(TypeError):
            getattr(module, method, lambda: None)()


def _open_branch(module: torch.nn.Module) -> None:
    """Undoes a start at or near zero. That eases training, but an untrained block then only repeats
    its input, and libraries differ in whether they do it."""
    for name, values in module.named_parameters(recurse=False):
        is_shut = values.numel() and values.min() == values.max() and values.abs().max() < 0.5
        if is_shut and (_GAIN.fullmatch(name) or (name == "weight" and isinstance(module, _NORMS))):
            values.fill_(1)
        elif is_shut and name == "weight" and values.ndim > 1:
            getattr(module, "reset_parameters", lambda: None)()


def _built_afresh(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Untrained models that may be of this architecture."""
    home = type(module).__module__
    if is_of_transformers(module):
        yield type(module)(copy.deepcopy(module.config))
    elif "architecture" in getattr(module, "pretrained_cfg", ()):
        import timm

        name = module.pretrained_cfg["architecture"]
        if timm.is_model(name):
            yield timm.create_model(name, num_classes=module.num_classes)
    elif home.startswith("torchvision.models.") and (head := _last_linear(module)):
        from torchvision import models

        # Its builders are told apart by how many parameters they have for ImageNet's classes.
        count = sum(x.numel() for x in module.parameters())
        count += (1000 - head.out_features) * (head.in_features + 1)
        for name in models.list_models(models):
            build = models.get_model_builder(name)
            published = models.get_model_weights(name)
            if build.__module__ == home and count in [x.meta["num_params"] for x in published]:
                yield build(num_classes=head.out_features)


def _last_linear(module: torch.nn.Module) -> torch.nn.Linear | None:
    return [None, *(x for x in module.modules() if isinstance(x, torch.nn.Linear))][-1]


def is_of_transformers(module: torch.nn.Module) -> bool:
    library = sys.modules.get("transformers")
    return library is not None and isinstance(module, library.PreTrainedModel)
