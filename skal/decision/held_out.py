"""Out-of-sample scores for labelled rows, with none of them set aside for good."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skal.data import Labels, Rows, Subgroups, TrainingSet, sum_by
from skal.data.splits import deal_folds
from skal.models import ClassifierAdapter

#: Five folds calibrated no better on the benchmark tables, and cost two more fits.
_N_FOLDS = 3

Refit = Callable[[TrainingSet], ClassifierAdapter]


class FoldError(Exception):
    """The model could be fitted on all labels, but not without one of the folds."""


@dataclass(frozen=True)
class HeldOut:
    """Labelled rows, with scores from a model that did not train on them."""

    rows: np.ndarray
    #: Their labels, as positions among the model's classes.
    codes: np.ndarray
    subgroups: np.ndarray
    scores: np.ndarray
    #: The labels in each subgroup × class cell, those that were not scored included.
    label_counts: np.ndarray
    #: Whether that was a single other model, whose quirks the final one need not share.
    is_proxy: bool = False

    @classmethod
    def score(cls, model: ClassifierAdapter, data: TrainingSet, n_subgroups: int) -> Self:
        """Score the rows whose class the model knows; `rows` are positions in `data`."""
        if not len(rows := np.flatnonzero(np.isin(data.y, model.classes))):
            raise ValueError(
                f"No label is among the model's classes {model.classes.tolist()}, so its "
                "decision cannot be tuned."
            )
        codes, subgroups = (
            np.searchsorted(model.classes, data.y[rows]),
            data.subgroups[rows],
        )
        counts = sum_by(subgroups, np.eye(len(model.classes))[codes], n_subgroups)
        return cls(rows, codes, subgroups, model.scores_of(data.X, rows), counts)

    @property
    def one_hot(self) -> np.ndarray:
        """The labels, with a column a class."""
        return np.eye(self.scores.shape[1])[self.codes]


def score_out_of_fold(
    model: ClassifierAdapter, refit: Refit, X: Rows, subgroups: Subgroups, labels: Labels
) -> HeldOut:
    """Score the labelled rows of X as `model` would if it had not trained on them.

    A class's only row keeps its training score. A costly model scores one fold only.
    """
    data = labels.training_set(X, subgroups)
    held = HeldOut.score(model, data, len(subgroups.names))
    folds = deal_folds(data, _N_FOLDS, np.random.default_rng(model.seed))
    scored = np.unique(folds[held.rows][folds[held.rows] >= 0])[
        : 1 if model.is_costly else None
    ]
    for fold in scored:
        is_test = folds[held.rows] == fold
        try:
            fitted = refit(data.take(np.flatnonzero(folds != fold)))
            scores = fitted.scores_of(data.X, held.rows[is_test])
        except Exception as error:
            raise FoldError(error) from error
        held.scores[is_test] = fitted.align(scores, model.classes, fill=scores.min())
    is_proxy = model.is_costly and len(scored) > 0
    kept = folds[held.rows] == scored[0] if is_proxy else slice(None)
    return replace(
        held,
        rows=labels.by_row.rows[held.rows[kept]],
        codes=held.codes[kept],
        subgroups=held.subgroups[kept],
        scores=held.scores[kept],
        is_proxy=is_proxy,
    )
