"""Compares the representations of MLPs trained on an easy feature, a hard one, or both.
Reproduces Hermann & Lampinen (2020), Figures 8, A.13 and A.14.
"""

from ml_collections import ConfigDict

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.binary_network(preset)

    # The probability that each feature equals the label, in the two single-task conditions.
    config.easy = ConfigDict()
    config.easy.unpredictive = 0.5
    config.easy.predictive = 1.0
    config.hard = 0.9

    # Every run's last hidden layer is read on the same items, whose features are independent.
    config.probe_items = 64 if preset == "smoke" else 512

    return config
