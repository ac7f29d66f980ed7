"""The vision experiments' networks: from a config to their training, and what that costs."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import xarray as xr
from ml_collections import ConfigDict

import featjax
from featjax import InputError, Job, Workload, analysis, require
from featjax.datasets import Images
from featjax.models import AlexNet, ResNet50
from featjax.studies.common import Chunk, on_cpu
from featjax.studies.common.families import (
    BACKPROP,
    check_families,
    choose_families,
    tabulating_unsettled,
)
from featjax.studies.common.vision_data import UNTRAINED, Condition, VisionData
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
PRETRAINED = "pretrained"
HISTORY = ("train_loss", "train_accuracy", "val_accuracy")
UNSETTLED = "unsettled"
_TUNED = ("weight_decay", "batch_size", "init_gain", "cooldown")
_TRIFEATURE_CLASSES = 7
_SAMPLE_PIXELS = 2**21
Labelled = tuple[Images, np.ndarray]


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


@dataclasses.dataclass(frozen=True)
class VisionTraining:
    """Gives the network that has learned a task, from the store if it is there.

    Attributes:
      with_classes: builds the model for a number of classes.
      units: the size of each layer that is probed, in order.
      snapshots: the epochs that are kept besides the best.
      code_digest: of the user's model and rule, or of the pretrained weights.
      start: the network to fine-tune, if there is one.
    """

    data: VisionData
    with_classes: Callable[[int], Architecture]
    recipe: Recipe
    units: Mapping[str, int]
    snapshots: tuple[int, ...]
    cache: Path
    attrs: Mapping[str, Any]
    code_digest: str
    start: Network | None = None

    @classmethod
    def of(cls, config: ConfigDict, data: VisionData | None = None) -> "VisionTraining":
        data = data or VisionData.of(config)
        size = data.dataset.size
        kind = config["architecture"]
        settings = _settings(config, data)
        start = pretrained(kind) if config_group(kind) == PRETRAINED else None
        if start and not isinstance(start.model, ResNet50):
            raise InputError(f"{kind} is no ResNet, and the experiments fine-tune only those.")
        if start and require.integer("pretrained.renders", settings["renders"], 0, 10_000):
            data = data.as_small_as_trifeature(settings["renders"])

        @functools.cache
        def with_classes(classes: int) -> Architecture:
            if start and isinstance(start.model, ResNet50):
                return _sized(start.model.clone(num_classes=classes), size)
            return build(kind, settings, classes, size)

        classes = max(data.classes.values())
        built = with_classes(classes)
        families = choose_families("rule", [config["rule"]], config["rules"])
        ((rule, family),) = families.items()
        given = {key: settings[key] for key in _TUNED}
        given |= {key: settings[key] if x is None else x for key, x in config["training"].items()}
        optimizer = family.optimizer(optax.adam) if family.frozen else None
        recipe = Recipe(
            **given, seed=config["seed"], rule=family.rule, optimizer=optimizer
        ).checked()
        digest = start.digest if start else built.digest() if is_users(kind) else ""
        if recipe.rule:
            batch = np.zeros((2, size, size, 3), np.uint8), np.zeros(2, int)
            digest += check_families(
                families, kind, built.model, batch, optax.softmax_cross_entropy
            )

        usual = () if is_users(kind) else settings.get("layers")
        listed = config.get("decoder", {}).get("layers") or usual or built.usual
        chosen = [require.choice("layer", layer, built.units) for layer in listed]
        units = {layer: size for layer, size in built.units.items() if layer in chosen}
        headline = _HEADLINES.get(kind, built.usual[-1])
        attrs = {
            "dataset": data.name,
            "architecture": kind,
            "rule": rule,
            "papers_task": int(data.is_papers and rule == BACKPROP),
            "image_size": size,
            "training_images": len(data.largest_split.train),
            **({"classes": classes} if len(set(data.classes.values())) == 1 else {}),
            "parameters": built.parameters,
            "epochs": recipe.epochs,
            "learning_rate": recipe.learning_rate,
            "headline_layer": headline if headline in units else next(iter(units)),
        }
        if not data.is_papers and kind in _BUILT_IN:
            attrs["stride"] = settings["stem"][1]
        if start:
            attrs |= {"start": PRETRAINED, **start.source}
        named = require.integers("snapshots", config.get("snapshots", ()), 0, recipe.epochs)
        snapshots = tuple(sorted({0, *named})) if named else ()
        cache = featjax.cache_folder(config.get("cache_dir"))
        return cls(data, with_classes, recipe, units, snapshots, cache, attrs, digest, start)

    @property
    def architecture(self) -> Architecture:
        """That of the task with the most classes."""
        return self.with_classes(max(self.data.classes.values()))

    @property
    def scores(self) -> tuple[str, ...]:
        """What is kept of each epoch. `UNSETTLED` is NaN for a rule that does not settle."""
        return (*HISTORY, UNSETTLED) if self.recipe.rule else HISTORY

    def _recipe(self, task: Condition) -> Recipe:
        # Features with few values have few different splits, and a repeated network would pass for
        # an independent one.
        run = task.run if self.data.is_papers else task.split
        return self.recipe._replace(seed=self.recipe.seed + run)

    def _arguments(self, task: Condition) -> tuple[Any, Labelled, Labelled]:
        """The model, and its training and validation sets."""
        train, val, _ = self.data.split(task)
        labels = train.labels[task.target]
        model = self.start or self.with_classes(len(np.unique(labels))).model
        return model, (train, labels), (val, val.labels[task.target])

    def network(self, task: Condition) -> tuple[Network | None, Chunk]:
        """The network, or None if it had diverged, and its `scores` by name.

        An untrained one has the weights from which training starts. Unless those are pretrained, it
        sees images in [0, 1].
        """
        recipe = self._recipe(task)
        missing = np.full(recipe.epochs, np.nan)
        if task.target == UNTRAINED:
            network = self.start or self.architecture.untrained(recipe.seed, recipe.init_gain)
            history = dict.fromkeys(self.scores, missing)
            if recipe.rule:
                return self._if_finite(dataclasses.replace(network, rule=recipe.rule)), history
            return network, history
        trained = train_classifier(
            *self._arguments(task),
            **recipe._asdict(),
            cache_dir=self.cache,
            keep=task.keep,
            snapshots=self.snapshots,
        )
        history = {name: np.asarray(trained.history.get(name, missing)) for name in self.scores}
        if task.snapshot is not None:
            return self._if_finite(trained.snapshots[task.snapshot]), history
        return trained.network if trained.epoch else None, history

    def _if_finite(self, network: Network) -> Network | None:
        """Even an untrained network may diverge as it settles."""
        return (
            network
            if np.isfinite(network.logits(self.data.largest_split.train[:64])).all()
            else None
        )

    def stored_path(self, task: Condition) -> Path:
        """Where the trained model is, or will be."""
        return stored_path(*self._arguments(task), self._recipe(task), self.cache, self.snapshots)

    def reliance(self, network: Network, task: Condition) -> xr.Dataset:
        """Which feature the network's own answers follow, on new images in which its target and
        correlate disagree.

        A correlate calls for the class that it matches in training.
        """
        images, cues = self.data.conflicts(task)
        classes = np.unique(self.data.split(task).train.labels[task.target])
        return analysis.reliance(classes[network.logits(images).argmax(axis=1)], cues)

    def training_bytes(self) -> float:
        """The most of the host's memory that training one model needs."""
        train, val, _ = self.data.largest_split
        images = max(len(train) + len(val), sum(self.data.items))
        batch = self.recipe.batch_size
        working = 4 * self.architecture.working_floats * batch * on_cpu()
        pixels = 3 * self.data.dataset.size**2 * (images + 22 * batch)
        return pixels + working + (6 + len(self.snapshots)) * self.architecture.weight_bytes + 3e8


