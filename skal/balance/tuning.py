"""Tune a model for its worst group, from bought labels and the pool, or a holdout."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from skal.balance.calibration import Calibration
from skal.balance.decision import Decision
from skal.balance.offsets import Evidence, sum_by, tune_offsets
from skal.balance.survey import HeldOut, believe, choose_rows
from skal.models import SCARCE_LABELS, Model, TrainingSet, count_rows, draw_seed, take_rows

_MAX_SCORED_ROWS = 2**17
_MIN_SURVEY_ROWS = 3000
_SURVEY_ROWS_PER_GROUP = 100
_SURVEY_ROWS_PER_LABEL = 4


@dataclass(frozen=True)
class Tuned:
    """What `balance="auto"` ends with.

    `model` and `decision` predict. `base`, the fit on real labels, and `calibration`
    give probabilities at the population's rates; often `base` is `model`.
    """

    model: Model
    decision: Decision
    base: Model
    calibration: Calibration


def tune_on_pool(
    model: Model,
    X: Any,
    subgroups: np.ndarray,
    held_out: HeldOut,
    label_counts: np.ndarray,
    rng: np.random.Generator,
    *,
    refit: Callable[[TrainingSet], Model] | None,
    per_subgroup: bool,
) -> Tuned:
    """Calibrate a fitted model, estimate each group's recall on the pool, and lift.

    Offsets shared by all subgroups cannot close a gap within a class, nor mend a
    model that underfits. In those cases `refit`, if given, is called to train a new
    model on rows of the pool, labelled by the best decision under what is believed.
    """
    one_hot = np.eye(held_out.scores.shape[1])[held_out.codes]
    calibration = Calibration.fit(
        held_out.scores, one_hot, is_proba=model.head.has_proba, is_proxy=held_out.is_proxy
    )
    rows, weights, scores = _survey(model, calibration, X, subgroups, held_out, rng)
    sample, subgroups = take_rows(X, rows), subgroups[rows]
    beliefs = believe(
        calibration.logits(scores),
        None if model.head.learns_embedding else model.embeddings(sample),
        subgroups,
        held_out,
        draw_seed(rng),
    )
    evidence = Evidence(beliefs.proba * weights[:, None], subgroups, label_counts)

    has_gaps = len(label_counts) > 1 and not per_subgroup
    can_learn = beliefs.forest_knows_more and len(rows) > 2 * len(held_out.rows)
    final, final_calibration = model, calibration
    if refit is not None and (
        has_gaps or (can_learn and underfits(*_errors(model, X, held_out)))
    ):
        verdict = _best_labels(beliefs.proba, evidence, held_out.codes)
        pupil = refit(TrainingSet(sample, model.head.classes[verdict], subgroups))
        if len(pupil.head.classes) == len(model.head.classes):  # a sampler may drop one
            final, scores = pupil, pupil.scores(sample)
            final_calibration = Calibration.fit(
                scores, beliefs.proba, is_proba=pupil.head.has_proba
            )
    decision = Decision.tune(final_calibration, scores, evidence, per_subgroup=per_subgroup)
    return Tuned(final, decision, model, calibration)


def tune_on_holdout(
    model: Model,
    scores: np.ndarray,
    holdout: TrainingSet,
    n_subgroups: int,
    log_prior_shift: np.ndarray,
    *,
    per_subgroup: bool,
) -> Tuned:
    """Calibrate and lift on a labelled sample, for which `scores` are the model's.

    `log_prior_shift` says how much commoner each class is in the population.
    """
    mass = (holdout.y[:, None] == model.head.classes).astype(np.float64)
    rows = mass.any(axis=1)
    scores, mass, subgroups = scores[rows], mass[rows], holdout.subgroups[rows]
    calibration = Calibration.fit(scores, mass, is_proba=model.head.has_proba)
    evidence = Evidence(
        mass, subgroups, sum_by(subgroups, mass, n_subgroups), by_recall=True
    )
    decision = Decision.tune(calibration, scores, evidence, per_subgroup=per_subgroup)
    return Tuned(
        model,
        decision,
        model,
        replace(calibration, bias=calibration.bias + log_prior_shift),
    )


def _survey(
    model: Model,
    calibration: Calibration,
    X: Any,
    subgroups: np.ndarray,
    held_out: HeldOut,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows that stand for the pool, held-out ones first; weights; and scores."""
    is_other = np.ones(count_rows(X), dtype=bool)
    is_other[held_out.rows] = False
    others = np.flatnonzero(is_other)
    rows, weights, scores = held_out.rows, np.ones(len(held_out.rows)), held_out.scores
    if not len(others):
        return rows, weights, scores

    thinning = max(1, len(others) / _MAX_SCORED_ROWS)
    if thinning > 1:
        others = np.sort(rng.choice(others, _MAX_SCORED_ROWS, replace=False))
    other_scores = model.scores_of(X, others)
    n_groups = scores.shape[1] * (int(subgroups.max()) + 1)
    size = max(
        _MIN_SURVEY_ROWS,
        _SURVEY_ROWS_PER_GROUP * n_groups,
        _SURVEY_ROWS_PER_LABEL * len(rows),
    )
    proba = softmax(calibration.logits(other_scores), axis=1)
    kept, kept_weights = choose_rows(proba, subgroups[others], size, rng)
    return (
        np.concatenate([rows, others[kept]]),
        np.concatenate([weights, thinning * kept_weights]),
        np.concatenate([scores, other_scores[kept]]),
    )


def underfits(own_error: float, new_error: float) -> bool:
    """Tell whether a model errs on its training rows too, rather than memorise them."""
    return own_error > new_error / 4


def _errors(model: Model, X: Any, held_out: HeldOut) -> tuple[float, float]:
    """Return the error rate on the labels, in sample and out of it."""
    own, new = model.scores_of(X, held_out.rows), held_out.scores
    return np.mean(own.argmax(1) != held_out.codes), np.mean(
        new.argmax(1) != held_out.codes
    )


def _best_labels(proba: np.ndarray, evidence: Evidence, codes: np.ndarray) -> np.ndarray:
    """Label rows by a decision tuned for each subgroup; the first have real `codes`."""
    logits = np.log(proba + 1e-12)
    offsets = tune_offsets(logits, evidence, per_subgroup=True)
    verdict = (logits + offsets[evidence.subgroups]).argmax(axis=1)
    # No class may drop out, or fall below what the estimator has been fitted with.
    least = np.bincount(codes, minlength=proba.shape[1]).clip(max=SCARCE_LABELS)
    while True:
        short = np.bincount(verdict, minlength=len(least)) < least
        if not short.any():
            return verdict
        restored = np.flatnonzero(short[codes])
        verdict[restored] = codes[restored]
