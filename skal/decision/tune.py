"""Find the class factors that serve an objective best on what is known of the pool."""

import warnings

import numpy as np

from skal.decision.calibration import Calibration
from skal.decision.decision import Decision, Shift
from skal.decision.estimate import Estimate
from skal.decision.evidence import Outcome
from skal.decision.expected import expected_table, tradeoff_table
from skal.decision.offsets import tune_offsets
from skal.decision.retrain import Student
from skal.objectives import Objective

#: Keeps every ratio of two class factors a finite float.
_MAX_LOG_FACTOR = 350


def tune(
    estimate: Estimate, objective: Objective, student: Student | None, *, per_subgroup: bool
) -> Decision:
    """Return the decision for the student or, without one, for the fit on real labels."""
    evidence, subgroups = estimate.evidence, estimate.survey.data.subgroups
    model, scores, n_made = student or (estimate.model, estimate.survey.scores, 0)
    calibration, base_offsets = estimate.calibration, None
    if student is not None:
        if objective.tells_apart(subgroups):
            # The student learnt only which side each row is on, and ranks them poorly:
            # ranking by the first fit buys 4 points of average precision on such tables.
            logits = calibration.logits(estimate.survey.scores)
            base_offsets = tune_offsets(logits, evidence, objective)[0]
        calibration = Calibration.fit(scores, evidence.proba, is_proba=model.has_proba)

    # The calibration without its floor, so that the result is a factor on each score.
    logits = calibration.slope * model.as_logits(scores) + calibration.bias
    offsets, outcome = tune_offsets(logits, evidence, objective)
    row_offsets = offsets
    if per_subgroup:
        own, _ = tune_offsets(logits, evidence, objective, per_subgroup=True)
        own[~evidence.label_counts.any(axis=1)] = offsets
        offsets, row_offsets = np.vstack([own, offsets]), own[evidence.subgroups]
        outcome = Outcome(evidence, (logits + row_offsets).argmax(axis=1))
    log_factors = (offsets + calibration.bias) / calibration.slope
    log_factors -= np.median(log_factors, axis=1, keepdims=True)
    shift = Shift(
        log_factors.clip(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR),
        calibration.slope,
        subgroups.names if per_subgroup else None,
        subgroups.columns,
        estimate.calibration,
        base_offsets,
    )

    if shortfall := objective.shortfall(outcome):
        warnings.warn(shortfall, stacklevel=2)
    decision = Decision(
        model,
        estimate.model,
        shift=shift,
        expected=expected_table(outcome, subgroups.names),
        tradeoff=tradeoff_table(outcome, logits + row_offsets),
        objective_met=not shortfall,
        n_model_labeled=n_made,
        second_opinion=estimate.second_opinion,
        target=objective.target(outcome),
    )
    return decision.noting(
        *estimate.model.preprocessing.notes,
        shortfall,
        _out_of_reach(logits, outcome),
        f"Retrained on the pool, with {n_made:,} model-labelled rows." if student else "",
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
