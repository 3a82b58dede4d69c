"""Fit a run's model on parts of the labels, to score rows that it has not seen."""

from dataclasses import dataclass, replace

import numpy as np

from skal.active.run import LabelingRun
from skal.data import Labels, Rows, map_rows
from skal.data.folds import deal_folds
from skal.decision import Decision

_MATCHING_ROUNDS, _TIE_NOISE = 10, 1e-3
#: Stands in for the endless lead of a class over one of probability 0.
_MAX_LEAD = 50


@dataclass(frozen=True)
class Refits:
    """Models of a run whose fits start from scratch, as a warm one remembers labels."""

    run: LabelingRun
    n_folds: int

    def predict_held_out(
        self, labels: Labels, sample: Labels, watched: np.ndarray, predicted: np.ndarray
    ) -> np.ndarray | None:
        """Predict a sample as the fit on `labels` would, had it not trained on those rows.

        That fit `predicted` these classes for the `watched` rows. A tuned decision moves
        with a few labels, so each fold's is moved back to predict each class as often.
        The sample is in the order of the pool.
        """
        held_out = np.empty(len(sample), dtype=labels.classes.dtype)
        rng = np.random.default_rng(self.run.seed)
        is_trained_on = np.isin(sample.rows, labels.rows)
        folds = self._folds(subset(sample, is_trained_on), 0)
        for rows in filter(len, [*folds, sample.rows[~is_trained_on]]):
            decision = decide(self.run, subset(labels, ~np.isin(labels.rows, rows)))
            if decision is None:
                return None
            X = _pool_for(self.run, decision)
            is_fair = ~np.isin(watched, rows)  # the full fit has seen the others
            if decision.shift is None or not is_fair.any():
                found = map_rows(decision.predict, X, rows)
            else:
                counts = np.sum(predicted[is_fair, None] == decision.classes, axis=0)
                values = map_rows(
                    decision.decision_values, X, np.append(rows, watched[is_fair])
                )
                # A forest gives many rows one score, and a cut could not pass among those.
                values = values + rng.normal(0, _TIE_NOISE, values.shape)
                values += match_counts(values[len(rows) :], counts)
                found = decision.classes[values[: len(rows)].argmax(axis=1)]
            held_out[np.searchsorted(sample.rows, rows)] = found
        return held_out

    def proba_held_out(
        self, labels: Labels, is_trusted: np.ndarray, repeat: int
    ) -> np.ndarray | None:
        """Score each label's row by a plain fit on the trusted labels of other folds."""
        proba = np.empty((len(labels), len(labels.classes)))
        for rows in self._folds(labels, repeat):
            is_held = np.isin(labels.rows, rows)
            model = self.run.query_model(subset(labels, is_trusted & ~is_held))
            if model is None or not model.has_scores:
                return None
            scores = model.scores_of(self.run.pool.X, labels.rows[is_held])
            proba[is_held] = model.as_proba(scores, labels.classes)
        return proba

    def _folds(self, labels: Labels, repeat: int) -> list[np.ndarray]:
        """Return the rows of each fold. A class's only row is held out with the last."""
        if not len(labels):
            return []
        data = labels.on(self.run.data)
        rng = np.random.default_rng([self.run.seed, repeat])
        folds = deal_folds(data, self.n_folds, rng) % self.n_folds
        return [labels.by_row.rows[folds == fold] for fold in np.unique(folds)]


def decide(run: LabelingRun, labels: Labels) -> Decision | None:
    """Return the decision of `Campaign.fit` on these labels; None if they are too few."""
    return None if run.query_model(labels) is None else run.fit(labels, borrow=True)


def predict_rows(run: LabelingRun, labels: Labels, rows: np.ndarray) -> np.ndarray | None:
    """Return what that decision predicts for some rows of the pool."""
    if (decision := decide(run, labels)) is None:
        return None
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
        if (is_met := (last_in >= 0) & (first_out <= 0)).all():
            break
        # Half of the way to the cut between the two, as the rival class moves too.
        offsets -= np.where(is_met, 0, (last_in + first_out) / 4)
    return offsets


def subset(labels: Labels, kept: np.ndarray) -> Labels:
    """Return some of the labels, with all of the classes."""
    return replace(labels, rows=labels.rows[kept], values=labels.values[kept])


def _pool_for(run: LabelingRun, decision: Decision) -> Rows:
    """Return the pool with its encoded rows, unless thresholds by subgroup read columns."""
    return (run.pool if decision.subgroups is None else run.data).X