def _settings(config: ConfigDict, data: VisionData) -> dict[str, Any]:
    """The architecture's options and its recipe. A user's dataset takes Trifeature's."""
    kind = config["architecture"]
    like = data.name if data.is_papers else "trifeature"
    group = config[config_group(kind)]
    settings = {**{key: getattr(Recipe(), key) for key in _TUNED}, **group, **group.get(like, {})}
    if (kind, like) == ("alexnet", "trifeature"):
        settings |= config["alexnet_on_trifeature"]
    if data.is_papers or kind not in _BUILT_IN:
        return settings
    side, stride, padding = require.integers("stem", settings["stem"], 0)
    if (given := config["own_dataset"]["stride"]) is None:
        given = min(
            max(round(stride * data.dataset.size / config["trifeature"]["size"]), 1), stride
        )
    # One width for every task, so that all start from the same weights.
    width = math.ceil(4096 * max(*data.classes.values(), _TRIFEATURE_CLASSES) / 1000)
    return settings | {
        "stem": (side, given, padding),
        "head_width": settings.get("head_width") or width,
    }


def matches_from(
    config: ConfigDict, training: VisionTraining, pairs: Sequence[tuple[str, str]]
) -> list[float]:
    """The config's match probabilities, or else the architecture's."""
    usual = config[config_group(training.attrs["architecture"])]["matches"]
    return training.data.matches(config["matches"], usual, pairs)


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
    return (
        training.architecture.weight_bytes
        * (1 + len(training.snapshots))
        * (models + 8 * bool(models))
    )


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
        pool = training.data.largest_split.train
        classes = built.classes
        # Deep networks take far longer for each pixel.
        pixels = max(training.data.dataset.size**2, built.working_floats / 32)
        count = int(np.clip(_SAMPLE_PIXELS // pixels, classes, len(pool)))
        count = max(count - count % min(count, training.recipe.batch_size), classes)
        rows = np.linspace(0, len(pool) - 1, count).astype(int)
        sample = pool[rows], np.arange(count) % classes
        network = dataclasses.replace(built.untrained(), rule=training.recipe.rule)

        def train(epochs: int) -> None:
            recipe = training.recipe._replace(epochs=epochs)._asdict()
            train_classifier(built.model, sample, sample, **recipe, progress=False)

        steps = (
            lambda: pool[rows],
            lambda: network.logits(sample[0]),
            lambda: train(1),
            lambda: train(3),
        )
        with tabulating_unsettled():
            render, forward, one, three = (seconds_of(step, self.workers) / count for step in steps)
        return render, forward, max((three - one) / 2 - forward, forward)

    def to_extract(self, images: int) -> float:
        render, forward, _ = self._per_image
        return images * (render + forward)

    def of_model(self, task: Condition, is_due: bool) -> Workload:
        """One model's part of a workload."""
        if not is_due:
            return Workload({"models": (1, 1)}, 0)
        size = self.training.architecture.weight_bytes * (1 + len(self.training.snapshots))
        return Workload({"models": (1, 0)}, self.to_train(task), size)

    def to_train(self, task: Condition) -> float:
        render, forward, step = self._per_image
        train, val = map(len, self.training.data.split(task)[:2])
        return (train + val) * render + self.training.recipe.epochs * (train * step + val * forward)
