"""All that passes between the simulator and a back end."""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from featjax.linear.basis import Basis, most_widths
from featjax.linear.settings import CURVES, Settings

TERMS = ("contrastive", "hebbian", "total")


@dataclass(frozen=True)
class Problem:
    """What a simulation's networks share, in the singular basis. Arrays are built on first use."""

    settings: Settings

    @functools.cached_property
    def basis(self) -> Basis:
        return Basis.of(self.settings.task, self.settings.hidden)

    @functools.cached_property
    def items(self) -> tuple[np.ndarray, np.ndarray]:
        """Inputs x and targets y. If the problem is `diagonal`, they are I and diag(s)."""
        return self.basis.stand_ins(self.settings.task)

    @property
    def diagonal(self) -> bool:
        return self.settings.task.orthonormal

    @property
    def widths(self) -> tuple[int, ...]:
        return self.basis.inputs.width, *self.settings.hidden, self.basis.outputs.width

    @property
    def most_widths(self) -> tuple[int, ...]:
        """A bound on `widths` that costs nothing, and is exact for a diagonal problem."""
        return most_widths(self.settings.task, self.settings.hidden)

    @property
    def most_items(self) -> int:
        inputs, *_, outputs = self.most_widths
        return inputs if self.diagonal else min(len(self.settings.task.items), inputs + outputs)

    @property
    def wide(self) -> bool:
        """Whether a diagonal task is so much wider than the network that its map is best never
        formed."""
        inputs, *_, hidden, outputs = self.most_widths
        cheaper = hidden * (2 * (inputs + outputs) + hidden) < 3 * inputs * outputs
        return self.diagonal and hidden < len(self.settings.task.modes.s) and cheaper

    @property
    def operations(self) -> int:
        """The multiplications and additions in one epoch's matrix products.

        It is exact for `one_step` on a diagonal problem, and otherwise rough.
        """
        settings = self.settings
        widths = self.most_widths
        inputs, *_, hidden, outputs = widths
        if self.diagonal and settings.dynamics == "one_step":
            wide = 4 * (inputs + outputs) * hidden**2 + 2 * hidden**3
            return wide if self.wide else 6 * inputs * outputs * hidden
        weights = sum(a * b for a, b in itertools.pairwise(widths))
        among_hidden = sum(width**2 for width in settings.hidden)
        rows = min(self.most_items, 2 * hidden)
        settling = {"one_step": 0, "steady": hidden, "euler": settings.euler_updates * rows}
        return 6 * (self.most_items * weights + settling[settings.dynamics] * among_hidden)

    @property
    def record(self) -> frozenset[str]:
        """The curves that were asked for, and the two that reveal divergence."""
        return frozenset({"settled_error", "weight_norm", *self.settings.record} & set(CURVES))

    @functools.cached_property
    def pushes(self) -> list[np.ndarray]:
        """A fixed random sign for each weight: the direction of its nudges."""
        rng = np.random.default_rng(0)
        signs = np.array([-1, 1], self.settings.dtype)
        return [rng.choice(signs, (b, a)) for a, b in itertools.pairwise(self.widths)]


class RuleParameters(NamedTuple):
    """A point in the space of rules, and its step size."""

    gamma: Array | np.ndarray
    eta: Array | np.ndarray
    learning_rate: Array | np.ndarray


class Networks(NamedTuple):
    """A chunk: each layer's weights, (network, out, in), and the rule's arrays, (network,)."""

    weights: list[np.ndarray]
    rule: RuleParameters


class Stops(NamedTuple):
    """The epochs at which to record.

    Attributes:
      gaps: for each stop, the epochs since the one before.
      nudges: on the way to each stop, first multiply every weight by 1 + nudge × its push.
    """

    gaps: Int[np.ndarray, " stop"]
    nudges: Float[np.ndarray, " stop"]


class Backend(Protocol):
    """One way to train the networks of a `Problem`. `conformance.py` says what each must pass."""

    @property
    def name(self) -> str: ...

    def chunk_size(self, cells: int, largest: int) -> int:
        """The size, near `largest` at most, of the chunks into which to split `cells`."""
        ...

    def prepare(self, networks: int, stops: int, gaps: np.ndarray) -> None:
        """Gets ready for calls of up to so many networks and stops, in a run with these gaps."""
        ...

    def advance(
        self, networks: Networks, stops: Stops
    ) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        """The weights at the last stop, and `Problem.record` as (network, stop, ...). Thread-safe.

        `update_norm` is summed since the stop before. Once a network's weights or error are not
        finite, its later values may be anything. The given weights may be overwritten.
        """
        ...
