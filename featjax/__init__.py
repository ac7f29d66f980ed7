"""What shapes a network's representations: its data, its architecture or its learning rule?"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from featjax import analysis, datasets, models, rules, training
    from featjax.configuration import get_config
    from featjax.forecast import dry_run
    from featjax.probes.function import probe
    from featjax.report.claims import Claim
    from featjax.representations.exporting import write_rdms
    from featjax.representations.reading import Representation, read_representations
    from featjax.runner import Result, load, run
    from featjax.sweeps.function import sweep

__version__ = "0.1.0"
__all__ = [
    "Claim",
    "Representation",
    "Result",
    "analysis",
    "datasets",
    "dry_run",
    "get_config",
    "load",
    "models",
    "probe",
    "read_representations",
    "rules",
    "run",
    "sweep",
    "training",
    "write_rdms",
]

_HOMES = {
    "Claim": "report.claims",
    "Representation": "representations.reading",
    "Result": "runner",
    "dry_run": "forecast",
    "get_config": "configuration",
    "load": "runner",
    "probe": "probes.function",
    "read_representations": "representations.reading",
    "run": "runner",
    "sweep": "sweeps.function",
    "write_rdms": "representations.exporting",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `featjax --help` does not wait for JAX.
    if name in _HOMES:
        return getattr(importlib.import_module(f"featjax.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"featjax.{name}")
    raise AttributeError(f"module 'featjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
