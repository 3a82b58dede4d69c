"""Run one learner on one split, and measure each point of its curve."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline

from skal.active import ActiveLearner
from skal.active.schedule import Schedule
from skal.metrics import subgroup_report
from skal.metrics.subgroups import Subgroups
from skal.models import Model, TrainingSet, more_labels_may_cure, seeded_clone
from skal.reducr import REDUCRSelector

Rows = list[dict[str, Any]]


@dataclass
class Run:
    """One repeat: a pool, a test set, and the random order in which labels come."""

    pool: TrainingSet
    test: TrainingSet
    subgroups: Subgroups
    seed: int
    scorers: dict[str, Any]
    tables: dict[str, Rows] = field(default_factory=dict)

    def measure(self, learner: Any, budgets: list[int]) -> dict[str, Rows]:
        """Return rows for the tables `curves`, `groups` and `weights`."""
        self.tables = {"curves": [], "groups": [], "weights": []}
        order = np.random.default_rng(self.seed).permutation(len(self.pool.y))
        learner = seeded_clone(learner, self.seed)
        if isinstance(last_step(learner), ActiveLearner):
            points = self._active(learner, order)
        elif (
            isinstance(last_step(learner), REDUCRSelector)
            and not Model(learner, 0).resamples
        ):
            points = self._selected(learner)
        else:
            points = self._passive(learner, order, budgets)
        for rows, fitted in points:
            self._score(rows, fitted)
        return self.tables

    def _active(self, learner: Any, order: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        steps, X, subgroups = self._before_last_step(learner)
        active = last_step(learner)
        first = order[: first_size(active, len(order))]
        for rows, fit in active._stages(X, self.pool.y, subgroups, first):
            fitted = self._try_fit(fit, rows)
            has_steps = steps and isinstance(fitted, ActiveLearner)
            yield rows, make_pipeline(*steps, fitted) if has_steps else fitted

    def _selected(self, learner: Any) -> Iterator[tuple[np.ndarray, Any]]:
        steps, X, subgroups = self._before_last_step(learner)
        selector = last_step(learner).fit(X, self.pool.y, subgroups=subgroups)
        self.tables["weights"] = [
            {"n_selected": entry["n_selected"], "group": _title(group), "weight": weight}
            for entry in selector.history_
            for group, weight in entry["weights"].items()
        ]
        yield (
            selector.sample_indices_,
            make_pipeline(*steps, selector) if steps else selector,
        )

    def _passive(
        self, learner: Any, order: np.ndarray, budgets: list[int]
    ) -> Iterator[tuple[np.ndarray, Any]]:
        for size in budgets:
            rows = np.sort(order[:size])
            data, model = self.pool.take(rows), seeded_clone(learner, self.seed)
            yield rows, self._try_fit(lambda m=model, d=data: m.fit(d.X, d.y), rows)

    def _before_last_step(self, learner: Any) -> tuple[list[Any], Any, Any]:
        """Fit a Pipeline's first steps; return them, their output, and its subgroups."""
        if not isinstance(learner, Pipeline) or len(learner) == 1:
            steps, X = [], self.pool.X
        else:
            front = learner[:-1]
            is_active = isinstance(learner[-1], ActiveLearner)
            X = front.fit_transform(self.pool.X, None if is_active else self.pool.y)
            steps = [FrozenEstimator(front)]
        if self.subgroups.columns is not None and not steps:
            return steps, X, self.subgroups.columns
        names = np.array([_title(name) for name in self.subgroups.names])
        return steps, X, names[self.pool.subgroups] if len(names) > 1 else None

    def _try_fit(self, fit: Any, rows: np.ndarray) -> Any:
        """Return the fit; a constant for one class; or None if it needs more labels."""
        labels = self.pool.y[rows]
        counts = np.unique(labels, return_counts=True)[1]
        try:
            return fit()
        except ValueError as error:
            if len(counts) == 1:
                return DummyClassifier().fit(labels, labels)
            if not more_labels_may_cure(error, counts):
                raise
            self.tables["errors"] = [{"error": error}]
            return None

    def _score(self, rows: np.ndarray, fitted: Any) -> None:
        pool, test, n_subgroups = self.pool, self.test, len(self.subgroups.names)
        classes, codes = np.unique(pool.y, return_inverse=True)
        cells = codes * n_subgroups + pool.subgroups
        sizes = np.bincount(cells, minlength=len(classes) * n_subgroups)
        counts = np.bincount(cells[rows], minlength=len(sizes))
        is_minority = sizes < sizes[sizes > 0].mean()
        point = {
            "n_labels": len(rows),
            "minority_share": counts[is_minority].sum() / len(rows),
        }
        self.tables["curves"].append(point)
        if fitted is None:
            return

        self.tables.pop("errors", None)
        predicted = fitted.predict(test.X)
        by_class = subgroup_report(test.y, predicted).fillna({"precision": 0})
        by_group = subgroup_report(test.y, predicted, test.subgroups)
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
        for cell in np.flatnonzero(sizes):
            label, subgroup = classes[cell // n_subgroups], cell % n_subgroups
            name = (label, self.subgroups.names[subgroup]) if n_subgroups > 1 else label
            entry = {"group": _title(name), "share": counts[cell] / len(rows)}
            accuracy = recalls.get((label, subgroup), np.nan)
            self.tables["groups"].append(
                {"n_labels": len(rows), **entry, "accuracy": accuracy}
            )


def last_step(learner: Any) -> Any:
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


def check_no_leak(name: str, learner: Any, X: Any) -> None:
    """Refuse a learner that would see labels which it has not bought."""
    if isinstance(last_step(learner), ActiveLearner):
        model = Model(learner, seed=0)
        if not (leaks := model.resamples or model.has_supervised_step) and model.steps:
            model.check_input(X)
            leaks = model.fit_unlabeled(X) is None
    else:
        leaks = any(
            isinstance(part, ActiveLearner) for part in learner.get_params().values()
        )
    if leaks:
        raise ValueError(
            f"{name!r} has a supervised step, a sampler or a search around its "
            "ActiveLearner, which would see labels that were not bought. Move it inside."
        )


def _title(group: Any) -> str:
    return ", ".join(map(_title, group)) if isinstance(group, tuple) else str(group)
