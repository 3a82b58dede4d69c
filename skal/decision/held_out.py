"""Out-of-sample scores for labelled rows, with none of them set aside for good."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from skal.data import Labels, Rows, Subgroups, TrainingSet, sum_by
from skal.data.splits import deal_folds
from skal.models import ClassifierAdapter

#: Fits a fresh model on some rows, with or without weights; or raises a `TuningError`.
Refit = Callable[[TrainingSet, np.ndarray | None], ClassifierAdapter]


class TuningError(ValueError):
    """The model fits the labels, but fails on a fold, on the pool or on pseudo-labels."""


@dataclass(frozen=True)
class HeldOut:
    """Labelled rows, with scores from a model that did not train on them."""

    rows: np.ndarray
    #: Their labels, as positions among the model's classes.
    codes: np.ndarray
    classes: np.ndarray
    subgroups: np.ndarray
    scores: np.ndarray
    #: The labels in each subgroup × class cell, those that were not scored included.
    label_counts: np.ndarray
    #: Whether that was a single other model, whose quirks the final one need not share.
    is_proxy: bool = False
    #: Each row's fold, and the model that was fitted without it.
    folds: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    fold_models: dict[int, ClassifierAdapter] = field(default_factory=dict)

    @classmethod
    def score(cls, model: ClassifierAdapter, data: TrainingSet, n_subgroups: int) -> Self:
        """Score the rows whose class the model knows; `rows` are positions in `data`."""
        if not len(rows := np.flatnonzero(np.isin(data.y, model.classes))):
            raise ValueError(
                f"No label is among the model's classes {model.classes.tolist()}, so its "
                "decision cannot be tuned."
            )
        codes = np.searchsorted(model.classes, data.y[rows])
        subgroups = data.subgroups[rows]
        counts = sum_by(subgroups, np.eye(len(model.classes))[codes], n_subgroups)
        return cls(
            rows, codes, model.classes, subgroups, model.scores_of(data.X, rows), counts
        )

    def aligned_scores(
        self, model: ClassifierAdapter, X: Rows, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the scores of a fold's model, whose sampler may have dropped a class."""
        scores = model.scores_of(X, rows)
        return model.align(scores, self.classes, fill=scores.min())

    @cached_property
    def one_hot(self) -> np.ndarray:
        """The labels, with a column a class."""
        return np.eye(self.scores.shape[1])[self.codes]


def score_out_of_fold(
    model: ClassifierAdapter,
    refit: Refit,
    X: Rows,
    subgroups: Subgroups,
    labels: Labels,
    n_folds: int,
) -> HeldOut:
    """Score the labelled rows of X as `model` would if it had not trained on them.

    A class's only row keeps its training score. A costly model scores one fold only.
    """
    data = labels.training_set(X, subgroups)
    held = HeldOut.score(model, data, len(subgroups.names))
    folds = deal_folds(data, n_folds, np.random.default_rng(model.seed))
    scored = np.unique(folds[held.rows][folds[held.rows] >= 0])[
        : 1 if model.is_costly else None
    ]
    for fold in scored:
        is_test = folds[held.rows] == fold
        fitted = refit(data.take(np.flatnonzero(folds != fold)), None)
        try:
            held.scores[is_test] = held.aligned_scores(fitted, data.X, held.rows[is_test])
        except Exception as error:  # such as a category that only this fold has
            raise TuningError(error) from error
        held.fold_models[fold] = fitted
    is_proxy = model.is_costly and len(scored) > 0
    kept = folds[held.rows] == scored[0] if is_proxy else slice(None)
    return replace(
        held,
        rows=labels.by_row.rows[held.rows[kept]],
        codes=held.codes[kept],
        subgroups=held.subgroups[kept],
        scores=held.scores[kept],
        is_proxy=is_proxy,
        folds=folds[held.rows[kept]],
    )
