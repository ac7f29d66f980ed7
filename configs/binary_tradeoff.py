"""Asks whether an MLP prefers an easy feature to a harder but more predictive one.
Reproduces Hermann & Lampinen (2020), Figures 6, A.9 and A.10.
"""

from ml_collections import ConfigDict

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.binary_network(preset)
    pick = defaults.by(preset)

    # The probability that each feature equals the label.
    config.easy = (0.5, 0.8, 1.0) if preset == "smoke" else (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
    config.hard = 0.9

    # Probes read the last hidden layer, on data whose features are independent.
    config.probe_items = 512  # To fit a decoder, and as many again to test it.

    # Each decoder is trained twice on the full batch. The paper gives a rate and a length, but
    # names no optimiser; its other decoders use Adam. The second has Adam at a higher rate.
    config.paper_optimizer = "adam"  # Or "sgd".
    config.linear = ConfigDict()
    config.linear.paper_rate = 0.001
    config.linear.paper_steps = 50 if preset == "smoke" else 5000
    config.linear.converged_rate = 0.01
    config.linear.converged_steps = 50 if preset == "smoke" else 5000

    # Decoding the hard feature with a hidden layer, and from more items.
    config.nonlinear = ConfigDict()
    config.nonlinear.items = 512 if preset == "smoke" else 2048
    config.nonlinear.hidden = 64
    # `quick` stops sooner, and so recovers less. At a rate much above this, Adam is unstable.
    config.nonlinear.paper_rate = 0.001 if preset == "paper" else 0.005
    config.nonlinear.paper_steps = pick(10, 400, 20_000)
    config.nonlinear.converged_rate = 0.01
    config.nonlinear.converged_steps = 10 if preset == "smoke" else 1000

    # One more predictivity, probed throughout training.
    config.dynamics = ConfigDict()
    config.dynamics.easy = 0.65
    config.dynamics.probes = pick(3, 13, 21)

    return config
