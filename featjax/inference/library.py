"""Networks drawn from the prior, simulated once for a task and kept on disk."""

import contextlib
import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, PyTree

from featjax.base import machine
from featjax.datasets import Task
from featjax.families.contrastive_hebbian import ContrastiveHebbian
from featjax.families.interface import Batch
from featjax.files import atomic
from featjax.files.cache import locked_entry, require_room
from featjax.inference.prior import Draws, Kind, Prior
from featjax.linear import settings
from featjax.linear.simulator import Cells, Simulator, gaussian_weights
from featjax.models.stack import dense_stack, layers_of, parameters
from featjax.sweeps import engine, loops, worker
from featjax.sweeps.engine import Arrays
from featjax.sweeps.progress import bar
from featjax.training.grid_run import concatenate
from featjax.training.initial import initial, key_words
from featjax.training.optimizers import last_layer_only
from featjax.training.rule_grid import chunk_rule
from featjax.training.trainer import Moment, Shared, Trainee, Trainer, Untrained

# Each network is recorded at these shares of its horizon, which are closest where learning begins.
_TICKS = 256
_RECORDS = np.round(_TICKS * np.linspace(0, 1, 96) ** 1.21).astype(int)
TIMES = _RECORDS / _TICKS
# An output may count as right by degrees, with these slopes; or outright.
_SLOPES = 4, 12, 1e3
# The squared error, with and without any settling; and then one less each kind of accuracy.
ERRORS = 2
READOUTS = ERRORS + len(_SLOPES) + 1
_CHUNK = 32
_CHUNK_BYTES = 1e8
_PARTS = 8


class Library(NamedTuple):
    """Networks at `TIMES`, and what they are. One with two hidden layers has a row for each.

    Attributes:
      behaviour: (network, time, readout); the first is the error, as a share of ‖Y‖².
      roots: (network, time, entry): a triangle of the square root of the items' Gram matrix, which
        holds the hidden patterns up to a rotation. Each has a largest entry of 1.
      means: (network, time, item): each pattern's length along (1, 1, ...), in the same unit.
      log_size: (network, time), of that unit.
      alive: (network,): at how many times it had not diverged.
      layer: from 0.
      kind, place, scale, horizon: as drawn from the prior.
    """

    behaviour: np.ndarray
    roots: np.ndarray
    means: np.ndarray
    log_size: np.ndarray
    alive: np.ndarray
    layer: np.ndarray
    kind: np.ndarray
    place: np.ndarray
    scale: np.ndarray
    horizon: np.ndarray

    @classmethod
    def joined(cls, parts: list[Arrays]) -> "Library":
        return cls(*(np.concatenate([part[name] for part in parts]) for name in cls._fields))


def readouts(task: Task, outputs: np.ndarray) -> Float[np.ndarray, "... readout"]:
    """The errors and accuracies of (..., item, property) outputs.

    An output is right on its target's side of the middle, and an item is right if its outputs are
    nearest to its own targets.
    """
    targets = task.targets.astype(outputs.dtype)
    error = np.sum((outputs - targets) ** 2, axis=(-2, -1)) / np.sum(targets**2)
    middle = (targets.max() + targets.min()) / 2
    wrong = (middle - outputs) * (np.sign(targets - middle) / (np.ptp(targets) or 1))
    shares = [0.5 + 0.5 * np.tanh(slope / 2 * wrong).mean(axis=(-2, -1)) for slope in _SLOPES]
    nearest = np.argmax(outputs @ targets.T - np.sum(targets**2, axis=1) / 2, axis=-1)
    alike = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
    return np.stack([error, error, *shares, np.mean(alike[nearest] != alike, axis=-1)], axis=-1)


