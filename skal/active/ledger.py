"""The labels bought so far."""

import reprlib
from typing import Any

import numpy as np
import pandas as pd

from skal.metrics.subgroups import Subgroups
from skal.models.labels import as_labels, distinct, read_labels


class Ledger:
    """Rows and their labels in order of purchase, and the classes known so far.

    Parameters
    ----------
    declared : array-like or None
        If given, the only labels that are accepted.
    """

    def __init__(self, declared: Any = None) -> None:
        self.rows = np.empty(0, dtype=np.intp)
        self.is_closed = declared is not None
        declared = [] if declared is None else declared
        present, classes = read_labels(declared, len(declared), "classes")
        if not present.all():
            raise ValueError("classes must not hold a missing value.")
        self.classes = distinct(classes)
        self.labels = self.classes[:0]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def codes(self) -> np.ndarray:
        """The labels as positions in `classes`."""
        return np.searchsorted(self.classes, self.labels)

    @property
    def seen_counts(self) -> np.ndarray:
        """The number of labels of each class that has any."""
        counts = np.bincount(self.codes)
        return counts[counts > 0]

    def count_groups(self, subgroups: Subgroups) -> np.ndarray:
        """Return the number of labels in each class × subgroup cell."""
        counts = np.zeros((len(self.classes), len(subgroups.names)), dtype=np.intp)
        np.add.at(counts, (self.codes, subgroups.codes[self.rows]), 1)
        return counts

    def declare(self, labels: np.ndarray) -> None:
        """Make the classes among `labels` known, without buying any."""
        found, known = distinct(labels), set(self.classes.tolist())
        is_new = np.array([label not in known for label in found.tolist()], dtype=bool)
        if refused := [
            label for label in found[is_new].tolist() if not self.accepts(label)
        ]:
            raise ValueError(
                f"The labels {reprlib.repr(refused)} do not belong with the classes "
                f"{self.classes.tolist()}."
            )
        if not len(self.classes):
            self.classes = found
        elif is_new.any():
            self.classes = np.unique(np.concatenate([self.classes, found[is_new]]))

    def accepts(self, label: Any) -> bool:
        """Tell whether `label` is a known class or can become one."""
        if not pd.api.types.is_scalar(label) or pd.isna(label):
            return False
        known = self.classes.tolist()
        if self.is_closed or label in known:
            return label in known
        try:
            as_labels(np.array([*known[:1], label], dtype=object))
        except ValueError:
            return False
        return True

    def admit(self, answers: dict[int, Any]) -> dict[int, Any]:
        """Make the classes among the answers known; return the answers that are none."""
        refused, known = {}, self.classes.tolist()
        for row, answer in answers.items():
            if isinstance(answer, str | int | float) and answer in known:
                continue
            if self.accepts(answer):
                self.declare(as_labels(np.array([answer], dtype=object)))
                known = self.classes.tolist()
            else:
                refused[row] = answer
        return refused

    def add(self, rows: np.ndarray, labels: np.ndarray) -> None:
        """Record the labels of rows that have none yet."""
        if not len(rows):
            return
        self.declare(labels)
        self.rows = np.concatenate([self.rows, rows])
        merged = np.concatenate([self.labels, labels]) if len(self.labels) else labels
        self.labels = merged.astype(self.classes.dtype)
