"""Any model as something to show images or texts to, whether a name, a file, a network, a module
or a function."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike
from PIL import Image

from featjax.base import checks, code
from featjax.base.checks import InputError
from featjax.models import Preprocessing, hub
from featjax.probes.pooling import Patches, after_a_class_token
from featjax.probes.text_functions import TextFunction
from featjax.training.network import Network, chosen_layers, initial_variables

Show = Callable[[Any], Mapping[str, PyTree]]


class Request(NamedTuple):
    """How a model is to be run. `probe` describes the fields.

    Attributes:
      size: the images' side, for a model that does not have its own.
      texts: all that it will be shown, or None if it is shown images.
    """

    layers: Sequence[str] | None
    pool: int | None
    size: int
    seed: int
    preprocessing: Preprocessing | None = None
    texts: Sequence[str] | None = None
    template: str = "{}"
    tokens: str | None = None


class Viewer(NamedTuple):
    """A model that is ready for stimuli.

    Attributes:
      show: from uint8 (image, height, width, RGB), or a list of texts, to activations by name.
      about: for the result to record: its `architecture`, `commit` and `preprocessing`; and how
        it pools any `tokens`.
      untrained: makes the `show` of the same model with fresh weights; None if that cannot be had.
      cut: from a picture to what `show` takes; None if the model has no preprocessing of its own.
      size: the side that `cut` gives.
      patches: says which of a layer's tokens are the image's.
      repeatable: whether it is known to give each stimulus one answer.
    """

    show: Show
    about: Mapping[str, str]
    untrained: Callable[[], Show | None] = lambda: None
    cut: Callable[[Image.Image], np.ndarray] | None = None
    size: int | None = None
    patches: Patches = after_a_class_token
    repeatable: bool = False


def viewer_of(model: Any, request: Request, argument: str = "function") -> Viewer:
    if isinstance(model, str | os.PathLike):
        if not str(model).rpartition(":")[0].endswith(".py"):
            return _of_name(str(model), request)
        model = code.imported(str(model), "model")
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from featjax.probes import language_models, torch_models

        return (language_models if request.texts else torch_models).of_module(model, request)
    if isinstance(model, Network):
        if request.texts:
            raise InputError(f"A Network takes images, so {argument} cannot be shown texts.")
        return _of_network(model, request, request.preprocessing)
    checks.instance(argument, model, Callable, "a hub name, a file of weights or a function")
    if request.preprocessing:
        raise InputError("A function does its own preprocessing, so leave that out.")

    def show(batch: Any) -> dict[str, ArrayLike]:
        return _choose_layers(model(batch), request.layers)

    about = {"architecture": "a function"}
    if not request.texts:
        return Viewer(show, about)
    pooled = TextFunction(show, request.texts, request.template, request.tokens)
    return Viewer(pooled, about | {"tokens": pooled.tokens or ""})


def _choose_layers(outputs: Any, layers: Sequence[str] | None) -> dict[str, ArrayLike]:
    known = {}
    if isinstance(outputs, tuple) and len(outputs) == 2:
        known["logits"], outputs = outputs
    if not isinstance(outputs, Mapping) or not outputs:
        raise InputError("The function must return activations by name, as in {'fc': x}.")
    known |= {str(name): values for name, values in outputs.items()}
    chosen = chosen_layers(layers or ["all"], known, list(map(str, outputs)))
    return {name: known[name] for name in chosen}


def _of_network(network: Network, request: Request, own: Preprocessing | None) -> Viewer:
    layers, size = request.layers, own.size if own else request.size
    if own:
        network = dataclasses.replace(network, mean=own.mean, std=own.std)
    # Once the last block has been averaged over space, `post_pool` is the same again.
    pool = int(own is not None) if request.pool is None else request.pool
    repeated = pool == 1 and "all" in (layers or ()) and "post_pool" not in (layers or ())

    def show(shown: Network) -> Show:
        def named(images: np.ndarray) -> dict[str, np.ndarray]:
            parts = [part for _, (_, part) in shown.batches(images, layers)]
            names = [x for x in parts[0] if not (repeated and x == "post_pool")]
            return {x: np.concatenate([part[x] for part in parts])[: len(images)] for x in names}

        return named

    def untrained() -> Show:
        fresh = initial_variables(network.model, request.seed, (1, size, size, 3))
        return show(dataclasses.replace(network, variables=fresh))

    words = str(own or f"mean {network.mean}, SD {network.std}")
    about = {**network.source, "architecture": repr(network), "preprocessing": words}
    viewer = Viewer(show(network), about, untrained, repeatable=True)
    return viewer._replace(cut=own.cut, size=own.size) if own else viewer


def _of_name(name: str, request: Request) -> Viewer:
    files = hub.locate(name)
    if found := None if request.texts else hub.in_flax(files):
        model, variables, own = found
        request = request._replace(layers=request.layers or ["all"])
        viewer = _of_network(Network(model, variables), request, request.preprocessing or own)
    elif files.weights.name != "model.safetensors":
        raise InputError(f"{Path(name)} lies beside another model's config.json. Name that folder.")
    else:
        with _needs_pytorch(name):
            from featjax.probes import language_models, torch_models

            viewer = (language_models if request.texts else torch_models).of_files(files, request)
    return viewer._replace(about={**viewer.about, "commit": files.commit})


@contextlib.contextmanager
def _needs_pytorch(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{name} is no plain ResNet, so it runs in PyTorch, but {error.name or error} is "
            "missing. Install it with: pip install 'featjax[torch]'"
        ) from None
