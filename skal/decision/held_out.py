"""Labelled rows with scores from a model that did not train on them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from skal.data import Cells, Dataset, Labels, Rows
from skal.data.folds import NO_FOLD, deal_folds
from skal.models import ClassifierAdapter, CrossFit, RefitError, cross_fit, refitting

#: Fits a fresh model, as the final one was fitted.
Refit = Callable[[Dataset], ClassifierAdapter]


@dataclass(frozen=True)
class HeldOut:
    """The labels from which a decision is made."""

    #: Their positions in the pool, or in a holdout.
    rows: np.ndarray
    #: Those rows without X; `y` has positions among the model's classes.
    data: Dataset
    scores: np.ndarray
    #: The labels in each subgroup × class cell, those that were not scored included.
    label_counts: np.ndarray
    #: Each row's fold, and the models that scored the folds.
    folds: np.ndarray
    fits: CrossFit[ClassifierAdapter] = field(default_factory=lambda: CrossFit({}))
    #: Whether a single other model gave the scores, whose quirks the final one may lack.
    is_proxy: bool = False

    @classmethod
    def score(cls, model: ClassifierAdapter, holdout: Dataset) -> Self:
        """Score rows that the model did not train on."""
        held = cls._unscored(model, holdout, np.full(len(holdout), NO_FOLD))
        with refitting():
            return replace(held, scores=model.scores_of(holdout.X, held.rows))

    @classmethod
    def cross_fitted(
        cls,
        model: ClassifierAdapter,
        refit: Refit,
        pool: Dataset,
        labels: Labels,
        n_folds: int,
    ) -> Self:
        """Score the labelled rows as `model` would if it had not trained on them.

        A class's only row or group keeps its training scores. A costly model is fitted for
        one fold only, unless there are groups, whose rows in the pool need all folds.
        """
        data = labels.on(pool)
        folds = deal_folds(data, n_folds, np.random.default_rng(model.seed))
        is_proxy = model.is_costly and pool.groups is None and folds.max() != NO_FOLD
        fits = cross_fit(refit, data, folds, only=[0] if is_proxy else None)
        held = cls._unscored(model, data, folds)
        if not model.is_frozen:  # rows that cannot be held out tell no more than one does
            trained = _count(held.data.take(np.flatnonzero(held.folds == NO_FOLD)), model)
            held = replace(held, label_counts=held.label_counts - trained + (trained > 0))
        if is_proxy:
            held = held._take(np.flatnonzero(held.folds == 0))
        held = replace(held, fits=fits, is_proxy=is_proxy)
        scores = held.score_rows(model, data.X, held.rows, held.folds)
        return replace(held, rows=labels.by_row.rows[held.rows], scores=scores)

    @classmethod
    def _unscored(cls, model: ClassifierAdapter, data: Dataset, folds: np.ndarray) -> Self:
        """Keep the rows whose class the model knows."""
        rows = np.flatnonzero(np.isin(data.y, model.classes))
        if not len(rows):
            raise RefitError(
                f"No label is among the model's classes {model.classes.tolist()}, so its "
                "decision cannot be tuned."
            )
        data = data.take_without_X(rows)
        data = replace(data, y=np.searchsorted(model.classes, data.y))
        return cls(rows, data, np.empty(0), _count(data, model), folds[rows])

    def _take(self, places: np.ndarray) -> Self:
        rows, folds = self.rows[places], self.folds[places]
        return replace(self, rows=rows, data=self.data.take(places), folds=folds)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def one_hot(self) -> np.ndarray:
        """The labels, with a column a class."""
        return np.eye(self.scores.shape[1])[self.data.y]

    @cached_property
    def targets(self) -> np.ndarray:
        """The same, times each row's weight."""
        if self.data.weights is None:
            return self.one_hot
        return self.one_hot * self.data.relative_weights[:, None]

    def folds_of(self, groups: np.ndarray) -> np.ndarray:
        """Return the fold that holds the labels of each of these groups, if any does."""
        folds = pd.Series(self.folds).groupby(self.data.groups).max()
        return folds.reindex(groups, fill_value=NO_FOLD).to_numpy()

    def score_rows(
        self, model: ClassifierAdapter, X: Rows, rows: np.ndarray, folds: np.ndarray
    ) -> np.ndarray:
        """Score rows of X by the models of their folds, or else by `model`."""

        def score(fitted: ClassifierAdapter, places: np.ndarray) -> np.ndarray:
            return fitted.scores_for(model.classes, X, rows[places])

        return self.fits.apply(score, folds, otherwise=model)


def _count(labeled: Dataset, model: ClassifierAdapter) -> np.ndarray:
    """Count the rows of each subgroup × class; `y` has positions among the classes."""
    cells = Cells(np.arange(len(model.classes)), labeled.subgroups.names)
    return cells.count(labeled.y, labeled.subgroups.codes).T.astype(float)
