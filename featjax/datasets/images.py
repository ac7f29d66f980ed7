"""Sets of images that are rendered on demand, and what the built-in datasets draw them with."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from featjax.base import checks
from featjax.sweeps import worker

_BLOCK = 256


class Renderer(Protocol):
    """Anything whose images depend on its own settings and on the item alone."""

    @property
    def size(self) -> int: ...

    @property
    def features(self) -> Mapping[str, tuple[str, ...]]: ...

    def draw(self, item: tuple[int, ...], image: np.ndarray) -> None: ...


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """Images that are drawn when indexed: `images[:8]`, or `np.asarray(images)` for all.

    They are uint8, (image, height, width, RGB).

    Attributes:
      dataset: what draws them.
      items: a row for each image: the number of each feature's value, and then the exemplar's.
    """

    dataset: Renderer
    items: np.ndarray

    def __post_init__(self) -> None:
        if not all(hasattr(self.dataset, name) for name in ("size", "features", "draw")):
            raise checks.InputError(
                f"dataset must have size, features and draw, not {self.dataset!r}."
            )
        shape = getattr(self.items, "shape", ())
        columns = len(self.dataset.features) + 1
        if shape[1:][-1:] != (columns,) or self.items.dtype.kind not in "iu":
            raise checks.InputError(f"items must be an array of whole numbers, (image, {columns}).")

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """Each feature's value in each image, by name."""
        features = self.dataset.features.items()
        return {
            name: np.array(values)[self.items[:, i]] for i, (name, values) in enumerate(features)
        }

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self), self.dataset.size, self.dataset.size, 3

    def digest(self) -> str:
        """Changes with any of the items, and with any pixel of their images."""
        total = hashlib.sha256(repr((dict(self.dataset.features), self.items.tolist())).encode())
        for start in range(0, len(self), _BLOCK):
            total.update(self[start : start + _BLOCK].data)
        return total.hexdigest()

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: int | slice | np.ndarray) -> np.ndarray:
        items = self.items[rows]
        images = np.zeros((*items.shape[:-1], *self.shape[1:]), np.uint8)
        flat = items.reshape(-1, items.shape[-1]).tolist()
        for item, image in zip(flat, images.reshape(-1, *self.shape[1:]), strict=True):
            worker.check()
            self.dataset.draw(tuple(item), image)
        return images

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"{len(self):,} images of {self.dataset!r}"


class Split(NamedTuple):
    """One split of a classification task.

    Attributes:
      train, val: the images. Each in `val` has a held-out value of a feature besides the target, if
        there is any.
      held_out: each feature's values that training never sees.
    """

    train: Images
    val: Images
    held_out: dict[str, tuple[str, ...]]


def rotate(
    x: np.ndarray, y: np.ndarray, angle: float, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """Image coordinates in the frame of something turned anticlockwise by `angle` radians."""
    cos = np.float32(scale * np.cos(angle))
    sin = np.float32(scale * np.sin(angle))
    return cos * x - sin * y, sin * x + cos * y


def look_up(mask: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """A square mask with an empty border, at pixel offsets from its centre; empty beyond it."""
    side = len(mask)
    column, row = (np.clip(w + side / 2, 0, side - 1).astype(np.int32) for w in (u, v))
    return mask.ravel().take(row * side + column)
