"""The groups whose worst one counts: classes, superclasses, or either × subgroup."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from skal.data import Cells, Dataset, Subgroups
from skal.data.target import class_codes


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
        self._parents = np.array([names.index(parent) for parent in parents])
        #: The class × subgroup cells, whatever the superclasses.
        self.cells = Cells(classes, subgroups.names)
        self._groups = Cells(np.arange(len(names)), subgroups.names)
        self.names = Cells(np.fromiter(names, dtype=object), subgroups.names).names

    def __len__(self) -> int:
        return len(self.names)

    @property
    def group_table(self) -> np.ndarray:
        """The group of each subgroup × class cell."""
        subgroups = np.arange(len(self.subgroups.names))
        return self._groups.of(self._parents, subgroups[:, None])

    def codes(self, y: np.ndarray) -> np.ndarray:
        """Return labels as positions in `classes`."""
        return class_codes(self.classes, y)

    def parents_of(self, y: np.ndarray) -> np.ndarray:
        """Return labels as positions among the superclasses, or the classes if none."""
        return self._parents[self.codes(y)]

    def of(self, data: Dataset) -> np.ndarray:
        """Return the group of each row."""
        return self._groups.of(self.parents_of(data.y), data.subgroups.codes)

    def encode(self, data: Dataset, name: str) -> Dataset:
        """Return more rows, with their subgroups numbered as those of the first rows."""
        subgroups = data.subgroups
        labels = set(np.unique(data.y).tolist()) - set(self.classes.tolist())
        if unknown := [*labels, *set(subgroups.names) - set(self.subgroups.names)]:
            raise ValueError(
                f"{name} has the labels or subgroups {unknown}, which are not among the "
                f"classes {self.classes.tolist()} and subgroups {self.subgroups.names}."
            )
        return replace(data, subgroups=subgroups.named_as(self.subgroups.names))

    def by_name(self, values: Any) -> dict[Any, Any]:
        """Return a value for each group, keyed by the group's name."""
        return dict(zip(self.names, values.tolist(), strict=True))
