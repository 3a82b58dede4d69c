"""Tune a decision for an objective, from bought labels and the pool, or from a holdout."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skal.data import Rows, Subgroups, TrainingSet, take_rows
from skal.decision.calibration import Calibration
from skal.decision.decision import Decision, Shift
from skal.decision.evidence import Evidence, Outcome
from skal.decision.expected import expected_table, tradeoff_table
from skal.decision.held_out import HeldOut, Refit
from skal.decision.offsets import tune_offsets
from skal.decision.survey import Survey, estimate_pool_proba, survey_pool
from skal.models import ClassifierAdapter
from skal.objectives import Objective

#: Pseudo-labels leave each class this many rows, as inner five-fold searches need.
_MIN_CLASS_ROWS = 6
#: Keeps every ratio of two class factors a finite float.
_MAX_LOG_FACTOR = 350


@dataclass
class Tuner:
    """Finds the class factors for a fitted model, from its held-out scores."""

    model: ClassifierAdapter
    held: HeldOut
    subgroups: Subgroups
    objective: Objective
    per_group: bool

    def __post_init__(self) -> None:
        held = self.held
        self.calibration = Calibration.fit(
            held.scores, held.one_hot, is_proba=self.model.has_proba, is_proxy=held.is_proxy
        )

    def on_holdout(self, class_weights: np.ndarray) -> Decision:
        """Tune on a random sample, in which a row of each class stands for so many."""
        held = self.held
        evidence = self._evidence(held.one_hot, class_weights[held.codes], held.subgroups)
        self.calibration = replace(
            self.calibration, bias=self.calibration.bias + np.log(class_weights)
        )
        return self._decide(self.model, self.calibration, held.scores, evidence)

    def on_pool(self, X: Rows, refit: Refit | None) -> Decision:
        """Tune on what is estimated of the pool; `refit` may train a new model on that."""
        model, held, rng = self.model, self.held, np.random.default_rng(self.model.seed)
        survey = survey_pool(model, self.calibration, X, self.subgroups.codes, held, rng)
        sample = take_rows(X, survey.rows)
        features = None if model.learns_embedding else model.embed_if_numeric(sample)
        proba, forest_knows_more = estimate_pool_proba(
            self.calibration.logits(survey.scores), features, survey.subgroups, held, rng
        )
        evidence = self._evidence(proba, survey.weights, survey.subgroups, len(held.rows))
        if refit is None or not self._needs_retraining(X, survey, forest_knows_more):
            return self._decide(model, self.calibration, survey.scores, evidence)

        labels = model.classes[self._pseudo_label(evidence)]
        try:
            student = refit(TrainingSet(sample, labels, survey.subgroups))
            if len(student.classes) < len(model.classes):
                raise ValueError("the model's sampler dropped a class.")
        except Exception as error:  # the fit on real labels stands
            decision = self._decide(model, self.calibration, survey.scores, evidence)
            return replace(decision, notes=[*decision.notes, f"Not retrained: {error}"])
        scores = student.scores(sample)
        calibration = Calibration.fit(scores, proba, is_proba=model.has_proba)
        decision = self._decide(student, calibration, scores, evidence)
        note = f"Retrained on {len(labels):,} model-labelled rows of the pool."
        return replace(decision, notes=[*decision.notes, note], n_model_labeled=len(labels))

    def _evidence(
        self,
        proba: np.ndarray,
        weights: np.ndarray,
        subgroups: np.ndarray,
        n_calibrated: Any = None,
    ) -> Evidence:
        classes = self.model.classes, self.model.known_classes
        return Evidence(
            proba, weights, subgroups, self.held.label_counts, *classes, n_calibrated
        )

    def _decide(
        self,
        model: ClassifierAdapter,
        calibration: Calibration,
        scores: np.ndarray,
        evidence: Evidence,
    ) -> Decision:
        # The calibration without its floor, so that the result is a factor on each score.
        logits = calibration.slope * model.as_logits(scores) + calibration.bias
        offsets, outcome = tune_offsets(logits, evidence, self.objective)
        rows: Any = 0
        if self.per_group:
            own, _ = tune_offsets(logits, evidence, self.objective, per_subgroup=True)
            own[~evidence.label_counts.any(axis=1)] = offsets
            offsets, rows = np.vstack([own, offsets]), evidence.subgroups
            outcome = Outcome(evidence, (logits + offsets[rows]).argmax(axis=1))
        log_factors = (offsets + calibration.bias) / calibration.slope
        log_factors -= np.median(log_factors, axis=1, keepdims=True)
        shift = Shift(
            log_factors.clip(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR),
            calibration.slope,
            self.subgroups.names if self.per_group else None,
            self.subgroups.columns,
            self.calibration,
        )
        if shortfall := self.objective.shortfall(outcome):
            warnings.warn(shortfall, stacklevel=2)
        return Decision(
            model,
            self.model,
            [shortfall] if shortfall else [],
            shift,
            expected=expected_table(outcome, self.subgroups.names),
            tradeoff=tradeoff_table(outcome, logits + offsets[rows]),
            objective_met=not shortfall,
        )

    def _needs_retraining(self, X: Rows, survey: Survey, forest_knows_more: bool) -> bool:
        """Shared factors can neither close a gap within a class nor mend an underfit."""
        held = self.held
        if (
            len(held.label_counts) > 1
            and self.objective.reads_subgroups
            and not self.per_group
        ):
            return True
        if not forest_knows_more or len(survey.rows) <= 2 * len(held.rows):
            return False
        own, new = self.model.scores_of(X, held.rows), held.scores
        return underfits(*(np.mean(s.argmax(axis=1) != held.codes) for s in (own, new)))

    def _pseudo_label(self, evidence: Evidence) -> np.ndarray:
        """Label the rows by the best decision on their estimated probabilities."""
        logits, by_subgroup = np.log(evidence.proba + 1e-12), self.objective.reads_subgroups
        _, outcome = tune_offsets(
            logits, evidence, self.objective, per_subgroup=by_subgroup
        )
        labels, codes = outcome.predictions, self.held.codes
        # No class may drop out, or fall below what the estimator has been fitted with.
        least = np.bincount(codes, minlength=logits.shape[1]).clip(max=_MIN_CLASS_ROWS)
        while (is_short := np.bincount(labels, minlength=len(least)) < least).any():
            restored = np.flatnonzero(is_short[codes])
            labels[restored] = codes[restored]
        return labels


def underfits(training_error: float, test_error: float) -> bool:
    """Tell whether a model errs on its training rows too, rather than memorise them."""
    # On the benchmark tables, linear models are above a half, and forests near 0.
    return training_error > test_error / 4
