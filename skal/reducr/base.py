"""What both ways of selecting share: their parts, the judging of the model, the history."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from skal.data import Dataset, draw_seed
from skal.data.folds import NO_FOLD, deal_folds
from skal.decision import Decision
from skal.decision.final_fit import FinalFit
from skal.decision.held_out import HeldOut
from skal.models import ClassifierAdapter, RefitError, cross_fit
from skal.reducr.holdout import Holdout, Split
from skal.reducr.priorities import Priorities
from skal.reducr.references import own_loss
from skal.reducr.rules import Review

N_ROUNDS = 10
_N_FOLDS = 3


class Outcome(NamedTuple):
    """The kept rows, ascending, a weight for each, and the decision."""

    kept: np.ndarray
    weights: np.ndarray
    decision: Decision


@dataclass(kw_only=True)
class Method:
    """Base of `OneDraw` and `Batchwise`."""

    model: ClassifierAdapter
    priorities: Priorities
    holdout: Holdout
    final_fit: FinalFit
    rng: np.random.Generator
    verbose: int
    history: list[dict[str, Any]] = field(default_factory=list)
    #: What was skipped since the last row of the history, and why.
    notes: list[str] = field(default_factory=list)
    #: The holdout, in the form in which the model reads it.
    _held: Dataset = field(init=False)

    def _fresh_model(self) -> ClassifierAdapter:
        return self.model.fresh(draw_seed(self.rng), self.priorities.classes)

    def _refit(self, training: Dataset) -> ClassifierAdapter:
        return self._fresh_model().fit(training)

    def _open_holdout(self) -> None:
        held = self.holdout.held
        self._held = replace(held, X=self.model.open_pool(held.X))

    def _score_holdout(
        self,
        data: Dataset,
        split: Split,
        kept: np.ndarray,
        training: Dataset,
        seen: np.ndarray,
    ) -> HeldOut:
        """Score the holdout by the model, which has learnt from the rows `seen` of `data`.

        A row whose bundle it saw is scored by a fit on the other folds of `training`,
        which holds the rows `kept`.
        """
        model, held = self.model, self._held
        held_out = HeldOut.score(model, held)
        is_seen = np.isin(split.bundles[split.held], split.bundles[seen])
        if model.is_frozen or not is_seen.any():
            return held_out

        folds = deal_folds(data, _N_FOLDS, self.rng, split.bundles)
        if (folds[split.held[is_seen]] == NO_FOLD).any():
            self.notes.append("A class of one row or one group is judged on training rows.")
        held_folds = np.full(len(held), NO_FOLD)
        held_folds[-len(split.held) :] = np.where(is_seen, folds[split.held], NO_FOLD)
        held_folds = held_folds[held_out.rows]
        try:
            fits = cross_fit(self._refit, training, folds[kept], only=held_folds)
            held_out = replace(held_out, fits=fits, folds=held_folds)
            scores = held_out.score_rows(model, held.X, held_out.rows, held_folds)
        except RefitError as error:
            self.notes.append(f"Judged on some of its training rows: {error}")
            return held_out
        return replace(held_out, scores=scores)

    def _decide(self, held_out: HeldOut) -> Decision:
        weights = self.holdout.class_weights(self.model.classes)
        return self.final_fit.decide_on_holdout(self.model, held_out, weights)

    def _review(self, scores: np.ndarray, held: Dataset) -> Review:
        """Judge the model's scores, group by group; NaN for one that has no rows."""
        proba = self.model.as_proba(scores, self.priorities.classes)
        codes, groups = self.priorities.codes(held.y), self.priorities.of(held)
        sizes = np.bincount(groups, held.row_weights, len(self.priorities))

        def by_group(values: np.ndarray) -> np.ndarray:
            totals = np.bincount(groups, values * held.row_weights, len(sizes))
            return totals / np.where(sizes > 0, sizes, np.nan)

        is_right = proba.argmax(axis=1) == codes
        return Review(by_group(own_loss(proba, codes)), by_group(is_right))

    def _record(self, groups: np.ndarray, weights: Any, review: Review | None) -> None:
        """Add a round that kept rows of these groups; with no review, it had no model."""
        n_groups, by_name = len(self.priorities), self.priorities.by_name
        review = review or Review(*np.full((2, n_groups), np.nan))
        earlier = self.history[-1]["n_selected"] if self.history else 0
        self.history.append(
            {
                "n_selected": earlier + len(groups),
                "selected": by_name(np.bincount(groups, minlength=n_groups)),
                "weights": by_name(weights),
                "holdout_loss": by_name(review.loss),
                "holdout_accuracy": by_name(review.accuracy),
                "note": "",
            }
        )
        self._write_notes()

    def _write_notes(self) -> None:
        """Move the notes into the last row of the history."""
        notes = dict.fromkeys(filter(None, [self.history[-1]["note"], *self.notes]))
        self.history[-1]["note"], self.notes = " ".join(notes), []
