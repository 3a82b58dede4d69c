"""Read `subgroups` in each of its forms."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from skal._sklearn import safe_indexing


@dataclass(frozen=True)
class Subgroups:
    """The subgroup of each row, as a position in `names`.

    A name is a value, or a tuple of values for several columns. Rows with a
    missing value form a subgroup of their own, named None.
    """

    codes: np.ndarray
    names: list[Any]
    #: The columns of X that were read, if the subgroups were given that way.
    columns: list[Any] | None = None

    def read_more(self, subgroups: Any, n_rows: int, X: Any, suffix: str) -> "Subgroups":
        """Read the subgroups of `X_<suffix>`: from the same columns, unless given."""
        if subgroups is None and self.columns is None and len(self.names) > 1:
            raise ValueError(
                f"With subgroups as values, X_{suffix} needs subgroups_{suffix} too."
            )
        if subgroups is None and self.columns is not None:
            return read_subgroups(self.columns, n_rows, X, by_name=True)
        return read_subgroups(subgroups, n_rows, X)


def read_subgroups(
    subgroups: Any, n_rows: int, X: Any = None, *, by_name: bool = False
) -> Subgroups:
    """Encode values, several columns of values, or the names of columns of X."""
    if subgroups is None:
        return Subgroups(np.zeros(n_rows, dtype=np.int8), [None])
    keys = None
    if by_name or _names_columns(subgroups, n_rows, X):
        keys = as_column_keys(subgroups)
    columns = [_column_of(X, key) for key in keys] if keys else _split_columns(subgroups)
    if (length := len(columns[0])) != n_rows:
        raise ValueError(f"subgroups has {length} rows, but there are {n_rows}.")

    codes = np.zeros(n_rows, dtype=np.intp)
    names: list[tuple[Any, ...]] = [()]
    for column in columns:
        column_codes, found = pd.factorize(column, sort=True)
        values = [*found.tolist(), None]  # factorize marks a missing value with -1
        width = len(values)
        codes, cells = pd.factorize(codes * width + column_codes % width, sort=True)
        names = [(*names[cell // width], values[cell % width]) for cell in cells]
    return Subgroups(codes, names if len(columns) > 1 else [n[0] for n in names], keys)


def as_column_keys(columns: Any) -> list[Any]:
    """Return one column name or position, or several, as a list."""
    return [columns] if isinstance(columns, str | Integral) else list(columns)


def _names_columns(subgroups: Any, n_rows: int, X: Any) -> bool:
    if isinstance(subgroups, str | Integral):
        return True
    if not isinstance(subgroups, list | tuple | pd.Index) or X is None:
        return False
    if not all(isinstance(key, str | Integral) for key in subgroups):
        return False
    is_distinct = 0 < len(set(subgroups)) == len(subgroups)
    return is_distinct and len(subgroups) != n_rows


def _column_of(X: Any, key: Any) -> np.ndarray:
    if nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        if key in frame.columns:
            return frame.get_column(key).to_numpy()
    elif isinstance(X, Mapping) and key in X:
        return np.asarray(X[key])
    shape: Any = getattr(X, "shape", ())
    if isinstance(key, Integral) and len(shape) == 2 and -shape[1] <= key < shape[1]:
        column = safe_indexing(X, [key], axis=1)
        return np.ravel(column.toarray() if sparse.issparse(column) else column)
    raise ValueError(
        f"subgroups names the column {key!r}, which X does not have. If X has no column "
        "names, or an earlier step dropped that column, pass the values themselves: "
        f"subgroups=frame[{key!r}].to_numpy()."
    )


def _split_columns(values: Any) -> list[np.ndarray]:
    if nw.dependencies.is_into_dataframe(values):
        frame = nw.from_native(values, eager_only=True)
        return [column.to_numpy() for column in frame.iter_columns()]
    # A list goes through objects, or NumPy would turn NaN among strings into "nan".
    array = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
    if array.ndim not in (1, 2):
        raise ValueError(
            "subgroups must be column names, or values in one or several columns; "
            f"got {type(values).__name__} of shape {array.shape}."
        )
    return [array] if array.ndim == 1 else list(array.T)
