"""Compares one hidden layer with two, under settling dynamics.
Reproduces Cao, Summerfield & Saxe (2020), Figures S10 and S11.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = ConfigDict()
    pick = defaults.by(preset)

    config.task = defaults.semantic_task(null_tables=pick(3, 6, 20))

    config.gamma = 0.05
    config.eta = 0.001
    # 0.01 and 20,000, unless the task could not be learned with those.
    config.learning_rate = placeholder(float)
    config.epochs = 300 if preset == "smoke" else placeholder(int)
    config.record_every = 10
    config.dynamics = "euler"  # Or "steady".
    config.euler_updates = 99  # The paper's 100 time steps.
    config.dtype = "auto"
    config.seeds = pick(1, 4, 16)

    config.shallow = ConfigDict()
    config.shallow.hidden = (32,)
    config.shallow.dt = 0.05
    config.shallow.init_scale = 1e-10

    config.deep = ConfigDict()
    config.deep.hidden = (32, 32)
    config.deep.dt = 0.5
    # 0.001, or more if the task needs it. Two hidden layers never leave 1e-10.
    config.deep.init_scale = placeholder(float)

    config.shown_items = 16  # Of a larger task, matrices show this many, evenly spaced.

    return config
