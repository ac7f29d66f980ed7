"""The vision experiments' networks: from a config to their training, and what that costs."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from ml_collections import ConfigDict

import featjax
from featjax import InputError, Job, analysis, require
from featjax.datasets import Images, Navon, Split, Trifeature
from featjax.models import AlexNet, ResNet50
from featjax.studies.common import Chunk, on_cpu
from featjax.training import (
    Architecture,
    Network,
    Recipe,
    pretrained,
    stored_path,
    train_classifier,
)

_BUILT_IN: dict[str, Any] = {"alexnet": AlexNet, "resnet50": ResNet50}
# The layers at which the paper states its claims. A user's model is judged at its last.
_HEADLINES = {"alexnet": "pool3", "resnet50": "post_pool"}
UNTRAINED = "untrained"
PRETRAINED = "pretrained"
INDEPENDENT = 0.1
HISTORY = ("train_loss", "train_accuracy", "val_accuracy")
_TUNED = ("weight_decay", "batch_size", "init_gain", "cooldown")
# Of each feature's values, a split holds this many out.
_HELD_OUT = 3
_KEPT = len(Trifeature.features["shape"]) - _HELD_OUT
_SAMPLE_PIXELS = 2**21
# No set that trains or validates reaches this exemplar.
_UNSEEN = 10**7


def is_users(name: str) -> bool:
    """Whether this names the user's model."""
    return ":" in str(name)


def config_group(name: str) -> str:
    """The config group that holds this architecture's settings. A user's model has AlexNet's."""
    if is_users(name):
        return "alexnet"
    try:
        return PRETRAINED if "/" in str(name) else require.choice("architecture", name, _BUILT_IN)
    except InputError as error:
        raise InputError(
            f"{error} Name a hub ResNet as owner/name, and your own model as file.py:Class."
        ) from None


def build(name: str, settings: Mapping[str, object], classes: int, size: int) -> Architecture:
    """Builds a model. `settings` may hold more than its options, and `size` is the images' side."""
    if is_users(name):
        try:
            built = Architecture(featjax.imported(name, "model")(num_classes=classes), size)
            if built.classes != classes:
                raise InputError(f"It must give num_classes logits, not {built.classes}.")
        except (Exception, SystemExit) as error:
            reason = str(error).partition("\n")[0]
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            raise InputError(f"The model {name} cannot be used. {kind}{reason}") from error
        return built
    fields = {field.name for field in dataclasses.fields(_BUILT_IN[name])}
    options = {key: value for key, value in settings.items() if key in fields}
    if "pooled" in options:
        options["pooled"] = options["pooled"] or None
    return _sized(_BUILT_IN[name](classes, **options), size)


def _sized(model: AlexNet | ResNet50, size: int) -> Architecture:
    built = Architecture(model, size)
    # XLA plans far less for a training step of these two than they compute.
    built.working_floats = size**2 * (
        11.2 * model.width if isinstance(model, ResNet50) else 0.45 * model.widths[0]
    )
    return built


DATASETS: dict[str, type[Trifeature | Navon]] = {"trifeature": Trifeature, "navon": Navon}


class Condition(NamedTuple):
    """What one network learns.

    Attributes:
      target: the feature that it classifies, or `UNTRAINED`.
      split: the split's number.
      correlate: a feature that matches the target with probability `match`.
      run: added to the seed of the initial weights, the batches and the dropout.
      keep: which epoch's network is wanted: "best" or "last".
    """

    target: str
    split: int
    correlate: str | None = None
    match: float = INDEPENDENT
    run: int = 0
    keep: str = "best"


def pair_from(name: str, text: str) -> tuple[str, str]:
    """Two Trifeature features, from "shape+color"."""
    words = [word.strip() for word in str(text).split("+")]
    if len(words) != 2 or words[0] == words[1]:
        raise InputError(f"{name} takes two features, as in shape+color, not {text!r}.")
    first, second = (require.choice("feature", word, Trifeature.features) for word in words)
    return first, second


def pairs_from(config: ConfigDict) -> list[tuple[str, str]]:
    pairs = [pair_from("pairs", text) for text in config["pairs"]]
    if not pairs:
        raise InputError("pairs is empty; give at least one, as in shape+color.")
    require.distinct("pairs", ["+".join(sorted(pair)) for pair in pairs])
    return pairs


