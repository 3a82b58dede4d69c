"""Read class labels in any of the forms that users hold them in."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite, column_or_1d

from skal.data.alignment import check_aligned
from skal.data.containers import Rows, count_rows, on_host


def read_labels(y: Any, X: Rows, name: str = "y") -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the rows of X that have a label in `y`, and those labels."""
    if y is None:
        raise ValueError(
            f"This requires {name} to be passed, but the target {name} is None."
        )
    check_aligned(y, X, name)
    column = as_column(y)
    if column.ndim != 1 and column.shape[1:] != (1,):
        raise ValueError(
            f"{name} should be a 1d array with one label a row; got shape {column.shape}. "
            "Multi-label and multi-output targets are not supported."
        )
    if len(column) != (n_rows := count_rows(X)):
        raise ValueError(
            f"Found inconsistent numbers of samples: {name} has {len(column)} labels "
            f"for {n_rows} rows."
        )
    if column.ndim == 2:
        column = column_or_1d(column, warn=True)
    present = ~find_gaps(column)
    return present, as_labels(column if present.all() else column[present], name)


def read_complete_labels(y: Any, X: Rows, name: str = "y") -> np.ndarray:
    """Return the labels of a `y` that must have no gaps."""
    present, labels = read_labels(y, X, name)
    if not present.all():
        raise ValueError(
            f"{name} has gaps (missing or blank) in {(~present).sum()} rows; every row "
            "needs a label."
        )
    return labels


def as_column(y: Any) -> np.ndarray:
    """Return `y` as an array in which gaps have not changed the type of the labels."""
    if isinstance(y, list | tuple):
        return np.asarray(y, dtype=object)
    if np.ma.isMaskedArray(y):
        return np.asarray(y.tolist(), dtype=object)
    if nw.dependencies.is_into_series(y):
        series = nw.from_native(y, series_only=True)
        if series.null_count():
            return np.asarray(series.to_list(), dtype=object)
    return np.asarray(on_host(y))


def find_gaps(column: np.ndarray) -> np.ndarray:
    """Return a mask of the entries that are None, NaN, NA or blank text."""
    if column.dtype.kind not in "OU":
        return pd.isna(column)
    if pd.api.types.infer_dtype(column) != "string":  # its entries may have no hash
        return pd.isna(column) | np.fromiter(map(_is_blank, column), bool, len(column))
    codes, found = pd.factorize(column)  # gives -1 for what is missing
    return np.array([*map(_is_blank, found), True])[codes]


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def as_labels(values: np.ndarray, name: str = "y") -> np.ndarray:
    """Return complete labels in their natural dtype, or say why they are no classes."""
    if values.dtype == object and pd.api.types.infer_dtype(values) != "string":
        if not all(pd.api.types.is_scalar(value) for value in values):
            raise ValueError(
                f"{name} must hold one label a row. Multi-label targets are not supported."
            )
        if any(isinstance(value, str) for value in values):
            raise ValueError(f"{name} mixes text with other types of label.")
        values = np.array(values.tolist())
        if values.dtype == object:
            raise ValueError(
                f"Unknown label type: {name} must hold numbers, booleans or strings."
            )
    if values.dtype.kind == "f":
        assert_all_finite(values, input_name=name)
        if (values % 1).any():
            raise ValueError(
                f"Unknown label type: continuous. {name} must hold class labels, not "
                "the values of a regression target."
            )
    return values


def distinct(labels: np.ndarray) -> np.ndarray:
    """Return the sorted classes among `labels`; quick for Python strings too."""
    return np.unique(pd.unique(labels) if labels.dtype == object else labels)


def class_codes(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return labels as positions in the sorted `classes`; quick for Python strings too."""
    if labels.dtype != object:
        return np.searchsorted(classes, labels)
    codes, found = pd.factorize(labels)
    return np.searchsorted(classes, found)[codes]


def fold_answers(answers: list[Any], spellings: dict[Any, Any]) -> list[Any]:
    """Give each text the class that it matches but for case and spaces.

    `spellings` has the class for each known name. Among new spellings of one word, the
    tidy and common one becomes the class. A text that matches several becomes None.
    """
    spellings, counts = dict(spellings), Counter(a for a in answers if isinstance(a, str))
    for text in sorted(counts, key=lambda text: (text != text.strip(), -counts[text])):
        if text not in spellings:
            key = folded(text)
            found = {
                label
                for name, label in spellings.items()
                if isinstance(name, str) and folded(name) == key
            }
            spellings[text] = found.pop() if len(found) == 1 else None if found else text
    return [spellings.get(a, a) if isinstance(a, Hashable) else a for a in answers]


def folded(value: Any) -> str:
    """Return a value as text, without differences of case and spacing."""
    return " ".join(unicodedata.normalize("NFC", str(value)).casefold().split())


@contextmanager
def ignoring_class_count_warning() -> Iterator[None]:
    """Silence scikit-learn's doubt that a few labels of many classes are classes."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes is greater")
        yield
