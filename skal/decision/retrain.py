"""Train the model again, on rows of the pool that the best decision has labelled."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skal.decision.estimate import _CLEAR_GAIN, Estimate
from skal.decision.evidence import Evidence
from skal.decision.held_out import Refit
from skal.decision.offsets import tune_offsets
from skal.models import ClassifierAdapter, RefitError, refitting
from skal.objectives import Objective

#: Each class is left this many rows, as inner five-fold searches need.
_MIN_CLASS_ROWS = 6
# In self-training, all pseudo-labels together weigh this multiple of the real labels, each
# by this power of its confidence. On the benchmark embeddings, 2 to 6 times do alike.
_PSEUDO_WEIGHT, _CONFIDENCE_POWER = 3, 3


class Student(NamedTuple):
    """A retrained model, with its scores on the survey."""

    model: ClassifierAdapter
    scores: np.ndarray
    n_model_labeled: int


def reason_to_retrain(estimate: Estimate, closes_gap: bool) -> bool:
    """Shared factors can neither close a gap within a class nor mend an underfit."""
    held, survey, gains = estimate.held, estimate.survey, estimate.gains
    if closes_gap or gains.get("neighbors", 0) > _CLEAR_GAIN:
        return True
    if not (gains.get("forest", 0) > _CLEAR_GAIN and len(survey.data) > 2 * len(held)):
        return False
    own = estimate.model.scores_of(survey.data.X, np.arange(len(held)))
    return underfits(
        *(np.mean(s.argmax(axis=1) != held.data.y) for s in (own, held.scores))
    )


def underfits(training_error: float, test_error: float) -> bool:
    """Tell whether a model errs on its training rows too, rather than memorise them."""
    # On the benchmark tables, linear models are above a half, and forests near 0.
    return training_error > test_error / 4


def retrain(refit: Refit, estimate: Estimate, objective: Objective) -> Student:
    """Fit the model on the survey, as the best decision on the estimate labels it."""
    model, real, data = estimate.model, estimate.held.data.y, estimate.survey.data
    codes, confidence = _pseudo_label(estimate.evidence, objective, real)
    n_real = 0
    if estimate.gains.get("neighbors", 0) > _CLEAR_GAIN:
        n_real = len(real)
        codes[:n_real] = real
        if model.takes_weights:
            data = data.weighted(_self_training_weights(confidence, n_real))
    with refitting():
        student = refit(replace(data, y=model.classes[codes]))
        scores = student.scores_of(data.X)
    if len(student.classes) < len(model.classes):
        raise RefitError("the model's sampler dropped a class.")
    return Student(student, scores, len(codes) - n_real)


def _pseudo_label(
    evidence: Evidence, objective: Objective, real: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a class and a confidence for each row; the first rows have `real` labels."""
    logits, by_subgroup = np.log(evidence.proba + 1e-12), objective.reads_subgroups
    offsets, outcome = tune_offsets(logits, evidence, objective, per_subgroup=by_subgroup)
    codes = outcome.predictions
    # No class may drop out, or fall below what the estimator has been fitted with.
    least = np.bincount(real, minlength=logits.shape[1]).clip(max=_MIN_CLASS_ROWS)
    while (is_short := np.bincount(codes, minlength=len(least)) < least).any():
        restored = np.flatnonzero(is_short[real])
        codes[restored] = real[restored]
    logits += offsets[evidence.subgroups if by_subgroup else 0]
    return codes, softmax(logits, axis=1).max(axis=1)


def _self_training_weights(confidence: np.ndarray, n_real: int) -> np.ndarray:
    """Return 1 for each of the first `n_real` rows, and less for the pseudo-labelled."""
    weights = confidence[n_real:] ** _CONFIDENCE_POWER
    weights *= min(1, _PSEUDO_WEIGHT * n_real / weights.sum())
    return np.concatenate([np.ones(n_real), weights])
