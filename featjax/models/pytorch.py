"""PyTorch's weights as Flax variables."""

import collections
import importlib.util
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util
from jaxtyping import PyTree

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.models.alexnet import AlexNet
from featjax.models.resnet import ResNet18, ResNet50

_ALEXNET = {
    **{f"conv{n}": f"features.{i}" for n, i in enumerate((0, 3, 6, 8, 10), start=1)},
    **{f"fc{n}": f"classifier.{i}" for n, i in enumerate((1, 4, 6), start=6)},
}
_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
# From the names of transformers, and those that DataParallel and torch.compile give.
_RENAMES: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"\b(module|_orig_mod)\.", ""),
    (r"^resnet\.embedder\.embedder", "layer.0"),
    (r"^resnet\.encoder\.stages\.(\d)\.layers", lambda x: f"layer{int(x[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda x: f"conv{int(x[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda x: f"bn{int(x[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
)
# Where each axis of a Flax array is in PyTorch's.
_AXES = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}


def load_pytorch(model: nn.Module, path: str | os.PathLike[str], *, size: int = 224) -> PyTree:
    """The variables for `model`, from a state dict of torchvision, timm or transformers.

    Args:
      model: an `AlexNet` or a ResNet, with the options that the weights were made with.
      path: a `.safetensors` file. A `.pth` file needs PyTorch, which reads only its tensors.
      size: the images' side. It matters only to an AlexNet with `pooled=None`.

    Raises:
      ValueError: naming the first tensor that is missing, extra or of another shape.
    """
    checks.instance("model", model, nn.Module, "a flax.linen module")
    size = checks.integer("size", size)
    path = checks.path("path", path)
    return variables_from(model, read_tensors(path), path, size)


def model_for(tensors: Mapping[str, np.ndarray], path: Path) -> nn.Module:
    """The built-in model whose weights these seem to be. `variables_from` checks the rest."""
    if "features.0.weight" in tensors and "classifier.6.weight" in tensors:
        return AlexNet(
            len(tensors["classifier.6.weight"]), head_width=len(tensors["classifier.4.weight"])
        )
    firsts = [name for name in tensors if re.fullmatch(r"layer\d\.\d+\.conv1\.weight", name)]
    if not firsts or not {"conv1.weight", "fc.weight"} <= set(tensors):
        raise InputError(
            f"{path} holds {checks.listing(tensors, 3)}, and is no AlexNet or ResNet with its last "
            "layer. Load it in PyTorch, and give featjax the module."
        )
    stages = collections.Counter(sorted(name[:6] for name in firsts))
    kind = ResNet50 if "layer1.0.conv3.weight" in tensors else ResNet18
    return kind(
        len(tensors["fc.weight"]), len(tensors["conv1.weight"]), blocks=tuple(stages.values())
    )


def variables_from(
    model: nn.Module, tensors: Mapping[str, np.ndarray], path: Path, size: int
) -> PyTree:
    images = jax.ShapeDtypeStruct((1, size, size, 3), jnp.float32)
    tensors = dict(tensors)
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


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """A file's tensors, under torchvision's names."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    pickled = path.suffix.lower() in (".pt", ".pth", ".bin") and importlib.util.find_spec("torch")
    tensors = _read_pickle(path) if pickled else _safetensors(path)
    renamed = {}
    headed = any(name.startswith("resnet.") for name in tensors)
    for name, tensor in tensors.items():
        for pattern, new in (*_RENAMES, *([(r"^classifier\.1", "fc")] if headed else [])):
            name = re.sub(pattern, new, name)
        if not name.endswith("num_batches_tracked"):
            renamed[name] = tensor
    return renamed


def require_safe_unpickling(path: Path) -> None:
    """Refuses PyTorch before 2.6, which could run a file's code (CVE-2025-32434)."""
    version = str(importlib.import_module("torch").__version__)
    if [int(x) for x in re.findall(r"\d+", version)[:2]] < [2, 6]:
        raise InputError(
            f"Under PyTorch {version}, loading {path} could run code that it holds. Upgrade to 2.6 "
            "or later: pip install 'torch>=2.6'."
        )


def _read_pickle(path: Path) -> dict[str, np.ndarray]:
    require_safe_unpickling(path)
    try:
        saved = importlib.import_module("torch").load(path, "cpu", weights_only=True)
        return {name: x.float().numpy() for name, x in saved.get("state_dict", saved).items()}
    except Exception as error:  # A damaged pickle can fail anywhere.
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path} is not a state dict of tensors alone: {reason}") from None


def _safetensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:  # The last is float8.
        raise InputError(
            f"{path} is not a readable safetensors file ({error}). In PyTorch, write one with "
            "safetensors.torch.save_file(model.float().state_dict(), path)."
        ) from None


def _pytorch_name(model: nn.Module, key: tuple[str, ...]) -> str:
    _, *modules, leaf = key
    dotted = (
        _ALEXNET[modules[0]] if isinstance(model, AlexNet) else ".".join(modules).replace("_", ".")
    )
    return f"{dotted}.{_LEAVES.get(leaf, leaf)}"


def _network_order(name: str) -> PyTree:
    """Sorts names from the input to the output, and a layer's weight before the rest of it."""
    head = name.startswith(("classifier", "fc"))
    numbers = [int(number) for number in re.findall(r"\d+", name)]
    return head, name.startswith("layer"), numbers, "bn" in name, "weight" not in name, name
