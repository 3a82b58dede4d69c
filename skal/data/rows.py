"""Positional access to any kind of X, and its numeric form."""

import math
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.utils import check_array

from skal._sklearn import num_samples, safe_indexing

#: An array, sparse matrix, frame, list, tensor, dict of those, or lazy Dataset.
Rows = Any


class NotNumericError(ValueError):
    """Rows have no numeric form in which distances could be measured."""


class RowView:
    """Some rows of a lazy collection, read only when they are asked for."""

    def __init__(self, base: Rows, rows: np.ndarray) -> None:
        self.base: Rows = base.base if isinstance(base, RowView) else base
        self.rows: np.ndarray = base.rows[rows] if isinstance(base, RowView) else rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> Any:
        return self.base[int(self.rows[position])]


class _Joined:
    def __init__(self, first: Rows, second: Rows) -> None:
        self.first, self.second = first, second

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def __getitem__(self, row: int) -> Any:
        n_first = len(self.first)
        return self.first[row] if row < n_first else self.second[row - n_first]


def is_lazy(X: Rows) -> bool:
    """Tell whether X gives one row at a time, as a torch Dataset does."""
    return not (
        hasattr(X, "shape")
        or isinstance(X, list | tuple | Mapping)
        or nw.dependencies.is_into_series(X)
    )


def input_of(item: Any) -> Any:
    """Return a Dataset's item without its label."""
    if isinstance(item, Mapping):
        return {key: item[key] for key in item if key not in ("label", "labels")}
    item = item[0] if isinstance(item, tuple) else item
    return np.array(item) if isinstance(item, np.memmap) else item


def as_rows(X: Rows) -> Rows:
    """Return X in a form that can be sliced by row, converting only if it must."""
    if sparse.issparse(X):
        return X.tocsr()
    if isinstance(X, Mapping):
        return {name: as_rows(part) for name, part in X.items()}
    if hasattr(X, "__array__") and not hasattr(X, "__getitem__"):
        return np.asarray(X)
    if isinstance(X, str | bytes) or not all(
        hasattr(X, method) for method in ("__len__", "__getitem__")
    ):
        raise TypeError(
            "X must be a collection of rows with a length, such as an array, a data "
            f"frame or a list; got {type(X).__name__}."
        )
    return X


def on_host(values: Any) -> Any:
    """Return a tensor in a form that NumPy can read, and anything else as it is."""
    if isinstance(values, dict):
        return {name: on_host(part) for name, part in values.items()}
    return values.detach().cpu() if hasattr(values, "detach") else values


def count_rows(X: Rows) -> int:
    """Return the number of rows of X."""
    if is_lazy(X):
        return len(X)
    if not isinstance(X, Mapping):
        return num_samples(X)
    lengths = {name: count_rows(part) for name, part in X.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"The entries of X must have one length; got {lengths}.")
    return next(iter(lengths.values()))


def take_rows(X: Rows, rows: np.ndarray | slice) -> Rows:
    """Return the rows of X at these positions, in the same kind of container."""
    if isinstance(X, Mapping):
        return {name: take_rows(part, rows) for name, part in X.items()}
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X[rows]
    if isinstance(rows, slice) and not hasattr(X, "shape"):
        rows = np.arange(rows.start, rows.stop)
    return RowView(X, np.asarray(rows)) if is_lazy(X) else safe_indexing(X, rows)


def spread_rows(X: Rows, max_rows: int) -> Rows:
    """Return up to `max_rows` evenly spaced rows of X."""
    return take_rows(X, spread_positions(count_rows(X), max_rows))


def spread_positions(n_rows: int, max_rows: int) -> np.ndarray:
    """Return up to `max_rows` evenly spaced positions."""
    return np.linspace(0, n_rows - 1, min(n_rows, max_rows)).astype(np.intp)


def as_matrix(X: Rows) -> Any:
    """Return X as finite floats, one flat row each; a float array is not copied."""
    if isinstance(X, Mapping):
        return np.hstack([as_matrix(part) for part in X.values()])
    matrix = check_array(
        on_host(X),
        accept_sparse="csr",
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
        ensure_2d=False,
        allow_nd=True,
    )
    if matrix.ndim != 2:
        matrix = matrix.reshape(len(matrix), -1)
    # Models such as trees take NaN and infinity, but distances do not.
    if not np.isfinite(np.einsum("ij->", np.atleast_2d(_stored_values(matrix)))):
        matrix = matrix.copy()
        values = _stored_values(matrix)
        values[np.isinf(values)] = np.nan
        imputer = SimpleImputer(keep_empty_features=True, copy=False)
        matrix = imputer.set_output(transform="default").fit_transform(matrix)
    return matrix


def as_dense(matrix: Any) -> np.ndarray:
    """Return a small matrix as an array, whether it is sparse or not."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _stored_values(matrix: Any) -> np.ndarray:
    return matrix.data if sparse.issparse(matrix) else matrix


def source_rows(X: Rows) -> Rows:
    """Return the user's own rows, from a collection that caches what is made of them."""
    if isinstance(X, RowView) and hasattr(X.base, "source"):
        return take_rows(X.base.source, X.rows)
    return X.source if is_lazy(X) and hasattr(X, "source") else X


def join_rows(*parts: Rows) -> Rows:
    """Return the rows of collections of the same kind, one after the other."""
    first, *others = parts = tuple(map(source_rows, parts))
    if not others:
        return first
    if isinstance(first, Mapping):
        return {name: join_rows(*(part[name] for part in parts)) for name in first}
    if is_lazy(first):
        return _Joined(first, join_rows(*others))
    if nw.dependencies.is_into_dataframe(first):
        return nw.concat(
            [nw.from_native(part, eager_only=True) for part in parts]
        ).to_native()
    if isinstance(first, list | tuple) or nw.dependencies.is_into_series(first):
        return [row for part in parts for row in part]
    if sparse.issparse(first):
        return sparse.vstack(parts, format="csr")
    return np.concatenate([on_host(part) for part in parts])


def share_of(n_rows: int, fraction: float) -> int:
    """Return ⌊fraction × n_rows⌋, such that 0.29 of 100 is 29 despite rounding."""
    return math.floor(round(fraction * n_rows, 6))
