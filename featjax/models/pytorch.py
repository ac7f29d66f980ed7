"""PyTorch's weights as Flax variables."""

import os
import re
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from flax import traverse_util

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.models.alexnet import AlexNet

_ALEXNET = {
    **{f"conv{n}": f"features.{i}" for n, i in enumerate((0, 3, 6, 8, 10), start=1)},
    **{f"fc{n}": f"classifier.{i}" for n, i in enumerate((1, 4, 6), start=6)},
}
_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
# Where each axis of a Flax array is in PyTorch's.
_AXES = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}


def load_pytorch(model: nn.Module, path: str | os.PathLike[str], *, size: int = 224) -> Any:
    """The variables for `model`, from a torchvision or timm state dict saved as safetensors.

    Args:
      model: an `AlexNet` or a `ResNet50`, with the options that the weights were made with.
      path: a `.safetensors` file. PyTorch's own files are pickles, which featjax never opens.
      size: the images' side. It matters only to an AlexNet with `pooled=None`.

    Raises:
      ValueError: naming the first tensor that is missing, extra or of another shape.
    """
    checks.instance("model", model, nn.Module, "a flax.linen module")
    images = jax.ShapeDtypeStruct((1, *[checks.integer("size", size)] * 2, 3), jnp.float32)
    tensors = _read(checks.path("path", path))
    shapes = jax.eval_shape(model.init, jax.random.key(0), images)
    wrong = f"{path} does not fit this {type(model).__name__}:"
    wanted = {_pytorch_name(model, key): key for key in traverse_util.flatten_dict(shapes)}
    variables = {}
    for name in sorted(wanted, key=_network_order):
        shape = traverse_util.flatten_dict(shapes)[wanted[name]].shape
        expected = tuple(np.take(shape, np.argsort(_AXES[len(shape)])).tolist())
        if name not in tensors:
            raise InputError(f"{wrong} it lacks {name!r}, and holds {checks.listing(tensors, 3)}.")
        if (tensor := tensors.pop(name)).shape != expected:
            raise InputError(f"{wrong} {name!r} has shape {tensor.shape}, not {expected}.")
        variables[wanted[name]] = jnp.asarray(tensor.transpose(_AXES[len(shape)]), jnp.float32)
    if tensors:
        raise InputError(
            f"{wrong} the model has no place for {min(tensors, key=_network_order)!r}."
        )
    return traverse_util.unflatten_dict(variables)


def _read(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    try:
        with safetensors.safe_open(path, "np") as file:
            names = file.keys()
            # DataParallel adds "module." to names, and torch.compile "_orig_mod.".
            return {
                re.sub(r"\b(module|_orig_mod)\.", "", name): file.get_tensor(name)
                for name in names
                if not name.endswith("num_batches_tracked")
            }
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:  # The last is float8.
        raise InputError(
            f"{path} is not a readable safetensors file ({error}). In PyTorch, write one with "
            "safetensors.torch.save_file(model.float().state_dict(), path)."
        ) from None


def _pytorch_name(model: nn.Module, key: tuple[str, ...]) -> str:
    _, *modules, leaf = key
    own = (
        _ALEXNET[modules[0]] if isinstance(model, AlexNet) else ".".join(modules).replace("_", ".")
    )
    return f"{own}.{_LEAVES.get(leaf, leaf)}"


def _network_order(name: str) -> tuple[Any, ...]:
    """Sorts names from the input to the output, and a layer's weight before the rest of it."""
    head = name.startswith(("classifier", "fc"))
    numbers = [int(number) for number in re.findall(r"\d+", name)]
    return head, name.startswith("layer"), numbers, "bn" in name, "weight" not in name, name
