"""Trains on two features that both predict the label perfectly, and decodes each of them.
Reproduces Hermann & Lampinen (2020), Figures 4, A.6, A.7 and A.8.
"""

from ml_collections import ConfigDict

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.vision(preset, navon=False, correlated=True)
    pick = defaults.by(preset)

    config.dataset = "trifeature"  # Or your own: "file.py:Class", or a folder of labelled images.
    config.architecture = "alexnet"  # Or "resnet50", a hub ResNet to fine-tune, or "file.py:Class".
    # In a dataset that lacks these, the first feature is paired with each other one.
    config.pairs = ("shape+color", "shape+texture")
    config.splits = pick(1, 5, 5)

    config.decoder = defaults.decoder(preset)
    config.alexnet.layers = ("pool3", "fc6", "fc7")[: pick(2, 3, 3)]
    config.resnet50.layers = ("post_pool",)

    return config
