"""Trifeature: one of ten shapes, in one of ten textures and one of ten colours, on grey."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from featjax.base import checks
from featjax.datasets import images
from featjax.datasets.images import Images
from featjax.datasets.splits import FeatureDataset

COLORS = {
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "yellow": (1, 1, 0),
    "pink": (1, 0.4, 1),
    "cyan": (0, 1, 1),
    "purple": (0.3, 0, 0.5),
    "ocean": (0.1, 0.4, 0.5),
    "orange": (1, 0.6, 0),
    "white": (1, 1, 1),
}
# The side of a shape's box in its mask, a multiple of 3 for the thirds.
MASK_BOX = 510
_GREY = 0.5
_IMAGE = 0  # A random stream.


def _round(radii: list[float]) -> np.ndarray:
    """Corners at equal angles from the top, stretched to span the box."""
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    corners = np.stack([radii * np.sin(angles), radii * -np.cos(angles)], axis=1)
    return (corners - corners.min(axis=0)) / np.ptp(corners, axis=0)


# A polygon's (x, y) corners in the unit box, y downwards; or the filled cells of a 3 x 3 board.
SHAPES = {
    "triangle": [(0.5, 0), (1, 1), (0, 1)],
    "square": "### ### ###",
    "plus": ".#. ### .#.",
    "circle": _round([1.0] * 360),
    "tee": "### .#. .#.",
    "rhombus": [(1, 0), (0.72, 0.72), (0, 1), (0.28, 0.28)],
    "pentagon": _round([1.0] * 5),
    "star": _round([1, 0.382] * 5),
    "fivesquare": "#.# .#. #.#",
    "trapezoid": [(0.25, 0), (0.75, 0), (1, 1), (0, 1)],
}


@functools.cache
def shape_mask(name: str) -> np.ndarray:
    """The shape in its box, within an empty border."""
    outline = SHAPES[name]
    if isinstance(outline, str):
        board = np.array([[cell == "#" for cell in row] for row in outline.split()])
        return np.pad(board.repeat(MASK_BOX // 3, axis=0).repeat(MASK_BOX // 3, axis=1), 1)
    image = Image.new("1", (MASK_BOX, MASK_BOX))
    corners = np.round(np.array(outline) * (MASK_BOX - 1))
    ImageDraw.Draw(image).polygon(corners.ravel().tolist(), fill=1)
    return np.pad(np.array(image), 1)


def _off(x: np.ndarray) -> np.ndarray:
    """The distance to the nearest whole period, from 0 to ½."""
    return np.abs(x - np.rint(x))


def _hexgrid(u: np.ndarray, v: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    # Shifting one family by half a period leaves hexagons between the lines.
    slant = 0.75**0.5 * v
    return np.minimum(_off(u + 0.5), np.minimum(_off(u / 2 + slant), _off(u / 2 - slant))) < 0.1


def _speckle(
    chance: float, length: int, u: np.ndarray, v: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Streaks that start at random cells, each a tenth of a period wide."""
    column, row = (np.floor(10 * w).astype(np.int32) for w in (u, v))
    column = column - column.min()
    row = row - row.min()
    starts = rng.random((row.max() + length, column.max() + 1), np.float32) < chance
    height = len(starts) - length + 1
    return np.any([starts[i : i + height] for i in range(length)], axis=0)[row, column]


# Whether a point is coloured, from its coordinates in periods.
TEXTURES: dict[str, Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]] = {
    "solid": lambda u, v, rng: np.ones(u.shape, bool),
    "stripes": lambda u, v, rng: _off(u) < 0.15,
    "grid": lambda u, v, rng: np.minimum(_off(u), _off(v)) < 0.15,
    "hexgrid": _hexgrid,
    "dots": lambda u, v, rng: _off(u) ** 2 + _off(v) ** 2 < 0.4**2,
    "noise": functools.partial(_speckle, 0.5, 1),
    "triangles": lambda u, v, rng: 2 * _off(u) < v - np.floor(v),
    "zigzags": lambda u, v, rng: _off(v + _off(u)) < 0.2,
    "rain": functools.partial(_speckle, 0.05, 7),
    "pluses": lambda u, v, rng: (
        (np.minimum(_off(u), _off(v)) < 0.1) & (np.maximum(_off(u), _off(v)) < 0.35)
    ),
}


