"""Compares the representations of MLPs trained on an easy feature, a hard one, or both.
Reproduces Hermann & Lampinen (2020), Figures 8, A.13 and A.14.
"""

from ml_collections import ConfigDict


def get_config(preset: str = "quick") -> ConfigDict:
    config = ConfigDict()

    # The probability that each feature equals the label, in the two single-task conditions.
    config.easy = ConfigDict()
    config.easy.unpredictive = 0.5
    config.easy.predictive = 1.0
    config.hard = 0.9

    config.train_items = 256
    config.hidden = (16, 8) if preset == "smoke" else (256, 128, 64, 64)
    config.negative_slope = 0.2
    # Full-batch gradient descent. `quick` goes as far as `paper` in fewer, longer steps.
    config.learning_rate = 0.001 if preset == "paper" else 0.05
    config.steps = {"smoke": 50, "quick": 1000, "paper": 50_000}[preset]
    config.seeds = {"smoke": 2, "quick": 10, "paper": 5}[preset]

    # Every run's last hidden layer is read on the same items, whose features are independent.
    config.probe_items = 64 if preset == "smoke" else 512

    return config
