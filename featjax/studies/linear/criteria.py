"""When a network counts as showing each hallmark."""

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


def shown(data: xr.Dataset, prefix: str = "") -> dict[str, Any]:
    """Whether each network shows each hallmark. A missing measure shows nothing."""
    return {name: data[prefix + name] > bound for name, bound in bounds(data).items()}
