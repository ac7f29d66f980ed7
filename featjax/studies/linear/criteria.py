"""Criteria that the claims of several experiments share."""

from typing import Any

import xarray as xr

# From this initial scale up, one hidden layer starts with "large" weights (section 1.4 has 0.1).
LARGE_SCALE = 0.03


def bounds(data: xr.Dataset) -> dict[str, float]:
    """What each hallmark's measure must exceed.

    The unit of time is τ = 1 / (λ s), the time constant of the slowest followed level, so that the
    criteria do not depend on the learning rate. The lag must exceed τ, the illusion must exceed
    half an activation held for τ, and there must be a plateau.
    """
    tau = data.attrs["time_constant"]
    return {"lag": tau, "plateaus": 0.5, "illusion": tau / 2}


def count(data: xr.Dataset, prefix: str = "") -> xr.DataArray:
    """How many hallmarks each network shows; missing if it learned nothing."""
    total: Any = sum(shown(data, prefix).values())
    return total.where(data[f"{prefix}plateaus"].notnull())


def shown(data: xr.Dataset, prefix: str = "") -> dict[str, Any]:
    """Whether each network shows each hallmark. A missing measure shows nothing."""
    return {name: data[prefix + name] > bound for name, bound in bounds(data).items()}


def delay(time: xr.DataArray, diverged: xr.DataArray, epochs: int, **pair: list[str]) -> Any:
    """For each seed, how many epochs longer the first of a pair takes to converge than the second.

    A network that has not converged takes at least the whole run, so the sign is right if either
    one has. `pair` names a dimension and two of its labels.
    """
    ((dim, _),) = pair.items()
    time, diverged = time.sel(pair), diverged.sel(pair)
    first, second = (x.drop_vars(dim) for x in time.fillna(epochs).transpose(dim, ...))
    return (first - second).where(time.notnull().any(dim) & ~diverged.any(dim))
