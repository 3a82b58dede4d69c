"""Train the model again, on rows of the pool that the best decision has labelled."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skal.decision.estimate import Estimate
from skal.decision.evidence import Evidence
from skal.decision.held_out import Refit
from skal.decision.offsets import tune_offsets
from skal.models import ClassifierAdapter, RefitError, refitting
from skal.objectives import Objective

#: Each class is left this many rows, as inner five-fold searches need.
_MIN_CLASS_ROWS = 6
# In self-training, all pseudo-labels together weigh up to this multiple of the real labels;
# 2 to 6 do alike. Each counts by this power of its confidence, which buys 1.2 points of
# average precision on CIFAR10-LT.
_PSEUDO_WEIGHT, _CONFIDENCE_POWER = 3, 3


class Student(NamedTuple):
    """A retrained model, with its scores on the survey."""

    model: ClassifierAdapter
    scores: np.ndarray
    n_model_labeled: int


def retrain(refit: Refit, estimate: Estimate, objective: Objective) -> Student:
    """Fit the model on the survey, as the best decision on the estimate labels it.

    A stiff model spends all its freedom on that decision. One that follows its neighbours
    keeps the real labels, and learns from the others as far as the neighbours lead it.
    That buys 7 points of the worst group on the tables, and 5 on CIFAR10-LT.
    """
    model, real, data = estimate.model, estimate.held.data.y, estimate.survey.data
    codes, confidence = _pseudo_label(estimate.evidence, objective, real)
    n_real, rows = 0, np.arange(len(data))
    if estimate.second_opinion == "neighbors":
        n_real = len(real)
        codes[:n_real] = real
        weights = _self_training_weights(confidence, n_real, estimate.lead)
        if model.takes_weights:
            data = data.weighted(weights)
        else:  # each row is then drawn with its weight as its chance
            rows = np.flatnonzero(
                np.random.default_rng(model.seed).random(len(rows)) < weights
            )
    with refitting():
        student = refit(replace(data, y=model.classes[codes]).take(rows))
        scores = student.scores_of(data.X)
    if len(student.classes) < len(model.classes):
        raise RefitError("the model's sampler dropped a class.")
    return Student(student, scores, len(rows) - n_real)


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


def _self_training_weights(confidence: np.ndarray, n_real: int, lead: float) -> np.ndarray:
    """Return 1 for each of the first `n_real` rows, and less for the pseudo-labelled."""
    weights = confidence[n_real:] ** _CONFIDENCE_POWER
    weights *= min(1, lead * _PSEUDO_WEIGHT * n_real / weights.sum())
    return np.concatenate([np.ones(n_real), weights])
