"""Fit a run's model on parts of the labels, to score rows that it has not seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from skal.active.run import LabelingRun
from skal.data import Labels, Rows, distinct, map_rows
from skal.data.folds import NO_FOLD, deal_folds, find_bundles
from skal.decision import Decision
from skal.models import ClassifierAdapter, RefitError
from skal.models.cross_fit import cross_fit

_MATCHING_ROUNDS, _TIE_NOISE = 10, 1e-3
#: Stands in for the endless lead of a class over one of probability 0.
_MAX_LEAD = 50


class TooFewLabelsError(RefitError):
    """Some labels show one class or none, so no model was tried on them."""


@dataclass(frozen=True)
class Refits:
    """Models of a run whose fits start from scratch, as a warm one remembers labels."""

    run: LabelingRun
    n_folds: int

    def decide(self, labels: Labels) -> Decision:
        """Return the decision of `Campaign.fit` on these labels."""
        self._check_classes(labels)
        return self.run.fit(labels)

    def deal(self, held: Labels, others: np.ndarray, repeat: int = 0) -> pd.Series:
        """Return folds by row, for the `held` labels and for some other rows.

        Another row joins the fold of its group or copy, and else gets `NO_FOLD`.
        """
        held, rows = held.by_row, np.union1d(held.rows, others)
        bundles = pd.Series(find_bundles(self.run.data.take(rows)), rows)
        _, firsts, codes = np.unique(
            bundles.loc[held.rows].to_numpy(), return_index=True, return_inverse=True
        )
        rng = np.random.default_rng([self.run.seed, repeat])
        folds = deal_folds(held.on(self.run.data), self.n_folds, rng, firsts[codes])
        by_bundle = np.full(len(rows), NO_FOLD)
        # A class's only row must be judged too, so it is held out with the last fold.
        by_bundle[bundles.loc[held.rows]] = folds % self.n_folds
        return pd.Series(by_bundle[bundles], rows)

    def predict_held_out(
        self,
        labels: Labels,
        decision: Decision,
        rows: np.ndarray,
        folds: pd.Series,
        watched: pd.Series,
    ) -> np.ndarray:
        """Predict rows as the `decision` on `labels` would, had it not seen their fold.

        `watched` is what it predicts for a sample of the pool, by row. A tuned decision
        moves with a few labels, so each fold's is moved back to predict each class as
        often.
        """
        own_folds, watched_folds = (folds.loc[r].to_numpy() for r in (rows, watched.index))
        rng = np.random.default_rng(self.run.seed)

        def predict(refit: Decision, places: np.ndarray) -> np.ndarray:
            fair = watched[watched_folds != own_folds[places[0]]]  # both saw these alike
            if refit is decision or refit.shift is None or not len(fair):
                return predict_rows(self.run, refit, rows[places])
            counts = np.sum(fair.to_numpy()[:, None] == refit.classes, axis=0)
            X, both = _pool_for(self.run, refit), np.append(rows[places], fair.index)
            values = map_rows(refit.decision_values, X, both)
            # A forest gives many rows one score, and a cut could not pass among those.
            values = values + rng.normal(0, _TIE_NOISE, values.shape)
            values += match_counts(values[len(places) :], counts)
            return refit.classes[values[: len(places)].argmax(axis=1)]

        refits = cross_fit(self.decide, labels, folds.loc[labels.rows].to_numpy())
        return refits.apply(predict, own_folds, otherwise=decision)

    def proba_held_out(
        self, labels: Labels, is_trusted: np.ndarray, repeat: int
    ) -> np.ndarray:
        """Score each label's row by a plain fit on the trusted labels of other folds."""

        def score(model: ClassifierAdapter, places: np.ndarray) -> np.ndarray:
            scores = model.scores_of(self.run.pool.X, labels.rows[places])
            return model.as_proba(scores, labels.classes)

        folds = self.deal(labels, labels.rows, repeat).loc[labels.rows].to_numpy()
        trusted = labels.take(np.flatnonzero(is_trusted))
        models = cross_fit(self._fit_plainly, trusted, folds[is_trusted], only=folds)
        return models.apply(score, folds)

    def _fit_plainly(self, labels: Labels) -> ClassifierAdapter:
        self._check_classes(labels)
        pool = self.run.final_fit.as_known(self.run.pool)
        return self.run.model.fresh_for(labels).fit(labels.on(pool))

    def _check_classes(self, labels: Labels) -> None:
        if not self.run.model.is_fitted and len(distinct(labels.values)) < 2:
            raise TooFewLabelsError


def predict_rows(run: LabelingRun, decision: Decision, rows: np.ndarray) -> np.ndarray:
    """Return what a decision predicts for some rows of the pool."""
    return map_rows(decision.predict, _pool_for(run, decision), rows)


def match_counts(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return offsets under which each column is the highest in about so many rows."""
    offsets, columns = np.zeros(values.shape[1]), np.arange(values.shape[1])
    for _ in range(_MATCHING_ROUNDS):
        shifted = values + offsets
        second, first = np.sort(shifted)[:, -2:].T[:, :, None]
        leads = shifted - np.where(shifted == first, second, first)
        ranked = np.sort(leads.clip(-_MAX_LEAD, _MAX_LEAD), axis=0)[::-1]
        ranked = np.vstack([ranked[0] + 1, ranked, ranked[-1] - 1])
        last_in, first_out = ranked[counts, columns], ranked[counts + 1, columns]
        is_met = (last_in >= 0) & (first_out <= 0)
        if is_met.all():
            break
        # Half of the way to the cut between the two, as the rival class moves too.
        offsets -= np.where(is_met, 0, (last_in + first_out) / 4)
    return offsets


def _pool_for(run: LabelingRun, decision: Decision) -> Rows:
    """Return the pool with its encoded rows, unless thresholds by subgroup read columns."""
    return (run.pool if decision.subgroups is None else run.data).X