def matches_from(config: ConfigDict, architecture: str) -> list[float]:
    """The config's match probabilities, or else this architecture's, in increasing order."""
    given = config["matches"]
    usual = config[config_group(architecture)]["matches"]
    matches = sorted(require.probability("matches", p) for p in (usual if given is None else given))
    require.distinct("matches", matches)
    return matches


@dataclasses.dataclass(frozen=True)
class VisionTraining:
    """Gives the network that has learned a task, from the store if it is there.

    Attributes:
      renders: the images of each combination of features, in an uncorrelated split.
      items: the training and the validation images of a correlated split, if there are any.
      units: the size of each layer that is probed, in order.
      start: the network to fine-tune, if there is one.
    """

    dataset: Trifeature | Navon
    renders: int
    items: Sequence[int]
    architecture: Architecture
    recipe: Recipe
    units: Mapping[str, int]
    cache: Path
    attrs: Mapping[str, Any]
    start: Network | None = None

    @classmethod
    def of(cls, config: ConfigDict) -> "VisionTraining":
        name = require.choice("dataset", config.get("dataset", "trifeature"), DATASETS)
        drawing = dict(config[name])
        renders = require.integer(f"{name}.renders", drawing.pop("renders"), maximum=10_000)
        items = [
            require.integer(f"{name}.{key}", drawing.pop(key), _KEPT**3, 10**7)  # Every class.
            for key in ("correlated_items", "correlated_val_items")
            if key in drawing
        ]
        dataset = DATASETS[name](**drawing, seed=config["seed"])

        kind = config["architecture"]
        group = config[config_group(kind)]
        settings = {
            **{key: getattr(Recipe(), key) for key in _TUNED},
            **group,
            **group.get(name, {}),
        }
        if (kind, name) == ("alexnet", "trifeature"):
            settings |= config["alexnet_on_trifeature"]
        given = {key: settings[key] for key in _TUNED}
        given |= {key: settings[key] if x is None else x for key, x in config["training"].items()}
        recipe = Recipe(**given, seed=config["seed"]).checked()
        classes = len(dataset.features["shape"]) - _HELD_OUT
        start = pretrained(kind) if config_group(kind) == PRETRAINED else None
        if start is None:
            built = build(kind, settings, classes, dataset.size)
        elif isinstance(start.model, ResNet50):
            built = _sized(start.model.clone(num_classes=classes), dataset.size)
        else:
            raise InputError(f"{kind} is no ResNet, and the experiments fine-tune only those.")
        if start and require.integer("pretrained.renders", settings["renders"], 0, 10_000):
            renders = settings["renders"]
            items = [min(count, _KEPT**3 * renders) for count in items]

        usual = () if is_users(kind) else settings.get("layers")
        listed = config.get("decoder", {}).get("layers") or usual or built.usual
        chosen = [require.choice("layer", layer, built.units) for layer in listed]
        units = {layer: size for layer, size in built.units.items() if layer in chosen}
        headline = _HEADLINES.get(kind, built.usual[-1])
        attrs = {
            "dataset": name,
            "architecture": kind,
            "image_size": dataset.size,
            "classes": classes,
            "parameters": built.parameters,
            "epochs": recipe.epochs,
            "learning_rate": recipe.learning_rate,
            "headline_layer": headline if headline in units else next(iter(units)),
        }
        if start:
            attrs |= {"start": PRETRAINED, **start.source}
        cache = featjax.cache_folder(config.get("cache_dir"))
        return cls(dataset, renders, items, built, recipe, units, cache, attrs, start)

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

    def network(self, task: Condition) -> tuple[Network | None, Chunk]:
        """The network, or None if it diverged in its first epoch, and its `HISTORY` by name.

        An untrained one has the weights from which training starts. Unless those are pretrained, it
        sees images in [0, 1].
        """
        model = self.start or self.architecture.model
        recipe = self._recipe(task)
        if task.target == UNTRAINED:
            network = self.start or self.architecture.untrained(recipe.seed, recipe.init_gain)
            return network, dict.fromkeys(HISTORY, np.full(recipe.epochs, np.nan))
        trained = train_classifier(
            model, *self._sets(task), **recipe._asdict(), cache_dir=self.cache, keep=task.keep
        )
        history = {name: trained.history[name].values for name in HISTORY}
        return trained.network if trained.epoch else None, history

    def _sets(self, task: Condition) -> tuple[tuple[Images, np.ndarray], tuple[Images, np.ndarray]]:
        train, val, _ = self.split(task)
        return (train, train.labels[task.target]), (val, val.labels[task.target])

    def stored_path(self, task: Condition) -> Path:
        """Where the trained model is, or will be."""
        model = self.start or self.architecture.model
        return stored_path(model, *self._sets(task), self._recipe(task), self.cache)

    def reliance(self, network: Network, task: Condition) -> xr.Dataset:
        """Which feature the network's own answers follow, on new images in which its target and
        correlate disagree.

        A correlate calls for the class that it matches in training.
        """
        items = self.dataset.split(task.target, task.split, renders=self.renders).train.items.copy()
        items[:, -1] += _UNSEEN
        features = list(self.dataset.features)
        names = self.dataset.features[task.target]
        cues = {
            name: np.take(names, items[:, features.index(name)])
            for name in (task.target, str(task.correlate))
        }
        chosen = network.logits(Images(self.dataset, items)).argmax(axis=1)
        return analysis.reliance(np.unique(cues[task.target])[chosen], cues)

    @property
    def digest(self) -> str:
        """A digest of the user's font and model, if there are any."""
        font = (
            self.dataset.font_digest
            if isinstance(self.dataset, Navon) and self.dataset.font
            else ""
        )
        if self.start:
            return font + self.start.digest
        return font + (self.architecture.digest() if is_users(self.attrs["architecture"]) else "")

    def training_bytes(self) -> float:
        """The most of the host's memory that training one model needs."""
        train, val, _ = self.split(Condition("shape", 0))
        images = max(len(train) + len(val), sum(self.items))
        batch = self.recipe.batch_size
        working = 4 * self.architecture.working_floats * batch * on_cpu()
        pixels = 3 * self.dataset.size**2 * (images + 22 * batch)
        return pixels + working + 6 * self.architecture.weight_bytes + 3e8