@dataclass(frozen=True)
class Trifeature(FeatureDataset):
    """The dataset of Hermann & Lampinen (2020): 10 shapes x 10 textures x 10 colours.

    Shape and texture are each turned by up to 45°, and the shape lies anywhere inside the image.
    An image depends on its features, its exemplar's number and the seed alone.

    Attributes:
      size: the image's side, in pixels.
      box: the side of the square that each shape spans; by default 4/7 of the size (128 of 224).
      period: of the textures; by default 10 pixels at 224, and at least 5. Below 10, pixels are
        sampled 2 x 2 times, or the textures would alias.
      seed: draws the exemplars and the splits.

    >>> split = Trifeature(size=64).split("shape")
    >>> split.train[:8].shape, len(split.train), len(split.val)
    ((8, 64, 64, 3), 3430, 3570)
    """

    size: int = 224
    box: Any = None
    period: Any = None
    seed: int = 0

    shared_exemplars = False
    _renders = 10
    features = MappingProxyType(
        {"shape": tuple(SHAPES), "texture": tuple(TEXTURES), "color": tuple(COLORS)}
    )

    def __post_init__(self) -> None:
        size = checks.integer("size", self.size, 16, 4096)
        box = checks.positive("box", size * 4 / 7 if self.box is None else self.box)
        period = max(5, size * 10 / 224) if self.period is None else self.period
        period = checks.positive("period", period)
        if not 6 <= box <= (size - 2) / math.sqrt(2):
            raise checks.InputError(
                f"A shape must fit a {size} px image at any angle, so box must be from 6 to "
                f"{int((size - 2) / math.sqrt(2))}, not {box:g}."
            )
        if period < 2:
            raise checks.InputError(f"period must be at least 2 pixels, not {period:g}.")
        seed = checks.integer("seed", self.seed, minimum=0)
        vars(self).update(size=size, box=box, period=period, seed=seed)

    def images(self, renders: int | None = 100) -> Images:
        """This many exemplars of each of the 1,000 combinations."""
        return super().images(renders)

    def draw(self, item: tuple[int, ...], image: np.ndarray) -> None:
        """Fills `image` with one of `Images.items`."""
        shape, texture, color = (v[i] for v, i in zip(self.features.values(), item, strict=False))
        rng = np.random.default_rng([self.seed, _IMAGE, *item])
        shape_angle, texture_angle = rng.uniform(-np.pi / 4, np.pi / 4, 2)
        reach = self.box / 2 * (np.cos(shape_angle) + abs(np.sin(shape_angle)))
        centre = rng.uniform(reach + 1, self.size - reach - 1, 2)
        left, top = (centre - reach).astype(int)
        right, bottom = np.ceil(centre + reach).astype(int)

        samples = 1 if self.period >= 10 else 2
        x, y = (
            ((np.arange(start * samples, stop * samples) + 0.5) / samples - middle).astype("f4")
            for start, stop, middle in ((left, right, centre[0]), (top, bottom, centre[1]))
        )
        mask = shape_mask(shape)
        on = images.look_up(mask, *images.rotate(x, y[:, None], shape_angle, MASK_BOX / self.box))
        u, v = images.rotate(x, y[:, None], texture_angle, 1 / self.period)
        phase = rng.random(2, np.float32)
        on &= TEXTURES[texture](u + phase[0], v + phase[1], rng)

        hits = on.view(np.uint8)
        covered = sum(hits[i::samples, j::samples] for i, j in np.ndindex(samples, samples))
        palette = _palette(color, samples**2)
        image.fill(palette[0, 0])
        image[top:bottom, left:right] = palette.take(covered, axis=0)


@functools.cache
def _palette(color: str, samples: int) -> np.ndarray:
    """The shade between grey and the colour, for each count of covered samples."""
    return np.round(255 * np.linspace([_GREY] * 3, COLORS[color], samples + 1)).astype(np.uint8)
