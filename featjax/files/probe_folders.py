"""The folder that a probe saves, as one model with the axes `state` and `layer`."""

import re
from pathlib import Path

import xarray as xr

from featjax.labelled.names import natural

STATES = ("trained", "untrained")
MARK = ".featjax-probe"


def is_probe(path: Path) -> bool:
    """Version 0.1 left no mark, so its folders are known by their numbered files."""
    return (path / MARK).is_file() or (path.is_dir() and any(path.glob("trained/01_*.npz")))


def is_state(path: Path) -> bool:
    return path.name in STATES and path.is_dir() and is_probe(path.parent)


def layers(folder: Path) -> dict[str, Path]:
    """One state's files in the order of the model, by the layers' names."""
    files = sorted(folder.glob("[0-9]*_*.npz"), key=lambda x: natural(x.name))
    names = [re.sub(r"^\d+_", "", x.stem) for x in files]
    return dict(
        zip(names if len(set(names)) == len(names) else [x.stem for x in files], files, strict=True)
    )


def model_name(probe: Path) -> str:
    """The model's name as the probe's results record it, or else the folder's name."""
    about = {}
    if (results := probe / "layers.nc").is_file():
        with xr.open_dataset(results, engine="h5netcdf") as data:
            about = dict(data.attrs)
    return str(about["model"]) if "architecture" in about else probe.resolve().name
