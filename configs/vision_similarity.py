"""Compares the representations of networks across runs, layers, architectures and tasks.
Reproduces Hermann & Lampinen (2020), Figures 7, A.11 and A.12.
"""

from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def get_config(preset: str = "quick") -> ConfigDict:
    def pick(smoke: Any, quick: Any, paper: Any) -> Any:
        return {"smoke": smoke, "quick": quick, "paper": paper}[preset]

    config = ConfigDict()

    config.datasets = ("trifeature", "navon")[: pick(1, 2, 2)]
    config.architectures = ("alexnet", "resnet50")  # Or your own, as "file.py:Class".
    config.runs = pick(2, 3, 5)  # Each has its own split and its own initial weights.
    config.seed = 0  # Draws the images and the splits. Run n's weights are from seed + n.
    # RSA by "correlation" or "euclidean" distance, "spearman" RSA, or "cka". Claims use the first.
    config.measures = ("correlation", "euclidean", "spearman", "cka")[: pick(1, 4, 1)]

    # The images that all networks are shown, for each combination of features.
    config.probe_renders = ConfigDict()
    config.probe_renders.trifeature = pick(1, 2, 10)
    config.probe_renders.navon = pick(1, 3, 5)

    # More Trifeature networks are trained on each feature of this pair while the two match this
    # often: as each architecture has it below, unless values are given here; () for none.
    config.pair = "shape+texture"
    config.matches = placeholder(tuple)

    config.trifeature = ConfigDict()
    config.trifeature.size = pick(16, 64, 224)
    config.trifeature.box = pick(9.0, 40.0, 128.0)  # The side of the square that a shape spans.
    config.trifeature.period = pick(3.0, 5.0, 10.0)  # Of the textures.
    config.trifeature.renders = pick(1, 10, 10)  # Images of each combination of features.
    config.trifeature.correlated_items = pick(343, 3430, 4900)  # Training images, when correlated.
    config.trifeature.correlated_val_items = pick(343, 700, 4900)

    config.navon = ConfigDict()
    config.navon.size = pick(16, 96, 224)
    config.navon.small = pick(4, 8, 8)  # The small letters' font size.
    config.navon.font = placeholder(str)  # A font file, instead of DejaVu Sans Bold.
    config.navon.renders = pick(1, 5, 5)

    # Each architecture on each dataset. A stem is (kernel, stride, padding), and `pooled` is the
    # side to which pool3 is averaged, with 0 for none.
    tenths = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
    config.alexnet = ConfigDict()
    config.alexnet.layers = ("pool3", "fc6")
    config.alexnet.matches = pick((0.5,), (0.1, 0.5, 0.9), tenths)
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
    config.resnet50.layers = ("post_pool",)
    config.resnet50.matches = pick((), (), (0.1, 0.3, 0.5, 0.7, 0.8, 0.9))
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

    return config
