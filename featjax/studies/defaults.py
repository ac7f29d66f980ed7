"""Groups of settings that several of the files in `configs/` share."""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def by(preset: str) -> Callable[..., Any]:
    """Gives a function `pick(smoke, quick, paper)`, which returns this preset's value."""
    return lambda *values: values[("smoke", "quick", "paper").index(preset)]


def semantic_task(null_tables: int) -> ConfigDict:
    """A tree, unless `path` names a file."""
    task = ConfigDict()
    task.depth = 3
    task.branching = (2,)  # One number, or one for each split.
    task.inputs = "one_hot"  # Or "orthonormal".

    task.path = placeholder(str)  # An item-by-property table, or FILE:VARIABLE.
    task.long = placeholder(tuple)  # Or a row for each pair, headed (item, property[, value]).
    task.names = placeholder(str)  # The column that names the items, or "none", if that is unclear.
    task.header = placeholder(bool)  # Whether the first row holds names, if that is unclear.
    task.separator = placeholder(str)
    task.encoding = placeholder(str)
    task.sheet = placeholder(str)  # Of a workbook with several.
    task.columns = placeholder(tuple)  # The properties to read, by heading or as FIRST:LAST.
    task.missing = placeholder(float)  # What an empty cell stands for.
    task.select = placeholder(tuple)  # The names of the items to keep.
    task.rescale_targets = True  # A file's, to the paper's largest singular value, √15.
    task.inputs_path = placeholder(str)  # An item-by-input table, instead of one-hot.
    task.rescale_inputs = True  # To a largest singular value of 1, as one-hot inputs have.

    task.centre = False  # Subtracts each property's mean, which is most of the first mode.
    task.levels = 4  # How many groups of equal singular values to follow.

    # Any task but the paper's is set beside copies with each property shuffled over the items.
    task.shuffles = 50  # How many give the null's singular values; 0 for no null.
    task.null_tables = null_tables  # How many networks are trained on.
    return task


def illusion() -> ConfigDict:
    """The illusion's item and property: oak and flower, or another task's strongest pair."""
    return ConfigDict({"item": placeholder(str), "property": placeholder(str)})


def linear_network(preset: str) -> ConfigDict:
    """Placeholders take the values beside them, unless the task could not be learned with those."""
    config = ConfigDict()
    config.task = semantic_task(null_tables=by(preset)(3, 20, 50))
    config.hidden = (32,)
    config.learning_rate = placeholder(float)  # 0.005.
    config.epochs = placeholder(int)  # 10,000.
    config.record_every = 10
    config.dtype = "auto"
    return config


def binary_network(preset: str) -> ConfigDict:
    """Full-batch gradient descent. `quick` goes as far as `paper` in fewer, longer steps."""
    config = ConfigDict()
    pick = by(preset)
    config.train_items = 256
    config.hidden = (16, 8) if preset == "smoke" else (256, 128, 64, 64)
    config.negative_slope = 0.2
    config.learning_rate = pick(0.05, 0.05, 0.001)
    config.steps = pick(50, 1000, 50_000)
    config.seeds = pick(2, 10, 5)
    return config


