"""Makes a `Viewer` of any model: a name, a file, a network, a module or a function."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from featjax.base import checks, code
from featjax.base.checks import InputError
from featjax.models import Preprocessing, bridge, hub
from featjax.probes.text_functions import TextFunction
from featjax.probes.viewer import Request, Show, Viewer
from featjax.training.network import Network, chosen_layers, initial_variables


def viewer_of(model: Any, request: Request, argument: str = "function") -> Viewer:
    if isinstance(model, str | os.PathLike):
        if not str(model).rpartition(":")[0].endswith(".py"):
            return _of_name(str(model), request)
        model = code.imported(str(model), "model")
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from featjax.probes import language_models, torch_models

        return (language_models if request.texts else torch_models).of_module(model, request)
    if bridge.is_nnx(model):
        return _of_nnx(model, request, argument)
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


def _of_network(network: Network, request: Request, preprocessing: Preprocessing | None) -> Viewer:
    layers = request.layers
    size = preprocessing.size if preprocessing else request.size
    if preprocessing:
        network = dataclasses.replace(network, mean=preprocessing.mean, std=preprocessing.std)
    # Once the last block has been averaged over space, `post_pool` is the same again.
    pool = int(preprocessing is not None) if request.pool is None else request.pool
    repeated = pool == 1 and "all" in (layers or ()) and "post_pool" not in (layers or ())

    def show(shown: Network) -> Show:
        def named(images: np.ndarray) -> dict[str, np.ndarray]:
            parts = [part for _, (_, part) in shown.batches(images, layers)]
            names = [x for x in parts[0] if not (repeated and x == "post_pool")]
            return {x: np.concatenate([part[x] for part in parts])[: len(images)] for x in names}

        return named

    def untrained() -> Show | None:
        if isinstance(network.model, bridge.Bridge) and network.model.has_own_weights:
            return None  # Nothing says how its weights were drawn.
        fresh = initial_variables(network.model, request.seed, (1, size, size, 3))
        return show(dataclasses.replace(network, variables=fresh))

    words = str(preprocessing or f"mean {network.mean}, SD {network.std}")
    about = {**network.source, "architecture": repr(network), "preprocessing": words}
    viewer = Viewer(show(network), about, untrained, repeatable=True)
    return (
        viewer._replace(cut=preprocessing.cut, size=preprocessing.size) if preprocessing else viewer
    )


def _of_nnx(module: Any, request: Request, argument: str) -> Viewer:
    """Shows an NNX module images in [0, 1], unless it is given a preprocessing."""
    if request.texts:
        raise InputError(f"An NNX module is shown images. For texts, make {argument} a function.")
    model: Any = bridge.as_linen(module)
    return _of_network(Network(model, model.source), request, request.preprocessing)


def _of_name(name: str, request: Request) -> Viewer:
    files = hub.locate(name)
    if in_flax := None if request.texts else hub.in_flax(files):
        model, variables, preprocessing = in_flax
        request = request._replace(layers=request.layers or ["all"])
        viewer = _of_network(
            Network(model, variables), request, request.preprocessing or preprocessing
        )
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
