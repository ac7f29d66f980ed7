"""A dataset, a network, its training and its decoders, from a config."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from featjax import checks, machine, probes
from featjax.analysis import decoding
from featjax.datasets import Navon, Split, Trifeature
from featjax.datasets.images import HELD_OUT
from featjax.models import AlexNet, ResNet50
from featjax.sweeps import engine
from featjax.sweeps.engine import Arrays
from featjax.training import Classifier, Network, store, train_classifier
from featjax.training.classifier import weight_bytes
from featjax.training.epochs import Recipe
from featjax.training.network import initial_variables

DATASETS: dict[str, Any] = {"trifeature": Trifeature, "navon": Navon}
ARCHITECTURES: dict[str, Any] = {"alexnet": AlexNet, "resnet50": ResNet50}
SCALINGS = ("raw", "scaled")
# The named layers in order, and the one at which the paper states its claims.
_LAYERS = {
    "alexnet": (("pool3", "fc6", "fc7"), "pool3"),
    "resnet50": (("pre_pool", "post_pool"), "post_pool"),
}
# A training step's memory as XLA plans it on a CPU, in floats per input pixel and stem channel.
_WORKING_FLOATS = {"alexnet": 0.45, "resnet50": 11.2}


@dataclass(frozen=True)
class Setup:
    """The train, extract and decode steps.

    Attributes:
      renders: the images of each combination of features.
      units: the size of each layer that is decoded, in order.
      decoder: options for `analysis.decode`.
    """

    dataset: Trifeature | Navon
    renders: int
    model: AlexNet | ResNet50
    recipe: Recipe
    units: Mapping[str, int]
    weight_bytes: int
    decoder: Mapping[str, Any]
    cache: Path
    attrs: Mapping[str, Any]

    @classmethod
    def of(cls, config: Mapping[str, Any], cache: Path | None) -> "Setup":
        name = checks.choice("dataset", config["dataset"], DATASETS)
        kind = checks.choice("architecture", config["architecture"], ARCHITECTURES)
        drawing = dict(config[name])
        renders = checks.integer(f"{name}.renders", drawing.pop("renders"), maximum=10_000)
        dataset = DATASETS[name](**drawing, seed=config["seed"])

        options = {key: x for key, x in config[kind].items() if key not in DATASETS}
        options |= config[kind][name]
        training = {**config["training"], "learning_rate": options.pop("learning_rate")}
        usual = options.pop("epochs")
        training["epochs"] = usual if training["epochs"] is None else training["epochs"]
        recipe = Recipe(**training, seed=config["seed"]).checked()
        if "pooled" in options:
            options["pooled"] = options["pooled"] or None
        model = ARCHITECTURES[kind](len(dataset.features["shape"]) - HELD_OUT, **options)
        image = jax.ShapeDtypeStruct((1, dataset.size, dataset.size, 3), jnp.float32)
        (_, shapes), variables = jax.eval_shape(model.init_with_output, jax.random.key(0), image)

        named, headline = _LAYERS[kind]
        decoder = dict(config["decoder"])
        chosen = [checks.choice("layer", layer, named) for layer in decoder.pop("layers")] or named
        units = {layer: shapes[layer].size for layer in named if layer in chosen}
        rates, decays = decoding.checked_grid(decoder["learning_rates"], decoder["weight_decays"])
        decoder = {
            "learning_rates": rates,
            "weight_decays": decays,
            "epochs": checks.integer("decoder.epochs", decoder["epochs"]),
            "batch_size": checks.integer("decoder.batch_size", decoder["batch_size"]),
            "seed": recipe.seed,
        }
        attrs = {
            "dataset": name,
            "architecture": kind,
            "image_size": dataset.size,
            "classes": model.num_classes,
            "parameters": weight_bytes(variables["params"]) // 4,
            "epochs": recipe.epochs,
            "learning_rate": recipe.learning_rate,
            "scaling": checks.choice("decoder.scaling", config["decoder"]["scaling"], SCALINGS),
            "headline_layer": headline if headline in units else next(iter(units)),
        }
        size, cache = weight_bytes(variables), cache or store.default_folder()
        return cls(dataset, renders, model, recipe, units, size, decoder, cache, attrs)

    def split(self, target: str, number: int) -> Split:
        return self.dataset.split(target, number, renders=self.renders)

    def untrained(self) -> Network:
        """With the weights from which training starts. It sees images in [0, 1], unnormalised."""
        shape = 1, self.dataset.size, self.dataset.size, 3
        return Network(self.model, initial_variables(self.model, self.recipe.seed, shape))

    def trained(self, split: Split, target: str) -> Classifier:
        train, val = ((images, images.labels[target]) for images in (split.train, split.val))
        return train_classifier(
            self.model, train, val, **self.recipe._asdict(), cache_dir=self.cache
        )

    def decoded(self, network: Network, number: int, scalings: Sequence[str]) -> Arrays:
        """Accuracies by (scaling, layer, feature), NaN for the scalings not asked for.

        Decoders always learn from uncorrelated images of the split's kept classes.
        """
        features, layers = list(self.dataset.features), list(self.units)
        splits = {feature: self.split(feature, number) for feature in features}
        decoders = {name: {**self.decoder, "scale": name == "scaled"} for name in scalings}
        shape = len(SCALINGS), len(layers), len(features)
        grid = len(self.decoder["learning_rates"]), len(self.decoder["weight_decays"])
        arrays = {"grid": np.full((*shape, *grid), np.nan), "held_out": np.full(shape, np.nan)}
        for key, result in probes.decodability(network, splits, layers, decoders).items():
            index = SCALINGS.index(key[0]), layers.index(key[1]), features.index(key[2])
            arrays["grid"][index], arrays["held_out"][index] = result.grid, result.held_out_accuracy
        return arrays

    @property
    def digest(self) -> str:
        """Of the one input file that there may be."""
        own_font = isinstance(self.dataset, Navon) and self.dataset.font
        return getattr(self.dataset, "font_digest", "") if own_font else ""

    def cell_bytes(self) -> float:
        """The most of the host's memory that one model needs, in training or else in decoding."""
        split, pixels = self.split("shape", 0), self.dataset.size**2
        images, widest = len(split.train) + len(split.val), max(self.units.values())
        channels = self.model.width if isinstance(self.model, ResNet50) else self.model.widths[0]
        floats = _WORKING_FLOATS[self.attrs["architecture"]] * channels * pixels * engine.on_cpu()
        batch = self.recipe.batch_size
        training = 3 * pixels * (images + 22 * batch) + 4 * floats * batch + 6 * self.weight_bytes
        settings = math.prod(len(self.decoder[key]) for key in ("learning_rates", "weight_decays"))
        bank = decoding.bank_bytes(widest, len(split.train), settings, self.attrs["classes"])
        return max(training, 4 * images * (sum(self.units.values()) + widest) + bank) + 3e8

    def workers(self) -> int:
        """Models at once: one on an accelerator, or as many as the cores and the memory allow."""
        fit = int(0.8 * machine.free_memory() // self.cell_bytes())
        return max(1, min(engine.workers(), fit)) if engine.on_cpu() else 1
