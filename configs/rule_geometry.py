"""Draws the hidden codes that the rules learn: similarity, MDS and inductive projection.
Reproduces Cao, Summerfield & Saxe (2020), Figures 3 to 5 and S8.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from featjax import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = ConfigDict()

    config.task = defaults.semantic_task(null_tables={"smoke": 3, "quick": 20, "paper": 50}[preset])

    # Placeholders take the values beside them, unless the task could not be learned with those.
    config.hidden = (32,)
    config.learning_rate = placeholder(float)  # 0.005.
    config.init_scale = 1e-10
    config.epochs = placeholder(int)  # 10,000.
    config.record_every = 10
    config.dtype = "auto"
    config.seeds = {"smoke": 1, "quick": 8, "paper": 32}[preset]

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
    config.mds_starts = {"smoke": 1, "quick": 1, "paper": 10}[preset]
    config.shown_items = 16  # Of a larger task, matrices and MDS show this many, evenly spaced.

    return config
