"""A learner: a network, a rule, and ranges for what is unknown of them."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from featjax.base import checks, code, devices
from featjax.base.checks import InputError
from featjax.datasets import Trials
from featjax.families.catalogue import FAMILIES, family_name
from featjax.families.interface import Batch, Numbers, Rule
from featjax.inference.responses import ResponseModel
from featjax.models.stack import Function, dense_stack
from featjax.sweeps import engine, loops
from featjax.sweeps.grid import Axes, axis
from featjax.training import online, starts
from featjax.training.dry_step import check_rule, shapes_and_digest
from featjax.training.initial import initial
from featjax.training.measures import Extras
from featjax.training.optimizers import last_layer_only
from featjax.training.rule_grid import RuleGrid
from featjax.training.trainer import Shared, Trainee, Trainer, largest_chunk, size_of

_RATES = 2.0 ** np.arange(-9, -1)
_SCALES = (0.05, 0.15, 0.4, 0.8)
_MOST_SETTINGS = 2_000


@dataclass(frozen=True, eq=False)
class Learner:
    """A dense network that learns by a rule, with SGD on the squared error, one trial at a time.

    Each subject has their own value from every range. A number of the rule that is a sequence, as
    in `contrastive_hebbian(gamma=[0.25, 0.5, 1])`, is such a range too.

    Attributes:
      rule: any `Rule`.
      hidden: the width of each hidden layer; none for a single linear layer.
      activation: of the hidden layers; None makes the network linear.
      learning_rate: its range; by default 8 rates from 0.002 to 0.25.
      init_scale: the range of the initial weights' SD; by default 0.05, 0.15, 0.4 and 0.8.
      frozen: whether only the last layer learns.
      seed: learners with the same one start from the same weights, which makes their difference
        more precise.
    """

    rule: Rule
    hidden: Sequence[int] = (32,)
    activation: Function | None = jax.nn.relu
    _: KW_ONLY
    learning_rate: Numbers | None = None
    init_scale: Numbers | None = None
    frozen: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        checks.instance("rule", self.rule, Rule, "a rule, such as featjax.rules.backprop()")
        object.__setattr__(self, "hidden", checks.integers("hidden", self.hidden))
        dense_stack((1,), self.activation)
        for name in "learning_rate", "init_scale":
            if (values := getattr(self, name)) is not None:
                axis(name, checks.each(checks.positive, name, values))
        checks.flag("frozen", self.frozen)
        checks.integer("seed", self.seed, minimum=0)


# Where a family's learner departs from the usual. One that settles takes few steps on each trial.
_RULE_NUMBERS: dict[str, dict[str, float]] = {
    "predictive coding": {"steps": 20},
    "equilibrium propagation": {"beta": 0.1, "steps": 20, "dt": 0.2},
    "Hopfield propagation": {"beta": 0.1, "steps": 20, "dt": 0.3},
}
_NETWORKS: dict[str, dict[str, Any]] = {
    "Hopfield propagation": {"activation": jnp.tanh},
    # The perturbation rules' noise grows with the network, so they need lower rates.
    "node perturbation": {"learning_rate": _RATES / 2},
    "weight perturbation": {"learning_rate": _RATES / 4},
}
# The frozen layer is a baseline. With one hidden layer, direct feedback is random feedback.
_NOT_BY_DEFAULT = "frozen layer", "direct feedback"


def _built_in(name: str) -> Learner:
    make, frozen = FAMILIES[name]
    return Learner(make(**_RULE_NUMBERS.get(name, {})), frozen=frozen, **_NETWORKS.get(name, {}))


def families() -> dict[str, Learner]:
    """The learners that are compared unless others are named."""
    return {name: _built_in(name) for name in FAMILIES if name not in _NOT_BY_DEFAULT}


class Player(Protocol):
    """What goes through a study's trials: a `Learner`'s networks, or a baseline.

    Attributes:
      axes: its ranges. The settings are their product, with the last varying fastest.
      digest: changes with anything but the trials that could change its outputs.
      seeds: how many it has for each setting.
    """

    axes: Axes
    digest: str
    seeds: int

    def outputs(self, sequence: int) -> Float[np.ndarray, "trial width seed setting"]:
        """On each trial, before its feedback. If it has several seeds, the last is kept apart, to
        be a simulated subject."""
        ...


class Networks:
    """A `Learner`'s networks for these trials. Making them refuses a rule that does not suit."""

    def __init__(
        self, learner: Learner, trials: Trials, responses: ResponseModel, seeds: int, seed: int
    ) -> None:
        self._trials, self._responses, self._seeds = trials, responses, [learner.seed, seed]
        self.seeds = seeds + 1
        self._centre, self._unit = _standardising(trials)
        self._longest, self._questions = int(trials.lengths.max()), int(trials.output.max()) + 1
        widths = *learner.hidden, self._questions * responses.width
        model, items = dense_stack(widths, learner.activation), self._items(0)
        traced = check_rule(model, (items.x[:1], items.y[:1]), learner.rule)
        ranges = {
            "learning_rate": _RATES if learner.learning_rate is None else learner.learning_rate,
            "init_scale": _SCALES if learner.init_scale is None else learner.init_scale,
        }
        real = np.dtype("float32")
        grid = self._grid = RuleGrid(learner.rule, ranges, range(self.seeds), real, None)
        grid.refuse_names(responses.axes)
        # Neighbouring cells are smoothed together, so they must be neighbours in value.
        grid.axes.update({name: np.sort(x) for name, x in grid.axes.items()})  # type: ignore[attr-defined]
        self.axes: Axes = {
            name: x for name, x in grid.axes.items() if len(x) > 1 and name != "seed"
        }
        if (settings := math.prod(map(len, self.axes.values()))) > _MOST_SETTINGS:
            raise InputError(
                f"Its ranges have {settings:,} combinations. The limit is {_MOST_SETTINGS:,}."
            )
        numbers = {name: np.asarray(x).tolist() for name, x in grid.axes.items()}
        self.digest = f"{traced} {numbers} {learner.frozen} {self._seeds}"

        traced_model = initial(model, items.x.shape[1:], real, real)
        self._model = model
        self._draw = starts.initial_variables(traced_model, None, items.x, grid.cells(0, 1))
        optimizer = last_layer_only(optax.sgd) if learner.frozen else optax.sgd
        trainer = Trainer(optimizer, (), batch_size=1, max_records=1, outputs=True, digest=traced)
        shapes, _ = shapes_and_digest(trainer, grid.first_network(traced_model), Shared(items))
        kernel = online.choose(trainer, shapes.state, [items], grid.size)
        block = None if kernel else loops.block_length(self._longest)
        self._trainer = dataclasses.replace(trainer, backend=kernel, block=block)
        # The sequences fill the cores, so one sequence's networks need not be shared among them.
        largest = largest_chunk(size_of(traced_model.shapes), trainer.buffered(items))
        if not devices.on_cpu():  # Every thread's networks are on the device at once.
            largest = max(largest * engine.device_workers(largest) // engine.workers(), 1)
        rounds = 1 if kernel else -(-grid.size // largest)
        self._size = -(-grid.size // rounds)

    def _items(self, sequence: int) -> Batch:
        """Its trials, padded to one length so that every sequence runs in one program."""
        trials, own = self._trials, slice(*self._trials.starts[sequence : sequence + 2])
        asked = (trials.output[own, None] == np.arange(self._questions))[..., None]
        y = asked * self._responses.code(trials.target[own])[:, None]
        feedback = np.broadcast_to(asked & ~np.isnan(trials.target[own, None, None]), y.shape)
        x = (trials.inputs[own] - self._centre) / self._unit

        def padded(values: np.ndarray, kind: type) -> jax.Array:
            rows: np.ndarray = values.reshape(len(x), -1).astype(kind)
            return np.pad(rows, [(0, self._longest - len(x)), (0, 0)])  # type: ignore[return-value]

        return Batch(padded(x, np.float32), padded(y, np.float32), feedback=padded(feedback, bool))

    def _own_seeds(self, sequence: int) -> np.ndarray:
        """Each sequence has its own, so that the luck of the seeds is part of the spread between
        subjects, and so of every interval."""
        subject = self._trials.subject[self._trials.starts[:-1]]
        number = sequence - np.searchsorted(subject, subject[sequence])
        name = f"{self._seeds} {number} {self._trials.subjects[subject[sequence]]}"
        first = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
        return first + np.asarray(self._grid.axes["seed"])

    def outputs(self, sequence: int) -> np.ndarray:
        grid, size, seeds = self._grid, self._size, self._own_seeds(sequence)
        shared = Shared(self._items(sequence), Extras())
        start, stop = self._trials.starts[sequence : sequence + 2]
        found = []
        for first in range(0, grid.size, size):
            cells = grid.cells(first, min(first + size, grid.size))
            cells["seed"] = seeds[cells["seed"]]
            trainer = self._trainer
            steps = range(stop - start)
            with devices.on_host(trainer.backend is not None):
                networks = grid.untrained(cells, self._model, self._draw(cells, size))
                trainees = Trainee(trainer.start(networks, shared.items, size))
                *_, outputs = trainer.train(trainees, shared, size, steps, [], _in_turn(steps))
            found.append(np.hstack(outputs))
        every = np.vstack(found).reshape(
            -1, len(seeds), stop - start, self._questions, self._responses.width
        )
        return every[:, :, np.arange(stop - start), self._trials.output[start:stop]].transpose(
            2, 3, 1, 0
        )


def _in_turn(steps: range) -> Callable[[int], np.ndarray]:
    """Gives the rows of the next so many batches, of one trial each."""
    rows = iter(steps)
    return lambda count: np.fromiter(rows, np.int32, count)[:, None]


def _standardising(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the unit of each input. Whatever their number and their units, a stimulus then
    has about the same length, so that one range of rates suits most tasks."""
    numeric = ~np.array(trials.categorical)[trials.input_column]
    spread = np.where(numeric, trials.inputs.std(axis=0), 1)
    unit = np.where(spread > 0, spread, 1) * max(len(trials.input_names) / 3, 1) ** 0.5
    return np.where(numeric, trials.inputs.mean(axis=0), 0), unit


def checked_learners(learners: Mapping[str, Learner] | None) -> dict[str, Learner]:
    if learners is None:
        return families()
    checks.instance("learners", learners, Mapping, "a dict from names to Learners")
    for name, learner in learners.items():
        checks.instance("A learner's name", name, str, "text")
        checks.instance(f"learners[{name!r}]", learner, Learner, "a featjax.Learner")
    return dict(learners)


def named_learners(names: Sequence[str]) -> dict[str, Learner]:
    """Built-in families; and FILE.py:NAME of a rule, a learner, a dict of learners, or a function
    or class that makes one of those from no arguments."""
    found = list[tuple[str, Learner]]()
    for name in names:
        if ":" not in name:
            found.append((family_name(name), _built_in(family_name(name))))
            continue
        own = code.imported(name, "learner")
        with checks.explained(f"{name} cannot be made without arguments"):
            own = own() if callable(own) else own
        checks.instance(name, own, Rule | Learner | Mapping, "a Rule, a Learner or a dict of those")
        listed = own if isinstance(own, Mapping) else {name.rpartition(":")[2]: own}
        found += [(key, Learner(x) if isinstance(x, Rule) else x) for key, x in listed.items()]
    checks.distinct("The list of learners", [name for name, _ in found])
    return dict(found)
