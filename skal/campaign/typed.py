"""Show rows to a person, and read the class from what they type."""

import unicodedata
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skal.data import take_rows

_MAX_SHOWN_COLUMNS = 200


def rows_as_frame(X: Any, rows: np.ndarray) -> pd.DataFrame:
    """Return the rows as a table; one with no columns if a person could not read them."""
    part = take_rows(X, rows)
    if nw.dependencies.is_into_dataframe(part):
        columns = nw.from_native(part, eager_only=True).to_dict(as_series=False)
        return pd.DataFrame(columns, dtype=object).rename(columns=str)
    if isinstance(part, list | tuple | np.ndarray) or nw.dependencies.is_into_series(part):
        values = np.array(list(part), dtype=object)
        if values.ndim == 1:
            return pd.DataFrame({"data": values})
        if values.ndim == 2 and values.shape[1] <= _MAX_SHOWN_COLUMNS:
            return pd.DataFrame(values).add_prefix("x")
    return pd.DataFrame(index=range(len(rows)))


def match_class(typed: Any, classes: list[Any]) -> Any:
    """Return the one class that an answer stands for, whatever its case; else None."""
    for normalize in (lambda value: str(value).strip()), _loosely:
        key = normalize(typed)
        if len(found := [label for label in classes if normalize(label) == key]) == 1:
            return found[0]
    return None


def _loosely(value: Any) -> Any:
    text = " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())
    text = text.removeprefix("'").replace("\N{MINUS SIGN}", "-")
    if text in ("true", "false"):
        return text == "true"
    whole, _, decimals = text.replace(",", ".").partition(".")
    if decimals in ("", "0", "00"):  # "1,000" is no 1
        with suppress(ValueError):
            return int(whole)
    return text
