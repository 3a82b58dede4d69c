"""Read an image, the same way for a person and for a model."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from skal.data.containers import on_host

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
#: What holds an image that is still to be decoded, or has been.
Photo = str | os.PathLike | bytes | Image.Image
#: Pillow raises these without the name of the file; the second, if warnings are errors.
_TOO_LARGE = (Image.DecompressionBombError, Image.DecompressionBombWarning)
#: The brightest thousandth of the pixels may be hot ones, and tells nothing of the range.
_WHITE_QUANTILE = 0.999
#: An image that reaches this share of its 16 bits is read as it is. A darker one is lifted
#: by this power of what it lacks: one of 12 bits to 64% of white, and one of 8 to 54%.
_FULL_SHARE, _LIFT_POWER = 0.75, 15 / 16


def unwrapped(value: Any) -> Any:
    """Return the bytes or the path in the image column of a Hugging Face data set."""
    if isinstance(value, Mapping) and value.keys() <= {"bytes", "path"}:
        return value.get("bytes") or value.get("path")
    return value


def open_photo(value: Any, size: tuple[int, int]) -> Image.Image:
    """Return a `Photo` or an array of pixels as an upright RGB image.

    A file is decoded no larger than is needed for `size`.
    """
    photo = unwrapped(value)
    if photo is None or isinstance(photo, float):
        raise ValueError(f"X has a gap ({photo}) among its images. Leave such rows out.")
    if not isinstance(photo, Photo):
        return _on_white(_from_pixels(np.asarray(on_host(photo))))
    try:
        if isinstance(photo, Image.Image):
            image = ImageOps.exif_transpose(photo)
        else:
            with Image.open(
                io.BytesIO(photo) if isinstance(photo, bytes) else photo
            ) as file:
                file.draft("RGB", size)  # decodes a large JPEG several times faster
                image = ImageOps.exif_transpose(file)
        # `convert` would clip 16 bits and floats to white or black.
        is_deep = image.mode.startswith(("I", "F"))
        return _on_white(_from_pixels(np.asarray(image)) if is_deep else image)
    except (OSError, SyntaxError, *_TOO_LARGE) as error:
        name = (value.get("path") if isinstance(value, Mapping) else None) or photo
        name = f"of {len(name):,} bytes" if isinstance(name, bytes) else name
        raise OSError(f"Cannot read the image {name}: {error}") from error


def _from_pixels(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.dtype == np.uint8:
        return Image.fromarray(pixels)
    is_deep = pixels.dtype in (np.dtype("<u2"), np.dtype(">u2")) or (
        pixels.dtype.kind in "iu" and pixels.min() >= 0 and pixels.max() > 255
    )
    shares = _from_16_bits(pixels) if is_deep else _stretched(pixels)
    return Image.fromarray((256 * shares).clip(max=255).astype(np.uint8))


def _from_16_bits(pixels: np.ndarray) -> np.ndarray:
    """Brighten an image that fills few of its bits, as those of scanners do.

    A darker image stays darker, and no single pixel changes the others.
    """
    white = max(255, np.quantile(pixels, _WHITE_QUANTILE))
    lift = max(1, _FULL_SHARE * 65_535 / white) ** _LIFT_POWER
    return pixels / max(white, 65_535) * lift


def _stretched(pixels: np.ndarray) -> np.ndarray:
    """Take pixels of unknown range, perhaps standardised, to 0 to 1; that range stays."""
    pixels = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
    low, high = min(pixels.min(), 0), max(pixels.max(), 1)
    return (pixels - low) / (high - low)


def _on_white(image: Image.Image) -> Image.Image:
    """Return an image as RGB. Dropping its transparency could leave a drawing all black."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    paper = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
