"""What `infer` returns."""

import dataclasses

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from featjax.plots import inference
from featjax.plots.style import signed


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Inference:
    """Which rules could have made some recordings.

    Attributes:
      probability: (gamma, eta), adding up to 1. η is that at `attrs["learning_rate"]`.
      plausible: (gamma, eta): the fewest cells that hold 90% of it.
      fits: whether any rule of the space explains the data. If not, the two above mean nothing.
      reasons: why not; or why some subjects were left out.
      subjects: each one's own `probability` and `fits`, and the best-fitting network's
        `best_gamma`, `best_eta`, `best_init_scale`, `best_metric` and `epochs_per_time`. `error`
        and `rdms` are the data, and `fitted_error` and `fitted_rdms` that network's curves, over
        `fitted_epoch`.
    """

    probability: xr.DataArray
    plausible: xr.DataArray
    fits: bool
    reasons: tuple[str, ...]
    subjects: xr.Dataset

    @property
    def likeliest(self) -> tuple[float, float]:
        """The γ and η of the most probable cell."""
        cell = self.probability.isel(self.probability.argmax(...))
        return cell.gamma.item(), cell.eta.item()

    def figure(self) -> Figure:
        """The map with its 90% region, and the best-fitting curves over the data."""
        return inference.figure(self.probability, self.plausible, self.fits, self.subjects)

    def __repr__(self) -> str:
        if not self.fits:
            return f"No rule of the space explains these recordings: {'; '.join(self.reasons)}."
        inside, (gamma, eta) = np.argwhere(self.plausible.values), self.likeliest
        spans = [
            " to ".join(dict.fromkeys(map(signed, self.plausible[dim].values[ends])))
            for dim, ends in zip(("gamma", "eta"), np.sort(inside, 0)[[0, -1]].T, strict=True)
        ]
        lines = [
            f"The likeliest rule is γ = {signed(gamma)}, η = {signed(eta)}.",
            f"The 90% region has {len(inside)} of {self.plausible.size} rules, with γ {spans[0]} "
            f"and η {spans[1]}.",
            f"η is for a learning rate of {self.probability.attrs['learning_rate']:g}. At another, "
            "it scales with the rate.",
        ]
        return "\n".join([*lines, *(f"Left out: {reason}." for reason in self.reasons)])
