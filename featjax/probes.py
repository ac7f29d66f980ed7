"""From a network and a dataset to the decodability of each feature in each layer."""

from collections.abc import Mapping, Sequence
from typing import Any

from featjax.analysis import Decoding, decode
from featjax.datasets import Split
from featjax.training import Network


def decodability(
    network: Network,
    splits: Mapping[str, Split],
    layers: Sequence[str],
    decoders: Mapping[str, Mapping[str, Any]],
) -> dict[tuple[str, str, str], Decoding]:
    """By (decoder, layer, feature). A network that has diverged gives none.

    Args:
      splits: by feature. They share their training images, and each has its own validation set.
        Only one of those is held at a time.
      decoders: by name, options for `analysis.decode`.
    """
    shared = next(iter(splits.values())).train
    train, labels = network.activations(shared, layers), shared.labels
    results = {}
    for feature, split in splits.items():
        val = network.activations(split.val, layers)
        for layer in layers:
            if not all(abs(x.sum()) < float("inf") for x in (train[layer], val[layer])):
                continue
            for name, options in decoders.items():
                results[name, layer, feature] = decode(
                    train[layer], labels[feature], val[layer], split.val.labels[feature], **options
                )
        del val
    return results
