"""Subgroups in each of their forms, and the class × subgroup cells that they make."""

from dataclasses import dataclass, replace
from itertools import product
from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skal.data.alignment import check_aligned
from skal.data.containers import Rows, container, count_rows, is_frame, on_host
from skal.data.target import class_codes, find_gaps

#: Fractional numbers with more distinct values than this are a measurement.
_MAX_FRACTIONAL_VALUES = 50


@dataclass(frozen=True)
class Subgroups:
    """The subgroup of each row, as a position in `names`.

    A name is a value, or a tuple of values for several columns. Rows with a
    missing or blank value form a subgroup of their own, named None.
    """

    codes: np.ndarray
    names: list[Any]
    #: The columns of X that were read, if the subgroups were given that way.
    columns: list[Any] | None = None

    def take(self, rows: np.ndarray) -> Self:
        """Return the subgroups of some rows, with all of the names."""
        return replace(self, codes=self.codes[rows])

    def named_as(self, names: list[Any]) -> Self:
        """Return the same subgroups, numbered by `names`, which must hold them all."""
        return replace(self, codes=self.codes_among(names), names=names)

    def read_more(self, subgroups: Any, X: Rows, suffix: str) -> "Subgroups":
        """Read the subgroups of `X_<suffix>`: from the same columns, unless given."""
        if subgroups is None and self.columns is None and len(self.names) > 1:
            raise ValueError(
                f"With subgroups as values, X_{suffix} needs subgroups_{suffix} too."
            )
        if subgroups is None and self.columns is not None:
            return read_subgroups(self.columns, X, by_name=True)
        return read_subgroups(subgroups, X)

    @property
    def parts(self) -> np.ndarray:
        """The names as a table of objects, with a column for each column of subgroups."""
        return np.array(
            [n if isinstance(n, tuple) else (n,) for n in self.names], dtype=object
        )

    @property
    def is_incomplete(self) -> np.ndarray:
        """Whether each of the names lacks a value."""
        return pd.isna(self.parts).any(axis=1)

    def codes_among(self, names: list[Any]) -> np.ndarray:
        """Return each row's subgroup as a position in other `names`, or -1."""
        places = {name: place for place, name in enumerate(names)}
        return np.array([places.get(name, -1) for name in self.names])[self.codes]


@dataclass(frozen=True)
class Cells:
    """The class × subgroup cells, numbered class by class."""

    classes: np.ndarray
    subgroups: list[Any]

    def __len__(self) -> int:
        return len(self.classes) * len(self.subgroups)

    @property
    def names(self) -> list[Any]:
        """Each cell's (class, subgroup); its class alone if there is one subgroup."""
        classes = self.classes.tolist()
        return list(product(classes, self.subgroups)) if self.subgroups[1:] else classes

    def of(self, y: np.ndarray, subgroups: np.ndarray) -> np.ndarray:
        """Return the cell of each row, from its label and its subgroup code."""
        return class_codes(self.classes, y) * len(self.subgroups) + subgroups

    def count(
        self, y: np.ndarray, subgroups: np.ndarray, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the rows or their weight in each cell, as (n_classes, n_subgroups)."""
        counts = np.bincount(self.of(y, subgroups), weights, len(self))
        return counts.reshape(len(self.classes), len(self.subgroups))


def sum_by(subgroups: np.ndarray, values: np.ndarray, n_subgroups: int = 0) -> np.ndarray:
    """Return the column sums of `values` within each subgroup."""
    return np.column_stack([np.bincount(subgroups, v, n_subgroups) for v in values.T])


def smallest_share(counts: np.ndarray) -> float:
    """Return the share of the labels in the smallest cell, given `Cells.count`."""
    # An empty cell may not exist in the pool at all, but an empty class does.
    if len(counts) < 2 or not counts.any(axis=1).all():
        return 0.0
    return float(counts[counts > 0].min() / counts.sum())


def read_subgroups(subgroups: Any, X: Rows, *, by_name: bool | None = None) -> Subgroups:
    """Encode values, several columns of values, or the names of columns of X.

    Unless `by_name` says which, names are told from values by their number.
    """
    if not (n_rows := count_rows(X)):
        raise ValueError("X has no rows.")
    if subgroups is None:  # a view, which takes no memory on a huge pool
        return Subgroups(np.broadcast_to(np.intp(0), n_rows), [None])
    keys = None
    if _names_columns(subgroups, n_rows) if by_name is None else by_name:
        keys = as_column_keys(subgroups)
    check_aligned(subgroups, X, "subgroups")
    columns = [_column_of(X, key) for key in keys] if keys else _split_columns(subgroups)
    if (length := len(columns[0])) != n_rows:
        raise ValueError(f"subgroups has {length} rows, but there are {n_rows}.")

    codes = np.zeros(n_rows, dtype=np.intp)
    names: list[tuple[Any, ...]] = [()]
    for column in columns:
        if column.dtype.kind in "OU":
            column = np.where(find_gaps(column), np.array(None), column)
        column_codes, found = pd.factorize(column, sort=True)
        if found.dtype.kind in "Mm":  # or tolist would give nanoseconds
            found = pd.Index(found)
        _check_discrete(found.tolist())
        values = [*found.tolist(), None]  # factorize marks a missing value with -1
        width = len(values)
        codes, cells = pd.factorize(codes * width + column_codes % width, sort=True)
        names = [(*names[cell // width], values[cell % width]) for cell in cells]
    return Subgroups(codes, names if len(columns) > 1 else [n[0] for n in names], keys)


def as_column_keys(columns: Any) -> list[Any]:
    """Return one column name or position, or several, as a list."""
    return [columns] if isinstance(columns, str | Integral) else list(columns)


def _check_discrete(values: list[Any]) -> None:
    is_fractional = (isinstance(v, float | np.floating) and v % 1 for v in values)
    if len(values) > _MAX_FRACTIONAL_VALUES and any(is_fractional):
        raise ValueError(
            f"subgroups has {len(values):,} distinct fractional numbers, so it looks "
            "continuous. Put them in a few bins first, as pandas.qcut does."
        )


def _names_columns(subgroups: Any, n_rows: int) -> bool:
    if isinstance(subgroups, str | Integral):
        return True
    if not isinstance(subgroups, list | tuple | pd.Index):
        return False
    if not all(isinstance(key, str | Integral) for key in subgroups):
        return False
    is_distinct = 0 < len(set(subgroups)) == len(subgroups)
    return is_distinct and len(subgroups) != n_rows


def _column_of(X: Rows, key: Any) -> np.ndarray:
    if (column := container(X).column(key)) is not None:
        return column
    raise ValueError(
        f"subgroups names the column {key!r}, which X does not have. If X has no column "
        "names, or an earlier step dropped that column, pass the values themselves: "
        f"subgroups=frame[{key!r}].to_numpy()."
    )


def _lists_series(values: Any) -> bool:
    is_series = nw.dependencies.is_into_series
    return isinstance(values, list) and bool(values) and all(map(is_series, values))


def _split_columns(values: Any) -> list[np.ndarray]:
    if _lists_series(values):
        return [column.to_numpy() for column in values]
    if is_frame(values):
        return list(container(values).columns())
    # A list goes through objects, or NumPy would turn NaN among strings into "nan".
    array = np.asarray(on_host(values), dtype=None if hasattr(values, "dtype") else object)
    if array.ndim not in (1, 2):
        raise ValueError(
            "subgroups must be column names, or values in one or several columns; "
            f"got {type(values).__name__} of shape {array.shape}."
        )
    return [array] if array.ndim == 1 else list(array.T)
