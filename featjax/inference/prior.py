"""What `infer` does not know of a learner: its family, its rule's numbers, its network and
start."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from featjax.agents.catalogue import checked_learners
from featjax.agents.interface import Free
from featjax.agents.learner import Learner
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.datasets import Task
from featjax.families.catalogue import FAMILIES
from featjax.families.contrastive_hebbian import ContrastiveHebbian, contrastive_hebbian
from featjax.families.interface import Numbers, Rule
from featjax.families.numbers import numbers_of
from featjax.linear import pacing, settings
from featjax.models.stack import Function, dense_stack
from featjax.sweeps.grid import axis
from featjax.training.dry_step import check_rule

PLANE = "(γ, η) rules"
GAMMA = tuple(i / 8 for i in range(-12, 13))
_MAGNITUDES = 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1
ETA = (*(-x for x in reversed(_MAGNITUDES)), 0.0, *_MAGNITUDES)
ACTIVATIONS: dict[str, Function | None] = {"linear": None, "tanh": jnp.tanh, "relu": jax.nn.relu}
_MOST_VALUES = 200
_MOST_STEPS = 200_000
# Raise this whenever the same settings would give another library.
_VERSION = 6
# From weights below the second range, two hidden layers would learn nothing in time.
_SCALES = 1e-11, 0.4
_LEAST_DEEP_SCALE = 0.01
# The paper's rate, and the top singular value of its task. Time is the rate times the epochs, and
# on that task a network is followed for between the least and the most time.
_RATE = 0.005
_STRONGEST = math.sqrt(15)
_TIMES = 6, 64
# Learning rates, as multiples of `usable_rate`. Deep networks cost more, and so take larger steps.
_STEP = 1.5
_DEEP_STEP = 2.5
_LARGEST_HEBBIAN_STEP = 0.2
# The paper's task gets the most networks. One with more items and properties gets fewer.
_MOST = 19_824
_FEWEST = 1024
_PAPERS_SIZE = 8 * (8 + 15)
# However small the library, each built-in family has enough networks to learn from and to hold out.
_FEWEST_OF_A_FAMILY = 24
# Networks' seeds start here, away from those that people choose.
_FIRST_SEED = 2**40


@dataclass(frozen=True)
class RuleSpace:
    """The cells' centres. A rule's place counts cells along each axis, and may be fractional.

    Places run evenly between the centres, in γ and in log |η|, and half a cell past the last.
    """

    gamma: tuple[float, ...] = GAMMA
    eta: tuple[float, ...] = ETA

    @classmethod
    def of(cls, gamma: Numbers | None, eta: Numbers | None) -> "RuleSpace":
        given = {}
        for name, values, usual in ("gamma", gamma, GAMMA), ("eta", eta, ETA):
            values = usual if values is None else values
            given[name] = tuple(np.sort(axis(name, values)).tolist())
            checks.integer(f"The number of values of {name}", len(given[name]), 1, _MOST_VALUES)
        if (space := cls(**given)).shape == (1, 1):
            raise checks.InputError("gamma and eta give one rule, which leaves nothing to infer.")
        return space

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.gamma), len(self.eta)

    @property
    def coords(self) -> dict[str, np.ndarray]:
        return {"gamma": np.array(self.gamma), "eta": np.array(self.eta)}

    def places(self, uniform: np.ndarray) -> np.ndarray:
        """Draws from the prior, given (rule, 2) numbers between 0 and 1."""
        return uniform * self.shape - 0.5

    def rules(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The γ and η at (rule, 2) places."""
        # At this scale, arcsinh puts 0 about half a decade from the smallest size.
        unit = min((abs(x) for x in self.eta if x), default=1.0) / 1.4
        eta = np.sinh(_between(np.arcsinh(np.array(self.eta) / unit), places[:, 1])) * unit
        return _between(np.array(self.gamma), places[:, 0]), eta

    def cell(self, gamma: float, eta: float) -> tuple[int, int] | None:
        """The cell that holds this rule; None if it lies outside them all."""
        edges = self.rules(np.repeat(np.arange(max(self.shape) + 1)[:, None] - 0.5, 2, axis=1))
        indices = []
        for value, axis_edges, size in zip((gamma, eta), edges, self.shape, strict=True):
            if not axis_edges[0] - 1e-12 <= value <= axis_edges[size] + 1e-12:
                return None
            indices.append(int(np.searchsorted(axis_edges[1:size], value)))
        return indices[0], indices[1]


