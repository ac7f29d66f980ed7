"""`featjax.probe`: the features in any function from images to named activations."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from tqdm import tqdm

from featjax.analysis import decode
from featjax.base import checks, machine
from featjax.datasets import Images, Navon, Trifeature
from featjax.probes.features import GRID, decodability, selected
from featjax.training import Network

_DIMS = ("split", "layer", "feature")


def probe(
    function: Callable[[np.ndarray], Any] | Network,
    dataset: Trifeature | Navon | None = None,
    *,
    splits: int = 5,
    renders: int | None = None,
    batch_size: int = 64,
    decoder: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> xr.Dataset:
    """How well each of a dataset's features can be decoded from each layer of any model.

    Each image is shown once, however many splits there are.

    Args:
      function: from uint8 images (image, height, width, RGB) to a dict of activations with a row
        for each image, as NumPy, JAX or PyTorch arrays. Or a `training.Network`.
      dataset: by default Trifeature at 224 px.
      splits: how many of its splits to decode.
      renders: images of each combination of features; by default the paper's.
      batch_size: the most images that `function` is given at once.
      decoder: options for `analysis.decode`. By default the paper's grid, on scaled activations.
      progress: whether to show progress bars.

    Returns:
      `accuracy`, `held_out_accuracy` and `grid_accuracy`, as `vision_suppression` has them, over
      (split, layer, feature). The attribute `chance` is 1 / the classes.
    """
    dataset = Trifeature() if dataset is None else dataset
    function = function.activations if isinstance(function, Network) else function
    checks.instance("function", function, Callable, "a function of images")
    checks.instance("dataset", dataset, Trifeature | Navon, "a Trifeature or a Navon")
    checks.instance("decoder", decoder, Mapping | None, "a dict of options for analysis.decode")
    progress = checks.flag("progress", progress)
    options = {"scale": True, **(decoder or {})}
    _check(options)
    size = {} if renders is None else {"renders": renders}
    parts = [
        {feature: dataset.split(feature, number, **size) for feature in dataset.features}
        for number in range(checks.integer("splits", splits, maximum=1000))
    ]
    items = [each.items for part in parts for split in part.values() for each in split[:2]]
    pool = Images(dataset, np.unique(np.concatenate(items), axis=0))
    layers = _activations(function, pool, checks.integer("batch_size", batch_size), progress)
    places = {tuple(item): row for row, item in enumerate(pool.items.tolist())}

    def show(images: Images) -> dict[str, np.ndarray]:
        rows = [places[tuple(item)] for item in images.items.tolist()]
        return {name: values[rows] for name, values in layers.items()}

    results = [
        [[found["", layer, feature] for feature in dataset.features] for layer in layers]
        for part in tqdm(parts, "decoding", unit=" splits", disable=not progress)
        for found in [decodability(show, part, {"": options})]
    ]

    def table(name: str) -> np.ndarray:
        return np.array([[[getattr(x, name) for x in row] for row in rows] for rows in results])

    first = results[0][0][0]
    labels = range(len(parts)), list(layers), list(dataset.features)
    settings = first.grid.learning_rate.values, first.grid.weight_decay.values
    dims = (*_DIMS, *GRID)
    grid = xr.DataArray(table("grid"), dict(zip(dims, (*labels, *settings), strict=True)), dims)
    variables = {
        "accuracy": selected(grid),
        "held_out_accuracy": (_DIMS, table("held_out_accuracy")),
        "grid_accuracy": grid,
    }
    return xr.Dataset(variables, attrs={"chance": first.chance, "dataset": repr(dataset)})


def _check(options: Mapping[str, Any]) -> None:
    """On four stimuli, so that a mistake shows before any image is drawn."""
    x, y = np.eye(4), [0, 1, 0, 1]
    checks.integer("epochs", options.get("epochs", 1))
    try:
        decode(x, y, x, y, **{**options, "epochs": 1})
    except (TypeError, checks.InputError) as error:
        raise checks.InputError(f"decoder takes options of analysis.decode: {error}") from None


def _activations(function: Any, images: Images, size: int, progress: bool) -> dict[str, np.ndarray]:
    layers: dict[str, np.ndarray] = {}
    for start in tqdm(
        range(0, len(images), size), "showing", unit=" batches", disable=not progress
    ):
        batch = images[start : start + size]
        named = _named(function(batch), len(batch))
        widths = {name: values.shape[1] for name, values in named.items()}
        if not layers:
            needed = 4 * len(images) * (2 * sum(widths.values()) + max(widths.values()))
            fix = "Return fewer or pooled layers, or use fewer renders."
            machine.require_memory(needed, "Decoding these activations", fix)
            layers = {name: np.empty((len(images), n), np.float32) for name, n in widths.items()}
        if widths != {name: values.shape[1] for name, values in layers.items()}:
            raise checks.InputError("The function must return the same layers for every batch.")
        for name, values in named.items():
            layers[name][start : start + size] = values
    return layers


def _named(outputs: Any, images: int) -> dict[str, np.ndarray]:
    if isinstance(outputs, tuple) and len(outputs) == 2:  # (logits, activations)
        outputs = outputs[1]
    if not isinstance(outputs, Mapping) or not outputs:
        raise checks.InputError("The function must return activations by name, as in {'fc': x}.")
    named = {}
    for name, values in outputs.items():
        values = values.detach().cpu().float() if hasattr(values, "detach") else values
        named[str(name)] = checks.patterns(f"Layer {name!r}", values)
        if len(values) != images:
            raise checks.InputError(f"Layer {name!r} has {len(values)} rows for {images} images.")
    return named
