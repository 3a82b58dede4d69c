"""Run one learner on one split, and measure each point of its curve."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline

from skal.active import ActiveLearner
from skal.active.learner import fitted_copy, start_run
from skal.active.schedule import Schedule
from skal.data import Cells, Dataset, Estimator, Rows, distinct, seeded_clone
from skal.data.subgroups import smallest_share
from skal.decision import TunedDecisionClassifier
from skal.metrics import subgroup_report
from skal.models import ClassifierAdapter, adapt, attempt_fit
from skal.models.checks import check_pool
from skal.reducr import REDUCRSelector

Table = list[dict[str, Any]]


@dataclass
class Repeat:
    """One repeat: a pool, a test set, and the random order in which labels come."""

    pool: Dataset
    test: Dataset
    seed: int
    scorers: dict[str, Any]
    tables: dict[str, Table] = field(default_factory=dict)
    last_failure: str = ""

    def measure(self, learner: Estimator, budgets: list[int]) -> dict[str, Table]:
        """Return rows for the tables `curves`, `groups` and `weights`."""
        self.tables = {"curves": [], "groups": [], "weights": []}
        order = np.random.default_rng(self.seed).permutation(len(self.pool.y))
        learner = seeded_clone(learner, self.seed)
        if isinstance(last_step(learner), ActiveLearner):
            points = self._active(learner, order)
        elif isinstance(last_step(learner), REDUCRSelector):
            points = self._selected(learner)
        elif isinstance(last_step(learner), TunedDecisionClassifier):
            points = self._tuned(learner, order, budgets)
        else:
            points = self._passive(learner, order, budgets)
        for rows, fitted in points:
            self._score(rows, fitted)
        if fitted is None:
            raise ValueError(f"The largest budget is still too small: {self.last_failure}")
        return self.tables

    def _active(
        self, learner: Estimator, order: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Any]]:
        steps, X, metadata = self._before_last_step(learner)
        active = last_step(learner)
        first = order[: first_size(active, len(order))]
        run, y = start_run(active, Dataset.read(X, **metadata)), self.pool.y
        for labels in run.rounds(
            run.declared.with_classes(y).with_rows(first, y[first]), y
        ):
            fit, rows = partial(fitted_copy, active, run, labels, borrow=True), labels.rows
            fitted = self._try_fit(fit, run.model, run.pool.X, rows)
            yield rows, _behind(steps, fitted)

    def _selected(self, learner: Estimator) -> Iterator[tuple[np.ndarray, Any]]:
        steps, X, metadata = self._before_last_step(learner)
        selector = last_step(learner).fit(X, self.pool.y, **metadata)
        self.tables["weights"] = [
            {"n_selected": entry["n_selected"], "group": _title(group), "weight": weight}
            for entry in selector.history_
            for group, weight in entry["weights"].items()
        ]
        yield selector.sample_indices_, _behind(steps, selector)

    def _passive(
        self, learner: Estimator, order: np.ndarray, budgets: list[int]
    ) -> Iterator[tuple[np.ndarray, Any]]:
        for size in budgets:
            rows = np.sort(order[:size])
            data, model = self.pool.take(rows), seeded_clone(learner, self.seed)
            fit = partial(model.fit, data.X, data.y)
            yield rows, self._try_fit(fit, adapt(learner, 0), self.pool.X, rows)

    def _tuned(
        self, learner: Estimator, order: np.ndarray, budgets: list[int]
    ) -> Iterator[tuple[np.ndarray, Any]]:
        steps, X, metadata = self._before_last_step(learner)
        tuned = last_step(learner)
        for size in budgets:
            rows, y = np.sort(order[:size]), np.full(len(order), None)
            y[rows] = self.pool.y[rows]
            fit = partial(seeded_clone(tuned, self.seed).fit, X, y, **metadata)
            yield rows, _behind(steps, self._try_fit(fit, adapt(tuned, 0), X, rows))

    def _before_last_step(self, learner: Estimator) -> tuple[list[Any], Any, Any]:
        """Fit a Pipeline's first steps; return them, their output, and its metadata."""
        if not isinstance(learner, Pipeline) or len(learner) == 1:
            steps, X = [], self.pool.X
        else:
            front = learner[:-1]
            reads_all_labels = isinstance(learner[-1], REDUCRSelector)
            X = front.fit_transform(self.pool.X, self.pool.y if reads_all_labels else None)
            steps = [FrozenEstimator(front)]
        # After earlier steps, only own thresholds need the columns to be still there.
        reads_columns = not steps or last_step(learner).balance == "per_group"
        found, subgroups = self.pool.subgroups, self.pool.subgroups.columns
        if subgroups is None or not reads_columns:
            subgroups = found.parts[found.codes] if len(found.names) > 1 else None
        metadata = {"subgroups": subgroups, "groups": self.pool.groups}
        return steps, X, {name: v for name, v in metadata.items() if v is not None}

    def _try_fit(
        self,
        fit: Callable[[], Estimator],
        model: ClassifierAdapter,
        X: Rows,
        rows: np.ndarray,
    ) -> Estimator:
        """Return the fit; a constant for one class; or None if it needs more labels."""
        fitted, self.last_failure = attempt_fit(fit, model, X, rows)
        labels = self.pool.y[rows]
        if fitted is None and len(distinct(labels)) == 1:
            return DummyClassifier().fit(labels, labels)
        return fitted

    @cached_property
    def _cells(self) -> Cells:
        return Cells(distinct(self.pool.y), self.pool.subgroups.names)

    @cached_property
    def _occupied(self) -> np.ndarray:
        return np.flatnonzero(self._cells.count(self.pool.y, self.pool.subgroups.codes))

    def _score(self, rows: np.ndarray, fitted: Estimator) -> None:
        test = self.test
        counts = self._cells.count(self.pool.y[rows], self.pool.subgroups.codes[rows])
        point = {"n_labels": len(rows), "minority_share": smallest_share(counts)}
        self.tables["curves"].append(point)
        if fitted is None:
            return

        predicted = fitted.predict(test.X)
        by_class = subgroup_report(test.y, predicted).fillna({"precision": 0})
        by_group = subgroup_report(test.y, predicted, test.subgroups.codes)
        point.update(
            accuracy=np.mean(predicted == test.y),
            worst_class_accuracy=by_class.recall.min(),
            worst_group_accuracy=by_group.recall.min(),
            worst_class_precision=by_class.precision[by_class.recall.idxmin()],
        )
        # Scorers of probabilities need a column for each class.
        has_all_classes = np.isin(test.y, getattr(fitted, "classes_", test.y)).all()
        for metric, scorer in self.scorers.items():
            point[metric] = scorer(fitted, test.X, test.y) if has_all_classes else np.nan
        recalls = by_group.set_index(["class", "subgroup"]).recall.to_dict()
        names = self._cells.names
        for cell in self._occupied:
            code, subgroup = np.unravel_index(cell, counts.shape)
            label = self._cells.classes[code]
            entry = {"group": _title(names[cell]), "share": counts.flat[cell] / len(rows)}
            accuracy = recalls.get((label, subgroup), np.nan)
            self.tables["groups"].append(
                {"n_labels": len(rows), **entry, "accuracy": accuracy}
            )


