"""Make a small JPEG of whatever holds an image: a path, bytes, pixels or a PIL image."""

import io
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from skal.campaign.shown import has_image_shape, rows_as_frame
from skal.data import Rows, count_rows
from skal.data.containers import on_host, spread_positions
from skal.data.images import SUFFIXES, TOO_LARGE, on_white, stretched

_N_EXAMPLES = 20


def is_address(value: Any) -> bool:
    """Tell whether a value is a web address, which skal never fetches."""
    return isinstance(value, str) and value.lower().startswith(("http://", "https://"))


def image_columns(show: Rows) -> list[str]:
    """Return the columns that hold mostly images, judged alike for every batch of rows."""
    examples = rows_as_frame(show, spread_positions(count_rows(show), _N_EXAMPLES))
    return [
        name for name in examples if examples[name].dropna().map(_is_image).mean() > 0.5
    ]


def thumbnails(column: pd.Series, side: int) -> list[bytes | None]:
    """Return a JPEG with this longer side for each image; None where there is none."""
    found, failures = [], []
    for number, value in enumerate(column, start=1):
        is_local = _is_image(value) and not is_address(value)
        try:
            found.append(_thumbnail(value, side) if is_local else None)
        except (OSError, *TOO_LARGE) as error:
            found.append(None)
            source = value.get("path") if isinstance(value, Mapping) else value
            name = source if isinstance(source, str | os.PathLike) else f"image {number}"
            failures.append(f"{name}: {error}")
    if failures:
        warnings.warn(
            f"{len(failures)} images in {column.name!r} cannot be shown: "
            + "; ".join(failures[:_N_EXAMPLES]),
            stacklevel=2,
        )
    return found


def _is_image(value: Any) -> bool:
    if isinstance(value := _unwrapped(value), str | os.PathLike):
        path = str(value).partition("?")[0] if is_address(value) else str(value)
        return path.lower().endswith(SUFFIXES)
    return isinstance(value, Image.Image | bytes) or has_image_shape(value)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Mapping):  # the image column of a Hugging Face data set
        return value.get("bytes") or value.get("path")
    return value


def _thumbnail(value: Any, side: int) -> bytes:
    if has_image_shape(value := _unwrapped(value)):
        image = _from_pixels(np.asarray(on_host(value)))
    elif isinstance(value, Image.Image):
        image = ImageOps.exif_transpose(value)
    else:
        with Image.open(io.BytesIO(value) if isinstance(value, bytes) else value) as file:
            file.draft(None, (side, side))  # decodes a large JPEG several times faster
            image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # converting would clip 16 bits to white
        image = _from_pixels(np.asarray(image))
    image = ImageOps.contain(on_white(image), (side, side))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return jpeg.getvalue()


def _from_pixels(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    pixels = pixels if pixels.dtype == np.uint8 else stretched(pixels)
    return Image.fromarray(pixels.squeeze())
