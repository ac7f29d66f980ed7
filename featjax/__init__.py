"""What shapes a network's representations: its data, its architecture or its learning rule?"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from featjax import analysis, datasets, models, rules, training
    from featjax.configuration import get_config
    from featjax.files.labelled import Labelled, Representation
    from featjax.files.labelling import label
    from featjax.files.representations import read, read_representations
    from featjax.files.rsatoolbox import write_rdms
    from featjax.forecast import dry_run
    from featjax.probes.function import probe
    from featjax.report.claims import Claim
    from featjax.runner import Result, load, run
    from featjax.sweeps.function import sweep

__version__ = "0.1.0"
__all__ = [
    "Claim",
    "Labelled",
    "Representation",
    "Result",
    "analysis",
    "datasets",
    "dry_run",
    "get_config",
    "label",
    "load",
    "models",
    "probe",
    "read",
    "read_representations",
    "rules",
    "run",
    "sweep",
    "training",
    "write_rdms",
]

_HOMES = {
    "Claim": "report.claims",
    "Labelled": "files.labelled",
    "Representation": "files.labelled",
    "Result": "runner",
    "dry_run": "forecast",
    "get_config": "configuration",
    "label": "files.labelling",
    "load": "runner",
    "probe": "probes.function",
    "read": "files.representations",
    "read_representations": "files.representations",
    "run": "runner",
    "sweep": "sweeps.function",
    "write_rdms": "files.rsatoolbox",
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
