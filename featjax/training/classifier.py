"""The vision paper's recipe: trains an image classifier, and keeps its best epoch.

It is the core's step, fed uint8 images an epoch at a time. An epoch depends on the last alone,
so that training can resume from a checkpoint.
"""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import xarray as xr
from jax import lax
from jaxtyping import PyTree
from tqdm import tqdm

from featjax.analysis import optim
from featjax.base import checks, devices, machine
from featjax.base.shapes import Json, Labels, Pixels
from featjax.families.backprop import backprop
from featjax.families.interface import SOFTMAX, Batch
from featjax.files import cache
from featjax.models import AlexNet, ResNet50, bridge, modes
from featjax.models.stack import is_stack
from featjax.sweeps import programs, worker
from featjax.training import core, losses, store, tracing
from featjax.training.core import State
from featjax.training.initial import key_words
from featjax.training.network import (
    Network,
    checked_images,
    initial_variables,
    normalise,
    pretrained,
)
from featjax.training.optimizers import Optimizer
from featjax.training.trainer import size_of

HISTORY = ("train_loss", "train_accuracy", "val_accuracy")
PRECISIONS = ("float32", "tensorfloat32", "bfloat16")
_MOST_STEPS = 11
# Training waits while a checkpoint's four copies of the weights are written. That may take this
# share of its time.
_CHECKPOINT_SHARE = 0.05
Model = bridge.Model | Network | str | os.PathLike[str]


class Recipe(NamedTuple):
    """The options of `train_classifier` that shape its model."""

    epochs: int = 90
    learning_rate: float = 3e-4
    weight_decay: float = 1e-4
    batch_size: int = 64
    seed: int = 0
    precision: str = "float32"
    init_gain: float = 1.0
    cooldown: float = 0.0

    @property
    def settings(self) -> Json:
        """What names a stored model. Unused departures from the paper are no part of it."""
        unused = [
            x for x in ("init_gain", "cooldown") if getattr(self, x) == self._field_defaults[x]
        ]
        return {name: value for name, value in self._asdict().items() if name not in unused}

    def rate(self, epoch: int) -> float:
        """An epoch's rate. Over the last `cooldown` of the epochs, it falls in a line towards 0."""
        left = (self.epochs - epoch) / self.epochs
        return self.learning_rate * (left / self.cooldown if left < self.cooldown else 1)

    def checked(self) -> "Recipe":
        if (decay := float(checks.array("weight_decay", self.weight_decay, ndim=0))) < 0:
            raise checks.InputError(f"weight_decay must be at least 0, not {decay:g}.")
        return Recipe(
            checks.integer("epochs", self.epochs),
            checks.positive("learning_rate", self.learning_rate),
            decay,
            checks.integer("batch_size", self.batch_size, minimum=2),
            checks.integer("seed", self.seed, minimum=0),
            checks.choice("precision", self.precision, PRECISIONS),
            checks.positive("init_gain", self.init_gain),
            checks.probability("cooldown", self.cooldown),
        )


class ImageSet(NamedTuple):
    """uint8 images, and their class numbers."""

    images: np.ndarray
    labels: np.ndarray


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


def _adam(rates: tuple[jax.Array, jax.Array]) -> optax.GradientTransformation:
    return optim.with_coupled_decay("adam", *rates)


def initial_state(model: nn.Module, variables: PyTree, recipe: Recipe, x: Any) -> State:
    """The state before the first step, in NumPy. `x` has the shape of a batch of images."""
    optimizer = Optimizer(
        _adam, (np.float32(recipe.learning_rate), np.float32(recipe.weight_decay))
    )
    key = key_words([recipe.seed])[0]
    batch = Batch(jax.ShapeDtypeStruct(x.shape, jnp.float32), None, SOFTMAX)  # type: ignore[arg-type]
    start = functools.partial(core.start, model, rule=backprop(), optimizer=optimizer, key=key)
    # Adam's moments start at zero. Making those on a device would compile once for each shape.
    shapes = jax.eval_shape(start, variables, batch=batch)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return _with_variables(state.replace(optimizer=optimizer, key=key), _copy(variables))


