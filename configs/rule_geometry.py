"""Draws the hidden codes that the rules learn: similarity, MDS and inductive projection.
Reproduces Cao, Summerfield & Saxe (2020), Figures 3 to 5 and S8.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.linear_network(preset)
    pick = defaults.by(preset)

    config.init_scale = 1e-10
    config.seeds = pick(1, 8, 32)

    # Every pair of these is run; 0 is always added to each.
    smoke = preset == "smoke"
    config.gamma = (-1.0, 1.0) if smoke else (-1.0, -0.5, -0.1, 0.1, 0.5, 1.0)
    config.eta = (-0.001, 0.1) if smoke else (-0.1, -0.05, -0.001, 0.001, 0.05, 0.1)

    # The rule of Figure 5, whose code is anticorrelated with behaviour. It joins the grid.
    config.focus = ConfigDict()
    config.focus.gamma = 1.0
    config.focus.eta = -0.001
    config.focus.epoch = placeholder(int)  # When new properties are projected: half the run.

    config.time_points = 6 if smoke else 25  # Closer together early on.
    config.mds_starts = pick(1, 1, 10)
    config.shown_items = 16  # Of a larger task, matrices and MDS show this many, evenly spaced.

    return config
