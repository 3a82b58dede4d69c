"""Tell what a column of a raw frame holds, from a sample of its values."""

import os
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skal.data.containers import input_of, spread_positions
from skal.data.images import SUFFIXES, Photo, unwrapped

INSPECTED_ROWS = 2000
_NUMBERS = {"boolean", "decimal", "floating", "integer", "mixed-integer-float"}
_DATES = {"date", "datetime", "datetime64"}
ISO_DATES: dict[str, Any] = {"utc": True, "format": "ISO8601", "errors": "coerce"}
#: Text of many values, of which this share are numbers, is numbers with marks for gaps.
_MIN_NUMERIC_SHARE = 0.9
#: A few hundred labels cannot weigh more categories of one column than this.
MAX_CATEGORIES = 50
#: A column of many values that have this many words on average is free text.
_MIN_WORDS = 2


def column_kind(column: Any) -> str:
    """Return the name of the encoding that suits a narwhals Series."""
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        return "numbers"
    present = column.drop_nulls()
    values = pd.Series(
        present[spread_positions(len(present), INSPECTED_ROWS)].to_list(), dtype=object
    )
    found = pd.api.types.infer_dtype(values)
    if column.dtype in (nw.Datetime, nw.Date) or found in _DATES:
        return "date"
    if column.dtype == nw.Duration:
        return "durations"
    if found in _NUMBERS:
        return "untyped_numbers" if column.dtype == nw.Object else "codes"
    if not all(map(pd.api.types.is_scalar, values)):
        raise ValueError(
            f"The column {column.name!r} holds collections, such as lists. Encode it first."
        )
    return (found == "string" and _kind_of_strings(values, column.name)) or "categories"


def are_images(values: list[Any]) -> bool:
    """Tell whether the first values are all image files or arrays of pixels."""

    def is_image(value: Any) -> bool:
        if isinstance(value, str | os.PathLike):
            return str(value).lower().endswith(SUFFIXES)
        return isinstance(unwrapped(value), Photo) or np.ndim(input_of(value)) >= 2

    return all(map(is_image, values[:20]))


def _kind_of_strings(values: pd.Series, name: Any) -> str | None:
    if are_images(values.tolist()):
        raise ValueError(
            f"The column {name!r} looks like image files. Drop it, or give it to "
            "skal.encoders.ImageEncoder in a ColumnTransformer."
        )
    if _are_dates(values):
        return "date"
    if _are_numbers(values):
        return "untyped_numbers"
    is_varied = values.nunique() > min(MAX_CATEGORIES, len(values) / 2)
    return (
        "text" if is_varied and values.str.split().str.len().mean() >= _MIN_WORDS else None
    )


def _are_dates(values: pd.Series) -> bool:
    """Tell ISO dates from years and codes, which parse too, and from dated text."""
    start_as_dates = values.str.match(r"\d{4}-\d\d-\d\d").all()
    return bool(start_as_dates and pd.to_datetime(values, **ISO_DATES).notna().mean() > 0.5)


def _are_numbers(values: pd.Series) -> bool:
    """Tell measurements from codes, such as postal ones: whole numbers kept as text."""
    numbers = pd.to_numeric(values, errors="coerce")
    is_code = (numbers % 1 == 0).all() or values.str.match(r"0\d").any()
    is_varied = numbers.nunique() > MAX_CATEGORIES
    return bool(is_varied and numbers.notna().mean() >= _MIN_NUMERIC_SHARE and not is_code)
