"""The built-in experiments. Each is named after its config file, and defines `experiment`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

    from featjax import Job

Arrays = dict[str, np.ndarray]
Sweep = Callable[[str, "Job"], "xr.Dataset"]


def prefixed(data: "xr.Dataset", prefix: str, *dims: str) -> "xr.Dataset":
    """`data` with its variables and these dimensions renamed, to share a file with others."""
    return data.rename({name: f"{prefix}_{name}" for name in [*data.data_vars, *dims]})


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
