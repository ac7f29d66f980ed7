"""Image models that run in PyTorch, which is imported only on demand."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.models.hub import Files
from featjax.probes import torch_control, torch_loading
from featjax.probes.pooling import is_square
from featjax.probes.torch_control import is_of_transformers
from featjax.probes.torch_loading import Preparation, refusing
from featjax.probes.viewer import Request, Show, Viewer

_CONTAINERS = torch.nn.Sequential, torch.nn.ModuleList
_UNCHANGING = torch.nn.Dropout | torch.nn.Identity | torch.nn.Flatten
Tensors = dict[str, torch.Tensor]


def of_files(files: Files, request: Request) -> Viewer:
    with refusing(f"{files.folder} holds no image model of timm or transformers."):
        model = torch_loading.load(files)
    return of_module(model, request)


def of_module(model: torch.nn.Module, request: Request) -> Viewer:
    """Makes a viewer of a module.

    It is run once on two pictures of noise, to find its layers and the places of its patches.
    """
    given = request.preprocessing
    name = type(model).__name__
    preparation = (
        Preparation.of(given) if given else torch_loading.preparation_of(model, request.size)
    )
    asked = request.layers or ["all"]
    tokens = _Tokens()
    modules = {key or "output": module for key, module in model.named_modules()}
    owners = {
        x: (list(_blocks(model)) or ["output"]) if x == "all" else [_owner(x, modules)]
        for x in asked
        if x != "logits" or x in modules
    }
    hooked = [module for owner in owners.values() for module in owner]
    noise = np.random.default_rng(0).integers(
        256, size=(2, preparation.size, preparation.size, 3), dtype=np.uint8
    )
    with refusing(f"This {name} cannot be shown images of {preparation.size} px."):
        tried, logits = _run(model, preparation.normalised(noise), hooked, tokens.note)

    kept: dict[str, str] = {}
    for layer in asked:
        if layer not in owners and logits is None:
            raise InputError(f"This {name} gives no logits.")
        keys = {key: x for x in owners.get(layer, ()) for key in tried.get(x, ())}
        if layer == "all":  # Position embeddings and the like do not depend on the image.
            keys = {key: x for key, x in keys.items() if _varies(tried[x][key]).any()}
        elif layer in keys:
            keys = {layer: keys[layer]}
        if layer in owners and not keys:
            raise InputError(f"The model never runs its {layer}, or gets no tensor from it.")
        if layer in owners and layer != "all" and layer not in modules:
            checks.choice("layer", layer, keys)
        kept |= keys

    def show(module: torch.nn.Module, images: np.ndarray) -> Tensors:
        by_layer, logits = _run(module, preparation.normalised(images), kept.values())
        layers = {
            k: x
            for outputs_of_layer in by_layer.values()
            for k, x in outputs_of_layer.items()
            if k in kept
        }
        return layers | ({"logits": logits} if set(asked) - set(owners) else {})

    viewer = with_control(model, show, preparation.words, request.seed)
    return viewer._replace(cut=preparation.cut, size=preparation.size, patches=tokens.patches)


def with_control(
    model: torch.nn.Module, show: Callable[..., Tensors], preprocessing: str, seed: int
) -> Viewer:
    """Makes a viewer with a control.

    `show(module, batch)` serves both the model and its untrained copy.
    """

    def untrained() -> Show | None:
        fresh = torch_control.untrained(model, seed)
        return None if fresh is None else functools.partial(show, fresh)

    about = {"architecture": f"{type(model).__name__} in PyTorch", "preprocessing": preprocessing}
    if is_of_transformers(model):  # Its later versions forget the commit that they loaded.
        about["commit"] = getattr(model.config, "_commit_hash", None) or "unknown"
    return Viewer(functools.partial(show, model), about, untrained)


def _owner(layer: str, modules: Mapping[str, torch.nn.Module]) -> str:
    """The module that gives `name`, `name#call` or `name:key`."""
    return checks.choice("layer", layer.partition("#")[0].partition(":")[0], modules)


def _blocks(module: torch.nn.Module, prefix: str = "") -> Iterator[str]:
    """The members of the outermost lists of layers, and whatever else has weights."""
    for name, child in module.named_children():
        if isinstance(child, _CONTAINERS):
            members = [key for key, x in child.named_children() if not isinstance(x, _UNCHANGING)]
            yield from (f"{prefix}{name}.{key}" for key in members)
        elif any(isinstance(x, _CONTAINERS) for x in child.modules()) and not isinstance(
            module, _CONTAINERS
        ):
            yield from _blocks(child, f"{prefix}{name}.")
        elif list(child.parameters()):
            yield prefix + name


def _varies(x: torch.Tensor) -> torch.Tensor:
    """Where a tensor differs between the two pictures; nowhere, if it has no row for each."""
    if x.shape[:1] != (2,):
        return torch.zeros(1, dtype=torch.bool)
    return (x[0] - x[1]).abs() > 1e-6 * x.abs().max()


class _Tokens:
    """Class tokens, registers and queries are the same for every picture until a layer mixes them
    with the patches. So they show in the first sequence of each length that any layer is given."""

    def __init__(self) -> None:
        self._first: dict[int, np.ndarray] = {}

    def note(self, _: torch.nn.Module, inputs: tuple[object, ...]) -> None:
        for x in inputs[:1]:
            if isinstance(x, torch.Tensor) and x.ndim == 3 and _varies(x).any():
                self._first.setdefault(x.shape[1], _varies(x).any(dim=1).cpu().numpy())

    def patches(self, count: int) -> np.ndarray | None:
        options = [self._first.get(count, np.ones(count, bool))]
        # A later stage may have fewer patches, among the same other tokens.
        for first in self._first.values():
            before = first.argmax()
            after = first[::-1].argmax()
            options.append((np.arange(count) >= before) & (np.arange(count) < count - after))
        return next((x for x in options if is_square(x.sum())), None)


def _tensors(output: object) -> Tensors:
    """A layer's output by suffix: its first tensor, or each of a plain dict's several."""
    if isinstance(output, torch.Tensor):
        return {"": output} if output.is_floating_point() else {}
    # The results of transformers are dicts too, but begin with the hidden state.
    if isinstance(output, Mapping) and not hasattr(output, "to_tuple"):
        tensors = {
            f":{k}{end}": x for k, part in output.items() for end, x in _tensors(part).items()
        }
        return tensors if len(tensors) > 1 else dict(zip([""], tensors.values(), strict=False))
    parts = list(output.values()) if isinstance(output, Mapping) else output
    return next(filter(None, map(_tensors, parts)), {}) if isinstance(parts, list | tuple) else {}


@contextlib.contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[contextlib.ExitStack]:
    """The user's module and settings are left as they were, once the stack has been undone."""
    with contextlib.ExitStack() as undo, torch.inference_mode():
        # A GPU would round operands to TF32, and lose the small signals of an untrained layer.
        for kind in (torch.backends.cuda.matmul, torch.backends.cudnn.conv):
            undo.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
            kind.fp32_precision = "ieee"
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        yield undo


