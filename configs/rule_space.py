"""Maps the space of learning rules: which (gamma, eta) learn a task, and how.
Reproduces Cao, Summerfield & Saxe (2020), Figures 2, 6, S3 and S5, and section 1.4.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.linear_network(preset)
    pick = defaults.by(preset)

    # A placeholder here takes the first value beside it with one hidden layer, and the second with
    # two. The scale changes only if the task could not be learned with it.
    config.dynamics = placeholder(str)  # "one_step", "steady"; or "euler".
    config.init_scale = placeholder(float)  # 1e-10, 0.02. Section 1.4 has 0.1.
    config.dt = placeholder(float)  # 0.05, 0.5; for "euler".
    config.euler_updates = 99

    # Gamma runs from min to max in steps, plus 0.
    config.gamma = ConfigDict()
    config.gamma.min = -1.5
    config.gamma.max = 1.5
    config.gamma.step = pick(0.75, 0.1, 0.04)
    config.gamma.points = placeholder(tuple)  # These values instead.

    # Eta is 0, and `count` log-spaced magnitudes of each sign.
    config.eta = ConfigDict()
    config.eta.min = 1e-5
    config.eta.max = 0.8
    config.eta.count = pick(2, 24, 80)
    config.eta.points = placeholder(tuple)  # These values instead.

    config.seeds = pick(1, 3, 6)  # The paper has one, which gives no interval.
    config.named_seeds = pick(3, 16, 16)  # For the named rules.
    config.find_chaos = True  # Runs a nudged twin of every cell, which doubles the cost.
    # On a large task, whichever of seeds, gamma.step and eta.count are still those of "quick" give
    # way, down to 1 seed and 17 x 21 rules. That depends on the task's operation count alone.
    config.thin_grid = preset == "quick"

    config.illusion = defaults.illusion()

    return config
