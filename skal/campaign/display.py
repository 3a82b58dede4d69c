"""Put rows into the form in which a person sees them: a table, text and thumbnails."""

import io
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from skal.campaign.ids import RowIds
from skal.data import Rows, as_rows, count_rows, take_rows
from skal.data.containers import (
    Frame,
    Sparse,
    container,
    input_of,
    is_frame,
    is_lazy,
    on_host,
    spread_positions,
)
from skal.data.images import SUFFIXES, open_photo, unwrapped

_MAX_SHOWN_COLUMNS = 200
#: Control characters and halves of emoji, which XML and UTF-8 cannot hold.
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MIN_IMAGE_SIDE = 8
#: The keys under which Datasets keep their answers, such as "y" or "class_name".
_ANSWER_KEY = re.compile(
    r"((true|gold|fine|coarse|class)[_ ]?)?(y|label|target|class)(e?s)?"
    r"([_ ]?(true|id|idx|index|name)s?)?",
    re.IGNORECASE,
)
_N_EXAMPLES = 20


def read_show(show: Any, ids: RowIds) -> Rows:
    """Return what is to be shown for each row of X; by default, X."""
    show = ids.X if show is None else as_rows(show)
    ids.check_column(show, "show")
    if count_rows(show) != ids.n_rows:
        raise ValueError(f"show has {count_rows(show)} rows; the pool has {ids.n_rows}.")
    return show


def rows_as_frame(X: Rows, rows: np.ndarray) -> pd.DataFrame:
    """Return the rows as a table; one with no columns if a person could not read them."""
    columns = _columns(take_rows(X, rows), "data") if len(rows) else {}
    cells = {name: np.fromiter(column, object) for name, column in columns.items()}
    return pd.DataFrame(cells, index=range(len(rows)), dtype=object)


def as_plain_text(value: Any) -> str:
    """Return a value as text that any file can hold; a gap is empty."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return _UNWRITABLE.sub("\N{REPLACEMENT CHARACTER}", str(value))


def has_image_shape(value: Any) -> bool:
    """Tell whether a value is an array of pixels, with its channels first, last or none."""
    shape = tuple(getattr(value, "shape", ()))
    if len(shape) == 3 and {shape[0], shape[2]} & {1, 3, 4}:
        shape = shape[:2] if shape[2] in (1, 3, 4) else shape[1:]
    return len(shape) == 2 and min(shape) >= _MIN_IMAGE_SIDE


def _without_answer(item: Any) -> Any:
    item = input_of(item)
    if not isinstance(item, Mapping):
        return item
    return {key: item[key] for key in item if not _ANSWER_KEY.fullmatch(str(key))}


def _columns(part: Rows, name: str) -> dict[str, Any]:
    if isinstance(part, Mapping):
        found = {key: _columns(values, str(key)) for key, values in part.items()}
        return {
            inner if inner == str(key) else f"{key} {inner}": column
            for key, columns in found.items()
            for inner, column in columns.items()
        }
    if is_frame(part):
        columns = Frame(part).frame.to_dict(as_series=False)
        return {str(key): column for key, column in columns.items()}
    if is_lazy(part):  # people must not see a Dataset's own labels
        values = [_without_answer(part[row]) for row in range(len(part))]
    elif isinstance(container(part), Sparse):
        return {}
    else:
        values = list(on_host(part))
    is_vector = isinstance(values[0], list | tuple) or getattr(values[0], "ndim", 0) > 0
    if not is_vector or has_image_shape(values[0]):
        return {name: values}
    table = np.array([v.tolist() if hasattr(v, "tolist") else v for v in values], object)
    if table.ndim == 1:
        return {name: table}
    if table.ndim == 2 and table.shape[1] <= _MAX_SHOWN_COLUMNS:
        return {f"x{place}": column for place, column in enumerate(table.T)}
    return {}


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
    value = unwrapped(value)
    if isinstance(value, str | os.PathLike):
        path = str(value).partition("?")[0] if is_address(value) else str(value)
        return path.lower().endswith(SUFFIXES)
    return isinstance(value, Image.Image | bytes) or has_image_shape(value)


def _thumbnail(value: Any, side: int) -> bytes:
    image = ImageOps.contain(open_photo(value, (side, side)), (side, side))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()
