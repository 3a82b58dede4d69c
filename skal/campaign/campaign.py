"""Campaign: ask for labels and be told them, in any order and over any time."""

import os
import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skal._sklearn import check_parameters
from skal.active import ActiveLearner, Report
from skal.active.learner import fitted_copy, start_run
from skal.active.run import LabelingRun
from skal.campaign.assignments import Assignments, Team, as_name, as_names
from skal.campaign.display import read_show
from skal.campaign.exchange.answers import read_told
from skal.campaign.exchange.label_studio import Synced, sync
from skal.campaign.ids import RowIds
from skal.campaign.renaming import check_objective, objective_today
from skal.campaign.report.audit import ask_audit
from skal.campaign.report.refits import Refits
from skal.campaign.report.summary import make_report, tabulate_predictions
from skal.campaign.storage.opening import open_journal
from skal.campaign.storage.tally import Entry
from skal.data import Dataset, Labels, Rows, as_rows, clone_estimator

PathLike = str | os.PathLike[str]


class Campaign:
    """Label a pool with people, and lose no answer.

    A campaign picks what `learner.fit` would pick from the same answers in the same
    batches, but leaves it to you when to stop. With `ids`, every method takes and gives
    rows as ids; without, as positions in X.

    Parameters
    ----------
    learner : ActiveLearner
        Gives the model, the strategy and the budget. It may differ between openings.
    X : any input that the learner takes
        The pool. With `ids` it may change between openings; without, it may
        only grow at its end. An array is not copied, so leave it as it is while the
        campaign is open.
    y : array-like of shape (n_rows,), default=None
        Labels that you already have, in the order of X, with gaps for the others. They
        never replace a label in the file.
    ids : array-like of shape (n_rows,), default=None
        A distinct value for each row, which stays with it from one export to the next.
        A file without ids takes them when it is opened with its unchanged pool.
    path : str or path, default=None
        The SQLite file that holds the campaign; made if it does not exist. Several
        processes may use it at once. With None, nothing outlives this object.
    subgroups : array-like, str or list of str, default=None
        As for `ActiveLearner.fit`.
    groups : array-like of shape (n_rows,), default=None
        As for `ActiveLearner.fit`; the report's folds keep them together too.
    trust_ids : bool, default=False
        Confirms that each id names the same thing as before, after a pool was refused
        because its rows may have moved to other ids. The file then remembers this pool,
        so pass it once: it turns that check off.

    See Also
    --------
    ActiveLearner : The same run in one call, with a function that gives the labels.
    TerminalOracle : Asks for each label at the keyboard.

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

    With ids and people:

    >>> ids = [f"flower {number}" for number in range(150)]
    >>> campaign = Campaign(ActiveLearner(random_state=0), X, ids=ids)
    >>> rows = campaign.ask(20, by=["first shift", "late shift"], overlap=0.2)
    >>> campaign.report().pending_counts
    {'first shift': 12, 'late shift': 12}
    """

    def __init__(
        self,
        learner: ActiveLearner,
        X: Rows,
        y: Any = None,
        *,
        ids: Any = None,
        path: PathLike | None = None,
        subgroups: Any = None,
        groups: Any = None,
        trust_ids: bool = False,
    ) -> None:
        if not isinstance(learner, ActiveLearner):
            raise TypeError(
                f"learner must be an ActiveLearner; got {type(learner).__name__}."
            )
        self.learner, self.path = clone_estimator(learner), path
        self.X = _detached(as_rows(X))
        self._ids = RowIds(ids, self.X)
        for name, column in {"y": y, "subgroups": subgroups, "groups": groups}.items():
            self._ids.check_column(column, name)
        check_parameters(learner)
        run = self._run = self._start_run(Dataset.read(self.X, subgroups, groups))
        run.check_pool()
        declared = Labels.empty(learner.classes).with_classes(run.declared.classes)
        check = partial(check_objective, self.learner.objective)
        self._journal = open_journal(path, self._ids, declared, y, trust_ids, check)
        self._assignments = Assignments(self._journal, run.schedule.budget, run.seed)

    @property
    def labels(self) -> dict[Any, Any]:
        """The label of each labelled row of the pool, in order of first answer."""
        with self._journal.current() as tally:
            rows = self._journal.keys.positions(tally.labels)
            labels = list(tally.labels.values())
        found = zip(self._ids.values[rows].tolist(), labels, rows >= 0, strict=True)
        return {name: label for name, label, is_present in found if is_present}

    @property
    def pending(self) -> np.ndarray:
        """The rows that were handed out and await an answer, oldest first."""
        return self._ids.values[self._assignments.pending()]

    @property
    def log(self) -> pd.DataFrame:
        """Every answer, and every change to labels or classes, oldest first.

        Its columns are `row`, `label`, `time`, `by`, whether the entry was `applied`,
        its `action` and `source`, and the `new_label` of a renamed class.
        """
        return self._journal.log()

    def pending_for(self, by: str) -> np.ndarray:
        """Return the rows that one person has yet to answer, oldest first."""
        return self._ids.values[self._pending_for(by)]

    def ask(
        self,
        n: int | None = None,
        *,
        by: str | Sequence[str] | None = None,
        overlap: float = 0.0,
        n_answers: int = 2,
        among: Any = None,
        audit: bool = False,
    ) -> np.ndarray:
        """Hand out rows to label. They are pending until answered, skipped or released.

        Parameters
        ----------
        n : int, default=None
            How many; None is the learner's next batch.
        by : str or list of str, default=None
            The person who is to answer, or several who share the rows evenly. A row is
            pending for each of its people until that person answers.
        overlap : float, default=0.0
            The share of the rows that more than one person answers. For a single
            person, these are rows that others have or had, and they cost no budget.
        n_answers : int, default=2
            How many people get each of those rows.
        among : array-like, default=None
            The rows to search in, or a boolean mask of them in the order of X.
        audit : bool, default=False
            Whether to draw the rows at random within each predicted class, so that
            `report` can estimate recall and precision.

        Returns
        -------
        ndarray
            Distinct rows; fewer than `n`, or none, once the budget or the pool ends.
        """
        n, team = self._batch_size(n), Team.read(by, overlap, n_answers)
        if audit and among is not None:
            raise ValueError("An audit samples the whole pool, so it takes no among=.")
        among = None if among is None else self._ids.mask(among)
        shared = self._assignments.second_opinions(n, team, among)
        if audit:
            run = self._for_today(self._run)
            new = ask_audit(run, self._assignments, n - len(shared), team)
        else:
            new = self._assignments.ask(self._run, n - len(shared), team, among)
        if len(shared):
            self._assignments.assign(shared, team.people)
        return self._ids.values[np.concatenate([new, shared])]

    def assign(self, rows: Any, by: str | Sequence[str]) -> None:
        """Give rows of your own choice to people, say to break ties or check suspects.

        Parameters
        ----------
        rows : row or array-like of rows
            With labels or without. The budget does not limit them.
        by : str or list of str
            Each of these people gets every row.
        """
        self._assignments.assign(self._ids.positions(rows), as_names(by))

    def tell(self, rows: Any, labels: Any, *, by: str | None = None) -> None:
        """Store final answers: all of them or, after an error, none.

        Any row may be told, asked for or not. No vote changes a told label. Another
        `tell` does, with a `DisagreementWarning`; the log keeps both.

        Parameters
        ----------
        rows : row or array-like of rows
            Ids or, without them, positions.
        labels : label or array-like of labels
            One for each row. A gap (None, NaN, "") leaves its row as it is. Text that
            matches a known class but for case and spaces takes that class.
        by : str, default=None
            Who answered.
        """
        with self._journal.current(write=True):
            self._journal.record(read_told(self._journal, rows, labels, as_name(by)))

    def withdraw(self, rows: Any, *, by: str | None = None) -> None:
        """Take back labels and their votes. The rows return to the pool and the budget.

        Parameters
        ----------
        rows : row or array-like of rows
            Rows that have labels.
        by : str, default=None
            Who withdraws them, for the log.
        """
        self._journal.withdraw(self._ids.positions(rows), as_name(by))

    def skip(self, rows: Any, *, by: str | None = None) -> None:
        """Set aside rows that cannot be labelled. They cost nothing and never return.

        Parameters
        ----------
        rows : row or array-like of rows
            Ids or, without them, positions.
        by : str, default=None
            With a name, only that person is unsure, and others may still answer.
        """
        positions, by = self._ids.positions(rows), as_name(by)
        if by is None:
            self._assignments.skip(positions)
            return
        with self._journal.current(write=True):
            keys = self._journal.keys.of(positions)
            self._journal.record(
                [Entry("unsure", key, by=by, source="tell") for key in keys]
            )

    def release(self, rows: Any = None, *, by: str | None = None) -> None:
        """Return pending or skipped rows to the pool.

        Parameters
        ----------
        rows : row or array-like of rows, default=None
            None is all that are pending.
        by : str, default=None
            With a name, the rows are only taken from that person.
        """
        positions = self._pending_for(by) if rows is None else self._ids.positions(rows)
        self._assignments.release(positions, as_name(by))

    def add_class(self, label: Any) -> None:
        """Make a class known, so that it is accepted in answers and spreadsheets."""
        self._journal.add_class(label)

    def rename_class(self, old: Any, new: Any, *, by: str | None = None) -> None:
        """Give a class another name. The old one, wherever it still turns up, means it.

        Parameters
        ----------
        old, new : label
            A class, and a name of the same type that no class has.
        by : str, default=None
            Who renames it, for the log.
        """
        with self._journal.current(write=True):
            if new in self._journal.classes().classes.tolist():
                raise ValueError(f"{new!r} is a class already; merge_classes joins two.")
            self.merge_classes([old], new, by=by)

    def merge_classes(self, labels: Any, into: Any, *, by: str | None = None) -> None:
        """Make one class of several, in all labels and votes.

        Parameters
        ----------
        labels : list of labels
            The classes to join.
        into : label
            Their name from now on: one of them, another class or a new name.
        by : str, default=None
            Who merges them, for the log.
        """
        with self._journal.current(write=True):
            self._retire(np.atleast_1d(labels).tolist(), self._journal.as_class(into), by)

    def remove_class(self, label: Any, *, by: str | None = None) -> None:
        """Drop a class with its labels and votes. Rows left without return to the pool.

        Parameters
        ----------
        label : label
            The class. It stays removed, even if the learner declares it, until
            `add_class`.
        by : str, default=None
            Who removes it, for the log.
        """
        self._retire([label], None, by)

    def write_sheet(
        self, path: PathLike, *, by: str | None = None, show: Any = None
    ) -> None:
        """Write the pending rows to a new spreadsheet, with an empty `label` column.

        Parameters
        ----------
        path : str or path
            A .csv or .xlsx file that does not exist yet. An XLSX sheet has a list of
            the classes to pick from, and thumbnails of images.
        by : str, default=None
            With a name, only that person's rows, and the sheet remembers whose it is.
        show : data frame, array or list, default=None
            What people should see for each row, in the order of X; None is X.
        """
        from skal.campaign.exchange.sheet_writer import write_sheet

        rows, show = self._pending_for(by), read_show(show, self._ids)
        write_sheet(self._journal, Path(path).expanduser(), rows, show, as_name(by))

    def read_sheet(
        self, path: PathLike, *, by: str | None = None, encoding: str = "utf-8-sig"
    ) -> dict[Any, Any]:
        """Store the answers in a filled spreadsheet: all of them or, after an error, none.

        A named person's latest answer for a row is a vote, and the majority wins.
        Anonymous answers, and sheets older than that person's last, replace nothing
        when first read. What changed in a sheet since it was last read is a new answer;
        a version that was read before changes nothing.

        Parameters
        ----------
        path : str or path
            A .csv or .xlsx file from `write_sheet`. A label of "unsure" or "?" says
            that the person does not know, unless it is a class.
        by : str, default=None
            Who answered; None is the person that the sheet was written for, if any.
        encoding : str, default="utf-8-sig"
            That of a CSV file.

        Returns
        -------
        dict
            The rows whose label is new or changed, with their labels.
        """
        from skal.campaign.exchange.sheet_reader import read_answers

        path = Path(path).expanduser()
        return self._journal.record(
            read_answers(self._journal, path, as_name(by), encoding)
        )

    def sync_label_studio(
        self,
        client: Any,
        n: int | None = None,
        *,
        show: Any = None,
        among: Any = None,
        title: str | None = None,
    ) -> Synced:
        """Take in new answers from Label Studio, and send it the next rows.

        The campaign's project is made on the first call. Answers are votes under their
        author's e-mail address, and a skip says that its author is unsure. Tasks
        whose rows were answered elsewhere are closed. A second call, or one after a
        crash, loses and doubles nothing.

        Parameters
        ----------
        client : label_studio_sdk.LabelStudio
            A client that is logged in. Its token is neither stored nor shown.
        n : int, default=None
            How many rows should await an answer there; None is the learner's batch.
            All pending rows that are assigned to nobody are sent, an audit's too, and
            new ones are asked for until there are `n`.
        show : data frame, array or list, default=None
            The text, image or table row that people should see for each row, in the
            order of X; None is X.
        among : array-like, default=None
            As for `ask`.
        title : str, default=None
            That of a new project; None takes it from the campaign's file.

        Returns
        -------
        Synced
            The project's id, the new labels and the rows that were sent.
        """

        def ask_up_to_n(n_waiting: int) -> None:
            self.ask(max(0, self._batch_size(n) - n_waiting), among=among)

        self._batch_size(n)
        title = title or f"skal {Path(self.path or 'campaign').stem}"
        show, classes = read_show(show, self._ids), self.learner.classes
        return sync(client, self._assignments, ask_up_to_n, show, title, classes)

    def fit(self) -> ActiveLearner:
        """Return a copy of the learner, fitted on all labels so far."""
        with self._journal.current():
            run, labels = self._for_today(self._run), self._journal.snapshot()
        model = fitted_copy(self.learner, run, labels)
        if run is not self._run:
            model.set_params(objective=run.final_fit.objective)
        if model.classes is not None and set(model.classes) != set(model.classes_):
            model.set_params(classes=model.classes_.tolist())
        return model

    def predictions(self) -> pd.DataFrame:
        """Return every row of the pool with what people and the model of `fit` say.

        Returns
        -------
        DataFrame
            In the order of X, and with its index if it has one: `id`; `label`, a gap
            if there is none; `prediction`; and the `probability` of that prediction,
            calibrated if the decision is tuned, and NaN if the model has none.
        """
        return tabulate_predictions(self.fit(), self._ids)

    def report(self, *, confidence: float = 0.95, n_folds: int = 5) -> Report:
        """Describe the labels, the people and the model that `fit` returns.

        Parameters
        ----------
        confidence : float, default=0.95
            Level of the audit's intervals.
        n_folds : int, default=5
            Labels are judged by models that did not train on them, one for each fold.
            Lower it for a model that is slow to fit.

        Returns
        -------
        Report
            Its counts are there at once; what takes fits is worked out when first read.
        """
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must lie between 0 and 1; got {confidence}.")
        if not isinstance(n_folds, Integral) or n_folds < 2:
            raise ValueError(f"n_folds must be 2 or more; got {n_folds!r}.")
        refits = Refits(self._for_today(self._cold_run), n_folds)
        return make_report(self._assignments, refits, confidence)

    def close(self) -> None:
        """Let go of the file. All answers are in it already."""
        self._journal.store.close()

    @cached_property
    def _cold_run(self) -> LabelingRun:
        if self.learner.refit == "scratch":
            return self._run
        return self._start_run(self._run.data, refit="scratch")

    def _start_run(self, data: Dataset, **changes: Any) -> LabelingRun:
        """Return a run without declared classes: only the file knows today's names."""
        learner = copy(self.learner).set_params(classes=None, **changes)
        return start_run(learner, data)

    def _for_today(self, run: LabelingRun) -> LabelingRun:
        """Return the run with its objective in the names that the classes have now."""
        objective = objective_today(run.final_fit.objective, self._journal)
        if objective is not run.final_fit.objective:
            run = copy(run)
            run.final_fit = replace(run.final_fit, objective=objective)
        return run

    def _retire(self, labels: list[Any], into: Any, by: str | None) -> None:
        if self._run.model.is_frozen:
            raise ValueError("A frozen model has its own classes, so they cannot change.")
        self._journal.retire_classes(labels, into, as_name(by))
        try:
            objective_today(self.learner.objective, self._journal)
        except ValueError as error:
            warnings.warn(f"This campaign cannot be fitted now. {error}", stacklevel=3)

    def _batch_size(self, n: int | None) -> int:
        if n is None:
            return self._run.schedule.next_size(len(self._assignments.spent()))
        if not (isinstance(n, Integral) and n >= 0):
            raise ValueError(f"n must be a number of rows; got {n!r}.")
        return n

    def _pending_for(self, by: str | None) -> np.ndarray:
        name = as_name(by)
        if name is None:
            return self._assignments.pending()
        pending = self._assignments.pending_by_person()
        if name not in pending:
            raise ValueError(
                f"No row was ever given to {name!r}; ask(by=) does that. The people so "
                f"far are {[person for person in pending if person]}."
            )
        return pending[name]


def _detached(values: Any) -> Any:
    """Return a view that keeps its order if the user sorts a frame or a list in place."""
    if isinstance(values, dict):
        return {name: _detached(part) for name, part in values.items()}
    if isinstance(values, pd.DataFrame | pd.Series):
        return values.copy(deep=False)
    return values.copy() if isinstance(values, list) else values
