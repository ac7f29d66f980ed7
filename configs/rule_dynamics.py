"""Follows the named rules: their modes, illusions and update norms, beside the theory.
Reproduces Cao, Summerfield & Saxe (2020), Figures S1, S2, S4, S6, S7 and S9, and section 1.5.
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
    config.seeds = {"smoke": 1, "quick": 16, "paper": 64}[preset]

    config.large_init_scale = 0.1  # Figure S6.

    # Figure S2: every pair of these, from a decoupled start, for 1.6 times the epochs.
    config.decoupling = ConfigDict()
    config.decoupling.gamma = (-1.0, 0.0, 1.0)
    config.decoupling.eta = (-0.1, -0.001, 0.0, 0.001, 0.1)

    # Figure S9: each axis in turn, with the other parameter at 0.
    config.update_norms = ConfigDict()
    config.update_norms.gamma = (-1.0, -0.5, 0.0, 0.5, 1.0)
    config.update_norms.eta = (-0.1, -0.01, -0.001, 0.0, 0.001, 0.01, 0.1)

    # By default oak and flower; on another task, the strongest pair in theory.
    config.illusion = ConfigDict()
    config.illusion.item = placeholder(str)
    config.illusion.property = placeholder(str)

    return config