def _between(centres: np.ndarray, places: np.ndarray) -> np.ndarray:
    extended = np.pad(centres, 1, "reflect", reflect_type="odd")
    return np.interp(places, np.arange(-1, len(centres) + 1), extended)


@dataclass(frozen=True, eq=False)
class Kind:
    """Networks that share a compiled program. Its learner's rule has the ranges of its numbers.

    Attributes:
      family: its place among the prior's, of which the first is the (γ, η) plane.
      scales: the least and the most SD of the initial weights.
      share: of the library's networks.
      digest: of what a user's learner computes.
      step: its steps' size, over the usual. A noisy rule is stable only with smaller ones.
    """

    family: int
    learner: Learner
    scales: tuple[float, float]
    share: float
    digest: str = ""
    step: float = 1.0

    @property
    def weight(self) -> float:
        """The prior weight of each hidden layer of each of its networks.

        Deep linear networks of the plane vary the most, and with less weight their rules are too
        often missed.
        """
        return 2.5 if self.is_linear_settling and len(self.learner.hidden) > 1 else 1.0

    @property
    def is_linear_settling(self) -> bool:
        """Whether `simulate`'s kernel can run it, where `fit` would settle it slowly."""
        rule = self.learner.rule
        learner = self.learner
        return (
            type(rule) is ContrastiveHebbian
            and rule.dynamics in ("euler", "steady")
            and np.size(rule.dt) * np.size(rule.euler_updates) == 1
            and learner.activation is None
            and not learner.frozen
        )


class Draws(NamedTuple):
    """Networks of one kind, with an entry for each in every array.

    Attributes:
      place: (network, 2), in the plane; it means nothing in another family.
      numbers: for each of the rule's, a number from 0 to 1 that chooses among its values.
      horizon: the time for which it is followed: the rate times the epochs.
      epochs: the fewest in which that is done accurately.
      bias: whether its biases learn.
    """

    place: np.ndarray
    numbers: np.ndarray
    scale: np.ndarray
    horizon: np.ndarray
    epochs: np.ndarray
    bias: np.ndarray
    seed: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Draws":
        return Draws(*(x[rows] for x in self))


