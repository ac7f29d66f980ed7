"""Asks which rule, at which stage of learning, gives a hidden layer most like people's ratings.
An extension that neither paper has. Without ratings, it looks for the rule of simulated raters.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.linear_network(preset)
    pick = defaults.by(preset)
    config.update(defaults.rule_families(preset))
    # Without task.path, the norms are simulated: properties that diffuse down a tree of 32 items.
    for key in ("null_tables", "depth", "branching"):
        del config.task[key]
    config.init_scale = 1e-10

    # A matrix for each rater, over some of the task's items, which are matched by name.
    config.ratings = ConfigDict()
    config.ratings.path = placeholder(str)  # A file, a folder, or a pattern as in "raters/*.csv".
    config.ratings.kind = placeholder(str)  # "similarities" or "distances", if that is unclear.
    config.method = "rho_a"  # Or "pearson"; or "spearman", which rewards a model for its ties.
    config.metric = "correlation"  # The distance between hidden patterns.

    # Without ratings.path, each rater is a network of this rule, with its own seed and noise.
    config.simulated = ConfigDict()
    config.simulated.gamma = pick(0.0, 0.5, 0.5)
    config.simulated.eta = pick(0.0, 0.003, 0.003)
    config.simulated.raters = pick(6, 20, 20)
    config.simulated.seeds = pick(2, 8, 32)  # In place of `seeds`, on the simulated norms.
    config.simulated.noise = 0.5  # As a share of the SD of the distances.

    # The grid always includes 0.
    magnitudes = pick(
        (0.03,),
        (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1),
        (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3),
    )
    config.eta = (*(-x for x in magnitudes), *magnitudes)
    config.gamma = tuple(
        i / pick(1, 4, 10) for i in pick(range(-1, 2), range(-5, 6), range(-15, 16))
    )
    config.seeds = pick(1, 2, 8)  # A rule's RDM is its mean over these.

    # Stages of learning: at these shares of the run, and with these shares of the error removed.
    config.times = (0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0)[pick(-2, 0, 0) :]
    config.progress = (0.25, 0.5, 0.75, 0.9, 0.99)[pick(-2, 0, 0) :]
    # A cell is chosen on half of the raters and half of the items, and scored on the other halves.
    config.splits = pick(2, 10, 50)

    # The other families learn by `fit`, which is slower, and so from larger weights and faster.
    # Each takes the first rate at which its error falls. Rates are λ, as for the grid.
    config.families = config.families[2:5] + config.families[6:]
    config.others = ConfigDict()
    config.others.rates = (0.05, 0.005, 0.0005)
    config.others.init_scale = 1e-4
    config.others.steps = pick(40, 800, 8000)
    config.others.seeds = pick(1, 1, 4)

    return config
