"""Rows, and all that is known of each, read once and sliced together."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from skal.data.alignment import check_aligned
from skal.data.containers import Rows, as_rows, count_rows, join_rows, on_host, take_rows
from skal.data.subgroups import Cells, Subgroups, read_subgroups
from skal.data.target import as_column, distinct, find_gaps, read_complete_labels

#: What weights even out: the class × subgroup cells, the subgroups of each class, or none.
Evening = Literal["cells", "subgroups"] | None


@dataclass(frozen=True)
class Dataset:
    """Rows with their labels and metadata. A pool has no `y`."""

    X: Rows
    y: Any
    subgroups: Subgroups
    #: Each row's `groups`, numbered. Rows that share one stay on one side of every split.
    groups: np.ndarray | None = None
    #: How much each row counts; None is equally.
    weights: np.ndarray | None = None

    @classmethod
    def read(
        cls, X: Rows, subgroups: Any = None, groups: Any = None, sample_weight: Any = None
    ) -> Self:
        """Read a user's rows and metadata, and refuse what does not match up."""
        X = as_rows(X)
        found = read_subgroups(subgroups, X)
        return cls(X, None, found, _read_groups(groups, X), _read_weights(sample_weight, X))

    @classmethod
    def of(cls, X: Rows, y: np.ndarray) -> Self:
        """Return labelled rows that have no metadata."""
        return cls(X, y, read_subgroups(None, y))

    def __len__(self) -> int:
        return len(self.subgroups.codes)

    def read_y(self, y: Any, name: str = "y") -> Self:
        """Return these rows with a user's labels, which must have no gaps."""
        return replace(self, y=read_complete_labels(y, self.X, name))

    def read_other(self, X: Rows, y: Any, subgroups: Any, suffix: str) -> Self | None:
        """Read a user's `X_<suffix>`, if any; its subgroups are in the same columns."""
        if X is None:
            if y is not None or subgroups is not None:
                raise ValueError(f"y_{suffix} and subgroups_{suffix} need X_{suffix}.")
            return None
        X = as_rows(X)
        labels = read_complete_labels(y, X, f"y_{suffix}")
        return type(self)(X, labels, self.subgroups.read_more(subgroups, X, suffix))

    def take(self, rows: np.ndarray) -> Self:
        """Return the rows at these positions."""
        X = None if self.X is None else take_rows(as_rows(self.X), rows)
        return replace(self.take_without_X(rows), X=X)

    def take_without_X(self, rows: np.ndarray) -> Self:
        """Return only the labels and metadata at these positions, which copies no row."""
        y, groups, weights = (
            None if column is None else column[rows]
            for column in (self.y, self.groups, self.weights)
        )
        return type(self)(None, y, self.subgroups.take(rows), groups, weights)

    def after(self, earlier: "Dataset | None") -> Self:
        """Return these rows behind earlier ones, if any, of the same subgroup names."""
        if earlier is None:
            return self
        parts = earlier, self
        has_weights = any(part.weights is not None for part in parts)
        codes = np.concatenate([part.subgroups.codes for part in parts])
        return type(self)(
            join_rows(earlier.X, self.X),
            np.concatenate([earlier.y, self.y]),
            replace(self.subgroups, codes=codes),
            None,  # their numbers are those of two readings
            np.r_[earlier.row_weights, self.row_weights] if has_weights else None,
        )

    @property
    def row_weights(self) -> np.ndarray:
        """`weights`, or ones."""
        return np.broadcast_to(1.0, len(self)) if self.weights is None else self.weights

    @property
    def relative_weights(self) -> np.ndarray:
        """`row_weights`, with a mean of 1."""
        return (
            self.row_weights if self.weights is None else self.weights / self.weights.mean()
        )

    def weighted(self, weights: np.ndarray) -> Self:
        """Return these rows with their weights multiplied by these."""
        return replace(self, weights=self.row_weights * weights)

    def evened(self, evening: Evening) -> Self:
        """Multiply the weights by 1 / the size of each row's cell.

        The factors have a mean of 1, so that a penalty keeps its strength.
        """
        subgroups = self.subgroups.codes
        if evening is None or (evening == "subgroups" and np.ptp(subgroups) == 0):
            return self
        cells = Cells(distinct(self.y), self.subgroups.names)
        counts = cells.count(self.y, subgroups)
        factors = 1 / counts.clip(min=1)
        if evening == "subgroups":  # each class keeps its total
            factors *= (counts.sum(axis=1) / np.count_nonzero(counts, axis=1))[:, None]
        factors = factors.ravel()[cells.of(self.y, subgroups)]
        return self.weighted(factors / factors.mean())


def _read_column(values: Any, X: Rows, name: str) -> np.ndarray:
    check_aligned(values, X, name)
    column, n_rows = as_column(values), count_rows(X)
    if column.shape != (n_rows,):
        raise ValueError(
            f"{name} must have one value for each of the {n_rows} rows; got shape "
            f"{column.shape}."
        )
    return column


def _read_groups(groups: Any, X: Rows) -> np.ndarray | None:
    if groups is None:
        return None
    if isinstance(groups, str):
        raise ValueError(f"groups takes values, not a name. Pass groups=X[{groups!r}].")
    column = _read_column(groups, X, "groups")
    if find_gaps(column).any():
        raise ValueError("groups has gaps. Give each such row a group of its own.")
    return pd.factorize(column)[0]


def _read_weights(sample_weight: Any, X: Rows) -> np.ndarray | None:
    if sample_weight is None:
        return None
    column = _read_column(sample_weight, X, "sample_weight")
    weights = check_array(
        on_host(column),
        dtype=np.float64,
        ensure_2d=False,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if not weights.any():
        raise ValueError("sample_weight must have at least one weight that is not zero.")
    return weights