def _run(
    model: Any, x: torch.Tensor, names: Iterable[str], before: Callable[..., None] | None = None
) -> tuple[dict[str, Tensors], torch.Tensor | None]:
    """What these modules give, in the order in which they run, and any logits. `before` sees every
    module's inputs."""
    calls: dict[str, list[Tensors]] = collections.defaultdict(list)
    modules = {key or "output": module for key, module in model.named_modules()}

    def copies(output: object) -> Tensors:  # The next layer may work in place.
        return {k: x.to("cpu", torch.float32, copy=True) for k, x in _tensors(output).items()}

    with evaluating(model) as undo:
        for name in set(names):
            undo.enter_context(
                modules[name].register_forward_hook(
                    lambda _, __, output, name=name: calls[name].append(copies(output))
                )
            )
        for module in modules.values() if before else ():
            undo.enter_context(module.register_forward_pre_hook(before))
        output = _call(model, x.to(next(model.parameters(), torch.zeros(()))), undo)
    by_layer = {
        name: {
            f"{name}{f'#{number}' * (len(layer_calls) > 1)}{end}": values
            for number, call in enumerate(layer_calls, start=1)
            for end, values in call.items()
        }
        for name, layer_calls in calls.items()
    }
    logits = output.get("logits") if isinstance(output, Mapping) else output
    return by_layer, copies(logits).get("")


def _call(model: Any, x: torch.Tensor, undo: contextlib.ExitStack) -> object:
    if not is_of_transformers(model):
        return model(x)
    if hasattr(model, "vision_model") and hasattr(model, "get_image_features"):  # As in CLIP.
        model.get_image_features(pixel_values=x)
        return None
    if model.config.model_type == "vision-encoder-decoder":
        return model.encoder(pixel_values=x)
    if model.config.model_type == "vit_mae":  # It would shuffle the patches, and drop most.
        undo.callback(setattr, model.config, "mask_ratio", model.config.mask_ratio)
        model.config.mask_ratio = 0.0
        order = torch.arange((x.shape[-1] // model.config.patch_size) ** 2, device=x.device)
        return model(pixel_values=x, noise=order.expand(len(x), -1).float())
    return model(pixel_values=x)
