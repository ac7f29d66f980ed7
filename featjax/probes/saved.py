"""The folder of a probe's activations: `trained/` and `untrained/`, with a file for each layer."""

import os
import re
import shutil
from pathlib import Path

import numpy as np

from featjax.base import checks, machine
from featjax.files import atomic
from featjax.files.probe_folders import MARK, STATES
from featjax.probes.pooling import Activations


class SavedActivations:
    """Each state's folder is whole or absent, so that an interrupted probe can be repeated."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        existing = machine.nearest_existing(folder)
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise checks.InputError(f"Cannot write activations to {folder}.")
        if self._holds_any() and not (folder / MARK).is_file():
            raise self._other_probe_error()

    def _holds_any(self) -> bool:
        return any((self._folder / state).exists() for state in STATES)

    def _other_probe_error(self) -> checks.InputError:
        return checks.InputError(
            f"{self._folder} already holds activations, of another model, other layers or other "
            "images. Choose a new folder."
        )

    def begin(self, digest: str, states: list[str]) -> None:
        """Opens the folder for one probe. `digest` identifies the images, and how they are
        shown."""
        mark = self._folder / MARK
        others = any((self._folder / state).exists() for state in STATES if state not in states)
        if others or (self._holds_any() and mark.read_text() != digest):
            raise self._other_probe_error()
        atomic.write_bytes(mark, digest.encode())

    def has(self, state: str) -> bool:
        return (self._folder / state).exists()

    def read(self, state: str, first: Activations) -> Activations:
        """What was saved, if it begins with the `first` rows that the model gives now."""
        folder = self._folder / state
        by_layer = {}
        files = _files(first)
        if {path.name for path in folder.glob("[!.]*")} != set(files.values()):
            raise self._other_probe_error()
        for name, fresh in first.items():
            by_layer[name] = (atomic.read_arrays(folder / files[name]) or {}).get(
                "activations", np.ones(0)
            )
            stored = by_layer[name][: len(fresh)]
            rounding = 1e-4 * np.abs(fresh).max()
            if stored.shape != fresh.shape or not np.allclose(stored, fresh, 0, rounding):
                raise self._other_probe_error()
        return by_layer

    def write(self, state: str, layers: Activations, names: list[str]) -> None:
        machine.require_disk(sum(x.nbytes for x in layers.values()), self._folder, "folder")
        unfinished = self._folder / f"{MARK}-{state}"
        shutil.rmtree(unfinished, ignore_errors=True)
        for name, file in _files(layers).items():
            atomic.write_arrays(
                unfinished / file, {"activations": layers[name], "stimuli": np.array(names)}
            )
        unfinished.rename(self._folder / state)


def _files(layers: Activations) -> dict[str, str]:
    """Numbered, so that the files sort as the layers run."""
    return {
        name: f"{number:02}_{re.sub(r'[^A-Za-z0-9._-]', '_', name)[:100]}.npz"
        for number, name in enumerate(layers, start=1)
    }
