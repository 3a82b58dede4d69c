"""The labels bought so far, as a value that never changes."""

import reprlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from skal.data.dataset import Dataset
from skal.data.subgroups import Cells, Subgroups
from skal.data.target import as_labels, class_codes, distinct, read_labels


@dataclass(frozen=True, eq=False)
class Labels:
    """Rows and their labels in order of purchase, and the classes known so far."""

    rows: np.ndarray
    values: np.ndarray
    classes: np.ndarray
    #: Whether `classes` are the only labels that are accepted.
    is_closed: bool = False

    @classmethod
    def empty(cls, declared: Any = None) -> Self:
        """Return a set without labels, closed to all but the declared classes, if any."""
        listed = [] if declared is None else declared
        present, classes = read_labels(listed, listed, "classes")
        if not present.all():
            raise ValueError("classes must not hold a missing or blank value.")
        return cls(
            np.empty(0, np.intp), classes[:0], distinct(classes), declared is not None
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def codes(self) -> np.ndarray:
        """The labels as positions in `classes`."""
        return class_codes(self.classes, self.values)

    @cached_property
    def by_row(self) -> Self:
        """The same labels in the order of the pool."""
        order = np.argsort(self.rows)
        return replace(self, rows=self.rows[order], values=self.values[order])

    @cached_property
    def version(self) -> tuple[Any, ...]:
        """Equal for two sets that hold the same labels, in whatever order."""
        return (
            self.by_row.rows.tobytes(),
            self.by_row.codes.tobytes(),
            *self.classes.tolist(),
        )

    def take(self, places: np.ndarray) -> Self:
        """Return some of the labels, with all of the classes."""
        return replace(self, rows=self.rows[places], values=self.values[places])

    def on(self, pool: Dataset) -> Dataset:
        """Return the labelled rows of the pool, in its order."""
        return replace(pool.take(self.by_row.rows), y=self.by_row.values)

    def count(self, subgroups: Subgroups) -> np.ndarray:
        """Return the number of labels in each class × subgroup cell."""
        cells = Cells(self.classes, subgroups.names)
        return cells.count(self.values, subgroups.codes[self.rows])

    def accepts(self, label: Any) -> bool:
        """Tell whether `label` is a known class or can become one."""
        if not pd.api.types.is_scalar(label) or pd.isna(label):
            return False
        known = self.classes.tolist()
        if self.is_closed or label in known:
            return label in known
        try:
            return bool(read_labels(pair := [*known[:1], label], pair)[0][-1])
        except ValueError:
            return False

    def with_classes(self, labels: np.ndarray) -> Self:
        """Make the classes among `labels` known, without buying any."""
        found, known = distinct(labels), set(self.classes.tolist())
        new = found[[label not in known for label in found.tolist()]]
        if refused := [label for label in new.tolist() if not self.accepts(label)]:
            raise ValueError(
                f"The labels {reprlib.repr(refused)} do not belong with the classes "
                f"{self.classes.tolist()}."
            )
        if not known:
            return replace(self, classes=found)
        return replace(self, classes=np.union1d(self.classes, new)) if len(new) else self

    def with_rows(self, rows: np.ndarray, labels: np.ndarray) -> Self:
        """Add the labels of rows that have none yet."""
        if not len(rows):
            return self
        classes = self.with_classes(labels).classes
        values = np.concatenate([self.values, labels]) if len(self) else labels
        rows = np.concatenate([self.rows, rows])
        return replace(
            self, rows=rows, values=values.astype(classes.dtype), classes=classes
        )

    def with_answers(self, answers: dict[int, Any]) -> tuple[Self, dict[int, Any]]:
        """Add the answers that are labels; also return the others, by row."""
        grown, known, refused = self, self.classes.tolist(), {}
        for row, answer in answers.items():
            if isinstance(answer, str | int | float) and answer in known:
                continue
            if grown.accepts(answer):
                grown = grown.with_classes(as_labels(np.array([answer], dtype=object)))
                known = grown.classes.tolist()
            else:
                refused[row] = answer
        kept = {row: answer for row, answer in answers.items() if row not in refused}
        labels = as_labels(np.array(list(kept.values()), dtype=object))
        return grown.with_rows(np.array(list(kept), dtype=np.intp), labels), refused
