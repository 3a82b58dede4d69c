"""Tune a decision for an objective, from bought labels and the pool, or from a holdout."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skal.data import Rows, Subgroups, TrainingSet
from skal.decision.calibration import Calibration, match_totals
from skal.decision.decision import Decision, Shift
from skal.decision.estimate import Estimate, estimate_pool_proba
from skal.decision.evidence import Evidence, Outcome
from skal.decision.expected import expected_table, tradeoff_table
from skal.decision.held_out import HeldOut, Refit, TuningError
from skal.decision.offsets import tune_offsets
from skal.decision.pseudo_labels import pseudo_label, self_training_weights
from skal.decision.survey import Survey, survey_pool
from skal.models import ClassifierAdapter
from skal.objectives import Objective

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
        # A row's neighbours share its subgroup, so they would outvote a class that is
        # rare in it.
        may_spread = not (self.has_subgroups or model.is_costly)
        estimate = estimate_pool_proba(
            model,
            self.calibration,
            survey,
            held,
            rng,
            may_spread=may_spread,
            may_sharpen=not self.objective.has_floor,
        )
        evidence = self._evidence(
            estimate.proba, survey.weights, survey.subgroups, len(held.rows)
        )
        # The calibrated probabilities get the class rates of this better estimate.
        logits = self.calibration.logits(survey.scores)
        bias = match_totals(logits, survey.weights, evidence.support.sum(axis=0))
        self.calibration = replace(self.calibration, bias=self.calibration.bias + bias)
        note = ""
        if refit is not None and self._needs_retraining(survey, estimate):
            try:
                return self._retrain(refit, survey, evidence, estimate)
            except TuningError as error:  # the fit on real labels stands
                note = f"Not retrained on the pool: {error}"
        return self._decide(model, self.calibration, survey.scores, evidence).noting(note)

    @property
    def has_subgroups(self) -> bool:
        """Whether there are several subgroups, and the objective cares."""
        return len(self.held.label_counts) > 1 and self.objective.reads_subgroups

    def _needs_retraining(self, survey: Survey, estimate: Estimate) -> bool:
        """Shared factors can neither close a gap within a class nor mend an underfit."""
        held = self.held
        if (self.has_subgroups and not self.per_group) or estimate.neighbors_know_more:
            return True
        if not (estimate.forest_knows_more and survey.is_mostly_unlabeled):
            return False
        own, new = self.model.scores_of(survey.X, np.arange(len(held.rows))), held.scores
        return underfits(*(np.mean(s.argmax(axis=1) != held.codes) for s in (own, new)))

    def _retrain(
        self, refit: Refit, survey: Survey, evidence: Evidence, estimate: Estimate
    ) -> Decision:
        codes, confidence = pseudo_label(evidence, self.objective, self.held.codes)
        weights, n_real = None, 0
        if estimate.neighbors_know_more:
            n_real = len(self.held.codes)
            codes[:n_real] = self.held.codes
            # After a sampler, the rows are no longer those that the weights are for.
            if self.model.takes_weights and not self.model.preprocessing.resamples:
                weights = self_training_weights(confidence, n_real)
        data = TrainingSet(survey.X, self.model.classes[codes], survey.subgroups)
        student = refit(data, weights)
        if len(student.classes) < len(self.model.classes):
            raise TuningError("the model's sampler dropped a class.")
        scores = student.scores_of(survey.X)
        calibration = Calibration.fit(scores, evidence.proba, is_proba=student.has_proba)
        decision = self._decide(student, calibration, scores, evidence)
        if self.has_subgroups and decision.shift is not None:
            # The student learnt only which side each row is on, and ranks them poorly.
            logits = self.calibration.logits(survey.scores)
            offsets = tune_offsets(logits, evidence, self.objective)[0]
            decision = replace(
                decision, shift=replace(decision.shift, base_offsets=offsets)
            )
        n_made = len(codes) - n_real
        note = f"Retrained on the pool, with {n_made:,} model-labelled rows."
        return replace(decision, n_model_labeled=n_made).noting(note)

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
            [note for note in (shortfall, _out_of_reach(logits, outcome)) if note],
            shift,
            expected=expected_table(outcome, self.subgroups.names),
            tradeoff=tradeoff_table(outcome, logits + offsets[rows]),
            objective_met=not shortfall,
            target=self.objective.target(outcome),
        )


def _out_of_reach(logits: np.ndarray, outcome: Outcome) -> str:
    """Say so if a class has all rows that a factor can give it, and still misses many."""
    is_possible = np.isfinite(logits)
    has_all = is_possible.sum(axis=0) == np.bincount(
        outcome.predictions, minlength=logits.shape[1]
    )
    missed = (outcome.evidence.mass * ~is_possible).sum(axis=0)
    if not (is_stuck := has_all & (missed > 0.1 * outcome.support.sum(axis=0))).any():
        return ""
    return (
        f"The classes {outcome.classes[is_stuck].tolist()} get a probability of 0 "
        "on over a tenth of their rows, which no factor can lift. Try a smoother model."
    )


def underfits(training_error: float, test_error: float) -> bool:
    """Tell whether a model errs on its training rows too, rather than memorise them."""
    # On the benchmark tables, linear models are above a half, and forests near 0.
    return training_error > test_error / 4
