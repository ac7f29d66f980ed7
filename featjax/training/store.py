"""Trained models and their checkpoints on disk, named by everything that shaped them."""

import contextlib
import functools
import hashlib
import inspect
import json
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import filelock
import jax
import numpy as np

from featjax import checks, machine
from featjax.checks import InputError
from featjax.datasets import Images
from featjax.files import archives, atomic
from featjax.sweeps import worker

FORMAT_VERSION = 1

_PACKAGE = Path(__file__).parent.parent
_TRAINING_CODE = ("optim.py", "training/classifier.py", "training/epochs.py", "training/network.py")
_MODEL_CODE = ("models/cpu.py", "models/layers.py")
_RENDERING_CODE = ("datasets/images.py", "datasets/trifeature_features.py")

# Edits that change no result keep the key of the file that they replace, so that stored models are
# still found. Each entry is from a file's SHA-256 to the one under which models were stored.
_SAME_RESULTS = {
    "bff515a00a7c8c150928de42d59ba3a1db6536c804476dd391eb3f3af65663ec": (  # training/classifier.py
        "b9089956a5662b515f2732b96418dab791f243c696a4f20dfdfb9ed27c05871e"
    ),
    "b0ab0f876e1f5fff0b9fac8a11f4960b0863d16ef4226cecf8478fa0000a8d92": (  # training/network.py
        "f43e880c49dffd8d09478531cb46e1171fd3042bde8ab1745a178fcf6224861c"
    ),
}


def default_folder() -> Path:
    """FEATJAX_CACHE_DIR, or else featjax's folder in the user's cache."""
    if chosen := os.environ.get("FEATJAX_CACHE_DIR"):
        return Path(chosen).expanduser()
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA")}.get(
        sys.platform
    )
    return Path(os.environ.get("XDG_CACHE_HOME") or usual or "~/.cache").expanduser() / "featjax"


def require_room(folder: Path, size: float) -> None:
    """Refuses a cache folder that cannot take `size` more bytes. Writes nothing."""
    existing = machine.nearest_existing(folder)
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot store models in {folder}. Choose another cache_dir.")
    machine.require_disk(size, folder, "cache_dir")


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        own = hashlib.sha256(part).hexdigest()
        digest.update(bytes.fromhex(_SAME_RESULTS.get(own, own)))
    return digest.hexdigest()


@functools.cache
def _source_digest(own: Any, helpers: tuple[str, ...]) -> str:
    """Of the modules that define a class and its bases, and of featjax's helpers.

    It is read once, since the class keeps its behaviour if a file is edited during a run.
    """
    sources = [(_PACKAGE / name).read_bytes() for name in helpers]
    for kind in own.__mro__:
        if kind.__module__.partition(".")[0] in ("builtins", "flax", "typing"):
            continue
        try:
            sources.append(inspect.getsource(sys.modules[kind.__module__]).encode())
        except (OSError, TypeError, KeyError):
            raise InputError(
                f"The source of {kind.__name__} cannot be read, so stored weights could outlive "
                "an edit to it. Define it in a file, or train without a cache_dir."
            ) from None
    return _digest(*sources)


def describe_images(images: Any) -> dict[str, Any]:
    """Identifies images, without drawing those that are rendered on demand."""
    if not isinstance(images, Images):
        pixels = np.ascontiguousarray(images)
        return {"shape": pixels.shape, "pixels": _digest(pixels)}
    return {
        "dataset": repr(images.dataset),
        "font": getattr(images.dataset, "font_digest", None),
        "source": _source_digest(cast(Any, type(images.dataset)), _RENDERING_CODE),
        "items": _digest(np.ascontiguousarray(images.items, "<i8")),
    }


def model_digest(model: Any) -> str:
    """Of the source of a model and of the code that trains it."""
    return _source_digest(cast(Any, type(model)), _MODEL_CODE + _TRAINING_CODE)


def describe(model: Any, recipe: Mapping[str, Any], train: Any, val: Any) -> dict[str, Any]:
    """Everything that a trained model depends on. `train` and `val` are (images, class numbers)."""
    sets = {
        name: {**describe_images(images), "labels": _digest(np.ascontiguousarray(labels, "<i8"))}
        for name, (images, labels) in {"train": train, "val": val}.items()
    }
    source = model_digest(model)
    return {"model": " ".join(repr(model).split()), "source": source, **recipe, **sets}


class Entry:
    """One model's folder. `read` and `write` take "checkpoint" or "model"."""

    def __init__(self, cache: Path, settings: Mapping[str, Any]) -> None:
        self._settings = {"format_version": FORMAT_VERSION, **settings}
        name = _digest(json.dumps(self._settings, sort_keys=True).encode())[:24]
        self.folder = cache / "models" / name

    def path(self, kind: str) -> Path:
        return self.folder / f"{kind}.npz"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for any other run that is training this model."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder / ".lock", timeout=0.5)
        while not lock.is_locked:
            worker.check()
            with contextlib.suppress(filelock.Timeout):
                lock.acquire()
        try:
            atomic.remove_unfinished(self.folder)
            atomic.write_json(self.folder / "settings.json", self._settings)
            yield
        finally:
            lock.release()

    def write(self, kind: str, tree: Any) -> None:
        leaves = jax.tree.leaves_with_path(jax.device_get(tree))
        arrays = {_name(path): leaf for path, leaf in leaves}
        archives.write(self.path(kind), {"format_version": FORMAT_VERSION, **arrays})

    def read(self, kind: str, like: Any) -> Any:
        """A tree with the shapes of `like`; None if there is none, or it is damaged."""
        path = self.path(kind)
        if not path.exists():
            return None
        arrays = archives.read(path) or {}
        leaves, tree = jax.tree.flatten_with_path(like)
        shapes = {"format_version": (), **{_name(key): leaf.shape for key, leaf in leaves}}
        if {name: array.shape for name, array in arrays.items()} != shapes:
            warnings.warn(f"{path} is damaged, so its model is trained again.", stacklevel=2)
            return None
        checks.integer(f"The format version of {path}", arrays["format_version"], 1, FORMAT_VERSION)
        return jax.tree.unflatten(tree, [arrays[_name(key)] for key, _ in leaves])


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