@dataclass(frozen=True)
class Prior:
    """All that a library depends on. `infer` describes the fields.

    Attributes:
      digest: of the task's numbers and of the kinds.
      items: the rows of the task whose patterns are kept.
      rate: the learning rate to which η refers.
      horizon: the rate times the last epoch, if both are known.
      built_in: whether the families are featjax's own, of which any that cannot learn are left out.
      stream, group: a library for testing has other random numbers, and networks in groups that
        share a rule.
    """

    task: Task = dataclasses.field(compare=False)
    kinds: tuple[Kind, ...] = dataclasses.field(compare=False)
    digest: str
    families: tuple[str, ...]
    space: RuleSpace
    items: tuple[int, ...]
    seed: int | None
    rate: float
    horizon: float | None
    networks: int
    built_in: bool = False
    stream: int = 0
    group: int = 1

    @property
    def usual_rate(self) -> float:
        """The rate that does on this task what the paper's does on its own."""
        return _usual_rate(self.task, self.space)

    @property
    def counts(self) -> list[int]:
        """How many networks of each kind there are."""
        kinds = collections.Counter(kind.family for kind in self.kinds)

        def count(kind: Kind) -> int:
            other = self.built_in and kind.family
            fewest = math.ceil(_FEWEST_OF_A_FAMILY / kinds[kind.family]) if other else 1
            return self.group * max(round(self.networks * kind.share / self.group), fewest)

        return list(map(count, self.kinds))

    @property
    def odds(self) -> np.ndarray:
        """The prior odds of each family.

        The plane holds backprop, contrastive Hebbian learning and several more, so it has a third
        of the built-in prior.
        """
        others = len(self.families) - 1
        return np.array([others / 2 if self.built_in else 1, *[1] * others])

    def draw(self, kind: Kind, count: int, rng: np.random.Generator) -> Draws:
        task = paced(self.task)
        hidden = tuple(kind.learner.hidden)
        least, most = kind.scales
        # A start shapes the curves through log(1 / scale), so that is what is spread in its log.
        scale = most * np.exp(1 - (1 + math.log(most / least)) ** rng.random(count))
        unit = _STRONGEST / task.modes.s[0]
        first_stage = [pacing.time_to_learn(task, 0, hidden or (1,), x) for x in scale]
        shortest, longest = np.multiply(_TIMES, unit)
        shortest = np.clip(np.multiply(first_stage, 3), shortest, 0.75 * longest)
        horizon = shortest * (longest / shortest) ** rng.random(count)
        horizon = horizon if self.horizon is None else np.full(count, self.horizon)
        draws = Draws(
            place=self.space.places(rng.random((count, 2)))[np.arange(count) // self.group],
            numbers=rng.random((count, len(numbers_of(kind.learner.rule)))),
            scale=scale,
            horizon=horizon,
            epochs=horizon,
            bias=rng.random(count) < 0.5,
            seed=rng.integers(_FIRST_SEED, 2**62, count),
        )
        # Every rule takes steps of one size, so that their size gives none of them away.
        feedback = max(*map(abs, self.space.gamma), *map(abs, GAMMA))
        rate = pacing.usable_rate(task, max(len(hidden) + 1, 2), feedback)
        rate *= kind.step * (_DEEP_STEP if len(hidden) > 1 else _STEP)
        hebbian = np.abs(self.numbers(kind, draws).get("eta", 0.0))
        if not self.task.orthonormal:
            hebbian = hebbian * np.linalg.norm(self.task.inputs, 2) ** 2
        pace = np.maximum(1 / rate, hebbian / self.rate / _LARGEST_HEBBIAN_STEP)
        return draws._replace(epochs=draws.horizon * pace)

    def numbers(self, kind: Kind, draws: Draws) -> dict[str, np.ndarray]:
        """Each network's value of each of the rule's numbers."""
        ranges = numbers_of(kind.learner.rule)
        drawn = {}
        for (name, given), uniform in zip(ranges.items(), draws.numbers.T, strict=True):
            values = np.ravel(given)
            drawn[name] = values[(uniform * len(values)).astype(int)]
        if not kind.family:
            drawn["gamma"], drawn["eta"] = self.space.rules(draws.place)
        return drawn

    @property
    def settings(self) -> Json:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[2:]}
        return {"version": _VERSION, **fields, "space": dataclasses.asdict(self.space)}

    def folder(self, cache: Path) -> Path:
        name = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()
        return cache / "libraries" / name[:24]


@functools.lru_cache(maxsize=4)
def paced(task: Task) -> Task:
    """The task itself; or if a linear network can hardly begin it, as with XOR, one that a linear
    network learns at about a rectifier network's pace."""
    size = np.linalg.norm(task.inputs, 2)
    if max(task.modes.s, default=0) > 0.02 * size * np.linalg.norm(task.targets, 2):
        return task
    return Task(size / 3 * np.eye(len(task.items)), task.targets)


def _usual_rate(task: Task, space: RuleSpace) -> float:
    task = paced(task)
    papers = float(f"{_RATE * _STRONGEST / task.modes.s[0]:.2g}")
    return min(papers, pacing.usable_rate(task, 2, max(map(abs, space.gamma))))


