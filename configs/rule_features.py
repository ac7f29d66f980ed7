"""Asks whether the learning rule changes which feature a network uses and represents.
An extension that neither paper has: the rules of the one, on the Binary Features of the other.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.rule_families(preset)
    pick = defaults.by(preset)
    # Further rules of which to ask the same questions: families by name, or "file.py:Name".
    config.families = ()

    # The grid always includes γ = 0 and ±1, and η = 0 and ± focus_eta: the rules of the claims.
    config.gamma = pick((0.0,), (-0.5, 0.5), (-1.5, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1.5))
    config.eta = pick((0.0,), (-0.03, 0.03), (-0.03, -0.01, -1e-3, -3e-4, 3e-4, 1e-3, 0.01, 0.03))
    config.focus_eta = 0.003
    config.seeds = pick(2, 10, 20)

    # The probability that each feature equals the label.
    config.easy = (0.5, 1.0) if preset == "smoke" else (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
    config.hard = 0.9

    config.train_items = pick(64, 256, 256)
    config.hidden = pick((8,), (64,), (128,))
    config.negative_slope = 0.2
    config.learning_rate = 0.2  # Updates are means over the full batch. It does not scale η.
    config.steps = pick(40, 1000, 2500)
    # Kept to find when two rules had the same training accuracy. They are closer early on.
    config.checkpoints = pick(8, 100, 150)

    config.dynamics = placeholder(str)  # "one_step" for one hidden layer, and otherwise "euler".
    config.dt = 0.5
    config.euler_updates = 30

    # Probes read the last hidden layer, on data whose features are independent.
    config.probe_items = pick(64, 512, 512)  # To fit a decoder, and as many again to test it.
    # Logistic, by full-batch Adam. Hebbian rules change the activations' size, so they are scaled.
    config.decoder = ConfigDict()
    config.decoder.learning_rate = 0.05
    config.decoder.steps = pick(10, 300, 1000)

    return config