def _summary(behaviour: np.ndarray, patterns: np.ndarray) -> Arrays:
    """Compresses networks for the library.

    The arguments are (network, time, readout) and (network, time, item, unit).
    """
    size = np.abs(patterns).max(axis=(-2, -1))
    # A network whose error has grown a thousandfold is diverging.
    alive = np.logical_and.accumulate((behaviour.max(axis=-1) < 1e3) & np.isfinite(size), axis=1)
    size = np.where(alive & (size > 1e-30), size, 1)
    patterns = np.where(alive[..., None, None], patterns / size[..., None, None], 0)
    values, vectors = np.linalg.eigh(patterns @ patterns.mT)
    roots = (vectors * np.sqrt(np.maximum(values, 0))[..., None, :]) @ vectors.mT
    unit = np.maximum(np.abs(roots).max(axis=(-2, -1)), 1e-6)[..., None]
    return {
        "behaviour": np.where(alive[..., None], behaviour, 0).astype("f2"),
        "roots": (roots[..., *np.triu_indices(roots.shape[-1])] / unit).astype("f2"),
        "means": (patterns.sum(axis=-1) / math.sqrt(patterns.shape[-1]) / unit).astype("f2"),
        "log_size": np.log(size * unit[..., 0], dtype="f4"),
        "alive": alive.sum(axis=1),
    }


def _sgd(rates: Array) -> optax.GradientTransformation:
    """SGD with one rate for the kernels, and another for the biases."""

    def change(path: jax.tree_util.KeyPath, gradient: Array) -> Array:
        return -rates[int(getattr(path[-1], "key", None) == "bias")] * gradient

    return optax.stateless(lambda gradients, _: jax.tree.map_with_path(change, gradients))


def _activities(moment: Moment) -> dict[str, Array]:
    state = moment.state
    _, *activities = state.rule.activities(state.layers, moment.items.x, state.loss)
    return {str(layer): z for layer, z in enumerate(activities)}


