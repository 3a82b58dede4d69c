"""Campaign: ask for labels and be told them, in any order and over any time."""

import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skal.active import ActiveLearner, Report
from skal.active.history import describe_round
from skal.active.learner import fitted_copy, start_run
from skal.campaign.audit import draw_audit, estimate, weigh_audits
from skal.campaign.journal import Journal
from skal.campaign.store import Store
from skal.campaign.typed import rows_as_frame
from skal.data import (
    Rows,
    as_rows,
    clone_estimator,
    count_rows,
    map_rows,
    read_labels,
    take_rows,
)
from skal.data.alignment import check_aligned, check_answers
from skal.data.labels import as_column, find_gaps

PathLike = str | os.PathLike[str]


class Campaign:
    """Label a pool with people, and lose no answer.

    Rows are positions in X. A campaign picks what `learner.fit` would pick from the
    same answers in the same batches, but leaves it to you when to stop.

    Parameters
    ----------
    learner : ActiveLearner
        Gives the model, the strategy and the budget. It may differ between openings.
    X : any input that the learner takes
        The pool. Between openings it may only grow at its end.
    y : array-like of shape (n_rows,), default=None
        Labels that you already have, with gaps for the others. They never replace a
        label in the file.
    path : str or path, default=None
        The SQLite file that holds the campaign; made if it does not exist. Several
        processes may use it at once. With None, nothing outlives this object.
    subgroups : array-like, str or list of str, default=None
        As for `ActiveLearner.fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skal import ActiveLearner, Campaign
    >>> X, truth = load_iris(return_X_y=True)
    >>> campaign = Campaign(ActiveLearner(budget=30, random_state=0), X)
    >>> while len(rows := campaign.ask(10)):
    ...     campaign.tell(rows, truth[rows])
    >>> len(campaign.labels), campaign.fit().score(X, truth) > 0.8
    (30, True)
    """

    def __init__(
        self,
        learner: ActiveLearner,
        X: Rows,
        y: Any = None,
        *,
        path: PathLike | None = None,
        subgroups: Any = None,
    ) -> None:
        if not isinstance(learner, ActiveLearner):
            raise TypeError(
                f"learner must be an ActiveLearner; got {type(learner).__name__}."
            )
        self.learner, self.X, self.path = clone_estimator(learner), as_rows(X), path
        self._run = start_run(self.learner, self.X, subgroups)
        self._run.check_pool()
        self._n_rows = count_rows(self.X)
        given = {}
        if y is not None:
            present, labels = read_labels(y, self.X)
            given = dict(
                zip(np.flatnonzero(present).tolist(), labels.tolist(), strict=True)
            )

        self._store = Store(path)
        self._journal = Journal(self._store, self._run.declared, self._n_rows)
        self._journal.classes()  # refuses declared classes of another type
        if path is not None:
            self._journal.check_pool(self.X, path)
        if given:
            self._journal.record(given, by="y", overwrite=False)

    @property
    def labels(self) -> dict[int, Any]:
        """The label of each labelled row, in order of first answer."""
        return dict(self._journal.labels())

    @property
    def pending(self) -> np.ndarray:
        """The rows that were handed out and await an answer, oldest first."""
        return self._journal.rows_in("pending")

    @property
    def log(self) -> pd.DataFrame:
        """Every answer: `row`, `label`, `time`, `by`, and whether it was `applied`."""
        with self._store.transaction(write=False):
            return self._store.log()

    def ask(self, n: int | None = None, *, audit: bool = False) -> np.ndarray:
        """Hand out rows to label. They are pending until told, skipped or released.

        Parameters
        ----------
        n : int, default=None
            How many; None is the learner's next batch.
        audit : bool, default=False
            Whether to draw them at random within each predicted class, so that
            `report` can estimate recall and precision.

        Returns
        -------
        ndarray
            Row positions; fewer than `n`, or none, once the budget or the pool ends.
        """
        if n is not None and not (isinstance(n, Integral) and n >= 0):
            raise ValueError(f"n must be a number of rows; got {n!r}.")
        if n is None:
            n = self._run.schedule.next_size(len(self.labels) + len(self.pending))
        if audit:
            return self._ask_audit(n)
        handed = np.empty(0, dtype=np.intp)
        # Choosing can take minutes, so it holds no lock; rows taken meanwhile are replaced.
        while True:
            available, room = self._availability()
            if not (size := min(n - len(handed), room)):
                return handed
            rows = self._run.ask(self._journal.snapshot(), size, available)
            with self._store.transaction():
                available, room = self._availability()
                rows = rows[available[rows]][:room]
                self._store.set_state(rows, "pending")
            if len(handed := np.concatenate([handed, rows])) == n:
                return handed

    def tell(self, rows: Any, labels: Any, *, by: str | None = None) -> None:
        """Store answers: all of them or, after an error, none.

        Any row may be told, asked for or not. A new answer corrects an older one, with
        a `DisagreementWarning`; the log keeps both.

        Parameters
        ----------
        rows : int or array-like of int
            Row positions.
        labels : label or array-like of labels
            One for each row. A gap (None, NaN, "") leaves its row as it is.
        by : str, default=None
            Who answered.
        """
        rows, column = self._as_positions(rows), np.atleast_1d(as_column(labels))
        if column.shape not in (rows.shape, (len(rows), 1)):
            raise ValueError(
                f"There are {len(rows)} rows, but labels of shape {column.shape}."
            )
        check_answers(labels, rows, self.X)
        answers: dict[int, Any] = {}
        is_given = ~find_gaps(column := column.ravel())
        for row, label in zip(
            rows[is_given].tolist(), column[is_given].tolist(), strict=True
        ):
            label = label.item() if isinstance(label, np.generic) else label
            if answers.setdefault(row, label) != label:
                raise ValueError(f"Row {row} is given two labels in one call.")
        self._journal.record(answers, by, overwrite=True)

    def skip(self, rows: Any) -> None:
        """Set aside rows that cannot be labelled. They cost nothing and never return."""
        rows = self._as_positions(rows)
        with self._store.transaction():
            labels = self._journal.labels()
            if labelled := [row for row in rows.tolist() if row in labels]:
                raise ValueError(f"The rows {labelled} have labels, so cannot be skipped.")
            self._store.set_state(rows, "skipped")

    def release(self, rows: Any = None) -> None:
        """Return pending or skipped rows to the pool; by default, all that are pending."""
        rows = self.pending if rows is None else self._as_positions(rows)
        with self._store.transaction():
            self._store.close_requests(rows)

    def add_class(self, label: Any) -> None:
        """Make a class known, so that it is accepted in answers and spreadsheets."""
        with self._store.transaction():
            known = replace(self._journal.classes(), is_closed=False)
            if not known.accepts(label):
                raise ValueError(
                    f"{label!r} cannot be a class beside {known.classes.tolist()}."
                )
            self._store.add_classes([np.asarray(label).item()])

    def write_sheet(self, path: PathLike, *, show: Any = None) -> None:
        """Write the pending rows to a new spreadsheet, with an empty `label` column.

        Parameters
        ----------
        path : str or path
            A .csv or .xlsx file that does not exist yet.
        show : data frame, array or list, default=None
            What people should see for each row of the pool; None is X.
        """
        from skal.campaign.sheets import write_sheet

        show, rows = self.X if show is None else as_rows(show), self.pending
        check_aligned(show, self.X, "show")
        if count_rows(show) != self._n_rows:
            raise ValueError(
                f"show has {count_rows(show)} rows; the pool has {self._n_rows}."
            )
        write_sheet(Path(path), rows, rows_as_frame(show, rows))

    def read_sheet(
        self, path: PathLike, *, by: str | None = None, encoding: str = "utf-8-sig"
    ) -> dict[int, Any]:
        """Store the answers in a filled spreadsheet: all of them or, after an error, none.

        A spreadsheet may be old, so it never replaces a label: an answer that disagrees
        is logged and reported with a `DisagreementWarning`. Correct with `tell`.

        Parameters
        ----------
        path : str or path
            A .csv or .xlsx file with the columns `row` and `label`.
        by : str, default=None
            Who answered.
        encoding : str, default="utf-8-sig"
            That of a CSV file.

        Returns
        -------
        dict
            The rows that gained a label, with their labels.
        """
        from skal.campaign.sheets import read_sheet

        classes = self._journal.classes().classes.tolist()
        answers = read_sheet(Path(path), classes, self._n_rows, encoding)
        asked = self._journal.rows_in("pending", "skipped", "closed")
        if answers and np.isin(list(answers), asked).mean() < 0.5:
            raise ValueError(
                f"This campaign never asked for most rows in {path}. Is it another "
                "campaign's sheet? If not, pass its answers to tell."
            )
        return self._journal.record(answers, by, overwrite=False)

    def fit(self) -> ActiveLearner:
        """Return a copy of the learner, fitted on all labels so far."""
        return fitted_copy(self.learner, self._run, self._journal.snapshot())

    def report(self, *, confidence: float = 0.95) -> Report:
        """Count the labels and, from the audit rows, estimate how good the model is.

        Parameters
        ----------
        confidence : float, default=0.95
            Level of the intervals.

        Returns
        -------
        Report
            Its estimates are for a model fitted on all labels but the audit's.
        """
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must lie between 0 and 1; got {confidence}.")
        labels, log, n_pending = self._journal.snapshot(), self.log, len(self.pending)
        counts = describe_round(0, labels, self._run.subgroups)
        return Report(
            n_labels=len(labels),
            n_pending=n_pending,
            n_skipped=len(self._journal.rows_in("skipped")),
            budget_left=max(0, self._run.schedule.budget - len(labels) - n_pending),
            class_counts=counts["class_counts"],
            group_counts=counts["group_counts"],
            unseen_classes=[c for c, count in counts["class_counts"].items() if not count],
            disagreements=log[log.groupby("row").label.transform("nunique") > 1],
            audit=self._estimate(confidence),
        )

    def close(self) -> None:
        """Let go of the file. All answers are in it already."""
        self._store.close()

    def _as_positions(self, rows: Any) -> np.ndarray:
        positions = np.atleast_1d(rows)
        if positions.ndim != 1 or (len(positions) and positions.dtype.kind not in "iu"):
            raise ValueError(f"rows must be integer positions in X; got {positions.dtype}.")
        if len(outside := positions[(positions < 0) | (positions >= self._n_rows)]):
            raise ValueError(f"The rows {outside} are not in a pool of {self._n_rows}.")
        return positions.astype(np.intp)

    def _availability(self) -> tuple[np.ndarray, int]:
        return self._journal.availability(self._run.schedule.budget)

    def _ask_audit(self, n: int) -> np.ndarray:
        run, labels = self._run, self._journal.snapshot()
        strata = np.zeros(self._n_rows, dtype=np.intp)
        if run.query_model(labels) is not None:
            predicted = map_rows(run.fit(labels, borrow=True).predict, run.X)
            strata = np.searchsorted(labels.classes, predicted)
        with self._store.transaction():
            available, room = self._availability()
            if not min(n, room):
                return np.empty(0, dtype=np.intp)
            # Seeded apart from the queries, whose picks would otherwise be drawn again.
            rng = np.random.default_rng(
                [run.seed, len(labels), 1 + len(self._store.audits())]
            )
            drawn = draw_audit(strata, available, min(n, room), rng)
            rows = drawn.row.to_numpy()
            rows = rng.permutation(rows[available[rows]])  # or the order hints at a class
            self._store.add_audit(drawn.assign(was_labeled=drawn.row.isin(self.labels)))
            self._store.set_state(rows, "pending")
        return rows

    def _estimate(self, confidence: float) -> pd.DataFrame | None:
        with self._store.transaction(write=False):
            audits, labels = self._store.audits(), self.labels
        sample = weigh_audits(audits, audits.row.isin(labels).to_numpy())
        run, others = self._run, self._journal.snapshot(without=sample.row)
        if not len(sample) or run.query_model(others) is None:
            return None
        rows = sample.row.to_numpy()
        predicted = run.fit(others, borrow=True).predict(take_rows(run.X, rows))
        true = np.array([labels[row] for row in rows], dtype=others.classes.dtype)
        return estimate(
            true, predicted, sample.weight.to_numpy(), others.classes, confidence
        )