def _with_variables(state: State, variables: PyTree) -> State:
    return state.replace(params=variables["params"], collections=modes.collections_of(variables))


def train_step(
    state: State, batch: ImageSet, statistics: tuple[np.ndarray, ...]
) -> tuple[State, jax.Array]:
    """The next state; and the batch's loss and accuracy, in training mode."""
    x = normalise(jnp.asarray(batch.images), *statistics)
    labels = jnp.asarray(batch.labels)
    logits = jax.eval_shape(lambda: core.predict(state, x))
    items = core.at_step(state, Batch(x, losses.targets_like(logits, labels), state.loss))

    # Stored models and their checkpoints were trained with this stream of dropout.
    def dropout_key(layer: str) -> jax.Array:
        return jax.random.fold_in(core.typed_key(state.key), state.step)

    state, _, logits = core.learn(state, items, None if is_stack(state.model) else dropout_key)
    return state, jnp.stack([items.loss(logits), (logits.argmax(axis=1) == labels).mean()])


@programs.tuned_jit(static_argnums=0, donate_argnums=1)
def _scanned_steps(
    model: tracing.Static[nn.Module], state: State, stack: ImageSet, statistics: PyTree
) -> tuple[State, jax.Array]:
    one_step = functools.partial(train_step, statistics=statistics)
    state = state.replace(model=model.code)
    state, scores = lax.scan(one_step, state, stack, unroll=len(stack.labels) == 1)
    return state.replace(model=None), scores


def train_steps(
    model: tracing.Static[nn.Module], state: State, stack: ImageSet, statistics: PyTree
) -> tuple[State, jax.Array]:
    """Makes a `train_step` for each of a stack of batches. It updates the state's arrays in
    place."""
    # The program is known by what the model computes, and not by the model in the state.
    after, scores = _scanned_steps(model, state.replace(model=None), stack, statistics)
    return after.replace(model=state.model), scores


def _steps_at_once(model: nn.Module, count: int) -> int:
    """Several steps share one transfer, and one allocation of their working memory."""
    if devices.on_cpu() and not isinstance(model, AlexNet | ResNet50):
        return 1  # On a CPU, XLA's own convolution is ten times slower inside a loop.
    return max(n for n in range(1, _MOST_STEPS + 1) if count % n == 0)