def last_step(learner: Estimator) -> Any:
    """Return the estimator at the end of a Pipeline, or the learner itself."""
    return learner[-1] if isinstance(learner, Pipeline) else learner


def first_size(learner: ActiveLearner, n_rows: int) -> int:
    """Return how many shared first labels a learner starts from."""
    return 0 if learner.n_initial == 0 else curve_sizes(learner, n_rows)[0]


def curve_sizes(learner: ActiveLearner, n_rows: int) -> list[int]:
    """Return the number of labels after each round."""
    schedule = Schedule.for_pool(
        n_rows, learner.budget, learner.n_initial, learner.batch_size
    )
    sizes = [0]
    while sizes[-1] < min(schedule.budget, n_rows):
        sizes.append(min(n_rows, sizes[-1] + schedule.next_size(sizes[-1])))
    return sizes[1:]


def check_learner(name: str, learner: Estimator, X: Any) -> None:
    """Refuse a learner that would see labels which it has not bought, or lose rows."""
    last = last_step(learner)
    if isinstance(last, REDUCRSelector) and adapt(learner, 0).preprocessing.resamples:
        raise ValueError(
            f"{name!r} has a sampler before its REDUCRSelector, so the kept rows would "
            "not be the pool's. Move it inside."
        )
    if isinstance(last, ActiveLearner | TunedDecisionClassifier):
        model = adapt(learner, seed=0)
        front = model.preprocessing
        leaks = front.resamples or front.needs_labels
        if front.steps and not leaks:
            check_pool(model, X)
            leaks = model.fit_unlabeled(X) is None
    else:
        leaks = any(
            isinstance(part, ActiveLearner) for part in learner.get_params().values()
        )
    if leaks:
        raise ValueError(
            f"{name!r} has a supervised step, a sampler or a search around skal's "
            "estimator, which would see labels that were not bought. Move it inside."
        )


def _behind(steps: list[Any], fitted: Estimator) -> Estimator:
    """Put a Pipeline's first steps back before what was fitted on their output."""
    return make_pipeline(*steps, fitted) if steps and fitted is not None else fitted


def _title(group: Any) -> str:
    return ", ".join(map(_title, group)) if isinstance(group, tuple) else str(group)