def prior_of(
    task: Task,
    *,
    learners: Mapping[str, Learner] | None = None,
    gamma: Numbers | None = None,
    eta: Numbers | None = None,
    hidden: int | Sequence[int] | None = None,
    activation: str | None = None,
    init_scale: Numbers | None = None,
    seed: int | None = None,
    learning_rate: float | None = None,
    networks: int | None = None,
    items: Sequence[int] | None = None,
    last: float = 0,
) -> Prior:
    """The prior that a user's arguments describe. Given a rate, its library reaches epoch
    `last`."""
    settings.check_task(paced(checks.instance("task", task, Task, "a Task(inputs, targets)")))
    if len(task.items) < 3:
        raise InputError("The task needs at least three items.")
    if init_scale is not None:
        given = np.ravel(checks.array("init_scale", init_scale))
        if len(given) > 2 or given.min() <= 0:
            raise InputError(
                f"init_scale is a number above 0, or (least, most), not {init_scale!r}."
            )
    if learners is None:
        families, kinds = _usual_kinds(hidden, activation, init_scale, paced(task) is task)
        digest = repr((hidden and settings.hidden_widths(hidden), activation))
    elif hidden is not None or activation is not None:
        raise InputError("Each of the learners has its own hidden and activation. Leave those out.")
    else:
        families, kinds, digest = _given_kinds(
            task, checked_learners(learners, Learner), init_scale
        )
        if ranges := next((x.rule for x in learners.values() if _spans_plane(x.rule)), None):
            if gamma is not None or eta is not None:
                raise InputError(
                    "Give gamma and eta either in one of the learners, or beside them."
                )
            gamma = ranges.gamma  # type: ignore[attr-defined]
            eta = ranges.eta  # type: ignore[attr-defined]
    space = RuleSpace.of(gamma, eta)
    if learning_rate is None:
        rate = _usual_rate(task, space)
    else:
        rate = checks.positive("learning_rate", learning_rate)
    if networks is None:
        size = len(task.items) * (task.inputs.shape[1] + task.targets.shape[1])
        networks = int(np.clip(_MOST * (_PAPERS_SIZE / size) ** 0.75, _FEWEST, _MOST))
    contents = np.array(task.targets.shape), task.inputs, task.targets
    about = digest + repr([kind.scales for kind in kinds])
    prior = Prior(
        task,
        tuple(kinds),
        hashlib.sha256(b"".join(x.tobytes() for x in contents) + about.encode()).hexdigest(),
        families,
        space,
        tuple(range(len(task.items)) if items is None else items),
        None if seed is None else checks.seeds("seed", [seed])[0],
        rate,
        None if learning_rate is None else float(f"{rate * last:.9g}"),
        checks.integer("networks", networks, 64, 10**6),
        built_in=learners is None,
    )
    if paced(task) is not task and any(x.learner.activation is None for x in kinds):
        raise InputError(
            "A linear network cannot learn this task. Give each learner an activation."
        )
    rng = np.random.default_rng(0)
    if (epochs := max(x.step * prior.draw(x, 16, rng).epochs.max() for x in kinds)) > _MOST_STEPS:
        raise InputError(
            f"The library would run for {epochs:,.0f} epochs, and the limit is {_MOST_STEPS:,}. "
            "Leave learning_rate unknown, or rescale the targets."
        )
    return prior


def _scales(
    hidden: Sequence[int], given: Numbers | None, needs_large: bool = False
) -> tuple[float, float]:
    if given is not None:
        return float(np.min(given)), float(np.max(given))
    return (_LEAST_DEEP_SCALE if len(hidden) > 1 or needs_large else _SCALES[0]), _SCALES[1]


