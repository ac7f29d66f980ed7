"""Decodes each visual feature from a network, before and after training it on each of them.
Reproduces Hermann & Lampinen (2020), Figures 1, 2, 3, A.1, A.2 and B.1.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.vision(preset, navon=True, correlated=False)
    pick = defaults.by(preset)

    config.dataset = "trifeature"  # Or "navon", "file.py:Class", or a folder of labelled images.
    config.architecture = "alexnet"  # Or "resnet50", a hub ResNet to fine-tune, or "file.py:Class".
    config.targets = placeholder(tuple)  # The features to train on: all, by default; () for none.
    config.splits = pick(1, 5, 5)
    config.snapshots = ()  # Epochs at which to decode as well, to follow the course of training.

    config.decoder = defaults.decoder(preset)
    config.decoder.compare_scalings = True  # Decodes the untrained network both ways.

    return config
