"""Asks which of two equally well learned features takes more of a hidden layer, under each rule.
After Lampinen, Chan & Hermann (2024), in a smaller network. Rules and starts are an extension.
"""

from ml_collections import ConfigDict

from featjax.studies import defaults


def get_config(preset: str = "quick") -> ConfigDict:
    config = defaults.rule_families(preset)
    pick = defaults.by(preset)
    families = "backprop", "random feedback", "contrastive Hebbian", "predictive coding"
    config.families = families[: pick(2, None, None)]
    config.seeds = pick(2, 16, 64)

    # Each feature is the parity of a few of its own inputs. The others are noise.
    config.inputs = pick(3, 6, 8)  # For each feature.
    config.complex_bits = 3  # The simple feature has 1.
    config.matched_bits = 2  # Of both features, where only their order differs.
    config.rare = 0.15  # How often the rare feature is present. The others are in half the items.
    config.train_items = pick(64, 1024, 4096)
    config.probe_items = pick(64, 1024, 4096)

    # Rectifiers, trained by SGD on the squared error. The last hidden layer is measured.
    config.hidden = pick((8,), (64,), (128,))
    config.batch_size = 1
    config.steps = pick(200, 40_000, 200_000)
    config.head_start = pick(
        100, 10_000, 50_000
    )  # The steps in which the earlier feature is alone.
    # Each family and start takes the first rate at which all networks of four pilot seeds learn
    # both features, or else the one at which most do. A count of `seeds` passes over those four.
    config.pilot_seed = pick(100, 16, 64)  # The first of them.
    config.rates = pick((0.02,), (0.003, 0.01, 0.03), (0.001, 0.003, 0.01, 0.03))
    config.learned = 0.99  # The accuracy needed on new items, with and without each feature.

    # The SD of the initial weights.
    config.starts = ConfigDict({"rich": 0.02, "usual": 0.15, "lazy": 0.6})

    return config
