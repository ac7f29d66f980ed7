"""`train_classifier`: trains an image classifier by any rule, and keeps the wanted epochs."""

import contextlib
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import PyTree
from tqdm import tqdm

from featjax.base import checks, devices, machine
from featjax.base.shapes import Json, Labels, Pixels
from featjax.families import numbers
from featjax.families.interface import Rule
from featjax.families.settling import SETTLED
from featjax.files import cache
from featjax.migrations import digest
from featjax.models import AlexNet, ResNet50, bridge
from featjax.sweeps import worker
from featjax.training import optimizers, store, tracing
from featjax.training.core import State
from featjax.training.epochs import (
    UNSETTLED,
    ImageSet,
    Program,
    copied,
    initial_state,
    output_and_variables,
    program_of,
    run_epoch,
    with_variables,
)
from featjax.training.network import Network, checked_images, initial_variables, pretrained
from featjax.training.recipe import Recipe
from featjax.training.trainer import size_of

# Training waits while a checkpoint's four copies of the weights are written. That may take this
# share of its time.
_CHECKPOINT_SHARE = 0.05
Model = bridge.Model | Network | str | os.PathLike[str]
Callback = Callable[[int, dict[str, float], Network | None], object]


def channel_statistics(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exact mean and SD of each channel, in [0, 1], from its histogram."""
    counts = np.zeros((images.shape[-1], 256))
    for start in range(0, len(images), 64):
        for histogram, values in zip(
            counts, np.moveaxis(images[start : start + 64], -1, 0), strict=True
        ):
            histogram += np.bincount(values.ravel(), minlength=256)
    levels = np.arange(256) / 255
    shares = counts / counts.sum(axis=1, keepdims=True)
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    return mean.astype(np.float32), np.where(std > 0, std, 1).astype(np.float32)


@dataclass(frozen=True)
class Classifier:
    """A trained classifier. It unpacks as its first four attributes.

    Attributes:
      network: as it was after `epoch`.
      classes: the label that each logit stands for.
      epoch: the one that was kept, from 1; 0 if the network had diverged.
      history: `train_loss`, `train_accuracy` (both with dropout) and `val_accuracy` by epoch. A
        rule that settles adds `unsettled`, the share of its first speed that it had left.
      snapshots: the network after each epoch that was named.
    """

    network: Network
    classes: np.ndarray
    epoch: int
    history: xr.Dataset
    snapshots: Mapping[int, Network] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.network, self.classes, self.epoch, self.history))


class _Training(NamedTuple):
    """A checked call.

    Attributes:
      start: the network to fine-tune, if there is one.
      variables: the shapes of the model's.
      snapshots: the epochs to keep besides.
    """

    model: nn.Module
    start: Network | None
    variables: PyTree
    program: Program
    recipe: Recipe
    classes: np.ndarray
    train: ImageSet
    val: ImageSet
    snapshots: tuple[int, ...]

    def entry(self, folder: Path, claim: bool = False) -> store.Entry:
        settings = self.recipe.settings
        if self.start:
            settings["start"] = self.start.digest
        if rule := self.recipe.rule:
            settings["rule"] = tracing.plain(rule) | tracing.plain(numbers.numbers_of(rule))
        if self.program.digest:
            settings["step"] = self.program.digest
        return store.find(folder, self.model, settings, self.train, self.val, claim=claim)

    def file(self, kind: str) -> str:
        """The name of a file in the store. Snapshots are kept beside the history of their own run,
        since another machine's would differ."""
        tag = digest(repr(self.snapshots).encode())[:8]
        return f"{kind}_{tag}" if self.snapshots else kind

    def blank(self) -> Json:
        """What is kept of a model, with shapes in place of its weights."""
        return {
            "best": self.variables,
            "best_epoch": np.array(0),
            "statistics": np.empty((2, self.train.images.shape[-1])),
            "history": np.full((self.recipe.epochs, len(self.program.scores)), np.nan),
            "snapshots": dict.fromkeys(self.snapshots, self.variables),
        }

    def network(self, variables: PyTree, kept: Json) -> Network:
        mean, std = kept["statistics"]
        return Network(self.model, variables, mean, std, rule=self.recipe.rule)

    def scores(self, kept: Json, epoch: int) -> dict[str, float]:
        return dict(zip(self.program.scores, kept["history"][epoch - 1].tolist(), strict=True))


def train_classifier(
    model: Model,
    train: tuple[Pixels, Labels],
    val: tuple[Pixels, Labels],
    *,
    epochs: int = 90,
    learning_rate: float = 3e-4,
    weight_decay: float = 1e-4,
    batch_size: int = 64,
    seed: int = 0,
    cache_dir: str | os.PathLike[str] | None = None,
    precision: str = "float32",
    init_gain: float = 1.0,
    cooldown: float = 0.0,
    keep: str = "best",
    progress: bool | None = None,
    rule: Rule | None = None,
    optimizer: optimizers.Given | None = None,
    snapshots: Sequence[int] = (),
    callback: Callback | None = None,
) -> Classifier:
    """Trains on the cross-entropy; by default with backprop and Adam, as Hermann & Lampinen (2020).

    Images are normalised by the training set's mean and SD in each channel. A pretrained model
    keeps its own mean and SD, and sees the images at their own size.

    Args:
      model: a Flax module with a logit for each class: linen's; NNX's, which starts from its own
        weights; or a function from `nnx.Rngs` to NNX's. Or a ResNet or AlexNet to fine-tune, with
        a new head: a name for `pretrained`, or a `Network`.
      train, val: `(images, labels)`. Images are uint8 and NHWC, or `datasets.Images`.
      epochs, learning_rate, weight_decay, batch_size: the paper's by default.
      seed: draws the batches, the dropout, and the weights, as `model.init(jax.random.key(seed))`.
      cache_dir: where to keep checkpoints between epochs, and then the model. The same call
        resumes, or returns the stored model. None stores nothing.
      precision: of the products in training. On a GPU, "tensorfloat32" and "bfloat16" both mean
        TF32, which an A100 has and a T4 lacks. On a TPU they are three passes in bfloat16, and one.
        Arrays stay in float32, and activations are always read in it.
      init_gain: multiplies the initial kernels. √6 turns PyTorch's default into He's.
      cooldown: the share of the epochs, at the end, over which the rate falls towards 0.
      keep: "best" for the first epoch with the highest validation accuracy, or "last". Training
        for the last stores the best too.
      progress: whether to show each epoch's accuracy; by default, unless a sweep shows its own.
      rule: such as `rules.random_feedback()`. An AlexNet or a stack takes any.
      optimizer: a function from the rate to one of Optax's, such as `optax.sgd`; or an optimiser
        with its own rate. Whichever it is, `weight_decay` times the weights joins its gradient.
      snapshots: further epochs whose networks are kept. Epoch 0 is before training.
      callback: `callback(epoch, scores, network)` is called once for each epoch, in order, with
        that epoch's history as a dict. `network` is None for an epoch that comes from the store.
    """
    progress = not worker.device() if progress is None else checks.flag("progress", progress)
    checks.instance("callback", callback, Callable | None, "a function of (epoch, scores, network)")
    recipe = Recipe(
        epochs=epochs,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        batch_size=batch_size,
        seed=seed,
        precision=precision,
        init_gain=init_gain,
        cooldown=cooldown,
        rule=rule,
        optimizer=optimizer,
    )
    training = _checked(model, train, val, recipe, snapshots)
    kind = _kind(keep)
    entry = None
    if cache_dir is not None:
        folder = checks.path("cache_dir", cache_dir)
        entry = training.entry(folder, claim=True)
        if not entry.path(training.file(kind)).exists():
            copies = 8 + 3 * len(training.snapshots)
            cache.require_room(folder, 4 * copies * size_of(training.variables))
    kept = _stored(training, entry, kind, callback)
    if not kept:
        with entry.locked() if entry else contextlib.nullcontext():
            # Another run may have just finished it.
            kept = _stored(training, entry, kind, callback)
            kept = kept or _train(training, entry, kind, progress, callback)
    columns = zip(training.program.scores, kept["history"].T, strict=True)
    history = xr.Dataset(
        {name: ("epoch", values) for name, values in columns},
        {"epoch": np.arange(1, training.recipe.epochs + 1)},
    )
    _warn_if_unsettled(history)
    return Classifier(
        training.network(kept["best"], kept),
        training.classes,
        int(kept["best_epoch"]),
        history,
        {epoch: training.network(x, kept) for epoch, x in kept["snapshots"].items()},
    )


def stored_path(
    model: Model,
    train: tuple[Pixels, Labels],
    val: tuple[Pixels, Labels],
    recipe: Recipe,
    cache_dir: str | os.PathLike[str],
    snapshots: Sequence[int] = (),
) -> Path:
    """The file in which `train_classifier` keeps, or would keep, this model. It writes nothing,
    and refuses what that function would."""
    checks.instance("recipe", recipe, Recipe, "a Recipe")
    folder = checks.path("cache_dir", cache_dir)
    training = _checked(model, train, val, recipe, snapshots)
    return training.entry(folder).path(training.file("model"))


def _kind(keep: str) -> str:
    return "last" if checks.choice("keep", keep, ("best", "last")) == "last" else "model"


def _checked(
    model: Model,
    train: tuple[Pixels, Labels],
    val: tuple[Pixels, Labels],
    recipe: Recipe,
    snapshots: Sequence[int],
) -> _Training:
    recipe = recipe.checked()
    epochs = tuple(sorted(set(checks.integers("snapshots", snapshots, 0, recipe.epochs))))
    classes, (train_set, val_set) = _image_sets(train, val)
    module, start = _origin(model, len(classes), recipe)
    shape = train_set.images.shape[1:]
    logits, variables = output_and_variables(module, shape)
    if logits.shape != (1, len(classes)):
        raise checks.InputError(
            f"The labels have {len(classes)} classes, but the model gives {logits.shape[-1]} "
            f"logits. Build it with num_classes={len(classes)}."
        )
    program = program_of(module, recipe, shape)
    return _Training(module, start, variables, program, recipe, classes, train_set, val_set, epochs)


def _origin(model: Model, classes: int, recipe: Recipe) -> tuple[nn.Module, Network | None]:
    """The module to train, and any network that it starts from."""
    if not isinstance(model, Network | str | os.PathLike):
        checks.instance("model", model, Callable, "a Flax module, a Network or a hub name")
        return bridge.as_linen(model), None
    start = model if isinstance(model, Network) else pretrained(model)
    if not isinstance(start.model, AlexNet | ResNet50):
        raise checks.InputError("Only a ResNet or an AlexNet can be given a new head.")
    if recipe.init_gain != 1:
        raise checks.InputError("init_gain is for fresh weights, not for a pretrained model.")
    changes: Json = {"num_classes": classes}
    if isinstance(start.model, AlexNet):  # Its width would otherwise follow the classes.
        changes["head_width"] = len(start.variables["params"]["fc8"]["kernel"])
    return start.model.clone(**changes), start


def _image_sets(
    train: tuple[Pixels, Labels], val: tuple[Pixels, Labels]
) -> tuple[np.ndarray, list[ImageSet]]:
    if not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in (train, val)):
        raise checks.InputError("train and val must each be a pair, (images, labels).")
    images = checked_images("The images of train", train[0])
    val_images = checked_images("The images of val", val[0])
    if images.shape[1:] != val_images.shape[1:]:
        raise checks.InputError(
            f"Training images are {images.shape[1:]}, but validation images {val_images.shape[1:]}."
        )
    classes, codes = checks.class_numbers(
        {"train": (train[1], len(images)), "val": (val[1], len(val_images))}
    )
    return classes, list(map(ImageSet, (images, val_images), codes))


