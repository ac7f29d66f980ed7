"""Follows the named rules: their modes, illusions and update norms, beside the theory.
Reproduces Cao, Summerfield & Saxe (2020), Figures S1, S2, S4, S6, S7 and S9, and section 1.5.
"""

from ml_collections import ConfigDict

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.linear_network(preset)
    pick = defaults.by(preset)

    config.init_scale = 1e-10
    config.seeds = pick(1, 16, 64)

    config.large_init_scale = 0.1  # Figure S6.

    # Figure S2: every pair of these, from a decoupled start, for 1.6 times the epochs.
    config.decoupling = ConfigDict()
    config.decoupling.gamma = (-1.0, 0.0, 1.0)
    config.decoupling.eta = (-0.1, -0.001, 0.0, 0.001, 0.1)

    # Figure S9: each axis in turn, with the other parameter at 0.
    config.update_norms = ConfigDict()
    config.update_norms.gamma = (-1.0, -0.5, 0.0, 0.5, 1.0)
    config.update_norms.eta = (-0.1, -0.01, -0.001, 0.0, 0.001, 0.01, 0.1)

    config.illusion = defaults.illusion()

    return config
