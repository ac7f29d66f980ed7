"""Decodes each visual feature from a network, before and after training it on each of them.
Reproduces Hermann & Lampinen (2020), Figures 1, 2, 3, A.1, A.2 and B.1.
"""

from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def get_config(preset: str = "quick") -> ConfigDict:
    def pick(smoke: Any, quick: Any, paper: Any) -> Any:
        return {"smoke": smoke, "quick": quick, "paper": paper}[preset]

    config = ConfigDict()

    config.dataset = "trifeature"  # Or "navon".
    config.architecture = "alexnet"  # Or "resnet50", or your own model, as "file.py:Class".
    config.targets = placeholder(tuple)  # The features to train on: all, by default; () for none.
    config.splits = pick(1, 3, 5)
    config.seed = 0  # Draws the images, the splits, and the initial weights that all models share.

    config.trifeature = ConfigDict()
    config.trifeature.size = pick(16, 64, 224)
    config.trifeature.box = pick(9.0, 40.0, 128.0)  # The side of the square that a shape spans.
    config.trifeature.period = pick(3.0, 5.0, 10.0)  # Of the textures.
    config.trifeature.renders = pick(1, 10, 10)  # Images of each combination of features.

    config.navon = ConfigDict()
    config.navon.size = pick(16, 96, 224)
    config.navon.small = pick(4, 8, 8)  # The small letters' font size.
    config.navon.font = placeholder(str)  # A font file, instead of DejaVu Sans Bold.
    config.navon.renders = pick(1, 5, 5)

    # Each architecture on each dataset. A stem is (kernel, stride, padding), and `pooled` is the
    # side to which pool3 is averaged, with 0 for none.
    config.alexnet = ConfigDict()
    config.alexnet.pooled = pick(0, 0, 6)
    config.alexnet.learning_rate = pick(1e-3, 1e-3, 3e-4)
    widths = 64, 192, 384, 256, 256
    config.alexnet.trifeature = ConfigDict()
    config.alexnet.trifeature.widths = pick((4,) * 5, (16, 32, 48, 32, 32), widths)
    config.alexnet.trifeature.stem = pick((3, 1, 1), (7, 2, 3), (11, 4, 2))
    config.alexnet.trifeature.epochs = pick(2, 20, 90)
    config.alexnet.navon = ConfigDict()
    config.alexnet.navon.widths = pick((4,) * 5, (32, 48, 48, 48, 48), widths)
    config.alexnet.navon.stem = pick((3, 1, 1), (8, 4, 2), (11, 4, 2))
    config.alexnet.navon.epochs = pick(2, 20, 90)

    config.resnet50 = ConfigDict()
    config.resnet50.blocks = pick((1,), (1, 1, 1, 1), (3, 4, 6, 3))  # `quick` is 14 layers deep.
    config.resnet50.learning_rate = pick(2e-3, 2e-3, 3e-4)
    config.resnet50.trifeature = ConfigDict()
    config.resnet50.trifeature.width = pick(2, 8, 64)
    config.resnet50.trifeature.stem = (7, 2, 3)
    config.resnet50.trifeature.epochs = pick(2, 8, 90)
    config.resnet50.navon = ConfigDict()
    config.resnet50.navon.width = pick(2, 12, 64)
    config.resnet50.navon.stem = pick((7, 2, 3), (8, 4, 2), (7, 2, 3))
    config.resnet50.navon.epochs = pick(2, 8, 90)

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
    config.decoder.layers = ()  # All the named layers, unless some are listed.
    config.decoder.learning_rates = pick(
        (1e-2, 1e-1), (1e-3, 1e-2, 1e-1, 1.0), (1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
    )
    config.decoder.weight_decays = pick((0.0,), (0.0, 1e-3), (0.0, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1))
    config.decoder.epochs = pick(2, 40, 250)
    config.decoder.batch_size = 64
    # "scaled" activations are centred and divided by one SD. Short runs underfit "raw" ones.
    config.decoder.scaling = pick("scaled", "scaled", "raw")
    config.decoder.compare_scalings = True  # Decodes the untrained network both ways.

    return config