def vision(preset: str, *, navon: bool, correlated: bool) -> ConfigDict:
    """The images, the two architectures and their training.

    With `navon`, what depends on the dataset is in a group for each, as `alexnet.navon.epochs`.
    """
    config = ConfigDict()
    pick = by(preset)
    config.seed = 0  # Draws the images, the splits and the initial weights.

    config.trifeature = ConfigDict()
    config.trifeature.size = pick(16, 64, 224)
    config.trifeature.box = pick(9.0, 43.0, 128.0)  # The side of the square that a shape spans.
    config.trifeature.period = pick(3.0, 8.0, 10.0)  # Of the textures.
    config.trifeature.renders = pick(1, 10, 10)  # Images of each combination of features.
    if correlated:  # How many images there are when two features are correlated.
        config.trifeature.correlated_items = pick(343, 3430, 4900)
        config.trifeature.correlated_val_items = pick(343, 700, 4900)
    if navon:
        config.navon = ConfigDict()
        config.navon.size = pick(16, 96, 224)
        config.navon.small = pick(4, 8, 8)  # The small letters' font size.
        config.navon.font = placeholder(str)  # A font file, instead of DejaVu Sans Bold.
        config.navon.renders = pick(1, 5, 5)

    # For a dataset of your own, which otherwise takes Trifeature's settings.
    config.own_dataset = own = ConfigDict()
    own.images = pick(343, 3430, 3430)  # About how many train in a split.
    own.size = placeholder(int)  # Instead of your class's; or for a folder, of Trifeature's.
    own.stride = placeholder(
        int
    )  # Of the stem; by default less for images below Trifeature's size.
    own.labels = placeholder(str)  # A folder's table, or FILE:COLUMN,COLUMN, if not its labels.csv.
    own.groups = placeholder(str)  # Its column whose images stay on one side of a split, or "none".

    # A stem is (kernel, stride, padding), and `pooled` is the side to which pool3 is averaged,
    # with 0 for none. The ResNet of `quick` is 14 layers deep.
    widths = 64, 192, 384, 256, 256
    blocks = pick((1,), (1, 1, 1, 1), (3, 4, 6, 3))
    config.alexnet = ConfigDict({"pooled": pick(0, 0, 6), "learning_rate": pick(1e-3, 1e-3, 3e-4)})
    config.alexnet.head_width = placeholder(int)  # Of fc6 and fc7; by default 29 for 7 classes.
    config.resnet50 = ConfigDict({"blocks": blocks, "learning_rate": pick(2e-3, 2e-3, 3e-4)})
    alexnet = {
        "widths": pick((4,) * 5, (16, 16, 32, 32, 32), widths),
        "stem": pick((3, 1, 1), (4, 2, 1), (11, 4, 2)),
        "epochs": pick(2, 14, 90),
    }
    resnet = {"width": pick(2, 8, 64), "stem": (7, 2, 3), "epochs": pick(2, 8, 90)}
    config.alexnet.update({"trifeature": alexnet} if navon else alexnet)
    config.resnet50.update({"trifeature": resnet} if navon else resnet)
    if navon:
        config.alexnet.navon = ConfigDict(alexnet)
        config.resnet50.navon = ConfigDict(resnet)
        config.alexnet.navon.widths = pick((4,) * 5, (32, 48, 48, 48, 48), widths)
        config.alexnet.navon.stem = pick((3, 1, 1), (8, 4, 2), (11, 4, 2))
        config.alexnet.navon.epochs = pick(2, 20, 90)
        config.resnet50.navon.width = pick(2, 12, 64)
        config.resnet50.navon.stem = pick((7, 2, 3), (8, 4, 2), (7, 2, 3))

    # For a ResNet that is named on Hugging Face, and fine-tuned. It sees `renders` images of each
    # combination, or as many if features are correlated; 0 leaves those counts as they are above.
    config.pretrained = ConfigDict({"layers": ("post_pool",)})
    config.pretrained.learning_rate = pick(1e-3, 1e-3, 3e-4)
    config.pretrained.epochs = pick(1, 2, 10)
    config.pretrained.batch_size = pick(64, 32, 64)
    config.pretrained.renders = pick(0, 2, 0)

    config.rule = "backprop"  # Or another family, such as "random feedback"; or "file.py:Name".
    config.rules = alexnet_rule_numbers(preset)

    # Adam with coupled decay. The epoch with the best validation accuracy is kept. Your own model
    # takes AlexNet's rate and epochs, unless they are set here.
    config.training = ConfigDict()
    config.training.epochs = placeholder(int)  # Instead of the architecture's, above.
    config.training.learning_rate = placeholder(float)
    config.training.weight_decay = placeholder(float)  # The paper's 1e-4, or as below.
    config.training.batch_size = placeholder(int)  # The paper's 64, or as below.
    config.training.precision = "float32"  # Or "tensorfloat32"; or on a TPU, "bfloat16".

    # So small an AlexNet learns slowly by the paper's recipe. `train_classifier` describes these.
    config.alexnet_on_trifeature = tuned = ConfigDict()
    tuned.weight_decay = 1e-4
    tuned.batch_size = pick(64, 7, 64)
    tuned.init_gain = pick(1.0, 2.4, 1.0)
    tuned.cooldown = pick(0.0, 0.25, 0.0)
    tuned.dropout = pick(0.5, 0.0, 0.5)
    return config


def decoder(preset: str) -> ConfigDict:
    """A decoder's rate and decay are chosen on its mean accuracy over the splits."""
    config = ConfigDict()
    pick = by(preset)
    config.layers = ()  # Instead of the architecture's, or of all its named layers.
    config.learning_rates = pick(
        (1e-2, 1e-1), (1e-3, 1e-2, 1e-1, 1.0), (1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
    )
    config.weight_decays = pick((0.0,), (0.0, 1e-3), (0.0, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1))
    config.epochs = pick(2, 40, 250)
    config.batch_size = 64
    # "scaled" activations are centred and divided by one SD. Short runs underfit "raw" ones.
    config.scaling = pick("scaled", "scaled", "raw")
    return config


def rule_families(preset: str) -> ConfigDict:
    """Which families to run, and the parameters of each."""
    config = ConfigDict()
    pick = by(preset)
    # There is also "direct feedback", which with one hidden layer is "random feedback". Name a
    # rule of your own as "file.py:Name".
    config.families = (
        "backprop",
        "frozen layer",  # The control: backprop on the last layer alone.
        "predictive coding",
        "equilibrium propagation",
        "Hopfield propagation",  # Equilibrium propagation with the Hopfield energy.
        "contrastive Hebbian",
        "random feedback",
        "sign symmetry",
        "Kolen-Pollack",
        "node perturbation",
        "weight perturbation",
    )[: pick(3, None, None)]
    config.rules = rule_numbers(preset)
    return config


def rule_numbers(preset: str) -> ConfigDict:
    """The parameters of each family, for shallow networks."""
    config = ConfigDict()
    pick = by(preset)
    config.gamma = 1.0  # These four are contrastive Hebbian learning's.
    config.eta = 0.0
    config.euler_updates = 99  # With several hidden layers, it settles by Euler's method.
    config.euler_dt = 0.5
    config.predictive_steps = pick(10, 30, 100)
    config.predictive_dt = 0.1
    config.equilibrium_steps = pick(10, 40, 300)
    config.equilibrium_dt = pick(0.2, 0.2, 0.1)
    config.beta = 0.02
    config.decay = 0.001
    config.node_sigma = 0.01
    config.weight_sigma = 0.001
    return config


def alexnet_rule_numbers(preset: str) -> ConfigDict:
    """The same, for AlexNet's eight layers."""
    config = rule_numbers(preset)
    pick = by(preset)
    config.gamma = 0.002  # Rectifiers are unbounded, so stronger feedback soon runs away.
    config.euler_updates = pick(16, 16, 99)
    config.euler_dt = pick(1.0, 1.0, 0.5)
    return config
