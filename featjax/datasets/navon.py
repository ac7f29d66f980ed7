"""Navon figures: a large letter, the shape, made of copies of a small one, the texture."""

import functools
import hashlib
import io
import string
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from featjax.base import checks
from featjax.datasets import images
from featjax.datasets.splits import MOST_HELD_OUT, Combinations, FeatureDataset

_LETTERS = tuple(string.ascii_uppercase)
_POSITIONS = 5
# The capitals of Arial Bold, which the authors used, as a share of the font size.
_CAP_HEIGHT = 0.716
# The font size at which letters are drawn, on a square twice as wide.
_EM = 256
_OVERSAMPLING = 4
_IMAGE, _SPLIT = range(2)  # Random streams.


@dataclass(frozen=True)
class Navon(FeatureDataset):
    """The dataset of Hermann & Lampinen (2020): every two different letters, black on white.

    The large letter is turned by up to 45° and moved off centre; the five exemplars move it by 8
    to 40 of 224 pixels, which may crop it. The small letters are turned by up to 45° more.

    Attributes:
      size: the image's side, in pixels. The large letter's font size is 200/224 of it.
      small: the small letters' font size and spacing; by default 8/224 of the size, and at least
        8 pixels, below which they cannot be read.
      font: a TrueType or OpenType file; by default matplotlib's DejaVu Sans Bold.
      seed: draws the exemplars and the splits.

    >>> data = Navon(size=96)
    >>> len(data.images()), len(set(data.split("shape").train.labels["shape"]))
    (3250, 23)
    """

    size: int = 224
    small: Any = None
    font: Any = None
    seed: int = 0
    font_digest: str = field(init=False, repr=False)

    shared_exemplars = False
    _renders = _POSITIONS
    features = MappingProxyType({"shape": _LETTERS, "texture": _LETTERS})

    def __post_init__(self) -> None:
        if self.font is not None:
            checks.path("font", self.font)
        size = checks.integer("size", self.size, 16, 4096)
        small = max(8, round(size * 8 / 224)) if self.small is None else self.small
        small = checks.integer("small", small, 2, size // 2)
        default = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans-Bold.ttf")
        path = default if self.font is None else Path(self.font).expanduser()
        try:
            content = path.read_bytes()
            letters = _letters(content)
        except (OSError, ValueError) as error:
            raise checks.InputError(f"{path} is not a usable font file: {error}.") from None
        vars(self).update(
            size=size,
            small=small,
            seed=checks.integer("seed", self.seed, minimum=0),
            font_digest=hashlib.sha256(content).hexdigest(),
            _masks=[np.array(letter) > 127 for letter in letters],
            _glyphs=[
                letter.resize((2 * small * _OVERSAMPLING,) * 2, Image.Resampling.BOX)
                for letter in letters
            ],
        )

    def combinations(self) -> Combinations:
        rows = super().combinations()
        return rows[rows[:, 0] != rows[:, 1]]

    def _orders(self, number: int) -> list[np.ndarray]:
        rng = np.random.default_rng([self.seed, _SPLIT, number])
        # Six different letters are held out, so that every split has as many images.
        held_out = rng.choice(len(_LETTERS), (2, MOST_HELD_OUT), replace=False)
        return [np.r_[held, np.setdiff1d(range(len(_LETTERS)), held)] for held in held_out]

    def draw(self, item: tuple[int, ...], image: np.ndarray) -> None:
        """Fills `image` with one of `Images.items`."""
        shape, texture, exemplar = item
        rng = np.random.default_rng([self.seed, _IMAGE, *item])
        shape_angle, texture_angle = rng.uniform(-np.pi / 4, np.pi / 4, 2)
        direction = rng.uniform(0, 2 * np.pi)
        distance = (exemplar % _POSITIONS + 1) * self.size / 28

        step = self.small
        cells = -(-self.size // self.small)
        grid = (np.arange(cells) + 0.5) * step - self.size / 2
        x = grid - distance * np.cos(direction)
        y = grid - distance * np.sin(direction)
        scale = _EM / (self.size * 200 / 224)
        mask = vars(self)["_masks"][shape]
        glyph = vars(self)["_glyphs"][texture]
        covered = images.look_up(mask, *images.rotate(x, y[:, None], shape_angle, scale))

        glyph = glyph.rotate(np.degrees(shape_angle + texture_angle), Image.Resampling.BILINEAR)
        # A glyph spans 2 x 2 cells, as a wide one overlaps its neighbours; each quarter is tiled.
        quarters = np.array(glyph.reduce(_OVERSAMPLING)).reshape(2, step, 2, step)
        ink = np.zeros((cells + 1, step, cells + 1, step), np.uint8)
        for i, j in np.ndindex(2, 2):
            part = ink[i : i + cells, :, j : j + cells]
            np.maximum(part, covered[:, None, :, None] * quarters[i, :, j][:, None], out=part)
        window = slice(step // 2, step // 2 + self.size)
        image[:] = 255 - ink.reshape((cells + 1) * step, -1)[window, window, None]


@functools.lru_cache(maxsize=4)
def _letters(font_file: bytes) -> list[Image.Image]:
    """Each capital, centred, with the font scaled to Arial's cap height."""
    _, top, _, bottom = ImageFont.truetype(io.BytesIO(font_file), 1000).getbbox("H")
    size = _EM * _CAP_HEIGHT * 1000 / max(bottom - top, 100)
    font = ImageFont.truetype(io.BytesIO(font_file), size)
    letters = []
    for letter in _LETTERS:
        image = Image.new("L", (2 * _EM, 2 * _EM))
        ImageDraw.Draw(image).text((_EM, _EM), letter, 255, font, anchor="mm")
        left, top, right, bottom = image.getbbox() or (0, 0, 0, 0)
        x = (left + right) // 2
        y = (top + bottom) // 2
        letters.append(image.crop((x - _EM, y - _EM, x + _EM, y + _EM)))
    if len({letter.tobytes() for letter in letters}) < len(letters):
        raise ValueError("it lacks some of the capitals A to Z")
    return letters
