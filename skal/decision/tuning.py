"""Tune a model for its worst group, from bought labels and the pool, or a holdout."""

from dataclasses import dataclass, replace

import numpy as np

from skal.data import Rows, Subgroups, TrainingSet, take_rows
from skal.decision.calibration import Calibration
from skal.decision.decision import TunedDecision
from skal.decision.held_out import HeldOut, Refit
from skal.decision.offsets import Evidence, offsets_with_fallback, tune_offsets
from skal.decision.survey import Survey, estimate_pool_proba, survey_pool
from skal.models import ClassifierAdapter

#: Pseudo-labels leave each class this many rows, as inner five-fold searches need.
_MIN_CLASS_ROWS = 6


@dataclass
class PoolTuner:
    """Calibrates a fitted model, estimates each group's recall on the pool, and lifts."""

    model: ClassifierAdapter
    X: Rows
    subgroups: Subgroups
    held_out: HeldOut
    per_group: bool

    def tune(self, refit: Refit | None) -> TunedDecision:
        """Return the decision, for the model or for one that `refit` trains on the pool."""
        model, held, notes = self.model, self.held_out, []
        rng = np.random.default_rng(model.seed)
        calibration = base_calibration = Calibration.fit(
            held.scores, held.one_hot, is_proba=model.has_proba, is_proxy=held.is_proxy
        )
        survey = survey_pool(model, calibration, self.X, self.subgroups.codes, held, rng)
        sample, scores = take_rows(self.X, survey.rows), survey.scores
        features = None if model.learns_embedding else model.embed_if_numeric(sample)
        proba, forest_knows_more = estimate_pool_proba(
            calibration.logits(scores), features, survey.subgroups, held, rng
        )
        mass = proba * survey.weights[:, None]
        evidence = Evidence(mass, survey.subgroups, held.label_counts)

        if refit is not None and self._needs_retraining(survey, forest_knows_more):
            labels = model.classes[pseudo_label(proba, evidence, held.codes)]
            try:
                student = refit(TrainingSet(sample, labels, survey.subgroups))
                if len(student.classes) < len(model.classes):
                    raise ValueError("the model's sampler dropped a class.")
            except Exception as error:  # the fit on real labels stands
                notes.append(f"Not retrained on the pool: {error}")
            else:
                model, scores = student, student.scores(sample)
                calibration = Calibration.fit(scores, proba, is_proba=model.has_proba)
        offsets = offsets_with_fallback(
            calibration.logits(scores), evidence, self.per_group
        )
        own = _names_only(self.subgroups) if self.per_group else None
        return TunedDecision(
            model, notes, calibration, offsets, self.model, base_calibration, own
        )

    def _needs_retraining(self, survey: Survey, forest_knows_more: bool) -> bool:
        """Shared offsets can neither close a gap within a class nor mend an underfit."""
        held = self.held_out
        if len(held.label_counts) > 1 and not self.per_group:
            return True
        if not forest_knows_more or len(survey.rows) <= 2 * len(held.rows):
            return False
        own, new = self.model.scores_of(self.X, held.rows), held.scores
        return underfits(*(np.mean(s.argmax(axis=1) != held.codes) for s in (own, new)))


def tune_on_holdout(
    model: ClassifierAdapter,
    held: HeldOut,
    subgroups: Subgroups,
    log_prior_shift: np.ndarray,
    per_group: bool,
) -> TunedDecision:
    """Calibrate and lift on a labelled sample.

    `log_prior_shift` says how much commoner each class is in the population.
    """
    calibration = Calibration.fit(held.scores, held.one_hot, is_proba=model.has_proba)
    evidence = Evidence(held.one_hot, held.subgroups, held.label_counts, by_recall=True)
    offsets = offsets_with_fallback(calibration.logits(held.scores), evidence, per_group)
    population = replace(calibration, bias=calibration.bias + log_prior_shift)
    own = _names_only(subgroups) if per_group else None
    return TunedDecision(model, [], calibration, offsets, model, population, own)


def underfits(training_error: float, test_error: float) -> bool:
    """Tell whether a model errs on its training rows too, rather than memorise them."""
    # On the benchmark tables, linear models are above a half, and forests near 0.
    return training_error > test_error / 4


def pseudo_label(proba: np.ndarray, evidence: Evidence, codes: np.ndarray) -> np.ndarray:
    """Label rows by a decision tuned for each subgroup; the first have real `codes`."""
    logits = np.log(proba + 1e-12)
    offsets = tune_offsets(logits, evidence, per_subgroup=True)
    labels = (logits + offsets[evidence.subgroups]).argmax(axis=1)
    # No class may drop out, or fall below what the estimator has been fitted with.
    least = np.bincount(codes, minlength=proba.shape[1]).clip(max=_MIN_CLASS_ROWS)
    while (is_short := np.bincount(labels, minlength=len(least)) < least).any():
        restored = np.flatnonzero(is_short[codes])
        labels[restored] = codes[restored]
    return labels


def _names_only(subgroups: Subgroups) -> Subgroups:
    """Drop the codes of the pool's rows, which a fitted model need not carry."""
    return replace(subgroups, codes=np.empty(0, dtype=np.intp))
