"""Every difference between the containers that rows come in."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.utils import check_array

from skal._sklearn import num_samples, safe_indexing

#: An array, sparse matrix, frame, list, tensor, dict of those, or torch Dataset.
Rows = Any
Positions = np.ndarray | slice


class NotNumericError(ValueError):
    """Rows have no numeric form in which distances could be measured."""


class Container:
    """What skal does with rows, as it does it for a list or a Series.

    `container(X)` gives the subclass for X. Rows come back in X's own kind of container,
    since that is what the user's estimator reads.
    """

    def __init__(self, X: Rows) -> None:
        self.X = X

    def __len__(self) -> int:
        return num_samples(self.X)

    @property
    def row_cells(self) -> int:
        """The number of values that a row holds."""
        return max(1, math.prod(getattr(self.X, "shape", ())[1:]))

    def take(self, rows: Positions) -> Rows:
        """Return the rows at these positions."""
        return safe_indexing(self.X, np.r_[rows])

    def join(self, others: Iterable[Rows]) -> Rows:
        """Return these rows, and then those of other containers of this kind."""
        return [row for part in (self.X, *others) for row in part]

    def columns(self) -> Iterator[np.ndarray]:
        """Yield the values of each column."""
        dtype = None if hasattr(self.X, "dtype") else object
        return iter(np.asarray(on_host(self.X), dtype).reshape(len(self), -1).T)

    def column(self, key: Any) -> np.ndarray | None:
        """Return the column of this name or position; None if there is none."""
        shape: Any = getattr(self.X, "shape", ())
        if isinstance(key, Integral) and len(shape) == 2 and -shape[1] <= key < shape[1]:
            return np.ravel(as_dense(on_host(safe_indexing(self.X, [key], axis=1))))
        return None

    def checksums(self) -> np.ndarray:
        """Return a number for each row that its copies share; -1 if it cannot be read."""
        return _hash_bytes(map(_as_bytes, on_host(self.X)))


class Array(Container):
    """A NumPy array, a memory map or a tensor."""

    def take(self, rows: Positions) -> Rows:
        """Return the rows at these positions; a view, for a slice."""
        is_numpy = isinstance(self.X, np.ndarray)
        return self.X[rows] if is_numpy else safe_indexing(self.X, rows)

    def join(self, others: Iterable[Rows]) -> Rows:
        """Return an array of these rows and the others."""
        return np.concatenate([on_host(part) for part in (self.X, *others)])

    def checksums(self) -> np.ndarray:
        """Hash numbers all at once, and anything else row by row."""
        X = self.X
        if isinstance(X, np.ndarray) and X.dtype.kind in "iuf" and X.itemsize % 4 == 0:
            return _hash_numbers(X)
        return super().checksums()


class Sparse(Container):
    """A CSR matrix."""

    @property
    def row_cells(self) -> int:
        """The number of values that an average row stores."""
        return self.X.nnz // max(1, self.X.shape[0]) + 1

    def take(self, rows: Positions) -> Rows:
        """Return the rows at these positions."""
        return self.X[rows]

    def join(self, others: Iterable[Rows]) -> Rows:
        """Return a CSR matrix of these rows and the others."""
        return sparse.vstack([self.X, *others], format="csr")

    def columns(self) -> Iterator[np.ndarray]:
        """Yield each column, with its zeros."""
        return (column.toarray().ravel() for column in sparse.csr_matrix(self.X.T))

    def checksums(self) -> np.ndarray:
        """Hash what each row stores."""
        X = self.X.sorted_indices()
        spans = map(slice, X.indptr[:-1], X.indptr[1:])
        return _hash_bytes(X.indices[s].tobytes() + X.data[s].tobytes() for s in spans)


class Frame(Container):
    """A data frame of pandas, polars or Arrow."""

    @property
    def frame(self) -> Any:
        """The frame, as narwhals shows it."""
        return nw.from_native(self.X, eager_only=True)

    def take(self, rows: Positions) -> Rows:
        """Return the rows at these positions."""
        return safe_indexing(self.X, rows)

    def join(self, others: Iterable[Rows]) -> Rows:
        """Return a frame of these rows and the others."""
        return nw.concat([Frame(part).frame for part in (self.X, *others)]).to_native()

    def columns(self) -> Iterator[np.ndarray]:
        """Yield the values of each column, in their own type."""
        return (column.to_numpy() for column in self.frame.iter_columns())

    def column(self, key: Any) -> np.ndarray | None:
        """Return the column of this name or, failing that, at this position."""
        frame = self.frame
        return (
            frame.get_column(key).to_numpy()
            if key in frame.columns
            else super().column(key)
        )

    def checksums(self) -> np.ndarray:
        """Hash column by column."""
        return _hash_numbers(np.column_stack([*map(_hash_column, self.columns())]))


class Dict(Container):
    """Named containers of one length, as a net with several inputs takes."""

    def __len__(self) -> int:
        lengths = {name: count_rows(part) for name, part in self.X.items()}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"The entries of X must have one length; got {lengths}.")
        return next(iter(lengths.values()))

    def take(self, rows: Positions) -> Rows:
        """Return these rows of each entry."""
        return {name: take_rows(part, rows) for name, part in self.X.items()}

    def join(self, others: Iterable[Rows]) -> Rows:
        """Join each entry with those of its name."""
        parts = self.X, *others
        return {name: join_rows(*(part[name] for part in parts)) for name in self.X}

    def columns(self) -> Iterator[np.ndarray]:
        """Yield the columns of each entry."""
        return (column for part in self.X.values() for column in container(part).columns())

    def column(self, key: Any) -> np.ndarray | None:
        """Return the entry of this name."""
        return np.asarray(on_host(self.X[key])) if key in self.X else None

    def checksums(self) -> np.ndarray:
        """Hash the checksums of the entries."""
        parts = np.column_stack([container(part).checksums() for part in self.X.values()])
        return np.where(parts.min(axis=1) < 0, -1, _hash_numbers(parts))


class Lazy(Container):
    """A collection that gives one row at a time, as a torch Dataset does."""

    def __len__(self) -> int:
        return len(self.X)

    @property
    def row_cells(self) -> int:
        """What the collection says of its rows, if anything."""
        return getattr(self.X, "row_cells", 1)

    def take(self, rows: Positions) -> Rows:
        """Return a view, which reads nothing."""
        return RowView(self.X, np.r_[rows])

    def join(self, others: Iterable[Rows]) -> Rows:
        """Return a view of these rows and the others."""
        return _Joined(self.X, join_rows(*others))

    def checksums(self) -> np.ndarray:
        """Read nothing: that is slow, and rows may be augmented at random."""
        return np.full(len(self), -1)


def container(X: Rows) -> Container:
    """Return the operations on X."""
    if isinstance(X, np.ndarray):
        return Array(X)
    if sparse.issparse(X):
        return Sparse(X)
    if isinstance(X, Mapping):
        return Dict(X)
    if nw.dependencies.is_into_dataframe(X):
        return Frame(X)
    if isinstance(X, list | tuple) or nw.dependencies.is_into_series(X):
        return Container(X)
    return Array(X) if hasattr(X, "shape") else Lazy(X)


def is_lazy(X: Rows) -> bool:
    """Tell whether X gives one row at a time, as a torch Dataset does."""
    return isinstance(container(X), Lazy)


def is_frame(X: Rows) -> bool:
    """Tell whether X is a data frame, of whatever library."""
    return isinstance(container(X), Frame)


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


def count_rows(X: Rows) -> int:
    """Return the number of rows of X."""
    return len(container(X))


def take_rows(X: Rows, rows: Positions) -> Rows:
    """Return the rows of X at these positions, in the same kind of container."""
    return container(X).take(rows)


def join_rows(*parts: Rows) -> Rows:
    """Return the rows of containers of the same kind, one after the other."""
    first, *others = map(source_rows, parts)
    return container(first).join(others) if others else first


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


def input_of(item: Any) -> Any:
    """Return a Dataset's item without its label."""
    if isinstance(item, Mapping):
        return {key: item[key] for key in item if key not in ("label", "labels")}
    item = item[0] if isinstance(item, tuple) else item
    return np.array(item) if isinstance(item, np.memmap) else item


