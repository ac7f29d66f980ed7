"""Holds the data, the network and the probes fixed, and changes only the family of the rule.
Reproduces Song et al. (2024), Figure 3, and asks both papers' questions of every family.
"""

from ml_collections import ConfigDict

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.rule_families(preset)
    pick = defaults.by(preset)
    # For Binary Features. Rates are chosen on pilot seeds and splits, which a count passes over.
    config.seeds = pick(2, 10, 30)
    config.pilot_seed = pick(100, 10, 30)

    # Target alignment after one update of a linear network, against its number of weight layers.
    config.song = ConfigDict()
    config.song.depths = pick((2,), (2, 5, 10, 15, 25), (2, 5, 10, 15, 25))
    config.song.seeds = pick(3, 108, 540)  # The published means are of 27.

    # Adam on one-hot targets. Each family takes the rate that does best on items 1,001 to 1,200
    # after training on the first 1,000. It then learns from all 1,200, and is tested on the rest.
    config.digits = ConfigDict()
    config.digits.hidden = pick((8,), (128,), (128,))
    config.digits.rates = pick((0.01,), (1e-3, 3e-3, 0.01), (3e-4, 1e-3, 3e-3, 0.01, 0.03))
    config.digits.steps = pick(10, 3000, 3000)
    config.digits.batch_size = 32
    config.digits.seeds = pick(2, 4, 30)
    config.digits.pilot_seed = pick(100, 4, 30)

    # A linear network on the paper's tree, by full-batch gradient descent. Each family takes the
    # first rate at which its error falls in every seed. The paper's own rate is 0.04 here.
    config.tree = ConfigDict()
    config.tree.hidden = (32,)
    config.tree.rates = pick((0.3,), (0.08, 0.02), (0.04, 0.01, 0.0025))
    config.tree.init_scale = pick(1e-3, 1e-5, 1e-10)
    config.tree.steps = pick(100, 4000, 20_000)
    config.tree.seeds = pick(2, 4, 30)

    # Full-batch Adam on the squared error. Each family takes the rate that does best on new items.
    config.binary = ConfigDict()
    # How often each feature is the label.
    config.binary.easy = 0.7
    config.binary.hard = 0.9
    config.binary.train_items = pick(64, 256, 256)
    config.binary.hidden = pick((8,), (32,), (128,))
    config.binary.rates = pick((0.01,), (3e-3, 0.01, 0.03), (1e-3, 3e-3, 0.01, 0.03))
    config.binary.steps = pick(10, 400, 2000)
    config.binary.checkpoints = pick(4, 60, 150)  # To find when two rules fit equally well.
    config.binary.probe_items = pick(64, 512, 512)

    # A small AlexNet learns a feature of Trifeature, by Adam. Each family takes the rate that does
    # best on the pilot split, and is compared with backprop at the same validation accuracy.
    config.vision = ConfigDict()
    config.vision.families = (
        "backprop",
        "random feedback",
        "sign symmetry",
        "contrastive Hebbian",
        "predictive coding",
    )[: pick(1, None, None)]
    config.vision.target = "shape"
    config.vision.size = pick(16, 48, 64)
    config.vision.renders = pick(1, 5, 10)
    config.vision.widths = pick((4,) * 5, (16, 16, 32, 32, 32), (32, 32, 64, 64, 64))
    config.vision.stem = pick((3, 1, 1), (4, 2, 1), (4, 2, 1))
    config.vision.head_width = pick(8, 128, 256)  # Random feedback needs wide layers.
    config.vision.init_gain = 1.4  # Random feedback does better below it, predictive coding above.
    config.vision.rates = pick((0.003,), (1e-4, 3e-4, 1e-3, 3e-3), (3e-5, 1e-4, 3e-4, 1e-3, 3e-3))
    config.vision.batch_size = pick(64, 7, 7)
    config.vision.epochs = pick(2, 40, 60)
    config.vision.settling_epochs = pick(1, 10, 60)  # For the families that settle, which are slow.
    config.vision.rules = defaults.alexnet_rule_numbers(preset)
    config.vision.splits = pick(1, 5, 5)
    config.vision.pilot_split = pick(100, 5, 5)
    config.vision.decoder_epochs = pick(1, 40, 100)

    return config