class Observer:
    """Simulates networks of one kind, in the fastest way that suits them."""

    def __init__(self, prior: Prior, kind: int) -> None:
        self._prior = prior
        self._number = kind
        self._kind = prior.kinds[kind]
        task = prior.task
        learner = self._kind.learner
        self._widths = task.inputs.shape[1], *learner.hidden, len(task.properties)
        held = 16 * len(TIMES) * len(task.items) * sum(self._widths[1:])
        self.chunk_size = int(np.clip(_CHUNK_BYTES // held, 1, min(_CHUNK, prior.counts[kind])))
        self.weights = sum(a * b for a, b in itertools.pairwise(self._widths))

    def timed(self, draws: Draws) -> tuple[float, float]:
        """The seconds to compile, and those for each weight of a network in each epoch."""
        rows = np.arange(self.chunk_size) % len(draws.seed)
        seconds = []
        for ticks in 1, 1, 4:
            began = time.process_time()
            epochs = np.full(len(rows), ticks * _TICKS)
            self(draws.take(rows)._replace(epochs=epochs, horizon=1e-4 * epochs))
            seconds.append(time.process_time() - began)
        return seconds[0] - seconds[1], seconds[2] / (4 * _TICKS * len(rows) * self.weights)

    def __call__(self, draws: Draws) -> Arrays:
        """The fields of a `Library`. A chunk is fastest if its networks need about the same
        epochs."""
        parts = []
        chunks = list[np.ndarray]()
        simulated = _suits_simulator(self._kind, draws)
        for rows in (np.flatnonzero(simulated == x) for x in np.unique(simulated)):
            chunks += np.split(rows, range(self.chunk_size, len(rows), self.chunk_size))
        for rows in chunks:
            chunk = draws.take(rows)
            epochs = _RECORDS * math.ceil(chunk.epochs.max() / _TICKS)
            numbers = self._prior.numbers(self._kind, chunk)
            rate = chunk.horizon / epochs[-1]
            if isinstance(self._kind.learner.rule, ContrastiveHebbian):
                numbers["eta"] = numbers["eta"] * rate / self._prior.rate
            with np.errstate(all="ignore"):  # Divergence is a result.
                run = self._by_simulator if simulated[rows[0]] else self._by_trainer
                behaviour, layers = run(chunk, numbers, rate, epochs)
                for number, patterns in enumerate(layers):
                    about = {"kind": self._number, "layer": number}
                    parts.append(
                        _summary(behaviour, patterns[:, :, self._prior.items])
                        | {"place": chunk.place, "scale": chunk.scale, "horizon": chunk.horizon}
                        | {name: np.full(len(rate), value) for name, value in about.items()}
                    )
        return Library.joined(parts)._asdict()

    def _start_seeds(self, draws: Draws) -> np.ndarray:
        return (
            draws.seed if self._prior.seed is None else np.full(len(draws.seed), self._prior.seed)
        )

    def _by_simulator(
        self, draws: Draws, numbers: Arrays, rate: np.ndarray, epochs: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Simulates linear networks without biases.

        A lab may record the settled activity or the first sweep, so steady networks give the
        former, and Euler's the latter.
        """
        task = self._prior.task
        depth = len(self._widths) - 1
        dynamics = self._kind.learner.rule.dynamics or "one_step"  # type: ignore[attr-defined]
        kept = [
            f"{'free_activity' if dynamics == 'steady' else 'weights'}_{i + 1}"
            for i in range(depth)
        ]
        error = "error" if dynamics == "one_step" else "settled_error"
        checked = settings.checked_settings(
            task,
            epochs=epochs[-1],
            record_every=epochs,
            learning_rate=rate,
            hidden=self._widths[1:-1],
            init_scale=draws.scale,
            record=[error, "free_activity"],
            dynamics=dynamics,
            dt=numbers["dt"][0],
            euler_updates=numbers["euler_updates"][0],
            snapshots=epochs,
            keep=kept,
        )
        # Rounding is far below the initial weights of a deep network that learns in time.
        single = draws.scale.min() > 1e-3
        simulator = Simulator(
            dataclasses.replace(checked, dtype=np.dtype("f4")) if single else checked,
            self.chunk_size,
        )
        simulator.warm_up(self.chunk_size)
        cells = numbers["gamma"], numbers["eta"], self._start_seeds(draws), rate, draws.scale
        simulated = simulator(Cells(*cells))
        layers = [simulated[name].astype("f4", copy=False) for name in kept]
        if dynamics != "steady":
            inputs = task.inputs.astype("f4")
            _, *layers = itertools.accumulate((w.mT for w in layers), np.matmul, initial=inputs)
        *hidden, outputs = layers
        behaviour = readouts(task, outputs)
        behaviour[..., 0] = simulated[error] / np.sum(task.targets**2)
        return behaviour, hidden

    def _variables(self, model: nn.Module, draws: Draws) -> PyTree:
        """Gaussian kernels, as the simulator draws them, and biases of zero."""
        real = np.dtype("f4")
        like = initial(model, self._widths[:1], real, real).shapes["params"]
        zeros = jax.tree.map(lambda x: np.zeros((len(draws.seed), *x.shape), real), like)
        shapes = [(out, below) for below, out in itertools.pairwise(self._widths)]
        by_network = map(
            functools.partial(gaussian_weights, shapes), self._start_seeds(draws), draws.scale
        )
        kernels = (np.array(w, real).mT for w in zip(*by_network, strict=True))
        layers = [layer.map_kernels(lambda _: next(kernels)) for layer in layers_of(model, zeros)]
        return {"params": parameters(layers)}

    def _by_trainer(
        self, draws: Draws, numbers: Arrays, rate: np.ndarray, epochs: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Trains any networks on the full batch.

        A step averages over the items, where an epoch sums.
        """
        task = self._prior.task
        learner = self._kind.learner
        count = len(task.items)
        items = Batch(task.inputs.astype("f4"), task.targets.astype("f4"))  # type: ignore[arg-type]
        if isinstance(learner.rule, ContrastiveHebbian):
            numbers = numbers | {"eta": numbers["eta"] * count}
        model = dense_stack(self._widths[1:], learner.activation)
        networks = Untrained(
            model,
            self._variables(model, draws),
            chunk_rule(learner.rule, numbers, np.dtype("f4")),
            key_words(draws.seed),
            learning_rate=(count * np.c_[rate, rate * draws.bias]).astype("f4"),
        )
        trainer = Trainer(
            last_layer_only(_sgd) if learner.frozen else _sgd,
            (_activities,),
            max_records=32,
            block=loops.block_length(np.diff(epochs)),
            digest=self._kind.digest,
        )
        size = self.chunk_size
        trainees = Trainee(trainer.start(networks, items, size))
        _, (calls,), _ = trainer.train(trainees, Shared(items), size, range(epochs[-1]), [epochs])
        by_layer = concatenate(calls)
        *hidden, outputs = (by_layer[str(layer)] for layer in range(len(by_layer)))
        return readouts(task, outputs), hidden or [outputs]


def _suits_simulator(kind: Kind, draws: Draws) -> np.ndarray:
    """Which of these networks `simulate` computes. A subclass of its rule may be any other rule."""
    learner = kind.learner
    rule = kind.learner.rule
    one_step = (
        type(rule) is ContrastiveHebbian
        and rule.dynamics in (None, "one_step")
        and len(learner.hidden) == 1
        and learner.activation is None
        and not learner.frozen
    )
    return kind.is_linear_settling | (one_step & ~draws.bias)


def stored_bytes(prior: Prior) -> int:
    items = len(prior.items)
    rows = np.dot(prior.counts, [len(kind.learner.hidden) or 1 for kind in prior.kinds])
    return 2 * int(rows) * len(TIMES) * (READOUTS + items * (items + 3) // 2 + 2)


def _parts(prior: Prior, cache: Path) -> list[tuple[Path, int, slice]]:
    """Each file, its kind, and which of that kind's networks it holds."""
    parts = []
    for kind, count in enumerate(prior.counts):
        size = _CHUNK * -(-count // (_CHUNK * _PARTS))
        for start in range(0, count, size):
            path = prior.folder(cache) / f"{kind:03d}-{start:07d}.npz"
            parts.append((path, kind, slice(start, min(start + size, count))))
    return parts


def missing(prior: Prior, cache: Path) -> int:
    """How many networks are still to be simulated."""
    return sum(
        rows.stop - rows.start for path, _, rows in _parts(prior, cache) if not path.exists()
    )


def _draws(prior: Prior, kind: int) -> Draws:
    rng = np.random.default_rng([prior.stream, kind])
    draws = prior.draw(prior.kinds[kind], prior.counts[kind], rng)
    return draws.take(np.lexsort((draws.epochs, _suits_simulator(prior.kinds[kind], draws))))


def seconds(priors: Sequence[Prior], cache: Path) -> float:
    """One worker's time for the missing parts. It times a few short runs of each way to simulate,
    and takes other kinds to cost in proportion to their networks' weights."""
    costs = dict[object, tuple[float, float]]()
    total = 0.0
    for prior in priors:
        due = [(kind, rows) for path, kind, rows in _parts(prior, cache) if not path.exists()]
        for kind, group in itertools.groupby(due, lambda part: part[0]):
            learner = prior.kinds[kind].learner
            draws = _draws(prior, kind)
            way = type(learner.rule), len(learner.hidden), prior.kinds[kind].is_linear_settling
            observer = Observer(prior, kind)
            if way not in costs:
                costs[way] = observer.timed(draws)
            start, per_weight = costs[way]
            rows = np.r_[tuple(rows for _, rows in group)]
            total += start + per_weight * observer.weights * draws.epochs[rows].sum()
    return total


@functools.lru_cache(maxsize=2)
def _kept(prior: Prior, cache: Path) -> list[Library]:
    """A place for the library, so that later calls need not read it again."""
    return []


def load(prior: Prior, cache: Path, progress: bool) -> Library:
    """Reads the library, after simulating any part that is missing or damaged."""
    if not (kept := _kept(prior, cache)):
        kept.append(_read(prior, cache, progress))
    return kept[0]


def _read(prior: Prior, cache: Path, progress: bool) -> Library:
    machine.require_memory(2 * stored_bytes(prior), "The library", "Use fewer networks.")
    parts = _parts(prior, cache)
    left = missing(prior, cache)
    total = sum(prior.counts)

    def work(span: engine.Span) -> tuple[Arrays, int]:
        path, kind, rows = parts[span[0]]
        if stored := atomic.read_arrays(path):
            return stored, 0
        simulated = Observer(prior, kind)(_draws(prior, kind).take(rows))
        atomic.write_arrays(path, simulated)
        return simulated, rows.stop - rows.start

    pieces = []
    with contextlib.ExitStack() as stack:
        if left:
            require_room(cache, stored_bytes(prior) * left / total, "the library")
            stack.enter_context(locked_entry(prior.folder(cache), prior.settings, worker.check))
        label = "library" if left and progress else None
        counter = stack.enter_context(bar(label, total, total - left, "networks"))
        for _, (arrays, fresh) in engine.in_order(work, len(parts)):
            pieces.append(arrays)
            counter.update(fresh)
    return Library.joined(pieces)
