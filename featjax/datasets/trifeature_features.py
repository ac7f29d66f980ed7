"""Trifeature's ten shapes, ten textures and ten colours."""

import functools
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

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
    column, row = column - column.min(), row - row.min()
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
