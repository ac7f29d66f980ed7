"""Sets of images that are rendered on demand, and the splits made of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from featjax.base import checks
from featjax.sweeps import worker

HELD_OUT = 3


class Renderer(Protocol):
    """A frozen dataclass whose images depend on its fields and on the item alone."""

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
                f"dataset must be a Trifeature or a Navon, not {self.dataset!r}."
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

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: int | slice | np.ndarray) -> np.ndarray:
        items = self.items[rows]
        images = np.empty((*items.shape[:-1], *self.shape[1:]), np.uint8)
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
      train, val: the images. Each in `val` has a held-out value of a feature besides the target.
      held_out: each feature's values that training never sees.
    """

    train: Images
    val: Images
    held_out: dict[str, tuple[str, ...]]


def combinations(dataset: Renderer) -> np.ndarray:
    """Every combination of the features' values, one a row."""
    counts = [len(values) for values in dataset.features.values()]
    return np.indices(counts).reshape(len(counts), -1).T


def with_exemplars(dataset: Renderer, rows: np.ndarray, renders: int | np.ndarray) -> Images:
    """Exemplars 0, 1, ... of each combination. `renders` is one count, or one for each."""
    counts = np.broadcast_to(renders, len(rows))
    exemplars = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return Images(dataset, np.column_stack([np.repeat(rows, counts, axis=0), exemplars]))


def divide(
    dataset: Renderer, rows: np.ndarray, target: str, held_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray, dict[str, tuple[str, ...]]]:
    """Which combinations train and which validate, given each feature's held-out numbers."""
    names = list(dataset.features)
    column = names.index(checks.choice("feature", target, names))
    unseen = (rows[:, :, None] == held_out).any(axis=2)
    values = {
        name: tuple(dataset.features[name][i] for i in sorted(numbers))
        for name, numbers in zip(names, held_out, strict=True)
    }
    return ~unseen.any(axis=1), unseen.any(axis=1) & ~unseen[:, column], values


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