def _plane(hidden: Sequence[int]) -> Rule:
    # They settle for as long as `simulate`'s Euler dynamics do, in a fifth of the steps.
    deep = contrastive_hebbian(dynamics="euler", dt=0.25, euler_updates=20)
    return deep if len(hidden) > 1 else contrastive_hebbian()


class _Members(NamedTuple):
    """Some of a built-in family's networks: so many of each width, with each of the activations."""

    family: str
    rule: Rule
    activations: Sequence[str]
    counts: Mapping[tuple[int, ...], int]
    step: float = 1.0
    frozen: bool = False


def _built_in_members() -> list[_Members]:
    """The networks of the built-in prior.

    Those that are slow to simulate are fewer, and come in fewer widths.

    Equilibrium propagation with prediction errors follows the gradient, so it is the plane's
    (0, 0). Direct feedback is random feedback, unless there are two hidden layers.
    """
    every = list(ACTIVATIONS)
    linear = ["linear"]
    bent = ["tanh", "relu"]
    settled = contrastive_hebbian(dynamics="steady")
    two_layers = _plane([1, 1])
    scales = np.geomspace(0.2, 2, 12).tolist()
    numbers: dict[str, dict[str, object]] = {
        "predictive coding": {"steps": 16, "dt": np.geomspace(0.03, 0.22, 12).tolist()},
        "random feedback": {"scale": scales},
        "direct feedback": {"scale": scales},
        "sign symmetry": {"scale": scales},
        "Kolen-Pollack": {"decay": np.geomspace(2e-4, 0.01, 12).tolist(), "scale": scales},
        "Hopfield propagation": {"beta": 0.05, "steps": 16, "dt": 0.8},
    }

    def members(
        name: str, activations: list[str], counts: Mapping[tuple[int, ...], int], step: float = 1.0
    ) -> _Members:
        make, frozen = FAMILIES[name]
        family = "random feedback" if name == "direct feedback" else name
        return _Members(family, make(**numbers.get(name, {})), activations, counts, step, frozen)

    return [
        _Members(PLANE, _plane([1]), linear, {(8,): 1024, (16,): 1280, (32,): 1536, (64,): 512}),
        _Members(PLANE, _plane([1]), bent, {(8,): 640, (16,): 768, (32,): 768, (64,): 128}),
        _Members(PLANE, settled, linear, {(8, 8): 512, (16, 16): 768, (32, 32): 512}),
        _Members(PLANE, two_layers, linear, {(8, 8): 512, (16, 16): 1024, (32, 32): 896}),
        _Members(PLANE, two_layers, bent, {(12, 12): 32}),
        members("predictive coding", every, {(8,): 192, (32,): 192, (12, 12): 32}),
        members("random feedback", every, {(8,): 256, (32,): 256, (12, 12): 96}),
        members("direct feedback", linear, {(12, 12): 96}),
        members("sign symmetry", every, {(8,): 192, (32,): 192}),
        members("sign symmetry", linear, {(12, 12): 96}),
        members("Kolen-Pollack", every, {(8,): 192, (32,): 192}),
        members("Kolen-Pollack", linear, {(12, 12): 96}),
        members("Hopfield propagation", every, {(24,): 64}),
        members("node perturbation", every, {(24,): 96}, step=0.4),
        members("weight perturbation", every, {(24,): 48}, step=0.2),
        members("frozen layer", every, {(24,): 96}),
    ]


