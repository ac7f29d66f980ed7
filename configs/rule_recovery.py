"""Asks what must be recorded to tell a learner's rule, by inferring hidden rules from their curves.
An extension that neither paper has. It also measures how far the inference can be trusted.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.rule_families(preset)
    pick = defaults.by(preset)
    config.task = defaults.semantic_task(null_tables=0)
    for key in ("levels", "shuffles", "null_tables"):
        del config.task[key]

    # As in `rules.infer`, which is never told a learner's seed, rate, scale, noise or metric.
    config.library = ConfigDict()
    config.library.hidden = pick(8, placeholder(int), placeholder(int))
    config.library.activation = pick("linear", placeholder(str), placeholder(str))
    config.library.networks = pick(256, placeholder(int), placeholder(int))
    config.library.gamma = placeholder(tuple)
    config.library.eta = placeholder(tuple)

    # A trial draws a rule from the prior, off the grid, and learners of it. All of them must learn.
    config.seed = 0
    config.trials = pick(6, 200, 2000)

    # The first of each is the usual design, from which one thing is changed at a time.
    config.noise = (0.1, 0.05, 0.2, 0.5)[: pick(2, 3, 4)]  # Its SD, as a share of the signal's.
    config.times = (20, 3, 8, 40)[: pick(1, 2, 4)]  # Evenly spaced.
    config.epochs = placeholder(
        tuple
    )  # Your own times, in any unit, in place of the first of those.
    config.subjects = (1, 2, 4, 8)[: pick(2, 2, 4)]

    # The learners of each named rule and each other family, which `simulate` and `fit` make.
    config.seeds = pick(2, 25, 100)
    config.learners = ConfigDict()
    config.learners.init_scale = (1e-10, 1e-2)  # Each is drawn between these, evenly in its log.
    config.learners.speed = (0.5, 2.0)  # Likewise. It multiplies both λ and η.
    config.learners.metric = "euclidean"  # Of the trials' RDMs too.
    config.variants = (
        "32 linear units",
        "1 − accuracy as the error",
        "50 noisy neurons",
        "8 hidden units",
        "two hidden layers",
        "rectifiers",
        "30 subjects",
    )[: pick(3, None, None)]
    config.families = (
        "backprop",
        "contrastive Hebbian",
        "predictive coding",
        "random feedback",
        "sign symmetry",
        "Kolen-Pollack",
        "node perturbation",
    )[: pick(1, None, None)]
    config.family_scale = 1e-4  # The SD of their initial weights.

    return config