def model_job(
    axes: Mapping[str, Sequence[Any]], work: Callable[[Chunk], Chunk], **options: Any
) -> Job:
    """A job with one network in each cell. An accelerator is given one at a time."""
    most = None if on_cpu() else jax.local_device_count()
    return Job(axes, work, most_workers=most, **options)


def seconds_of(work: Callable[[], object], workers: int) -> float:
    """The share of a run's time that `work` takes once compiled, on this many threads at once."""
    work()
    began = time.perf_counter()
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(lambda _: work(), range(workers)))
    return (time.perf_counter() - began) / workers


def distinct_models(training: VisionTraining, tasks: Iterable[Condition]) -> dict[Path, Condition]:
    """The tasks that need training, by their model's place in the store. Two may share a model."""
    return {training.stored_path(task): task for task in tasks if task.target != UNTRAINED}


def store_bytes(training: VisionTraining, models: int) -> float:
    """The disk for this many more models, and for the checkpoints of those in training."""
    return training.architecture.weight_bytes * (models + 8 * bool(models))


@dataclass(frozen=True)
class Rates:
    """Times of one training's steps. Nothing is measured until one is asked for."""

    training: VisionTraining
    workers: int

    @functools.cached_property
    def _per_image(self) -> Sequence[float]:
        """Seconds to render, to run forwards, and to train on."""
        training = self.training
        built = self.training.architecture
        pool = training.split(Condition("shape", 0)).train
        classes = built.classes
        # Deep networks take far longer for each pixel.
        pixels = max(training.dataset.size**2, built.working_floats / 32)
        count = int(np.clip(_SAMPLE_PIXELS // pixels, classes, len(pool)))
        count = max(count - count % min(count, training.recipe.batch_size), classes)
        rows = np.linspace(0, len(pool) - 1, count).astype(int)
        sample = pool[rows], np.arange(count) % classes
        network = built.untrained()

        def train(epochs: int) -> None:
            recipe = training.recipe._replace(epochs=epochs)._asdict()
            train_classifier(built.model, sample, sample, **recipe, progress=False)

        steps = (
            lambda: pool[rows],
            lambda: network.logits(sample[0]),
            lambda: train(1),
            lambda: train(3),
        )
        render, forward, one, three = (seconds_of(step, self.workers) / count for step in steps)
        return render, forward, max((three - one) / 2 - forward, forward)

    def to_extract(self, images: int) -> float:
        render, forward, _ = self._per_image
        return images * (render + forward)

    def to_train(self, task: Condition) -> float:
        render, forward, step = self._per_image
        train, val = map(len, self.training.split(task)[:2])
        return (train + val) * render + self.training.recipe.epochs * (train * step + val * forward)
