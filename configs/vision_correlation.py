"""Trains on one feature while another is more and more correlated with it, and decodes both.
Reproduces Hermann & Lampinen (2020), Figures 5, A.3, A.4 and A.5.
"""

from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def get_config(preset: str = "quick") -> ConfigDict:
    def pick(smoke: Any, quick: Any, paper: Any) -> Any:
        return {"smoke": smoke, "quick": quick, "paper": paper}[preset]

    config = ConfigDict()

    config.architecture = "alexnet"  # Or "resnet50", or your own model, as "file.py:Class".
    # Each feature of a pair is the target in turn.
    config.pairs = ("shape+color", "shape+texture")[: pick(1, 2, 2)]
    # How often the pair matches, instead of the architecture's values below; 0.1 is independence.
    config.matches = placeholder(tuple)
    config.splits = pick(1, 3, 5)
    config.seed = 0  # Draws the images, the splits, and the initial weights that all models share.

    config.trifeature = ConfigDict()
    config.trifeature.size = pick(16, 64, 224)
    config.trifeature.box = pick(9.0, 40.0, 128.0)  # The side of the square that a shape spans.
    config.trifeature.period = pick(3.0, 5.0, 10.0)  # Of the textures.
    config.trifeature.renders = pick(1, 10, 10)  # Images of each combination of features.
    config.trifeature.correlated_items = pick(343, 3430, 4900)  # Training images, when correlated.
    config.trifeature.correlated_val_items = pick(343, 700, 4900)

    # A stem is (kernel, stride, padding), and `pooled` is the side to which pool3 is averaged,
    # with 0 for none.
    tenths = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
    config.alexnet = ConfigDict()
    config.alexnet.layers = ("pool3", "fc6", "fc7")[: pick(1, 3, 3)]
    config.alexnet.matches = pick((0.1, 0.5, 0.9), (0.1, 0.5, 0.9), tenths)
    config.alexnet.pooled = pick(0, 0, 6)
    config.alexnet.learning_rate = pick(1e-3, 1e-3, 3e-4)
    config.alexnet.widths = pick((4,) * 5, (16, 32, 48, 32, 32), (64, 192, 384, 256, 256))
    config.alexnet.stem = pick((3, 1, 1), (7, 2, 3), (11, 4, 2))
    config.alexnet.epochs = pick(2, 20, 90)

    config.resnet50 = ConfigDict()
    config.resnet50.layers = ("post_pool",)
    config.resnet50.matches = pick((0.1, 0.9), (0.1, 0.5, 0.9), (0.1, 0.3, 0.5, 0.7, 0.8, 0.9))
    config.resnet50.blocks = pick((1,), (1, 1, 1, 1), (3, 4, 6, 3))  # `quick` is 14 layers deep.
    config.resnet50.learning_rate = pick(2e-3, 2e-3, 3e-4)
    config.resnet50.width = pick(2, 8, 64)
    config.resnet50.stem = (7, 2, 3)
    config.resnet50.epochs = pick(2, 8, 90)

    # Adam with coupled decay. The epoch with the best validation accuracy is kept. Your own model
    # takes AlexNet's rate and epochs, unless they are set here.
    config.training = ConfigDict()
    config.training.epochs = placeholder(int)  # Instead of the architecture's, above.
    config.training.learning_rate = placeholder(float)
    config.training.weight_decay = 1e-4
    config.training.batch_size = 64
    config.training.precision = "float32"  # Or "tensorfloat32" or "bfloat16", on an accelerator.

    # A decoder's rate and decay are chosen on its mean accuracy over the splits.
    config.decoder = ConfigDict()
    config.decoder.layers = ()  # Instead of the architecture's, above.
    config.decoder.learning_rates = pick(
        (1e-2, 1e-1), (1e-3, 1e-2, 1e-1, 1.0), (1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
    )
    config.decoder.weight_decays = pick((0.0,), (0.0, 1e-3), (0.0, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1))
    config.decoder.epochs = pick(2, 40, 250)
    config.decoder.batch_size = 64
    # "scaled" activations are centred and divided by one SD. Short runs underfit "raw" ones.
    config.decoder.scaling = pick("scaled", "scaled", "raw")

    return config