def on_host(values: Any) -> Any:
    """Return a tensor in a form that NumPy can read, and anything else as it is."""
    if isinstance(values, dict):
        return {name: on_host(part) for name, part in values.items()}
    return values.detach().cpu() if hasattr(values, "detach") else values


def share_of(n_rows: int, fraction: float) -> int:
    """Return ⌊fraction × n_rows⌋, such that 0.29 of 100 is 29 despite rounding."""
    return math.floor(round(fraction * n_rows, 6))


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


def _hash_bytes(rows: Iterable[bytes]) -> np.ndarray:
    return np.fromiter(map(zlib.crc32, rows), dtype=np.int64)


def _hash_numbers(block: np.ndarray) -> np.ndarray:
    """Return Σ word × a fixed random number, modulo 2⁶⁴, over each row's 32-bit words."""
    words = np.ascontiguousarray(block).reshape(len(block), -1).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return (np.einsum("ij,j->i", words, factors) >> 1).astype(np.int64)


def _hash_column(values: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return pd.util.hash_array(values)
    try:
        codes, values = pd.factorize(values, use_na_sentinel=False)
    except TypeError:  # cells such as lists have no hash
        codes = np.arange(len(values))
    return _hash_bytes(map(str.encode, map(ascii, values)))[codes].astype(np.uint64)


def _as_bytes(row: Rows) -> bytes:
    if isinstance(row, list | tuple) or np.asarray(row).dtype == object:
        return ascii(row).encode()
    return np.asarray(row).tobytes()