def _stored(
    training: _Training, entry: store.Entry | None, kind: str, callback: Callback | None
) -> Json | None:
    kept = entry.read(training.file(kind), training.blank()) if entry else None
    if kept:
        _replay(training, kept, training.recipe.epochs, callback)
    return kept


def _replay(training: _Training, kept: Json, epochs: int, callback: Callback | None) -> None:
    for epoch in range(1, epochs + 1):
        if callback:
            callback(epoch, training.scores(kept, epoch), None)


def _beginning(training: _Training, images: np.ndarray) -> tuple[State, Json]:
    """The first state, and what is kept before any training."""
    model = training.model
    start = training.start
    recipe = training.recipe
    variables = initial_variables(model, recipe.seed, images.shape, recipe.init_gain)
    if start:
        head = "fc8" if isinstance(model, AlexNet) else "fc"
        fresh_head = variables["params"][head]
        variables = copied(start.variables)
        variables["params"][head] = fresh_head
    by_channel = (start.mean, start.std) if start else channel_statistics(images)
    mean, std = statistics = np.array([np.resize(x, images.shape[-1]) for x in by_channel], "f4")
    x = (images[: recipe.batch_size] / 255 - mean) / std
    state = initial_state(model, variables, recipe, x)
    first = copied(state.variables)
    snapshots = dict.fromkeys(training.snapshots, first)
    return state, training.blank() | {
        "best": first,
        "statistics": statistics,
        "snapshots": snapshots,
    }


