"""Make a small JPEG of whatever holds an image: a path, bytes, pixels or a PIL image."""

import io
import os
import warnings
from typing import Any

import pandas as pd
from PIL import Image, ImageOps

from skal.campaign.shown import has_image_shape, rows_as_frame
from skal.data import Rows, count_rows
from skal.data.containers import spread_positions
from skal.data.images import SUFFIXES, open_photo, unwrapped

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
        except OSError as error:
            found.append(None)
            failures.append(f"number {number}: {error}")
    if failures:
        warnings.warn(
            f"{len(failures)} images in {column.name!r} cannot be shown: "
            + "; ".join(failures[:_N_EXAMPLES]),
            stacklevel=2,
        )
    return found


def _is_image(value: Any) -> bool:
    if isinstance(value := unwrapped(value), str | os.PathLike):
        path = str(value).partition("?")[0] if is_address(value) else str(value)
        return path.lower().endswith(SUFFIXES)
    return isinstance(value, Image.Image | bytes) or has_image_shape(value)


def _thumbnail(value: Any, side: int) -> bytes:
    image = ImageOps.contain(open_photo(value, (side, side)), (side, side))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return jpeg.getvalue()
