"""A dataset, a network and its training, from a config."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from featjax.base import checks
from featjax.datasets import Navon, Split, Trifeature
from featjax.datasets.images import HELD_OUT
from featjax.files import cache_folder
from featjax.studies import Arrays
from featjax.studies.vision import architectures
from featjax.studies.vision.architectures import Architecture
from featjax.sweeps import engine
from featjax.training import Network, descriptions, source_keys, store, train_classifier
from featjax.training.epochs import HISTORY, Recipe
from featjax.training.network import initial_variables

DATASETS: dict[str, Any] = {"trifeature": Trifeature, "navon": Navon}
UNTRAINED = "untrained"
INDEPENDENT = 0.1
_PAPERS_RECIPE: dict[str, Any] = {
    "weight_decay": 1e-4,
    "batch_size": 64,
    "init_gain": 1.0,
    "cooldown": 0.0,
}
_KEPT = len(Trifeature.features["shape"]) - HELD_OUT


class Condition(NamedTuple):
    """What one network learns.

    Attributes:
      target: the feature that it classifies, or `UNTRAINED`.
      split: the split's number.
      correlate: a feature that matches the target with probability `match`.
      run: added to the seed of the initial weights, the batches and the dropout.
    """

    target: str
    split: int
    correlate: str | None = None
    match: float = INDEPENDENT
    run: int = 0


def pair_from(name: str, text: Any) -> tuple[str, str]:
    """Two Trifeature features, from "shape+color"."""
    words = [word.strip() for word in str(text).split("+")]
    if len(words) != 2 or words[0] == words[1]:
        raise checks.InputError(f"{name} takes two features, as in shape+color, not {text!r}.")
    first, second = (checks.choice("feature", word, Trifeature.features) for word in words)
    return first, second


def pairs_from(config: Mapping[str, Any]) -> list[tuple[str, str]]:
    pairs = [pair_from("pairs", text) for text in config["pairs"]]
    if not pairs:
        raise checks.InputError("pairs is empty; give at least one, as in shape+color.")
    checks.distinct("pairs", ["+".join(sorted(pair)) for pair in pairs])
    return pairs


def matches_from(config: Mapping[str, Any], architecture: str) -> list[float]:
    """The config's match probabilities, or else this architecture's, in increasing order."""
    given = config["matches"]
    usual = config[architectures.group(architecture)]["matches"]
    matches = sorted(checks.probability("matches", p) for p in (usual if given is None else given))
    checks.distinct("matches", matches)
    return matches


@dataclasses.dataclass(frozen=True)
class VisionTraining:
    """Gives the network that has learned a task, from the store if it is there.

    Attributes:
      renders: the images of each combination of features, in an uncorrelated split.
      items: the training and the validation images of a correlated split, if there are any.
      units: the size of each layer that is probed, in order.
    """

    dataset: Trifeature | Navon
    renders: int
    items: Sequence[int]
    architecture: Architecture
    recipe: Recipe
    units: Mapping[str, int]
    cache: Path
    attrs: Mapping[str, Any]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "VisionTraining":
        name = checks.choice("dataset", config.get("dataset", "trifeature"), DATASETS)
        drawing = dict(config[name])
        renders = checks.integer(f"{name}.renders", drawing.pop("renders"), maximum=10_000)
        items = [
            checks.integer(f"{name}.{key}", drawing.pop(key), _KEPT**3, 10**7)  # Every class.
            for key in ("correlated_items", "correlated_val_items")
            if key in drawing
        ]
        dataset = DATASETS[name](**drawing, seed=config["seed"])

        kind = config["architecture"]
        own = config[architectures.group(kind)]
        own = {**own, **own.get(name, {})}
        tuned = (kind, name) == ("alexnet", "trifeature")
        own = _PAPERS_RECIPE | own | dict(config["alexnet_on_trifeature"] if tuned else {})
        given = {key: own[key] if x is None else x for key, x in config["training"].items()}
        given = {key: own[key] for key in _PAPERS_RECIPE} | given
        recipe = Recipe(**given, seed=config["seed"]).checked()
        classes = len(dataset.features["shape"]) - HELD_OUT
        built = architectures.build(kind, own, classes, dataset.size)

        usual = () if architectures.is_own(kind) else own.get("layers")
        listed = config.get("decoder", {}).get("layers") or usual or built.usual
        chosen = [checks.choice("layer", layer, built.units) for layer in listed]
        units = {layer: size for layer, size in built.units.items() if layer in chosen}
        attrs = {
            "dataset": name,
            "architecture": kind,
            "image_size": dataset.size,
            "classes": classes,
            "parameters": built.parameters,
            "epochs": recipe.epochs,
            "learning_rate": recipe.learning_rate,
            "headline_layer": built.headline if built.headline in units else next(iter(units)),
        }
        cache = cache_folder.chosen(config.get("cache_dir"))
        return cls(dataset, renders, items, built, recipe, units, cache, attrs)

    def split(self, task: Condition) -> Split:
        # Independent features in a set of the usual size are the uncorrelated split, whose
        # models the other experiments have trained.
        usual = task.match == INDEPENDENT and _KEPT**3 * self.renders in self.items[:1]
        if task.correlate is None or usual:
            return self.dataset.split(task.target, task.split, renders=self.renders)
        assert isinstance(self.dataset, Trifeature)
        pair = task.target, task.correlate
        train, val = (
            self.dataset.correlated_split(task.target, pair, task.match, task.split, items=count)
            for count in self.items
        )
        return train._replace(val=val.val)

    def _recipe(self, task: Condition) -> Recipe:
        return self.recipe._replace(seed=self.recipe.seed + task.run)

    def network(self, task: Condition) -> tuple[Network | None, Arrays]:
        """The network, or None if it diverged in its first epoch, and its `HISTORY` by name.

        An untrained one has the weights from which training starts, and sees images in [0, 1].
        """
        model, recipe = self.architecture.model, self._recipe(task)
        if task.target == UNTRAINED:
            shape = 1, self.dataset.size, self.dataset.size, 3
            network = Network(model, initial_variables(model, recipe.seed, shape, recipe.init_gain))
            return network, dict.fromkeys(HISTORY, np.full(recipe.epochs, np.nan))
        train, val = ((images, images.labels[task.target]) for images in self.split(task)[:2])
        trained = train_classifier(model, train, val, **recipe._asdict(), cache_dir=self.cache)
        history = {name: trained.history[name].values for name in HISTORY}
        return trained.network if trained.epoch else None, history

    def stored_path(self, task: Condition) -> Path:
        """Where the trained model is, or will be."""
        train, val, _ = self.split(task)
        sets = {"train": train, "val": val}
        _, codes = checks.coded({key: (x.labels[task.target], len(x)) for key, x in sets.items()})
        labelled = zip(sets.values(), codes, strict=True)
        model, recipe = self.architecture.model, self._recipe(task).settings
        return store.find(self.cache, model, recipe, *labelled).path("model")

    @property
    def digest(self) -> str:
        """Of the user's own font and model, if there are any."""
        own_font = isinstance(self.dataset, Navon) and self.dataset.font
        own_model = architectures.is_own(self.attrs["architecture"])
        font = getattr(self.dataset, "font_digest", "") if own_font else ""
        if not own_model:
            return font
        model, side = self.architecture.model, self.dataset.size
        traced = descriptions.computation(model, (side, side, 3))  # It sees into imported code.
        return f"{font}{source_keys.model_digest(model)}<{traced}>"

    def training_bytes(self) -> float:
        """The most of the host's memory that training one model needs."""
        train, val, _ = self.split(Condition("shape", 0))
        images, batch = max(len(train) + len(val), sum(self.items)), self.recipe.batch_size
        working = 4 * self.architecture.working_floats * batch * engine.on_cpu()
        pixels = 3 * self.dataset.size**2 * (images + 22 * batch)
        return pixels + working + 6 * self.architecture.weight_bytes + 3e8
