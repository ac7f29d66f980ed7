"""The cells of the rule space, over which the prior is even."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from featjax.base import checks
from featjax.sweeps.grid import axis

GAMMA = tuple(i / 8 for i in range(-12, 13))
_MAGNITUDES = 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1
ETA = (*(-x for x in reversed(_MAGNITUDES)), 0.0, *_MAGNITUDES)
_MOST_VALUES = 200


@dataclass(frozen=True)
class RuleSpace:
    """The cells' centres. A rule's place counts cells along each axis, and may be fractional.

    Places run evenly between the centres, in γ and in log |η|, and half a cell past the last.
    """

    gamma: tuple[float, ...] = GAMMA
    eta: tuple[float, ...] = ETA

    @classmethod
    def of(cls, gamma: Any, eta: Any) -> "RuleSpace":
        given = {"gamma": GAMMA if gamma is None else gamma, "eta": ETA if eta is None else eta}
        for name, values in given.items():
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


def _between(centres: np.ndarray, places: np.ndarray) -> np.ndarray:
    extended = np.pad(centres, 1, "reflect", reflect_type="odd")
    return np.interp(places, np.arange(-1, len(centres) + 1), extended)
