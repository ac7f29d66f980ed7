"""Trains on one feature while another is more and more correlated with it, and decodes both.
Reproduces Hermann & Lampinen (2020), Figures 5, A.3, A.4 and A.5.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.vision(preset, navon=False, correlated=True)
    pick = defaults.by(preset)

    config.dataset = "trifeature"  # Or your own: "file.py:Class", or a folder of labelled images.
    config.architecture = "alexnet"  # Or "resnet50", a hub ResNet to fine-tune, or "file.py:Class".
    # Each feature of a pair is the target in turn. In a dataset that lacks these, the first
    # feature is paired with each other one.
    config.pairs = ("shape+color", "shape+texture")[: pick(1, 2, 2)]
    config.splits = pick(1, 5, 5)

    # How often the pair matches; 0.1 is independence. These start from your own dataset's level.
    tenths = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
    config.alexnet.matches = pick((0.1, 0.5, 0.9), (0.1, 0.5, 0.9), tenths)
    config.resnet50.matches = pick((0.1, 0.9), (0.1, 0.5, 0.9), (0.1, 0.3, 0.5, 0.7, 0.8, 0.9))
    config.pretrained.matches = config.resnet50.matches
    config.matches = placeholder(tuple)  # Instead of the architecture's.

    config.decoder = defaults.decoder(preset)
    config.alexnet.layers = ("pool3", "fc6", "fc7")[: pick(1, 3, 3)]
    config.resnet50.layers = ("post_pool",)

    return config