def _train(
    training: _Training,
    entry: store.Entry | None,
    kind: str,
    progress: bool,
    callback: Callback | None,
) -> Json:
    """What the store's file of this `kind` holds."""
    recipe = training.recipe
    sets = training.train, training.val
    size = sum(np.prod(image_set.images.shape, dtype=float) for image_set in sets)
    size += 4 * len(training.snapshots) * size_of(training.variables)
    machine.require_memory(
        size, "Holding the images", "Use fewer or smaller images, or fewer snapshots."
    )
    train, val = (ImageSet(np.asarray(images), labels) for images, labels in sets)
    state, kept = _beginning(training, train.images)
    done = 0
    checkpoint_file = training.file("checkpoint")
    if checkpoint := entry and entry.read(checkpoint_file, _checkpoint(kept, state, 0)):
        kept = checkpoint["kept"]
        done = int(checkpoint["done"])
        learned = checkpoint["state"]
        state = with_variables(state, learned["variables"])
        state = state.replace(optimizer_state=learned["moments"], rule_state=learned["rule"])
    _replay(training, kept, done, callback)
    train, val = (ImageSet(devices.resident(images), labels) for images, labels in (train, val))
    left = range(done + 1, recipe.epochs + 1)
    bar = tqdm(left, "training", recipe.epochs, initial=done, unit="epoch", disable=not progress)
    val_accuracy = kept["history"][:, training.program.scores.index("val_accuracy")]
    next_checkpoint = 0.0
    for epoch in bar:
        began = time.perf_counter()
        state, kept["history"][epoch - 1] = run_epoch(
            training.program, state, train, val, tuple(kept["statistics"]), recipe, epoch - 1
        )
        accuracy = val_accuracy[epoch - 1]
        if accuracy > np.nanmax(val_accuracy[: epoch - 1], initial=-1):
            kept |= {"best": _copy_on_device(state.variables), "best_epoch": np.array(epoch)}
        if epoch in training.snapshots:
            kept["snapshots"][epoch] = copied(state.variables)
        bar.set_postfix_str(f"validation {accuracy:.1%}", refresh=False)
        if entry and (now := time.perf_counter()) >= next_checkpoint:
            entry.write(checkpoint_file, _checkpoint(kept, state, epoch))
            next_checkpoint = now + (time.perf_counter() - now) / _CHECKPOINT_SHARE
        if callback:
            network = training.network(_copy_on_device(state.variables), kept)
            callback(epoch, training.scores(kept, epoch), network)
        if epoch > left.start:  # The first epoch includes compiling.
            worker.forecast(recipe.epochs * (time.perf_counter() - began))
    kept["best"] = copied(kept["best"])
    final = recipe.epochs * np.isfinite(val_accuracy[-1])
    last = kept | {"best": copied(state.variables), "best_epoch": np.array(final)}
    wanted = last if kind == "last" else kept
    if entry:
        entry.write(training.file(kind), wanted)
        if training.file(kind) != "model" and not entry.path("model").exists():
            entry.write("model", kept | {"snapshots": {}})
        entry.path(checkpoint_file).unlink(missing_ok=True)
    return wanted


def _checkpoint(kept: PyTree, state: State, done: int) -> PyTree:
    """A checkpoint as the store has it. The rest of a state follows from the recipe."""
    learned = {
        "variables": state.variables,
        "moments": state.optimizer_state,
        "rule": state.rule_state,
    }
    return {"kept": kept, "state": learned, "done": np.array(done)}


def _warn_if_unsettled(history: xr.Dataset) -> None:
    if UNSETTLED in history and (worst := history[UNSETTLED].fillna(0).max().item()) > SETTLED:
        warnings.warn(
            f"The network had not settled before an update: up to {worst:.2g} of the first speed "
            "was left. Give the rule more steps, or a smaller dt if its weights have grown.",
            stacklevel=3,
        )


@jax.jit
def _copy_on_device(variables: PyTree) -> PyTree:
    return jax.tree.map(jnp.copy, variables)
