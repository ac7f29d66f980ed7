"""Image files, as a viewer shows them."""

import io
import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps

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


def read_picture(path: Path, draft: bool = False) -> Image.Image:
    """Upright, in 8-bit sRGB, and on white where it is transparent.

    A `draft` may be smaller. It is quick, and still shows whether the file is whole.
    """
    try:
        with Image.open(path, formats=list(_FORMATS)) as file:
            if draft:
                file.draft(None, (1, 1))
            return _as_shown(ImageOps.exif_transpose(file))
    except Exception as error:  # A damaged file can fail anywhere in a decoder.
        reason = f"it is none of {', '.join(_FORMATS)}" if "identify" in str(error) else error
        raise InputError(f"{path} is not a readable image: {reason}") from None


def _as_shown(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):  # Pillow would cut these off at 255.
        values, white = np.asarray(image), 1 if image.mode == "F" else 2**16 - 1
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"its values are not between 0 and {white}, so white is unknown")
        image = Image.fromarray(np.round(values / white * 255).astype(np.uint8))
    alpha = None
    if image.has_transparency_data:
        grey, image = image.mode in ("L", "LA"), image.convert("RGBA")
        alpha, image = image.getchannel("A"), image.convert("L" if grey else "RGB")
    image = image if image.mode in _PROFILED else image.convert("RGB")
    if profile and profile[16:20].decode("latin-1") == _PROFILED[image.mode]:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" not in ImageCms.getProfileDescription(own):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, own, srgb, outputMode="RGB") or image
    image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image
