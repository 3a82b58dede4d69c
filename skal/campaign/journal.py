"""A campaign's labels and requests, kept in step with its store."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from skal.campaign.fingerprint import fingerprint
from skal.campaign.store import Store
from skal.data import Labels, distinct
from skal.data.labels import as_column, as_labels


class DisagreementWarning(UserWarning):
    """An answer differs from the label that its row already has."""


class Journal:
    """Follows the log of answers, which other processes may be adding to.

    Those may have a longer pool; rows beyond `n_rows` are passed over here.
    """

    def __init__(self, store: Store, declared: Labels, n_rows: int) -> None:
        self.store, self.declared, self.n_rows = store, declared, n_rows
        self._labels: dict[int, Any] = {}
        self._last_answer = 0

    def check_pool(self, X: Any, name: Any) -> None:
        """Refuse an X that is not the stored pool, or that pool with rows added."""
        own = (self.n_rows, fingerprint(X, self.n_rows))
        with self.store.transaction():
            n_rows, stored = self.store.pool() or own
            if n_rows > self.n_rows:
                raise ValueError(
                    f"{name} is for a pool of {n_rows} rows; X has {self.n_rows}."
                )
            if stored != (own[1] if n_rows == self.n_rows else fingerprint(X, n_rows)):
                raise ValueError(
                    f"The first {n_rows} rows of X are not the pool of {name}: they were "
                    "changed or reordered, so its labels would land on the wrong rows."
                )
            if self.store.pool() != own:
                self.store.set_pool(*own)

    def labels(self) -> dict[int, Any]:
        """Return the current labels by row; the caller must not change them."""
        with self.store.transaction(write=False):
            for answer_id, row, label in self.store.applied_answers(self._last_answer):
                if row < self.n_rows:
                    self._labels[row] = label
                self._last_answer = answer_id
        return self._labels

    def classes(self) -> Labels:
        """Return an empty set of labels that knows all classes so far."""
        with self.store.transaction(write=False):
            answered = set(self.labels().values())
            known = [*self.declared.classes.tolist(), *self.store.classes(), *answered]
        classes = distinct(as_labels(as_column(known), "classes"))
        return replace(self.declared, values=classes[:0], classes=classes)

    def snapshot(self, without: Any = ()) -> Labels:
        """Return the labels as they are now, less those of some rows."""
        with self.store.transaction(write=False):
            empty, labels = self.classes(), dict(self.labels())
        for row in set(without):
            del labels[row]
        values = np.array(list(labels.values()), dtype=empty.classes.dtype)
        return empty.with_rows(np.array(list(labels), dtype=np.intp), values)

    def rows_in(self, *states: str) -> np.ndarray:
        """Return the rows that are "pending", "skipped" or "closed", oldest first."""
        with self.store.transaction(write=False):
            rows = self.store.rows_in(*states)
        return rows[rows < self.n_rows]

    def availability(self, budget: int) -> tuple[np.ndarray, int]:
        """Return which rows may be handed out, and how many at most."""
        available = np.ones(self.n_rows, dtype=bool)
        with self.store.transaction(write=False):
            labeled, pending = list(self.labels()), self.rows_in("pending")
            available[labeled] = available[pending] = available[self.rows_in("skipped")] = (
                False
            )
        left = budget - len(labeled) - len(pending)
        return available, max(0, min(left, int(np.count_nonzero(available))))

    def record(
        self, answers: dict[int, Any], by: str | None, *, overwrite: bool
    ) -> dict[int, Any]:
        """Check and log answers, and return those that now count."""
        with self.store.transaction():
            labels = self.labels()
            known, refused = self.classes().with_answers(answers)
            if refused:
                raise ValueError(
                    f"Nothing was stored: the answers {refused} (by row) do not belong "
                    f"with the classes {known.classes.tolist()}. add_class adds one."
                )
            applied = {r: a for r, a in answers.items() if overwrite or r not in labels}
            late = {
                row: label
                for row, label in answers.items()
                if row not in applied and not self.store.has_answer(row, label)
            }
            _warn_of_disagreement(labels, applied | late, overwrite)
            self.store.add_answers(applied, by, applied=True)
            self.store.add_answers(late, by, applied=False)
            self.store.close_requests(applied)
        return applied


def _warn_of_disagreement(
    labels: dict[int, Any], answers: dict[int, Any], overwrite: bool
) -> None:
    if changes := [
        f"row {row} had {labels[row]!r} and got {label!r}"
        for row, label in answers.items()
        if labels.get(row, label) != label
    ]:
        outcome = "The new answers count" if overwrite else "The labels stay as they were"
        message = f"Answers disagree: {'; '.join(changes)}. {outcome}; the log has both."
        warnings.warn(message, DisagreementWarning, stacklevel=4)