def _usual_kinds(
    hidden: int | Sequence[int] | None,
    activation: str | None,
    init_scale: Numbers | None,
    linear: bool,
) -> tuple[tuple[str, ...], list[Kind]]:
    """The built-in families, and their kinds.

    `linear` says whether a linear network can learn the task.
    """
    names = [name for name in ACTIVATIONS if linear or name != "linear"]
    if activation is not None:
        names = [checks.choice("activation, for this task,", activation, names)]
    known = None if hidden is None else settings.hidden_widths(hidden)
    members = _built_in_members()
    families = tuple(dict.fromkeys(group.family for group in members))
    kinds = []
    for member, name in itertools.product(members, names):
        counts = _of_known_widths(member, members, name, known) if known else member.counts
        for widths, count in counts.items() if name in member.activations else ():
            learner = Learner(member.rule, widths, ACTIVATIONS[name], frozen=member.frozen)
            # A frozen layer of tiny weights passes nothing on.
            scales = _scales(widths, init_scale, needs_large=member.frozen)
            kinds.append(
                Kind(families.index(member.family), learner, scales, count, step=member.step)
            )
    # A narrower prior has more networks of the kinds that are left, unless those are deep and slow.
    total = max(sum(kind.share for kind in kinds), _MOST / (1 if len(known or ()) > 1 else 4))
    return families, [dataclasses.replace(x, share=x.share / total) for x in kinds]


def _of_known_widths(
    group: _Members, members: Sequence[_Members], activation: str, known: tuple[int, ...]
) -> dict[tuple[int, ...], int]:
    """Gives a group's networks of the known depth the known widths.

    If its family has none of that depth, it gets a few.
    """

    def count(other: _Members) -> int:
        return sum(n for x, n in other.counts.items() if (len(x) > 1) == (len(known) > 1))

    kin = [x for x in members if x.family == group.family and activation in x.activations]
    networks = count(group) if any(map(count, kin)) else _FEWEST_OF_A_FAMILY
    return {known: networks} if networks else {}


def _spans_plane(rule: Rule) -> bool:
    return isinstance(rule, ContrastiveHebbian) and np.size(rule.gamma) * np.size(rule.eta) > 1


def _given_kinds(
    task: Task, learners: Mapping[str, Learner], init_scale: Numbers | None
) -> tuple[tuple[str, ...], list[Kind], str]:
    """The families, their kinds, and a digest. Without a learner that spans the plane, the plane is
    added in the others' networks."""
    if not learners:
        raise InputError("learners is empty. Leave it out for the built-in families.")
    plane = {name: x for name, x in learners.items() if _spans_plane(x.rule)}
    others = {name: x for name, x in learners.items() if name not in plane}
    if len(plane) > 1:
        raise InputError(
            f"Only one learner may have ranges of gamma or eta: {checks.listing(plane)}."
        )
    networks = {(tuple(x.hidden), x.activation): x for x in others.values() if x.hidden}
    added = [
        Learner(_plane(x.hidden), *key, init_scale=x.init_scale) for key, x in networks.items()
    ]
    members = [*plane.values()] or added or [Learner(contrastive_hebbian())]
    families = next(iter(plane), PLANE), *others
    kinds = []
    digests = []
    checks.distinct("The list of families", families)
    for family, family_learners in enumerate([members, *([x] for x in others.values())]):
        for learner in family_learners:
            if learner.learning_rate is not None:
                raise InputError(
                    f"The learner {families[family]!r} has a learning_rate, which is for single "
                    "trials. Leave it out; infer's own learning_rate gives a known rate."
                )
            if learner.threshold is not None or isinstance(learner.init_scale, Free):
                raise InputError(
                    f"The learner {families[family]!r} has a threshold or a Free, which only "
                    "compare_learners uses. Leave it out."
                )
            scales = init_scale if learner.init_scale is None else learner.init_scale
            share = (
                1 / 16 if family else 1 / len(family_learners) / (16 if learner.hidden[1:] else 1)
            )
            kind = Kind(family, learner, _scales(learner.hidden, scales), share)
            widths = *learner.hidden, len(task.properties)
            bias = not kind.is_linear_settling
            with checks.explained(f"The learner {families[family]!r} cannot run on this task"):
                model = dense_stack(widths, learner.activation, bias)
                digest = check_rule(model, task, learner.rule)
            kinds.append(dataclasses.replace(kind, digest=digest))
            digests += [family, digest, learner.frozen]
    return families, kinds, repr(digests)
