"""How well each feature of a dataset can be decoded from each layer."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from featjax.analysis import Decoding, decode
from featjax.datasets import Images, Split

GRID = ("decoder_rate", "decoder_decay")


def decodability(
    show: Callable[[Images], Mapping[str, np.ndarray]],
    splits: Mapping[str, Split],
    decoders: Mapping[str, Mapping[str, Any]],
) -> dict[tuple[str, str, str], Decoding]:
    """By (decoder, layer, feature). A layer that has diverged gives none.

    Args:
      show: gives each layer's activations, (image, unit).
      splits: by feature. They share their training images, and each has its own validation set.
        Only one of those is held at a time.
      decoders: by name, options for `analysis.decode`.
    """
    shared = next(iter(splits.values())).train
    train, labels = show(shared), shared.labels
    results = {}
    for feature, split in splits.items():
        val = show(split.val)
        for layer in train:
            if not all(abs(x.sum()) < float("inf") for x in (train[layer], val[layer])):
                continue
            for name, options in decoders.items():
                results[name, layer, feature] = decode(
                    train[layer], labels[feature], val[layer], split.val.labels[feature], **options
                )
        del val
    return results


def selected(grid: xr.DataArray) -> xr.DataArray:
    """Each split's accuracy, at the learning rate and decay that are best on their mean."""
    settings = grid.stack(setting=GRID, create_index=False).drop_vars(GRID)
    # A decoder that diverged is a poor choice, but a split whose network diverged says nothing.
    means = settings.fillna(0).where(settings.notnull().any("setting")).mean("split")
    return settings.isel(setting=means.fillna(-1).argmax("setting"))
