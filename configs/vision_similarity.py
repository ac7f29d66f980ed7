"""Compares the representations of networks across runs, layers, architectures and tasks.
Reproduces Hermann & Lampinen (2020), Figures 7, A.11 and A.12.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.vision(preset, navon=True, correlated=True)
    pick = defaults.by(preset)

    config.datasets = ("trifeature", "navon")[: pick(1, 2, 2)]
    config.dataset = placeholder(str)  # Just one instead, which may be "file.py:Class" or a folder.
    config.architectures = ("alexnet", "resnet50")  # Or a hub ResNet, or "file.py:Class".
    config.runs = pick(2, 5, 5)  # Each has its own split and initial weights, from seed + n.
    # RSA by "correlation" or "euclidean" distance, "spearman" RSA, or "cka". Claims use the first.
    config.measures = ("correlation", "euclidean", "spearman", "cka")[: pick(1, 4, 1)]

    # The images that all networks are shown, for each combination of features. Your own dataset
    # shows about as many as Trifeature.
    config.probe_renders = ConfigDict()
    config.probe_renders.trifeature = pick(1, 2, 10)
    config.probe_renders.navon = pick(1, 3, 5)

    # Except on Navon, more networks learn each feature of this pair while the two match this
    # often: as each architecture has it below, unless values are given here; () for none.
    config.pair = "shape+texture"
    config.matches = placeholder(tuple)
    tenths = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
    config.alexnet.matches = pick((0.5,), (0.1, 0.5, 0.9), tenths)
    config.resnet50.matches = pick((), (), (0.1, 0.3, 0.5, 0.7, 0.8, 0.9))
    config.pretrained.matches = config.resnet50.matches

    config.alexnet.layers = ("pool3", "fc6")
    config.resnet50.layers = ("post_pool",)

    return config