def batch_rows(images: int, recipe: Recipe, epoch: int) -> np.ndarray:
    """An epoch's rows, as (step, row).

    The last batch is filled from the first, so that one program serves all.
    """
    order = np.random.default_rng([recipe.seed, epoch]).permutation(images)
    size = min(recipe.batch_size, images)
    return np.resize(order, (-(-images // size), size))


def run_epoch(
    model: nn.Module,
    state: State,
    train: ImageSet,
    val: ImageSet,
    statistics: tuple[np.ndarray, ...],
    recipe: Recipe,
    epoch: int,
) -> tuple[State, list[float]]:
    """The next state, and the values of `HISTORY`. `epoch` counts from 0."""
    order = batch_rows(len(train.labels), recipe, epoch)
    rates = np.float32(recipe.rate(epoch)), np.float32(recipe.weight_decay)
    state = state.replace(optimizer=Optimizer(_adam, rates), step=np.int32(epoch * len(order)))
    static = tracing.static(model, lambda: store.computation(model, train.images.shape[1:]))
    scores = []
    for part in np.arange(len(order)).reshape(-1, _steps_at_once(model, len(order))):
        stack = ImageSet(train.images[order[part]], train.labels[order[part]])
        with jax.default_matmul_precision(recipe.precision):
            state, score = train_steps(static, state, stack, statistics)
        scores.append(score)
        jax.block_until_ready(scores[-2:-1])  # The host stays one call ahead, and can be stopped.
        worker.check()
    logits = Network(model, state.variables, statistics[0], statistics[1]).logits(val.images)
    accuracy = (logits.argmax(axis=1) == val.labels).mean() if np.isfinite(logits).all() else np.nan
    return state, [*np.concatenate(scores).mean(axis=0).tolist(), float(accuracy)]


class Classifier(NamedTuple):
    """A trained classifier.

    Attributes:
      network: as it was after `epoch`.
      classes: the label that each logit stands for.
      epoch: the one that was kept, from 1; 0 if the network had diverged.
      history: `train_loss`, `train_accuracy` (both with dropout) and `val_accuracy` by epoch.
    """

    network: Network
    classes: np.ndarray
    epoch: int
    history: xr.Dataset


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
) -> Classifier:
    """Adam with coupled decay on the cross-entropy, as in Hermann & Lampinen (2020).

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
    """
    progress = not worker.device() if progress is None else checks.flag("progress", progress)
    recipe = Recipe(
        epochs, learning_rate, weight_decay, batch_size, seed, precision, init_gain, cooldown
    ).checked()
    kind = "last" if checks.choice("keep", keep, ("best", "last")) == "last" else "model"
    classes, sets = _image_sets(train, val)
    module, start, settings = _origin(model, len(classes), recipe)
    like = _kept_shapes(module, sets[0].images.shape, len(classes), recipe.epochs)
    entry = None
    if cache_dir is not None:
        folder = checks.path("cache_dir", cache_dir)
        entry = store.find(folder, module, settings, *sets, claim=True)
        if not entry.path(kind).exists():
            cache.require_room(folder, 32 * size_of(like["best"]))
    kept = entry and entry.read(kind, like)
    if not kept:
        with entry.locked() if entry else contextlib.nullcontext():
            kept = _train(module, start, sets, recipe, like, entry, kind, progress)
    scores = {
        name: ("epoch", values) for name, values in zip(HISTORY, kept["history"].T, strict=True)
    }
    history = xr.Dataset(scores, {"epoch": np.arange(1, recipe.epochs + 1)})
    network = Network(module, kept["best"], *kept["statistics"])
    return Classifier(network, classes, int(kept["best_epoch"]), history)


def stored_path(
    model: Model,
    train: tuple[Pixels, Labels],
    val: tuple[Pixels, Labels],
    recipe: Recipe,
    cache_dir: str | os.PathLike[str],
) -> Path:
    """The file in which `train_classifier` keeps, or would keep, this model. It writes nothing."""
    recipe = checks.instance("recipe", recipe, Recipe, "a Recipe").checked()
    folder = checks.path("cache_dir", cache_dir)
    classes, sets = _image_sets(train, val)
    module, _, settings = _origin(model, len(classes), recipe)
    return store.find(folder, module, settings, *sets).path("model")


def _origin(model: Model, classes: int, recipe: Recipe) -> tuple[nn.Module, Network | None, Json]:
    """The module to train, any network that it starts from, and what names it in the store."""
    if not isinstance(model, Network | str | os.PathLike):
        checks.instance("model", model, Callable, "a Flax module, a Network or a hub name")
        return bridge.as_linen(model), None, recipe.settings
    start = model if isinstance(model, Network) else pretrained(model)
    if not isinstance(start.model, AlexNet | ResNet50):
        raise checks.InputError("Only a ResNet or an AlexNet can be given a new head.")
    if recipe.init_gain != 1:
        raise checks.InputError("init_gain is for fresh weights, not for a pretrained model.")
    changes: Json = {"num_classes": classes}
    if isinstance(start.model, AlexNet):  # Its width would otherwise follow the classes.
        changes["head_width"] = len(start.variables["params"]["fc8"]["kernel"])
    return start.model.clone(**changes), start, recipe.settings | {"start": start.digest}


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


def _kept_shapes(model: nn.Module, shape: tuple[int, ...], classes: int, epochs: int) -> PyTree:
    """The shapes of what is kept of a model."""
    image = jax.ShapeDtypeStruct((1, *shape[1:]), jnp.float32)
    start = functools.partial(modes.initialise, model.init_with_output, model)
    result, variables = jax.eval_shape(start, jax.random.key(0), image)
    logits, _ = modes.split_result(result)
    if logits.shape != (1, classes):
        raise checks.InputError(
            f"The labels have {classes} classes, but the model gives {logits.shape[-1]} "
            f"logits. Build it with num_classes={classes}."
        )
    return {
        "best": variables,
        "best_epoch": np.array(0),
        "statistics": np.empty((2, shape[-1])),
        "history": np.full((epochs, len(HISTORY)), np.nan),
    }


def _train(
    model: nn.Module,
    start: Network | None,
    sets: list[ImageSet],
    recipe: Recipe,
    like: PyTree,
    entry: store.Entry | None,
    kind: str,
    progress: bool,
) -> PyTree:
    """What the store's file of this `kind` holds."""
    if entry and (kept := entry.read(kind, like)):  # Another run has just finished it.
        return kept
    size = sum(np.prod(image_set.images.shape, dtype=float) for image_set in sets)
    machine.require_memory(size, "Holding the images", "Use fewer or smaller images.")
    train, val = (ImageSet(np.asarray(images), labels) for images, labels in sets)
    variables = initial_variables(model, recipe.seed, train.images.shape, recipe.init_gain)
    if start:
        head = "fc8" if isinstance(model, AlexNet) else "fc"
        fresh_head = variables["params"][head]
        variables = _copy(start.variables)
        variables["params"][head] = fresh_head
    state = initial_state(model, variables, recipe, train.images[:2])
    checkpoint = entry and entry.read("checkpoint", _checkpoint(like, state, 0))
    if checkpoint:
        kept = checkpoint["kept"]
        done = checkpoint["done"]
        state = _with_variables(state, checkpoint["state"]["variables"])
        state = state.replace(optimizer_state=checkpoint["state"]["moments"])
    else:
        by_channel = (start.mean, start.std) if start else channel_statistics(train.images)
        statistics = np.array([np.resize(x, train.images.shape[-1]) for x in by_channel], "f4")
        kept = {**like, "best": _copy(state.variables), "statistics": statistics}
        done = 0
    train, val = (ImageSet(devices.resident(images), labels) for images, labels in (train, val))
    left = range(int(done), recipe.epochs)
    bar = tqdm(
        left, "training", recipe.epochs, initial=left.start, unit="epoch", disable=not progress
    )
    next_checkpoint = 0.0
    for epoch in bar:
        began = time.perf_counter()
        history = kept["history"]
        state, history[epoch] = run_epoch(
            model, state, train, val, tuple(kept["statistics"]), recipe, epoch
        )
        if history[epoch, -1] > np.nanmax(history[:epoch, -1], initial=-1):
            best = _copy_on_device(state.variables)
            kept |= {"best": best, "best_epoch": np.array(epoch + 1)}
        bar.set_postfix_str(f"validation {history[epoch, -1]:.1%}", refresh=False)
        if entry and (now := time.perf_counter()) >= next_checkpoint:
            entry.write("checkpoint", _checkpoint(kept, state, epoch + 1))
            next_checkpoint = now + (time.perf_counter() - now) / _CHECKPOINT_SHARE
        if epoch > done:  # The first epoch includes compiling.
            worker.forecast(recipe.epochs * (time.perf_counter() - began))
    kept["best"] = _copy(kept["best"])
    final = recipe.epochs * np.isfinite(kept["history"][-1, -1])
    last = kept | {"best": _copy(state.variables), "best_epoch": np.array(final)}
    if entry:
        if kind == "last":
            entry.write("last", last)
        if kind == "model" or not entry.path("model").exists():
            entry.write("model", kept)
        entry.path("checkpoint").unlink(missing_ok=True)
    return last if kind == "last" else kept


def _checkpoint(kept: PyTree, state: State, done: int) -> PyTree:
    """A checkpoint as the store has it. The rest of a state follows from the recipe."""
    learned = {"variables": state.variables, "moments": state.optimizer_state}
    return {"kept": kept, "state": learned, "done": np.array(done)}


def _copy(variables: PyTree) -> PyTree:
    """Training updates its arrays in place."""
    return jax.tree.map(np.array, variables)


@jax.jit
def _copy_on_device(variables: PyTree) -> PyTree:
    return jax.tree.map(jnp.copy, variables)
