"""Labelled rows that travel together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skal.data.rows import Rows, as_rows, join_rows, take_rows


@dataclass(frozen=True)
class TrainingSet:
    """Rows, with the label and the subgroup code of each."""

    X: Rows
    y: np.ndarray
    subgroups: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        """Return the rows at these positions."""
        X = take_rows(as_rows(self.X), rows)
        return type(self)(X, self.y[rows], self.subgroups[rows])

    def after(self, earlier: "TrainingSet | None") -> Self:
        """Return these rows behind the earlier ones, if there are any."""
        if earlier is None:
            return self
        return type(self)(
            join_rows(earlier.X, self.X),
            np.concatenate([earlier.y, self.y]),
            np.concatenate([earlier.subgroups, self.subgroups]),
        )
