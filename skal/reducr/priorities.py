"""The groups whose worst one counts: classes, superclasses, or either × subgroup."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skal.metrics.subgroups import Subgroups
from skal.models import TrainingSet


class Priorities:
    """Numbers the groups of one fit or stream."""

    def __init__(
        self,
        classes: np.ndarray,
        superclasses: Mapping[Any, Any] | None,
        subgroups: Subgroups,
    ) -> None:
        self.classes, self.subgroups = classes, subgroups
        parents = classes.tolist()
        if superclasses is not None:
            if missing := [label for label in parents if label not in superclasses]:
                raise ValueError(f"superclasses has no entry for the classes {missing}.")
            parents = [superclasses[label] for label in parents]
        names = list(dict.fromkeys(parents))
        #: For each class, its place among the classes or superclasses.
        self.parents = np.array([names.index(parent) for parent in parents])
        self.n_subgroups = len(subgroups.names)
        self.names = names
        if self.n_subgroups > 1:
            self.names = [
                (name, subgroup) for name in names for subgroup in subgroups.names
            ]

    def __len__(self) -> int:
        return len(self.names)

    def codes(self, y: np.ndarray) -> np.ndarray:
        """Return labels as positions in `classes`."""
        return np.searchsorted(self.classes, y)

    def groups(self, data: TrainingSet) -> np.ndarray:
        """Return the group of each row."""
        return self.parents[self.codes(data.y)] * self.n_subgroups + data.subgroups

    def cells(self, data: TrainingSet) -> np.ndarray:
        """Return the class × subgroup cell of each row, whatever the superclasses."""
        return self.codes(data.y) * self.n_subgroups + data.subgroups

    def count_cells(self, data: TrainingSet) -> np.ndarray:
        """Return the number of rows in each cell."""
        return np.bincount(self.cells(data), minlength=len(self.classes) * self.n_subgroups)

    def encode(self, X: Any, y: np.ndarray, subgroups: Subgroups, name: str) -> TrainingSet:
        """Join more rows, with their subgroups numbered as those of the first rows."""
        labels = set(np.unique(y).tolist()) - set(self.classes.tolist())
        codes = {subgroup: code for code, subgroup in enumerate(self.subgroups.names)}
        if unknown := [
            *labels,
            *(found for found in subgroups.names if found not in codes),
        ]:
            raise ValueError(
                f"{name} has the labels or subgroups {unknown}, which are not among the "
                f"classes {self.classes.tolist()} and subgroups {self.subgroups.names}."
            )
        known = np.array([codes[found] for found in subgroups.names], dtype=np.int32)
        return TrainingSet(X, y, known[subgroups.codes])

    def by_name(self, values: Any) -> dict[Any, Any]:
        """Return a value for each group, keyed by the group's name."""
        return dict(zip(self.names, values.tolist(), strict=True))
