"""Maps the space of learning rules: which (gamma, eta) learn a task, and how.
Reproduces Cao, Summerfield & Saxe (2020), Figures 2, 6, S3 and S5, and section 1.4.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from featjax import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = ConfigDict()

    config.task = defaults.semantic_task(null_tables={"smoke": 3, "quick": 20, "paper": 50}[preset])

    # A placeholder here takes the first value below with one hidden layer, and the second with
    # two. Rate, scale and epochs change only if the task could not be learned with them.
    config.hidden = (32,)
    config.dynamics = placeholder(str)  # "one_step", "steady"; or "euler".
    config.learning_rate = placeholder(float)  # 0.005.
    config.init_scale = placeholder(float)  # 1e-10, 0.02. Section 1.4 has 0.1.
    config.epochs = placeholder(int)  # 10,000.
    config.dt = placeholder(float)  # 0.05, 0.5; for "euler".
    config.euler_updates = 99
    config.record_every = 10
    config.dtype = "auto"

    # Gamma runs from min to max in steps, plus 0.
    config.gamma = ConfigDict()
    config.gamma.min = -1.5
    config.gamma.max = 1.5
    config.gamma.step = {"smoke": 0.75, "quick": 0.1, "paper": 0.04}[preset]
    config.gamma.points = placeholder(tuple)  # These values instead.

    # Eta is 0, and `count` log-spaced magnitudes of each sign.
    config.eta = ConfigDict()
    config.eta.min = 1e-5
    config.eta.max = 0.8
    config.eta.count = {"smoke": 2, "quick": 24, "paper": 80}[preset]
    config.eta.points = placeholder(tuple)  # These values instead.

    config.seeds = {"smoke": 1, "quick": 3, "paper": 1}[preset]
    config.named_seeds = {"smoke": 3, "quick": 16, "paper": 16}[preset]  # For the named rules.
    config.find_chaos = True  # Runs a nudged twin of every cell, which doubles the cost.
    # On a large task, whichever of seeds, gamma.step and eta.count are still those of "quick" give
    # way, down to 1 seed and 17 x 21 rules. That depends on the task's operation count alone.
    config.thin_grid = preset == "quick"

    # By default oak and flower; on another task, the strongest pair in theory.
    config.illusion = ConfigDict()
    config.illusion.item = placeholder(str)
    config.illusion.property = placeholder(str)

    return config
