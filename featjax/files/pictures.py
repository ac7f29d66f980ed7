"""Image files, as a viewer shows them."""

import contextlib
import io
import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, ImageSequence

from featjax.base.checks import InputError

# Pillow tells a format by the content, and would hand an EPS file to Ghostscript.
_FORMATS = {
    "AVIF": (".avif",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "JPEG2000": (".jp2", ".j2k"),
    "PNG": (".png", ".apng"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "TGA": (".tga",),
}
# A phone's photos cannot be read. They count as images, so that they are refused and not skipped.
ENDINGS = (*itertools.chain(*_FORMATS.values()), ".heic", ".heif")
_PROFILED = {"L": "GRAY", "RGB": "RGB ", "CMYK": "CMYK"}
# Cameras store 10 to 14 bits in files of 16, and nothing in the file says so.
_FEWER_BITS = 2**14
_SUBFILE_TYPE = 254


def read_picture(path: Path, white: float | None = None, draft: bool = False) -> Image.Image:
    """Upright, in 8-bit sRGB, and on white where it is transparent.

    `white` is its value in a file of more than 8 bits. A `draft` may be smaller. It is quick, and
    still shows whether the file is whole.
    """
    try:
        with Image.open(path, formats=list(_FORMATS)) as file:
            _require_one_page(file)
            deep = any(";16" in str(tile.args) for tile in file.tile) and file.format != "BMP"
            if draft:
                file.draft(None, (1, 1))
            image = ImageOps.exif_transpose(file)
            return _as_shown(_in_8_bits(image, deep, white), image.info.get("icc_profile"))
    except Exception as error:  # A damaged file can fail anywhere in a decoder.
        reason = f"it is none of {', '.join(_FORMATS)}" if "identify" in str(error) else error
        raise InputError(f"{path} is not a readable image: {reason}") from None


def _require_one_page(file: Image.Image) -> None:
    """A phone's JPEG, and a TIFF, may also hold previews of their picture."""
    if file.format == "MPO" or getattr(file, "n_frames", 1) == 1:
        return
    pages = ImageSequence.Iterator(file)
    if (count := sum(not getattr(x, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & 1 for x in pages)) > 1:
        raise ValueError(f"it has {count:,} pages or frames. Save each as a file")
    file.seek(0)


def _in_8_bits(image: Image.Image, deep: bool, white: float | None) -> Image.Image:
    """Pillow would cut grey values off at 255. Of `deep` colours, it has kept the top 8 bits."""
    if not image.mode.startswith(("I", "F")):
        dark = deep and 0 < np.asarray(image.convert("RGB")).max() < _FEWER_BITS >> 8
        if deep and (dark if white is None else white != 2**16 - 1):
            raise ValueError(
                "its colours may use fewer than its 16 bits. If so, save it in 8 bits; if not, "
                "give white=65535, or --white=65535"
            )
        return image
    values = np.asarray(image)
    most = white or (1 if image.mode == "F" else 2**16 - 1)
    fewer = white is None and image.mode != "F" and 0 < values.max() < _FEWER_BITS
    if fewer or not (values.min() >= 0 and values.max() <= most):
        raise ValueError(
            f"its values run from {values.min():g} to {values.max():g}, so white is unclear. Give "
            "it with white=, or --white, as in 4095 for 12 bits"
        )
    return Image.fromarray(np.round(values / most * 255).astype(np.uint8))


def _as_shown(image: Image.Image, profile: bytes | None) -> Image.Image:
    alpha = None
    if image.has_transparency_data:
        grey = image.mode in ("L", "LA")
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
        image = image.convert("L" if grey else "RGB")
    image = image if image.mode in _PROFILED else image.convert("RGB")
    if profile and profile[16:20].decode("latin-1") == _PROFILED[image.mode]:
        with contextlib.suppress(OSError, ImageCms.PyCMSError):  # Viewers ignore a damaged one.
            source_profile = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "sRGB" not in ImageCms.getProfileDescription(source_profile):
                srgb = ImageCms.createProfile("sRGB")
                image = (
                    ImageCms.profileToProfile(image, source_profile, srgb, outputMode="RGB")
                    or image
                )
    image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image
